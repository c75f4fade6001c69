"""A fusion group: a run of equations as one scalar graph, with the values that leave it."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from numlift._records import NamedTuple
from numlift.engines.native.fusion.axes import Dimension
from numlift.engines.native.fusion.factoring import FactoringGraph
from numlift.engines.native.fusion.lowering import Lowering, Position
from numlift.engines.native.plan.indices import may_clash
from numlift.engines.native.plan.nodes import BOOL, INT64, Axis, Node, estimate, reachable
from numlift.engines.native.plan.operands import Scalar, View
from numlift.engines.native.plan.target import Tuning
from numlift.ir import Atom, Equation, Literal, Shape, Var
from numlift.ops import primitives
from numlift.ops.primitives.memory import write_window

# A NaN in an operand of these is a NaN in their result, or does not matter to it.
_KEEP_NAN = frozenset(
    {"add", "subtract", "multiply", "strong_multiply", "divide", "negative", "absolute", "square"}
    | {"sqrt", "exp", "log", "select", "view", "hold", "store", "result"}
)


_WIDEST_BORDERS = 8


class GroupCheck(NamedTuple):
    """The scalar results that say whether a ``fail_if`` failed, and with what details."""

    equation: Equation
    failed: Node
    details: list[Node]


class FusionGroup:
    """The graph of ``equations``, whose free variables are at ``inputs``.

    The caller then asks for stores and scalar results, which become the ``roots``.
    """

    def __init__(
        self,
        equations: Sequence[Equation],
        inputs: Mapping[Var, Scalar | View],
        tuning: Tuning,
        factoring: bool = False,
    ) -> None:
        self.graph = FactoringGraph(factoring, tuning.shortest_factored_axis)
        self._lowering = Lowering(equations, inputs, self.graph, tuning)
        self.order = self._lowering.axes.order
        self.roots: list[Node] = []
        self.checks: list[GroupCheck] = []
        self.overwrites: list[Node] = []
        """Stores that must wait until everything else has read their elements."""
        for equation in equations:
            self.graph.source = equation.source
            if equation.primitive is primitives.fail_if:
                self._add_check(equation)
            else:
                self._lowering.add(equation)
        self.graph.source = None

    def _result(self, value: Node) -> Node:
        self.roots.append(self.graph.node("result", [value], value.dtype))
        return self.roots[-1]

    def scalar(self, var: Var) -> Node:
        return self._result(self._lowering.element(var, ()))

    def starts(self, equation: Equation) -> list[Node]:
        """The clamped starts of a ``window``, as results. Other equations have none."""
        if equation.primitive is not primitives.window:
            return []
        source, *atoms = equation.operands
        geometry = equation.params["shape"], equation.params["steps"], source.type.shape
        return list(map(self._result, self._lowering.starts(atoms, *geometry)))

    def _add_check(self, equation: Equation) -> None:
        lowering, graph = self._lowering, self.graph
        dimensions = lowering.axes.of[equation]

        def failed(position: Position) -> Node:
            return lowering.element(equation.operands[0], position)

        def worst(detail: Atom) -> Node:
            values = {lowering.element(detail, at) for at in lowering.positions(dimensions)}
            if len(values) == 1 and not (only := values.pop()).axes:
                return self._result(only)

            def term(position: Position) -> Node:
                value = lowering.element(detail, position)
                ignored = graph.neutral(np.maximum, INT64)
                return graph.select(failed(position), value, ignored) if position else value

            return self._result(lowering.reduce(np.maximum, INT64, dimensions, term))

        anywhere = lowering.reduce(np.logical_or, BOOL, dimensions, failed)
        if anywhere is not graph.false:
            details = list(map(worst, equation.operands[1:]))
            self.checks.append(GroupCheck(equation, self._result(anywhere), details))

    def _dimensions(self, atom: Atom) -> list[Dimension]:
        if atom in self._lowering.axes.of:
            return self._lowering.axes.of[atom]
        return self._fresh(atom.type.shape)

    def _fresh(self, shape: Shape) -> list[Dimension]:
        fresh = [size if size in (0, 1) else Axis(size) for size in shape]
        self.order += [axis for axis in fresh if isinstance(axis, Axis)]
        return [d if isinstance(d, Axis) else int(d == 1) for d in fresh]

    def store(self, atom: Atom, destination: View) -> None:
        for position in self._lowering.positions(self._dimensions(atom)):
            value = self._lowering.element(atom, position)
            self._store(value, self.graph.offset(destination, position), destination.memory)

    def _store(self, value: Node, offset: Node, memory: Hashable, *mask: Node) -> Node:
        self.roots.append(self.graph.node("store", (value, offset, *mask), value.dtype, memory))
        return self.roots[-1]

    def overwrite(self, equation: Equation, destination: View) -> None:
        """Do an ``update_window`` in the memory of its first operand, or a ``write_window``."""
        lowering, graph, memory = self._lowering, self.graph, destination.memory
        _, update, *start_atoms = equation.operands
        steps, combine = equation.params["steps"], equation.params.get("combine")
        masks = [start_atoms.pop(0)] if equation.primitive is write_window else []
        starts = lowering.starts(start_atoms, update.type.shape, steps, destination.shape)
        graph.relaxed, graph.source = equation.relaxed, equation.source
        olds = {}
        for position in lowering.positions(self._dimensions(update)):
            parts = zip(starts, position, steps, strict=True)
            target = [graph.affine([(start, 1), (part, step)]) for start, part, step in parts]
            offset = graph.offset(destination, target)
            olds[position] = graph.load(memory, destination.dtype, offset, graph.true)
        written, stores = list(olds.values()), []
        for position, old in olds.items():
            elements = (lowering.element(atom, position) for atom in (update, *masks))
            value, *mask = (self._read_first(x, old, written) for x in elements)
            if combine is not None:
                value = graph.apply(combine.__name__, [old, value], value.dtype)
            mask = [node for node in mask if node is not graph.true]
            stores.append(self._store(value, old.args[0], memory, *mask))
        if stores and any(may_clash(node, written) for node in reachable(self.roots)):
            self.overwrites = stores
        graph.relaxed = False

    def copy_border(self, equation: Equation, source: View, destination: View) -> None:
        """Copy what lies around the window of an ``update_window`` that has ``border_widths``.

        The ends of a row are copied in the loop that computes its middle.
        """
        graph, widths = self.graph, border_widths(equation, 0)
        inner, whole = self._dimensions(equation.operands[1]), self._fresh(source.shape)
        assert widths is not None
        for d, (before, after) in enumerate(widths):
            last = graph.size(source.shape[d] - 1)
            edges = [*map(graph.constant, range(before))]
            edges += [graph.affine([(last, 1)], -k) for k in range(after)]
            others = self._lowering.positions([*inner[:d], *whole[d + 1 :]])
            for rest, edge in itertools.product(others, edges):
                outer = (
                    graph.affine([(x, 1)], n) for x, (n, _) in zip(rest[:d], widths, strict=False)
                )
                position = *outer, edge, *rest[d:]
                offset = graph.offset(source, position)
                value = graph.load(source.memory, source.dtype, offset, graph.true)
                self._store(value, graph.offset(destination, position), destination.memory)

    def _read_first(self, value: Node, old: Node, written: Sequence[Node]) -> Node:
        """An element that reads none of the ``written`` ones but ``old`` while they are written.

        The others go to scratch first if they are few, as a pivot row is. Otherwise the value does.
        """
        nodes = _computed_with([value])
        hazards = {x for x in nodes if x is not old and may_clash(x, written)}
        if not hazards:
            return value
        if all(x.axes < old.axes for x in hazards) and not any(x.op == "view" for x in nodes):
            return self.graph.with_held(nodes, hazards)
        return self.graph.hold(value)

    def unrepeatable_stores(self) -> set[Node]:
        """The overwrites that read their own element, and so may not be done twice."""
        return {
            store
            for store in self.overwrites
            if any(may_clash(x, [store]) for x in _computed_with([store]))
        }

    def speculated_nodes(self) -> set[Node]:
        """The strong products to try as plain ones, and the stores and results that they reach.

        A plain product differs only by giving NaN. So it can stand in wherever a NaN would reach a
        store or a result, which is then tested.
        """
        nodes = reachable(self.roots)
        swallowed: set[Node] = set()
        for node in reversed(nodes):
            if node in swallowed or not _keeps_nan(node):
                swallowed.update(node.args)
        speculated = {node for node in nodes if node.has_strong_product} - swallowed
        tainted = set(speculated)
        for node in nodes:
            if speculated and not tainted.isdisjoint(node.args):
                tainted.add(node)
        return speculated | tainted.intersection(self.roots)

    def watch_factoring(self) -> Node | None:
        """A result that says whether a factored sum left the range of its dtype."""
        graph = self.graph
        tests = graph.out_of_range(self.roots)
        by_axes: dict[frozenset[Axis], Node] = {}
        for test in tests:
            by_axes[test.axes] = graph.apply(
                "logical_or", [by_axes.get(test.axes, test), test], BOOL
            )
        found = graph.false
        for axes, test in by_axes.items():
            anywhere = graph.reduce(np.logical_or, test, sorted(axes, key=self.order.index))
            found = graph.apply("logical_or", [found, anywhere], BOOL)
        return self._result(found) if tests else None


def border_widths(equation: Equation, fewest_elements: int) -> list[tuple[int, int]] | None:
    """What an ``update_window`` leaves at both ends of each axis, if it replaces all but that."""
    base, update, *starts = equation.operands
    params, inside = equation.params, estimate(update.type.size)
    is_most = inside >= fewest_elements and 4 * inside >= 3 * estimate(base.type.size)
    if not is_most or params["combine"] is not None or set(params["steps"]) != {1}:
        return None
    widths = []
    for start, size, extent in zip(starts, update.type.shape, base.type.shape, strict=True):
        spare = extent - size
        if not (isinstance(start, Literal) and isinstance(spare, int)):
            return None
        if not 0 <= (before := int(start.value)) <= spare <= _WIDEST_BORDERS:
            return None
        widths.append((before, spare - before))
    return widths


def _computed_with(roots: Sequence[Node]) -> list[Node]:
    """The roots, and the nodes that may be computed in the same iteration."""
    return reachable(roots, lambda node: node.op not in ("reduce", "scan", "hold"))


def _keeps_nan(node: Node) -> bool:
    if node.op in ("reduce", "scan"):
        return node.data.combine in (np.add, np.multiply)
    return node.op in _KEEP_NAN or (node.op == "convert" and node.dtype.kind == "f")
