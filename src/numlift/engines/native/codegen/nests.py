"""Emitting a scheduled region: its loops, vectors, buffers and threads."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Set

import numpy as np

from numlift.engines.native.codegen import arithmetic
from numlift.engines.native.codegen.access import Access
from numlift.engines.native.codegen.cursor import Cursor, Lanes, Scratch
from numlift.engines.native.codegen.frame import (
    LONG_WORK,
    WORK_PER_MICROSECOND,
    Care,
    ChunkFrame,
    Frame,
    HeapMemory,
)
from numlift.engines.native.codegen.totals import Slab, Totals, scratch_for, slabs, total_dtype
from numlift.engines.native.fusion.indices import slope
from numlift.engines.native.fusion.nodes import LOGARITHM_PARTS, Node, estimate, size_range
from numlift.engines.native.fusion.region import Region
from numlift.engines.native.llvm.text import I64, Register
from numlift.engines.native.schedule.loops import Accumulation, Fetch, Loop, Schedule
from numlift.ir.sizes import Dim

_CHUNK_WORK = 8 * WORK_PER_MICROSECOND
_WORTH_THREADS = 4 * _CHUNK_WORK
_MOST_CHUNKS = 256
# Each chunk has its own totals, which take this much work for each byte, and so much room in all.
_WORK_PER_TOTAL_BYTE = 60
_MOST_TOTAL_BYTES = 8 << 20

# A long sum is taken in stretches, and those in blocks, which bounds its error.
_MOST_TURNS_UNBLOCKED, _TURNS_IN_STRETCH, _STRETCHES_IN_BLOCK = 128, 32, 16
_MOST_TURNS_MASKED = 5
_LONG_ROW = 9


class NestEmitter:
    def __init__(
        self, frame: Frame, region: Region, schedule: Schedule, hopeful: Set[Node], repeated: bool
    ) -> None:
        self.cursor = Cursor(frame, region.graph)
        self.totals = Totals(self.cursor)
        self.schedule = schedule
        self._overwrites = set(region.overwrites)
        self._hopeful = hopeful if frame.unit.care is Care.PLAIN_PRODUCTS else frozenset()
        self._repeated = repeated  # Inside a loop of the program, which reuses the memory.
        self._scratch = {node: self._layout(node) for node in schedule.buffers}
        self._outermost_frame = frame
        self.threaded: set[Loop] = set()
        self._heap: dict[HeapMemory, Node] = {}

    def emit(self) -> Cursor:
        """Emit everything, and return the cursor that holds the scalar results."""
        root = self.schedule.root
        last_use = {}
        for place, statement in enumerate(root.body):
            inner = statement.walk() if isinstance(statement, Loop) else ()
            for item in (statement, *(item for loop in inner for item in loop.body)):
                if isinstance(item, Fetch) or (isinstance(item, Node) and item.op == "view"):
                    last_use[item.node if isinstance(item, Fetch) else item.args[0]] = place
        for place, statement in enumerate(root.body):
            self._statement(statement, root)
            for memory, node in list(self._heap.items() if not self._repeated else ()):
                if last_use.get(node, place) <= place:
                    memory.release()
                    del self._heap[memory]
        self.frame.leave_on_nan()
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
        innermost = writer.axis if writer and buffer.is_small else None
        axes = sorted(buffer.axes, key=lambda axis: (axis is innermost, self.schedule.rank[axis]))
        return Scratch(node.dtype, tuple(axes), buffer.scope.vector_loop, buffer.scope.jammed_loops)

    def _is_its_own_buffer(self, node: Node) -> bool:
        """Whether users can read a reduction's totals where they were gathered."""
        accumulation, buffer = (
            self.schedule.accumulations.get(node),
            self.schedule.buffers.get(node),
        )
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
            self._loop(statement)
        elif isinstance(statement, Fetch):
            for _ in cursor.each_copy(statement.node.axes):
                cursor.define(statement.node, cursor.cell(self._scratch[statement.node]).read())
        else:
            scatters = statement.op == "reduce" and statement.data.targets
            for _ in cursor.each_copy(loop.axes if scatters else statement.axes):
                if (value := self._compute(statement, loop)) is not None:
                    self._publish(statement, value, loop)

    def _publish(self, node: Node, value: Register, loop: Loop) -> None:
        self.cursor.define(node, value)
        if node in self._scratch and self.schedule.buffers[node].home is loop:
            self.cursor.cell(self._scratch[node]).write(value)

    def _compute(self, node: Node, loop: Loop) -> Register | None:
        cursor, lanes = self.cursor, self.cursor.lanes_in(node)
        match node.op:
            case "load" | "view":
                mask = None if node.args[1] is cursor.graph.true else cursor.value(node.args[1])
                if node.op == "load":
                    cell = cursor.access(node.data, node.dtype, node.args[0], lanes)
                    self._prefetch(cell, node, loop)
                    return cell.read(mask)
                positions = dict(zip(node.data, node.args[2:], strict=True))
                cell = cursor.cell(self._scratch[node.args[0]], positions)
                cell.lanes = lanes
                return cell.read(mask)
            case "store":
                cell = cursor.access(node.data, node.dtype, node.args[1], lanes)
                value = self._watched(node, cursor.spread(node.args[0], lanes))
                if node in self._overwrites and cursor.lanes and cursor.lanes.fresh is not None:
                    value = cursor.lanes.fresh.select(value, cell.read())
                cell.write(value)
                return None
            case "reduce":
                self.totals.add_terms(node)
                return None
            case "scan":
                return self.totals.add_terms(node)
            case "hold" | "result":
                return self._watched(node, cursor.value(node.args[0]))
        return self._arithmetic(node, loop)

    def _prefetch(self, cell: Access, load: Node, loop: Loop) -> None:
        """Rows in lanes are read column by column, which the processor cannot foresee.

        So each column asks for its share of the rows that the vector loop reaches next.
        """
        rows = self.cursor.lanes.loop if self.cursor.lanes else loop
        if rows is not loop and cell.step >= _LONG_ROW and slope(load.args[0], loop.axes[-1]) == 1:
            column = self.cursor.value(self.cursor.graph.index(loop.axes[-1]))
            cell.prefetch(column * (rows.width - 1) + cell.step * rows.width * rows.jam)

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

    def _loop(self, loop: Loop) -> None:
        assert loop.axis is not None and loop.parent is not None
        outermost, buffers = loop.parent is self.schedule.root, self.schedule.buffers.values()
        if outermost:
            finished = {accumulation.node for accumulation in loop.accumulations}
            filled = (b for b in buffers if loop in b.home.path or b.node in finished)
            self._allocate(buffer.node for buffer in filled if buffer.scope is loop.parent)
        private = [buffer.node for buffer in buffers if outermost and loop in buffer.scope.path]
        if outermost and not loop.in_order and size_range(loop.work).high >= _WORTH_THREADS:
            self.threaded.add(loop)
            self._in_chunks(loop, private)
        else:
            self._allocate(private)
            self._open_totals(loop)
            self._range(loop, self.frame.integer(0), self.frame.size(loop.axis.extent))
        for accumulation in loop.accumulations:
            if accumulation.node.op == "reduce":
                for _ in self.cursor.each_copy(loop.axes):
                    self._finish(accumulation)

    def _open_totals(self, loop: Loop) -> None:
        for accumulation in loop.accumulations:
            if not accumulation.axes:
                self.totals.open_in_registers(accumulation.node, loop, self.cursor.width)
        for slab in slabs([a for a in loop.accumulations if a.axes]):
            self._open_slab(slab, self.frame.address(self.frame.allocate(slab.factors())), loop)

    def _open_slab(self, slab: Slab, base: Register, loop: Loop) -> None:
        purpose = "of totals" + ", for each chunk" * self._in_chunk
        self.frame.unit.note_scratch(slab.size, slab.dtype, purpose, next(iter(slab.parts)).source)
        slab.clear(self.frame, base)
        self.totals.open_in_memory(slab.place(self.frame, base), loop)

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

    def _in_chunks(self, loop: Loop, private: Iterable[Node]) -> None:
        """Chunks depend on the shapes alone and merge in order, so threads change no result."""
        parent, parts = self.frame, slabs(loop.accumulations)
        extent = parent.size(loop.axes[-1].extent)
        turns = extent.binary("sdiv", loop.width * loop.jam)
        chunks = self._count_chunks(loop, parts).intrinsic("smin", turns).intrinsic("smax", 1)
        memories = [parent.allocate([chunks, *slab.factors()]) for slab in parts]

        frame = self.cursor.frame = ChunkFrame(parent)
        count, turns = frame.take(chunks), frame.take(turns)
        start, stop = (
            (number * turns).binary("udiv", count) * (loop.width * loop.jam)
            for number in (frame.number, frame.number + 1)
        )
        stop = (frame.number + 1).equals(count).select(frame.take(extent), stop)
        self._allocate(private)
        for slab, memory in zip(parts, memories, strict=True):
            self._open_slab(slab, slab.copy(frame, memory, frame.number), loop)
        self._range(loop, start, stop)
        frame.leave_on_nan()
        frame.launch(chunks)
        self.cursor.frame = parent

        for slab, memory in zip(parts, memories, strict=True):
            slab.merge_copies(parent, memory, chunks)
            self.totals.open_in_memory(slab.place(parent, parent.address(memory)), loop)

    def _count_chunks(self, loop: Loop, parts: Iterable[Slab]) -> Register:
        frame = self.frame
        total_bytes = frame.size(sum((slab.size * slab.dtype.itemsize for slab in parts), 1))
        work_each = (total_bytes * _WORK_PER_TOTAL_BYTE).intrinsic("smax", _CHUNK_WORK)
        work = frame.size(loop.work if isinstance(loop.work, Dim) else min(loop.work, 1 << 62))
        room = frame.integer(_MOST_TOTAL_BYTES).binary("udiv", total_bytes).intrinsic("smax", 2)
        chunks = work.binary("udiv", work_each).intrinsic("umin", room)
        chunks = chunks.intrinsic("umin", _MOST_CHUNKS)
        return chunks & (chunks > 16).select(frame.integer(-8), -2)  # To share out evenly.

    def _range(self, loop: Loop, start: Register, stop: Register) -> None:
        function = self.frame.function
        if loop.width == 1 or size_range(loop.axes[-1].extent).low >= loop.width:
            self._blocks(loop, start, stop, loop.width)
            return
        long, short, done = function.label(), function.label(), function.label()
        function.branch(stop - start >= loop.width, long, short)
        function.place(long)
        self._blocks(loop, start, stop, loop.width)
        function.jump(done)
        function.place(short)
        self._sweep(loop, start, stop, 1, counted=False)
        function.place(done)

    def _blocks(self, loop: Loop, start: Register, stop: Register, width: int) -> None:
        turns = _most_turns(loop, width)
        long = size_range(loop.work).high >= LONG_WORK
        heavy = estimate(loop.step_work) * width >= WORK_PER_MICROSECOND // 4
        polls_by_block = long and not heavy and turns > _MOST_TURNS_UNBLOCKED
        if not polls_by_block and not (_sums(loop) and turns > _TURNS_IN_STRETCH**3):
            self._sweep(loop, start, stop, width, counted=long)
            return
        size = width * loop.jam * _TURNS_IN_STRETCH * _STRETCHES_IN_BLOCK
        with self.frame.function.count(start, stop, size) as first:
            last = (first + size).intrinsic("smin", stop)
            self._sweep(loop, first, last, width, counted=long and heavy)
            if polls_by_block:
                self.frame.spend(self.frame.size(loop.step_work) * (last - first))

    def _sweep(
        self, loop: Loop, start: Register, stop: Register, width: int, counted: bool
    ) -> None:
        axis = loop.axes[-1]

        def run(start: Register, stop: Register, jam: int, is_ragged: bool) -> None:
            with self._turns(loop, start, stop, width * jam, is_ragged) as (position, fresh):
                lanes = Lanes(loop, fresh) if width > 1 else None
                with self.cursor.at(axis, position, lanes, loop if jam > 1 else None):
                    for statement in loop.body:
                        self._statement(statement, loop)
                if counted:
                    self.frame.spend(self.frame.size(loop.step_work) * (width * jam))

        with self.totals.partial(loop, width):
            if loop.jam > 1 and width == loop.width:
                rest = stop - (stop - start).binary("urem", width * loop.jam)
                run(start, rest, loop.jam, is_ragged=False)
                if axis.extent % (width * loop.jam) == 0:
                    return
                start = rest
            run(start, stop, 1, is_ragged=width > 1 and axis.extent % width != 0)

    @contextlib.contextmanager
    def _turns(
        self, loop: Loop, start: Register, stop: Register, stride: int, is_ragged: bool
    ) -> Iterator[tuple[Register, Register | None]]:
        """The position of each turn, and which of its lanes no earlier turn has done."""
        function, sums, turns = self.frame.function, _sums(loop), _most_turns(loop, stride)

        def past(done: Register) -> Register | None:
            return function.vector(I64, range(stride)) >= done.splat(stride) if is_ragged else None

        is_widened = any(total_dtype(node) != node.dtype for node in sums)
        masks_often = is_ragged and loop.partials and turns > _MOST_TURNS_MASKED
        if not (masks_often or is_widened or (sums and turns > _MOST_TURNS_UNBLOCKED)):
            with function.count(start, stop, stride) as first:
                position = first.intrinsic("smin", stop - stride) if is_ragged else first
                yield position, past(first - position)
            return
        # A ragged end is a stretch of its own, so that its totals are masked once, afterwards.
        done = function.variable(I64, start)
        with function.repeat_while(lambda: done.get() < stop):
            first, left = done.get(), stop - done.get()
            length = left.intrinsic("smin", stride * _TURNS_IN_STRETCH)
            if is_ragged:
                length = (length & -stride).intrinsic("smax", stride)
            position = first.intrinsic("smin", stop - length)
            fresh = past(first - position)
            with (
                self.totals.stretch(loop, fresh),
                function.count(position, position + length, stride) as turn,
            ):
                yield turn, fresh
            done.set(position + length)


def _sums(loop: Loop) -> list[Node]:
    return [n for n in loop.partials if n.data.combine is np.add and n.dtype.kind == "f"]


def _most_turns(loop: Loop, stride: int) -> int:
    return size_range(loop.axes[-1].extent).high // stride
