"""The partial derivatives of NumPy's ufuncs. ``ops.special`` adds SciPy's.

Each takes the operands and the result, and is plain NumPy so that it can be differentiated again.
The forms keep their relative accuracy where the function saturates. ``None`` is zero.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from numlift.ir import Literal
from numlift.ops.primitives.elementwise import cancelling, strong_multiply
from numlift.ops.registry import load_support_for

Partials: TypeAlias = tuple[Callable[..., Any] | None, ...]

_LN2, _LN10 = math.log(2), math.log(10)


def _power_by_base(x: Any, y: Any, _: Any) -> Any:
    if isinstance(y.atom, Literal) and y.atom.is_uniform:
        exponent = y.atom.value.item()
        if exponent in (0, 1):
            return exponent
        return exponent * (x if exponent == 2 else np.power(x, exponent - 1))
    return strong_multiply(y, np.power(x, y - 1))


def _share(wins: Any, x: Any, y: Any) -> Any:
    """The slope of a maximum or a minimum. A tie is split evenly."""
    one = x.dtype.type(1)
    return np.where(x == y, one / 2, np.where(wins, one, 0))


def _logistic(exp: np.ufunc, gap: Any, complement: bool = False) -> Any:
    """``1 / (1 + exp(-gap))`` or one less that, from one exponential that cannot overflow."""
    is_ahead = cancelling(gap) >= 0
    decay = exp(np.where(is_ahead, -gap, gap))
    numerator = np.where(is_ahead, decay, 1) if complement else np.where(is_ahead, 1, decay)
    return numerator / (1 + decay)


_EXTREMUM: Partials = (
    lambda x, y, out: _share(x == out, x, y),
    lambda x, y, out: _share(y == out, x, y),
)
_POWER: Partials = (_power_by_base, lambda x, y, out: strong_multiply(out, np.log(x)))
_ABSOLUTE: Partials = (lambda x, out: np.sign(x),)
_UNIT: Partials = (lambda x, out: 1,)
_STEPS = (np.floor, np.ceil, np.trunc, np.rint, np.sign, np.spacing, np.floor_divide)

PARTIALS: dict[np.ufunc, Partials] = {
    **{step: (None,) * step.nin for step in _STEPS},
    **dict.fromkeys([np.maximum, np.minimum, np.fmax, np.fmin], _EXTREMUM),
    **dict.fromkeys([np.power, np.float_power], _POWER),
    **dict.fromkeys([np.absolute, np.fabs], _ABSOLUTE),
    **dict.fromkeys([np.positive, np.conjugate], _UNIT),
    **dict.fromkeys([np.deg2rad, np.radians], (lambda x, out: math.pi / 180,)),
    **dict.fromkeys([np.rad2deg, np.degrees], (lambda x, out: 180 / math.pi,)),
    np.add: (lambda x, y, out: 1, lambda x, y, out: 1),
    np.subtract: (lambda x, y, out: 1, lambda x, y, out: -1),
    np.negative: (lambda x, out: -1,),
    np.multiply: (lambda x, y, out: y, lambda x, y, out: x),
    np.remainder: (lambda x, y, out: 1, lambda x, y, out: -np.rint((x - out) / y)),
    np.fmod: (lambda x, y, out: 1, lambda x, y, out: -np.rint((x - out) / y)),
    np.copysign: (lambda x, y, out: np.sign(x) * np.copysign(1, y), None),
    np.nextafter: (lambda x, y, out: 1, None),
    np.heaviside: (None, lambda x, y, out: (x == 0).astype(x.dtype)),
    np.ldexp: (lambda x, n, out: np.ldexp(x.dtype.type(1), n), None),
    np.reciprocal: (lambda x, out: -(out * out),),
    np.square: (lambda x, out: 2 * x,),
    np.sqrt: (lambda x, out: 0.5 / out,),
    np.cbrt: (lambda x, out: (1 / 3) / (out * out),),
    np.hypot: (
        lambda x, y, out: np.where(out == 0, 0, x / out),
        lambda x, y, out: np.where(out == 0, 0, y / out),
    ),
    np.exp: (lambda x, out: out,),
    np.exp2: (lambda x, out: _LN2 * out,),
    np.expm1: (lambda x, out: np.exp(x),),
    np.log: (lambda x, out: 1 / x,),
    np.log2: (lambda x, out: (1 / x) * (1 / _LN2),),
    np.log10: (lambda x, out: (1 / x) * (1 / _LN10),),
    np.log1p: (lambda x, out: 1 / (1 + x),),
    np.logaddexp: (
        lambda x, y, out: _logistic(np.exp, x - y),
        lambda x, y, out: _logistic(np.exp, x - y, True),
    ),
    np.logaddexp2: (
        lambda x, y, out: _logistic(np.exp2, x - y),
        lambda x, y, out: _logistic(np.exp2, x - y, True),
    ),
    np.sin: (lambda x, out: np.cos(x),),
    np.cos: (lambda x, out: -np.sin(x),),
    np.tan: (lambda x, out: 1 + out * out,),
    np.arcsin: (lambda x, out: 1 / np.sqrt((1 - x) * (1 + x)),),
    np.arccos: (lambda x, out: -1 / np.sqrt((1 - x) * (1 + x)),),
    np.arctan: (lambda x, out: 1 / (1 + x * x),),
    np.arctan2: (
        lambda y, x, out: x * (1 / np.hypot(x, y)) * (1 / np.hypot(x, y)),
        lambda y, x, out: -y * (1 / np.hypot(x, y)) * (1 / np.hypot(x, y)),
    ),
    np.sinh: (lambda x, out: np.cosh(x),),
    np.cosh: (lambda x, out: np.sinh(x),),
    np.tanh: (lambda x, out: np.square(1 / np.cosh(x)),),
    np.arcsinh: (lambda x, out: 1 / np.hypot(x, 1),),
    np.arccosh: (lambda x, out: 1 / (np.sqrt(x - 1) * np.sqrt(x + 1)),),
    np.arctanh: (lambda x, out: 1 / ((1 - x) * (1 + x)),),
}


def unknown(*_: Any) -> Any:
    return NotImplemented


def partials_of(function: np.ufunc) -> Partials:
    """One for each operand. A partial that is not known returns ``NotImplemented``."""
    load_support_for(function)
    return PARTIALS.get(function) or (unknown,) * function.nin


def is_differentiable(function: np.ufunc) -> bool:
    """Whether the partial derivative by every operand is known."""
    return unknown not in partials_of(function)
