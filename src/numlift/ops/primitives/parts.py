"""The primitives that split a complex number into real and imaginary parts, and join them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.ir import ArrayType, as_primitive
from numlift.ir.checker import require
from numlift.ir.value import Value, filled
from numlift.ops.primitives.elementwise import ufunc

Array = NDArray[Any]


def real_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.empty(0, dtype).real.dtype


def complex_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.result_type(dtype, 1j)


def _part_type(z: ArrayType) -> ArrayType:
    require(z.dtype.kind == "c", "only complex numbers have parts")
    return ArrayType(z.shape, real_dtype(z.dtype))


@as_primitive(_part_type)
def real(z: Array) -> Array:
    return z.real


@as_primitive(_part_type)
def imag(z: Array) -> Array:
    return z.imag


def _from_parts_type(x: ArrayType, y: ArrayType) -> ArrayType:
    require(x == y and x.dtype.char in "fd", "the parts must both be float32 or float64")
    return ArrayType(x.shape, complex_dtype(x.dtype))


@as_primitive(_from_parts_type)
def from_parts(x: Array, y: Array) -> Array:
    """``x + 1j * y``, but with infinities and the signs of zeros intact."""
    return np.stack([x, y], -1).copy().view(complex_dtype(x.dtype))[..., 0]


def real_part(x: Value) -> Value:
    return real(x) if x.dtype.kind == "c" else x


def imaginary_part(x: Value) -> Value:
    return imag(x) if x.dtype.kind == "c" else filled(x.shape, 0, x.dtype)


def conjugated(x: Value) -> Value:
    return ufunc(np.conjugate)(x) if x.dtype.kind == "c" else x


def times_i(x: Value) -> Value:
    """The imaginary numbers that have the real ``x`` as their parts."""
    return from_parts(filled(x.shape, 0, x.dtype), x)


def squared_modulus(x: Value) -> Value:
    return real(x) * real(x) + imag(x) * imag(x) if x.dtype.kind == "c" else x * x
