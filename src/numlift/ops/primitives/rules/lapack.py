"""The derivatives of solutions, determinants and triangular factors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numlift.ir import Size
from numlift.ir.sizes import smaller
from numlift.ir.value import Value
from numlift.ops.primitives import matrices as m
from numlift.ops.primitives.composite import (
    Composite,
    adjugate,
    minors_of_svd,
    qr,
    solve_triangular,
)
from numlift.ops.primitives.elementwise import convert, select, strong_multiply
from numlift.ops.primitives.lapack import Lapack, cholesky, det, slogdet, solve
from numlift.ops.primitives.layout import concatenate, reshape
from numlift.ops.primitives.parts import imag, real_part, times_i
from numlift.ops.primitives.reduction import reduce
from numlift.ops.primitives.rules.cotangent import Cotangent, Tangents
from numlift.ops.primitives.rules.reduction import product_of_others
from numlift.ops.primitives.shorthand import Values, batch_all, move_axis, positions, spread, total

# Up to this order, cofactors are determinants themselves, and so are all their derivatives.
_SMALL_ORDER = 4


def hermitian(a: Value, lower: bool) -> Value:
    """The matrix that LAPACK takes one triangle to stand for."""
    band = m.band(a.shape)
    mirrored = select(band <= 0 if lower else band >= 0, a, m.adjoint(a))
    if a.dtype.kind != "c":
        return mirrored
    return select(band == 0, convert(real_part(a), dtype=a.dtype), mirrored)


def residual_change(of_a: Value | None, of_b: Value | None, x: Value) -> Value:
    """The tangent of ``b - a @ x``, with ``x`` held."""
    if of_a is None:
        assert of_b is not None
        return of_b
    return -m.product(of_a, x) if of_b is None else of_b - m.product(of_a, x)


def _weighted_sum(weights: Value, tangent: Value) -> Value:
    return total(strong_multiply(weights, tangent), [tangent.ndim - 2, tangent.ndim - 1])


def keeping_zeros(solution: Value, cotangent: Value) -> Value:
    """Zeros are strong: a column of them solves to zeros, though the matrix hold NaN."""
    is_used = reduce(cotangent != 0, combine=np.logical_or, axes=(cotangent.ndim - 2,))
    return m.only(m.in_each_row(is_used, solution.shape[-2]) | (solution == solution), solution)


def _batch_solution(
    solver: Lapack | Composite, size: Size, batched: Sequence[bool], a: Value, b: Value, **how: Any
) -> Any:
    """Batch elements that share a matrix are more columns of one system."""
    if batched[0]:
        return batch_all(solver, size, batched, a, b, **how)
    return as_more_columns(lambda wide: solver(a, wide, **how), b)


def as_more_columns(solver: Callable[[Value], Value], b: Value) -> Value:
    """``solver`` of each right-hand side along the first axis of ``b``, in one call."""
    beside = move_axis(b, 0, b.ndim - 2)
    wide = reshape(beside, shape=(*beside.shape[:-2], b.shape[0] * b.shape[-1]))
    return move_axis(reshape(solver(wide), shape=beside.shape), b.ndim - 2, 0)


solve.define_batch(functools.partial(_batch_solution, solve))
solve_triangular.define_batch(functools.partial(_batch_solution, solve_triangular))


@solve.define_jvp
def _solve_jvp(tangents: Tangents, result: Value, a: Value, b: Value) -> Value:
    return solve(a, residual_change(tangents[0], tangents[1], result))


@solve.define_transpose
def _solve_transpose(cotangent: Value, a: Value, b: Cotangent) -> None:
    b.add(keeping_zeros(solve(m.transposed(a), cotangent), cotangent))


@solve_triangular.define_jvp
def _triangular_jvp(tangents: Tangents, result: Value, a: Value, b: Value, *, lower: bool) -> Value:
    of_a = None if tangents[0] is None else m.triangle(tangents[0], lower)
    return solve_triangular(a, residual_change(of_a, tangents[1], result), lower=lower)


@solve_triangular.define_transpose
def _triangular_transpose(cotangent: Value, a: Value, b: Cotangent, *, lower: bool) -> None:
    b.add(keeping_zeros(solve_triangular(m.transposed(a), cotangent, lower=not lower), cotangent))


@cholesky.define_jvp
def _cholesky_jvp(tangents: Values, result: Value, a: Value) -> Value:
    """NumPy reads only the lower triangle, so nothing depends on the upper one."""
    half_way = solve_triangular(result, hermitian(tangents[0], lower=True), lower=True)
    whitened = solve_triangular(result, m.adjoint(half_way), lower=True)
    band = m.band(a.shape)
    return m.product(result, m.scaled((band < 0) + 0.5 * (band == 0), whitened))


@slogdet.define_jvp
def _slogdet_jvp(tangents: Values, results: Values, a: Value) -> Tangents:
    change = _weighted_sum(m.transposed(solve(a, m.identity(a.shape, a.dtype))), tangents[0])
    rotation = strong_multiply(results[0], times_i(imag(change))) if a.dtype.kind == "c" else None
    return [rotation, real_part(change)]


@det.define_jvp
def _det_jvp(tangents: Values, result: Value, a: Value) -> Value:
    order, lead = a.shape[-1], a.ndim - 2
    if not (isinstance(order, int) and order <= _SMALL_ORDER):
        return _weighted_sum(m.transposed(adjugate(a)), tangents[0])
    # The cofactor of (i, j) is the determinant with row i replaced by the j-th unit vector.
    shape = (*a.shape, order, order)
    i, j, row, column = (positions(shape, lead + axis) for axis in range(4))
    copies = spread(a, shape, [*range(lead), lead + 2, lead + 3])
    return _weighted_sum(det(select(row == i, (column == j).astype(a.dtype), copies)), tangents[0])


@adjugate.define_jvp
def _adjugate_jvp(tangents: Values, result: Value, a: Value) -> Value:
    """Where the matrix is diagonal, each term is a product of all but two singular values."""
    u, vh, phase, others = minors_of_svd(a)
    change = m.product(m.product(m.adjoint(u), tangents[0]), m.adjoint(vh))
    is_diagonal = m.band(a.shape) == 0
    minors = m.only(~is_diagonal, product_of_others(others, a.ndim - 1))
    sums = m.column_sums(m.transposed(m.scaled(minors, _diagonal_in_each_row(change))))
    inner = select(is_diagonal, m.in_each_row(sums, a.shape[-1]), -m.scaled(minors, change))
    outer = m.product(m.product(m.adjoint(vh), inner), m.adjoint(u))
    return m.scaled(m.in_each_element(phase, a.shape), outer)


def _diagonal_in_each_row(a: Value) -> Value:
    return m.in_each_row(m.diagonal(a), a.shape[-1])


@qr.define_jvp
def _qr_jvp(tangents: Values, results: Values, a: Value, *, complete: bool) -> Values:
    rank, (tangent,) = smaller(*a.shape[-2:]), tangents
    q, r = m.columns(results[0], 0, rank), m.rows(results[1], 0, rank)
    leading, pivots = m.columns(tangent, 0, rank), m.columns(r, 0, rank)
    moved = m.transposed(solve_triangular(m.transposed(pivots), m.transposed(leading), lower=True))
    inside = m.product(m.adjoint(q), moved)
    band = m.band(inside.shape)
    below = m.scaled((band < 0) + 0.5 * (band == 0), inside)
    rotation = below - m.adjoint(below)
    of_q = moved + m.product(q, rotation - inside)
    of_r = m.product(m.adjoint(q), tangent) - m.product(rotation, r)
    if complete:
        of_q = concatenate(of_q, _completion_tangent(q, of_q), axis=a.ndim - 1)
        of_r = m.product(m.identity(a.shape, a.dtype), of_r)
    return [of_q, m.triangle(of_r, lower=False)]


def _completion_tangent(q: Value, of_q: Value) -> Value:
    """Reflections move only the span of ``q - I``, which settles the columns that follow ``q``."""
    height, rank = q.shape[-2:]
    moved = q - m.identity(q.shape, q.dtype)
    top, of_top = (m.adjoint(m.rows(x, 0, rank)) for x in (moved, of_q))
    rest, of_rest = (m.adjoint(m.rows(x, rank, height - rank)) for x in (moved, of_q))
    weights = solve(top, rest)
    of_weights = solve(top, residual_change(of_top, of_rest, weights))
    return m.product(of_q, weights) + m.product(moved, of_weights)
