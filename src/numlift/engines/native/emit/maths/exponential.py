"""Exponentials. Each writes x as k log(2) + r with a small r, and scales exp(r) by 2**k.

None of them branches: very negative arguments are too common for a slow path. AVX-512 holds a table
of 2**k for sixteenths in its registers, which halves the polynomial.
"""

from __future__ import annotations

import math

from numlift._records import NamedTuple
from numlift.engines.native.emit.maths import avx512
from numlift.engines.native.emit.maths.coefficients import (
    EXP,
    EXP_NEAR,
    EXP_NEAR_SINGLE,
    EXP_SINGLE,
    LN2,
    LN2_SINGLE,
    LOG2_E,
    ROOTS_OF_TWO,
    ROOTS_OF_TWO_ERROR,
)
from numlift.engines.native.emit.maths.floats import (
    Pair,
    at_least,
    at_most,
    format_of,
    from_bits,
    is_double,
    multiply_add,
    polynomial,
    to_bits,
    two_sum,
)
from numlift.engines.native.llvm.text import Operand, Register


class _Exponent(NamedTuple):
    """An integer k, as a float and as k + 2 * bias in the low bits of an integer."""

    value: Register
    bits: Register

    @classmethod
    def nearest(cls, x: Register, factor: float) -> _Exponent:
        format = format_of(x)
        rounder = format.rounder + 2 * format.bias
        shifted = multiply_add(x, factor, rounder)
        return cls(shifted - rounder, to_bits(shifted))

    def power_of_two(self, offset: int = 0) -> Register:
        """2**(k + offset), which must be a normal number."""
        format = format_of(self.value)
        return from_bits((self.bits + (offset - format.bias)) << format.fraction_bits)

    def scale(self, head: Operand, tail: Register) -> Register:
        """(head + tail) * 2**k, in two halves, so that it overflows and underflows as it should."""
        shift = format_of(tail).fraction_bits
        half = self.bits.binary("lshr", 1) << shift
        first, second = from_bits(half), from_bits((self.bits << shift) - half)
        return multiply_add(tail, first, first * head) * second


def _clamp(x: Register, unit: float) -> Register:
    """Keep k = x / unit within what ``scale`` takes.

    At the lower limit its factors are exactly zero, which is faster than an underflow.
    """
    limit = 2 * format_of(x).bias * unit
    return at_most(at_least(x, -limit), limit)


def _reduce(x: Register) -> tuple[_Exponent, Register, float]:
    """k, head and tail such that r = head + k * tail, where the head is exact."""
    ln2_head, ln2_tail = LN2 if is_double(x) else LN2_SINGLE
    k = _Exponent.nearest(x, LOG2_E[0])
    return k, multiply_add(k.value, -ln2_head, x), -ln2_tail


def _add_curvature(r: Register, addend: Register) -> Register:
    """exp(r) - 1 - r + addend."""
    return multiply_add(r * r, polynomial(r, EXP if is_double(r) else EXP_SINGLE), addend)


def _by_table(x: Register, low: Register | None = None, is_natural: bool = True) -> Register:
    """exp(x + low), or 2**x."""
    format, element = format_of(x), x.type.times(1)
    unit, rounder = math.log(2) if is_natural else 1, format.rounder / avx512.TABLE_SIZE
    is_kept = x.compare("uge", -(format.bias + format.fraction_bits + 1) * unit)
    clamped = at_most(x, 2 * format.bias * unit)
    shifted = multiply_add(clamped, 1 / unit, rounder)
    k, step = shifted - rounder, to_bits(shifted)
    if is_natural:
        ln2_head, ln2_tail = LN2 if is_double(x) else LN2_SINGLE
        r = multiply_add(k, -ln2_tail, multiply_add(k, -ln2_head, clamped))
    else:
        r = (clamped - k) * math.log(2)
    if low is not None:
        r += clamped.equals(x).select(low, 0) + avx512.look_up(ROOTS_OF_TWO_ERROR, step, element)
    growth = multiply_add(r * r, polynomial(r, EXP_NEAR if is_double(x) else EXP_NEAR_SINGLE), r)
    root = avx512.look_up(ROOTS_OF_TWO, step, element)
    return avx512.scale(multiply_add(root, growth, root), k, is_kept)


def exp(x: Register) -> Register:
    if avx512.is_available(x):
        return _by_table(x)
    k, head, tail = _reduce(_clamp(x, math.log(2)))
    r = multiply_add(k.value, tail, head)
    return k.scale(1, _add_curvature(r, r))


def exp2(x: Register) -> Register:
    if avx512.is_available(x):
        return _by_table(x, is_natural=False)
    x = _clamp(x, 1)
    k = _Exponent.nearest(x, 1)
    r = (x - k.value) * math.log(2)
    return k.scale(1, _add_curvature(r, r))


def exp_extended(high: Register, low: Register) -> Register:
    """exp(high + low), so close before the last rounding that exact results come out exact."""
    if avx512.is_available(high):
        return _by_table(high, low)
    clamped = _clamp(high, math.log(2))
    k, head, tail = _reduce(clamped)
    low = multiply_add(k.value, tail, clamped.equals(high).select(low, 0))
    linear, error = two_sum(head.like(1), head)
    return k.scale(linear, _add_curvature(head + low, low + error))


def expm1_parts(x: Register, offset: int = 0) -> Pair:
    """Two terms that add up to (exp(x) - 1) * 2**offset, for an x that cannot overflow it."""
    k, head, tail = _reduce(x)
    low, scale = k.value * tail, k.power_of_two(offset)
    linear = multiply_add(scale, head, scale - 2.0**offset)
    return linear, scale * _add_curvature(head + low, low)


def expm1(x: Register) -> Register:
    # Halving keeps 2**k finite for the largest results.
    linear, rest = expm1_parts(at_most(at_least(x, -40), 710), offset=-1)
    return (abs(x) < 2.0**-54).select(x, (linear + rest) * 2)
