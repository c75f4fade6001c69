"""Emitting a scheduled region: its statements, and the buffers and totals of its loops."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence, Set

from numlift.engines.native.codegen import arithmetic
from numlift.engines.native.codegen.chunks import in_chunks, is_worth_threads
from numlift.engines.native.codegen.columns import Columns
from numlift.engines.native.codegen.cursor import Cursor, Scratch
from numlift.engines.native.codegen.frame import Care, Frame, HeapMemory
from numlift.engines.native.codegen.overflow import SumWatch
from numlift.engines.native.codegen.prefetch import prefetch
from numlift.engines.native.codegen.sweeps import Sweeper
from numlift.engines.native.codegen.tiles import Tiler
from numlift.engines.native.codegen.totals import Totals, scratch_for, slabs
from numlift.engines.native.fusion.region import Region
from numlift.engines.native.llvm.text import I1, Register
from numlift.engines.native.plan.nests import (
    Accumulation,
    Band,
    Buffer,
    Fetch,
    Loop,
    Schedule,
    buffer_reads,
)
from numlift.engines.native.plan.nodes import LOGARITHM_PARTS, Node


class NestEmitter:
    def __init__(
        self, frame: Frame, region: Region, schedule: Schedule, hopeful: Set[Node], repeated: bool
    ) -> None:
        self.cursor = Cursor(frame, region.graph)
        unit = frame.unit
        is_watched = unit.may_retry and (unit.watches_loops or not repeated)
        self._watch = SumWatch(region.graph.plain_sums if is_watched else frozenset())
        self.totals = Totals(self.cursor, self._watch)
        self.schedule = schedule
        self._sweeper = Sweeper(self.totals, self._statement)
        self._overwrites = set(region.overwrites)
        self._hopeful = hopeful if frame.unit.care is Care.PLAIN_PRODUCTS else frozenset()
        self._repeated = repeated  # Inside a loop of the program, which reuses the memory.
        self._is_awake = repeated and frame.sharing is None
        self._scratch = {node: self._layout(node) for node in schedule.buffers}
        self._outermost_frame = frame
        self.threaded: set[Loop] = set()
        self._heap: dict[HeapMemory, Node] = {}
        self._columns = Columns(self.cursor)

    def emit(self) -> Cursor:
        """Emit everything, and return the cursor that holds the scalar results."""
        root = self.schedule.root
        last_use = {
            source: place
            for place, statement in enumerate(root.body)
            for source, _ in buffer_reads(statement)
        }
        bands = self.schedule.bands
        for place, statement in enumerate(root.body):
            if not isinstance(statement, Loop) or statement not in bands:
                self._statement(statement, root)
            elif statement is next(iter(bands[statement].halos)):
                self._band(bands[statement])
            for memory, node in list(self._heap.items() if not self._repeated else ()):
                if last_use.get(node, place) <= place:
                    memory.release()
                    del self._heap[memory]
        self.frame.leave_on_nan()
        self._watch.leave_on_overflow(self.frame)
        return self.cursor

    @property
    def frame(self) -> Frame:
        return self.cursor.frame

    @property
    def _in_chunk(self) -> bool:
        return self.frame is not self._outermost_frame

    def _layout(self, node: Node) -> Scratch:
        buffer = self.schedule.buffers[node]
        writer = buffer.home.vector_loop
        innermost = writer.axis if writer and buffer.follows_writer else None
        axes = sorted(buffer.axes, key=lambda axis: (axis is innermost, self.schedule.rank[axis]))
        return Scratch(node.dtype, tuple(axes), buffer.scope.vector_loop, buffer.scope.jammed_loops)

    def _is_its_own_buffer(self, node: Node) -> bool:
        """Whether users can read a reduction's totals where they were gathered."""
        accumulation = self.schedule.accumulations.get(node)
        buffer = self.schedule.buffers.get(node)
        if node.op != "reduce" or not (accumulation and accumulation.axes and buffer):
            return False
        totals = scratch_for(accumulation)
        alike = (totals.dtype, totals.lanes_of) == (node.dtype, buffer.scope.vector_loop)
        return alike and buffer.scope is buffer.home

    def _allocate(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if not self._is_its_own_buffer(node):
                scratch = self._scratch[node]
                memory = scratch.memory = self.frame.allocate([*scratch.shape, node.dtype.itemsize])
                each = ", for each thread" * self._in_chunk
                self.frame.unit.note_scratch(
                    scratch.size, node.dtype, f"between loops{each}", node.source
                )
                if isinstance(memory, HeapMemory) and not self._in_chunk:
                    self._heap[memory] = node

    def _statement(self, statement: Node | Fetch | Loop, loop: Loop) -> None:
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
        """A sum that stays where it was gathered is first seen when it is read."""
        is_unseen = self._is_its_own_buffer(node)
        return self._watch.see(self.frame, node, value) if is_unseen else value

    def _publish(self, node: Node, value: Register, loop: Loop) -> None:
        self.cursor.define(node, value)
        if node in self._scratch and self.schedule.buffers[node].home is loop:
            self.cursor.cell(self._scratch[node]).write(value)

    def _compute(self, node: Node, loop: Loop) -> Register | None:
        cursor, lanes = self.cursor, self.cursor.lanes_in(node)
        if node in cursor.outcomes:
            return self.frame.function.constant(I1.times(lanes), cursor.outcomes[node])
        match node.op:
            case "load" | "view":
                mask = None if node.args[1] is cursor.graph.true else cursor.value(node.args[1])
                if node.op == "load":
                    cell = cursor.access(node.data, node.dtype, node.args[0], lanes)
                    prefetch(cursor, cell, node, loop, self._repeated)
                    return self._columns.read(node, cell, loop) if mask is None else cell.read(mask)
                positions = dict(zip(node.data, node.args[2:], strict=True))
                cell = cursor.cell(self._scratch[node.args[0]], positions)
                cell.lanes = lanes
                return self._fetched(node.args[0], cell.read(mask))
            case "store":
                cell = cursor.access(node.data, node.dtype, node.args[1], lanes)
                value = self._watched(node, cursor.spread(node.args[0], lanes))
                fresh = cursor.lanes.fresh if cursor.lanes and node in self._overwrites else None
                if len(node.args) > 2:
                    where = cursor.spread(node.args[2], lanes)
                    cell.write_where(value, where if fresh is None else where & fresh)
                    return None
                if fresh is not None:
                    value = fresh.select(value, cell.read())
                prefetch(cursor, cell, node, loop, self._repeated)
                if node in self._overwrites:
                    cell.write(value)
                else:
                    self._columns.write(node, cell, value, loop)
                return None
            case "reduce":
                self.totals.add_terms(node)
                return None
            case "scan":
                return self.totals.add_terms(node)
            case "affine":  # Only when it is kept, for a view to read.
                return cursor.value(node)
            case "hold" | "result":
                return self._watched(node, cursor.value(node.args[0]))
        return self._arithmetic(node, loop)

    def _watched(self, node: Node, value: Register) -> Register:
        if node in self._hopeful:
            self.frame.watch_for_nan(value)
        return value

    def _arithmetic(self, node: Node, loop: Loop) -> Register:
        cursor = self.cursor
        if node.op in LOGARITHM_PARTS and cursor.is_defined(node):
            return cursor.value(node)
        if node.op == "select" and cursor.lanes_in(node.args[0]) == 1:
            arms = (cursor.spread(arm, cursor.lanes_in(node)) for arm in node.args[1:])
            return cursor.value(node.args[0]).select(*arms)  # No mask need be built.
        operands = cursor.operands(node)
        if node.op == "strong_multiply" and node not in self._hopeful:
            operands = arithmetic.strong_factors(*operands)
        inline = arithmetic.should_inline(self.frame.unit, node, loop)
        if node.op in LOGARITHM_PARTS:
            parts = arithmetic.logarithm_parts(operands[0], inline)
            for name, part in zip(LOGARITHM_PARTS, parts, strict=True):
                cursor.define(cursor.graph.node(name, node.args, node.dtype), part)
            return cursor.value(node)
        return arithmetic.compute(node, operands, inline)

    def _outermost(self, loop: Loop) -> None:
        self._allocate_around([loop])
        if not is_worth_threads(loop, self._is_awake):
            self._allocate_inside([loop])
            self._loop(loop)
            return
        self.threaded.add(loop)
        extent, stride = self.frame.size(loop.axes[0].extent), loop.width * loop.jam
        with in_chunks(self.totals, [loop], extent.binary("sdiv", stride), self._is_awake) as chunk:
            self._allocate_inside([loop])
            for slab, base in chunk.totals[loop].items():
                self.totals.open_in_memory(slab, base, loop)
            stop = chunk.is_last.select(self.frame.take(extent), chunk.stop * stride)
            self._sweeper.run(loop, chunk.first * stride, stop)
        self._finish_totals(loop)

    def _band(self, band: Band) -> None:
        loops = list(band.halos)
        self.threaded.update(loops)
        self._allocate_around(loops, but=band.passing)
        tiler = Tiler(band, self._sweeper, self.frame)
        with in_chunks(self.totals, loops, tiler.count, self._is_awake) as chunk:
            self._allocate_inside(loops)
            tiler.run(chunk, {buffer: self._scratch[buffer.node] for buffer in band.passing})
        for loop in loops:
            self._finish_totals(loop)

    def _allocate_around(self, loops: Sequence[Loop], but: Sequence[Buffer] = ()) -> None:
        """The buffers that outermost loops fill for later ones."""
        finished = {accumulation.node for loop in loops for accumulation in loop.accumulations}
        self._allocate(
            node
            for node, buffer in self.schedule.buffers.items()
            if not buffer.scope.axes and buffer not in but
            if node in finished or any(loop in buffer.home.path for loop in loops)
        )

    def _allocate_inside(self, loops: Sequence[Loop]) -> None:
        buffers = self.schedule.buffers.values()
        self._allocate(b.node for b in buffers if any(loop in b.scope.path for loop in loops))

    def _loop(self, loop: Loop) -> None:
        frame = self.frame
        for accumulation in loop.accumulations:
            if not accumulation.axes:
                self.totals.open_in_registers(accumulation.node, loop, self.cursor.width)
        for slab in slabs([a for a in loop.accumulations if a.axes]):
            base = frame.address(frame.allocate(slab.factors()))
            slab.clear(frame, base, ", for each chunk" * self._in_chunk)
            self.totals.open_in_memory(slab, base, loop)
        self._sweeper.run(loop, *self._bounds(loop))
        self._finish_totals(loop)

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

    def _finish_totals(self, loop: Loop) -> None:
        for accumulation in loop.accumulations:
            if accumulation.node.op == "reduce":
                for _ in self.cursor.each_copy(loop.axes):
                    self._finish(accumulation)

    def _finish(self, accumulation: Accumulation) -> None:
        node, cursor = accumulation.node, self.cursor
        if not accumulation.axes:
            self._publish(node, self.totals.result(node), accumulation.first.path[-2])
        elif self._is_its_own_buffer(node):
            self._scratch[node] = self.totals.scratch(node)
        else:
            with contextlib.ExitStack() as loops:
                for axis in accumulation.axes:
                    turns = self.frame.function.count(0, self.frame.size(axis.extent))
                    loops.enter_context(cursor.at(axis, loops.enter_context(turns)))
                cursor.cell(self._scratch[node]).write(self.totals.result(node))
