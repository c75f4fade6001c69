"""Logarithms. Each writes x as 2**k (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).

With s = f / (2 + f), log(1 + f) is log((1 + s) / (1 - s)), an odd series that converges quickly.
"""

from __future__ import annotations

import math

from numlift.engines.native.emit.maths import avx512, coefficients
from numlift.engines.native.emit.maths.exponential import exp, exp2
from numlift.engines.native.emit.maths.floats import (
    Pair,
    copysign,
    format_of,
    from_bits,
    is_double,
    is_finite,
    multiply_add,
    polynomial,
    residual,
    to_bits,
    two_product,
    two_sum,
)
from numlift.engines.native.llvm.text import Operand, Register


def _decompose_normal(x: Register) -> Pair:
    """k and 1 + f for a positive normal number; finite nonsense for any other."""
    width, bias = format_of(x)
    root_half = (bias - 1 << width) + int((math.sqrt(2) - 1) * 2**width)
    shifted = to_bits(x) + ((bias << width) - root_half)
    # AVX2 cannot convert 64-bit integers, so the exponent goes into the fraction of 2**width.
    k = from_bits(shifted.binary("lshr", width) | (bias + width << width)) - (2.0**width + bias)
    return k, from_bits((shifted & (1 << width) - 1) + root_half)


def _limiting_log(x: Register) -> Register:
    """The logarithm of zero, a negative number, infinity or NaN."""
    return x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))


def _decompose(x: Register) -> Pair:
    """k and 1 + f. Where the logarithm is infinite or NaN, so is k, unless 1 + f is NaN."""
    if avx512.is_available(x):
        whole, leading = avx512.exponent(x), avx512.mantissa(x)
        halve = leading > math.sqrt(2)
        return halve.select(whole + 1, whole), halve.select(leading * 0.5, leading)
    function, width = x.function, format_of(x).fraction_bits
    k, mantissa = (function.variable(x.type, part) for part in _decompose_normal(x))
    # One more in the exponent wraps infinity and NaN round, to beside the negative numbers.
    abnormal = to_bits(x) + (1 << width) < 2 << width
    with function.when(abnormal.any(), rare=True):
        scaled = x * 2.0**width
        scaled_k, scaled_mantissa = _decompose_normal(scaled)
        subnormal = (scaled > 0) & (scaled < 1)
        k.set(abnormal.select(subnormal.select(scaled_k - width, _limiting_log(x)), k.get()))
        mantissa.set(abnormal.select(scaled_mantissa, mantissa.get()))
    return k.get(), mantissa.get()


def _add_curvature(f: Register, addend: Operand) -> Register:
    """log(1 + f) - f + addend."""
    s = f / (f + 2)
    square = s * s
    series = polynomial(square, coefficients.LOG if is_double(f) else coefficients.LOG_SINGLE)
    return multiply_add(s, multiply_add(square, series, -f), addend)


def _natural(k: Register, f: Register) -> Register:
    ln2_head, ln2_tail = coefficients.LN2 if is_double(f) else coefficients.LN2_SINGLE
    return multiply_add(k, ln2_head, f + _add_curvature(f, k * ln2_tail))


def _rebased(f: Register, log_e: tuple[float, float], addend: Operand) -> Register:
    """log(1 + f) * log_e + addend."""
    head, tail = log_e
    small = multiply_add(_add_curvature(f, -0.0), head, multiply_add(f, tail, addend))
    return multiply_add(f, head, small)


def log(x: Register) -> Register:
    k, mantissa = _decompose(x)
    return _natural(k, mantissa - 1)


def log2(x: Register) -> Register:
    k, mantissa = _decompose(x)
    return k + _rebased(mantissa - 1, coefficients.LOG2_E, -0.0)


def log10(x: Register) -> Register:
    k, mantissa = _decompose(x)
    head, tail = coefficients.LOG10_2
    rest = _rebased(mantissa - 1, coefficients.LOG10_E, k * tail)
    return multiply_add(k, head, rest)


def log1p(x: Register) -> Register:
    rounded = x + 1
    k, mantissa = _decompose_normal(rounded)
    exponent = to_bits(rounded) - to_bits(mantissa)
    # f comes from x itself, since 1 + x has lost bits. Unlike 2**-k, 4 * 2**-k is always normal.
    scale = from_bits(to_bits(x.like(4)) - exponent)
    f = from_bits(to_bits(x) - exponent) + multiply_add(scale, 0.25, -1)
    finite = (x > -1) & (x < math.inf)
    return finite.select(copysign(_natural(k, f), x), _limiting_log(rounded))


def log_extended(x: Register) -> Pair:
    """log(abs(x)) to about 64 bits, as a rounded float64 and the remainder."""
    k, mantissa = _decompose(abs(x))
    f, inverse = mantissa - 1, 1 / (mantissa + 1)
    s = f * inverse
    twice = s + s
    s_error = residual(f - twice, s, f) * inverse

    # The term s**3 (2/3 + s**2 P) is 1% of the whole, so it too needs more than 53 bits.
    square, square_error = two_product(s, s)
    cube, cube_error = two_product(square, s)
    cube_error = multiply_add(square_error, s, cube_error)
    series = square * polynomial(square, coefficients.LOG_EXTENDED)
    factor, factor_error = two_sum(x.like(coefficients.TWO_THIRDS[0]), series)
    term, low = two_product(cube, factor)
    low = multiply_add(cube, factor_error + coefficients.TWO_THIRDS[1], low)
    slope = multiply_add(square, multiply_add(square, 2, 2), 2)
    low += multiply_add(cube_error, factor, multiply_add(s_error, slope, k * coefficients.LN2[1]))

    linear, linear_error = two_sum(k * coefficients.LN2[0], twice)
    high, high_error = two_sum(linear, term)
    high, low = two_sum(high, linear_error + high_error + low)
    return is_finite(k).select(high, k), low


def logaddexp(x: Register, y: Register) -> Register:
    total = (x > y).select(x, y) + _log1p_of_share(exp(-abs(x - y)))
    return x.equals(y).select(x + math.log(2), total)


def logaddexp2(x: Register, y: Register) -> Register:
    excess = _log1p_of_share(exp2(-abs(x - y)))
    total = multiply_add(excess, coefficients.LOG2_E[0], (x > y).select(x, y))
    return x.equals(y).select(x + 1, total)


def _log1p_of_share(x: Register) -> Register:
    """log(1 + x) for x between 0 and 1, or NaN."""
    halve = x > math.sqrt(2) - 1
    return _natural(halve.select(x.like(1), 0), halve.select(multiply_add(x, 0.5, -0.5), x))
