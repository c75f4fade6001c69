"""Each fusible primitive as a formula for one element of its result."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from numlift.engines.native.emit import maths
from numlift.engines.native.emit.maths.formulas import formula_of
from numlift.engines.native.fusion.axes import Axes, Dimension, reshape_groups
from numlift.engines.native.fusion.graph import Graph
from numlift.engines.native.fusion.packing import Packer, is_matrix_product
from numlift.engines.native.fusion.patterns import Pattern, pattern_of
from numlift.engines.native.plan.nodes import (
    BOOL,
    Axis,
    Node,
    Reduction,
    estimate,
    reachable,
)
from numlift.engines.native.plan.operands import Scalar, View, literal_view
from numlift.engines.native.plan.target import Tuning
from numlift.engines.native.prepare.rescaling import is_plain_sum
from numlift.ir import Atom, Equation, Literal, Primitive, Shape, Size, Var
from numlift.ir.sizes import proves_at_least
from numlift.ops import primitives
from numlift.ops.primitives.recurrence import linear_recurrence

Position: TypeAlias = tuple[Node, ...]
Rule: TypeAlias = Callable[["Lowering", Equation, Position], Node]

_RULES: dict[Primitive, Rule] = {}

# A scan is serial, so work dearer than this is done first, in vectors.
_CHEAP_INSIDE_SCAN = 8
# Up to so many windows read a padded array straight from its source, which suits a loop's interior.
_FEW_SHIFTS = 5
_WORTH_MIRRORING = 16
_MANY_LAGS, _FEW_SERIES, _LARGEST_PACKED = 4, 30, 30_000


def lowers(*lowered: Primitive) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(lowered, rule))
        return rule

    return register


def has_formula(primitive: Primitive) -> bool:
    return primitive in _RULES


def is_fusible(equation: Equation) -> bool:
    primitive = equation.primitive
    if isinstance(primitive, primitives.Ufunc):
        dtypes = [atom.type.dtype for atom in equation.operands]
        return maths.supports(primitives.ufunc_name(primitive.function), dtypes)
    if isinstance(primitive, primitives.Pointwise):
        return True
    if primitive is primitives.scatter:
        combine, kind = equation.params["combine"], equation.results[0].type.dtype.kind
        return combine in primitives.reduction.REDUCERS and (combine, kind) != (np.multiply, "f")
    return has_formula(primitive) or primitive is primitives.fail_if


def _padded_inputs(equations: Sequence[Equation], inputs: Iterable[Var]) -> Iterator[Var]:
    """The arrays that are joined from constants and parts of the inputs, with no arithmetic."""
    copying = {primitives.window, primitives.gather, primitives.concatenate}
    copying |= {primitives.broadcast, primitives.transpose}
    copies = set(inputs)
    for equation in (each for each in equations if each.primitive in copying):
        if all(isinstance(atom, Literal) or atom in copies for atom in equation.operands):
            copies.update(equation.results)
            yield from equation.results if equation.primitive is primitives.concatenate else ()


class Lowering:
    """Turns equations into nodes: one for each position along the unrolled dimensions."""

    def __init__(
        self,
        equations: Sequence[Equation],
        inputs: Mapping[Var, Scalar | View],
        graph: Graph,
        tuning: Tuning,
    ) -> None:
        self.graph = graph
        self.axes = Axes(equations, list(inputs), tuning)
        self._inputs: dict[Atom, Scalar | View] = dict(inputs.items())
        self._cells: dict[Atom, dict[Position, Node]] = {}
        self._patterns: dict[Atom, Pattern | None] = {}
        self.packer = Packer(graph, self.axes.order)
        updates = (x for x in equations if x.primitive is primitives.update_window and x.relaxed)
        terms = Counter(update.operands[1] for update in updates)
        self._windows = Counter(
            eq.operands[0] for eq in equations if eq.primitive is primitives.window
        )
        padded = (
            x for x in _padded_inputs(equations, inputs) if 0 < self._windows[x] <= _FEW_SHIFTS
        )
        self._seldom_moved = {*padded, *(term for term in terms if terms[term] == 1)}

    def add(self, equation: Equation) -> None:
        (result,) = equation.results
        rule = _RULES.get(equation.primitive, _ufunc)
        self.graph.relaxed = equation.relaxed
        positions = self.positions(self.axes.of[result])
        self._cells[result] = {position: rule(self, equation, position) for position in positions}
        self.graph.relaxed = False

    def positions(self, dimensions: Sequence[Dimension]) -> Iterator[Position]:
        graph = self.graph
        choices = (
            [graph.index(d)] if isinstance(d, Axis) else [graph.constant(i) for i in range(d)]
            for d in dimensions
        )
        return itertools.product(*choices)

    def hold_if_padded(self, atom: Atom) -> None:
        """From now on, an array that is chosen from parts is stored, not chosen at each read."""
        cells = self._cells.get(atom, {})
        cells |= {at: self.graph.hold(cell) for at, cell in cells.items() if cell.op == "select"}

    def element(self, atom: Atom, position: Position, mask: Node | None = None) -> Node:
        """One element of an array. The position must be in range wherever ``mask`` holds."""
        graph, dtype = self.graph, atom.type.dtype
        if atom in self._cells and (cell := self._cells[atom].get(position)):
            return cell
        mask = mask or graph.true
        if isinstance(atom, Literal) and atom.is_uniform:
            return graph.constant(atom.value[()], dtype)
        if mask is graph.false or 0 in atom.type.shape:
            return graph.constant(0, dtype)
        if atom in self._cells:
            return self._move(atom, position, mask)
        if isinstance(atom, Literal):
            if all(part.is_constant for part in position):
                return graph.constant(atom.value[tuple(part.data for part in position)], dtype)
            if atom not in self._patterns:
                self._patterns[atom] = pattern_of(graph, atom.value)
            if pattern := self._patterns[atom]:
                return pattern(position)
            if atom not in self._inputs:
                self._inputs[atom] = literal_view(atom)
        source = self._inputs[atom]
        if isinstance(source, Scalar):
            return graph.scalar(source)
        return graph.load(source.memory, dtype, graph.offset(source, position), mask)

    def _move(self, atom: Atom, position: Position, mask: Node) -> Node:
        graph, dimensions = self.graph, self.axes.of[atom]
        moves = {
            d: part for d, part in zip(dimensions, position, strict=True) if isinstance(d, Axis)
        }
        choices = []
        for d, part in zip(dimensions, position, strict=True):
            if isinstance(d, Axis):
                choices.append([(graph.index(d), graph.true)])
            else:
                options = (graph.constant(i) for i in range(d))
                tests = ((option, graph.compare("equal", part, option)) for option in options)
                choices.append([choice for choice in tests if choice[1] is not graph.false])
        result = None
        for choice in itertools.product(*choices):
            cell = self._cells[atom][tuple(part for part, _ in choice)]
            cell = graph.move(cell, moves, mask, is_seldom=atom in self._seldom_moved)
            chosen = graph.all_of(test for _, test in choice)
            result = cell if result is None else graph.select(chosen, cell, result)
        return result or graph.constant(0, atom.type.dtype)

    def aligned(self, equation: Equation, operand: int, point: Position) -> Node:
        """The element of an operand that lines up with a point of the equation's space."""
        alignment = self.axes.alignments[equation][operand]
        position = tuple(point[place] for place in alignment if place is not None)
        return self.element(equation.operands[operand], position)

    def operands(self, equation: Equation, position: Position) -> list[Node]:
        return [self.element(atom, position) for atom in equation.operands]

    def reduce(
        self,
        combine: np.ufunc,
        dtype: np.dtype[np.generic],
        dimensions: Sequence[Dimension],
        term: Callable[[Position], Node],
    ) -> Node:
        loops = [d for d in dimensions if isinstance(d, Axis)]
        return self.combine(combine, dtype, list(map(term, self.positions(dimensions))), loops)

    def combine(
        self, combine: np.ufunc, dtype: np.dtype[np.generic], terms: list[Node], loops: list[Axis]
    ) -> Node:
        graph = self.graph
        if not terms or (combine is np.add and not loops):
            terms.append(graph.neutral(combine, dtype))  # A sum of negative zeros is positive.
        total = functools.reduce(lambda a, b: graph.apply(combine.__name__, [a, b], dtype), terms)
        is_serial = combine is np.multiply and dtype.kind == "f" and not graph.relaxed
        if is_serial and loops and total.axes <= set(loops):  # No other axis can fill the lanes.
            total = self.ahead_of_serial_loop(total, loops[0])
        return graph.reduce(combine, total, loops)

    def ahead_of_serial_loop(self, value: Node, axis: Axis) -> Node:
        """``value``, computed beforehand in vectors if that repays storing it."""
        along = reachable([value], lambda node: axis in node.axes)
        is_dear = sum(node.cost for node in along) > _CHEAP_INSIDE_SCAN
        return self.graph.hold(value) if is_dear else value

    def note_sum(self, equation: Equation, total: Node) -> None:
        if total.op == "reduce" and is_plain_sum(equation):
            self.graph.plain_sums.add(total)

    def lagged_dimension(self, window: Equation) -> int | None:
        """The dimension along which an input of a few interleaved series is read at many lags."""
        source, shape = window.operands[0], window.operands[0].type.shape
        shifted = [d for d, kept in enumerate(self.axes.alignments[window][0]) if kept is None]
        array = self._inputs.get(source)
        if not isinstance(array, View) or self._windows[source] < _MANY_LAGS or len(shifted) != 1:
            return None
        (d,) = shifted
        spacing, length = estimate(array.strides[d]), estimate(window.params["shape"][d])
        is_interleaved = (
            1 < spacing <= _FEW_SERIES and length * 2 > estimate(shape[d]) > 2 * spacing
        )
        return d if is_interleaved and spacing * length <= _LARGEST_PACKED else None

    def starts(
        self, atoms: Sequence[Atom], shape: Shape, steps: Sequence[int], extents: Shape
    ) -> list[Node]:
        """The starts of a window, clamped so that it lies inside the array."""
        starts = []
        for atom, size, step, extent in zip(atoms, shape, steps, extents, strict=True):
            span = (size - 1) * step
            low, high = (0, extent - 1 - span) if step > 0 else (-span, extent - 1)
            start = self.graph.size(low) if low == high else self.element(atom, ())
            starts.append(self.graph.clamp(start, low, high))
        return starts

    def fits(self, shape: Shape, steps: Sequence[int], extents: Shape) -> Node:
        """Whether a window is no larger than its array, which a failed check may have promised."""
        return self.graph.all_of(
            self.at_least(extent, (size - 1) * abs(step) + 1)
            for size, step, extent in zip(shape, steps, extents, strict=True)
        )

    def at_least(self, a: Size, b: Size) -> Node:
        if proves_at_least(a, b):
            return self.graph.true
        return self.graph.compare("greater_equal", self.graph.size(a), self.graph.size(b))


def _ufunc(lowering: Lowering, equation: Equation, position: Position) -> Node:
    operands = lowering.operands(equation, position)
    if isinstance(equation.primitive, primitives.Pointwise):
        dtype = equation.results[0].type.dtype
        return lowering.graph.node("formula", operands, dtype, formula_of(equation))
    name = getattr(equation.primitive, "function", equation.primitive.evaluate).__name__
    return lowering.graph.apply(name, operands, equation.results[0].type.dtype)


lowers(primitives.strong_multiply)(_ufunc)


@lowers(primitives.select)
def _select(lowering: Lowering, equation: Equation, position: Position) -> Node:
    return lowering.graph.select(*lowering.operands(equation, position))


@lowers(primitives.convert)
def _convert(lowering: Lowering, equation: Equation, position: Position) -> Node:
    (value,) = lowering.operands(equation, position)
    return lowering.graph.convert(value, equation.results[0].type.dtype)


@lowers(primitives.iota)
def _iota(lowering: Lowering, equation: Equation, position: Position) -> Node:
    return position[0]


@lowers(primitives.size_value)
def _size_value(lowering: Lowering, equation: Equation, position: Position) -> Node:
    return lowering.graph.size(equation.params["size"])


@lowers(primitives.broadcast, primitives.transpose)
def _rearrange(lowering: Lowering, equation: Equation, position: Position) -> Node:
    return lowering.aligned(equation, 0, position)


@lowers(primitives.reshape)
def _reshape(lowering: Lowering, equation: Equation, position: Position) -> Node:
    graph, (source,) = lowering.graph, equation.operands
    old, new = source.type.shape, equation.results[0].type.shape
    parts = [graph.constant(0)] * len(old)
    for sources, targets in reshape_groups(old, new):
        flat = graph.constant(0)
        for d in targets:
            flat = graph.plus(graph.times(flat, graph.size(new[d])), position[d])
        for d in sources[:0:-1]:
            flat, parts[d] = graph.divide(flat, graph.size(old[d]))
        if sources:
            parts[sources[0]] = flat
    return lowering.element(source, tuple(parts))


@lowers(primitives.concatenate)
def _concatenate(lowering: Lowering, equation: Equation, position: Position) -> Node:
    graph, axis = lowering.graph, equation.params["axis"]
    result, start = None, graph.constant(0)
    for part in equation.operands:
        extent = part.type.shape[axis]
        local = graph.minus(position[axis], start)
        inside = graph.within(local, extent)
        if inside is not graph.false and extent != 0:
            local = graph.constant(0) if extent == 1 else local
            moved = (*position[:axis], local, *position[axis + 1 :])
            value = lowering.element(part, moved, graph.true if extent == 1 else inside)
            result = value if result is None else graph.select(inside, value, result)
        start = graph.plus(start, graph.size(extent))
    return result or graph.constant(0, equation.results[0].type.dtype)


@lowers(primitives.window)
def _window(lowering: Lowering, equation: Equation, position: Position) -> Node:
    source, *start_atoms = equation.operands
    geometry = equation.params["shape"], equation.params["steps"], source.type.shape
    starts = lowering.starts(start_atoms, *geometry)
    moved = tuple(
        lowering.graph.affine([(start, 1), (part, step)])
        for start, part, step in zip(starts, position, equation.params["steps"], strict=True)
    )
    graph, fits = lowering.graph, lowering.fits(*geometry)
    if (d := lowering.lagged_dimension(equation)) is None:
        return lowering.element(source, moved, fits)
    lags = lowering.packer.innermost((source, d), source.type.shape[d])
    series = lowering.element(source, (*position[:d], graph.index(lags), *position[d + 1 :]))
    return graph.move(graph.hold(series), {lags: moved[d]}, fits)


@lowers(primitives.update_window)
def _update_window(lowering: Lowering, equation: Equation, position: Position) -> Node:
    graph, steps, combine = lowering.graph, equation.params["steps"], equation.params["combine"]
    base, update, *start_atoms = equation.operands
    starts = lowering.starts(start_atoms, update.type.shape, steps, base.type.shape)
    local, tests, masks = [], [], []
    for d, (part, start, step) in enumerate(zip(position, starts, steps, strict=True)):
        size = update.type.shape[d]
        distance = graph.affine([(part, 1), (start, -1)] if step > 0 else [(part, -1), (start, 1)])
        place, skipped = graph.divide(distance, graph.constant(abs(step)))
        if size == 1:
            place = graph.constant(0)
            tests.append(graph.compare("equal", part, start))
        elif size != base.type.shape[d] or abs(step) != 1:
            masks.append(graph.within(place, size))
            tests.append(graph.compare("equal", skipped, graph.constant(0)))
        local.append(place)
    old, inside = lowering.element(base, position), graph.all_of(masks + tests)
    if inside is graph.false or 0 in update.type.shape:
        return old
    new = lowering.element(update, tuple(local), graph.all_of(masks))
    if combine is not None:
        new = graph.apply(combine.__name__, [old, new], old.dtype)
    return graph.select(inside, new, old)


@lowers(primitives.gather)
def _gather(lowering: Lowering, equation: Equation, position: Position) -> Node:
    graph, source = lowering.graph, equation.operands[0]
    alignment, shape = lowering.axes.alignments[equation][0], source.type.shape
    parts = [graph.false if place is None else position[place] for place in alignment]
    for operand, d in enumerate(equation.params["axes"], start=1):
        parts[d] = graph.clamp(lowering.aligned(equation, operand, position), 0, shape[d] - 1)
    if any(part.op == "affine" and len(part.axes) > 1 for part in parts):  # A sliding window.
        lowering.hold_if_padded(source)
    filled = graph.all_of(lowering.at_least(shape[d], 1) for d in equation.params["axes"])
    value = lowering.element(source, tuple(parts), filled)
    return graph.select(filled, value, graph.constant(0, value.dtype))


@lowers(primitives.scatter)
def _scatter(lowering: Lowering, equation: Equation, position: Position) -> Node:
    graph, combine = lowering.graph, equation.params["combine"]
    shape, space = equation.results[0].type.shape, lowering.axes.of[equation]
    listed = space[len(shape) :]
    over = frozenset(d for d in listed if isinstance(d, Axis))
    result = lowering.element(equation.operands[0], position)
    for rest in lowering.positions(listed):
        value, targets, hits = lowering.aligned(equation, 1, position + rest), {}, []
        for operand, d in enumerate(equation.params["axes"], start=2):
            index = lowering.aligned(equation, operand, position + rest)
            index = graph.clamp(index, 0, shape[d] - 1)
            if over and isinstance(axis := space[d], Axis):
                targets[axis] = index
            else:
                hits.append(graph.compare("equal", index, position[d]))
        is_signed = combine is np.add and not graph.relaxed  # A missed -0.0 keeps its sign.
        missed = (
            graph.constant(-0.0, value.dtype) if is_signed else graph.neutral(combine, value.dtype)
        )
        value = graph.select(graph.all_of(hits), value, missed)
        if over:
            reduction = Reduction(combine, over, tuple(targets), is_scatter=True)
            value = graph.node("reduce", [value, *targets.values()], value.dtype, reduction)
        result = graph.apply(combine.__name__, [result, value], value.dtype)
    return result


@lowers(primitives.reduce)
def _reduce(lowering: Lowering, equation: Equation, position: Position) -> Node:
    total = lowering.reduce(
        equation.params["combine"],
        equation.results[0].type.dtype,
        lowering.axes.of[equation][len(position) :],
        lambda rest: lowering.aligned(equation, 0, position + rest),
    )
    lowering.note_sum(equation, total)
    return total


@lowers(primitives.dot)
def _dot(lowering: Lowering, equation: Equation, position: Position) -> Node:
    graph, dtype = lowering.graph, equation.results[0].type.dtype
    name = "strong_multiply" if equation.params["strong"] else "multiply"
    summed = lowering.axes.of[equation][len(position) :]
    graph.relaxed = True  # BLAS, too, fuses and reorders a matrix product.

    def factors(rest: Position) -> list[Node]:
        return [lowering.aligned(equation, side, position + rest) for side in (0, 1)]

    pairs = list(map(factors, lowering.positions(summed)))
    loops = [d for d in summed if isinstance(d, Axis)]
    if pairs and len(loops) == 1 and all(is_matrix_product(a, b, loops[0]) for a, b in pairs):
        packed = [lowering.packer.product(pair, loops[0]) for pair in pairs]
        pairs, loops = [pair for pair, _ in packed], [packed[0][1]]
    combine = np.logical_or if dtype == BOOL else np.add
    total = lowering.combine(combine, dtype, [graph.apply(name, p, dtype) for p in pairs], loops)
    lowering.note_sum(equation, total)
    sides = _mirrored_axes(graph, *pairs[0]) if total.op == "reduce" and len(pairs) == 1 else None
    if sides and total.axes.issuperset(sides):  # Neither may be the one that is summed.
        row, column = map(graph.index, sides)
        mirror = graph.move(total, dict(zip(sides, (column, row), strict=True)), graph.true)
        return graph.select(graph.compare("less_equal", row, column), total, mirror)
    return total


def _mirrored_axes(graph: Graph, a: Node, b: Node) -> tuple[Axis, Axis] | None:
    """The axes in which a product is symmetric, if it is of one matrix with itself."""
    if len(a.axes - b.axes) != 1 or len(b.axes - a.axes) != 1:
        return None
    (row,), (column,) = a.axes - b.axes, b.axes - a.axes
    if row.extent != column.extent or row.length < _WORTH_MIRRORING:
        return None
    moves = ((a, b, row, column), (b, a, column, row))
    is_same = (graph.move(x, {old: graph.index(new)}, graph.true) is y for x, y, old, new in moves)
    return (row, column) if any(is_same) else None


@lowers(primitives.accumulate)
def _accumulate(lowering: Lowering, equation: Equation, position: Position) -> Node:
    graph, combine, d = lowering.graph, equation.params["combine"], equation.params["axis"]
    (source,), axis = equation.operands, lowering.axes.of[equation][d]
    if isinstance(axis, Axis):
        value = lowering.ahead_of_serial_loop(lowering.element(source, position), axis)
        return graph.node("scan", [value], value.dtype, Reduction(combine, frozenset([axis])))
    terms = (
        lowering.element(source, (*position[:d], graph.constant(i), *position[d + 1 :]))
        for i in range(position[d].data + 1)
    )
    return functools.reduce(lambda a, b: graph.apply(combine.__name__, [a, b], a.dtype), terms)


@lowers(linear_recurrence)
def _linear_recurrence(lowering: Lowering, equation: Equation, position: Position) -> Node:
    graph, axis = lowering.graph, lowering.axes.of[equation][-1]
    dtype = equation.results[0].type.dtype
    if isinstance(axis, Axis):
        operands = lowering.operands(equation, position)
        args = [lowering.ahead_of_serial_loop(operand, axis) for operand in operands]
        return graph.node("scan", args, dtype, Reduction(np.add, frozenset([axis])))
    state = graph.constant(0, dtype)
    for i in range(position[-1].data + 1):
        term, factor = lowering.operands(equation, (*position[:-1], graph.constant(i)))
        carried = graph.apply("strong_multiply", [factor, state], dtype)
        state = graph.apply("add", [term, carried], dtype)
    return state
