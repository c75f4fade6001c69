"""Exponential and elliptic integrals, hypergeometric functions and orthogonal polynomials."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from numlift.ops import scipy_special as s
from numlift.ops.primitives.rules.partials import Partials, unknown
from numlift.ops.special.partials import Partial, declare, double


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


def _by_last(count: int, partial: Partial) -> Partials:
    return (*[unknown] * (count - 1), partial)


def _polynomial(count: int, slope: Partial) -> Partials:
    """SciPy has no polynomial of degree -1, which the slope of a constant would ask for."""
    return _by_last(count, lambda n, *rest: np.where(n == 0, 0, slope(n, *rest[:-1])))


def _hermite(function: Any, factor: int) -> Partials:
    return None, _polynomial(2, lambda n, x: factor * n * function(n - 1, x))[1]


declare(
    {
        s.expi: (lambda x, out: np.exp(x) / x,),
        s.exp1: (lambda x, out: -np.exp(-x) / x,),
        s.expn: (None, _expn_slope),
        s.spence: (lambda x, out: -1 / s.exprel(np.log(x)),),
        s.ellipk: (lambda m, out: _ellipk_slope(1 - double(m)),),
        s.ellipkm1: (lambda complement, out: -_ellipk_slope(complement),),
        s.ellipe: (_ellipe_slope,),
        s.hyp0f1: _by_last(2, lambda b, x, out: s.hyp0f1(b + 1, x) / b),
        s.hyp1f1: _by_last(3, lambda a, b, x, out: a / b * s.hyp1f1(a + 1, b + 1, x)),
        s.hyperu: _by_last(3, lambda a, b, x, out: -a * s.hyperu(a + 1, b + 1, x)),
        s.hyp2f1: _by_last(4, lambda a, b, c, x, out: a * b / c * s.hyp2f1(a + 1, b + 1, c + 1, x)),
        s.eval_hermite: _hermite(s.eval_hermite, 2),
        s.eval_hermitenorm: _hermite(s.eval_hermitenorm, 1),
        s.eval_legendre: _polynomial(2, lambda n, x: (n + 1) / 2 * s.eval_jacobi(n - 1, 1, 1, x)),
        s.eval_chebyt: _polynomial(2, lambda n, x: n * s.eval_chebyu(n - 1, x)),
        s.eval_chebyu: _polynomial(2, lambda n, x: 2 * s.eval_gegenbauer(n - 1, 2.0, x)),
        s.eval_laguerre: _polynomial(2, lambda n, x: -s.eval_genlaguerre(n - 1, 1.0, x)),
        s.eval_genlaguerre: _polynomial(3, lambda n, a, x: -s.eval_genlaguerre(n - 1, a + 1, x)),
        s.eval_gegenbauer: _polynomial(
            3, lambda n, a, x: 2 * a * s.eval_gegenbauer(n - 1, a + 1, x)
        ),
        s.eval_jacobi: _polynomial(
            4, lambda n, a, b, x: (n + a + b + 1) / 2 * s.eval_jacobi(n - 1, a + 1, b + 1, x)
        ),
    }
)
