"""The installed pandas, which numlift uses only once the user's code has imported it."""

from __future__ import annotations

import functools
import sys
from typing import Any

_WINDOWS = ("Rolling", "Expanding", "ExponentialMovingWindow", "Window", "Resampler")


class Unimplemented(Exception):
    """An operation has no traced form for these operands. Its argument, if any, says which."""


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
    indexer = type(pd.Series([0]).loc).__mro__[-2]
    return pd.Series, pd.DataFrame, pd.Index, pd.api.extensions.ExtensionArray, indexer, *lazy


@functools.cache
def value_classes() -> tuple[type, ...]:
    """The classes whose instances never change: dates, intervals, dtypes and missing values."""
    pd = pandas()
    times = pd.Timestamp, pd.Timedelta, pd.Period, pd.Interval, pd.offsets.BaseOffset
    return *times, type(pd.NA), type(pd.NaT), pd.api.extensions.ExtensionDtype


def copies_on_write() -> bool:
    """Whether a write to one pandas object never shows in another, as from pandas 3 on."""
    pd = pandas()
    return not pd.__version__.startswith("2.") or pd.options.mode.copy_on_write is True
