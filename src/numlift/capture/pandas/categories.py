"""Columns of categories or text as integer codes, and looking labels up by traced codes."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from numlift.capture.context.guards import raise_if
from numlift.capture.pandas import columns
from numlift.capture.pandas.columns import MappedCategories, decide, traced_np
from numlift.capture.pandas.library import Unimplemented, pandas
from numlift.capture.pandas.registry import member, only_defaults
from numlift.capture.pandas.sources import Selection, Slice, as_key, holds_numbers
from numlift.capture.pandas.tables import DataTable, from_real, series
from numlift.capture.plain import is_known, leaves, realised, to_value
from numlift.capture.tracer import constant

# By the identity of an Arrow array, which never changes.
_factorised: dict[int, Any] = {}


def factorise(array: Any) -> tuple[Any, Any]:
    """Each element's code, with -1 for a missing one, and the distinct elements."""
    pd = pandas()
    arrow = getattr(array, "_pa_array", None)
    if (found := _factorised.get(id(arrow))) is None:
        found = pd.factorize(array, sort=True)
        if arrow is not None:
            weakref.finalize(arrow, _factorised.pop, id(arrow), None).atexit = False
            _factorised[id(arrow)] = found
    return found  # type: ignore[no-any-return]


def _codes(array: Any) -> Any:
    return array.codes


_FIRST, _SECOND = operator.itemgetter(0), operator.itemgetter(1)


def coded(column: Any) -> tuple[Any, Any]:
    """A column's traced codes, and the real array that they index, whose last element is missing.

    The distinct elements are guarded, so data with other ones compiles anew.
    """
    column = columns.as_selection(column)
    source, pd = column.source, pandas()
    is_categorical = columns.is_categorical(column)
    if source.value.dtype == object and pd.api.types.infer_dtype(source.value) != "string":
        raise Unimplemented("of a column of objects other than text")
    if is_categorical:
        dtype, codes = columns.dtype_of(column), source.part(_codes).numbers()
        distinct = pd.Categorical.from_codes(np.arange(len(dtype.categories)), dtype=dtype)
    else:
        both = source.part(factorise)
        codes, distinct = both.part(_FIRST).numbers(), both.part(_SECOND).fixed()
    for selector in column.selectors:
        codes = _select(codes, selector)
    if holds_numbers(distinct) and distinct.dtype.kind in "biu":
        return codes, np.append(distinct, distinct[:1])  # None can be missing.
    positions = np.append(np.arange(len(distinct)), -1)
    return codes, pd.api.extensions.take(distinct, positions, allow_fill=True)


def _select(codes: Any, selector: Any) -> Any:
    if type(selector) is Slice or selector.dtype == bool:
        return codes[as_key(selector)]
    if is_known(selector) and (np.asarray(selector) >= 0).all():
        return codes[selector]
    return traced_np.where(selector < 0, -1, gather(codes, selector))[()].astype(codes.dtype)


def gather(table: Any, positions: Any) -> Any:
    """``table[positions]``, for positions that need no check. The position -1 gives any element."""
    table = constant(table.copy()) if type(table) is np.ndarray else table
    return traced_np.take(table, positions, axis=0, mode="clip")


def by_code(table: Any, codes: Any) -> Any:
    """``table[codes]``, whose last element is for the code -1."""
    return gather(traced_np.roll(table, 1), codes.astype(np.int64) + 1)


def as_series(array: Any) -> Any:
    return pandas().Series(array, dtype=object if array.dtype == object else None)


def elementwise(column: Any, function: Callable[[Any], Any]) -> Any:
    """The flags that pandas' ``function`` gives for a column, from each distinct value."""
    codes, distinct = coded(column)
    flags = function(as_series(distinct))
    if flags.dtype != bool:
        raise Unimplemented(f"with a result of {flags.dtype}")
    return by_code(flags.to_numpy(), codes)


def find(index: Any, keys: Any) -> Any:
    """The positions in a real index of a column's values, or of one value, with -1 if absent."""
    if not index.is_unique or index.nlevels > 1:
        raise Unimplemented("in repeated or nested labels")
    if isinstance(keys, Selection) and not columns.is_numeric(keys):
        codes, distinct = coded(keys)
        return by_code(index.get_indexer(as_series(distinct)), codes)
    keys, labels = traced_np.asarray(columns.numbers(keys)), np.asarray(index)
    if not {keys.dtype.kind, labels.dtype.kind} <= set("iuf") or index.hasnans or not len(index):
        raise Unimplemented(f"of {keys.dtype} among labels of {index.dtype}")
    order = np.argsort(labels)
    if keys.dtype.kind in "iu" and np.array_equal(labels, labels[0] + np.arange(len(labels))):
        near = np.clip(keys.astype(np.int64) - int(labels[0]), 0, len(labels) - 1)
    else:
        near = gather(order, traced_np.searchsorted(constant(labels[order]), keys))
    return traced_np.where(gather(labels, near) == keys, near, -1)[()]


def require_found(positions: Any) -> None:
    raise_if(to_value(positions < 0), KeyError, "a traced key is not among the labels")


def looked_up(values: Any, positions: Any) -> Any:
    """``values[positions]``, with NaN for -1."""
    is_missing = positions < 0
    if values.dtype.kind not in "fc":
        if not decide(np.any(is_missing), "a label that is not found"):
            return gather(values, positions)
        if values.dtype == bool:
            raise Unimplemented("that turns booleans into objects")
        values = values.astype(np.float64)
    return traced_np.where(is_missing, np.nan, gather(values, positions))


def table_of(mapping: dict[Any, Any]) -> DataTable:
    """The Series that pandas makes of a dict of numbers."""
    items = list(mapping.values())
    if not items or not all(isinstance(x, int | float | np.number | np.bool_) for x in items):
        raise Unimplemented("with a dict of other things than numbers")
    dtype = pandas().Series([x.__class__(1) for x in items]).dtype
    if dtype.kind == "O":
        raise Unimplemented("with a dict of booleans and numbers")
    index = pandas().Series(dict.fromkeys(realised(list(mapping)), 0)).index
    return series(traced_np.array(items, dtype), index)


@member("map", of="Series")
def _map(table: DataTable, mapping: Any, na_action: Any = None) -> DataTable:
    only_defaults(na_action=na_action is not None)
    if isinstance(mapping, np.ufunc):
        return table.map(mapping)
    mapping = table_of(mapping) if type(mapping) is dict else mapping
    if not (isinstance(mapping, DataTable) and mapping.is_series):
        raise Unimplemented("with a function")
    if decide(table.size == 0, "mapping no rows"):
        raise Unimplemented("of no rows")
    is_categorical = columns.is_categorical(table.column)
    if is_categorical and is_known(mapping.values) and is_known(table.column.selectors):
        raise Unimplemented("of a categorical column")  # pandas can tell the dtype.
    values = looked_up(mapping.values, find(mapping.index.fixed(), table.column))
    return table.with_columns([MappedCategories(values) if is_categorical else values])


@member("isin", of="Series")
def _isin(table: DataTable, values: Any) -> DataTable:
    values = values.fixed() if isinstance(values, Selection) else realised(values)
    if not is_known(values) or any(isinstance(x, DataTable) for x in leaves(values)):
        raise Unimplemented("with traced values")
    if not columns.is_numeric(table.column):
        return table.with_columns([elementwise(table.column, lambda real: real.isin(values))])
    array = table.values
    pandas().Series([0]).isin(values)  # Raises unless they are a collection.
    wanted = np.array(list(values))
    if wanted.dtype.kind not in "iuf" or array.dtype.kind not in "iuf" or wanted.ndim != 1:
        raise Unimplemented("with other values than numbers")
    found = traced_np.isin(array, wanted)
    return table.with_columns([found | columns.is_nan(array) if np.isnan(wanted).any() else found])


@dataclass(frozen=True, eq=False)
class Categories:
    """The contents of ``series.cat``."""

    table: DataTable


@member("cat", of="Series")
def _cat(table: DataTable) -> Categories:
    if not columns.is_categorical(table.column):
        columns.loaded(table.column)
        raise Unimplemented("of a column that is not categorical")
    return Categories(table)


@member("codes", of="CategoricalAccessor")
def _category_codes(accessor: Categories) -> DataTable:
    return series(coded(accessor.table.column)[0].copy(), accessor.table.index)


@member("categories", of="CategoricalAccessor")
def _categories(accessor: Categories) -> Selection:
    return Selection.of(columns.dtype_of(accessor.table.column).categories)


def as_numbers(column: Any, dtype: np.dtype[Any]) -> Any:
    """``astype`` of a column of any kind."""
    if isinstance(column, MappedCategories):
        return column.values
    if not columns.is_categorical(column) or dtype.kind != "f":
        return columns.numbers(column)
    codes, distinct = coded(column)
    return by_code(from_real(as_series(distinct).astype(dtype), None).values, codes)
