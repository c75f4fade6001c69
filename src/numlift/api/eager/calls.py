"""Running one call: in the framework's operations if it can be, and otherwise in NumPy."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from numlift.api import engine_choice
from numlift.api.eager.captures import CallSignature, MemoryType, ViewSlot, capture_for
from numlift.api.eager.memory import (
    ArrayView,
    Backend,
    Memory,
    backend_for,
    can_hold,
    layout_of,
    maker_of,
)
from numlift.api.eager.numpy_fallback import through_numpy
from numlift.capture.plain import leaves, mapped
from numlift.capture.signals import pass_on_interrupt
from numlift.capture.tensors import framework_of
from numlift.ir import ArrayType
from numlift.ops.error_settings import ErrorSettings

# Arguments that a program may hold as constants: nothing in them can change.
_CONSTANTS: tuple[type, ...] = (
    *(np.generic, np.dtype, np.ufunc, type, int, float, complex, str, range),
    *map(type, (None, ..., np._NoValue)),
)


def selected_backend() -> Backend | None:
    return backend_for(*engine_choice.chosen())


def neutral(backend: Backend | None, x: Any) -> Any:
    """``x``, but with NumPy's dtype for a framework's, and a view for a framework's array."""
    cls: Any = type(x)
    if issubclass(cls, ArrayView) or (name := maker_of(cls)) is None:
        return x
    maker = backend if backend and backend.name == name else backend_for(name)
    assert maker is not None
    if framework_of(x):
        return maker.borrow(x)
    return x if (dtype := maker.numpy_dtype(x)) is None else dtype


def call(backend: Backend | None, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call a NumPy function. The results are the arrays of ``backend``, or with none NumPy's."""
    args, kwargs = mapped(functools.partial(neutral, backend), (args, kwargs))
    given = list(leaves((args, kwargs)))
    if backend is None and not any(isinstance(x, ArrayView) for x in given):
        return function(*args, **kwargs)
    if backend is not None and _is_for_engine(backend, given):
        operands = _Operands(backend)
        arguments = mapped(operands.slot, (args, kwargs))
        captured = capture_for(CallSignature(backend, function, tuple(operands.types), arguments))
        if captured is not None:
            memories = operands.memories()
            try:
                outputs = captured.run(memories)
            except Exception as error:  # Then NumPy raises its own kind of error, in its own words.
                pass_on_interrupt(error)
            else:
                return captured.deliver(outputs, memories, operands.views)
    return through_numpy(backend, function, args, kwargs)


def framework_array(view: ArrayView, copy: bool = False) -> Any:
    """The framework's plain array of the elements that ``view`` has now."""
    if copy or view._chain:
        view = call(view._memory.backend, np.copy, (view,), {})
    return view._memory.value


def _is_for_engine(backend: Backend, given: list[Any]) -> bool:
    arrays = [x for x in given if not isinstance(x, _CONSTANTS)]
    fit = (
        x._memory.backend is backend if isinstance(x, ArrayView) else can_hold(x) for x in arrays
    )
    return bool(arrays) and all(fit) and ErrorSettings.current().is_silent


class _Operands:
    """The memories behind a call's arrays. NumPy's arrays are copied only once they are needed."""

    def __init__(self, backend: Backend) -> None:
        self.types: list[MemoryType] = []
        self.views: dict[ViewSlot, ArrayView] = {}
        self._backend = backend
        self._sources: dict[int, tuple[int, Any]] = {}

    def slot(self, x: Any) -> Any:
        if isinstance(x, ArrayView):
            number = self._number(x._memory, MemoryType(x._memory.type, False))
            operand = ViewSlot(number, x._chain, x._layout, x._writeable)
            self.views.setdefault(operand, x)
            return operand
        if type(x) is not np.ndarray:
            return x
        number = self._number(x, MemoryType(ArrayType(x.shape, x.dtype), True))
        return ViewSlot(number, (), layout_of(x), True)

    def memories(self) -> list[Memory]:
        return [x if isinstance(x, Memory) else self._copied(x) for _, x in self._sources.values()]

    def _copied(self, array: Any) -> Memory:
        backend = self._backend
        return Memory(backend, backend.from_numpy(array.copy()), array.dtype, layout_of(array))

    def _number(self, source: Any, type: MemoryType) -> int:
        if id(source) not in self._sources:
            self._sources[id(source)] = len(self.types), source
            self.types.append(type)
        return self._sources[id(source)][0]
