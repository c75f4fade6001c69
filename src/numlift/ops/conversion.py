"""Converts arguments to values, casts between dtypes, and demands constants where needed."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from numlift.ir import Dim, Literal
from numlift.ir.context import trace_context
from numlift.ir.value import Value, call, filled
from numlift.ops import primitives
from numlift.ops.emit import Failure, elements, emit, fail_where, literal
from numlift.ops.matching import match_shapes
from numlift.ops.refusals import supported_dtype, unsupported

_PYTHON_TYPES = {"b": bool, "f": float, "c": complex, "i": int, "u": int, "O": int}


def as_value(thing: Any, dtype: Any = None) -> Value:
    """Python's scalars and ``Dim`` become weak values, unless given a ``dtype``."""
    if isinstance(thing, Value):
        value = thing
    elif type(thing) in (bool, int, float, complex):
        value = Value(Literal(thing), weak=True)
    elif isinstance(thing, Dim):
        value = Value(primitives.size_value(size=thing).atom, weak=True)
    elif isinstance(thing, list | tuple) and _holds_values(thing):
        return _stack_items([as_array(item, dtype) for item in thing])
    elif isinstance(thing, np.ndarray) and type(thing) not in (np.ndarray, np.memmap):
        raise unsupported(
            f"the array subclass {type(thing).__name__}", "Pass `np.asarray` of it, if that serves."
        )
    else:
        array = np.asarray(thing, dtype)
        native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
        return literal(array.astype(supported_dtype(native), copy=False))
    return value if dtype is None else cast(value, dtype)


def as_array(thing: Any, dtype: Any = None) -> Value:
    """``np.asarray``, whose result is never weak."""
    value = as_value(thing, dtype)
    return cast(value, value.dtype) if value.weak else value


def _holds_values(thing: Any) -> bool:
    if isinstance(thing, list | tuple):
        return any(map(_holds_values, thing))
    return isinstance(thing, Value | Dim)


def _stack_items(items: list[Value]) -> Value:
    ragged = Failure(ValueError, "setting an array element with a sequence of inhomogeneous shape")
    dtype, items = common_dtype(*items), match_shapes(items, ragged)
    rows = [emit(primitives.reshape, cast(x, dtype), shape=(1, *x.shape)) for x in items]
    return emit(primitives.concatenate, *rows, axis=0) if len(rows) > 1 else rows[0]


def cast(x: Value, dtype: Any) -> Value:
    """``x`` in ``dtype``, never weak. A Python scalar that does not fit it raises, as in NumPy."""
    dtype = supported_dtype(dtype)
    if x.dtype.kind == "c" and dtype.kind != "c":
        if x.weak and dtype.kind != "b":
            raise TypeError(f"a Python complex cannot be converted to {dtype}")
        x = Value(x.atom) != 0 if dtype.kind == "b" else emit(primitives.real, x)
    if x.weak:
        if isinstance(x.atom, Literal):
            with np.errstate(over="ignore"):
                return filled((), x.atom.value.item(), dtype)
        x = Value(x.atom)
        if dtype.kind in "iu" and not np.can_cast(x.dtype, dtype):
            _check_fits(x, dtype)
    return x if x.dtype == dtype else emit(primitives.convert, x, dtype=dtype)


def _check_fits(x: Value, dtype: np.dtype[Any]) -> None:
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    if x.dtype.kind == "f":
        fail_where(x != x, Failure(ValueError, "cannot convert float NaN to integer"))
        whole = call(np.trunc, x)
        error = Failure(OverflowError, f"Python float out of bounds for {dtype}")
        fail_where((whole < float(low)) | (whole >= float(high + 1)), error)
    else:
        error = Failure(OverflowError, f"Python integer {{}} out of bounds for {dtype}")
        fail_where((x < low) | (x > high), error, cast(x, np.int64))


def promotion_type(x: Value) -> Any:
    """What ``ufunc.resolve_dtypes`` takes: ``int`` or ``float`` for a weak number."""
    return _PYTHON_TYPES[x.dtype.kind] if x.weak and x.dtype != bool else x.dtype


def stand_in(x: Value) -> Any:
    """What ``np.result_type`` takes: a Python zero for a weak value."""
    return _PYTHON_TYPES[x.dtype.kind]() if x.weak else x.dtype


def common_dtype(*values: Value) -> np.dtype[Any]:
    return np.result_type(*map(stand_in, values))


def floating(x: Value) -> Value:
    """``x``, as float64 unless it is floating or complex already."""
    return cast(x, x.dtype if x.dtype.kind in "fc" else np.float64)


def require_real(*values: Value) -> None:
    if any(x.dtype.kind == "c" for x in values):
        raise unsupported("this operation on complex numbers", "Take their parts separately.")


def specialising(specialise: Callable[[Value], Any]) -> contextlib.AbstractContextManager[None]:
    """Where a composition wants a constant and has a traced value, let it ask ``specialise``.

    That returns the value's elements, having made sure that they hold at run time, or None.
    """
    return trace_context.using(specialise=specialise)


def known(x: Value) -> Any:
    """The elements of ``x`` as an ndarray, specialising it if need be, or None."""
    array = elements(x)
    array = trace_context.specialise(x) if array is None else array
    return None if array is None else np.asarray(array)


def constant(thing: Any, what: str) -> Any:
    """``thing`` with no values left in it."""
    if type(thing) in (list, tuple):
        return type(thing)(constant(item, what) for item in thing)
    if not isinstance(thing, Value | Dim):
        return thing
    value = as_value(thing)
    if (array := known(value)) is None:
        raise unsupported(
            f"a traced value for {what}", "Pass a constant, or mark the argument as static."
        )
    return array.item() if value.weak else array[()]


def constant_int(thing: Any, what: str) -> int:
    return operator.index(constant(thing, what))
