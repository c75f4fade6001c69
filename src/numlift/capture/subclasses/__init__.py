"""Array subclasses that are written in Python, and classes that wrap an array.

Capture follows their methods as it does any others. This package does what NumPy's compiled code
would: it calls their hooks, such as ``__array_finalize__`` and ``__array_ufunc__``, and stands in
for ``ndarray``'s own methods. This module is all that the rest of capture calls.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import MethodWrapperType
from typing import Any

import numpy as np

from numlift.capture import pandas, trees
from numlift.capture.plain import check_class, leaves, mapped
from numlift.capture.rules import NOT_MINE
from numlift.capture.state import containers, recording
from numlift.capture.state.libraries import module_of
from numlift.capture.state.recording import Recording, callee
from numlift.capture.subclasses import functions, masked, methods, proxies, ufuncs
from numlift.capture.subclasses.functions import Followed
from numlift.capture.subclasses.methods import set_item
from numlift.capture.subclasses.operands import is_involved, plain_array, plain_element, takes_part
from numlift.capture.subclasses.proxies import (
    SubclassProxy,
    class_of,
    elements_of,
    is_modelled,
    is_proxy,
    seen,
)
from numlift.capture.subclasses.ufuncs import operate
from numlift.capture.tracer import ArrayTracer, PythonTracer, ScalarTracer, constant

__all__ = [
    "Followed",
    "class_of",
    "elements_of",
    "is_modelled",
    "is_proxy",
    "operate",
    "plain_array",
    "seen",
    "set_item",
]

recording.READERS["numpy"] = proxies.read_external

_PLAIN = frozenset({ArrayTracer, ScalarTracer, PythonTracer, str, type(None), *trees.NUMBERS})
# The built-in functions that only call a special method of their first argument.
_SPECIAL: dict[Any, str] = {x: f"__{x.__name__}__" for x in (len, bool, float, int, complex, iter)}
_SPECIAL |= {x: f"__{x.__name__}__" for x in (round, operator.index, abs)}


def as_arrays(value: Any) -> Any:
    """``value`` with ``np.asarray`` of each subclass or wrapper in it."""
    return mapped(plain_array, value)


def takes_operator(operands: Sequence[Any]) -> bool:
    """Whether an operator needs NumPy's rules for a subclass, or for an array and a wrapper."""
    if not any(map(takes_part, operands)) or pandas.holds_pandas(operands):
        return False
    return any(isinstance(x, np.ndarray | np.generic) for x in operands)


def refuse(arguments: Any) -> None:
    """For a library's function, of which it is not known what it does with a subclass."""
    for leaf in leaves(arguments):
        check_class(leaf)


def as_plain(structure: trees.Structure, has_one_leaf: bool = False) -> trees.Structure:
    """The structure of a derivative, which has a plain array for the elements of a subclass."""
    if structure.cls is SubclassProxy and (has_one_leaf or structure.leaf_count == 1):
        return trees.LEAF
    if not structure.parts:
        return structure
    parts = tuple(as_plain(part, has_one_leaf) for part in structure.parts)
    return replace(structure, parts=parts, leaf_count=sum(part.leaf_count for part in parts))


def replacement_for(function: Any) -> Callable[..., Any] | None:
    """What capture calls in place of a Python function, if it has a version of its own."""
    if function.__module__ != "numpy.ma.core":
        return None
    return masked.REPLACEMENTS.get((function.__qualname__, function.__code__.co_argcount))


def call(state: Recording, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The result of a call that makes or involves a subclass or a wrapper, or ``NOT_MINE``."""
    if not state.has_subclasses and _PLAIN.issuperset(map(type, (*args, *kwargs.values()))):
        return NOT_MINE
    owner: Any = getattr(function, "__self__", None)
    name = getattr(function, "__name__", "")
    if function is np.ndarray.__new__ and args and is_modelled(args[0]):
        names = ("cls", "shape", "dtype", "buffer", "offset", "strides", "order")
        return methods.new(**dict(zip(names, args, strict=False)), **kwargs)
    if type(function) is MethodWrapperType and getattr(owner, "__objclass__", None) is np.ndarray:
        return _call_descriptor(owner.__name__, name, args)
    is_unbound = getattr(function, "__objclass__", None) in (np.ndarray, object) and owner is None
    if is_unbound and args and isinstance(args[0], np.ndarray):
        return _call_method(name, seen(args[0]), args[1:], kwargs, state)
    if name == "view" and isinstance(owner, np.generic) and any(map(_is_subclass, args)):
        return owner  # A scalar stays one.
    if class_of(owner) is np.ndarray:
        return _call_method(name, owner, args, kwargs, state)
    is_ufunc = isinstance(function, np.ufunc) or isinstance(owner, np.ufunc)
    if is_ufunc or module_of(function).partition(".")[0] == "numpy":
        return _call_numpy(state, function, args, kwargs)
    if not (args and is_proxy(first := seen(args[0])) and type(function) in (type, type(len))):
        return NOT_MINE
    if function is type and len(args) == 1:
        return class_of(first)
    if function in _SPECIAL and (method := proxies.member(first, _SPECIAL[function])):
        return method(*args[1:], **kwargs)
    if module_of(function) == "math":
        return callee(function)(callee(float)(first), *args[1:], **kwargs)
    return NOT_MINE


def _call_numpy(state: Recording, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if function is functions.ARRAY_CONVERTER:
        return functions.ArrayConverter(*args)
    if not is_involved((args, kwargs)):
        return functions.call_private(function, args, kwargs) if state.has_subclasses else NOT_MINE
    args, kwargs = _seen(state, args, kwargs)
    if isinstance(function, np.ufunc):
        return ufuncs.call_ufunc(function, "__call__", args, kwargs)
    if isinstance(ufunc := getattr(function, "__self__", None), np.ufunc):
        return ufuncs.call_ufunc(ufunc, function.__name__, args, kwargs)
    if isinstance(function, type) and issubclass(function, np.generic):
        if is_proxy(args[0]) and args[0].ndim:
            return proxies.call_builtin("astype", args[0], function)
        return callee(function)(*map(plain_element, args))
    if public := functions.public_of(function):
        return functions.call_implementation(public, *args, **kwargs)
    return functions.call_function(function, args, kwargs)


def _is_subclass(x: Any) -> bool:
    return isinstance(x, type) and is_modelled(x)


def _seen(state: Recording, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    used = [containers.use(state, x) for x in args]
    return mapped(seen, (used, {name: containers.use(state, x) for name, x in kwargs.items()}))


def _call_method(
    name: str, array: Any, args: Sequence[Any], kwargs: dict[str, Any], state: Recording
) -> Any:
    """One of ``ndarray``'s own methods. For a plain array, only a subclass makes it ours."""
    if not is_proxy(array):
        given = [x for x in (*args, *kwargs.values()) if type(x) is not dict]  # As a copy's memo.
        makes_one = name == "view" and any(map(_is_subclass, given))
        is_hook = name in ("__array_function__", "__array_wrap__", "__array_ufunc__")
        if not (makes_one or is_hook or is_involved(given)) or name not in proxies.METHODS:
            return NOT_MINE
        array = constant(array) if type(array) is np.ndarray else array
        if type(array) is not ArrayTracer:
            return NOT_MINE
    args, kwargs = _seen(state, args, kwargs)
    return proxies.call_builtin(name, array, *args, **kwargs)


def _call_descriptor(name: str, method: str, args: Sequence[Any]) -> Any:
    """As in ``np.ndarray.shape.__set__(self, shape)``."""
    if not args or not is_proxy(args[0]):
        return NOT_MINE
    if method == "__set__":
        return proxies.set_builtin(args[0], name, args[1])
    if method == "__get__" and name in proxies.METHODS:
        return functools.partial(proxies.call_builtin, name, args[0])
    return proxies.get_builtin(args[0], name) if method == "__get__" else NOT_MINE
