"""pandas: a column counts as an array wherever pandas and NumPy would give the same answer."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numlift.capture import trees
from numlift.capture.context.guards import raise_if
from numlift.capture.plain import concrete, is_known, to_value
from numlift.capture.signals import refusal
from numlift.capture.state.exposure import require_frame
from numlift.capture.state.paths import Path, Same, Test
from numlift.capture.state.recording import Recording, active
from numlift.capture.tracer import ArrayTracer, Tracer
from numlift.errors import UnsupportedError
from numlift.ops.refusals import explain

_ADVICE = "Call .to_numpy() on the column to get NumPy's meaning, or do this step in pandas first"
_SAME_AS_NUMPY = {"shape", "size", "ndim", "dtype", "any", "all", "dot", "item", "tolist"}
_ELEMENTWISE = {"astype", "copy", "clip", "round"}
_SKIP_NAN = {"sum", "prod", "mean", "min", "max", "argmin", "argmax", "cumsum", "cumprod"}
_NUMPY_DELEGATES = {getattr(np, name) for name in (*_SKIP_NAN, "std", "var", "amin", "amax")}
_KEEP_INDEX = {np.cumsum, np.cumprod, np.clip, np.round, abs}
_IMPURE = {"insert", "pop", "update", "sample"}


class Column(NamedTuple):
    tracer: Tracer
    index_path: Path
    labels: Any
    selection: tuple[Any, ...] = ()  # The slices and masks that have been applied.


def is_frame(value: Any) -> bool:
    """Whether it is one of pandas' objects."""
    return type(value).__module__.partition(".")[0] == "pandas"


def note_column(state: Recording, tracer: Tracer, path: Path, series: Any) -> None:
    state.columns[id(tracer)] = Column(tracer, path.attribute("index"), series.index)


def pass_on(outer: Any, inner: Tracer) -> None:
    """A transform gives its function ``inner`` in place of ``outer``."""
    state = active.recording
    if state is not None and id(outer) in state.columns and inner.ndim:
        state.columns[id(inner)] = state.columns[id(outer)]._replace(tracer=inner)


def use(state: Recording, value: Any) -> Any:
    path = state.path_of(value)
    if path is None or not is_frame(value):
        return value
    if trees.is_pandas(value, "Series") and getattr(value.dtype, "char", "O") != "O":
        column = state.read(path.apply(trees.as_array), trees.as_array(value))
        if isinstance(column, ArrayTracer):
            note_column(state, column, path, value)
            return column
    require_frame(state, path, value)
    return value


# An object that outlives the call is asked the same question again at each call.


def _ask(state: Recording, owner: Any, question: Any) -> Any:
    answer, path = question(owner), state.path_of(owner)
    return answer if path is None else state.read(path.apply(question), answer)


def length(state: Recording, frame: Any) -> Any:
    return _ask(state, frame, len)


def is_method(state: Recording, function: Any) -> bool:
    owner = getattr(function, "__self__", None)
    return is_frame(owner) and state.path_of(owner) is not None


def call_method(state: Recording, method: Any, args: Any, kwargs: Any) -> Any:
    if method.__name__ in _IMPURE or kwargs.get("inplace") or not is_known((args, kwargs)):
        raise refusal(f"pandas' `{method.__name__}` cannot be captured here", _ADVICE)
    question = operator.methodcaller(method.__name__, *concrete(args), **concrete(kwargs))
    return _ask(state, method.__self__, question)


def get_attribute(state: Recording, owner: Any, name: str) -> Any:
    if not isinstance(owner, Tracer):
        path, value = state.path_of(owner), getattr(owner, name)
        is_bound = getattr(value, "__self__", None) is owner
        return value if path is None or is_bound else state.read(path.attribute(name), value)
    plain = _as_array(owner)
    if name in ("values", "iloc"):
        return plain
    if name == "to_numpy":
        return functools.partial(np.asarray, plain)
    if name in _SKIP_NAN:
        _refuse_nan(owner, name)
    elif name not in _SAME_AS_NUMPY | _ELEMENTWISE:
        raise refusal(f"`.{name}` of a pandas column is not NumPy's `.{name}`", _ADVICE)
    if name in _ELEMENTWISE or name.startswith("cum"):
        return lambda *args, **kwargs: inherit(
            state, getattr(plain, name)(*args, **kwargs), [owner]
        )
    return getattr(plain, name)


def get_item(state: Recording, owner: Any, key: Any) -> Any:
    if not isinstance(owner, Tracer) and is_known(key):
        path, key = state.path_of(owner), concrete(key)
        if path is not None and type(key) in (str, int):
            return state.read(path.item(key), owner[key])
        return _ask(state, owner, operator.itemgetter(key))
    column = state.columns.get(id(use(state, owner)))
    if column is None:
        raise refusal("a pandas object is indexed with a traced value", _ADVICE)
    key = use(state, key)
    if isinstance(key, slice) or getattr(key, "dtype", None) == np.bool_:
        inherit(state, None, [column.tracer, key])
        mark = key if isinstance(key, slice) and is_known(key) else Same(key)
        result = column.tracer[key]
        state.columns[id(result)] = column._replace(
            tracer=result, selection=(*column.selection, mark)
        )
        return result
    is_default = not column.selection and _counts_from_zero(column.labels)
    if not is_default or np.ndim(key):
        raise refusal("pandas would look this up by label, not by position", _ADVICE)
    state.require(column.index_path.apply(_counts_from_zero), Test.IS, True)
    raise_if(to_value(key) < 0, KeyError, "a pandas column has no negative label")
    return column.tracer[key]


def _as_array(column: Any) -> Any:
    return column[...]  # A view, which is a new tracer.


def _counts_from_zero(labels: Any) -> bool:
    return np.array_equal(labels, np.arange(len(labels)))


def _refuse_nan(column: Any, name: str) -> None:
    if column.dtype.kind in "fc":
        message = explain(f"pandas' `{name}` would skip the NaN in this column", _ADVICE)
        raise_if(np.isnan(column.read()), UnsupportedError, message)


def after_call(state: Recording, function: Any, args: Sequence[Any], result: Any) -> Any:
    """What pandas does differently when a NumPy function is given its columns."""
    if not any(id(arg) in state.columns for arg in args):
        return result
    if function in _NUMPY_DELEGATES:
        _refuse_nan(args[0], function.__name__)
    if isinstance(function, np.ufunc) or function in _KEEP_INDEX:
        return inherit(state, result, args)
    return _as_array(result) if id(result) in state.columns else result


def inherit(state: Recording, result: Any, operands: Sequence[Any]) -> Any:
    """An elementwise result of columns is a column, if pandas would not have realigned them."""
    columns = [state.columns[id(each)] for each in operands if id(each) in state.columns]
    for column in columns[1:]:
        first = columns[0]
        if column.selection != first.selection or not column.labels.equals(first.labels):
            raise refusal("pandas would align these columns, whose indexes differ", _ADVICE)
        state.relate(column.index_path, Test.SAME_LABELS, first.index_path)
    if columns and isinstance(result, ArrayTracer) and result.ndim == 1:
        state.columns[id(result)] = columns[0]._replace(tracer=result)
    return result
