"""Helpers that emit a loop over tiles, each of a few rows or iterations side by side in SIMD lanes.

A tile's state stays in the nearest cache, and is read in vectors.
"""

from __future__ import annotations

from collections.abc import Callable

from numlift.engines.native.plan.nodes import estimate
from numlift.engines.native.prepare.loops.checks import out_of_order
from numlift.ir import Atom, Equation, Program, Size, Symbol
from numlift.ir.sizes import proves_at_least
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.emit import origin, recent_equations, uniform
from numlift.ops.primitives.shorthand import Values, index, loop, move_axis, permute, section
from numlift.passes.structure import LOOPS, emit_outputs, loop_parts, updated_input

# A lane's part of an array is as good as so many scalars, up to this size.
_LARGEST_STATE, _LARGEST_UPDATED = 64, 8
# One that is updated in place, and costs nothing to lay out anew.
_LARGEST_LOCAL = 256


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
    return emit_outputs(program, arguments, _LanesLast(size).emit)


class _LanesLast:
    def __init__(self, size: Size) -> None:
        self._size = size
        # Transposes whose updates go to the array behind them, as it is too large to copy.
        self._views: dict[Atom, tuple[Value, int]] = {}

    def emit(self, equation: Equation, operands: Values) -> Values | None:
        if equation.primitive is p.fail_if:
            return p.fail_if.bind(operands[0], error=out_of_order)
        if equation.primitive is p.update_window and operands[0].atom in self._views:
            (whole, axis), (_, part, *starts) = self._views[operands[0].atom], operands
            order = [*(k for k in range(whole.ndim) if k != axis), axis]
            params = {**equation.params, "steps": tuple(equation.params["steps"][k] for k in order)}
            moved = permute(part, order), *(starts[k] for k in order)
            return [self._view(p.update_window(whole, *moved, **params), axis)]
        return self._loop(equation, operands) if equation.primitive in LOOPS else None

    def _view(self, x: Value, axis: int) -> Value:
        view = move_axis(x, x.ndim - 1, axis)
        if estimate(x.size) > _LARGEST_UPDATED * estimate(self._size):
            self._views[view.atom] = x, axis
        return view

    def _loop(self, equation: Equation, operands: Values) -> Values:
        body, size = equation.params["body"], self._size
        count, initial, fixed = loop_parts(equation, operands)
        is_plain = not any(x.primitive in (p.cond, p.scatter) for x in body.walk())
        axes, updated = {}, set()
        for place, x in enumerate(initial):
            most = _LARGEST_STATE
            if updated_input(body, body.outputs[place]) is not None:
                most = _LARGEST_LOCAL if is_plain and self._moves_freely(x) else _LARGEST_UPDATED
                updated.add(place)
            if size in x.shape and size != 1 and estimate(x.size) // estimate(size) <= most:
                axes[place] = x.shape.index(size)

        def moved(values: Values, back: bool) -> Values:
            def move(x: Value, place: int) -> Value:
                if back and place in updated:
                    return self._view(x, axes[place])
                return move_axis(x, *(axes[place], x.ndim - 1)[:: -1 if back else 1])

            return [move(x, place) if place in axes else x for place, x in enumerate(values)]

        def step(counter: Values, carried: Values) -> Values:
            arguments = [*counter, *moved(carried, True), *fixed]
            return moved(emit_outputs(body, arguments, self.emit), False)

        return moved(loop(count, moved(initial, False), step), True)

    def _moves_freely(self, x: Value) -> bool:
        """Whether it is a constant, or has the lanes last in its memory already."""
        atom = origin(x.atom)
        views = (each for each in recent_equations() if each.primitive is p.transpose)
        sources = (each.operands[0] for each in views if atom in each.results)
        return uniform(x) is not None or any(y.type.shape[-1:] == (self._size,) for y in sources)
