"""``sort`` and ``argsort`` on the last axis. NaN is last, and ``stable`` keeps ties in order."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.ir import ArrayType, Size, as_primitive
from numlift.ir.checker import require
from numlift.ir.value import Value
from numlift.ops.primitives.costs import ROUTINE
from numlift.ops.primitives.indexing import gather


def _sort_type(x: ArrayType, *, stable: bool = True) -> ArrayType:
    require(x.ndim > 0, "a scalar has no order")
    return x


@as_primitive(_sort_type, cost=ROUTINE)
def sort(x: NDArray[Any], *, stable: bool = True) -> NDArray[Any]:
    return np.sort(x, stable=stable)


@as_primitive(lambda x, **params: ArrayType(_sort_type(x, **params).shape, np.int64), cost=ROUTINE)
def argsort(x: NDArray[Any], *, stable: bool = True) -> NDArray[np.int64]:
    return np.argsort(x, stable=stable).astype(np.int64, copy=False)


@sort.define_jvp
def _sort_jvp(tangents: list[Value], result: Value, x: Value, **params: bool) -> Value:
    return gather(tangents[0], argsort(x, **params), axes=(x.ndim - 1,), batch=x.ndim - 1)


@sort.define_batch
def _sort_batch(size: Size, _: Any, x: Value, **params: bool) -> Value:
    return sort(x, **params)


@argsort.define_batch
def _argsort_batch(size: Size, _: Any, x: Value, **params: bool) -> Value:
    return argsort(x, **params)
