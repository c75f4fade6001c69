"""Emitting equations with constant folding, and looking back at those already emitted."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift._records import dataclass
from numlift.ir import Atom, Equation, Literal, Primitive, Size, Var
from numlift.ir.builder import open_builders
from numlift.ir.sizes import symbols_in
from numlift.ir.value import Value, filled
from numlift.ops import primitives
from numlift.ops.primitives.shorthand import index

# A folded constant may be this much larger than the constants that it came from.
_GROWTH = 256
# How many equations back to look for one that can be used again.
_MEMORY = 1000

_ARRANGING = (primitives.broadcast, primitives.reshape, primitives.transpose, primitives.window)


def literal(array: Any) -> Value:
    """A constant with its own copy of the elements, or of just one if all are the same."""
    array = np.array(array, order="C")
    bits = array.reshape(-1, 1).view(f"u{min(array.itemsize, 8)}")
    if array.ndim and bits.size and (bits == bits[0]).all():
        return filled(array.shape, array.flat[0], array.dtype)
    return Value(Literal(array))


def uniform(x: Value) -> Any:
    """The constant that every element equals, or None."""
    return x.atom.value[()] if isinstance(x.atom, Literal) and x.atom.is_uniform else None


def elements(x: Value) -> NDArray[Any] | None:
    """The elements of a constant, read-only, or None."""
    if isinstance(x.atom, Literal) and not x.type.free_symbols:
        shape: Any = x.shape
        return np.broadcast_to(x.atom.value, shape)
    return None


def emit(primitive: Primitive, *operands: Value, **params: Any) -> Value:
    """Apply a primitive that has one result and no effect."""
    if operands and isinstance(operands[0].atom, Var):
        return primitive(*operands, **params)
    (result,) = primitive.result_types([x.atom for x in operands], params)
    fills = list(map(uniform, operands))
    if primitive in _ARRANGING and fills[0] is not None:
        return filled(result.shape, fills[0], result.dtype)
    constants = [x.atom for x in operands if isinstance(x.atom, Literal)]
    if len(constants) < len(operands):
        return primitive(*operands, **params)
    with np.errstate(all="ignore"):
        elementwise = isinstance(primitive, primitives.Ufunc) or primitive in primitives.ELEMENTWISE
        if elementwise and all(fill is not None for fill in fills):
            element = primitive.evaluate(*(atom.value for atom in constants), **params)
            return filled(result.shape, element, result.dtype)
        types = (result, *(x.type for x in operands))
        budget = _GROWTH + sum(atom.value.size for atom in constants)
        if symbols_in((*types, *params.values())) or any(type.size > budget for type in types):
            return primitive(*operands, **params)
        return literal(primitive.evaluate(*map(elements, operands), **params))


def _spread(x: Value, shape: tuple[Size, ...]) -> Value:
    """Repeat a 0-d value."""
    return x if x.shape == shape else emit(primitives.broadcast, x, shape=shape, axes=())


@dataclass(frozen=True)
class Failure:
    """Makes the exception of a ``fail_if`` from its details."""

    kind: type[BaseException]
    template: str

    def __call__(self, *details: int) -> BaseException:
        return self.kind(self.template.format(*details))

    def __repr__(self) -> str:
        return self.kind.__name__


def fail_where(failed: Value, error: Any, *details: Value | Size) -> None:
    """Raise ``error(*details)`` if any element failed: now if that is known, else at run time."""
    if isinstance(failed.atom, Literal) and not failed.atom.value.any():
        return
    values = [
        _spread(detail if isinstance(detail, Value) else index(detail), failed.shape)
        for detail in details
    ]
    known = [elements(value) for value in (failed, *values)]
    if all(array is not None for array in known):
        primitives.fail_if.evaluate(*known, error=error)
    else:
        primitives.fail_if.bind(failed, *values, error=error)


def origin(atom: Atom) -> Atom:
    """The enclosing program's variable that a hidden input stands for, or else ``atom``."""
    for builder in open_builders():
        atom = next((outer for outer, inner in builder.captured.items() if inner is atom), atom)
    return atom


def recent_equations() -> Iterator[Equation]:
    """The latest equations whose results are in scope, newest first."""
    chain = itertools.chain.from_iterable(
        reversed(builder.equations) for builder in open_builders()
    )
    return itertools.islice(chain, _MEMORY)


def emit_once(primitive: Primitive, operand: Value, **params: Any) -> Value:
    """Like ``emit``, but asking twice gives one variable, and so one run-time size."""
    source = origin(operand.atom)
    for equation in recent_equations():
        alike = equation.primitive is primitive and equation.params == params
        if alike and origin(equation.operands[0]) is source:
            return Value(equation.results[0])
    return emit(primitive, operand, **params)
