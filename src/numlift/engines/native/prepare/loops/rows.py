"""Tiles a loop over arrays by rows, and takes each tile through all the iterations.

A loop from ``vmap``, or one written on whole arrays, would otherwise pass over every row at each
iteration, and a ``while`` loop would keep them all waiting for the slowest.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from dataclasses import replace

from numlift.engines.native.plan.nodes import estimate
from numlift.engines.native.plan.target import Tuning
from numlift.engines.native.prepare.loops.costs import COPY_COST, program_cost
from numlift.engines.native.prepare.loops.separation import RowAxes
from numlift.engines.native.prepare.loops.tiles import bounded, in_lanes, long_enough, over_tiles
from numlift.ir import ArrayType, Atom, Dim, Equation, Literal, Program, Rewriter, Shape, Size, Var
from numlift.ir.sizes import proves_at_least, smaller
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.primitives.shorthand import (
    Values,
    index,
    row,
    section,
    set_row,
    set_section,
    spread,
    stage,
    total,
    zeros,
)
from numlift.passes.structure import CONTROL, loop_parts, repeat, updated_input, with_state

# A row this long fills the vectors by itself.
_LONG_ROW = 64
_LARGEST_SHARED = 1024
# Each tile repeats the work that the rows share.
_MOST_GROWTH = 1.3


def in_tiles(
    unused: Container[Var], loop: Equation, operands: Values, tuning: Tuning
) -> Values | None:
    """Emit the loop for each tile of rows, if it has independent rows."""
    body = loop.params["body"]
    inputs = tuple(Var(atom.type) for atom in loop.operands)
    first = loop.operands[0] if isinstance(loop.operands[0], Literal) else inputs[0]
    used = tuple(var for var in loop.results if var not in unused)
    program = Program(inputs, (replace(loop, operands=(first, *inputs[1:])),), used)
    finals = zip(loop.results, body.outputs, strict=True)
    state = [var for var, final in finals if var.type.ndim and updated_input(body, final) is None]
    copying = COPY_COST * sum(estimate(var.type.size) for var in loop.results)
    least = 0 if loop.primitive is p.while_loop else tuning.worth_tiling_rows
    if not state or program_cost(program) < max(least, copying):
        return None
    largest = max(state, key=lambda var: estimate(var.type.size))
    for axis, extent in enumerate(largest.type.shape):
        is_long = estimate(largest.type.size) >= _LONG_ROW * estimate(extent)
        width = 1 if is_long else tuning.rows_in_tile
        if estimate(extent) >= tuning.fewest_row_tiles * width and not proves_at_least(
            width, extent
        ):
            rows = RowAxes(program, largest, axis)
            if rows.are_independent and _repays(rows, width):
                return _emit(rows, operands, width)
    return None


def _repays(rows: RowAxes, width: int) -> bool:
    (loop,) = rows.program.equations
    factors = (
        x for each in loop.params["body"].walk() if each.primitive is p.dot for x in each.operands
    )
    shared = (atom for atom in (*loop.results, *factors) if atom not in rows.axes)
    if any(estimate(atom.type.size) > _LARGEST_SHARED for atom in shared):
        return False
    each_tile = program_cost(_Tile(rows, 0, width).program()[0])
    return each_tile * (estimate(rows.extent) / width) <= _MOST_GROWTH * program_cost(rows.program)


def _emit(rows: RowAxes, operands: Values, width: int) -> Values:
    """A result without rows is kept for each tile: either they are equal, or they add up.

    The loop is linear in those that add up, so only the first tile begins with their initial value.
    """
    (loop,), whole, rest = rows.program.equations, rows.extent // width, rows.extent % width
    carried = zip(loop_parts(loop, rows.program.inputs)[1], loop.results, strict=True)
    summed = {initial for initial, final in carried if final in rows.partial_sums}

    def step(number: Size, size: Size, wholes: Values) -> Values:
        tile = _Tile(rows, number * width, size)
        arguments = [
            _in_first(x, number) if var in summed else tile.cut(x, rows.axes.get(var))
            for var, x in zip(rows.program.inputs, operands, strict=True)
        ]
        program, closed_over = tile.program()
        parts = in_lanes(program, [*arguments, *closed_over], size)
        return [
            set_section(x, rows.axes[var], index(number * width), part)
            if var in rows.axes
            else set_row(x, index(number), part)
            for var, x, part in zip(loop.results, wholes, parts, strict=True)
        ]

    def room(var: Var) -> Value:
        tiles = () if var in rows.axes else (whole + int(rest != 0),)
        return zeros(ArrayType((*tiles, *var.type.shape), var.type.dtype))

    wholes = list(map(room, loop.results))
    wholes = over_tiles(rows.extent, width, wholes, lambda number, xs: step(number, width, xs))
    if isinstance(rest, Dim):
        rest = bounded(index(rest), 0, smaller(width - 1, rows.extent))
    if rest != 0:
        wholes = step(whole, rest, wholes)
    return [
        x if var in rows.axes else total(x, [0]) if var in rows.partial_sums else row(x, 0)
        for var, x in zip(loop.results, wholes, strict=True)
    ]


def _in_first(x: Value, tile: Size) -> Value:
    return p.select(spread(index(tile) == 0, x.shape), x, zeros(x.type))


class _Tile(Rewriter):
    """The loop on ``size`` rows from ``first``."""

    def __init__(self, rows: RowAxes, first: Size, size: Size) -> None:
        self._rows, self._first, self._size = rows, first, size

    def program(self) -> tuple[Program, Values]:
        whole = self._rows.program
        types = [
            ArrayType(self._narrowed(var.type.shape, self._rows.axes.get(var)), var.type.dtype)
            for var in whole.inputs
        ]
        results = whole.equations[0].results
        return stage(lambda xs: self._run(replace(whole, outputs=results), xs, results), types)

    def cut(self, x: Value, axis: int | None) -> Value:
        if axis is None:
            return x
        if isinstance(x.atom, Literal) and x.atom.is_uniform:
            return Value(Literal(x.atom.value, self._narrowed(x.shape, axis)))
        return section(long_enough(x, axis, self._size), axis, index(self._first), self._size)

    def _narrowed(self, shape: Shape, axis: int | None) -> Shape:
        return tuple(self._size if k == axis else extent for k, extent in enumerate(shape))

    def _run(self, program: Program, arguments: Values, targets: Sequence[Var]) -> Values:
        """``targets`` are the variables that its outputs go to."""
        outputs = self.inline(program, arguments)
        return self._cut_literals(outputs, program.outputs, map(self._rows.axes.get, targets))

    def _cut_literals(
        self, values: Values, atoms: Sequence[Atom], axes: Iterable[int | None]
    ) -> Values:
        """A literal's axis of rows depends on where it is used."""
        uses = zip(values, atoms, axes, strict=True)
        return [x if isinstance(atom, Var) else self.cut(x, axis) for x, atom, axis in uses]

    def equation(self, equation: Equation, operands: Values) -> Values:
        results, params = equation.results, equation.params
        operands = self._cut_literals(
            operands, equation.operands, self._rows.operand_axes(equation)
        )
        if equation.primitive in CONTROL:
            return with_state(equation, operands, [], lambda x, xs, _: self._run(x, xs, results))[0]
        if results and (axis := self._rows.axes.get(results[0])) is not None:
            if equation.primitive is p.iota:
                return [p.iota(size=self._size) + index(self._first)]
            if "shape" in params:
                params = {**params, "shape": self._narrowed(params["shape"], axis)}
        return repeat(replace(equation, params=params), operands)
