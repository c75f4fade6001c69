"""Decompositions of floating-point ufuncs that keep NumPy's zeros, infinities and NaN."""

from __future__ import annotations

import math

import numpy as np

from numlift.engines.frameworks.decompositions.integers import whole_power
from numlift.engines.frameworks.decompositions.registry import DECOMPOSITIONS
from numlift.engines.frameworks.framework import COMPLEX, FLOATS, HALF, NUMBERS
from numlift.engines.frameworks.primitives import optimisation_barrier
from numlift.ir import Equation
from numlift.ir.value import Value, call
from numlift.ops import cast
from numlift.ops import primitives as p
from numlift.ops.emit import uniform
from numlift.ops.ufuncs import select

_LN2, _LN10 = math.log(2), math.log(10)
_WHOLE_EXPONENTS = range(2, 9)


def bits_of(x: Value) -> Value:
    return p.bitcast(x, dtype=np.dtype(f"i{x.dtype.itemsize}"))


def _copysign(x: Value, sign: Value) -> Value:
    size, bits = bits_of(x), bits_of(sign)
    limits = np.iinfo(bits.dtype)
    return p.bitcast(size & limits.max | bits & limits.min, dtype=x.dtype)


def _nextafter(x: Value, goal: Value) -> Value:
    bits = bits_of(x)
    stepped = p.bitcast(select((goal > x) == (x > 0), bits + 1, bits - 1), dtype=x.dtype)
    least = call(np.copysign, np.finfo(x.dtype).smallest_subnormal, goal)
    moved = select(x == goal, goal, select(x == 0, least, stepped))
    return select((x != x) | (goal != goal), np.nan, moved)


def _spacing(x: Value) -> Value:
    """That of a float16 is always taken upwards."""
    upward = (x >= 0) | (x.dtype == np.float16)
    step = call(np.nextafter, x, cast(select(upward, np.inf, -np.inf), x.dtype)) - x
    least = np.finfo(x.dtype).smallest_subnormal
    return select(call(np.isinf, x), np.nan, select(x == 0, least, step))


def _power_of_two(exponent: Value) -> Value:
    """A normal float64."""
    return p.bitcast(cast(exponent, np.int64) + 1023 << 52, dtype=np.dtype(np.float64))


def _clip(x: Value, limit: float) -> Value:
    return call(np.maximum, call(np.minimum, x, limit), -limit)


def _ldexp(x: Value, exponent: Value) -> Value:
    for _ in range(3):
        part = _clip(exponent, 1000)
        x, exponent = x * _power_of_two(part), exponent - part
    return x


def _log2(x: Value) -> Value:
    """Exact at the powers of two."""
    exponent = _clip((bits_of(x * math.sqrt(2)) >> 52) - 1023, 1022)
    return exponent + call(np.log, x * _power_of_two(-exponent)) * (1 / _LN2)


def _log10(x: Value) -> Value:
    """Exact at the powers of ten."""
    rough = call(np.log, x) * (1 / _LN10)
    whole = call(np.rint, rough)
    return select(abs(rough - whole) <= abs(whole) * np.finfo(x.dtype).eps, whole, rough)


def _log1p(x: Value) -> Value:
    """The logarithm of the rounded sum, corrected for that rounding."""
    rounded = optimisation_barrier(1 + x)
    rough = call(np.log, rounded)
    corrected = rough - (optimisation_barrier(rounded - 1) - x) / rounded
    return select(rounded == 1, x, select(call(np.isfinite, rough), corrected, rough))


def _arctanh(x: Value) -> Value:
    return call(np.copysign, call(np.log1p, 2 * abs(x) / (1 - abs(x))) / 2, x)


def _half_exp(x: Value) -> Value:
    """``exp(x) / 2``, which overflows a little later than ``exp(x)``."""
    is_huge = x > math.floor(math.log(np.finfo(x.dtype).max))
    first = optimisation_barrier(call(np.exp, select(is_huge, x / 2, x)))
    return optimisation_barrier(first / 2) * select(is_huge, first, 1)


def _sinh(x: Value) -> Value:
    rise, half = call(np.expm1, abs(x)), _half_exp(abs(x))
    size = select(abs(x) < 1, (rise + rise / (rise + 1)) / 2, half - 0.25 / half)
    return call(np.copysign, size, x)


def _cosh(x: Value) -> Value:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def _cbrt(x: Value) -> Value:
    rough = call(np.copysign, abs(x) ** (1 / 3), x)
    polished = rough - (rough - x / (rough * rough)) / 3
    return select(call(np.isfinite, polished), polished, rough)


def _hypot(a: Value, b: Value) -> Value:
    larger = call(np.maximum, abs(a), abs(b))
    scale, back = (
        select(larger > 2.0**500, factor, select(larger < 2.0**-500, 1 / factor, 1.0))
        for factor in (2.0**-600, 2.0**600)
    )
    length = call(np.sqrt, (a * scale) ** 2 + (b * scale) ** 2) * back
    return select(call(np.isinf, a) | call(np.isinf, b), np.inf, length)


def _log_of_sum(a: Value, b: Value, power: np.ufunc, log_base: float) -> Value:
    gap = select(a == b, 0, abs(a - b))
    return select(a > b, a, b) + call(np.log1p, call(power, -gap)) * (1 / log_base)


def _divmod(a: Value, b: Value) -> tuple[Value, Value]:
    rest = call(np.fmod, a, b)
    wraps = (rest != 0) & ((rest < 0) != (b < 0))
    whole = call(np.rint, (a - rest) / b) - cast(wraps, a.dtype)
    whole = select(b == 0, a / b, select(whole == 0, call(np.copysign, 0, a / b), whole))
    return whole, select(rest == 0, call(np.copysign, 0, b), select(wraps, rest + b, rest))


def _strong_multiply(a: Value, b: Value) -> Value:
    plain = a * b
    return select(call(np.isnan, plain) & ((a == 0) | (b == 0)), 0, plain)


def is_general_power(equation: Equation) -> bool:
    """Whether the exponent is anything but a small whole constant."""
    exponent = uniform(Value(equation.operands[1]))
    return exponent is None or exponent not in _WHOLE_EXPONENTS


@DECOMPOSITIONS.rule(
    np.power, dtypes=FLOATS + COMPLEX, when=lambda equation: not is_general_power(equation)
)
def _by_multiplying(equation: Equation, base: Value, exponent: Value) -> Value:
    return whole_power(base, int(uniform(exponent).real))


DECOMPOSITIONS.add(
    HALF + FLOATS,
    {
        np.copysign: _copysign,
        np.signbit: lambda x: bits_of(x) < 0,
        np.nextafter: _nextafter,
        np.spacing: _spacing,
    },
)
DECOMPOSITIONS.add(
    FLOATS,
    {
        np.isnan: lambda x: x != x,
        np.isinf: lambda x: abs(x) == np.inf,
        np.isfinite: lambda x: abs(x) < np.inf,
        np.fabs: abs,
        np.log1p: _log1p,
        np.arctanh: _arctanh,
        np.sinh: _sinh,
        np.cosh: _cosh,
        np.sign: lambda x: select(x > 0, 1, select(x < 0, -1, abs(x))),
        np.heaviside: lambda x, at_zero: select(x == 0, at_zero, call(np.sign, x) * 0.5 + 0.5),
        np.trunc: lambda x: select(x < 0, call(np.ceil, x), call(np.floor, x)),
        np.floor_divide: lambda a, b: _divmod(a, b)[0],
        np.remainder: lambda a, b: _divmod(a, b)[1],
        np.reciprocal: lambda x: 1 / x,
        np.exp2: lambda x: 2**x,
        np.logaddexp: lambda a, b: _log_of_sum(a, b, np.exp, 1),
        np.logaddexp2: lambda a, b: _log_of_sum(a, b, np.exp2, _LN2),
        **dict.fromkeys([np.deg2rad, np.radians], lambda x: x * (math.pi / 180)),
        **dict.fromkeys([np.rad2deg, np.degrees], lambda x: x * (180 / math.pi)),
    },
)
# float32 takes these by way of float64.
DECOMPOSITIONS.add(
    "d", {np.ldexp: _ldexp, np.log2: _log2, np.log10: _log10, np.cbrt: _cbrt, np.hypot: _hypot}
)
DECOMPOSITIONS.add(NUMBERS, {np.square: lambda x: x * x})
DECOMPOSITIONS.add(
    FLOATS + COMPLEX,
    {
        p.strong_multiply: _strong_multiply,
        np.float_power: p.ufunc(np.power),
        np.maximum: lambda a, b: select((a >= b) | call(np.isnan, a), a, b),
        np.minimum: lambda a, b: select((a <= b) | call(np.isnan, a), a, b),
        np.fmax: lambda a, b: select((a >= b) | call(np.isnan, b), a, b),
        np.fmin: lambda a, b: select((a <= b) | call(np.isnan, b), a, b),
    },
)
