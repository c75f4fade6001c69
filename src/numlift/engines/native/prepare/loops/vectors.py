"""Vectorises a ``for`` loop whose iterations are independent, by batching its body.

Each iteration becomes one SIMD lane and keeps its own arithmetic and order, so the recurrences
inside it get vectors too.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from numlift.engines.native.plan.nodes import estimate
from numlift.engines.native.plan.target import Tuning
from numlift.engines.native.prepare.loops.access_sets import AccessSet, ArrayAccess, independent
from numlift.engines.native.prepare.loops.costs import COPY_COST, iteration_cost, program_cost
from numlift.engines.native.prepare.loops.tiles import in_lanes, long_enough, over_tiles
from numlift.ir import ArrayType, Equation, Literal, Size, Symbol, Var
from numlift.ir.sizes import larger, product, symbols_in
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.dimensions import known_size, within
from numlift.ops.primitives.control import INDEX
from numlift.ops.primitives.shorthand import Values, index, loop, move_axis, stage, with_batch_axis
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


def in_vectors(equation: Equation, operands: Values, tuning: Tuning) -> Values | None:
    """Emit the loop in tiles of iterations, if that is possible and looks quicker."""
    count = known_size(operands[0].atom) if is_promising(equation, tuning) else None
    if count is None or estimate(count) < tuning.iterations_in_vector:
        return None
    # Inner iterations are likelier to be adjacent in memory, and leave these to the threads.
    if any(is_promising(inner, tuning) for inner in equation.params["body"].walk()):
        return None
    return _Vectoriser(equation, larger(count, 0)).emit(operands, tuning)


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
        is_hard = any(x.primitive is p.while_loop or not all(independent(x)) for x in nested)
    else:
        is_hard = any(inner.cost >= _COSTLY for inner in inside)
    return is_hard and all(independent(equation))


class _Vectoriser:
    def __init__(self, equation: Equation, count: Size) -> None:
        self._loop, self._body, self._count = equation, equation.params["body"], count
        self._iteration = Symbol("iteration", 0, count - 1)
        access_set = AccessSet(equation, self._iteration.size)
        _, carried, fixed = loop_parts(equation, self._body.inputs)
        groups = [access_set.of(var) for var in carried]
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
        self._written = [box for box in boxes if box.array in carried]
        self._read = [box for box in boxes if box.array in fixed]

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
        if len(self._written) < len(initial):
            return None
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
        moving = 2 * COPY_COST * sum(estimate(product(x.shape)) for x in self._written)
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
            outputs = in_lanes(tile, [p.iota(size=width) + index(first), *parts, *fixed], width)
            updates = zip(self._written, carried, outputs, strict=True)
            return [box.write(x, new, first) for box, x, new in updates]

        def leftover(counter: Values, carried: Values) -> Values:
            iteration = counter[0] + index(self._count // width * width)
            return inline(self._body, [iteration, *carried, *fixed])

        return loop(
            [index(self._count % width)], over_tiles(self._count, width, initial, step), leftover
        )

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
