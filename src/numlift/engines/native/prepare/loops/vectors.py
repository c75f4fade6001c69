"""Vectorises a ``for`` loop whose iterations are independent, by batching its body.

Each iteration becomes one SIMD lane and keeps its own arithmetic and order, so the recurrences
inside it get vectors too. Each lane has a private copy of the loop's accumulators.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence

from numlift._records import NamedTuple
from numlift.engines.native.plan.nodes import estimate
from numlift.engines.native.plan.target import Tuning
from numlift.engines.native.prepare.loops.access_sets import AccessSet, ArrayAccess, independent
from numlift.engines.native.prepare.loops.accumulators import accumulators, add_copies
from numlift.engines.native.prepare.loops.costs import COPY_COST, iteration_cost, program_cost
from numlift.engines.native.prepare.loops.tiles import in_lanes, long_enough, over_tiles
from numlift.ir import ArrayType, Equation, Literal, Size, Symbol, Var
from numlift.ir.sizes import larger, product, symbols_in
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.dimensions import known_size, within
from numlift.ops.primitives.control import INDEX
from numlift.ops.primitives.shorthand import (
    Values,
    index,
    loop,
    move_axis,
    spread,
    stage,
    with_batch_axis,
    zeros,
)
from numlift.passes.batching import batch
from numlift.passes.optimisation.simplify import simplify
from numlift.passes.structure import (
    CONTROL,
    LOOPS,
    emit_outputs,
    inline,
    loop_parts,
    repeat,
    sizes_as_integers,
)

_FLAT_WIDTH = 64
_COSTLY = 15
_MOST_SUMS = 256


class _Box(NamedTuple):
    """The part of an array that an iteration uses. The next one's is one further on ``axis``."""

    array: Var
    axis: int
    starts: tuple[Size, ...]  # For the first iteration.
    shape: tuple[Size, ...]

    def origin(self, first: Size) -> Values:
        return [index(x + first if a == self.axis else x) for a, x in enumerate(self.starts)]

    def read(self, x: Value, first: Size, lanes: Size) -> Value:
        shape = tuple(lanes if a == self.axis else n for a, n in enumerate(self.shape))
        boxes = p.window(x, *self.origin(first), shape=shape, steps=(1,) * x.ndim)
        return p.reshape(move_axis(boxes, self.axis, 0), shape=(lanes, *self.shape))

    def write(self, x: Value, boxes: Value, first: Size) -> Value:
        shape = tuple(n for a, n in enumerate(boxes.shape) if a != self.axis + 1)
        part = move_axis(p.reshape(boxes, shape=shape), 0, self.axis)
        return p.update_window(x, part, *self.origin(first), steps=(1,) * x.ndim, combine=None)


class _LaneCopies(NamedTuple):
    """An accumulator. The loop over tiles carries it with a last axis for the lanes."""

    array: Var
    shape: tuple[Size, ...]

    def read(self, x: Value, first: Size, lanes: Size) -> Value:
        return move_axis(x, x.ndim - 1, 0)

    def write(self, x: Value, copies: Value, first: Size) -> Value:
        return move_axis(copies, 0, x.ndim - 1)


def in_vectors(equation: Equation, operands: Values, tuning: Tuning) -> Values | None:
    """Emit the loop in tiles of iterations, if that is possible and looks quicker."""
    count = known_size(operands[0].atom) if is_promising(equation, tuning) else None
    if count is None or estimate(count) < tuning.iterations_in_vector:
        return None
    # Inner iterations are likelier to be adjacent in memory, and leave these to the threads.
    inside = equation.params["body"].walk()
    if any(is_promising(inner, tuning) and all(independent(inner)) for inner in inside):
        return None
    is_short = estimate(count) * iteration_cost(equation) < tuning.worth_fission
    if is_short and not all(independent(equation)):
        return None
    either_way = (_Vectoriser(equation, larger(count, 0), back) for back in (False, True))
    found = next((each for each in either_way if each.runs_forwards), None)
    return None if found is None else found.emit(operands, tuning)


def is_promising(equation: Equation, tuning: Tuning) -> bool:
    """LLVM finds vectors by itself for simple arithmetic in an innermost loop."""
    if equation.primitive is not p.for_loop:
        return False
    count, inside = equation.operands[0], list(equation.params["body"].walk())
    if isinstance(count, Literal) and count.value < tuning.iterations_in_vector:
        return False
    local = {inner.defines for inner in inside}
    shaping = (x for x in inside if x.primitive not in (p.size_value, p.define_size, *CONTROL))
    if any(not local.isdisjoint(inner.free_symbols) for inner in shaping):
        return False
    if nested := [inner for inner in inside if inner.primitive in LOOPS]:
        is_hard = any(x.primitive is p.while_loop or _is_recurrence(x) for x in nested)
    else:
        is_hard = any(inner.cost >= _COSTLY for inner in inside) or _is_recurrence(equation)
    return is_hard and all(map(max, independent(equation), _small_accumulators(equation)))


def _is_recurrence(equation: Equation) -> bool:
    """Whether its iterations share more than a count."""
    kinds = zip(equation.results, independent(equation), accumulators(equation), strict=True)
    return not all(is_free or (is_sum and var.type == INDEX) for var, is_free, is_sum in kinds)


def _small_accumulators(equation: Equation) -> list[bool]:
    """An array of integers is most likely a histogram, whose lanes would go one by one."""
    return [
        is_one and estimate(var.type.size) <= (_MOST_SUMS if var.type.dtype.kind == "f" else 1)
        for var, is_one in zip(equation.results, accumulators(equation), strict=True)
    ]


class _Vectoriser:
    """If it ``is_reversed``, it takes the iterations last to first, which suits a backward pass."""

    def __init__(self, equation: Equation, count: Size, is_reversed: bool) -> None:
        self._loop, self._body, self._count = equation, equation.params["body"], count
        self._iteration, self._is_reversed = Symbol("iteration", 0, count - 1), is_reversed
        iteration = self._iteration.size
        access_set = AccessSet(equation, count - 1 - iteration if is_reversed else iteration)
        _, carried, fixed = loop_parts(equation, self._body.inputs)
        groups = list(map(access_set.of, itertools.compress(carried, independent(equation))))
        for var in fixed:
            accesses = access_set.of(var)
            if var not in access_set.escaped and not any(access.writes for access in accesses):
                groups += [[access] for access in accesses]
        self._box_of = {
            access.equation: box
            for accesses in groups
            if accesses and (box := self._box(accesses))
            for access in accesses
        }
        boxes = dict.fromkeys(self._box_of.values())
        sums = itertools.compress(carried, _small_accumulators(equation))
        parts: dict[Var, _Box | _LaneCopies] = {x: _LaneCopies(x, x.type.shape) for x in sums}
        parts |= {box.array: box for box in boxes}
        self._written = [parts[var] for var in carried if var in parts]
        self._read = [box for box in boxes if box.array in fixed]
        self.runs_forwards = len(self._written) == len(carried) and bool(boxes or is_reversed)
        """Whether it can run, and steps up through some array if either direction does."""

    def _counter(self, iteration: Value) -> Value:
        last = spread(index(self._count - 1), iteration.shape)
        return last - iteration if self._is_reversed else iteration

    def _box(self, accesses: Sequence[ArrayAccess]) -> _Box | None:
        """Along an axis where they differ or vary, it takes everything."""
        array, iteration = accesses[0].array, self._iteration.size
        axis, starts, shape = None, list[Size](), list[Size]()
        for place, extent in enumerate(array.type.shape):
            start, *others = {end for access in accesses for end in access.ranges[place][:2]}
            is_single = not others and within(start, 0, extent - 1)
            if is_single and axis is None and self._is_fixed(start - iteration):
                axis, start = place, start - iteration
            is_single = is_single and self._is_fixed(start)
            starts.append(start if is_single else 0)
            shape.append(1 if is_single else extent)
        return None if axis is None else _Box(array, axis, tuple(starts), tuple(shape))

    def _is_fixed(self, size: Size) -> bool:
        return symbols_in(size) <= self._loop.free_symbols

    def emit(self, operands: Values, tuning: Tuning) -> Values | None:
        _, initial, fixed = loop_parts(self._loop, operands)
        given = dict(zip(self._body.inputs, operands, strict=True))
        boxes = [*self._written, *self._read]
        types = [INDEX, *(ArrayType(box.shape, box.array.type.dtype) for box in boxes)]
        one_iteration, _ = stage(self._one_iteration, [*types, *(x.type for x in fixed)])
        batched = [*(True for _ in types), *(False for _ in fixed)]
        is_flat = not any(equation.primitive in LOOPS for equation in self._body.walk())
        width = (
            _FLAT_WIDTH
            if is_flat and estimate(self._count) > 8 * _FLAT_WIDTH
            else tuning.iterations_in_vector
        )

        def side_by_side(arguments: Values) -> Values:
            outputs, is_batched = batch(one_iteration, width, arguments, batched)
            return with_batch_axis(width, is_batched, outputs)

        wide = [ArrayType((width, *type.shape), type.dtype) for type in types]
        tile = simplify(stage(side_by_side, [*wide, *(x.type for x in fixed)])[0])
        is_sum = [isinstance(x, _LaneCopies) for x in self._written]
        sizes = (estimate(product(x.shape)) for x in self._written)
        shares = (width / estimate(self._count) if once else 1 for once in is_sum)
        moving = 2 * COPY_COST * sum(map(operator.mul, sizes, shares))
        if (program_cost(tile) / width + moving) * tuning.least_vector_gain > iteration_cost(
            self._loop
        ):
            return None

        def step(number: Size, carried: Values) -> Values:
            first = number * width
            sources = (long_enough(given[x.array], x.axis, width) for x in self._read)
            parts = [
                box.read(x, first, width)
                for box, x in zip(boxes, [*carried, *sources], strict=True)
            ]
            counters = self._counter(p.iota(size=width) + index(first))
            outputs = in_lanes(tile, [counters, *parts, *fixed], width)
            updates = zip(self._written, carried, outputs, strict=True)
            return [box.write(x, new, first) for box, x, new in updates]

        def leftover(counter: Values, carried: Values) -> Values:
            iteration = self._counter(counter[0] + index(self._count // width * width))
            return inline(self._body, [iteration, *carried, *fixed])

        starts = [
            zeros(ArrayType((*x.shape, width), x.dtype)) if has_copies else x
            for x, has_copies in zip(initial, is_sum, strict=True)
        ]
        tiled = zip(initial, over_tiles(self._count, width, starts, step), is_sum, strict=True)
        joined = [
            add_copies(self._loop, x, new, x.ndim) if has_copies else new
            for x, new, has_copies in tiled
        ]
        return loop([index(self._count % width)], joined, leftover)

    def _one_iteration(self, inputs: Values) -> Values:
        """The body on boxes. Its sizes become plain integers, which may differ between lanes."""
        ends = 1 + len(self._written), 1 + len(self._written) + len(self._read)
        views = dict(zip(self._read, inputs[ends[0] : ends[1]], strict=True))
        without_sizes = sizes_as_integers()

        def emit(equation: Equation, operands: Values) -> Values | None:
            if box := self._box_of.get(equation):
                operands[0] = views.get(box, operands[0])
                for axis, extent in enumerate(box.shape, start=-len(box.shape)):
                    operands[axis] = index(0) if extent == 1 else operands[axis]
                return repeat(equation, operands)
            return without_sizes(equation, operands)

        return emit_outputs(self._body, [*inputs[: ends[0]], *inputs[ends[1] :]], emit)
