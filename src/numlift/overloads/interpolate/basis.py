"""The B-spline basis: its values at points, sums over it, and its coefficients through data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg import solve_banded

from numlift.overloads.interpolate.pieces import Array, find_piece, per_column, rows_at
from numlift.transforms import stop_gradient

# For each point, the first basis function that is not zero there, and the values from that one on.
Weights = tuple[Array, list[Array]]


def basis_at(t: Array, k: int, x: Array, nu: int = 0, has_corners: bool = True) -> Weights:
    """The ``nu``-th derivatives at ``x`` of the B-splines of degree ``k`` on the knots ``t``."""
    count = len(t) - k - 1
    # A knot that is repeated no more often than this leaves two continuous derivatives.
    repeats = max(k - nu - 2, 0)
    corners = t[k - repeats : count - repeats] if has_corners else None
    first = find_piece(t[k : count + 1], x, corners)
    if nu > k:
        return first, [np.zeros_like(x)] * (k + 1)
    lows = [rows_at(t[i:], first) for i in range(1, k + 1)]
    highs = [rows_at(t[k + i :], first) for i in range(1, k + 1)]
    is_empty = k > 0 and stop_gradient(highs[0] - lows[-1]) == 0  # Only a piece at an end can be.
    highs, values = [high + is_empty for high in highs], [np.ones_like(x) - is_empty]
    downs, ups = [high - x for high in highs], [x - low for low in lows]
    for degree in range(1, k + 1):  # The recurrence of Cox and de Boor.
        if degree > k - nu:
            downs, ups = [-degree] * k, [degree] * k
        raised = [0.0]
        for i in range(degree):
            share = values[i] / (highs[i] - lows[i - degree])
            raised[i:] = [raised[i] + share * downs[i], share * ups[i - degree]]
        values = raised
    return first, values


def combination(c: Array, weights: Sequence[Weights]) -> Array:
    """The sum of the coefficients ``c``, with one set of ``weights`` for each of its first axes."""
    shape = c.shape[: len(weights)]
    table = c.reshape(math.prod(shape), *c.shape[len(weights) :])
    index, product = 0, 1.0
    for axis, (first, values) in enumerate(weights):
        terms = (slice(None), *(None,) * axis)  # Each set's terms run along a new first axis.
        steps = np.arange(len(values)).reshape(-1, *(1,) * np.ndim(first))
        index = index * shape[axis] + (first + steps * int(shape[axis] > 1))[terms]
        product = product * np.stack(values)[terms]
    near = rows_at(table, index)
    return np.sum(near * per_column(product, near), axis=tuple(range(len(weights))))


def knots_through(x: Array, k: int) -> Array:
    """The not-a-knot knots of degree ``k``, which have one B-spline for each point of ``x``."""
    inner = x if k % 2 else (x[1:] + x[:-1]) / 2
    skipped = (k + 1) // 2
    return with_ends(x, inner[skipped : len(inner) - skipped], k + 1)


def with_ends(x: Array, inner: Array, count: int) -> Array:
    """The ``inner`` knots, between ``count`` copies of each end of ``x``."""
    return np.concatenate([np.repeat(x[:1], count), inner, np.repeat(x[-1:], count)])


def as_rows(weights: Weights) -> tuple[Array, Array]:
    """The columns and the entries of a matrix that has a row for each point."""
    first, values = weights
    return first[:, None] + np.arange(len(values)), np.stack(values, axis=1)


def solve_rows(rows: Array, columns: Array, entries: Array, y: Array, band: int) -> Array:
    """Solve the square system that has these ``entries``, none over ``band`` from the diagonal."""
    diagonals = band + rows[:, None] - columns
    if np.any((diagonals < 0) | (diagonals > 2 * band)):
        raise np.linalg.LinAlgError("Colocation matrix is singular.")
    bands = np.zeros((2 * band + 1, len(y)))
    np.add.at(bands, (diagonals, columns), entries)
    right: Any = y.reshape(len(y), math.prod(y.shape[1:]))
    return solve_banded((band, band), bands, right, check_finite=False).reshape(y.shape)


def interpolating(
    grid: Sequence[Array], values: Array, degrees: Sequence[int]
) -> tuple[Any, Array]:
    """The knots and the coefficients of the not-a-knot spline through ``values`` on a ``grid``."""
    knots = tuple(knots_through(x, k) for x, k in zip(grid, degrees, strict=True))
    for axis, (x, t, k) in enumerate(zip(grid, knots, degrees, strict=True)):
        if k == 1:  # The values are the coefficients.
            continue
        columns, entries = as_rows(basis_at(t, k, x, has_corners=False))
        solved = solve_rows(np.arange(len(x)), columns, entries, np.moveaxis(values, axis, 0), k)
        values = np.moveaxis(solved, 0, axis)
    return knots, values
