"""A generated function's memory, sizes and way out."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from numlift.engines.base import Finding, Part
from numlift.engines.native.codegen.access import Access, stored_type
from numlift.engines.native.emit import maths
from numlift.engines.native.emit.maths.conversion import has_register_type
from numlift.engines.native.fusion.lowering import Table
from numlift.engines.native.llvm.text import (
    F64,
    I1,
    I8,
    I32,
    I64,
    PTR,
    VOID,
    Function,
    Module,
    Register,
    Variable,
)
from numlift.engines.native.plan.nodes import Scalar, Strided
from numlift.engines.native.runtime import OUT_OF_MEMORY
from numlift.ir import SourceLine
from numlift.ir.sizes import Dim, Size, Symbol, fold

# Work is counted in eighths of an instruction, of which a core does about fifty a nanosecond.
WORK_PER_MICROSECOND = 50_000
# Code that may take longer than this checks for Ctrl-C as it goes.
LONG_WORK = 5000 * WORK_PER_MICROSECOND
_WORK_BETWEEN_POLLS = 200 * WORK_PER_MICROSECOND

# The caller's thread may have a small stack.
_STACK_BYTES, _LARGEST_ON_STACK = 64 << 10, 16 << 10
_WORTH_MENTIONING = 64
_LARGEST_EMBEDDED = 4096
_STATEMENTS_IN_BLOCK, _STATEMENTS_IN_FUNCTION = 128, 600
_HEAP_IN_REGISTERS, _HEAP_IN_TABLE = 24, 32
_TOO_MANY_BYTES = 1 << 60


class Care(enum.IntEnum):
    """Which shortcuts a kernel takes with derivatives. When one fails, it returns the next level.

    The values are statuses, so they follow the runtime's own.
    """

    PLAIN_PRODUCTS = 3
    """Strong products are computed as plain ones, and sums are factored."""
    STRONG_PRODUCTS = 4
    """The same schedule, so the same bits wherever the first gave no NaN."""
    UNFACTORED = 5


OUT_OF_ORDER = 6
"""The status of a kernel that must run again in order, and with rescaled sums.

It met an error while running ahead, or a sum overflowed.
"""


@dataclass
class Unit:
    """What the functions of one kernel share."""

    module: Module
    care: Care
    may_retry: bool
    """Whether it may end with ``OUT_OF_ORDER``."""
    is_explained: bool = False
    """Whether anyone will read the ``outline``, which else leaves out the loops of regions."""
    watches_loops: bool = False
    """Whether the sums inside the program's loops are tested for overflow too."""
    inputs: list[Strided] = field(default_factory=list)
    sizes: dict[Symbol, Register] = field(default_factory=dict)
    hosts: list[Callable[[int], None]] = field(default_factory=list)
    imports: dict[str, int] = field(default_factory=dict)
    inlined_maths: float = 0
    outline: list[Part] = field(default_factory=list)
    scratch: list[Finding] = field(default_factory=list)
    constants: dict[bytes, str] = field(default_factory=dict)
    """Those that the kernel imports, and so must outlive it."""

    def note_scratch(
        self, size: Size, dtype: np.dtype[Any], purpose: str, source: SourceLine | None
    ) -> None:
        count = size * dtype.itemsize
        if isinstance(count, Dim) or count > _WORTH_MENTIONING:
            amount = f"{count:,}" if isinstance(count, int) else count
            self.scratch.append(Finding(f"{amount} bytes {purpose}", source))

    def constant(self, data: bytes) -> str:
        """The name of a global that holds ``data``."""
        if len(data) <= _LARGEST_EMBEDDED:
            return self.module.table(data)
        if data not in self.constants:
            name = self.constants[data] = f"constant{len(self.constants)}"
            self.module.globals[name] = "external constant [0 x i8]"
            self.imports[name] = np.frombuffer(data, np.uint8).ctypes.data
        return self.constants[data]


@dataclass(eq=False)
class FixedMemory:
    pointer: Register


@dataclass(eq=False)
class PassedMemory:
    """An argument or a result, whose address is read where needed: there may be thousands."""

    slots: Register
    place: int


class HeapMemory:
    """An allocation that a loop reuses, and that is freed however the function ends."""

    def __init__(self, pointer: Variable, capacity: Variable) -> None:
        self.pointer = pointer
        self.capacity = capacity

    def release(self) -> None:
        pointer = self.pointer.get()
        pointer.function.call("nl_free", VOID, [pointer])
        self.pointer.set(0)
        self.capacity.set(0)

    def swap(self, other: HeapMemory) -> None:
        for ours, theirs in ((self.pointer, other.pointer), (self.capacity, other.capacity)):
            first, second = ours.get(), theirs.get()
            ours.set(second)
            theirs.set(first)


def _entry_of(table: Register, place: Register | int) -> HeapMemory:
    pointer = table.advance(I64, place * 2)
    return HeapMemory(Variable(pointer, PTR), Variable(pointer.advance(I64, 1), I64))


Memory: TypeAlias = FixedMemory | PassedMemory | HeapMemory | Table


@dataclass
class Sharing:
    """What has been learnt about code that is meant to run on several threads."""

    calls_python: bool = False
    replaced: set[Memory] = field(default_factory=set)
    """The memories that it writes whole."""


class Frame:
    """A function that takes the run first, and returns a status."""

    def __init__(self, unit: Unit, function: Function) -> None:
        self.unit = unit
        self.function = function
        self.run = function.parameters[0]
        self.sharing: Sharing | None = None
        with function.at_entry():
            self._status = function.variable(I32, 0)
            self._fuel = function.variable(I64, _WORK_BETWEEN_POLLS)
        self._exit = function.label()
        self._heap: list[HeapMemory] = []
        self._tables: list[Register] = []
        self._stack_bytes = 0
        self._statements = 0
        self._nan_flags: dict[int, Variable] = {}

    def take(self, register: Register) -> Register:
        """A value as this function sees it."""
        return register

    def integer(self, value: int) -> Register:
        return self.function.constant(I64, value)

    def size(self, size: Size) -> Register:
        if not isinstance(size, Dim):
            return self.integer(size)
        signed = [np.dtype(np.int64)] * 2
        result: Register = fold(
            size,
            lambda symbol: self.take(self.unit.sizes[symbol]),
            lambda value, by: maths.emit("floor_divide", signed, [value, self.integer(by)]),
            lambda value: value.intrinsic("smax", 0),
        )
        return result

    def scalar(self, handle: Any) -> Register:
        return self.take(handle) if isinstance(handle, Register) else self.size(handle)

    def address(self, memory: Memory) -> Register:
        if isinstance(memory, Table):
            return self.function.symbol(self.unit.constant(memory.data))
        if isinstance(memory, PassedMemory):
            cell = memory.slots.advance(PTR, memory.place)
            return self.function.assign(PTR, f"load ptr, {cell}, !invariant.load !{{}}")
        return (
            self.take(memory.pointer) if isinstance(memory, FixedMemory) else memory.pointer.get()
        )

    def first_element(self, array: Strided) -> Register:
        address = self.address(array.memory)
        for start, stride in array.offset:
            steps = self.scalar(start.handle if isinstance(start, Scalar) else start)
            address = address.advance(stored_type(array.dtype), steps * self.size(stride))
        return address

    def element(self, array: Strided, position: Sequence[Register]) -> Access:
        steps = (index * self.size(s) for index, s in zip(position, array.strides, strict=True))
        return Access(self.first_element(array), array.dtype, sum(steps, self.integer(0)))

    def pack(self, values: Sequence[Register]) -> Register:
        """The address of 8-byte cells that hold these values."""
        cells = self.function.stack(I64, len(values))
        for place, value in enumerate(values):
            cells.advance(I64, place).store(value)
        return cells

    def located(self, array: Strided) -> Scalar | Strided:
        """An array as it is, but a scalar in a register."""
        if array.shape or not has_register_type(array.dtype):
            return array
        return Scalar(self.element(array, ()).read(), array.dtype)

    def copy_bytes(self, source: Strided, destination: Strided) -> None:
        """From one whole array to another of its type."""
        size = self.size(math.prod(source.shape, start=source.dtype.itemsize))
        ends = map(self.first_element, (destination, source))
        volatile = self.function.constant(I1, False)
        self.function.call("llvm.memcpy.p0.p0.i64", VOID, [*ends, size, volatile])

    def allocate(self, factors: Sequence[Size | Register]) -> FixedMemory | HeapMemory:
        """As many bytes as the product of ``factors``, aligned for any vector."""
        fixed = math.prod(factor for factor in factors if isinstance(factor, int))
        varying = [self.scalar(factor) for factor in factors if not isinstance(factor, int)]
        if not varying and fixed <= min(_LARGEST_ON_STACK, _STACK_BYTES - self._stack_bytes):
            self._stack_bytes += fixed
            return FixedMemory(self.function.stack(I8, fixed, align=64 if fixed > 256 else 8))
        needed = self.integer(min(fixed, _TOO_MANY_BYTES))
        if varying:
            rough = math.prod((x.cast("sitofp", F64) for x in varying), start=float(fixed))
            exact = math.prod(varying, start=needed)
            assert isinstance(rough, Register)
            needed = (rough < float(_TOO_MANY_BYTES)).select(exact, _TOO_MANY_BYTES)
        memory = self._new_heap_memory()
        with self.function.when(needed > memory.capacity.get()):
            memory.release()
            pointer = self.function.call("nl_allocate", PTR, [needed])
            self.leave_if(pointer.equals(0), OUT_OF_MEMORY)
            memory.pointer.set(pointer)
            memory.capacity.set(needed)
        return memory

    def _new_heap_memory(self) -> HeapMemory:
        """In registers for the first few. More would cost LLVM time at every way out."""
        function, place = self.function, len(self._heap) - _HEAP_IN_REGISTERS
        with function.at_entry():
            if place < 0:
                memory = HeapMemory(function.variable(PTR, 0), function.variable(I64, 0))
            else:
                if place % _HEAP_IN_TABLE == 0:
                    self._tables.append(function.stack(I64, 2 * _HEAP_IN_TABLE))
                    self._tables[-1].store(function.constant(I64.times(2 * _HEAP_IN_TABLE), 0))
                memory = _entry_of(self._tables[-1], place % _HEAP_IN_TABLE)
        self._heap.append(memory)
        return memory

    @property
    def is_long(self) -> bool:
        """Whether more code had better go elsewhere, as LLVM is slow on long functions."""
        return self._statements > _STATEMENTS_IN_FUNCTION

    def leave(self, status: Register | int) -> None:
        self._status.set(status)
        self.function.jump(self._exit)

    def leave_if(self, condition: Register, status: Register | int) -> None:
        with self.function.when(condition, rare=True):
            self.leave(status)

    def count_statement(self) -> None:
        """End a long basic block, since LLVM takes time quadratic in its length."""
        self._statements += 1
        if self._statements % _STATEMENTS_IN_BLOCK == 0:
            # Never taken, but a volatile load hides that, so that the blocks stay apart.
            with self.function.at_entry():
                zero = self.function.variable(I32, 0)
            status = self.function.assign(I32, f"load volatile i32, {zero.address}")
            self.leave_if(status.differs(0), status)

    def watch_for_nan(self, value: Register) -> None:
        is_nan, lanes = value.differs(value), value.type.lanes
        if lanes not in self._nan_flags:
            with self.function.at_entry():
                self._nan_flags[lanes] = self.function.variable(is_nan.type, False)
        self._nan_flags[lanes].set(self._nan_flags[lanes].get() | is_nan)

    def leave_on_nan(self) -> None:
        """Ask for strong products if a value watched since the last call was NaN."""
        while self._nan_flags:
            _, flag = self._nan_flags.popitem()
            self.leave_if(flag.get().any(), Care.STRONG_PRODUCTS)
            flag.set(False)  # Lets LLVM see that no turn of an outer loop inherits it.

    def call(self, name: str, *operands: Register) -> None:
        """Call a function of the run, and leave with its status unless that is zero."""
        status = self.function.call(name, I32, [self.run, *operands])
        self.leave_if(status.differs(0), status)

    def spend(self, work: Register | int) -> None:
        """Count work done, and check for signals now and then."""
        fuel = self._fuel.get() - work
        self._fuel.set(fuel)
        with self.function.when(fuel < 0, rare=True):
            self._fuel.set(_WORK_BETWEEN_POLLS)
            self.poll()

    def poll(self) -> None:
        self.call("nl_poll")

    def on_exit(self, status: Register) -> None:
        """Emit whatever else must happen however the function ends."""

    def close(self) -> None:
        self.function.place(self._exit)
        self.on_exit(self._status.get())
        for memory in self._heap[:_HEAP_IN_REGISTERS]:
            memory.release()
        for table in self._tables:
            with self.function.count(0, _HEAP_IN_TABLE) as place:
                _entry_of(table, place).release()
        self.function.ret(self._status.get())


class ChunkFrame(Frame):
    """The body of a parallel loop, or part of a long kernel. It gets its values from a context."""

    def __init__(self, parent: Frame) -> None:
        module = parent.unit.module
        function = module.function(f"chunk{len(module.functions)}", I32, [PTR, PTR, I64])
        super().__init__(parent.unit, function)
        self.parent, self.sharing = parent, parent.sharing
        self.number = function.parameters[2]
        self._taken: dict[Register, Register] = {}
        self._addresses: dict[Memory, Register] = {}

    def take(self, register: Register) -> Register:
        if register.function is self.function:
            return register
        if not register.text.startswith("%"):
            return Register(self.function, register.type, register.text)
        register = self.parent.take(register)
        if register not in self._taken:
            with self.function.at_entry():
                cell = self.function.parameters[1].advance(I64, len(self._taken))
                self._taken[register] = cell.load(register.type)
        return self._taken[register]

    def address(self, memory: Memory) -> Register:
        if isinstance(memory, HeapMemory | PassedMemory) and memory not in self._heap:
            if memory not in self._addresses:
                self._addresses[memory] = self.take(self.parent.address(memory))
            return self._addresses[memory]
        return super().address(memory)

    def launch(self, chunks: Register | None) -> None:
        """Finish this function, and have the parent run it on every chunk, or else just call it."""
        self.close()
        context = self.parent.pack(list(self._taken))
        if chunks is None:
            self.function.attributes.append("noinline")
            self.parent.call(self.function.name, context, self.parent.integer(0))
        else:
            body = self.parent.function.symbol(self.function.name)
            self.parent.call("nl_parallel", body, context, chunks)
