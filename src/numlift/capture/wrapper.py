"""The base class of transformed functions, such as those that ``jit`` and ``grad`` return."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any

from numlift._stored.writing import calling_module
from numlift.capture.source.text import adopt_texts, texts_behind

_COPIED = ("__module__", "__name__", "__qualname__", "__doc__")


class Wrapper:
    """Looks like ``function``, binds as a method, and pickles. Subclasses define ``__call__``."""

    __call__: Callable[..., Any]
    # What to call within a capture, if it only hands its arguments on to ``function``.
    inline: Callable[..., Any]
    # The attributes that make it what it is, beside ``function``. If None, only its identity does.
    defined_by: tuple[str, ...] | None = None

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"expected a function to transform, but got {function!r}")
        functools.update_wrapper(self, function, assigned=_COPIED, updated=())
        self.function = function

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else MethodType(self, instance)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """By name if a decorator put it in its function's place, where pickle cannot find that.

        cloudpickle sends a script's functions by value, to a process that lacks the script, so
        their source goes too. Only the calling frame tells which pickler is at work.
        """
        is_by_value = "cloudpickle" in calling_module()
        is_sent = is_by_value and self.__module__ == "__main__"
        name = getattr(self, "__qualname__", "")
        found: Any = None if is_sent else sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        path: tuple[str, ...] = ()
        while found is not self and isinstance(found, Wrapper):
            found, path = found.function, (*path, "function")
        if found is self:
            return _find, (self.__module__, (*name.split("."), *path))
        reduced: Any = super().__reduce_ex__(protocol)
        make, args, *state = reduced
        return _with_source, (texts_behind(self) if is_by_value else {}, make, args), *state

    def __repr__(self) -> str:
        return f"<numlift {type(self).__name__} of {self.function!r}>"


def _with_source(texts: dict[str, set[str]], make: Any, args: Any) -> Any:
    adopt_texts(texts)
    return make(*args)


def _find(module: str, path: tuple[str, ...]) -> Any:
    __import__(module)
    return functools.reduce(getattr, path, sys.modules[module])
