"""Hypergeometric functions and orthogonal polynomials.

A derivative by a parameter has no closed form, and is a central difference of order 12.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from numlift.ops import scipy_special as s
from numlift.ops.primitives.rules.partials import Partials, unknown
from numlift.ops.special.partials import Partial, by_stencil, declare, double


def _by_parameter(
    function: Any, place: int, rate: Partial, rough: Partial | None = None
) -> Partial:
    """``rate(*operands)`` is added to a bound on the growth that their sizes explain.

    SciPy's formulas cancel where ``rough(*operands)`` is nearly an integer.
    """

    def partial(*given: Any) -> Any:
        operands = [double(x) if x.dtype.kind == "f" else x for x in given[:-1]]
        columns = [x[..., None] for x in operands]
        growth = 3 + np.log1p(sum(abs(x) for x in operands)) + rate(*operands)
        return by_stencil(
            lambda moved: function(*columns[:place], moved, *columns[place + 1 :]),
            operands[place],
            np.minimum(growth, 1e12),
            rough and rough(*operands),
        )

    return partial


def _near_pole(z: Any) -> Any:
    """The rate that keeps a difference well clear of the poles at 0, -1, -2 and so on."""
    return 8 / abs(z - np.minimum(np.rint(z), 0))


def _steady(*operands: Any) -> float:
    return 0.0


def _near_one(a: Any, b: Any, c: Any, x: Any) -> Any:
    return np.where(x == 1, 8 / abs(c - a - b), abs(np.log(abs(1 - x))))


def _gauss_gap(a: Any, b: Any, c: Any, x: Any) -> Any:
    return np.where(x < 0, a - b, c - a - b)


def _near_zero(a: Any, b: Any, x: Any) -> Any:
    return np.where(x == 0, 8 / abs(1 - b), abs(np.log(x)))


def _polynomial(slope: Partial, *by_parameters: Partial) -> Partials:
    """SciPy has no polynomial of degree -1, which the slope of a constant would ask for."""
    return unknown, *by_parameters, lambda n, *rest: np.where(n == 0, 0, slope(n, *rest[:-1]))


def _hermite(function: Any, factor: int) -> Partials:
    return None, _polynomial(lambda n, x: factor * n * function(n - 1, x))[1]


declare(
    {
        s.hyp0f1: (
            _by_parameter(s.hyp0f1, 0, lambda b, x: _near_pole(b)),
            lambda b, x, out: s.hyp0f1(b + 1, x) / b,
        ),
        s.hyp1f1: (
            _by_parameter(s.hyp1f1, 0, _steady),
            _by_parameter(s.hyp1f1, 1, lambda a, b, x: _near_pole(b)),
            lambda a, b, x, out: a / b * s.hyp1f1(a + 1, b + 1, x),
        ),
        s.hyperu: (
            _by_parameter(s.hyperu, 0, _near_zero),
            _by_parameter(s.hyperu, 1, _near_zero, lambda a, b, x: b),
            lambda a, b, x, out: -a * s.hyperu(a + 1, b + 1, x),
        ),
        s.hyp2f1: (
            _by_parameter(s.hyp2f1, 0, _near_one, _gauss_gap),
            _by_parameter(s.hyp2f1, 1, _near_one, _gauss_gap),
            _by_parameter(
                s.hyp2f1, 2, lambda a, b, c, x: _near_one(a, b, c, x) + _near_pole(c), _gauss_gap
            ),
            lambda a, b, c, x, out: a * b / c * s.hyp2f1(a + 1, b + 1, c + 1, x),
        ),
        s.eval_hermite: _hermite(s.eval_hermite, 2),
        s.eval_hermitenorm: _hermite(s.eval_hermitenorm, 1),
        s.eval_legendre: _polynomial(lambda n, x: (n + 1) / 2 * s.eval_jacobi(n - 1, 1, 1, x)),
        s.eval_chebyt: _polynomial(lambda n, x: n * s.eval_chebyu(n - 1, x)),
        s.eval_chebyu: _polynomial(lambda n, x: 2 * s.eval_gegenbauer(n - 1, 2.0, x)),
        s.eval_laguerre: _polynomial(lambda n, x: -s.eval_genlaguerre(n - 1, 1.0, x)),
        s.eval_genlaguerre: _polynomial(
            lambda n, a, x: -s.eval_genlaguerre(n - 1, a + 1, x),
            _by_parameter(s.eval_genlaguerre, 1, lambda n, a, x: _near_pole(a + 1)),
        ),
        s.eval_gegenbauer: _polynomial(
            lambda n, a, x: 2 * a * s.eval_gegenbauer(n - 1, a + 1, x),
            _by_parameter(s.eval_gegenbauer, 1, lambda n, a, x: 2 * _near_pole(2 * a + 1)),
        ),
        s.eval_jacobi: _polynomial(
            lambda n, a, b, x: (n + a + b + 1) / 2 * s.eval_jacobi(n - 1, a + 1, b + 1, x),
            *(
                _by_parameter(
                    s.eval_jacobi, k, lambda n, a, b, x: _near_pole(a + 1) + _near_pole(a + b + 2)
                )
                for k in (1, 2)
            ),
        ),
    }
)
