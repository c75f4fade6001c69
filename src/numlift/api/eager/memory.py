"""NumPy's views and writes, emulated over a framework's immutable arrays."""

from __future__ import annotations

import abc
import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.api import engine_choice
from numlift.capture.memory import layouts
from numlift.capture.memory.layouts import Strides
from numlift.capture.memory.views import ViewChain
from numlift.capture.tensors import framework_of
from numlift.capture.trees import Resident
from numlift.engines.frameworks.executable import FrameworkExecutable
from numlift.engines.frameworks.framework import Framework
from numlift.errors import UnsupportedError
from numlift.ir import ArrayType, Program
from numlift.ops.refusals import misuse

_PACKAGES = {"jax": "jax", "jaxlib": "jax", "torch": "torch", "tensorflow": "tensorflow"}
HELD_DTYPES = "?bhilqBHILQefdFD"  # By NumPy's codes, those that they all have.


class Backend(abc.ABC):
    """How to compile programs and convert arrays, for one framework on one device."""

    name: str
    array_class: type[ArrayView]

    def __init__(self, framework: Framework) -> None:
        self._framework: Any = framework

    def compile(self, program: Program) -> Callable[[Sequence[Any]], Sequence[Any]]:
        """A function from the framework's arrays to its arrays."""
        run = FrameworkExecutable(program, self._framework).run
        return lambda arrays: [
            x if framework_of(x) else self.from_numpy(np.array(x)) for x in run(arrays)
        ]

    def from_numpy(self, array: NDArray[Any]) -> Any:
        """The framework's array of these elements. It shares the memory if that is safe."""
        return self._framework.from_numpy(array)

    def to_numpy(self, array: Any) -> NDArray[Any]:
        """A NumPy array of these elements. It is read-only, since it may share the memory."""
        host: NDArray[Any] = self._framework.to_numpy(array).view()
        host.flags.writeable = False
        return host

    @abc.abstractmethod
    def accept(self, array: Any) -> Any:
        """One of the framework's arrays as it is now, on this device."""

    @abc.abstractmethod
    def own_dtype(self, dtype: np.dtype[Any]) -> Any: ...

    @abc.abstractmethod
    def numpy_dtype(self, dtype: Any) -> np.dtype[Any] | None:
        """None unless ``dtype`` is one of the framework's."""

    def hold(self, array: NDArray[Any]) -> ArrayView:
        """An array that takes over this memory, which nobody else may write to."""
        memory = Memory(self, self.from_numpy(array), array.dtype, layout_of(array))
        return self.array_class(memory, (), memory.layout, True)

    def borrow(self, array: Any) -> ArrayView:
        """One of the framework's arrays. A write could not reach it, so it is read-only."""
        array = self.accept(array)
        if (dtype := self.numpy_dtype(array.dtype)) is None or dtype.char not in HELD_DTYPES:
            raise misuse(TypeError, f"NumPy has no dtype for {array.dtype}", "Convert the array")
        layout = layouts.packed(tuple(array.shape))
        return self.array_class(Memory(self, array, dtype, layout), (), layout, False)

    def not_followed(self) -> Exception:
        problem = (
            f"{self.name} is tracing or differentiating this array, and would lose track of it"
        )
        return misuse(UnsupportedError, problem, f"Wrap the function in nl.to_{self.name}")


@functools.cache
def backend_for(name: str, device: str | None = None) -> Backend | None:
    """The backend of an engine, or None if its arrays are NumPy's."""
    name = engine_choice.checked(name, " in NUMLIFT_ENGINE")
    framework = engine_choice.framework_on(name, device)
    return framework and _backend_of(framework)


@functools.cache
def _backend_of(framework: Framework) -> Backend:
    module = importlib.import_module(f"numlift.api.eager.for_{framework.name}")
    backend: Backend = module.BACKEND(framework)
    return backend


@functools.lru_cache(1024)
def maker_of(cls: type) -> str | None:
    """The framework that a class, or one of its bases, belongs to."""
    packages = (str(base.__module__).partition(".")[0] for base in cls.__mro__)
    return next(filter(None, map(_PACKAGES.get, packages)), None)


def can_hold(array: Any) -> bool:
    """Whether a framework can hold it: a plain array of numbers of up to 64 bits for each part."""
    return type(array) is np.ndarray and array.dtype.isnative and array.dtype.char in HELD_DTYPES


def axis_order(layout: Any) -> list[int]:
    """The axes from slowest to fastest."""
    return sorted(range(len(layout)), key=lambda axis: -abs(layout[axis]))


def packed_like(shape: Any, layout: Strides) -> tuple[Any, ...]:
    """The strides of a copy that keeps the order of the axes, or C's if that is not known."""
    is_known = layout is not None and all(type(step) is int and step for step in layout)
    is_reordered = is_known and not layouts.is_descending(shape, layout)
    return layouts.packed(shape, axis_order(layout) if is_reordered else None)


def layout_of(array: NDArray[Any]) -> tuple[Any, ...]:
    return packed_like(array.shape, layouts.of_array(array))


class Memory:
    """What views share. A write replaces ``value``, the framework's array of all the elements."""

    def __init__(self, backend: Backend, value: Any, dtype: Any, layout: tuple[Any, ...]) -> None:
        self.backend, self.layout = backend, layout
        self.type = ArrayType(map(int, value.shape), dtype)  # type: ignore[arg-type]
        self.value = value

    def on_host(self, copy: bool) -> NDArray[Any]:
        """The elements with the strides that NumPy would give them. Only a copy is writeable."""
        order, host = axis_order(self.layout), self.backend.to_numpy(self.value)
        host = np.array(host.transpose(order), order="C", copy=copy or None)
        host.flags.writeable = copy
        return host.transpose(np.argsort(order))


class ArrayView(Resident):
    """Some elements of a memory, with the strides that NumPy's array would have."""

    def __init__(self, memory: Memory, chain: ViewChain, layout: Strides, writeable: bool) -> None:
        self._memory, self._chain, self._layout, self._writeable = memory, chain, layout, writeable

    def _within(self, whole: NDArray[Any]) -> NDArray[Any]:
        """The same view of a NumPy array that holds the memory's elements."""
        for step in self._chain:
            whole = step.of_array(whole)
        if not self._writeable:
            whole = whole.view()
            whole.flags.writeable = False
        return whole
