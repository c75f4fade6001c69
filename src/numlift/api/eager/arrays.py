"""The arrays that ``numlift.numpy`` gives on a framework's engine."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import numlift.numpy
from numlift.api.eager.calls import call, framework_array, selected_backend
from numlift.api.eager.captures import AttributeCall
from numlift.api.eager.memory import ArrayView
from numlift.api.eager.numpy_fallback import on_host
from numlift.errors import UnsupportedError
from numlift.ir import building
from numlift.ir.tracebacks import HiddenFrames
from numlift.ops.refusals import misuse

_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_OTHER_OPERATORS = "lt le gt ge eq ne neg pos abs invert divmod rdivmod getitem setitem contains"
_CONVERSIONS = "bool int float complex index format str"
# These describe NumPy's own memory, or only make Python's values.
_ON_HOST = {"base", "ctypes", "data", "dump", "dumps", "tobytes", "tofile", "tolist"}


class FrameworkArray(ArrayView):
    """A framework's array, with the methods, operators, views and writes of NumPy's."""

    __hash__ = None  # type: ignore[assignment]

    dtype = property(lambda self: self._memory.type.dtype)
    shape = property(lambda self: (self._chain[-1] if self._chain else self._memory.type).shape)
    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: int(np.prod(self.shape)))
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)
    flags = property(lambda self: _ArrayFlags(self))
    flat = property(
        lambda self: _FlatIterator(self), lambda self, x: self.flat.__setitem__(slice(None), x)
    )
    device = "cpu"  # The only one that NumPy's functions take.

    def _call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with HiddenFrames():
            return call(None if building() else self._memory.backend, function, args, kwargs)

    def _own(self) -> Any:
        return framework_array(self)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        if not self.shape:
            raise TypeError("iteration over a 0-d array")
        return map(
            functools.partial(self._call, AttributeCall("__getitem__"), self), range(len(self))
        )

    def __reversed__(self) -> Iterator[Any]:
        return FrameworkArray.__iter__(self._call(np.flip, self, 0))

    def __repr__(self) -> str:
        return f"{on_host(self)!r} on {self._memory.backend.name}"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(on_host(self), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(
            ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs
        )

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self._call(function, *args, **kwargs)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return numlift.numpy

    def __dlpack__(self, **options: Any) -> Any:
        return self._own().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._memory.value.__dlpack_device__()

    def __copy__(self) -> Any:
        return self._call(np.copy, self)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _unpickled, (np.array(self),)

    def resize(self, *args: Any, **kwargs: Any) -> None:
        problem = f"an array of the {self._memory.backend.name} engine cannot be resized in place"
        raise misuse(UnsupportedError, problem, "Make a new one, with xp.resize or xp.pad")

    def setflags(self, write: bool | None = None) -> None:
        if write is not None:
            self.flags.writeable = write


def _unpickled(array: Any) -> Any:
    return call(selected_backend(), np.asarray, (array,), {})


class _FlatIterator:
    def __init__(self, array: FrameworkArray) -> None:
        self._array = array

    def __getitem__(self, key: Any) -> Any:
        return self._array._call(AttributeCall("flat.__getitem__"), self._array, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._array._call(AttributeCall("flat.__setitem__"), self._array, key, value)

    def __len__(self) -> int:
        return int(self._array.size)

    def __iter__(self) -> Iterator[Any]:
        return on_host(self._array).flat


class _ArrayFlags:
    def __init__(self, array: FrameworkArray) -> None:
        vars(self)["_array"] = array

    def __getattr__(self, name: str) -> Any:
        if name == "writeable":
            return self._array._writeable
        return getattr(on_host(self._array).flags, name)

    def __setattr__(self, name: str, value: bool) -> None:
        if name != "writeable" or (value and not self._array._writeable):
            raise ValueError(f"cannot set the flag {name} of this array to {value}; use a copy")
        self._array._writeable = bool(value)

    def __getitem__(self, key: Any) -> Any:
        return self.writeable if key in ("W", "WRITEABLE") else on_host(self._array).flags[key]


def _assign(name: str, array: Any, value: Any) -> None:
    setattr(array, name, value)


def _member(name: str, on_engine: bool) -> Any:
    member = AttributeCall(name)

    def run(self: FrameworkArray, /, *args: Any, **kwargs: Any) -> Any:
        if on_engine:
            return self._call(member, self, *args, **kwargs)
        return member(on_host(self), *args, **kwargs)

    def assign(self: FrameworkArray, value: Any) -> None:
        self._call(functools.partial(_assign, name), self, value)

    if callable(original := getattr(np.ndarray, name)):
        return functools.wraps(original)(run)
    return property(run, assign if name in ("real", "imag") else None, doc=original.__doc__)


_operators = [
    *(prefix + name for name in _BINARY.split() for prefix in ("", "r", "i")),
    *_OTHER_OPERATORS.split(),
]
for _name in _operators:
    setattr(FrameworkArray, f"__{_name}__", _member(f"__{_name}__", on_engine=True))
for _name in _CONVERSIONS.split():
    setattr(FrameworkArray, f"__{_name}__", _member(f"__{_name}__", on_engine=False))
for _name in vars(np.ndarray).keys() - vars(FrameworkArray).keys():
    if not _name.startswith("_"):
        setattr(FrameworkArray, _name, _member(_name, on_engine=_name not in _ON_HOST))
