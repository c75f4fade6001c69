"""Which operands take part in NumPy's protocols, in what order, and as which plain arrays."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from types import FunctionType
from typing import Any

import numpy as np

from numlift.capture import tensors
from numlift.capture.plain import leaves, mapped
from numlift.capture.state import attributes
from numlift.capture.state.libraries import is_transparent
from numlift.capture.state.recording import callee
from numlift.capture.subclasses.proxies import (
    SubclassProxy,
    class_of,
    definition,
    is_modelled,
    is_proxy,
    member,
    recording,
    seen,
)

_PROTOCOLS = ("__array_ufunc__", "__array_function__", "__array__")
_NUMBER_METHODS = {"f": float, "c": complex, "i": int, "u": int, "b": bool}
SCALAR_PRIORITY = -1e6


def is_overridden(cls: type, name: str) -> bool:
    """Whether the class has this method in Python that capture follows."""
    found = definition(cls.__mro__, name)[1]
    return type(found) is FunctionType and is_transparent(found)


@functools.lru_cache(maxsize=1024)
def _has_protocol(cls: Any) -> bool:
    if cls is SubclassProxy or issubclass(cls, np.ndarray):
        return cls is SubclassProxy or is_modelled(cls)
    return any(is_overridden(cls, name) for name in _PROTOCOLS)


def takes_part(x: Any) -> bool:
    """Whether it is an instance of an array subclass, or of a class that wraps an array."""
    cls: Any = type(x)
    if not _has_protocol(cls):
        return False
    return is_proxy(seen(x)) if isinstance(x, np.ndarray) else not tensors.framework_of(x)


def is_involved(arguments: Any) -> bool:
    return any(map(takes_part, leaves(arguments)))


def attribute(x: Any, name: str, default: Any = None) -> Any:
    return callee(getattr)(x, name, default)


def method_of(x: Any, name: str) -> Any:
    """A special method of a proxy or a wrapper, ready to call. Or None."""
    if is_proxy(x):
        return member(x, name)
    method = attributes.special_method(recording(), type(x), name)
    return method and functools.partial(method, x)


def priority_of(x: Any, default: float = 0.0) -> Any:
    if class_of(x) is np.ndarray:
        return 0.0
    if isinstance(x, np.generic | int | float | complex):
        return SCALAR_PRIORITY
    return attribute(x, "__array_priority__", default)


def by_precedence(operands: Iterable[Any]) -> list[Any]:
    """The first operand of each class, from the left, but with a subclass before its bases."""
    ordered: list[Any] = []
    for x in operands:
        classes = list(map(class_of, ordered))
        if class_of(x) not in classes:
            bases = (k for k, cls in enumerate(classes) if issubclass(class_of(x), cls))
            ordered.insert(next(bases, len(ordered)), x)
    return ordered


def any_array(x: Any, *dtype: Any) -> Any:
    """A wrapper as the array that its ``__array__`` gives. Anything else stays as it is."""
    has_memory = hasattr(type(x), "__array_interface__") or hasattr(type(x), "__array_struct__")
    if is_proxy(x) or has_memory or not takes_part(x) or not (convert := method_of(x, "__array__")):
        return seen(x)
    if not isinstance(array := seen(convert(*dtype)), np.ndarray):
        raise ValueError("object __array__ method not producing an array")
    return array


def plain_array(x: Any, *dtype: Any) -> Any:
    """``x`` with only the elements of each subclass or wrapper, as ``np.asarray`` takes them."""
    if type(x) in (list, tuple):
        return mapped(plain_element, x)
    array = any_array(x, *dtype)
    return array.traced_elements[...] if is_proxy(array) else array


def plain_element(x: Any) -> Any:
    """Like ``plain_array``, for one element, which NumPy takes by ``float`` or its kin."""
    array = plain_array(x)
    if array is x or not isinstance(array, np.ndarray) or array.ndim:
        return array
    convert = _NUMBER_METHODS[array.dtype.kind]
    if not is_overridden(class_of(x), f"__{convert.__name__}__"):
        return array
    return callee(array.dtype.type)(callee(convert)(x))


def call_on_elements(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that takes each argument as ``np.asarray`` would."""
    named = {name: plain_array(value) for name, value in kwargs.items()}
    return callee(function)(*map(plain_array, args), **named)
