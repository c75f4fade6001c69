"""NumPy's errors for an array that is too large to exist.

A fused loop never stores most arrays, so without these checks an absurd count would run for years,
or overflow the size that it is multiplied into.
"""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from numlift.ir import Dim, Shape, Size
from numlift.ir.sizes import substitute, symbols_in
from numlift.ir.value import Value
from numlift.ops.conversion import as_array, cast
from numlift.ops.dimensions import NEGATIVE, as_extent, as_integer, listed
from numlift.ops.emit import Failure, fail_where

_TOO_BIG = Failure(
    ValueError,
    "array is too big; `arr.size * arr.dtype.itemsize` is larger than the maximum possible size.",
)
_NO_MEMORY = Failure(MemoryError, "Unable to allocate an array of several TiB or more")
# Sizes that only follow existing arrays are checked if they are multiplied by more than this.
_MODEST_FACTOR = 2**20


@functools.cache
def _most_bytes() -> int:
    """Below this, an array that does not fit in memory may still be computed in passing."""
    has_count = "SC_PHYS_PAGES" in getattr(os, "sysconf_names", ())
    return max(2**42, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if has_count else 0)


def require_allocatable(factors: Sequence[Size | Value], itemsize: int) -> None:
    """Fail unless an array with the product of ``factors`` as its size could be allocated.

    Call it before the factors become sizes, since an engine may run the arithmetic after a check
    without waiting for it.
    """
    if any(isinstance(factor, int) and factor <= 0 for factor in factors):
        return
    if not any(isinstance(factor, Value) for factor in factors):
        sizes: Any = math.prod(factors)
        likely = substitute(sizes, dict.fromkeys(symbols_in(sizes), 2))
        if likely < (_MODEST_FACTOR if isinstance(sizes, Dim) else _most_bytes() // itemsize):
            return
    floats = (cast(as_array(_in_range(factor)), np.float64) for factor in factors)
    size = math.prod(floats, start=as_array(float(itemsize)))
    fail_where(size >= 2.0**63, _TOO_BIG)
    fail_where(size >= float(_most_bytes()), _NO_MEMORY)


def _in_range(factor: Size | Value) -> Any:
    return float(min(factor, 2**64)) if isinstance(factor, int) else factor


def allocated_shape(shape: Any, itemsize: int, copies: Size = 1) -> Shape:
    """A ``shape`` argument, checked for ``copies`` of an array of that shape to be allocated."""
    counts = list(map(as_integer, listed(shape)))
    require_allocatable([*counts, copies], itemsize)
    return tuple(map(as_extent, counts))


def allocated_extent(count: Any, itemsize: int, copies: Size = 1, message: str = NEGATIVE) -> Size:
    """Like ``allocated_shape``, for one count. ``message`` is the error for a negative one."""
    count = as_integer(count)
    require_allocatable([count, copies], itemsize)
    return as_extent(count, message)
