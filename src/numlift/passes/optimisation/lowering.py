"""Replaces each primitive that has a lowering rule by its form for one engine."""

from __future__ import annotations

from numlift.ir import Equation, Primitive, Program, Rewriter
from numlift.ops.primitives.shorthand import Values
from numlift.passes.optimisation.fission import optimise
from numlift.passes.structure import inline


def lower(program: Program, engine: str) -> Program:
    """Replace each equation whose primitive has a ``lowering_rule`` by what that gives."""
    if not any(equation.primitive.lowering_rule for equation in program.walk()):
        return program
    return optimise(_ExtensionLowering(engine).rewrite(program))


class _ExtensionLowering(Rewriter):
    def __init__(self, engine: str, within: tuple[Primitive, ...] = ()) -> None:
        self._engine, self._within = engine, within

    def equation(self, equation: Equation, operands: Values) -> Values:
        primitive, rule = equation.primitive, equation.primitive.lowering_rule
        # A lowering that uses its own primitive leaves that case to the evaluation.
        if rule is None or (primitive in self._within and not equation.programs):
            return super().equation(equation, operands)
        if (found := rule(self._engine, operands, equation.params)) is None:
            return super().equation(equation, operands)
        return inline(
            _ExtensionLowering(self._engine, (*self._within, primitive)).rewrite(found), operands
        )
