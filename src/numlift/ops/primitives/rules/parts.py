"""The rules of complex numbers.

A cotangent pairs with a tangent as ``real(cotangent * tangent)``, so transposing a product takes
no conjugate.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from numlift.ir.value import Value
from numlift.ops.primitives.elementwise import convert, select, strong_multiply, ufunc
from numlift.ops.primitives.parts import conjugated, from_parts, imag, real, times_i
from numlift.ops.primitives.rules.cotangent import Cotangent, Operand
from numlift.ops.primitives.rules.layout import define_linear
from numlift.ops.primitives.shorthand import batch_all, zeros

_WITH_REAL_PARTIALS = """
    add subtract multiply negative positive reciprocal square sqrt power float_power rint
    exp exp2 expm1 log log2 log10 log1p sin cos tan arctan sinh cosh tanh
    arctanh maximum minimum fmax fmin
"""
# Those whose partial derivatives have the same formulas for complex numbers as for real ones.
LIKE_REAL = frozenset(getattr(np, name) for name in _WITH_REAL_PARTIALS.split())


def _absolute_jvp(tangent: Value, result: Value, z: Value) -> Value:
    return real(strong_multiply(conjugated(ufunc(np.sign)(z)), tangent))


def _sign_jvp(tangent: Value, result: Value, z: Value) -> Value:
    rotation = imag(strong_multiply(select(z == 0, zeros(z.type), 1 / z), tangent))
    return strong_multiply(result, times_i(rotation))


def _over_root(tangent: Value, square: Value, guide: Value) -> Value:
    """``tangent / sqrt(square)``, with the root nearer to ``guide``, which knows the cut's side."""
    root = ufunc(np.sqrt)(square)
    return strong_multiply(1 / select(real(root * conjugated(guide)) < 0, -root, root), tangent)


# The rest, as ``rule(tangent, result, operand)``.
UNLIKE_REAL: dict[np.ufunc, Callable[..., Value]] = {
    np.absolute: _absolute_jvp,
    np.sign: _sign_jvp,
    np.conjugate: lambda tangent, result, z: conjugated(tangent),
    np.arcsin: lambda t, result, z: _over_root(t, (1 - z) * (1 + z), ufunc(np.cos)(result)),
    np.arccos: lambda t, result, z: _over_root(t, (1 - z) * (1 + z), -ufunc(np.sin)(result)),
    np.arccosh: lambda t, result, z: _over_root(t, (z - 1) * (z + 1), ufunc(np.sinh)(result)),
    np.arcsinh: lambda tangent, result, z: strong_multiply(1 / ufunc(np.cosh)(result), tangent),
}


for _primitive in (real, imag, from_parts):
    define_linear(_primitive)
    _primitive.define_batch(functools.partial(batch_all, _primitive))


@ufunc(np.conjugate).define_transpose
def _conjugate_transpose(cotangent: Value, z: Cotangent) -> None:
    z.add(conjugated(cotangent))


@real.define_transpose
def _real_transpose(cotangent: Value, z: Cotangent) -> None:
    z.add(convert(cotangent, dtype=z.type.dtype))


@imag.define_transpose
def _imag_transpose(cotangent: Value, z: Cotangent) -> None:
    z.add(times_i(-cotangent))


@from_parts.define_transpose
def _from_parts_transpose(cotangent: Value, x: Operand, y: Operand) -> None:
    if isinstance(x, Cotangent):
        x.add(real(cotangent))
    if isinstance(y, Cotangent):
        y.add(-imag(cotangent))
