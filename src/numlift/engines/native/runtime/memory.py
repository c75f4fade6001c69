"""The allocator of kernels' temporary buffers.

``malloc`` hands freed mid-size blocks back to the system, so that each call of a kernel would
fault all their pages in again. Those blocks are rounded up to a power of two and shelved instead.
"""

from __future__ import annotations

import ctypes
import mmap

from numlift.engines.native.llvm.text import (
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
from numlift.engines.native.runtime.idioms import Record, atomic_get, atomic_replace, return_if

_ALIGNMENT = 64
_HUGE_PAGE_THRESHOLD = 4 * 2**20
# The shelf of order n holds blocks of 2**n bytes, together at most one block of the last order.
_FIRST_ORDER, _LAST_ORDER = 16, 25
_SHELF_PLACES = 64


class Header(ctypes.Structure):
    """What lies just before a buffer."""

    _fields_ = (("block", ctypes.c_void_p), ("order", ctypes.c_int64))


def define_memory(module: Module) -> None:
    places = (_LAST_ORDER - _FIRST_ORDER + 1) * _SHELF_PLACES
    module.globals["shelves"] = f"internal global [{places} x ptr] zeroinitializer"
    _define_allocate(module)
    _define_free(module)


def _define_allocate(module: Module) -> None:
    """``ptr nl_allocate(i64 bytes)``: aligned memory, or null."""
    function = module.function("nl_allocate", PTR, [I64], exported=True)
    (requested,) = function.parameters
    return_if(requested < 0, 0)
    order = 64 - function.call("llvm.ctlz.i64", I64, [requested - 1, function.constant(I1, 0)])
    with function.count(0, _shelf_length(order)) as index:
        place = _place(function, order, index)
        spare = atomic_get(place)
        with function.when(spare.differs(0)):
            return_if(atomic_replace(place, spare, 0), spare)

    size = _is_shelved(order).select(order.like(1) << order, requested)
    margin = ctypes.sizeof(Header) + _ALIGNMENT
    block = function.call("malloc", PTR, [size + margin])
    return_if(block.equals(0), 0)
    buffer = _align_down(block.advance(I8, margin), _ALIGNMENT)
    _header(buffer).block.set(block)
    _header(buffer).order.set(order)
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with function.when(size >= _HUGE_PAGE_THRESHOLD):
            advice = function.constant(I32, mmap.MADV_HUGEPAGE)
            function.call("madvise", I32, [_align_down(buffer, mmap.PAGESIZE), size, advice])
    function.ret(buffer)


def _define_free(module: Module) -> None:
    """``void nl_free(ptr buffer)``, which accepts null."""
    function = module.function("nl_free", VOID, [PTR], exported=True)
    (buffer,) = function.parameters
    return_if(buffer.equals(0))
    order = _header(buffer).order.get()
    with function.count(0, _shelf_length(order)) as index:
        place = _place(function, order, index)
        with function.when(atomic_get(place).equals(0)):
            return_if(atomic_replace(place, 0, buffer))
    function.call("free", VOID, [_header(buffer).block.get()])
    function.ret()


def _is_shelved(order: Register) -> Register:
    return (order >= _FIRST_ORDER) & (order <= _LAST_ORDER)


def _shelf_length(order: Register) -> Register:
    fitting = order.like(1) << (_LAST_ORDER - order)
    return _is_shelved(order).select(fitting.intrinsic("umin", _SHELF_PLACES), 0)


def _place(function: Function, order: Register, index: Register) -> Variable:
    position = (order - _FIRST_ORDER) * _SHELF_PLACES + index
    return Variable(function.symbol("shelves").advance(PTR, position), PTR)


def _header(buffer: Register) -> Record:
    return Record(Header, buffer.advance(I8, -ctypes.sizeof(Header)))


def _align_down(pointer: Register, alignment: int) -> Register:
    return pointer.advance(I8, -(pointer.cast("ptrtoint", I64) & (alignment - 1)))
