"""Gives each row of a grid its own part of a sum that a derivative takes over all time steps.

The gradient for a scalar parameter is such a sum. As one number it would make every step wait for
all the rows, and so rule out time tiles.
"""

from __future__ import annotations

from collections import Counter

import numpy as np

from numlift.engines.native.plan.nodes import estimate
from numlift.engines.native.prepare.gathers import has_chains
from numlift.ir import ArrayType, Atom, Equation, Program, current_builder
from numlift.ops import primitives as p
from numlift.ops.primitives.shorthand import Values, index, loop, total, zeros
from numlift.passes.optimisation.simplify import simplify
from numlift.passes.structure import emit_outputs, function_of, loop_parts, repeat, restaged

_SMALLEST_GRID = 2000  # Elements.


def with_row_sums(program: Program) -> Program:
    """The program in which each loop of stencils adds up the rows of such sums afterwards."""
    found = {equation: sums for equation in program.walk() if (sums := _sums(equation))}

    def emit(equation: Equation, operands: Values) -> Values | None:
        return _by_rows(equation, found[equation], operands) if equation in found else None

    return simplify(restaged(program, emit)) if found else program


def _sums(equation: Equation) -> dict[Equation, int]:
    """The sums of grids that only go into a total which the loop never reads, and its place."""
    if equation.primitive is not p.for_loop or not has_chains(body := equation.params["body"]):
        return {}
    uses = Counter([*body.outputs, *(atom for each in body.equations for atom in each.operands)])
    makers: dict[Atom, Equation] = {
        var: each
        for each in body.equations
        for var in each.results
        if uses[var] == 1 and each.relaxed
    }
    sums = {}
    for place, before in enumerate(loop_parts(equation, body.inputs)[1]):
        addends, reached = [body.outputs[place]], {}
        for maker in filter(None, map(makers.get, addends)):
            if function_of(maker) is np.add:
                addends += maker.operands
            elif maker.primitive is p.reduce and maker.params["combine"] is np.add:
                grid = maker.operands[0].type
                is_fixed = grid.free_symbols <= equation.free_symbols
                if is_fixed and estimate(grid.size) >= _SMALLEST_GRID:
                    reached[maker] = place
        if before in addends and uses[before] == 1 and not before.type.ndim:
            sums.update(reached)
    return sums


def _by_rows(equation: Equation, sums: dict[Equation, int], operands: Values) -> Values:
    count, initial, fixed = loop_parts(equation, operands)
    grids = [each.operands[0].type for each in sums]
    # A spare element keeps the update one of a part, and so in place.
    parts = [zeros(ArrayType((grid.shape[0] + 1,), grid.dtype)) for grid in grids]

    def step(counter: Values, carried: Values) -> Values:
        rows: dict[Equation, Values] = {}

        def emit(inner: Equation, operands: Values) -> Values:
            if inner not in sums:
                return repeat(inner, operands)
            rows[inner] = [total(operands[0], range(1, operands[0].ndim)), index(0)]
            return [zeros(inner.results[0].type)]

        arguments = [*counter, *carried[: len(initial)], *fixed]
        results = emit_outputs(equation.params["body"], arguments, emit)
        for each, part in zip(sums, carried[len(initial) :], strict=True):
            with current_builder().like(each):
                results.append(p.update_window(part, *rows[each], steps=(1,), combine=np.add))
        return results

    finals = loop(count, [*initial, *parts], step)
    for (each, place), part in zip(sums.items(), finals[len(initial) :], strict=True):
        with current_builder().like(each):
            finals[place] = finals[place] + total(part, [0])
    return finals[: len(initial)]
