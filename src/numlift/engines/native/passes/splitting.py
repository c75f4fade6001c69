"""Loop splitting: chooses the versions of each loop's body, its strips, and where it polls.

A loop may get a version for its jammed iterations, one for its interior, one for the rest, and a
scalar one for short ranges. A long sum is taken in blocks, which keeps its error near that of
NumPy's pairwise summation.
"""

from __future__ import annotations

import numpy as np

from numlift.engines.native.passes.interiors import interior_of
from numlift.engines.native.plan.kernels import Kernel, Splitting, Sweep, Version
from numlift.engines.native.plan.nests import Loop, items_in
from numlift.engines.native.plan.nodes import Node, estimate, size_range
from numlift.engines.native.plan.steps import Plan, Step, map_steps
from numlift.engines.native.plan.target import LONG_WORK, WORK_PER_MICROSECOND, Tuning


def split_loops(plan: Plan) -> Plan:
    """The plan with the ``splittings`` of its kernels."""

    def rewrite(step: Step, around: object) -> Step:
        if not isinstance(step, Kernel):
            return step
        splitter = _Splitter(step, plan.target.tuning, around is not None)
        loops = (loop for loop in step.schedule.root.walk() if loop.axis)
        return step._replace(splittings={loop: splitter.split(loop) for loop in loops})

    return map_steps(plan, rewrite)


class _Splitter:
    def __init__(self, kernel: Kernel, tuning: Tuning, in_loop: bool) -> None:
        self._schedule, self._overwrites, self._tuning = kernel.schedule, kernel.overwrites, tuning
        self._in_parts = kernel.tiled.insets if kernel.tiled else {}
        """The loops that run over any part of their range."""
        self._in_loop = in_loop

    def split(self, loop: Loop) -> Splitting:
        tuning, width, extents = self._tuning, loop.width, size_range(loop.axes[-1].extent)
        may_be_short = extents.low < width or loop in self._in_parts
        short = self._sweep(loop, 1) if width > 1 and may_be_short else None
        is_long = size_range(loop.work).high >= LONG_WORK
        is_heavy = estimate(loop.work_of(width)) >= WORK_PER_MICROSECOND // 4
        iterations, main = extents.high // width, self._sweep(loop, width)
        strip = width * loop.jam * tuning.iterations_in_block * tuning.blocks_in_strip
        if is_long and not is_heavy and iterations > tuning.most_iterations_unblocked:
            return Splitting(main, short, strip, "strip")
        has_strips = _sums(loop) and iterations > tuning.iterations_in_block**3
        return Splitting(main, short, strip if has_strips else 0, "iteration" if is_long else None)

    def _sweep(self, loop: Loop, width: int) -> Sweep:
        jammed, interior = None, None
        if loop.jam > 1 and width == loop.width:
            jammed = self._version(loop, width, loop.jam)
            if self._divides(width * loop.jam, loop):
                return Sweep(width, jammed, None, None)
        elif width > 1:
            interior = interior_of(loop, self._version(loop, width), self._tuning, self._in_loop)
        # An edge is thin and its masks are dear, so it takes one register at a time.
        is_narrow = interior and not any(node.op == "reduce" for node in loop.nodes)
        lanes = max(width // loop.registers, 1) if is_narrow else width
        is_ragged = lanes > 1 and not self._divides(lanes, loop)
        if is_ragged and not (jammed or interior) and self._masks_many_stores(loop):
            jammed = self._version(loop, width)
        return Sweep(width, jammed, interior, self._version(loop, lanes, is_ragged=is_ragged))

    def _divides(self, stride: int, loop: Loop) -> bool:
        return loop not in self._in_parts and loop.axes[-1].extent % stride == 0

    def _masks_many_stores(self, loop: Loop) -> bool:
        """Whether whole vectors had best run apart, since a ragged update needs a slow mask."""
        is_long = loop.axes[-1].length >= 2 * loop.width
        return is_long and not self._overwrites.isdisjoint(items_in(loop))

    def _version(self, loop: Loop, width: int, jam: int = 1, is_ragged: bool = False) -> Version:
        """A ragged end is a block of its own, so that its accumulators are masked only once."""
        tuning, sums = self._tuning, _sums(loop)
        most = loop.width if width < loop.width else size_range(loop.axes[-1].extent).high
        iterations = most // (width * jam)
        is_widened = any(self._schedule.accumulations[node].dtype != node.dtype for node in sums)
        masks_often = is_ragged and loop.partials and iterations > tuning.most_iterations_masked
        is_blocked = (
            masks_often or is_widened or (sums and iterations > tuning.most_iterations_unblocked)
        )
        return Version(width, jam, is_ragged, tuning.iterations_in_block if is_blocked else 0)


def _sums(loop: Loop) -> list[Node]:
    return [x for x in loop.partials if x.data.combine is np.add and x.dtype.kind == "f"]
