"""``np.emath``, whose results are complex if any element lies outside the real domain."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from numlift.ir.value import Value
from numlift.ops.binding import implements
from numlift.ops.conversion import cast, constant

_SINGLE = frozenset(map(np.dtype, ("f4", "i1", "i2", "u1", "u2")))


def _widened(x: Value, is_outside: Callable[[Value], Any], dtype: Any = None) -> Value:
    """``x``, as complex numbers or as ``dtype`` if it is real and some element ``is_outside``."""
    if x.dtype.kind == "c" or not constant(np.any(is_outside(x)), "whether `np.emath` is real"):
        return x
    return cast(x, dtype or (np.complex64 if x.dtype in _SINGLE else np.complex128))


def _is_negative(x: Value) -> Any:
    return x < 0


def _is_beyond_one(x: Value) -> Any:
    return abs(x) > 1


def _extend(name: str, is_outside: Callable[[Value], Any]) -> None:
    @implements(getattr(np.emath, name))
    def extended(x: Value) -> Any:
        return getattr(np, name)(_widened(x, is_outside))


for _name in ("sqrt", "log", "log2", "log10"):
    _extend(_name, _is_negative)
for _name in ("arcsin", "arccos", "arctanh"):
    _extend(_name, _is_beyond_one)


@implements(np.emath.logn)
def logn(n: Value, x: Value) -> Any:
    return np.log(_widened(x, _is_negative)) / np.log(_widened(n, _is_negative))


@implements(np.emath.power)
def power(x: Value, p: Value) -> Any:
    exponent = p if p.dtype.kind == "f" else _widened(p, _is_negative, np.float64)
    return np.power(_widened(x, _is_negative), exponent)
