"""What the overloads for signals and images share: the filter primitives, and extended arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from numlift.ir import Size, Symbol
from numlift.ir.value import Value
from numlift.ops.binding import Operand, implements
from numlift.ops.conversion import cast
from numlift.ops.dimensions import as_shape
from numlift.ops.primitives import define_size, filters


def correlated(x: Any, kernel: Any, shape: Sequence[int], strong: bool = False) -> Any:
    """``sum(x[i + k] * kernel[k])`` for each ``i`` of ``shape``. Both have one dtype and rank."""
    return filters.correlate.evaluate(x, kernel, shape=tuple(shape), batch=0, strong=strong)


@implements(correlated)
def _correlated(x: Value, kernel: Value, shape: Any, strong: bool = False) -> Value:
    return filters.correlate(x, kernel, shape=as_shape(shape), batch=0, strong=strong)


def filtered(x: Any, *operands: Any) -> Any:
    """The columns of ``x`` after each recursive filter ``b, a, zi`` of ``operands`` in turn."""
    return filters.recursive_filter.evaluate(x, *operands)


@implements(filtered)
def _filtered(x: Value, *operands: Value) -> list[Value]:
    return filters.recursive_filter.bind(x, *operands)


def run_time_size(count: Any, likely: int | None = None) -> Any:
    """A count that is not negative. If it is traced, no guard fixes the arrays of this size."""
    return count


@implements(run_time_size)
def _run_time_size(count: Operand, likely: int | None = None) -> Size:
    symbol = Symbol("n", likely=likely)
    define_size.bind(cast(count, np.int64), defines=symbol)
    return symbol.size


def along(x: Any, axis: int, start: Any, stop: Any = None, step: int | None = None) -> Any:
    """A slice of one axis, which is counted from 0."""
    return x[(slice(None),) * axis + (slice(start, stop, step),)]


def sources(places: Any, size: Any, mode: str) -> Any:
    """The positions that an axis repeats at any ``places``, in one of ``scipy.ndimage``'s modes."""
    if mode == "wrap":
        return places % size
    if mode == "reflect":
        places = places % (2 * size)
        return np.minimum(places, 2 * size - 1 - places)
    if mode == "mirror":
        places = places % np.maximum(2 * size - 2, 1)
        return np.minimum(places, 2 * size - 2 - places)
    return np.minimum(np.maximum(places, 0), size - 1)


def extended(
    x: Any, axis: int, before: Any, after: Any, mode: str = "constant", fill: Any = 0
) -> Any:
    """``x`` with borders along an axis: ``fill`` in the mode "constant", and otherwise copies."""
    size, borders = x.shape[axis], []
    for start, width in ((-before, before), (size, after)):
        if mode == "constant":
            shape = (*x.shape[:axis], width, *x.shape[axis + 1 :])
            borders.append(np.full(shape, fill, x.dtype))
        else:
            places = sources(np.arange(width) + start, size, mode)
            borders.append(np.take(x, places, axis, mode="clip"))
    return np.concatenate([borders[0], x, borders[1]], axis)
