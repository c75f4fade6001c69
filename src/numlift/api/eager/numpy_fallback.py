"""Leaving a call to NumPy, with the engine's arrays copied to the CPU and back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.api.eager.memory import ArrayView, Backend, Memory, can_hold, layout_of
from numlift.capture.plain import leaves, mapped
from numlift.ir import ArrayType

# These must see the engine's own memory, and not a copy.
_COMPARING_MEMORY = (np.shares_memory, np.may_share_memory)


class StridedAlias(Memory):
    """A view that only NumPy knows how to make, such as the real parts of complex numbers.

    It is a copy, kept in step with the original by way of the host.
    """

    def __init__(self, original: Memory, whole: NDArray[Any], view: NDArray[Any]) -> None:
        self.backend, self.layout = original.backend, layout_of(view)
        self.type = ArrayType(view.shape, view.dtype)
        self._original = original
        self._place = view.ctypes.data - whole.ctypes.data, view.strides
        self._seen, self._copy = original.value, self.backend.from_numpy(view.copy())

    def _within(self, whole: NDArray[Any]) -> NDArray[Any]:
        shape: Any = self.type.shape
        return np.ndarray(shape, self.type.dtype, whole.ravel("K"), *self._place)

    @property
    def value(self) -> Any:
        if (current := self._original.value) is not self._seen:
            view = self._within(self._original.on_host(copy=False))
            self._seen, self._copy = current, self.backend.from_numpy(view.copy())
        return self._copy

    @value.setter
    def value(self, value: Any) -> None:
        whole, bits = self._original.on_host(copy=True), f"V{self.type.dtype.itemsize}"
        view, new = self._within(whole), self.backend.to_numpy(value)
        # Its elements may overlap, and then an unchanged one must not undo a change.
        np.copyto(view, new, where=view.view(bits) != new.view(bits))
        self._original.value = self.backend.from_numpy(whole)


def on_host(view: ArrayView) -> NDArray[Any]:
    """``view`` as a read-only NumPy array. It is no copy if the framework's memory is the CPU's."""
    return view._within(view._memory.on_host(copy=False))


def through_numpy(
    backend: Backend | None, function: Callable[..., Any], args: Any, kwargs: Any
) -> Any:
    """Call ``function`` on NumPy's arrays, write back its changes, and wrap its results."""
    given, may_write = list(leaves((args, kwargs))), function not in _COMPARING_MEMORY
    views = {id(x): x for x in given if isinstance(x, ArrayView)}
    writeable = {view._memory for view in views.values() if view._writeable and may_write}
    memories = {view._memory for view in views.values()}
    wholes = {memory: memory.on_host(copy=memory in writeable) for memory in memories}
    hosts = {key: view._within(wholes[view._memory]) for key, view in views.items()}
    args, kwargs = mapped(lambda x: hosts.get(id(x), x), (args, kwargs))
    try:
        result = function(*args, **kwargs)
    finally:
        written = {memory for memory in writeable if _write_back(memory, wholes[memory])}

    def adopt(array: Any) -> Any:
        if not can_hold(array):
            return array
        for key, view in views.items():
            is_same = array.__array_interface__ == hosts[key].__array_interface__
            if is_same and (view._memory.backend is backend or view._memory in written):
                return view
        shared = (x for x in given if isinstance(x, np.ndarray) and np.may_share_memory(array, x))
        if backend is None or next(shared, None) is not None:
            return array
        original = next((m for m in memories if np.may_share_memory(array, wholes[m])), None)
        if original is None or original.backend is not backend:
            return backend.hold(array if array.flags.owndata else array.copy("K"))
        alias = StridedAlias(original, wholes[original], array)
        return backend.array_class(alias, (), alias.layout, array.flags.writeable)

    return mapped(adopt, result)


def _write_back(memory: Memory, host: NDArray[Any]) -> bool:
    if is_changed := host.tobytes() != memory.backend.to_numpy(memory.value).tobytes():
        memory.value = memory.backend.from_numpy(host.copy())
    return is_changed
