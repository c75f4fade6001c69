"""``scipy.linalg``: banded systems and Cholesky factors."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
import scipy.linalg
from numpy.linalg import LinAlgError

from numlift.ir.value import Value, call
from numlift.ops import primitives as p
from numlift.ops.binding import Static, implements
from numlift.ops.conversion import as_array, cast, constant, constant_int, floating
from numlift.ops.emit import Failure, fail_where
from numlift.ops.primitives import matrices as m
from numlift.ops.primitives.parts import conjugated, real_part
from numlift.ops.primitives.shorthand import Values, index, loop, positions, section, set_section
from numlift.ops.refusals import unsupported
from numlift.ops.scipy_linalg.arguments import (
    MAY_OVERWRITE,
    checked,
    matrix,
    on_columns,
    shaped,
    stacked,
)
from numlift.ops.scipy_linalg.band_elimination import band_factors, shifted, solve_bands
from numlift.ops.ufuncs import select

_INDEFINITE = Failure(LinAlgError, "a leading minor is not positive definite")


def _is_used(bands: Value, upper: int) -> Value:
    """Whether each element stands for one of the matrix, and so is in neither corner."""
    rows = positions(bands.shape, bands.ndim - 1) + positions(bands.shape, bands.ndim - 2) - upper
    return (rows >= 0) & (rows < bands.shape[-1])


def _solved(bands: Value, b: Value, lower: int, upper: int, definite: bool = False) -> Value:
    order = matrix(bands).shape[-1]
    bands = shaped(bands, lower + upper + 1, order)
    bands = m.only(_is_used(bands, upper), bands)
    factors = band_factors.bind(p.cancelling(bands), lower=lower, upper=upper, definite=definite)
    has_failed = factors[0][..., lower + upper, :] == 0
    if definite:
        fail_where(has_failed, _INDEFINITE)
    else:  # SciPy only divides by a matrix of one element.
        fail_where(has_failed & (as_array(order) > 1), Failure(LinAlgError, "singular matrix"))

    def solve(sides: Value) -> Value:
        operands = stacked(bands, *factors, sides)
        return solve_bands(*operands, lower=lower, upper=upper, transposed=False)

    return on_columns(solve, b, order)


@implements(scipy.linalg.solve_banded, ignoring=MAY_OVERWRITE)
def solve_banded(l_and_u: Static, ab: Value, b: Value, check_finite: bool = True) -> Value:
    lower, upper = l_and_u
    if np.ndim(lower) or np.ndim(upper):
        raise unsupported("a stack of bandwidths", "Pass two integers as `l_and_u`.")
    ab, b = checked(check_finite, floating(ab), floating(b))
    return _solved(ab, b, operator.index(lower), operator.index(upper))


def _reach(bands: Value) -> int:
    return constant_int(matrix(bands).shape[-2], "the number of bands") - 1


def _mirrored(bands: Value, lower: bool) -> Value:
    """The bands of the adjoint of a triangular matrix, which is ``lower`` or upper."""
    reach = _reach(bands)
    rows = (
        shifted(m.rows(bands, i, 1), -1, -i if lower else reach - i) for i in range(reach, -1, -1)
    )
    return conjugated(p.concatenate(*rows, axis=bands.ndim - 2))


@implements(scipy.linalg.solveh_banded, ignoring=MAY_OVERWRITE)
def solveh_banded(ab: Value, b: Value, lower: bool = False, check_finite: bool = True) -> Value:
    ab, b = checked(check_finite, ab, b)
    reach, other = _reach(ab), _mirrored(ab, lower)
    above, below = (other, ab) if lower else (ab, other)
    diagonal = cast(real_part(m.rows(below, 0, 1)), ab.dtype)
    parts = m.rows(above, 0, reach), diagonal, m.rows(below, 1, reach)
    return _solved(p.concatenate(*parts, axis=ab.ndim - 2), b, reach, reach, definite=True)


@implements(scipy.linalg.cholesky_banded, ignoring=MAY_OVERWRITE)
def cholesky_banded(ab: Value, lower: bool = False, check_finite: bool = True) -> Value:
    """Each column of the lower factor is finished in turn, and taken from those that it reaches."""
    (ab,) = checked(check_finite, ab)
    reach, order, last = _reach(ab), ab.shape[-1], ab.ndim - 1
    sums = np.add.outer(np.arange(reach + 1), np.arange(1, reach + 1))

    def eliminate(counter: Values, carried: Values) -> Values:
        block = section(carried[0], last, counter[0], reach + 1)
        pivot = real_part(block[..., :1, :1])
        fail_where(pivot <= 0, _INDEFINITE)
        column = select(m.band(block[..., :1].shape) == 0, pivot, block[..., :1])
        column = column / call(np.sqrt, pivot)
        padded = shifted(column[..., 0], -1, 0, reach)
        rest = block[..., 1:] - padded[..., sums] * m.adjoint(column[..., 1:, :])
        return [set_section(carried[0], last, counter[0], p.concatenate(column, rest, axis=last))]

    given = m.only(_is_used(ab, 0), ab if lower else _mirrored(ab, lower))
    factor = m.columns(
        loop([index(order)], [shifted(given, -1, 0, reach + 1)], eliminate)[0], 0, order
    )
    return select(
        _is_used(ab, 0 if lower else reach), factor if lower else _mirrored(factor, True), ab
    )


@implements(scipy.linalg.cho_solve_banded, ignoring=MAY_OVERWRITE)
def cho_solve_banded(cb_and_lower: Any, b: Value, check_finite: bool = True) -> Value:
    given, b = checked(check_finite, as_array(cb_and_lower[0]), b)
    lower = bool(constant(cb_and_lower[1], "`lower` of `scipy.linalg.cho_solve_banded`"))
    reach, other = _reach(given), _mirrored(given, lower)
    above, below = (other, given) if lower else (given, other)
    return on_columns(
        lambda y: _solved(above, _solved(below, y, reach, 0), 0, reach), b, given.shape[-1]
    )
