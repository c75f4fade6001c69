"""The code of one loop of a kernel over a range, in the versions that its ``Splitting`` lists."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from numlift.engines.native.emit.cpu.accumulators import Accumulators
from numlift.engines.native.emit.cpu.cursor import VectorIteration
from numlift.engines.native.emit.cpu.frame import Frame
from numlift.engines.native.llvm.text import I64, Register
from numlift.engines.native.plan.kernels import Interior, Kernel, Sweep, Version
from numlift.engines.native.plan.nests import Loop, Statement


class LoopEmitter:
    """Writes a kernel's loops, and has ``emit`` write the statements of their bodies."""

    def __init__(
        self, kernel: Kernel, accumulators: Accumulators, emit: Callable[[Statement, Loop], None]
    ) -> None:
        self.kernel, self.accumulators, self.cursor = kernel, accumulators, accumulators.cursor
        self._emit = emit

    @property
    def frame(self) -> Frame:
        return self.cursor.frame

    def run(self, loop: Loop, start: Register, stop: Register) -> None:
        function, splitting = self.frame.function, self.kernel.splittings[loop]
        if splitting.short is None:
            self._strips(loop, start, stop)
            return
        long, short, done = function.label(), function.label(), function.label()
        function.branch(stop - start >= loop.width, long, short)
        function.place(long)
        self._strips(loop, start, stop)
        function.jump(done)
        function.place(short)
        self._sweep(loop, splitting.short, start, stop, polls=False)
        function.place(done)

    def _strips(self, loop: Loop, start: Register, stop: Register) -> None:
        main, _, strip, polls = self.kernel.splittings[loop]
        if not strip:
            self._sweep(loop, main, start, stop, polls == "iteration")
            return
        with self.frame.function.count(start, stop, strip) as first:
            last = (first + strip).intrinsic("smin", stop)
            self._sweep(loop, main, first, last, polls == "iteration")
            if polls == "strip":
                self.frame.spend((self.frame.size(loop.work_of(8)) * (last - first)) >> 3)

    def _sweep(
        self, loop: Loop, sweep: Sweep, start: Register, stop: Register, polls: bool
    ) -> None:
        width, jammed, interior, rest = sweep
        with self.accumulators.partial(loop, width):
            if jammed:
                end = stop - (stop - start).binary("urem", width * jammed.jam)
                self._version(loop, jammed, start, end, polls)
                start = end
            if rest and not interior:
                self._version(loop, rest, start, stop, polls)
            elif rest and interior:
                low, high = self._whole_vectors_in(interior, start, stop, rest.width)
                self._version(loop, interior.version, low, high, polls)
                with self.frame.function.count(0, 2) as side:
                    is_first = side.equals(0)
                    ends = is_first.select(start, high), is_first.select(low, stop)
                    self._version(loop, rest, *ends, polls)

    def _version(
        self, loop: Loop, version: Version, start: Register, stop: Register, polls: bool
    ) -> None:
        cursor, outer = self.cursor, self.cursor.path
        versions = self.kernel.splittings[loop].versions
        cursor.path = (*outer, next(k for k, each in enumerate(versions) if each is version))
        cursor.outcomes = version.outcomes
        with self._iterations(loop, version, start, stop) as (position, fresh):
            lanes = VectorIteration(loop, version.width, fresh) if version.width > 1 else None
            with cursor.at(loop.axes[-1], position, lanes, loop if version.jam > 1 else None):
                for statement in loop.body:
                    self._emit(statement, loop)
            if polls:
                self.frame.spend(self.frame.size(loop.work_of(version.width * version.jam)))
        cursor.path, cursor.outcomes = outer, {}

    def _whole_vectors_in(
        self, interior: Interior, start: Register, stop: Register, edge_width: int
    ) -> tuple[Register, Register]:
        low, high = start, stop
        for edge in interior.after:
            low = low.intrinsic("smax", self.frame.size(edge) + 1)
        for edge in interior.before:
            high = high.intrinsic("smin", self.frame.size(edge))
        low = start + ((low - start + (edge_width - 1)) & -edge_width)
        high = low + ((high - low) & -interior.version.width)
        is_empty = high <= low
        for test in interior.given:
            for _ in self.cursor.each_copy(test.axes):
                holds = self.cursor.value(test)
                is_empty |= ~holds if interior.version.outcomes[test] else holds
        return is_empty.select(start, low), is_empty.select(start, high)

    @contextlib.contextmanager
    def _iterations(
        self, loop: Loop, version: Version, start: Register, stop: Register
    ) -> Iterator[tuple[Register, Register | None]]:
        """The position of each iteration, and which of its lanes no earlier one has done."""
        function, is_ragged = self.frame.function, version.is_ragged
        stride = version.width * version.jam

        def past(done: Register) -> Register | None:
            return function.vector(I64, range(stride)) >= done.splat(stride) if is_ragged else None

        if not version.summation_block:
            with function.count(start, stop, stride, is_scalar=loop.width > 1) as first:
                position = first.intrinsic("smin", stop - stride) if is_ragged else first
                yield position, past(first - position)
            return
        done = function.variable(I64, start)
        with function.repeat_while(lambda: done.get() < stop):
            first, left = done.get(), stop - done.get()
            length = left.intrinsic("smin", stride * version.summation_block)
            if is_ragged:  # The ragged end is a block of its own.
                length = (length & -stride).intrinsic("smax", stride)
            position = first.intrinsic("smin", stop - length)
            fresh = past(first - position)
            with (
                self.accumulators.summation_block(loop, fresh),
                function.count(position, position + length, stride) as iteration,
            ):
                yield iteration, fresh
            done.set(position + length)
