"""Reading by label, by position and through masks: ``[]``, ``loc``, ``iloc`` and their kin."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from numlift.capture.context.guards import raise_if
from numlift.capture.pandas import categories, columns, labels, tables
from numlift.capture.pandas.alignment import (
    axis_number,
    flags_for,
    numbered,
    require_length,
    take_columns,
)
from numlift.capture.pandas.columns import traced_np
from numlift.capture.pandas.labels import Label
from numlift.capture.pandas.library import Unimplemented, copies_on_write, is_version_2, pandas
from numlift.capture.pandas.registry import member
from numlift.capture.pandas.sources import DataSource, Selection, Slice, fixed_elements
from numlift.capture.pandas.tables import DataTable
from numlift.capture.plain import is_known, leaves, mapped, realised, to_value
from numlift.capture.signals import refusal
from numlift.capture.tracer import Tracer

EVERYTHING = slice(None)


@dataclass(frozen=True, eq=False)
class Found:
    """The result of a lookup along one axis: one position, or a selector with its labels."""

    selector: Any
    labels: Selection | None = None

    @property
    def is_single(self) -> bool:
        return self.labels is None


def is_everything(key: Any) -> bool:
    return key is ... or (type(key) is slice and all(x is None for x in leaves(key)))


def is_mask(key: Any) -> bool:
    if isinstance(key, DataTable):
        return key.is_series and columns.is_numeric(key.column) and key.values.dtype == bool
    if type(key) is list:
        return bool(key) and all(isinstance(x, bool | np.bool_) for x in key)
    return isinstance(key, np.ndarray) and key.dtype == bool and key.ndim == 1


def locate(index: Selection, size: Any, key: Any, how: str) -> Found:
    """``how`` is the name of an indexer, or "" for the subscript of a Series."""
    if is_everything(key) and how not in ("at", "iat"):
        return Found(None, index)
    if is_mask(key) and how not in ("at", "iat"):
        if isinstance(key, DataTable) and how == "iloc":
            raise Unimplemented("with a boolean Series")
        flags = flags_for(key, index) if isinstance(key, DataTable) else traced_np.array(key)
        require_length(flags, size, "Boolean index has wrong length: {} instead of {}", IndexError)
        return Found(flags, index.select(flags, is_subscript=how == ""))
    if how in ("iloc", "iat") or (how == "" and _is_positional_slice(index, key)):
        return _by_position(index, size, key, how)
    if isinstance(key, Label) or (isinstance(key, DataTable) and key.is_series and how != "at"):
        return _by_traced_labels(index, key.column)
    key = realised(key.fixed() if isinstance(key, Selection) else key)
    if isinstance(key, Tracer) and np.ndim(key) <= (how != "at"):
        return _by_traced_labels(index, key)
    if any(isinstance(x, DataTable | Selection) for x in leaves(key)):
        raise Unimplemented("with this key")
    positions = numbered(index.fixed())
    found = (getattr(positions, how) if how else positions)[mapped(fixed_elements, key)]
    if not isinstance(found, pandas().Series):
        return Found(int(found))
    return Found(_as_selector(found.to_numpy()), Selection.of(found.index))


def _as_selector(positions: Any) -> Any:
    """A slice if the positions are consecutive, since a slice needs no table of them."""
    if len(positions) and np.array_equal(positions, positions[0] + np.arange(len(positions))):
        return Slice(slice(int(positions[0]), int(positions[-1]) + 1))
    return positions.copy()


def _is_positional_slice(index: Selection, key: Any) -> bool:
    if not _is_integer_slice(key):
        return False
    is_old = is_version_2()  # There, floats are sliced by label.
    return not (is_old and index.source.part(_is_floating).fixed())


def _is_integer_slice(key: Any) -> bool:
    return type(key) is slice and all(x is None or _is_integer(x) for x in leaves(key))


def _is_floating(index: Any) -> bool:
    return bool(index.dtype.kind == "f")


def _is_integer(x: Any) -> bool:
    return isinstance(x, int | np.integer) and not isinstance(x, bool)


def _by_position(index: Selection, size: Any, key: Any, how: str) -> Found:
    key = key.values if isinstance(key, DataTable) and key.is_series else realised(key)
    if how != "iat" and _is_integer_slice(key):
        selector = Slice(key) if is_known(key) else traced_np.arange(size)[key]
        return Found(selector, index.select(selector))
    if type(key) in (list, range) and how != "iat" and all(map(_is_integer, key)):
        key = traced_np.array(list(key), np.int64)
    is_array = isinstance(key, np.ndarray) and key.ndim == 1 and key.dtype.kind in "iu"
    if not (_is_integer(key) or (is_array and how != "iat")):
        raise Unimplemented("with this key")
    key = traced_np.array(key, np.int64) if is_array else key
    is_outside = realised(np.any((key < -size) | (key >= size)))
    if isinstance(is_outside, Tracer):
        raise_if(to_value(is_outside), IndexError, "positional indexers are out-of-bounds")
    elif is_outside:
        raise IndexError("positional indexers are out-of-bounds")
    key = key + (key < 0) * size
    return Found(key, index.select(key) if is_array else None)


def _by_traced_labels(index: Selection, keys: Any) -> Found:
    positions = categories.find(index.fixed(), keys)
    categories.require_found(positions)
    if not np.ndim(positions):
        return Found(positions)
    return Found(positions, Selection.of(index.fixed()).select(positions))


def element(column: Any, position: Any) -> Any:
    """One value of a column."""
    if isinstance(column, columns.MappedCategories):
        return column.values[position]
    if columns.is_numeric(column):
        return columns.numbers(column)[position]
    if isinstance(position := realised(position), Tracer):
        return labels.value_at(column, position)
    return column.select(np.array([position])).fixed()[0]


def take_rows(table: DataTable, found: Found) -> Any:
    if found.labels is not None:
        rows = table if found.selector is None else table.select(found.selector)
        return replace(rows, index=found.labels)
    if table.is_series:
        return element(table.column, found.selector)
    arrays = list(map(columns.numbers, table.columns))
    row = traced_np.array([x[found.selector] for x in arrays], tables.common_dtype(arrays))
    return tables.series(row, table.names, _label_at(table.index, found.selector))


def _label_at(index: Selection, position: Any) -> DataSource:
    """The name of a row. One that depends on a traced position can be passed on, but not read."""
    if is_known((position, index.selectors)):
        return DataSource(index.fixed()[realised(position)])
    return UnknownName(None)


class UnknownName(DataSource):
    """The label of a row at a traced position."""

    def __init__(self, value: None) -> None:
        super().__init__(value)
        self.is_fixed = False

    def fixed(self) -> Any:
        raise refusal(
            "the name of a Series is the label of a row whose position is traced",
            "Drop the name with .rename(None)",
        )


def column_positions(table: DataTable, found: Found) -> list[int]:
    every = np.arange(len(table.columns))
    if found.selector is None:
        return list(every)
    key = found.selector.key if type(found.selector) is Slice else fixed_elements(found.selector)
    return list(np.atleast_1d(every[key]))


def locate_columns(table: DataTable, key: Any, how: str) -> Found:
    return locate(Selection.of(table.names), len(table.columns), key, how)


def _with_columns(table: DataTable, found: Found) -> DataTable:
    positions = column_positions(table, found)
    if found.labels is None:
        return table.series_at(positions[0])
    return take_columns(table, found.labels.fixed(), positions)


def split_key(table: DataTable, key: Any, how: str) -> tuple[Any, Any]:
    """The keys for the rows and for the columns of a DataFrame."""
    if type(key) is not tuple:
        return key, EVERYTHING
    if how in ("loc", "at") and table.index.source.part(_is_nested).fixed():
        is_flat = not any(type(x) in (tuple, list, slice) or np.ndim(x) for x in key)
        if how == "loc" and is_flat and mapped(fixed_elements, key) in table.index.fixed():
            return key, EVERYTHING
    if len(key) != 2:
        raise Unimplemented("with this key")
    return key


def _is_nested(index: Any) -> bool:
    return bool(index.nlevels > 1)


def _get_nested(table: DataTable, key: Any) -> Any:
    """``frame.loc[key]`` under a MultiIndex, whose remaining levels depend on the whole key."""
    index, width = table.index.fixed(), len(table.columns)
    cells = np.arange(len(index) * width).reshape(-1, width)
    found = pandas().DataFrame(cells, index, table.names).loc[fixed_key(key)]
    rows, across = np.divmod(np.asarray(found), width)
    if not rows.ndim:
        return element(table.columns[int(across)], int(rows))
    if not rows.size:
        raise Unimplemented("that selects nothing")
    if rows.ndim == 2:
        return take_columns(table, found.columns, across[0]).reindexed(found.index, rows[:, 0])
    if (across == across[0]).all():
        column = table.series_at(across[0]).reindexed(found.index, rows)
        return replace(column, header=DataSource(found.name))
    row = take_rows(take_columns(table, found.index, across), Found(int(rows[0])))
    return replace(row, header=DataSource(found.name))


def _get(how: str, table: DataTable, key: Any) -> Any:
    if not table.is_series:
        is_of_labels = how == "loc" and not any(is_mask(x) for x in [key, *leaves(key)])
        if is_of_labels and table.index.source.part(_is_nested).fixed():
            return _get_nested(table, key)
        if how in ("at", "iat") and type(key) is not tuple:
            raise Unimplemented("with this key")
        key, across = split_key(table, key, how)
        table = _with_columns(table, locate_columns(table, across, how))
    return take_rows(table, locate(table.index, table.size, key, how))


for _how in ("loc", "iloc", "at", "iat"):
    member(f"{_how}[]")(functools.partial(_get, _how))
member("[]", of="Series")(functools.partial(_get, ""))


def selects_rows(key: Any) -> bool:
    """Whether ``frame[key]`` chooses among the rows, and not among the columns."""
    return type(key) is slice or is_mask(key)


def fixed_key(key: Any) -> Any:
    key = key.fixed() if isinstance(key, Selection) else key
    if any(isinstance(x, DataTable | Selection | Label) for x in leaves(key)):
        raise Unimplemented("with this key")
    return mapped(fixed_elements, key)


@member("[]", of="DataFrame")
def frame_item(table: DataTable, key: Any) -> Any:
    key = key.fixed() if isinstance(key, Selection) else key
    if selects_rows(key):
        how = "loc" if is_mask(key) else ""
        return take_rows(table, locate(table.index, table.size, key, how))
    found = pandas().DataFrame([np.arange(len(table.columns))], columns=table.names)[fixed_key(key)]
    if found.ndim == 1:
        return tables.series(table.columns[found.iloc[0]], table.index, found.name)
    chosen = take_columns(table, found.columns, found.to_numpy()[0])
    return chosen if copies_on_write() else chosen.with_columns(map(columns.copied, chosen.columns))


@member("in")
def _contains(table: DataTable, key: Any) -> Any:
    known = table.index.fixed() if table.is_series else table.names
    if isinstance(key, Label):
        return (categories.find(known, key.column) >= 0).item()
    if isinstance(key := realised(key), Tracer) and not np.ndim(key):
        return (categories.find(known, key) >= 0).item()
    return fixed_key(key) in known


@member("get")
def _get_or_default(table: DataTable, key: Any, default: Any = None) -> Any:
    if isinstance(key, Label):
        return labels.for_each_value(lambda value: _get_or_default(table, value, default), key)
    try:
        return _get("", table, fixed_key(key)) if table.is_series else frame_item(table, key)
    except (KeyError, ValueError, IndexError):
        return default


@member("take")
def _take(table: DataTable, indices: Any, axis: Any = 0) -> Any:
    if np.ndim(indices.values if isinstance(indices, DataTable) else indices) != 1 or is_mask(
        indices
    ):
        raise Unimplemented("with these positions")
    return _get("iloc", table, (EVERYTHING, indices) if axis_number(table, axis) else indices)


@member("head")
def _head(table: DataTable, n: Any = 5) -> Any:
    return _get("iloc", table, slice(fixed_elements(n)))


@member("tail")
def _tail(table: DataTable, n: Any = 5) -> Any:
    n = fixed_elements(n)
    return _get("iloc", table, slice(-n, None) if n else slice(0))
