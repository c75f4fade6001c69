"""The operations on Python's numbers that round once, where NumPy's ufuncs would round twice."""

from __future__ import annotations

from typing import Any

import numpy as np

from numlift.ir.value import Value, call, filled
from numlift.ops.primitives.elementwise import convert, select
from numlift.ops.primitives.pointwise import Pointwise, only_where, repeat_where
from numlift.ops.primitives.shorthand import Values

EXACT_INTEGERS = 2**53  # Up to this size, float64 holds every integer.

_FLOAT, _UNSIGNED = np.dtype(np.float64), np.dtype(np.uint64)
_SPLITTER = 2.0**27 + 1
# Beyond this many binary places, the smaller of a product and an addend can only break a tie.
_WIDEST_GAP = 220


@Pointwise
def integer_quotient(a: Value, b: Value) -> Value:
    """``a / b`` of two int64, correctly rounded to float64."""
    x, y = convert(a, dtype=_FLOAT), convert(b, dtype=_FLOAT)
    is_inexact = (call(np.maximum, abs(x), abs(y)) >= EXACT_INTEGERS) & (a != 0) & (b != 0)

    def shifted(quotient: Value, rest: Value, divisor: Value, scale: Value) -> Values:
        """One step of long division."""
        fits = rest + rest >= divisor
        quotient = quotient + quotient + convert(fits, dtype=_UNSIGNED)
        rest = select(fits, rest + rest - divisor, rest + rest)
        return [quotient < 4 * EXACT_INTEGERS, quotient, rest, divisor, scale * 0.5]

    def divided() -> Value:
        dividend, divisor = (convert(abs(n), dtype=_UNSIGNED) for n in (a, b))
        divisor = call(np.maximum, divisor, 1)
        start = [dividend // divisor, dividend % divisor, divisor, filled((), 1, _FLOAT)]
        is_short = is_inexact & (start[0] < 4 * EXACT_INTEGERS)
        quotient, rest, _, scale = repeat_where(is_short, start, shifted)
        sticky = quotient | convert(rest != 0, dtype=_UNSIGNED)
        return call(np.copysign, convert(sticky, dtype=_FLOAT) * scale, x / y)

    return only_where(is_inexact, divided, x / y)


integer_quotient.define_partials(None, None)


def _two_sum(a: Value, b: Value) -> tuple[Value, Value]:
    """The rounded sum, and its error."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _frexp(x: Any) -> tuple[Value, Value]:
    mantissa, exponent = np.frexp(x)
    return mantissa, exponent


def _halves(x: Value) -> tuple[Value, Value]:
    """Two numbers of 26 bits whose sum is ``x``."""
    high = x * _SPLITTER - (x * _SPLITTER - x)
    return high, x - high


@Pointwise
def fused_multiply_add(a: Value, b: Value, c: Value) -> Value:
    """``a * b + c`` of three float64, rounded once, by sums and products that lose nothing."""
    (x, first), (y, second), (z, third) = map(_frexp, (a, b, c))
    exponent = first + second
    gap = third - exponent
    z = call(np.ldexp, z, call(np.minimum, call(np.maximum, gap, -_WIDEST_GAP), _WIDEST_GAP))
    (x_high, x_low), (y_high, y_low) = _halves(x), _halves(y)
    error = ((x_high * y_high - x * y) + x_high * y_low + x_low * y_high) + x_low * y_low
    head, tail = _two_sum(z, x * y)
    tail, lost = _two_sum(tail, error)
    # Rounding the tail to an odd number keeps it from faking a tie.
    is_even = call(np.fmod, _frexp(tail)[0] * 2.0**53, 2) == 0
    odd = call(np.nextafter, tail, call(np.copysign, np.inf, lost))
    scaled, lost = _two_sum(head, select(is_even & (lost != 0), odd, tail))
    result = call(np.ldexp, scaled, exponent)
    # A subnormal result has been rounded again, which goes wrong only at a tie.
    excess = scaled - call(np.ldexp, result, -exponent)
    is_tie = abs(excess) == call(np.ldexp, 1.0, -1075 - exponent)
    is_wrong = is_tie & (excess != 0) & (lost != 0) & ((excess > 0) == (lost > 0))
    result = select(is_wrong, result + call(np.copysign, 5e-324, excess), result)
    result = select((c != 0) & (gap >= _WIDEST_GAP), c, result)
    is_ordinary = call(np.isfinite, a) & call(np.isfinite, b) & (a != 0) & (b != 0)
    return select(is_ordinary, select(call(np.isfinite, c), result, c), a * b + c)


fused_multiply_add.define_partials(
    lambda a, b, c, result: b,
    lambda a, b, c, result: a,
    lambda a, b, c, result: filled(c.shape, 1, c.dtype),
)
