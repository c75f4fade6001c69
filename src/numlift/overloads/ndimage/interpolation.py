"""``scipy.ndimage``'s geometric transforms."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.ndimage
from numpy.lib.array_utils import normalize_axis_index

from numlift.capture.callees.overloading import overload
from numlift.overloads.ndimage.conventions import for_each_axis, produce
from numlift.overloads.ndimage.splines import interpolated, prefiltered
from numlift.transforms import stop_gradient


def _check_order(order: int) -> None:
    if not 0 <= order <= 5:
        raise RuntimeError("spline order not supported")


@overload(scipy.ndimage.spline_filter1d)
def spline_filter1d(
    input: Any, order: int = 3, axis: int = -1, output: Any = np.float64, mode: str = "mirror"
) -> Any:
    _check_order(order)
    input = np.asarray(input)
    axis = normalize_axis_index(axis, input.ndim)

    def compute(x: Any) -> Any:
        return prefiltered(x, axis, order, mode)

    options = {"order": order, "axis": axis, "mode": mode}
    return produce("spline_filter1d", compute, output, input.shape, {"input": input}, **options)


def _resampled(
    name: str,
    arrays: dict[str, Any],
    coordinates: Sequence[Any],
    is_grid: bool,
    output: Any,
    spline: tuple[int, str, Any, bool],
    **options: Any,
) -> Any:
    """``spline`` has the order, the mode, ``cval`` and ``prefilter``."""
    order, mode, cval, prefilter = spline
    _check_order(order)
    if len(coordinates) < 1 or coordinates[0].ndim < 1:
        raise RuntimeError("input and output rank must be > 0")
    shape = tuple(map(len, coordinates)) if is_grid else coordinates[0].shape

    def compute(x: Any) -> Any:
        return interpolated(x, coordinates, is_grid, *spline)

    options |= {"order": order, "mode": mode, "prefilter": prefilter}
    return produce(name, compute, output, shape, {**arrays, "cval": cval}, **options)


@overload(scipy.ndimage.map_coordinates)
def map_coordinates(
    input: Any,
    coordinates: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Any:
    input, coordinates = np.asarray(input), np.asarray(coordinates)
    if coordinates.dtype.kind == "c":
        raise TypeError("Complex type not supported")
    if coordinates.ndim < 1 or len(coordinates) != input.ndim:
        raise RuntimeError("invalid shape for coordinate array")
    arrays, spline = {"input": input, "coordinates": coordinates}, (order, mode, cval, prefilter)
    places = [coordinates[axis].astype(np.float64) for axis in range(input.ndim)]
    return _resampled("map_coordinates", arrays, places, False, output, spline)


@overload(scipy.ndimage.shift)
def shift(
    input: Any,
    shift: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Any:
    input = np.asarray(input)
    shift = np.array(for_each_axis(shift, input.ndim), np.float64)
    arrays, spline = {"input": input, "shift": shift}, (order, mode, cval, prefilter)
    places = [np.arange(n) - shift[axis] for axis, n in enumerate(input.shape)]
    return _resampled("shift", arrays, places, True, output, spline)


@overload(scipy.ndimage.zoom)
def zoom(
    input: Any,
    zoom: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
    grid_mode: bool = False,
) -> Any:
    input = np.asarray(input)
    factors, places = for_each_axis(stop_gradient(zoom), input.ndim), []
    for n, factor in zip(input.shape, factors, strict=True):
        k = np.arange(round(n * factor))
        if grid_mode:
            places.append((k + 0.5) * (n / max(len(k), 1)) - 0.5)
        else:
            places.append(k * ((n - 1) / max(len(k) - 1, 1)))
    if prefilter and all(factor == 1 for factor in factors):
        order = min(order, 0) if order <= 5 else order  # SciPy copies the input.
    elif grid_mode and mode in ("constant", "wrap"):
        warnings.warn(f"It is recommended to use mode = grid-{mode} with grid_mode.", stacklevel=2)
    arrays, spline = {"input": input, "zoom": np.array(factors)}, (order, mode, cval, prefilter)
    return _resampled("zoom", arrays, places, True, output, spline, grid_mode=grid_mode)


@overload(scipy.ndimage.affine_transform)
def affine_transform(
    input: Any,
    matrix: Any,
    offset: Any = 0.0,
    output_shape: Any = None,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Any:
    input, matrix = np.asarray(input), np.asarray(matrix, np.float64)
    if output_shape is None:
        output_shape = (output if isinstance(output, np.ndarray) else input).shape
    rank, shape = input.ndim, tuple(output_shape)
    if matrix.shape in ((rank, rank + 1), (rank + 1, rank + 1)):
        if np.any(stop_gradient(matrix[rank:]) != np.eye(rank + 1)[rank]):
            raise ValueError("the bottom row of a homogeneous matrix must be 0, ..., 0, 1")
        matrix, offset = matrix[:rank, :rank], matrix[:rank, rank]
    if matrix.shape not in ((rank,), (rank, len(shape))):
        raise RuntimeError("affine matrix has wrong number of rows or columns")
    offset = np.array(for_each_axis(offset, rank), np.float64)
    if matrix.ndim == 1:
        places = [(np.arange(n) + offset[k] / matrix[k]) * matrix[k] for k, n in enumerate(shape)]
    else:
        places = [offset[row] for row in range(rank)]
        for column, n in enumerate(shape):
            index = np.arange(n).reshape((n,) + (1,) * (len(shape) - 1 - column))
            places = [place + index * matrix[row, column] for row, place in enumerate(places)]
    arrays = {"input": input, "matrix": matrix, "offset": offset}
    how = matrix.ndim == 1, output, (order, mode, cval, prefilter)
    return _resampled("affine_transform", arrays, places, *how, output_shape=shape)
