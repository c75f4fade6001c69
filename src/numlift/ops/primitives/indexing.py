"""Reading and updating parts of an array.

Starts and indices are int64 and are clamped into range, so no program can reach outside an array.
Wrapping negative indices and raising ``IndexError`` are the job of whoever computes them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.ir import ArrayType, Shape, as_primitive
from numlift.ir.checker import require
from numlift.ir.sizes import proves_at_least
from numlift.ops.primitives.control import INDEX

Array = NDArray[Any]


def _window_type(x: ArrayType, *starts: ArrayType, shape: Shape, steps: Sequence[int]) -> ArrayType:
    require(len(starts) == len(shape) == len(steps) == x.ndim, "each axis needs a start and a step")
    require(all(start == INDEX for start in starts), "a start must be an int64 scalar")
    for size, step, extent in zip(shape, steps, x.shape, strict=True):
        require(step and not proves_at_least((size - 1) * abs(step), extent), "it does not fit")
    return ArrayType(shape, x.dtype)


def clamp_start(start: int, size: int, step: int, extent: int) -> int:
    span = (size - 1) * step
    return max(min(start, extent - 1 - max(span, 0)), -min(span, 0))


def window_key(
    x: Array, starts: Sequence[Array], shape: Sequence[int], steps: Sequence[int]
) -> tuple[Any, ...]:
    slices = []
    for start, size, step, extent in zip(starts, shape, steps, x.shape, strict=True):
        first = clamp_start(int(start), size, step, extent)
        stop = first + size * step
        slices.append(slice(first, stop if stop >= 0 else None, step) if size else slice(0))
    return (*slices, ...)


@as_primitive(_window_type)
def window(x: Array, *starts: Array, shape: tuple[int, ...], steps: tuple[int, ...]) -> Array:
    """``result[i] = x[start + i * step]`` along each axis. The shape must fit inside ``x``."""
    return np.asarray(x[window_key(x, starts, shape, steps)])


def _update_window_type(
    x: ArrayType, update: ArrayType, *starts: ArrayType, steps: Sequence[int], combine: Any
) -> ArrayType:
    require(_window_type(x, *starts, shape=update.shape, steps=steps) == update, "dtypes differ")
    return x


@as_primitive(_update_window_type)
def update_window(
    x: Array, update: Array, *starts: Array, steps: tuple[int, ...], combine: np.ufunc | None
) -> Array:
    """``x`` with one window replaced by ``update``, or by ``combine(window, update)``."""
    result = x.copy()
    where = window_key(x, starts, update.shape, steps)
    result[where] = update if combine is None else combine(x[where], update)
    return result


def remaining_axes(ndim: int, axes: Sequence[int], batch: int) -> list[int]:
    """The axes that a gather takes whole."""
    return [axis for axis in range(batch, ndim) if axis not in axes]


def _gather_type(x: ArrayType, *indices: ArrayType, axes: Sequence[int], batch: int) -> ArrayType:
    require(len(indices) == len(set(axes)) > 0, "each indexed axis needs one index")
    require(all(batch <= axis < x.ndim for axis in axes), "there is no such axis")
    require(set(indices) == {ArrayType(indices[0].shape, np.int64)}, "indices: int64, one shape")
    require(indices[0].shape[:batch] == x.shape[:batch], "the batch axes differ")
    rest = [x.shape[axis] for axis in remaining_axes(x.ndim, axes, batch)]
    return ArrayType((*indices[0].shape, *rest), x.dtype)


def scatter_key(
    x: Array, indices: Sequence[Array], axes: Sequence[int], batch: int
) -> tuple[Array, tuple[Array, ...]]:
    """A view of ``x`` with its indexed axes first, and the key that selects from it."""
    shape = indices[0].shape
    rows = np.indices(shape[:batch] + (1,) * (len(shape) - batch), sparse=True)[:batch]
    clamped = [np.clip(i, 0, x.shape[axis] - 1) for i, axis in zip(indices, axes, strict=True)]
    order = [*range(batch), *axes, *remaining_axes(x.ndim, axes, batch)]
    return x.transpose(order), (*rows, *clamped)


@as_primitive(_gather_type)
def gather(x: Array, *indices: Array, axes: tuple[int, ...], batch: int) -> Array:
    """Index ``axes`` of ``x``. The result has the indices' axes, then those left of ``x``.

    The first ``batch`` axes of ``x`` and of the indices run together. Nothing can be read from an
    empty axis, so that gives zeros.
    """
    view, key = scatter_key(x, indices, axes, batch)
    if x.size == 0:
        return np.zeros(indices[0].shape + view.shape[len(key) :], x.dtype)
    return np.asarray(view[key])


def _scatter_type(
    x: ArrayType, update: ArrayType, *indices: ArrayType, combine: Any, **where: Any
) -> ArrayType:
    require(_gather_type(x, *indices, **where) == update, "the update does not fit")
    return x


@as_primitive(_scatter_type)
def scatter(
    x: Array,
    update: Array,
    *indices: Array,
    axes: tuple[int, ...],
    batch: int,
    combine: np.ufunc | None,
) -> Array:
    """Write what ``gather`` would read: by ``combine.at``, or with the last repeat winning."""
    result = x.copy()
    view, key = scatter_key(result, indices, axes, batch)
    if x.size and combine is None:
        # Contiguous operands make NumPy assign in C order.
        *key_parts, values = (np.array(part, order="C") for part in (*key, update))
        view[tuple(key_parts)] = values
    elif x.size and combine is not None:
        combine.at(view, key, update)
    return result
