"""Reductions and running totals, which skip missing values."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from numlift.capture.arrays.masks import unmasked_of
from numlift.capture.context.guards import raise_if
from numlift.capture.pandas import categories, columns, tables
from numlift.capture.pandas.alignment import align_rows, axis_number
from numlift.capture.pandas.columns import decide, is_nan, traced_np
from numlift.capture.pandas.library import Unimplemented, is_version_2
from numlift.capture.pandas.registry import member, only_defaults
from numlift.capture.pandas.sources import fixed_elements
from numlift.capture.pandas.tables import DataTable
from numlift.capture.plain import lift, to_value
from numlift.errors import UnsupportedError


class Elements:
    """An array to reduce along its last axis, and which of its elements count."""

    def __init__(self, values: Any, skipna: bool) -> None:
        if values.dtype.kind == "c" or values.dtype == np.float16:
            raise Unimplemented(f"of {values.dtype}")
        self.present = None
        if values.ndim == 1 and (
            unmasked := unmasked_of(values)
        ):  # What a mask selects is never built.
            self.present, values = lift(unmasked)
        if skipna and values.dtype.kind == "f":
            is_valid = values == values
            self.present = is_valid if self.present is None else self.present & is_valid
        self.values = values

    def filled(self, neutral: Any, values: Any = None) -> Any:
        values = self.values if values is None else values
        if self.present is None:
            return values
        return traced_np.where(self.present, values, values.dtype.type(neutral))

    def count(self) -> Any:
        if self.present is None:
            return traced_np.full(self.values.shape[:-1], self.values.shape[-1], np.int64)[()]
        return np.sum(self.present, axis=-1)

    def floats(self) -> Any:
        return self.values if self.values.dtype.kind == "f" else self.values.astype(np.float64)


def _or_nan(is_enough: Any, result: Any) -> Any:
    if result.dtype.kind != "f":
        if not decide(np.any(~is_enough), "a reduction over too few values"):
            return result
        result = result.astype(np.float64)
    return traced_np.where(is_enough, result, np.nan)[()]


def _total(function: Any, neutral: int, x: Elements, min_count: int = 0) -> Any:
    result = function(x.filled(neutral), axis=-1)
    return _or_nan(x.count() >= min_count, result) if min_count > 0 else result


def _mean(x: Elements) -> Any:
    total = np.sum(x.filled(0, x.floats()), axis=-1)
    return total / x.count().astype(total.dtype)


def _var(x: Elements, ddof: Any = 1) -> Any:
    values, count = x.values.astype(np.float64), x.count()
    mean = np.sum(x.filled(0, values), axis=-1) / count
    deviations = x.filled(0, values - traced_np.expand_dims(mean, -1))
    result = _or_nan(count > ddof, np.sum(deviations**2, axis=-1) / (count - ddof))
    return result.astype(x.floats().dtype)


def _std(x: Elements, ddof: Any = 1) -> Any:
    return np.sqrt(_var(x, ddof))


def _sem(x: Elements, ddof: Any = 1) -> Any:
    spread = _std(x, ddof)
    return spread / np.sqrt(x.count()).astype(spread.dtype)


def worst(dtype: np.dtype[Any], is_max: bool) -> Any:
    """The value that a maximum or a minimum never prefers."""
    if dtype.kind == "b":
        return not is_max
    low, high = (
        (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    return low if is_max else high


def _extreme(function: Any, x: Elements) -> Any:
    neutral = worst(x.values.dtype, function is np.max)
    return _or_nan(x.count() > 0, function(x.filled(neutral), axis=-1, initial=neutral))


def _quantile(x: Elements, q: Any = 0.5) -> Any:
    """Sorting puts missing values last, so the count of the others tells where to look."""
    values, count = x.filled(np.nan, x.floats()), x.count()
    padding = traced_np.full((*values.shape[:-1], 1), np.nan, values.dtype)
    ordered = traced_np.sort(traced_np.concatenate([values, padding], axis=-1), axis=-1)
    place = q * np.maximum(count - 1, 0)
    below, above = (
        traced_np.take_along_axis(ordered, traced_np.expand_dims(k.astype(np.int64), -1), -1)[
            ..., 0
        ]
        for k in (np.floor(place), np.ceil(place))
    )
    share = (place - np.floor(place)).astype(values.dtype)
    result = traced_np.where(share == 0, below, below * (1 - share) + above * share)[()]
    return _or_nan(~np.any(x.filled(False, is_nan(x.values)), axis=-1), result)


def _truth(function: Any, x: Elements) -> Any:
    return function(x.filled(function is np.all, x.values != 0), axis=-1)


KERNELS: dict[str, Callable[..., Any]] = {
    "sum": functools.partial(_total, np.sum, 0),
    "prod": functools.partial(_total, np.prod, 1),
    "mean": _mean,
    "median": _quantile,
    "quantile": _quantile,
    "var": _var,
    "std": _std,
    "sem": _sem,
    "min": functools.partial(_extreme, np.min),
    "max": functools.partial(_extreme, np.max),
    "any": functools.partial(_truth, np.any),
    "all": functools.partial(_truth, np.all),
}


def only_numbers(table: DataTable) -> DataTable:
    """What ``numeric_only=True`` keeps of a DataFrame."""
    kept = []
    for position, column in enumerate(table.columns):
        if columns.is_numeric(column):
            kept.append(position)
        elif columns.dtype_of(column).kind in "biufc":
            raise Unimplemented(f"of a column of {columns.dtype_of(column)}")
    return tables.frame((table.columns[k] for k in kept), table.index, table.names[kept])


def _reduce(
    name: str, table: DataTable, axis: Any, skipna: Any, numeric_only: Any, **options: Any
) -> Any:
    skipna = fixed_elements(skipna)

    def kernel(values: Any) -> Any:
        return KERNELS[name](Elements(values, skipna), **options)

    if table.is_series:
        axis_number(table, axis)
        return kernel(table.values)
    table = only_numbers(table) if fixed_elements(numeric_only) else table
    constants = {key: fixed_elements(x) for key, x in options.items() if key == "min_count"}
    sample = getattr(tables.sample(table), name)
    like = sample(axis=fixed_elements(axis), **constants)
    dtype = tables.number_dtype(like.dtype)
    is_flags = name in ("any", "all")
    if np.ndim(like) and (axis is None or axis_number(table, axis) == 0):
        results = [kernel(columns.numbers(column)) for column in table.columns]
        dtype = np.result_type(dtype, *(x.dtype for x in results))
        return tables.series(traced_np.array(results, dtype), table.names)
    table = table.map(lambda x: x != 0 if is_flags and not _has_floats(table) else x)
    values = tables.matrix(table, np.float64 if is_flags and _has_floats(table) else None)
    if not np.ndim(like):
        return kernel(values.reshape(-1))
    return tables.series(kernel(values), table.index)


def _has_floats(table: DataTable) -> bool:
    return any(columns.numbers(column).dtype.kind == "f" for column in table.columns)


def _register(name: str) -> None:
    def total(
        table: DataTable,
        axis: Any = 0,
        skipna: Any = True,
        numeric_only: Any = False,
        min_count: Any = 0,
    ) -> Any:
        return _reduce(name, table, axis, skipna, numeric_only, min_count=fixed_elements(min_count))

    def spread(
        table: DataTable,
        axis: Any = 0,
        skipna: Any = True,
        ddof: Any = 1,
        numeric_only: Any = False,
    ) -> Any:
        return _reduce(name, table, axis, skipna, numeric_only, ddof=ddof)

    def truth(table: DataTable, axis: Any = 0, bool_only: Any = False, skipna: Any = True) -> Any:
        only_defaults(bool_only=bool_only)
        return _reduce(name, table, axis, skipna, False)

    def other(
        table: DataTable, axis: Any = 0, skipna: Any = True, numeric_only: Any = False
    ) -> Any:
        return _reduce(name, table, axis, skipna, numeric_only)

    kinds: dict[str, Any] = {"sum prod": total, "var std sem": spread, "any all": truth}
    function = next((f for names, f in kinds.items() if name in names.split()), other)
    member(name, *["product"] * (name == "prod"))(function)


for _name in KERNELS.keys() - {"quantile"}:
    _register(_name)


@member("quantile", of="Series")
def _series_quantile(table: DataTable, q: Any = 0.5, interpolation: str = "linear") -> Any:
    only_defaults(q=not isinstance(q, float), interpolation=interpolation != "linear")
    if table.values.dtype.kind not in "iu" and table.values.dtype != np.float64:
        raise Unimplemented(f"of {table.values.dtype}")
    message = "percentiles should all be in the interval [0, 1]"
    raise_if(to_value((q < 0) | (q > 1)), ValueError, message)
    return _quantile(Elements(table.values, True), q)


def missing(column: Any) -> Any:
    """``isna`` of a column of any kind."""
    if isinstance(column, columns.MappedCategories):
        return is_nan(column.values)
    if columns.is_numeric(column):
        return is_nan(columns.numbers(column))
    return categories.coded(column)[0] < 0


@member("count")
def _count(table: DataTable, axis: Any = 0) -> Any:
    present = table.with_columns(~missing(column) for column in table.columns)
    return _reduce("sum", present, axis, True, False)


def _position_of_extreme(name: str, table: DataTable, axis: Any = 0, skipna: Any = True) -> Any:
    axis_number(table, axis)
    only_defaults(skipna=not fixed_elements(skipna))
    values, is_max = table.values, name == "argmax"
    is_missing = is_nan(values)
    kind = UnsupportedError if is_version_2() else ValueError  # Version 2 warns, and goes on.
    raise_if(to_value(np.all(is_missing)), kind, "Encountered all NA values")
    neutral = values.dtype.type(worst(values.dtype, is_max))
    return getattr(np, name)(traced_np.where(is_missing, neutral, values))


def _label_of_extreme(name: str, table: DataTable, axis: Any = 0, skipna: Any = True) -> Any:
    position, index = _position_of_extreme(name, table, axis, skipna), table.index.fixed()
    return index[fixed_elements(position)]


for _name in ("min", "max"):
    member(f"arg{_name}", of="Series")(functools.partial(_position_of_extreme, f"arg{_name}"))
    member(f"idx{_name}", of="Series")(functools.partial(_label_of_extreme, f"arg{_name}"))


def _running(ufunc: np.ufunc, table: DataTable, axis: Any = 0, skipna: Any = True) -> DataTable:
    def run(values: Any) -> Any:
        if values.dtype.kind != "f" or not fixed_elements(skipna):
            return ufunc.accumulate(values, axis=-1)
        neutral = worst(values.dtype, ufunc is np.maximum) if ufunc.identity is None else None
        start = ufunc.identity if neutral is None else neutral
        is_missing = is_nan(values)
        totals = ufunc.accumulate(traced_np.where(is_missing, start, values), axis=-1)
        return traced_np.where(is_missing, np.nan, totals)

    if axis_number(table, axis) == 0:
        return table.map(run)
    return tables.from_matrix(run(tables.matrix(table)), table.index, table.names)


for _name, _ufunc in {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}.items():
    member(f"cum{_name}")(functools.partial(_running, _ufunc))


def _moments(table: DataTable, other: Any) -> tuple[Any, Any, Any, Any]:
    """The count of complete pairs, and the sums of products of their deviations."""
    if not (isinstance(other, DataTable) and other.is_series):
        raise Unimplemented(f"with a {type(other).__name__}")
    a, b = (x.values.astype(np.float64) for x in align_rows(table, other, "inner"))
    is_complete = (a == a) & (b == b)
    count = np.sum(is_complete)
    a, b = (traced_np.where(is_complete, x, 0.0) for x in (a, b))
    a, b = (traced_np.where(is_complete, x - np.sum(x) / count, 0.0) for x in (a, b))
    return count, np.sum(a * b), np.sum(a * a), np.sum(b * b)


@member("cov", of="Series")
def _cov(table: DataTable, other: Any, *, ddof: Any = 1) -> Any:
    count, products, _, _ = _moments(table, other)
    return _or_nan(count > 0, products / np.maximum(count - ddof, 0))


@member("corr", of="Series")
def _corr(table: DataTable, other: Any, method: Any = "pearson") -> Any:
    only_defaults(method=method != "pearson")
    _, products, first, second = _moments(table, other)
    return np.clip(products / np.sqrt(first) / np.sqrt(second), -1, 1)
