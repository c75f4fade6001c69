"""pandas in captured code: a Series or a DataFrame is a labelled value with pandas' meaning.

This module is all that the rest of capture calls. Its functions cost one test until the user's code
has imported pandas, which numlift never does.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numlift.capture.callees.rules import NOT_MINE
from numlift.capture.pandas import construction, functions, protocols, stand_ins  # noqa: F401
from numlift.capture.pandas.library import is_loaded
from numlift.capture.pandas.protocols import contains, is_label, length, on_labels, operate
from numlift.capture.pandas.sources import require_contents
from numlift.capture.pandas.stand_ins import is_stand_in
from numlift.capture.pandas.structure import open_result
from numlift.capture.state import recording

__all__ = [
    "as_arrays",
    "call",
    "contains",
    "holds_pandas",
    "is_data",
    "is_label",
    "is_loaded",
    "is_stand_in",
    "length",
    "on_labels",
    "open_result",
    "operate",
    "require_contents",
    "seen",
    "version_of",
]

recording.READERS["pandas"] = stand_ins.read_lasting


def seen(value: Any) -> Any:
    """``value``, or its stand-in if it is a real pandas object."""
    return stand_ins.seen(value) if is_loaded() else value


def is_data(value: Any) -> bool:
    """Whether it is a real pandas object that holds data."""
    return is_loaded() and stand_ins.is_data(value)


def version_of(value: Any) -> Any:
    """An object that each change to a stand-in replaces. Any other value is its own version."""
    return value._held if is_stand_in(value) else value


def holds_pandas(value: Any) -> bool:
    """Whether it is a pandas object, or a list, tuple or dict that holds one."""
    return is_loaded() and functions.holds_pandas(value)


def as_arrays(value: Any) -> Any:
    """``value`` with ``np.asarray`` of each pandas object in it, for code that begins that way."""
    return functions.as_arrays(value) if is_loaded() else value


def call(function: Any, args: Any, kwargs: Any, again: Callable[..., Any]) -> Any:
    """The result of a foreign call that involves pandas, or ``NOT_MINE``.

    pandas' functions that read files or set options are not taken. ``again`` makes the call in the
    usual way, with other arguments.
    """
    return functions.call(function, args, kwargs, again) if is_loaded() else NOT_MINE
