"""Building blocks of the maths functions: bit patterns, polynomials and exact products."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from numlift._records import NamedTuple
from numlift.engines.native.llvm.text import F32, F64, I32, I64, Operand, Register, concatenated

Emitter: TypeAlias = Callable[..., Register]
Pair: TypeAlias = tuple[Register, Register]

OUTLINED = "maths."
"""The prefix of the symbols of outlined maths functions."""


class FloatFormat(NamedTuple):
    fraction_bits: int
    bias: int

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to an integer, left in the sum's lowest bits."""
        return 1.5 * 2.0**self.fraction_bits


def is_double(x: Register) -> bool:
    return x.type.bits == 64


def format_of(x: Register) -> FloatFormat:
    return FloatFormat(52, 1023) if is_double(x) else FloatFormat(23, 127)


def has_fma(x: Register) -> bool:
    return x.function.module.target.has_fma


def to_bits(x: Register) -> Register:
    return x.cast("bitcast", I64 if is_double(x) else I32)


def from_bits(bits: Register) -> Register:
    return bits.cast("bitcast", F64 if is_double(bits) else F32)


def through_double(emitter: Emitter) -> Emitter:
    """Extend a float64 function to float32."""

    def widened(*operands: Register) -> Register:
        result = emitter(*(operand.cast("fpext", F64) for operand in operands))
        return result.cast("fptrunc", operands[0].type)

    return widened


def is_nan(x: Register) -> Register:
    return x.compare("uno", 0)


def is_finite(x: Register) -> Register:
    return abs(x) < math.inf


def sign_bit(x: Register) -> Register:
    return to_bits(x) < 0


def copysign(magnitude: Register, sign: Register) -> Register:
    return magnitude.intrinsic("copysign", sign)


def flip_sign(x: Register, bits: Register) -> Register:
    """Negate the lanes in which the top bit of ``bits`` is set."""
    return from_bits(to_bits(x) ^ (bits & (1 << (x.type.bits - 1))))


def at_most(x: Register, limit: Operand) -> Register:
    """``min(x, limit)``, but NaN stays NaN."""
    return (x > limit).select(limit, x)


def at_least(x: Register, limit: Operand) -> Register:
    """``max(x, limit)``, but NaN stays NaN."""
    return (x < limit).select(limit, x)


def multiply_add(a: Register, b: Operand, c: Operand) -> Register:
    """``a * b + c``, fused only where that is fast."""
    return a.intrinsic("fma", b, c) if has_fma(a) else a * b + c


def split(x: Register) -> Pair:
    """A float64's leading 26 bits, and the rest."""
    head = from_bits(to_bits(x) & -(1 << 27))
    return head, x - head


def two_product(a: Register, b: Operand) -> Pair:
    """A float64 product and its rounding error."""
    product = a * b
    if has_fma(a):
        return product, a.intrinsic("fma", b, -product)
    (a_head, a_tail), (b_head, b_tail) = split(a), split(a.like(b))
    return product, a_head * b_head - product + a_head * b_tail + a_tail * b_head + a_tail * b_tail


def two_sum(large: Register, small: Register) -> Pair:
    """A sum and its rounding error."""
    total = large + small
    return total, large - total + small


def residual(c: Register, a: Register, b: Operand) -> Register:
    """``c - a * b`` in float64, accurate although the two nearly cancel."""
    if has_fma(a):
        return (-a).intrinsic("fma", b, c)
    product, error = two_product(a, b)
    return c - product - error


def polynomial(x: Register, coefficients: Sequence[float]) -> Register:
    """Horner's rule in x**2 over pairs of terms, which has half the latency of the plain rule."""
    x = _interleaved(x)
    pairs = [coefficients[i : i + 2] for i in range(0, len(coefficients), 2)]
    terms = (multiply_add(x, *pair[::-1]) if pair[1:] else x.like(pair[0]) for pair in pairs[::-1])
    square, total = x * x, next(terms)
    for term in terms:
        total = _interleaved(multiply_add(total, square, term))
    return total


def _interleaved(x: Register) -> Register:
    """``x``, behind an optimisation barrier that waits for all four of its AVX2 registers.

    Under register pressure LLVM would finish one dependency chain before it starts the next, which
    stalls the processor. It schedules an outlined function well without this.
    """
    widths = x.function.module.target.vector_bits, x.type.bits * x.type.lanes
    if widths != (256, 1024) or x.function.name.startswith(OUTLINED):
        return x
    return concatenated(x.function.barrier(x.cut(x.type.lanes // 4)))
