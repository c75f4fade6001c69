"""A conservative estimate of the objects that plain Python code can reach from given roots."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from numlift.capture.source.text import names_in
from numlift.capture.state.libraries import is_transparent, rewrites
from numlift.capture.tracer import Tracer

_MOST_OBJECTS = 50_000
_LEAVES = (Tracer, str, bytes, int, float, complex, type(None), np.generic, CodeType, FrameType)


class Reach:
    """The objects behind ``root``, each passed through ``resolve`` too.

    Of a module's globals, only those count that some function on the way has a name for. The code
    of libraries that capture does not rewrite is taken to reach only what it is given.
    """

    def __init__(self, root: Any, resolve: Callable[[Any], Any]) -> None:
        self._objects: dict[int, Any] = {}
        self._names: set[str] = set()
        self._arrays: list[Any] = []
        pending = [root]
        while pending and not self._is_everything:
            thing = pending.pop()
            if not issubclass(type(thing), _LEAVES) and id(thing) not in self._objects:
                self._objects[id(thing)] = thing
                pending += (resolve(thing), *self._referents(thing))

    @property
    def _is_everything(self) -> bool:
        return len(self._objects) > _MOST_OBJECTS

    def _referents(self, thing: Any) -> Iterator[Any]:
        cls = type(thing)
        if issubclass(cls, np.ndarray):
            self._arrays.append(thing)
        elif issubclass(cls, type):
            for base in filter(is_transparent, thing.__mro__):
                yield from (base, *vars(base).values())
        elif cls is FunctionType:
            yield from (*(thing.__closure__ or ()), thing.__defaults__, thing.__kwdefaults__)
            if is_transparent(thing):
                self._names |= (names := names_in(thing.__code__))
                yield from _named(thing.__globals__, names, set())
        elif not issubclass(cls, ModuleType):
            yield from gc.get_referents(thing)

    def has(self, holder: Any, global_name: str | None = None) -> bool:
        """Whether it includes an object or, if ``holder`` is a module's namespace, one global."""
        return self._is_everything or id(holder) in self._objects or global_name in self._names

    def overlaps(self, array: Any) -> bool:
        return self._is_everything or any(np.may_share_memory(array, x) for x in self._arrays)


def _named(namespace: dict[str, Any], names: frozenset[str], seen: set[int]) -> Iterator[Any]:
    seen.add(id(namespace))
    for value in [namespace[name] for name in names if name in namespace]:
        yield value
        if type(value) is ModuleType and rewrites(value.__name__) and id(vars(value)) not in seen:
            yield from _named(vars(value), names, seen)
