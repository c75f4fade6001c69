"""Refuses the derivative of an integral or an ODE across a jump that the derivative would move.

Such a jump adds a term that differentiating the function misses. A kink adds none, so only a test
at run time can tell: it bisects between two points at which the function decides differently.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from numlift.errors import UnsupportedError
from numlift.ir import Equation, Program, Rewriter
from numlift.ir.value import Value
from numlift.ops import Failure, cast
from numlift.ops import primitives as p
from numlift.ops.primitives.shorthand import Values, branch, index, loop, serial_numbers, stage
from numlift.passes.autodiff.scalars import number
from numlift.passes.autodiff.singularities.analysis import REMAINDERS, SiteAnalysis, SiteKind
from numlift.passes.dependence import dependents
from numlift.passes.integration.problems import one_by_one
from numlift.passes.optimisation.dead_code import eliminate_dead_code
from numlift.passes.optimisation.simplify import simplify
from numlift.passes.structure import CONTROL, function_of, inline, repeat, with_state

_BISECTIONS = 52
_SMALLEST_JUMP = 1e-6  # Relative to the function's values at the two points.


def decisions_in(function: Program, varied: Sequence[bool], moving: int) -> Program | None:
    """A program that gives the function's result and a hash of its decisions, if it makes any.

    Only those count that depend both on a ``varied`` input and on the first ``moving`` inputs.
    """
    program = simplify(eliminate_dead_code(function, effects=()), expand=True)
    analysis = SiteAnalysis(program, varied, [True], 1, 0, lambda _: False)
    along = dependents(
        program,
        program.inputs[:moving],
        lambda equation, marked: () if marked.isdisjoint(equation.operands) else equation.results,
    )
    sites = {
        equation
        for equation, kind in analysis.sites.items()
        if kind is SiteKind.STEP and not along.isdisjoint(equation.operands)
    }

    def run(inputs: Values) -> Values:
        hasher = _DecisionHasher(sites, number(0))
        return [*hasher.inline(program, inputs), hasher.total]

    return stage(run, program.input_types)[0] if sites else None


@dataclass
class _DecisionHasher(Rewriter):
    """Copies a program, and folds the outcome of each of the ``sites`` into ``total``."""

    sites: set[Equation]
    total: Value

    def equation(self, equation: Equation, operands: Values) -> Values:
        if equation.primitive in CONTROL:
            results, (self.total,) = with_state(equation, operands, [self.total], self._nested)
            return results
        results = repeat(equation, operands)
        if equation in self.sites and equation.primitive is not p.sort:
            pair: Any = operands
            outcome = np.floor_divide(*pair) if function_of(equation) in REMAINDERS else results[0]
            weights = np.sqrt(serial_numbers(outcome.shape) + np.pi)
            self.total = self.total * np.euler_gamma + np.sum(cast(outcome.real, float) * weights)
        return results

    def _nested(self, program: Program, arguments: Values, state: Values) -> Values:
        inner = _DecisionHasher(self.sites, state[0])
        return [*inner.inline(program, arguments), inner.total]


@dataclass(frozen=True)
class JumpCheck:
    """The test for one solve. ``fixed`` are the inputs of ``decisions`` after those that move."""

    decisions: Program
    fixed: Values
    error: Failure

    def __call__(self, first: Values, second: Values, negligible: Value) -> None:
        """Fail if the function jumps by more than ``negligible`` on the line between two points."""
        hashing = eliminate_dead_code(replace(self.decisions, outputs=self.decisions.outputs[1:]))

        def between(program: Program, fraction: Value) -> Value:
            pairs = zip(first, second, strict=True)
            point = [a if a is b else a + fraction * (b - a) for a, b in pairs]
            return inline(program, [*point, *self.fixed])[0]

        start = inline(hashing, [*first, *self.fixed])[0]

        def bisect(_: Values, ends: Any) -> Any:
            middle = (ends[0] + ends[1]) / 2
            is_same = between(hashing, middle) == start
            return [np.where(is_same, middle, ends[0]), np.where(is_same, ends[1], middle)]

        def locate() -> Values:
            ends: Any = [number(0), number(1)]
            fractions: Any = np.stack([*ends, *loop([index(_BISECTIONS)], ends, bisect)])
            a, b, before, after = one_by_one(lambda x: between(self.decisions, x), fractions)
            bound = np.maximum(_SMALLEST_JUMP * (abs(a) + abs(b)), negligible)
            p.fail_if.bind(abs(after - before) > bound, error=self.error)
            return []

        branch(inline(hashing, [*second, *self.fixed])[0] != start, locate, list)


def moving_jump(noun: str, remedy: str) -> Failure:
    """The error for a jump in the function that ``noun`` names."""
    return Failure(
        UnsupportedError,
        f"numlift cannot differentiate across a jump in {noun}, or in a slope of it that a higher "
        f"derivative needs, if the place of that jump moves.\n  {remedy}.",
    )
