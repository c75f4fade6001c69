"""The running totals of reductions and scans.

Each loop that a sum runs over has a partial total of its own, and float32 goes on in float64 after
a short stretch, which keeps the error near that of NumPy's pairwise summation.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from numlift.engines.native.codegen.access import Access, stored_type
from numlift.engines.native.codegen.arithmetic import combine, combine_lanes
from numlift.engines.native.codegen.cursor import Copy, Cursor, Scratch
from numlift.engines.native.codegen.frame import FixedMemory, Frame, Memory
from numlift.engines.native.codegen.overflow import SumWatch
from numlift.engines.native.emit import maths
from numlift.engines.native.llvm.text import Register, Variable
from numlift.engines.native.plan.nests import Accumulation, Loop
from numlift.engines.native.plan.nodes import FLOAT64, Node, estimate, size_range
from numlift.ir.sizes import Size
from numlift.ops.primitives.reduction import identity

# Totals in memory are padded to whole cache lines, and filled and merged one line at a time.
_LINE_BYTES = 64
# NumPy adds so many terms in a row in a sum, and BLAS in a matrix product.
_MOST_NARROW_TERMS = {False: 16, True: 256}


def total_dtype(node: Node) -> np.dtype[Any]:
    if not (node.op == "reduce" and node.data.combine is np.add and node.dtype.kind == "f"):
        return node.dtype
    terms = math.prod(size_range(axis.extent).high for axis in node.data.over)
    return node.dtype if terms <= _MOST_NARROW_TERMS[node.relaxed] else FLOAT64


def _start(node: Node) -> Any:
    if node.op == "scan" and node.data.combine is np.add and node.dtype.kind == "f":
        return -0.0  # Unlike 0.0, it leaves any first term as it is.
    return identity(node.data.combine, total_dtype(node))


def scratch_for(accumulation: Accumulation) -> Scratch:
    node, vector = accumulation.node, accumulation.last.vector_loop
    axes = accumulation.axes
    if vector is not None and vector.axis in axes:
        axes = (*(axis for axis in axes if axis is not vector.axis), vector.axes[-1])
        vector = None
    elif vector is not None and vector.axis in node.data.over:
        # Lanes are merged on the way when a register holds them, or they scatter one by one.
        vector = None if node in vector.partials or node.data.targets else vector
    copies_for = accumulation.first.path[-2].jammed_loops
    is_folded = vector is not None and vector.axis in node.data.over
    return Scratch(total_dtype(node), axes, vector, copies_for, None, node.data.targets, is_folded)


class Slab:
    """The totals of one kind of reduction, side by side in memory."""

    def __init__(self, accumulations: Sequence[Accumulation]) -> None:
        self._like = accumulations[0].node
        self.dtype = total_dtype(self._like)
        self._line = _LINE_BYTES // self.dtype.itemsize
        parts = ((a.node, scratch_for(a)) for a in accumulations)
        self.parts = dict(sorted(parts, key=lambda part: estimate(part[1].size) < self._line))
        self.size = self._whole_lines(sum(map(self._room, self.parts.values())))

    def _whole_lines(self, size: Size) -> Size:
        return (size + self._line - 1) // self._line * self._line

    def _room(self, part: Scratch) -> Size:
        """The long parts come first and start on cache lines, so that no vector straddles two."""
        return part.size if estimate(part.size) < self._line else self._whole_lines(part.size)

    def factors(self) -> list[Size]:
        return [self.size, self.dtype.itemsize]

    def copy(self, frame: Frame, memory: Memory, number: Register) -> Register:
        """The address of one of several slabs that follow each other."""
        return frame.address(memory).advance(
            stored_type(self.dtype), number * frame.size(self.size)
        )

    def place(self, frame: Frame, base: Register) -> dict[Node, Scratch]:
        placed = {}
        start: Size = 0
        for node, scratch in self.parts.items():
            address = base.advance(stored_type(self.dtype), frame.size(start))
            placed[node] = replace(scratch, memory=FixedMemory(address))
            start += self._room(scratch)
        return placed

    def clear(self, frame: Frame, base: Register, whose: str) -> None:
        frame.unit.note_scratch(self.size, self.dtype, f"of totals{whose}", self._like.source)
        start = frame.function.constant(maths.register_type(self.dtype), _start(self._like))
        with frame.function.count(0, frame.size(self.size), self._line) as offset:
            Access(base, self.dtype, offset, self._line, 1).write(start)

    def merge_copies(self, frame: Frame, memory: Memory, count: Register) -> None:
        """Into the first, pairwise."""
        function = frame.function
        gap = function.variable(count.type, 1)
        with function.repeat_while(lambda: gap.get() < count):
            with function.count(gap.get(), count, gap.get() * 2) as other:
                pair = (self.copy(frame, memory, number) for number in (other - gap.get(), other))
                self._merge(frame, *pair)
            gap.set(gap.get() * 2)

    def _merge(self, frame: Frame, into: Register, other: Register) -> None:
        with frame.function.count(0, frame.size(self.size), self._line) as offset:
            ours, theirs = (
                Access(base, self.dtype, offset, self._line, 1) for base in (into, other)
            )
            ours.write(combine(self._like.data.combine, self.dtype, ours.read(), theirs.read()))


def slabs(accumulations: Sequence[Accumulation]) -> list[Slab]:
    kinds: dict[Any, list[Accumulation]] = {}
    for accumulation in accumulations:
        node = accumulation.node
        kinds.setdefault((node.op, node.data.combine, total_dtype(node)), []).append(accumulation)
    return list(map(Slab, kinds.values()))


@dataclass
class _Total:
    place: dict[Copy, Variable] | Scratch
    opened_by: Loop
    dtype: np.dtype[Any]
    is_masked_later: bool = False


class Totals:
    def __init__(self, cursor: Cursor, watch: SumWatch) -> None:
        self.cursor = cursor
        self.watch = watch
        self._open: dict[Node, _Total] = {}

    def open_in_registers(self, node: Node, loop: Loop, lanes: int) -> None:
        self._open[node] = self._in_registers(node, loop, lanes, total_dtype(node))

    def _in_registers(self, node: Node, loop: Loop, lanes: int, dtype: np.dtype[Any]) -> _Total:
        cursor, type = self.cursor, maths.register_type(dtype).times(lanes)
        varying = node.axes.intersection(loop.axes[:-1])
        variables = {
            cursor.copy(varying): cursor.frame.function.variable(type, _start(node))
            for _ in cursor.each_copy(varying)
        }
        return _Total(variables, loop, dtype)

    def open_in_memory(self, slab: Slab, base: Register, loop: Loop) -> None:
        for node, scratch in slab.place(self.cursor.frame, base).items():
            self._open[node] = _Total(scratch, loop, scratch.dtype)

    def scratch(self, node: Node) -> Scratch:
        place = self._open[node].place
        assert isinstance(place, Scratch)
        return place

    @contextlib.contextmanager
    def partial(self, loop: Loop, lanes: int) -> Iterator[None]:
        """Gather in registers for a stretch of ``loop``, then add to the totals outside it."""
        outer = {node: self._open[node] for node in loop.partials}
        for node in outer:
            self.open_in_registers(node, loop, max(lanes, self.cursor.width))
        yield
        for node, total in outer.items():
            for _ in self.cursor.each_copy(node.axes):
                value = self._read(node, self._open[node])
                if lanes > 1:
                    value = combine_lanes(node.data.combine, total_dtype(node), value)
                self._add(node, total, [value])
        self._open.update(outer)

    @contextlib.contextmanager
    def stretch(self, loop: Loop, fresh: Register | None) -> Iterator[None]:
        """Inside a ``partial``, gather a few turns apart, and keep only their ``fresh`` lanes."""
        outer = {node: self._open[node] for node in loop.partials}
        for node, total in outer.items():
            assert not isinstance(total.place, Scratch)
            lanes = next(iter(total.place.values())).type.lanes
            self._open[node] = self._in_registers(node, loop, lanes, node.dtype)
            self._open[node].is_masked_later = True
        yield
        for node, total in outer.items():
            for _ in self.cursor.each_copy(node.axes):
                value = self._read(node, self._open[node])
                value = value if fresh is None else fresh.select(value, _start(node))
                self._add(node, total, [value])
        self._open.update(outer)

    def add_terms(self, node: Node) -> Register | None:
        """Add the terms of the jammed turns that share the current total. A scan gets it back."""
        cursor = self.cursor
        terms = [
            cursor.spread(node.args[0], cursor.width)
            for _ in cursor.each_copy(() if node.data.targets else node.data.over)
        ]
        return self._add(node, self._open[node], terms)

    def _add(self, node: Node, total: _Total, terms: list[Register]) -> Register | None:
        cursor, lanes = self.cursor, self.cursor.lanes
        join = functools.partial(combine, node.data.combine, total.dtype)
        if total.dtype.kind == "f":
            cast = "fpext" if total.dtype == FLOAT64 else "fptrunc"
            terms = [term.cast(cast, maths.register_type(total.dtype)) for term in terms]
        spans_lanes = lanes and total.opened_by in lanes.loop.path and not total.is_masked_later
        if lanes and lanes.fresh is not None and spans_lanes:
            terms = [lanes.fresh.select(functools.reduce(join, terms), _start(node))]
        if not isinstance(total.place, Scratch):
            variable = self._variable(node, total)
            value = join(variable.get(), functools.reduce(join, terms))
            variable.set(value)
            return value
        cell = cursor.cell(total.place, dict(zip(node.data.targets, node.args[1:], strict=True)))
        if cell.step or cursor.width == 1:
            terms = [part for term in terms for part in term.cut(cell.lanes)]
            value = functools.reduce(join, terms, cell.read())
            cell.write(value)
            return value
        term = functools.reduce(join, terms)
        for lane in range(cursor.width):  # Lanes may collide.
            alone = cell.alone(lane)
            alone.write(join(alone.read(), term.lane(lane)))
        return None

    def _variable(self, node: Node, total: _Total) -> Variable:
        assert not isinstance(total.place, Scratch)
        return total.place[self.cursor.copy(node.axes.intersection(total.opened_by.axes[:-1]))]

    def _read(self, node: Node, total: _Total) -> Register:
        place = total.place
        if not isinstance(place, Scratch):
            return self._variable(node, total).get()
        cell = self.cursor.cell(place)
        if place.lanes_of is None or place.lanes_of.axis not in node.data.over:
            return cell.read()
        every_lane = replace(cell, lanes=place.lanes, step=1)
        return combine_lanes(node.data.combine, place.dtype, every_lane.read())

    def result(self, node: Node) -> Register:
        """The finished total at the current position."""
        total = maths.convert(self._read(node, self._open[node]), total_dtype(node), node.dtype)
        return self.watch.see(self.cursor.frame, node, total)
