"""The strides that NumPy's array would have, which decide whether ``reshape`` copies.

They count elements. None means that they are unknown, as for the results of most functions.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from numlift.ir import Dim, Shape, Size
from numlift.ir.sizes import proves_at_least

Strides: TypeAlias = tuple[Size, ...] | None


def order_letter(order: str | None, default: str) -> str:
    """NumPy takes an ``order`` in either case, and None for the function's own."""
    letter = default if order is None else order.upper()
    if letter not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    return letter


def of_array(array: NDArray[Any]) -> Strides:
    if any(stride % array.itemsize for stride in array.strides):
        return None
    return tuple(stride // array.itemsize for stride in array.strides)


def packed(shape: Shape, order: Sequence[int] | None = None) -> tuple[Size, ...]:
    """Strides without gaps. ``order`` lists the axes from slowest to fastest, and is C's."""
    strides: list[Size] = [1] * len(shape)
    stride: Size = 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], stride = stride, stride * shape[axis]
    return tuple(strides)


def is_packed(shape: Shape, strides: Strides) -> bool | None:
    """Whether the array is C-contiguous, if that is known."""
    if 0 in shape or all(size == 1 for size in shape):
        return True
    if strides is None:
        return None
    if all(n == 1 or a == b for n, a, b in zip(shape, strides, packed(shape), strict=True)):
        return True
    return None if _is_symbolic(*shape, *strides) else False


def is_descending(shape: Shape, strides: Strides) -> bool:
    """Whether the axes are surely in C's order, gaps and reversals aside."""
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    if len(axes) < 2 or is_packed(shape, strides):
        return True
    if strides is None:
        return False
    spans = [s if isinstance(s, Dim) else abs(s) for s in (strides[axis] for axis in axes)]
    return 0 not in spans and all(map(proves_at_least, spans, spans[1:]))


def following(shape: Shape, operands: Sequence[tuple[Shape, Strides]]) -> Strides:
    """The strides of an elementwise result, which keeps its operands' order if they agree."""
    ordered = {operand for operand in operands if sum(size != 1 for size in operand[0]) > 1}
    if all(is_descending(*operand) for operand in ordered):
        return packed(shape)
    own_shape, strides = next(iter(ordered))
    if len(ordered) > 1 or own_shape != shape or strides is None or 0 in strides:
        return None
    spans: Any = strides
    if _is_symbolic(*spans):
        return None
    return packed(shape, sorted(range(len(shape)), key=lambda axis: -abs(spans[axis])))


def dummy_array(shape: Any, strides: Any) -> NDArray[Any] | None:
    """An array with this layout, for NumPy to make views of. Its elements must not be read."""
    if strides is None or _is_symbolic(*shape, *strides):
        return None
    return as_strided(np.empty(1, np.uint8), shape, strides)


def _is_symbolic(*sizes: Size) -> bool:
    return any(isinstance(size, Dim) for size in sizes)
