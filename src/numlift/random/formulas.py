"""Each distribution as a formula for one element, of its key, its position and its parameters.

docs/random-stream.md specifies them to the last bit, so none may ever change.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from numlift.ops import Value, cast, filled
from numlift.ops.primitives import Paired, Pointwise
from numlift.ops.primitives.pointwise import only_where, repeat_where
from numlift.random.elementary import (
    atanh_excess,
    box_muller,
    exp,
    inverse_log_tail,
    log,
    log_tail,
    polynomial,
    quantile,
    unit,
)
from numlift.random.generators import LOW_HALF, BitGenerator, BitSource, Domain

# No sound generator is rejected this often, and a broken one must not hang the program.
_MOST_ATTEMPTS = 256
_FARTHEST_BOUND = 1e10  # Beyond it, a truncated normal rounds to its bound.
_NARROW = 1e-8  # Within so few of its own scales, a normal density is flat.
_SMALL_RATE, _LARGEST_SMALL_COUNT = 10, 100
_STIRLING = [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360]

_ZERO = filled((), 0, np.float64)


def _drawing(formula: Callable[..., Any], kind: type[Pointwise] = Pointwise) -> Pointwise:
    """``formula(source, ...)`` as a primitive whose first operands are a key and a position."""

    @functools.wraps(formula)
    def composition(
        key: Value,
        position: Value,
        *parameters: Value,
        generator: BitGenerator,
        domain: Domain = Domain.DRAW,
        **options: Any,
    ) -> Any:
        return formula(BitSource(generator, key, position, domain), *parameters, **options)

    return kind(composition)


_drawing_pairs = functools.partial(_drawing, kind=Paired)


def _until_accepted(pending: Any, start: Any, attempt: Callable[[Any], tuple[Any, Any]]) -> Any:
    """The first candidate that is not rejected. ``attempt(number)`` gives both."""

    def step(number: Value, _: Value) -> list[Any]:
        candidate, rejected = attempt(number)
        return [rejected & (number < _MOST_ATTEMPTS - 1), number + 1, candidate]

    return repeat_where(pending, [filled((), 0, np.uint64), start], step)[1]


def _everywhere(source: BitSource) -> Value:
    return filled(source.key.shape, True, bool)


@_drawing
def derived_key(source: BitSource) -> Any:
    return source.block()[0]


@_drawing_pairs
def random_word(source: BitSource) -> Any:
    return source.block()


@_drawing_pairs
def random_uniform(source: BitSource, bits: int) -> Any:
    return [unit(word, bits) for word in source.block()]


@_drawing_pairs
def random_normal(source: BitSource) -> Any:
    return box_muller(*source.block())


@_drawing_pairs
def random_exponential(source: BitSource) -> Any:
    return [-log(unit(word)) for word in source.block()]


@_drawing_pairs
def random_gumbel(source: BitSource) -> Any:
    return [-log(-log(unit(word))) for word in source.block()]


@_drawing
def random_integer(source: BitSource, first: Any, count: Any, excess: Any) -> Any:
    """Lemire's method. A ``count`` of 0 stands for 2**64, and ``excess`` is 2**64 modulo it."""

    def attempt(number: Any) -> tuple[Any, Any]:
        word = source.block(number)[0]
        return np.where(count == 0, word, _high_product(word, count)), word * count < excess

    return first + _until_accepted(_everywhere(source), count, attempt)


def _high_product(a: Any, b: Any) -> Any:
    a_low, a_high, b_low, b_high = a & LOW_HALF, a >> 32, b & LOW_HALF, b >> 32
    middle = a_high * b_low + (a_low * b_low >> 32)
    return a_high * b_high + (middle >> 32) + (a_low * b_high + (middle & LOW_HALF) >> 32)


@Pointwise
def shift_and_scale(x: Any, loc: Any, scale: Any) -> Any:
    return loc + scale * x


shift_and_scale.define_partials(
    lambda x, loc, scale, _: scale,
    lambda x, loc, scale, _: np.ones_like(x),
    lambda x, loc, scale, _: x,
)


@Pointwise
def between(u: Any, low: Any, high: Any) -> Any:
    x = low + abs((high - low) * u)  # With abs between them, XLA cannot fuse the two roundings.
    return np.where(x >= high, low, x)


between.define_partials(None, lambda u, *_: 1 - u, lambda u, *_: u)


@Pointwise
def exact_exp(x: Any) -> Any:
    return exp(x)


@Pointwise
def normal_quantile(u: Any) -> Any:
    return quantile(u)


@Pointwise
def log_tail_beyond(bound: Any) -> Any:
    return log_tail(np.minimum(abs(bound), _FARTHEST_BOUND))


@Pointwise
def truncated_quantile(u: Any, a: Any, b: Any, beyond_a: Any, beyond_b: Any) -> Any:
    """It inverts the smaller tail, relative to that of the nearer bound, so nothing underflows."""
    scale = np.where((a < 0) & (b > 0), 0.0, np.maximum(beyond_a, beyond_b))
    tail_a, tail_b = exp(beyond_a - scale), exp(beyond_b - scale)
    above = (1 - u) * np.where(a < 0, 1 - tail_a, tail_a) + u * tail_b
    below = (1 - u) * tail_a + u * np.where(b > 0, 1 - tail_b, tail_b)
    is_above = (a >= 0) | ((b > 0) & (above < below))
    size = inverse_log_tail(scale + log(np.where(is_above, above, below)))
    is_narrow = (b - a) * (1 + abs(a)) < _NARROW
    x = np.where(is_narrow, a + (b - a) * u, np.where(is_above, size, -size))
    return np.minimum(np.maximum(x, a), b)


def _density_ratio(bound: Any, x: Any) -> Any:
    return np.exp((x - bound) * (x + bound) / 2)


truncated_quantile.define_partials(
    None,
    lambda u, a, b, beyond_a, beyond_b, x: (1 - u) * _density_ratio(a, x),
    lambda u, a, b, beyond_a, beyond_b, x: u * _density_ratio(b, x),
    None,
    None,
)


def _gamma_factors(source: BitSource, a: Any, first_block: int) -> tuple[Any, Any]:
    """Marsaglia and Tsang's draw for a shape from 1 up, and the log of its factor to ``a``."""
    d = np.where(a < 1, a + 1, a) - 1 / 3
    c = 1 / (3 * np.sqrt(d))

    def attempt(number: Any) -> tuple[Any, Any]:
        block = 2 * number + first_block
        y = c * box_muller(*source.block(block + 1))[1]
        square, w = y * y, 1 + y
        # What is left of log(1 + y) after three terms, which cancel if the shape is large.
        series = -(square * square) * polynomial(-y, [1 / k for k in range(4, 12)])
        rest = np.where(abs(y) < 1 / 64, series, log(w) - y * polynomial(y, [1, -1 / 2, 1 / 3]))
        return d * (w * w * w), (w <= 0) | (log(unit(source.block(block + 2)[0])) > 3 * (d * rest))

    boost = only_where(a < 1, lambda: log(unit(source.block(first_block)[0])) / abs(a), _ZERO)
    return _until_accepted(_everywhere(source), d, attempt), boost


@_drawing
def random_gamma(source: BitSource, a: Any) -> Any:
    draw, boost = _gamma_factors(source, a, 0)
    return only_where(a < 1, lambda: draw * exp(boost), draw)


@_drawing
def random_loggamma(source: BitSource, a: Any, first_block: int = 0) -> Any:
    draw, boost = _gamma_factors(source, a, first_block)
    return np.where(draw < np.inf, log(draw), draw) + boost


# These two import late, since ``ops.special`` brings in SciPy, which would slow every first call.
def _loggamma_by_shape(key: Any, position: Any, a: Any, log_x: Any) -> Any:
    from numlift.ops.special.incomplete import log_gamma_quantile_by_shape

    return log_gamma_quantile_by_shape(a, log_x)


def _gamma_by_shape(key: Any, position: Any, a: Any, x: Any) -> Any:
    from numlift.ops.special.partials import strongly

    return strongly(x, _loggamma_by_shape(key, position, a, np.log(x)))


random_gamma.define_partials(None, None, _gamma_by_shape)
random_loggamma.define_partials(None, None, _loggamma_by_shape)


@Pointwise
def logistic(x: Any) -> Any:
    smaller = exp(-abs(x))
    return np.where(x < 0, smaller, 1.0) / (1 + smaller)


logistic.define_partials(lambda x, share: share * logistic(-x))


@_drawing
def random_poisson(source: BitSource, rate: Any) -> Any:
    # The count is the whole part of the rate and an offset, so its last bits are random too.
    whole = np.floor(rate)
    offset = _poisson_offset(source, rate, whole)
    large = cast(whole, np.int64) + cast(offset, np.int64)
    return only_where(rate < _SMALL_RATE, lambda: _small_poisson(source, rate), large)


def _small_poisson(source: BitSource, rate: Any) -> Any:
    """By inversion."""
    u, first = unit(source.block()[0]), exp(-rate)

    def step(k: Any, term: Any, total: Any) -> list[Any]:
        term = term * rate / (k + 1)
        return [(u > total + term) & (k + 1 < _LARGEST_SMALL_COUNT), k + 1, term, total + term]

    pending = (rate < _SMALL_RATE) & (u > first)
    return cast(repeat_where(pending, [_ZERO, first, first], step)[0], np.int64)


def _poisson_offset(source: BitSource, rate: Any, whole: Any) -> Any:
    """Hörmann's transformed rejection, PTRS."""
    b = 0.931 + 2.53 * np.sqrt(rate)
    a, height, fraction = 0.02483 * b - 0.059, 1.1239 + 1.1328 / (b - 3.4), rate - whole

    def attempt(number: Any) -> tuple[Any, Any]:
        u, v = map(unit, source.block(number))
        margin = 0.5 - abs(u - 0.5)
        offset = np.floor(((a + a) / margin + b) * (u - 0.5) + fraction + 0.43)
        hat = v * height / (a / (margin * margin) + b)
        is_above = _exceeds_poisson(hat, whole + offset, offset - fraction, rate)
        return offset, (whole + offset < 0) | is_above

    return _until_accepted(rate >= _SMALL_RATE, whole, attempt)


def _exceeds_poisson(height: Any, k: Any, distance: Any, rate: Any) -> Any:
    """Whether ``height`` is above the probability of ``k``, which is ``distance`` from the rate.

    It moves up to an ``n`` where Stirling's series holds, and takes the deviance from a series
    where its terms would cancel.
    """
    n, distance = k + 8, distance + 8
    height = height * (math.prod([rate] * 8) / math.prod(k + step for step in range(1, 9)))
    s = distance / (n + rate)
    near = distance * s + (n + n) * atanh_excess(s)
    deviance = np.where(abs(s) < 0.17, near, n * log(n / rate) - distance)
    correction = polynomial(1 / (n * n), _STIRLING) / n
    return log(height * np.sqrt(2 * math.pi * n)) > -(deviance + correction)
