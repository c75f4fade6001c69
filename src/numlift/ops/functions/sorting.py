"""Sorting, searching what is sorted, and finding distinct elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from numlift.ir import Dim
from numlift.ops import primitives
from numlift.ops.binding import implements
from numlift.ops.broadcasting import reshaped
from numlift.ops.conversion import as_value, cast, common_dtype
from numlift.ops.dimensions import match_shapes
from numlift.ops.emit import Failure, emit, fail_where
from numlift.ops.functions.joining import concatenate
from numlift.ops.functions.reductions import cumsum, every, some
from numlift.ops.functions.selection import flatnonzero, take, taken, taken_from_rows
from numlift.ops.functions.shapes import flat_or_axis, flip, moveaxis, ravel
from numlift.ops.positions import iota
from numlift.ops.primitives.shorthand import loop
from numlift.ops.ufuncs import select
from numlift.ops.value import Value, call, filled

# Up to this length, comparing with every element beats bisecting.
_SHORT = 16
# Every sort here is stable, which each of these allows.
_ALGORITHM = ("kind", "stable")


def sorted_rows(x: Value) -> Value:
    return taken_from_rows(x, emit(primitives.argsort, x))


@implements(np.sort, ignoring=_ALGORITHM)
def sort(a: Value, axis: int | None = -1) -> Value:
    if axis is None:
        return sorted_rows(ravel(a))
    return moveaxis(sorted_rows(moveaxis(a, axis, -1)), -1, axis)


@implements(np.argsort, ignoring=_ALGORITHM)
def argsort(a: Value, axis: int | None = -1) -> Value:
    a, axis = flat_or_axis(a, axis)
    return moveaxis(emit(primitives.argsort, moveaxis(a, axis, -1)), -1, axis)


@implements(np.lexsort)
def lexsort(keys: Sequence[Value], axis: int = -1) -> Value:
    if not keys:
        raise TypeError("need sequence of keys with len > 0 in lexsort")
    keys = match_shapes(keys, Failure(ValueError, "all keys need to be the same shape"))
    first, *others = (moveaxis(key, axis, -1) for key in keys)
    order = argsort(first)
    for key in others:
        order = taken_from_rows(order, argsort(taken_from_rows(key, order)))
    return moveaxis(order, -1, axis)


def _sorts_before(a: Value, b: Value) -> Value:
    return (a < b) | (b != b) & (a == a) if a.dtype.kind == "f" else a < b


@implements(np.searchsorted)
def searchsorted(a: Value, v: Value, side: str = "left", sorter: Value | None = None) -> Value:
    if side not in ("left", "right"):
        raise ValueError(f"search side must be 'left' or 'right' (got {side!r})")
    if a.ndim != 1:
        raise ValueError("the array to search must be one-dimensional")
    dtype, length = common_dtype(a, v), a.size
    table, v = cast(a if sorter is None else take(a, sorter), dtype), cast(v, dtype)

    def goes_after(key: Value, element: Value) -> Value:
        return _sorts_before(element, key) if side == "left" else ~_sorts_before(key, element)

    def advance(count: Value, stride: Any) -> Value:
        further = count + stride
        passed = goes_after(v, taken(table, further - 1)) & (further <= length)
        return select(passed, further, count)

    count = filled(v.shape, 0, np.int64)
    if isinstance(length, Dim):
        bits = cast(call(np.ceil, call(np.log2, as_value(length + 2))), np.int64) + 1
        return loop([bits], [count], lambda k, state: [advance(state[0], 1 << bits - 1 - k[0])])[0]
    if length <= _SHORT:
        return sum((goes_after(v, element) for element in table), count)
    for bit in reversed(range(length.bit_length())):
        count = advance(count, 1 << bit)
    return count


@implements(np.digitize)
def digitize(x: Value, bins: Value, right: bool = False) -> Value:
    if bins.ndim != 1:
        raise ValueError("bins must be one-dimensional")
    rising, falling = every(bins[:-1] <= bins[1:]), every(bins[:-1] >= bins[1:])
    error = Failure(ValueError, "bins must be monotonically increasing or decreasing")
    fail_where(~(rising | falling), error)
    places = searchsorted(select(rising, bins, flip(bins)), x, "left" if right else "right")
    return select(rising, places, bins.size - places)


@implements(np.isin, ignoring=["assume_unique", "kind"])
def isin(element: Value, test_elements: Value, invert: bool = False) -> Value:
    candidates = ravel(test_elements)
    if isinstance(candidates.size, int) and candidates.size <= _SHORT:
        found = some(element[..., None] == candidates, -1)
    else:
        table = sorted_rows(candidates)
        places = searchsorted(table, element)
        found = (taken(table, places) == element) & (places < table.size)
    return ~found if invert else found


@implements(np.unique, ignoring=["sorted"])
def unique(
    ar: Value,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    equal_nan: bool = True,
) -> Value | tuple[Value, ...]:
    order = argsort(ar, None)
    ranked = taken(ravel(ar), order)
    previous = taken(ranked, iota(ar.size) - 1)
    differs = (ranked != previous) & (previous == previous) if equal_nan else ranked != previous
    is_first = differs | (iota(ar.size) == 0)
    starts = flatnonzero(is_first)
    results = [taken(ranked, starts)]
    if return_index:
        results.append(taken(order, starts))
    if return_inverse:
        results.append(reshaped(taken(cumsum(is_first) - 1, argsort(order)), ar.shape))
    if return_counts:
        results.append(concatenate([starts, [ar.size]])[1:] - starts)
    return tuple(results) if len(results) > 1 else results[0]


@implements(np.union1d)
def union1d(ar1: Value, ar2: Value) -> Value | tuple[Value, ...]:
    return unique(concatenate([ar1, ar2], None))
