"""Cutting outermost loops into chunks for the threads.

Chunks depend on the shapes alone and merge in order, so threads change no result.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from numlift.engines.native.codegen.frame import WORK_PER_MICROSECOND, ChunkFrame, Frame
from numlift.engines.native.codegen.totals import Slab, Totals, slabs
from numlift.engines.native.llvm.text import Register
from numlift.engines.native.plan.nests import Loop
from numlift.engines.native.plan.nodes import size_range
from numlift.ir.sizes import Dim, Size

_CHUNK_WORK = 8 * WORK_PER_MICROSECOND
_WORTH_THREADS = 4 * _CHUNK_WORK
# Within a loop of the program, the threads are still awake from the last turn.
_FAVOUR_WHEN_REPEATED = 4
_MOST_CHUNKS = 256
# Each chunk has its own totals, which take this much work for each byte, and so much room in all.
_WORK_PER_TOTAL_BYTE = 60
_MOST_TOTAL_BYTES = 8 << 20
# Totals beyond the cache are slow to clear and merge, so only this many chunks may overflow it.
_CACHED_TOTAL_BYTES, _ENOUGH_CHUNKS = 1 << 20, 32


class Chunk(NamedTuple):
    first: Register
    stop: Register
    is_last: Register
    totals: dict[Loop, dict[Slab, Register]]
    """Where its own totals are, which the caller must open."""


def _work(loops: Sequence[Loop], repeated: bool) -> Size:
    return sum(loop.work for loop in loops) * (_FAVOUR_WHEN_REPEATED if repeated else 1)


def is_worth_threads(loop: Loop, repeated: bool) -> bool:
    return not loop.in_order and size_range(_work([loop], repeated)).high >= _WORTH_THREADS


@contextlib.contextmanager
def in_chunks(
    totals: Totals, loops: Sequence[Loop], turns: Register, repeated: bool
) -> Iterator[Chunk]:
    """Share out ``turns``. Inside, code goes to a function that does one chunk of them."""
    cursor, parent = totals.cursor, totals.cursor.frame
    owners = {slab: loop for loop in loops for slab in slabs(loop.accumulations)}
    chunks = _count(parent, _work(loops, repeated), list(owners))
    chunks = chunks.intrinsic("smin", turns).intrinsic("smax", 1)
    memories = {slab: parent.allocate([chunks, *slab.factors()]) for slab in owners}

    frame = cursor.frame = ChunkFrame(parent)
    count, turns = frame.take(chunks), frame.take(turns)
    first, stop = ((n * turns).binary("udiv", count) for n in (frame.number, frame.number + 1))
    bases: dict[Loop, dict[Slab, Register]] = {loop: {} for loop in loops}
    for slab, loop in owners.items():
        bases[loop][slab] = slab.copy(frame, memories[slab], frame.number)
        slab.clear(frame, bases[loop][slab], ", for each chunk")
    yield Chunk(first, stop, (frame.number + 1).equals(count), bases)
    frame.leave_on_nan()
    totals.watch.leave_on_overflow(frame)
    frame.launch(chunks)
    cursor.frame = parent

    for slab, loop in owners.items():
        slab.merge_copies(parent, memories[slab], chunks)
        totals.open_in_memory(slab, parent.address(memories[slab]), loop)


def _count(frame: Frame, work: Size, parts: Sequence[Slab]) -> Register:
    total_bytes = frame.size(sum((slab.size * slab.dtype.itemsize for slab in parts), 1))
    work_each = (total_bytes * _WORK_PER_TOTAL_BYTE).intrinsic("smax", _CHUNK_WORK)
    chunks = frame.size(work if isinstance(work, Dim) else min(work, 1 << 62))
    room = frame.integer(_MOST_TOTAL_BYTES).binary("udiv", total_bytes).intrinsic("smax", 2)
    cached = frame.integer(_CACHED_TOTAL_BYTES).binary("udiv", total_bytes)
    room = room.intrinsic("umin", cached.intrinsic("smax", _ENOUGH_CHUNKS))
    chunks = chunks.binary("udiv", work_each).intrinsic("umin", room)
    chunks = chunks.intrinsic("umin", _MOST_CHUNKS)
    return chunks & (chunks > 16).select(frame.integer(-8), -2)  # To share out evenly.
