"""Diagonals and triangles."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from numlift.ir.sizes import larger, smaller
from numlift.ir.value import Value, filled
from numlift.ops import primitives
from numlift.ops.allocation import allocated_extent
from numlift.ops.binding import DType, implements
from numlift.ops.conversion import cast
from numlift.ops.emit import emit
from numlift.ops.functions.creation import eye, tri
from numlift.ops.functions.padding import pad
from numlift.ops.functions.reductions import cumprod, total
from numlift.ops.functions.shapes import flip, moveaxis, ravel
from numlift.ops.positions import Span, iota
from numlift.ops.ufuncs import select

_BOOL = np.dtype(bool)


@implements(np.diagonal)
def diagonal(a: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    if a.ndim < 2:
        raise ValueError("diag requires an array of at least two dimensions")
    rows, columns = normalize_axis_tuple((axis1, axis2), a.ndim)
    top, left = max(-offset, 0), max(offset, 0)
    length = larger(smaller(a.shape[rows] - top, a.shape[columns] - left), 0)
    indices = (Span(start, length).positions() for start in (top, left))
    return moveaxis(emit(primitives.gather, a, *indices, axes=(rows, columns), batch=0), 0, -1)


@implements(np.trace)
def trace(
    a: Value, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DType | None = None
) -> Value:
    return total(diagonal(a, offset, axis1, axis2), -1, dtype)


@implements(np.linalg.diagonal)
def _last_diagonal(x: Value, offset: int = 0) -> Value:
    return diagonal(x, offset, -2, -1)


@implements(np.linalg.trace)
def _last_trace(x: Value, offset: int = 0, dtype: DType | None = None) -> Value:
    return trace(x, offset, -2, -1, dtype)


def _where(mask: Value, x: Value) -> Value:
    return select(mask, x, filled((), 0, x.dtype))


@implements(np.diag)
def diag(v: Value, k: int = 0) -> Value:
    if v.ndim not in (1, 2):
        raise ValueError("Input must be 1- or 2-d.")
    return diagonal(v, k) if v.ndim == 2 else diagflat(v, k)


@implements(np.diagflat)
def diagflat(v: Value, k: int = 0) -> Value:
    by_column = pad(ravel(v), (max(k, 0), max(-k, 0)))
    return _where(eye(by_column.size, k=k, dtype=_BOOL), by_column)


def _lower(m: Value, k: Any) -> Value:
    return tri(m.shape[-2:][0], m.shape[-1], k, _BOOL)


@implements(np.tril)
def tril(m: Value, k: Any = 0) -> Value:
    return _where(_lower(m, k), m)


@implements(np.triu)
def triu(m: Value, k: Any = 0) -> Value:
    return _where(~_lower(m, k - 1), m)


@implements(np.vander)
def vander(x: Value, N: Any = None, increasing: bool = False) -> Value:
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    columns = iota(x.size if N is None else allocated_extent(N, 8, x.size))
    powers = cumprod(select(columns == 0, 1, cast(x, np.promote_types(x.dtype, int))[:, None]), 1)
    return powers if increasing else flip(powers, 1)
