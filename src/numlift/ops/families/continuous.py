"""The continuous univariate families, such as the normal and the gamma."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from numlift.ops import scipy_special as s
from numlift.ops.families.family import Family, from_logsf, log_complement, mirrored, symmetric
from numlift.ops.special.gamma import log_beta
from numlift.ops.special.incomplete import log_student_density
from numlift.ops.special.normal import inverse_mills_ratio
from numlift.ops.special.partials import held
from numlift.ops.special.saddle_point import log_beta_density

_LOG_TWO, _LOG_PI, _ROOT_TWO = math.log(2), math.log(math.pi), math.sqrt(2)
_TAIL_NODES = 24


def _positive(*shapes: Any) -> tuple[float, float]:
    return 0.0, math.inf


def _unit(*shapes: Any) -> tuple[float, float]:
    return 0.0, 1.0


def _log_normal(x: Any) -> Any:
    return -0.5 * (x * x) - math.log(2 * math.pi) / 2


def _log_normal_mass(a: Any, b: Any) -> Any:
    """Between a and b. On the right it is mirrored, since only the left tail has the digits."""
    low, high = np.where(a > 0, -b, a), np.where(a > 0, -a, b)
    top = s.log_ndtr(high)
    return top + log_complement(s.log_ndtr(low) - top)


def _truncated_logcdf(x: Any, a: Any, b: Any) -> Any:
    whole = _log_normal_mass(a, b)
    below, above = _log_normal_mass(a, x) - whole, _log_normal_mass(x, b) - whole
    return np.where(below < -_LOG_TWO, below, log_complement(above))


def _truncated_ppf(q: Any, a: Any, b: Any) -> Any:
    """From the smaller of the point's two tails in the whole normal distribution."""
    mass = _log_normal_mass(a, b)
    left = np.logaddexp(s.log_ndtr(a), np.log(q) + mass)
    right = np.logaddexp(s.log_ndtr(-b), np.log1p(-q) + mass)
    x = s.ndtri_exp(np.where(left < right, left, right))
    return np.where(left < right, x, -x)


def _log_cauchy(x: Any) -> Any:
    """The square would overflow long before the logarithm does."""
    is_far = abs(x) > 1
    small = np.where(is_far, 1 / x, x)
    return -_LOG_PI - np.log1p(small * small) - 2 * np.log(np.where(is_far, abs(x), 1))


def _cauchy_ppf(q: Any) -> Any:
    tail = np.where(q < 0.5, -1, 1) / np.tan(math.pi * np.minimum(q, 1 - q))
    return np.where(abs(q - 0.5) < 0.25, np.tan(math.pi * (q - 0.5)), tail)


def _laplace_cdf(x: Any) -> Any:
    tail = 0.5 * np.exp(np.where(x < 0, x, -x))
    return np.where(x < 0, tail, 1 - tail)


def _log_fisher(x: Any, m: Any, n: Any) -> Any:
    kernel = s.xlogy(m / 2 - 1, x) - (m + n) / 2 * np.log1p(m / n * x)
    return kernel + (m / 2 * np.log(m / n) - log_beta(m / 2, n / 2))


def _log_skew_normal(x: Any, a: Any) -> Any:
    return _LOG_TWO + _log_normal(x) + s.log_ndtr(np.where(np.isinf(x) & (a == 0), 0, a * x))


def _skew_normal_cdf(x: Any, a: Any) -> Any:
    """Owen's formula cancels in the short tail, which is nearly exponential and is integrated."""
    usual = s.ndtr(x) - 2 * s.owens_t(x, a)
    nodes, weights = np.polynomial.laguerre.laggauss(_TAIL_NODES)
    rate = held(np.maximum(a * inverse_mills_ratio(a * x) - x, 1))
    logs = _log_skew_normal(x[..., None] - nodes / rate[..., None], a[..., None])
    tail = np.sum(np.exp(logs + nodes) * weights, axis=-1) / rate
    return np.where((a > 0) & ((1 + a) * x < -4), tail, usual)


def _in_logarithms(formula: Any) -> Any:
    return lambda x, sigma: formula(np.log(x) / sigma)


_NORMAL = symmetric(_log_normal, s.ndtr, s.ndtri, s.log_ndtr)
_LEFT_GUMBEL = from_logsf(lambda x: x - np.exp(x), lambda x: -np.exp(x), lambda y: np.log(-y))

CONTINUOUS = {
    "norm": _NORMAL,
    "lognorm": Family(
        lambda x, sigma: _log_normal(np.log(x) / sigma) - np.log(x) - np.log(sigma),
        _in_logarithms(_NORMAL.cdf),
        _in_logarithms(_NORMAL.sf),
        _in_logarithms(_NORMAL.logcdf),
        _in_logarithms(_NORMAL.logsf),
        lambda q, sigma: np.exp(sigma * s.ndtri(q)),
        lambda q, sigma: np.exp(-sigma * s.ndtri(q)),
        support=_positive,
        is_open=True,
    ),
    "halfnorm": Family(
        lambda x: _log_normal(x) + _LOG_TWO,
        lambda x: s.erf(x / _ROOT_TWO),
        lambda x: 2 * s.ndtr(-x),
        ppf=lambda q: _ROOT_TWO * s.erfinv(q),
        isf=lambda q: -s.ndtri(q / 2),
        support=_positive,
    ),
    "truncnorm": Family(
        lambda x, a, b: _log_normal(x) - _log_normal_mass(a, b),
        lambda x, a, b: np.exp(_log_normal_mass(a, x) - _log_normal_mass(a, b)),
        lambda x, a, b: np.exp(_log_normal_mass(x, b) - _log_normal_mass(a, b)),
        _truncated_logcdf,
        lambda x, a, b: _truncated_logcdf(-x, -b, -a),
        _truncated_ppf,
        lambda q, a, b: -_truncated_ppf(q, -b, -a),
        support=lambda a, b: (a, b),
        is_valid=lambda a, b: a < b,
    ),
    "skewnorm": Family(
        _log_skew_normal,
        _skew_normal_cdf,
        lambda x, a: _skew_normal_cdf(-x, -a),
        is_valid=np.isfinite,
    ),
    "t": symmetric(
        lambda x, df: log_student_density(df, x),
        lambda x, df: s.stdtr(df, x),
        lambda q, df: s.stdtrit(df, q),
    ),
    "cauchy": symmetric(_log_cauchy, lambda x: np.arctan2(1, -x) / math.pi, _cauchy_ppf),
    "halfcauchy": Family(
        lambda x: _log_cauchy(x) + _LOG_TWO,
        lambda x: np.arctan(x) * (2 / math.pi),
        lambda x: np.arctan2(1, x) * (2 / math.pi),
        ppf=lambda q: np.tan(math.pi / 2 * q),
        isf=lambda q: 1 / np.tan(math.pi / 2 * q),
        support=_positive,
    ),
    "logistic": symmetric(
        lambda x: s.log_expit(x) + s.log_expit(-x), s.expit, s.logit, s.log_expit
    ),
    "laplace": symmetric(
        lambda x: -abs(x) - _LOG_TWO,
        _laplace_cdf,
        lambda q: np.where(q > 0.5, -np.log(2 * (1 - q)), np.log(2 * q)),
    ),
    "gumbel_l": _LEFT_GUMBEL,
    "gumbel_r": mirrored(_LEFT_GUMBEL),
    "uniform": Family(
        np.zeros_like,
        lambda x: x,
        lambda x: 1 - x,
        ppf=lambda q: q,
        isf=lambda q: 1 - q,
        support=_unit,
    ),
    "beta": Family(
        lambda x, a, b: s.xlog1py(b - 1, -x) + s.xlogy(a - 1, x) - log_beta(a, b),
        lambda x, a, b: s.betainc(a, b, x),
        lambda x, a, b: s.betaincc(a, b, x),
        ppf=lambda q, a, b: s.betaincinv(a, b, q),
        isf=lambda q, a, b: s.betainccinv(a, b, q),
        support=_unit,
        precise_logpdf=log_beta_density,
    ),
    "expon": from_logsf(np.negative, np.negative, np.negative, support=_positive),
    "weibull_min": from_logsf(
        lambda x, c: np.log(c) + s.xlogy(c - 1, x) - x**c,
        lambda x, c: -(x**c),
        lambda y, c: (-y) ** (1 / c),
        support=_positive,
    ),
    "rayleigh": from_logsf(
        lambda x: np.log(x) - 0.5 * x * x,
        lambda x: -0.5 * x * x,
        lambda y: np.sqrt(-2 * y),
        support=_positive,
        is_open=True,
    ),
    "pareto": from_logsf(
        lambda x, b: np.log(b) - (b + 1) * np.log(x),
        lambda x, b: -b * np.log(x),
        lambda y, b: np.exp(-y / b),
        support=lambda b: (1.0, math.inf),
    ),
    "lomax": from_logsf(
        lambda x, c: np.log(c) - (c + 1) * np.log1p(x),
        lambda x, c: -c * np.log1p(x),
        lambda y, c: np.expm1(-y / c),
        support=_positive,
    ),
    "gamma": Family(
        lambda x, a: s.xlogy(a - 1, x) - x - s.gammaln(a),
        lambda x, a: s.gammainc(a, x),
        lambda x, a: s.gammaincc(a, x),
        ppf=lambda q, a: s.gammaincinv(a, q),
        isf=lambda q, a: s.gammainccinv(a, q),
        support=_positive,
    ),
    "invgamma": Family(
        lambda x, a: -(a + 1) * np.log(x) - s.gammaln(a) - 1 / x,
        lambda x, a: s.gammaincc(a, 1 / x),
        lambda x, a: s.gammainc(a, 1 / x),
        ppf=lambda q, a: 1 / s.gammainccinv(a, q),
        isf=lambda q, a: 1 / s.gammaincinv(a, q),
        support=_positive,
        is_open=True,
    ),
    "chi2": Family(
        lambda x, df: s.xlogy(df / 2 - 1, x) - x / 2 - (s.gammaln(df / 2) + _LOG_TWO * df / 2),
        lambda x, df: s.chdtr(df, x),
        lambda x, df: s.chdtrc(df, x),
        ppf=lambda q, df: 2 * s.gammaincinv(df / 2, q),
        isf=lambda q, df: s.chdtri(df, q),
        support=_positive,
    ),
    "f": Family(
        _log_fisher,
        lambda x, m, n: s.fdtr(m, n, x),
        lambda x, m, n: s.fdtrc(m, n, x),
        ppf=lambda q, m, n: s.fdtri(m, n, q),
        support=_positive,
    ),
}
