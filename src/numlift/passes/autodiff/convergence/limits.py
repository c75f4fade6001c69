"""Rewrites a loop that stops on a tolerance, so that it has the derivative of its limit.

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
from collections.abc import Mapping, Sequence

import numpy as np

from numlift.errors import UnsupportedError
from numlift.ir import Equation, Program
from numlift.ir.value import Value, call
from numlift.ops import primitives as p
from numlift.ops.primitives.control import FLAG
from numlift.ops.primitives.matrices import anywhere
from numlift.ops.primitives.shorthand import Values, index, loop, stage
from numlift.passes.autodiff.convergence.exits import Exit, passes
from numlift.passes.autodiff.convergence.forcing import ForcedBody
from numlift.passes.autodiff.convergence.probing import (
    Agree,
    OwnRun,
    Probe,
    Solver,
    generic_derivatives,
)
from numlift.passes.autodiff.convergence.refusals import UNSETTLED
from numlift.passes.autodiff.scalars import (
    choose,
    either,
    everywhere,
    flag,
    held,
    magnitude,
    relaxed,
)
from numlift.passes.autodiff.stateful import Substitute, Watcher
from numlift.passes.autodiff.tangents import is_inexact
from numlift.passes.overrides import Rule, RuleKind, override
from numlift.passes.structure import has_side_effect, inline, with_state

# Tangents converge about as far as residuals fall, so a fall by this factor needs no probe.
_FAR = 1e7


def emit_limit(
    solver: Solver,
    operands: Values,
    *,
    unmasked: Mapping[int, Value],
    upstream: tuple[Program, Values, list[bool]],
    order: int,
    emit: Substitute,
    emit_own: Substitute,
    agree: Agree,
    is_lazy: bool,
) -> Values:
    """Emit a solver whose needed results have the derivatives of their limits.

    ``unmasked`` has, by slot, the start of each carried mask had no tolerance been met.
    ``upstream`` is a program that gives the varying operands, its arguments, and which of those
    vary. ``emit`` stands in for the body's equations where they are differentiated, and ``order``
    is how often they will be. ``emit_own`` does so in the user's loop. If it ``is_lazy``, the
    further loops run only for a derivative.
    """
    own = _recorded(solver, operands, emit_own)
    floats = [j for j in solver.slots if is_inexact(own.results[j].type)]
    body, probe = ForcedBody(solver.loop, solver.exits, emit), None
    if not any(map(has_side_effect, body.program.equations)):
        with contextlib.suppress(UnsupportedError):
            probe = Probe(solver, body, order, agree)
    start, fixed = operands[: body.width], [*operands[body.width :], *body.closed_over]
    with relaxed():
        if probe is None:
            is_tight = any(x.is_tolerance and not x.is_loose for x in solver.exits.tests)
            is_refused = own.has_stopped & ~own.has_come_far & is_tight
            return linked(own.results, None, floats, is_refused, is_lazy)
        given = [held(unmasked.get(j, x)) for j, x in enumerate((*start, *fixed))]
        seeds = generic_derivatives(upstream[0], list(map(held, upstream[1])), upstream[2], order)
        is_forced, has_limit, length, is_refused = probe.run(given, seeds, own)
        for j, mask in unmasked.items():
            start[j] = choose(is_forced, mask, start[j])

    def again(counter: Values, state: Values) -> Values:
        outcomes = [has_limit & (counter[0] == length - 1) & each for each in own.passed]
        return inline(body.program, [*state, *fixed, is_forced, *outcomes])[: body.width]

    return linked(own.results, loop([length], start, again), floats, is_refused, is_lazy)


def _recorded(solver: Solver, operands: Values, emit: Substitute) -> OwnRun:
    """Emit the user's loop as it is, with counts of its iterations and notes of its tests."""
    tests, frozen = solver.exits.tests, solver.exits.frozen
    places = {test.comparison: place for place, test in enumerate(tests, 1)}
    some = everywhere if frozen else anywhere

    def run(body: Program, arguments: Values, notes: Values) -> Values:
        count, active, was_far, *earlier = notes

        def visit(seen: Equation, operands: Values, results: Values, notes: Values) -> Values:
            test = tests[places[seen] - 1]
            notes[places[seen]] |= passes(test, operands, results[0], count == 0)
            if test.is_tolerance:
                notes[0] |= some(_is_far(test, operands))
            return results

        # A mask test may be skipped once it has passed.
        passed = [
            x if test.is_mask else flag(False) for test, x in zip(tests, earlier, strict=True)
        ]
        watcher = Watcher([was_far, *passed], places, visit, emit)
        outputs = watcher.inline(body, arguments)
        with relaxed():
            changes = (anywhere(abs(held(outputs[j]) - held(arguments[j])) > 0) for j in frozen)
            active = choose(either(changes), count + 1, active) if frozen else count + 1
        return [*outputs, count + 1, active, *watcher.state]

    with relaxed():
        masks = ((operands[j], goes_on) for j, goes_on in solver.exits.masks.items())
        starts_masked = either(anywhere(~x if goes_on else x) for x, goes_on in masks)
    initial = [starts_masked if test.is_mask else flag(test.is_tolerance) for test in tests]
    notes = [index(0), index(0), flag(False), *initial]
    results, (count, active, was_far, *passed) = with_state(solver.loop, operands, notes, run)
    with relaxed():
        has_stopped = either(x for test, x in zip(tests, passed, strict=True) if test.is_tolerance)
        is_model = not solver.is_iteration or any(test.measures_state for test in tests)
        has_come_far = (active > 1) & (flag(True) if is_model and not frozen else was_far)
    return OwnRun(results, count, active, passed, has_stopped, has_come_far)


def _is_far(test: Exit, operands: Values) -> Value:
    """Which elements of a residual are finite, and ``_FAR`` from meeting their tolerance."""
    a, b = map(held, operands)
    if test.bound is None:
        return magnitude(a - b) > 1e-6 * magnitude(a)
    size, bound = map(magnitude, (a, b) if test.bound else (b, a))
    return (size >= _FAR * bound) & (size < np.inf)


def linked(
    results: Values, limits: Values | None, slots: Sequence[int], is_refused: Value, is_lazy: bool
) -> Values:
    """The ``results`` to the last bit, of which those in ``slots`` vary as ``limits`` do.

    With no ``limits`` they keep their own derivatives. Either way it emits the refusal.
    """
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

    rule = Rule(RuleKind.JVP, stage(checked, [x.type, FLAG])[0], outputs=1, arguments=1)
    return override.bind(x, other, is_refused, rule=rule)[0]
