"""Replacing the primitives of extensions by what they mean to one engine."""

from __future__ import annotations

from dataclasses import replace

from numlift.ir import Equation, Primitive, Program
from numlift.ops.primitives.shorthand import Values
from numlift.passes.optimisation.fission import optimise
from numlift.passes.structure import (
    CONTROL,
    inline,
    repeat,
    restaged,
)


def lower(program: Program, engine: str) -> Program:
    """Replace each equation whose primitive has a ``lowering_rule`` by what that gives."""
    if not any(equation.primitive.lowering_rule for equation in program.walk()):
        return program
    return optimise(_lowered(program, engine, ()))


def _lowered(program: Program, engine: str, within: tuple[Primitive, ...]) -> Program:
    def emit(equation: Equation, operands: Values) -> Values:
        primitive, params = equation.primitive, equation.params
        if primitive in CONTROL:
            nested = {name: _lowered(each, engine, within) for name, each in params.items()}
            return repeat(replace(equation, params=nested), operands)
        lowering = primitive.lowering_rule
        # A lowering that uses its own primitive leaves that case to the evaluation.
        if lowering is None or (primitive in within and not equation.programs):
            return repeat(equation, operands)
        if (found := lowering(engine, operands, params)) is None:
            return repeat(equation, operands)
        return inline(_lowered(found, engine, (*within, primitive)), operands)

    return restaged(program, emit)
