"""Which composition stands for which of NumPy's callables, methods and attributes."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from numlift.ir import Primitive

Implementation = Callable[..., Any]


class Traits(NamedTuple):
    """What a registration says of itself, for the list of what is covered."""

    differentiable: bool = True
    needs: tuple[Primitive, ...] = ()


TRAITS: dict[Any, Traits] = {}
FUNCTIONS: dict[Any, Implementation] = {}
# For functions that write to their first argument: each returns its new contents.
WRITERS: dict[Any, Implementation] = {}
# By their names on ``ndarray``. Each takes the array first.
METHODS: dict[str, Implementation] = {}
ATTRIBUTES: dict[str, Implementation] = {}

# Ours is imported only once somebody else has imported the library's.
_EXTENSIONS = {"scipy.linalg": "numlift.ops.functions.scipy_linalg", "scipy.special": "numlift.ops.special"}


def load_extensions() -> None:
    for library, extension in _EXTENSIONS.items():
        if library in sys.modules and extension not in sys.modules:
            importlib.import_module(extension)


def implementation(function: Any) -> Implementation | None:
    """The pure version of ``function``: it takes values or array-likes, and returns values."""
    load_extensions()
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return functools.partial(FUNCTIONS[np.ufunc], owner, function.__name__)
    if isinstance(function, np.ufunc):
        return functools.partial(FUNCTIONS[np.ufunc], function, "__call__")
    return FUNCTIONS.get(function) if isinstance(function, Hashable) else None
