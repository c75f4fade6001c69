"""The attributes, operators and protocols of proxies."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import replace
from types import FunctionType
from typing import Any

import numpy as np

from numlift.capture.arrays.integers import fixed_integer
from numlift.capture.arrays.ufuncs import BINARY, COMPARISONS, UNARY
from numlift.capture.pandas import arithmetic, columns, grouping, labels, tables
from numlift.capture.pandas.alignment import align_columns, conformed, numbered
from numlift.capture.pandas.labels import Label
from numlift.capture.pandas.library import Unimplemented, is_proxy, pandas
from numlift.capture.pandas.proxies import REMEDY, Held, PandasProxy, apply, change, kind_of, wrap
from numlift.capture.pandas.queries import Curried
from numlift.capture.pandas.registry import MEMBERS
from numlift.capture.pandas.sources import Selection, fixed_elements
from numlift.capture.pandas.tables import DataTable
from numlift.capture.plain import realised
from numlift.capture.signals import leak, refusal
from numlift.capture.state.logged_calls import MethodCaller
from numlift.capture.state.recording import active, callee
from numlift.capture.texts import text_of
from numlift.capture.tracer import Tracer

_INDEXERS = ("loc", "iloc", "at", "iat")
_CONVERSIONS = {
    f"to_{name}"
    for name in [
        "numpy",
        "list",
        "dict",
        "frame",
        "series",
        "period",
        "timestamp",
        "records",
        "flat_index",
        "pydatetime",
    ]
}
_EFFECTS = {"plot", "hist", "boxplot", "info", "style", "flags", "attrs", "online", "sort", "put"}
_CHANGES = {"insert", "update", "isetitem"}
_ITERATORS = {"items", "iterrows"}


def _member(owner: PandasProxy, name: str) -> Callable[..., Any] | None:
    return MEMBERS.get((kind_of(owner), name)) if owner._held.content is not None else None


def _quietly(function: Callable[..., Any] | None) -> Callable[..., Any] | None:
    """pandas' operators and methods ignore floating-point errors."""
    return function and np.errstate(all="ignore")(function)


def _title(owner: PandasProxy, name: str) -> str:
    return f"pandas' `{kind_of(owner)}{'' if name.startswith('[') else '.'}{name}`"


def is_label(value: Any) -> bool:
    return is_proxy(value) and isinstance(value._held.content, Label)


def on_labels(function: Callable[..., Any], *operands: Any) -> Any:
    """``function(*operands)``, where some of them are values of a column of text or categories."""
    parts = [x._held.content if is_label(x) else x for x in operands]
    try:
        return wrap(labels.for_each_value(function, *parts))
    except Unimplemented as lack:
        raise refusal(f"this use of a value {lack} is not compiled", REMEDY) from None


def _run(owner: PandasProxy, name: str, plain: Any, /, *args: Any, **kwargs: Any) -> Any:
    if is_label(owner):
        return on_labels(functools.partial(plain, **kwargs), owner, *args)
    return apply(_title(owner, name), plain, _quietly(_member(owner, name)), owner, *args, **kwargs)


def _called(owner: PandasProxy, value: Any) -> Any:
    """pandas calls a function that is given for a key, a condition or a column."""
    is_function = type(value) in (FunctionType, functools.partial)
    return callee(value)(owner) if is_function else value


def get_attribute(self: Any, name: str) -> Any:
    if name.startswith("_") and not _is_column(self, name):
        raise AttributeError(f"'{self._class.__name__}' object has no attribute '{name}'")
    content, member = self._held.content, getattr(self._class, name, _ABSENT)
    if isinstance(content, DataTable) and name in _INDEXERS:
        return PandasProxy(type(getattr(pandas().Series([0]), name)), Held(Indexer(self, name)))
    if member is _ABSENT and isinstance(content, DataTable | grouping.GroupBy):
        if not _is_column(self, name):
            raise AttributeError(f"'{self._class.__name__}' object has no attribute '{name}'")
        return self[name]
    is_output = name.startswith("to_") and name not in _CONVERSIONS and not is_label(self)
    if is_output or name in _EFFECTS:
        raise refusal(
            f"{_title(self, name)} has an effect, or gives an object that can have one",
            "Use it outside the transformed function, or in nl.callback",
        )
    if not callable(member) or isinstance(member, type):
        return _run(self, name, Curried(_attribute, name))

    def method(*args: Any, **kwargs: Any) -> Any:
        return call_method(self, name, args, kwargs)

    method.__name__ = name
    return method


_ABSENT = object()


def _attribute(name: str, owner: Any) -> Any:
    return getattr(owner, name)


def _is_column(owner: PandasProxy, name: str) -> bool:
    """Whether pandas takes an attribute for a label."""
    content = owner._held.content
    table = content.whole if isinstance(content, grouping.GroupBy) else content
    if not isinstance(table, DataTable) or (table.is_series and name.startswith("_")):
        return False
    if table.is_series and not table.index.source.part(_can_hold_names).fixed():
        return False
    return name in (table.index.fixed() if table.is_series else table.names)


def _can_hold_names(index: Any) -> bool:
    return bool(index.dtype.kind in "OU")


def call_method(owner: PandasProxy, name: str, args: Any, kwargs: Any) -> Any:
    title, is_table = _title(owner, name), isinstance(owner._held.content, DataTable)
    if is_table and name in _COMPOSED:
        return _COMPOSED[name](owner, *args, **kwargs)
    if is_table and name in ("where", "mask"):
        args = [_called(owner, each) for each in args]
    if name == "sample" and type(kwargs.get("random_state")) is not int:
        raise refusal(f"{title} draws random numbers", "Index with a draw from NumPy's generators")
    if name in ("query", "eval") and "@" in str((args, kwargs)):
        raise refusal(f"{title} cannot see variables here", "Write the condition with operators")
    if fixed_elements(kwargs.pop("inplace", False)):
        change(
            title, Curried(_in_place, name), _quietly(_member(owner, name)), owner, *args, **kwargs
        )
        return None
    if is_table and name in _CHANGES:
        traced, is_in_place = _member(owner, name), name == "update"
        change(title, MethodCaller(name), traced, owner, *args, is_in_place=is_in_place, **kwargs)
        return None
    if name in _ITERATORS and _member(owner, name) is None:
        return iter(_run(owner, name, Curried(_listed, name), *args, **kwargs))
    return _run(owner, name, MethodCaller(name), *args, **kwargs)


def _in_place(name: str, owner: Any, /, *args: Any, **kwargs: Any) -> None:
    getattr(owner, name)(*args, **kwargs, inplace=True)


def _listed(name: str, owner: Any, /, *args: Any, **kwargs: Any) -> list[Any]:
    return list(getattr(owner, name)(*args, **kwargs))


def _assign(frame: Any, /, **new: Any) -> Any:
    result = frame.copy()
    for name, value in new.items():
        result[name] = _called(result, value)
    return result


def _pipe(owner: Any, func: Any, /, *args: Any, **kwargs: Any) -> Any:
    if type(func) is tuple:
        return callee(func[0])(*args, **kwargs, **{func[1]: owner})
    return callee(func)(owner, *args, **kwargs)


def _pop(owner: Any, item: Any) -> Any:
    value = owner[item]
    del owner[item]
    return value


def _items(owner: Any) -> Any:
    if owner.ndim == 1:
        return _run(owner, "items", Curried(_listed, "items")).__iter__()
    return ((name, owner.iloc[:, position]) for position, name in enumerate(owner))


def _itertuples(frame: Any, index: bool = True, name: str | None = "Pandas") -> Any:
    names = frame._held.content.names
    cls = type(next(pandas().DataFrame(0, [0], names).itertuples(index, name)))
    parts = [frame.index] * index + [frame.iloc[:, k] for k in range(len(names))]
    return (tuple.__new__(cls, row) for row in zip(*parts, strict=True))


def _apply(owner: Any, func: Any, /, *args: Any, **kwargs: Any) -> Any:
    if isinstance(func, np.ufunc) and not (args or kwargs):
        return func(owner)
    return _run(owner, "apply", MethodCaller("apply"), func, *args, **kwargs)


_COMPOSED: dict[str, Callable[..., Any]] = {
    "assign": _assign,
    "pipe": _pipe,
    "pop": _pop,
    "items": _items,
    "itertuples": _itertuples,
    "apply": _apply,
}


def set_attribute(self: Any, name: str, value: Any) -> None:
    if not hasattr(self._class, name) and _is_column(self, name):
        self[name] = value
    elif (traced := _member(self, f"{name}=")) is not None:
        change(
            _title(self, name), setattr, _without_name(traced), self, name, value, is_in_place=False
        )
    else:
        raise refusal(
            f"setting {_title(self, name)} cannot be captured", "Use a method that copies"
        )


def _without_name(function: Any) -> Any:
    return lambda table, name, value: function(table, value)


class Indexer:
    """The contents of ``owner.loc`` and its kin."""

    __module__ = PandasProxy.__module__  # So that a loop finds the owner.

    def __init__(self, owner: PandasProxy, name: str) -> None:
        self.owner, self.name = owner, name


def _subscript(indexer: str, owner: Any, key: Any, *value: Any) -> Any:
    """Reads an item or, given a value, assigns it: through the named indexer if there is one."""
    target = getattr(owner, indexer) if indexer else owner
    return operator.setitem(target, key, *value) if value else target[key]


def _resolved(self: PandasProxy, key: Any) -> tuple[PandasProxy, str, Any]:
    content = self._held.content
    owner, name = (content.owner, content.name) if isinstance(content, Indexer) else (self, "")
    key = tuple(_called(owner, x) for x in key) if type(key) is tuple else _called(owner, key)
    return owner, name, key


def get_item(self: PandasProxy, key: Any) -> Any:
    owner, name, key = _resolved(self, key)
    return _run(owner, f"{name}[]", Curried(_subscript, name), key)


def set_item(self: PandasProxy, key: Any, value: Any) -> None:
    owner, name, key = _resolved(self, key)
    is_new_column = not name and kind_of(owner) == "DataFrame" and type(key) in (str, int, list)
    what, traced = f"assignment to {_title(owner, f'{name}[]')}", _member(owner, f"{name}[]=")
    change(
        what,
        Curried(_subscript, name),
        _quietly(traced),
        owner,
        key,
        value,
        is_in_place=not is_new_column,
    )


def delete_item(self: PandasProxy, key: Any) -> None:
    what = f"`del` from a pandas {kind_of(self)}"
    change(what, operator.delitem, _member(self, "del[]"), self, key, is_in_place=False)


def length(self: PandasProxy) -> Any:
    return _run(self, "len", len)


def contains(collection: Any, item: Any) -> Any:
    if is_label(item) and not isinstance(
        getattr(collection, "_held", Held(None)).content, DataTable
    ):
        return on_labels(operator.contains, collection, item)
    return _run(collection, "in", operator.contains, item)


def iterate(self: PandasProxy) -> Any:
    return iter(_run(self, "iter", list))


def operate(name: str, *operands: Any) -> Any:
    """The function of this name in ``operator``, with a proxy among its operands."""
    plain = divmod if name == "divmod" else getattr(operator, f"__{name}__")
    left, binary = operands[0], name[1:] if name[0] == "i" and name != "invert" else None
    if any(map(is_label, operands)):
        return on_labels(plain, *operands)
    what = f"the operator `{name}` of pandas"
    if binary is None:
        has_table = any(is_proxy(x) and isinstance(x._held.content, DataTable) for x in operands)
        traced = functools.partial(arithmetic.operate, name) if has_table else None
        return apply(what, plain, _quietly(traced), *operands)
    if is_proxy(left) and isinstance(left._held.content, DataTable) and binary != "matmul":
        change(what, plain, _quietly(functools.partial(_updated, binary)), *operands)
        return left
    if not isinstance(left, np.ndarray):
        return operate(binary, *operands)
    # NumPy writes to the array, and pandas then wraps the array in the result.
    ufunc = next(key for key, each in arithmetic.OPERATOR_OF.items() if each == binary)
    return (
        ufunc(*operands, out=(left,))
        if ufunc.signature
        else call_ufunc(ufunc, operands, {"out": left})
    )


def _updated(name: str, table: DataTable, other: Any) -> DataTable:
    """``table += other``, which keeps its labels and its name."""
    result = arithmetic.operate(name, table, other)
    if result.is_series != table.is_series:
        raise Unimplemented("of a Series with a DataFrame")
    if not result.index.is_same(index := table.index):  # Equal labels may differ in frequency.
        index = Selection.of(numbered(result.index.fixed()).reindex(index.fixed()).index)
    result = conformed(result, index)
    result = result if table.is_series else align_columns(table, result, "left")[1]
    return replace(result, header=table.header)


def call_ufunc(ufunc: np.ufunc, inputs: Any, options: Any, method: str = "__call__") -> Any:
    what = f"`{ufunc.__name__}{'' if method == '__call__' else '.' + method}` of a pandas object"
    if method != "__call__":
        if method == "at" or "out" in options:
            raise refusal(f"{what} writes to it", REMEDY)
        is_plain = method in ("reduce", "accumulate") and len(inputs) == 1 and not options
        along = functools.partial(arithmetic.along_series, ufunc, method) if is_plain else None
        return apply(what, getattr(ufunc, method), along, *inputs, **options)
    if any(map(is_label, inputs)):
        return on_labels(ufunc, *inputs)
    if len(inputs) > ufunc.nin:
        inputs, options = inputs[: ufunc.nin], {**options, "out": tuple(inputs[ufunc.nin :])}
    traced = functools.partial(arithmetic.apply_ufunc, ufunc)
    plain = _refuse_out if "out" in options else ufunc
    return apply(what, plain, traced, *inputs, **options)


def _refuse_out(*args: Any, **kwargs: Any) -> None:
    raise Unimplemented("with `out`")


def _array(self: PandasProxy, dtype: Any = None, copy: bool | None = None) -> Any:
    """For compiled code, which takes only constants."""
    values = realised(to_array(self))
    if isinstance(values, Tracer):
        raise leak(f"pandas {kind_of(self)}")
    return np.array(values, dtype)


def to_array(self: PandasProxy, dtype: Any = None) -> Any:
    """``np.asarray`` of a proxy."""
    if is_label(self):
        raise refusal("a value of a column of text or categories is used as a number", _AS_NUMBER)
    what = f"`np.asarray` of a pandas {kind_of(self)}"
    return apply(what, np.asarray, _member(self, "to_numpy"), self, dtype)


_AS_NUMBER = "Compare it with a label, or look it up in a dict or a Series of numbers"


def _text(spell: Callable[[Any], str], self: PandasProxy) -> str:
    """pandas' own text, or under ``jit`` a placeholder that ``print`` fills in."""
    table = self._held.content
    if active.recording is None:
        return f"<traced {kind_of(self)}>"
    if not isinstance(table, DataTable) or not all(map(columns.is_numeric, table.columns)):
        return _exactly(spell, self)  # type: ignore[no-any-return]
    try:
        index, header = table.index.fixed(), table.header.fixed()
    except Unimplemented:
        return _exactly(spell, self)  # type: ignore[no-any-return]
    if table.is_series:
        return text_of(table.values, lambda real: spell(pandas().Series(real, index, name=header)))
    dtypes = [columns.numbers(column).dtype for column in table.columns]
    if not dtypes:
        return spell(pandas().DataFrame(index=index, columns=header))

    def spell_frame(real: Any) -> str:
        frame = pandas().DataFrame(real, index).astype(dict(enumerate(dtypes)))
        return spell(frame.set_axis(header, axis=1))

    return text_of(tables.matrix(table, np.result_type(*dtypes)), spell_frame)


def _exactly(function: Callable[..., Any], self: PandasProxy, *args: Any) -> Any:
    """For a protocol whose result Python insists is real."""
    if not is_label(self):
        return apply(
            f"`{function.__name__}` of a pandas {kind_of(self)}", function, None, self, *args
        )
    try:
        return function(self._held.content.column.fixed(), *args)
    except Unimplemented:
        why = "Python needs a value of a column of text or categories, which differs by row"
        raise refusal(why, _AS_NUMBER) from None


def _truth(self: PandasProxy) -> bool:
    if isinstance(self._held.content, DataTable):
        return bool(self._class([0]))  # Raises.
    return bool(_run(self, "bool", bool))


def _hash(self: PandasProxy) -> int:
    if not is_label(self):
        raise TypeError(f"unhashable type: '{self._class.__name__}'")
    return _exactly(hash, self)  # type: ignore[no-any-return]


def _reduce(self: PandasProxy, protocol: int) -> Any:
    raise refusal("a traced pandas object is pickled", "Return it, and pickle the result")


def _operator(name: str, is_reflected: bool = False) -> Callable[..., Any]:
    return lambda *operands: operate(name, *(operands[::-1] if is_reflected else operands))


_PROTOCOLS: dict[str, Any] = {
    "getattr": get_attribute,
    "setattr": set_attribute,
    "getitem": get_item,
    "setitem": set_item,
    "delitem": delete_item,
    "len": lambda self: fixed_integer(length(self), "`len` in code that is not captured"),
    "contains": contains,
    "iter": iterate,
    "bool": _truth,
    "hash": _hash,
    "float": lambda self: float(_exactly(float, self)),
    "int": lambda self: int(_exactly(int, self)),
    "round": lambda self, digits=0: self.round(digits),
    "copy": lambda self: self.copy(),
    "deepcopy": lambda self, memo: self.copy(),
    "reduce_ex": _reduce,
    "repr": lambda self: _text(repr, self),
    "str": lambda self: _text(str, self),
    "format": lambda self, spec: _text(lambda real: format(real, spec), self),
    "array": _array,
    "array_priority": 1000,
    "array_ufunc": lambda self, ufunc, method, *inputs, **options: call_ufunc(
        ufunc, inputs, options, method
    ),
}
_BINARY = (*BINARY, "divmod")
_PROTOCOLS |= {name: _operator(name) for name in (*_BINARY, *COMPARISONS, *UNARY)}
_PROTOCOLS |= {f"r{name}": _operator(name, is_reflected=True) for name in _BINARY}
_PROTOCOLS |= {
    f"i{name}": _operator(f"i{name}") for name in (*arithmetic.ARITHMETIC, *arithmetic.LOGICAL)
}
for _name, _function in _PROTOCOLS.items():
    setattr(PandasProxy, f"__{_name}__", _function)
