"""The code that runs a kernel's outermost loops in chunks, and merges the chunks' accumulators."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from numlift._records import NamedTuple
from numlift.engines.native.emit.cpu.accumulators import (
    Accumulators,
    block_copy,
    clear_block,
    merge_blocks,
)
from numlift.engines.native.emit.cpu.frame import ChunkFrame, Frame
from numlift.engines.native.llvm.text import Register
from numlift.engines.native.plan.kernels import AccumulatorBlock, Chunking
from numlift.engines.native.plan.nests import Loop
from numlift.ir.sizes import Dim, Size


class Chunk(NamedTuple):
    """The iterations from ``first`` to ``stop``."""

    first: Register
    stop: Register
    is_last: Register
    blocks: dict[Loop, list[tuple[AccumulatorBlock, Register]]]
    """Its own accumulators with their addresses, which the caller must open."""


@contextlib.contextmanager
def in_chunks(
    accumulators: Accumulators, loops: Sequence[Loop], iterations: Register
) -> Iterator[Chunk]:
    """Share out ``iterations``. Inside, code goes to a function that does one chunk of them."""
    cursor, kernel, parent = accumulators.cursor, accumulators.kernel, accumulators.cursor.frame
    blocks = [(loop, block) for loop in loops for block in kernel.memory.blocks[loop]]
    block_bytes = sum((block.buffer.bytes for _, block in blocks), 1)
    chunks = _count(parent, kernel.chunkings[loops[0]], block_bytes)
    chunks = chunks.intrinsic("smin", iterations).intrinsic("smax", 1)
    for _, block in blocks:
        parent.allocate(block.buffer, [chunks, *block.buffer.shape])

    frame = cursor.frame = ChunkFrame(parent)
    count, iterations = frame.take(chunks), frame.take(iterations)
    first, stop = ((n * iterations).binary("udiv", count) for n in (frame.number, frame.number + 1))
    own: dict[Loop, list[tuple[AccumulatorBlock, Register]]] = {loop: [] for loop in loops}
    for loop, block in blocks:
        own[loop].append((block, base := block_copy(frame, block, frame.number)))
        clear_block(frame, block, base)
    yield Chunk(first, stop, (frame.number + 1).equals(count), own)
    accumulators.watches.leave_on_failure(frame)
    frame.launch(chunks)
    cursor.frame = parent

    for loop, block in blocks:
        merge_blocks(parent, block, chunks)
        accumulators.open_in_memory(block, parent.address(block.buffer), loop)


def _count(frame: Frame, chunking: Chunking, block_bytes: Size) -> Register:
    size, work = frame.size(block_bytes), chunking.work
    work_each = ((size * chunking.work_per_line) >> 6).intrinsic("smax", chunking.least_work)
    chunks = frame.size(work if isinstance(work, Dim) else min(work, 1 << 62))
    room = frame.integer(chunking.most_bytes).binary("udiv", size).intrinsic("smax", 2)
    cached = frame.integer(chunking.cached_bytes).binary("udiv", size)
    room = room.intrinsic("umin", cached.intrinsic("smax", chunking.most_uncached))
    chunks = chunks.binary("udiv", work_each).intrinsic("umin", room)
    chunks = chunks.intrinsic("umin", chunking.most)
    return chunks & (chunks > 16).select(frame.integer(-8), -2)  # To share out evenly.
