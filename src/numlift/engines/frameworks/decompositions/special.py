"""Decompositions of SciPy's special functions into the few that frameworks compute well."""

from __future__ import annotations

import math

import numpy as np

from numlift.engines.frameworks.decompositions.registry import DECOMPOSITIONS
from numlift.engines.frameworks.primitives import digamma, log_gamma
from numlift.ir.value import Value, call, filled
from numlift.ops import primitives as p
from numlift.ops import scipy_special as special
from numlift.ops.ufuncs import select

_ROOT_HALF = math.sqrt(0.5)
# From here on, so many terms of the asymptotic series give erfcx to the last digit.
_ASYMPTOTIC, _TERMS = 12.0, 12
_NEWTON_STEPS = 4


def _erfcx(x: Value) -> Value:
    series, half_inverse = filled(x.shape, 1, x.dtype), 0.5 / (x * x)
    for k in range(_TERMS, 0, -1):
        series = 1 - (2 * k - 1) * half_inverse * series
    near = call(np.exp, x * x) * call(special.erfc, x)
    return select(x > _ASYMPTOTIC, series / x / math.sqrt(math.pi), near)


def _log_ndtr(x: Value) -> Value:
    t = x * _ROOT_HALF
    tail = call(np.log, call(special.erfcx, -t) / 2) - t * t
    return select(x < -1, tail, call(np.log1p, -call(special.erfc, t) / 2))


def _ndtri(share: Value) -> Value:
    """In the tails, Newton's method on the logarithm, from a start that is a little too far out."""
    logarithm = call(np.log, call(np.minimum, share, 1 - share))
    x = -call(np.sqrt, -2 * logarithm - call(np.log, -2 * logarithm))
    for _ in range(_NEWTON_STEPS):
        scaled = call(special.erfcx, -x * _ROOT_HALF) / 2
        x -= (call(np.log, scaled) - x * x / 2 - logarithm) * scaled * math.sqrt(2 * math.pi)
    tail = call(np.copysign, select(logarithm == -np.inf, np.inf, x), share - 0.5)
    return select(abs(share - 0.5) < 0.45, call(special.erfinv, 2 * share - 1) * math.sqrt(2), tail)


def _psi(x: Value) -> Value:
    offset = x - call(np.rint, x)
    reflection = select(offset == 0, np.nan, math.pi / call(np.tan, math.pi * offset))
    value = digamma(select(x < 0, 1 - x, x)) - select(x < 0, reflection, 0)
    return select(x == 0, -1 / x, value)


def _entr(x: Value) -> Value:
    return select(x < 0, -np.inf, select(x == 0, 0, -x * call(np.log, x)))


def _cosdg(x: Value) -> Value:
    """Right angles come off exactly, in degrees. As in SciPy, it is zero beyond 1e14."""
    size = abs(x)
    right_angles = call(np.rint, size / 90)
    rest = call(np.radians, size - 90 * right_angles)
    quadrant = right_angles - 4 * call(np.floor, right_angles / 4)
    value = select(abs(quadrant - 2) == 1, call(np.sin, rest), call(np.cos, rest))
    return select(size > 1e14, 0, select(abs(quadrant - 1.5) < 1, -value, value))


DECOMPOSITIONS.add(
    "d",
    {
        special.log1p: p.ufunc(np.log1p),
        special.expm1: p.ufunc(np.expm1),
        special.exp2: p.ufunc(np.exp2),
        special.cbrt: p.ufunc(np.cbrt),
        special.exp10: lambda x: 10**x,
        special.cosdg: _cosdg,
        special.gammaln: lambda x: select(call(np.isinf, x), x, log_gamma(x)),
        special.psi: _psi,
        special.ndtri: _ndtri,
        special.i0: lambda x: call(np.exp, abs(x)) * call(special.i0e, x),
        special.i1: lambda x: call(np.exp, abs(x)) * call(special.i1e, x),
        special.exprel: lambda x: select(x == 0, 1, select(x == np.inf, x, call(np.expm1, x) / x)),
        special.entr: _entr,
        special.erfcx: _erfcx,
        special.ndtr: lambda x: call(special.erfc, -x * _ROOT_HALF) / 2,
        special.log_ndtr: _log_ndtr,
    },
)
