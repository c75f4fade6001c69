"""The multivariate normal and Dirichlet densities, with SciPy's shapes and errors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import stats

from numlift.ops.conversion import as_array
from numlift.ops.emit import Failure, emit, fail_where
from numlift.ops.families.multivariate import log_dirichlet, whitened
from numlift.ops.primitives import cancelling
from numlift.ops.primitives.shorthand import branch
from numlift.ops.refusals import unsupported
from numlift.ops.registry import BOUND_METHODS

# SciPy calls a covariance singular if its eigenvalues are further apart than this.
_SMALLEST_RATIO = 1e6 * np.finfo(float).eps


def _doubles(x: Any) -> Any:
    return as_array(x, np.float64)


def _mean_and_covariance(mean: Any, cov: Any) -> tuple[Any, Any]:
    """The covariance is a matrix, or else its diagonal."""
    cov = _doubles(1.0 if cov is None else cov)
    mean = _doubles(np.zeros(cov.shape[0] if cov.ndim > 1 else 1) if mean is None else mean)
    size = mean.size
    if size == 1:
        return mean.reshape(1), cov.reshape(1)
    if mean.ndim != 1:
        raise ValueError(f"Array 'mean' must be a vector of length {size}.")
    if cov.shape not in ((), (size,), (size, size)):
        raise ValueError(
            f"Dimension mismatch: array 'cov' is of shape {cov.shape}, "
            f"but 'mean' is a vector of length {size}."
        )
    return mean, cov if cov.ndim else np.broadcast_to(cov, (size,))


def _is_singular(eigenvalues: Any) -> Any:
    return np.any(eigenvalues <= _SMALLEST_RATIO * np.max(eigenvalues))


def _is_singular_matrix(cov: Any, root: Any) -> Any:
    """SciPy's test. The eigenvalues are needed only if the traces of ``cov`` and its inverse,
    whose product bounds their ratio, leave it in doubt.
    """
    cov, root = (emit(cancelling, x) for x in (cov, root))
    is_doubtful = ~(np.trace(cov) * np.sum(np.square(np.linalg.inv(root))) < 1 / _SMALLEST_RATIO)
    return branch(
        is_doubtful, lambda: [_is_singular(np.linalg.eigvalsh(cov))], lambda: [as_array(False)]
    )[0]


def _normal(x: Any, mean: Any = None, cov: Any = 1, allow_singular: Any = False) -> Any:
    if allow_singular is not False or isinstance(cov, stats.Covariance):
        raise unsupported("this form of covariance", "Pass a positive definite matrix.")
    (mean, cov), x = _mean_and_covariance(mean, cov), _doubles(x)
    size = mean.size
    offset = (x[..., None] if size == 1 and x.ndim < 2 else x) - mean
    if offset.shape[-1] != size:
        raise ValueError(f"Array 'x' of shape {x.shape} does not hold points of length {size}.")
    fail_where(~np.isfinite(cov), Failure(ValueError, "array must not contain infs or NaNs"))
    if cov.ndim == 1:
        pivots, is_singular, squares = cov, _is_singular(cov), offset * offset / cov
    else:
        root = np.linalg.cholesky(cov)
        pivots, is_singular = np.square(np.diagonal(root)), _is_singular_matrix(cov, root)
        squares = np.square(whitened(root, offset))
    error = Failure(np.linalg.LinAlgError, "The input matrix must be symmetric positive definite.")
    fail_where(is_singular, error)
    constant = size * math.log(2 * math.pi) + np.sum(np.log(pivots))
    return np.squeeze(-0.5 * (constant + np.sum(squares, axis=-1)))


def _dirichlet(x: Any, alpha: Any) -> Any:
    def reject(failed: Any, message: str) -> None:
        fail_where(failed, Failure(ValueError, message))

    x, alpha = as_array(x), as_array(alpha)
    if alpha.ndim != 1 or x.ndim not in (1, 2) or alpha.shape[0] - x.shape[0] not in (0, 1):
        raise ValueError(
            "Vector 'x' must have either the same number of entries as, or one entry fewer than, "
            f"parameter vector 'a', but alpha.shape = {alpha.shape} and x.shape = {x.shape}."
        )
    if x.shape[0] != alpha.shape[0]:
        x = np.concatenate([x, 1 - np.sum(x, axis=0, keepdims=True)])
    reject(alpha <= 0, "All parameters must be greater than 0")
    reject((x < 0) | (x > 1), "Each entry in 'x' must lie between zero and one.")
    reject(
        (x.T == 0) & (alpha < 1),
        "Each entry in 'x' must be greater than zero if its alpha is less than one.",
    )
    reject(abs(np.sum(x, axis=0) - 1.0) > 1e-9, "The input 'x' must lie within the simplex.")
    return np.squeeze(log_dirichlet(x.T, alpha))


def _register(distribution: Any, logpdf: Any) -> None:
    BOUND_METHODS[type(distribution), "logpdf"] = logpdf
    BOUND_METHODS[type(distribution), "pdf"] = lambda *xs, **named: np.exp(logpdf(*xs, **named))


_register(stats.multivariate_normal, _normal)
_register(stats.dirichlet, _dirichlet)
