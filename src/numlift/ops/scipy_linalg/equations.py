"""``scipy.linalg``: the Sylvester, Lyapunov and Riccati equations.

A solution's tangent solves the linearised equation, which is always one of Sylvester's.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.linalg
from numpy.linalg import LinAlgError

from numlift.ir.sizes import proves_at_least
from numlift.ir.value import Value, call
from numlift.ops import primitives as p
from numlift.ops.binding import implements
from numlift.ops.broadcasting import reshaped
from numlift.ops.emit import Failure, fail_where
from numlift.ops.functions.linalg import corner_is_nan, double, narrowed
from numlift.ops.functions.norms import matrix_norm
from numlift.ops.functions.shapes import with_ndim
from numlift.ops.primitives import matrices as m
from numlift.ops.primitives.composite import Composite
from numlift.ops.primitives.rules.cotangent import Cotangent, Tangents
from numlift.ops.primitives.rules.elementwise import sum_of
from numlift.ops.primitives.rules.lapack import keeping_zeros
from numlift.ops.primitives.shorthand import Values, branch, or_zeros, zeros
from numlift.ops.scipy_linalg.arguments import checked, shaped, square, stacked
from numlift.ops.scipy_linalg.routines import Array, like_last, matrix_routine

# Up to so many unknowns, one dense system is quicker than two Schur decompositions.
_FEW_UNKNOWNS = 81


@matrix_routine(like_last)
def bartels_stewart(a: Array, b: Array, q: Array) -> list[Array]:
    if np.array_equal(a.conj().T, b):
        return [scipy.linalg.solve_continuous_lyapunov(a, q)]
    return [scipy.linalg.solve_sylvester(a, b, q)]


def _kronecker(a: Value, b: Value) -> Value:
    """The matrix that takes the elements of ``x`` to those of ``a @ x @ b``."""
    terms = a[..., :, None, :, None] * m.transposed(b)[..., None, :, None, :]
    count = a.shape[-1] * b.shape[-1]
    return reshaped(terms, (*a.shape[:-2], count, count))


def _solve_for_elements(system: Value, q: Value) -> Value:
    return reshaped(p.solve(system, reshaped(q, (*system.shape[:-1], 1))), q.shape)


def _identity_like(a: Value) -> Value:
    return m.identity(a.shape, a.dtype)


@Composite
def sylvester(a: Value, b: Value, q: Value) -> Value:
    """Solves ``a @ x + x @ b = q``. A singular equation is perturbed, as LAPACK does it."""
    if not proves_at_least(_FEW_UNKNOWNS, q.shape[-2] * q.shape[-1]):
        return bartels_stewart(a, b, q)
    system = _kronecker(a, _identity_like(b)) + _kronecker(_identity_like(a), b)
    x = _solve_for_elements(system, q)
    return branch(m.anywhere(corner_is_nan(x)), lambda: [bartels_stewart(a, b, q)], lambda: [x])[0]


@sylvester.define_jvp
def _sylvester_jvp(tangents: Tangents, x: Value, a: Value, b: Value, q: Value) -> Value:
    of_a, of_b, of_q = tangents
    by_a = None if of_a is None else -m.product(of_a, x)
    by_b = None if of_b is None else -m.product(x, of_b)
    return sylvester(a, b, or_zeros(sum_of([of_q, by_a, by_b]), q.type))


@sylvester.define_transpose
def _sylvester_transpose(cotangent: Value, a: Value, b: Value, q: Cotangent) -> None:
    q.add(keeping_zeros(sylvester(m.transposed(a), m.transposed(b), cotangent), cotangent))


def _congruent(a: Value, q: Value) -> Value:
    return m.product(m.product(a, q), m.adjoint(a))


def _stein(a: Value, q: Value, is_direct: bool | None = None) -> Value:
    """Solves ``x = a @ x @ adjoint(a) + q``, directly or else by the Cayley transform."""
    if is_direct is None:
        is_direct = proves_at_least(_FEW_UNKNOWNS, a.shape[-2] * a.shape[-1])
    if is_direct:
        step = _kronecker(a, m.adjoint(a))
        return _solve_for_elements(_identity_like(step) - step, q)
    inverse = p.solve(a + _identity_like(a), _identity_like(a))
    rate = inverse @ (a - _identity_like(a))
    return sylvester(rate, m.adjoint(rate), -2 * _congruent(inverse, q))


@implements(scipy.linalg.solve_sylvester)
def solve_sylvester(a: Value, b: Value, q: Value) -> Value:
    a, b, q = checked(False, *checked(True, square(a), square(b)), with_ndim(q, 2))
    operands = stacked(a, b, shaped(q, a.shape[-1], b.shape[-1]))
    return narrowed(sylvester(*map(double, operands)), q)


def _lyapunov_operands(a: Value, q: Value) -> Values:
    a = square(a)
    return stacked(*checked(True, a, shaped(with_ndim(q, 2), *a.shape[-2:])))


@implements(scipy.linalg.solve_continuous_lyapunov)
def solve_continuous_lyapunov(a: Value, q: Value) -> Value:
    a, q = _lyapunov_operands(a, q)
    return narrowed(sylvester(double(a), m.adjoint(double(a)), double(q)), q)


@implements(scipy.linalg.solve_discrete_lyapunov)
def solve_discrete_lyapunov(a: Value, q: Value, method: str | None = None) -> Value:
    if method is not None and method.lower() not in ("direct", "bilinear"):
        raise ValueError(f"Unknown solver {method}")
    is_direct = None if method is None else method.lower() == "direct"
    step, source = map(double, _lyapunov_operands(a, q))
    x = _stein(step, source, is_direct)
    fail_where(corner_is_nan(x), Failure(LinAlgError, "Singular matrix"))
    return x if q.ndim > 1 else reshaped(x, q.shape)


@matrix_routine(lambda a, *others, **params: like_last(a))
def riccati(*operands: Array, is_discrete: bool, balanced: bool) -> list[Array]:
    """The stabilising solution, given ``a``, ``b``, ``q``, ``r``, ``s`` and perhaps ``e``."""
    a, b, q, r, s, *e = operands
    solve: Any = (
        scipy.linalg.solve_discrete_are if is_discrete else scipy.linalg.solve_continuous_are
    )
    return [solve(a, b, q, r, *e, s=s, balanced=balanced)]


@riccati.define_jvp
def _riccati_jvp(
    tangents: Tangents, results: Values, *operands: Value, is_discrete: bool, balanced: bool
) -> Values:
    """The gain is optimal, so it may be held. That leaves the closed loop's Lyapunov equation."""
    (x,), (a, b, _, r, s, *e) = results, operands
    of_a, of_b, of_q, of_r, of_s, *of_e = map(or_zeros, tangents, (y.type for y in operands))
    xe = x @ e[0] if e else x
    if is_discrete:
        gain = p.solve(r + m.adjoint(b) @ x @ b, m.adjoint(b) @ x @ a + m.adjoint(s))
    else:
        gain = p.solve(r, m.adjoint(b) @ xe + m.adjoint(s))
    closed = a - b @ gain
    by_closed, by_e = (x @ closed, -xe) if is_discrete else (xe, x @ closed)
    half = m.product(m.adjoint(by_closed), of_a - m.product(of_b, gain)) - m.product(of_s, gain)
    half += 0.5 * (of_q + _congruent(m.adjoint(gain), of_r))
    if e:
        inverse = p.solve(e[0], _identity_like(a))
        half = _congruent(m.adjoint(inverse), half + m.product(m.adjoint(by_e), of_e[0]))
        closed = closed @ inverse
    change = half + m.adjoint(half)
    if is_discrete:
        return [_stein(m.adjoint(closed), change)]
    return [sylvester(m.adjoint(closed), closed, -change)]


def _solve_riccati(
    is_discrete: bool,
    a: Value,
    b: Value,
    q: Value,
    r: Value,
    e: Value | None = None,
    s: Value | None = None,
    balanced: bool = True,
) -> Value:
    order, count = with_ndim(b, 2).shape[-2:]
    given = [a, b, q, r, zeros(b.type) if s is None else s, *([] if e is None else [e])]
    shapes = [(order, order), (order, count), (order, order), (count, count), (order, count)]
    fitted = (
        shaped(with_ndim(x, 2), *shape)
        for x, shape in zip(given, [*shapes, shapes[0]], strict=False)
    )
    operands = stacked(*map(double, checked(True, *fitted)))
    for name, weights in zip("qr", map(p.cancelling, operands[2:4]), strict=True):
        skew, size = (matrix_norm(x, ord=1) for x in (weights - m.adjoint(weights), weights))
        error = Failure(ValueError, f"Matrix {name} should be symmetric/hermitian.")
        fail_where(skew > 100 * call(np.spacing, size), error)
    x = riccati(*operands, is_discrete=is_discrete, balanced=balanced)
    fail_where(corner_is_nan(x), Failure(LinAlgError, "Failed to find a finite solution."))
    return x


implements(scipy.linalg.solve_continuous_are)(functools.partial(_solve_riccati, False))
implements(scipy.linalg.solve_discrete_are)(functools.partial(_solve_riccati, True))
