"""Snapshots of the variables and containers that a block can reach, to undo its changes."""

from __future__ import annotations

import collections
import functools
import types
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from numlift.capture.context.scope import current_scope
from numlift.capture.plain import LARGE
from numlift.capture.signals import Abort, refusal
from numlift.capture.state.journal import same_items
from numlift.capture.state.recording import active
from numlift.capture.tracer import Tracer
from numlift.capture.trees import Subclassed
from numlift.capture.wrapper import Wrapper
from numlift.errors import UnsupportedError
from numlift.ops.refusals import explain

UNBOUND: Any = object()

_ATOMS = frozenset({int, float, bool, complex, str, bytes, type(None), range})
_OPAQUE = (Tracer, type, types.ModuleType, np.generic, np.dtype, np.ufunc)
_MACHINERY = ("numlift.capture", "numlift.ir", "numlift.ops", "logging")


class Place:
    """A variable, an item or an attribute."""

    def __init__(self, name: str, holder: Any, key: Any = None) -> None:
        self.name = name
        self.holder, self.key = holder, key
        self.initial = self.get()

    def get(self) -> Any:
        holder, key = self.holder, self.key
        try:
            if type(holder) is types.CellType:
                return holder.cell_contents
            return key.__get__(holder) if _is_slot(key) else _base(holder).__getitem__(holder, key)
        except (ValueError, AttributeError, KeyError):
            return UNBOUND

    def set(self, content: Any) -> None:
        holder, key = self.holder, self.key
        if type(holder) is types.CellType:
            holder.cell_contents = content
            if content is UNBOUND:
                del holder.cell_contents
        elif _is_slot(key):
            key.__set__(holder, content)
            if content is UNBOUND:
                key.__delete__(holder)
        elif content is UNBOUND:
            holder.pop(key, None)
        else:
            _base(holder).__setitem__(holder, key, content)


def _is_slot(key: Any) -> bool:
    return type(key) is types.MemberDescriptorType


def _base(container: Any) -> Any:
    return list if isinstance(container, list) else dict


class Snapshot:
    """What the local variables of some functions lead to, and what the call has assigned to.

    The ``dead`` variables are never read again before they are assigned.
    """

    def __init__(
        self, construct: str, functions: Iterable[Any], dead: Collection[str], alone: bool = False
    ) -> None:
        self.construct = construct
        self._places: list[Place] = []
        self._dead: list[Place] = []
        self._containers: list[tuple[str, Any, Any]] = []
        self._items: dict[tuple[int, Any], Place] = {}
        self._seen: dict[int, Any] = {}
        self._shared: set[int] = set()
        self._parents: dict[int, Any] = {}  # What each thing was first reached through.
        # The only variable that holds a list to which the body appended, and the new item.
        self.grown: tuple[Place, Any] | None = None
        for function in functions:
            for name, cell in _cells(function):
                if self._is_new(cell):
                    (self._dead if name in dead else self._places).append(Place(name, cell))
        self._reach([(place.name, place.initial, place.holder) for place in self._places])
        for name, holder, key in () if alone else current_scope().session.assigned.values():
            if holder not in self:
                self._reach([(name, self._watch(name, holder, key), holder)])

    def _reach(self, pending: list[tuple[str, Any, Any]]) -> None:
        while pending:
            name, thing, parent = pending.pop()
            if type(thing) not in _ATOMS and self._is_new(thing):
                self._parents[id(thing)] = parent
                # A function's cells are written without it, and may hold what the call has made.
                owner = None if isinstance(thing, types.FunctionType) else thing
                pending += ((name, part, owner) for part in self._visit(name, thing))

    def _is_untouched(self, thing: Any) -> bool:
        """Whether it is external state that this call has not written.

        A change to it came from another thread, and is neither the block's nor to be undone.
        """
        state, seen = active.recording, set()
        if state is None or state.sourceless:
            return False
        while thing is not None and id(thing) not in seen and not state.journal.has_written(thing):
            if state.path_of(thing) is not None:
                return state.real(thing) is thing
            seen.add(id(thing))
            thing = self._parents.get(id(thing))
        return False

    def _changed(self, places: Iterable[Place]) -> Iterator[Place]:
        changed = (place for place in places if place.get() is not place.initial)
        return (place for place in changed if not self._is_untouched(place.holder))

    def _changed_containers(self) -> Iterator[tuple[str, Any, Any]]:
        for name, container, saved in self._containers:
            if not (_is_unchanged(container, saved) or self._is_untouched(container)):
                yield name, container, saved

    def __contains__(self, thing: Any) -> bool:
        return id(thing) in self._seen

    def _is_new(self, thing: Any) -> bool:
        if not (is_new := id(thing) not in self._seen):
            self._shared.add(id(thing))
        self._seen[id(thing)] = thing
        return is_new

    def _watch(self, name: str, holder: Any, key: Any = None) -> Any:
        self._places.append(Place(name, holder, key))
        return self._places[-1].initial

    def _visit(self, name: str, thing: Any) -> Iterator[Any]:
        """Remember how a thing is now, and give those that it holds."""
        if isinstance(thing, _OPAQUE):
            return
        if isinstance(thing, Subclassed):
            yield thing.attribute_store
        elif isinstance(thing, types.FunctionType):
            cells = [(inner, cell) for inner, cell in _cells(thing) if self._is_new(cell)]
            yield from (self._watch(inner, cell) for inner, cell in cells)
            yield from thing.__defaults__ or ()
        elif isinstance(thing, types.MethodType | types.BuiltinMethodType):
            yield from (thing.__self__, getattr(thing, "__func__", None))
        elif isinstance(thing, functools.partial):
            yield from (thing.func, thing.args, thing.keywords)
        elif isinstance(thing, Wrapper):
            yield thing.function
        elif isinstance(thing, Iterator):
            raise refusal(
                f"{self.construct} that depends on a traced value uses the iterator `{name}`",
                "Index an array instead",
            )
        elif not type(thing).__module__.startswith(_MACHINERY):
            yield from self._visit_data(name, thing)

    def _visit_data(self, name: str, thing: Any) -> Iterator[Any]:
        if isinstance(thing, dict):
            self._containers.append((name, thing, dict(dict.items(thing))))
            yield from dict.values(thing)
        elif isinstance(thing, list | set | collections.deque | bytearray):
            self._containers.append((name, thing, list(thing)))
            yield from thing
        elif isinstance(thing, tuple):
            yield from thing
        elif type(thing) is np.ndarray and thing.size <= LARGE and thing.flags.writeable:
            self._containers.append((name, thing, thing.copy()))
        if type(thing).__dictoffset__:
            yield object.__getattribute__(thing, "__dict__")
        for cls in type(thing).__mro__:
            if "__slots__" in vars(cls):
                slots = filter(_is_slot, vars(cls).values())
                yield from (self._watch(name, thing, slot) for slot in slots)

    @staticmethod
    def of(things: Any) -> Snapshot:
        """What ``things`` lead to, and nothing else."""
        return Snapshot("a branch or a loop", [lambda: things], (), alone=True)

    @staticmethod
    def reaches_traced(things: Any) -> bool:
        """Whether ``things`` are seen to lead to a value that is known only at run time."""
        try:
            reached = Snapshot.of(things)._seen.values()
        except Abort:
            return False
        return any(isinstance(x, Tracer) and x.known() is None for x in reached)

    def variable(self, name: str) -> Place | None:
        """The first place of this name."""
        return next((place for place in self._places if place.name == name), None)

    def containers(self) -> list[Any]:
        return [container for _, container, _ in self._containers]

    def is_shared(self, thing: Any) -> bool:
        """Whether more than one reference leads to it."""
        return id(thing) in self._shared

    def forget_dead(self) -> None:
        for place in self._dead:
            place.set(UNBOUND)

    def changes(self) -> dict[Place, Any]:
        """The places that hold something else now. A container must keep its keys."""
        now = {place: place.get() for place in self._changed(self._places)}
        for name, container, saved in self._changed_containers():
            for key, item in self._changed_items(name, container, saved):
                place = self._items.get((id(container), key))
                if place is None:
                    place = self._items[id(container), key] = Place(name, container, key)
                    place.initial = saved[key]
                now[place] = item
        return {place: item for place, item in now.items() if item is not place.initial}

    def _changed_items(self, name: str, container: Any, saved: Any) -> list[tuple[Any, Any]]:
        if isinstance(container, dict) and list(dict.keys(container)) == list(saved):
            return [(key, item) for key, item in dict.items(container) if item is not saved[key]]
        if isinstance(container, list) and len(container) == len(saved):
            return [(key, item) for key, item in enumerate(container) if item is not saved[key]]
        self._note_growth(container, saved)
        raise refusal(
            f"{self.construct} that depends on a traced value adds to `{name}`, or removes from it",
            "Write into an array that was made beforehand",
        )

    def _note_growth(self, container: Any, saved: Any) -> None:
        has_grown = type(container) is list and len(container) == len(saved) + 1
        if has_grown and not self.is_shared(container):
            for place in self._places:
                if place.initial is container and place.get() is container:
                    self.grown = place, container[-1]

    def restore(self) -> None:
        for place in (*self._changed(self._places), *self._dead):
            place.set(place.initial)
        for _, container, saved in self._changed_containers():
            if isinstance(container, list | np.ndarray | bytearray):
                container[:] = saved
            else:
                container.clear()
                is_queue = isinstance(container, collections.deque)
                (container.extend if is_queue else container.update)(saved)


def _is_unchanged(container: Any, saved: Any) -> bool:
    if isinstance(container, np.ndarray):
        return bool(container.tobytes() == saved.tobytes())
    return same_items(container, saved)


def _cells(function: Any) -> Iterable[tuple[str, Any]]:
    return zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)


def may_have_other_names(contents: Sequence[Any], is_older: Callable[[Any], bool]) -> bool:
    """Whether a container in what one path ends with can be reached in some other way."""
    reach, frozen = Snapshot.of(tuple(contents)), current_scope().session.frozen
    return any(is_older(x) or reach.is_shared(x) or id(x) in frozen for x in reach.containers())


def forbid_changes(contents: Sequence[Any]) -> None:
    """Refuse, when the current scope ends, if a container in ``contents`` has been changed.

    A branch or a loop rebuilds containers from their items, where Python would hand on the same
    object. The copy serves only as long as neither is changed.
    """
    scope, reach = current_scope(), Snapshot.of(tuple(contents))
    scope.session.frozen.update((id(container), container) for container in reach.containers())
    message = explain(
        "a list, dict or object is changed, though which one it is depends on a traced value",
        "Change a copy of it, or use a tuple",
    )

    def check() -> None:
        try:
            is_changed = bool(reach.changes())
        except Abort:
            is_changed = True
        if is_changed:
            raise Abort(UnsupportedError(message))

    scope.final_checks.append(check)
