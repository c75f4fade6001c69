"""The contents of a Series or a DataFrame, and their conversion from and to pandas' objects."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from numlift.capture import trees
from numlift.capture.pandas import columns
from numlift.capture.pandas.columns import MappedCategories, traced_np
from numlift.capture.pandas.library import Unimplemented, pandas
from numlift.capture.pandas.sources import DataSource, Selection, holds_numbers, selected
from numlift.capture.plain import realised
from numlift.capture.signals import refusal
from numlift.capture.state.paths import Path
from numlift.capture.tracer import Tracer


@dataclass(frozen=True, eq=False)
class DataTable:
    """The immutable contents of a Series or a DataFrame: columns of one length, and row labels.

    The ``header`` of a Series is its name. That of a DataFrame is the index of its columns, which
    is always fixed.
    """

    columns: Sequence[Any]
    index: Selection
    header: DataSource
    is_series: bool

    @property
    def column(self) -> Any:
        (column,) = self.columns
        return column

    @property
    def values(self) -> Any:
        """The array of a Series."""
        return columns.numbers(self.column)

    @property
    def names(self) -> Any:
        """The column labels of a DataFrame."""
        return self.header.fixed()

    @property
    def size(self) -> Any:
        """The number of rows, which may be traced."""
        arrays = (column for column in self.columns if isinstance(column, Tracer))
        return self.index.size() if (array := next(arrays, None)) is None else array.shape[0]

    def with_columns(self, new: Iterable[Any]) -> DataTable:
        return replace(self, columns=tuple(new))

    def map(self, function: Callable[[Any], Any]) -> DataTable:
        """``function`` of each column's array."""
        return self.with_columns(function(columns.numbers(column)) for column in self.columns)

    def select(self, selector: Any) -> DataTable:
        """Some of the rows."""
        chosen = tuple(columns.select(column, selector) for column in self.columns)
        return replace(self, columns=chosen, index=self.index.select(selector))

    def reindexed(self, index: Any, positions: Any, fill: Any = np.nan) -> DataTable:
        """The rows at ``positions`` under a constant ``index``, with ``fill`` for -1."""
        taken = tuple(columns.reindexed(column, positions, fill) for column in self.columns)
        return replace(self, columns=taken, index=Selection.of(index))

    def series_at(self, position: int) -> DataTable:
        return series(self.columns[position], self.index, DataSource(self.names[position]))


def series(column: Any, index: Any, name: Any = None) -> DataTable:
    """``index`` and ``name`` may be real."""
    index = index if isinstance(index, Selection) else Selection.of(index)
    return DataTable(
        (column,), index, name if isinstance(name, DataSource) else DataSource(name), True
    )


def frame(parts: Iterable[Any], index: Any, names: Any) -> DataTable:
    index = index if isinstance(index, Selection) else Selection.of(index)
    return DataTable(tuple(parts), index, DataSource(names), False)


def common_dtype(arrays: Sequence[Any]) -> np.dtype[Any]:
    """The dtype of a row that has an element of each."""
    dtypes = {array.dtype for array in arrays}
    if np.dtype(bool) in dtypes and len(dtypes) > 1:
        raise Unimplemented("across columns of booleans and of numbers, which gives objects,")
    if not dtypes:
        raise Unimplemented("of a DataFrame without columns")
    return np.result_type(*dtypes)


def matrix(table: DataTable, dtype: Any = None) -> Any:
    """The values of a DataFrame as one array."""
    if isinstance(table.columns, _Matrix):
        return table.columns.values.astype(dtype or table.columns.values.dtype)
    arrays = list(map(columns.numbers, table.columns))
    dtype = common_dtype(arrays) if dtype is None or not arrays else dtype
    return traced_np.stack([array.astype(dtype, copy=False) for array in arrays], axis=1)


def from_matrix(values: Any, index: Any, names: Any) -> DataTable:
    return replace(frame((), index, names), columns=_Matrix(values, len(names)))


class _Matrix(Sequence[Any]):
    """The columns of one array, taken singly only if need be: a transposed frame has very many."""

    def __init__(self, values: Any, count: int) -> None:
        self.values, self._count = values, count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, position: Any) -> Any:
        return self.values[:, range(self._count)[position]]


def sample(table: DataTable) -> Any:
    """A real object with these dtypes and two rows of ones, on which pandas shows its rules."""
    arrays = [np.ones(2, columns.numbers(column).dtype) for column in table.columns]
    index = pandas().RangeIndex(2)
    return _assembled(arrays, index, None if table.is_series else table.names, table.is_series)


def number_dtype(dtype: Any) -> np.dtype[Any]:
    """The dtype that pandas gave a sample, which must be one that a program can hold."""
    if not isinstance(dtype, np.dtype) or dtype.kind not in "biufc":
        raise Unimplemented(f"with a result of {dtype}")
    return dtype


@dataclass(frozen=True)
class _ColumnAt:
    """Fetches a column's array without making a Series, which would take ten times as long."""

    position: int

    def __call__(self, owner: Any) -> Any:
        return owner._values if owner.ndim == 1 else owner._get_column_array(self.position)


def from_real(real: Any, path: Path | None) -> DataTable:
    """The contents of the Series or DataFrame at ``path``, or with no path of a constant."""
    is_series = real.ndim == 1
    if path is None:
        real = real.copy()
    whole = DataSource(real, path)
    sources = [whole.part(_ColumnAt(k)) for k in range(1 if is_series else real.shape[1])]
    index = DataSource(real.index, path and path.attribute("index"))
    sibling = next((source for source in sources if holds_numbers(source.value)), None)
    for source in (index, *sources):
        source.sibling = sibling
    attribute = "name" if is_series else "columns"
    header = DataSource(getattr(real, attribute), path and path.attribute(attribute))
    if not is_series:
        header.fixed()
    return DataTable(tuple(map(Selection, sources)), Selection(index), header, is_series)


def known(table: DataTable) -> Any:
    """The real object, if its numbers are the same at every call. Otherwise None."""
    arrays: list[Any] = []
    for column in map(columns.loaded, table.columns):
        arrays.append(column if isinstance(column, Selection) else realised(column))
        if isinstance(arrays[-1], Tracer | MappedCategories):
            return None
    arrays = [(x.fixed() if isinstance(x, Selection) else x).copy() for x in arrays]
    return _assembled(arrays, table.index.fixed(), table.header.fixed(), table.is_series)


def to_real(table: DataTable) -> Any:
    """pandas' object for a table whose arrays and selectors are real. It takes the arrays over."""
    arrays = [
        real_selection(column).copy() if isinstance(column, Selection) else column
        for column in table.columns
    ]
    if any(isinstance(array, MappedCategories) for array in arrays):
        why = "what `map` made of a categorical column leaves the transformed function"
        raise refusal(why, "Convert it with .astype(float)")
    return _assembled(arrays, real_selection(table.index), _real(table.header), table.is_series)


def real_selection(selection: Selection) -> Any:
    return selected(_real(selection.source), selection.selectors, selection.subscripts)


def _real(source: DataSource) -> Any:
    if not source.is_fixed:
        why = "a pandas object is passed to Python code that runs later, and its labels may change"
        raise refusal(why, "Pass its .to_numpy()")
    return source.value


def _assembled(arrays: Sequence[Any], index: Any, header: Any, is_series: bool) -> Any:
    pd, index = pandas(), index.view()  # So that renaming a result's index renames no other.
    if is_series:
        return pd.Series(arrays[0], index, _kept_dtype(arrays[0]), header, copy=False)
    # As an array, a column of objects would be taken for text or for dates.
    parts = (x if _kept_dtype(x) is None else pd.Series(x, index, object) for x in arrays)
    result = pd.DataFrame(dict(enumerate(parts)), index, copy=False)
    result.columns = header.view()
    return result


def _kept_dtype(array: Any) -> Any:
    return object if type(array) is np.ndarray and array.dtype == object else None


def _open(table: DataTable) -> tuple[Any, Any]:
    return (*map(columns.loaded, table.columns), table.index, table.header), table.is_series


def _close(is_series: bool, parts: Sequence[Any]) -> DataTable:
    return DataTable(tuple(parts[:-2]), parts[-2], parts[-1], is_series)


trees.register_container(DataTable, _open, _close)
