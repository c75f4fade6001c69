"""Looks up the composition that stands for one of NumPy's or SciPy's callables."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Hashable
from types import MethodType
from typing import Any

import numpy as np

from numlift.ir.value import FUNCTIONS
from numlift.ops.libraries import unwrapped

Implementation = Callable[..., Any]

# Those of the registered callables that have no derivative to offer.
NOT_DIFFERENTIABLE: set[Any] = set()
# For functions that write to their first argument: each returns its new contents.
WRITERS: dict[Any, Implementation] = {}
# By the class of a library's object and the method's name. They are not given the object.
BOUND_METHODS: dict[tuple[type, str], Implementation] = {}

# Ours is imported only once somebody else has imported the library's.
_EXTENSIONS = {
    "scipy.linalg": "numlift.ops.scipy_linalg",
    "scipy.special": "numlift.ops.special",
    "scipy.stats": "numlift.ops.distributions",
}


def load_extensions() -> None:
    for library, extension in _EXTENSIONS.items():
        if library in sys.modules and extension not in sys.modules:
            importlib.import_module(extension)


def implementation(function: Any) -> Implementation | None:
    """The pure version of ``function``: it takes values or array-likes, and returns values."""
    load_extensions()
    function = unwrapped(function)
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return functools.partial(FUNCTIONS[np.ufunc], owner, function.__name__)
    if isinstance(function, np.ufunc):
        return functools.partial(FUNCTIONS[np.ufunc], function, "__call__")
    if type(function) is MethodType:
        return BOUND_METHODS.get((type(owner), getattr(function, "__name__", "")))
    return FUNCTIONS.get(function) if isinstance(function, Hashable) else None
