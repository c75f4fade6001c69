"""The table of NumPy's ufuncs: for each kind of dtype, the code for a name and what it costs."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from numlift.engines.native.emit.maths import (
    arithmetic,
    bessel,
    error_function,
    exponential,
    floats,
    gamma,
    hyperbolic,
    integers,
    logarithm,
    powers,
    trigonometric,
)
from numlift.engines.native.emit.maths.conversion import float_to_integer, has_register_type
from numlift.engines.native.emit.maths.floats import Emitter, through_double
from numlift.engines.native.llvm.text import F64, I1, Register

Dtypes: TypeAlias = Sequence[np.dtype[Any]]

# Beyond this, multiplying out a constant power is no faster than the general method.
_LARGEST_WHOLE_POWER = 32


class UfuncLoop(NamedTuple):
    """One ufunc for one kind of dtype: its emitter, and its cost in vector instructions."""

    emitter: Emitter
    cost: float = 1


def _binary(opcode: str, cost: float = 1) -> UfuncLoop:
    return UfuncLoop(lambda x, y: x.binary(opcode, y), cost)


def _intrinsic(name: str, cost: float = 1) -> UfuncLoop:
    return UfuncLoop(lambda x, *others: x.intrinsic(name, *others), cost)


def _always(answer: bool) -> UfuncLoop:
    return UfuncLoop(lambda x: x.function.constant(x.type.of(I1), answer), 0)


def _comparisons(prefix: str) -> dict[str, UfuncLoop]:
    def compare(predicate: str) -> UfuncLoop:
        return UfuncLoop(lambda x, y: x.compare(prefix + predicate, y))

    return {
        "less": compare("lt"),
        "less_equal": compare("le"),
        "greater": compare("gt"),
        "greater_equal": compare("ge"),
        "equal": UfuncLoop(Register.equals),
        "not_equal": UfuncLoop(Register.differs),
    }


def _extrema(largest: UfuncLoop, smallest: UfuncLoop) -> dict[str, UfuncLoop]:
    return {"maximum": largest, "fmax": largest, "minimum": smallest, "fmin": smallest}


def _integer_reciprocal(opcode: str) -> UfuncLoop:
    def reciprocal(x: Register) -> Register:
        return float_to_integer(1 / x.cast(opcode, F64), x.type.times(1), opcode == "sitofp")

    return UfuncLoop(reciprocal, 20)


_IDENTITY = UfuncLoop(lambda x: x, 0)

_LOGICAL = {
    "logical_and": UfuncLoop(lambda x, y: x.differs(0) & y.differs(0)),
    "logical_or": UfuncLoop(lambda x, y: x.differs(0) | y.differs(0)),
    "logical_xor": UfuncLoop(lambda x, y: x.differs(0) ^ y.differs(0)),
    "logical_not": UfuncLoop(lambda x: x.equals(0)),
}

_NUMBER = {
    "add": UfuncLoop(operator.add),
    "subtract": UfuncLoop(operator.sub),
    "multiply": UfuncLoop(operator.mul),
    "negative": UfuncLoop(operator.neg),
    "positive": _IDENTITY,
    "conjugate": _IDENTITY,
    "square": UfuncLoop(lambda x: x * x),
}

_DISCRETE = {
    "bitwise_and": _binary("and"),
    "bitwise_or": _binary("or"),
    "bitwise_xor": _binary("xor"),
    "invert": UfuncLoop(operator.invert),
    "floor": _IDENTITY,
    "ceil": _IDENTITY,
    "trunc": _IDENTITY,
    "isnan": _always(False),
    "isinf": _always(False),
    "isfinite": _always(True),
}

_BOOLEAN = {
    **_LOGICAL,
    **_DISCRETE,
    **_comparisons("u"),
    **_extrema(_binary("or"), _binary("and")),
    "add": _binary("or"),
    "multiply": _binary("and"),
    "absolute": _IDENTITY,
}

_INTEGER = {
    **_LOGICAL,
    **_NUMBER,
    **_DISCRETE,
    "left_shift": UfuncLoop(integers.left_shift, 3),
    "power": UfuncLoop(integers.power, 50),
}

_UNSIGNED = {
    **_INTEGER,
    **_comparisons("u"),
    **_extrema(_intrinsic("umax"), _intrinsic("umin")),
    "absolute": _IDENTITY,
    "sign": UfuncLoop(lambda x: x.intrinsic("umin", 1)),
    "floor_divide": UfuncLoop(lambda x, y: integers.divide_unsigned(x, y)[0], 80),
    "remainder": UfuncLoop(lambda x, y: integers.divide_unsigned(x, y)[1], 80),
    "fmod": UfuncLoop(lambda x, y: integers.divide_unsigned(x, y)[1], 80),
    "reciprocal": _integer_reciprocal("uitofp"),
    "right_shift": UfuncLoop(integers.right_shift_unsigned, 3),
    "bitwise_count": UfuncLoop(integers.bitwise_count, 8),
    "gcd": UfuncLoop(integers.gcd, 1000),
    "lcm": UfuncLoop(integers.lcm, 1000),
}

_SIGNED = {
    **_INTEGER,
    **_comparisons("s"),
    **_extrema(_intrinsic("smax"), _intrinsic("smin")),
    "absolute": UfuncLoop(abs, 2),
    "sign": UfuncLoop(lambda x: x.intrinsic("smin", 1).intrinsic("smax", -1), 2),
    "floor_divide": UfuncLoop(lambda x, y: integers.divide_flooring(x, y)[0], 80),
    "remainder": UfuncLoop(lambda x, y: integers.divide_flooring(x, y)[1], 80),
    "fmod": UfuncLoop(lambda x, y: integers.divide_truncating(x, y)[1], 80),
    "reciprocal": _integer_reciprocal("sitofp"),
    "right_shift": UfuncLoop(integers.right_shift_signed, 3),
    "bitwise_count": UfuncLoop(lambda x: integers.bitwise_count(abs(x)), 10),
    "gcd": UfuncLoop(lambda x, y: integers.gcd(abs(x), abs(y)), 1000),
    "lcm": UfuncLoop(lambda x, y: integers.lcm(abs(x), abs(y)), 1000),
}

_REAL = {
    **_LOGICAL,
    **_NUMBER,
    **_comparisons("o"),
    "divide": _binary("fdiv", 9),
    "reciprocal": UfuncLoop(lambda x: 1 / x, 9),
    "sqrt": _intrinsic("sqrt", 16),
    "absolute": UfuncLoop(abs),
    "fabs": UfuncLoop(abs),
    "copysign": UfuncLoop(floats.copysign, 3),
    "signbit": UfuncLoop(floats.sign_bit),
    "isnan": UfuncLoop(floats.is_nan),
    "isinf": UfuncLoop(lambda x: abs(x).equals(math.inf), 2),
    "isfinite": UfuncLoop(floats.is_finite, 2),
    "maximum": UfuncLoop(arithmetic.maximum, 3),
    "minimum": UfuncLoop(arithmetic.minimum, 3),
    "fmax": UfuncLoop(arithmetic.fmax, 3),
    "fmin": UfuncLoop(arithmetic.fmin, 3),
    "sign": UfuncLoop(arithmetic.sign, 4),
    "heaviside": UfuncLoop(arithmetic.heaviside, 5),
    "rint": UfuncLoop(arithmetic.rint),
    "floor": UfuncLoop(arithmetic.floor),
    "ceil": UfuncLoop(arithmetic.ceil),
    "trunc": UfuncLoop(arithmetic.trunc),
    "fmod": UfuncLoop(arithmetic.fmod, 20),
    "remainder": UfuncLoop(arithmetic.remainder, 25),
    "floor_divide": UfuncLoop(arithmetic.floor_divide, 45),
    "degrees": UfuncLoop(arithmetic.degrees),
    "rad2deg": UfuncLoop(arithmetic.degrees),
    "radians": UfuncLoop(arithmetic.radians),
    "deg2rad": UfuncLoop(arithmetic.radians),
    "nextafter": UfuncLoop(arithmetic.nextafter, 12),
    "spacing": UfuncLoop(arithmetic.spacing, 3),
    "ldexp": UfuncLoop(arithmetic.ldexp, 22),
    "frexp_mantissa": UfuncLoop(lambda x: arithmetic.frexp(x)[0], 10),
    "frexp_exponent": UfuncLoop(lambda x: arithmetic.frexp(x)[1], 10),
    "exp": UfuncLoop(exponential.exp, 22),
    "exp2": UfuncLoop(exponential.exp2, 22),
    "expm1": UfuncLoop(through_double(exponential.expm1), 26),
    "log": UfuncLoop(logarithm.log, 28),
    "log2": UfuncLoop(through_double(logarithm.log2), 30),
    "log10": UfuncLoop(through_double(logarithm.log10), 30),
    "log1p": UfuncLoop(logarithm.log1p, 34),
    "logaddexp": UfuncLoop(logarithm.logaddexp, 55),
    "logaddexp2": UfuncLoop(logarithm.logaddexp2, 55),
    "power": UfuncLoop(powers.power, 95),
    "float_power": UfuncLoop(powers.power, 95),
    "power_from_log": UfuncLoop(powers.power_from_log, 36),
    "power_below": UfuncLoop(powers.power_below, 13),
    "cbrt": UfuncLoop(through_double(powers.cbrt), 28),
    "hypot": UfuncLoop(through_double(powers.hypot), 24),
    "sin": UfuncLoop(through_double(trigonometric.sin), 36),
    "cos": UfuncLoop(through_double(trigonometric.cos), 36),
    "tan": UfuncLoop(through_double(trigonometric.tan), 52),
    "arcsin": UfuncLoop(through_double(trigonometric.arcsin), 36),
    "arccos": UfuncLoop(through_double(trigonometric.arccos), 38),
    "arctan": UfuncLoop(through_double(trigonometric.arctan), 38),
    "arctan2": UfuncLoop(through_double(trigonometric.arctan2), 46),
    "sinh": UfuncLoop(through_double(hyperbolic.sinh), 40),
    "cosh": UfuncLoop(through_double(hyperbolic.cosh), 34),
    "tanh": UfuncLoop(hyperbolic.tanh, 38),
    "tanh_slope": UfuncLoop(hyperbolic.tanh_slope, 6),
    "arcsinh": UfuncLoop(through_double(hyperbolic.arcsinh), 65),
    "arccosh": UfuncLoop(through_double(hyperbolic.arccosh), 58),
    "arctanh": UfuncLoop(through_double(hyperbolic.arctanh), 52),
}

_SPECIAL = {
    "erf": UfuncLoop(through_double(error_function.erf), 85),
    "erfc": UfuncLoop(through_double(error_function.erfc), 70),
    "erfcx": UfuncLoop(through_double(error_function.erfcx), 38),
    "ndtr": UfuncLoop(through_double(error_function.ndtr), 70),
    "log_ndtr": UfuncLoop(through_double(error_function.log_ndtr), 110),
    "ndtri": UfuncLoop(through_double(error_function.ndtri), 100),
    "gammaln": UfuncLoop(through_double(gamma.gammaln), 75),
    "psi": UfuncLoop(through_double(gamma.digamma), 80),
    "i0e": UfuncLoop(through_double(bessel.i0e), 70),
    "i1e": UfuncLoop(through_double(bessel.i1e), 80),
    "trigamma": UfuncLoop(through_double(gamma.trigamma), 45),
}

_LOOPS = {"b": _BOOLEAN, "u": _UNSIGNED, "i": _SIGNED, "f": _REAL | _SPECIAL}


def supports(name: str, dtypes: Dtypes) -> bool:
    """Whether there is code for the loop of ufunc ``name`` that takes these operand dtypes."""
    return all(map(has_register_type, dtypes)) and name in _LOOPS[dtypes[0].kind]


def cost(name: str, dtypes: Dtypes) -> float:
    """Roughly how many simple vector instructions take as long."""
    return _LOOPS[dtypes[0].kind][name].cost


def emit(name: str, dtypes: Dtypes, operands: Sequence[Register]) -> Register:
    """Apply a ufunc to operands that already have the dtypes of one of its loops.

    A lane's result depends on neither the other lanes nor their number.
    """
    kinds = [dtype.kind for dtype in dtypes]
    if set(kinds) == {"i", "u"}:
        # A comparison of int64 with uint64: a negative number is to any unsigned one as -1 to 0.
        negative = operands[kinds.index("i")] < 0
        answer = bool(getattr(np, name)(*(-1 if kind == "i" else 0 for kind in kinds)))
        return negative.select(answer, _UNSIGNED[name].emitter(*operands))
    return _LOOPS[kinds[0]][name].emitter(*operands)


def is_whole_power(dtype: np.dtype[Any], exponent: float) -> bool:
    """Whether ``whole_power`` takes this constant exponent."""
    size = abs(exponent) if dtype.kind == "f" else exponent
    return 1 <= size <= _LARGEST_WHOLE_POWER and exponent == int(exponent)


def whole_power(x: Register, exponent: int) -> Register:
    """``x ** exponent`` by multiplication: about as accurate as ``power``, and much faster."""
    if not x.type.is_float:
        return integers.whole_power(x, exponent)
    if exponent == -1:
        return 1 / x
    return x * x if exponent == 2 else powers.whole_power(x, exponent)
