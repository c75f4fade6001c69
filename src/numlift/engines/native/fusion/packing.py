"""Copying what is read many times into scratch, laid out so that it is read in whole vectors."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

from numlift.engines.native.fusion.graph import Graph, is_unit
from numlift.engines.native.plan.indices import slope
from numlift.engines.native.plan.nodes import Axis, Node
from numlift.ir import Size


def _rows(factor: Node, other: Node) -> int:
    return math.prod(axis.length for axis in factor.axes - other.axes)


def is_matrix_product(a: Node, b: Node, summed: Axis) -> bool:
    """Whether each factor is used many times, and the sum is not along the longest axis."""
    fewer, more = sorted((_rows(a, b), _rows(b, a)))
    is_plain = summed in a.axes & b.axes and not (is_unit(a) or is_unit(b))
    return is_plain and fewer > 1 and summed.length <= more


class Packer:
    """Scratch is laid out in the order of the loops, so this adds axes to that order."""

    def __init__(self, graph: Graph, order: list[Axis]) -> None:
        self._graph, self._order = graph, order
        self._axes: dict[Hashable, Axis] = {}

    def innermost(self, purpose: Hashable, extent: Size, is_packed: bool = False) -> Axis:
        if purpose not in self._axes:
            self._axes[purpose] = Axis(extent, is_packed)
            self._order.append(self._axes[purpose])
        return self._axes[purpose]

    def product(self, factors: Sequence[Node], summed: Axis) -> tuple[list[Node], Axis]:
        """Arrange a matrix product as BLAS does, with the sum innermost and so in registers.

        Either the taller factor's rows or the other's columns can then fill the lanes.
        """
        graph, (a, b) = self._graph, factors
        tall, wide = (a, b) if _rows(a, b) >= _rows(b, a) else (b, a)
        inner = self.innermost(summed, summed.extent, is_packed=True)
        row, column = (
            max(one.axes - other.axes, key=self._order.index)
            for one, other in ((tall, wide), (wide, tall))
        )
        if self._order.index(column) < self._order.index(row):
            self._order.remove(column)
            self._order.insert(self._order.index(row) + 1, column)
        along = summed
        if wide.op != "load" or slope(wide.args[0], column) != 1:
            along = self._just_outside(column, summed)
            wide = self._stored(graph.move(wide, {summed: graph.index(along)}, graph.true))
        moves = ((self._stored(tall), summed), (wide, along))
        return [graph.move(x, {axis: graph.index(inner)}, graph.true) for x, axis in moves], inner

    def _just_outside(self, column: Axis, like: Axis) -> Axis:
        if self._order.index(like) < self._order.index(column):
            return like
        if (column, like) not in self._axes:
            self._axes[column, like] = Axis(like.extent)
            self._order.insert(self._order.index(column), self._axes[column, like])
        return self._axes[column, like]

    def _stored(self, node: Node) -> Node:
        return node if node.op in ("reduce", "hold") else self._graph.hold(node)
