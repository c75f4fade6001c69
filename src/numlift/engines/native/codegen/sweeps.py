"""The turns of one loop over a range: whole vectors, a ragged end, and the stretches of a sum."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from numlift.engines.native.codegen.cursor import Lanes
from numlift.engines.native.codegen.frame import LONG_WORK, WORK_PER_MICROSECOND, Frame
from numlift.engines.native.codegen.totals import Totals, total_dtype
from numlift.engines.native.llvm.text import I64, Register
from numlift.engines.native.plan.nests import Loop, Statement
from numlift.engines.native.plan.nodes import Node, estimate, size_range
from numlift.engines.native.schedule.interiors import Interior, interior_of

# A long sum is taken in stretches, and those in blocks, which bounds its error.
_MOST_TURNS_UNBLOCKED, _TURNS_IN_STRETCH, _STRETCHES_IN_BLOCK = 128, 32, 16
_MOST_TURNS_MASKED = 5


class Sweeper:
    def __init__(self, totals: Totals, emit: Callable[[Statement, Loop], None]) -> None:
        self.totals = totals
        self.cursor = totals.cursor
        self._emit = emit

    @property
    def frame(self) -> Frame:
        return self.cursor.frame

    def run(self, loop: Loop, start: Register, stop: Register) -> None:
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
        function, axis = self.frame.function, loop.axes[-1]

        def part(
            start: Register, stop: Register, jam: int, is_ragged: bool, known: Mapping[Node, bool]
        ) -> None:
            self.cursor.outcomes = known
            with self._turns(loop, start, stop, width * jam, is_ragged) as (position, fresh):
                lanes = Lanes(loop, fresh) if width > 1 else None
                with self.cursor.at(axis, position, lanes, loop if jam > 1 else None):
                    for statement in loop.body:
                        self._emit(statement, loop)
                if counted:
                    self.frame.spend(self.frame.size(loop.step_work) * (width * jam))

        with self.totals.partial(loop, width):
            if loop.jam > 1 and width == loop.width:
                rest = stop - (stop - start).binary("urem", width * loop.jam)
                part(start, rest, loop.jam, False, {})
                if axis.extent % (width * loop.jam) == 0:
                    return
                start = rest
            is_ragged = width > 1 and axis.extent % width != 0
            if width == 1 or loop.jam > 1 or (interior := interior_of(loop)) is None:
                part(start, stop, 1, is_ragged, {})
                return
            low, high = self._whole_vectors_in(interior, start, stop, width)
            part(low, high, 1, False, interior.outcomes)
            with function.count(0, 2) as side:
                is_first = side.equals(0)
                part(is_first.select(start, high), is_first.select(low, stop), 1, is_ragged, {})

    def _whole_vectors_in(
        self, interior: Interior, start: Register, stop: Register, width: int
    ) -> tuple[Register, Register]:
        low, high = start, stop
        for edge in interior.after:
            low = low.intrinsic("smax", self.frame.size(edge) + 1)
        for edge in interior.before:
            high = high.intrinsic("smin", self.frame.size(edge))
        low, high = (low + (width - 1)) & -width, high & -width
        is_empty = high <= low
        return is_empty.select(start, low), is_empty.select(start, high)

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
