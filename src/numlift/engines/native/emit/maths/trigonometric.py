"""The circular functions and their inverses, in float64."""

from __future__ import annotations

import math

from numlift.engines.native.emit.maths.coefficients import ARCSIN, ARCTAN, COS, HALF_PI, SIN
from numlift.engines.native.emit.maths.floats import (
    Pair,
    copysign,
    flip_sign,
    format_of,
    multiply_add,
    polynomial,
    residual,
    sign_bit,
    to_bits,
    two_product,
    two_sum,
)
from numlift.engines.native.emit.maths.rare import patch_with_libm
from numlift.engines.native.llvm.text import Register

# Two parts of pi / 180.
_DEGREE = (math.pi / 180, 2.9486522708701687e-19)
LARGEST_REDUCED = 2.0**36
"""Three parts of pi / 2 are too few to reduce a larger angle."""


def _is_huge(angle: Register) -> Register:
    return abs(angle) > LARGEST_REDUCED


def _quadrant(size: Register) -> tuple[Register, Pair, Pair]:
    """For size = k pi/2 + r: k in the low bits of an integer, and two terms of sin(r), cos(r)."""
    rounder = format_of(size).rounder
    shifted = multiply_add(size, 2 / math.pi, rounder)
    k = shifted - rounder
    middle, middle_error = two_product(k, -HALF_PI[1])
    r, low = two_sum(residual(size, k, HALF_PI[0]), middle)
    low += multiply_add(k, -HALF_PI[2], middle_error)
    sine, cosine = _sine_and_cosine(r, low)
    return to_bits(shifted), sine, cosine


def _sine_and_cosine(r: Register, low: Register) -> tuple[Pair, Pair]:
    """Two terms of sin(r + low) and of cos(r + low), for r within pi/4 of zero."""
    square = r * r
    sine = multiply_add(r * square, polynomial(square, SIN), low)
    cosine = multiply_add(square * square, polynomial(square, COS), -r * low)
    cosine = multiply_add(square, -0.5, cosine)
    return (r, sine), (r.like(1), cosine)


def sin_and_cos(x: Register) -> Pair:
    """Both, for an angle that is not huge."""
    k, (r, sine), (one, cosine) = _quadrant(abs(x))
    odd, sine, cosine = (k << 63) < 0, r + sine, one + cosine
    return (
        flip_sign(odd.select(cosine, sine), (k << 62) ^ to_bits(x)),
        flip_sign(odd.select(sine, cosine), (k + 1) << 62),
    )


def sin(x: Register) -> Register:
    return patch_with_libm("sin", sin_and_cos(x)[0], _is_huge, x)


def cos(x: Register) -> Register:
    return patch_with_libm("cos", sin_and_cos(x)[1], _is_huge, x)


def cosdg(x: Register) -> Register:
    """The cosine of an angle in degrees. As in SciPy, it is zero beyond 1e14."""
    size, rounder = abs(x), format_of(x).rounder
    shifted = multiply_add(size, 1 / 90, rounder)
    degrees = multiply_add(shifted - rounder, -90.0, size)  # Exact, even if it is not fused.
    r, low = two_product(degrees, _DEGREE[0])
    (r, sine), (one, cosine) = _sine_and_cosine(r, multiply_add(degrees, _DEGREE[1], low))
    k = to_bits(shifted)
    value = ((k << 63) < 0).select(r + sine, one + cosine)
    return (size > 1e14).select(0, flip_sign(value, (k + 1) << 62))


def tan(x: Register) -> Register:
    k, sine, cosine = _quadrant(abs(x))
    odd = (k << 63) < 0
    top, top_error = two_sum(*map(odd.select, cosine, sine))
    bottom, bottom_error = two_sum(*map(odd.select, sine, cosine))
    inverse = 1 / bottom
    ratio = top * inverse
    miss = residual(top, ratio, bottom) + multiply_add(-ratio, bottom_error, top_error)
    result = flip_sign(multiply_add(miss, inverse, ratio), (k << 63) ^ to_bits(x))
    return patch_with_libm("tan", result, _is_huge, x)


def _add_right_angles(count: Register, head: Register, tail: Register) -> Register:
    """count * pi/2 + head + tail."""
    return multiply_add(count, HALF_PI[0], head) + multiply_add(count, HALF_PI[1], tail)


def _arcsin_reduced(x: Register) -> tuple[Register, Register, Register]:
    """Whether abs(x) > 1/2, and two terms of arccos(abs(x)) if so, else of arcsin(abs(x))."""
    size = abs(x)
    steep = size > 0.5
    square = steep.select(multiply_add(size, -0.5, 0.5), x * x)
    root = square.intrinsic("sqrt")
    head = steep.select(root + root, size)
    return steep, head, head * square * polynomial(square, ARCSIN)


def arcsin(x: Register) -> Register:
    steep, head, tail = _arcsin_reduced(x)
    # For a steep x this is the angle's negative, which copysign puts right.
    return copysign(_add_right_angles(steep.select(x.like(-1), 0), head, tail), x)


def arccos(x: Register) -> Register:
    steep, head, tail = _arcsin_reduced(x)
    # As in arcsin, the sum is the angle or its negative.
    count = steep.select((x < 0).select(x.like(-2), 0), copysign(x.like(1), -x))
    return abs(_add_right_angles(count, head, tail))


def _angle(rise: Register, run: Register, leftward: Register | None = None) -> Register:
    """The angle of a point with non-negative coordinates, or of its mirror image."""
    steep = rise > run
    short, long = steep.select(run, rise), steep.select(rise, run)
    diagonal = short + short > long
    bottom = diagonal.select(long + short, long.equals(0).select(1, long))
    t = diagonal.select(short - long, short) / bottom
    # Each reflection maps the angle a to a - c in place of c - a; abs restores the sign.
    count = diagonal.select(t.like(0.5), 0) - steep.select(t.like(1), 0)
    if leftward is not None:
        count += leftward.select(steep.select(t.like(2), -2), 0)
    square = t * t
    return abs(_add_right_angles(count, t, t * square * polynomial(square, ARCTAN)))


def arctan(x: Register) -> Register:
    return copysign(_angle(abs(x), x.like(1)), x)


def argument(y: Register, x: Register) -> Register:
    """``arctan2``, for sizes whose sum is finite."""
    return copysign(_angle(abs(y), abs(x), sign_bit(x)), y)


def arctan2(y: Register, x: Register) -> Register:
    result = argument(y, x)
    return patch_with_libm("atan2", result, lambda y, x: (abs(y) + abs(x)).equals(math.inf), y, x)
