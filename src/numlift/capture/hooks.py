"""The functions that rewritten code calls for each name, attribute, subscript, call and operator.

In a capture they guard reads of external state and journal writes to it. Outside one, each does
what plain Python would. Pickled code calls them by name, so their names must stay.
"""

from __future__ import annotations

import functools
import importlib.util
import operator
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from numlift.capture import control, pandas, subclasses, texts, trees
from numlift.capture.arrays.indexing import get_item, set_item
from numlift.capture.arrays.mutators import TracedFlat
from numlift.capture.arrays.ufuncs import MIRRORED
from numlift.capture.callees import foreign
from numlift.capture.callees.watching import check_current
from numlift.capture.control import choices, handlers
from numlift.capture.plain import concrete, leaves
from numlift.capture.signals import Abort, needs_python, refusal
from numlift.capture.state import attributes, containers, environment, identity, locks
from numlift.capture.state.exposure import (
    expose,
    expose_items,
    is_opaque,
    is_tall_sparse,
    namespace_path,
)
from numlift.capture.state.journal import NamedSlot
from numlift.capture.state.libraries import are_overloads, is_transparent, overrides
from numlift.capture.state.paths import Path, Test, held
from numlift.capture.state.recording import CONTAINERS, Recording, active
from numlift.capture.state.recording import callee as callee
from numlift.capture.state.repeats import repeat
from numlift.capture.tracer import Tracer

_ATOMS = frozenset({str, bytes, type(None), range, slice, *trees.NUMBERS})
_LRU_CACHE = type(functools.lru_cache(len))


def _slot(state: Recording, read: Any) -> tuple[NamedSlot, Path | None]:
    """Where the name in ``lambda: name`` lives, and its path if that outlives the call."""
    if read.__closure__:
        cell = read.__closure__[-1]
        path = state.path_of(cell)
        return NamedSlot(cell, "cell_contents"), path and path.attribute("cell_contents")
    name, namespace = read.__code__.co_names[0], read.__globals__
    return NamedSlot(namespace, name, True), namespace_path(state, namespace).item(name)


def load(read: Callable[[], Any]) -> Any:
    """The global or closure variable that ``lambda: name`` reads, behind a guard."""
    value, state = read(), active.recording
    if state is None:
        return value
    if are_overloads(read.__globals__) and not read.__closure__:
        return value if type(value) in _ATOMS else state.read(held(value), value)
    slot, path = _slot(state, read)
    if path is None or state.journal.has_assigned(slot):
        return value
    if slot.is_item and slot.name not in slot.holder:  # A built-in, until a global hides it.
        state.require(namespace_path(state, slot.holder).contains(slot.name), Test.IS, False)
        return value
    return state.read(path, value)


def rebind(read: Callable[[], Any]) -> None:
    if (state := active.recording) is not None:
        slot, path = _slot(state, read)
        if path is not None:
            state.journal.will_assign(slot, path)


def imported(module: str, name: str) -> Any:
    package = sys._getframe(1).f_globals.get("__package__")
    return getattr(at(sys.modules[importlib.util.resolve_name(module, package)]), name)


def use(value: Any) -> Any:
    state = active.recording
    return value if state is None or type(value) in _ATOMS else expose_items(state, value)


def unpacked(value: Any) -> Any:
    """``value``, of which Python takes all the items, as after a ``*``."""
    if type(value) is str:
        texts.note_read(value)
    return use_all(value) if is_tall_sparse(value) else value


def use_truth(value: Any) -> Any:
    """Like ``use``, for a test. An object that is always true is not looked into."""
    cls = type(value)
    is_true = not (hasattr(cls, "__bool__") or hasattr(cls, "__len__")) and is_transparent(cls)
    return value if is_true else use(value)


def use_all(value: Any) -> Any:
    """``value``, with guards on everything that can be reached from it."""
    state = active.recording
    return value if state is None else expose(state, expose_items(state, value))


def speller(value: Any, name: str) -> Callable[..., Any] | None:
    """The clone of the method that ``str``, ``repr`` or ``format`` comes to, if it is rewritten."""
    state, cls, order = active.recording, type(value), ("__format__", "__str__", "__repr__")
    if state is None or not is_transparent(cls):
        return None
    found = next((each for each in order[order.index(name) :] if overrides(cls, each)), name)
    if (method := attributes.special_method(state, cls, found)) is None:
        return None
    if found == "__format__":
        return lambda spec="": method(value, spec)
    return lambda spec="": object.__format__(value, spec) if spec else method(value)


def formatted(value: Any) -> Any:
    """``value``, for a field of an f-string."""
    if (state := active.recording) is not None:
        environment.guard_for_text(state, value)
    if type(value) is str:
        return value
    return _Formatted(value) if is_transparent(type(value)) else use_all(value)


def hashed(value: Any) -> Any:
    """``value``, for a key of a dict or an item of a set."""
    texts.note_read(value)
    return value


class _Formatted:
    def __init__(self, value: Any) -> None:
        self._value = value

    def __format__(self, spec: str) -> Any:
        return callee(format)(self._value, spec)

    def __str__(self) -> Any:
        return callee(str)(self._value)

    def __repr__(self) -> Any:
        return callee(repr)(self._value)


def iterated(value: Any) -> Any:
    """``value``, for Python to iterate over."""
    if type(value) is str:
        texts.note_read(value)
    return value if (state := active.recording) is None else attributes.iterable(state, value)


def at(owner: Any) -> Any:
    """``owner``, or something with the same attributes and items that records their use."""
    state = active.recording
    if state is None or (type(owner) in _ATOMS and not texts.has_placeholder(owner)):
        return owner
    if isinstance(owner, Tracer) or (type(owner) is TracedFlat and state.has_subclasses):
        return _Subscripts((owner,)) if pandas.is_loaded() or state.has_subclasses else owner
    owner = subclasses.seen(owner) if isinstance(owner, np.ndarray) else pandas.seen(owner)
    return owner if isinstance(owner, trees.Proxy) else _ObjectProxy((state, owner))


class _Subscripts(tuple[Any]):
    """A tracer, whose subscripts and assigned values may be pandas objects or array subclasses."""

    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        (tracer,) = tuple.__iter__(self)
        if name == "__dict__":  # ``numpy.ma`` would copy it.
            raise AttributeError(f"'{tracer.__class__.__name__}' object has no attribute '{name}'")
        return getattr(tracer, name)

    def __setattr__(self, name: str, value: Any) -> None:
        (tracer,) = tuple.__iter__(self)
        setattr(tracer, name, subclasses.plain_array(pandas.as_arrays(value)))

    def __getitem__(self, key: Any) -> Any:
        (tracer,) = tuple.__iter__(self)
        return tracer[subclasses.as_arrays(pandas.as_arrays(key))]

    def __setitem__(self, key: Any, value: Any) -> None:
        (tracer,) = tuple.__iter__(self)
        subclasses.set_item(tracer, pandas.as_arrays(key), pandas.as_arrays(value))


class _ObjectProxy(tuple[Any, Any]):
    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        state, owner = tuple.__iter__(self)
        return attributes.get_attribute(state, owner, name)

    def __setattr__(self, name: str, value: Any) -> None:
        state, owner = tuple.__iter__(self)
        attributes.set_attribute(state, owner, name, value)

    def __delattr__(self, name: str) -> None:
        state, owner = tuple.__iter__(self)
        attributes.set_attribute(state, owner, name)

    def __getitem__(self, key: Any) -> Any:
        state, owner = tuple.__iter__(self)
        texts.check_unread(owner, key)
        if pandas.is_label(key):
            return pandas.on_labels(lambda label: at(owner)[label], key)
        if isinstance(owner, np.ndarray) or owner is np.r_ or owner is np.c_:
            key = pandas.as_arrays(key)
        if method := attributes.special_method(state, type(owner), "__getitem__"):
            return method(owner, key)
        if containers.is_external(state, owner) and containers.is_plain_key(concrete(key)):
            return foreign.call(state, type(owner).__getitem__, owner, concrete(key))
        if is_opaque(state, owner):
            return foreign.call(state, owner.__getitem__, key)
        if isinstance(owner, dict):
            key = expose(state, key)
        elif state.path_of(owner) is not None and not isinstance(owner, CONTAINERS):
            expose(state, owner)
        owner = containers.use(state, owner)
        return (choices.choose if choices.is_choice(owner, key) else get_item)(owner, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        state, owner = tuple.__iter__(self)
        if not _change_item(state, owner, "__setitem__", key, value):
            if isinstance(owner, np.ndarray):
                key, value = pandas.as_arrays((key, value))
            set_item(state.proxy(owner), key, expose_items(state, value))

    def __delitem__(self, key: Any) -> None:
        state, owner = tuple.__iter__(self)
        if not _change_item(state, owner, "__delitem__", key):
            del owner[key]


def _change_item(state: Recording, owner: Any, name: str, *arguments: Any) -> bool:
    """Do it, unless ``owner`` is an array or is the function's own."""
    texts.check_unread(arguments[0])
    if method := attributes.special_method(state, type(owner), name):
        method(owner, *arguments)
    elif containers.is_external(state, owner) and hasattr(owner, name):
        foreign.call(state, getattr(type(owner), name), owner, *arguments)
    elif is_opaque(state, owner):
        foreign.call(state, getattr(owner, name), *arguments)
    elif state.path_of(owner) is None or isinstance(state.proxy(owner), Tracer | tuple):
        return False
    else:
        needs_python(f"it changes a {type(owner).__name__} that outlives the call")
        raise refusal(
            f"the code changes a {type(owner).__name__} that outlives the call",
            "Return the new values, and store them outside the transformed function",
        )
    return True


def updating(owner: Any) -> Any:
    """``updating(x).a("iadd", y)`` is ``x.a += y``, evaluated in the same order."""
    return _Update((owner,))


class _Update(tuple[Any]):
    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        (owner,) = tuple.__iter__(self)
        old = getattr(at(owner), name)
        return lambda operation, value: setattr(at(owner), name, operate(operation, old, value))

    def __getitem__(self, key: Any) -> Any:
        (owner,) = tuple.__iter__(self)
        old = at(owner)[key]
        store = functools.partial(operator.setitem, at(owner), key)
        return lambda operation, value: store(operate(operation, old, value))


def operate(name: str, *operands: Any) -> Any:
    """Apply the operator of this name, such as "add", through any rewritten special methods."""
    plain, state = getattr(operator, f"__{name}__"), active.recording
    if state is None:
        return plain(*operands)
    if name in MIRRORED:
        texts.check_unread(*operands)
    elif name == "mod" and type(operands[0]) is str and isinstance(operands[1], tuple | Tracer):
        if any(is_transparent(type(x)) for x in leaves(operands[1])):
            check_current(state, operands, "`%`")
        return texts.percent_format(operands[0], expose(state, operands[1]))
    if not all(type(x) in _ATOMS or isinstance(x, Tracer) for x in operands):
        left = (operands := tuple(map(pandas.seen, operands)))[0]
        texts.note_read([x for x in operands[1:] if type(x) is str])  # As in `items += text`.
        if subclasses.takes_operator(operands):
            return subclasses.operate(name, *(subclasses.seen(use(x)) for x in operands))
        if name in ("eq", "ne") and all(type(x) is tuple for x in operands):
            first, second = map(use, operands)
            if len(first) == len(second) and any(map(_is_object, first)):
                return all(map(_is_equal, first, second)) == (name == "eq")
        environment.guard_for_call(state, plain, operands)
        is_identity = name in ("eq", "ne") and not any(
            overrides(type(x), "__eq__") for x in operands
        )
        is_overloaded = any(is_transparent(type(x)) for x in operands)
        if any(is_opaque(state, x) for x in operands) and not (is_identity or is_overloaded):
            return repeat(state, plain, operands, {})
        if containers.is_external(state, left) and f"__{name}__" in containers.CHANGES:
            if method := getattr(type(left), f"__{name}__", None):
                return state.clone(method)(*operands)
        elif is_overloaded:
            result = _overloaded(state, name, operands)
            if result is not NotImplemented:
                return result
        if any(map(pandas.is_proxy, operands)) and not _is_pythons(name, left):
            return pandas.operate(name, *operands)
        if is_overloaded and not is_identity:
            check_current(state, operands, "an operator")
        only_joins = name not in MIRRORED and not any(isinstance(x, Tracer) for x in operands)
        read = containers.use if only_joins and isinstance(left, CONTAINERS) else expose
        operands = tuple(read(state, x) for x in operands)
    return plain(*operands)


def _is_pythons(name: str, left: Any) -> bool:
    """Whether a string or a container takes the operator, and does not defer to pandas."""
    is_update = isinstance(left, CONTAINERS) and hasattr(left, f"__{name}__") and name[0] == "i"
    return is_update or (name == "mod" and type(left) is str)


def _overloaded(state: Recording, name: str, operands: tuple[Any, ...]) -> Any:
    """Python's rules for operators, as far as they lead to methods that can be rewritten."""
    left, right = operands[0], operands[-1]
    binary = name[1:] if name[0] == "i" and name != "invert" else name
    attempts = [(each, operands) for each in dict.fromkeys((name, binary))]
    if len(operands) == 2:
        reflected = MIRRORED.get(name, "r" + binary), (right, left)
        is_subclass = type(right) is not type(left) and issubclass(type(right), type(left))
        attempts.insert(-1 if is_subclass else len(attempts), reflected)
    for each, (first, *rest) in attempts:
        if method := attributes.special_method(state, type(first), f"__{each}__"):
            if (result := method(first, *rest)) is not NotImplemented:
                return result
        elif each == "ne" and (method := attributes.special_method(state, type(first), "__eq__")):
            if overrides(type(first), "__ne__"):
                break
            if (result := method(first, *rest)) is not NotImplemented:
                return control.negated(result)
        elif type(first) not in _ATOMS and not _defers(first, rest, f"__{each}__"):
            break
    return NotImplemented


def _defers(first: Any, rest: list[Any], name: str) -> bool:
    if isinstance(first, np.ndarray | np.generic):
        other = rest[0] if rest else None
        has_priority = getattr(type(other), "__array_priority__", 0) > 0
        return getattr(type(other), "__array_ufunc__", None if has_priority else False) is None
    return isinstance(first, Tracer) or not overrides(type(first), name)


def identical(left: Any, right: Any) -> bool:
    if (state := active.recording) is None or left is right:
        return left is right
    if left.__class__ is bool and right.__class__ is bool:  # There is one True, traced or not.
        return left == right
    return identity.are_identical(state, left, right)


def _is_object(value: Any) -> bool:
    """Whether compiled code that compares it would need guards on all that it can reach."""
    return type(value) in (FunctionType, _LRU_CACHE) or is_transparent(type(value))


def _is_equal(left: Any, right: Any) -> bool:
    """How a list or a tuple compares two items."""
    is_by_value = any(overrides(type(x), "__eq__") for x in (left, right))
    return bool(identical(left, right) or (is_by_value and operate("eq", left, right)))


def is_in(item: Any, collection: Any) -> Any:
    if (state := active.recording) is None:
        return item in collection
    texts.check_unread(item, collection)
    if pandas.is_proxy(collection := pandas.seen(collection)) or subclasses.is_proxy(collection):
        return collection.__contains__(item)  # Unlike ``in``, this may give a tracer.
    if pandas.is_label(item):
        return pandas.on_labels(lambda label: is_in(label, collection), item)
    if method := attributes.special_method(state, type(collection), "__contains__"):
        return method(collection, item)
    if type(collection) in (tuple, list) and _is_object(item):
        return any(_is_equal(option, item) for option in containers.use(state, collection))
    is_external = isinstance(collection, dict) and containers.is_external(state, collection)
    if is_external or type(collection) is dict:
        return foreign.call(state, dict.__contains__, collection, item)
    return foreign.call(state, operator.contains, collection, item)


def context(manager: Any) -> Any:
    state = active.recording
    if state is None or not hasattr(manager, "__exit__"):
        return manager
    is_lock = locks.is_lock(manager) and state.path_of(manager) is not None
    if is_opaque(state, manager) and not is_lock:
        needs_python(f"it enters a {type(manager).__name__} that outlives the call")
    return (
        _Context(manager) if is_transparent(type(manager)) or is_opaque(state, manager) else manager
    )


class _Context:
    def __init__(self, manager: Any) -> None:
        self._enter = callee(at(manager).__enter__)
        self._exit = callee(at(manager).__exit__)
        self._body = handlers.within(manager)

    def __enter__(self) -> Any:
        entered = self._enter()
        self._body.__enter__()
        return entered

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> Any:
        self._body.__exit__(None, None, None)
        suppresses = self._exit(kind, error, traceback)
        return suppresses and not isinstance(error, Abort)
