"""Index arithmetic in the scalar graph: int64 nodes in a canonical affine form, with bounds.

The form lets the scheduler read a stride off an offset, and lets clamps and bounds checks fold.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from numlift.engines.native.plan.nodes import (
    ANY,
    BOOL,
    INT64,
    Axis,
    Node,
    Range,
    size_range,
)
from numlift.engines.native.plan.operands import Scalar, View
from numlift.ir import SourceLine
from numlift.ir.sizes import Dim, Size, proves_at_least

# Longer sums stay shared between their users, instead of being spelled out in each.
_MOST_TERMS = 12
_MOST_COMPARED = 8


def terms_of(node: Node) -> tuple[dict[Node, int], int]:
    """An int64 node as weighted terms and a constant."""
    if node.is_constant:
        return {}, int(node.data)
    if node.op == "affine" and len(node.args) < _MOST_TERMS:
        return dict(zip(node.args, node.data[0], strict=True)), node.data[1]
    return {node: 1}, 0


def slope(node: Node, axis: Axis) -> int | None:
    """How much an int64 node grows with each step along ``axis``, if that is a constant."""
    if axis not in node.axes:
        return 0
    if node.op in ("index", "lane"):
        return 1
    if node.op != "affine":
        return None
    total = 0
    for term, weight in zip(node.args, node.data[0], strict=True):
        if (step := slope(term, axis)) is None:
            return None
        total += step * weight
    return total


def _may_meet(a: Node, b: Node) -> bool:
    """Whether two offsets can be equal, each at any positions along its own axes."""
    (left, left_shift), (right, right_shift) = terms_of(a), terms_of(b)
    parts = [(term, weight) for term, weight in left.items() if term.axes]
    parts += [(term, -weight) for term, weight in right.items() if term.axes]
    fixed = (term for term in left | right if not term.axes)
    parts += [(term, left.get(term, 0) - right.get(term, 0)) for term in fixed]
    shift = Range(left_shift - right_shift, left_shift - right_shift)
    low, high = sum((term.range * weight for term, weight in parts), shift)
    if low > 0 or high < 0:
        return False
    for stride in {abs(weight) for _, weight in parts if weight}:  # As for two columns.
        low, high = sum((term.range * weight for term, weight in parts if weight % stride), shift)
        if high // stride * stride < low:
            return False
    return True


def offset_of(access: Node) -> Node:
    """That of a load or a store."""
    return access.args[access.op == "store"]


def may_clash(node: Node, accesses: Sequence[Node]) -> bool:
    """Whether a node is a load that can share an element with any of some accesses to one array."""
    if node.op != "load" or node.data is not accesses[0].data:
        return False
    is_analysed = accesses[0].axes and len(accesses) <= _MOST_COMPARED
    return not is_analysed or any(_may_meet(offset_of(node), offset_of(x)) for x in accesses)


def _extreme(node: Node, sign: int) -> Size | None:
    """The most that a sum of sizes and loop variables can be, or for a negative sign the least."""
    terms, shift = terms_of(node)
    bound: Size = shift
    for term, weight in terms.items():
        if term.op == "index":
            bound += (term.data.extent - 1) * weight if weight * sign > 0 else 0
        elif term.op == "scalar" and isinstance(term.data, Dim):
            bound += term.data * weight
        else:
            return None
    return bound


def _wrapped(value: int) -> int:
    return (value + (1 << 63)) % (1 << 64) - (1 << 63)


class IndexAlgebra:
    """Makes the nodes of one scalar graph, each once, and simplifies the integer ones."""

    def __init__(self) -> None:
        self._nodes: dict[Any, Node] = {}
        self.source: SourceLine | None = None
        """The line that new nodes come from."""
        self.true = self.constant(True, BOOL)
        self.false = self.constant(False, BOOL)

    def node(
        self,
        op: str,
        args: Sequence[Node],
        dtype: np.dtype[Any],
        data: Any = None,
        relaxed: bool = False,
        range: Range = ANY,
    ) -> Node:
        key = (op, *args, dtype, data.tobytes() if op == "constant" else data)
        node = self._nodes.get(key)
        if node is None:
            node = self._nodes[key] = Node(op, tuple(args), data, dtype, relaxed)
            node.range, node.source = range, self.source
        node.relaxed &= relaxed  # Exact if anyone needs it so.
        return node

    def constant(self, value: Any, dtype: np.dtype[Any] = INT64) -> Node:
        bounds = Range(int(value), int(value)) if dtype == INT64 else ANY
        return self.node("constant", (), dtype, dtype.type(value), range=bounds)

    def scalar(self, scalar: Scalar | int) -> Node:
        if isinstance(scalar, int):
            return self.constant(scalar)
        if scalar.range.low == scalar.range.high:
            return self.constant(scalar.range.low)
        if isinstance(size := scalar.handle, Dim) and (len(size.terms), size.terms[0][1]) != (1, 1):
            return self.size(size)
        return self.node("scalar", (), scalar.dtype, scalar.handle, range=scalar.range)

    def size(self, size: Size) -> Node:
        """Sizes are linear in their monomials, each of which is a scalar known beforehand."""
        if not isinstance(size, Dim):
            return self.constant(size)
        parts = []
        for monomial, weight in size.terms:
            product = Dim(((monomial, 1),))
            term = self.scalar(Scalar(product, INT64, size_range(product)) if monomial else 1)
            parts.append((term, weight))
        return self.affine(parts)

    def index(self, axis: Axis) -> Node:
        last = max(size_range(axis.extent).high - 1, 0)
        return self.node("index", (), INT64, axis, range=Range(0, last))

    def affine(self, parts: Iterable[tuple[Node, int]], constant: int = 0) -> Node:
        weights: dict[Node, int] = {}
        for part, scale in parts:
            terms, shift = terms_of(part)
            constant += shift * scale
            for term, weight in terms.items():
                weights[term] = _wrapped(weights.get(term, 0) + weight * scale)
        constant = _wrapped(constant)
        kept = sorted((term for term in weights if weights[term]), key=lambda term: term.serial)
        if not kept:
            return self.constant(constant)
        if len(kept) == 1 and weights[kept[0]] == 1 and constant == 0:
            return kept[0]
        bounds = sum((term.range * weights[term] for term in kept), Range(constant, constant))
        data = (tuple(weights[term] for term in kept), constant)
        return self.node("affine", kept, INT64, data, range=Range.spanning(*bounds))

    def plus(self, a: Node, b: Node) -> Node:
        return self.affine([(a, 1), (b, 1)])

    def minus(self, a: Node, b: Node) -> Node:
        return self.affine([(a, 1), (b, -1)])

    def times(self, a: Node, b: Node) -> Node:
        """Multiplied out, so that a quotient and its remainder cancel in an offset."""
        (left, left_shift), (right, right_shift) = terms_of(a), terms_of(b)
        if len(left) * len(right) > _MOST_TERMS:
            return self._product(a, b)
        parts = [(self._product(x, y), left[x] * right[y]) for x in left for y in right]
        parts += [(x, weight * right_shift) for x, weight in left.items()]
        parts += [(y, weight * left_shift) for y, weight in right.items()]
        return self.affine(parts, left_shift * right_shift)

    def _product(self, a: Node, b: Node) -> Node:
        ordered = sorted((a, b), key=lambda node: node.serial)
        return self.node("multiply", ordered, INT64, range=Range.spanning(*(a.range * b.range)))

    def quotient(self, a: Node, b: Node) -> Node:
        """``a // b``."""
        if not (b.is_constant and b.data > 0):
            grows = a.range.low < 0 or b.range.low < 0
            return self.node(
                "floor_divide", (a, b), INT64, range=ANY if grows else Range(0, a.range.high)
            )
        by = int(b.data)
        terms, shift = terms_of(a)
        if a.range != ANY:
            rest = self.affine([(t, w) for t, w in terms.items() if w % by], shift)
            if rest.range.low // by == rest.range.high // by:
                whole = [(t, w // by) for t, w in terms.items() if w % by == 0]
                return self.affine(whole, rest.range.low // by)
        bounds = Range(a.range.low // by, a.range.high // by)
        return a if by == 1 else self.node("floor_divide", (a, b), INT64, range=bounds)

    def divide(self, a: Node, b: Node) -> tuple[Node, Node]:
        """The quotient and the remainder, for a positive ``b``."""
        quotient = self.quotient(a, b)
        return quotient, self.minus(a, self.times(quotient, b))

    def gap(self, a: Node, b: Node) -> Range:
        """Bounds on the exact ``a - b``."""
        apart = a.range + b.range * -1
        if ANY in (a.range, b.range) or Range.spanning(*apart) == ANY:
            return apart
        return self.minus(a, b).range

    def compare(self, name: str, a: Node, b: Node) -> Node:
        low, high = self.gap(a, b)
        outcomes = {bool(getattr(np, name)(sign, 0)) for sign in _signs(low, high)}
        if len(outcomes) == 1:
            return self.true if outcomes.pop() else self.false
        return self.node(name, (a, b), BOOL)

    def extremum(self, name: str, a: Node, b: Node) -> Node:
        low, high = self.gap(a, b)
        if low >= 0 or high <= 0:
            return a if (low >= 0) == (name == "maximum") else b
        pick = max if name == "maximum" else min
        bounds = Range(pick(a.range.low, b.range.low), pick(a.range.high, b.range.high))
        return self.node(name, (a, b), INT64, range=bounds)

    def clamp(self, value: Node, low: Size, high: Size) -> Node:
        least, most = _extreme(value, -1), _extreme(value, 1)
        is_above = least is not None and proves_at_least(least, low)
        if is_above and most is not None and proves_at_least(high, most):
            return value
        capped = self.extremum("minimum", value, self.size(high))
        return self.extremum("maximum", capped, self.size(low))

    def offset(self, array: View, position: Sequence[Node]) -> Node:
        parts = [(self.scalar(start), stride) for start, stride in array.offset]
        parts += zip(position, array.strides, strict=True)
        return self.affine(
            (self.times(part, self.size(stride)), 1) if isinstance(stride, Dim) else (part, stride)
            for part, stride in parts
        )


def _signs(low: int, high: int) -> list[int]:
    return [-1] * (low < 0) + [0] * (low <= 0 <= high) + [1] * (high > 0)
