"""Cardinal B-splines on a grid: their coefficients, and their values at any coordinates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from numlift.overloads._filtering import extended, filtered, sources
from numlift.overloads.ndimage.conventions import extension
from numlift.transforms import stop_gradient

_MARGIN = 12  # SciPy pads by this much in the modes for which the prefilter has no closed form.
_FAR = 2.0**52


def _pieces(order: int) -> tuple[tuple[float, ...], ...]:
    """For each power of the position within a cell, its coefficient in the weight of each tap."""

    def coefficient(power: int, cell: int) -> float:
        knots = range(cell + 1)
        terms = ((-1) ** k * math.comb(order + 1, k) * (cell - k) ** (order - power) for k in knots)
        return float(math.comb(order, power) * sum(terms) / math.factorial(order))

    taps = range(order + 1)
    return tuple(tuple(coefficient(power, order - tap) for tap in taps) for power in taps)


def _poles(order: int) -> tuple[float, ...]:
    """Those of the stable filter that undoes the spline's values at the integers (Unser, 1991)."""
    samples = (0.0 if order % 2 else 0.5) ** np.arange(order + 1) @ np.array(_pieces(order))
    return tuple(sorted(z for z in np.roots(samples).real.tolist() if -1 < z < 0))


_PIECES, _POLES = tuple(map(_pieces, range(6))), tuple(map(_poles, range(6)))


def _decayed(x: Any, first: Any, pole: float) -> Any:
    """``y[i] = x[i] + pole * y[i - 1]`` down the columns, from ``y[0] = first``."""
    b, a = np.array([[1], [0]], x.dtype), np.array([[1], [-pole]], x.dtype)
    return filtered(x, b, a, (first - x[0])[None])[0]


def prefiltered(x: Any, axis: int, order: int, mode: str) -> Any:
    """The coefficients of the spline through ``x`` along one axis."""
    kind = {"nearest": "reflect", "constant": "mirror"}.get(extension(mode), extension(mode))
    kind, n = "mirror" if mode == "wrap" else kind, x.shape[axis]
    if order < 2 or n < 2:
        return x
    moved = np.moveaxis(x, axis, 0)
    c = moved.reshape(n, -1)
    for z in _POLES[order]:
        c, powers = c * ((1 - z) * (1 - 1 / z)), z ** np.arange(n)
        if kind == "mirror":
            ends = (np.arange(n) > 0) & (np.arange(n) < n - 1)
            first = (powers + ends * z ** (n - 1) * powers[::-1]) @ c / (1 - z ** (2 * n - 2))
        elif kind == "wrap":
            first = c[0] + z * powers[::-1] @ c / (1 - z**n)
        else:
            total = (powers + z**n * powers[::-1]) @ c
            # SciPy's last term reads the sum so far in the place of the first sample.
            total += z ** (2 * n - 1) * (total - powers[-1] * (c[-1] + z**n * c[0]) - c[0])
            first = c[0] + total * z / (1 - z ** (2 * n))
        c = _decayed(c, first, z)
        if kind == "mirror":
            last = (c[-1] + z * c[-2]) / (1 - z * z)
        elif kind == "wrap":
            last = c[-1] + z * powers @ c / (1 - z**n)
        else:
            last = c[-1] / (1 - z)
        c = -z * _decayed(c[::-1], last, z)[::-1]
    return np.moveaxis(c.reshape(moved.shape), 0, axis)


def _taps(c: Any, n: int, order: int, mode: str) -> tuple[Any, Any, Any]:
    """The positions that the coordinates ``c`` read and their weights, along a new first axis.

    The third result says which of them, or which whole coordinates, take ``cval`` instead.
    """
    held, kind = stop_gradient(c), extension(mode)
    is_outside = np.isnan(held) & (mode != "nearest")
    if mode == "constant":
        is_outside |= (held < 0) | (held > n - 1)
    if mode == "wrap":  # The first and the last sample coincide.
        period = max(n - 1, 1)
        laps = np.where((held < 0) | (held > n - 1), np.trunc(held / period) - (held < 0), 0)
        c, held = c - period * laps, held - period * laps
    cell = np.floor(held if order % 2 else held + 0.5)
    if order == 0 and kind in ("mirror", "reflect"):  # A tie goes to the later sample.
        phase = held % (2 * n if kind == "reflect" else max(2 * n - 2, 1))
        is_reversed = (phase >= n) | ((held < 0) & (phase > n - 1))
        cell = np.where(is_reversed, np.ceil(held - 0.5), cell)
    if mode in ("constant", "wrap"):
        kind = "mirror"
        if order == 1:  # The last sample has the slope of the last cell.
            cell = np.minimum(cell, n - 2)
    column = (order + 1,) + (1,) * c.ndim
    start = np.fmin(np.fmax(cell, -_FAR), _FAR).astype(np.int64) - order // 2
    places = start + np.arange(order + 1).reshape(column)
    fraction = c - cell if order % 2 else c - cell + 0.5
    weights = np.reshape(_PIECES[order][-1], column)
    for coefficients in _PIECES[order][-2::-1]:
        weights = weights * fraction + np.reshape(coefficients, column)
    if mode == "grid-constant":
        is_outside = (places < 0) | (places >= n)
    return sources(places, n, kind), weights, is_outside


def interpolated(
    x: Any,
    coordinates: Sequence[Any],
    is_grid: bool,
    order: int,
    mode: str,
    cval: Any,
    prefilter: bool,
) -> Any:
    """The spline of ``x`` at ``coordinates``: arrays of one shape, or the axes of a grid."""
    if prefilter and order > 1:
        if mode in ("nearest", "grid-constant"):
            coordinates = [c + _MARGIN for c in coordinates]
            for axis in range(x.ndim):
                x = extended(x, axis, _MARGIN, _MARGIN, extension(mode), cval)
        for axis in range(x.ndim):
            x = prefiltered(x, axis, order, mode)
    taps = [_taps(c, n, order, mode) for c, n in zip(coordinates, x.shape, strict=True)]
    return (_on_grid if is_grid else _at_points)(x, taps, cval)


def _weighted(values: Any, weights: Any, is_outside: Any, cval: Any) -> Any:
    """The sum over the taps in the first axis. The others broadcast against ``values``."""
    if is_outside.ndim == weights.ndim:
        return (np.where(is_outside, cval, values) * weights).sum(0)
    return np.where(is_outside, cval, (values * weights).sum(0))


def _on_grid(x: Any, taps: Sequence[Any], cval: Any) -> Any:
    for axis, (places, weights, is_outside) in enumerate(taps):
        values = np.moveaxis(np.take(x, places, axis, mode="clip"), axis, 0)
        spread = (..., *[None] * axis, slice(None), *[None] * (x.ndim - 1 - axis))
        x = _weighted(values, weights[spread], is_outside[spread], cval)
    return x


def _at_points(x: Any, taps: Sequence[Any], cval: Any) -> Any:
    flat = 0
    for size, (places, _, _) in zip(x.shape, taps, strict=True):
        flat = flat * size + places[(slice(None),) + (None,) * (np.ndim(flat) - places.ndim + 1)]
    values = np.take(x.ravel(), flat, mode="clip")
    for _, weights, is_outside in taps[::-1]:
        spread = (slice(None),) + (None,) * (values.ndim - weights.ndim)
        is_outside = is_outside[spread] if is_outside.ndim == weights.ndim else is_outside
        values = _weighted(values, weights[spread], is_outside, cval)
    return values
