"""The generated builtin function through which Python calls every kernel.

It checks the arguments against a table, allocates the results and runs the kernel. Its ``self`` is
a tuple that starts with that table and the kernel's callback. The table is an ``EntryHeader``, then
a ``LeafRecord`` for each parameter and result, then their ``AxisRecord``s.
"""

from __future__ import annotations

import ctypes
import enum

from numlift.engines.native.llvm.idioms import Struct, jump_if
from numlift.engines.native.llvm.text import I8, I32, I64, PTR, VOID, Module, Register, Variable
from numlift.engines.native.runtime.core.run import OUT_OF_MEMORY
from numlift.engines.native.runtime.python.callbacks import (
    hold_gil,
    release_gil,
    start_run,
)
from numlift.engines.native.runtime.python.numpy_abi import (
    C_CONTIGUOUS,
    F_CONTIGUOUS,
    ArrayObject,
    ScalarObject,
)
from numlift.engines.native.runtime.python.results import handling

SCALAR_CELLS = 2
"""How many 8-byte cells each leaf has for a value that is not held by an object."""

_STACK_CELLS = 384
_MAX_DIMENSIONS = 64
_METH_FASTCALL = 0x80


class Storage(enum.IntEnum):
    """Where a leaf's data is."""

    ARRAY = 0
    INLINE = 1  # In the object itself: a NumPy scalar or a Python float.
    INTEGER = 2  # A Python int or bool, which is converted.


class EntryHeader(ctypes.Structure):
    _fields_ = (
        ("kernel", ctypes.c_void_p),
        ("releases_gil", ctypes.c_int64),
        ("parameters", ctypes.c_int64),
        ("results", ctypes.c_int64),
        ("sizes", ctypes.c_int64),
    )


class LeafRecord(ctypes.Structure):
    _fields_ = (
        ("storage", ctypes.c_int64),
        ("type", ctypes.c_void_p),
        ("twin_type", ctypes.c_void_p),  # np.longlong is a second type for the dtype int64.
        ("dtype", ctypes.c_void_p),
        ("itemsize", ctypes.c_int64),
        ("flags", ctypes.c_int32),  # Those that an array must have.
        ("ndim", ctypes.c_int64),
        ("first_axis", ctypes.c_int64),
    )


class AxisRecord(ctypes.Structure):
    _fields_ = (
        ("extent", ctypes.c_int64),  # ~n stands for run-time size number n.
        ("byte_stride", ctypes.c_int64),  # Unused if the leaf is contiguous.
    )


def define_entry(module: Module) -> None:
    """``ptr nl_new_entry(ptr self)``: a new builtin."""
    _CallWriter(module).write()
    module.globals["entry_name"] = 'private constant [7 x i8] c"kernel\\00"'
    module.globals["entry_definition"] = (
        "internal global {ptr, ptr, i32, ptr} "
        f"{{ptr @entry_name, ptr @call, i32 {_METH_FASTCALL}, ptr null}}"
    )
    function = module.function("nl_new_entry", PTR, [PTR], exported=True)
    null = function.constant(PTR, 0)
    operands = [function.symbol("entry_definition"), function.parameters[0], null]
    function.ret(function.call("PyCFunction_NewEx", PTR, operands))


class _CallWriter:
    """Writes ``ptr call(ptr self, ptr arguments, i64 count)``."""

    def __init__(self, module: Module) -> None:
        self.function = function = module.function("call", PTR, [PTR, PTR, I64])
        state, self.arguments, self.argument_count = function.parameters
        table, self.callback = (
            function.call("PyTuple_GetItem", PTR, [state, function.constant(I64, position)])
            for position in range(2)
        )
        self.header = Struct(EntryHeader, function.call("PyBytes_AsString", PTR, [table]))
        self.parameter_count = self.header.parameters.get()
        self.leaf_count = self.parameter_count + self.header.results.get()
        self.leaves = self.header.address.advance(I8, ctypes.sizeof(EntryHeader))
        self.axes = Struct.at(LeafRecord, self.leaves, self.leaf_count).address

        slot_count = self.leaf_count + self.header.sizes.get()
        self.stack_cells = function.stack(I64, _STACK_CELLS)
        self.slots = self._reserve(slot_count + self.leaf_count * SCALAR_CELLS)
        self.sizes = self.slots.advance(I64, self.leaf_count)
        self.scalars = self.slots.advance(I64, slot_count)

        self.results = function.variable(PTR, 0)
        self.answer = function.variable(PTR, 0)
        self.mismatch, self.finish = function.label(), function.label()

    def write(self) -> None:
        function = self.function
        self._match_arguments()
        self._allocate_results()
        self._run_kernel()
        self._box_scalar_results()
        self.answer.set(self.results.get())
        self.results.set(0)
        function.jump(self.finish)

        function.place(self.mismatch)
        self.answer.set(self._new_reference(function.symbol("_Py_NoneStruct")))

        function.place(self.finish)
        function.call("Py_DecRef", VOID, [self.results.get()])
        with function.when(self.slots.differs(self.stack_cells)):
            function.call("PyMem_Free", VOID, [self.slots])
        function.ret(self.answer.get())

    def _reserve(self, cell_count: Register) -> Register:
        function = self.function
        function.module.globals["_Py_NoneStruct"] = "external global i8"
        cells = function.variable(PTR, self.stack_cells)
        with function.when(cell_count > _STACK_CELLS, rare=True):
            cells.set(function.call("PyMem_Malloc", PTR, [cell_count * 8]))
            with function.when(cells.get().equals(0)):
                function.ret(function.call("PyErr_NoMemory", PTR, []))
        return cells.get()

    def _match_arguments(self) -> None:
        function = self.function
        self._require(self.argument_count.equals(self.parameter_count))
        with function.count(0, self.header.sizes.get()) as index:
            self._size(index).set(-1)
        with function.count(0, self.parameter_count) as index:
            leaf, argument = self._leaf(index), self.arguments.advance(PTR, index).load(PTR)
            scalar = Struct(ScalarObject, argument)
            given = scalar.type.get()
            self._require(given.equals(leaf.type.get()) | given.equals(leaf.twin_type.get()))
            self._slot(index).set(scalar.value.address)
            with function.when(leaf.storage.get().equals(Storage.ARRAY)):
                array = Struct(ArrayObject, argument)
                self._match_array(leaf, array)
                self._slot(index).set(array.data.get())
            with function.when(leaf.storage.get().equals(Storage.INTEGER)):
                overflow = function.variable(I32)
                operands = [argument, overflow.address]
                value = function.call("PyLong_AsLongLongAndOverflow", I64, operands)
                self._require(overflow.get().equals(0))
                self._use_scalar_cells(index).store(value)

    def _match_array(self, leaf: Struct, array: Struct) -> None:
        function = self.function
        dtypes = [array.dtype.get(), leaf.dtype.get()]
        flags, ndim = leaf.flags.get(), leaf.ndim.get()
        self._require(array.ndim.get().cast("zext", I64).equals(ndim))
        self._require((array.flags.get() & flags).equals(flags))
        with function.when(dtypes[0].differs(dtypes[1]), rare=True):
            self._require(function.call("PyArray_EquivTypes", I8, dtypes).differs(0))
        is_strided = (flags & (C_CONTIGUOUS | F_CONTIGUOUS)).equals(0)
        with function.count(0, ndim) as position:
            axis = self._axis(leaf, position)
            extent = array.shape.get().advance(I64, position).load(I64)
            stride = array.strides.get().advance(I64, position).load(I64)
            self._require(self._extent(axis, first_seen=extent).equals(extent))
            with function.when(is_strided & (extent > 1)):
                self._require(stride.equals(axis.byte_stride.get()))

    def _allocate_results(self) -> None:
        function = self.function
        self.results.set(
            self._checked(function.call("PyTuple_New", PTR, [self.header.results.get()]))
        )
        shape = function.stack(I64, _MAX_DIMENSIONS)
        with function.count(self.parameter_count, self.leaf_count) as index:
            leaf = self._leaf(index)
            self._use_scalar_cells(index)
            with function.when(leaf.storage.get().equals(Storage.ARRAY)):
                ndim, size = leaf.ndim.get(), function.variable(I64, leaf.itemsize.get())
                with function.count(0, ndim) as position:
                    extent = self._extent(self._axis(leaf, position))
                    shape.advance(I64, position).store(extent)
                    size.set(size.get() * extent)
                dtype = self._new_reference(leaf.dtype.get())  # NumPy takes this reference over.
                null, no_flags = function.constant(PTR, 0), function.constant(I32, 0)
                operands = [leaf.type.get(), dtype, ndim.cast("trunc", I32), shape]
                operands += [null, null, no_flags, null]
                with handling(size.get()):
                    array = function.call("PyArray_NewFromDescr", PTR, operands)
                self._set_result(index, array)
                self._slot(index).set(Struct(ArrayObject, array).data.get())

    def _run_kernel(self) -> None:
        function = self.function
        run = start_run(function, self.callback)
        with function.when(self.header.releases_gil.get().differs(0)):
            release_gil(function, run)
        status = function.call_pointer(self.header.kernel.get(), I32, [run.address, self.slots])
        was_released = hold_gil(function, run)
        jump_if(run.raised.get().differs(0), self.finish)
        with function.when(was_released):  # As it is around every inner loop, which may raise.
            jump_if(function.call("PyErr_Occurred", PTR, []).differs(0), self.finish)
        with function.when(status.equals(OUT_OF_MEMORY), rare=True):
            function.call("PyErr_NoMemory", PTR, [])
            function.jump(self.finish)
        with function.when(status.differs(0), rare=True):
            self.answer.set(function.call("PyLong_FromLong", PTR, [status.cast("sext", I64)]))
            function.jump(self.finish)

    def _box_scalar_results(self) -> None:
        function = self.function
        with function.count(self.parameter_count, self.leaf_count) as index:
            leaf = self._leaf(index)
            with function.when(leaf.storage.get().equals(Storage.INLINE)):
                operands = [self._slot(index).get(), leaf.dtype.get(), function.constant(PTR, 0)]
                self._set_result(index, function.call("PyArray_Scalar", PTR, operands))

    def _leaf(self, index: Register) -> Struct:
        return Struct.at(LeafRecord, self.leaves, index)

    def _axis(self, leaf: Struct, position: Register) -> Struct:
        return Struct.at(AxisRecord, self.axes, leaf.first_axis.get() + position)

    def _slot(self, index: Register) -> Variable:
        return Variable(self.slots.advance(PTR, index), PTR)

    def _size(self, index: Register) -> Variable:
        return Variable(self.sizes.advance(I64, index), I64)

    def _use_scalar_cells(self, index: Register) -> Register:
        cells = self.scalars.advance(I64, index * SCALAR_CELLS)
        self._slot(index).set(cells)
        return cells

    def _extent(self, axis: Struct, first_seen: Register | None = None) -> Register:
        """An axis's extent. A run-time size that is not bound yet becomes ``first_seen``."""
        extent = self.function.variable(I64, axis.extent.get())
        with self.function.when(extent.get() < 0):
            size = self._size(~extent.get())
            if first_seen is not None:
                size.set((size.get() < 0).select(first_seen, size.get()))
            extent.set(size.get())
        return extent.get()

    def _require(self, condition: Register) -> None:
        jump_if(~condition, self.mismatch)

    def _checked(self, new_object: Register) -> Register:
        jump_if(new_object.equals(0), self.finish)
        return new_object

    def _set_result(self, index: Register, new_object: Register) -> None:
        operands = [self.results.get(), index - self.parameter_count, self._checked(new_object)]
        self.function.call("PyTuple_SetItem", I32, operands)

    def _new_reference(self, python_object: Register) -> Register:
        self.function.call("Py_IncRef", VOID, [python_object])
        return python_object
