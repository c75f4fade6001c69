"""Rewrites a conditional that skips a solver if the start already meets the tolerance.

The skipping branch returns the start, whose derivative is not the solution's. So it is made to
run the solver too, without effects, and takes its derivatives from there.
"""

from __future__ import annotations

from collections.abc import Container

import numpy as np

from numlift.ir import Atom, Equation, Program
from numlift.ops import primitives as p
from numlift.ops.primitives.shorthand import Values, branch, stage
from numlift.passes.autodiff.convergence.exits import tests_behind
from numlift.passes.autodiff.convergence.forcing import without_effects
from numlift.passes.autodiff.convergence.limits import linked
from numlift.passes.autodiff.convergence.probing import MOVED
from numlift.passes.autodiff.dataflow import REARRANGING, Dataflow
from numlift.passes.autodiff.scalars import choose, either, held, largest, relaxed
from numlift.passes.autodiff.stateful import Substitute
from numlift.passes.autodiff.tangents import is_inexact
from numlift.passes.structure import branches, emit_outputs, function_of, has_side_effect, inline


def skips_on(equation: Equation, flow: Dataflow, solvers: Container[Equation]) -> bool | None:
    """If a conditional skips one of the ``solvers`` on a tolerance, for which outcome it does."""
    if equation.primitive is not p.cond:
        return None
    for outcome, (idle, busy) in zip((True, False), _both_ways(equation), strict=True):
        is_idle = all(
            each.primitive in REARRANGING or not any(is_inexact(x.type) for x in each.results)
            for each in idle.equations
        )
        if is_idle and any(each in solvers for each in busy.walk()):
            tests = tests_behind(equation.operands[0], outcome, set(flow.made.values()), flow)
            makers = (flow.made[residual] for test in tests for residual in test.residuals)
            if any(function_of(made) in (np.add, np.subtract) for made in makers):
                return outcome
    return None


def _both_ways(equation: Equation) -> list[tuple[Program, ...]]:
    return [branches(equation), branches(equation)[::-1]]


def emit_shortcut(
    equation: Equation,
    operands: Values,
    outcome: bool,
    needed: Container[Atom],
    emit: Substitute,
    is_lazy: bool,
) -> Values:
    """Emit a conditional that skips a solver for that ``outcome``. See ``emit_limit``."""
    idle, busy = _both_ways(equation)[not outcome]
    solver, closed_over = stage(lambda inputs: emit_outputs(busy, inputs, emit), busy.input_types)
    quiet, arguments = without_effects(solver), [*operands[1:], *closed_over]
    slots = [j for j, x in enumerate(equation.results) if x in needed and is_inexact(x.type)]

    def skip() -> Values:
        results = inline(idle, operands[1:])
        limits = None if any(map(has_side_effect, quiet.equations)) else inline(quiet, arguments)
        with relaxed():
            sizes = {j: largest(held(results[j])) for j in slots}
            gaps = {j: largest(held((limits or results)[j]) - held(results[j])) for j in slots}
            is_broken = either((sizes[j] < np.inf) & ~(gaps[j] < np.inf) for j in slots)
            has_moved = either(gaps[j] > MOVED * (sizes[j] + 0.1) for j in slots)
        if limits is not None:
            limits = [choose(has_moved, *pair) for pair in zip(results, limits, strict=True)]
        return linked(results, limits, slots, is_broken | (limits is None), is_lazy)

    sides = [skip, lambda: inline(solver, arguments)]
    return branch(operands[0], sides[not outcome], sides[outcome])
