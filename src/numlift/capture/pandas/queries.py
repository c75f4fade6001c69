"""Queries: operations with no traced form, which real pandas repeats on the caller's data.

A pandas object that was computed only from the caller's pandas objects and from constants has an
``Origin``: the steps that made it. A query turns those steps into an access path, so the guards
repeat them before the program runs, and pass the result in.
"""

from __future__ import annotations

import datetime
import dis
import enum
import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from types import BuiltinFunctionType, CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from numlift.capture import trees
from numlift.capture.pandas import columns, tables
from numlift.capture.pandas.library import Unimplemented, pandas, value_classes
from numlift.capture.pandas.sources import Key, recording
from numlift.capture.plain import leaves, mapped
from numlift.capture.signals import pass_on_interrupt
from numlift.capture.source.text import all_code, global_names, names_in
from numlift.capture.state import containers
from numlift.capture.state.checks import fetcher
from numlift.capture.state.paths import Path, Test, held
from numlift.capture.state.recording import suspended
from numlift.capture.tracer import Tracer

_DEEPEST = 100
_CONSTANTS = (
    *(str, bytes, type(None), type(...), range, frozenset, re.Pattern, enum.Enum, *trees.NUMBERS),
    *(np.generic, np.dtype, np.ufunc, type(np.sum)),
    *(datetime.date, datetime.time, datetime.timedelta, datetime.tzinfo),
)
_PURE_BUILTINS = "abs all any len max min round sorted sum"
_PURE_MODULES = ("math", "numpy", "pandas", "operator", "_operator")
_IMPURE_NAMES = re.compile(
    r"random|rebind|print|input|open|next|exec|eval|setattr|now|today|sample|fill|put"
    r"|save.*|tofile|to_(?!numpy|list|frame|numeric|dict).*"
)
_READING_NAMES = re.compile(r"load.*|from(file|regex)|genfromtxt|read_.*")


@dataclass(frozen=True, eq=False)
class Root:
    """An object that each call finds at ``path``, or with no path a constant."""

    value: Any
    path: Path | None = None
    depth = 0


@dataclass(frozen=True, eq=False)
class LazyOperand:
    """An operand that is fixed by a guard only if pandas comes to need it."""

    fix: Callable[[], Any]
    depth = 0


@dataclass(frozen=True, eq=False)
class QueryStep:
    """``function(*args, **kwargs)``, with an origin in place of each operand that has one."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    depth: int


Origin = Root | QueryStep | LazyOperand


@dataclass(frozen=True)
class Curried:
    """``functools.partial`` of one argument, with an ``==`` by which later captures know a step."""

    function: Callable[..., Any]
    first: Any

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.function(self.first, *args, **kwargs)


def step(function: Callable[..., Any], args: Any, kwargs: Any) -> QueryStep | None:
    """The origin of a result, unless the chain of steps has grown too long."""
    depth = 1 + max((x.depth for x in leaves((args, kwargs)) if type(x) is QueryStep), default=0)
    return QueryStep(function, args, kwargs, depth) if depth <= _DEEPEST else None


def is_constant(value: Any) -> bool:
    """Whether it never changes, and calling it has no effect."""
    cls = type(value)
    if issubclass(cls, type):
        return value.__module__.partition(".")[0] in ("builtins", "datetime", *_PURE_MODULES)
    if cls in (BuiltinFunctionType, FunctionType, type(np.sum)):
        module = (value.__module__ or "").partition(".")[0]
        is_listed = module == "builtins" and value.__name__ in _PURE_BUILTINS.split()
        is_library = module in _PURE_MODULES and "random" not in value.__module__
        is_impure = any(each.fullmatch(value.__name__) for each in (_IMPURE_NAMES, _READING_NAMES))
        return is_listed or (is_library and not is_impure)
    return issubclass(cls, _CONSTANTS + value_classes())


def repeatable(function: FunctionType, operand: Callable[[Any], Any]) -> Any:
    """A function, such as the one given to ``apply``, as an operand of a query.

    The guards call it before the program runs, and perhaps more than once, so it must have no
    effects, and must not see any that the program has.
    """
    state = recording()
    if state.journal or not _has_no_effect(function, set()):
        raise Unimplemented("with a function that may read or change other state")
    if (path := state.path_of(function)) is not None:
        state.require(path.attribute("__code__"), Test.IS, function.__code__)
        return Root(function, path)

    def cell_for(cell: CellType) -> Origin:
        """One of the call's own variables may be assigned again, so it gets a new cell."""
        if (where := state.path_of(cell)) is not None:
            return Root(cell, where)
        return QueryStep(CellType, (operand(containers.use(state, cell.cell_contents)),), {}, 1)

    defaults = operand(containers.use(state, (function.__defaults__, function.__kwdefaults__)))
    parts = tuple(map(cell_for, function.__closure__ or ())), *defaults
    namespace = Root(function.__globals__, held(function.__globals__))
    return QueryStep(Curried(_function_of, function.__code__), (namespace, *parts), {}, 1)


def _function_of(
    code: Any, namespace: Any, cells: Any, defaults: Any, keyword_defaults: Any
) -> Any:
    function = FunctionType(code, namespace, None, defaults, cells)
    function.__kwdefaults__ = keyword_defaults
    return function


def _has_no_effect(thing: Any, seen: set[int]) -> bool:
    """Judging by the names in its code, and by all that those lead to."""
    if id(thing) in seen or is_constant(thing) or isinstance(thing, Tracer | trees.Labelled):
        return True
    seen.add(id(thing))
    if isinstance(thing, ModuleType):
        return thing.__name__ in (*_PURE_MODULES, "scipy.special")
    if type(thing) in (list, tuple, dict, set):
        items = thing.values() if type(thing) is dict else thing
        return all(_has_no_effect(item, seen) for item in items)
    if type(thing) is not FunctionType:
        return type(thing) is np.ndarray or any(
            trees.is_pandas(thing, kind) for kind in ("Series", "DataFrame", "Index")
        )
    code, namespace = thing.__code__, thing.__globals__
    names = names_in(code)
    stores = {"STORE_GLOBAL", "STORE_ATTR", "STORE_SUBSCR", "DELETE_SUBSCR", "IMPORT_NAME"}
    for one in (one for each in all_code(code) for one in dis.get_instructions(each)):
        is_outer = one.opname == "STORE_DEREF" and one.argval in code.co_freevars
        if is_outer or one.opname in stores:
            return False
    changes = {"updating", *containers.CHANGES} - {"add"}
    if names & changes or any(map(_IMPURE_NAMES.fullmatch, names)):
        return False
    reached = [namespace[name] for name in global_names(code) if name in namespace]
    reached += [cell.cell_contents for cell in thing.__closure__ or ()]
    return _has_no_effect([*reached, *(thing.__defaults__ or ())], seen)


@dataclass(frozen=True)
class _StepIndex:
    """Stands for the value of an earlier step, or of a root."""

    number: int


class Query:
    """The steps of an origin in order, as a function of its roots."""

    def __init__(self, origin: Origin) -> None:
        self.roots: list[Root] = []
        self._steps: list[tuple[Any, ...]] = []
        self._slots: dict[int, Any] = {}
        self._result = self._slot(origin)
        del self._slots
        paths = [root.path for root in self.roots]
        self._key = _spelled((self._steps, self._result)), tuple(paths)
        self._fetch_others = fetcher(path for path in paths[1:] if path)

    def _slot(self, origin: Any) -> Any:
        if not isinstance(origin, Root | QueryStep | LazyOperand):
            return origin
        if id(origin) not in self._slots:
            self._slots[id(origin)] = self._add(origin), origin
        return self._slots[id(origin)][0]

    def _add(self, origin: Origin) -> Any:
        if isinstance(origin, LazyOperand):
            return mapped(self._slot, origin.fix())
        if isinstance(origin, QueryStep):
            operands = mapped(self._slot, (origin.args, origin.kwargs))
            self._steps.append((origin.function, *operands))
            return _StepIndex(len(self._steps) - 1)
        if origin.path is None:
            return origin.value
        self.roots.append(origin)
        return _StepIndex(-len(self.roots))

    def __call__(self, first: Any, args: Any, kwargs: Any) -> Any:
        return self.answer([first, *self._fetch_others(args, kwargs)])

    def answer(self, roots: list[Any]) -> Any:
        values = [*(None for _ in self._steps), *reversed(roots)]

        def value(operand: Any) -> Any:
            return values[operand.number] if type(operand) is _StepIndex else operand

        with suspended():  # A rewritten function runs as plain Python.
            for number, (function, *operands) in enumerate(self._steps):
                args, kwargs = mapped(value, tuple(operands))
                values[number] = function(*args, **kwargs)
        return value(self._result)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Query) and self._key == other._key

    def __hash__(self) -> int:
        return hash(len(self._steps))


def _spelled(x: Any) -> Any:
    """A key under which a later capture recognises the same steps."""
    if type(x) is slice:
        return slice, _spelled((x.start, x.stop, x.step))
    if type(x) in (list, tuple, dict):
        return type(x), tuple(map(_spelled, x.items() if type(x) is dict else x))
    return trees.exact(x) if isinstance(x, Hashable) or type(x) is np.ndarray else Key(x)


def _error_of(query: Query, first: Any, args: Any, kwargs: Any) -> Any:
    """The class and the words of the error that a query raises, or None."""
    try:
        query(first, args, kwargs)
    except Exception as error:
        pass_on_interrupt(error)
        return type(error), str(error)
    return None


def _check_unwritten(roots: list[Root]) -> None:
    """A query comes before the program runs, so it would miss a write to a column."""
    written = recording().written_arrays
    for root in roots if written else ():
        if isinstance(root.value, pandas().Series | pandas().DataFrame):
            for column in tables.from_real(root.value, root.path).columns:
                # As an input, its overlap with the written arrays is guarded.
                array = column.source.value if columns.is_numeric(column) else None
                if any(np.may_share_memory(array, other) for other in written):
                    raise Unimplemented("after a write to the memory of a column")


def ask(origin: Origin) -> Root:
    """The value of an origin for this call, with the path that finds it at later ones."""
    if isinstance(origin, Root):
        return origin
    query = Query(origin)
    roots, query.roots = query.roots, []  # The guards must not keep this call's data alive.
    first = roots[0].path if roots else None
    _check_unwritten(roots)
    try:
        answer = query.answer([root.value for root in roots])
    except Exception as error:
        if first is not None:  # The code may catch it.
            failure = type(error), str(error)
            recording().require(first.ask(Curried(_error_of, query)), Test.EQUALS, failure)
        raise
    return Root(answer, first and first.ask(query))


def on_copy(change: Callable[..., Any], owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Makes a change to a copy of its first argument, and gives that copy."""
    change(copy := owner.copy(), *args, **kwargs)
    return copy
