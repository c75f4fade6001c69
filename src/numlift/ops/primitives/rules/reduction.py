"""The derivative and batching rules of ``reduce``, ``accumulate`` and ``dot``."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from numlift.ir import Size
from numlift.ir.value import Value, filled
from numlift.ops.primitives.elementwise import convert, strong_multiply, ufunc
from numlift.ops.primitives.layout import concatenate
from numlift.ops.primitives.recurrence import running_product_tangent
from numlift.ops.primitives.reduction import AxisPairs, accumulate, dot, free_axes, reduce
from numlift.ops.primitives.rules.cotangent import Cotangent, Tangents
from numlift.ops.primitives.rules.elementwise import sum_of
from numlift.ops.primitives.shorthand import (
    SHORT_AXIS,
    arrange,
    flip,
    move_axis,
    scan,
    section,
    shifted,
    spread,
    total,
)


def _restored(reduced: Value, x: Value | Cotangent, axes: Sequence[int]) -> Value:
    return spread(reduced, x.type.shape, [a for a in range(x.type.ndim) if a not in axes])


@reduce.define_jvp
def _reduce_jvp(
    tangents: list[Value], result: Value, x: Value, *, combine: np.ufunc, axes: tuple[int, ...]
) -> Value | None:
    (tangent,) = tangents
    if 0 in x.shape:
        return None
    if combine is np.add:
        return total(tangent, axes)
    if combine is np.multiply:
        for axis in reversed(axes):
            tangent = total(strong_multiply(product_of_others(x, axis), tangent), [axis])
            x = reduce(x, combine=combine, axes=(axis,))
        return tangent
    chosen = convert(x == _restored(result, x, axes), dtype=x.dtype)
    return strong_multiply(1 / total(chosen, axes), total(strong_multiply(chosen, tangent), axes))


def product_of_others(x: Value, axis: int) -> Value:
    """What precedes each element times what follows it: no division, so zeros are ordinary."""
    size = x.shape[axis]
    one = filled((*x.shape[:axis], 1, *x.shape[axis + 1 :]), 1, x.dtype)
    if isinstance(size, int) and size <= SHORT_AXIS:
        parts = [section(x, axis, position, 1) for position in range(size)]
        before = itertools.accumulate(parts[:-1], operator.mul, initial=one)
        after = list(itertools.accumulate(parts[:0:-1], operator.mul, initial=one))
        return concatenate(*map(operator.mul, before, after[::-1]), axis=axis)

    def preceding(factors: Value) -> Value:
        padded = section(concatenate(one, factors, axis=axis), axis, 0, size)
        return accumulate(padded, combine=np.multiply, axis=axis)

    return preceding(x) * flip(preceding(flip(x, axis)), axis)


@reduce.define_transpose
def _reduce_transpose(cotangent: Value, x: Cotangent, *, combine: Any, axes: Any) -> None:
    x.add(_restored(cotangent, x, axes))


@reduce.define_batch
def _reduce_batch(size: Size, _: Any, x: Value, *, combine: np.ufunc, axes: Any) -> Value:
    return reduce(x, combine=combine, axes=shifted(axes))


@accumulate.define_expansion
def _accumulate_expansion(x: Value, *, combine: np.ufunc, axis: int) -> Value | None:
    size = x.shape[axis]
    is_long = not isinstance(size, int) or size > SHORT_AXIS
    has_rule = combine is np.add or (combine is np.multiply and x.dtype.char in "fd" and is_long)
    return None if has_rule else running(x, combine=combine, axis=axis)


def running(x: Value, *, combine: np.ufunc, axis: int) -> Value:
    """``accumulate``, step by step."""
    return scan(ufunc(combine), x, axis)


@accumulate.define_jvp
def _accumulate_jvp(
    tangents: list[Value], result: Value, x: Value, *, combine: np.ufunc, axis: int
) -> Value:
    if combine is np.multiply:
        return running_product_tangent(tangents[0], x, result, axis)
    return accumulate(tangents[0], combine=combine, axis=axis)


@accumulate.define_transpose
def _accumulate_transpose(cotangent: Value, x: Cotangent, *, combine: Any, axis: int) -> None:
    x.add(flip(accumulate(flip(cotangent, axis), combine=combine, axis=axis), axis))


@accumulate.define_batch
def _accumulate_batch(size: Size, _: Any, x: Value, *, combine: np.ufunc, axis: int) -> Value:
    return accumulate(x, combine=combine, axis=axis + 1)


@dot.define_jvp
def _dot_jvp(
    tangents: Tangents, result: Value, a: Value, b: Value, *, strong: bool, **axes: AxisPairs
) -> Value | None:
    pairs = [(tangents[0], b), (a, tangents[1])]
    return sum_of(
        [dot(x, y, **axes, strong=True) for x, y in pairs if x is not None and y is not None]
    )


@dot.define_transpose
def _dot_transpose(
    cotangent: Value, *operands: Any, batch: AxisPairs, contract: AxisPairs, strong: bool
) -> None:
    own = int(isinstance(operands[1], Cotangent))
    other = 1 - own
    free = [free_axes(x.type.ndim, batch[side], contract[side]) for side, x in enumerate(operands)]
    first = len(batch[0]) + (len(free[0]) if other else 0)
    product = dot(
        cotangent,
        operands[other],
        batch=(tuple(range(len(batch[0]))), batch[other]),
        contract=(tuple(range(first, first + len(free[other]))), tuple(free[other])),
        strong=True,
    )
    contracted = [axis for _, axis in sorted(zip(contract[other], contract[own], strict=True))]
    operands[own].add(arrange(product, [*batch[own], *free[own], *contracted]))


@dot.define_batch
def _dot_batch(
    size: Size,
    batched: Sequence[bool],
    a: Value,
    b: Value,
    *,
    batch: AxisPairs,
    contract: AxisPairs,
    strong: bool,
) -> Value:
    batch, contract = (
        (shifted(left, batched[0]), shifted(right, batched[1])) for left, right in (batch, contract)
    )
    if all(batched):
        return dot(a, b, batch=((0, *batch[0]), (0, *batch[1])), contract=contract, strong=strong)
    batch_axis = len(batch[0]) if batched[0] else a.ndim - len(contract[0])
    return move_axis(dot(a, b, batch=batch, contract=contract, strong=strong), batch_axis, 0)
