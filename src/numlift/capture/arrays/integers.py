"""Traced integers as sizes, positions and slices."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from numlift import ops
from numlift.capture.context.guards import prefers_guard, raise_if, specialise, specialise_size
from numlift.capture.context.scope import current_scope
from numlift.capture.memory.views import AxisSlice, Start
from numlift.capture.plain import as_dim, concrete, mapped
from numlift.capture.rules import RULES
from numlift.capture.tracer import NumberTracer, PythonTracer, Tracer
from numlift.capture.unions.joining import UnionTracer
from numlift.capture.unions.masking import distribute
from numlift.errors import UnsupportedError
from numlift.ir import Dim, Size
from numlift.ir.sizes import proves_at_least
from numlift.ir.value import Value
from numlift.ops.positions import checked_index, slice_span
from numlift.ops.refusals import explain


def is_integer(x: Any) -> bool:
    if type(x) is UnionTracer:
        return not x.has_array and all(map(is_integer, x.members))
    if isinstance(x, Tracer):
        return x.traced_type.shape == () and x.traced_type.dtype.kind in "iu"
    return isinstance(x, int | np.integer | Dim) and not isinstance(x, bool)


def integer(x: Any) -> Start:
    """What ``operator.index`` gives, as a size where possible and else as an int64 value."""
    x = concrete(x) if isinstance(x, Tracer) else x
    if not isinstance(x, Tracer):
        return x if isinstance(x, Dim) else operator.index(x)
    if type(x) is UnionTracer:
        if x.has_one_dtype and is_integer(x):
            return ops.cast(x.read(), np.int64)
        return integer(distribute(_as_python, x))
    if not is_integer(x) and not isinstance(x, bool):
        raise TypeError(f"'{x.__class__.__name__}' object cannot be interpreted as an integer")
    size: Size | None = as_dim(x)
    return ops.cast(x.read(), np.int64) if size is None else size


def _as_python(x: Any) -> Any:
    number = integer(x)
    return PythonTracer(number) if isinstance(number, Value | Dim) else number


def fixed_integer(x: Any, use: str) -> int:
    number = integer(x)
    if isinstance(number, Value):
        return int(specialise(number, use))
    return specialise_size(number, use) if isinstance(number, Dim) else number


def with_fixed_integers(x: Any, use: str) -> Any:
    """``concrete(x)``, with the value of each traced integer in its containers behind a guard."""
    return mapped(lambda leaf: fixed_integer(leaf, use) if _is_traced(leaf) else leaf, concrete(x))


def _is_traced(x: Any) -> bool:
    return isinstance(x, Tracer) and is_integer(x)


def _on_axes(function: Any, /, *args: Any, **options: Any) -> Any:
    args, options = with_fixed_integers((args, options), "an axis")
    return function(*args, **options)


for _function in (normalize_axis_index, normalize_axis_tuple):
    RULES[_function] = functools.partial(_on_axes, _function)


def position(key: Any, extent: Size, axis: int) -> Start:
    """An index, checked and counted from the start."""
    return checked_index(integer(key), extent, axis)


def span(key: slice, extent: Size) -> AxisSlice:
    """The positions that a slice takes."""
    step = 1 if key.step is None else fixed_integer(key.step, "the step of a slice")
    if step == 1 and (sliding := _sliding_span(key.start, key.stop, extent)):
        return sliding
    return AxisSlice(*slice_span(slice(_bound(key.start), _bound(key.stop), step), extent))


def _bound(key: Any) -> Start | None:
    bound = None if key is None else integer(key)
    if isinstance(bound, Value) and prefers_guard(bound):
        if current_scope().session.evaluator.follows_dynamic_dims(bound.atom):
            return bound
        return int(specialise(bound, "the bound of a slice"))
    return bound


def _sliding_span(start: Any, stop: Any, extent: Size) -> AxisSlice | None:
    """``k : k + 3`` for a traced ``k``, which has a constant length while it stays inside."""
    ends = (start, stop)
    if current_scope().is_in_loop:
        return None  # The last of a loop's slices is often short.
    if not all(isinstance(x, NumberTracer) and isinstance(integer(x), Value) for x in ends):
        return None
    (base, before), (other, after) = (x.offset or (ops.as_value(integer(x)), 0) for x in ends)
    length = after - before
    if base.atom is not other.atom or length <= 0 or not proves_at_least(extent, length):
        return None
    first = ops.as_value(integer(start))
    outside = (first < 0) | (first > extent - length)
    if current_scope().session.evaluator.has(outside.atom):
        return None if specialise(outside, "a slice") else AxisSlice(first, length)
    message = explain(
        "a slice with a traced start ran over the end of its array, which changes its length",
        "Clip the bounds with min and max",
    )
    raise_if(outside, UnsupportedError, message)
    return AxisSlice(first, length)


def position_in(items: Any, key: Any) -> Start:
    """A traced index into a list or a tuple, checked as Python would."""
    index, count = ops.as_value(integer(key)), len(items)
    message = f"{type(items).__name__} index out of range"
    raise_if((index < -count) | (index >= count), IndexError, message)
    return position(key, count, 0)
