"""``pd.Series``, ``pd.DataFrame`` and ``pd.concat`` of traced values."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from numlift.capture.pandas import categories, columns, memory, tables
from numlift.capture.pandas.alignment import conformed, numbered, require_length
from numlift.capture.pandas.arithmetic import as_operand, is_number, one_like
from numlift.capture.pandas.assignment import as_column, as_index
from numlift.capture.pandas.columns import traced_np
from numlift.capture.pandas.indexing import fixed_key
from numlift.capture.pandas.labels import Label
from numlift.capture.pandas.library import Unimplemented, copies_on_write, pandas
from numlift.capture.pandas.registry import MEMBERS, member, only_defaults
from numlift.capture.pandas.sources import DataSource, Selection, default_index, fixed_elements
from numlift.capture.pandas.tables import DataTable


def _array(data: Any, copy: Any, dtype: Any) -> Any:
    """The array of numbers that a constructor keeps for an array or a list."""
    if type(data) in (list, tuple):
        kinds = {isinstance(x, bool | np.bool_) for x in data}
        if not data or (len(kinds) > 1 and dtype is None):
            raise Unimplemented("of nothing, or of booleans and numbers together,")
        if all(map(is_number, data)) and dtype is None:
            like = pandas().Series(list(map(one_like, data)))
            return traced_np.array(list(data), tables.number_dtype(like.dtype))
        return as_operand(data)
    array = as_operand(data)
    is_shared = not (copies_on_write() if copy is None else fixed_elements(copy))
    return memory.wrap(array) if is_shared and array is data else array.copy()


def _as_dtype(table: DataTable, dtype: Any) -> DataTable:
    if dtype is None:
        return table
    wanted = tables.number_dtype(pandas().api.types.pandas_dtype(dtype))
    given = {columns.numbers(column).dtype for column in table.columns}
    if given == {wanted}:
        return table
    only_defaults(dtype=wanted.kind != "f" and not all(np.can_cast(x, wanted) for x in given))
    return table.map(lambda values: values.astype(wanted))


@member("Series", of="pandas")
def _series(
    data: Any = None, index: Any = None, dtype: Any = None, name: Any = None, copy: Any = None
) -> DataTable:
    labels = None if index is None else as_index(index)
    data = categories.table_of(data) if type(data) is dict else data
    if isinstance(data, DataTable):
        only_defaults(data=not data.is_series, copy=copy is not None)
        table = data if labels is None else conformed(data, labels)
    elif is_number(data):
        labels = labels or default_index(1)
        table = tables.series(as_column(data, labels, labels.size()), labels)
    else:
        values = _array(data, copy, dtype)
        only_defaults(data=np.ndim(values) != 1)
        if labels is not None:
            require_length(values, labels.size())
        table = tables.series(values, labels or default_index(values.shape[0]))
    table = table if name is None else replace(table, header=DataSource(fixed_key(name)))
    return _as_dtype(table, dtype)


@member("DataFrame", of="pandas")
def _frame(
    data: Any = None, index: Any = None, columns: Any = None, dtype: Any = None, copy: Any = None
) -> DataTable:
    labels = None if index is None else as_index(index)
    names = None if columns is None else as_index(columns).fixed()
    if data is None and labels is not None and names is None:
        return tables.frame((), labels, pandas().DataFrame().columns)
    if isinstance(data, DataTable):
        only_defaults(columns=names is not None, copy=copy is not None)
        table = MEMBERS["Series", "to_frame"](data) if data.is_series else data
        return _as_dtype(table if labels is None else conformed(table, labels), dtype)
    if type(data) is dict:
        only_defaults(columns=names is not None, copy=copy is not None, data=not data)
        return _as_dtype(_from_columns(data, labels), dtype)
    if is_number(data) and labels is not None and names is not None:
        parts = [as_column(data, labels, labels.size()) for _ in names]
        return _as_dtype(tables.frame(parts, labels, names), dtype)
    if type(data) in (list, tuple):  # Each column gets the dtype of its own items.
        only_defaults(data=len({np.result_type(one_like(x)) for x in _numbers_in(data)}) != 1)
    values = _array(data, copy, dtype)
    only_defaults(data=np.ndim(values) not in (1, 2))
    values = values[:, None] if values.ndim == 1 else values
    names = pandas().RangeIndex(fixed_elements(values.shape[1])) if names is None else names
    require_length(values.T, len(names), "{} columns were passed, but the labels imply {}")
    if labels is not None:
        require_length(values, labels.size())
    table = tables.from_matrix(values, labels or default_index(values.shape[0]), names)
    return _as_dtype(table, dtype)


def _numbers_in(data: Any) -> list[Any]:
    items = [x for row in data for x in (row if type(row) in (list, tuple) else [row])]
    only_defaults(data=not all(is_number(x) or isinstance(x, np.ndarray) for x in items))
    return items


def _from_columns(data: dict[Any, Any], labels: Selection | None) -> DataTable:
    values = list(data.values())
    indexes = [x.index for x in values if isinstance(x, DataTable)]
    if labels is None and indexes:
        labels = _union(indexes, lambda parts: pandas().DataFrame(dict(enumerate(parts))))
    elif labels is None:
        sized = [x for x in values if type(x) in (list, tuple, range) or np.ndim(x)]
        if not sized:
            raise ValueError("If using all scalar values, you must pass an index")
        first = sized[0]
        labels = default_index(first.shape[0] if isinstance(first, np.ndarray) else len(first))
    parts = [as_column(value, labels, labels.size()) for value in values]
    return tables.frame(parts, labels, pandas().DataFrame(dict.fromkeys(data, ())).columns)


def _union(indexes: list[Selection], join: Any) -> Selection:
    if all(indexes[0].is_same(other) for other in indexes[1:]):
        return indexes[0]
    return Selection.of(join([numbered(index.fixed()) for index in indexes]).index)


@member("concat", of="pandas")
def _concat(objs: Any, *, axis: Any = 0, **options: Any) -> DataTable:
    only_defaults(
        **{name: name not in ("ignore_index", "keys", "join", "sort") for name in options}
    )
    options, pd = fixed_key(options), pandas()
    parts = list(objs.values() if type(objs) is dict else objs) if type(objs) in _LISTS else []
    only_defaults(objs=not parts or not all(isinstance(part, DataTable) for part in parts))

    def concat(samples: list[Any], **more: Any) -> Any:
        given = dict(zip(objs, samples, strict=True)) if type(objs) is dict else samples
        return pd.concat(given, axis=fixed_elements(axis), **options | more)

    def headed(sample: Any, part: DataTable) -> Any:
        return sample.rename(part.header.fixed()) if part.is_series else sample

    if fixed_elements(axis) in (1, "columns"):
        labels = _union([part.index for part in parts], concat)
        names = concat([headed(_blank(part), part) for part in parts]).columns
        joined = [x for part in parts for x in conformed(part, labels).columns]
        return tables.frame(map(columns.copied, joined), labels, names)
    first = parts[0]
    if any(x.is_series != first.is_series for x in parts) or not (
        first.is_series or all(x.names.equals(first.names) for x in parts)
    ):
        raise Unimplemented("of objects with different columns")
    like = concat([headed(tables.sample(part), part) for part in parts])
    dtypes = map(tables.number_dtype, [like.dtype] if first.is_series else like.dtypes)
    stacks = zip(dtypes, zip(*(part.columns for part in parts), strict=True), strict=True)
    joined = [
        traced_np.concatenate([columns.numbers(x).astype(dtype) for x in stack])
        for dtype, stack in stacks
    ]
    only_defaults(sort=not first.is_series and not like.columns.equals(first.names))
    if options.get("ignore_index"):
        labels = default_index(joined[0].shape[0])
    else:
        labels = Selection.of(concat([numbered(part.index.fixed()) for part in parts]).index)
    return DataTable(
        joined, labels, DataSource(like.name if first.is_series else like.columns), first.is_series
    )


_LISTS = (list, tuple, dict)


def _blank(table: DataTable) -> Any:
    pd = pandas()
    return pd.Series([0]) if table.is_series else pd.DataFrame(0, [0], table.names)


def _register_test(name: str, is_missing: bool) -> None:
    @member(*name.split(), of="pandas")
    def test(obj: Any) -> Any:
        if isinstance(obj, DataTable):
            return MEMBERS["Series", "isna" if is_missing else "notna"](obj)
        if isinstance(obj, Label):
            flags = categories.coded(obj.column)[0] < 0
        else:
            flags = columns.is_nan(traced_np.asarray(as_operand(obj)))
        flags = flags if is_missing else ~flags
        return flags if np.ndim(flags) else flags.item()


_register_test("isna isnull", True)
_register_test("notna notnull", False)


@member("to_numeric", of="pandas")
def _to_numeric(arg: Any, errors: str = "raise") -> Any:
    only_defaults(arg=not isinstance(arg, DataTable) or not arg.is_series)
    return arg.map(lambda values: values)
