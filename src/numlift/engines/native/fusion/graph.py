"""Building scalar nodes, folding whatever can be folded without changing a bit of the result.

Only a ``relaxed`` operation may lose the sign of a zero, or be reordered.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from numlift.engines.native.emit import maths
from numlift.engines.native.plan.indices import IndexAlgebra, terms_of
from numlift.engines.native.plan.nodes import (
    ANY,
    BOOL,
    COMPARISONS,
    FLOAT64,
    INT64,
    LOGARITHM_PARTS,
    Axis,
    Node,
    Range,
    Reduction,
    reachable,
)
from numlift.ir.sizes import proves_at_least
from numlift.ops.primitives.reduction import identity

_COMMUTATIVE = frozenset(["add", "multiply", "strong_multiply"])
_BOOLEAN_NAMES = {
    **dict.fromkeys(("bitwise_and", "multiply", "minimum"), "logical_and"),
    **dict.fromkeys(("bitwise_or", "add", "maximum"), "logical_or"),
    "invert": "logical_not",
}

# A value read at other positions is computed again there if that costs no more than this.
# The second is for a derivative's term that is added at one position, or an array with its padding.
_CHEAP_TO_MOVE, _CHEAP_TO_MOVE_SELDOM = 5, 12
_POWERS_REMEMBERED = 16


class Graph(IndexAlgebra):
    """Makes the nodes of one fusion group, with constants folded and equal work shared."""

    def __init__(self) -> None:
        super().__init__()
        self.relaxed = False
        self.plain_sums: set[Node] = set()
        """The reductions that the user wrote, which must not overflow for their order alone."""
        self._powers: dict[Node, dict[Node, Node]] = {}

    def apply(self, name: str, args: Sequence[Node], dtype: np.dtype[Any]) -> Node:
        """A ufunc, or ``strong_multiply``."""
        if name == "positive":
            return args[0]
        if name == "strong_multiply":
            return self._strong_multiply(*args)
        if all(arg.is_constant for arg in args) and hasattr(np, name):
            with np.errstate(all="ignore"):
                if name != "power" or dtype.kind == "f" or args[1].data >= 0:
                    return self.constant(getattr(np, name)(*(arg.data for arg in args)), dtype)
        if name in _COMMUTATIVE:
            args = sorted(args, key=lambda arg: (arg.is_constant, arg.serial))
        kinds = {arg.dtype for arg in args}
        folded = None
        if kinds == {INT64}:
            folded = self._integer(name, *args)
        elif kinds == {BOOL}:
            folded = self._boolean(_BOOLEAN_NAMES.get(name, name), *args)
        elif dtype.kind == "f":
            folded = self._real(name, *args)
        if name == "power" and args[1].is_constant and folded is None:
            folded = self._constant_power(*args)
        return folded or self.node(name, args, dtype, relaxed=self.relaxed)

    def _integer(self, name: str, a: Node, b: Node | None = None) -> Node | None:
        if b is None:
            return self.affine([(a, -1)]) if name == "negative" else None
        if name in COMPARISONS:
            return self.compare(name, a, b)
        if name in ("maximum", "minimum"):
            return self.extremum(name, a, b)
        if name == "remainder" and b.range.low > 0:
            return self.node(name, (a, b), INT64, range=Range(0, b.range.high - 1))
        rules: dict[str, Callable[[Node, Node], Node]] = {
            "add": self.plus,
            "subtract": self.minus,
            "multiply": self.times,
            "floor_divide": self.quotient,
        }
        return rules[name](a, b) if name in rules else None

    def _boolean(self, name: str, a: Node, b: Node | None = None) -> Node | None:
        if name == "logical_not":
            return (
                a.args[0]
                if a.op == name and a.args[0].dtype == BOOL
                else self.node(name, [a], BOOL)
            )
        if b is None or name not in ("logical_and", "logical_or"):
            return None
        neutral = self.true if name == "logical_and" else self.false
        for one, other in ((a, b), (b, a)):
            if one.is_constant or one is other:
                return other if one is neutral else one
        return self.node(name, (a, b), BOOL)

    def _real(self, name: str, a: Node, *others: Node) -> Node | None:
        b = others[0] if others else a
        if name == "negative" and a.op == "negative":
            return a.args[0]
        if name in ("multiply", "divide") and b.is_constant and abs(b.data) == 1:
            return a if b.data == 1 else self.apply("negative", [a], a.dtype)
        if name == "divide" and b.is_constant and _has_exact_reciprocal(b.data):
            return self.apply("multiply", [a, self.constant(1 / b.data, a.dtype)], a.dtype)
        if name == "reciprocal":
            return self.apply("divide", [self.constant(1, a.dtype), a], a.dtype)
        if name in ("add", "subtract") and b.equals(0):
            return a if self.relaxed or np.signbit(b.data) == (name == "add") else None
        if name == "subtract" and a.equals(0) and self.relaxed:
            return self.apply("negative", [b], b.dtype)
        if name == "power" and not self._is_whole_power(b):
            return self._power(a, b)
        if name == "square" and self.relaxed and (slope := self._tanh_slope(a)):
            return slope
        if name == "log" and (high := self._nodes.get(("log_high", a, FLOAT64, None))):
            negative = self.apply("less", [a, self.constant(0, FLOAT64)], BOOL)
            return self.select(negative, self.constant(math.nan, FLOAT64), high)
        return None

    def _tanh_slope(self, root: Node) -> Node | None:
        """The square of ``1 / cosh(x)``, from ``tanh(x)`` if that is at hand."""
        if root.op != "divide" or not root.args[0].equals(1) or root.args[1].op != "cosh":
            return None
        (x,) = root.args[1].args
        tanh = self._nodes.get(("tanh", x, x.dtype, None))
        return tanh and self.node("tanh_slope", [x, tanh], x.dtype)

    def _power(self, base: Node, exponent: Node) -> Node:
        """Powers of one base share its logarithm, and a derivative's comes from the value's."""
        known = self._powers.setdefault(base, {})
        above = next((known[other] for other in known if _is_one_less(exponent, other)), None)
        if above is not None and self.relaxed:
            result = self.node("power_below", [base, exponent, above], base.dtype)
        elif _is_multiplied_out(exponent):
            result = self.node("constant_power", [base], base.dtype, float(exponent.data))
        elif base.dtype == FLOAT64:
            logarithm = [self.node(part, [base], FLOAT64) for part in LOGARITHM_PARTS]
            result = self.node("power_from_log", [base, exponent, *logarithm], FLOAT64)
        else:
            result = self.node("power", [base, exponent], base.dtype)
        known[exponent] = result
        if len(known) > _POWERS_REMEMBERED:
            del known[next(iter(known))]
        return result

    def _is_whole_power(self, exponent: Node) -> bool:
        return exponent.equals(0) or (_is_multiplied_out(exponent) and exponent.data % 1 == 0)

    def _constant_power(self, base: Node, exponent: Node) -> Node | None:
        if exponent.equals(0) or exponent.equals(1):
            return base if exponent.data else self.constant(1, base.dtype)
        if exponent.equals(2):
            return self.apply("multiply", [base, base], base.dtype)
        if self._is_whole_power(exponent):
            return self.node("constant_power", [base], base.dtype, int(exponent.data))
        return None

    def _strong_multiply(self, a: Node, b: Node) -> Node:
        for one, other in ((a, b), (b, a)):
            if one.equals(0):
                return one
            if one.is_constant and np.isfinite(one.data):
                return self.apply("multiply", [one, other], one.dtype)
        for one, other in ((a, b), (b, a)):
            # Keeping a unit tangent's test outermost lets a sum pick its only term.
            if is_unit(one) and not is_unit(other):
                condition, value, zero = one.args
                return self.select(condition, self._strong_multiply(value, other), zero)
        ordered = sorted((a, b), key=lambda arg: arg.serial)
        return self.node("strong_multiply", ordered, a.dtype, relaxed=True)

    def all_of(self, conditions: Iterable[Node]) -> Node:
        result = self.true
        for condition in conditions:
            result = self.apply("logical_and", [result, condition], BOOL)
        return result

    def select(self, condition: Node, if_true: Node, if_false: Node) -> Node:
        if condition.is_constant or if_true is if_false:
            return if_true if condition is self.true else if_false
        bounds = Range.spanning(*if_true.range, *if_false.range)
        return self.node("select", (condition, if_true, if_false), if_true.dtype, range=bounds)

    def convert(self, value: Node, dtype: np.dtype[Any]) -> Node:
        if value.dtype == dtype:
            return value
        if value.is_constant:
            with np.errstate(all="ignore"):
                return self.constant(np.array(value.data).astype(dtype)[()], dtype)
        if value.dtype == BOOL:
            return self.select(value, self.constant(1, dtype), self.constant(0, dtype))
        return self.node("convert", [value], dtype)

    def load(self, memory: Any, dtype: np.dtype[Any], offset: Node, mask: Node) -> Node:
        if mask is self.false:
            return self.constant(0, dtype)
        return self.node("load", (offset, mask), dtype, memory)

    def hold(self, value: Node) -> Node:
        return self.node("hold", [value], value.dtype)

    def with_held(self, nodes: Sequence[Node], held: Set[Node]) -> Node:
        """The last of ``nodes``, which come operands first, with the ``held`` ones from scratch."""
        new: dict[Node, Node] = {}
        for old in nodes:
            node, args = old, [new.get(arg, arg) for arg in old.args]
            if not new.keys().isdisjoint(old.args):
                node = self.node(old.op, args, old.dtype, old.data, old.relaxed, old.range)
            if node is not old or old in held:
                new[old] = self.hold(node) if old in held else node
        return new[nodes[-1]]

    def neutral(self, combine: np.ufunc, dtype: np.dtype[Any]) -> Node:
        return self.constant(identity(combine, dtype), dtype)

    def reduce(self, combine: np.ufunc, value: Node, over: Sequence[Axis]) -> Node:
        axes = []
        for axis in over:
            shortcut = self._reduce_without_loop(combine, value, axis)
            if shortcut is None:
                axes.append(axis)
            else:
                value = shortcut
        if not axes:
            return value
        reduction = Reduction(combine, frozenset(axes))
        return self.node("reduce", [value], value.dtype, reduction, self.relaxed)

    def _reduce_without_loop(self, combine: np.ufunc, value: Node, axis: Axis) -> Node | None:
        if value is self.neutral(combine, value.dtype):
            return value
        if axis not in value.axes and proves_at_least(axis.extent, 1):
            if combine is np.add and value.dtype != BOOL:
                count = self.convert(self.size(axis.extent), value.dtype)
                total = self.apply("multiply", [value, count], value.dtype)
                return self.apply("add", [total, self.constant(0, value.dtype)], value.dtype)
            if combine in (np.maximum, np.minimum, np.logical_and, np.logical_or):
                return value
        if combine is np.add and self.relaxed and is_unit(value):
            return self._only_term(value, axis)
        return None

    def _only_term(self, unit: Node, axis: Axis) -> Node | None:
        """The sum along ``axis`` of a value that is zero but where two positions are equal."""
        condition, value, zero = unit.args
        index, difference = self.index(axis), self.minus(*condition.args)
        weight = terms_of(difference)[0].get(index, 0)
        position = self.affine([(index, 1), (difference, -weight)])
        if abs(weight) != 1 or axis in position.axes:
            return None
        inside = self.within(position, axis.extent)
        return self.select(inside, self.move(value, {axis: position}, inside), zero)

    def within(self, position: Node, extent: Any) -> Node:
        above = self.compare("greater_equal", position, self.constant(0))
        return self.all_of([above, self.compare("less", position, self.size(extent))])

    def move(
        self, node: Node, positions: Mapping[Axis, Node], mask: Node, is_seldom: bool = False
    ) -> Node:
        """``node`` at other positions along some axes. They are in range where ``mask`` holds."""
        positions = {
            axis: position
            for axis, position in positions.items()
            if axis in node.axes and position is not self.index(axis)
        }
        if not positions:
            return node
        if mask is self.false:
            return self.constant(0, node.dtype)
        cone = _cone(node, positions, _CHEAP_TO_MOVE_SELDOM if is_seldom else _CHEAP_TO_MOVE)
        moved: dict[Node, Node] = {}
        if cone is None:
            if (scaled := _scaled_operand(node, positions)) is None:
                return self._view(node, positions, mask)
            cone, moved[scaled] = [node], self._view(scaled, positions, mask)
        saved = self.relaxed, self.source
        for old in cone:
            self.relaxed, self.source = old.relaxed, old.source
            args = [moved.get(arg, arg) for arg in old.args]
            moved[old] = self._rebuild(old, args, positions, mask)
        self.relaxed, self.source = saved
        return moved[node]

    def _view(self, source: Node, positions: Mapping[Axis, Node], mask: Node) -> Node:
        axes = sorted(source.axes & positions.keys(), key=lambda axis: axis.serial)
        axes = [axis for axis in axes if positions[axis] is not self.index(axis)]
        if not axes:
            return source
        args = [source, mask, *(positions[axis] for axis in axes)]
        return self.node("view", args, source.dtype, tuple(axes))

    def _rebuild(
        self, old: Node, args: list[Node], positions: Mapping[Axis, Node], mask: Node
    ) -> Node:
        match old.op:
            case "index":
                return positions[old.data]
            case "affine":
                return self.affine(zip(args, old.data[0], strict=True), old.data[1])
            case "load":
                return self.load(old.data, old.dtype, args[0], self.all_of([args[1], mask]))
            case "view":
                both = {**positions, **dict(zip(old.data, args[2:], strict=True))}
                return self._view(old.args[0], both, self.all_of([args[1], mask]))
            case "reduce" | "scan" | "hold":
                return self._view(old, positions, mask)
            case "select":
                return self.select(*args)
            case "convert":
                return self.convert(args[0], old.dtype)
            case "constant_power" | "formula" | "log_high" | "log_low":
                return self.node(old.op, args, old.dtype, old.data)
        return self.apply(old.op, args, old.dtype)


def _cone(node: Node, positions: Mapping[Axis, Node], budget: float) -> list[Node] | None:
    """What must be computed again to move ``node``, or None if that costs more than ``budget``."""
    seen, stack = {node}, [node]
    while stack:
        current = stack.pop()
        is_address = current.op in ("load", "view") or current.range != ANY
        budget -= 0.1 if is_address or current.dtype == BOOL else current.cost
        if budget < 0:
            return None
        if current.op not in ("reduce", "scan", "hold"):
            for arg in current.args[current.op == "view" :]:
                if arg not in seen and not arg.axes.isdisjoint(positions):
                    seen.add(arg)
                    stack.append(arg)
    return reachable([node], seen.__contains__)


def _scaled_operand(node: Node, positions: Mapping[Axis, Node]) -> Node | None:
    """The only factor of a derivative's product that a move would change.

    A filter's gradient has one such product for each tap, and storing that factor serves them all.
    """
    if not node.relaxed or node.op not in ("multiply", "strong_multiply", "negative"):
        return None
    moving = [arg for arg in node.args if not arg.axes.isdisjoint(positions)]
    return moving[0] if len(moving) == 1 else None


def _is_multiplied_out(exponent: Node) -> bool:
    return exponent.is_constant and maths.is_constant_power(exponent.dtype, exponent.data)


def _is_one_less(node: Node, other: Node) -> bool:
    if node.is_constant and other.is_constant:
        return bool(node.data == other.data - 1)
    return node.op == "subtract" and node.args[0] is other and node.args[1].equals(1)


def is_unit(node: Node) -> bool:
    """Whether this is zero except where two positions are equal."""
    if node.op != "select" or node.args[0].op != "equal" or not node.args[2].equals(0):
        return False
    sides = node.args[0].args
    return all(s.dtype == INT64 and all(t.op == "index" for t in terms_of(s)[0]) for s in sides)


def _has_exact_reciprocal(value: Any) -> bool:
    mantissa, exponent = math.frexp(value)
    return abs(mantissa) == 0.5 and abs(exponent) < 100
