"""Factorisations of the matrices on the last two axes. All operands have the same leading axes.

None of them raises: a matrix that cannot be factorised gives NaN throughout.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg
from numpy.typing import NDArray

from numlift.ir import ArrayType, Size
from numlift.ir.checker import require
from numlift.ops.primitives.base import Operation, operation
from numlift.ops.primitives.shorthand import with_lanes
from numlift.ops.value import Value


class Lapack(Operation):
    """The inner loop of one of NumPy's own generalised ufuncs."""

    def __init__(self, name: str, gufunc: np.ufunc, infer: Callable[..., Any]) -> None:
        super().__init__(name, infer, gufunc, multiple_results=gufunc.nout > 1)
        self.gufunc = gufunc
        self.define_batch(self._batch)

    def _batch(self, size: Size, batched: Sequence[bool], *operands: Value) -> Value | list[Value]:
        results = self.bind(*with_lanes(size, batched, operands))
        return results if self.multiple_results else results[0]


def _square(a: ArrayType) -> ArrayType:
    require(a.ndim >= 2 and a.shape[-1] == a.shape[-2], "the matrices must be square")
    require(a.dtype == np.float64, "the matrices must be float64")
    return a


def _scalar_for_each(a: ArrayType) -> ArrayType:
    return ArrayType(_square(a).shape[:-2], a.dtype)


def _solution(a: ArrayType, b: ArrayType) -> ArrayType:
    require(b == ArrayType((*_square(a).shape[:-1], *b.shape[-1:]), a.dtype), "`b` does not fit")
    return b


cholesky = Lapack("cholesky", _umath_linalg.cholesky_lo, _square)
solve = Lapack("solve", _umath_linalg.solve, _solution)
det = Lapack("det", _umath_linalg.det, _scalar_for_each)
slogdet = Lapack("slogdet", _umath_linalg.slogdet, lambda a: [_scalar_for_each(a)] * 2)


def _pinv_type(a: ArrayType, *, cutoff: float) -> ArrayType:
    require(a.ndim >= 2 and a.dtype == np.float64, "it takes float64 matrices")
    return ArrayType((*a.shape[:-2], a.shape[-1], a.shape[-2]), a.dtype)


@operation(_pinv_type)
def pinv(a: NDArray[Any], *, cutoff: float) -> NDArray[Any]:
    """The pseudo-inverse, without the singular values below ``cutoff`` times the largest."""
    finite = np.isfinite(a).all((-2, -1), keepdims=True)
    return np.where(finite, np.linalg.pinv(np.where(finite, a, 0), cutoff), np.nan)


@pinv.define_batch
def _pinv_batch(size: Size, _: Any, a: Value, *, cutoff: float) -> Value:
    return pinv(a, cutoff=cutoff)
