"""``cg``, ``bicgstab`` and ``gmres``: their arguments, and the solves for their derivatives."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.linalg import norm
from scipy.sparse import issparse, linalg

from numlift.capture.callees.overloading import overload
from numlift.overloads.sparse.linalg import krylov
from numlift.transforms import vjp
from numlift.transforms.linear_solve import held_call, with_linear_derivatives

# The relative residual that a derivative's solve aims at, and the one beyond which it has failed.
_AIM, _ENOUGH = 1e-10, 1e-7


def _as_function(operator: Any, dtype: Any) -> Any:
    if operator is None:
        return lambda x: x
    if issparse(operator):
        return lambda x: operator @ x
    matvec = linalg.aslinearoperator(operator).matvec
    return lambda x: matvec(x.copy()).astype(dtype, casting="same_kind")


def _transposed(function: Any) -> Any:
    return lambda y: vjp(function, np.zeros_like(y))[1](y)[0]


def _conjugated(function: Any) -> Any:
    """The transpose of a Hermitian operator."""
    return lambda y: function(y.conj()).conj()


def _vector(given: Any, size: int, name: str) -> Any:
    array = np.asarray(given)
    if array.shape not in ((size,), (size, 1)):
        raise ValueError(f"`{name}` has the shape {array.shape}, but the matrix has {size} rows")
    return array.ravel()


def _solve(
    method: Any, a: Any, b: Any, x0: Any, rtol: Any, atol: Any, maxiter: Any, m: Any
) -> tuple[Any, Any]:
    """The solution and ``info`` by one of the iterations of ``krylov``."""
    if m is None and hasattr(a, "psolve"):
        m = linalg.LinearOperator(a.shape, a.psolve, dtype=a.dtype)
    a, m = (x if x is None or issparse(x) else linalg.aslinearoperator(x) for x in (a, m))
    size = a.shape[0]
    if a.shape != (size, size) or (m is not None and m.shape != a.shape):
        raise ValueError("the matrix and its preconditioner must be square, and of one shape")
    if atol is None or isinstance(atol, str) or atol < 0:
        raise ValueError("`atol` must be a number that is not negative")
    b = _vector(b, size, "b")
    dtype = np.result_type(*(x.dtype if x.dtype.char in "fdFD" else float for x in (a, b)))
    apply, precondition, b = _as_function(a, dtype), _as_function(m, dtype), b.astype(dtype)
    most, eps = 10 * size if maxiter is None else maxiter, np.finfo(dtype).eps

    def value(b: Any) -> tuple[Any, Any, Any]:
        if isinstance(x0, str) and x0 == "Mb":
            start = precondition(b)
        else:
            start = np.zeros_like(b) if x0 is None else _vector(x0, size, "x0").astype(dtype)
        scale = norm(b)
        bound = np.where(scale == 0, 1, np.maximum(atol, rtol * scale)).astype(eps.dtype)[()]
        x, info = method(apply, precondition, b, np.where(scale == 0, 0, start), bound, most)
        is_far = norm(b - apply(x)) > max(bound, max(_ENOUGH, 1000 * eps) * scale)
        return x, info, is_far & (info != 0)

    x, info, has_failed = held_call(value, b)

    def solve(apply: Any, precondition: Any, right: Any) -> Any:
        scale, aim = norm(right), eps.dtype.type(max(_AIM, 30 * eps))
        unit = right / np.where(scale == 0, 1, scale)
        found, _ = method(apply, precondition, unit, np.zeros_like(unit), aim, max(most, 10 * size))
        is_close = norm(unit - apply(found)) <= max(_ENOUGH, 1000 * eps, rtol)
        return np.where((has_failed | ~is_close) & (scale != 0), np.nan, scale * found)

    transpose = _conjugated if method is krylov.conjugate_gradients else _transposed
    solvers = (
        functools.partial(solve, apply, precondition),
        functools.partial(
            solve, transpose(apply), precondition if m is None else transpose(precondition)
        ),
    )
    failure = "an iterative solve does not converge"
    return with_linear_derivatives(x, b, apply, *solvers, failure), int(info)


@overload(linalg.cg)
def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: Any = 1e-5,
    atol: Any = 0.0,
    maxiter: Any = None,
    M: Any = None,
) -> tuple[Any, Any]:
    return _solve(krylov.conjugate_gradients, A, b, x0, rtol, atol, maxiter, M)


@overload(linalg.bicgstab)
def bicgstab(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: Any = 1e-5,
    atol: Any = 0.0,
    maxiter: Any = None,
    M: Any = None,
) -> tuple[Any, Any]:
    return _solve(krylov.stabilised_biconjugate_gradients, A, b, x0, rtol, atol, maxiter, M)


@overload(linalg.gmres, ignoring=["callback_type"])
def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: Any = 1e-5,
    atol: Any = 0.0,
    restart: Any = None,
    maxiter: Any = None,
    M: Any = None,
) -> tuple[Any, Any]:
    length = min(20 if restart is None else restart, len(b))
    method = functools.partial(krylov.minimal_residuals, restart=length)
    return _solve(method, A, b, x0, rtol, atol, maxiter, M)
