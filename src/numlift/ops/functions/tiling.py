"""Repeating and rotating an array."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from numlift.ir import Size
from numlift.ir.sizes import larger, product
from numlift.ir.value import Value, filled
from numlift.ops import primitives
from numlift.ops.allocation import allocated_extent, allocated_shape, require_allocatable
from numlift.ops.binding import Static, implements
from numlift.ops.broadcasting import broadcast_into, placed, reshaped
from numlift.ops.conversion import cast, known
from numlift.ops.dimensions import as_extent, as_integer, as_shape, listed, require_at_least
from numlift.ops.emit import Failure, fail_where, literal
from numlift.ops.functions.joining import concatenate
from numlift.ops.functions.reductions import cumsum, total
from numlift.ops.functions.selection import as_indices, taken
from numlift.ops.functions.shapes import along, flat_or_axis, moveaxis, ravel, with_ndim
from numlift.ops.positions import iota


def _repeated(a: Value, axis: int, count: Size, each: bool) -> Value:
    """Repeat each element along an axis, or the whole axis."""
    if count == 1:
        return a
    new = axis + each
    kept = [k for k in range(a.ndim + 1) if k != new]
    copies = placed(a, (*a.shape[:new], count, *a.shape[new:]), kept)
    return reshaped(copies, (*a.shape[:axis], a.shape[axis] * count, *a.shape[axis + 1 :]))


@implements(np.tile)
def tile(A: Value, reps: Any) -> Value:
    counts = allocated_shape(reps, A.dtype.itemsize, A.size)
    result = with_ndim(A, len(counts))
    for axis, count in enumerate(counts, result.ndim - len(counts)):
        result = _repeated(result, axis, count, each=False)
    return result


@implements(np.repeat)
def repeat(a: Value, repeats: Any, axis: int | None = None) -> Value:
    a, axis = flat_or_axis(a, axis)
    counts = as_indices(repeats)
    if counts.size == 1 and counts.ndim < 2:
        count = allocated_extent(reshaped(counts, ()), a.dtype.itemsize, a.size)
        return _repeated(a, axis, count, each=True)
    counts = broadcast_into(counts, (a.shape[axis],))
    if (fixed := known(counts)) is not None:
        return taken(a, literal(np.repeat(np.arange(fixed.size), fixed)), axis)
    fail_where(counts < 0, Failure(ValueError, "repeats may not contain negative values."))
    rest = product(size for k, size in enumerate(a.shape) if k != axis)
    require_allocatable([total(cast(counts, np.float64)), rest], a.dtype.itemsize)
    # Mark where each run ends: a position's source is the number of runs that have ended by then.
    marks, ends = filled((as_extent(total(counts)) + 1,), 0, np.int64), cumsum(counts)
    ones = filled(ends.shape, 1, np.int64)
    marks = primitives.scatter(marks, ones, ends, axes=(0,), batch=0, combine=np.add)
    return taken(a, cumsum(marks[:-1]), axis)


@implements(np.resize)
def resize(a: Value, new_shape: Any) -> Value:
    shape, flat = allocated_shape(new_shape, a.dtype.itemsize), ravel(a)
    size = product(shape)
    if flat.size == 1:
        return broadcast_into(reshaped(flat, ()), shape)
    if isinstance(size, int) and isinstance(flat.size, int) and flat.size:
        return reshaped(tile(flat, -(-size // flat.size))[:size], shape)
    return reshaped(flat if size == flat.size else taken(flat, iota(size) % flat.size), shape)


@implements(np.roll)
def roll(a: Value, shift: Any, axis: Static = None) -> Value:
    if axis is None:
        return reshaped(roll(ravel(a), shift, 0), a.shape)
    shifts, axes = listed(shift), normalize_axis_tuple(axis, a.ndim, allow_duplicate=True)
    for place, k in np.broadcast(range(len(shifts)), axes):
        offset, extent = as_integer(shifts[place], specialise=False), a.shape[k]
        if isinstance(offset, int) and isinstance(extent, int):
            cut = -offset % (extent or 1)
            a = concatenate([a[along(k, slice(cut, None))], a[along(k, slice(cut))]], int(k))
        else:
            a = taken(a, (iota(extent) - offset) % extent, int(k))
    return a


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(x: Value, window_shape: Any, axis: Static = None) -> Value:
    sizes = as_shape(window_shape)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    error = Failure(ValueError, "window shape cannot be larger than input array shape")
    for k, size in zip(axes, sizes, strict=True):
        require_at_least(x.shape[k], size, error)
        starts = iota(larger(x.shape[k] - size + 1, 0))
        x = moveaxis(taken(x, starts[:, None] + iota(size), k), k + 1, -1)
    return x
