"""The multivariate normal, Student and Dirichlet distributions, with SciPy's shapes and errors."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
from scipy import stats

from numlift.errors import UnsupportedError
from numlift.ops import scipy_special as s
from numlift.ops.broadcasting import broadcast_together
from numlift.ops.conversion import as_array, constant
from numlift.ops.distributions.orthants import below_three, below_two
from numlift.ops.emit import Failure, fail_where
from numlift.ops.families.multivariate import log_dirichlet, whitened
from numlift.ops.primitives.matrices import identity
from numlift.ops.primitives.rules.lapack import hermitian
from numlift.ops.primitives.shorthand import branch
from numlift.ops.refusals import unsupported
from numlift.ops.registry import BOUND_METHODS
from numlift.ops.special.partials import held

# SciPy calls a covariance singular if its eigenvalues are further apart than this.
_SMALLEST_RATIO = 1e6 * np.finfo(float).eps
# So many deviations out, a tail underflows.
_FAR = 40.0
# Of the distribution function in three dimensions.
_LEAST_ERROR = 1e-10


def _doubles(x: Any) -> Any:
    return as_array(x, np.float64)


def _mean_and_covariance(mean: Any, cov: Any) -> tuple[Any, Any]:
    """The covariance is a matrix, or else its diagonal."""
    if isinstance(cov, stats.Covariance):
        raise unsupported("this form of covariance", "Pass a positive definite matrix.")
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
    cov, root = held(cov), held(root)
    is_doubtful = ~(np.trace(cov) * np.sum(np.square(np.linalg.inv(root))) < 1 / _SMALLEST_RATIO)
    return branch(
        is_doubtful, lambda: [_is_singular(np.linalg.eigvalsh(cov))], lambda: [as_array(False)]
    )[0]


def _offsets(x: Any, mean: Any) -> Any:
    """From the mean to each point, along the last axis."""
    x, size = _doubles(x), mean.size
    offset = (x[..., None] if size == 1 and x.ndim < 2 else x) - mean
    if offset.shape[-1] != size:
        raise ValueError(f"Array 'x' of shape {x.shape} does not hold points of length {size}.")
    return offset


def _definite_terms(cov: Any, offset: Any) -> list[Any]:
    """The log determinant and each point's squared Mahalanobis distance."""
    fail_where(~np.isfinite(cov), Failure(ValueError, "array must not contain infs or NaNs"))
    if cov.ndim == 1:
        pivots, is_singular, squares = cov, _is_singular(cov), offset * offset / cov
    else:
        root = np.linalg.cholesky(cov)
        pivots, is_singular = np.square(np.diagonal(root)), _is_singular_matrix(cov, root)
        squares = np.square(whitened(root, offset))
    error = Failure(np.linalg.LinAlgError, "The input matrix must be symmetric positive definite.")
    fail_where(is_singular, error)
    return [np.sum(np.log(pivots)), np.sum(squares, axis=-1)]


def _semidefinite_terms(cov: Any, offset: Any) -> list[Any]:
    """Those of ``_definite_terms`` in the covariance's range, and its rank.

    A point outside that range is infinitely far.
    """
    fail_where(~np.isfinite(cov), Failure(ValueError, "array must not contain infs or NaNs"))
    cov = hermitian(_as_matrix(cov), lower=True)
    values, vectors = np.linalg.eigh(held(cov))
    top = np.max(abs(values))
    floor, size = _SMALLEST_RATIO * top, cov.shape[0]
    error = Failure(ValueError, "The input matrix must be symmetric positive semidefinite.")
    fail_where(values < -floor, error)
    rank, inverse = np.sum(values > floor), np.linalg.pinv(cov, _SMALLEST_RATIO)
    filler = np.where(rank < size, top * (identity(cov.shape, cov.dtype) - cov @ inverse), 0)
    log_determinant = np.linalg.slogdet(cov + filler)[1] - (size - rank) * np.log(top)
    beyond = np.linalg.norm(held(offset) @ (vectors * (values <= floor)), axis=-1)
    distance = np.where(beyond >= 1e3 * floor, np.inf, np.sum(offset @ inverse * offset, axis=-1))
    return [log_determinant, distance, rank]


def _as_matrix(cov: Any) -> Any:
    return np.diag(cov) if cov.ndim == 1 else cov


def _normal(x: Any, mean: Any = None, cov: Any = 1, allow_singular: Any = False) -> Any:
    mean, cov = _mean_and_covariance(mean, cov)
    if constant(allow_singular, "`allow_singular`"):
        log_determinant, distance, rank = _semidefinite_terms(cov, _offsets(x, mean))
    else:
        log_determinant, distance = _definite_terms(cov, _offsets(x, mean))
        rank = _doubles(mean.size)
    return np.squeeze(-0.5 * (rank * math.log(2 * math.pi) + log_determinant + distance))


def _normal_entropy(mean: Any = None, cov: Any = 1) -> Any:
    mean, cov = _mean_and_covariance(mean, cov)
    log_determinant, _, rank = _semidefinite_terms(cov, mean)
    return 0.5 * (rank * (math.log(2 * math.pi) + 1) + log_determinant)


def _below(limits: Any, cov: Any) -> Any:
    """The probability that a centred normal is below the limits on the last axis."""
    deviations = np.sqrt(np.diagonal(cov))
    z, correlations = limits / deviations, cov / np.outer(deviations, deviations)
    scaled: Any = np.where(abs(z) > _FAR, np.where(z > 0, _FAR, -_FAR), z)
    match [scaled[..., i] for i in range(cov.shape[0])]:
        case [h]:
            return s.ndtr(h)
        case [h, k]:  # SciPy reads the upper triangle of this one alone.
            return below_two(*broadcast_together(h, k, correlations[0, 1]))
        case three:
            pairs = (correlations[pair] for pair in ((1, 0), (2, 0), (2, 1)))
            return below_three(*broadcast_together(*three, *pairs))


def _normal_cdf(
    x: Any,
    mean: Any = None,
    cov: Any = 1,
    allow_singular: Any = False,
    maxpts: Any = None,
    abseps: Any = 1e-5,
    releps: Any = 1e-5,
    *,
    lower_limit: Any = None,
    rng: Any = None,
) -> Any:
    """A quadrature, so it needs none of the options of SciPy's random integration."""
    mean, cov = _mean_and_covariance(mean, cov)
    size = constant(mean.size, "the dimension")
    if size > 3:
        raise unsupported("a normal `cdf` in over three dimensions", "Integrate it by simulation.")
    if size == 3 and constant(abseps, "`abseps`") < _LEAST_ERROR:
        raise unsupported(f"`abseps` below {_LEAST_ERROR}", "Ask for less accuracy.")
    if constant(allow_singular, "`allow_singular`"):
        raise unsupported("`allow_singular` of a normal `cdf`", "Leave it out.")
    _definite_terms(held(cov), held(mean))
    upper, cov = _offsets(x, mean), _as_matrix(cov)
    if lower_limit is None:
        return np.squeeze(_below(upper, cov))
    upper, lower = broadcast_together(upper, _doubles(lower_limit) - mean)
    # Mirrored, a box to the right of the mean has corners whose probabilities do not cancel.
    is_lower = np.array(list(itertools.product([False, True], repeat=size)))
    sign = np.where(held(np.sum(np.minimum(lower, upper), axis=-1)) > 0, -1.0, 1.0)
    corners = np.where(is_lower, lower[..., None, :], upper[..., None, :]) * sign[..., None, None]
    parity = (-1.0) ** np.sum(is_lower, axis=-1)
    return np.squeeze(np.sum(_below(corners, cov) * parity, axis=-1) * sign**size)


def _normal_logcdf(*args: Any, **options: Any) -> Any:
    probability = _normal_cdf(*args, **options)
    problem = "The complex `logcdf` of limits that are out of order is not supported. Swap them."
    fail_where(probability < -_LEAST_ERROR, Failure(UnsupportedError, problem))
    return np.log(np.where(probability < 0, 0, probability))


def _student(
    x: Any, loc: Any = None, shape: Any = 1, df: Any = 1, allow_singular: Any = False
) -> Any:
    if constant(allow_singular, "`allow_singular`"):
        raise unsupported("`allow_singular` of `multivariate_t`", "Leave it out.")
    (loc, shape), df = _mean_and_covariance(loc, shape), _doubles(1 if df is None else df)
    fail_where(~(df > 0), Failure(ValueError, "'df' must be greater than zero."))
    log_determinant, distance = _definite_terms(shape, _offsets(x, loc))
    half = _doubles(loc.size) / 2
    finite = s.gammaln(df / 2 + half) - s.gammaln(df / 2) - half * np.log(df / 2)
    finite = finite - (df / 2 + half) * np.log1p(distance / df)
    kernel = np.where(df == np.inf, -0.5 * distance, finite)
    return np.squeeze(kernel - half * math.log(2 * math.pi) - 0.5 * log_determinant)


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
_register(stats.multivariate_t, _student)
_register(stats.dirichlet, _dirichlet)
BOUND_METHODS[type(stats.multivariate_normal), "cdf"] = _normal_cdf
BOUND_METHODS[type(stats.multivariate_normal), "logcdf"] = _normal_logcdf
BOUND_METHODS[type(stats.multivariate_normal), "entropy"] = _normal_entropy
