"""Arrays and dtypes, to and from a framework's own."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.api.eager.calls import framework_array, neutral, selected_backend
from numlift.api.eager.memory import HELD_DTYPES, ArrayView, Backend
from numlift.capture.callees.cloning import clone
from numlift.capture.plain import mapped
from numlift.ir import building
from numlift.ops.refusals import misuse


class _AnyArray(type):
    def __instancecheck__(cls, value: object) -> bool:
        is_any = cls is ndarray and isinstance(value, np.ndarray | ArrayView)
        return is_any or super().__instancecheck__(value)


class ndarray(np.ndarray, metaclass=_AnyArray):
    """For ``isinstance`` and annotations: an array of ``numlift.numpy``, on any engine."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return np.ndarray.__new__(np.ndarray if cls is ndarray else cls, *args, **kwargs)


def to_numpy(x: Any, *, copy: bool | None = None) -> NDArray[Any]:
    """``x`` as a NumPy array, from any engine or framework.

    Unless ``copy`` is true, it shares the memory where it can. If that memory is a framework's,
    the result is read-only.
    """
    if building() is None:
        x = mapped(lambda leaf: neutral(None, leaf), x)
    array: NDArray[Any] = clone(np.array)(x, copy=copy or None)
    return array


def to_engine(x: Any, *, copy: bool | None = None) -> Any:
    """``x`` as the plain array of the selected engine's framework, for that framework's own code.

    Its operators and methods are the framework's. Unless ``copy`` is true, it shares the memory
    where it safely can. On the native and NumPy engines this is ``to_numpy``.
    """
    if building() is not None or (backend := selected_backend()) is None:
        return to_numpy(x, copy=copy)
    x = neutral(backend, x)
    if isinstance(x, ArrayView) and x._memory.backend is backend:
        return framework_array(x, bool(copy))
    array = to_numpy(x, copy=copy)
    return backend.from_numpy(np.asarray(array, _held_by(backend, array.dtype)))


def as_dtype(dtype: Any) -> np.dtype[Any]:
    """The NumPy dtype for a name, a Python type, or a dtype of NumPy or of any framework."""
    found: np.dtype[Any] = np.dtype(neutral(None, dtype))
    return found


def engine_dtype(dtype: Any) -> Any:
    """What the selected engine's framework calls ``dtype``, which is anything for ``as_dtype``."""
    backend, dtype = selected_backend(), as_dtype(dtype)
    return dtype if backend is None else backend.own_dtype(_held_by(backend, dtype))


def _held_by(backend: Backend, dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.char not in HELD_DTYPES:
        problem = f"the {backend.name} engine has no arrays of {dtype}"
        raise misuse(TypeError, problem, "Convert it to a dtype of numbers, of up to 64 bits")
    return np.dtype(dtype.name)
