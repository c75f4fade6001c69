"""The interpreter of plans: runs the steps with NumPy, as an oracle that needs no emitter.

Fresh memory is filled with NaNs, and an access outside a buffer raises. It follows the order of a
kernel's loops and its scratch, but not its vectors, chunks or versions, which change no meaning. It
does not watch sums for overflow.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from numlift.engines.native.plan import steps as s
from numlift.engines.native.plan.contractions import Contraction, add_products
from numlift.engines.native.plan.kernels import Kernel
from numlift.engines.native.plan.nest_interpreter import NestInterpreter
from numlift.engines.native.plan.operands import (
    Constant,
    Immediate,
    Memory,
    Scalar,
    Temporary,
    View,
)
from numlift.ir import Dim, Equation, Symbol
from numlift.ir.interpreter import evaluate_equation
from numlift.ir.sizes import substitute
from numlift.ir.source import locate
from numlift.ops.primitives.indexing import remaining_axes


class _Retrying(Exception):
    """Ends a run with the status that is its argument."""


def interpret(plan: s.Plan, arguments: Sequence[NDArray[Any]]) -> list[NDArray[Any]] | int:
    """The plan's ``results`` and then what it returns, or else the status with which it retries.

    The arguments must have the strides of the plan's parameters. It may write to them.
    """
    run = _PlanInterpreter()
    for parameter, argument in zip(plan.parameters, arguments, strict=True):
        low, high = byte_bounds(argument)
        data = np.asarray((ctypes.c_uint8 * (high - low)).from_address(low))
        run.memories[parameter.memory] = data, argument.ctypes.data - low
        for size, extent in zip(parameter.shape, argument.shape, strict=False):
            if isinstance(size, Dim) and size.symbol:
                run.sizes[size.symbol] = extent
    for result in plan.results:
        run.allocate(result.memory)
    try:
        with np.errstate(all="ignore"):
            run.steps(plan.body)
    except _Retrying as retry:
        return int(retry.args[0])
    return [*map(run.array, plan.results), *run.returned]


class _PlanInterpreter:
    def __init__(self) -> None:
        self.memories: dict[Memory, tuple[NDArray[np.uint8], int]] = {}
        """The bytes of each live buffer, and the position among them of its first element."""
        self.sizes: dict[Symbol, int] = {}
        self.values: dict[object, Any] = {}
        self.returned: list[NDArray[Any]] = []

    def allocate(self, memory: Memory) -> None:
        assert not isinstance(memory, Constant)
        self.memories[memory] = np.full(self.value(memory.bytes), 255, np.uint8), 0

    def value(self, handle: Any) -> Any:
        if isinstance(handle, Temporary):
            return self.values[handle]
        return handle.value if isinstance(handle, Immediate) else substitute(handle, self.sizes)

    def bytes_of(self, memory: Memory) -> tuple[NDArray[np.uint8], int]:
        if isinstance(memory, Constant):
            return np.frombuffer(memory.data, np.uint8), 0
        return self.memories[memory]

    def array(self, view: View) -> NDArray[Any]:
        (data, origin), itemsize = self.bytes_of(view.memory), view.dtype.itemsize
        if 0 in (shape := self.value(view.shape)):
            return np.empty(shape, view.dtype)
        offset = sum(self.value(start.handle) * self.value(step) for start, step in view.offset)
        strides = [step * itemsize for step in self.value(view.strides)]
        return np.ndarray(shape, view.dtype, data, origin + int(offset) * itemsize, strides)

    def steps(self, steps: s.Steps) -> None:
        for step in steps:
            self._step(step)

    def _step(self, step: s.Step) -> None:
        array, memories = self.array, self.memories

        def scalar(x: Scalar) -> Any:
            return self.value(x.handle)

        match step:
            case Kernel():
                nests = NestInterpreter(step, self.value, self.bytes_of)
                self.values.update((step.results[x].handle, y) for x, y in nests.run().items())
                if nests.met_nan:
                    raise _Retrying(s.Speculation.STRONG_PRODUCTS)
            case Contraction(result, left, right):
                if not step.accumulates:
                    array(result)[...] = 0
                factors = list(map(array, left)), list(map(array, right))
                bounds = substitute(step.bounds, self.sizes)
                add_products(array(result), *factors, step.formula, bounds, step.subtracts)
            case s.LibraryCall():
                _call_library(step, list(map(array, step.operands)))
            case s.PythonCall(equation, operands, results):
                values = evaluate_equation(
                    equation, [array(x).copy() for x in operands], self.sizes
                )
                for result, value in zip(results, values, strict=True):
                    array(result)[...] = value
            case s.Scatter():
                self._scatter(step)
            case s.Allocate(buffer):
                self.allocate(buffer)
            case s.Free(buffer):
                memories.pop(buffer, None)
            case s.Swap(first, second):
                memories[first], memories[second] = memories[second], memories[first]
            case s.Load(result, source):
                self.values[result.handle] = array(source).copy()[()]
            case s.Store(destination, value):
                array(destination)[()] = scalar(value)
            case s.Copy(destination, source):
                array(destination)[...] = array(source)
            case s.DefineSize(symbol, value):
                self.sizes[symbol] = int(scalar(value))
            case s.Return(source):
                self.returned.append(array(source).copy())
            case s.Check(flag, equation, details) if scalar(flag):
                raise _error(equation, list(map(scalar, details)))
            case s.Retry(flag, status) if scalar(flag):
                raise _Retrying(status)
            case s.CheckIndex(result, position, extent, check):
                index, size = int(scalar(position)), int(scalar(extent))
                if not -size <= index < size:
                    raise _error(check, [index, size]) if check else _Retrying(s.OUT_OF_ORDER)
                self.values[result.handle] = np.int64(index % size)
            case s.If(condition, if_true, if_false):
                self.steps(if_true if scalar(condition) else if_false)
            case s.For(counter, iterations, body):
                for self.values[counter.handle] in map(np.int64, range(scalar(iterations))):
                    self.steps(body)
            case s.While(flag, body):
                while array(flag):
                    self.steps(body)

    def _scatter(self, step: s.Scatter) -> None:
        result, update = self.array(step.destination), self.array(step.update)
        indices = list(map(self.array, step.indices))
        if not indices:
            indices, update = [np.where(update, np.cumsum(update), 0)], np.arange(update.size)
        where = self.array(step.where) if step.where else None
        rank, batch = indices[0].ndim, step.batch
        kept = [*range(batch), *remaining_axes(result.ndim, step.axes, batch)]
        for position in np.ndindex(update.shape) if result.size else ():
            target = dict(zip(kept, position[:batch] + position[rank:], strict=True))
            for axis, index in zip(step.axes, indices, strict=True):
                target[axis] = np.clip(index[position[:rank]], 0, result.shape[axis] - 1)
            cell, value = tuple(target[axis] for axis in sorted(target)), update[position]
            if where is None or where[position]:
                result[cell] = step.combine(result[cell], value) if step.combine else value


def _error(check: Equation, details: Sequence[Any]) -> BaseException:
    return locate(check.params["error"](*map(int, details)), check.source)


def _call_library(call: s.LibraryCall, arrays: Sequence[NDArray[Any]]) -> None:
    routine = call.routine
    if isinstance(routine, s.Sort):
        sort = np.argsort if routine.is_indirect else np.sort
        arrays[-1][...] = sort(arrays[0], stable=routine.is_stable)
    else:
        dtypes = tuple(array.dtype for array in arrays)
        routine(*arrays[: routine.nin], out=tuple(arrays[routine.nin :]), signature=dtypes)
