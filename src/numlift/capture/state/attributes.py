"""Python's attribute lookup, with each step guarded and each property rewritten."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Iterator
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

from numlift._records import dataclass
from numlift.capture import trees
from numlift.capture.signals import needs_python, refusal
from numlift.capture.state import containers, draws, logged_calls
from numlift.capture.state.exposure import expose_items, is_opaque
from numlift.capture.state.journal import MISSING, NamedSlot, plain_base
from numlift.capture.state.libraries import is_transparent
from numlift.capture.state.paths import Path, Test, held
from numlift.capture.state.purity import is_immutable
from numlift.capture.state.recording import BOUND_METHODS, CONTAINERS, Provisional, Recording
from numlift.capture.state.repeats import repeat


def _class_attribute(classes: tuple[type, ...], name: str) -> Any:
    for cls in classes:
        if name in cls.__dict__:
            return cls.__dict__[name]
    return MISSING


def _path_on(cls: type, name: str) -> Path:
    """The path of a class's attribute, even if its metaclass has a property of that name."""
    is_hidden = _is_computed(type(cls), name)
    return held(cls).apply(_ClassMember(name)) if is_hidden else held(cls).attribute(name)


@dataclass(frozen=True)
class _ClassMember:
    name: str

    def __call__(self, cls: type) -> Any:
        return _class_attribute(cls.__mro__, self.name)


def _property_part(found: Any, name: str) -> Any:
    """A property's function of this name, unless its class has its own way to use it."""
    method = {"fget": "__get__", "fset": "__set__", "fdel": "__delete__"}[name]
    is_plain = getattr(type(found), method, None) is getattr(property, method)
    return getattr(found, name) if is_plain else None


def special_method(state: Recording, cls: type, name: str) -> Any:
    """The clone of a special method that is written in Python and worth rewriting, or None."""
    method = _class_attribute(cls.__mro__, name)
    if is_static := isinstance(method, staticmethod):
        method = method.__func__
    if type(method) is not FunctionType or not is_transparent(method):
        return None
    cloned = state.clone(state.read(held(cls).attribute(name), method))
    if is_static and name != "__new__":
        return lambda owner, /, *args, **kwargs: cloned(*args, **kwargs)
    return cloned


def get_attribute(state: Recording, owner: Any, name: str) -> Any:
    owner = state.original(owner)
    cls = type(owner)
    if issubclass(cls, ModuleType | type):
        return _plain_lookup(state, owner, name, held(owner))
    if cls is super:
        return _inherited(state, owner, name)
    if lookup := special_method(state, cls, "__getattribute__"):
        get = functools.partial(lookup, owner)
    else:
        get = functools.partial(get_stored, state, owner)
    if (fallback := special_method(state, cls, "__getattr__")) is None:
        return get(name)
    try:
        return get(name)
    except AttributeError:
        pass
    return fallback(owner, name)


def get_stored(state: Recording, owner: Any, name: str) -> Any:
    """``object.__getattribute__``."""
    cls, path = type(owner), state.path_of(owner)
    if id(owner) in state.rebuilt:
        path = None
    if isinstance(owner, enum.Enum):
        if name in ("name", "value") and type(getattr(owner, name)) in containers.ATOMS:
            return getattr(owner, name)
        path = held(owner)
    draws.check_attribute(owner, name)
    if state.has_repeated and is_opaque(state, owner) and _is_computed(cls, name):
        return repeat(state, getattr, (owner, name), {})
    if not is_transparent(cls):
        if path is not None and not _is_made_afresh(owner, name):
            return _plain_lookup(state, owner, name, path)
        state.pin(owner if path else None)
        return getattr(owner, name)
    found = _class_attribute(cls.__mro__, name)
    is_own = name in getattr(owner, "__dict__", ())
    if _property_part(found, "fget") is not None:
        getter = state.read(_path_on(cls, name).attribute("fget"), found.fget)
        return state.clone(getter)(owner)
    getter = special_method(state, type(found), "__get__")
    if getter is not None and (not is_own or hasattr(found, "__set__")):
        state.read(held(found), found)
        if path is not None:
            state.require(path.apply(_IsStored(name)), Test.IS, _IsStored(name)(owner))
        return getter(found, owner, cls)
    if path is not None:
        return _plain_lookup(state, owner, name, path)
    if is_own or found is MISSING or hasattr(found, "__set__"):
        value = object.__getattribute__(owner, name)
        return value.read() if isinstance(value, Provisional) else value
    if _is_computed(type(cls), name):
        on_class = state.read(_path_on(cls, name), found)
    else:
        on_class = _plain_lookup(state, cls, name, held(cls))
    return object.__getattribute__(owner, name) if hasattr(found, "__get__") else on_class


def _is_computed(cls: type, name: str) -> bool:
    return hasattr(type(_class_attribute(cls.__mro__, name)), "__set__")


def _is_made_afresh(owner: Any, name: str) -> bool:
    """Whether an immutable object makes a new one at each lookup, as a path does its parent."""
    if not (_is_computed(type(owner), name) and is_immutable(owner)):
        return False
    value = getattr(owner, name, None)
    is_data = trees.is_leaf(value) or type(value) in (*containers.ATOMS, *CONTAINERS)
    return not is_data and value is not getattr(owner, name, None)


def _plain_lookup(state: Recording, owner: Any, name: str, path: Path) -> Any:
    is_instance = is_transparent(type(owner)) and not isinstance(owner, ModuleType | type)
    is_ours = state.journal.has_assigned(NamedSlot(owner, name))
    try:
        value = (
            plain_base(owner).__getattribute__(owner, name) if is_instance else getattr(owner, name)
        )
    except AttributeError:
        if not is_ours:
            state.require(path.apply(_IsStored(name)), Test.IS, _IsStored(name)(owner))
        raise
    if is_ours or (containers.is_external(state, owner) and not is_instance and callable(value)):
        return value
    seen = state.read(path.attribute(name), value)
    if seen is not value and issubclass(type(value), BOUND_METHODS):  # It is a later lookup's.
        state.locate(seen := value, path.attribute(name))
    return seen


def _inherited(state: Recording, proxy: Any, name: str) -> Any:
    order = proxy.__self_class__.__mro__
    later = order[order.index(proxy.__thisclass__) + 1 :]
    if isinstance(proxy.__self__, trees.Subclassed):
        return proxy.__self__.inherited(later, name)
    found = _class_attribute(later, name)
    if not isinstance(instance := proxy.__self__, type):
        if _property_part(found, "fget") is not None:
            return state.clone(found.fget)(instance)
        if getter := special_method(state, type(found), "__get__"):
            return getter(state.read(held(found), found), instance, type(instance))
    base = next((cls for cls in order if cls.__dict__.get(name, MISSING) is found), object)
    on_class = found if found is MISSING else _plain_lookup(state, base, name, held(base))
    return getattr(proxy, name) if found is MISSING or hasattr(found, "__get__") else on_class


def set_attribute(state: Recording, owner: Any, name: str, value: Any = MISSING) -> None:
    """With no value, delete it."""
    arguments = () if value is MISSING else (value,)
    method = special_method(state, type(owner), "__setattr__" if arguments else "__delattr__")
    if method is not None:
        method(owner, name, *arguments)
    else:
        set_stored(state, owner, name, value)


def set_stored(state: Recording, owner: Any, name: str, value: Any = MISSING) -> None:
    """``object.__setattr__``, or with no value ``object.__delattr__``."""
    owner = state.original(owner)
    arguments = () if value is MISSING else (value,)
    found = _class_attribute(type(owner).__mro__, name)
    if setter := _property_part(found, "fset" if arguments else "fdel"):
        state.clone(setter)(owner, *arguments)
        return
    if setter := special_method(state, type(found), "__set__" if arguments else "__delete__"):
        setter(found, owner, *arguments)
        return
    is_held = isinstance(owner, ModuleType | type | enum.Enum)
    path = held(owner) if is_held else state.path_of(owner)
    if path is not None:
        if hasattr(found, "__set__") and not isinstance(found, MemberDescriptorType | property):
            needs_python(f"it sets `{name}` of a {type(owner).__name__} that outlives the call")
            raise refusal(
                f"the code sets `{name}` of a {type(owner).__name__} that outlives the call, "
                "which numlift cannot undo",
                "Set it outside the transformed function",
            )
        state.journal.will_assign(NamedSlot(owner, name), path.attribute(name))
        logged_calls.export(state, arguments)
    base = plain_base(owner)
    (base.__setattr__ if arguments else base.__delattr__)(owner, name, *arguments)


@dataclass(frozen=True)
class _IsStored:
    """Whether an object has an attribute, without running a descriptor or ``__getattr__``."""

    name: str

    def __call__(self, owner: Any) -> bool:
        if self.name in getattr(owner, "__dict__", ()):
            return True
        cls = owner if isinstance(owner, type) else type(owner)
        found = _class_attribute(cls.__mro__, self.name)
        if isinstance(found, MemberDescriptorType):
            return NamedSlot(owner, self.name).get() is not MISSING
        return found is not MISSING and not hasattr(type(found), "__get__")


def iterable(state: Recording, value: Any) -> Any:
    """``value``, for Python to iterate over, through the clones of its special methods."""
    cls = type(value)
    if not is_transparent(cls) or (start := special_method(state, cls, "__iter__")) is None:
        return expose_items(state, value)
    iterator = start(value)
    advance = special_method(state, type(iterator), "__next__")
    return iterator if advance is None else _items_of(functools.partial(advance, iterator))


def _items_of(advance: Callable[[], Any]) -> Iterator[Any]:
    while True:
        try:
            yield advance()
        except StopIteration:
            return
