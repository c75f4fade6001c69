"""Converts arrays and dtypes between NumPy and PyTorch."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

Tensor: TypeAlias = Any

_THEIRS = {np.dtype(code): getattr(torch, np.dtype(code).name) for code in "?bhiqBHIQefdFD"}
_OURS = {theirs: np.dtype(ours.name) for ours, theirs in _THEIRS.items()}
# PyTorch has next to no arithmetic for these, so a program holds their bits as signed integers.
WIDE_UNSIGNED = "HIL"
_HELD = _THEIRS | {np.dtype(code): _THEIRS[np.dtype(code.lower())] for code in WIDE_UNSIGNED}


def torch_dtype(dtype: np.dtype[Any]) -> Any:
    return _THEIRS[dtype]


def held_dtype(dtype: np.dtype[Any]) -> Any:
    return _HELD[dtype]


def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    if dtype not in _OURS:
        raise TypeError(f"NumPy has no dtype for {dtype}; convert the tensor, as with .float()")
    return _OURS[dtype]


def to_tensor(array: NDArray[Any], device: Any) -> Tensor:
    """It shares the memory if PyTorch can: that has no read-only tensors or negative strides."""
    dtype = _OURS[_THEIRS[array.dtype.newbyteorder("=")]]
    is_regular = all(stride >= 0 and stride % array.itemsize == 0 for stride in array.strides)
    if not (is_regular and array.flags.behaved and array.dtype.isnative):
        array = np.array(array, dtype, order="C")
    return torch.from_numpy(array.view(dtype)).to(device)


def to_numpy(tensor: Tensor) -> NDArray[Any]:
    array: NDArray[Any] = tensor.numpy(force=True)
    return array
