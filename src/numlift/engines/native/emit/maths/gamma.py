"""The logarithm of the gamma function and its first two derivatives, in float64.

Below 8 each is a rational function of t, where 1 + t is x, or x + 1 if x is below 1. Above, it is
an asymptotic series. Negative arguments are rare, and are reflected out of line.
"""

from __future__ import annotations

import math

from numlift.engines.native.emit.maths import coefficients as c
from numlift.engines.native.emit.maths.arithmetic import rint
from numlift.engines.native.emit.maths.floats import at_most, multiply_add, polynomial
from numlift.engines.native.emit.maths.logarithm import log
from numlift.engines.native.emit.maths.rare import patch
from numlift.engines.native.emit.maths.trigonometric import sin, tan
from numlift.engines.native.llvm.text import Register

_LARGE = 8
_RECIPROCAL_OVERFLOWS = 2.0**-1024  # Up to here, SciPy's gammaln is infinite.


def _is_negative(x: Register) -> Register:
    return x < 0


def _angle(x: Register) -> Register:
    """pi x, less a multiple of pi: exactly zero at a pole."""
    return math.pi * (x - rint(x))


def _positive_gammaln(x: Register) -> Register:
    logarithm, is_small, is_moderate = log(x), x < 1, x < _LARGE
    t = is_small.select(x, x - 1)
    numerator = is_moderate.select(t * (t - 1) * polynomial(t, c.GAMMALN_P), 1)
    quotient = numerator / is_moderate.select(polynomial(t, c.GAMMALN_Q), x)
    constant = math.log(2 * math.pi) / 2 - 0.5
    series = multiply_add(quotient, polynomial(quotient * quotient, c.STIRLING), constant)
    stirling = multiply_add(x - 0.5, logarithm - 1, series)
    return is_moderate.select(quotient - is_small.select(logarithm, 0), stirling) + 0.0


def gammaln(x: Register) -> Register:
    def reflected(x: Register) -> Register:
        sine = abs(sin(_angle(x))) * (1 / math.pi)
        finite = -log(sine * -x) - _positive_gammaln(-x)
        # Beside zero the product would underflow.
        beside_zero = (abs(x) <= _RECIPROCAL_OVERFLOWS).select(math.inf, -log(-x))
        return (x > -(2.0**-60)).select(beside_zero, _at_poles(x, sine, finite))

    def is_unusual(x: Register) -> Register:
        return x <= _RECIPROCAL_OVERFLOWS

    return patch("gammaln", _positive_gammaln(abs(x)), is_unusual, reflected, x)


def _at_poles(x: Register, sine: Register, elsewhere: Register) -> Register:
    """Infinity at a negative integer. As in SciPy, minus infinity stays as it is."""
    return x.equals(-math.inf).select(x, sine.equals(0).select(math.inf, elsewhere))


def _positive_digamma(x: Register) -> Register:
    inverse, is_small = 1 / x, x < 1
    t, square = is_small.select(x, x - 1), inverse * inverse
    from_root = t - c.DIGAMMA_ROOT[0] - c.DIGAMMA_ROOT[1]
    moderate = from_root * polynomial(t, c.DIGAMMA_P) / polynomial(t, c.DIGAMMA_Q)
    series = multiply_add(square, polynomial(square, c.DIGAMMA_TAIL), inverse * -0.5)
    return (x < _LARGE).select(moderate - is_small.select(inverse, 0), log(abs(x)) + series)


def digamma(x: Register) -> Register:
    def reflected(x: Register) -> Register:
        angle = _angle(x)
        cotangent = (x > -(2.0**-60)).select(1 / x, math.pi / tan(angle))
        return angle.equals(0).select(math.nan, _positive_digamma(1 - x) - cotangent)

    return patch("digamma", _positive_digamma(x), _is_negative, reflected, x)


def _positive_trigamma(x: Register) -> Register:
    inverse, is_small, huge = 1 / x, x < 1, 2.0**60
    t = at_most(is_small.select(x, x - 1), huge)
    shifted = polynomial(t, c.TRIGAMMA_P) / polynomial(t, c.TRIGAMMA_Q)
    return (x > huge).select(inverse, shifted + is_small.select(inverse * inverse, 0))


def trigamma(x: Register) -> Register:
    def reflected(x: Register) -> Register:
        cosecant = math.pi / sin(_angle(x))
        return x.equals(-math.inf).select(math.inf, cosecant * cosecant - _positive_trigamma(1 - x))

    return patch("trigamma", _positive_trigamma(x), _is_negative, reflected, x)
