"""SciPy's special functions, in terms of the few that frameworks compute well."""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from numlift.engines.frameworks.repairs.registry import REPAIRS
from numlift.ops import primitives as p
from numlift.ops.ufuncs import select
from numlift.ops.value import Value, call

_ROOT_HALF = math.sqrt(0.5)
# From here on, so many terms of the asymptotic series give erfcx to the last digit.
_ASYMPTOTIC, _TERMS = 12.0, 12


def _erfcx(x: Value) -> Value:
    series, half_inverse = 1.0 + 0 * call(np.sign, x), 0.5 / (x * x)
    for k in range(_TERMS, 0, -1):
        series = 1 - (2 * k - 1) * half_inverse * series
    near = call(np.exp, x * x) * call(special.erfc, x)
    return select(x > _ASYMPTOTIC, series / x / math.sqrt(math.pi), near)


def _log_ndtr(x: Value) -> Value:
    t = x * _ROOT_HALF
    tail = call(np.log, call(special.erfcx, -t) / 2) - t * t
    return select(x < -1, tail, call(np.log1p, -call(special.erfc, t) / 2))


def _entr(x: Value) -> Value:
    return select(x < 0, -np.inf, select(x == 0, 0, -x * call(np.log, x)))


REPAIRS.add(
    "d",
    {
        special.log1p: p.ufunc(np.log1p),
        special.expm1: p.ufunc(np.expm1),
        special.exp2: p.ufunc(np.exp2),
        special.cbrt: p.ufunc(np.cbrt),
        special.exp10: lambda x: 10**x,
        special.round: p.ufunc(np.rint),
        special.exprel: lambda x: select(x == 0, 1, select(x == np.inf, x, call(np.expm1, x) / x)),
        special.entr: _entr,
        special.erfcx: _erfcx,
        special.ndtr: lambda x: call(special.erfc, -x * _ROOT_HALF) / 2,
        special.log_ndtr: _log_ndtr,
    },
)
