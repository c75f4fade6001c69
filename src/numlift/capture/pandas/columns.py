"""A column: a traced array that is never written to, or a ``Selection`` that is not yet loaded."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from numlift.capture import trees
from numlift.capture.callees.dispatch import call_numpy
from numlift.capture.context.guards import can_specialise, raise_if, specialise
from numlift.capture.memory.buffers import ArrayBuffer
from numlift.capture.pandas.library import Unimplemented, pandas
from numlift.capture.pandas.sources import (
    DataSource,
    Selection,
    as_key,
    filled,
    fixed_elements,
    holds_numbers,
    recording,
    require_same,
)
from numlift.capture.plain import concrete, to_value
from numlift.capture.state.paths import Test
from numlift.capture.tracer import Tracer, constant
from numlift.errors import UnsupportedError
from numlift.ops.refusals import explain

# The memory that a caller's pandas object, or an array of the function's own, also uses.
borrowed: weakref.WeakSet[ArrayBuffer] = weakref.WeakSet()


@dataclass(frozen=True, eq=False)
class MappedCategories:
    """A categorical column mapped to numbers. pandas keeps it categorical if they are distinct."""

    values: Any


class _NumPy:
    """NumPy's functions as captured code calls them, so that shapes and lists may hold tracers."""

    def __getattr__(self, name: str) -> Any:
        return lambda *args, **options: call_numpy(getattr(np, name), args, options)


traced_np = _NumPy()


def decide(flag: Any, what: str) -> bool:
    """A test that a result's dtype depends on. Where no guard can hold it, it must be false."""
    if not isinstance(flag := concrete(flag), Tracer):
        return bool(flag)
    if can_specialise(value := to_value(flag)):
        return bool(specialise(value, what))
    why = f"{what} changes the dtype of a pandas column, inside a compiled loop or a vmap"
    raise_if(value, UnsupportedError, explain(why, "Convert the column with .astype(float) first"))
    return False


def _dtype_name(array: Any) -> str:
    return "number" if holds_numbers(array) else str(array.dtype)


def is_numeric(column: Any) -> bool:
    """Whether it holds one of NumPy's number types."""
    if not isinstance(column, Selection):
        return not isinstance(column, MappedCategories)
    source = column.source
    if holds_numbers(source.value):
        source.numbers()  # Its guards cover the dtype.
        return True
    if source.path is not None:
        recording().require(source.path.apply(_dtype_name), Test.EQUALS, _dtype_name(source.value))
    return False


def numbers(column: Any) -> Any:
    """The column's array."""
    if isinstance(column, MappedCategories):
        raise Unimplemented("of what `map` made of a categorical column, before .astype(float),")
    if not isinstance(column, Selection):
        return constant(column) if type(column) is np.ndarray else column
    if not is_numeric(column):
        raise Unimplemented(f"of a column of {column.source.value.dtype}")
    whole = column.source.numbers()
    if column.source.path is not None:
        borrowed.add(whole.buffer)
    return _from(column.applied_to(whole), column)


def _from(array: Any, selection: Selection | None) -> Any:
    """Note that an array has the elements of a selection."""
    if selection is not None and isinstance(array, Tracer):
        vars(array)["pandas_selection"] = selection
    return array


def as_selection(column: Any) -> Selection:
    """The column as pandas can fetch it at each call or, failing that, behind a guard."""
    if isinstance(column, Selection):
        return column
    found: Selection | None = vars(values := numbers(column)).get("pandas_selection")
    return found or of_constant(fixed_elements(values))


def loaded(column: Any) -> Any:
    """The column as an array if it holds numbers, and otherwise as it is."""
    return numbers(column) if is_numeric(column) else column


def dtype_of(column: Any) -> Any:
    if is_numeric(column) or isinstance(column, MappedCategories):
        return numbers(column).dtype
    source = column.source
    if source.path is not None:
        require_same(source.path.attribute("dtype"), source.value.dtype)
    return source.value.dtype


def is_categorical(column: Any) -> bool:
    is_other = isinstance(column, Selection) and not is_numeric(column)
    return is_other and isinstance(column.source.value.dtype, pandas().CategoricalDtype)


def select(column: Any, selector: Any) -> Any:
    if isinstance(column, Selection):
        return column.select(selector)
    if isinstance(column, MappedCategories):
        return MappedCategories(select(column.values, selector))
    found = vars(values := numbers(column)).get("pandas_selection")
    return _from(values[as_key(selector)], found and found.select(selector))


def reindexed(column: Any, positions: Any, fill: Any = np.nan) -> Any:
    """The elements at constant ``positions``, with ``fill`` wherever one is -1."""
    if positions is None:
        return column
    if not (is_missing := positions < 0).any():
        return select(column, positions)
    if isinstance(column, Selection) and not is_numeric(column) and fill is np.nan:
        return column.select(positions)
    values = numbers(column)
    sample = pandas().Series(np.ones(1, values.dtype))
    sample_value = concrete(fill)
    if isinstance(sample_value, Tracer) and values.dtype != np.float64:
        raise Unimplemented("with a traced fill value")
    dtype = sample.reindex(
        [1], fill_value=1.0 if isinstance(sample_value, Tracer) else sample_value
    ).dtype
    if not isinstance(dtype, np.dtype) or dtype.kind not in "biufc":
        raise Unimplemented(f"that turns a column of {values.dtype} into one of objects")
    if is_missing.all():
        return filled(len(positions), fill, dtype)
    taken = values[np.maximum(positions, 0)].astype(dtype)
    return traced_np.where(is_missing, traced_np.asarray(fill, dtype), taken)


def copied(column: Any) -> Any:
    """A column that shares memory with no other."""
    if not is_numeric(column):
        return column
    return _from((values := numbers(column)).copy(), vars(values).get("pandas_selection"))


def is_nan(values: Any) -> Any:
    """Where an array of numbers has missing values."""
    return values != values if values.dtype.kind in "fc" else traced_np.zeros(values.shape, bool)


def of_constant(array: Any) -> Selection:
    return Selection(DataSource(array.copy()))


trees.register_container(
    MappedCategories, lambda x: ((x.values,), None), lambda _, parts: MappedCategories(*parts)
)
