"""The built-in ``sum``, which compensates for the rounding of Python floats from Python 3.12."""

from __future__ import annotations

import operator
import sys
from typing import Any

import numpy as np

from numlift.capture.callees.union_calls import for_any_members, has_unions
from numlift.capture.control.generators import for_each, is_generated
from numlift.capture.control.loops import run_for
from numlift.capture.plain import is_collected, is_known, leaves, lift, stacked, to_value
from numlift.capture.python.arithmetic import python_number
from numlift.capture.python.sequences import Steps, TracedRange
from numlift.capture.python.truth import truth
from numlift.capture.rules import NOT_MINE, stands_for
from numlift.capture.state.libraries import is_transparent
from numlift.capture.state.recording import callee
from numlift.capture.tracer import ArrayTracer, Kind, kind_of
from numlift.capture.unions.joining import UnionTracer, is_number, join
from numlift.capture.unions.masking import distribute
from numlift.ir.value import Value
from numlift.ops.primitives.parts import from_parts
from numlift.ops.ufuncs import select

_LONG = 32  # A list of more numbers is summed in a loop.
_INTEGERS = (bool, int)
# For each class of total that has a loop of its own in CPython: the classes of item that the loop
# takes, and those of them whose addition it compensates.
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
    is_constant = is_constant and not any(map(_has_own_operators, leaves(iterable)))
    if is_constant or isinstance(start, str | bytes | bytearray):
        return NOT_MINE
    is_mixed = type(iterable) is list and has_unions(iterable)
    is_long = is_mixed and len(iterable) > _LONG and all(map(is_number, iterable))
    if not is_mixed and is_collected(iterable) and len({x.__class__ for x in iterable}) == 1:
        if kind_of(iterable[0]) is not Kind.PYTHON:
            return _of_array(lift(stacked(iterable)), start)
        is_long = True
    total, error = start, 0.0
    # CPython never returns to its loops for numbers once it has left them.
    has_loops = bool(_LOOPS) and start.__class__ is not bool

    def add(item: Any) -> None:
        nonlocal total, error, has_loops
        if has_loops:
            has_loops = is_number(total) and is_number(item)
            given = total, error, item if has_loops else None
            if not _is_zero(error):
                total = distribute(_before_adding, *given)
            error = distribute(_error_after, *given) if has_loops else 0.0
        is_own = _has_own_operators(total) or _has_own_operators(item)
        total = callee(operator.add)(total, item) if is_own else total + item

    if is_generated(iterable):
        for_each(iterable, add)
    elif is_long or type(iterable) in (TracedRange, Steps):
        run_for(iterable, add)
    else:
        for item in iterable:
            add(item)
    return total if _is_zero(error) else distribute(_corrected, total, error)


def _has_own_operators(x: Any) -> bool:
    """Whether capture must follow its class's methods to add it."""
    return is_transparent(type(x))


def _of_array(array: Any, start: Any) -> Any:
    if not array.ndim or array.known() is not None or array.traced_type.shape[0] == 0:
        return NOT_MINE
    if type(start) is UnionTracer:
        return for_any_members(_of_array, array, start)
    total, count = start + np.add.reduce(array, 0, np.result_type(start, array)), array.shape[0]
    if array.ndim > 1 or not is_number(start) or (is_empty := truth(count == 0)) is False:
        return total
    return start if is_empty is True else join([is_empty], [start, total])


def _is_zero(error: Any) -> bool:
    return type(error) is float and not error


def _before_adding(total: Any, error: Any, item: Any) -> Any:
    """The total, which takes in its error if the item makes CPython leave a loop."""
    taken, _ = _LOOPS.get(total.__class__, ((), ()))
    return total if item.__class__ in taken else _corrected(total, error)


def _error_after(total: Any, error: Any, item: Any) -> Any:
    """The sum of the total's rounding errors, once the item has been added."""
    taken, compensated = _LOOPS.get(total.__class__, ((), ()))
    if item.__class__ not in compensated:
        return error if item.__class__ in taken else 0.0
    if item.__class__ is np.float64:  # The loop for complex totals takes it for a float.
        item = python_number(to_value(item))
    # Knuth's sum gives the same error as CPython's, with no branch.
    result = total + item
    part = result - total
    return error + ((total - (result - part)) + (item - part))


def _corrected(total: Any, error: Any) -> Any:
    if total.__class__ not in _LOOPS or _is_zero(error):
        return total

    def corrected(part: Value, lost: Value) -> Value:
        return select((lost != 0) & np.isfinite(lost), part + lost, part)

    value, lost = Value(to_value(total).atom), Value(to_value(error).atom)
    if total.__class__ is float:
        return python_number(corrected(value, lost))
    parts = (corrected(each(value), each(lost)) for each in (np.real, np.imag))
    return python_number(from_parts(*parts))
