"""Helpers over the IR writer for systems code: C structures, atomics and early exits."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator, Sequence

from numlift.engines.native.llvm.text import (
    I1,
    I8,
    I32,
    I64,
    PTR,
    VOID,
    Function,
    Operand,
    Register,
    Type,
    Variable,
)

_FIELD_TYPES: dict[type, Type] = {ctypes.c_int32: I32, ctypes.c_int64: I64}


class Struct:
    """A C structure at an address, whose attributes are its fields as ``Variable``s.

    The ctypes class is the one statement of the layout, for Python and generated code alike.
    """

    def __init__(self, layout: type[ctypes.Structure], address: Register) -> None:
        self._layout = layout
        self.address = address

    @classmethod
    def at(cls, layout: type[ctypes.Structure], array: Register, index: Register) -> Struct:
        return cls(layout, array.advance(I8, index * ctypes.sizeof(layout)))

    def __getattr__(self, name: str) -> Variable:
        declared = next(field[1] for field in self._layout._fields_ if field[0] == name)
        address = self.address.advance(I8, getattr(self._layout, name).offset)
        return Variable(address, _FIELD_TYPES.get(declared, PTR))


def atomic_get(cell: Variable) -> Register:
    instruction = f"load atomic {cell.type}, {cell.address} seq_cst, align 8"
    return cell.address.function.assign(cell.type, instruction)


def atomic_update(cell: Variable, operation: str, value: Operand) -> Register:
    """Apply ``xchg``, ``add``, ``umin`` or the like, and return what the cell held before."""
    instruction = f"atomicrmw {operation} {cell.address}, {_operand(cell, value)} seq_cst"
    return cell.address.function.assign(cell.type, instruction)


def atomic_replace(cell: Variable, expected: Operand, value: Operand) -> Register:
    """Store ``value`` if the cell holds ``expected``, and return whether it did."""
    function = cell.address.function
    old, new = _operand(cell, expected), _operand(cell, value)
    pair = function.assign(cell.type, f"cmpxchg {cell.address}, {old}, {new} seq_cst seq_cst")
    return function.assign(I1, f"extractvalue {{{cell.type}, i1}} {pair.text}, 1")


def _operand(cell: Variable, value: Operand) -> Register:
    if isinstance(value, Register):
        return value
    return cell.address.function.constant(cell.type, value)


@contextlib.contextmanager
def repeat(function: Function) -> Iterator[str]:
    """A loop that runs until its body jumps to the label that is yielded, or returns."""
    head, after = function.label(), function.label()
    function.place(head)
    yield after
    function.jump(head)
    function.place(after)


def jump_if(condition: Register, label: str) -> None:
    with condition.function.when(condition):
        condition.function.jump(label)


def return_if(condition: Register, value: Operand | None = None) -> None:
    with condition.function.when(condition):
        condition.function.ret(value)


def packed(function: Function, values: Sequence[Register]) -> Register:
    """The address of 8-byte cells that hold these values."""
    cells = function.stack(I64, len(values))
    for place, value in enumerate(values):
        cells.advance(I64, place).store(value)
    return cells


def prefetch(address: Register, to_write: bool = False) -> None:
    """A hint, which cannot fault wherever it points."""
    options = (address.function.constant(I32, value) for value in (int(to_write), 3, 1))
    address.function.call("llvm.prefetch.p0", VOID, [address, *options])


def align_down(pointer: Register, alignment: int) -> Register:
    return pointer.advance(I8, -(pointer.cast("ptrtoint", I64) & (alignment - 1)))
