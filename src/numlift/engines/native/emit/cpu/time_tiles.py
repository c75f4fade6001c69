"""The code of a ``For`` step in time tiles: one function for a tile or a gap, and its calls."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator

from numlift.engines.native.emit.cpu.frame import ChunkFrame, Frame, HeapPointer
from numlift.engines.native.llvm.idioms import Struct
from numlift.engines.native.llvm.text import I64, Register, Variable
from numlift.engines.native.plan import steps as s
from numlift.engines.native.plan.kernels import Insets, Kernel, TiledKernel
from numlift.engines.native.plan.nests import Loop
from numlift.engines.native.plan.operands import Temporary
from numlift.engines.native.runtime.core.run import RunState
from numlift.ir import Symbol


class _Phase(enum.IntEnum):
    TILES = 0
    GAPS = 1
    """Gap 0 has the two ends of the rows, and all else that happens there."""
    SCALARS = 2
    """No rows. The calling thread keeps the scalars and the swaps, and raises any error."""


class TimeTileFrame(ChunkFrame):
    """Runs the steps from ``start`` to ``stop`` on one tile or gap, with its own scalars.

    A check fails at the same point in each, so the arrays are then as they would be in order.
    """

    def __init__(self, parent: Frame, loop: s.For, tiling: s.TimeTiling) -> None:
        inside = list(s.walk(loop.body))
        for kernel in (step for step in inside if isinstance(step, Kernel)):
            for node in kernel.tiled.shared if kernel.tiled else ():
                parent.allocate(kernel.memory.buffers[node])
        super().__init__(parent)
        self._loop, self._tiling = loop, tiling
        self._passed = [parent.function.variable(I64) for _ in range(3)]
        phase, self.start, self.stop = (self.own(variable).get() for variable in self._passed)
        self._is_tile, self._is_last = (phase.equals(x) for x in (_Phase.TILES, _Phase.SCALARS))
        self._has_ends = phase.equals(_Phase.GAPS) & self.number.equals(0)
        self._cuts = (
            self._cut(self.number),
            self._cut(self.number + self._is_tile.cast("zext", I64)),
        )
        self._copies: list[tuple[Variable, Variable]] = []
        self._outer = dict(self.unit.registers), dict(self.unit.pointers)
        for memory in dict.fromkeys(_scalars(inside)):
            if memory in self.unit.registers:
                self.unit.registers[memory] = self._copy(self.unit.registers[memory])
        for buffer in dict.fromkeys(x for step in inside if isinstance(step, s.Swap) for x in step):
            self.unit.pointers[buffer] = HeapPointer(*map(self._copy, self.heap_pointer(buffer)))
        self._exported: dict[Temporary | Symbol, Variable] = {}

    def _cut(self, number: Register) -> Register:
        first, stop, tiles, unit = self._tiling[:4]
        cut = (number * ((stop - first) // unit)).binary("udiv", tiles) * unit + first
        return number.equals(tiles).select(stop, cut)

    def _copy(self, variable: Variable) -> Variable:
        outer = self.own(variable)
        self._copies.append((outer, self.function.variable(outer.type, outer.get())))
        return self._copies[-1][1]

    def before_raising(self) -> None:
        self.leave_if(~self._is_last, 0)

    @contextlib.contextmanager
    def rows(
        self, frame: Frame, insets: Insets, extent: int
    ) -> Iterator[tuple[Register, Register]]:
        """A loop over the ranges of a row loop in this step, in this function or one inside it."""
        is_tile, has_ends, is_last = map(frame.take, (self._is_tile, self._has_ends, self._is_last))
        step = frame.value(self._loop.counter.handle) - frame.take(self.start)
        slopes, (below, above) = self._tiling.slopes, map(frame.take, self._cuts)
        lower, upper = step * slopes[0] + insets.lower, step * -slopes[1] - insets.upper
        if not self._tiling.has_gaps:
            with frame.function.when(is_tile):
                yield below + lower, above + upper
            return
        start, stop = below + is_tile.select(lower, upper), above + is_tile.select(upper, lower)
        with frame.function.count(
            is_last.cast("zext", I64), has_ends.cast("zext", I64) + 1, is_scalar=True
        ) as part:
            is_top = part.equals(1)
            start = is_top.select(upper + self._tiling.stop, has_ends.select(0, start))
            start, stop = start.intrinsic("smax", 0), is_top.select(extent, stop)
            yield start, stop.intrinsic("smin", extent).intrinsic("smax", start)

    @contextlib.contextmanager
    def if_due(self, frame: Frame, kernel: TiledKernel, loop: Loop) -> Iterator[None]:
        """A condition around a loop that only one tile runs."""
        with contextlib.ExitStack() as stack:
            if loop in kernel.at_ends:
                stack.enter_context(frame.function.when(frame.take(self._has_ends)))
            elif loop in kernel.points:
                start, stop = stack.enter_context(self.rows(frame, kernel.points[loop], 1))
                stack.enter_context(frame.function.when(start < stop))
            yield

    def export(self) -> None:
        """At the end of a single step, have its scalars reach the parent."""
        for name in s.defined_by(self._loop):
            assert isinstance(name, Temporary | Symbol)
            value = self.take(self.unit.values[name])
            outer = self._exported[name] = self.parent.function.variable(value.type)
            self._copies.append((self.own(outer), self.function.variable(value.type, value)))

    def finish(self, count: Register) -> None:
        """End this function, and have the parent run it in each phase of each block of steps."""
        with self.function.when(self._is_last):
            for outer, own in self._copies:
                outer.set(own.get())
        self.unit.registers.update(self._outer[0])
        self.unit.pointers.update(self._outer[1])
        parent, tiling, (phase, start, stop) = self.parent, self._tiling, self._passed
        self.function.attributes.append("noinline")
        context, body = self.closed(), parent.function.symbol(self.function.name)
        defers, tuning = Struct(RunState, parent.run).defers_signals, self.unit.module.target.tuning
        with parent.function.count(0, count, tiling.steps) as first:
            start.set(first)
            stop.set(first + (count - first).intrinsic("smin", tiling.steps))
            work = (stop.get() - first) * tiling.step_work
            is_long = work >= (0 if tiling.is_single else tuning.fewest_chunks * tuning.chunk_work)
            if tiling.defers_signals:
                defers.set(1)
            for each in [_Phase.TILES, _Phase.GAPS][: 1 + tiling.has_gaps]:
                phase.set(each)
                with parent.function.when(is_long):
                    parent.call("nl_parallel", body, context, parent.integer(tiling.tiles))
                with parent.function.count(
                    0, is_long.select(0, parent.integer(tiling.tiles)), is_scalar=True
                ) as number:
                    parent.call(self.function.name, context, number)
            if self._copies or any(map(s.needs_python, s.walk(self._loop.body))):
                phase.set(_Phase.SCALARS)
                parent.call(self.function.name, context, parent.integer(0))
            if tiling.defers_signals:
                defers.set(0)
            parent.spend(work)
        self.unit.values.update((name, outer.get()) for name, outer in self._exported.items())


def _scalars(steps: list[s.Step]) -> Iterator[object]:
    for step in steps:
        if isinstance(step, s.Load | s.Store):
            yield (step.source if isinstance(step, s.Load) else step.destination).memory
