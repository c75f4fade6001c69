"""The code of a ``Kernel`` step: its statements, and the scratch and accumulators of its loops."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

from numlift.engines.native.emit import arithmetic
from numlift.engines.native.emit.cpu.accumulators import Accumulators, clear_block
from numlift.engines.native.emit.cpu.chunks import in_chunks
from numlift.engines.native.emit.cpu.cursor import Cursor, PlacedScratch
from numlift.engines.native.emit.cpu.frame import ChunkFrame, Frame
from numlift.engines.native.emit.cpu.loops import LoopEmitter
from numlift.engines.native.emit.cpu.tiles import Tiler
from numlift.engines.native.emit.cpu.time_tiles import TimeTileFrame
from numlift.engines.native.emit.cpu.transfers import Mover
from numlift.engines.native.emit.cpu.watches import Watches
from numlift.engines.native.llvm.text import I64, Register
from numlift.engines.native.plan.kernels import Kernel, Transfer
from numlift.engines.native.plan.nests import Accumulation, Fetch, Loop, Statement, TileGroup
from numlift.engines.native.plan.nodes import CHEAP_TO_INLINE, Node, twins

_PLAIN = Transfer()


def emit_kernel(frame: Frame, kernel: Kernel) -> None:
    """Emit a kernel, and define its scalar results."""
    own = ChunkFrame(frame) if kernel.is_outlined else None
    tile = frame if isinstance(frame, TimeTileFrame) else None
    cursor = _KernelEmitter(own or frame, kernel, tile).emit()
    values = list(map(cursor.value, kernel.results))
    if own is not None:
        cells = frame.function.stack(I64, len(values))
        for place, value in enumerate(values):
            own.take(cells).advance(I64, place).store(value)
        own.launch(None)
        values = [cells.advance(I64, place).load(x.type) for place, x in enumerate(values)]
    for scalar, value in zip(kernel.results.values(), values, strict=True):
        frame.define(scalar, value)


class _KernelEmitter:
    def __init__(self, frame: Frame, kernel: Kernel, tile: TimeTileFrame | None) -> None:
        self._tile = tile
        self.kernel, self.schedule, self.memory = kernel, kernel.schedule, kernel.memory
        self.cursor = Cursor(frame, kernel.indices)
        self._watches = Watches(kernel)
        self._accumulators = Accumulators(self.cursor, kernel, self._watches)
        self._loops = LoopEmitter(kernel, self._accumulators, self._statement)
        self._mover = Mover(self.cursor)
        self._scratch: dict[Node, PlacedScratch] = {}

    @property
    def frame(self) -> Frame:
        return self.cursor.frame

    def emit(self) -> Cursor:
        """Emit everything, and return the cursor that holds the scalar results."""
        for statement, loops in self.schedule.stages():
            if not isinstance(statement, Loop) or statement not in self.schedule.tile_groups:
                with self._if_in_this_tile(statement):
                    self._statement(statement, self.schedule.root)
            elif loops:
                self._tile_group(self.schedule.tile_groups[statement])
            for node in self.memory.freed_after.get(statement, ()):
                self.frame.heap_pointer(self.memory.buffers[node]).release()
        self._watches.leave_on_failure(self.frame)
        return self.cursor

    def _if_in_this_tile(self, statement: Statement) -> contextlib.AbstractContextManager[None]:
        is_store = isinstance(statement, Node) and statement.op == "store"
        loop = self.schedule.root if is_store else statement
        if self._tile and self.kernel.tiled and isinstance(loop, Loop):
            return self._tile.if_due(self.frame, self.kernel.tiled, loop)
        return contextlib.nullcontext()

    def _allocate(self, nodes: Iterable[Node]) -> None:
        frame, shared = self.frame, self.kernel.tiled.shared if self.kernel.tiled else ()
        for node in nodes:
            buffer = self.memory.buffers[node]
            pointer = frame.unit.pointers[buffer] if node in shared else frame.allocate(buffer)
            self._scratch[node] = PlacedScratch(self.memory.layouts[node], pointer)

    def _statement(self, statement: Statement, loop: Loop) -> None:
        cursor = self.cursor
        self.frame.count_statement()
        if isinstance(statement, Loop):
            (self._loop if loop.axes else self._outermost)(statement)
        elif isinstance(statement, Fetch):
            for _ in cursor.each_copy(statement.node.axes):
                stored = cursor.cell(self._scratch[statement.node]).read()
                cursor.define(statement.node, self._fetched(statement.node, stored))
        else:
            scatters = statement.op == "reduce" and statement.data.targets
            for _ in cursor.each_copy(loop.axes if scatters else statement.axes):
                if (value := self._compute(statement, loop)) is not None:
                    self._publish(statement, value, loop)

    def _fetched(self, node: Node, value: Register) -> Register:
        """A sum that stays in its accumulators is first seen when it is read."""
        is_unseen = node not in self.memory.buffers
        return self._watches.see_sum(self.frame, node, value) if is_unseen else value

    def _publish(self, node: Node, value: Register, loop: Loop) -> None:
        self.cursor.define(node, value)
        if node in self.schedule.scratch and self.schedule.scratch[node].home is loop:
            self.cursor.cell(self._scratch[node]).write(value)

    def _compute(self, node: Node, loop: Loop) -> Register | None:
        cursor, lanes = self.cursor, self.cursor.lanes_in(node)
        if node in cursor.outcomes:
            return cursor.value(node)
        match node.op:
            case "load":
                mask = self._mask(node)
                cell = cursor.access(node.data, node.dtype, node.args[0], lanes)
                self._mover.prefetch(cell, (transfer := self._transfer(node, loop)).prefetch)
                return (
                    self._mover.read(node, loop, cell, transfer)
                    if mask is None
                    else cell.read(mask)
                )
            case "view":
                mask, positions = self._mask(node), dict(zip(node.data, node.args[2:], strict=True))
                cell = cursor.cell(self._scratch[node.args[0]], positions)
                cell.lanes = lanes
                return self._fetched(node.args[0], cell.read(mask))
            case "store":
                self._store(node, loop, lanes)
                return None
            case "reduce":
                self._accumulators.add_terms(node)
                return None
            case "scan":
                return self._accumulators.add_terms(node)
            case "affine":  # Only when it is kept, for a view to read.
                return cursor.value(node)
            case "hold" | "result":
                return self._watches.see_output(self.frame, node, cursor.value(node.args[0]))
        return self._arithmetic(node, loop)

    def _mask(self, node: Node) -> Register | None:
        return None if node.args[1] is self.kernel.indices.true else self.cursor.value(node.args[1])

    def _transfer(self, node: Node, loop: Loop) -> Transfer:
        return self.kernel.transfers.get((node, loop), _PLAIN) if self.cursor.lanes else _PLAIN

    def _store(self, node: Node, loop: Loop, lanes: int) -> None:
        cursor = self.cursor
        cell = cursor.access(node.data, node.dtype, node.args[1], lanes)
        value = self._watches.see_output(self.frame, node, cursor.spread(node.args[0], lanes))
        fresh = cursor.lanes.fresh if cursor.lanes and node in self.kernel.overwrites else None
        if len(node.args) > 2:
            where = cursor.spread(node.args[2], lanes)
            cell.write_where(value, where if fresh is None else where & fresh)
            return
        if fresh is not None:
            value = fresh.select(value, cell.read())
        self._mover.prefetch(cell, (transfer := self._transfer(node, loop)).prefetch)
        self._mover.write(node, cell, value, transfer)

    def _arithmetic(self, node: Node, loop: Loop) -> Register:
        cursor = self.cursor
        if (together := twins(node)) and cursor.is_defined(node):
            return cursor.value(node)
        if node.op == "select" and cursor.lanes_in(node.args[0]) == 1:
            arms = (cursor.spread(arm, cursor.lanes_in(node)) for arm in node.args[1:])
            return cursor.value(node.args[0]).select(*arms)  # No mask need be built.
        operands = cursor.operands(node)
        if node.op == "strong_multiply" and node not in self.kernel.speculated:
            operands = arithmetic.strong_factors(*operands)
        inline = node.cost <= CHEAP_TO_INLINE or (node, loop, cursor.path) in self.kernel.inlined
        if together:
            parts = arithmetic.compute_twins(node, operands, inline)
            for (op, data), part in zip(together, parts, strict=True):
                cursor.define(cursor.graph.node(op, node.args, node.dtype, data), part)
            return cursor.value(node)
        return arithmetic.compute(node, operands, inline)

    def _outermost(self, loop: Loop) -> None:
        self._allocate(self.memory.allocated_before[loop])
        if loop not in self.kernel.chunkings:
            self._allocate(self.memory.allocated_inside[loop])
            if self._tile and self.kernel.tiled and (insets := self.kernel.tiled.insets.get(loop)):
                with self._tile.rows(self.frame, insets, loop.axes[0].length) as bounds:
                    self._loops.run(loop, *bounds)
            else:
                self._loop(loop)
            return
        extent, stride = self.frame.size(loop.axes[0].extent), loop.width * loop.jam
        with in_chunks(self._accumulators, [loop], extent.binary("sdiv", stride)) as chunk:
            self._allocate(self.memory.allocated_inside[loop])
            for block, base in chunk.blocks[loop]:
                self._accumulators.open_in_memory(block, base, loop)
            stop = chunk.is_last.select(self.frame.take(extent), chunk.stop * stride)
            self._loops.run(loop, chunk.first * stride, stop)
        self._finish_reductions(loop)

    def _tile_group(self, group: TileGroup) -> None:
        loops = list(group.halos)
        self._allocate(self.memory.allocated_before[loops[0]])
        tiler = Tiler(group, self._loops)
        with in_chunks(self._accumulators, loops, tiler.count) as chunk:
            self._allocate(self.memory.allocated_inside[loops[0]])
            tiler.run(chunk, self._scratch)
        for loop in loops:
            self._finish_reductions(loop)

    def _loop(self, loop: Loop) -> None:
        frame = self.frame
        for accumulation in loop.accumulations:
            if not accumulation.axes:
                self._accumulators.open_in_registers(accumulation.node, loop, self.cursor.width)
        for block in self.memory.blocks[loop]:
            base = frame.address(frame.allocate(block.buffer))
            clear_block(frame, block, base)
            self._accumulators.open_in_memory(block, base, loop)
        self._loops.run(loop, *self._bounds(loop))
        self._finish_reductions(loop)

    def _bounds(self, loop: Loop) -> tuple[Register, Register]:
        start, stop = self.frame.integer(0), self.frame.size(loop.axes[-1].extent)
        if loop.triangle is None:
            return start, stop
        outer = next(other for other in loop.path if other.axis in loop.triangle)
        first, stride = self.cursor.position(outer.axes[-1]), loop.width * loop.jam
        if loop.axis is loop.triangle.high:
            return (first - first.binary("urem", stride)).intrinsic("smin", stop), stop
        beyond = first + (outer.width * outer.jam + stride - 1)
        return start, (beyond - beyond.binary("urem", stride)).intrinsic("smin", stop)

    def _finish_reductions(self, loop: Loop) -> None:
        for accumulation in loop.accumulations:
            if accumulation.node.op == "reduce":
                for _ in self.cursor.each_copy(loop.axes):
                    self._finish(accumulation)

    def _finish(self, accumulation: Accumulation) -> None:
        node, cursor = accumulation.node, self.cursor
        if not accumulation.axes:
            self._publish(node, self._accumulators.result(node), accumulation.first.path[-2])
        elif node not in self.memory.buffers:
            self._scratch[node] = self._accumulators.scratch(node)
        else:
            with contextlib.ExitStack() as loops:
                for axis in accumulation.axes:
                    counting = self.frame.function.count(0, self.frame.size(axis.extent))
                    loops.enter_context(cursor.at(axis, loops.enter_context(counting)))
                cursor.cell(self._scratch[node]).write(self._accumulators.result(node))
