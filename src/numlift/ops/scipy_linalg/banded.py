"""``scipy.linalg``: banded systems."""

from __future__ import annotations

import operator

import numpy as np
import scipy.linalg
from numpy.linalg import LinAlgError

from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.binding import Static, implements
from numlift.ops.conversion import as_array, cast, constant_int, floating
from numlift.ops.emit import Failure, fail_where
from numlift.ops.primitives import matrices as m
from numlift.ops.primitives.parts import conjugated, real_part
from numlift.ops.primitives.shorthand import positions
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


def _solved(bands: Value, b: Value, lower: int, upper: int, definite: bool = False) -> Value:
    order = matrix(bands).shape[-1]
    bands = shaped(bands, lower + upper + 1, order)
    rows = positions(bands.shape, bands.ndim - 1) + positions(bands.shape, bands.ndim - 2) - upper
    bands = m.only((rows >= 0) & (rows < order), bands)
    factors = band_factors.bind(p.cancelling(bands), lower=lower, upper=upper, definite=definite)
    has_failed = factors[0][..., lower + upper, :] == 0
    if definite:
        fail_where(has_failed, Failure(LinAlgError, "a leading minor is not positive definite"))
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


@implements(scipy.linalg.solveh_banded, ignoring=MAY_OVERWRITE)
def solveh_banded(ab: Value, b: Value, lower: bool = False, check_finite: bool = True) -> Value:
    ab, b = checked(check_finite, matrix(ab), b)
    reach = constant_int(ab.shape[-2], "the number of bands") - 1
    diagonal, *given = (m.rows(ab, i if lower else reach - i, 1) for i in range(reach + 1))
    mirrored = [shifted(conjugated(x), -1, -i if lower else i) for i, x in enumerate(given, 1)]
    above, below = (mirrored, given) if lower else (given, mirrored)
    parts = [*above[::-1], cast(real_part(diagonal), ab.dtype), *below]
    return _solved(p.concatenate(*parts, axis=ab.ndim - 2), b, reach, reach, definite=True)
