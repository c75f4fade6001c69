"""``scipy.ndimage``'s linear filters."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.ndimage
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from numlift.capture.callees.overloading import overload
from numlift.ops.refusals import unsupported
from numlift.overloads._filtering import along, correlated, extended, run_time_size
from numlift.overloads.ndimage.conventions import extension, for_each_axis, produce
from numlift.transforms import stop_gradient


def _bordered(x: Any, axis: int, size: Any, origin: int, mode: Any, cval: Any) -> Any:
    """``x`` with the borders that a filter of ``size`` elements reads."""
    before = size // 2 + origin
    if origin and not 0 <= before < size:
        raise ValueError("Invalid origin: it must lie inside the filter")
    return extended(x, axis, before, size - 1 - before, extension(mode), cval)


@overload(scipy.ndimage.correlate1d)
def correlate1d(
    input: Any,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    input, weights = np.asarray(input), np.asarray(weights)
    if weights.ndim != 1 or len(weights) < 1:
        raise RuntimeError("no filter weights given")
    axis, size = normalize_axis_index(axis, input.ndim), len(weights)

    def compute(x: Any) -> Any:
        shape = [size if k == axis else 1 for k in range(x.ndim)]
        kernel = weights.astype(x.dtype).conj().reshape(shape)
        return correlated(_bordered(x, axis, size, origin, mode, cval), kernel, x.shape)

    arrays = {"input": input, "weights": weights, "cval": cval}
    options = {"axis": axis, "mode": mode, "origin": origin}
    return produce("correlate1d", compute, output, input.shape, arrays, **options)


def _gaussian(sigma: Any, order: int, radius: Any) -> Any:
    """The weights for a derivative of a Gaussian, by the recurrence of Hermite's polynomials."""
    if order < 0:
        raise ValueError("order must be non-negative")
    radius = run_time_size(radius, likely=8)  # One program serves every width.
    offsets, precision = np.arange(2 * radius + 1) - radius, 1 / (sigma * sigma)
    bell = np.exp(-0.5 * precision * offsets**2)
    previous, weights = 0.0, bell / bell.sum()
    for k in range(order):
        previous, weights = weights, precision * (offsets * weights - k * previous)
    return weights


def _radius(sigma: Any, truncate: Any, radius: Any) -> Any:
    if radius is None:
        radius = int(stop_gradient(truncate * sigma) + 0.5)
    if not isinstance(radius, int | np.integer) or radius < 0:
        raise ValueError("Radius must be a nonnegative integer.")
    return radius


@overload(scipy.ndimage.gaussian_filter1d)
def gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    radius: Any = None,
) -> Any:
    def compute(x: Any) -> Any:
        weights = _gaussian(sigma, order, _radius(float(sigma), truncate, radius))
        return scipy.ndimage.correlate1d(x, weights, axis, None, mode, cval)

    arrays = {"input": np.asarray(input), "sigma": sigma, "cval": cval, "truncate": truncate}
    options = {"axis": axis, "order": order, "mode": mode, "radius": radius}
    return produce("gaussian_filter1d", compute, output, np.shape(input), arrays, **options)


@overload(scipy.ndimage.gaussian_filter)
def gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    radius: Any = None,
    axes: Any = None,
) -> Any:
    input = np.asarray(input)
    axes = normalize_axis_tuple(range(input.ndim) if axes is None else axes, input.ndim)
    sigmas, orders, modes, radii = [
        for_each_axis(x, len(axes)) for x in (sigma, order, mode, radius)
    ]

    def compute(x: Any) -> Any:
        for axis, width, degree, boundary, reach in zip(
            axes, sigmas, orders, modes, radii, strict=True
        ):
            is_wide = stop_gradient(width) > 1e-15  # Any other axis is copied.
            width = np.where(is_wide, width, 1)[()]
            weights = _gaussian(
                width, degree, _radius(float(width), truncate, reach) * int(is_wide)
            )
            x = scipy.ndimage.correlate1d(
                x, np.where(is_wide, weights, 1), axis, None, boundary, cval
            )
        return x

    arrays = {"input": input, "sigma": np.array(sigmas), "cval": cval, "truncate": truncate}
    options = {"order": orders, "mode": modes, "radius": radii, "axes": axes}
    return produce("gaussian_filter", compute, output, input.shape, arrays, **options)


def _filter(
    name: str,
    input: Any,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    axes: Any = None,
) -> Any:
    """``name`` is "correlate" or "convolve"."""
    input, weights = np.asarray(input), np.asarray(weights)
    axes = normalize_axis_tuple(range(input.ndim) if axes is None else axes, input.ndim)
    origins = for_each_axis(origin, len(axes))
    if weights.ndim != len(axes) or weights.size == 0:
        raise RuntimeError("weights.ndim must match len(axes)")
    if list(axes) != sorted(axes):
        raise unsupported("`axes` that do not increase", "Sort them, and transpose the weights.")

    def compute(x: Any) -> Any:
        kernel = weights.astype(x.dtype)
        kernel = np.flip(kernel) if name == "convolve" else kernel.conj()
        # SciPy skips negligible weights, so that they pass on no NaN.
        held = stop_gradient(kernel)
        kernel = kernel - np.where(abs(held) <= np.finfo(float).eps, held, 0)
        kernel = np.where(np.isnan(held), 0, kernel)
        for axis, size, shift in zip(axes, kernel.shape, origins, strict=True):
            shift = size % 2 - 1 - shift if name == "convolve" else shift
            x = _bordered(x, axis, size, shift, mode, cval)
        kernel = np.expand_dims(kernel, [k for k in range(x.ndim) if k not in axes])
        return correlated(x, kernel, input.shape, strong=True)

    arrays = {"input": input, "weights": weights, "cval": cval}
    return produce(name, compute, output, input.shape, arrays, mode=mode, origin=origins, axes=axes)


overload(scipy.ndimage.correlate)(functools.partial(_filter, "correlate"))
overload(scipy.ndimage.convolve)(functools.partial(_filter, "convolve"))


@overload(scipy.ndimage.uniform_filter1d)
def uniform_filter1d(
    input: Any,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    """A running sum, as in SciPy: its cost does not grow with the size, and a NaN stays in it."""
    input = np.asarray(input)
    axis = normalize_axis_index(axis, input.ndim)
    if size < 1:
        raise RuntimeError("incorrect filter size")

    def compute(x: Any) -> Any:
        x = _bordered(x, axis, size, origin, mode, cval)
        first = along(x, axis, 0, size).sum(axis, keepdims=True)
        changes = along(x, axis, size) - along(x, axis, 0, input.shape[axis] - 1)
        return np.cumsum(np.concatenate([first, changes], axis), axis) / size

    options = {"size": size, "axis": axis, "mode": mode, "origin": origin}
    arrays = {"input": input, "cval": cval}
    return produce("uniform_filter1d", compute, output, input.shape, arrays, **options)
