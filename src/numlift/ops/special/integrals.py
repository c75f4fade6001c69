"""Exponential and elliptic integrals."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from numlift.ops import scipy_special as s
from numlift.ops.special.partials import declare, double


def _ellipk_slope(complement: Any) -> Any:
    """By the parameter, given one less it. The closed form is 0 / 0 at a parameter of zero."""
    m = 1 - complement
    closed = (s.ellipe(m) / complement - s.ellipkm1(complement)) / (2 * m)
    return np.where(abs(m) < 0.5, math.pi / 8 * s.hyp2f1(1.5, 1.5, 2.0, m), closed)


def _ellipe_slope(m: Any, out: Any) -> Any:
    closed = (out - s.ellipk(m)) / (2 * m)
    return np.where(abs(m) < 0.5, -math.pi / 8 * s.hyp2f1(0.5, 1.5, 2.0, m), closed)


def _expn_slope(n: Any, x: Any, out: Any) -> Any:
    return np.where(n < 1, -out * (1 + 1 / x), -s.expn(np.maximum(n - 1, 0), x))


declare(
    {
        s.expi: (lambda x, out: np.exp(x) / x,),
        s.exp1: (lambda x, out: -np.exp(-x) / x,),
        s.expn: (None, _expn_slope),
        s.spence: (lambda x, out: -1 / s.exprel(np.log(x)),),
        s.ellipk: (lambda m, out: _ellipk_slope(1 - double(m)),),
        s.ellipkm1: (lambda complement, out: -_ellipk_slope(complement),),
        s.ellipe: (_ellipe_slope,),
    }
)
