"""Primitives with weaker guarantees than NumPy's, which frameworks have and decompositions use."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.ir import ArrayType, as_primitive
from numlift.ops import scipy_special as special

Array = NDArray[Any]


@as_primitive(lambda x, *, dtype: ArrayType(x.shape, dtype))
def truncate(x: Array, *, dtype: np.dtype[Any]) -> Array:
    """A float as an int32 or an int64. What does not fit may become anything."""
    return x.astype(dtype)


@as_primitive(lambda a, b: a)
def quotient(a: Array, b: Array) -> Any:
    """Integer division towards zero. The divisor is neither 0 nor -1."""
    return (a - np.fmod(a, b)) // b


@as_primitive(lambda x, *, axes: x)
def reverse(x: Array, *, axes: tuple[int, ...]) -> Array:
    return np.flip(x, axes)


@as_primitive(lambda x: x)
def optimisation_barrier(x: Array) -> Array:
    """A value whose origin the compiler may not use. Only one that rewrites arithmetic needs it."""
    return x


@as_primitive(lambda x: x)
def log_gamma(x: Array) -> Any:
    """``gammaln`` of a finite number."""
    return special.gammaln(x)


@as_primitive(lambda x: x)
def digamma(x: Array) -> Any:
    """``psi`` of a positive number."""
    return special.psi(x)
