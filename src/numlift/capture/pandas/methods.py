"""The other methods and attributes of a Series and a DataFrame: conversion, shape and order."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from numlift.capture.context.guards import raise_if
from numlift.capture.pandas import categories, columns, indexing, memory, tables
from numlift.capture.pandas.alignment import axis_number, numbered, positions_in, take_columns
from numlift.capture.pandas.arithmetic import is_number, one_like, operate
from numlift.capture.pandas.assignment import as_index
from numlift.capture.pandas.columns import decide, is_nan, traced_np
from numlift.capture.pandas.indexing import fixed_key
from numlift.capture.pandas.library import Unimplemented, copies_on_write, is_version_2, pandas
from numlift.capture.pandas.queries import is_constant
from numlift.capture.pandas.reductions import missing
from numlift.capture.pandas.registry import member, only_defaults
from numlift.capture.pandas.sources import (
    DataSource,
    Selection,
    default_index,
    filled,
    fixed_elements,
)
from numlift.capture.pandas.tables import DataTable
from numlift.capture.plain import concrete, is_known, mapped, to_value
from numlift.capture.python.sequences import steps_of

member("len")(lambda table: table.size)
member("index")(lambda table: table.index)
member("keys", of="Series")(lambda table: table.index)
member("columns", "keys", of="DataFrame")(lambda table: Selection.of(table.names))
member("name", of="Series")(lambda table: table.header.fixed())
member("ndim")(lambda table: 1 if table.is_series else 2)
member("shape")(lambda table: (table.size, len(table.columns))[: 2 - table.is_series])
member("size")(lambda table: table.size * len(table.columns))
member("empty")(lambda table: table.size * len(table.columns) == 0)
member("dtype", "dtypes", of="Series")(lambda table: columns.dtype_of(table.column))
member("hasnans", of="Series")(lambda table: np.any(missing(table.column)).item())
member("isna", "isnull")(lambda table: table.with_columns(map(missing, table.columns)))
member("notna", "notnull")(lambda table: table.with_columns(~missing(x) for x in table.columns))
member("abs")(functools.partial(operate, "abs"))
member("len", "size", of="Index")(lambda index: index.size())
member("shape", of="Index")(lambda index: (index.size(),))


@member("dtypes", of="DataFrame")
def _dtypes(table: DataTable) -> DataTable:
    dtypes = list(map(columns.dtype_of, table.columns))
    return tables.from_real(pandas().Series(dtypes, table.names, object), None)


@member("copy", "__copy__", "__deepcopy__")
def _copy(table: DataTable, deep: Any = True) -> DataTable:
    only_defaults(deep=deep is False and not copies_on_write())
    return table.with_columns(map(columns.copied, table.columns))


@member("to_numpy")
def to_numpy(table: DataTable, dtype: Any = None, copy: Any = False) -> Any:
    if dtype is not None:
        dtype = tables.number_dtype(pandas().api.types.pandas_dtype(dtype))
    target = np.dtype(np.float64) if dtype is None else dtype
    is_mapped = any(isinstance(x, columns.MappedCategories) for x in table.columns)
    if dtype is not None or is_mapped:
        table = table.with_columns(categories.as_numbers(x, target) for x in table.columns)
    arrays = list(map(columns.numbers, table.columns))
    values = arrays[0].astype(dtype or arrays[0].dtype) if table.is_series else None
    values = tables.matrix(table, dtype) if values is None else values
    if not fixed_elements(copy) and all(array.dtype == values.dtype for array in arrays):
        memory.lend(values, arrays, is_read_only=table.is_series and copies_on_write())
    return values


@member("values")
def _values(table: DataTable) -> Any:
    list(map(columns.numbers, table.columns))  # Those of other columns are not NumPy's arrays.
    return to_numpy(table)


def python_numbers(table: DataTable) -> Any:
    """An array whose elements are exactly the Python numbers that a Series yields."""
    values = categories.as_numbers(table.column, np.dtype(object))
    if values.dtype == np.uint64:
        raise_if(to_value(values >= 2**63), OverflowError, "a Python int does not fit 64 bits")
    return values.astype({"f": float, "c": complex, "b": bool}.get(values.dtype.kind, int))


@member("iter", of="Series")
def _iterate(table: DataTable) -> Any:
    steps = steps_of(python_numbers(table))
    assert steps is not None
    element = steps.item
    steps.item = lambda position: element(position).item()
    return steps


member("iter", of="DataFrame")(lambda table: iter(table.names))
member("tolist", "to_list", of="Series")(lambda table: python_numbers(table).tolist())


@member("items", of="Series")
def _items(table: DataTable) -> Any:
    return zip(table.index.fixed(), python_numbers(table).tolist(), strict=True)


@member("to_dict", of="Series")
def _to_dict(table: DataTable) -> Any:
    return dict(_items(table))


@member("item", of="Series")
def _item(table: DataTable) -> Any:
    return python_numbers(table).item()


@member("astype")
def _astype(table: DataTable, dtype: Any) -> DataTable:
    if type(dtype) is dict and not table.is_series and set(dtype) <= set(table.names):
        pairs = zip(table.names, table.columns, strict=True)
        return table.with_columns(
            _cast(x, dtype[name]) if name in dtype else x for name, x in pairs
        )
    only_defaults(dtype=isinstance(dtype, dict | DataTable))
    return table.with_columns(_cast(column, dtype) for column in table.columns)


def _cast(column: Any, wanted: Any) -> Any:
    dtype = tables.number_dtype(pandas().api.types.pandas_dtype(wanted))
    values = categories.as_numbers(column, dtype)
    if values.dtype.kind == "f" and dtype.kind in "iu":
        message = "Cannot convert non-finite values (NA or inf) to integer"
        raise_if(to_value(~np.isfinite(values)), pandas().errors.IntCastingNaNError, message)
        if dtype.kind == "u":
            raise_if(to_value(values < 0), ValueError, f"Cannot losslessly cast to {dtype}")
    return values.astype(dtype)


@member("round")
def _round(table: DataTable, decimals: Any = 0) -> DataTable:
    only_defaults(decimals=not is_number(decimals))
    decimals = fixed_elements(decimals)
    return table.map(lambda x: x.copy() if x.dtype == bool else np.round(x, decimals))


@member("between", of="Series")
def _between(table: DataTable, left: Any, right: Any, inclusive: str = "both") -> Any:
    only_defaults(inclusive=inclusive not in ("both", "left", "right", "neither"))
    above = operate("ge" if inclusive in ("both", "left") else "gt", table, left)
    below = operate("le" if inclusive in ("both", "right") else "lt", table, right)
    return operate("and", above, below)


def shifted(values: Any, periods: int, fill: Any = np.nan) -> Any:
    if not periods:
        return values.copy()
    if not is_known(fill) and values.dtype != np.float64:
        raise Unimplemented(f"of {values.dtype} with a traced `fill_value`")
    sample = pandas().Series(np.ones(2, values.dtype))
    sample_value = concrete(fill) if is_known(fill) else one_like(fill)
    dtype = tables.number_dtype(sample.shift(1, fill_value=sample_value).dtype)
    empty = sample.iloc[:0].shift(1, fill_value=sample_value).dtype
    if empty != dtype and decide(values.shape[0] == 0, "shifting no rows"):
        return values.astype(empty)
    padding = filled(abs(periods), fill, dtype)
    if periods > 0:
        return traced_np.concatenate([padding, values.astype(dtype)])[:-periods]
    return traced_np.concatenate([values.astype(dtype), padding])[-periods:]


@member("shift")
def _shift(
    table: DataTable, periods: Any = 1, *, axis: Any = 0, fill_value: Any = np.nan
) -> DataTable:
    only_defaults(axis=axis_number(table, axis), periods=not isinstance(periods, int | np.integer))
    only_defaults(fill_value=not is_number(fill_value))
    return table.map(lambda values: shifted(values, int(fixed_elements(periods)), fill_value))


@member("diff")
def _diff(table: DataTable, periods: Any = 1, *, axis: Any = 0) -> DataTable:
    only_defaults(axis=axis_number(table, axis), periods=not isinstance(periods, int | np.integer))
    periods = int(fixed_elements(periods))

    def difference(values: Any) -> Any:
        dtype = tables.number_dtype(pandas().Series(np.ones(2, values.dtype)).diff().dtype)
        if values.dtype.kind == "f":
            return values - shifted(values, periods)
        if values.dtype.itemsize < 4 and values.dtype.kind == "i":
            values = values.astype(dtype)
        # Integers are subtracted as they are, and only then become floats.
        is_edge = shifted(filled(values.shape[0], False), periods, True)
        change = (values - shifted(values, periods, values.dtype.type(0))).astype(dtype)
        return traced_np.where(is_edge, np.nan, change)

    return table.map(difference)


@member("pct_change")
def _pct_change(table: DataTable, periods: Any = 1, *, fill_method: Any = ...) -> Any:
    only_defaults(fill_method=fill_method not in (None, ...))
    if fill_method is ... and is_version_2():
        table = _filled_forward(1, table)
    return operate("sub", operate("truediv", table, _shift(table, periods)), 1)


def _filled_forward(step: int, table: DataTable) -> DataTable:
    def fill(values: Any) -> Any:
        values = values[::step]
        positions = traced_np.where(is_nan(values), 0, traced_np.arange(values.shape[0]))
        return categories.gather(values, np.maximum.accumulate(positions))[::step]

    return table.map(fill)


member("ffill")(functools.partial(_filled_forward, 1))
member("bfill")(functools.partial(_filled_forward, -1))


@member("dropna")
def _dropna(table: DataTable, *, axis: Any = 0, how: str = "any", subset: Any = None) -> DataTable:
    only_defaults(axis=axis_number(table, axis), how=how not in ("any", "all"))
    judged = table
    if subset is not None and not table.is_series:
        judged = indexing.frame_item(table, subset if type(subset) is list else [subset])
    only_defaults(subset=not judged.columns)
    combine = np.logical_or if how == "any" else np.logical_and
    kept = ~functools.reduce(combine, map(missing, judged.columns))
    return replace(table.select(kept), index=table.index.select(kept, table.is_series))


@member("sort_values")
def _sort_values(
    table: DataTable, by: Any = None, *, ascending: Any = True, kind: str = "quicksort"
) -> DataTable:
    """Equal values keep their order, which pandas promises only for a stable ``kind``."""
    only_defaults(by=by is not None if table.is_series else type(by) is not str)
    only_defaults(ascending=not isinstance(ascending := fixed_elements(ascending), bool))
    values = (table if table.is_series else indexing.frame_item(table, by)).values
    keys = values if ascending else -values if values.dtype.kind == "f" else ~values
    return table.select(traced_np.argsort(keys, kind="stable"))


def _rearranged(name: str, table: DataTable, *args: Any, **options: Any) -> DataTable:
    """A method that only picks, orders or renames labels, which pandas shows on their positions."""
    fill = options.pop("fill_value", np.nan)
    only_defaults(fill_value=not is_number(fill))
    args, options = _fixed((args, options))
    if table.is_series:
        rows = numbered(table.index.fixed()).rename(table.header.fixed())
        rows = getattr(rows, name)(*args, **options)
        table = replace(table, header=DataSource(rows.name))
        return table.reindexed(rows.index, _moved(rows, table.index.fixed()), fill)
    is_across = "columns" in options or options.get("axis") in (1, "columns")
    if is_across and ("index" in options or len(args) > 1):
        raise Unimplemented("on both axes")
    labels = table.names if is_across else table.index.fixed()
    sample = numbered(labels).to_frame()
    found = getattr(sample.T if is_across else sample, name)(*args, **options)
    found = found.iloc[0] if is_across else found.iloc[:, 0]
    if is_across:
        return take_columns(table, found.index, positions_in(found), fill)
    return table.reindexed(found.index, _moved(found, labels), fill)


def _moved(found: Any, labels: Any) -> Any:
    positions = positions_in(found)
    return None if np.array_equal(positions, np.arange(len(labels))) else positions


def _fixed(arguments: Any) -> Any:
    def fix(x: Any) -> Any:
        x = fixed_key(x)
        if not (is_constant(x) or isinstance(x, np.ndarray | pandas().Index)):
            raise Unimplemented(f"with a {type(x).__name__}")
        return x

    return mapped(fix, arguments)


for _name in ("drop", "rename", "rename_axis", "sort_index", "set_axis", "reindex", "droplevel"):
    member(_name)(functools.partial(_rearranged, _name))


@member("rename", of="Series")
def _rename(table: DataTable, index: Any = None) -> DataTable:
    if index is None or type(index) is str:
        return replace(table, header=DataSource(index))
    return _rearranged("rename", table, index)


@member("reindex", of="Series")
def _reindex(table: DataTable, index: Any = None, **options: Any) -> DataTable:
    if not (isinstance(index, DataTable) and index.is_series) or options:
        return _rearranged("reindex", table, index, **options)
    values = categories.looked_up(table.values, categories.find(table.index.fixed(), index.column))
    return tables.series(values, as_index(index), table.header)


@member("reset_index")
def _reset_index(table: DataTable, *, drop: Any = False) -> DataTable:
    if fixed_elements(drop):
        return replace(table, index=default_index(table.size))
    labels = table.index.fixed()
    table = _to_frame(table) if table.is_series else table
    moved = pandas().DataFrame(index=labels, columns=table.names).reset_index()
    new = tables.from_real(moved.iloc[:, : labels.nlevels], None).columns
    return tables.frame([*new, *table.columns], moved.index, moved.columns)


@member("set_index", of="DataFrame")
def _set_index(table: DataTable, keys: Any) -> DataTable:
    only_defaults(keys=type(keys) is not str)
    return replace(_delete(table, keys), index=as_index(indexing.frame_item(table, keys)))


@member("select_dtypes", of="DataFrame")
def _select_dtypes(table: DataTable, include: Any = None, exclude: Any = None) -> DataTable:
    empties = [pandas().Series(dtype=columns.dtype_of(column)) for column in table.columns]
    kept = pandas().DataFrame(dict(enumerate(empties))).select_dtypes(*_fixed((include, exclude)))
    return take_columns(table, table.names[kept.columns], kept.columns)


@member("del[]", of="DataFrame")
def _delete(table: DataTable, label: Any) -> DataTable:
    return _rearranged("drop", table, columns=[label])


@member("to_frame", of="Series")
def _to_frame(table: DataTable, name: Any = ...) -> DataTable:
    sample = pandas().Series([0], name=table.header.fixed() if name is ... else None)
    names = (sample.to_frame() if name is ... else sample.to_frame(fixed_key(name))).columns
    return tables.frame(table.columns, table.index, names)


@member("T", "transpose")
def _transpose(table: DataTable) -> DataTable:
    if table.is_series:
        return table
    return tables.from_matrix(tables.matrix(table).T, table.names, table.index.fixed())


@member("squeeze")
def _squeeze(table: DataTable) -> Any:
    table = table.series_at(0) if not table.is_series and len(table.columns) == 1 else table
    if decide(table.size == 1, "squeezing one row"):
        return indexing.take_rows(table, indexing.Found(0))
    return table
