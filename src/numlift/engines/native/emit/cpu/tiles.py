"""The code of a tile group: each of its loops on one tile of rows, and on the halo around it."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from numlift.engines.native.emit.access import stored_type
from numlift.engines.native.emit.cpu.accumulators import clear_block
from numlift.engines.native.emit.cpu.chunks import Chunk
from numlift.engines.native.emit.cpu.cursor import PlacedScratch
from numlift.engines.native.emit.cpu.loops import LoopEmitter
from numlift.engines.native.llvm.text import Register
from numlift.engines.native.plan.kernels import AccumulatorBlock
from numlift.engines.native.plan.nests import Loop, Scratch, TileGroup
from numlift.engines.native.plan.nodes import Node
from numlift.engines.native.plan.operands import Buffer


class Tiler:
    """Writes the loop over ``count`` tiles.

    The last tile takes all the rows that are left, so no tile is shorter than a vector.
    """

    def __init__(self, group: TileGroup, loops: LoopEmitter) -> None:
        self._group, self._loops, self._memory = group, loops, loops.kernel.memory
        extents = (loops.frame.size(loop.axes[0].extent) for loop in group.halos)
        self._shortest = functools.reduce(lambda a, b: a.intrinsic("smin", b), extents)
        self.count = self._shortest.binary("sdiv", group.rows).intrinsic("smax", 1)

    def run(self, chunk: Chunk, placed: dict[Node, PlacedScratch]) -> None:
        """Emit a chunk's tiles, and add the scratch that holds one tile to ``placed``."""
        frame, group = self._loops.frame, self._group
        bases = list(map(self._allocate, group.passing))
        discarded = {}
        for block, _ in (pair for pairs in chunk.blocks.values() for pair in pairs):
            assert block.discarded is not None
            discarded[block.buffer] = frame.address(frame.allocate(block.discarded))
            clear_block(frame, block, discarded[block.buffer])
        with frame.function.count(chunk.first, chunk.stop) as tile:
            start = tile * group.rows
            for scratch, base in zip(group.passing, bases, strict=True):
                # Rows keep their own numbers, so the origin of the scratch moves back.
                node, first_row = scratch.node, start - group.halos[scratch.home.path[1]].before
                skipped = first_row * frame.size(self._memory.buffers[node].shape[1])
                origin = base.advance(stored_type(node.dtype), -skipped)
                placed[node] = PlacedScratch(self._memory.layouts[node], origin)
            is_last = (tile + 1).equals(frame.take(self.count))
            for loop in group.halos:
                self._run_loop(loop, start, is_last, chunk.blocks[loop], discarded)

    def _allocate(self, scratch: Scratch) -> Register:
        """A loop that is longer than the shortest needs room for its further rows."""
        frame, buffer = self._loops.frame, self._memory.buffers[scratch.node]
        excess = frame.size(scratch.home.axes[0].extent) - frame.take(self._shortest)
        rows = excess + frame.size(buffer.shape[0])
        return frame.address(frame.allocate(buffer, [rows, buffer.shape[1]]))

    def _run_loop(
        self,
        loop: Loop,
        start: Register,
        is_last: Register,
        blocks: Sequence[tuple[AccumulatorBlock, Register]],
        discarded: Mapping[Buffer, Register],
    ) -> None:
        frame, loops, halo = self._loops.frame, self._loops, self._group.halos[loop]
        extent = frame.size(loop.axes[0].extent)
        stop = is_last.select(extent, start + self._group.rows)
        low = (start - halo.before).intrinsic("smax", 0)
        high = (stop + halo.after).intrinsic("smin", extent)
        if not blocks:
            loops.run(loop, low, high)
            return
        with frame.function.count(0, 3) as part:  # The halo before, the tile, and the halo after.
            is_own = part.equals(1)
            for block, base in blocks:
                chosen = is_own.select(base, discarded[block.buffer])
                loops.accumulators.open_in_memory(block, chosen, loop)
            first, last = (
                is_own.select(own, part.equals(0).select(before, after))
                for before, own, after in ((low, start, stop), (start, stop, high))
            )
            loops.run(loop, first, last)
