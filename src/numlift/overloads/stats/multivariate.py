"""Kernel density estimates, and the distribution function of a frozen multivariate normal."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import linalg, special, stats

from numlift.capture.callees.overloading import overload

_FrozenNormal: Any = type(stats.multivariate_normal())


def _exponents(kde: Any, points: Any) -> Any:
    """The logarithm of each datum's kernel, in a row for each point."""
    points = np.atleast_2d(np.asarray(points))
    if points.shape[0] != kde.d:
        if points.shape != (1, kde.d):
            raise ValueError(
                f"points have dimension {points.shape[0]}, dataset has dimension {kde.d}"
            )
        points = points.T
    root = kde.cho_cov
    data = linalg.solve_triangular(root, kde.dataset, lower=True)
    queries = linalg.solve_triangular(root, points, lower=True)
    squares = np.sum(np.square(queries[:, :, None] - data[:, None, :]), axis=0)
    return -0.5 * squares - np.sum(np.log(np.diagonal(root) * math.sqrt(2 * math.pi)))


@overload(stats.gaussian_kde.evaluate)
def evaluate(self: Any, points: Any) -> Any:
    return np.sum(np.exp(_exponents(self, points)) * self.weights, axis=1)


@overload(stats.gaussian_kde.logpdf)
def logpdf(self: Any, x: Any) -> Any:
    return special.logsumexp(_exponents(self, x), axis=1, b=self.weights)


@overload(_FrozenNormal.cdf, ignoring=["rng"])
def cdf(self: Any, x: Any, lower_limit: Any = None) -> Any:
    normal: Any = stats.multivariate_normal
    return normal.cdf(x, self.mean, self.cov, abseps=self.abseps, lower_limit=lower_limit)


@overload(_FrozenNormal.logcdf, ignoring=["rng"])
def logcdf(self: Any, x: Any, lower_limit: Any = None) -> Any:
    normal: Any = stats.multivariate_normal
    return normal.logcdf(x, self.mean, self.cov, abseps=self.abseps, lower_limit=lower_limit)
