"""``as_strided``: a view by distances in memory, which must meet only the array's own elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from numlift.capture.arrays.creation import asarray
from numlift.capture.arrays.indexing import windowed
from numlift.capture.arrays.inspection import note_layout_use, unknown_layout
from numlift.capture.arrays.integers import fixed_integer
from numlift.capture.context.guards import specialise_size
from numlift.capture.memory import layouts, views
from numlift.capture.memory.views import AxisSlice, Rearranged, Reshape, Window
from numlift.capture.plain import call_plain
from numlift.capture.rules import stands_for
from numlift.capture.signals import refusal
from numlift.capture.tracer import ArrayTracer
from numlift.ir.value import Value
from numlift.ops.broadcasting import reshaped

_USE = "`as_strided`"


class _Overlapping(Rearranged):
    """A view that may show one element in several places."""

    def write(self, source: Value, update: Value) -> Value:
        raise refusal("a view whose elements overlap each other is written", "Write to a copy")


@stands_for(as_strided)
def _as_strided(
    x: Any, shape: Any = None, strides: Any = None, subok: bool = False, writeable: bool = True
) -> Any:
    array = asarray(x)
    if not isinstance(array, ArrayTracer):
        return call_plain(as_strided, (array, shape, strides, subok, writeable), {})
    if array.layout is None:
        raise unknown_layout()
    note_layout_use(array)
    sizes = tuple(fixed_integer(n, _USE) for n in (array.shape if shape is None else shape))
    steps = _in_elements(array, sizes, strides)
    source, origin = _surroundings(array)
    # An axis that is never stepped along may have any stride.
    moves = [
        _move(source, step if size > 1 and 0 not in sizes else 0)
        for size, step in zip(sizes, steps, strict=True)
    ]
    extents = _fixed(source.traced_type.shape)
    start = _move(source, origin)
    for axis, extent in enumerate(extents if 0 not in sizes else ()):
        reaches = [move[axis] * (size - 1) for move, size in zip(moves, sizes, strict=True)]
        low, high = (start[axis] + sum(pick(0, n) for n in reaches) for pick in (min, max))
        if low < 0 or high >= extent:
            raise _outside()

    def view(whole: Any) -> Any:
        units = whole.strides if isinstance(whole, np.ndarray) else layouts.packed(extents)
        distances = tuple(_dot(move, units) for move in moves)
        if isinstance(whole, np.ndarray):
            key: Any = (*(slice(k, None) for k in start), ...)
            return as_strided(whole[key], sizes, distances)
        flat = reshaped(whole, (whole.type.size,))
        return views.strided(_dot(start, units), sizes, distances).read(flat)

    kind = _Overlapping if _may_overlap(sizes, steps) else Rearranged
    return source.derive(kind(view, sizes), steps, writeable)


def _in_elements(array: ArrayTracer, shape: tuple[int, ...], strides: Any) -> tuple[int, ...]:
    """The view's strides, checked as NumPy checks them."""
    if any(size < 0 for size in shape):
        raise ValueError("negative dimensions are not allowed")
    if strides is None:
        given = _fixed(layouts.packed(shape) if array.is_packed("C") else array.layout)
    else:
        distances = [fixed_integer(stride, _USE) for stride in strides]
        if any(distance % array.itemsize for distance in distances):
            raise _outside()
        given = tuple(distance // array.itemsize for distance in distances)
    if len(given) != len(shape):
        raise ValueError("mismatch in length of strides and shape")
    return given


def _surroundings(array: ArrayTracer) -> tuple[ArrayTracer, int]:
    """The array that this is a slice of, and how far into it the slice begins, in memory.

    Its axes go from the longest stride to the shortest, all forwards. Without gaps it has one.
    """
    source, layout, origin = array, _fixed(array.layout), 0
    *chain, last = array.view_chain or (None,)
    if isinstance(last, Window) and not any(isinstance(x.start, Value) for x in last.spans):
        parent: Any = ArrayTracer(array.buffer, None, tuple(chain), array.is_writeable)
        spans, strides = list(last.spans), list(layout)
        for position, axis in enumerate(last.axes):
            if axis is not None:
                strides[position] //= spans[axis].step
                origin += _fixed([spans[axis].start])[0] * strides[position]
                spans[axis] = AxisSlice(0, parent.traced_type.shape[axis])
        source, layout = parent.derive(Window(tuple(spans), last.axes), None), tuple(strides)
        source.layout = layout
    shape = _fixed(source.traced_type.shape)
    kept = [axis for axis, size in enumerate(shape) if size != 1 and layout[axis]]
    spans = [AxisSlice(0)] * len(shape)
    for axis in kept:
        size, stride = shape[axis], layout[axis]
        spans[axis] = AxisSlice(0, size) if stride > 0 else AxisSlice(size - 1, size, -1)
        origin -= min(stride, 0) * (size - 1)
    order = sorted(kept, key=lambda axis: -abs(layout[axis]))
    source = windowed(source, Window(tuple(spans), tuple(order)))
    shape, layout = _fixed(source.traced_type.shape), _fixed(source.layout)
    if len(shape) > 1 and layouts.is_packed(shape, layout):
        source = source.derive(Reshape((math.prod(shape),)), (1,))
    return source, origin


def _move(source: ArrayTracer, distance: int) -> list[int]:
    """How many steps along each axis of ``source`` make up a distance in memory."""
    counts, rest = [], abs(distance)
    for stride in _fixed(source.layout):
        count, rest = divmod(rest, stride)
        counts.append(count if distance > 0 else -count)
    if rest:
        raise _outside()
    return counts


def _may_overlap(shape: Sequence[int], strides: Sequence[int]) -> bool:
    reach = 0
    for stride, size in sorted(zip(map(abs, strides), shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += stride * (size - 1)
    return False


def _fixed(sizes: Any) -> tuple[int, ...]:
    return tuple(specialise_size(size, _USE) for size in sizes)


def _dot(counts: Sequence[int], strides: Any) -> int:
    return int(sum(count * stride for count, stride in zip(counts, strides, strict=True)))


def _outside() -> BaseException:
    return refusal(
        "`as_strided` may reach memory that holds no element of the array",
        "Check its shape and strides, and give it a contiguous array",
    )
