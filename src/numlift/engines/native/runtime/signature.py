"""``make_entry``: from a kernel's parameters and results to a builtin function that calls it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from numlift._records import NamedTuple
from numlift.engines.native.llvm.loader import Library
from numlift.engines.native.runtime.library import new_builtin
from numlift.engines.native.runtime.python.entry import (
    SCALAR_CELLS,
    AxisRecord,
    EntryHeader,
    LeafRecord,
    Storage,
)
from numlift.engines.native.runtime.python.numpy_abi import ALIGNED, C_CONTIGUOUS, F_CONTIGUOUS

Shape: TypeAlias = Sequence[int | str]
"""A string names a run-time size. Sizes take their slots in order of first appearance."""

Entry: TypeAlias = Callable[..., tuple[Any, ...] | int | None]
"""Returns the results, a kernel's own status, or None if the arguments do not match exactly."""

_PYTHON_TYPES = {np.dtype(kind): kind for kind in (bool, int, float, complex)}


class Parameter(NamedTuple):
    dtype: np.dtype[Any]
    shape: Shape
    strides: Sequence[int] | None = None
    """In elements. None means contiguous: in C's order, unless ``is_fortran``."""
    kind: Literal["array", "scalar", "python"] = "array"
    is_fortran: bool = False


class Result(NamedTuple):
    dtype: np.dtype[Any]
    shape: Shape
    scalar: bool = False
    """Whether it is a NumPy scalar, and not a fresh C-contiguous array."""


def make_entry(
    library: Library,
    symbol: str,
    parameters: Sequence[Parameter],
    results: Sequence[Result],
    callback: Callable[[int, int], object] | None,
    release_gil: bool,
) -> Entry:
    """A builtin that checks its arguments, allocates the results and runs a kernel.

    The kernel's ``nl_call_python(run, site, cells)`` calls ``callback(site, address of cells)``.
    """
    table = _EntryTable(parameters)
    for parameter in parameters:
        table.add(parameter)
    for dtype, shape, scalar in results:
        table.add(Parameter(dtype, shape, kind="scalar" if scalar else "array"))
    kernel = library.address(symbol)
    header = EntryHeader(kernel, release_gil, len(parameters), len(results), len(table.sizes))
    packed = b"".join(map(bytes, [header, *table.leaves, *table.axes]))
    entry: Entry = new_builtin((packed, callback, library, table.dtypes))
    return entry


class _EntryTable:
    def __init__(self, parameters: Sequence[Parameter]) -> None:
        names = (name for leaf in parameters for name in leaf.shape if isinstance(name, str))
        self.sizes = {name: number for number, name in enumerate(dict.fromkeys(names))}
        self.leaves: list[LeafRecord] = []
        self.axes: list[AxisRecord] = []
        self.dtypes: list[np.dtype[Any]] = []  # Kept alive, as leaves hold their addresses.

    def add(self, leaf: Parameter) -> None:
        dtype, ndim = np.dtype(leaf.dtype), len(leaf.shape)
        assert dtype.isnative and not dtype.hasobject and dtype.itemsize <= 8 * SCALAR_CELLS
        assert leaf.kind == "array" or ndim == 0
        storage, types = _representation(leaf.kind, dtype)
        contiguous = F_CONTIGUOUS if leaf.is_fortran else C_CONTIGUOUS
        flags = ALIGNED | (contiguous if leaf.strides is None else 0)
        self.dtypes.append(dtype)
        objects = id(types[0]), id(types[-1]), id(dtype)
        self.leaves.append(
            LeafRecord(storage, *objects, dtype.itemsize, flags, ndim, len(self.axes))
        )
        for extent, stride in zip(leaf.shape, leaf.strides or [0] * ndim, strict=True):
            encoded = ~self.sizes[extent] if isinstance(extent, str) else extent
            self.axes.append(AxisRecord(encoded, stride * dtype.itemsize))


@functools.cache
def _representation(kind: str, dtype: np.dtype[Any]) -> tuple[Storage, list[type]]:
    if kind == "array":
        return Storage.ARRAY, [np.ndarray]
    if kind == "python":
        return Storage.INTEGER if dtype.kind in "bi" else Storage.INLINE, [_PYTHON_TYPES[dtype]]
    codes = (code for code in np.typecodes["All"] if np.dtype(code) == dtype)
    return Storage.INLINE, list(dict.fromkeys(np.dtype(code).type for code in codes))
