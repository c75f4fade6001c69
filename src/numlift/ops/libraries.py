"""Telling NumPy's and SciPy's own ufuncs from all others, by identity.

Any extension can make a ufunc and give it any name, so ``__name__`` alone says nothing about what
it computes.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Mapping
from types import FunctionType
from typing import Any

import numpy as np

_SPECIAL_UFUNCS = "scipy.special._ufuncs"
_ARRAY_API_WRAPPERS = "scipy.special._support_alternative_backends"
_TRUNCATING = frozenset(
    {"bdtr", "bdtrc", "bdtri", "nbdtr", "nbdtrc", "nbdtri", "pdtri", "expn", "kn", "yn"}
    | {"ellip_harm", "smirnov", "smirnovc", "smirnovci", "smirnovi", "smirnovp"}
)


def module_of(thing: Any) -> str:
    # A decorator copies __module__ from the function that it wraps; its globals stay its own.
    is_function = type(thing) is FunctionType
    name = thing.__globals__.get("__name__") if is_function else getattr(thing, "__module__", None)
    return name if isinstance(name, str) else ""


def _is_in(module: Any, function: Any) -> bool:
    return module is not None and vars(module).get(function.__name__) is function


def is_numpys(function: np.ufunc) -> bool:
    """Whether ``function`` is one of NumPy's public ufuncs."""
    return _is_in(np, function)


def is_scipys(function: Any) -> bool:
    """Whether ``function`` is one of the ufuncs behind ``scipy.special``."""
    return _is_in(sys.modules.get(_SPECIAL_UFUNCS), function)


def is_foreign(function: Any) -> bool:
    """Whether ``function`` is a ufunc of which numlift knows nothing but its inner loops."""
    return isinstance(function, np.ufunc) and not (is_numpys(function) or is_scipys(function))


def warns_of_truncation(function: np.ufunc) -> bool:
    """Whether it is one of SciPy's ufuncs whose floating loops warn about a fractional order."""
    return is_scipys(function) and function.__name__.lstrip("_") in _TRUNCATING


def special_errors() -> dict[str, str]:
    """The kinds of error that ``scipy.special`` now reports on this thread, with their modes.

    A failed allocation, which raises by default, is left to SciPy.
    """
    module = sys.modules.get(_SPECIAL_UFUNCS)
    modes = module.geterr() if module else {}
    return {kind: mode for kind, mode in modes.items() if mode != "ignore" and kind != "memory"}


@contextlib.contextmanager
def reporting_special(modes: Mapping[str, str]) -> Iterator[None]:
    """Have ``scipy.special`` report the kinds of error in ``modes``, and no others."""
    if (now := special_errors()) == modes:
        yield
        return
    with sys.modules[_SPECIAL_UFUNCS].errstate(**{**dict.fromkeys(now, "ignore"), **modes}):
        yield


def unwrapped(function: Any) -> Any:
    """The function behind one of ``scipy.special``'s array API wrappers, or else ``function``.

    With ``SCIPY_ARRAY_API=1``, SciPy hides many ufuncs behind Python functions, which only pass
    NumPy's arrays on to them.
    """
    is_wrapper = getattr(function, "__globals__", {}).get("__name__") == _ARRAY_API_WRAPPERS
    return getattr(function, "__wrapped__", function) if is_wrapper else function
