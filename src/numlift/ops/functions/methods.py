"""The methods and attributes of ``ndarray`` that write nothing."""

from __future__ import annotations

from typing import Any

import numpy as np

from numlift.ops.conversion import cast
from numlift.ops.functions.creation import check_casting
from numlift.ops.functions.shapes import matrix_transpose, transpose
from numlift.ops.registry import ATTRIBUTES, FUNCTIONS, METHODS
from numlift.ops.value import Value

# Each has the signature of NumPy's function with the same name.
_LIKE_FUNCTIONS = """
    all any argmax argmin copy cumprod cumsum dot max mean min prod ravel squeeze std sum swapaxes var
"""


def _astype(
    a: Value,
    dtype: Any,
    order: str = "K",
    casting: str = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Value:
    check_casting(a.dtype, np.dtype(dtype), casting)
    return cast(Value(a.atom), dtype)


def _reshape(a: Value, shape: Any, *more: Any, **options: Any) -> Any:
    return FUNCTIONS[np.reshape](a, (shape, *more) if more else shape, **options)


def _transpose(a: Value, axes: Any = None, *more: Any) -> Any:
    return FUNCTIONS[np.transpose](a, (axes, *more) if more else axes)


METHODS.update({name: FUNCTIONS[getattr(np, name)] for name in _LIKE_FUNCTIONS.split()})
METHODS.update(astype=_astype, flatten=FUNCTIONS[np.ravel], reshape=_reshape, transpose=_transpose)
ATTRIBUTES.update(
    T=transpose,
    mT=matrix_transpose,
    itemsize=lambda a: a.dtype.itemsize,
    nbytes=lambda a: a.size * a.dtype.itemsize,
    device=lambda a: "cpu",
)
