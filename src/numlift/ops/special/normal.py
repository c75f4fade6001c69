"""The error function, the normal distribution and their relatives."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from numlift.ops import scipy_special as s
from numlift.ops.special.partials import declare, horner, negated, of_inverse

_ROOT_HALF, _TWO_BY_ROOT_PI = math.sqrt(0.5), 2 / math.sqrt(math.pi)
_ODD_FACTORIALS = [0.0, *(float(math.prod(range(1, 2 * k, 2))) for k in range(1, 13))]
# Beyond this, the slopes of erfcx and dawsn are small differences of large terms.
_FAR = 12


def density(x: Any) -> Any:
    return np.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))


def inverse_mills_ratio(x: Any) -> Any:
    """The density over the probability. Both underflow on the left, but their ratio does not."""
    is_left, gaussian = x < 0, np.exp(-0.5 * x * x)
    scaled = s.erfcx(np.where(is_left, -x, x) * _ROOT_HALF)
    numerator = np.where(is_left, 1, gaussian) * (_TWO_BY_ROOT_PI * _ROOT_HALF)
    return numerator / np.where(is_left, scaled, 2 - gaussian * scaled)


def _asymptotic(x: Any, sign: int) -> Any:
    inverse = 1 / np.maximum(abs(x), _FAR / 2)
    return horner(inverse * inverse * (sign / 2), _ODD_FACTORIALS)


def _erfcx_slope(x: Any, out: Any) -> Any:
    return np.where(x > _FAR, _TWO_BY_ROOT_PI * _asymptotic(x, -1), 2 * x * out - _TWO_BY_ROOT_PI)


_ERF = (lambda x, out: _TWO_BY_ROOT_PI * np.exp(-x * x),)
_NDTR = (lambda x, out: density(x),)
_LOG_NDTR = (lambda x, out: inverse_mills_ratio(x),)

declare(
    {
        s.erf: _ERF,
        s.erfc: negated(_ERF),
        s.erfinv: of_inverse(_ERF),
        s.erfcinv: of_inverse(negated(_ERF)),
        s.erfcx: (_erfcx_slope,),
        s.erfi: (lambda x, out: _TWO_BY_ROOT_PI * np.exp(x * x),),
        s.dawsn: (lambda x, out: np.where(abs(x) > _FAR, -_asymptotic(x, 1), 1 - 2 * x * out),),
        s.ndtr: _NDTR,
        s.ndtri: of_inverse(_NDTR),
        s.log_ndtr: _LOG_NDTR,
        s.ndtri_exp: of_inverse(_LOG_NDTR),
        s.owens_t: (
            lambda h, a, out: -0.5 * density(h) * s.erf(a * h * _ROOT_HALF),
            lambda h, a, out: density(h) * density(a * h) / (1 + a * a),
        ),
    }
)
