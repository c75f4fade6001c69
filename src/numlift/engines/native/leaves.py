"""Arguments and results, between the forms that Python has and those that a kernel takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from numlift.engines.native.runtime import Entry
from numlift.ir import ArrayType
from numlift.ir.types import is_opaque

_PYTHON_SCALARS = {kind: np.dtype(kind) for kind in (bool, int, float, complex)}


def is_number(type: ArrayType) -> bool:
    """A single opaque element crosses the entry as an array without axes."""
    return not type.ndim and not is_opaque(type.dtype)


def with_single_elements(entry: Entry, given: Sequence[int], made: Sequence[int]) -> Entry:
    """An entry that takes and gives opaque scalars at these positions."""

    def call(*leaves: Any) -> tuple[Any, ...] | int | None:
        arguments = list(leaves)
        for k in given:
            if type(arguments[k]) is not np.void:
                return None
            arguments[k] = np.array(arguments[k])
        outputs = entry(*arguments)
        if not made or type(outputs) is not tuple:
            return outputs
        return tuple(x[()] if k in made else x for k, x in enumerate(outputs))

    return call


def viewed(array: Any, declared: ArrayType) -> Any:
    """An output of the legalised program, as the dtype that it stands for."""
    return array.view(declared.dtype).reshape(array.shape[: declared.ndim])


def _strides_vary(array: Any, declared: ArrayType) -> bool:
    """Whether another run-time size would give other strides, each of which needs a kernel."""
    if array.flags.forc:
        return False
    spans = list(map(abs, array.strides))
    sizes = zip(spans, declared.shape, strict=False)
    return any(0 < span < max(spans) and not isinstance(size, int) for span, size in sizes)


def prepared(leaf: Any, declared: ArrayType) -> Any:
    """The leaf itself if a kernel can read it where it is, and otherwise a copy."""
    dtype = declared.dtype
    if type(leaf) is np.ndarray:
        whole_steps = all(stride % dtype.itemsize == 0 for stride in leaf.strides)
        if leaf.dtype == dtype and leaf.flags.aligned and whole_steps:
            return leaf.copy() if declared.free_symbols and _strides_vary(leaf, declared) else leaf
    elif (type(leaf) is dtype.type and is_number(declared)) or (
        type(leaf) in _PYTHON_SCALARS
        and _PYTHON_SCALARS[type(leaf)] == dtype
        and (dtype.kind != "i" or leaf.bit_length() < 64)
    ):
        return leaf
    return np.array(leaf, dtype, order="C")
