"""Primitives that rearrange elements without computing on them, and ``iota``."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.ir import ArrayType, Shape, as_primitive
from numlift.ir.checker import require
from numlift.ir.sizes import product

Array = NDArray[Any]


def _broadcast_type(x: ArrayType, *, shape: Shape, axes: tuple[int, ...]) -> ArrayType:
    require(list(axes) == sorted(set(axes) & set(range(len(shape)))), "the axes must increase")
    require(tuple(shape[axis] for axis in axes) == x.shape, "it adds axes, and stretches none")
    return ArrayType(shape, x.dtype)


@as_primitive(_broadcast_type, cost=0)
def broadcast(x: Array, *, shape: tuple[int, ...], axes: tuple[int, ...]) -> Array:
    """Repeat ``x`` along new axes. Its own axes are ``axes`` of the result."""
    spaced = [size if axis in axes else 1 for axis, size in enumerate(shape)]
    return np.broadcast_to(x.reshape(spaced), shape)


def _transpose_type(x: ArrayType, *, axes: tuple[int, ...]) -> ArrayType:
    require(sorted(axes) == list(range(x.ndim)), "the axes must be a permutation")
    return ArrayType([x.shape[axis] for axis in axes], x.dtype)


@as_primitive(_transpose_type, cost=0)
def transpose(x: Array, *, axes: tuple[int, ...]) -> Array:
    return x.transpose(axes)


def _reshape_type(x: ArrayType, *, shape: Shape) -> ArrayType:
    require(product(shape) == x.size, "the number of elements changes")
    return ArrayType(shape, x.dtype)


@as_primitive(_reshape_type, cost=0)
def reshape(x: Array, *, shape: tuple[int, ...]) -> Array:
    return x.reshape(shape)


def _concatenate_type(*parts: ArrayType, axis: int) -> ArrayType:
    require(parts and 0 <= axis < parts[0].ndim, "there is no such axis")
    rests = {(part.shape[:axis], part.shape[axis + 1 :], part.dtype) for part in parts}
    require(len(rests) == 1, "the parts differ in dtype or along another axis")
    ((before, after, dtype),) = rests
    return ArrayType((*before, sum(part.shape[axis] for part in parts), *after), dtype)


@as_primitive(_concatenate_type)
def concatenate(*parts: Array, axis: int) -> Array:
    return np.concatenate(parts, axis)


@as_primitive(lambda *, size: ArrayType((size,), np.int64), cost=0)
def iota(*, size: int) -> Array:
    return np.arange(size, dtype=np.int64)
