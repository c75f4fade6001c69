"""The families of counts. Their ``logpdf`` is the logarithm of the mass."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from numlift.ops import scipy_special as s
from numlift.ops.families.family import Family, from_logsf
from numlift.ops.special.saddle_point import log_binomial, log_negative_binomial


def _counts(*shapes: Any) -> tuple[float, float]:
    return 0.0, math.inf


def _is_probability(p: Any) -> Any:
    return (p >= 0) & (p <= 1)


def log_subsets(k: Any, n: Any) -> Any:
    """The logarithm of the number of ways to choose ``k`` of ``n``."""
    return s.gammaln(n + 1) - (s.gammaln(k + 1) + s.gammaln(n - k + 1))


def log_multisets(k: Any, n: Any) -> Any:
    """The same with repetition."""
    return s.gammaln(n + k) - s.gammaln(k + 1) - s.gammaln(n)


DISCRETE = {
    "poisson": Family(
        lambda k, mu: s.xlogy(k, mu) - s.gammaln(k + 1) - mu,
        s.pdtr,
        s.pdtrc,
        support=_counts,
        is_valid=lambda mu: mu >= 0,
    ),
    "bernoulli": Family(
        lambda k, p: np.where(k == 1, np.log(p), np.log1p(-p)),
        lambda k, p: 1 - p,
        lambda k, p: p,
        support=lambda p: (0.0, 1.0),
        is_valid=_is_probability,
    ),
    "binom": Family(
        lambda k, n, p: log_subsets(k, n) + s.xlogy(k, p) + s.xlog1py(n - k, -p),
        lambda k, n, p: s.betaincc(k + 1, n - k, p),
        lambda k, n, p: s.betainc(k + 1, n - k, p),
        support=lambda n, p: (0.0, n),
        precise_logpdf=lambda k, n, p: log_binomial(k, n - k, p, 1 - p),
        is_valid=lambda n, p: (n >= 0) & (np.rint(n) == n) & _is_probability(p),
    ),
    "nbinom": Family(
        lambda k, n, p: log_multisets(k, n) + n * np.log(p) + s.xlog1py(k, -p),
        lambda k, n, p: s.betainc(n, k + 1, p),
        lambda k, n, p: s.betaincc(n, k + 1, p),
        support=_counts,
        precise_logpdf=lambda k, n, p: log_negative_binomial(k, n, p, 1 - p),
        is_valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    ),
    "geom": from_logsf(
        lambda k, p: s.xlog1py(k - 1, -p) + np.log(p),
        lambda k, p: k * np.log1p(-p),
        support=lambda p: (1.0, math.inf),
        is_valid=lambda p: (p > 0) & (p <= 1),
    ),
}
