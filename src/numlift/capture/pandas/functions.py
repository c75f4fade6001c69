"""Calls of pandas' own functions, and of NumPy's, SciPy's and Python's with pandas objects."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from numlift.capture.callees.dispatch import handles
from numlift.capture.context.guards import raise_if
from numlift.capture.fallback import is_library
from numlift.capture.pandas import columns, methods, protocols, queries
from numlift.capture.pandas.library import (
    Unimplemented,
    holds_pandas,
    is_data,
    is_from_pandas,
    is_proxy,
    pandas,
    value_classes,
)
from numlift.capture.pandas.proxies import apply, kind_of, seen
from numlift.capture.pandas.registry import MEMBERS, only_defaults
from numlift.capture.pandas.sources import recording
from numlift.capture.pandas.structure import pin
from numlift.capture.pandas.tables import DataTable, sample
from numlift.capture.plain import leaves, mapped, to_value
from numlift.capture.rules import NOT_MINE
from numlift.capture.signals import refusal
from numlift.capture.state import containers, draws
from numlift.capture.state.recording import CONTAINERS
from numlift.ops.refusals import name_of

# pandas' functions and classes that only compute. Its others read files or change options.
_PURE = """
    Series DataFrame Index RangeIndex MultiIndex CategoricalIndex DatetimeIndex IntervalIndex
    PeriodIndex TimedeltaIndex Categorical Interval Period Timedelta Timestamp DateOffset Grouper
    NamedAgg array bdate_range concat crosstab cut date_range factorize from_dummies get_dummies
    infer_freq interval_range isna isnull melt merge merge_asof merge_ordered notna notnull
    period_range pivot pivot_table qcut timedelta_range to_datetime to_numeric to_timedelta unique
    wide_to_long
"""
_CLOCKS = ("now", "today", "utcnow")

# These begin by converting their arguments to arrays, so labels mean nothing to them.
CONVERTING = """
    allclose append argpartition argwhere array array_equal array_equiv asanyarray asarray
    asarray_chkfinite ascontiguousarray asfortranarray atleast_1d atleast_2d atleast_3d average
    bincount broadcast_arrays broadcast_to convolve copy corrcoef correlate count_nonzero cov cross
    cumulative_prod cumulative_sum delete diag diagflat diagonal diff digitize dot ediff1d einsum
    empty_like expand_dims extract flatnonzero fliplr flipud full full_like gradient histogram
    histogram2d histogram_bin_edges inner insert interp intersect1d isclose iscomplexobj isin
    isrealobj kron median meshgrid nan_to_num nanargmax nanargmin nancumprod nancumsum nanmax
    nanmean nanmedian nanmin nanpercentile nanprod nanquantile nanstd nansum nanvar nonzero
    ones_like outer pad partition percentile piecewise polyfit polyval quantile ravel require resize
    roll searchsorted select setdiff1d sinc sort tensordot tile trace trapezoid tril triu union1d
    unique unwrap vander vdot where zeros_like linalg.cholesky linalg.cond linalg.det linalg.eig
    linalg.eigh linalg.eigvals linalg.eigvalsh linalg.inv linalg.lstsq linalg.matrix_power
    linalg.matrix_rank linalg.norm linalg.pinv linalg.qr linalg.slogdet linalg.solve linalg.svd
    linalg.svdvals fft.fft fft.fft2 fft.ifft fft.ifft2 fft.irfft fft.rfft
"""
# These do so to the items of their first argument.
_JOINING = "block column_stack concatenate dstack hstack lexsort stack vstack linalg.multi_dot"
_CONVERTING_SPECIAL = "comb factorial log_softmax logsumexp multigammaln perm polygamma softmax"
# These treat only their first argument as other than an array.
_BY_FIRST = "copyto put putmask place fill_diagonal take take_along_axis repeat compress"
# These call the method of their first argument that has their name, or the one given here.
_DELEGATING = "sum prod mean min max any all std var cumsum cumprod argmin argmax"
_METHOD_FOR = {"amin": "min", "amax": "max", "around": "round"}
_OTHER_METHODS = "clip round take squeeze transpose"
_ATTRIBUTES = (np.shape, np.ndim, np.size)
# These hand their arguments on, or use them through their protocols.
_PASSING = ("builtins", "itertools", "functools", "_functools", "operator", "_operator", "copy")
_ON_LABELS = (dict.get, dict.__getitem__, list.index, tuple.index, len, int, float, str, bool)


def as_arrays(value: Any) -> Any:
    """``value`` with ``np.asarray`` of each pandas object in it."""
    if not holds_pandas(value):
        return value
    return mapped(lambda x: protocols.to_array(x) if is_proxy(x) else x, _read(value))


def _read(value: Any) -> Any:
    value = containers.use(recording(), value)
    if type(value) is dict:
        return {key: _read(item) for key, item in value.items()}
    return type(value)(map(_read, value)) if type(value) in (list, tuple) else seen(value)


def call(function: Any, args: Any, kwargs: Any, again: Callable[..., Any]) -> Any:
    """The result of a call that involves pandas, or ``NOT_MINE``.

    ``again`` makes the same call in the usual way, once arrays have replaced pandas' objects.
    """
    owner = getattr(function, "__self__", None)
    if is_proxy(owner) or is_data(owner):
        return getattr(seen(owner), function.__name__)(*args, **kwargs)
    if is_from_pandas(function) or is_from_pandas(type(owner)):
        return _call_pandas(function, owner, args, kwargs)
    if any(map(protocols.is_label, args)) and any(function is each for each in _ON_LABELS):
        return protocols.on_labels(functools.partial(again, **kwargs), *args)
    cls = getattr(function, "__objclass__", type(owner))
    if issubclass(cls, CONTAINERS) or not holds_pandas((args, kwargs)):
        return NOT_MINE
    module = getattr(function, "__module__", None) or ""
    if module in _PASSING and function is not print:
        return _call_builtin(function, args, kwargs, again)
    args, kwargs = _read((args, kwargs))
    if isinstance(function, np.ufunc):
        return protocols.call_ufunc(function, args, kwargs)
    if isinstance(owner, np.ufunc):
        if function.__name__ == "at" and not is_proxy(args[0]):
            return again(*as_arrays(args))
        return protocols.call_ufunc(owner, args, kwargs, function.__name__)
    is_draw = draws.is_generator(owner) and not module.startswith("random")
    if cls is np.ndarray or is_draw or isinstance(function, np.vectorize):
        return again(*as_arrays(args), **as_arrays(kwargs))
    if handles(function) or is_library(function):
        return call_numpy(function, args, kwargs, again)
    for leaf in leaves((args, kwargs)):  # The call may be repeated with real objects.
        pin(leaf)
    return NOT_MINE


def _call_pandas(function: Any, owner: Any, args: Any, kwargs: Any) -> Any:
    pd, name = pandas(), getattr(function, "__name__", "")
    if args and is_proxy(first := seen(args[0])) and getattr(first._class, name, None) is function:
        return getattr(first, name)(*args[1:], **kwargs)
    cls = owner if isinstance(owner, type) else function if owner is None else type(owner)
    is_listed = any(cls is getattr(pd, each, None) for each in _PURE.split())
    is_value = isinstance(cls, type) and issubclass(cls, value_classes())
    is_test = getattr(pd.api.types, name, None) is function
    if not (is_listed or is_value or is_test):
        return NOT_MINE
    what = f"pandas' `{getattr(function, '__qualname__', name)}`"
    words = [x for x in leaves((args, kwargs)) if type(x) is str and x.lower() in _CLOCKS]
    is_timed = is_value or "date" in name.lower() or "period" in name.lower()
    if name in _CLOCKS or (words and is_timed):
        raise refusal(f"{what} reads the clock", "Call it outside, and pass in what it gives")
    traced = MEMBERS.get(("pandas", name)) if owner is None else None
    if is_test and name.endswith("_dtype"):
        traced = functools.partial(_test_dtype, function)
    return apply(what, function, traced, *args, **kwargs)


def _test_dtype(function: Any, value: Any) -> Any:
    only_defaults(value=not (isinstance(value, DataTable) and value.is_series))
    return function(sample(value))


def _call_builtin(function: Any, args: Any, kwargs: Any, again: Callable[..., Any]) -> Any:
    """Some can stay loops or reductions over a Series of numbers, whose items are Python's."""

    def is_numeric(x: Any) -> bool:
        table = x._held.content if is_proxy(x) else None
        return isinstance(table, DataTable) and table.is_series and columns.is_numeric(table.column)

    if function in (zip, enumerate) and any(map(is_numeric, args)):
        return again(*(iter(x) if is_numeric(x) else x for x in args), **kwargs)
    if function not in (sum, min, max, any, all) or kwargs or not args or not is_numeric(args[0]):
        return NOT_MINE
    values = methods.python_numbers(args[0]._held.content)
    if function is not sum:
        result = again(values) if len(args) == 1 else NOT_MINE
        return result.item() if isinstance(result, np.generic) else result
    if values.dtype.kind == "i":
        is_huge = abs(np.sum(values.astype(np.float64))) >= 2.0**63
        raise_if(to_value(is_huge), OverflowError, "a Python int does not fit 64 bits")
    return functools.reduce(operator.add, args[1:], np.sum(values).item())


@functools.cache
def _named(names: str) -> frozenset[Any]:
    return frozenset(operator.attrgetter(name)(np) for name in names.split())


def call_numpy(function: Any, args: Any, kwargs: Any, again: Callable[..., Any]) -> Any:
    name, what = getattr(function, "__name__", ""), f"{name_of(function)} of a pandas object"
    first: Any = args[0] if args and is_proxy(args[0]) else None
    is_table = first is not None and isinstance(first._held.content, DataTable)
    module = getattr(function, "__module__", None) or ""
    if is_table and function in _ATTRIBUTES and len(args) == 1:
        return getattr(first, name)
    if is_table and function in _named(" ".join((_DELEGATING, _OTHER_METHODS, *_METHOD_FOR))):
        method = MEMBERS.get((kind_of(first), name := _METHOD_FOR.get(name, name)))
        traced = method and functools.partial(_delegate, name, method)
        return apply(what, _without_out(function, kwargs), traced, *args, **kwargs)
    if function is np.ptp and len(args) == 1 and not kwargs:
        return np.maximum.reduce(first) - np.minimum.reduce(first)
    if function in (np.asarray, np.array) and first is not None:
        dtype = args[1] if len(args) > 1 else kwargs.get("dtype")
        return again(protocols.to_array(first, dtype), *args[1:], **kwargs)
    is_special = module.startswith("scipy.special")
    converts = function in _named(CONVERTING) or (
        is_special and name in _CONVERTING_SPECIAL.split()
    )
    is_scipy = not (is_special or module.startswith("numpy"))
    if converts or is_scipy or (function in _named(f"{_BY_FIRST} {_JOINING}") and first is None):
        return again(*as_arrays(args), **as_arrays(kwargs))
    if is_special and name == "softplus" and not kwargs:
        return protocols.call_ufunc(np.logaddexp, (0, *args), {})
    is_pure = is_special or (queries.is_constant(function) and function not in _named(_WRITING))
    return apply(
        what, _without_out(function, kwargs) if is_pure else _unavailable, None, *args, **kwargs
    )


_WRITING = "copyto put putmask place fill_diagonal put_along_axis"


def _without_out(function: Any, kwargs: Any) -> Any:
    return function if kwargs.get("out") is None else _unavailable


def _unavailable(*args: Any, **kwargs: Any) -> None:
    raise Unimplemented


def _delegate(name: str, method: Any, table: DataTable, /, *args: Any, **kwargs: Any) -> Any:
    """NumPy's call of a method, with NumPy's defaults."""
    if name in _DELEGATING.split():
        only_defaults(
            **{"dtype": len(args) > 1} | {key: key not in ("axis", "ddof") for key in kwargs}
        )
        kwargs = {"axis": args[0] if args else None, **kwargs}
        args, kwargs = (), {"ddof": 0, **kwargs} if name in ("std", "var") else kwargs
    elif name == "clip":
        bounds = {"a_min": "lower", "min": "lower", "a_max": "upper", "max": "upper"}
        kwargs = {bounds.get(key, key): value for key, value in kwargs.items()}
    elif name == "take":
        only_defaults(axis=not table.is_series)
    with np.errstate(all="ignore"):
        return method(table, *args, **kwargs)
