"""pandas in captured code, where a proxy with traced columns replaces each Series and DataFrame.

This module is all that the rest of capture calls. The others load when a program first meets a
pandas object, and numlift never imports pandas itself.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from numlift.capture import trees
from numlift.capture.pandas.library import (
    OnFirstUse,
    holds_pandas,
    is_data,
    is_from_pandas,
    is_loaded,
    is_proxy,
)
from numlift.capture.rules import NOT_MINE
from numlift.capture.state import recording
from numlift.capture.state.paths import Path

if TYPE_CHECKING:
    from numlift.capture.pandas import functions as _functions
    from numlift.capture.pandas import protocols as _protocols
    from numlift.capture.pandas import proxies as _proxies
    from numlift.capture.pandas import sources as _sources
    from numlift.capture.pandas import structure as _structure
else:
    _functions, _protocols, _sources = map(OnFirstUse, ("functions", "protocols", "sources"))
    _proxies, _structure = map(OnFirstUse, ("proxies", "structure"))

__all__ = ["holds_pandas", "is_data", "is_loaded", "is_proxy"]  # Besides the functions below.

recording.READERS["pandas"] = lambda *found: _proxies.read_external(*found)
trees.LABELLED.append(_structure)


def seen(value: Any) -> Any:
    """``value``, or its proxy if it is a real pandas object."""
    return _proxies.seen(value) if is_data(value) else value


def version_of(value: Any) -> Any:
    """An object that each change to a proxy replaces. Any other value is its own version."""
    return value._held if is_proxy(value) else value


def as_arrays(value: Any) -> Any:
    """``value`` with ``np.asarray`` of each pandas object in it, for code that begins that way."""
    return _functions.as_arrays(value) if holds_pandas(value) else value


def call(function: Any, args: Any, kwargs: Any, again: Callable[..., Any]) -> Any:
    """The result of a foreign call that involves pandas, or ``NOT_MINE``.

    pandas' functions that read files or set options are not taken. ``again`` makes the call in the
    usual way, with other arguments.
    """
    if not is_loaded():
        return NOT_MINE
    owner = getattr(function, "__self__", None)
    is_theirs = is_from_pandas(function) or is_from_pandas(type(owner)) or is_data(owner)
    is_involved = is_theirs or holds_pandas((args, kwargs))
    return _functions.call(function, args, kwargs, again) if is_involved else NOT_MINE


def operate(name: str, *operands: Any) -> Any:
    """The function of this name in ``operator``, with a proxy among its operands."""
    return _protocols.operate(name, *operands)


def length(proxy: Any) -> Any:
    """``len``, whose result may be traced."""
    return _protocols.length(proxy)


def is_label(value: Any) -> bool:
    """Whether it stands for one value of a column of text or categories, at a traced position."""
    return is_proxy(value) and _protocols.is_label(value)


def on_labels(function: Callable[..., Any], *operands: Any) -> Any:
    """``function(*operands)``, worked out for each value that the labels among them can have."""
    return _protocols.on_labels(function, *operands)


def open_result(value: Any) -> trees.Opened:
    """One level of a pandas object that each call makes anew."""
    return _structure.open_result(value)


def require_contents(path: Path, value: Any) -> None:
    """Guard all of a real pandas object, for code that sees no proxy in its place."""
    _sources.require_contents(path, value)
