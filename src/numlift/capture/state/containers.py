"""Reading and changing the lists, tuples, dicts and sets that outlive a call."""

from __future__ import annotations

import collections
import copy
import marshal
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from numlift.capture import trees
from numlift.capture.state import logged_calls
from numlift.capture.state.journal import MISSING, refill
from numlift.capture.state.paths import Path, Test
from numlift.capture.state.recording import CONTAINERS, Recording
from numlift.capture.tracer import Tracer

_MOST_GUARDED_SINGLY = 32
ATOMS = {str, bytes, type(None), *trees.NUMBERS}  # They hold no other object.
# These change a container without reading it, and so need no guard on its items.
_BLIND_CHANGES = {
    *("append", "appendleft", "extend", "extendleft", "insert", "rotate", "reverse", "clear"),
    *("add", "discard", "update", "move_to_end", "__setitem__", "__iadd__", "__ior__"),
}
CHANGES = _BLIND_CHANGES | {
    *("pop", "popleft", "popitem", "remove", "sort", "setdefault", "__delitem__", "__init__"),
    *("difference_update", "intersection_update", "symmetric_difference_update"),
    *("__imul__", "__iand__", "__isub__", "__ixor__"),
}


def use(state: Recording, value: Any) -> Any:
    """``value``, for code that may read all of it. Containers are guarded to their full depth."""
    path = state.path_of(value)
    if path is None or not issubclass(type(value), CONTAINERS):
        return state.proxy(value)
    container = state.original(value)
    if id(container) in state.rebuilt:
        return container
    if id(container) not in state.contents:
        state.contents[id(container)] = container  # It may contain itself.
        state.contents[id(container)] = _contents(state, path, container)
    return state.contents[id(container)]


def _contents(state: Recording, path: Path, container: Any) -> Any:
    """Guard the items. If any is now a tracer, give a copy that holds it."""
    before = state.journal.before(container)
    require_shape(state, path, before)
    if isinstance(container, set | frozenset):
        return container
    is_dict = isinstance(container, dict)
    if len(before) > _MOST_GUARDED_SINGLY and not is_dict and ATOMS.issuperset(map(type, before)):
        state.require(path.apply(_marshalled), Test.EQUALS, _marshalled(before))
        return container
    old = list(before.items() if is_dict else enumerate(before))
    items = [state.read(path.item(key), item) for key, item in old]
    if state.journal.has_changed(container):
        for key, item in old:  # Its numbers may have moved, so they count as constants.
            if type(item) in trees.NUMBERS or isinstance(item, np.generic):
                state.require(path.item(key), Test.EXACTLY, item)
        items = _values(container)
    substitute = _holding(container, [use(state, item) for item in items])
    if substitute is not container:
        state.locate(substitute, path, container)
    return substitute


def with_items(container: Any, function: Callable[[Any], Any]) -> Any:
    """The container itself, or a copy if ``function`` replaces any of its items."""
    items = list(map(function, _values(container)))
    return container if isinstance(container, set | frozenset) else _holding(container, items)


def _values(container: Any) -> list[Any]:
    return list(dict.values(container) if isinstance(container, dict) else container)


def _holding(container: Any, items: list[Any]) -> Any:
    if all(map(operator.is_, items, _values(container))):
        return container
    if isinstance(container, tuple):
        return tuple.__new__(type(container), items)
    is_dict, substitute = isinstance(container, dict), copy.copy(container)
    refill(substitute, dict(zip(container, items, strict=True)) if is_dict else items)
    return substitute


def items_of(state: Recording, container: Any) -> Any:
    """A copy of an external tuple or dict, with its items read but not looked into."""
    path = state.path_of(container)
    assert path is not None
    require_shape(state, path, container)
    if isinstance(container, dict):
        return {key: state.read(path.item(key), item) for key, item in container.items()}
    return tuple(state.read(path.item(index), item) for index, item in enumerate(container))


def require_shape(state: Recording, path: Path, container: Any) -> None:
    """Guard a container's keys or its length."""
    if isinstance(container, set | frozenset):
        state.require(path, Test.EQUALS, container)
    elif not isinstance(container, dict):
        state.require(path.apply(len), Test.EQUALS, len(container))
    else:
        are_names = all(type(key) is str for key in container)
        test = Test.EQUALS if are_names else Test.EXACTLY
        state.require(path.apply(tuple), test, tuple(container))


def _marshalled(items: Any) -> bytes:
    return marshal.dumps(list(items), 2)  # Later versions depend on reference counts.


def is_external(state: Recording, value: Any) -> bool:
    return issubclass(type(value), CONTAINERS) and state.path_of(value) is not None


def is_plain_key(key: Any) -> bool:
    if type(key) is tuple:
        return all(map(is_plain_key, key))
    return not isinstance(key, Tracer | slice | list)


def _look_up(state: Recording, mapping: Any, key: Any) -> Any:
    """One item of a dict, or ``MISSING``, with no guard on the others."""
    path, mapping = state.path_of(mapping), state.original(mapping)
    assert path is not None
    value = dict.get(mapping, key, MISSING)
    if id(mapping) in state.rebuilt or not state.journal.is_unchanged(mapping, key):
        return value
    if value is MISSING or hasattr(mapping, "__missing__"):
        state.require(path.contains(key), Test.IS, value is not MISSING)
    return value if value is MISSING else state.read(path.item(key), value)


def call_method(state: Recording, method: Any, target: Any, args: Any, kwargs: Any) -> Any:
    """Call an unbound method of a built-in container, or another function that changes it."""
    path, target, name = state.path_of(target), state.original(target), method.__name__
    assert path is not None
    if isinstance(target, dict) and args and is_plain_key(args[0]):
        if name in ("get", "setdefault", "__getitem__", "__contains__"):
            return _by_key(state, name, target, *args)
    elif id(target) not in state.rebuilt and not state.journal.has_changed(target):
        if name == "__len__":
            return state.read(path.apply(len), len(target), static=True)
        if name == "__getitem__" and type(args[0]) is int and -len(target) <= args[0] < len(target):
            return state.read(path.item(args[0]), method(target, args[0]))
    if name not in CHANGES and hasattr(method, "__objclass__"):
        return method(use(state, target), *args, **kwargs)
    return _change(state, method, path, target, args, kwargs)


def _change(state: Recording, method: Any, path: Path, target: Any, args: Any, kwargs: Any) -> Any:
    """Make the change now, and have the journal undo it and repeat it at each call."""
    name = method.__name__
    args = tuple(list(arg) if isinstance(arg, Iterator) else arg for arg in args)
    if name in ("extend", "extendleft", "update", "__iadd__", "__ior__"):
        args = tuple(copy.copy(arg) if isinstance(arg, CONTAINERS) else arg for arg in args)
    seen = target if name in _BLIND_CHANGES else use(state, target)
    is_store = type(target) is dict and name == "__setitem__"
    if is_store and type(args[0]) is str and args[0] in target:
        state.journal.will_replace(target, args[0], path.item(args[0]))
    else:
        state.journal.will_change(target, method, args, kwargs)
    logged_calls.export(state, args)
    state.contents.clear()
    result = method(target, *args, **kwargs)
    return result if seen is target else method(seen, *args, **kwargs)


def _by_key(state: Recording, name: str, mapping: Any, key: Any, default: Any = None) -> Any:
    value = _look_up(state, mapping, key)
    if name == "__contains__":
        return value is not MISSING
    if value is not MISSING:
        return value
    if name == "get":
        return default
    if name == "__getitem__":
        if not isinstance(mapping, collections.defaultdict) or mapping.default_factory is None:
            return mapping[key]
        default = mapping.default_factory()
    store = collections.OrderedDict if isinstance(mapping, collections.OrderedDict) else dict
    call_method(state, store.__setitem__, mapping, (key, default), {})
    return default
