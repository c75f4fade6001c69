"""Decompositions of linear algebra, for a framework that has no LAPACK."""

from __future__ import annotations

from typing import Any

import numpy as np

from numlift.engines.frameworks.decompositions.registry import DECOMPOSITIONS
from numlift.ir import Equation
from numlift.ir.value import Value, call, filled
from numlift.ops import cast
from numlift.ops import primitives as p
from numlift.ops.primitives import matrices as m
from numlift.ops.primitives.composite import solve_triangular
from numlift.ops.primitives.parts import imaginary_part, real_part
from numlift.ops.primitives.shorthand import Values, index, loop, positions, spread
from numlift.ops.ufuncs import select
from numlift.passes.structure import inline


def composition(equation: Equation, *operands: Value, **params: Any) -> Values:
    assert isinstance(equation.primitive, p.Composite)
    return inline(equation.primitive.program(*(x.type for x in operands), **params), operands)


def _along_last(x: Value, combine: np.ufunc) -> Value:
    return p.reduce(x, combine=combine, axes=(x.ndim - 1,))


def _eliminate(a: Value) -> tuple[Value, Value, Value]:
    """Gaussian elimination with partial pivoting, of a square matrix and any columns beside it.

    It gives the matrix, whose upper triangle is the factor, the pivots, and the sign of the swaps.
    """
    lead, order, axis = a.shape[:-2], a.shape[-2], a.ndim - 2

    def column(a: Value, k: Any) -> Value:
        return p.reshape(m.columns(a, k, 1), shape=(*lead, order))

    def row(a: Value, which: Value) -> Value:
        return m.in_each_row(p.gather(a, which, axes=(axis,), batch=axis), order)

    def step(counter: Values, carried: Values) -> Values:
        (k,), (a, sign) = counter, carried
        entries, rows = column(a, k), positions((*lead, order), axis)
        sizes = select(rows >= k, abs(real_part(entries)) + abs(imaginary_part(entries)), -1)
        is_largest = (sizes == _along_last(sizes, np.maximum)[..., None]) | (sizes != sizes)
        best = _along_last(select(is_largest, rows, index(order)), np.minimum)
        top, rows = row(a, best), positions(a.shape, axis)
        a = select(
            rows == k, top, select(rows == best[..., None, None], row(a, spread(k, lead)), a)
        )
        pivot = column(top, k)
        factors = select(pivot == 0, 0, column(a, k) / pivot)[..., None]
        is_changed = (rows > k) & (positions(a.shape, axis + 1) > k)
        return [select(is_changed, a - factors * top, a), select(best == k, sign, -sign)]

    a, sign = loop([index(order)], [a, filled(lead, 1, a.dtype)], step)
    return a, m.diagonal(m.columns(a, 0, order)), sign


def _solve(a: Value, b: Value) -> Value:
    order = a.shape[-1]
    both, pivots, _ = _eliminate(p.concatenate(a, b, axis=a.ndim - 1))
    sides = m.columns(both, 0, order), m.columns(both, order, b.shape[-1])
    is_singular = _along_last(pivots == 0, np.logical_or)
    return select(is_singular[..., None, None], np.nan, solve_triangular(*sides, lower=False))


def _det(a: Value) -> Value:
    sign, size = p.slogdet.bind(a)
    return sign * call(np.exp, size)


def _slogdet(a: Value) -> Values:
    _, pivots, sign = _eliminate(a)
    is_singular = _along_last(pivots == 0, np.logical_or)
    phases = call(np.sign, pivots) if a.dtype.kind == "f" else pivots / cast(abs(pivots), a.dtype)
    size = _along_last(call(np.log, abs(pivots)), np.add)
    sign *= _along_last(phases, np.multiply)
    return [select(is_singular, 0, sign), select(is_singular, -np.inf, size)]


DECOMPOSITIONS.add("dD", {p.solve: _solve, p.det: _det, p.slogdet: _slogdet})
