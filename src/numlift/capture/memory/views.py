"""View chains: the steps, such as slices and reshapes, that lead from a buffer to a view of it.

Each step can read a view from its source's value, and write a view back to give a new source.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from numlift import ops
from numlift._records import dataclass
from numlift.ir import Dim, Shape, Size
from numlift.ir.value import Value, filled
from numlift.ops import primitives
from numlift.ops.broadcasting import permuted, reshaped
from numlift.ops.emit import emit
from numlift.ops.primitives.shorthand import positions, spread

Start: TypeAlias = Size | Value


@dataclass(frozen=True)
class AxisSlice:
    """``size`` positions along an axis. Without a size it is one position, and drops the axis."""

    start: Start
    size: Size | None = None
    step: int = 1


@dataclass(frozen=True)
class Window:
    """Basic indexing and transposition, any sequence of which composes to one of these."""

    spans: tuple[AxisSlice, ...]  # For each axis of the source.
    axes: tuple[int | None, ...]  # For each axis of the view: the source's, or None for a new one.

    @staticmethod
    def whole(shape: Shape) -> Window:
        return Window(tuple(AxisSlice(0, size) for size in shape), tuple(range(len(shape))))

    @staticmethod
    def between(old: Shape, new: Shape) -> Window | None:
        """The window that reshapes ``old`` to ``new``, if they differ only in axes of size 1."""
        if [size for size in old if size != 1] != [size for size in new if size != 1]:
            return None
        kept = iter(axis for axis, size in enumerate(old) if size != 1)
        spans = tuple(AxisSlice(0) if size == 1 else AxisSlice(0, size) for size in old)
        return Window(spans, tuple(None if size == 1 else next(kept) for size in new))

    @property
    def shape(self) -> Shape:
        return tuple(1 if axis is None else self._sizes[axis] for axis in self.axes)

    @property
    def _sizes(self) -> Shape:
        return tuple(1 if span.size is None else span.size for span in self.spans)

    @property
    def is_static(self) -> bool:
        parts = (part for span in self.spans for part in (span.start, span.size))
        return not any(isinstance(part, Dim | Value) for part in parts)

    def then(self, other: Window) -> Window | None:
        """One window for both, unless ``other`` can empty an axis that this one adds."""
        spans = list(self.spans)
        for axis, inner in zip(self.axes, other.spans, strict=True):
            if axis is not None:
                outer = spans[axis]
                start = _offset(outer.start, inner.start, outer.step)
                spans[axis] = AxisSlice(start, inner.size, outer.step * inner.step)
            elif inner.size not in (None, 1):
                return None
        axes = tuple(None if axis is None else self.axes[axis] for axis in other.axes)
        spans = [
            span if axis in axes else replace(span, size=None) for axis, span in enumerate(spans)
        ]
        return Window(tuple(spans), axes)

    def of_array(self, array: NDArray[Any]) -> NDArray[Any]:
        key = tuple(map(_static_key, self.spans))
        return array[(*key, ...)].transpose(self._order).reshape(_static(self.shape))

    def read(self, source: Value) -> Value:
        if 0 in source.shape:
            return filled(self.shape, 0, source.dtype)
        if not self._covers(source):
            starts = self.starts()
            source = emit(primitives.window, source, *starts, shape=self._sizes, steps=self.steps)
        order = self._order
        if order != sorted(order):
            kept = tuple(span.size for span in self.spans if span.size is not None)
            source = permuted(reshaped(source, kept), order)
        return reshaped(source, self.shape)

    def write(self, source: Value, update: Value) -> Value:
        if 0 in source.shape or 0 in self.shape:
            return source
        update = self.placed(update)
        if self._covers(source):
            return update
        starts = self.starts()
        return primitives.update_window(source, update, *starts, steps=self.steps, combine=None)

    def placed(self, update: Value) -> Value:
        """An array of the view's shape, with the source's axes in the source's order."""
        order = self._order
        if order != sorted(order):
            update = reshaped(update, tuple(self._sizes[a] for a in self.axes if a is not None))
            update = permuted(update, np.argsort(order).tolist())
        return reshaped(update, self._sizes)

    @property
    def _order(self) -> list[int]:
        """The view's axes, numbered among those of the source that are kept."""
        kept = [axis for axis in self.axes if axis is not None]
        return [sorted(kept).index(axis) for axis in kept]

    @property
    def steps(self) -> tuple[int, ...]:
        return tuple(1 if span.size in (None, 0, 1) else span.step for span in self.spans)

    def starts(self) -> list[Value]:
        return [ops.as_value(span.start) for span in self.spans]

    def _covers(self, source: Value) -> bool:
        return self._sizes == source.shape and all(step == 1 for step in self.steps)


@dataclass(frozen=True)
class Reshape:
    shape: Shape

    @property
    def is_static(self) -> bool:
        return not any(isinstance(size, Dim) for size in self.shape)

    def of_array(self, array: NDArray[Any]) -> NDArray[Any]:
        return array.reshape(_static(self.shape))

    def read(self, source: Value) -> Value:
        return reshaped(source, self.shape)

    def write(self, source: Value, update: Value) -> Value:
        return reshaped(update, source.shape)


@dataclass(frozen=True)
class Rearranged:
    """Any other view: a function that only moves elements, in an array or in a value alike."""

    function: Callable[[Any], Any]
    shape: Shape

    @property
    def is_static(self) -> bool:
        return not any(isinstance(size, Dim) for size in self.shape)

    def of_array(self, array: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(self.function(array))

    def read(self, source: Value) -> Value:
        return ops.as_value(self.function(source))

    def write(self, source: Value, update: Value) -> Value:
        flat = reshaped(source, (source.type.size,))
        positions = self.read(reshaped(primitives.iota(size=flat.shape[0]), source.shape))
        flat = primitives.scatter(flat, update, positions, axes=(0,), batch=0, combine=None)
        return reshaped(flat, source.shape)


@dataclass(frozen=True)
class StridedView:
    """Elements of a vector, evenly spaced along each axis of the view."""

    offset: Start
    shape: Shape
    strides: tuple[int, ...]

    @property
    def is_static(self) -> bool:
        return not any(isinstance(part, Dim | Value) for part in (self.offset, *self.shape))

    def then(self, window: Window) -> Window | StridedView:
        offset, spans = self.offset, window.spans
        for span, stride in zip(spans, self.strides, strict=True):
            offset = _offset(offset, span.start, stride)
        strides = (0 if k is None else self.strides[k] * spans[k].step for k in window.axes)
        return strided(offset, window.shape, tuple(strides))

    def of_array(self, array: NDArray[Any]) -> NDArray[Any]:
        start: Any = self.offset
        strides = [stride * array.strides[0] for stride in self.strides]
        return as_strided(array[start:], _static(self.shape), strides)

    def _positions(self) -> Value:
        terms = (positions(self.shape, k) * stride for k, stride in enumerate(self.strides))
        return sum(terms, start=spread(ops.as_array(self.offset), self.shape))

    def read(self, source: Value) -> Value:
        return primitives.gather(source, self._positions(), axes=(0,), batch=0)

    def write(self, source: Value, update: Value) -> Value:
        where = self._positions()
        return primitives.scatter(source, update, where, axes=(0,), batch=0, combine=None)


def strided(offset: Start, shape: Shape, strides: tuple[int, ...]) -> Window | StridedView:
    """The step to such a view, which is a window if it has at most one axis longer than 1."""
    long = [axis for axis, size in enumerate(shape) if size != 1]
    if len(long) > 1 or (long and not strides[long[0]]):
        return StridedView(offset, shape, strides)
    span = AxisSlice(offset, shape[long[0]], strides[long[0]]) if long else AxisSlice(offset)
    return Window((span,), tuple(0 if axis in long else None for axis in range(len(shape))))


ViewStep: TypeAlias = Window | Reshape | Rearranged | StridedView
ViewChain: TypeAlias = tuple[ViewStep, ...]


def extended(chain: ViewChain, step: ViewStep) -> ViewChain:
    last = chain[-1] if chain else None
    if (
        isinstance(last, Window | StridedView)
        and isinstance(step, Window)
        and (both := last.then(step))
    ):
        return (*chain[:-1], both)
    if isinstance(last, Reshape) and isinstance(step, Reshape):
        return (*chain[:-1], step)
    return (*chain, step)


def with_numbers(step: ViewStep, function: Callable[[Any], Any]) -> ViewStep:
    """``step``, with ``function`` of each of its positions and sizes in their place."""
    if isinstance(step, Window):
        spans = (AxisSlice(function(x.start), function(x.size), x.step) for x in step.spans)
        return Window(tuple(spans), step.axes)
    step = replace(step, shape=tuple(map(function, step.shape)))
    return replace(step, offset=function(step.offset)) if isinstance(step, StridedView) else step


def read(chain: Sequence[ViewStep], source: Value) -> Value:
    for step in chain:
        source = step.read(source)
    return source


def write(chain: Sequence[ViewStep], source: Value, update: Value) -> Value:
    """``source`` after the view at the end of ``view_chain`` has been assigned ``update``."""
    if not chain:
        return update
    first, *rest = chain
    return first.write(source, write(rest, first.read(source), update) if rest else update)


def _offset(start: Any, distance: Any, step: int) -> Any:
    if type(distance) is int and distance == 0:
        return start
    if isinstance(start, Value) or isinstance(distance, Value):
        distance = ops.as_value(distance)
    if step != 1:
        distance = distance * step
    return distance if type(start) is int and start == 0 else distance + start


def _static(shape: Any) -> tuple[int, ...]:
    return tuple(shape)


def _static_key(span: Any) -> int | slice:
    if span.size is None:
        return int(span.start)
    if span.size == 0:
        return slice(0)
    stop = span.start + span.size * span.step
    return slice(span.start, stop if stop >= 0 else None, span.step)
