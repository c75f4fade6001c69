"""``range``, ``zip``, ``enumerate`` and the like, which a rolled loop indexes by its counter."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from numlift import ops
from numlift.capture.arrays.indexing import get_item
from numlift.capture.arrays.integers import fixed_integer, integer, position_in
from numlift.capture.arrays.mutators import TracedFlat
from numlift.capture.context.guards import can_specialise, raise_if, settled_size, specialise
from numlift.capture.memory.views import Start
from numlift.capture.plain import concrete, is_known
from numlift.capture.python.arithmetic import python_number
from numlift.capture.rules import NOT_MINE, stands_for
from numlift.capture.signals import refusal
from numlift.capture.tracer import ArrayTracer, Tracer, from_size
from numlift.capture.trees import Proxy
from numlift.capture.unions.joining import UnionTracer, gathered, is_number
from numlift.ir import Dim
from numlift.ir.sizes import larger, smaller
from numlift.ir.value import Value, call


def as_python(number: Start) -> Any:
    return python_number(number) if isinstance(number, Value) else from_size(number)


class Steps:
    """An iterator over ``item(0)``, ``item(1)``, ... ``count`` is a function, as a list can grow.

    A count may be negative, which means 0, or None, which means no end.
    """

    def __init__(self, count: Callable[[], Start | None], item: Callable[[Any], Any]) -> None:
        self.count = count
        self.item = item
        self.position: int | None = 0

    def __iter__(self) -> Steps:
        return self

    def __next__(self) -> Any:
        if self.position is None:
            raise refusal(
                "an iterator over an array is used again after a loop or `zip` took it over",
                "Make a new iterator, or index the array",
            )
        count = self.count()
        if count is not None and self.position >= fixed_integer(as_python(count), "iterating"):
            raise StopIteration
        self.position += 1
        return self.item(self.position - 1)

    def rest(self) -> Steps:
        """The steps that have not been taken."""
        done, count = self.position, self.count()
        assert done is not None and count is not None
        self.position = None
        return Steps(lambda: count - done, lambda k: self.item(k + done))

    def take(self) -> Steps:
        """The same steps, for the caller alone."""
        self.position = None
        return Steps(self.count, self.item)


class TracedRange:
    """A ``range`` with a traced bound."""

    def __init__(self, start: Any, stop: Any, step: Any) -> None:
        self.start, self.stop, self.step = (as_python(integer(x)) for x in (start, stop, step))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return range

    def steps(self) -> Steps:
        start, stop, step = map(integer, (self.start, self.stop, self.step))
        if isinstance(step, Value) and can_specialise(step):
            step = specialise(step, "the step of a range")
        is_unit = type(step) is int and step == 1
        if isinstance(step, int) and not isinstance(start, Value) and not isinstance(stop, Value):
            count: Start = (stop - start + step - (1 if step > 0 else -1)) // step
        else:
            first, last, stride = map(ops.as_value, (start, stop, step))
            count = ops.as_array(last - first if is_unit else -((first - last) // stride))

        def item(k: Any) -> Any:
            index = integer(k)
            parts = (start, index, step)
            a, b, c = map(ops.as_value, parts) if Value in map(type, parts) else parts
            return as_python(a + (b if is_unit else b * c))

        return Steps(lambda: count, item)

    def fixed(self) -> range:
        bounds = (self.start, self.stop, self.step)
        return range(*(fixed_integer(x, "this use of a range") for x in bounds))

    def __iter__(self) -> Iterator[Any]:
        return self.steps()

    def __reversed__(self) -> Any:
        return _reversed(self)

    def __len__(self) -> int:
        return len(self.fixed())

    def __getitem__(self, key: Any) -> Any:
        return self.fixed()[key]

    def __repr__(self) -> str:
        return f"range({self.start}, {self.stop}, {self.step})"


def steps_of(iterable: Any) -> Steps | None:
    """The steps of a sequence or of an iterator that has not started, if it has any."""
    kind = type(iterable)
    if kind is Steps:
        return iterable if iterable.position == 0 else None
    if kind is TracedRange:
        return iterable.steps()  # type: ignore[no-any-return]
    if kind is range and max(abs(iterable.start), abs(iterable.stop)) < 2**62:
        start, step = iterable.start, iterable.step
        return Steps(iterable.__len__, lambda k: from_size(start + integer(k) * step))
    if kind is ArrayTracer and iterable.traced_type.shape:
        return Steps(lambda: settled_size(iterable.traced_type.shape[0]), iterable.__getitem__)
    if kind is TracedFlat:
        return Steps(lambda: settled_size(iterable.base.traced_type.size), iterable.__getitem__)
    if kind in (list, tuple):
        return Steps(iterable.__len__, functools.partial(item_of, iterable))
    if issubclass(kind, Proxy):  # A Series of numbers has steps, as an array subclass may.
        return steps if type(steps := iter(iterable)) is Steps else None
    return None


def item_of(items: Any, key: Any) -> Any:
    """``items[key]`` of a list or a tuple, whose numbers may be unions."""
    is_traced = isinstance(key, Tracer) and key.known() is None
    if is_traced and UnionTracer in map(type, items) and all(map(is_number, items)):
        return gathered(items, position_in(items, key))
    return get_item(items, key)


def length(steps: Steps) -> Any:
    count = steps.count()
    assert count is not None
    return as_python(call(np.maximum, count, 0) if isinstance(count, Value) else larger(count, 0))


def _taken(iterables: tuple[Any, ...]) -> list[Steps] | None:
    """Their steps, unless plain Python's iterator would do as well."""
    found = [steps for steps in map(steps_of, iterables) if steps is not None]
    if not found or len(set(map(id, found))) < len(iterables):
        return None
    return [steps.take() for steps in found]


@stands_for(range)
def _range(*args: Any) -> Any:
    if is_known(args) or not 1 <= len(args) <= 3:
        return range(*concrete(args))
    start, stop, step = (0, *args, 1)[:3] if len(args) == 1 else (*args, 1)[:3]
    raise_if(ops.as_value(integer(step)) == 0, ValueError, "range() arg 3 must not be zero")
    return TracedRange(start, stop, step)


@stands_for(enumerate)
def _enumerate(iterable: Any, start: Any = 0) -> Any:
    if (taken := _taken((iterable,))) is None:
        return NOT_MINE
    (steps,), first = taken, as_python(integer(start))
    return Steps(steps.count, lambda k: (k + first, steps.item(k)))


@stands_for(zip)
def _zip(*iterables: Any, strict: bool = False) -> Any:
    if strict:
        counts = [steps and steps.count() for steps in map(steps_of, iterables)]
        if not all(isinstance(n, int | Dim) for n in counts) or len(set(counts)) != 1:
            return NOT_MINE
    if (parts := _taken(iterables)) is None:
        return NOT_MINE

    def count() -> Start | None:
        least: Any = None
        for each in (part.count() for part in parts):
            if least is None or each is None:
                least = each if least is None else least
            elif isinstance(least, Value) or isinstance(each, Value):
                least = np.minimum(ops.as_value(least), ops.as_value(each))
            else:
                least = smaller(least, each)
        return least  # type: ignore[no-any-return]

    return Steps(count, lambda k: tuple(part.item(k) for part in parts))


@stands_for(reversed)
def _reversed(sequence: Any) -> Any:
    if type(sequence) is range:
        return steps_of(sequence[::-1]) or NOT_MINE
    steps = steps_of(sequence) if type(sequence) in (TracedRange, ArrayTracer) else None
    if steps is None:
        return NOT_MINE
    count: Any = steps.count()
    return Steps(steps.count, lambda k: steps.item(as_python(count - 1 - integer(k))))


@stands_for(itertools.count)
def _count(start: Any = 0, step: Any = 1) -> Any:
    if not all(type(x) is not UnionTracer and x.__class__ is int for x in (start, step)):
        return NOT_MINE
    return Steps(lambda: None, lambda k: start + k * step)


@stands_for(np.ndindex)
def _ndindex(*shape: Any) -> Any:
    sizes = shape[0] if len(shape) == 1 and type(shape[0]) is tuple else shape
    if any(isinstance(size, Tracer) or size < 0 for size in sizes):
        return NOT_MINE
    return _product(*map(range, sizes))


@stands_for(itertools.product)
def _product(*iterables: Any, repeat: int = 1) -> Any:
    if not all(type(iterable) is range for iterable in iterables):
        return NOT_MINE
    ranges = iterables * repeat

    def item(k: Any) -> tuple[Any, ...]:
        items = []
        for each in reversed(ranges):
            k, place = k // len(each), k % len(each)
            items.append(each.start + place * each.step)
        return tuple(reversed(items))

    total = int(np.prod([len(each) for each in ranges]))
    return Steps(lambda: total, item)
