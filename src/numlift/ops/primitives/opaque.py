"""``wrap`` and ``unwrap`` convert between opaque elements, such as keys, and their integers."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.ir import ArrayType, as_primitive
from numlift.ir.checker import require
from numlift.ir.types import dtype_name, is_opaque

Array = NDArray[Any]


def stored_type(x: ArrayType) -> ArrayType:
    require(is_opaque(x.dtype), "the elements are not opaque")
    return ArrayType((*x.shape, *x.dtype[0].shape), x.dtype[0].base)


def _wrap_type(data: ArrayType, *, dtype: np.dtype[Any]) -> ArrayType:
    one = stored_type(ArrayType((), dtype))
    result = ArrayType(data.shape[: data.ndim - one.ndim], dtype)
    require(stored_type(result) == data, f"each {dtype_name(dtype)} is stored as {one}")
    return result


@as_primitive(_wrap_type)
def wrap(data: Array, *, dtype: np.dtype[Any]) -> Array:
    shape = data.shape[: data.ndim - dtype[0].ndim]
    return np.ravel(data).view(dtype).reshape(shape)


@as_primitive(stored_type)
def unwrap(x: Array) -> Array:
    return np.ravel(x).view(x.dtype[0].base).reshape(x.shape + x.dtype[0].shape)


wrap.define_batch(lambda size, batched, data, *, dtype: wrap(data, dtype=dtype))
unwrap.define_batch(lambda size, batched, x: unwrap(x))
