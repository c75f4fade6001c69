"""Decompositions of integer and boolean ufuncs: dividing by zero gives zero, and overflow wraps."""

from __future__ import annotations

from typing import Any

import numpy as np

from numlift.engines.frameworks.decompositions.registry import DECOMPOSITIONS
from numlift.engines.frameworks.framework import (
    BOOL,
    EVERY_DTYPE,
    FLOATS,
    HALF,
    INTEGERS,
    NUMBERS,
    SIGNED,
    UNSIGNED,
)
from numlift.engines.frameworks.primitives import optimisation_barrier, quotient, truncate
from numlift.ir import Equation
from numlift.ir.value import Value, call, filled
from numlift.ops import cast
from numlift.ops import primitives as p
from numlift.ops.emit import uniform
from numlift.ops.primitives.matrices import anywhere
from numlift.ops.primitives.shorthand import Values, loop
from numlift.ops.ufuncs import select


def is_unmixed(equation: Equation) -> bool:
    """NumPy's comparisons also take an int64 with a uint64."""
    return len({atom.type.dtype for atom in equation.operands}) == 1


def is_plain_conversion(equation: Equation) -> bool:
    """Whether it is not to a boolean, from a float to an integer, or from complex to real."""
    source, target = equation.operands[0].type.dtype.kind, _target(equation)
    return target in {"f": "fc", "c": "c"}.get(source, "iufc")


def _truncating(a: Value, b: Value) -> tuple[Value, Value]:
    """C's quotient and remainder. Dividing by 0 traps, as does the lowest integer by -1."""
    trapping = (b == 0) | (b == -1)
    divisor = select(trapping, 1, b)
    whole = quotient(a, divisor)
    return select(trapping, a * b, whole), a - whole * divisor


def _flooring(a: Value, b: Value) -> tuple[Value, Value]:
    whole, rest = _truncating(a, b)
    wraps = (rest != 0) & ((rest < 0) != (b < 0))
    return select(wraps, whole - 1, whole), select(wraps, rest + b, rest)


def _until_zero(step: Any, *initial: Value) -> Value:
    """Apply ``step`` until the last of the state is zero throughout, and give the first."""

    def with_flag(state: Any) -> Values:
        return [anywhere(state[-1] != 0), *state]

    return loop([], with_flag(initial), lambda _, state: with_flag(step(*state[1:])))[1]


def whole_power(base: Value, exponent: int) -> Value:
    result = base
    for bit in f"{exponent:b}"[1:]:
        result = result * result * base if bit == "1" else result * result
    return result


def _power(base: Value, exponent: Value) -> Value:
    """A negative exponent has been refused already."""
    if (fixed := uniform(exponent)) is not None and fixed > 0:
        return whole_power(base, int(fixed))

    def step(result: Value, base: Value, bits: Value) -> Values:
        return [select(bits & 1 != 0, result * base, result), base * base, bits >> 1]

    one = filled(base.shape, 1, base.dtype)
    return _until_zero(step, one, base, call(np.maximum, exponent, 0))


def _gcd(a: Value, b: Value) -> Value:
    return abs(_until_zero(lambda a, b: (select(b == 0, a, b), _truncating(a, b)[1]), a, b))


def _bitwise_count(x: Value) -> Value:
    bits = cast(abs(x), np.uint64) if x.dtype.itemsize == 8 else abs(cast(x, np.int64))
    bits = cast(bits, np.int64)
    for shift in (1, 2, 4, 8, 16, 32):
        mask = (2**64 - 1) // (2**shift + 1)
        bits = (bits & mask) + (bits >> shift & mask)
    return cast(bits, np.uint8)


def _same(x: Value) -> Value:
    return x


def _always(answer: bool) -> Any:
    return lambda x: filled(x.shape, answer, bool)


DECOMPOSITIONS.add(
    INTEGERS,
    {
        np.floor_divide: lambda a, b: _flooring(a, b)[0],
        np.remainder: lambda a, b: _flooring(a, b)[1],
        np.fmod: lambda a, b: _truncating(a, b)[1],
        np.power: _power,
        np.gcd: _gcd,
        np.lcm: lambda a, b: abs(_truncating(a, _gcd(a, b))[0]) * abs(b),
        np.bitwise_count: _bitwise_count,
        np.reciprocal: lambda x: cast(1 / cast(x, np.float64), x.dtype),
        np.sign: lambda x: cast(x > 0, x.dtype) - cast(x < 0, x.dtype),
        np.negative: lambda x: 0 - x,
    },
)
DECOMPOSITIONS.add(SIGNED, {np.absolute: lambda x: select(x < 0, -x, x)})
DECOMPOSITIONS.add(BOOL + UNSIGNED, {np.absolute: _same})
DECOMPOSITIONS.add(
    BOOL + INTEGERS,
    {
        **dict.fromkeys([np.floor, np.ceil, np.trunc], _same),
        **dict.fromkeys([np.isnan, np.isinf], _always(False)),
        np.isfinite: _always(True),
        np.fmax: p.ufunc(np.maximum),
        np.fmin: p.ufunc(np.minimum),
    },
)
DECOMPOSITIONS.add(
    BOOL,
    {
        **dict.fromkeys([np.add, np.maximum, np.bitwise_or], p.ufunc(np.logical_or)),
        **dict.fromkeys([np.multiply, np.minimum, np.bitwise_and], p.ufunc(np.logical_and)),
        **dict.fromkeys([np.logical_xor, np.bitwise_xor], p.ufunc(np.not_equal)),
        np.invert: p.ufunc(np.logical_not),
    },
)
DECOMPOSITIONS.add(
    NUMBERS,
    {
        np.logical_and: lambda a, b: (a != 0) & (b != 0),
        np.logical_or: lambda a, b: (a != 0) | (b != 0),
        np.logical_xor: lambda a, b: (a != 0) != (b != 0),
        np.logical_not: lambda x: x == 0,
    },
)
DECOMPOSITIONS.add(EVERY_DTYPE, {np.positive: _same, optimisation_barrier: _same})
DECOMPOSITIONS.add(INTEGERS + HALF + FLOATS, {np.conjugate: _same})


@DECOMPOSITIONS.rule(
    np.less,
    np.less_equal,
    np.greater,
    np.greater_equal,
    np.equal,
    np.not_equal,
    dtypes="lL",
    when=lambda equation: not is_unmixed(equation),
)
def _compare_mixed(equation: Equation, a: Value, b: Value) -> Value:
    """An int64 with a uint64: a negative one is the smaller."""
    compare: Any = equation.primitive
    signed = a if a.dtype.kind == "i" else b
    if_negative = bool(compare.function(*(-(x is signed) for x in (a, b))))
    return select(signed < 0, if_negative, compare(cast(a, np.uint64), cast(b, np.uint64)))


def _target(equation: Equation) -> str:
    kind: str = equation.params["dtype"].kind
    return kind


@DECOMPOSITIONS.rule(p.convert, when=lambda equation: _target(equation) == "b")
def _to_boolean(equation: Equation, x: Value, *, dtype: np.dtype[Any]) -> Value:
    return x != 0


@DECOMPOSITIONS.rule(p.convert, dtypes="FD", when=lambda equation: _target(equation) != "c")
def _from_complex(equation: Equation, z: Value, *, dtype: np.dtype[Any]) -> Value:
    return cast(p.real(z), dtype)


@DECOMPOSITIONS.rule(
    p.convert, dtypes=HALF + FLOATS, when=lambda equation: _target(equation) in "iu"
)
def _to_integer(equation: Equation, x: Value, *, dtype: np.dtype[Any]) -> Value:
    """C leaves NaN and overflow undefined, so ask NumPy what this processor makes of them."""
    x = cast(x, np.float32) if x.dtype == np.float16 else x
    wide: np.dtype[Any] = np.dtype(
        np.int64 if dtype.itemsize == 8 or dtype == np.uint32 else np.int32
    )
    lowest = float(np.iinfo(wide).min)
    highest, result = -lowest, cast(truncate(x, dtype=wide), dtype)
    if dtype == np.uint64:
        upper = cast(truncate(x - highest, dtype=wide), dtype) + 2**63
        highest, result = 2 * highest, select(x >= highest, upper, result)
    with np.errstate(invalid="ignore"):
        nan, above, below = (x.dtype.type(edge).astype(dtype) for edge in (np.nan, np.inf, -np.inf))
    return select(x != x, nan, select(x >= highest, above, select(x < lowest, below, result)))
