"""Emitting a band: each of its loops in turn on a tile of rows, and on the halo around it."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from numlift.engines.native.codegen.access import stored_type
from numlift.engines.native.codegen.chunks import Chunk
from numlift.engines.native.codegen.cursor import Scratch
from numlift.engines.native.codegen.frame import FixedMemory, Frame
from numlift.engines.native.codegen.sweeps import Sweeper
from numlift.engines.native.codegen.totals import Slab
from numlift.engines.native.llvm.text import Register
from numlift.engines.native.plan.nests import Band, Buffer, Loop
from numlift.ir.sizes import product


class Tiler:
    """The last tile takes all the rows that are left, so no tile is shorter than a vector."""

    def __init__(self, band: Band, sweeper: Sweeper, frame: Frame) -> None:
        self._band, self._sweeper = band, sweeper
        extents = (frame.size(loop.axes[0].extent) for loop in band.halos)
        self._shortest = functools.reduce(lambda a, b: a.intrinsic("smin", b), extents)
        self.count = self._shortest.binary("sdiv", band.rows).intrinsic("smax", 1)

    def run(self, chunk: Chunk, passing: Mapping[Buffer, Scratch]) -> None:
        frame, band = self._sweeper.frame, self._band
        bases = {buffer: self._allocate(buffer, scratch) for buffer, scratch in passing.items()}
        ignored = {}
        for slab in (slab for totals in chunk.totals.values() for slab in totals):
            ignored[slab] = frame.address(frame.allocate(slab.factors()))
            slab.clear(frame, ignored[slab], ", for each chunk's halo")
        with frame.function.count(chunk.first, chunk.stop) as tile:
            start = tile * band.rows
            for buffer, scratch in passing.items():
                # Rows keep their own numbers, so the buffer's origin moves back.
                first_row = start - band.halos[buffer.home.path[1]].before
                skipped = first_row * frame.size(product(scratch.shape[2:]))
                origin = bases[buffer].advance(stored_type(scratch.dtype), -skipped)
                scratch.memory = FixedMemory(origin)
            is_last = (tile + 1).equals(frame.take(self.count))
            for loop in band.halos:
                self._run_loop(loop, start, is_last, chunk.totals[loop], ignored)

    def _allocate(self, buffer: Buffer, scratch: Scratch) -> Register:
        frame, loop = self._sweeper.frame, buffer.home.path[1]
        most = 2 * self._band.rows + sum(self._band.halos[loop])
        row, excess = product(scratch.shape[2:]), frame.size(loop.axes[0].extent)
        frame.unit.note_scratch(
            most * row, scratch.dtype, "for a tile, for each thread", buffer.node.source
        )
        rows = excess - frame.take(self._shortest) + most
        return frame.address(frame.allocate([rows, row, scratch.dtype.itemsize]))

    def _run_loop(
        self,
        loop: Loop,
        start: Register,
        is_last: Register,
        totals: Mapping[Slab, Register],
        ignored: Mapping[Slab, Register],
    ) -> None:
        frame, sweeper, halo = self._sweeper.frame, self._sweeper, self._band.halos[loop]
        extent = frame.size(loop.axes[0].extent)
        stop = is_last.select(extent, start + self._band.rows)
        low = (start - halo.before).intrinsic("smax", 0)
        high = (stop + halo.after).intrinsic("smin", extent)
        if not totals:
            sweeper.run(loop, low, high)
            return
        with frame.function.count(0, 3) as part:  # The halo before, the tile, and the halo after.
            is_own = part.equals(1)
            for slab, base in totals.items():
                sweeper.totals.open_in_memory(slab, is_own.select(base, ignored[slab]), loop)
            first, last = (
                is_own.select(own, part.equals(0).select(before, after))
                for before, own, after in ((low, start, stop), (start, stop, high))
            )
            sweeper.run(loop, first, last)
