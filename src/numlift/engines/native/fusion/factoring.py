"""Taking a late factor out of a derivative's sum, so that one pass along its axis is enough.

The gradient of ``log(sum(p))`` is ``sum(p' / sum(p))``, which must wait for the first sum and so
keep every ``p``. As ``sum(p') / sum(p)`` it shares that sum's loop, and keeps nothing.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from numlift.engines.native.fusion.graph import Graph
from numlift.engines.native.plan.nodes import BOOL, Axis, Node, reachable

Expansion: TypeAlias = dict[Node, Node]
"""A sum of products, from each late factor to the early value that it multiplies."""

_MOST_FACTORS = 4


class FactoringGraph(Graph):
    """A graph that factors relaxed sums along axes of ``shortest_axis`` or more, if ``enabled``."""

    def __init__(self, enabled: bool, shortest_axis: int) -> None:
        super().__init__()
        self._enabled, self._shortest = enabled, shortest_axis
        self._first_sum: dict[Axis, Node] = {}
        self._passes: dict[Axis, dict[Node, int]] = {}
        self._expansions: dict[tuple[Axis, int], dict[Node, Expansion | None]] = {}
        self._saved: dict[Axis, int] = {}
        self._products: list[tuple[Node, Node]] = []

    def reduce(self, combine: np.ufunc, value: Node, over: Sequence[Axis]) -> Node:
        if self._enabled and self.relaxed and combine is np.add and value.dtype.kind == "f":
            for axis in reversed(over):
                if (factored := self._factored(value, axis)) is not None:
                    return self.reduce(combine, factored, [a for a in over if a is not axis])
        result = super().reduce(combine, value, over)
        if result.op == "reduce":
            for axis in result.data.over:
                self._first_sum.setdefault(axis, result)
        return result

    def is_futile(self, roots: Sequence[Node]) -> bool:
        """Whether something else needs a pass that factoring saved, so that work is doubled."""
        nodes = reachable(roots) if self._saved else ()
        return any(
            axis in node.axes and self._passes_before(node, axis) >= passes
            for axis, passes in self._saved.items()
            for node in nodes
        )

    def out_of_range(self, roots: Sequence[Node]) -> list[Node]:
        """Tests that a sum overflowed, or may have underflowed, for want of its factor."""
        live, tests = set(reachable(roots) if self._products else ()), []
        for factor, total in self._products:
            if factor in live and total in live:
                huge = self.constant(float(np.finfo(factor.dtype).max) ** 0.8, factor.dtype)
                size = self.apply("absolute", [factor], factor.dtype)
                tests.append(self.apply("greater", [size, huge], BOOL))
                tests.append(
                    self.apply("logical_not", [self.apply("isfinite", [total], BOOL)], BOOL)
                )
        return tests

    def _passes_before(self, node: Node, axis: Axis) -> int:
        """How many reductions along ``axis`` must finish, one after another, to compute a node."""
        known, first = self._passes.setdefault(axis, {}), self._first_sum[axis].serial
        for new in reachable([node], lambda n: n.serial >= first and n not in known):
            own = new.op == "reduce" and axis in new.data.over
            known[new] = own + max((known.get(arg, 0) for arg in new.args), default=0)
        return known.get(node, 0)

    def _factored(self, value: Node, axis: Axis) -> Node | None:
        if axis.length < self._shortest or axis not in value.axes or axis not in self._first_sum:
            return None
        if not (passes := self._passes_before(value, axis)):
            return None
        expansions = self._expansions.setdefault((axis, passes), {})

        def is_late(node: Node) -> bool:
            return self._passes[axis].get(node, 0) == passes

        def expansion(node: Node) -> Expansion | None:
            one = self.constant(1, node.dtype)
            if not is_late(node):
                return {one: node}
            return expansions[node] if axis in node.axes else {node: one}

        for node in reachable(
            [value], lambda n: is_late(n) and axis in n.axes and n not in expansions
        ):
            expansions[node] = self._expand(
                node, list(map(expansion, node.args)), is_late(node.args[0])
            )
        terms = expansions[value]
        # Two factors would double a matrix product.
        if terms is None or (
            len(terms) > 1 and not value.axes <= self._first_sum[axis].args[0].axes
        ):
            return None
        self._saved[axis] = min(self._saved.get(axis, passes), passes)
        products = [(factor, self.reduce(np.add, early, [axis])) for factor, early in terms.items()]
        self._products += products
        parts = (self.apply("strong_multiply", pair, value.dtype) for pair in products)
        return functools.reduce(lambda a, b: self.apply("add", [a, b], value.dtype), parts)

    def _expand(
        self, node: Node, operands: list[Expansion | None], first_is_late: bool
    ) -> Expansion | None:
        parts = [operand for operand in operands if operand is not None]
        if len(parts) < len(operands) or node.dtype.kind != "f":
            return None
        zero, result = self.constant(0, node.dtype), {}
        if node.op == "select" and not first_is_late:
            for factor in parts[1] | parts[2]:
                arms = (part.get(factor, zero) for part in parts[1:])
                result[factor] = self.select(node.args[0], *arms)
        elif not node.relaxed:
            return None
        elif node.op in ("add", "subtract", "negative"):
            for factor in parts[0] | parts[-1]:
                terms = [part.get(factor, zero) for part in parts]
                result[factor] = self.apply(node.op, terms, node.dtype)
        elif node.op in ("multiply", "strong_multiply"):
            for left, right in ((a, b) for a in parts[0].items() for b in parts[1].items()):
                factor, early = (
                    self.apply(node.op, pair, node.dtype) for pair in zip(left, right, strict=True)
                )
                result[factor] = self.apply("add", [result.get(factor, zero), early], node.dtype)
        elif node.op == "reduce" and node.data.combine is np.add and not node.data.targets:
            over = sorted(node.data.over, key=lambda axis: axis.serial)
            if any(not factor.axes.isdisjoint(over) for factor in parts[0]):
                return None
            for factor, early in parts[0].items():
                result[factor] = Graph.reduce(self, np.add, early, over)
        else:
            return None
        result = {factor: early for factor, early in result.items() if not early.equals(0)}
        return result if 0 < len(result) <= _MOST_FACTORS else None
