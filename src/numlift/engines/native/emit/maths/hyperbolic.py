"""The hyperbolic functions and their inverses."""

from __future__ import annotations

import math

from numlift.engines.native.emit.maths.exponential import exp, expm1_parts
from numlift.engines.native.emit.maths.floats import Pair, at_most, copysign, multiply_add
from numlift.engines.native.emit.maths.logarithm import log1p
from numlift.engines.native.emit.maths.rare import patch, patch_with_libm
from numlift.engines.native.llvm.text import Register

# Beyond this x**2 + 1 rounds to x**2, and arcsinh and arccosh are log(2 x).
_HUGE = 2.0**28


def _overflows_exp(x: Register) -> Register:
    """That happens a little before sinh and cosh overflow."""
    return abs(x) > 709


def sinh_and_cosh(x: Register) -> Pair:
    """Both, where ``exp`` does not overflow."""
    size = abs(x)
    linear, rest = expm1_parts(size)
    grown = linear + rest
    # With e = exp(x) - 1, 2 sinh(x) is e + e / (e + 1), or 2 e - e**2 / (e + 1).
    ratio = grown / (grown + 1)
    near_zero = linear + multiply_add(grown * -0.5, ratio, rest)
    result = (size < 1).select(near_zero, (linear + (rest + ratio)) * 0.5)
    return copysign(result, x), multiply_add(grown * 0.5, ratio, 1)


def sinh(x: Register) -> Register:
    return patch_with_libm("sinh", sinh_and_cosh(x)[0], _overflows_exp, x)


def cosh(x: Register) -> Register:
    grown = exp(abs(x))
    result = multiply_add(grown, 0.5, 0.5 / grown)
    return patch_with_libm("cosh", result, _overflows_exp, x)


def tanh(x: Register) -> Register:
    linear, rest = expm1_parts(at_most(abs(x), 20) * 2)
    grown = linear + rest
    inverse = 1 / (grown + 2)
    ratio = grown * inverse
    # A Newton step removes the roundings above.
    gap = 1 - ratio
    miss = multiply_add(rest, gap, multiply_add(linear, gap, ratio * -2))
    return copysign(multiply_add(miss, inverse, ratio), x)


def tanh_slope(x: Register, value: Register) -> Register:
    """1 - tanh(x)**2, from the value unless that is so near 1 that eight bits would cancel."""

    def far_out(x: Register) -> Register:
        decay = exp(abs(x) * -2)
        return decay * 4 / ((decay + 1) * (decay + 1))

    return patch("tanh_slope", (1 - value) * (value + 1), lambda x: abs(x) > 3, far_out, x)


def _log1p_or_log_twice(argument: Register, size: Register) -> Register:
    huge = size > _HUGE
    return log1p(huge.select(size - 1, argument)) + huge.select(size.like(math.log(2)), 0)


def arcsinh(x: Register) -> Register:
    size, square = abs(x), x * x
    argument = size + square / ((square + 1).intrinsic("sqrt") + 1)
    return copysign(_log1p_or_log_twice(argument, size), x)


def arccosh(x: Register) -> Register:
    excess = (x < 1).select(math.nan, x - 1)
    argument = excess + multiply_add(excess, excess, excess + excess).intrinsic("sqrt")
    return _log1p_or_log_twice(argument, x)


def arctanh(x: Register) -> Register:
    size = abs(x)
    twice = size + size
    small = size < 0.5
    # For a small x, the leading term of 2 x / (1 - x) is kept clear of the division's rounding.
    quotient = small.select(twice * size, twice) / (1 - size)
    return copysign(log1p(small.select(twice, 0) + quotient) * 0.5, x)
