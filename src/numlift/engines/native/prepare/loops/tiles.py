"""Helpers that emit a loop over tiles, each of a few rows or iterations side by side in SIMD lanes.

A tile's state stays in the nearest cache, and is read in vectors.
"""

from __future__ import annotations

from collections.abc import Callable

from numlift.engines.native.plan.nodes import estimate
from numlift.engines.native.prepare.loops.checks import out_of_order
from numlift.ir import Equation, Program, Size, Symbol
from numlift.ir.sizes import proves_at_least
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.primitives.shorthand import Values, index, loop, move_axis, section
from numlift.passes.structure import LOOPS, emit_outputs, loop_parts, updated_input

# A lane's part of an array is as good as so many scalars, up to this size.
_LARGEST_STATE = 64


def over_tiles(
    lanes: Size, width: int, initial: Values, step: Callable[[Size, Values], Values]
) -> Values:
    """Repeat ``carried = step(number, carried)`` for each whole tile."""

    def one_tile(counter: Values, carried: Values) -> Values:
        return step(bounded(counter[0], 0, lanes // width - 1), carried)

    return loop([index(lanes // width)], initial, one_tile)


def bounded(value: Value, lower: Size, upper: Size, likely: int | None = None) -> Size:
    symbol = Symbol("i", lower, upper, likely)
    p.define_size.bind(value, defines=symbol)
    return symbol.size


def long_enough(x: Value, axis: int, width: Size) -> Value:
    """Within a tile, ``x`` with a type which shows that the tile fits, so that it is a view."""
    extent = x.shape[axis]
    if proves_at_least(extent, width):
        return x
    return section(x, axis, 0, bounded(index(extent), width, extent))


def in_lanes(program: Program, arguments: Values, size: Size) -> Values:
    """Emit a program for one tile. Its loops carry small arrays with the lanes adjacent."""

    def emit(equation: Equation, operands: Values) -> Values | None:
        if equation.primitive is p.fail_if:
            return p.fail_if.bind(operands[0], error=out_of_order)
        return _with_lanes_last(equation, operands, size) if equation.primitive in LOOPS else None

    return emit_outputs(program, arguments, emit)


def _with_lanes_last(equation: Equation, operands: Values, size: Size) -> Values:
    body = equation.params["body"]
    count, initial, fixed = loop_parts(equation, operands)
    axes = {}
    for place, x in enumerate(initial):
        if size in x.shape and size != 1:
            each = estimate(x.size) // estimate(size)
            is_updated = updated_input(body, body.outputs[place]) is not None
            if each <= (_LARGEST_STATE // 8 if is_updated else _LARGEST_STATE):
                axes[place] = x.shape.index(size)

    def moved(values: Values, back: bool) -> Values:
        def move(x: Value, axis: int) -> Value:
            return move_axis(x, x.ndim - 1, axis) if back else move_axis(x, axis, x.ndim - 1)

        return [move(x, axes[place]) if place in axes else x for place, x in enumerate(values)]

    def step(counter: Values, carried: Values) -> Values:
        return moved(in_lanes(body, [*counter, *moved(carried, True), *fixed], size), False)

    return moved(loop(count, moved(initial, False), step), True)
