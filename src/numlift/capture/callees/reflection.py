"""Built-in functions that act on objects, such as ``getattr``, ``len``, ``str`` and ``eval``.

Called as they are, they would read external state with no guard and run special methods that are
not rewritten. Each rule here does the same work through ``hooks``.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from types import CodeType
from typing import Any

from numlift.capture import hooks, pandas
from numlift.capture.callees import foreign
from numlift.capture.callees.dispatch import dispatch
from numlift.capture.rules import NOT_MINE
from numlift.capture.signals import refusal
from numlift.capture.state import attributes, containers, effects, environment, identity
from numlift.capture.state.exposure import freeze_names, namespace_path
from numlift.capture.state.journal import MISSING
from numlift.capture.state.recording import CONTAINERS, Recording


def _getattr(state: Recording, owner: Any, name: str, default: Any = MISSING) -> Any:
    try:
        return getattr(hooks.at(owner), name)
    except AttributeError:
        if default is MISSING:
            raise
        return default


def _hasattr(state: Recording, owner: Any, name: str) -> bool:
    absent = object()
    return _getattr(state, owner, name, absent) is not absent


def _vars(state: Recording, *owner: Any) -> Any:
    if not owner:
        raise refusal("vars() cannot see the caller's variables here", "Write locals() instead")
    return hooks.at(owner[0]).__dict__


def _by_special_method(name: str) -> Callable[..., Any]:
    """For a built-in function that only calls a special method of its first argument."""

    def handle(state: Recording, owner: Any = None, /, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs:
            return NOT_MINE
        if method := attributes.special_method(state, type(owner), name):
            return method(owner)
        if name == "__len__" and containers.is_external(state, owner):
            return containers.call_method(state, type(owner).__len__, owner, (), {})
        if name == "__len__" and issubclass(type(owner), CONTAINERS):
            return len(owner)
        return pandas.length(owner) if name == "__len__" and pandas.is_proxy(owner) else NOT_MINE

    return handle


def _spelling(name: str) -> Callable[..., Any]:
    def handle(state: Recording, value: Any = None, /, *args: Any, **kwargs: Any) -> Any:
        environment.guard_for_text(state, value)
        spelled = None if kwargs or (args and name != "__format__") else hooks.speller(value, name)
        return NOT_MINE if spelled is None else spelled(*args)

    return handle


def _of_class(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a built-in function that looks only at its first argument's class."""

    def handle(state: Recording, value: Any, /, *args: Any, **kwargs: Any) -> Any:
        if function is type and not args and pandas.is_proxy(value):
            return value.__class__
        arguments = (value, *(containers.use(state, arg) for arg in args))
        is_container = issubclass(type(value), CONTAINERS)  # Its items may be many, or itself.
        result = NOT_MINE if is_container else dispatch(function, arguments, kwargs)
        return function(*arguments, **kwargs) if result is NOT_MINE else result

    return handle


def _id(state: Recording, value: Any) -> int:
    is_copying = next(effects.user_frames()).f_globals.get("__name__") == "copy"
    return (identity.id_in_memo if is_copying else identity.id_of)(state, value)


def _set_attribute(state: Recording, owner: Any, name: str, value: Any) -> None:
    setattr(hooks.at(owner), name, value)


def _running_text(function: Callable[..., Any]) -> Callable[..., Any]:
    def handle(state: Recording, source: Any, outer: Any = None, inner: Any = None, /) -> Any:
        if outer is None:
            frame = next(effects.user_frames())
            outer, inner = frame.f_globals, frame.f_locals if inner is None else inner
            namespace_path(state, outer)
        code = source if type(source) is CodeType else compile(source.strip(), "<string>", "exec")
        freeze_names(state, code, outer, inner or {})
        return function(source, outer, inner)

    return handle


def _operator(name: str) -> Callable[..., Any]:
    return lambda state, *operands: hooks.operate(name, *operands)


def _through_property(name: str) -> Callable[..., Any]:
    """For a method of ``property`` that a subclass calls, and which calls the function ``name``."""

    def handle(state: Recording, found: property, owner: Any, /, *args: Any) -> Any:
        function = getattr(hooks.at(found), name)
        if function is None or owner is None:
            return NOT_MINE
        return state.clone(function)(owner, *(args if name == "fset" else ()))

    return handle


def _new(state: Recording, cls: type, /, *args: Any, **kwargs: Any) -> Any:
    instance: Any = object.__new__(cls, *args, **kwargs)
    state.made[id(instance)] = instance
    return instance


foreign.OBJECT_RULES |= {
    getattr: _getattr,
    hasattr: _hasattr,
    setattr: _set_attribute,
    delattr: lambda state, owner, name: delattr(hooks.at(owner), name),
    vars: _vars,
    id: _id,
    eval: _running_text(eval),
    exec: _running_text(exec),
    isinstance: _of_class(isinstance),
    type: _of_class(type),
    len: _by_special_method("__len__"),
    iter: _by_special_method("__iter__"),
    next: _by_special_method("__next__"),
    abs: _by_special_method("__abs__"),
    float: _by_special_method("__float__"),
    int: _by_special_method("__int__"),
    bool: _by_special_method("__bool__"),
    str: _spelling("__str__"),
    repr: _spelling("__repr__"),
    format: _spelling("__format__"),
    object.__new__: _new,
    object.__getattribute__: lambda state, *args: attributes.get_stored(state, *args),
    object.__setattr__: lambda state, *args: attributes.set_stored(state, *args),
    object.__delattr__: lambda state, *args: attributes.set_stored(state, *args),
    property.__get__: _through_property("fget"),
    property.__set__: _through_property("fset"),
    operator.getitem: lambda state, owner, key: hooks.at(owner)[key],
    operator.setitem: lambda state, owner, *args: operator.setitem(hooks.at(owner), *args),
    operator.delitem: lambda state, owner, key: operator.delitem(hooks.at(owner), key),
    **{getattr(operator, name): _operator(name) for name in ("add", "sub", "mul", "matmul")},
    **{getattr(operator, name): _operator(name) for name in ("iadd", "isub", "imul", "ior")},
}
