"""Logarithms of Poisson, binomial and beta densities that keep their digits for huge parameters.

The textbook formulas subtract terms of size ``n * log(n)``. These saddle-point forms cancel them
on paper, so their error grows only with the distance from the mean. They cost about twice as much.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from numlift.ops import scipy_special as s
from numlift.ops.special.gamma import STIRLING_FROM, log_beta, stirling_remainder


def log_poisson(count: Any, mean: Any, excess: Any) -> Any:
    """``log(mean**count * exp(-mean) / gamma(count + 1))``, given ``excess = mean - count``."""
    ratio = excess / count
    deviance = np.where(abs(ratio) < 0.5, np.log1p(ratio), np.log(mean / count)) - ratio
    large = count * deviance - 0.5 * np.log(2 * math.pi * count) - stirling_remainder(count)
    small = s.xlogy(count, mean) - mean - s.gammaln(count + 1)
    return np.where(count > STIRLING_FROM, large, small)


def log_binomial(successes: Any, failures: Any, p: Any, q: Any) -> Any:
    """The log probability of these counts, which need not be whole, given ``q = 1 - p``."""
    total = successes + failures
    excess = np.where(p < 0.5, total * p - successes, failures - total * q)
    apart = log_poisson(successes, total * p, excess) + log_poisson(failures, total * q, -excess)
    return apart - log_poisson(total, total, 0.0)


def log_negative_binomial(failures: Any, successes: Any, p: Any, q: Any) -> Any:
    """The log probability of ``failures`` before the last of ``successes``."""
    return log_binomial(successes, failures, p, q) - np.log1p(failures / successes)


def log_beta_density(x: Any, a: Any, b: Any) -> Any:
    """The logarithm of the beta density, for ``x`` from 0 to 1."""
    large = log_binomial(a, b, x, 1 - x) + np.log(a / (a + b) * b) - np.log(x) - np.log1p(-x)
    small = s.xlog1py(b - 1, -x) + s.xlogy(a - 1, x) - log_beta(a, b)
    is_large = (np.minimum(a, b) > STIRLING_FROM) & (x > 0) & (x < 1)
    return np.where(is_large, large, small)
