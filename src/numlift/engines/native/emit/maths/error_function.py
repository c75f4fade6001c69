"""The error function and the normal distribution, in float64.

A tail is a Gaussian times ``erfcx``, which one rational function gives on the whole half-line.
"""

from __future__ import annotations

import math

from numlift.engines.native.emit.maths import coefficients as c
from numlift.engines.native.emit.maths.exponential import exp_extended
from numlift.engines.native.emit.maths.floats import (
    at_most,
    copysign,
    multiply_add,
    polynomial,
    two_product,
)
from numlift.engines.native.emit.maths.logarithm import log, log1p
from numlift.engines.native.emit.maths.rare import patch
from numlift.engines.native.llvm.text import Register

# From here on erfcx(x) is 1 / (sqrt(pi) x), and the polynomials would soon overflow.
_ASYMPTOTIC = 2.0**60
_ROOT_HALF = math.sqrt(0.5)
# Beyond these SciPy gives zero, where the true tails are subnormal.
_ERFC_VANISHES, _NDTR_VANISHES = 26.641747557046326, 37.67712072049518


def _scaled_tail(size: Register) -> Register:
    """erfcx of a size up to ``_ASYMPTOTIC``, and of that limit beyond it."""
    size = at_most(size, _ASYMPTOTIC)
    return polynomial(size, c.ERFCX_P) / polynomial(size, c.ERFCX_Q)


def _gaussian(x: Register, factor: float) -> Register:
    """exp(factor * x**2), for a factor that is a power of two, without rounding the square."""
    return exp_extended(*two_product(x, x * factor))


def erfcx(x: Register) -> Register:
    def is_unusual(x: Register) -> Register:
        return (x < 0) | (x > _ASYMPTOTIC)

    def general(x: Register) -> Register:
        reflected = 2 * _gaussian(x, 1) - _scaled_tail(abs(x))
        return (x < 0).select(reflected, (1 / math.sqrt(math.pi)) / x)

    return patch("erfcx", _scaled_tail(abs(x)), is_unusual, general, x)


def _tail(size: Register) -> Register:
    return _gaussian(size, -1) * _scaled_tail(size)


def erfc(x: Register) -> Register:
    tail = (x > _ERFC_VANISHES).select(0, _tail(abs(x)))
    return (x < 0).select(2 - tail, tail)


def erf(x: Register) -> Register:
    central = multiply_add(x, polynomial(x * x, c.ERF), x)
    return (abs(x) < 1).select(central, copysign(1 - _tail(abs(x)), x))


def _half_scaled_tail(x: Register) -> Register:
    return 0.5 * _scaled_tail(abs(x) * _ROOT_HALF)


def ndtr(x: Register) -> Register:
    tail = (x < -_NDTR_VANISHES).select(0, _gaussian(x, -0.5) * _half_scaled_tail(x))
    return (x < 0).select(tail, 1 - tail)


def log_ndtr(x: Register) -> Register:
    scaled, is_left = _half_scaled_tail(x), x < 0
    # One log1p serves both sides. On the left, the square swamps what ``scaled - 1`` loses.
    tail = (x > _NDTR_VANISHES).select(0, _gaussian(x, -0.5) * scaled)
    shortfall = is_left.select(at_most(1 - scaled, 1 - 2.0**-53), tail)
    logarithm = log1p(-shortfall)
    return is_left.select(multiply_add(x, x * -0.5, logarithm), logarithm)


def ndtri(p: Register) -> Register:
    offset, rest = p - 0.5, 1 - p
    smaller = (p < 0.5).select(p, rest)
    central, distance = p * rest, (-log(smaller)).intrinsic("sqrt") - 1.5
    is_central = smaller > 0.08
    numerator = is_central.select(
        offset * polynomial(central, c.NDTRI_CENTRE_P), polynomial(distance, c.NDTRI_TAIL_P)
    )
    denominator = is_central.select(
        polynomial(central, c.NDTRI_CENTRE_Q), polynomial(distance, c.NDTRI_TAIL_Q)
    )
    return copysign(smaller.equals(0).select(math.inf, numerator / denominator), offset)
