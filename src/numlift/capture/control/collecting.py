"""Rolling a loop that appends to a list once in each iteration, by keeping the items in arrays."""

from __future__ import annotations

import itertools
from typing import Any, NoReturn

from numlift import ops
from numlift.capture.arrays.integers import integer
from numlift.capture.context.scope import Scope, current_scope
from numlift.capture.control.join_types import UNUSED, JoinSlot, flatten_joined, unify
from numlift.capture.control.places import Place
from numlift.capture.memory import layouts, views
from numlift.capture.memory.buffers import ArrayBuffer, Contents
from numlift.capture.memory.views import AxisSlice, Window
from numlift.capture.plain import concrete
from numlift.capture.signals import refusal
from numlift.capture.tracer import (
    ArrayTracer,
    Kind,
    PythonTracer,
    ScalarTracer,
    Tracer,
    fresh_array,
)
from numlift.capture.unions.joining import UnionType, arrays_in, is_number
from numlift.ir import ArrayType, Symbol

_KEPT = "an array that a loop appended to a list is written"


class Collector:
    """Replaces the list while the loop is traced. It allows only ``append`` and ``[-1]``."""

    def __init__(self, place: Place, sample: Any, count: Any, watermark: Symbol) -> None:
        self._place, self._count, self._horizon = place, count, watermark
        self._join_type = self._join_type_of(sample)
        self._position: Any = 0
        self._scope: Scope | None = None
        self._has_appended = False
        # Row 0 holds the item that was last before the loop.
        self._stacks = [
            (slot, [_stack(type, count + 1) for type in slot.types])
            for slot in self._join_type.slots
            if slot
        ]
        items = place.initial
        self._has_previous = bool(items) and self._fits(items[-1])
        if self._has_previous:
            self._store(0, items[-1])
        for buffer in self.buffers:
            buffer.refusal = _KEPT

    def _join_type_of(self, item: Any) -> Any:
        return unify(f"an item of `{self._place.name}`", [item, UNUSED], "a loop", self._horizon)

    def _fits(self, item: Any) -> bool:
        """Whether it is what the stacks give back, memory layout aside."""
        if flatten_joined(item)[1] != self._join_type.structure:
            return False
        join_type = self._join_type_of(item)
        leaves = zip(
            join_type.slots,
            self._join_type.slots,
            join_type.shared,
            self._join_type.shared,
            strict=True,
        )
        return not join_type.partial and all(itertools.starmap(_fits_slot, leaves))

    def _store(self, position: Any, item: Any) -> None:
        for leaf, (slot, stacks) in zip(self._join_type.varying(item), self._stacks, strict=True):
            if isinstance(leaf, Tracer):
                leaf.check_assigned()
            for value, stack in zip(slot.values(leaf), stacks, strict=True):
                whole = views.write([_row(position, stack)], stack.buffer.read(), value)
                stack.buffer.replace(Contents(None, whole))
                for array in arrays_in(leaf):
                    stack.buffer.may_alias(array.buffer, "a loop appended the array to a list")

    def _item(self, position: Any) -> Any:
        rows = (_element(stacks, position, slot) for slot, stacks in self._stacks)
        leaves = zip(self._join_type.slots, self._join_type.shared, strict=True)
        return self._join_type.structure.unflatten(
            [next(rows) if slot else x for slot, x in leaves]
        )

    def start_iteration(self, number: Any) -> None:
        self._position, self._scope, self._has_appended = integer(number), current_scope(), False

    def end_iteration(self, has_jumped: bool) -> None:
        if has_jumped or not self._has_appended:
            self._refuse()

    def hand_over(self) -> None:
        """After the loop, fill the real list."""
        self._place.initial.extend(map(self._item, range(1, self._count + 1)))

    @property
    def buffers(self) -> list[ArrayBuffer]:
        return [stack.buffer for _, stacks in self._stacks for stack in stacks]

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
            f"a loop does more with `{self._place.name}` than append once in each iteration",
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


def _fits_slot(own: Any, wanted: Any, leaf: Any, sample: Any) -> bool:
    if isinstance(wanted, UnionType):
        return is_number(leaf) and wanted.holds(leaf) and not arrays_in(leaf)
    if isinstance(own, JoinSlot) and wanted:
        return bool((own.type, own.kind) == (wanted.type, wanted.kind))
    return own is wanted and repr(leaf) == repr(sample)


def _stack(type: ArrayType, count: int) -> ArrayTracer:
    shape = (count, *type.shape)
    return fresh_array(ops.filled(shape, 0, type.dtype), layouts.packed(shape))


def _row(position: Any, stack: ArrayTracer) -> Window:
    _, *shape = stack.traced_type.shape
    whole = Window.whole(tuple(shape))
    return Window((AxisSlice(position), *whole.spans), tuple(range(1, len(shape) + 1)))


def _element(stacks: list[ArrayTracer], position: Any, slot: JoinSlot | UnionType) -> Any:
    """A row, which costs no equation until it is read."""
    if isinstance(slot, UnionType):
        scalars = [JoinSlot(type, Kind.SCALAR) for type in slot.types]
        parts = zip(stacks, scalars, strict=True)
        return slot.build(_element([stack], position, scalar) for stack, scalar in parts)
    (stack,) = stacks
    tracer: Tracer = stack.derive(_row(position, stack), slot.layout)
    if slot.kind is not Kind.ARRAY:
        tracer = (PythonTracer if slot.kind is Kind.PYTHON else ScalarTracer)(tracer)
    if type(position) is int:
        tracer.row_of = stack, position
    return tracer
