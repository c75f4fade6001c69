"""Factorises a stack of small matrices by unrolled arithmetic, with one matrix in each SIMD lane.

Where a pivot may be zero by LAPACK's rounding, or is not finite, the program calls LAPACK instead.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from numlift._records import NamedTuple
from numlift.engines.native.plan.nodes import estimate
from numlift.ir import Equation, Primitive
from numlift.ir.sizes import product
from numlift.ir.value import Value, call, filled
from numlift.ops import primitives as p
from numlift.ops.primitives.matrices import anywhere, in_each_element
from numlift.ops.primitives.shorthand import Values, branch, zeros
from numlift.passes.structure import repeat

_LARGEST_ORDER, _FEWEST_MATRICES = 4, 16
# The least that cancellation may leave of the pivots' product, and the range that keeps it finite.
_LEAST_SHARE, _EXTREME_PIVOT = 2.0**-36, 2.0**200


class _Factors(NamedTuple):
    rows: list[Values]
    """The triangular factor, with any right-hand sides beside it."""
    determinant: Value
    trusted: Value


def _cells(a: Value) -> list[Values]:
    height, width = map(estimate, a.shape[-2:])
    return [[a[..., i, j] for j in range(width)] for i in range(height)]


def _joined(rows: list[Values]) -> Value:
    lead = rows[0][0].shape
    flat = p.concatenate(*(x[..., None] for row in rows for x in row), axis=len(lead))
    return p.reshape(flat, shape=(*lead, len(rows), len(rows[0])))


def _are_trusted(pivots: list[Any], scales: list[Any]) -> Value:
    moderate = ((x > 1 / _EXTREME_PIVOT) & (x < _EXTREME_PIVOT) for x in pivots)
    clear: Any = math.prod(pivots) > _LEAST_SHARE * math.prod(scales)
    trusted: Value = functools.reduce(operator.and_, moderate, clear)
    return trusted


def _eliminate(a: Value) -> _Factors:
    """Gaussian elimination with partial pivoting."""
    rows, sign = _cells(a), filled(a.shape[:-2], 1, a.dtype)
    order = len(rows)
    scales = [sum(abs(row[k]) for row in rows) for k in range(order)]
    for k in range(order):
        for i in range(k + 1, order):
            swap = abs(rows[i][k]) > abs(rows[k][k])
            pairs = list(zip(rows[k], rows[i], strict=True))
            rows[k] = [p.select(swap, y, x) for x, y in pairs]
            rows[i] = [p.select(swap, x, y) for x, y in pairs]
            sign = p.select(swap, -sign, sign)
        for i in range(k + 1, order):
            factor = rows[i][k] / rows[k][k]
            rows[i] = [y - factor * x for x, y in zip(rows[k], rows[i], strict=True)]
    pivots = [rows[k][k] for k in range(order)]
    determinant = functools.reduce(operator.mul, pivots, sign)
    return _Factors(rows, determinant, _are_trusted(list(map(abs, pivots)), scales))


def _solve(a: Value, b: Value) -> tuple[Values, Value]:
    rows, _, trusted = _eliminate(p.concatenate(a, b, axis=a.ndim - 1))
    solved: dict[int, Values] = {}
    for i, row in reversed(list(enumerate(rows))):
        solved[i] = [
            (side - sum(row[j] * x[column] for j, x in solved.items())) / row[i]
            for column, side in enumerate(row[len(rows) :])
        ]
    return [_joined([solved[i] for i in range(len(rows))])], trusted


def _det(a: Value) -> tuple[Values, Value]:
    _, determinant, trusted = _eliminate(a)
    return [determinant], trusted


def _slogdet(a: Value) -> tuple[Values, Value]:
    _, determinant, trusted = _eliminate(a)
    return [call(np.sign, determinant), call(np.log, abs(determinant))], trusted


def _cholesky(a: Value) -> tuple[Values, Value]:
    given, pivots = _cells(a), []
    rows = [[zeros(x.type) for x in row] for row in given]
    for i, row in enumerate(rows):
        for j in range(i + 1):
            rest = given[i][j] - sum(row[k] * rows[j][k] for k in range(j))
            row[j] = rest / rows[j][j] if j < i else call(np.sqrt, rest)
        pivots.append(rest)
    return [_joined(rows)], _are_trusted(pivots, [row[k] for k, row in enumerate(given)])


_METHODS: dict[Primitive, Callable[..., tuple[Values, Value]]] = {
    p.solve: _solve,
    p.det: _det,
    p.slogdet: _slogdet,
    p.cholesky: _cholesky,
}


def is_small(equation: Equation, is_in_loop: bool) -> bool:
    if equation.primitive not in _METHODS:
        return False
    last = equation.operands[-1].type
    fits = all(size in range(1, _LARGEST_ORDER + 1) for size in last.shape[-2:])
    many = is_in_loop or estimate(product(last.shape[:-2])) >= _FEWEST_MATRICES
    return fits and many and last.dtype.kind == "f"


def factorise_small(equation: Equation, operands: Values) -> Values:
    quick, trusted = _METHODS[equation.primitive](*operands)

    def carefully() -> Values:
        pairs = zip(quick, repeat(equation, operands), strict=True)
        return [p.select(in_each_element(trusted, x.shape), x, y) for x, y in pairs]

    return branch(anywhere(~trusted), carefully, lambda: quick)
