"""The emitter's position in a kernel's loops, and the values that are in registers there."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Container, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from numlift._records import NamedTuple
from numlift.engines.native.emit import arithmetic, maths
from numlift.engines.native.emit.access import Access, stored_type
from numlift.engines.native.emit.cpu.frame import Frame, Pointer
from numlift.engines.native.llvm.text import I1, I64, Register
from numlift.engines.native.plan.indices import IndexAlgebra, slope
from numlift.engines.native.plan.kernels import ScratchLayout, VersionPath
from numlift.engines.native.plan.nests import Loop
from numlift.engines.native.plan.nodes import INT64, Axis, Node
from numlift.engines.native.plan.operands import Memory

JamIndex: TypeAlias = tuple[int, ...]
"""One of the iterations that run together, for each jammed loop that a value varies along."""


class VectorIteration(NamedTuple):
    """An iteration of a vector loop.

    The last one steps back to end at the last element, so every lane holds a real one and no
    access needs a mask. ``fresh`` marks the lanes that no earlier one has done.
    """

    loop: Loop
    width: int
    fresh: Register | None


class PlacedScratch(NamedTuple):
    """Scratch or accumulators, at their address."""

    layout: ScratchLayout
    pointer: Pointer


class Cursor:
    """Gives the register or the address of a node at the current position."""

    def __init__(self, frame: Frame, graph: IndexAlgebra) -> None:
        self.path: VersionPath = ()
        self.frame = frame
        self.graph = graph
        self.lanes: VectorIteration | None = None
        self.outcomes: Mapping[Node, bool] = {}
        """Tests that come out the same way all through this part of the innermost loop."""
        self._positions: dict[Axis, Register] = {}
        self._jammed: dict[Axis, Loop] = {}
        self._copy: dict[Axis, int] = {}
        self._values: dict[tuple[Node, JamIndex], Register] = {}

    @property
    def width(self) -> int:
        return self.lanes.width if self.lanes else 1

    @contextlib.contextmanager
    def at(
        self,
        axis: Axis,
        position: Register,
        lanes: VectorIteration | None = None,
        jammed: Loop | None = None,
    ) -> Iterator[None]:
        """One iteration, or several if ``jammed``. What is defined in it is then forgotten."""
        known, outer_lanes = len(self._values), self.lanes
        self._positions[axis], self.lanes = position, lanes or self.lanes
        if jammed:
            self._jammed[axis] = jammed
        yield
        del self._positions[axis]
        self._jammed.pop(axis, None)
        self.lanes = outer_lanes
        while len(self._values) > known:
            self._values.popitem()

    def position(self, axis: Axis) -> Register:
        """That of the first lane of the first of the current iterations."""
        return self._positions[axis]

    def each_copy(self, axes: Container[Axis]) -> Iterator[None]:
        """Move to each of the jammed iterations along these axes, one after another."""
        varying = [axis for axis in self._jammed if axis in axes]
        for copy in itertools.product(*(range(self._jammed[axis].jam) for axis in varying)):
            self._copy.update(zip(varying, copy, strict=True))
            yield
        for axis in varying:
            del self._copy[axis]

    def copy(self, axes: Container[Axis]) -> JamIndex:
        return tuple(self._copy[axis] for axis in self._jammed if axis in axes)

    def define(self, node: Node, value: Register) -> None:
        self._values[node, self.copy(node.axes)] = value

    def is_defined(self, node: Node) -> bool:
        return (node, self.copy(node.axes)) in self._values

    def lanes_in(self, node: Node) -> int:
        return self.width if self.lanes and self.lanes.loop.axis in node.axes else 1

    def value(self, node: Node) -> Register:
        """A vector if the node varies along the vector loop, and a scalar otherwise."""
        if node in self.outcomes:
            return self.frame.function.constant(I1.times(self.lanes_in(node)), self.outcomes[node])
        if (known := self._values.get((node, self.copy(node.axes)))) is not None:
            return self.frame.take(known)
        function, lanes = self.frame.function, self.lanes_in(node)
        if node.op == "constant":
            return function.constant(maths.register_type(node.dtype), node.data)
        if node.op == "scalar":
            return self.frame.value(node.data)
        if node.op not in ("index", "lane", "affine"):
            # Only the products of an offset are left to be computed on demand.
            assert node.op == "multiply", node
            return arithmetic.compute(node, self.operands(node), inline=True)
        if (step := self._step(node)) is None:
            return self._sum(node, [self.value(arg).splat(lanes) for arg in node.args])
        first = self._first_lane(node)
        if lanes == 1:
            return first
        return first.splat(lanes) + function.vector(I64, [step * lane for lane in range(lanes)])

    def operands(self, node: Node) -> list[Register]:
        return [self.spread(arg, self.lanes_in(node)) for arg in node.args]

    def spread(self, node: Node, lanes: int) -> Register:
        if node.is_constant:
            vector = maths.register_type(node.dtype).times(lanes)
            return self.frame.function.constant(vector, node.data)
        return self.value(node).splat(lanes)

    def _step(self, node: Node) -> int | None:
        return slope(node, self.lanes.loop.axes[-1]) if self.lanes else 0

    def _first_lane(self, node: Node) -> Register:
        if node.op == "index":
            position, copy = self._positions[node.data], self._copy.get(node.data)
            return position + copy * self._jammed[node.data].width if copy else position
        if node.op == "lane":
            return self.frame.integer(0)
        if node.op == "affine":
            return self._sum(node, list(map(self._first_lane, node.args)))
        return self.value(node)

    def _sum(self, node: Node, terms: list[Register]) -> Register:
        weights, constant = node.data
        depth = {axis: place for place, axis in enumerate(self._positions)}

        def innermost(place: int) -> int:
            return max((depth.get(axis, -1) for axis in node.args[place].axes), default=-1)

        # Outer terms first, so that their sum can leave the loop; the constant last, so that
        # neighbours share the rest.
        ordered = sorted(range(len(terms)), key=innermost)
        parts = [terms[i] if weights[i] == 1 else terms[i] * weights[i] for i in ordered]
        total = sum(parts[1:], parts[0])
        return total + constant if constant else total

    def access(
        self, memory: Memory | Pointer, dtype: np.dtype[Any], offset: Node, lanes: int
    ) -> Access:
        base, step = self.frame.address(memory), self._step(offset)
        if step is None and offset.op == "affine":
            # Neighbouring columns of a gathered row then share one vector of offsets.
            weights, constant = offset.data
            terms = list(zip(offset.args, weights, strict=True))
            shared = self.graph.affine([x for x in terms if self.lanes_in(x[0]) == 1], constant)
            base = base.advance(stored_type(dtype), self.value(shared))
            offset = self.graph.affine([x for x in terms if self.lanes_in(x[0]) > 1])
        if step is None:
            return Access(base, dtype, self.value(offset), lanes)
        return Access(base, dtype, self._first_lane(offset), lanes, step)

    def cell(self, placed: PlacedScratch, positions: Mapping[Axis, Node] | None = None) -> Access:
        """The current element of scratch, or another along the axes in ``positions``."""
        graph, scratch, shape, copy = self.graph, placed.layout, placed.layout.shape, 0
        for loop in scratch.copies_for:
            copy = copy * loop.jam + self._copy.get(loop.axes[-1], 0)
        offset = graph.size(copy * shape[1])
        for axis, inner_extent in zip(scratch.axes, shape[2:], strict=True):
            position = (positions or {}).get(axis) or graph.index(axis)
            stride = graph.size(inner_extent)
            if stride.is_constant and stride.data == 0:  # Dead code must keep its lanes too.
                stride = graph.size(1)
            offset = graph.times(graph.plus(offset, position), stride)
        if scratch.lanes_of is not None:
            offset = graph.plus(offset, graph.node("lane", (), INT64, scratch.lanes_of.axis))
        lanes = min(self.lanes_in(offset), scratch.lanes if scratch.is_folded else self.width)
        return self.access(placed.pointer, scratch.dtype, offset, lanes)
