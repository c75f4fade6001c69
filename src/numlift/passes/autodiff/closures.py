"""Builds the programs that differentiate a function with a custom rule by closed-over values.

The rule gives the partial derivative by the arguments. That by the closed-over values comes from a
second run of the body, in which the arguments are held constant.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from numlift.ir import Atom, Equation, Program, Var
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.primitives.shorthand import Values, stage, zeros
from numlift.passes.autodiff.tangents import (
    is_inexact,
    name_of,
    unknown_tangent,
    varying_variables,
    with_strong_products,
)
from numlift.passes.optimisation.dead_code import eliminate_dead_code
from numlift.passes.overrides import Rule, RuleKind, override
from numlift.passes.structure import Environment, emit_outputs, has_side_effect, read, repeat

_LOOP = "a loop or branch that draws or calls Python, by a value that a custom function closes over"


def complete(
    rule: Rule,
    whole: Program,
    results: Sequence[Atom],
    values: Environment,
    residuals: Values,
    further_orders: int,
) -> tuple[Rule, Values]:
    """``rule`` with all its counts and programs, and the operands that follow its outputs.

    ``whole`` computes the function's ``results`` and applies the rule. It takes the rule's linear
    inputs, then the arguments, then what is closed over. ``values`` are from its first run.
    """
    # Sizes stay as the first run defined them, so that both runs give results of the same types.
    sizes = frozenset().union(*(value.type.free_symbols for value in values.values()))
    whole = replace(whole, equations=tuple(eq for eq in whole.equations if eq.defines not in sizes))
    width = len(rule.program.inputs) - len(residuals)
    taken = whole.inputs[width:]
    outputs = tuple(atom for atom in results if is_inexact(atom.type))
    needed, rule = replace(whole, outputs=outputs), replace(rule, outputs=len(outputs))
    if not _depends_on(needed, taken[rule.arguments :]):
        return rule, [*read(values, taken[: rule.arguments]), *residuals]
    rule = replace(rule, closed_over=len(taken) - rule.arguments)
    both = replace(whole, outputs=(*outputs, *whole.outputs))
    has_whole = further_orders > 0 and all(
        call.primitive is p.host_call and call.results[0] in values for call in _python_calls(both)
    )
    needed = both if has_whole else needed
    recorded = [var for call in _python_calls(needed) for var in call.results]
    if not all(var in values for var in recorded):
        return rule, [*read(values, taken), *residuals]

    again, count = _for_second_run(needed, recorded), len(whole.inputs)
    inputs = (*again.inputs[:count], *(Var(x.type) for x in residuals), *again.inputs[count:])
    again = replace(again, inputs=inputs)

    def run_body(given: Values) -> Values:
        origin = map(zeros, again.input_types[:width])
        return emit_outputs(again, [*origin, *given], repeat)[: len(outputs)]

    body = eliminate_dead_code(stage(run_body, again.input_types[width:])[0])
    inputs = (*rule.program.inputs, *(Var(var.type) for var in recorded))
    rule = replace(rule, program=replace(rule.program, inputs=inputs), body=body)
    if has_whole:
        linear = eliminate_dead_code(replace(again, outputs=again.outputs[len(outputs) :]))
        rule = replace(rule, whole=with_strong_products(linear, width))
    return rule, [*read(values, taken), *residuals, *read(values, recorded)]


def followed_by(first: Program, second: Program, arguments: Sequence[Var]) -> Program:
    """The equations of ``first``, then those of ``second`` on ``arguments``, and its outputs."""
    renamed: dict[Atom, Atom] = dict(zip(second.inputs, arguments, strict=True))

    def rename(atoms: Sequence[Atom]) -> tuple[Atom, ...]:
        return tuple(renamed.get(atom, atom) for atom in atoms)

    later = (replace(equation, operands=rename(equation.operands)) for equation in second.equations)
    return Program(first.inputs, (*first.equations, *later), rename(second.outputs))


def _depends_on(program: Program, inputs: Sequence[Var]) -> bool:
    """Whether an output may have a derivative by one of these inputs."""
    varied = [var in inputs and is_inexact(var.type) for var in program.inputs]
    return any(varied) and not varying_variables(program, varied).isdisjoint(program.outputs)


def _python_calls(program: Program) -> list[Equation]:
    """The equations that call Python, and whose results the outputs need."""
    return list(filter(has_side_effect, eliminate_dead_code(program, effects=()).equations))


def _for_second_run(program: Program, recorded: Sequence[Var]) -> Program:
    """``program`` without effects. Further inputs give the ``recorded`` results of those it had."""
    pure, count = eliminate_dead_code(program, effects=()), len(program.inputs)

    def run(inputs: Values) -> Values:
        given = dict(zip(recorded, inputs[count:], strict=True))

        def emit(equation: Equation, operands: Values) -> Values:
            if not has_side_effect(equation):
                return repeat(equation, operands)
            return _without_derivative(equation, operands, read(given, equation.results))

        return emit_outputs(pure, inputs[:count], emit)

    return eliminate_dead_code(stage(run, [x.type for x in (*program.inputs, *recorded)])[0])


def _without_derivative(equation: Equation, operands: Values, results: Values) -> Values:
    """The ``results`` of ``equation``, whose derivative by ``operands`` is refused if needed."""
    cause = name_of(equation) if equation.primitive is p.host_call else _LOOP
    sources = [x for x in operands if is_inexact(x.type)]

    def refused(result: Value) -> Value:
        def rule(tangents: Values) -> Values:
            return [unknown_tangent(*tangents, type=result.type, cause=cause)]

        program, _ = stage(rule, [x.type for x in sources])
        return override(result, *sources, rule=Rule(RuleKind.JVP, program, 1, len(sources)))

    return [refused(x) if sources and is_inexact(x.type) else x for x in results]
