"""Modules that mirror NumPy's, with each function run on the selected engine."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np

from numlift.api.eager.calls import call, selected_backend
from numlift.api.eager.conversion import ndarray
from numlift.capture.callees.cloning import clone
from numlift.capture.wrapper import Wrapper
from numlift.ir import building
from numlift.ir.tracebacks import HiddenFrames

_PACKAGE = "numlift."
# The functions of these take and give plain arrays. NumPy's other submodules stay as they are.
_MIRRORED = {"numpy.linalg", "numpy.fft", "numpy.random"}
_MIRRORED |= {"numpy.lib", "numpy.lib.scimath", "numpy.lib.stride_tricks"}
_PLAIN = frozenset({np.ndarray, np.float64, float, int, bool, str, type(None)})
_UFUNC_METHODS = ("reduce", "accumulate", "reduceat", "outer", "at")


class MirroredFunction(Wrapper):
    """One of NumPy's functions or ufuncs."""

    def __init__(self, function: Callable[..., Any], module: str, name: str) -> None:
        super().__init__(function)
        self.__module__, self.__qualname__ = module, name
        for method in _UFUNC_METHODS if isinstance(function, np.ufunc) else ():
            setattr(
                self,
                method,
                MirroredFunction(getattr(function, method), module, f"{name}.{method}"),
            )

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if building() is not None:
            return self.inline(*args, **kwargs)
        backend = selected_backend()
        if backend is None and _PLAIN.issuperset(map(type, (*args, *kwargs.values()))):
            return self.function(*args, **kwargs)
        with HiddenFrames():
            return call(backend, self.function, *_plain(args, kwargs))

    def inline(self, /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = _plain(args, kwargs)
        return clone(self.function)(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        is_bound = hasattr(type(self.function), "__get__")  # A ufunc never becomes a method.
        return super().__get__(instance, owner) if is_bound else self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "function":
            raise AttributeError(name)
        return getattr(self.function, name)

    def __repr__(self) -> str:
        return f"<function {self.__module__}.{self.__qualname__}>"


def _plain(args: Any, kwargs: Any) -> tuple[Any, Any]:
    """With NumPy's own in place of our names, as in ``xp.apply_along_axis(xp.sum, 0, a)``."""

    def plain(x: Any) -> Any:
        return x.function if type(x) is MirroredFunction else np.ndarray if x is ndarray else x

    return tuple(map(plain, args)), {name: plain(value) for name, value in kwargs.items()}


def _lookup(namespace: dict[str, Any], original: ModuleType, name: str) -> Any:
    found = getattr(original, name)
    if isinstance(found, ModuleType) and found.__name__ in _MIRRORED:
        found = importlib.import_module(_PACKAGE + found.__name__)
    elif isinstance(found, np.ufunc) or (inspect.isroutine(found) and not name.startswith("_")):
        found = MirroredFunction(found, namespace["__name__"], name)
    return namespace.setdefault(name, found)


def mirror(namespace: dict[str, Any], original: ModuleType) -> None:
    """Give a module the names of one of NumPy's, each at its first use."""
    namespace["__getattr__"] = functools.partial(_lookup, namespace, original)
    namespace["__dir__"] = lambda: sorted({*dir(original), *namespace})


class Submodules(MetaPathFinder, Loader):
    """Makes each of NumPy's submodules importable under ``numlift.numpy``."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith(f"{_PACKAGE}numpy."):
            return None
        exists = importlib.util.find_spec(name.removeprefix(_PACKAGE))
        return exists and ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        original = importlib.import_module(module.__name__.removeprefix(_PACKAGE))
        if original.__name__ in _MIRRORED:
            mirror(vars(module), original)
        else:
            sys.modules[module.__name__] = original
