"""``rolling`` over a few rows, as a sum of shifted copies."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from numlift.capture.pandas.columns import traced_np
from numlift.capture.pandas.library import Unimplemented
from numlift.capture.pandas.methods import shifted
from numlift.capture.pandas.registry import member, only_defaults
from numlift.capture.pandas.sources import fixed_elements
from numlift.capture.pandas.tables import DataTable

_WIDEST = 64


@dataclass(frozen=True, eq=False)
class Rolling:
    """The contents of what ``rolling`` gives."""

    table: DataTable
    width: int
    least: int  # A window with fewer values gives NaN.


@member("rolling")
def _rolling(table: DataTable, window: Any, min_periods: Any = None) -> Rolling:
    width, least = fixed_elements(window), fixed_elements(min_periods)
    least = width if least is None else least
    only_defaults(window=type(width) is not int or not 0 < width <= _WIDEST)
    only_defaults(min_periods=type(least) is not int or not 0 <= least <= width)
    return Rolling(table, width, least)


def _total(is_mean: bool, window: Rolling) -> DataTable:
    def moving_sum(terms: Any) -> Any:
        return sum(shifted(terms, lag, 0.0) for lag in range(window.width))

    def total(values: Any) -> Any:
        if values.dtype.kind == "c":
            raise Unimplemented("of complex numbers")
        is_present = np.isfinite(values)  # pandas takes infinities for missing values here.
        count = moving_sum(is_present.astype(np.float64))
        result = moving_sum(traced_np.where(is_present, values.astype(np.float64), 0.0))
        return traced_np.where(count >= window.least, result / count if is_mean else result, np.nan)

    return window.table.map(total)


member("sum", of="Rolling")(functools.partial(_total, False))
member("mean", of="Rolling")(functools.partial(_total, True))
