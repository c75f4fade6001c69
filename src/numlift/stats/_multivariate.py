"""The multivariate distributions: ``Dirichlet`` and ``MultivariateNormal``."""

from __future__ import annotations

import copy
from typing import Any, Self

import numpy as np
from scipy import special

from numlift import random
from numlift.ops.families.continuous import CONTINUOUS
from numlift.ops.families.multivariate import log_dirichlet, log_multivariate_beta, whitened
from numlift.stats._distribution import Distribution
from numlift.stats._parameters import (
    FINITE,
    POSITIVE,
    Shape,
    broadcast,
    common_shape,
    double,
    with_rank,
)
from numlift.stats.bijectors import StickBreaking
from numlift.stats.supports import Interval, Simplex, Support


class _Vectors(Distribution):
    _parameter_ndims = 1

    @property
    def event_shape(self) -> Shape:
        return (self._first_parameter().shape[-1],)


class Dirichlet(_Vectors):
    """Shares that sum to 1, with means in proportion to the last axis of ``concentration``."""

    concentration: Any

    def __init__(self, concentration: Any) -> None:
        self._store(concentration=(concentration, POSITIVE))
        if not self.concentration.ndim or not self.concentration.shape[-1]:
            raise ValueError(self._message("concentration must have a last axis of shares"))

    @property
    def support(self) -> Support:
        return Simplex()

    def _log_density(self, x: Any) -> Any:
        return log_dirichlet(double(x), double(self.concentration))

    def _constrained(self, free: Any) -> tuple[Any, Any]:
        """In logarithms, which go on where a small concentration lets a share underflow."""
        log_shares, alpha = StickBreaking()._log_shares(free), double(self.concentration)
        kernel = np.sum(alpha * log_shares, axis=-1)
        return np.exp(log_shares), kernel - log_multivariate_beta(alpha)

    def _sample(self, key: Any, shape: Shape) -> Any:
        logarithms = random.loggamma(key, self.concentration, shape + self.event_shape)
        return np.maximum(special.softmax(logarithms, -1), np.finfo(self.dtype).tiny)

    def _mean(self) -> Any:
        return self.concentration / np.sum(self.concentration, axis=-1, keepdims=True)

    def _variance(self) -> Any:
        mean = self._mean()
        return mean * (1 - mean) / (np.sum(self.concentration, axis=-1, keepdims=True) + 1)


class MultivariateNormal(_Vectors):
    """With the mean ``loc``, and one of a covariance, its inverse or its lower Cholesky factor.

    Whichever is given, it keeps the factor, as ``scale_tril``.
    """

    loc: Any
    scale_tril: Any

    def __init__(
        self,
        loc: Any = 0.0,
        covariance_matrix: Any = None,
        precision_matrix: Any = None,
        scale_tril: Any = None,
    ) -> None:
        name, matrix = self._exactly_one_of(
            covariance_matrix=covariance_matrix,
            precision_matrix=precision_matrix,
            scale_tril=scale_tril,
        )
        loc, matrix = self._converted(loc=(loc, FINITE), **{name: (matrix, FINITE)})
        if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
            raise ValueError(self._message(f"{name} must be square, but has shape {matrix.shape}"))
        try:
            shape = (*common_shape(loc.shape, matrix.shape[:-1])[:-1], matrix.shape[-1])
            self.loc = broadcast(loc, shape)
        except ValueError:
            problem = f"loc of shape {loc.shape} does not fit {name} of shape {matrix.shape}"
            raise ValueError(self._message(problem)) from None
        # A matrix that the batch shares is not repeated, so that it is inverted only once.
        self.scale_tril = with_rank(self._factor(name, matrix), len(shape) + 1)

    def _factor(self, name: str, matrix: Any) -> Any:
        if name == "scale_tril":
            is_valid = (np.triu(matrix, 1) == 0) & (_diagonal(matrix)[..., None] > 0)
            rule = "scale_tril must be lower triangular, with a positive diagonal"
            return self._checked(matrix, np.all(is_valid, axis=(-2, -1), keepdims=True), rule)
        mirrored, scales = np.swapaxes(matrix, -1, -2), np.sqrt(abs(_diagonal(matrix)))
        is_uneven = abs(matrix - mirrored) > 1e-4 * scales[..., None] * scales[..., None, :]
        matrix = self._checked(matrix, ~is_uneven, f"{name} must be symmetric")
        matrix = (matrix + mirrored) / 2
        try:
            if name == "covariance_matrix":
                root = np.linalg.cholesky(matrix)
            else:  # Reversed, the precision's factor is the inverse transpose of ours.
                upper = np.linalg.cholesky(matrix[..., ::-1, ::-1])[..., ::-1, ::-1]
                root = np.tril(np.swapaxes(np.linalg.inv(upper), -1, -2))
        except np.linalg.LinAlgError:
            root = np.full_like(matrix, np.nan)
        return self._checked(root, np.all(root == root), f"{name} must be positive definite")

    @property
    def support(self) -> Support:
        return Interval(event_ndims=1)

    def covariance(self) -> Any:
        """The matrices, in an array of ``batch_shape + event_shape + event_shape``."""
        product = self.scale_tril @ np.swapaxes(self.scale_tril, -1, -2)
        return broadcast(product, self.loc.shape + self.event_shape).copy()

    def _root(self) -> Any:
        """The factor, as one matrix if the batch shares it."""
        *batch, size, _ = self.scale_tril.shape
        is_shared = all(count == 1 for count in batch)
        return self.scale_tril.reshape(size, size) if is_shared else self.scale_tril

    def _expanded(self, batch_shape: Shape) -> Self:
        expanded = copy.copy(self)
        expanded.loc = broadcast(self.loc, batch_shape + self.event_shape)
        expanded.scale_tril = with_rank(self.scale_tril, len(batch_shape) + 2)
        return expanded

    def _log_density(self, x: Any) -> Any:
        root = self._root()
        standard = CONTINUOUS["norm"].logpdf(whitened(root, x - self.loc))
        return np.sum(standard, axis=-1) - np.sum(np.log(_diagonal(root)), axis=-1)

    def _sample(self, key: Any, shape: Shape) -> Any:
        root, noise = self._root(), random.normal(key, shape + self.event_shape, self.dtype)
        return self.loc + (noise @ root.T if root.ndim == 2 else (root @ noise[..., None])[..., 0])

    def _mean(self) -> Any:
        return self.loc

    def _variance(self) -> Any:
        return np.sum(self.scale_tril**2, axis=-1)


def _diagonal(matrix: Any) -> Any:
    return np.diagonal(matrix, axis1=-2, axis2=-1)
