"""Joining arrays, and splitting them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numlift.ir.sizes import smaller
from numlift.ir.value import Value
from numlift.ops import primitives
from numlift.ops.binding import DType, implements
from numlift.ops.conversion import as_array, as_value, cast, common_dtype, constant_int
from numlift.ops.dimensions import is_sequence, listed
from numlift.ops.emit import Failure, emit
from numlift.ops.functions.creation import check_casting
from numlift.ops.functions.shapes import along, expand_dims, ravel, with_depth, with_ndim
from numlift.ops.matching import equal_size, match_shapes

_MISMATCH = Failure(
    ValueError,
    "all the input arrays must have the same number of dimensions, and the same sizes except "
    "along the axis of joining, but found {} and {}",
)


@implements(np.concatenate)
def concatenate(
    arrays: Any, axis: int | None = 0, dtype: DType | None = None, casting: str = "same_kind"
) -> Value:
    parts = [as_value(part) for part in arrays]
    if not parts:
        raise ValueError("need at least one array to concatenate")
    dtype = dtype or common_dtype(*parts)
    for part in parts:
        if not part.weak:
            check_casting(part.dtype, dtype, casting)
    parts = [cast(part, dtype) for part in parts]
    if axis is None:
        parts, axis = [ravel(part) for part in parts], 0
    if not parts[0].ndim:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis = normalize_axis_index(axis, parts[0].ndim)
    parts = match_shapes(parts, _MISMATCH, skip=axis)
    parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    return emit(primitives.concatenate, *parts, axis=axis) if len(parts) > 1 else parts[0]


@implements(np.stack)
def stack(
    arrays: Sequence[Value], axis: int = 0, dtype: DType | None = None, casting: str = "same_kind"
) -> Value:
    parts = match_shapes(arrays, Failure(ValueError, "all input arrays must have the same shape"))
    return concatenate([expand_dims(part, axis) for part in parts], axis, dtype, casting)


@implements(np.vstack, getattr(np, "row_stack", np.vstack))
def vstack(tup: Sequence[Value], dtype: DType | None = None, casting: str = "same_kind") -> Value:
    return concatenate([with_ndim(part, 2) for part in tup], 0, dtype, casting)


@implements(np.hstack)
def hstack(tup: Sequence[Value], dtype: DType | None = None, casting: str = "same_kind") -> Value:
    axis = 1 if tup and tup[0].ndim > 1 else 0
    return concatenate([with_ndim(part, 1) for part in tup], axis, dtype, casting)


@implements(np.dstack)
def dstack(tup: Sequence[Value]) -> Value:
    return concatenate(map(with_depth, tup), 2)


@implements(np.column_stack)
def column_stack(tup: Sequence[Value]) -> Value:
    return concatenate([part if part.ndim > 1 else ravel(part)[:, None] for part in tup], 1)


@implements(np.append)
def append(arr: Value, values: Value, axis: int | None = None) -> Value:
    return concatenate([arr, values], axis)


@implements(np.block)
def block(arrays: Any) -> Value:
    def leaves(nested: Any, depth: int) -> list[tuple[int, int]]:
        """How deep each array lies, and how many axes it has."""
        if isinstance(nested, tuple):
            raise TypeError("Only lists can be used to arrange blocks, not tuples")
        if not isinstance(nested, list):
            return [(depth, nested.ndim if isinstance(nested, Value) else np.ndim(nested))]
        if not nested:
            raise ValueError("a list of blocks cannot be empty")
        return [leaf for item in nested for leaf in leaves(item, depth + 1)]

    depths, ndims = zip(*leaves(arrays, 0), strict=True)
    if len(set(depths)) > 1:
        raise ValueError("List depths are mismatched")

    def join(nested: Any, axis: int) -> Value:
        if not axis:
            return with_ndim(as_array(nested), max(*depths, *ndims))
        return concatenate([join(item, axis + 1) for item in nested], axis)

    return join(arrays, -depths[0])


@implements(np.unstack)
def unstack(x: Value, axis: int = 0) -> tuple[Value, ...]:
    axis = normalize_axis_index(axis, x.ndim)
    count = constant_int(x.shape[axis], "the length of the axis to unstack")
    return tuple(x[along(axis, k)] for k in range(count))


@implements(np.array_split)
def array_split(ary: Value, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    extent = ary.shape[axis]
    if not is_sequence(indices_or_sections):
        count = constant_int(indices_or_sections, "the number of sections")
        if count <= 0:
            raise ValueError("number sections must be larger than 0.")
        cuts = [k * (extent // count) + smaller(k, extent % count) for k in range(1, count)]
    else:
        cuts = listed(indices_or_sections)
    bounds = itertools.pairwise([None, *cuts, None])
    return [ary[along(axis % ary.ndim, slice(*pair))] for pair in bounds]


@implements(np.split)
def split(ary: Value, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    if not is_sequence(indices_or_sections):
        spare = ary.shape[axis] % constant_int(indices_or_sections, "the number of sections")
        message = "array split does not result in an equal division"
        equal_size([0, spare], Failure(ValueError, message))
    return array_split(ary, indices_or_sections, axis)


def _split_along(ary: Value, indices_or_sections: Any, axis: int, ndim: int) -> list[Value]:
    if ary.ndim < ndim:
        raise ValueError(f"this split only works on arrays of {ndim} or more dimensions")
    return split(ary, indices_or_sections, axis)


@implements(np.vsplit)
def vsplit(ary: Value, indices_or_sections: Any) -> list[Value]:
    return _split_along(ary, indices_or_sections, 0, 2)


@implements(np.hsplit)
def hsplit(ary: Value, indices_or_sections: Any) -> list[Value]:
    return _split_along(ary, indices_or_sections, int(ary.ndim > 1), 1)


@implements(np.dsplit)
def dsplit(ary: Value, indices_or_sections: Any) -> list[Value]:
    return _split_along(ary, indices_or_sections, 2, 3)
