"""NumPy's functions that write to their first argument. Each of these returns its new contents."""

from __future__ import annotations

from typing import Any

import numpy as np

from numlift.ir.sizes import smaller
from numlift.ir.value import Value
from numlift.ops.binding import Operand, writes
from numlift.ops.broadcasting import broadcast_into, reshaped
from numlift.ops.conversion import as_array, common_dtype, constant_int
from numlift.ops.emit import Failure
from numlift.ops.functions.creation import check_casting
from numlift.ops.functions.selection import as_indices, in_range, require_indices_along
from numlift.ops.functions.shapes import flat_or_axis, ravel, reshape
from numlift.ops.functions.tiling import resize
from numlift.ops.indexing import set_item
from numlift.ops.matching import equal_size, match_shapes
from numlift.ops.positions import iota
from numlift.ops.ufuncs import as_mask, select


@writes(np.copyto)
def copyto(dst: Value, src: Operand, casting: str = "same_kind", where: Any = True) -> Value:
    check_casting(common_dtype(dst, src) if src.weak else src.dtype, dst.dtype, casting)
    return select(broadcast_into(as_mask(where), dst.shape), set_item(dst, ..., src), dst)


@writes(np.put)
def put(a: Value, ind: Any, v: Any, mode: str = "raise") -> Value:
    indices, values = in_range(ravel(as_indices(ind)), a.size, mode), as_array(v, a.dtype)
    if values.size == 0:
        return a
    return reshaped(set_item(ravel(a), indices, resize(values, indices.shape)), a.shape)


@writes(np.putmask)
def putmask(a: Value, mask: Value, values: Any) -> Value:
    error = Failure(ValueError, "putmask: mask and data must be the same size")
    flat, chosen = match_shapes([ravel(a), ravel(mask)], error)
    new = as_array(values, a.dtype)
    return a if new.size == 0 else reshape(select(chosen, resize(new, flat.shape), flat), a.shape)


@writes(np.put_along_axis)
def put_along_axis(arr: Value, indices: Value, values: Any, axis: int | None) -> Value:
    target, axis = flat_or_axis(arr, axis)
    require_indices_along(target, indices)
    key = tuple(
        indices if k == axis else reshaped(iota(size), (size, *[1] * (target.ndim - k - 1)))
        for k, size in enumerate(target.shape)
    )
    return reshaped(set_item(target, key, values), arr.shape)


@writes(np.fill_diagonal)
def fill_diagonal(a: Value, val: Any, wrap: bool = False) -> Value:
    if a.ndim < 2:
        raise ValueError("array must be at least 2-d")
    error = Failure(ValueError, "All dimensions of input must be of equal length")
    length = smaller(*a.shape) if a.ndim == 2 else equal_size(a.shape, error)
    values = as_array(val, a.dtype)
    if values.size == 0:
        return a
    if wrap and a.ndim == 2:
        step = constant_int(a.shape[1], "the width of a matrix whose diagonal wraps") + 1
        flat = ravel(a)
        new = resize(values, flat[::step].shape)
        return reshaped(set_item(flat, slice(None, None, step), new), a.shape)
    return set_item(a, (iota(length),) * a.ndim, resize(values, length))
