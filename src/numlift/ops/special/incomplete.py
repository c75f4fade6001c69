"""The incomplete gamma and beta functions, and the distribution functions made of them.

A derivative by a shape has no closed form. It is the smaller tail's probability times the mean,
over that tail, of the log-density's own derivative. In logarithms or log-odds the density is
log-concave, so one quadrature gives that mean for any shapes, and can be differentiated again.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from numlift.ops import scipy_special as s
from numlift.ops.primitives.rules.partials import Partials
from numlift.ops.special.gamma import digamma_rise, log_gamma_rise
from numlift.ops.special.partials import declare, double, held, negated, of_inverse, strongly
from numlift.ops.special.saddle_point import log_beta_density, log_poisson

_NODES = 96
# The nodes reach from exp(-40) of the shortest scale to where the density has fallen as far.
_FIRST, _DECAY = -3.6, 40


def _tail_means(short: Any, reach: Any, integrand: Callable[[Any], tuple[Any, ...]]) -> list[Any]:
    """The means of statistics over distances from 0 up, and lastly the density's own integral.

    ``integrand(distance)`` gives the log-density and the statistics, along a last axis of the
    nodes of the double-exponential rule.
    """
    span = held(np.log(np.clip(reach / short, 1, 1e30)) - _FIRST + 0.1)
    position = span[..., None] * (np.arange(_NODES) / (_NODES - 1)) + _FIRST
    squeeze = np.exp(-position)
    fraction = np.exp(position - squeeze)
    log_density, *statistics = integrand(held(short)[..., None] * fraction)
    weight = np.exp(log_density) * (fraction * (1 + squeeze))
    total = np.sum(weight, axis=-1)
    means = [np.sum(strongly(weight, x), axis=-1) / total for x in statistics]
    return [*means, total * held(short) * span / (_NODES - 1)]


def _scales(slope: Any, curvature: Any, final_slope: Any) -> tuple[Any, Any]:
    """The shortest scale of a log-density, and a distance in which it falls by ``_DECAY``."""
    short = 1 / (1 + abs(slope) + np.sqrt(curvature))
    return short, _DECAY * (short + 1 / final_slope)


def _gamma_tail(a: Any, x: Any) -> tuple[Any, Any, Any]:
    """Whether the left tail is used, its mean score, and its mass over the density of log(x)."""
    is_left = x < a + 1
    direction, shape, start = (v[..., None] for v in (np.where(is_left, -1.0, 1.0), a, x))

    def integrand(distance: Any) -> tuple[Any, Any]:
        step = direction * distance
        return shape * step - start * np.expm1(step), step

    final_slope = np.where(is_left, np.maximum(a / (1 + np.sqrt(x)), a - x), np.inf)
    mean, mass = _tail_means(*_scales(a - x, x, final_slope), integrand)
    return is_left, np.log(x) - s.psi(a) + mean, mass


def _gamma_by_shape(a: Any, x: Any) -> Any:
    """The derivative of ``gammainc(a, x)`` by ``a``."""
    a, x = double(a), double(x)
    is_left, score, _ = _gamma_tail(a, x)
    return strongly(np.where(is_left, s.gammainc(a, x), -s.gammaincc(a, x)), score)


def log_gamma_quantile_by_shape(a: Any, log_x: Any) -> Any:
    """How fast the logarithm of a quantile ``x`` grows with ``a``, even if ``x`` underflows."""
    is_left, score, mass = _gamma_tail(a, np.exp(log_x))
    near_zero = (s.psi(a + 1) - log_x) / a
    return np.where(log_x < -_DECAY, near_zero, np.where(is_left, -mass, mass) * score)


def _gamma_density(a: Any, x: Any) -> Any:
    a, x = double(a), double(x)
    textbook = s.xlogy(a - 1, x) - x - s.gammaln(a)
    logarithm = np.where(a > 1, log_poisson(a - 1, x, x - (a - 1)), textbook)
    return np.where(x == np.inf, 0, np.exp(logarithm))


def _beta_by_shapes(a: Any, b: Any, x: Any, y: Any, lower: Any, upper: Any) -> tuple[Any, Any]:
    """The derivatives of ``betainc(a, b, x)`` by a and b, given ``y = 1 - x`` and both tails."""
    a, b, x, y = map(double, (a, b, x, y))
    is_left = x * (b + 1) < y * (a + 1)
    # Mirrored, so that the tail always runs towards the end at which ``near`` is zero.
    own, near, far = (np.where(is_left, *pair) for pair in ((a, b), (x, y), (y, x)))
    both = a + b

    def integrand(distance: Any) -> tuple[Any, ...]:
        # ``near`` shrinks by exp(-distance) / scale, and ``far`` grows by 1 / scale.
        shrink = near[..., None] * np.expm1(-distance)
        scale = far[..., None] + near[..., None] * np.exp(-distance)
        log_scale = np.where(shrink > -0.5, np.log1p(shrink), np.log(scale))
        return -own[..., None] * distance - both[..., None] * log_scale, distance, log_scale

    slope, curvature = own - both * near, both * x * y
    final_slope = np.maximum(own * far / (1 + np.sqrt(curvature)), slope)
    distance, log_scale, _ = _tail_means(*_scales(slope, curvature, final_slope), integrand)
    log_x = np.where(x < 0.5, np.log(x), np.log1p(-y)) - np.where(is_left, distance, 0)
    log_y = np.where(x < 0.5, np.log1p(-x), np.log(y)) - np.where(is_left, 0, distance)
    tail = np.where(is_left, lower, -upper)
    return (
        strongly(tail, log_x - log_scale + digamma_rise(a, b)),
        strongly(tail, log_y - log_scale + digamma_rise(b, a)),
    )


def _beta_density(a: Any, b: Any, x: Any) -> Any:
    a, b, x = map(double, (a, b, x))
    return np.exp(log_beta_density(x, a, b))


def _tails(a: Any, b: Any, x: Any) -> tuple[Any, Any]:
    return s.betainc(a, b, x), s.betaincc(a, b, x)


def _by_odds(a: Any, b: Any, odds: Any) -> tuple[Any, Any, Any]:
    """The derivatives of ``betainc(a, b, odds / (1 + odds))`` by a, by b and by the log-odds."""
    x, y = 1 / (1 + 1 / odds), 1 / (1 + odds)
    is_low = odds < 1
    one, other = _tails(*(np.where(is_low, *pair) for pair in ((a, b), (b, a), (x, y))))
    lower, upper = np.where(is_low, one, other), np.where(is_low, other, one)
    by_log_odds = np.exp(-a * np.log1p(1 / odds) - b * np.log1p(odds) - s.betaln(a, b))
    return *_beta_by_shapes(a, b, x, y, lower, upper), by_log_odds


def _fisher_by(position: int) -> Callable[..., Any]:
    def partial(m: Any, n: Any, x: Any, out: Any) -> Any:
        m, n, x = map(double, (m, n, x))
        by_a, by_b, by_log_odds = _by_odds(m / 2, n / 2, m * x / n)
        return by_b / 2 - by_log_odds / n if position else by_a / 2 + by_log_odds / m

    return partial


def _fisher_density(m: Any, n: Any, x: Any, out: Any) -> Any:
    odds = double(m) * x / n
    kernel = s.xlogy(m / 2 - 1, odds) - (m + n) / 2 * np.log1p(odds)
    return np.where(x == np.inf, 0, m / n * np.exp(kernel - s.betaln(m / 2, n / 2)))


def log_student_density(df: Any, t: Any) -> Any:
    finite = log_gamma_rise(0.5 * df, 0.5) - 0.5 * np.log(df * math.pi)
    finite = finite - (df + 1) / 2 * np.log1p(t * t / df)
    return np.where(df == np.inf, -0.5 * t * t - 0.5 * math.log(2 * math.pi), finite)


def _student_by_df(df: Any, t: Any, out: Any) -> Any:
    df, t = double(df), double(t)
    by_a, _, by_log_odds = _by_odds(df / 2, 0.5 + np.zeros_like(df), df / (t * t))
    # At the centre the odds are infinite, but the probability is linear in t.
    central = t * np.exp(log_student_density(df, t)) * (digamma_rise(df / 2, 0.5) - 1 / df) / 2
    return np.where(abs(t) < 1e-8, central, -np.sign(t) * (by_a / 2 + by_log_odds / df) / 2)


_GAMMA: Partials = (lambda a, x, out: _gamma_by_shape(a, x), lambda a, x, out: _gamma_density(a, x))
_CHI_SQUARED: Partials = (
    lambda df, x, out: _gamma_by_shape(df / 2, x / 2) / 2,
    lambda df, x, out: _gamma_density(df / 2, x / 2) / 2,
)
_GAMMA_WITH_RATE: Partials = (
    lambda rate, a, x, out: strongly(x, _gamma_density(a, rate * x)),
    lambda rate, a, x, out: _gamma_by_shape(a, rate * x),
    lambda rate, a, x, out: rate * _gamma_density(a, rate * x),
)
_POISSON: Partials = (None, lambda k, mean, out: -_gamma_density(np.floor(k) + 1, mean))
_BETA: Partials = (
    lambda a, b, x, out: _beta_by_shapes(a, b, x, 1 - double(x), *_tails(a, b, x))[0],
    lambda a, b, x, out: _beta_by_shapes(a, b, x, 1 - double(x), *_tails(a, b, x))[1],
    lambda a, b, x, out: _beta_density(a, b, x),
)
_FISHER: Partials = (_fisher_by(0), _fisher_by(1), _fisher_density)
_STUDENT: Partials = (_student_by_df, lambda df, t, out: np.exp(log_student_density(df, t)))
# SciPy rounds these counts down.
_BINOMIAL: Partials = (
    None,
    None,
    lambda k, n, p, out: -_beta_density(np.floor(k) + 1, np.floor(n) - np.floor(k), p),
)
_NEGATIVE_BINOMIAL: Partials = (
    None,
    None,
    lambda k, n, p, out: _beta_density(np.floor(n), np.floor(k) + 1, p),
)

declare(
    {
        s.gammainc: _GAMMA,
        s.gammaincc: negated(_GAMMA),
        s.gammaincinv: of_inverse(_GAMMA),
        s.gammainccinv: of_inverse(negated(_GAMMA)),
        s.chdtr: _CHI_SQUARED,
        s.chdtrc: negated(_CHI_SQUARED),
        s.chdtri: of_inverse(negated(_CHI_SQUARED)),
        s.gdtr: _GAMMA_WITH_RATE,
        s.gdtrc: negated(_GAMMA_WITH_RATE),
        s.gdtrix: of_inverse(_GAMMA_WITH_RATE),
        s.pdtr: _POISSON,
        s.pdtrc: negated(_POISSON),
        s.pdtri: of_inverse(_POISSON),
        s.betainc: _BETA,
        s.betaincc: negated(_BETA),
        s.betaincinv: of_inverse(_BETA),
        s.betainccinv: of_inverse(negated(_BETA)),
        s.fdtr: _FISHER,
        s.fdtrc: negated(_FISHER),
        s.fdtri: of_inverse(_FISHER),
        s.stdtr: _STUDENT,
        s.stdtrit: of_inverse(_STUDENT),
        s.bdtr: _BINOMIAL,
        s.bdtrc: negated(_BINOMIAL),
        s.bdtri: of_inverse(_BINOMIAL),
        s.nbdtr: _NEGATIVE_BINOMIAL,
        s.nbdtrc: negated(_NEGATIVE_BINOMIAL),
        s.nbdtri: of_inverse(_NEGATIVE_BINOMIAL),
    }
)
