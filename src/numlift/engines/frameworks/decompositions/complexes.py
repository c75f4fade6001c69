"""Decompositions of complex functions into their real and imaginary parts."""

from __future__ import annotations

from typing import Any

import numpy as np

from numlift.engines.frameworks.decompositions.registry import DECOMPOSITIONS
from numlift.engines.frameworks.framework import COMPLEX
from numlift.ir.value import Value, call
from numlift.ops import primitives as p
from numlift.ops.ufuncs import select


def _either_part(test: np.ufunc) -> Any:
    return lambda z: call(test, p.real(z)) | call(test, p.imag(z))


def _exceeds(a: Value, b: Value, on_ties: np.ufunc) -> Value:
    """Complex numbers are in the order of their real parts, and then of their imaginary ones."""
    x, y = p.imag(a), p.imag(b)
    by_real = (p.real(a) > p.real(b)) & (x == x) & (y == y)
    return by_real | ((p.real(a) == p.real(b)) & call(on_ties, x, y))


def _times(a: Value, b: Value) -> Value:
    return select((a == 0) & call(np.isinf, b), 0, a * b)


def _waves(x: Value, y: Value, real: np.ufunc, imaginary: np.ufunc) -> tuple[Value, Value]:
    """Unlike a sum of two exponentials, this keeps the digits of a small part."""
    return _times(call(real, x), call(np.cosh, y)), _times(call(imaginary, x), call(np.sinh, y))


def _cos(z: Value) -> Value:
    real, imaginary = _waves(p.real(z), p.imag(z), np.cos, np.sin)
    return p.from_parts(real, -imaginary)


def _log(z: Value) -> Value:
    x, y = abs(p.real(z)), abs(p.imag(z))
    large, small = call(np.maximum, x, y), call(np.minimum, x, y)
    near_one = call(np.log1p, (large - 1) * (large + 1) + small * small) / 2
    real = select((large > 0.5) & (large < 2), near_one, call(np.log, abs(z)))
    return p.from_parts(real, call(np.arctan2, p.imag(z), p.real(z)))


DECOMPOSITIONS.add(
    COMPLEX,
    {
        np.isnan: _either_part(np.isnan),
        np.isinf: _either_part(np.isinf),
        np.isfinite: lambda z: call(np.isfinite, p.real(z)) & call(np.isfinite, p.imag(z)),
        np.absolute: lambda z: call(np.hypot, p.real(z), p.imag(z)),
        np.rint: lambda z: p.from_parts(call(np.rint, p.real(z)), call(np.rint, p.imag(z))),
        np.sin: lambda z: p.from_parts(*_waves(p.real(z), p.imag(z), np.sin, np.cos)),
        np.cos: _cos,
        np.sinh: lambda z: p.from_parts(*_waves(p.imag(z), p.real(z), np.sin, np.cos)[::-1]),
        np.cosh: lambda z: p.from_parts(*_waves(p.imag(z), p.real(z), np.cos, np.sin)),
        np.log: _log,
        np.reciprocal: lambda z: 1 / z,
        np.greater: lambda a, b: _exceeds(a, b, np.greater),
        np.greater_equal: lambda a, b: _exceeds(a, b, np.greater_equal),
        np.less: lambda a, b: b > a,
        np.less_equal: lambda a, b: b >= a,
    },
)
