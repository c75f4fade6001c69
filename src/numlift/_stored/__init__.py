"""The loader that pickles name, so that they do not depend on where numlift defines things.

Pickles hold the path of this module and the names and signatures of ``load`` and ``new``.
"""

from __future__ import annotations

import functools
import importlib
from typing import Any

# Raise this when pickles change in a way that an earlier release would misread.
FORMAT = 2


def load(tag: str, format: int) -> Any:
    """The class, function or primitive that has this tag, for a pickle of this format."""
    if format > FORMAT:
        raise _too_new(f"has format {format}, and this numlift reads formats up to {FORMAT}")
    try:
        return find(tag)
    except AttributeError as error:
        raise _too_new(f"holds `{tag}`, which this numlift lacks") from error


def new(cls: Any, *args: Any) -> Any:
    """An instance of ``cls`` whose ``__init__`` has not run."""
    return cls.__new__(cls, *args)


def find(name: str) -> Any:
    """What ``module:path`` names within numlift. It raises ``AttributeError`` if nothing does."""
    module, _, path = name.partition(":")
    try:
        owner = importlib.import_module(f"numlift.{module}")
    except ModuleNotFoundError as error:
        if (error.name or "").startswith("numlift."):
            raise AttributeError(error) from None
        raise
    return functools.reduce(getattr, path.split("."), owner)


def _too_new(problem: str) -> Exception:
    from pickle import UnpicklingError

    return UnpicklingError(f"the pickle {problem}.\n  A newer numlift wrote it: upgrade this one.")
