"""Calls of what is not rewritten: NumPy, built-in functions and compiled code."""

from __future__ import annotations

import bisect
import collections
import contextlib
import functools
import heapq
import itertools
from collections.abc import Callable, Iterable, Iterator
from types import (
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from numlift.capture import pandas, sparse, subclasses, tensors, texts
from numlift.capture.callees.dispatch import dispatch
from numlift.capture.callees.watching import check_current, watched
from numlift.capture.context.scope import active_scope
from numlift.capture.plain import call_plain, concrete, is_known, leaves
from numlift.capture.rules import NOT_MINE
from numlift.capture.signals import needs_python, refusal
from numlift.capture.state import attributes, containers, effects, environment
from numlift.capture.state.exposure import expose, expose_items
from numlift.capture.state.journal import copy_items, refill, same_items, stored_attributes
from numlift.capture.state.libraries import is_transparent, module_of, overrides
from numlift.capture.state.paths import MethodQuery, Test, held
from numlift.capture.state.purity import name_of
from numlift.capture.state.recording import CONTAINERS, Recording, suspended
from numlift.capture.tracer import ArrayTracer

# For the built-ins that act on objects: a function of the recording and the call's arguments, which
# may return ``NOT_MINE``. ``reflection`` fills it.
OBJECT_RULES: dict[Any, Callable[..., Any]] = {}

_ROOTS = (object, type, property)
# These call the argument at this position, or the one named `key`.
_HIGHER_ORDER = {map: 0, filter: 0, functools.reduce: 0, itertools.starmap: 0}
_HIGHER_ORDER |= {itertools.takewhile: 0, itertools.dropwhile: 0, itertools.accumulate: 1}
# These move their arguments' items around without looking into them.
_SHALLOW = {tuple, list, dict, zip, enumerate, reversed, iter, functools.partial, itertools.chain}
_CHANGES_FIRST_ARGUMENT = {heapq.heappush, heapq.heappop, heapq.heapify, heapq.heapreplace}
_CHANGES_FIRST_ARGUMENT |= {heapq.heappushpop, bisect.insort_left, bisect.insort_right}
_CHANGES_FIRST_ARGUMENT |= {vars(collections)["_count_elements"]}  # It is ``Counter.update``.
# These iterate over their arguments.
_ITERATING = {tuple, list, set, frozenset, sum, min, max, sorted, any, all, zip, enumerate, map}
_NEVER_WATCHED = {*_SHALLOW, *_HIGHER_ORDER, np.apply_along_axis, np.piecewise, np.fromfunction}
_READS_TEXT = {len, float, int, hash, list, getattr, hasattr, dict.get, dict.pop, list.index}
_KEEPS_PLACEHOLDERS = {"join", "format", "replace", "strip", "lstrip", "rstrip"}
_MATCHING = {f"{x}.{y}" for x in ("re", "re.Pattern") for y in ("match", "search", "fullmatch")}
# These give no answer that depends on the text of an item.
_PASS_TEXT_ON = {tuple, list, zip, enumerate, reversed, iter, next, map, filter, any, all, sum}
_MOVING_METHODS = {"append", "extend", "insert", "pop", "copy", "reverse", "__getitem__"}


def call(state: Recording, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that is not rewritten, after guarding all that it can read."""
    if unbound := _unbound(function):
        function, args = unbound, (function.__self__, *args)
    is_hashable = _is_hashable(function)
    owner = getattr(function, "__self__", None)
    if is_hashable and function in _READS_TEXT:
        texts.check_unread(*args[:2])
    elif type(owner) is str and function.__name__ not in _KEEPS_PLACEHOLDERS:
        texts.check_unread(owner)
    if args and texts.has_placeholder(args[-1]) and name_of(function) in _MATCHING:
        search = functools.partial(function, *_exposed(state, args[:-1]), **_exposed(state, kwargs))
        return texts.matched(search, args[-1])
    if is_hashable and (result := subclasses.call(state, function, args, kwargs)) is not NOT_MINE:
        return result
    special = OBJECT_RULES.get(function) if is_hashable else None
    if special and (result := special(state, *args, **kwargs)) is not NOT_MINE:
        return result
    environment.guard_for_call(state, function, args)
    again = functools.partial(call, state, function)
    if (result := pandas.call(function, args, kwargs, again)) is not NOT_MINE:
        return result
    if (result := sparse.call(state, function, args, kwargs)) is not NOT_MINE:
        return result
    if "key" in kwargs and function in (sorted, min, max, list.sort):
        kwargs["key"] = _callback(state, kwargs["key"])
    if _is_container_method(function) and args:
        return _container_method(state, function, args, kwargs)
    if handler := effects.handler_for(state, function, args, kwargs):
        args = tuple(containers.use(state, arg) for arg in args)
        kwargs = {key: containers.use(state, arg) for key, arg in kwargs.items()}
        return handler(state, function, args, kwargs)
    if is_hashable and function in _ITERATING and not (function in (min, max) and len(args) > 1):
        first, count = int(function is map), len(args) if function in (zip, map) else 1
        args = (
            *args[:first],
            *(attributes.iterable(state, x) for x in args[first:count]),
            *args[count:],
        )
    is_watched = _runs_python(function, (owner, args, kwargs))
    if is_hashable and (position := _HIGHER_ORDER.get(function, len(args))) < len(args):
        args = (*args[:position], _callback(state, args[position]), *args[position + 1 :])
    if is_hashable and function in _CHANGES_FIRST_ARGUMENT and state.path_of(args[0]):
        return containers.call_method(state, function, args[0], args[1:], kwargs)
    read = expose_items if is_hashable and function in _SHALLOW else _exposed
    if type(function) is not FunctionType:
        expose(state, getattr(function, "__self__", function))
    state.pin(function)
    args = tuple(read(state, arg) for arg in args)
    kwargs = {key: read(state, arg) for key, arg in kwargs.items()}
    if is_watched:
        check_current(
            state, (function, args, kwargs), f"`{getattr(function, '__name__', function)}`"
        )
    with (
        _leaving_unchanged(state, function, (*args, *kwargs.values())),
        watched() if is_watched else contextlib.nullcontext(),
    ):
        result = dispatch(function, args, kwargs)
        result = call_plain(function, args, kwargs) if result is NOT_MINE else result
    _note_text(function if is_hashable else None, args, result)
    if isinstance(result, ArrayTracer) and any(_lends_memory(state, x, result) for x in args):
        result.buffer.refusal = "an array is written that is a view of another object's buffer"
    return result


def _note_text(function: Any, args: Any, result: Any) -> None:
    """Note the placeholders that a call may have looked into, where ``expose`` has not."""
    if not (scope := active_scope()) or not scope.session.spellings:
        return
    if function in _PASS_TEXT_ON:
        texts.note_read([x for x in args if type(x) is str])
    elif isinstance(result, dict | set | frozenset):
        texts.note_read(list(result))
    elif any(isinstance(x, Iterator) for x in args):
        scope.session.may_read_text = True


def _is_hashable(function: Any) -> bool:
    try:
        hash(function)
    except TypeError:  # As for a function of ctypes, whose class does not tell.
        return False
    return True


@contextlib.contextmanager
def _leaving_unchanged(state: Recording, function: Any, given: Iterable[Any]) -> Iterator[None]:
    """No program would repeat a change that compiled code makes to an external container."""
    mutable = (list, dict, set, collections.deque)
    lent = [(x, copy_items(x)) for x in given if isinstance(x, mutable) and state.path_of(x)]
    yield
    for container, before in lent:
        if not same_items(before, copy_items(container)):
            refill(container, before)
            why = f"`{name_of(function)}` changes a container that outlives the call"
            needs_python(why)
            raise refusal(why, "Use the container's own methods")


def _lends_memory(state: Recording, value: Any, array: ArrayTracer) -> bool:
    is_foreign = state.path_of(value) is not None and not isinstance(value, np.ndarray)
    known = array.buffer.contents.array if is_foreign else None
    return known is not None and not known.flags.owndata


def _runs_python(function: Any, given: Any) -> bool:
    """Whether a compiled function may call the user's functions or methods, not their clones."""
    if _is_hashable(function) and function in _NEVER_WATCHED:
        return False
    calls_back = module_of(function).startswith("scipy")
    return isinstance(function, np.vectorize) or any(
        (is_transparent(type(x)) and not tensors.framework_of(x))
        or (calls_back and type(x) in (FunctionType, MethodType))
        for x in leaves(given)
    )


def call_on_data(state: Recording, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For numlift's version of a library's method, which needs no guard on the method's owner."""
    args, kwargs = pandas.as_arrays((args, kwargs))
    if state.has_subclasses:  # SciPy's distributions begin with ``np.asarray``.
        args, kwargs = subclasses.as_arrays((args, kwargs))
    return function(*_exposed(state, args), **{k: _exposed(state, v) for k, v in kwargs.items()})


def _exposed(state: Recording, value: Any) -> Any:
    return expose(state, expose_items(state, value))


def _is_container_method(function: Any) -> bool:
    is_method = isinstance(function, MethodDescriptorType | WrapperDescriptorType)
    return is_method and issubclass(function.__objclass__, CONTAINERS)


def _unbound(function: Any) -> Any:
    """The function behind a bound built-in method of a container or of ``object``."""
    owner = getattr(function, "__self__", None)
    if isinstance(function, MethodWrapperType):
        is_ours = issubclass(function.__objclass__, CONTAINERS) or function.__objclass__ in _ROOTS
        return getattr(function.__objclass__, function.__name__) if is_ours else None
    if type(function) is type(len) and issubclass(type(owner), CONTAINERS):
        found = (vars(cls).get(function.__name__) for cls in type(owner).__mro__)
        return next(filter(_is_container_method, found), None)
    return None


def _container_method(state: Recording, method: Any, args: Any, kwargs: Any) -> Any:
    target, *rest = args
    is_keyed = isinstance(target, dict) and method.__name__ not in ("update", "__init__")
    rest = [expose_items(state, arg) for arg in rest]
    if not isinstance(target, dict) and method.__name__ not in _MOVING_METHODS:
        texts.note_read([target, rest])
    if is_keyed and rest:
        rest[0] = expose(state, concrete(rest[0]))
    kwargs = {key: expose_items(state, arg) for key, arg in kwargs.items()}
    if state.path_of(target) is None:
        result = method(target, *rest, **kwargs)
        _note_text(method, (), target)
        return result
    return containers.call_method(state, method, target, tuple(rest), kwargs)


def _callback(state: Recording, function: Any) -> Any:
    if function is None:
        return None
    cloned = state.clone(function)
    return lambda *args: expose_items(state, cloned(*args))


def _as_key(state: Recording, value: Any) -> Any:
    """An argument of a cache that each call asks again, which needs only an equal object."""
    if type(value) is tuple and state.path_of(value) is None:
        return tuple(_as_key(state, item) for item in value)
    if not is_transparent(type(value)) or isinstance(value, (np.ndarray, *CONTAINERS)):
        return _exposed(state, value)
    if (path := state.path_of(value)) is None:
        for part in stored_attributes(value).values() if id(value) in state.made else ():
            _as_key(state, part) if state.path_of(part) else _exposed(state, part)
    elif overrides(type(value), "__eq__"):
        state.require(path, Test.EXACTLY, value)
    else:
        state.pin(value)
    return value


def call_cached(state: Recording, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """``functools.lru_cache``, which must neither see tracers nor keep any."""
    args, kwargs = _as_key(state, args), {k: _as_key(state, v) for k, v in kwargs.items()}
    if not is_known((args, kwargs)):
        wrapped = attributes.get_attribute(state, function, "__wrapped__")
        return state.clone(wrapped)(*args, **kwargs)
    state.pin(function)
    # Asked again at each call, since the cache may be cleared and its result may be changed.
    ask = MethodQuery.of("__call__", concrete(args), concrete(kwargs))
    path = (state.path_of(function) or held(function)).apply(ask)
    with suspended():
        result = ask(function)
    return state.read(path, result)
