"""Forward mode: a tangent travels beside each value that has one."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from numlift.ir import Atom, Equation, Program, Rewriter, Var, current_builder
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.primitives.rules.cotangent import Tangents
from numlift.ops.primitives.shorthand import Values, or_zeros, stage
from numlift.passes.autodiff.tangents import refuse, tangents_of, unknown_tangent, varying_variables
from numlift.passes.dependence import Marked
from numlift.passes.optimisation.dead_code import eliminate_dead_code
from numlift.passes.optimisation.simplify import simplify
from numlift.passes.structure import CONTROL, loop_parts, repeat, with_state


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
        forward = _Forward(varying, zip(sources, inputs[count:], strict=True))
        outputs = forward.inline(program, inputs[:count])
        tangents = map(forward.tangents.get, program.outputs)
        return [*outputs, *map(or_zeros, tangents, program.output_types)]

    return eliminate_dead_code(stage(run, [var.type for var in (*program.inputs, *sources)])[0])


class _Forward(Rewriter):
    """Copies one program, and emits the tangent of each ``varying`` result beside it."""

    def __init__(self, varying: Marked, tangents: Iterable[tuple[Var, Value | None]]) -> None:
        self._varying = varying
        self.tangents: dict[Atom, Value | None] = dict(tangents)

    def equation(self, equation: Equation, operands: Values) -> Values:
        if self._varying.isdisjoint(equation.results):
            return repeat(equation, operands)
        incoming = list(map(self.tangents.get, equation.operands))
        if equation.primitive in CONTROL:
            return self._through_control(equation, operands, incoming)
        results = repeat(equation, operands)
        with current_builder().like(equation, relaxed=True):
            found = tangents_of(equation, operands, results, incoming)
        pairs = zip(equation.results, found, strict=True)
        self.tangents.update((var, tangent) for var, tangent in pairs if var in self._varying)
        return results

    def _through_control(self, equation: Equation, operands: Values, incoming: Tangents) -> Values:
        """The tangents of the varying results are extra results, and in a loop they are carried."""
        slots = [j for j, var in enumerate(equation.results) if var in self._varying]
        is_loop = equation.primitive is not p.cond

        def run(program: Program, arguments: Values, state: Values) -> Values:
            given = incoming if is_loop else incoming[1:]
            inner = _Forward(self._varying, zip(program.inputs, given, strict=True))
            if is_loop:
                carried = loop_parts(equation, program.inputs)[1]
                inner.tangents.update(zip((carried[j] for j in slots), state, strict=True))
            outputs = inner.inline(program, arguments)
            outgoing = list(map(inner.tangents.get, program.outputs))
            return [*outputs, *(or_zeros(outgoing[j], outputs[j].type) for j in slots)]

        state = []
        if is_loop:
            initial = loop_parts(equation, incoming)[1]
            state = [or_zeros(initial[j], equation.results[j].type) for j in slots]
        results, state = with_state(equation, operands, state, run)
        self.tangents.update(zip((equation.results[j] for j in slots), state, strict=True))
        return results
