"""Forward mode: a tangent travels beside each value that has one."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from numlift.ir import Atom, Equation, Program, Var, current_builder
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.primitives.rules.cotangent import Tangents
from numlift.ops.primitives.shorthand import Values, or_zeros, stage
from numlift.passes.autodiff.tangents import (
    refuse,
    tangents_of,
    unknown_tangent,
    varying_variables,
)
from numlift.passes.dependence import Marked
from numlift.passes.optimisation.dead_code import eliminate_dead_code
from numlift.passes.optimisation.simplify import simplify
from numlift.passes.structure import CONTROL, loop_parts, read, repeat, with_state


def jvp(program: Program, varied: Sequence[bool]) -> Program:
    """From the inputs and the ``varied`` ones' tangents, to the outputs and all their tangents."""
    result = partial_jvp(program, varied)
    for equation in result.walk():
        if equation.primitive is unknown_tangent:
            refuse(equation.params["cause"], equation.source)
    return result


def partial_jvp(program: Program, varied: Sequence[bool]) -> Program:
    """Like ``jvp``, but a tangent that does not exist is left as an ``unknown_tangent``."""
    program = simplify(program, expand=True)
    varying = varying_variables(program, varied)
    sources = list(itertools.compress(program.inputs, varied))

    def run(inputs: Values) -> Values:
        count = len(program.inputs)
        seeds: dict[Atom, Value | None] = dict(zip(sources, inputs[count:], strict=True))
        outputs, tangents = _push_forward(program, inputs[:count], seeds, varying)
        return [*outputs, *map(or_zeros, tangents, program.output_types)]

    return eliminate_dead_code(stage(run, [var.type for var in (*program.inputs, *sources)])[0])


def _push_forward(
    program: Program, arguments: Values, tangents: dict[Atom, Value | None], varying: Marked
) -> tuple[Values, Tangents]:
    builder = current_builder()
    values = dict(zip(program.inputs, arguments, strict=True))
    for equation in program.equations:
        operands = read(values, equation.operands)
        incoming = list(map(tangents.get, equation.operands))
        outgoing: dict[Var, Value | None] = {}
        with builder.like(equation):
            if varying.isdisjoint(equation.results):
                results = repeat(equation, operands)
            elif equation.primitive in CONTROL:
                results, outgoing = _through_control(equation, operands, incoming, varying)
            else:
                results = repeat(equation, operands)
                with builder.like(equation, relaxed=True):
                    found = tangents_of(equation, operands, results, incoming)
                outgoing = dict(zip(equation.results, found, strict=True))
        values.update(zip(equation.results, results, strict=True))
        tangents.update((var, tangent) for var, tangent in outgoing.items() if var in varying)
    return read(values, program.outputs), list(map(tangents.get, program.outputs))


def _through_control(
    equation: Equation, operands: Values, incoming: Tangents, varying: Marked
) -> tuple[Values, dict[Var, Value | None]]:
    """The tangents of the varying results are extra results, and in a loop they are carried."""
    slots = [j for j, var in enumerate(equation.results) if var in varying]
    is_loop = equation.primitive is not p.cond

    def run(program: Program, arguments: Values, state: Values) -> Values:
        given = incoming if is_loop else incoming[1:]
        tangents: dict[Atom, Value | None] = dict(zip(program.inputs, given, strict=True))
        if is_loop:
            carried = loop_parts(equation, program.inputs)[1]
            tangents.update((carried[j], tangent) for j, tangent in zip(slots, state, strict=True))
        outputs, outgoing = _push_forward(program, arguments, tangents, varying)
        return [*outputs, *(or_zeros(outgoing[j], outputs[j].type) for j in slots)]

    state = []
    if is_loop:
        initial = loop_parts(equation, incoming)[1]
        state = [or_zeros(initial[j], equation.results[j].type) for j in slots]
    results, state = with_state(equation, operands, state, run)
    return results, {equation.results[j]: tangent for j, tangent in zip(slots, state, strict=True)}
