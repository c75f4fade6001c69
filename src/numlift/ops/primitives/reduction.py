"""The primitives that combine elements along axes: ``reduce``, ``accumulate`` and ``dot``."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.ir import ArrayType, as_primitive
from numlift.ir.checker import require

Array = NDArray[Any]
AxisPairs = tuple[tuple[int, ...], tuple[int, ...]]

# Those whose order does not matter, but for rounding.
REDUCERS = frozenset(
    {np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin}
    | {np.logical_and, np.logical_or, np.logical_xor, np.bitwise_and, np.bitwise_or, np.bitwise_xor}
)


def identity(combine: np.ufunc, dtype: np.dtype[Any]) -> Any:
    """The result of reducing no elements."""
    if combine.identity is not None:
        return np.array(combine.identity).astype(dtype)[()]
    upward = combine in (np.maximum, np.fmax)
    if dtype.kind in "fc":
        edge = np.nan if combine in (np.fmax, np.fmin) else (np.inf, -np.inf)[upward]
        return dtype.type(complex(edge, edge) if dtype.kind == "c" else edge)
    if dtype.kind == "b":
        return np.bool_(not upward)
    return dtype.type(np.iinfo(dtype).min if upward else np.iinfo(dtype).max)


def _reduce_type(x: ArrayType, *, combine: np.ufunc, axes: tuple[int, ...]) -> ArrayType:
    require(combine in REDUCERS, "it cannot reduce in any order")
    require(combine.resolve_dtypes((x.dtype, x.dtype, None))[2] == x.dtype, "the dtype changes")
    require(list(axes) == sorted(set(axes) & set(range(x.ndim))), "the axes must increase")
    return ArrayType([size for axis, size in enumerate(x.shape) if axis not in axes], x.dtype)


@as_primitive(_reduce_type)
def reduce(x: Array, *, combine: np.ufunc, axes: tuple[int, ...]) -> Array:
    return np.asarray(combine.reduce(x, axes, x.dtype, initial=identity(combine, x.dtype)))


def _accumulate_type(x: ArrayType, *, combine: np.ufunc, axis: int) -> ArrayType:
    _reduce_type(x, combine=combine, axes=(axis,))
    return x


@as_primitive(_accumulate_type)
def accumulate(x: Array, *, combine: np.ufunc, axis: int) -> Array:
    """The running reduction, taken strictly in order."""
    return combine.accumulate(x, axis, x.dtype)


def free_axes(ndim: int, batch: tuple[int, ...], contract: tuple[int, ...]) -> list[int]:
    return [axis for axis in range(ndim) if axis not in batch + contract]


def _dot_type(
    a: ArrayType, b: ArrayType, *, batch: AxisPairs, contract: AxisPairs, strong: bool
) -> ArrayType:
    require(a.dtype == b.dtype, "the operands' dtypes differ")
    require(not strong or a.dtype.kind in "fc", "only floating products are strong")
    shape = [a.shape[axis] for axis in batch[0]]
    paired = []
    for side, x in enumerate((a, b)):
        axes = batch[side] + contract[side]
        require(len(set(axes) & set(range(x.ndim))) == len(axes), "an axis is missing or repeated")
        paired.append([x.shape[axis] for axis in axes])
        shape += [x.shape[axis] for axis in free_axes(x.ndim, batch[side], contract[side])]
    require(paired[0] == paired[1] and len(batch[0]) == len(batch[1]), "paired axes differ")
    return ArrayType(shape, a.dtype)


@as_primitive(_dot_type)
def dot(a: Array, b: Array, *, batch: AxisPairs, contract: AxisPairs, strong: bool) -> Array:
    """A sum of products, strong ones if ``strong``.

    The result has the batch axes, then the free axes of ``a``, then those of ``b``.
    """

    def stacked(x: Array, side: int) -> tuple[Array, list[int]]:
        groups = (batch[side], free_axes(x.ndim, batch[side], contract[side]), contract[side])
        ordered = x.transpose([axis for group in groups for axis in group])
        sizes = [[x.shape[axis] for axis in group] for group in groups]
        return ordered.reshape([math.prod(group) for group in sizes]), sizes[1]

    (left, rows), (right, columns) = stacked(a, 0), stacked(b, 1)
    result = left @ right.mT
    if strong and np.isnan(result).any():
        result = _strong_product(left, right.mT)
    return np.asarray(result).reshape([*(a.shape[axis] for axis in batch[0]), *rows, *columns])


def _strong_product(a: Array, b: Array) -> Array:
    """Sum the finite terms, then count the infinite and NaN terms that no zero factor removes."""

    if a.dtype.kind == "c":
        joined = np.empty((*a.shape[:-1], b.shape[-1]), a.dtype)
        joined.real = _strong_product(a.real, b.real) - _strong_product(a.imag, b.imag)
        joined.imag = _strong_product(a.real, b.imag) + _strong_product(a.imag, b.real)
        return joined

    def any_pair(left: Array, right: Array) -> Any:
        return left.astype(np.float32) @ right.astype(np.float32) > 0

    def infinite(sign: int) -> Any:
        return np.logical_or.reduce(
            [any_pair(a == s * np.inf, b * s * sign > 0) for s in (1, -1)]
            + [any_pair(a * s * sign > 0, b == s * np.inf) for s in (1, -1)]
        )

    result = np.where(np.isfinite(a), a, 0) @ np.where(np.isfinite(b), b, 0)
    result[infinite(1)] += np.inf
    result[infinite(-1)] -= np.inf
    result[any_pair(np.isnan(a), b != 0) | any_pair(a != 0, np.isnan(b))] = np.nan
    return np.asarray(result)
