"""Rewrites an object's pickle reduction so that tags stand for numlift's classes and functions."""

from __future__ import annotations

import copyreg
import functools
import operator
import sys
from types import FunctionType, MethodType
from typing import Any

from numlift._stored import FORMAT, load, new
from numlift._stored.names import tag_of

_PACKAGE = "numlift."
_FUNCTIONS = (FunctionType, type(functools.cache(len)))
_NEW_OBJECT = vars(copyreg)["__newobj__"]


class _LoadTimeCall:
    """Stands in a reduction for ``function(*args)``, which loading the pickle computes."""

    def __init__(self, function: Any, args: tuple[Any, ...]) -> None:
        self._reduction = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduction

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._reduction[0](*self._reduction[1])(*args, **kwargs)


def by_tag(module: str, name: str) -> tuple[Any, ...]:
    """The reduction of whatever has this name in one of numlift's modules."""
    return load, (tag_of(f"{module.removeprefix(_PACKAGE)}:{name}"), FORMAT)


def calling_module() -> str:
    """The name of the innermost running module that is not numlift's, such as the pickler's."""
    frame = sys._getframe()
    while str(frame.f_globals.get("__name__")).startswith(_PACKAGE) and frame.f_back:
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


def with_tags(cls: type, reduction: Any) -> Any:
    """What ``__reduce_ex__`` gave for an instance of ``cls``, with tags in place of our names."""
    if isinstance(reduction, str):
        return by_tag(cls.__module__, reduction)
    if reduction[0] is _NEW_OBJECT:  # Pickle insists on a real class beside that function.
        reduction = new, *reduction[1:]
    return _tagged(reduction, 0)


def _tagged(value: Any, depth: int) -> Any:
    """``value``, or a copy in which numlift's classes and functions are loaded by tag.

    It enters the state's dict and the dicts directly in that. Lists and deeper dicts may be the
    user's, and large, shared or cyclic, so they are left as they are.
    """
    cls = type(value)
    if cls is tuple:
        items = [_tagged(item, depth + 1) for item in value]
        return value if all(map(operator.is_, items, value)) else tuple(items)
    if cls is dict and depth <= 2:
        items = [_tagged(item, depth + 1) for item in value.values()]
        is_same = all(map(operator.is_, items, value.values()))
        return value if is_same else dict(zip(value, items, strict=True))
    if cls is functools.partial and not vars(value):
        parts = value.func, value.args
        function, args = tagged = _tagged(parts, depth + 1)
        return value if tagged is parts else functools.partial(function, *args, **value.keywords)
    if cls is MethodType and _is_named(value.__func__):  # cloudpickle would name the function.
        is_attribute = getattr(value.__self__, value.__name__, None) == value
        return _LoadTimeCall(getattr, (value.__self__, value.__name__)) if is_attribute else value
    return _reference(value) if _is_named(value) else value


def _is_named(value: Any) -> bool:
    """Whether it is a class or function of numlift's that its qualified name leads to."""
    if not (type(value) in _FUNCTIONS or issubclass(type(value), type)):
        return False
    module = getattr(value, "__module__", None)
    if not isinstance(module, str) or not module.startswith(_PACKAGE) or module == __package__:
        return False
    found: Any = sys.modules.get(module)
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value


@functools.cache
def _reference(value: Any) -> _LoadTimeCall:
    """There is one for each value, so that a pickle holds each tag once."""
    return _LoadTimeCall(*by_tag(value.__module__, value.__qualname__))
