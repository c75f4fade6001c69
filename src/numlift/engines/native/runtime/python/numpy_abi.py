"""The parts of NumPy 2's stable C interface that generated code relies on."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy._core.multiarray import _ARRAY_API

C_CONTIGUOUS, F_CONTIGUOUS, ALIGNED = 0x1, 0x2, 0x100

_API_POSITIONS = {
    "PyArray_Scalar": 60,
    "PyArray_NewFromDescr": 94,
    "PyArray_EquivTypes": 182,
    "PyDataMem_SetHandler": 304,
    "PyDataMem_GetHandler": 305,
    "PyDataMem_DefaultHandler": 306,
}
_DTYPE_FUNCTIONS_POSITION = 365
_OBJECT_HEAD = (
    ("reference_counts", ctypes.c_byte * (object.__basicsize__ - ctypes.sizeof(ctypes.c_void_p))),
    ("type", ctypes.c_void_p),
)


class ScalarObject(ctypes.Structure):
    """A NumPy scalar, or a Python float. Any object has the ``type``."""

    _fields_ = (*_OBJECT_HEAD, ("value", ctypes.c_int64))


class ArrayObject(ctypes.Structure):
    _fields_ = (
        *_OBJECT_HEAD,
        ("data", ctypes.c_void_p),
        ("ndim", ctypes.c_int32),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("base", ctypes.c_void_p),
        ("dtype", ctypes.c_void_p),
        ("flags", ctypes.c_int32),
    )


class _UfuncObject(ctypes.Structure):
    _fields_ = (
        *_OBJECT_HEAD,
        ("counts", ctypes.c_int32 * 4),
        ("functions", ctypes.POINTER(ctypes.c_void_p)),
        ("data", ctypes.POINTER(ctypes.c_void_p)),
    )


class _DtypeFunctions(ctypes.Structure):
    """The sorts are listed as quick, heap and stable."""

    _fields_ = (
        ("earlier", ctypes.c_void_p * 33),
        ("sort", ctypes.c_void_p * 3),
        ("argsort", ctypes.c_void_p * 3),
    )


def _api_table() -> Any:
    """NumPy exports its functions through a table, and not by name."""
    prototype = ctypes.PYFUNCTYPE(
        ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p
    )
    open_capsule = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
    return open_capsule(_ARRAY_API, None)


def api_symbols() -> dict[str, int]:
    table = _api_table()
    return {name: table[position] for name, position in _API_POSITIONS.items()}


def sort_function(dtype: np.dtype[Any], indirect: bool, stable: bool) -> int:
    """The address of ``i32 sort(ptr keys, [ptr positions,] i64 count, ptr unused)``."""
    prototype = ctypes.PYFUNCTYPE(ctypes.POINTER(_DtypeFunctions), ctypes.py_object)
    functions = prototype(_api_table()[_DTYPE_FUNCTIONS_POSITION])(dtype).contents
    address: int = (functions.argsort if indirect else functions.sort)[2 if stable else 0]
    return address


def inner_loop(ufunc: np.ufunc, signature: str) -> tuple[int, int]:
    """The addresses of a ufunc's loop for a signature such as ``"dd->d"``, and of its data.

    The loop is ``void loop(ptr operands, ptr dimensions, ptr byte_strides, ptr data)``.
    """
    if signature in ufunc.types:
        position = ufunc.types.index(signature)
        fields = _UfuncObject.from_address(id(ufunc))
        if fields.functions and fields.functions[position]:
            return fields.functions[position], (fields.data and fields.data[position]) or 0
    raise LookupError(f"{ufunc.__name__} has no inner loop for {signature!r}")
