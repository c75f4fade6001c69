"""The proxies that captured code holds in place of pandas' objects.

An operation on one uses its traced form from the registry if it has one. Otherwise it becomes a
query that pandas answers at each call, or it is refused.
"""

from __future__ import annotations

import functools
import traceback
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np

from numlift.capture import texts, trees
from numlift.capture.context.scope import active_scope, current_scope
from numlift.capture.pandas import columns, labels, memory, queries, tables
from numlift.capture.pandas.categories import Categories
from numlift.capture.pandas.grouping import GroupBy
from numlift.capture.pandas.labels import Label
from numlift.capture.pandas.library import (
    Unimplemented,
    copies_on_write,
    is_data,
    is_from_pandas,
    is_proxy,
    pandas,
    value_classes,
)
from numlift.capture.pandas.queries import Curried, LazyOperand, Origin, Root, on_copy
from numlift.capture.pandas.sources import (
    DataSource,
    Selection,
    fixed_elements,
    read,
    recording,
    require_same,
)
from numlift.capture.pandas.tables import DataTable
from numlift.capture.pandas.windows import Rolling
from numlift.capture.plain import adopt, concrete, mapped, realised
from numlift.capture.signals import refusal
from numlift.capture.state import containers
from numlift.capture.state.paths import Path, Test
from numlift.capture.state.recording import Recording
from numlift.capture.tracer import NumberTracer, Tracer, constant
from numlift.errors import NumliftError

REMEDY = "Do that step in pandas beforehand, or call .to_numpy() and write it in NumPy"
# The captures that have read an object with `attrs`, which pandas would pass on to some results.
with_attrs: weakref.WeakSet[Recording] = weakref.WeakSet()


@dataclass(frozen=True, eq=False)
class Held:
    """The mutable state of a proxy, in one object so that a loop or a branch can carry it.

    Without ``content``, every operation on the object is a query.
    """

    content: Any
    origin: Origin | None = None


trees.register_container(Held, lambda x: ((x.content,), None), lambda _, parts: Held(*parts))


class PandasProxy(trees.Labelled):
    """A traced pandas object, which reports the real class. ``protocols`` adds its methods."""

    # Loops and branches undo changes to the attributes of all but capture's own classes.
    __module__ = "pandas"

    _class: type
    _held: Held
    _birth: Any

    def __init__(self, cls: type, held: Held) -> None:
        vars(self).update(_class=cls, _held=held, _birth=active_scope())

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._class


def kind_of(proxy: PandasProxy) -> str:
    """The name under which the registry has the members of its class."""
    return "Index" if isinstance(proxy._held.content, Selection) else proxy._class.__name__


def wrap(content: Any, origin: Origin | None = None) -> Any:
    """The proxy for some contents, or for each in a tuple. Anything else stays as it is."""
    if type(content) is tuple:
        return tuple(map(wrap, content))
    if isinstance(content, NumberTracer) and origin is not None:
        vars(content).setdefault(_ORIGIN, origin)
    cls = _class_for(content)
    return content if cls is None else PandasProxy(cls, Held(_settled(content), origin))


_ORIGIN = "pandas_origin"  # Of a number such as a column's mean, which later steps may use.


def _class_for(content: Any) -> Any:
    pd = pandas()
    if isinstance(content, DataTable):
        return pd.Series if content.is_series else pd.DataFrame
    if isinstance(content, Selection):
        cls = content.source.part(type).fixed()
        return pd.Index if cls is pd.RangeIndex and content.selectors else cls
    if isinstance(content, GroupBy):
        is_series = content.table is not None and content.table.is_series
        return pd.api.typing.SeriesGroupBy if is_series else pd.api.typing.DataFrameGroupBy
    if isinstance(content, Rolling):
        return pd.api.typing.Rolling
    if isinstance(content, Categories):
        return pd.Series.cat
    return labels.class_of(content) if isinstance(content, Label) else None


def _settled(content: Any) -> Any:
    """Give constant columns their buffers now, since those tell which objects share memory."""
    if not isinstance(content, DataTable) or not isinstance(content.columns, tuple):
        return content

    def settled(column: Any) -> Any:
        is_constant = isinstance(column, Selection) and column.source.path is None
        if is_constant and not copies_on_write():
            return columns.loaded(column)
        return constant(column) if type(column) is np.ndarray else column

    return content.with_columns(map(settled, content.columns))


def proxy_for(value: Any, path: Path | None) -> PandasProxy:
    """For the real object at ``path``, or with no path for a constant."""
    pd, cls = pandas(), type(value)
    if not is_from_pandas(cls):
        raise refusal(
            f"{cls.__module__}.{cls.__name__} may give its operations another meaning than pandas",
            "Convert it with pd.Series or pd.DataFrame first",
        )
    if path is not None:
        recording().require(path.apply(type), Test.IS, cls)
    content: Any = None
    if cls in (pd.Series, pd.DataFrame):
        content = _settled(tables.from_real(value, path))
        if DataSource(value, path).part(_has_attrs).fixed():
            with_attrs.add(recording())
    elif isinstance(value, pd.Index):
        content = Selection(DataSource(value, path))
    return PandasProxy(cls, Held(content, Root(value, path)))


def _has_attrs(real: Any) -> bool:
    return bool(real.attrs)


def read_external(state: Recording, path: Path, value: Any) -> Any:
    """What the code sees of a pandas object that outlives the call, or None for an unknown kind."""
    if issubclass(type(value), value_classes()):
        require_same(path, value)
        return value
    if not is_data(value):
        return None
    state.locate(value, path)
    state.locate(proxy := proxy_for(value, path), path, value)
    state.replace_by(value, proxy)
    return proxy


def seen(value: Any) -> Any:
    """The proxy for a real pandas object, such as one that compiled code has returned."""
    if not is_data(value):
        return value
    state = recording()
    if state.proxy(value) is value:
        state.replace_by(value, proxy_for(value, None))
    return state.proxy(value)


def apply(
    what: str,
    plain: Callable[..., Any],
    traced: Callable[..., Any] | None,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """An operation that pandas does as ``plain``, and whose traced form, if any, is ``traced``."""
    args, kwargs = _prepared(args, kwargs)
    content, origin = _attempt(what, plain, traced, args, kwargs)
    return _answer(origin) if content is _ASKED else wrap(content, origin)


def change(
    what: str,
    plain: Callable[..., Any],
    traced: Callable[..., Any] | None,
    owner: PandasProxy,
    /,
    *args: Any,
    is_in_place: bool = True,
    **kwargs: Any,
) -> None:
    """Like ``apply``, for an operation that changes ``owner``. ``traced`` gives new contents."""
    before = owner._held.content
    if recording().path_of(owner) is not None:
        raise refusal(
            f"{what} changes a pandas object that outlives the call",
            "Change a .copy() of it, and return that",
        )
    if not isinstance(before, DataTable):
        raise refusal(f"{what} cannot be captured", REMEDY)
    if owner._birth is None or owner._birth.trace is not current_scope().trace:
        why = f"{what} changes a pandas object that was made outside this derivative or vmap"
        raise refusal(why, "Change a .copy() of it")
    args, kwargs = _prepared((owner, *args), kwargs)
    after, origin = _attempt(what, Curried(on_copy, plain), traced, args, kwargs)
    if after is _ASKED:
        held = _answer(origin)._held
        after, origin = held.content, held.origin
    if is_in_place:
        after = memory.after_write(before, after, owner._birth)
    vars(owner)["_held"] = Held(_settled(after), origin)


_ASKED: Any = object()


def _prepared(args: Any, kwargs: Any) -> Any:
    state = recording()
    texts.check_unread(*args, *kwargs.values())
    kwargs = {name: containers.use(state, value) for name, value in kwargs.items()}
    return mapped(seen, (tuple(containers.use(state, value) for value in args), kwargs))


def contents(value: Any) -> Any:
    """``value`` with each proxy replaced by its contents."""

    def content(x: Any) -> Any:
        if is_proxy(x) and x._held.content is None:
            return _as_array(x)
        return x._held.content if is_proxy(x) else x

    return mapped(content, value)


def _as_array(opaque: PandasProxy) -> Any:
    """An extension array, such as the ``values`` of a column of text, as a constant."""
    if not issubclass(opaque._class, pandas().api.extensions.ExtensionArray):
        raise Unimplemented(f"with a {opaque._class.__name__}")
    assert opaque._held.origin is not None
    root = queries.ask(opaque._held.origin)
    return DataSource(root.value, root.path).fixed()


def _attempt(what: str, plain: Any, traced: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """The contents of the result and its origin, or ``_ASKED`` and pandas' answer."""
    detail = ""
    if traced is not None:
        try:
            traced_args, traced_kwargs = contents((args, kwargs))
            return traced(*traced_args, **traced_kwargs), _origin(plain, args, kwargs)
        except Unimplemented as lack:
            detail = f" {lack}" if lack.args else ""
        except (TypeError, AttributeError) as error:
            if isinstance(error, NumliftError) or _is_raised_by_pandas(error):
                raise
            detail = " with these arguments"
    try:
        args, kwargs = _operand((args, kwargs), is_needed=True)
        return _ASKED, queries.ask(queries.QueryStep(plain, args, kwargs, 1))
    except Unimplemented as lack:
        detail = detail or (f" {lack}" if lack.args else "")
    raise refusal(f"{what}{detail} is not compiled for traced values", REMEDY)


def _is_raised_by_pandas(error: Exception) -> bool:
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(frame.f_globals.get("__name__", "").startswith("pandas.") for frame in frames)


def _origin(plain: Any, args: Any, kwargs: Any) -> Origin | None:
    try:
        return queries.step(plain, *_operand((args, kwargs)))
    except Unimplemented:
        return None


def _operand(x: Any, is_needed: bool = False) -> Any:
    """What takes the place of ``x`` in an origin. Lists and arrays are copied."""
    part = functools.partial(_operand, is_needed=is_needed)
    cls = type(x)
    if cls in (tuple, list, set):
        return cls(map(part, x))
    if cls is dict:
        return {key: part(item) for key, item in x.items()}
    if cls is slice:
        return slice(*part((x.start, x.stop, x.step)))
    if cls is PandasProxy:
        return _origin_of(x._held, is_needed)
    if isinstance(x, Tracer) and _ORIGIN in vars(x) and x.known() is None:
        return vars(x)[_ORIGIN]
    x = realised(x) if is_needed else concrete(x)
    if isinstance(x, Tracer):
        if x.traced_type.shape or x.traced_type.dtype.kind not in "biu":
            raise Unimplemented
        return LazyOperand(functools.partial(fixed_elements, x))
    if type(x) is np.ndarray:
        return x.copy()
    if queries.is_constant(x):
        return x
    if cls is FunctionType and is_needed:
        return queries.repeatable(x, lambda parts: part(mapped(seen, parts)))
    raise Unimplemented(f"with a {cls.__name__}")


def _origin_of(held: Held, is_needed: bool) -> Any:
    content = held.content
    if isinstance(content, Selection):
        return LazyOperand(lambda: Root(content.fixed().view()))
    if held.origin is not None and (
        not isinstance(content, DataTable) or memory.is_current(content)
    ):
        return held.origin
    real = tables.known(content) if is_needed and isinstance(content, DataTable) else None
    if real is None:
        raise Unimplemented
    return Root(real)


def _answer(root: Root) -> Any:
    """What the code sees of a value that pandas has given."""
    value, path, state = root.value, root.path, recording()
    cls = type(value)
    if is_from_pandas(cls) and not issubclass(cls, (*value_classes(), list, tuple)):
        return proxy_for(value, path)
    if path is None:
        return mapped(seen, adopt(value.copy() if cls is np.ndarray else value))
    if cls is np.ndarray and value.dtype == object:  # Its items are new objects at each call.
        require_same(path, value)
        return value.copy()
    if cls is np.ndarray and value.dtype.kind in "biufc":
        state.require(path.apply(type), Test.IS, cls)
        source = read(path, value)
        array = source.copy()
        if not (value.flags.owndata and value.flags.writeable):
            memory.lend(array, [source], is_read_only=not value.flags.writeable)
        return array
    return containers.use(state, read(path, value))
