"""Piecewise polynomials: ``PPoly``, ``BPoly``, and the cubic splines that derive from them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.interpolate import BPoly, CubicSpline, PPoly

from numlift.capture.callees.overloading import overload
from numlift.overloads.interpolate.pieces import (
    Array,
    as_order,
    as_points,
    find_piece,
    finished,
    is_outside,
    per_column,
    periodic_integral,
    rows_at,
    wrapped,
)
from numlift.transforms import stop_gradient


def _locate(breaks: Array, x: Array, is_smooth: bool) -> tuple[Array, Array]:
    """Each point's piece, and whether it is beyond the ``breaks``, which may descend."""
    first, last = stop_gradient((breaks[0], breaks[-1]))
    direction = np.where(last >= first, 1.0, -1.0)
    breaks, x = breaks * direction, x * direction
    return find_piece(breaks, x, None if is_smooth else breaks), is_outside(
        x, breaks[0], breaks[-1]
    )


def _power_sum(c: Any, offset: Array, nu: int) -> Array:
    """The ``nu``-th derivative of the polynomials ``c``, highest power first, at ``offset``."""
    total, power = np.zeros_like(c[0]), 1.0
    for degree in range(nu, len(c)):
        total = total + c[-1 - degree] * power * math.perm(degree, nu)
        power = power * per_column(offset, total)
    return total


def _bernstein_sum(c: Any, offset: Array, width: Array, nu: int) -> Array:
    """The same for Bernstein coefficients on pieces of this ``width``, by de Casteljau's rule."""
    offset, width = per_column(offset, c[0]), per_column(width, c[0])
    if nu >= len(c):
        return np.zeros_like(c[0])
    for _ in range(nu):
        c = [(len(c) - 1) * (c[i + 1] - c[i]) / width for i in range(len(c) - 1)]
    share = offset / width
    for _ in range(len(c) - 1):
        c = [(1 - share) * c[i] + share * c[i + 1] for i in range(len(c) - 1)]
    return c[0]


@overload(PPoly.__call__, BPoly.__call__)
def evaluate(self: Any, x: Any, nu: Any = 0, extrapolate: Any = None) -> Array:
    breaks, x, nu = self.x, as_points(x), as_order(nu)
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    if extrapolate == "periodic":
        x, extrapolate = wrapped(x, breaks[0], breaks[-1]), False
    is_smooth = isinstance(self, CubicSpline) and nu == 0 and len(self.c) >= 4
    piece, is_beyond = _locate(breaks, x, is_smooth)
    c, start = [rows_at(row, piece) for row in self.c], rows_at(breaks, piece)
    if isinstance(self, BPoly):
        values = _bernstein_sum(c, x - start, rows_at(breaks, piece + 1) - start, nu)
    else:
        values = _power_sum(c, x - start, nu)
    return finished(values, x, np.isnan(x) if extrapolate else is_beyond, self.axis)


def _integrated(c: Array) -> list[Array]:
    """The coefficients of each piece's integral from its start."""
    return [*(c[i] / (len(c) - i) for i in range(len(c))), np.zeros_like(c[0])]


@overload(PPoly.antiderivative)
def antiderivative(self: Any, nu: Any = 1) -> Any:
    if nu <= 0:
        return self.derivative(-nu)
    c, widths = self.c, np.diff(self.x)
    for _ in range(nu):
        c = _integrated(c)
        c[-1][1:] = np.cumsum(_power_sum(c, widths, 0)[:-1], axis=0)
    extrapolate = False if self.extrapolate == "periodic" else self.extrapolate
    return self.construct_fast(np.stack(c), self.x, extrapolate, self.axis)


@overload(PPoly.integrate)
def integrate(self: Any, a: Any, b: Any, extrapolate: Any = None) -> Array:
    breaks, c, a, b = self.x, _integrated(self.c), as_points(a), as_points(b)
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    if np.isnan(a) | np.isnan(b):
        raise ValueError("Integral bounds not in order")
    wholes = _power_sum(c, np.diff(breaks), 0)

    def between(a: Array, b: Array) -> Array:
        # The difference of two running sums would lose a small integral after a large one.
        ends = np.stack([a, b])
        piece, is_beyond = _locate(breaks, ends, isinstance(self, CubicSpline))
        parts = _power_sum([rows_at(row, piece) for row in c], ends - rows_at(breaks, piece), 0)
        numbers = per_column(np.arange(len(wholes)), wholes)
        is_crossed = (numbers < piece[0]) != (numbers < piece[1])
        crossed = np.sum(np.where(is_crossed, wholes, 0), axis=0)
        total = np.sign(piece[1] - piece[0]) * crossed + (parts[1] - parts[0])
        is_open = bool(extrapolate) and extrapolate != "periodic"
        return total if is_open else np.where(np.any(is_beyond), math.nan, total)

    if extrapolate == "periodic":
        return np.asarray(periodic_integral(between, a, b, breaks[0], breaks[-1]))
    return np.asarray(between(a, b))
