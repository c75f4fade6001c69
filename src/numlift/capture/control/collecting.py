"""A list that a long loop appends to once in each pass, kept in arrays while the loop runs."""

from __future__ import annotations

from typing import Any, NoReturn

from numlift import ops
from numlift.capture import trees
from numlift.capture.context.scope import Scope, current_scope
from numlift.capture.control.forms import UNUSED, Slot, unify
from numlift.capture.control.places import Place
from numlift.capture.memory import layouts, views
from numlift.capture.memory.buffers import Buffer, Contents
from numlift.capture.memory.views import Span, Window
from numlift.capture.plain import concrete, to_value
from numlift.capture.python.integers import integer
from numlift.capture.signals import refusal
from numlift.capture.tracer import (
    ArrayTracer,
    Kind,
    PythonTracer,
    ScalarTracer,
    Tracer,
    fresh_array,
)
from numlift.ir import Symbol

_KEPT = "an array that a loop appended to a list is written"


class Collector:
    """Takes the list's place. It allows ``append`` and ``[-1]``, and refuses all else."""

    def __init__(self, place: Place, sample: Any, count: Any, horizon: Symbol) -> None:
        self._place, self._count, self._horizon = place, count, horizon
        self._form = self._form_of(sample)
        self._position: Any = 0
        self._scope: Scope | None = None
        self._has_appended = False
        # Row 0 holds the item that was last before the loop.
        shapes = [(slot, (count + 1, *slot.type.shape)) for slot in self._form.slots if slot]
        self._stacks = [
            (slot, fresh_array(ops.filled(shape, 0, slot.type.dtype), layouts.packed(shape)))
            for slot, shape in shapes
        ]
        items = place.initial
        self._has_previous = bool(items) and self._fits(items[-1])
        if self._has_previous:
            self._store(0, items[-1])
        for _, stack in self._stacks:
            stack.buffer.refusal = _KEPT

    def _form_of(self, item: Any) -> Any:
        return unify(f"an item of `{self._place.name}`", [item, UNUSED], "a loop", self._horizon)

    def _fits(self, item: Any) -> bool:
        """Whether it is what the stacks give back, memory layout aside."""
        if trees.flatten(item)[1] != self._form.structure:
            return False
        form = self._form_of(item)
        leaves = zip(form.slots, self._form.slots, form.shared, self._form.shared, strict=True)
        return not form.partial and all(
            (a.type, a.kind) == (b.type, b.kind) if a and b else a is b and repr(x) == repr(y)
            for a, b, x, y in leaves
        )

    def _store(self, position: Any, item: Any) -> None:
        for leaf, (slot, stack) in zip(self._form.varying(item), self._stacks, strict=True):
            whole = views.write([_row(position, slot)], stack.buffer.read(), to_value(leaf))
            stack.buffer.replace(Contents(None, whole))
            if isinstance(leaf, ArrayTracer):
                stack.buffer.may_be(leaf.buffer, "a loop appended the array to a list")

    def _item(self, position: Any) -> Any:
        rows = (_element(stack, position, slot) for slot, stack in self._stacks)
        leaves = zip(self._form.slots, self._form.shared, strict=True)
        return self._form.structure.unflatten([next(rows) if slot else x for slot, x in leaves])

    def start_pass(self, number: Any) -> None:
        self._position, self._scope, self._has_appended = integer(number), current_scope(), False

    def end_pass(self, has_jumped: bool) -> None:
        if has_jumped or not self._has_appended:
            self._refuse()

    def hand_over(self) -> None:
        """After the loop, fill the real list."""
        self._place.initial.extend(map(self._item, range(1, self._count + 1)))

    @property
    def buffers(self) -> list[Buffer]:
        return [stack.buffer for _, stack in self._stacks]

    def append(self, item: Any) -> None:
        if self._has_appended or current_scope() is not self._scope or not self._fits(item):
            self._refuse()
        self._has_appended = True
        self._store(self._position + 1, item)

    def __getitem__(self, key: Any) -> Any:
        key = concrete(key)
        if type(key) is not int or key != -1 or not (self._has_appended or self._has_previous):
            self._refuse()
        return self._item(self._position + int(self._has_appended))

    def _refuse(self, *args: Any) -> NoReturn:
        raise refusal(
            f"a loop does more with `{self._place.name}` than append once in each pass",
            "Write into an array that was made beforehand",
        )

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    def __getattr__(self, name: str) -> Any:
        if hasattr(list, name):
            self._refuse()
        raise AttributeError(name)

    __len__ = __iter__ = __bool__ = __eq__ = __setitem__ = __delitem__ = __repr__ = _refuse
    __add__ = __radd__ = __mul__ = __rmul__ = __contains__ = __array__ = __reduce_ex__ = _refuse
    __hash__ = object.__hash__


def _row(position: Any, slot: Slot) -> Window:
    whole = Window.whole(slot.type.shape)
    return Window((Span(position), *whole.spans), tuple(range(1, slot.type.ndim + 1)))


def _element(stack: ArrayTracer, position: Any, slot: Slot) -> Tracer:
    """A row, which costs no equation until it is read."""
    tracer: Tracer = stack.derive(_row(position, slot), slot.layout)
    if slot.kind is not Kind.ARRAY:
        tracer = (PythonTracer if slot.kind is Kind.PYTHON else ScalarTracer)(tracer)
    if type(position) is int:
        tracer.row_of = stack, position
    return tracer
