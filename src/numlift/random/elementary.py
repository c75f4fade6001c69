"""The samplers' ``log``, ``exp`` and normal quantile, which give the same bits on every engine.

They use only float64 operations that IEEE 754 rounds in one way. They are part of the specified
stream, so no constant and no order of operations here may ever change.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from numlift.ops.primitives import bitcast
from numlift.ops.primitives.pointwise import only_where

_FLOAT, _WORD = np.dtype(np.float64), np.dtype(np.uint64)

_ONE_BITS, _ROOT_HALF_BITS = 0x3FF0000000000000, 0x3FE6A09E667F3BCD
_TWO_TO_52_BITS, _FRACTION = 0x4330000000000000, (1 << 52) - 1

_LOG_2 = 0.6931471805599453
_LOG_2_HIGH, _LOG_2_LOW = 0.693359375, -0.00021219444005469057
_ROOT_TWO_PI = 2.5066282746310007

_ATANH = [1 / (2 * k + 1) for k in range(10)]
_EXP = [1 / math.factorial(k) for k in range(14)]
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(8)]
# (x + 4) exp(x² / 2) P(Z > x) in powers of (x - 4) / (x + 4), from Chebyshev interpolation.
_TAIL = [
    0.7552851304157514, -0.6078966419718921, 0.3871374007422269,
    -0.18652185795965176, 0.06039657489034808, -0.007540188966996623,
    -0.0034796923564507777, 0.0016308184627789688, 0.00013334420755153713,
    -0.00023109498674854845, -1.90766851332022e-06, 3.5144988131603425e-05,
    7.145802592193266e-07, -5.921289422114989e-06, -6.249141680900982e-07,
    1.024236898856469e-06, 2.646845612647445e-07, -1.5916439391786473e-07,
    -7.874694430474036e-08, 1.7419125179396525e-08, 1.6051942514296626e-08,
    -4.1774838521709533e-10, -1.6858481937305675e-09, -1.4936479510433955e-10,
]  # fmt: skip
# Likewise the normal quantile of u over 2u - 1, in powers of -log(4u(1 - u)) - 3 from -3 to 3.
_CENTRE = [
    2.2960351246249893, 0.34171699465347355, -0.00811494865227188,
    -0.001182539609516907, 0.0002758583704556616, -1.798373734939537e-05,
    -2.4720482290488727e-06, 6.363754722792986e-07, -3.350095660299385e-08,
    -7.731741579835613e-09, 1.5709249398042486e-09, -4.445128141466335e-11,
    -2.451280429125391e-11, 3.8197652293615316e-12, 1.0120741433990258e-14,
    -7.544489532412346e-14, 8.781899953988973e-15, 4.6625262696972085e-16,
    -2.1469010509320288e-16, 1.1702840919097793e-17, 2.1739209520704286e-18,
    -2.4991136851659917e-19,
]  # fmt: skip
# Abramowitz and Stegun's 26.2.23, which is within 0.00045 of the normal quantile.
_GUESS_ABOVE, _GUESS_BELOW = [2.515517, 0.802853, 0.010328], [1.0, 1.432788, 0.189269, 0.001308]


def polynomial(x: Any, coefficients: Sequence[Any]) -> Any:
    """By Estrin's scheme, whose steps overlap. The constant term comes first."""
    terms = list(coefficients)
    while True:
        pairs = (terms[k : k + 2] for k in range(0, len(terms), 2))
        terms = [low + high[0] * x if high else low for low, *high in pairs]
        if len(terms) == 1:
            return terms[0]
        x = x * x


def unit(word: Any, bits: int = 52) -> Any:
    """A word's top ``bits`` as a float in (0, 1): the midpoint of one of ``2**bits`` intervals."""
    fraction = word >> 12 if bits == 52 else word >> (64 - bits) << (52 - bits)
    return bitcast(fraction | _ONE_BITS, dtype=_FLOAT) - (1 - 0.5 ** (bits + 1))


def log(x: Any) -> Any:
    """The logarithm of a number that is positive, finite and not subnormal."""
    shifted = bitcast(x, dtype=_WORD) + (_ONE_BITS - _ROOT_HALF_BITS)
    exponent = bitcast(shifted >> 52 | _TWO_TO_52_BITS, dtype=_FLOAT) - (2.0**52 + 1023)
    mantissa = bitcast((shifted & _FRACTION) + _ROOT_HALF_BITS, dtype=_FLOAT)
    s = (mantissa - 1) / (mantissa + 1)
    return exponent * _LOG_2 + (s + s) * polynomial(s * s, _ATANH)


def atanh_excess(s: Any) -> Any:
    """``atanh(s) - s``, for ``abs(s)`` up to 0.17."""
    return s * (s * s) * polynomial(s * s, _ATANH[1:])


def exp(x: Any) -> Any:
    x = np.where(x < -750, -750.0, np.where(x > 750, 750.0, x))
    k = np.floor(x * (1 / _LOG_2) + 0.5)
    half = np.floor(k * 0.5)  # Two factors, since 2**k itself may be out of range.
    reduced = polynomial(x - k * _LOG_2_HIGH - k * _LOG_2_LOW, _EXP)
    return reduced * _power_of_two(half) * _power_of_two(k - half)


def _power_of_two(k: Any) -> Any:
    return bitcast(bitcast(k + (2.0**52 + 1023), dtype=_WORD) << 52, dtype=_FLOAT)


def box_muller(first: Any, second: Any) -> tuple[Any, Any]:
    """Two normals from two words. A doubled angle covers half the circle, and a sign the rest."""
    size = np.sqrt(-2 * log(unit(first)))
    radius = bitcast(bitcast(size, dtype=_WORD) | second << 63, dtype=_FLOAT)
    angle = (unit(second) - 0.5) * (math.pi / 2)
    sine = angle * polynomial(angle * angle, _SINE)
    square = sine * sine
    return radius * (1 - (square + square)), radius * ((sine + sine) * np.sqrt(1 - square))


def _scaled_tail(x: Any) -> Any:
    inverse = 1 / (x + 4)
    return polynomial((x - 4) * inverse, _TAIL) * inverse


def log_tail(x: Any) -> Any:
    """``log P(Z > x)`` for a standard normal, from ``x`` = 0 to 1e150."""
    return log(_scaled_tail(x)) - 0.5 * (x * x)


def inverse_log_tail(y: Any) -> Any:
    """The inverse of ``log_tail``: a guess, and one step that leaves a fourth-order error."""
    t = np.sqrt(-2 * y)
    x = t - polynomial(t, _GUESS_ABOVE) / polynomial(t, _GUESS_BELOW)
    scaled = _scaled_tail(x)
    mills = scaled * _ROOT_TWO_PI
    step, hazard = (log(scaled) - 0.5 * (x * x) - y) * mills, 1 / mills
    gap = hazard - x
    cubic = (gap * (gap + gap - hazard) + 1) * (1 / 6)
    return x + step * (1 + step * (step * cubic - 0.5 * gap))


def quantile(u: Any) -> Any:
    """The standard normal quantile. Only one ``u`` in 800 takes the slow path for the tails."""
    t = -log(4 * (u * (1 - u))) - 3

    def in_tail() -> Any:
        size = inverse_log_tail(log(np.minimum(u, 1 - u)))
        return np.where(u < 0.5, -size, size)

    return only_where(t > 3, in_tail, (u + u - 1) * polynomial(t, _CENTRE))
