"""The allocator of kernels' temporary buffers and large results.

``malloc`` hands freed blocks back to the system, so that each call of a kernel would fault all
their pages in again, which takes longer than most kernels do. Such blocks are rounded up to a size
class, of which each power of two has four, and kept on free lists. The lists form two tiers, each
with a bound on its bytes. The system may take the pages of the upper tier back at any time.
"""

from __future__ import annotations

import ctypes

from numlift.engines.native.llvm.idioms import (
    Struct,
    align_down,
    atomic_get,
    atomic_replace,
    atomic_update,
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
# A block of order n has more than 2**(n - 1) bytes, and at most 2**n.
_FIRST_ORDER, _LAST_LOWER_ORDER, _LAST_ORDER = 16, 25, 30
_LOWER_TIER_BYTES, _UPPER_TIER_BYTES = 256 << 20, 1 << _LAST_ORDER
_KEPT_BESIDE_NEW = 128 << 20
"""The most that the upper tier keeps when it lacks a block, and so adds to a process's peak."""
_LIST_LENGTH = 64
_TIER_ENTRIES = (_LAST_LOWER_ORDER - _FIRST_ORDER + 1) * 4 * _LIST_LENGTH


class BlockHeader(ctypes.Structure):
    """What lies just before a buffer."""

    _fields_ = (("block", ctypes.c_void_p), ("capacity", ctypes.c_int64))


class Tier(ctypes.Structure):
    _fields_ = (
        ("kept", ctypes.c_int64),  # In bytes.
        ("hand", ctypes.c_int64),  # Eviction goes round the entries, so no stale block stays.
        ("entries", ctypes.c_void_p * _TIER_ENTRIES),
    )


def define_allocator(module: Module) -> None:
    storage = f"[{2 * ctypes.sizeof(Tier)} x i8]"
    module.globals["tiers"] = f"internal global {storage} zeroinitializer, align 64"
    _define_evict(module)
    _define_allocate(module)
    _define_free(module)


def capacity(buffer: Register) -> Register:
    """The bytes that a buffer from ``nl_allocate`` has room for."""
    return _header(buffer).capacity.get()


class _FreeList:
    """The free list of the size class that holds so many bytes, if it ``exists``."""

    def __init__(self, size: Register) -> None:
        function = size.function
        order = 64 - function.call("llvm.ctlz.i64", I64, [size - 1, function.constant(I1, 0)])
        self.exists = (order >= _FIRST_ORDER) & (order <= _LAST_ORDER)
        self.is_upper = order > _LAST_LOWER_ORDER
        shift = self.exists.select(order - 3, 0)
        eighths = ((size - 1) >> shift) + 1
        self.capacity = eighths << shift
        self.tier = Struct.at(Tier, function.symbol("tiers"), self.is_upper.cast("zext", I64))
        orders = order - self.is_upper.select(order.like(_LAST_LOWER_ORDER + 1), _FIRST_ORDER)
        self.start = (orders * 4 + eighths - 5) * _LIST_LENGTH
        self.stop = self.exists.select(self.start + _LIST_LENGTH, self.start)


def _define_allocate(module: Module) -> None:
    """``ptr nl_allocate(i64 bytes)``: aligned memory, or null."""
    function = module.function("nl_allocate", PTR, [I64], exported=True)
    (requested,) = function.parameters
    return_if(requested < 0, 0)
    blocks = _FreeList(requested)
    with function.count(blocks.start, blocks.stop) as position:
        buffer = _take(blocks.tier, position)
        return_if(buffer.differs(0), buffer)
    with function.when(blocks.is_upper):
        _evict(function, blocks.tier, requested.like(_KEPT_BESIDE_NEW))

    margin = ctypes.sizeof(BlockHeader) + _ALIGNMENT
    block = system.allocate(blocks.capacity + margin)
    return_if(block.equals(0), 0)
    buffer = align_down(block.advance(I8, margin), _ALIGNMENT)
    _header(buffer).block.set(block)
    _header(buffer).capacity.set(blocks.capacity)
    system.advise_huge_pages(buffer, blocks.capacity)
    function.ret(buffer)


def _define_free(module: Module) -> None:
    """``void nl_free(ptr buffer)``, which accepts null."""
    function = module.function("nl_free", VOID, [PTR], exported=True)
    (buffer,) = function.parameters
    return_if(buffer.equals(0))
    size = capacity(buffer)
    blocks = _FreeList(size)
    with function.when(blocks.exists):
        bound = blocks.is_upper.select(size.like(_UPPER_TIER_BYTES), _LOWER_TIER_BYTES)
        _evict(function, blocks.tier, bound - size)
        with function.when(blocks.is_upper):
            system.advise_reclaimable(buffer, size)
    with function.count(blocks.start, blocks.stop) as position:
        entry = _entry(blocks.tier, position)
        with (
            function.when(atomic_get(entry).equals(0)),
            function.when(atomic_replace(entry, 0, buffer)),
        ):
            atomic_update(blocks.tier.kept, "add", size)
            function.ret()
    system.free(_header(buffer).block.get())
    function.ret()


def _define_evict(module: Module) -> None:
    """``void evict(ptr tier, i64 bytes)``: free blocks until the tier keeps no more than that."""
    function = module.function("evict", VOID, [PTR, I64])
    tier, most = Struct(Tier, function.parameters[0]), function.parameters[1]
    with function.count(0, _TIER_ENTRIES):
        return_if(atomic_get(tier.kept) <= most)
        buffer = _take(tier, atomic_update(tier.hand, "add", 1).binary("urem", _TIER_ENTRIES))
        with function.when(buffer.differs(0)):
            system.free(_header(buffer).block.get())
    function.ret()


def _evict(function: Function, tier: Struct, most: Register) -> None:
    function.call("evict", VOID, [tier.address, most])


def _take(tier: Struct, position: Register) -> Register:
    """Empty an entry, and return the buffer that it held, or null."""
    function, entry = position.function, _entry(tier, position)
    buffer = function.variable(PTR, atomic_get(entry))
    with function.when(buffer.get().differs(0)):
        buffer.set(atomic_update(entry, "xchg", 0))
        with function.when(buffer.get().differs(0)):
            atomic_update(tier.kept, "sub", capacity(buffer.get()))
    return buffer.get()


def _entry(tier: Struct, position: Register) -> Variable:
    return Variable(tier.entries.address.advance(PTR, position), PTR)


def _header(buffer: Register) -> Struct:
    return Struct(BlockHeader, buffer.advance(I8, -ctypes.sizeof(BlockHeader)))
