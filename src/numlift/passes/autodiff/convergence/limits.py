"""The derivative of the limit of a loop that stops on a tolerance.

The values have converged when such a loop stops, but their tangents may not have: after a warm
start they have hardly begun. So the loop becomes three:

1. The user's own, which gives the values and counts its iterations.
2. A probe, which repeats it with the tolerances switched off and a generic tangent beside the
   state, and goes on until that tangent has converged. It gives a number of iterations.
3. A ``for`` loop of that length, whose derivatives stand in for those of the first.

If the values move on once the tolerances are off, the loop had not converged, and the third loop
is an exact copy of the first.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Container, Sequence

import numpy as np

from numlift.errors import UnsupportedError
from numlift.ir import Atom, Equation, Program
from numlift.ir.value import Value, call
from numlift.ops import primitives as p
from numlift.ops.primitives.control import FLAG
from numlift.ops.primitives.matrices import anywhere
from numlift.ops.primitives.shorthand import Values, index, loop, stage
from numlift.passes.autodiff.convergence.exits import Exit, Exits, passes
from numlift.passes.autodiff.convergence.forcing import ForcedBody
from numlift.passes.autodiff.convergence.probing import Probe, generic_direction
from numlift.passes.autodiff.convergence.rewriting import (
    UNSETTLED,
    Agree,
    Emit,
    either,
    flag,
    held,
    relaxed,
    watch,
)
from numlift.passes.autodiff.tangents import is_inexact
from numlift.passes.dependence import Marked
from numlift.passes.overrides import Form, Rule, override
from numlift.passes.structure import calls_host, inline, repeat, with_state


def emit_limit(
    equation: Equation,
    operands: Values,
    exits: Exits,
    *,
    upstream: tuple[Program, Values, list[bool]],
    varying: Marked,
    needed: Container[Atom],
    order: int,
    emit: Emit,
    agree: Agree,
    is_lazy: bool,
) -> Values:
    """Emit a ``while`` loop whose ``needed`` results have the derivatives of their limits.

    ``upstream`` is a program that gives the varying operands, its arguments, and which of those
    vary. ``emit`` stands in for the body's equations where they are differentiated, and ``order``
    is how often they will be. If it ``is_lazy``, the further loops run only for a derivative.
    """
    results, count, passed = _recorded(equation, operands, exits.tests)
    slots = [j for j, var in enumerate(equation.results) if var in needed]
    floats = [j for j in slots if is_inexact(results[j].type)]
    body, probe = ForcedBody(equation, exits, emit), None
    if not any(map(calls_host, body.program.equations)):
        varied = [var in varying for var in equation.params["body"].inputs]
        with contextlib.suppress(UnsupportedError):
            probe = Probe(equation, exits, body, varied, slots, order, agree)
    start, fixed = operands[: body.width], [*operands[body.width :], *body.closed_over]
    with relaxed():
        met = itertools.compress(passed, (test.is_tolerance for test in exits.tests))
        has_stopped = either(met)
        if probe is None:  # Nothing can be added, so only a warm start is refused.
            return linked(results, None, floats, has_stopped & (count <= 1), is_lazy)
        given, returned = list(map(held, (*start, *fixed))), list(map(held, results))
        seeds = generic_direction(upstream[0], list(map(held, upstream[1])), upstream[2], order)
        verdict = probe.run(given, seeds, returned, count, passed, has_stopped)
    has_limit, length, is_refused = verdict

    def again(trip: Values, state: Values) -> Values:
        outcomes = [(trip[0] == length - 1) & each for each in passed]
        return inline(body.program, [*state, *fixed, has_limit, *outcomes])[: body.width]

    return linked(results, loop([length], start, again), floats, is_refused, is_lazy)


def _recorded(
    equation: Equation, operands: Values, tests: Sequence[Exit]
) -> tuple[Values, Value, Values]:
    """Emit a loop as it is. Give its results, its length, and which tests passed at its end."""
    notes = [index(0), *(flag(test.is_tolerance) for test in tests)]
    places = {test.comparison: place for place, test in enumerate(tests)}

    def visit(watched: Equation, operands: Values, results: Values, passed: Values) -> Values:
        passed[places[watched]] = passes(tests[places[watched]], operands, results[0])
        return results

    def run(body: Program, arguments: Values, notes: Values) -> Values:
        unmet = [flag(False) for _ in tests]
        outputs, passed = watch(body, arguments, unmet, places, visit, repeat)
        return [*outputs, notes[0] + 1, *passed]

    results, (count, *passed) = with_state(equation, operands, notes, run)
    return results, count, passed


def linked(
    results: Values, limits: Values | None, slots: Sequence[int], is_refused: Value, is_lazy: bool
) -> Values:
    """The ``results`` to the last bit, of which those in ``slots`` vary as ``limits`` do."""
    results = list(results)
    for j in slots if limits else ():
        own, other = (call(np.isfinite, held(x[j])) for x in (results, limits or results))
        is_refused = is_refused | anywhere(own & ~other)
    if not is_lazy:
        p.fail_if.bind(is_refused, error=UNSETTLED)
    for j in slots:
        if is_lazy:
            results[j] = _overridden(results[j], (limits or results)[j], is_refused)
        elif limits is not None:
            results[j] = varying_as(results[j], limits[j])
    return results


def varying_as(x: Value, other: Value) -> Value:
    """``x`` to the last bit, with the derivatives of ``other``, which is finite where it is."""
    value = held(other)
    return p.select(call(np.isfinite, held(x)), held(x) - (value - other), other)


def _overridden(x: Value, other: Value, is_refused: Value) -> Value:
    """Like ``varying_as``, but ``other`` and the refusal are dead code without a derivative."""

    def checked(inputs: Values) -> Values:
        p.fail_if.bind(inputs[1], error=UNSETTLED)
        return inputs[:1]

    rule = Rule(Form.JVP, stage(checked, [x.type, FLAG])[0], outputs=1, arguments=1)
    return override.bind(x, other, is_refused, rule=rule)[0]
