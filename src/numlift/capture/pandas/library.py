"""The installed pandas, which numlift uses only once the user's code has imported it."""

from __future__ import annotations

import functools
import importlib
import sys
from typing import Any

from numlift.capture import trees

_WINDOWS = ("Rolling", "Expanding", "ExponentialMovingWindow", "Window", "Resampler")
_DEEPEST, _LONGEST = 4, 1000  # Of the containers that are searched for pandas objects.


class Unimplemented(Exception):
    """An operation has no traced form for these operands. Its argument, if any, says which."""


class OnFirstUse:
    """A module of this package that is imported lazily, so that only pandas users wait for it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        for module in ("construction", "functions", self._name):  # The first two fill the registry.
            found = importlib.import_module(f"{__package__}.{module}")
        setattr(self, name, value := getattr(found, name))
        return value


def pandas() -> Any:
    return sys.modules["pandas"]


def is_loaded() -> bool:
    return "pandas" in sys.modules


def is_from_pandas(thing: Any) -> bool:
    """Whether pandas defines this class or function."""
    module = getattr(thing, "__module__", None)
    return isinstance(module, str) and module.partition(".")[0] == "pandas"


@functools.cache
def data_classes() -> tuple[type, ...]:
    """The classes whose instances hold data, which the caller may change between calls."""
    pd = pandas()
    names = ("DataFrameGroupBy", "SeriesGroupBy", *_WINDOWS)
    lazy = [getattr(pd.api.typing, name) for name in names]
    indexer = pd.core.indexing.NDFrameIndexerBase
    return pd.Series, pd.DataFrame, pd.Index, pd.api.extensions.ExtensionArray, indexer, *lazy


@functools.cache
def value_classes() -> tuple[type, ...]:
    """The classes whose instances never change: dates, intervals, dtypes and missing values."""
    pd = pandas()
    times = pd.Timestamp, pd.Timedelta, pd.Period, pd.Interval, pd.offsets.BaseOffset
    return *times, type(pd.NA), type(pd.NaT), pd.api.extensions.ExtensionDtype


def is_proxy(value: Any) -> bool:
    return issubclass(type(value), trees.Labelled)


def is_data(value: Any) -> bool:
    """Whether it is a real pandas object that gets a proxy."""
    return "pandas" in sys.modules and issubclass(type(value), data_classes())


def holds_pandas(value: Any, depth: int = _DEEPEST) -> bool:
    """Whether it is a pandas object or a proxy, or a list, tuple or dict that holds one."""
    cls = type(value)
    if not issubclass(cls, list | tuple | dict):
        return is_proxy(value) or is_data(value)
    items = dict.values(value) if issubclass(cls, dict) else value
    is_searched = depth > 0 and len(items) <= _LONGEST and "pandas" in sys.modules
    return is_searched and any(holds_pandas(item, depth - 1) for item in items)


def is_version_2() -> bool:
    return bool(pandas().__version__.startswith("2."))


def copies_on_write() -> bool:
    """Whether a write to one pandas object never shows in another, as from pandas 3 on."""
    return not is_version_2() or pandas().options.mode.copy_on_write is True
