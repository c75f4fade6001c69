"""Operands that NumPy converts by the sequence or the buffer protocol, such as a deque."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from numlift.capture.tracer import Tracer

_SCALARS = (str, bytes, np.generic, int, float, complex)


def is_buffer(x: Any) -> bool:
    """Whether ``x`` exports its memory, by the buffer protocol or the array interface."""
    if isinstance(x, _SCALARS):
        return False
    try:
        memoryview(x).release()
    except TypeError:
        return hasattr(x, "__array_interface__")
    return True


def is_sequence(x: Any) -> bool:
    """Whether NumPy would read ``x`` item by item."""
    has_items = hasattr(type(x), "__len__") and hasattr(type(x), "__getitem__")
    return has_items and not isinstance(x, (*_SCALARS, Mapping))


def as_operand(x: Any) -> Any:
    """A buffer as an array, a sequence as a list, which may hold tracers, and the rest as it is."""
    if isinstance(x, (Tracer, list, tuple, *_SCALARS)) or hasattr(type(x), "__array__"):
        return x
    if hasattr(type(x), "__array_ufunc__"):
        return x
    if is_buffer(x):
        return np.array(x)
    return list(map(as_operand, x)) if is_sequence(x) and type(x) is not range else x
