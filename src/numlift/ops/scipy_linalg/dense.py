"""``scipy.linalg``: triangular and Cholesky solvers, and the matrix exponential."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.linalg
from numpy.linalg import LinAlgError

from numlift.ir.value import Value, call
from numlift.ops.binding import Static, implements
from numlift.ops.conversion import as_array, cast, common_dtype, constant
from numlift.ops.emit import Failure, fail_where
from numlift.ops.functions import linalg
from numlift.ops.functions.reductions import largest, total
from numlift.ops.functions.shapes import with_ndim
from numlift.ops.primitives import composite, lapack
from numlift.ops.primitives import matrices as m
from numlift.ops.primitives.rules.lapack import hermitian
from numlift.ops.primitives.shorthand import Values, loop
from numlift.ops.scipy_linalg.arguments import MAY_OVERWRITE, checked, square
from numlift.ops.ufuncs import select

# Padé's approximant of this degree is exact to float64 up to this norm (Higham, 2005).
_PADE_DEGREE, _PADE_NORM = 13, 4.25


def _substituted(a: Value, b: Value, lower: bool) -> Value:
    if b.ndim == 1:
        return _substituted(a, b[:, None], lower)[..., 0]
    return composite.solve_triangular(*linalg.system(a, b), lower=lower)


@implements(scipy.linalg.solve_triangular, ignoring=MAY_OVERWRITE)
def solve_triangular(
    a: Value,
    b: Value,
    trans: Static = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    check_finite: bool = True,
) -> Value:
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"`trans` must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    a, b = checked(check_finite, square(a), b)
    if unit_diagonal:
        a = select(m.band(a.shape) == 0, 1, a)
    else:
        fail_where(a.diagonal(0, -2, -1) == 0, Failure(LinAlgError, "singular matrix"))
    if trans in (0, "N"):
        return _substituted(a, b, lower)
    return _substituted(m.transposed(a) if trans in (1, "T") else m.adjoint(a), b, not lower)


@implements(scipy.linalg.cholesky, ignoring=MAY_OVERWRITE)
def cholesky(a: Value, lower: bool = False, check_finite: bool = True) -> Value:
    return linalg.cholesky(checked(check_finite, square(a))[0], upper=not lower)


@implements(scipy.linalg.cho_factor, ignoring=MAY_OVERWRITE)
def cho_factor(a: Value, lower: bool = False, check_finite: bool = True) -> tuple[Value, bool]:
    """The other triangle stays as it was."""
    factor = cholesky(a, lower, check_finite)
    band = m.band(factor.shape)
    return select(band <= 0 if lower else band >= 0, factor, cast(a, factor.dtype)), lower


@implements(scipy.linalg.cho_solve, ignoring=MAY_OVERWRITE)
def cho_solve(c_and_lower: Any, b: Value, check_finite: bool = True) -> Value:
    factor, lower = c_and_lower
    factor, sides = checked(check_finite, square(as_array(factor)), b)
    if not constant(lower, "`lower` of `scipy.linalg.cho_solve`"):
        factor = m.adjoint(factor)
    half_way = _substituted(factor, sides[:, None] if b.ndim == 1 else sides, lower=True)
    solution = _substituted(m.adjoint(factor), half_way, lower=False)
    return solution[..., 0] if b.ndim == 1 else solution


@implements(scipy.linalg.solve, ignoring=MAY_OVERWRITE)
def solve(
    a: Value,
    b: Value,
    lower: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Value:
    if common_dtype(a, b).kind not in "fc":
        a = cast(a, np.float64)
    a, b = checked(check_finite, square(a), with_ndim(b, 1))
    band = m.band(a.shape)
    if transposed and a.dtype.kind == "c":
        raise NotImplementedError("scipy.linalg.solve cannot transpose complex matrices")
    match assume_a:
        case "pos" | "positive definite":
            return cho_solve((cholesky(a, lower, False), lower), b, False)
        case "upper triangular" | "lower triangular":
            return solve_triangular(a, b, transposed, assume_a[0] == "l", check_finite=False)
        case "sym" | "symmetric":
            a = select(band <= 0 if lower else band >= 0, a, m.transposed(a))
        case "her" | "hermitian":
            a = hermitian(a, lower)
        case "diagonal" | "tridiagonal":
            a = m.only(abs(band) <= (assume_a == "tridiagonal"), a)
        case None | "gen" | "general" | "banded":
            pass
        case _:
            raise ValueError(f"{assume_a} is not a recognized matrix structure")
    return linalg.solve(m.transposed(a) if transposed else a, b)


def _halvings(a: Value) -> Value:
    """Roots of the norms of powers bound the error, and can be far below the norm itself."""

    def norm(x: Value) -> Value:
        return largest(total(abs(x), -2), -1, initial=0)

    second = a @ a
    fourth = second @ second
    size = call(np.fmax, norm(fourth) ** (1 / 4), norm(fourth @ second) ** (1 / 6))
    needed = call(np.ceil, call(np.log2, call(np.fmin, size, norm(a)) / _PADE_NORM))
    return cast(select(call(np.isfinite, needed) & (needed > 0), needed, 0), np.int64)


@implements(scipy.linalg.expm)
def expm(A: Value) -> Value:
    """Scaling and squaring."""
    if A.ndim < 2 and A.size == 1:
        return expm(with_ndim(A, 2))
    given = cast(A, np.float32) if A.dtype == np.float16 else A
    a = linalg.double(linalg.square(given))
    halvings = _halvings(a)[..., None, None]
    a = a * call(np.ldexp, 1.0, -halvings)
    powers = [m.identity(a.shape, a.dtype), a @ a]
    powers.append(powers[1] @ powers[1])
    powers.append(powers[2] @ powers[1])

    def alternate_terms(first: int) -> Value:
        ks = range(first, _PADE_DEGREE + 1, 2)
        weights = [math.comb(_PADE_DEGREE, k) / math.perm(2 * _PADE_DEGREE, k) for k in ks]
        high = sum(w * x for w, x in zip(weights[4:], powers[1:], strict=True))
        return sum((w * x for w, x in zip(weights, powers, strict=False)), powers[3] @ high)

    def squared(counter: Values, carried: Values) -> Values:
        return [select(counter[0] < halvings, carried[0] @ carried[0], carried[0])]

    even, odd = alternate_terms(0), a @ alternate_terms(1)
    (result,) = loop(
        [largest(halvings, initial=0)], [lapack.solve(even - odd, even + odd)], squared
    )
    return linalg.narrowed(result, given)
