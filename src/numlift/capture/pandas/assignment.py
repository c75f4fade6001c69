"""Putting new values in: assignment, ``where``, ``mask``, ``fillna`` and ``clip``.

Each gives a new ``DataTable``. pandas keeps a column's dtype if the new values fit it without
loss, so the dtype of a result may rest on a guard.
"""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from numlift.capture.pandas import columns, indexing, tables
from numlift.capture.pandas.alignment import (
    axis_number,
    conformed,
    have_equal_labels,
    numbered,
    require_length,
    take_columns,
)
from numlift.capture.pandas.arithmetic import as_operand, is_number, one_like, paired
from numlift.capture.pandas.categories import as_series
from numlift.capture.pandas.columns import decide, is_nan, traced_np
from numlift.capture.pandas.indexing import EVERYTHING, Found, fixed_key, locate
from numlift.capture.pandas.library import Unimplemented, copies_on_write, is_version_2, pandas
from numlift.capture.pandas.queries import Curried, is_constant
from numlift.capture.pandas.registry import member, only_defaults
from numlift.capture.pandas.sources import DataSource, Selection, as_key, filled, fixed_elements
from numlift.capture.pandas.tables import DataTable
from numlift.capture.plain import concrete, is_known, leaves, realised


def _fits(dtype: np.dtype[Any], value: Any) -> bool:
    """Whether a column of this dtype can hold a number or an array without loss."""
    given = np.result_type(one_like(value))
    if (given.kind == "b") != (dtype.kind == "b") or (given.kind == "c" and dtype.kind != "c"):
        raise Unimplemented(f"that puts {given} in a column of {dtype}")
    if np.can_cast(given, dtype):
        return True
    if np.ndim(value) and given.kind in "iu" and dtype.kind in "iu":
        raise Unimplemented(f"that puts {given} in a column of {dtype}")
    wide = traced_np.asarray(value)
    is_lost = (wide.astype(dtype) != value) & ~(is_nan(wide) & (dtype.kind in "fc"))
    return not decide(np.any(is_lost), "a value that does not fit")


def _widened(dtype: np.dtype[Any], value: Any) -> np.dtype[Any]:
    """The dtype of a column that ``where`` puts ``value`` in."""
    if _fits(dtype, value):
        return dtype
    given = np.result_type(one_like(value))
    is_narrow = dtype.kind in "iu" and dtype != np.int64 and not np.ndim(value)
    if given != np.float64 or (is_narrow and decide(value % 1 == 0, "a value that does not fit")):
        raise Unimplemented(f"that puts {given} in a column of {dtype}")
    return given


def _replaced(values: Any, where: Any, other: Any) -> Any:
    dtype = _widened(values.dtype, other)
    if dtype != values.dtype and not decide(np.any(where), "a value that does not fit"):
        return values.copy()
    result = traced_np.where(where, traced_np.asarray(other).astype(dtype), values.astype(dtype))
    is_narrowed = is_version_2() and values.dtype.kind in "iu" and dtype != values.dtype
    if not (is_narrowed and _fits(np.dtype(np.int64), result)):
        return result
    if values.dtype != np.int64:
        raise Unimplemented(f"that puts {dtype} in a column of {values.dtype}")
    return result.astype(np.int64)


def _beside(table: DataTable, other: Any, axis: Any = None) -> list[Any]:
    """For each column of ``table``, the values of ``other`` that have the same labels."""
    other = np.nan if other is None else as_operand(other)
    if isinstance(other, DataTable) and other.is_series != table.is_series:
        if table.is_series or axis is None:
            raise Unimplemented("between a Series and a DataFrame")
    elif not isinstance(other, DataTable) and np.ndim(other) not in (0, 2 - table.is_series):
        raise Unimplemented("with an array of another shape")
    number = 0 if axis is None else axis_number(table, axis)
    if isinstance(other, DataTable) and not (other.is_series and number):
        try:
            other = conformed(other, table.index)
        except ValueError:  # A join, which pandas makes here, may succeed.
            raise Unimplemented("with repeated labels") from None
    return paired(table, other, number, "left", is_strict=True)[1]


def _where(
    keeps: bool, table: DataTable, cond: Any, other: Any = None, *, axis: Any = None
) -> DataTable:
    if isinstance(cond, DataTable) and cond.is_series and not table.is_series:
        only_defaults(axis=axis is not None and axis_number(table, axis))
        conditions = _beside(table, cond, 0)
    else:
        conditions = _beside(table, cond)
    if any(np.ndim(flags) != 1 or flags.dtype != bool for flags in conditions):
        raise Unimplemented("with a condition that is not boolean for every label")
    parts = zip(table.columns, conditions, _beside(table, other, axis), strict=True)
    return table.with_columns(
        _replaced(columns.numbers(column), ~flags if keeps else flags, value)
        for column, flags, value in parts
    )


member("where")(functools.partial(_where, True))
member("mask")(functools.partial(_where, False))


@member("fillna")
def _fillna(table: DataTable, value: Any) -> DataTable:
    def fill(column: Any, new: Any) -> Any:
        values = columns.numbers(column)
        return (
            _replaced(values, is_nan(values), new) if values.dtype.kind in "fc" else values.copy()
        )

    if not table.is_series and type(value) is dict:
        pairs = zip(table.names, table.columns, strict=True)
        only_defaults(value=not all(map(is_number, value.values())))
        return table.with_columns(fill(x, value[name]) if name in value else x for name, x in pairs)
    only_defaults(value=not (is_number(value) or isinstance(value, DataTable)))
    is_by_column = isinstance(value, DataTable) and value.is_series and not table.is_series
    only_defaults(value=is_by_column and not value.index.fixed().is_unique)
    others = _beside(table, value, 1 if is_by_column else None)
    return table.with_columns(map(fill, table.columns, others))


@member("clip")
def _clip(table: DataTable, lower: Any = None, upper: Any = None, *, axis: Any = None) -> DataTable:
    if is_number(lower) and is_number(upper):  # pandas puts two numbers in order.
        is_swapped = lower > upper
        if is_known(is_swapped) or lower.__class__ is not upper.__class__:
            lower, upper = (upper, lower) if decide(is_swapped, "a bound") else (lower, upper)
        else:
            lower, upper = (_choose(is_swapped, a, b) for a, b in ((upper, lower), (lower, upper)))
    result = table.map(lambda values: values.copy())
    for bound, is_beyond in ((lower, np.less), (upper, np.greater)):
        if isinstance(bound, DataTable) and not _has_same_axes(table, bound, axis):
            raise Unimplemented("with a bound that has other labels")
        if bound is not None:
            pairs = zip(result.columns, _beside(table, bound, axis), strict=True)
            result = table.with_columns(_replaced(x, is_beyond(x, y), y) for x, y in pairs)
    return result


def _has_same_axes(table: DataTable, other: DataTable, axis: Any) -> bool:
    if other.is_series and axis is not None and axis_number(table, axis):
        return bool(table.names.equals(other.index.fixed()))
    are_frames = not (table.is_series or other.is_series)
    return have_equal_labels(table.index, other.index) and (
        not are_frames or bool(table.names.equals(other.names))
    )


def _choose(flag: Any, a: Any, b: Any) -> Any:
    chosen = traced_np.where(flag, a, b)[()]
    return chosen if isinstance(a, np.generic) else chosen.item()


def _stored(values: Any, found: Found, value: Any) -> Any:
    """An array after ``array[found] = value``, with the dtype or the error that pandas gives."""
    dtype = values.dtype
    if not _fits(dtype, value):
        sample, given = pandas().Series(np.ones(2, dtype)), _widened(dtype, value)
        if dtype.kind == "u" and np.ndim(value):  # pandas may wrap negative numbers round.
            raise Unimplemented(f"that puts {given} in a column of {dtype}")
        has_mask = getattr(found.selector, "dtype", None) == np.bool_
        if has_mask and not decide(np.any(found.selector), "a value that does not fit"):
            raise Unimplemented(f"of {given} to no rows of a column of {dtype}")
        whole = traced_np.where(is_nan(traced_np.asarray(value)), 0.0, value)
        sample.iloc[:1] = np.array([np.nan if _fits(dtype, whole) else 0.1])
        dtype = tables.number_dtype(sample.dtype)
    result = values.astype(dtype)
    key = EVERYTHING if found.selector is None else as_key(found.selector)
    result[key] = traced_np.asarray(value).astype(dtype)[()]
    return result


def _for_rows(found: Found, value: Any, is_aligned: bool) -> Any:
    """A number, or an array with an element for each of the rows that were found."""
    value = np.nan if value is None else as_operand(value)
    if is_number(value):
        return value
    if found.labels is None or (isinstance(value, DataTable) and not value.is_series):
        raise Unimplemented("of several values to one")
    if isinstance(value, DataTable):
        value = (conformed(value, found.labels) if is_aligned else value).values
    if value.ndim != 1:
        raise Unimplemented("of a matrix to a column")
    size = found.labels.size()
    is_stretched = (value.shape[0] == size) is not True and (value.shape[0] == 1) & (size != 1)
    if decide(is_stretched, "the length of an array"):  # pandas broadcasts it only sometimes.
        raise Unimplemented("of an array of one element to other than one row")
    require_length(value, size)
    return value


def _set_in_series(how: str, table: DataTable, key: Any, value: Any) -> DataTable:
    if how in ("", "loc", "at") and _is_label(key) and fixed_key(key) not in table.index.fixed():
        return _enlarged(how, table, fixed_key(key), value)
    found = locate(table.index, table.size, key, how)
    is_aligned = how == "loc" or (how == "" and indexing.is_mask(key))
    if how == "" and is_aligned and isinstance(value, np.ndarray | list | tuple):
        value = as_operand(value)
        if _has_every_row(value, found, table):
            value = value[found.selector]
    if isinstance(value, DataTable) and how == "" and not is_aligned:
        raise Unimplemented("of a Series to a slice or a list, without .loc or .iloc,")
    return table.with_columns([_stored(table.values, found, _for_rows(found, value, is_aligned))])


def _has_every_row(value: Any, found: Found, table: DataTable) -> bool:
    """Whether an array that is assigned through a mask is as long as the whole Series."""
    assert found.labels is not None
    if np.ndim(value) != 1 or (value.shape[0] == found.labels.size()) is True:
        return False
    return decide(value.shape[0] == table.size, "the length of an array")


def _is_label(key: Any) -> bool:
    key = realised(key)
    return is_known(key) and key is not ... and (is_constant(key) or type(key) is tuple)


def _enlarged(how: str, table: DataTable, label: Any, value: Any) -> DataTable:
    """A Series with one more label."""
    index = table.index.fixed()
    if not is_number(value) or index.nlevels > 1 or index.dtype.kind in "mM":
        raise Unimplemented("that adds this label")
    values = table.values if len(index) else traced_np.zeros(0, bool)
    sample = pandas().Series(np.ones(len(index), values.dtype), index)
    sample = sample if len(index) else sample.astype(columns.dtype_of(table.column))
    is_exact = values.dtype == np.float64 or is_known(value) or not len(index)
    if not is_exact and np.result_type(one_like(value)) != values.dtype:
        raise Unimplemented(f"that adds a traced number to a Series of {values.dtype}")
    (getattr(sample, how) if how else sample)[label] = (
        concrete(value) if is_known(value) else one_like(value)
    )
    if len(sample) == len(index):
        raise Unimplemented("by position, without .iloc,")
    dtype = tables.number_dtype(sample.dtype)
    parts = [values.astype(dtype), traced_np.array([value], dtype)]
    return replace(table, columns=(traced_np.concatenate(parts),), index=Selection.of(sample.index))


def _set_in_frame(how: str, table: DataTable, key: Any, value: Any) -> DataTable:
    key, across = indexing.split_key(table, key, how)
    is_new = how in ("loc", "at") and _is_label(across) and fixed_key(across) not in table.names
    if is_new:
        if indexing.is_everything(key):
            return set_column(table, across, value)
        given = as_operand(value)
        parts = map(columns.numbers, given.columns) if isinstance(given, DataTable) else [given]
        if any(np.result_type(one_like(part)) not in (np.float64, np.int64) for part in parts):
            raise Unimplemented("of this dtype to some rows of a new column")
        _require_rows(table)
        table = set_column(table, across, np.nan)
    try:
        rows = locate(table.index, table.size, key, how)
        found = indexing.locate_columns(table, across, how)
    except KeyError:
        raise Unimplemented("that adds labels") from None
    positions = indexing.column_positions(table, found)
    new = list(table.columns)
    for position, each in zip(positions, _by_column(rows, found, value, how), strict=True):
        new[position] = _stored(columns.numbers(new[position]), rows, each)
    return table.with_columns(new)


def _by_column(rows: Found, found: Found, value: Any, how: str) -> list[Any]:
    """What an assignment to several rows and columns puts in each column."""
    if found.labels is None:
        return [_for_rows(rows, value, how == "loc")]
    names, value = found.labels.fixed(), np.nan if value is None else as_operand(value)
    if is_number(value):
        return [value] * len(names)
    if isinstance(value, DataTable) and how == "iloc" and value.is_series and rows.is_single:
        value = value.values
    if isinstance(value, DataTable):
        if how != "loc" or value.is_series != rows.is_single:
            raise Unimplemented("of this pandas object")
        if rows.labels is not None:
            value = take_columns(value, names, value.names.get_indexer(names))
            return list(map(columns.numbers, conformed(value, rows.labels).columns))
        value = conformed(value, found.labels).values
    if value.ndim > 2 - rows.is_single or value.shape[-1] != len(names) or len(names) == 1:
        raise Unimplemented("of an array of this shape")
    return [_for_rows(rows, value[..., k][()], False) for k in range(len(names))]


def as_column(value: Any, index: Selection, size: Any) -> Any:
    """What a DataFrame with these rows holds, when ``value`` is given for a column."""
    if isinstance(value, DataTable) and value.is_series:
        column = conformed(value, index).column
        return (
            column
            if isinstance(column, Selection) and copies_on_write()
            else columns.copied(column)
        )
    if is_number(value):
        return filled(size, value, np.result_type(one_like(value)))
    if isinstance(value, Selection) or (is_known(value) and not _holds_tables(value)):
        value = value.fixed() if isinstance(value, Selection) else realised(value)
        if not (isinstance(value, np.ndarray) and value.dtype.kind in "biufc"):
            real = pandas().DataFrame({0: value}, pandas().RangeIndex(fixed_elements(size)))
            if type(value) is dict:
                raise Unimplemented("of a dict")
            return tables.from_real(real, None).column
    if isinstance(array := as_operand(value), DataTable) or array.ndim != 1:
        raise Unimplemented("of a matrix to a column")
    require_length(array, size)
    return array.copy()


def _holds_tables(value: Any) -> bool:
    return not all(is_constant(x) or isinstance(x, np.ndarray) for x in leaves(value))


def _require_rows(table: DataTable) -> None:
    if decide(table.size == 0, "a frame without rows"):
        raise Unimplemented("that adds rows")


def set_column(table: DataTable, label: Any, value: Any) -> DataTable:
    label, names = fixed_key(label), table.names
    if not table.columns and not len(table.index.fixed()):  # The first column brings the rows.
        if isinstance(value, DataTable):
            table = replace(table, index=value.index)
        elif np.ndim(value):
            count = fixed_elements(np.shape(value)[0])
            table = replace(table, index=Selection.of(pandas().RangeIndex(count)))
    elif isinstance(value, DataTable) and not value.index.is_same(table.index):
        _require_rows(table)
    column = as_column(value, table.index, table.size)
    sample = pandas().DataFrame([np.arange(len(names))], columns=names)
    sample[label] = -1
    kept = [column if k < 0 else table.columns[k] for k in sample.to_numpy()[0].astype(int)]
    return replace(table, columns=tuple(kept), header=DataSource(sample.columns))


@member("[]=", of="DataFrame")
def _set_item(table: DataTable, key: Any, value: Any) -> DataTable:
    if isinstance(key, DataTable) and not key.is_series:
        pairs = zip(table.columns, _beside(table, key), _beside(table, value), strict=True)
        return table.with_columns(_masked(columns.numbers(x), flags, y) for x, flags, y in pairs)
    if indexing.selects_rows(key):
        only_defaults(value=not is_number(value))
        rows = locate(table.index, table.size, key, "")
        return table.map(lambda values: _stored(values, rows, value))
    labels = fixed_key(key)
    if _is_label(labels):
        return set_column(table, labels, value)
    value = as_operand(value)
    if isinstance(value, DataTable) and not value.is_series:
        parts = [value.series_at(position) for position in range(len(value.columns))]
    elif is_number(value):
        parts = [value] * len(labels)
    elif not isinstance(value, DataTable) and value.ndim == 2:
        parts = list(value.T)
    else:
        raise Unimplemented("of one row to several columns")
    if len(parts) != len(labels):
        raise ValueError("Columns must be same length as key")
    for label, part in zip(labels, parts, strict=True):
        table = set_column(table, label, part)
    return table


def _masked(values: Any, flags: Any, other: Any) -> Any:
    if flags.dtype != bool or not _fits(values.dtype, other):
        raise Unimplemented("through this mask, or of values that do not fit,")
    return _replaced(values, flags, other)


def _set(how: str, table: DataTable, key: Any, value: Any) -> DataTable:
    is_floats = type(value) in (list, tuple) and any(isinstance(x, float) for x in leaves(value))
    if (
        is_floats
        and is_version_2()
        and any(columns.dtype_of(x).kind in "iu" for x in table.columns)
    ):
        raise Unimplemented("of a list of floats beside integers")  # Whole ones do not fit there.
    return (_set_in_series if table.is_series else _set_in_frame)(how, table, key, value)


for _how in ("loc", "iloc", "at", "iat"):
    member(f"{_how}[]=")(functools.partial(_set, _how))
member("[]=", of="Series")(functools.partial(_set, ""))


@member("insert", of="DataFrame")
def _insert(table: DataTable, loc: Any, column: Any, value: Any) -> DataTable:
    sample = pandas().DataFrame([np.arange(len(table.columns))], columns=table.names)
    sample.insert(fixed_elements(loc), fixed_key(column), len(table.columns))
    return take_columns(set_column(table, column, value), sample.columns, sample.to_numpy()[0])


@member("index=")
def set_index(table: DataTable, labels: Any) -> DataTable:
    index = as_index(labels)
    require_length(
        filled(index.size(), False), table.size, "Length mismatch: {} new labels for {} elements"
    )
    return replace(table, index=index)


def _index_named(name: Any, array: Any) -> Any:
    return pandas().Index(as_series(array.copy()), name=name)


def as_index(labels: Any) -> Selection:
    if isinstance(labels, Selection):
        return labels
    if isinstance(labels, DataTable) and labels.is_series:
        column = columns.as_selection(labels.column)
        if any(np.any(x < 0) for x in column.selectors if type(x) is np.ndarray):
            column = Selection.of(column.fixed())  # An index has no position for a missing label.
        return Selection(
            column.source.part(Curried(_index_named, labels.header.fixed())), column.selectors
        )
    labels = fixed_key(labels)
    return Selection.of(pandas().Series(0, labels).index)


@member("columns=", of="DataFrame")
def _set_columns(table: DataTable, labels: Any) -> DataTable:
    sample = numbered(table.names)
    sample.index = as_index(labels).fixed()
    return replace(table, header=DataSource(sample.index))


@member("name=", of="Series")
def _set_name(table: DataTable, name: Any) -> DataTable:
    return replace(table, header=DataSource(pandas().Series([0], name=fixed_key(name)).name))
