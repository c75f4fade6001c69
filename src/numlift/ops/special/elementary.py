"""SciPy's powers, angles, transformations, entropies and losses."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from numlift.ir.value import Value, call
from numlift.ops import scipy_special as s
from numlift.ops.binding import Operand, implements
from numlift.ops.primitives.rules.partials import PARTIALS, Partials
from numlift.ops.special.partials import declare, horner, of_inverse, strongly

_DEGREE = math.pi / 180
_EXPREL_SLOPE = [(k + 1) / math.factorial(k + 2) for k in range(16)]


def _exprel_slope(x: Any) -> Any:
    return np.where(abs(x) < 0.5, horner(x, _EXPREL_SLOPE), (np.exp(x) * (x - 1) + 1) / x / x)


def _box_cox(logarithm: Any) -> Partials:
    """With L the logarithm, it is ``L * exprel(power * L)``, which is smooth at a power of zero."""

    def by_power(power: Any, x: Any, out: Any) -> Any:
        size = logarithm(x)
        return np.where(size == -np.inf, 1 / power**2, size * size * _exprel_slope(power * size))

    return by_power, lambda power, x, out: np.exp(strongly(power - 1, logarithm(x)))


def _swapped(partials: Any) -> Partials:
    return tuple(lambda a, b, out, p=p: p(b, a, out) for p in partials[::-1])


def _pseudo_huber_by_residual(delta: Any, r: Any, out: Any) -> Any:
    """The slope saturates, so beyond ``delta`` it is written in the ratio that vanishes."""
    outer = delta * np.sign(r) / np.sqrt(1 + np.square(delta / r))
    return np.where(abs(r) > delta, outer, strongly(r, 1 / np.sqrt(1 + np.square(r / delta))))


def _pseudo_huber_by_delta(delta: Any, r: Any, out: Any) -> Any:
    size = np.hypot(delta, r)
    excess = r * (r / (size + delta))
    return excess * (excess / size)


for _name in ("log1p", "expm1", "exp2", "cbrt"):
    declare({getattr(s, _name): PARTIALS[getattr(np, _name)]})

declare(
    {
        s.exp10: (lambda x, out: math.log(10) * out,),
        s.exprel: (lambda x, out: _exprel_slope(x),),
        s.powm1: (
            lambda x, y, out: strongly(y, x ** (y - 1)),
            lambda x, y, out: strongly(x**y, np.log(x)),
        ),
        s.cosm1: (lambda x, out: -np.sin(x),),
        s.sindg: (lambda x, out: _DEGREE * s.cosdg(x),),
        s.cosdg: (lambda x, out: -_DEGREE * s.sindg(x),),
        s.tandg: (lambda x, out: _DEGREE * (1 + out * out),),
        s.cotdg: (lambda x, out: -_DEGREE * (1 + out * out),),
        s.radian: (lambda *_: _DEGREE, lambda *_: _DEGREE / 60, lambda *_: _DEGREE / 3600),
        s.round: (None,),
        s.wrightomega: (lambda x, out: 1 / (1 + 1 / out),),
        s.boxcox: _swapped(_box_cox(np.log)),
        s.boxcox1p: _swapped(_box_cox(np.log1p)),
        s.inv_boxcox: _swapped(of_inverse(_box_cox(np.log))),
        s.inv_boxcox1p: _swapped(of_inverse(_box_cox(np.log1p))),
        s.entr: (lambda x, out: -1 - np.log(x),),
        s.rel_entr: (lambda x, y, out: np.log(x / y) + 1, lambda x, y, out: -strongly(x, 1 / y)),
        s.kl_div: (lambda x, y, out: np.log(x / y), lambda x, y, out: 1 - strongly(x, 1 / y)),
        s.huber: (
            lambda delta, r, out: np.where(abs(r) > delta, abs(r) - delta, 0),
            lambda delta, r, out: np.where(abs(r) > delta, np.sign(r) * delta, r),
        ),
        s.pseudo_huber: (_pseudo_huber_by_delta, _pseudo_huber_by_residual),
    }
)


def softplus(x: Operand) -> Value:
    return call(np.logaddexp, 0, x)


if hasattr(s, "softplus"):  # New in SciPy 1.15.
    implements(s.softplus)(softplus)
