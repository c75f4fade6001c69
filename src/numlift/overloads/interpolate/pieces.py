"""What all piecewise functions share: finding each point's piece, and what happens beyond them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from numlift.transforms import stop_gradient

Array = Any


def as_points(x: Any) -> Array:
    """The query points ``x``, as an array of doubles."""
    return np.asarray(x, dtype=np.float64)


def as_coefficients(y: Any) -> Array:
    """``y`` as an array of doubles, real or complex."""
    return np.asarray(y, dtype=np.complex128 if np.iscomplexobj(y) else np.float64)


def as_order(nu: Any) -> int:
    """The order of a derivative, as a constant."""
    order = operator.index(nu)
    if order < 0:
        raise ValueError("Order of derivative cannot be negative")
    return order


def rows_at(table: Array, index: Array) -> Array:
    """``table[index]``, for indices that need no check."""
    return np.take(table, index, axis=0, mode="clip")


def per_column(x: Array, values: Array) -> Array:
    """``x``, which has one element for each point, shaped to broadcast against ``values``."""
    return np.reshape(x, np.shape(x) + (1,) * (np.ndim(values) - np.ndim(x)))


def find_piece(breaks: Array, x: Array, corners: Array | None = None) -> Array:
    """For each point of ``x``, which interval of the ascending ``breaks`` holds it or is nearest.

    Derivatives see no tie in the search. ``corners`` has for each break itself, if the pieces may
    meet there with different slopes or curvatures, and otherwise any lower number.
    """
    piece = np.searchsorted(stop_gradient(breaks[1:-1]), stop_gradient(x), side="right")
    if corners is None:
        return piece
    # This never holds, but its ties make the corners singular points.
    return piece - (x < np.where(piece > 0, rows_at(corners, piece), -np.inf))


def is_outside(x: Array, low: Array, high: Array) -> Array:
    """Where ``x`` is NaN or beyond the limits. At a limit, the derivative is that from inside."""
    x, low, high = stop_gradient((x, low, high))
    return ~((x >= low) & (x <= high))


def clamped(x: Array, low: Array, high: Array) -> Array:
    """``np.clip``, but with the whole slope at a limit."""
    return np.where(x < low, low, np.where(x > high, high, x))


def wrapped(x: Array, start: Array, end: Array) -> Array:
    """``x``, moved by whole periods to lie between ``start`` and ``end``."""
    return start + (x - start) % (end - start)


def periodic_integral(
    integral: Callable[[Array, Array], Array], a: Array, b: Array, start: Array, end: Array
) -> Array:
    """The integral from ``a`` to ``b`` of a function whose ``integral`` holds within one period."""
    periods = (b - start) // (end - start) - (a - start) // (end - start)
    return periods * integral(start, end) + integral(wrapped(a, start, end), wrapped(b, start, end))


def finished(values: Array, x: Array, is_missing: Array, axis: int) -> Array:
    """The ``values`` at points ``x``, with NaN where missing and the points' axes at ``axis``."""
    values = np.where(per_column(is_missing, values), math.nan, values)
    return np.moveaxis(values, list(range(x.ndim)), list(range(axis, axis + x.ndim)))
