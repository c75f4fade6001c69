"""Pairing values by label. pandas works out the positions, once, from the guarded labels."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from numlift.capture.context.guards import raise_if
from numlift.capture.pandas import columns
from numlift.capture.pandas.library import Unimplemented, pandas
from numlift.capture.pandas.sources import DataSource, Selection, filled, fixed_elements
from numlift.capture.pandas.tables import DataTable
from numlift.capture.plain import to_value

_WRONG_LENGTH = "Length of values ({}) does not match length of index ({})"


def axis_number(table: DataTable, axis: Any) -> int:
    axis = fixed_elements(axis)
    number = {"index": 0, "rows": 0, "columns": 1, None: 0}.get(axis, axis)
    if number not in ((0,) if table.is_series else (0, 1)):
        kind = "Series" if table.is_series else "DataFrame"
        raise ValueError(f"No axis named {axis} for object type {kind}")
    return int(number)


def numbered(index: Any) -> Any:
    """A real Series that holds the position of each label."""
    return pandas().Series(np.arange(len(index)), index)


def positions_in(result: Any) -> Any:
    """The positions in what pandas made of a ``numbered`` Series, with -1 for a missing one."""
    return result.fillna(-1).to_numpy().astype(np.int64)


def have_equal_labels(a: Selection, b: Selection) -> bool:
    return a.is_same(b) or bool(a.fixed().equals(b.fixed()))


def joined(a: Any, b: Any, how: str = "outer") -> tuple[Any, Any, Any]:
    """The join of two real indexes, and the positions of its labels in each."""
    left, right = numbered(a).align(numbered(b), join=how)
    return left.index, positions_in(left), positions_in(right)


def align_rows(a: DataTable, b: DataTable, how: str = "outer") -> tuple[DataTable, DataTable]:
    if have_equal_labels(a.index, b.index):
        return a, b
    index, left, right = joined(a.index.fixed(), b.index.fixed(), how)
    return a.reindexed(index, left), b.reindexed(index, right)


def take_columns(table: DataTable, names: Any, positions: Any, fill: Any = np.nan) -> DataTable:
    """The columns at ``positions`` under new ``names``, with ``fill`` for -1."""
    taken = (table.columns[k] if k >= 0 else filled(table.size, fill) for k in positions)
    return replace(table, columns=tuple(taken), header=DataSource(names))


def align_columns(a: DataTable, b: DataTable, how: str = "outer") -> tuple[DataTable, DataTable]:
    if a.names.equals(b.names):
        return a, b
    names, left, right = joined(a.names, b.names, how)
    return take_columns(a, names, left), take_columns(b, names, right)


def align_across(
    table: DataTable, row: DataTable, how: str = "outer"
) -> tuple[DataTable, list[Any]]:
    """A DataFrame, and for each of its columns the number that a Series has under that label."""
    if not table.names.equals(labels := row.index.fixed()):
        names, left, right = joined(table.names, labels, how)
        table, row = take_columns(table, names, left), row.reindexed(names, right)
    values = row.values
    return table, [values[position] for position in range(len(table.columns))]


def conformed(table: DataTable, index: Selection) -> DataTable:
    """``table.reindex(index)``, as an assignment or a constructor does it."""
    if table.index.is_same(index):
        return replace(table, index=index)
    whole = Selection(index.source, index.selectors[:-1])
    is_part = index.selectors and _only_drops(whole) and table.index.is_same(whole)
    if is_part and _is_unique(whole.source):  # So a traced mask needs no guard.
        return replace(table.select(index.selectors[-1]), index=index)
    if have_equal_labels(table.index, index):
        return replace(table, index=index)
    kinds = {x.fixed().dtype.kind for x in (table.index, index)}
    if len(kinds) > 1 and kinds & set("mMb"):  # pandas' methods differ in which of those match.
        raise Unimplemented("between dates or booleans and other labels")
    found = numbered(table.index.fixed()).reindex(index.fixed())
    return replace(table.reindexed(found.index, positions_in(found)), index=index)


def _only_drops(index: Selection) -> bool:
    """Whether its selectors repeat no label."""
    return all(getattr(selector, "dtype", bool) == np.dtype(bool) for selector in index.selectors)


def _is_unique(source: DataSource) -> bool:
    return bool(source.part(_has_no_duplicates).fixed())


def _has_no_duplicates(index: Any) -> bool:
    return bool(index.is_unique)


def flags_for(mask: DataTable, index: Selection) -> Any:
    """The array of a boolean Series that selects among the rows with these labels."""
    if not have_equal_labels(mask.index, index):
        positions = mask.index.fixed().get_indexer_for(index.fixed())
        if len(positions) != len(index.fixed()) or (positions < 0).any():
            raise Unimplemented("with a mask that lacks some labels, or repeats them,")
        return columns.numbers(columns.select(mask.column, positions))
    return mask.values


def require_length(
    values: Any, size: Any, message: str = _WRONG_LENGTH, kind: type[Exception] = ValueError
) -> None:
    """Raise an error unless the first axis of ``values`` has this size."""
    is_wrong = values.shape[0] != size
    if type(is_wrong) is not bool:
        raise_if(to_value(is_wrong), kind, message.format("array", "index"))
    elif is_wrong:
        raise kind(message.format(values.shape[0], size))
