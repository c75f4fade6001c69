"""The built-in ``sum``, which compensates for the rounding of Python floats from Python 3.12."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from numlift.capture.callees.rules import NOT_MINE, stands_for
from numlift.capture.control.generators import for_each, is_generated
from numlift.capture.control.loops import run_for
from numlift.capture.plain import is_collected, is_known, lift, stacked, to_value
from numlift.capture.python.arithmetic import python_number
from numlift.capture.python.sequences import Range, Steps
from numlift.capture.tracer import ArrayTracer, Kind, kind_of
from numlift.ops.primitives.parts import from_parts
from numlift.ops.ufuncs import select
from numlift.ops.value import Value

# For each class of total that has a loop of its own in CPython: the classes of item that the loop
# takes, and those of them whose addition it compensates.
_INTEGERS = (bool, int)
_LOOPS: dict[type, tuple[tuple[type, ...], tuple[type, ...]]] = {}
if sys.version_info >= (3, 14):
    _LOOPS[float] = ((float, *_INTEGERS),) * 2
    _LOOPS[complex] = ((complex, float, np.float64, *_INTEGERS),) * 2
elif sys.version_info >= (3, 12):
    _LOOPS[float] = (float, *_INTEGERS), (float,)


@stands_for(sum)
def _sum(iterable: Any, /, start: Any = 0) -> Any:
    if isinstance(iterable, ArrayTracer):
        return _of_array(iterable, start)
    is_constant = type(iterable) in (list, tuple, range) and is_known((iterable, start))
    if is_constant or isinstance(start, str | bytes | bytearray):
        return NOT_MINE
    is_long = is_collected(iterable) and len({item.__class__ for item in iterable}) == 1
    if is_long and kind_of(iterable[0]) is not Kind.PYTHON:
        return _of_array(lift(stacked(iterable)), start)
    total, error = start, 0.0
    # CPython never returns to its loops for numbers once it has left them.
    has_loops = bool(_LOOPS) and start.__class__ is not bool

    def add(item: Any) -> None:
        nonlocal total, error, has_loops
        if has_loops:
            has_loops = _is_number(total) and _is_number(item)
            total, error = _added(total, error, item)
        else:
            total = total + item

    if is_generated(iterable):
        for_each(iterable, add)
    elif is_long or type(iterable) in (Range, Steps):
        run_for(iterable, add)
    else:
        for item in iterable:
            add(item)
    return _corrected(total, error)


def _of_array(array: Any, start: Any) -> Any:
    if not array.ndim or array.known() is not None or array.traced_type.shape[0] == 0:
        return NOT_MINE
    return start + np.add.reduce(array, 0, np.result_type(start, array))


def _is_number(x: Any) -> bool:
    return isinstance(x, int | float | complex | np.generic)


def _added(total: Any, error: Any, item: Any) -> tuple[Any, Any]:
    """The total and the sum of its rounding errors, after one more item."""
    taken, compensated = _LOOPS.get(total.__class__, ((), ()))
    if item.__class__ not in taken:
        return _corrected(total, error) + item, 0.0
    if item.__class__ not in compensated:
        return total + item, error
    if item.__class__ is np.float64:  # The loop for complex totals takes it for a float.
        item = python_number(to_value(item))
    # Knuth's sum gives the same error as CPython's, with no branch.
    result = total + item
    part = result - total
    return result, error + ((total - (result - part)) + (item - part))


def _corrected(total: Any, error: Any) -> Any:
    if total.__class__ not in _LOOPS or (type(error) is float and not error):
        return total

    def corrected(part: Value, lost: Value) -> Value:
        return select((lost != 0) & np.isfinite(lost), part + lost, part)

    value, lost = Value(to_value(total).atom), Value(to_value(error).atom)
    if total.__class__ is float:
        return python_number(corrected(value, lost))
    parts = (corrected(each(value), each(lost)) for each in (np.real, np.imag))
    return python_number(from_parts(*parts))
