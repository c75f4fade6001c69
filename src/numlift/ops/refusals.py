"""Saying what cannot be done, and what to do instead."""

from __future__ import annotations

from typing import Any

import numpy as np

from numlift.errors import UnsupportedError
from numlift.ir import user_line

_DTYPES = frozenset(map(np.dtype, "?bhilqBHILQfd"))


def unsupported(what: str, remedy: str) -> UnsupportedError:
    return UnsupportedError(f"{what} is not supported.\n  {user_line()}\n  {remedy}")


def supported_dtype(dtype: Any) -> np.dtype[Any]:
    checked: np.dtype[Any] = np.dtype(dtype)
    if checked not in _DTYPES:
        raise unsupported(
            f"computing with the dtype {checked}",
            "Convert the operands to bool, an integer type, float32 or float64 first.",
        )
    return checked


def name_of(function: Any) -> str:
    module = getattr(function, "__module__", None) or "numpy"
    public = ".".join(part for part in module.split(".") if not part.startswith("_"))
    return f"`{public}.{function.__name__}`"
