"""Powers and roots."""

from __future__ import annotations

import math

from numlift.engines.native.emit.maths.arithmetic import rint
from numlift.engines.native.emit.maths.coefficients import CBRT
from numlift.engines.native.emit.maths.exponential import exp, exp_extended
from numlift.engines.native.emit.maths.floats import (
    copysign,
    format_of,
    from_bits,
    is_double,
    is_finite,
    is_nan,
    multiply_add,
    polynomial,
    residual,
    sign_bit,
    through_double,
    to_bits,
    two_product,
)
from numlift.engines.native.emit.maths.logarithm import log, log_extended
from numlift.engines.native.emit.maths.rare import patch, patch_with_libm
from numlift.engines.native.llvm.text import F64, Register

# Less a third of the bits of x, these are the bits of x**(-1/3) to within 3.5%.
_INVERSE_CBRT_BITS = 0x553EF0FF << 32


def _special_power(x: Register, y: Register, magnitude: Register) -> Register:
    """C's rules for a negative base, and for where y * log(abs(x)) is NaN."""
    whole, half = rint(y).equals(y), y * 0.5
    odd = whole & rint(half).differs(half)
    result = odd.select(copysign(magnitude, x), magnitude)
    result = ((x < 0) & is_finite(x) & ~whole).select(math.nan, result)
    is_one = y.equals(0) | x.equals(1) | (x.equals(-1) & abs(y).equals(math.inf))
    return is_one.select(1, result)


def _signed_power(x: Register, y: Register, magnitude: Register) -> Register:
    def is_special(x: Register, _: Register, magnitude: Register) -> Register:
        return sign_bit(x) | is_nan(magnitude)

    return patch("power", magnitude, is_special, _special_power, x, y, magnitude)


def power_from_log(x: Register, y: Register, high: Register, low: Register) -> Register:
    """x**y in float64, given ``log_extended(x)``."""
    product, error = two_product(y, high)
    return _signed_power(x, y, exp_extended(product, multiply_add(y, low, error)))


def power_below(x: Register, y: Register, above: Register) -> Register:
    """x**y, given x**(y + 1), which serves unless it has lost bits to the ends of the range."""

    def is_extreme(x: Register, y: Register, above: Register) -> Register:
        return ~((abs(above) >= format_of(x).smallest_normal) & is_finite(above))

    def afresh(x: Register, y: Register, above: Register) -> Register:
        # Zeros are too common in data to pay for a logarithm.
        def is_other(x: Register, y: Register, above: Register) -> Register:
            return is_extreme(x, y, above) & (to_bits(x).differs(0) | is_nan(y))

        at_zero = (y > 0).select(0, (y < 0).select(math.inf, x.like(1)))
        return patch("power_afresh", at_zero, is_other, lambda x, y, _: power(x, y), x, y, above)

    return patch("power_below", above / x, is_extreme, afresh, x, y, above)


@through_double
def _single_power(x: Register, y: Register) -> Register:
    return _signed_power(x, y, exp(y * log(abs(x))))


def power(x: Register, y: Register) -> Register:
    return power_from_log(x, y, *log_extended(x)) if is_double(x) else _single_power(x, y)


def constant_power(x: Register, exponent: float) -> Register:
    """A float to a small multiple of one half, by products that carry their rounding errors."""
    base, base_error = x.cast("fpext", F64), None
    if exponent % 1:
        square = base.equals(-math.inf).select(math.inf, base + 0.0)  # Neither sign survives.
        base, exponent = square.intrinsic("sqrt"), 2 * exponent
        miss = (square < 2.0**-960).select(0, residual(square, base, base))  # It would underflow.
        base_error = miss * (1 / base) * 0.5
    if exponent < 0:
        divisor, base = base, 1 / base
        shortfall = residual(base.like(1), base, divisor)
        base_error = (shortfall if base_error is None else shortfall - base_error * base) * base
    high, low = base, base.like(0) if base_error is None else base_error
    for bit in f"{abs(int(exponent)):b}"[1:]:
        square, error = two_product(high, high)
        high, low = square, multiply_add(high + high, low, error)
        if bit == "1":
            product, error = two_product(high, base)
            if base_error is not None:
                error = multiply_add(high, base_error, error)
            high, low = product, multiply_add(low, base, error)
    # The error term is meaningless beside an infinity, and would lose the sign of a zero.
    return (abs(low) < abs(high)).select(high + low, high).cast("fptrunc", x.type)


def _moderate_cbrt(size: Register) -> Register:
    guess = from_bits(_INVERSE_CBRT_BITS - to_bits(size).binary("lshr", 32) * (2**32 // 3))
    guess_squared = guess * guess
    miss = multiply_add(-(size * guess), guess_squared, 1)
    inverse_square = guess_squared * polynomial(miss, CBRT)
    root = size * inverse_square
    # One Newton step on an exact residual doubles the 30 bits.
    square, error = two_product(root, root)
    shortfall = multiply_add(-root, error, residual(size, root, square))
    return multiply_add(shortfall, inverse_square * (1 / 3), root)


def _extreme_cbrt(size: Register) -> Register:
    scale = (size < 1).select(size.like(2.0**100), 2.0**-100)
    return is_finite(size).select(_moderate_cbrt(size * (scale * scale * scale)) / scale, size)


def cbrt(x: Register) -> Register:
    def is_extreme(size: Register) -> Register:
        return (size > 2.0**1000) | ((size < 2.0**-960) & (size > 0))

    size = abs(x)
    return copysign(patch("cbrt", _moderate_cbrt(size), is_extreme, _extreme_cbrt, size), x)


def hypot(x: Register, y: Register) -> Register:
    def is_extreme(x: Register, y: Register) -> Register:
        size = abs(x) + abs(y)
        return ~(size < 2.0**500) | ((size < 2.0**-480) & (size > 0))

    return patch_with_libm("hypot", (x * x + y * y).intrinsic("sqrt"), is_extreme, x, y)
