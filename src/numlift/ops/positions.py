"""Turns the integers, slices and masks of a subscript into positions that are checked for range."""

from __future__ import annotations

from typing import Any

import numpy as np

from numlift._records import NamedTuple
from numlift.ir import Dim, Size
from numlift.ir.sizes import larger, proves_at_least, smaller
from numlift.ir.value import Value, call, filled
from numlift.ops import primitives
from numlift.ops.broadcasting import reshaped
from numlift.ops.conversion import as_array, as_value, cast, constant_int
from numlift.ops.dimensions import ZERO, as_integer, as_size, known_difference, within
from numlift.ops.emit import Failure, elements, emit, emit_once, fail_where, literal
from numlift.ops.ufuncs import select


class Span(NamedTuple):
    """Evenly spaced positions along one axis."""

    start: Size | Value
    size: Size
    step: int = 1

    @property
    def first(self) -> Value:
        return as_array(self.start)

    def positions(self) -> Value:
        steps = iota(self.size) if self.step == 1 else iota(self.size) * self.step
        return steps if isinstance(self.start, int) and not self.start else steps + self.first


def iota(size: Size) -> Value:
    return emit(primitives.iota, size=size)


def slice_span(part: slice, extent: Size) -> Span:
    """What ``slice.indices`` gives."""
    step = 1 if part.step is None else constant_int(part.step, "the step of a slice")
    if step == 0:
        raise ValueError("slice step cannot be zero")
    low, high = (0, extent) if step > 0 else (-1, extent - 1)
    first, last = (low, high) if step > 0 else (high, low)
    start = first if part.start is None else _clamped(part.start, extent, low, high)
    stop = last if part.stop is None else _clamped(part.stop, extent, low, high)
    distance = larger(stop - start if step > 0 else start - stop, 0)
    if (width := _width(part)) is not None and step > 0 and not proves_at_least(width, distance):
        distance = as_size(as_value(distance), 0, width)
    return Span(start, (distance + abs(step) - 1) // abs(step), step)


def _width(part: slice) -> int | None:
    """The ``c`` of ``i : i + c``. Wrapping and clamping can only shorten such a slice."""
    if not all(isinstance(bound, Value | Dim) for bound in (part.start, part.stop)):
        return None
    width = known_difference(part.stop, part.start)
    return width if width is not None and width >= 0 else None


def _clamped(bound: Any, extent: Size, low: Size, high: Size) -> Size:
    position = as_integer(bound, specialise=False)
    if isinstance(position, int):  # No axis is longer, and sizes must not overflow.
        position = min(max(position, -(2**61)), 2**61)
    if not isinstance(position, Value):
        if proves_at_least(position, 0):
            return smaller(position, high)
        if proves_at_least(-1, position):
            return larger(position + extent, low)
        position = as_array(position)
    wrapped = select(position < 0, call(np.maximum, position + extent, low), position)
    return as_size(call(np.minimum, wrapped, high), low, high)


def checked_index(index: Size | Value, extent: Size, axis: int) -> Size | Value:
    """The index, wrapped once if it is negative."""
    if not isinstance(index, Value):
        if within(index, 0, extent - 1):
            return index
        if within(index, -extent, -1):
            return index + extent
        if isinstance(index, int) and not -(2**63) <= index < 2**63:
            raise IndexError("cannot fit 'int' into an index-sized integer")
    return checked_indices(as_value(index), extent, axis)


def checked_indices(indices: Value, extent: Size, axis: int) -> Value:
    signed = indices.dtype.kind == "i" or indices.dtype.itemsize == 8
    indices, size = cast(indices, np.int64), as_array(extent)
    if indices.size == 0:
        return indices
    wrapped = select(indices < 0, indices + size, indices) if signed else indices
    error = Failure(IndexError, f"index {{}} is out of bounds for axis {axis} with size {{}}")
    fail_where((wrapped < 0) | (wrapped >= size), error, indices, size)
    return wrapped


def flat_nonzero(mask: Value) -> Value:
    """Where the elements of a boolean array are true, counting in C order."""
    if (known := elements(mask)) is not None:
        return literal(np.flatnonzero(known))
    ones = emit_once(primitives.convert, mask, dtype=np.dtype(np.int64))
    total = emit_once(primitives.reduce, ones, combine=np.add, axes=tuple(range(mask.ndim)))
    count = as_size(total, 0, mask.size)
    ranks = emit(primitives.accumulate, reshaped(ones, [mask.size]), combine=np.add, axis=0)
    # Every false element writes to a spare slot at the front.
    slots = select(reshaped(mask, [mask.size]), ranks, ZERO)
    found = filled((count + 1,), 0, np.int64)
    found = primitives.scatter(found, iota(mask.size), slots, axes=(0,), batch=0, combine=None)
    return found[1:]


def unravel(flat: Value, shape: tuple[Size, ...]) -> list[Value]:
    """The coordinates of positions that count in C order."""
    coordinates = []
    for size in shape[:0:-1]:
        coordinates.append(flat % size)
        flat = flat // size
    return [flat, *coordinates[::-1]]
