"""``groupby``, by keys that come from outside, as sums and gathers by integer codes."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from numlift.capture.pandas import categories, columns, indexing, tables
from numlift.capture.pandas.alignment import have_equal_labels, positions_in, require_length
from numlift.capture.pandas.columns import traced_np
from numlift.capture.pandas.library import Unimplemented, pandas
from numlift.capture.pandas.reductions import missing, only_numbers, worst
from numlift.capture.pandas.registry import member, only_defaults
from numlift.capture.pandas.sources import Selection, filled, fixed_elements
from numlift.capture.pandas.tables import DataTable

_MOST_GROUPS = 10**7
_BOTH = "SeriesGroupBy DataFrameGroupBy"


@dataclass(frozen=True, eq=False)
class GroupBy:
    """The contents of what ``groupby`` gives."""

    table: DataTable | None  # The columns to aggregate, if it is known which they are.
    whole: DataTable
    keys: list[DataTable]
    options: dict[str, Any]

    def codes(self) -> tuple[Any, list[int]]:
        """Each row's number among all combinations of the keys, and how many each key has."""
        parts = [categories.coded(key.column) for key in self.keys]
        counts = [len(distinct) for _, distinct in parts]
        if math.prod(counts) > _MOST_GROUPS:
            raise Unimplemented("with so many combinations of keys")
        number: Any = 0
        for (codes, _), count in zip(parts, counts, strict=True):
            number = number * count + traced_np.where(codes < 0, count - 1, codes.astype(np.int64))
        return number, counts


@member("groupby")
def _groupby(table: DataTable, by: Any = None, *, level: Any = None, **options: Any) -> GroupBy:
    if level is not None:
        only_defaults(
            level=by is not None or type(level := fixed_elements(level)) not in (int, str)
        )
        by = Selection.of(table.index.fixed().get_level_values(level))
    only_defaults(**{name: name not in ("observed", "dropna", "sort") for name in options})
    options = {name: fixed_elements(option) for name, option in options.items()}
    keys, rest, is_clear = [], table, True
    for key in by if type(by) is list else [by]:
        if type(key) is str and not table.is_series and key in table.names:
            rest = indexing.frame_item(rest, rest.names.drop(key, errors="ignore").tolist())
            key = indexing.frame_item(table, key)
        elif type(key) is str and key in table.index.fixed().names:
            key = _of_labels(table.index.fixed().get_level_values(key), table)
        elif isinstance(key, Selection):
            key = _of_labels(key.fixed(), table)
        elif isinstance(key, np.ndarray) and key.ndim == 1:
            require_length(key, table.size, "Grouper and axis must be same length: {} and {}")
            key = tables.series(key.copy(), table.index)
        elif (
            isinstance(key, DataTable) and not table.is_series and key.header.fixed() in table.names
        ):
            is_clear = False  # Whether pandas leaves that column out depends on its memory.
        if not (isinstance(key, DataTable) and key.is_series):
            raise Unimplemented("by this key")
        if not have_equal_labels(key.index, table.index):
            raise Unimplemented("by a key with other labels")
        keys.append(key.with_columns([columns.as_selection(key.column)]))
    only_defaults(by=not keys)
    return GroupBy(rest if is_clear else None, table, keys, options)


def _of_labels(labels: Any, table: DataTable) -> DataTable:
    only_defaults(by=labels.nlevels > 1 or getattr(labels, "freq", None) is not None)
    require_length(labels, table.size, "Grouper and axis must be same length: {} and {}")
    return tables.series(columns.of_constant(labels._values), table.index, labels.name)


@member("[]", of="DataFrameGroupBy")
def choose_columns(groups: GroupBy, key: Any) -> GroupBy:
    only_defaults(key=indexing.selects_rows(key))
    return replace(groups, table=indexing.frame_item(groups.whole, key))


def _scattered(ufunc: np.ufunc, values: Any, codes: Any, count: int, start: Any) -> Any:
    result = traced_np.full(count, start, values.dtype)
    ufunc.at(result, codes, values)
    return result


def _aggregate(name: str, column: Any, codes: Any, count: int, ddof: Any = 1) -> Any:
    """An array with the result for each code."""

    def total(terms: Any) -> Any:
        return _scattered(np.add, terms, codes, count, 0)

    is_present = ~missing(column)
    sizes = total(is_present.astype(np.int64))
    if name == "count":
        return sizes
    values = columns.numbers(column)
    sample = pandas().Series(np.ones(2, values.dtype)).groupby([0, 0])
    dtype = tables.number_dtype(getattr(sample, name)().dtype)
    # The dtypes of these results depend on their values.
    is_narrow = name == "sum" and dtype.kind in "iu" and dtype.itemsize < 8
    if is_narrow or dtype.kind == "c" or (values.dtype.kind == "f" and dtype != values.dtype):
        raise Unimplemented(f"of {values.dtype}")
    if name in ("min", "max"):
        start = values.dtype.type(worst(values.dtype, name == "max"))
        ufunc = np.maximum if name == "max" else np.minimum
        best = _scattered(ufunc, traced_np.where(is_present, values, start), codes, count, start)
        return traced_np.where(sizes > 0, best, np.nan) if dtype.kind == "f" else best
    wide = values.astype(np.float64 if dtype.kind == "f" else dtype)
    sums = total(traced_np.where(is_present, wide, 0))
    if name == "sum":
        return sums.astype(dtype)
    means = sums / sizes
    if name == "mean":
        return means.astype(dtype)
    deviations = traced_np.where(is_present, wide - categories.gather(means, codes), 0)
    variances = traced_np.where(sizes > ddof, total(deviations**2) / (sizes - ddof), np.nan)
    return (np.sqrt(variances) if name == "std" else variances).astype(dtype)


def _to_aggregate(groups: GroupBy, numeric_only: Any = False) -> DataTable:
    if groups.table is None:
        raise Unimplemented("of all columns, by one of them given as a Series,")
    is_filtered = fixed_elements(numeric_only) and not groups.table.is_series
    return only_numbers(groups.table) if is_filtered else groups.table


def _order(groups: GroupBy, codes: Any, counts: list[int]) -> tuple[Any, Any]:
    """The labels of the groups, and the code of each, with -1 for one that has no rows."""
    only_defaults(sort=not groups.options.get("sort", True))
    flags = _scattered(np.maximum, traced_np.ones(codes.shape, bool), codes, math.prod(counts), 0)
    present = np.flatnonzero(fixed_elements(flags))
    keys = [
        categories.as_series(categories.coded(key.column)[1].take(places)).rename(
            key.header.fixed()
        )
        for key, places in zip(groups.keys, np.unravel_index(present, counts), strict=True)
    ]
    found = pandas().Series(present).groupby(keys, **groups.options).max()
    return found.index, positions_in(found)


def _reduce(name: str, groups: GroupBy, *, numeric_only: Any = False, **options: Any) -> DataTable:
    only_defaults(**{key: key != "ddof" or name not in ("var", "std") for key in options})
    table, (codes, counts) = _to_aggregate(groups, numeric_only), groups.codes()
    index, positions = _order(groups, codes, counts)
    results = [_aggregate(name, x, codes, math.prod(counts), **options) for x in table.columns]
    fill = 0 if name in ("sum", "count") else np.nan
    return table.with_columns(results).reindexed(index, positions, fill)


_REDUCTIONS = ("sum", "mean", "count", "min", "max", "var", "std")
for _name in _REDUCTIONS:
    member(_name, of=_BOTH)(functools.partial(_reduce, _name))


@member("size", of=_BOTH)
def _size(groups: GroupBy) -> DataTable:
    table = groups.table
    name = table.header if table is not None and table.is_series else None
    ones = tables.series(filled(groups.whole.size, 1), groups.whole.index, name)
    return _reduce("count", replace(groups, table=ones))


def _named(function: Any) -> str:
    if type(function) is not str or function not in _REDUCTIONS:
        raise Unimplemented(f"with anything but {', '.join(map(repr, _REDUCTIONS))}")
    return function


@member("agg", "aggregate", of=_BOTH)
def _agg(groups: GroupBy, func: Any) -> DataTable:
    return _reduce(_named(func), groups)


@member("transform", of=_BOTH)
def _transform(groups: GroupBy, func: Any) -> DataTable:
    name, table, (codes, counts) = _named(func), _to_aggregate(groups), groups.codes()
    if groups.options.get("dropna", True):
        is_dropped = functools.reduce(np.logical_or, (missing(key.column) for key in groups.keys))
        positions = traced_np.where(is_dropped, -1, codes)
    else:
        positions = codes
    results = (_aggregate(name, column, codes, math.prod(counts)) for column in table.columns)
    return table.with_columns(categories.looked_up(result, positions) for result in results)
