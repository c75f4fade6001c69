"""What each ufunc costs for one element, in simple vector instructions such as an addition.

The figures are those of the native engine's code, and each ufunc that has such code needs one.
"""

from __future__ import annotations

from typing import Any

import numpy as np

ROUTINE = 50
"""The cost for each element of a sort, a factorisation, an FFT or a random draw."""
CALLED = 200
"""That of a ufunc that has no figure here, and so runs its library's own loop."""


def _table(names_by_cost: dict[int, str]) -> dict[str, int]:
    return {name: cost for cost, names in names_by_cost.items() for name in names.split()}


_COMMON = _table(
    {
        0: "positive conjugate",
        1: "add subtract multiply negative square absolute equal not_equal less less_equal "
        "greater greater_equal logical_and logical_or logical_xor logical_not",
    }
)

_REAL = _COMMON | _table(
    {
        1: "fabs signbit isnan rint floor ceil trunc degrees rad2deg radians deg2rad",
        2: "isinf isfinite",
        3: "copysign maximum minimum fmax fmin spacing",
        4: "sign",
        5: "heaviside",
        9: "divide reciprocal",
        12: "nextafter",
        16: "sqrt",
        20: "fmod",
        22: "ldexp exp exp2",
        24: "hypot",
        25: "remainder",
        26: "expm1",
        28: "log cbrt",
        30: "log2 log10",
        34: "log1p cosh",
        36: "sin cos cosdg arcsin",
        38: "arccos arctan tanh erfcx",
        40: "sinh",
        45: "floor_divide trigamma",
        46: "arctan2",
        52: "tan arctanh",
        55: "logaddexp logaddexp2",
        58: "arccosh",
        65: "arcsinh",
        70: "erfc ndtr i0e",
        75: "gammaln",
        80: "psi i1e",
        85: "erf",
        95: "power float_power",
        100: "ndtri",
        110: "log_ndtr",
    }
)

_UNSIGNED = _COMMON | _table(
    {
        0: "absolute floor ceil trunc isnan isinf isfinite",
        1: "sign maximum minimum fmax fmin bitwise_and bitwise_or bitwise_xor invert",
        3: "left_shift right_shift",
        8: "bitwise_count",
        20: "reciprocal",
        50: "power",
        80: "floor_divide remainder fmod",
        1000: "gcd lcm",
    }
)

_SIGNED = _UNSIGNED | _table({2: "absolute sign", 10: "bitwise_count"})
_BY_KIND = {"b": _UNSIGNED, "u": _UNSIGNED, "i": _SIGNED}


def ufunc_cost(name: str, dtype: np.dtype[Any]) -> float:
    """For the loop whose first operand has this dtype. A complex one counts as a real one."""
    return _BY_KIND.get(dtype.kind, _REAL).get(name, CALLED)
