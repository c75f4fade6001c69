"""Polynomials as arrays of coefficients, the highest power first."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from numlift.errors import UnsupportedError
from numlift.ir import Size
from numlift.ir.sizes import larger, smaller
from numlift.ir.value import Value, call, filled
from numlift.ops.binding import Operand, Static, implements
from numlift.ops.conversion import as_array, as_value, cast, common_dtype, constant, known
from numlift.ops.dimensions import as_size, require_at_least
from numlift.ops.emit import Failure, fail_where
from numlift.ops.functions.calculus import convolve
from numlift.ops.functions.elementwise import real
from numlift.ops.functions.factorisations import eigvals, lstsq
from numlift.ops.functions.joining import concatenate, stack
from numlift.ops.functions.linalg import inv
from numlift.ops.functions.matrices import vander
from numlift.ops.functions.reductions import every, least, total
from numlift.ops.functions.shapes import with_ndim
from numlift.ops.functions.sorting import sort
from numlift.ops.matching import equal_size, match_shapes, respell
from numlift.ops.positions import iota
from numlift.ops.primitives.parts import conjugated
from numlift.ops.primitives.shorthand import section
from numlift.ops.refusals import unsupported
from numlift.ops.ufuncs import select


def _coefficients(p: Any) -> Value:
    if isinstance(p, np.poly1d):
        raise unsupported("a `numpy.poly1d` beside traced values", "Pass its `.coeffs`.")
    x = with_ndim(as_array(p), 1)
    if x.ndim > 1 or x.size == 0:
        raise unsupported(f"a polynomial of shape {x.shape}", "Pass a vector of coefficients.")
    return x


@implements(np.polyval)
def polyval(p: Value, x: Value) -> Value:
    result = filled(x.shape, 0, x.dtype)
    for coefficient in p:
        result = result * x + coefficient
    return result


def _raised(p: Value, length: Size) -> Value:
    return respell(concatenate([filled((length - p.size,), 0, p.dtype), p]), [length])


def _termwise(combine: np.ufunc, a1: Any, a2: Any) -> Value:
    a, b = _coefficients(a1), _coefficients(a2)
    length = larger(a.size, b.size)
    return call(combine, _raised(a, length), _raised(b, length))


@implements(np.polyadd)
def polyadd(a1: Any, a2: Any) -> Value:
    return _termwise(np.add, a1, a2)


@implements(np.polysub)
def polysub(a1: Any, a2: Any) -> Value:
    return _termwise(np.subtract, a1, a2)


def _from_first(p: Value, counts: Value) -> Value:
    """Without the leading coefficients that do not count, but for the last."""
    length, last = p.size, larger(p.size - 1, 0)
    first = least(select(counts, iota(length), last), initial=last)
    kept = as_size(length - first, smaller(length, 1), length)
    return section(p, 0, first, kept)


@implements(np.polymul)
def polymul(a1: Any, a2: Any) -> Value:
    a, b = _coefficients(a1), _coefficients(a2)
    return convolve(_from_first(a, a != 0), _from_first(b, b != 0))


@implements(np.polydiv)
def polydiv(u: Any, v: Any) -> tuple[Value, Value]:
    dividend, divisor = _coefficients(u) + 0.0, _coefficients(v) + 0.0
    rest = cast(dividend, common_dtype(dividend, divisor))
    scale, width, quotient = 1.0 / divisor[0], len(divisor), []
    for k in range(len(rest) - width + 1):
        quotient.append(scale * rest[k])
        reduced = rest[k : k + width] - quotient[-1] * divisor
        rest = concatenate([rest[:k], reduced, rest[k + width :]])
    whole = stack(quotient) if quotient else filled((1,), 0, rest.dtype)
    return whole, _from_first(rest, ~(abs(rest) <= 1e-8))


def _order(m: int) -> int:
    if m < 0:
        raise ValueError("the order of a derivative or an integral must not be negative")
    if m == 0:
        raise unsupported("the order 0, which returns the array itself,", "Leave out the call.")
    return m


@implements(np.polyder)
def polyder(p: Any, m: int = 1) -> Value:
    result = _coefficients(p)
    for _ in range(_order(m)):
        kept = result[:-1]
        result = kept * (kept.size - iota(kept.size))
    return result


@implements(np.polyint)
def polyint(p: Any, m: int = 1, k: Value | None = None) -> Value:
    result, constants = _coefficients(p), with_ndim(as_array(0.0) if k is None else k, 1)
    if len(constants) == 1 and m > 1:
        constants = constants * filled((m,), 1, np.float64)
    if len(constants) < _order(m):
        raise ValueError("k must be a scalar or a rank-1 array of length 1 or >m.")
    for order in range(m):
        result = concatenate([result / (result.size - iota(result.size)), constants[order, None]])
    return result


@implements(np.poly)
def poly(seq_of_zeros: Value) -> Any:
    """Complex roots give real coefficients if they come in conjugate pairs."""
    given = with_ndim(seq_of_zeros, 1)
    if given.ndim == 2 and given.shape[0] == given.shape[1] != 0:
        roots = eigvals(given)
    elif given.ndim == 1:
        roots = cast(given, np.mintypecode(given.dtype.char))
    else:
        raise ValueError("input must be 1d or non-empty square 2d array.")
    result, zero = filled((1,), 1, roots.dtype), filled((1,), 0, roots.dtype)
    for root in roots:
        result = concatenate([result, zero]) - concatenate([zero, root * result])
    if not len(roots):
        return 1.0
    if given.dtype.kind != "c":
        return real(result)
    are_paired = every(sort(roots) == sort(conjugated(roots)))
    return real(result) if constant(are_paired, "whether the roots are in pairs") else result


@implements(np.roots)
def polynomial_roots(p: Value) -> Value:
    """The eigenvalues of the companion matrix. Zeros at either end of ``p`` need a guard."""
    p = with_ndim(p, 1)
    if p.ndim != 1:
        raise ValueError("Input must be a rank-1 array.")
    p = p if p.dtype.kind in "fc" else cast(p, np.float64)
    first = _count_zeros(p)
    if first == len(p):
        return filled((0,), 0, np.float64)
    at_origin = _count_zeros(p[first:][::-1])
    p = p[first : len(p) - at_origin]
    if len(p) == 1:
        return filled((at_origin,), 0, np.float64)
    below = as_array(np.eye(len(p) - 2, len(p) - 1, dtype=p.dtype))
    found = eigvals(concatenate([(-p[1:] / p[0])[None], below]))
    if p.dtype.kind != "c" and found.dtype.kind == "c" and known(every(found.imag == 0)):
        found = found.real  # Also under a NumPy whose ``eigvals`` is always complex.
    return concatenate([found, filled((at_origin,), 0, found.dtype)])


def _count_zeros(p: Value) -> int:
    """How many zeros ``p`` begins with. Where no guard can tell, it must be none."""
    for position in range(len(p)):
        if (is_zero := known(test := p[position] == 0)) is None:
            what = "under vmap or in a compiled loop, `numpy.roots` with a first or last term of 0"
            message = str(unsupported(what, "Leave that coefficient out."))
            fail_where(test, functools.partial(UnsupportedError, message))
        if not is_zero:
            return position
    return len(p)


@implements(np.polyfit)
def polyfit(
    x: Value,
    y: Value,
    deg: int,
    rcond: Operand | None = None,
    full: bool = False,
    w: Value | None = None,
    cov: Static = False,
) -> Any:
    """Least squares, with each power scaled to length 1."""
    if deg < 0:
        raise ValueError("expected deg >= 0")
    error = Failure(TypeError, "expected vectors x and w, and a y with as many rows, at least one")
    if x.ndim != 1 or y.ndim not in (1, 2) or (w is not None and w.ndim != 1):
        raise error()
    count = equal_size([part.shape[0] for part in (x, y, w) if part is not None], error)
    require_at_least(count, 1, error)
    x, y, by_row = x + 0.0, y + 0.0, (..., *[None] * (y.ndim - 1))
    if rcond is None:
        rcond = as_value(count) * np.finfo(x.dtype).eps
    design = vander(x, deg + 1)
    if w is not None:
        design, y = cast(design * w[:, None], design.dtype), cast(y * w[by_row], y.dtype)
    scale = call(np.sqrt, total(design * design, 0))
    design = design / scale
    solution, residuals, rank, singular = lstsq(design, y, as_array(rcond))
    coefficients = solution / scale[by_row]
    if full:
        return coefficients, residuals, rank, singular, rcond
    if not cov:
        return coefficients
    covariance = (inv(design.T @ design) / (scale[:, None] * scale))[by_row]
    if cov == "unscaled":
        return coefficients, covariance
    error = Failure(
        ValueError, "the number of data points must exceed order to scale the covariance"
    )
    require_at_least(count, deg + 2, error)
    residuals = match_shapes([filled(y.shape[1:] or (1,), 0, bool), residuals], error)[1]
    return coefficients, covariance * (residuals / (count - deg - 1))
