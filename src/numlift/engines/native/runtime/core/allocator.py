"""The allocator of kernels' temporary buffers.

``malloc`` hands freed mid-size blocks back to the system, so that each call of a kernel would
fault all their pages in again. Such blocks are rounded up to a power of two and kept on free lists.
"""

from __future__ import annotations

import ctypes

from numlift.engines.native.llvm.idioms import (
    Struct,
    align_down,
    atomic_get,
    atomic_replace,
    return_if,
)
from numlift.engines.native.llvm.text import (
    I1,
    I8,
    I64,
    PTR,
    VOID,
    Function,
    Module,
    Register,
    Variable,
)
from numlift.engines.native.runtime import os as system

_ALIGNMENT = 64
# The free list of order n holds blocks of 2**n bytes, in all at most one block of the last order.
_FIRST_ORDER, _LAST_ORDER = 16, 25
_FREE_LIST_CAPACITY = 64


class BlockHeader(ctypes.Structure):
    """What lies just before a buffer."""

    _fields_ = (("block", ctypes.c_void_p), ("order", ctypes.c_int64))


def define_allocator(module: Module) -> None:
    entries = (_LAST_ORDER - _FIRST_ORDER + 1) * _FREE_LIST_CAPACITY
    module.globals["free_lists"] = f"internal global [{entries} x ptr] zeroinitializer"
    _define_allocate(module)
    _define_free(module)


def _define_allocate(module: Module) -> None:
    """``ptr nl_allocate(i64 bytes)``: aligned memory, or null."""
    function = module.function("nl_allocate", PTR, [I64], exported=True)
    (requested,) = function.parameters
    return_if(requested < 0, 0)
    order = 64 - function.call("llvm.ctlz.i64", I64, [requested - 1, function.constant(I1, 0)])
    with function.count(0, _capacity(order)) as index:
        entry = _list_entry(function, order, index)
        cached = atomic_get(entry)
        with function.when(cached.differs(0)):
            return_if(atomic_replace(entry, cached, 0), cached)

    size = _has_free_list(order).select(order.like(1) << order, requested)
    margin = ctypes.sizeof(BlockHeader) + _ALIGNMENT
    block = system.allocate(size + margin)
    return_if(block.equals(0), 0)
    buffer = align_down(block.advance(I8, margin), _ALIGNMENT)
    _header(buffer).block.set(block)
    _header(buffer).order.set(order)
    system.advise_huge_pages(buffer, size)
    function.ret(buffer)


def _define_free(module: Module) -> None:
    """``void nl_free(ptr buffer)``, which accepts null."""
    function = module.function("nl_free", VOID, [PTR], exported=True)
    (buffer,) = function.parameters
    return_if(buffer.equals(0))
    order = _header(buffer).order.get()
    with function.count(0, _capacity(order)) as index:
        entry = _list_entry(function, order, index)
        with function.when(atomic_get(entry).equals(0)):
            return_if(atomic_replace(entry, 0, buffer))
    system.free(_header(buffer).block.get())
    function.ret()


def _has_free_list(order: Register) -> Register:
    return (order >= _FIRST_ORDER) & (order <= _LAST_ORDER)


def _capacity(order: Register) -> Register:
    fitting = order.like(1) << (_LAST_ORDER - order)
    return _has_free_list(order).select(fitting.intrinsic("umin", _FREE_LIST_CAPACITY), 0)


def _list_entry(function: Function, order: Register, index: Register) -> Variable:
    position = (order - _FIRST_ORDER) * _FREE_LIST_CAPACITY + index
    return Variable(function.symbol("free_lists").advance(PTR, position), PTR)


def _header(buffer: Register) -> Struct:
    return Struct(BlockHeader, buffer.advance(I8, -ctypes.sizeof(BlockHeader)))
