"""Putting elements in order."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.ir import ArrayType, Size
from numlift.ir.checker import require
from numlift.ops.primitives.base import operation
from numlift.ops.value import Value


def _argsort_type(x: ArrayType) -> ArrayType:
    require(x.ndim > 0, "a scalar has no order")
    return ArrayType(x.shape, np.int64)


@operation(_argsort_type)
def argsort(x: NDArray[Any]) -> NDArray[np.int64]:
    """The positions that sort the last axis. Equal elements keep their order, and NaN is last."""
    return np.argsort(x, kind="stable").astype(np.int64, copy=False)


@argsort.define_batch
def _argsort_batch(size: Size, _: Any, x: Value) -> Value:
    return argsort(x)
