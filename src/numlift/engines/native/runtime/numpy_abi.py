"""The parts of NumPy 2's stable C interface that generated code relies on."""

from __future__ import annotations

import ctypes

import numpy as np
from numpy._core.multiarray import _ARRAY_API

C_CONTIGUOUS, ALIGNED = 0x1, 0x100

_API_POSITIONS = {"PyArray_Scalar": 60, "PyArray_NewFromDescr": 94, "PyArray_EquivTypes": 182}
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


def api_symbols() -> dict[str, int]:
    """The addresses of NumPy's functions, which it exports through a table and not by name."""
    prototype = ctypes.PYFUNCTYPE(
        ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p
    )
    open_capsule = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
    table = open_capsule(_ARRAY_API, None)
    return {name: table[position] for name, position in _API_POSITIONS.items()}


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
