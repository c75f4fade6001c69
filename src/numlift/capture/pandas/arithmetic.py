"""Operators, ufuncs and matrix products, which pair their operands by label."""

from __future__ import annotations

import functools
import operator
from dataclasses import replace
from typing import Any

import numpy as np

from numlift.capture.arrays.ufuncs import BINARY, COMPARISONS, MIRRORED, UNARY
from numlift.capture.pandas import categories, columns, tables
from numlift.capture.pandas.alignment import (
    align_across,
    align_columns,
    align_rows,
    axis_number,
    have_equal_labels,
    joined,
    require_length,
)
from numlift.capture.pandas.columns import decide, is_nan, traced_np
from numlift.capture.pandas.library import Unimplemented, pandas
from numlift.capture.pandas.queries import is_constant
from numlift.capture.pandas.registry import member, only_defaults
from numlift.capture.pandas.sources import Selection, common_name, filled
from numlift.capture.pandas.tables import DataTable
from numlift.capture.plain import concrete, leaves
from numlift.capture.unions.masking import distribute

ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
LOGICAL = ("and", "or", "xor")
# pandas turns these ufuncs into its operators.
OPERATOR_OF = {np.divmod: "divmod"} | {
    ufunc: name
    for name, ufunc in (BINARY | COMPARISONS | UNARY).items()
    if name not in ("lshift", "rshift", "invert")
}


def is_number(x: Any) -> bool:
    return isinstance(x, int | float | complex | np.number | np.bool_)


def as_operand(x: Any) -> Any:
    """A number, an array of numbers or a ``DataTable``, from what pandas takes as one."""
    if isinstance(x, DataTable) or is_number(x):
        return x
    if isinstance(x, Selection):
        x = np.asarray(x.fixed())
    if type(x) in (list, tuple, range) and all(map(_is_numeric, leaves(list(x)))):
        x = traced_np.array(list(x))
    if not isinstance(x, np.ndarray) or x.dtype.kind not in "biufc":
        raise Unimplemented(f"with a {x.__class__.__name__}")
    return traced_np.asarray(x) if x.ndim else x[()]


def _is_numeric(x: Any) -> bool:
    return is_number(x) or (isinstance(x, np.ndarray) and x.dtype.kind in "biufc")


def one_like(x: Any) -> Any:
    """What takes the place of a number or an array beside a ``tables.sample``."""
    return np.ones(2, x.dtype) if np.ndim(x) else x.__class__(1)


def operate(name: str, *operands: Any) -> Any:
    """A Python operator, with a ``DataTable`` among its operands."""
    if name in UNARY:
        return _unary(name, *operands)
    left, right = operands
    if name == "matmul":
        return dot(left, right) if isinstance(left, DataTable) else _reflected_dot(right, left)
    if name == "divmod":
        return operate("floordiv", left, right), operate("mod", left, right)
    if name not in (*ARITHMETIC, *COMPARISONS, *LOGICAL):
        raise Unimplemented
    is_reflected = not isinstance(left, DataTable) or (
        left.is_series and isinstance(right, DataTable) and not right.is_series
    )
    table, other = (right, left) if is_reflected else (left, right)
    if name in COMPARISONS:
        name, is_reflected = MIRRORED[name] if is_reflected else name, False
        _require_identical_labels(table, other)
    return _binary(name, is_reflected, table, other)


def _unary(name: str, table: DataTable) -> DataTable:
    function = getattr(operator, name)
    function(tables.sample(table))
    return table.map(lambda x: ~x if name == "neg" and x.dtype == bool else _signed(function, x))


def _signed(function: Any, x: Any) -> Any:
    return x.copy() if function is operator.pos else function(x)


def _require_identical_labels(table: DataTable, other: Any) -> None:
    if not isinstance(other, DataTable):
        return
    if table.is_series != other.is_series:
        if not table.names.equals(other.index.fixed()):
            raise ValueError(
                "Operands are not aligned. Do `left, right = left.align(right, axis=1)` "
                "before operating."
            )
    elif table.is_series:
        if not have_equal_labels(table.index, other.index):
            raise ValueError("Can only compare identically-labeled Series objects")
    elif not (table.names.equals(other.names) and have_equal_labels(table.index, other.index)):
        raise ValueError(
            "Can only compare identically-labeled (both index and columns) DataFrame objects"
        )


def _binary(
    name: str,
    is_reflected: bool,
    table: DataTable,
    other: Any,
    axis: int = 1,
    fill: Any = None,
    is_method: bool = False,
) -> DataTable:
    is_of_numbers = is_number(other) and all(map(columns.is_numeric, table.columns))
    if name in COMPARISONS and not is_of_numbers and is_constant(label := concrete(other)):
        only_defaults(fill_value=fill is not None, other=type(label) is range)
        return table.with_columns(_compared(name, column, label) for column in table.columns)
    other = as_operand(other)
    if isinstance(other, DataTable) and table.is_series and not other.is_series:
        raise Unimplemented("of a Series with a DataFrame")
    if name in LOGICAL and isinstance(other, DataTable):
        return _aligned_logic(name, is_reflected, table, other)
    are_frames = isinstance(other, DataTable) and not other.is_series
    if are_frames and name in ARITHMETIC and fill is None and not table.names.equals(other.names):
        return _on_common_columns(name, is_reflected, table, other)
    if is_number(other) and name in ARITHMETIC:
        other = distribute(_as_pandas_takes, other)
    divides = name in ("floordiv", "mod") and not (is_method and _is_numpys(table, other, fill))
    table, others = paired(table, other, axis, is_strict=name in COMPARISONS)
    lefts = list(map(columns.numbers, table.columns))
    if fill is not None:
        both = [_fill(fill, a, b) for a, b in zip(lefts, others, strict=True)]
        lefts, others = [a for a, _ in both], [b for _, b in both]
    pairs = [(b, a) if is_reflected else (a, b) for a, b in zip(lefts, others, strict=True)]
    results = [_of_arrays(name, a, b) for a, b in pairs]
    if divides:
        results = _with_zero_divisors(name, pairs, results)
    return table.with_columns(results)


def _is_numpys(table: DataTable, other: Any, fill: Any) -> bool:
    """Whether pandas' method for these kinds of operands divides by zero as NumPy does."""
    pd = pandas()
    if isinstance(other, DataTable):
        zero = pd.Series([0]) if other.is_series else pd.DataFrame([0])
    else:
        zero = np.zeros((1,) * np.ndim(other), int)[()]
    one = pd.Series([1]) if table.is_series else pd.DataFrame([1])
    return bool(np.asarray(one.floordiv(zero, fill_value=None if fill is None else 0)).dtype == int)


def _as_pandas_takes(number: Any) -> Any:
    """Newer versions of pandas turn a NumPy scalar into a Python number."""
    if not isinstance(number, np.integer | np.floating):
        return number
    narrow = pandas().Series(np.ones(1, np.float32)) * np.float64(1)
    return number.item() if narrow.dtype == np.float32 else number


def _compared(name: str, column: Any, label: Any) -> Any:
    function = getattr(operator, name)
    if not columns.is_numeric(column):
        return categories.elementwise(column, lambda real: function(real, label))
    values = columns.numbers(column)
    if is_number(label):
        return function(values, label)
    answer = function(pandas().Series(np.ones(1, values.dtype)), label)
    return filled(values.shape[0], answer.iloc[0], tables.number_dtype(answer.dtype))


def paired(
    table: DataTable, other: Any, axis: int = 1, how: str = "outer", is_strict: bool = False
) -> tuple[DataTable, list[Any]]:
    """``table`` after alignment, and for each column the array or number that goes with it."""
    count = len(table.columns)
    if is_number(other):
        return table, [other] * count
    if not isinstance(other, DataTable):
        return table, _by_position(table, other, axis, is_strict)
    if other.is_series and not table.is_series and axis == 1:
        return align_across(table, other, how)
    table, other = align_rows(table, other, how)
    if table.is_series:
        return replace(table, header=common_name(table.header, other.header)), [other.values]
    if other.is_series:
        return table, [other.values] * count
    table, other = align_columns(table, other, how)
    return table, list(map(columns.numbers, other.columns))


def _by_position(table: DataTable, array: Any, axis: int, is_strict: bool) -> list[Any]:
    count = len(table.columns)
    if array.ndim > (1 if table.is_series else 2):
        raise Unimplemented(f"with an array of {array.ndim} axes")
    if table.is_series:
        if is_strict:
            require_length(array, table.size, "Lengths must match to compare: {} and {}")
        elif type(array.shape[0]) is not int or array.shape[0] != 1:
            require_length(array, table.size, "operands could not be broadcast: {} and {}")
        return [array]
    message = "Unable to coerce to Series, length must be {1}: given {0}"
    if array.ndim == 1 and axis == 0:
        require_length(array, table.size, message)
        return [array] * count
    if array.ndim == 1:
        require_length(array, count, message)
        return [array[position] for position in range(count)]
    rows, width = array.shape
    if type(rows) is int and rows == 1 and width == count:
        return [array[0, position] for position in range(count)]
    require_length(array, table.size, message)
    if width not in (1, count):
        raise ValueError(f"Unable to coerce to DataFrame, shape must be {count} columns wide")
    return [array[:, min(position, width - 1)] for position in range(count)]


def _fill(fill: Any, left: Any, right: Any) -> tuple[Any, Any]:
    """``fill`` in place of a missing value that meets one that is not missing."""
    if not is_number(fill):
        raise Unimplemented("with this `fill_value`")

    def filled_in(x: Any, where: Any) -> Any:
        is_float = x.dtype.kind in "fc"
        return traced_np.where(where, traced_np.asarray(fill, x.dtype), x) if is_float else x

    if not np.ndim(right):
        if isinstance(right, float | np.floating) and decide(right != right, "a missing operand"):
            raise Unimplemented("with `fill_value` and a missing number")
        return filled_in(left, is_nan(left)), right
    return filled_in(left, is_nan(left) & ~is_nan(right)), filled_in(
        right, is_nan(right) & ~is_nan(left)
    )


def _of_arrays(name: str, a: Any, b: Any) -> Any:
    function = getattr(operator, f"__{name}__")
    samples = (pandas().Series(one_like(x)) if np.ndim(x) else one_like(x) for x in (a, b))
    if name in LOGICAL and len({np.result_type(one_like(x)).kind == "b" for x in (a, b)}) > 1:
        raise Unimplemented("between booleans and numbers")
    tables.number_dtype(function(*samples).dtype)  # pandas refuses more than NumPy does.
    return function(a, b)


def _with_zero_divisors(name: str, pairs: list[Any], results: list[Any]) -> list[Any]:
    """Where NumPy gives 0 for an integer divided by zero, pandas gives infinity or NaN."""
    whole = [k for k, result in enumerate(results) if result.dtype.kind in "iu"]
    for k in whole:
        a, b = pairs[k]
        if name == "mod" and np.result_type(one_like(b)).kind == "b":
            continue
        is_zero = traced_np.broadcast_to(b == 0, results[k].shape)
        if decide(np.any(is_zero), "an integer division by zero"):
            if len(whole) > 1:  # Which other columns become floats depends on their memory.
                raise Unimplemented("of several integer columns by zero")
            special = np.nan if name == "mod" else traced_np.asarray(a, np.float64) * np.inf
            results[k] = traced_np.where(is_zero, special, results[k].astype(np.float64))
    return results


def _on_common_columns(
    name: str, is_reflected: bool, table: DataTable, other: DataTable
) -> DataTable:
    """Two frames with different columns. One that only one of them has is all NaN."""
    if not (table.names.is_unique and other.names.is_unique):
        raise Unimplemented("between frames with repeated columns")
    names = getattr(tables.sample(table), "radd" if is_reflected else "add")(tables.sample(other))
    table, other = align_rows(table, other)
    results = []
    for label in names.columns:
        if label not in table.names or label not in other.names:
            results.append(filled(table.size, np.nan))
            continue
        a, b = (each.series_at(each.names.get_loc(label)) for each in (table, other))
        results.append(_binary(name, is_reflected, a, replace(b, index=a.index)).column)
    return tables.frame(results, table.index, names.columns)


def _aligned_logic(name: str, is_reflected: bool, table: DataTable, other: DataTable) -> DataTable:
    """A label that only the right operand has gives False. One that it lacks counts as False."""
    is_like = table.is_series == other.is_series and have_equal_labels(table.index, other.index)
    if is_like and (table.is_series or table.names.equals(other.names)):
        table, others = paired(table, other)
        lefts = map(columns.numbers, table.columns)
        return table.with_columns(map(functools.partial(_of_arrays, name), lefts, others))
    if is_reflected or not all(x.is_series and x.values.dtype == bool for x in (table, other)):
        raise Unimplemented("between unequal labels")
    index, left, right = joined(table.index.fixed(), other.index.fixed())
    a, b = table.reindexed(index, left, False), other.reindexed(index, right, False)
    flags = _of_arrays(name, a.values, b.values) & (left >= 0)
    return tables.series(flags, index, common_name(table.header, other.header))


def _register_method(name: str, is_reflected: bool, *spellings: str) -> None:
    def of_series(
        table: DataTable, other: Any, level: Any = None, fill_value: Any = None, axis: Any = 0
    ) -> DataTable:
        only_defaults(level=level is not None)
        return _binary(name, is_reflected, table, other, axis_number(table, axis), fill_value, True)

    def of_frame(
        table: DataTable,
        other: Any,
        axis: Any = "columns",
        level: Any = None,
        fill_value: Any = None,
    ) -> DataTable:
        is_row = np.ndim(other) == 1 if not isinstance(other, DataTable) else other.is_series
        only_defaults(level=level is not None, fill_value=is_row and fill_value is not None)
        number = 1 if axis is None or not is_row else axis_number(table, axis)
        return _binary(name, is_reflected, table, other, number, fill_value, True)

    member(*spellings, of="Series")(of_series)
    member(*spellings, of="DataFrame")(of_frame)


for _name in (*ARITHMETIC, *COMPARISONS):
    _others = {"sub": ["subtract"], "mul": ["multiply"], "truediv": ["div", "divide"]}
    _register_method(_name, False, _name, *_others.get(_name, []))
for _name in ARITHMETIC:
    _register_method(_name, True, f"r{_name}", *["rdiv"] * (_name == "truediv"))


def apply_ufunc(ufunc: np.ufunc, *inputs: Any, **options: Any) -> Any:
    """``ufunc(*inputs)``, with a ``DataTable`` among them."""
    if ufunc in OPERATOR_OF and not options:
        with np.errstate(all="ignore"):
            return operate(OPERATOR_OF[ufunc], *inputs)
    out = options.pop("out", None)
    only_defaults(**{name: name != "dtype" for name in options})
    given = [x for x in inputs if isinstance(x, DataTable)]
    if len(given) > 2 or len({x.is_series for x in given}) != 1 or ufunc.signature:
        raise Unimplemented("with these operands")
    if len(given) == 2:
        given = list(_aligned_for_ufunc(*given))
    first, aligned = given[0], iter(given)
    if len(inputs) == 1 and ufunc.nout == 1 and out is None:
        return first.map(functools.partial(ufunc, **options))
    as_array = operator.attrgetter("values") if first.is_series else tables.matrix
    arrays = [
        as_array(next(aligned)) if isinstance(x, DataTable) else as_operand(x) for x in inputs
    ]
    if not first.is_series and out is None:  # So a Python number counts with its own dtype.
        arrays = list(map(traced_np.asarray, arrays))
    if out is not None:
        (out,) = out if type(out) is tuple else (out,)
        only_defaults(out=not isinstance(out, np.ndarray) or ufunc.nout > 1)
        results = ufunc(*arrays, out=out, **options)
    else:
        results = ufunc(*arrays, **options)
    labelled = [_like(first, x) for x in (results if ufunc.nout > 1 else [results])]
    return tuple(labelled) if ufunc.nout > 1 else labelled[0]


def along_series(ufunc: np.ufunc, method: str, table: DataTable) -> Any:
    """``ufunc.reduce`` or ``ufunc.accumulate``, which do not skip missing values."""
    if not table.is_series or decide(table.size == 0, "a reduction over nothing"):
        raise Unimplemented
    result = getattr(ufunc, method)(table.values)
    return result if method == "reduce" else table.with_columns([result])


def _aligned_for_ufunc(a: DataTable, b: DataTable) -> tuple[DataTable, DataTable]:
    if not have_equal_labels(a.index, b.index):
        # Versions of pandas differ in how they order the labels.
        left, right = (pandas().Series(0, x.index.fixed()) for x in (a, b))
        index = np.maximum(left, right).index
        a, b = align_rows(a, b)
        if not index.equals(a.index.fixed()):
            positions = a.index.fixed().get_indexer(index)
            a, b = a.reindexed(index, positions), b.reindexed(index, positions)
        a = replace(a, index=Selection.of(index))
    if a.is_series:
        return replace(a, header=common_name(a.header, b.header)), b
    return align_columns(a, b)


def _like(table: DataTable, values: Any) -> DataTable:
    if values.ndim != (1 if table.is_series else 2):
        raise Unimplemented("with a result of more axes")
    require_length(values, table.size)
    if table.is_series:
        return table.with_columns([values])
    require_length(values.T, len(table.columns), "Shape of passed values is {}, indices imply {}")
    return tables.from_matrix(values, table.index, table.names)


@member("dot")
def dot(table: DataTable, other: Any) -> Any:
    inner = table.index if table.is_series else Selection.of(table.names)
    left = table.values if table.is_series else tables.matrix(table)
    if not isinstance(other := as_operand(other), DataTable):
        if np.ndim(other) not in (1, 2):
            raise Unimplemented("with a number or a stack of matrices")
        result = traced_np.dot(left, other)
        if table.is_series:
            return result
        if other.ndim == 1:
            return tables.series(result, table.index)
        return tables.from_matrix(result, table.index, pandas().RangeIndex(other.shape[1]))
    if not have_equal_labels(inner, other.index):
        ours, theirs = inner.fixed(), other.index.fixed()
        common = ours.union(theirs)
        if len(common) > min(len(ours), len(theirs)):
            raise ValueError("matrices are not aligned")
        if not (ours.is_unique and theirs.is_unique):
            raise ValueError("cannot reindex on an axis with duplicate labels")
        other = other.reindexed(ours, theirs.get_indexer(ours))
    result = traced_np.dot(left, other.values if other.is_series else tables.matrix(other))
    if table.is_series:
        if other.is_series:
            return result
        is_named = (pandas().Series([0], name=0) @ pandas().DataFrame([0])).name == 0
        return tables.series(result, other.names, table.header if is_named else None)
    if other.is_series:
        return tables.series(result, table.index)
    return tables.from_matrix(result, table.index, other.names)


def _reflected_dot(table: DataTable, other: Any) -> Any:
    """``array @ table``."""
    if np.ndim(other := as_operand(other)) not in (1, 2):
        raise Unimplemented("with a number or a stack of matrices")
    if table.is_series:
        return traced_np.dot(other, table.values)
    result = traced_np.dot(other, tables.matrix(table))
    if other.ndim == 1:
        return tables.series(result, table.names)
    return tables.from_matrix(result, pandas().RangeIndex(other.shape[0]), table.names)
