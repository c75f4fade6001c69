"""The journal of writes to external state, which capture makes, undoes, and leaves to each call."""

from __future__ import annotations

import collections
import contextlib
import copy
import operator
from collections.abc import Callable, Iterator
from types import MemberDescriptorType, ModuleType
from typing import Any

from numlift._records import NamedTuple
from numlift.capture.context.scope import Scope, current_scope, side_effect
from numlift.capture.state.libraries import is_transparent
from numlift.capture.state.paths import Path
from numlift.errors import UnsupportedError
from numlift.ir import SourceLine, user_line
from numlift.ops.refusals import explain

MISSING = object()


class NamedSlot(NamedTuple):
    """An attribute of ``holder`` or, if ``is_item``, a name in a namespace."""

    holder: Any
    name: str
    is_item: bool = False

    @property
    def key(self) -> tuple[int, str]:
        is_direct = self.is_item or isinstance(self.holder, type)
        namespace = self.holder if is_direct else getattr(self.holder, "__dict__", self.holder)
        return id(namespace), self.name

    def get(self) -> Any:
        if self.is_item:
            return self.holder.get(self.name, MISSING)
        if hasattr(self.holder, "__dict__"):
            found = vars(self.holder).get(self.name, MISSING)
            if found is not MISSING or not _is_stored_by_class(self.holder, self.name):
                return found
        try:
            return object.__getattribute__(self.holder, self.name)
        except (AttributeError, ValueError):  # The second is an empty cell.
            return MISSING

    def storage(self) -> tuple[Any, Any]:
        """A dict and its key, or an object and its descriptor."""
        if self.is_item:
            return self.holder, self.name
        if _is_stored_by_class(self.holder, self.name):
            return self.holder, getattr(type(self.holder), self.name)
        return vars(self.holder), self.name

    def set(self, value: Any) -> None:
        if self.is_item:
            store, delete = operator.setitem, operator.delitem
        else:
            store, delete = plain_base(self.holder).__setattr__, plain_base(self.holder).__delattr__
        if value is not MISSING:
            store(self.holder, self.name, value)
        elif self.get() is not MISSING:
            delete(self.holder, self.name)


def plain_base(value: Any) -> Any:
    """The nearest of its classes whose methods are not the user's."""
    cls: Any = type(value)
    while is_transparent(cls):
        cls = cls.__base__
    return cls


def stored_attributes(instance: Any) -> dict[str, Any]:
    members = (item for base in type(instance).__mro__[:-1] for item in vars(base).items())
    names = [name for name, member in members if isinstance(member, MemberDescriptorType)]
    found = {name: NamedSlot(instance, name).get() for name in names}
    found.update(getattr(instance, "__dict__", {}))
    return {name: value for name, value in found.items() if value is not MISSING}


def _is_stored_by_class(holder: Any, name: str) -> bool:
    return hasattr(getattr(type(holder), name, None), "__set__")


class Assignment(NamedTuple):
    slot: NamedSlot
    path: Path
    before: Any
    line: SourceLine | None


class Write(NamedTuple):
    """``function(*arguments)``, as it is to be repeated at each call."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    line: SourceLine | None


def assign(holder: Any, name: str, is_item: bool, value: Any) -> None:
    NamedSlot(holder, name, is_item).set(value)


def call_method(method: Callable[..., Any], target: Any, args: Any, kwargs: Any) -> None:
    method(target, *args, **kwargs)


class Journal:
    """The assignments and container changes that one capture has made to external state."""

    def __init__(self) -> None:
        self._assignments: dict[tuple[int, str], Assignment] = {}
        self._containers: dict[int, tuple[Any, Any]] = {}
        self.changes: list[Write] = []  # To containers, in order.
        self.is_observed = False  # Whether other code may have seen a write that is later undone.

    def __bool__(self) -> bool:
        return bool(self._assignments or self.changes)

    @property
    def assigned_paths(self) -> list[Path]:
        return [assignment.path for assignment in self._assignments.values()]

    @property
    def holders(self) -> list[Any]:
        """The objects that are written."""
        containers = (container for container, _ in self._containers.values())
        return [*containers, *(each.slot.holder for each in self._assignments.values())]

    def is_within(self, has: Callable[[Any, str | None], bool]) -> bool:
        """Whether ``has(object, name of a global)`` holds for anything that is written."""
        for (holder, name, is_item), *_ in self._assignments.values():
            is_global = isinstance(holder, ModuleType) or (is_item and "__name__" in holder)
            if has(holder, name if is_global else None):
                return True
        return any(has(container, None) for container, _ in self._containers.values())

    def will_assign(self, slot: NamedSlot, path: Path) -> None:
        """Once that has happened for certain, loops and branches carry the slot."""
        scope = _writing_scope()
        if slot.key not in scope.session.assigned or scope.trace.outer is not None:
            side_effect(f"assigns to `{slot.name}`, which outlives the call,")
        is_changed = slot.is_item and self.has_changed(slot.holder)
        before = self.before(slot.holder).get(slot.name, MISSING) if is_changed else slot.get()
        self._assignments.setdefault(slot.key, Assignment(slot, path, before, user_line()))
        if not isinstance(slot.holder, type):
            scope.session.assigned[slot.key] = slot.name, *slot.storage()

    def has_assigned(self, slot: NamedSlot) -> bool:
        """Whether what the slot holds now came from this call."""
        identity, name = key = slot.key
        if (assignment := self._assignments.get(key)) is not None:
            return slot.get() is not assignment.before
        entry = self._containers.get(identity)
        return (
            entry is not None and type(entry[1]) is dict and not self.is_unchanged(entry[0], name)
        )

    def is_unchanged(self, mapping: dict[Any, Any], key: Any) -> bool:
        """Whether an item of a dict is as it was when the call began."""
        if (assignment := self._assignments.get((id(mapping), key))) is not None:
            return assignment.slot.get() is assignment.before
        entry = self._containers.get(id(mapping))
        return entry is None or entry[1].get(key, MISSING) is dict.get(mapping, key, MISSING)

    def will_change(self, container: Any, method: Any, args: Any, kwargs: Any) -> None:
        side_effect(f"changes a {type(container).__name__} that outlives the call")
        _writing_scope()
        if id(container) not in self._containers:
            self._containers[id(container)] = container, copy_items(container)
        self.changes.append(Write(call_method, (method, container, args, kwargs), user_line()))

    def will_replace(self, mapping: dict[Any, Any], key: str, path: Path) -> None:
        """An item of a dict is assigned like a variable, so that a loop can carry it."""
        self.will_assign(NamedSlot(mapping, key, True), path)
        self._containers.setdefault(id(mapping), (mapping, copy_items(mapping)))

    def has_changed(self, container: Any) -> bool:
        return id(container) in self._containers

    def has_written(self, thing: Any) -> bool:
        """Whether the call has written to a container, an object, its ``__dict__`` or a cell."""
        slots = self._assignments.items()
        return self.has_changed(thing) or any(
            namespace == id(thing) or each.slot.holder is thing for (namespace, _), each in slots
        )

    def before(self, container: Any) -> Any:
        """The items that a container had when the call began."""
        entry = self._containers.get(id(container))
        return copy_items(container) if entry is None else entry[1]

    def names_before(self, holder: Any) -> set[str]:
        """The attributes that an object had when the call began."""
        names = set(self.before(vars(holder)))
        for slot, _, before, _ in self._assignments.values():
            if slot.holder is holder:
                (names.discard if before is MISSING else names.add)(slot.name)
        return names

    def writes(self, was_read: Callable[[Path], bool]) -> list[Write]:
        """A value that was read, changed and restored, as by a context manager, needs none."""
        changed = {id(write.arguments[1]) for write in self.changes}
        assignments = (
            Write(assign, (*slot, slot.get()), line)
            for slot, path, before, line in self._assignments.values()
            if slot.get() is not before
            or self.is_observed
            or not was_read(path)
            or id(slot.holder) in changed
        )
        return [*self.changes, *assignments]

    @contextlib.contextmanager
    def without_accumulating(self, was_read: Callable[[Path], bool]) -> Iterator[None]:
        """For code that runs once in place of many times, so that it can neither count nor log."""
        contents = {key: copy_items(container) for key, (container, _) in self._containers.items()}
        values = {key: each.slot.get() for key, each in self._assignments.items()}
        start = len(self.changes)
        yield
        lines = [
            each.line
            for key, each in self._assignments.items()
            if was_read(each.path)
            and _has_accumulated(values.get(key, each.before), each.slot.get())
        ]
        for _, (_, container, _, _), line in self.changes[start:]:
            if _has_accumulated(contents.get(id(container), self.before(container)), container):
                lines.append(line)
        if lines:
            why = "the code counts, or adds to a list, once for the whole batch of a vmap"
            raise UnsupportedError(explain(why, "Do that outside the mapped function", lines[0]))

    @contextlib.contextmanager
    def set_aside(self, commit: Callable[[], None]) -> Iterator[None]:
        """Let plain Python see real values, which ``commit`` writes, in place of tracers.

        What the objects hold at the end is final, and is what ``undo`` goes back to.
        """
        slots, containers = self._assignments, self._containers

        def contents() -> list[Any]:
            values = [[each.slot.get()] for each in slots.values()]
            return values + [copy_items(container) for container, _ in containers.values()]

        traced = contents()
        self.undo()
        commit()
        committed = contents()
        try:
            yield
        finally:
            final = contents()
            seen = [
                a if same_items(b, c) else c
                for a, b, c in zip(traced, committed, final, strict=True)
            ]
            pairs = iter(zip(final, seen, strict=True))
            for key, ((real,), (value,)) in zip(list(slots), pairs, strict=False):
                slots[key] = slots[key]._replace(before=real)
                slots[key].slot.set(value)
            for identity, (real, items) in zip(list(containers), pairs, strict=True):
                containers[identity] = containers[identity][0], real
                refill(containers[identity][0], items)

    def undo(self) -> None:
        for container, items in self._containers.values():
            refill(container, items)
        for slot, _, before, _ in self._assignments.values():
            slot.set(before)


def _writing_scope() -> Scope:
    scope = current_scope()
    scope.session.has_unrecorded_writes |= scope.trace.outer is not None
    return scope


def same_items(old: Any, new: Any) -> bool:
    """Whether two containers hold the very same objects, in the same order."""
    if isinstance(old, dict):
        old, new = ([*dict.keys(x), *dict.values(x)] for x in (old, new))
    return len(old) == len(new) and all(map(operator.is_, old, new))


def _has_accumulated(old: Any, new: Any) -> bool:
    if isinstance(new, dict) and isinstance(old, dict):
        return any(_has_accumulated(item, dict.get(new, key)) for key, item in old.items())
    if isinstance(new, list | collections.deque) and isinstance(old, list):
        return len(old) != len(new)
    return old is not new and all(
        isinstance(x, int | float) and x.__class__ is not bool for x in (old, new)
    )


def copy_items(container: Any) -> Any:
    if isinstance(container, dict):
        return dict(container.items())
    return copy.copy(container) if isinstance(container, set | frozenset) else list(container)


def refill(container: Any, items: Any) -> None:
    base = plain_base(container)
    if isinstance(container, dict):
        for key in [key for key in container if key not in items]:
            base.__delitem__(container, key)
        if list(container) != list(items):  # Otherwise other threads never see it empty.
            base.clear(container)
        for key, value in items.items():
            base.__setitem__(container, key, value)
    elif isinstance(container, list):
        base.__setitem__(container, slice(None), items)
    else:
        base.clear(container)
        (base.update if isinstance(container, set) else base.extend)(container, items)
