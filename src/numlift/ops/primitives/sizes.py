"""``define_size`` turns an integer value into a symbolic size, and ``size_value`` turns it back."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.ir import ArrayType, Symbol, as_primitive
from numlift.ir.checker import require
from numlift.ops.primitives.control import INDEX


def _define_size_types(value: ArrayType, *, defines: Symbol) -> list[ArrayType]:
    require(value == INDEX, "a size must be an int64 scalar")
    return []


@as_primitive(_define_size_types, multiple_results=True, cost=0)
def define_size(value: NDArray[Any], *, defines: Symbol) -> list[Any]:
    """Let later types use ``value``, which must lie within the symbol's bounds."""
    return []


@as_primitive(lambda *, size: INDEX, cost=0)
def size_value(*, size: int) -> np.int64:
    return np.int64(size)
