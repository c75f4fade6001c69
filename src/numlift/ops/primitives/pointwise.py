"""``Pointwise``: an elementwise primitive that is defined by a scalar formula, as a sampler is.

It stays one equation, so that no pass changes how its arithmetic rounds.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.ir import ArrayType, Program, as_primitive, execute
from numlift.ir.builder import detached
from numlift.ir.checker import require
from numlift.ir.context import using_settings
from numlift.ir.sizes import dim
from numlift.ir.value import Value, filled
from numlift.ops.primitives.composite import Composite
from numlift.ops.primitives.costs import ROUTINE
from numlift.ops.primitives.elementwise import select, strong_multiply
from numlift.ops.primitives.matrices import anywhere
from numlift.ops.primitives.rules.cotangent import Tangents
from numlift.ops.primitives.rules.elementwise import sum_of
from numlift.ops.primitives.shorthand import Values, loop, spread, stage

Partial = Callable[..., Value] | None

_CHUNK = 8192  # Elements, so that the reference's many temporaries stay in cache.
_LENGTH = dim("n")


def _bitcast_type(x: ArrayType, *, dtype: np.dtype[Any]) -> ArrayType:
    require(x.dtype.itemsize == dtype.itemsize, "the dtypes' sizes differ")
    return ArrayType(x.shape, dtype)


@as_primitive(_bitcast_type)
def bitcast(x: NDArray[Any], *, dtype: np.dtype[Any]) -> NDArray[Any]:
    """The same bits as another dtype. It is for use inside a ``Pointwise``."""
    return x.view(dtype)


class Pointwise(Composite):
    """A primitive made of elementwise operations and ``repeat_where``, which cannot fail.

    Transforms see one equation, so none can relax its arithmetic. Its operands have one shape.
    """

    def __init__(self, composition: Callable[..., Any]) -> None:
        super().__init__(composition)
        self.cost = ROUTINE
        self.scalar_program = functools.cache(self._stage_scalars)

    def _stage(self, *types: ArrayType, **params: Any) -> Program:
        with detached():
            return super()._stage(*types, **params)

    def _stage_scalars(self, *dtypes: np.dtype[Any], **params: Any) -> Program:
        types = (ArrayType((), dtype) for dtype in dtypes)
        with detached():
            return stage(lambda scalars: self._on_scalars(*scalars, **params), types)[0]

    def _on_scalars(self, *scalars: Value, **params: Any) -> Sequence[Value]:
        return [self._composition(*scalars, **params)]

    def _infer(self, *types: ArrayType, **params: Any) -> ArrayType:
        require(all(type.shape == types[0].shape for type in types), "the operands' shapes differ")
        program = self.scalar_program(*(type.dtype for type in types), **params)
        return ArrayType(types[0].shape, program.output_types[0].dtype)

    def _evaluate(self, *arrays: NDArray[Any], **params: Any) -> NDArray[Any]:
        program = self.program(*(ArrayType((_LENGTH,), x.dtype) for x in arrays), **params)
        result = np.empty(arrays[0].shape, program.output_types[0].dtype)
        with using_settings(observer=None):  # Masked-out elements may hold NaNs that are not used.
            for start in range(0, result.size, _CHUNK):
                chunk = slice(start, start + _CHUNK)
                (result.flat[chunk],) = execute(program, [x.flat[chunk] for x in arrays])
        return result

    def define_partials(self, *partials: Partial) -> None:
        """One ``partial(*operands, result)`` for each operand, or None if it has no derivative."""
        self.define_jvp(functools.partial(_jvp, partials))


class Paired(Pointwise):
    """``both(key, number, **params)`` gives the elements at ``2 * number`` and just after it.

    The operands are a key and a position. Its ``scalar_program`` is that of ``both``, so that an
    engine can let neighbours share the work.
    """

    def __init__(self, both: Callable[..., Sequence[Value]]) -> None:
        @functools.wraps(both)
        def one(key: Value, position: Value, **params: Any) -> Value:
            even, odd = both(key, position >> 1, **params)
            return select(position & 1 == 0, even, odd)

        super().__init__(one)
        self._both = both

    def _on_scalars(self, *scalars: Value, **params: Any) -> Sequence[Value]:
        return self._both(*scalars, **params)


def _jvp(
    partials: Sequence[Partial], tangents: Tangents, result: Value, *operands: Value, **params: Any
) -> Value | None:
    return sum_of(
        [
            strong_multiply(partial(*operands, result), tangent)
            for partial, tangent in zip(partials, tangents, strict=True)
            if partial is not None and tangent is not None
        ]
    )


def repeat_where(pending: Value, state: Values, step: Callable[..., Sequence[Value]]) -> Values:
    """``while pending: pending, *state = step(*state)``, for each element on its own."""

    def iterate(_: Values, carried: Values) -> Values:
        active, *before = carried[1:]
        going_on, *after = step(*before)
        going_on = going_on & active
        kept = (select(active, new, old) for new, old in zip(after, before, strict=True))
        return [anywhere(going_on), going_on, *kept]

    initial = [anywhere(pending), pending, *(spread(x, pending.shape) for x in state)]
    return loop([], initial, iterate)[2:]


def only_where(condition: Value, compute: Callable[[], Value], otherwise: Value) -> Value:
    """A selection, whose ``compute`` is skipped if no element near by needs it."""
    never = filled(condition.shape, False, bool)
    return repeat_where(condition, [otherwise], lambda _: [never, compute()])[0]
