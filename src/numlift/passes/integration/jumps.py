"""Finds where an integrand or a right-hand side switches, and refuses a jump that would move.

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
from numlift.ops.comparisons import EXTREMA
from numlift.ops.primitives.shorthand import Values, branch, index, loop, serial_numbers, stage
from numlift.passes.autodiff.scalars import number
from numlift.passes.autodiff.singularities.analysis import REMAINDERS, SiteAnalysis, SiteKind
from numlift.passes.dependence import dependents
from numlift.passes.integration.problems import joined, one_by_one
from numlift.passes.optimisation.dead_code import eliminate_dead_code
from numlift.passes.optimisation.simplify import simplify
from numlift.passes.structure import CONTROL, function_of, inline, repeat, with_state

_BISECTIONS = 52
_KINKS = EXTREMA | {np.absolute, np.fabs}
_SMALLEST_JUMP = 1e-6  # Relative to the function's values at the two points.


def decisions_in(
    function: Program, varied: Sequence[bool], moving: int, with_kinks: bool = False
) -> Program | None:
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
        if kind is SiteKind.STEP or (with_kinks and function_of(equation) in _KINKS)
        if not along.isdisjoint(equation.operands)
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
            outcome = _outcome(function_of(equation), operands, results[0])
            weights = np.sqrt(serial_numbers(outcome.shape) + np.pi)
            self.total = self.total * np.euler_gamma + np.sum(cast(outcome.real, float) * weights)
        return results

    def _nested(self, program: Program, arguments: Values, state: Values) -> Values:
        inner = _DecisionHasher(self.sites, state[0])
        return [*inner.inline(program, arguments), inner.total]


def _outcome(function: np.ufunc | None, operands: Any, result: Value) -> Any:
    """What stays constant as long as a site does not switch."""
    if function in _KINKS:
        return result == operands[0]
    return np.floor_divide(*operands) if function in REMAINDERS else result


@dataclass(frozen=True)
class Switches:
    """Finds where a function's ``decisions`` change. ``fixed`` are its inputs that do not move."""

    decisions: Program
    fixed: Values

    def locate(self, first: Values, second: Values) -> tuple[Any, Values]:
        """Whether any differs at two points, and if so a bracket, as fractions of the way."""
        hashing = eliminate_dead_code(replace(self.decisions, outputs=self.decisions.outputs[1:]))
        start, end = (inline(hashing, [*point, *self.fixed])[0] for point in (first, second))

        def bisect(_: Values, ends: Any) -> Any:
            middle = (ends[0] + ends[1]) / 2
            is_same = inline(hashing, [*_between(first, second, middle), *self.fixed])[0] == start
            return [np.where(is_same, middle, ends[0]), np.where(is_same, ends[1], middle)]

        differs = abs(end - start) > 0
        return differs, loop([differs * index(_BISECTIONS)], [number(0), number(1)], bisect)

    def refuse_jump(self, first: Values, second: Values, negligible: Any, error: Failure) -> None:
        """Fail if the function jumps by more than ``negligible`` on the line between two points."""
        differs, bracket = self.locate(first, second)

        def value(fraction: Value) -> Value:
            return inline(self.decisions, [*_between(first, second, fraction), *self.fixed])[0]

        def compare() -> Values:
            a, b, before, after = one_by_one(value, joined([0.0, 1.0, *bracket]))
            bound = np.maximum(_SMALLEST_JUMP * (abs(a) + abs(b)), negligible)
            return p.fail_if.bind(abs(after - before) > bound, error=error)

        branch(differs, compare, list)


def _between(first: Values, second: Values, fraction: Value) -> Values:
    return [a if a is b else a + fraction * (b - a) for a, b in zip(first, second, strict=True)]


def moving_jump(noun: str, remedy: str) -> Failure:
    """The error for a jump in the function that ``noun`` names."""
    return Failure(
        UnsupportedError,
        f"numlift cannot differentiate across a jump in {noun}, or in a slope of it that a higher "
        f"derivative needs, if the place of that jump moves.\n  {remedy}.",
    )
