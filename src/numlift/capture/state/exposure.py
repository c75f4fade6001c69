"""Guarding all of an object that is given to code which is not rewritten."""

from __future__ import annotations

import functools
import mmap
import pickle
import re
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from numlift.capture import pandas, tensors, texts, trees
from numlift.capture.signals import needs_python, refusal
from numlift.capture.source.bytecode import is_rewritten
from numlift.capture.source.text import global_names, names_in
from numlift.capture.state import containers, draws
from numlift.capture.state.journal import MISSING, NamedSlot, stored_attributes
from numlift.capture.state.libraries import (
    are_overloads,
    is_ours,
    is_transparent,
    module_of,
    overrides,
    rewrites,
)
from numlift.capture.state.paths import Path, Test, held
from numlift.capture.state.purity import is_guarded_by_parts, is_immutable
from numlift.capture.state.recording import CONTAINERS, External, Recording, is_module_namespace
from numlift.capture.tracer import Tracer
from numlift.capture.wrapper import Wrapper

_READING_METHODS = ("__iter__", "__getitem__", "__bool__", "__len__", "__next__")
_MOST_UNPACKED = 32
_NEVER_OPAQUE = (Tracer, trees.Proxy, np.ndarray, np.generic, ModuleType, type, *CONTAINERS)
_FIELD_NAME = re.compile(r":[^:]*:")
_IMPLICIT_METHODS = {
    *("__iter__", "__next__", "__len__", "__bool__", "__getitem__", "__array__"),
    *("__call__", "__float__", "__int__", "__index__", "__hash__", "__eq__"),
}


def has_buffer(value: Any) -> bool:
    """Whether all its state is plain bytes in a buffer, as that of an ``array.array`` is."""
    try:
        with memoryview(value) as view:
            return set(_FIELD_NAME.sub("", view.format)).isdisjoint("&PzZOX")
    except (TypeError, ValueError, BufferError):
        return False


def _buffer_contents(value: Any) -> Any:
    with memoryview(value) as view:
        return view.format, view.shape, view.tobytes()


def memory_of(buffer: Any) -> Any:
    """An array on the memory of ``buffer``, which cannot be resized while that lives."""
    return buffer if isinstance(buffer, np.ndarray) else np.asarray(memoryview(buffer))


def is_opaque(state: Recording, value: Any) -> bool:
    """Whether it is an external object that may change in ways that no guard can see."""
    cls = type(value)
    if id(value) in state.foreign_results:
        return True
    if state.path_of(value) is None or issubclass(cls, _NEVER_OPAQUE):
        return False
    is_function = callable(value) and (hasattr(value, "__qualname__") or cls.__name__ == "fortran")
    return not (
        is_function
        or is_guarded_by_parts(cls)
        or is_immutable(value)
        or draws.is_generator(value)
        or tensors.framework_of(value)
        or (has_buffer(value) and cls is not mmap.mmap)
    )


def expose(state: Recording, value: Any) -> Any:
    """Like ``containers.use``, but also guard what the objects inside ``value`` hold."""
    if type(value) in containers.ATOMS or isinstance(value, Tracer):
        texts.note_read(value)
        return value
    value = containers.use(state, value)
    if isinstance(value, trees.Proxy):  # It guards whatever is read from it.
        return value
    if issubclass(type(value), CONTAINERS):
        if id(value) not in state.exposed:  # It may contain itself.
            state.exposed[id(value)] = value
            try:
                return containers.with_items(value, functools.partial(expose, state))
            finally:
                del state.exposed[id(value)]
    elif state.path_of(value) is not None and not isinstance(value, Tracer):
        if is_opaque(state, value) and any(hasattr(type(value), name) for name in _READING_METHODS):
            needs_python(f"it reads a {type(value).__name__} that outlives the call")
        is_by_value = overrides(type(value), "__eq__") and is_transparent(type(value))
        if not is_by_value and type(value) not in trees.PLAIN_ARRAYS:
            state.pin(value)
        freeze(state, value)
    elif id(value) in state.made or id(value) in state.live:
        freeze(state, value)
    return value


def freeze(state: Recording, value: Any, names: frozenset[str] = frozenset()) -> None:
    """Guard all that can be reached from ``value``, for code that sees no tracer in its place.

    Of a module or a class, only the attributes in ``names`` count.
    """
    if type(value) is str:
        texts.note_read(value)
    if (
        type(value) in containers.ATOMS
        or isinstance(value, Tracer | trees.Proxy)
        or (id(value), names) in state.exposed
    ):
        return
    state.exposed[id(value), names] = value
    cls, path = type(value), state.path_of(value)
    if id(value) in state.rebuilt:
        path = None
    if id(value) in state.live:
        raise refusal(
            "a random generator that the function made is given to code that numlift cannot see "
            "into",
            "Draw with the generator's own methods",
        )
    if issubclass(cls, ModuleType | type):
        is_class = isinstance(value, type)
        for owner in value.__mro__ if is_class else (value,):
            if not (is_transparent(owner) if is_class else rewrites(owner.__name__)):
                continue
            for name in sorted(names.intersection(vars(owner))):
                _freeze_at(state, held(owner).apply(vars).item(name), vars(owner)[name], names)
    elif cls is FunctionType:
        _freeze_function(state, value)
    elif cls in trees.PLAIN_ARRAYS:
        return
    elif path is not None and (draws.is_generator(value) or issubclass(cls, np.ndarray)):
        # A draw changes this, so each call is captured anew and draws afresh.
        state.require(path.apply(pickle.dumps), Test.EQUALS, pickle.dumps(value))
    elif path is not None and not tensors.framework_of(value) and has_buffer(value):
        state.require(path.apply(_buffer_contents), Test.EQUALS, _buffer_contents(value))
        state.snapshots.append(External(path.apply(memory_of), value))
    else:
        for part_path, part in _parts(state, value, path):
            _freeze_at(state, part_path, part, names)
        if is_transparent(cls):
            freeze(state, cls, names.union(_IMPLICIT_METHODS, _class_constants(cls)))


def _class_constants(cls: type) -> Iterator[str]:
    items = (item for base in filter(is_transparent, cls.__mro__) for item in vars(base).items())
    return (
        name
        for name, value in items
        if type(value) in containers.ATOMS and not name.startswith("_")
    )


def freeze_names(state: Recording, code: CodeType, *namespaces: Mapping[str, Any]) -> None:
    """Guard what the code given to ``eval`` or ``exec`` can reach."""
    names = names_in(code)
    for namespace in namespaces:
        path = state.path_of(namespace)
        for name in sorted(names.intersection(namespace)):
            is_assigned = state.journal.has_assigned(NamedSlot(namespace, name, True))
            _freeze_at(
                state, None if is_assigned else path and path.item(name), namespace[name], names
            )


def _freeze_at(state: Recording, path: Path | None, value: Any, names: frozenset[str]) -> None:
    if path is not None and not isinstance(value, Tracer | trees.Proxy):
        if type(value) in trees.PLAIN_ARRAYS:
            state.require_contents(path, value)
        elif pandas.is_data(value):
            pandas.require_contents(path, value)
            return
        elif state.read(path, value, static=True) is not value:
            state.require(path, Test.EXACTLY, value)
    freeze(state, value, names)


def _parts(state: Recording, value: Any, path: Path | None) -> Iterator[tuple[Path | None, Any]]:
    cls = type(value)
    if issubclass(cls, CONTAINERS):
        before = state.journal.before(value)
        if path is not None:
            containers.require_shape(state, path, before)
        if not isinstance(value, set | frozenset):
            for key, item in before.items() if isinstance(value, dict) else enumerate(before):
                yield path and path.item(key), item
    names: list[str] = list(_PARTS.get(cls, ()))
    if issubclass(cls, Wrapper):
        names = ["function"]
    elif is_guarded_by_parts(cls) and not (
        is_ours(cls) or module_of(cls) in ("builtins", "typing")
    ):
        names = list(stored_attributes(value))
        if path is not None and hasattr(value, "__dict__"):
            count = len(state.journal.names_before(value))
            state.require(path.apply(vars).apply(len), Test.EQUALS, count)
    for name in names:
        slot = NamedSlot(value, name)
        if (part := slot.get()) is not MISSING:
            is_assigned = path is None or state.journal.has_assigned(slot)
            yield None if path is None or is_assigned else path.attribute(name), part


_PARTS: dict[type, tuple[str, ...]] = {
    MethodType: ("__self__", "__func__"),
    type([].append): ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}


def _freeze_function(state: Recording, function: FunctionType) -> None:
    code, namespace = function.__code__, function.__globals__
    if (is_rewritten(code) and not state.path_of(function)) or not is_transparent(function):
        return
    path = enter_function(state, function)
    names = names_in(code)
    for name in () if is_rewritten(code) else sorted(namespace.keys() & global_names(code)):
        is_assigned = state.journal.has_assigned(NamedSlot(namespace, name, True))
        where = None if is_assigned else namespace_path(state, namespace).item(name)
        _freeze_at(state, where, namespace[name], names)
    for cell in function.__closure__ or ():
        slot, cell_path = NamedSlot(cell, "cell_contents"), state.path_of(cell)
        if cell_path and slot.get() is not MISSING and not state.journal.has_assigned(slot):
            _freeze_at(state, cell_path.attribute("cell_contents"), cell.cell_contents, names)
    for name in ("__defaults__", "__kwdefaults__"):
        _freeze_at(state, path.attribute(name), getattr(function, name), names)


def enter_function(state: Recording, function: FunctionType) -> Path:
    """Guard a function's code, and note where its cells and its globals are."""
    if (path := state.path_of(function)) is None:
        state.locate(function, path := held(function))
    if not (path.is_held and are_overloads(function.__globals__)):
        state.require(path.attribute("__code__"), Test.IS, function.__code__)
    for index, cell in enumerate(function.__closure__ or ()):
        where = held(cell) if path.is_held else path.attribute("__closure__").item(index)
        if (first := state.path_of(cell)) is None:
            state.locate(cell, where)
        elif not (first.is_held and where.is_held):
            state.relate(where, Test.IS, first)
    namespace = function.__globals__
    if state.path_of(namespace) is None:
        is_fixed = path.is_held or is_module_namespace(namespace)
        state.locate(namespace, held(namespace) if is_fixed else path.attribute("__globals__"))
    if not path.is_held:
        state.relate(path.attribute("__globals__"), Test.IS, namespace_path(state, namespace))
    return path


def namespace_path(state: Recording, namespace: dict[str, Any]) -> Path:
    if (path := state.path_of(namespace)) is None:
        state.locate(namespace, path := held(namespace))
    return path


def is_tall_sparse(value: Any) -> bool:
    """Whether it is a sparse matrix with too many rows to test, or to unpack without a ``*``.

    Merely handing one on, as in ``[a, b]``, must not cost a guard on all its entries.
    """
    is_sparse = module_of(type(value)).startswith("scipy.sparse._") and hasattr(value, "tocsr")
    return is_sparse and value.shape[0] > _MOST_UNPACKED


def expose_items(state: Recording, value: Any) -> Any:
    """``value``, for Python to iterate over, unpack or test."""
    cls = type(value := pandas.seen(value))
    if state.path_of(value) is None or issubclass(cls, Tracer | trees.Proxy):
        return value
    if hasattr(cls, "__next__") and not is_transparent(cls):
        needs_python(f"it takes items from a {cls.__name__} that outlives the call")
        raise refusal(
            f"the code takes items from a {cls.__name__} that outlives the call",
            "Take them outside the transformed function, and pass them in",
        )
    if any(hasattr(cls, name) for name in _READING_METHODS) and not is_tall_sparse(value):
        if is_transparent(cls):
            freeze(state, value)
        elif not issubclass(cls, (*CONTAINERS, np.ndarray, type)):
            expose(state, value)
    return containers.use(state, value)
