"""The body of a ``while`` loop, rewritten so that it can run on after the loop has ended.

To *force* a test is to replace its result by a given boolean. The rewritten body also reports its
residuals, and has no effects, since the user's own loop has had them.
"""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from numlift.ir import Equation, Program, Symbol, Var
from numlift.ir.program import nested_in
from numlift.ir.value import Value, call, filled
from numlift.ops import primitives as p
from numlift.ops.primitives.collective import across
from numlift.ops.primitives.control import FLAG, INDEX
from numlift.ops.primitives.matrices import anywhere
from numlift.ops.primitives.memory import WRITES
from numlift.ops.primitives.shorthand import Values, index, spread, stage, total
from numlift.passes.autodiff.checks import with_failure_flag, without_checks
from numlift.passes.autodiff.convergence.exits import Exit, Exits
from numlift.passes.autodiff.convergence.refusals import STAIRCASE, UNSETTLED
from numlift.passes.autodiff.dataflow import walk_into
from numlift.passes.autodiff.directions import generic
from numlift.passes.autodiff.scalars import (
    choose,
    either,
    finite_or_zero,
    flag,
    held,
    largest,
    magnitude,
    number,
    rounding_of,
    split,
)
from numlift.passes.autodiff.stateful import Substitute, Watcher
from numlift.passes.autodiff.tangents import is_inexact
from numlift.passes.dependence import downstream
from numlift.passes.optimisation.dead_code import eliminate_dead_code
from numlift.passes.structure import emit_outputs, inline, restaged, with_state

# Enough iterations of an inner loop to halve any number to zero, and more than any should need.
_HALVINGS, _MOST_INNER_ITERATIONS = 2200, 1_000_000
NEAR = 1e3
"""A residual within this multiple of its tolerance is still converging, if not monotonically."""


class Report(NamedTuple):
    """The outputs of one forced iteration."""

    state: Values
    is_out_of_range: Value  # It has read past the end of an array.
    excesses: Values  # For each tolerance, the residual as a multiple of it, or -1 if not tested.
    bounds: Values  # For each tolerance, its size if only a run shows that, or else 0.
    projections: Values  # For each residual, a generic linear function of it.


class ForcedBody:
    """One iteration of a ``while`` loop, without effects. ``emit`` stands in for its equations.

    ``program`` takes the body's inputs, the enclosing values ``closed_over``, whether to force the
    tests, and whether each is then to pass. Its outputs are those of a ``Report``.
    """

    def __init__(self, loop: Equation, exits: Exits, emit: Substitute) -> None:
        self._body: Program = loop.params["body"]
        self._exits, self._emit, self.width = exits, emit, len(loop.results)
        self.tolerances = [test for test in exits.tests if test.is_tolerance]
        # Each residual with its test. None is the difference of the test's two sides.
        self.residuals = [(test, x) for test in self.tolerances for x in test.residuals or [None]]
        definitions = (eq for eq in self._body.equations if eq.defines is not None)
        self._counter = next((x for x in definitions if x.operands[0] in self._body.inputs), None)
        self._reads_by_count = self._selects_by_count()
        flags = [FLAG] * (1 + len(exits.tests))
        step, self.closed_over = stage(self._run, [*self._body.input_types, *flags])
        own, rest = step.inputs[: len(self._body.inputs)], step.inputs[len(self._body.inputs) :]
        step = replace(step, inputs=(*own, *rest[len(flags) :], *rest[: len(flags)]))
        self.program = without_effects(self._uncapped(step))

    def report(self, outputs: Values) -> Report:
        count = len(self.tolerances)
        state, flags, *rest = split(outputs, [self.width, 1, count, count, len(self.residuals)])
        return Report(state, flags[0], *rest)

    def may_run(self, state: Values) -> Value:
        """Whether the counter is below the loop's cap, if the body relies on that."""
        symbol = self._counter.defines if self._counter and self._reads_by_count else None
        if self._counter is None or symbol is None or symbol.upper is None:
            return flag(True)
        return state[self._body.inputs.index(self._counter.operands[0])] <= index(symbol.upper)

    def _selects_by_count(self) -> bool:
        """Whether the body selects data by a carried integer, so that it can run out of them."""
        counters = [var for var in self._body.inputs[: self.width] if var.type == INDEX]
        reached = downstream(self._body, counters)
        symbol = self._counter and self._counter.defines
        for equation in filter(reached.__contains__, self._body.equations):
            for each in (equation, *nested_in(equation)):
                indices = each.operands[1:] if each.primitive in (p.window, p.gather) else ()
                own = [x for x in indices if x in reached or each is not equation]
                is_sized = any(symbol in var.type.free_symbols for var in each.results)
                if is_sized or any(isinstance(x, Var) for x in own):
                    return True
        return False

    def _run(self, inputs: Values) -> Values:
        tests, count = self._exits.tests, len(self.tolerances)
        arguments = inputs[: len(self._body.inputs)]
        is_forced, *outcomes = inputs[len(arguments) :]
        for slot, goes_on in self._exits.masks.items():
            if not arguments[slot].shape:  # An array may also mask data, so only its start changes.
                arguments[slot] = choose(is_forced, flag(goes_on), arguments[slot])

        def visit(seen: Equation, operands: Values, results: Values, notes: Values) -> Values:
            if _checks_index(seen):
                notes[0] = notes[0] | anywhere(operands[0])
            for place, (test, var) in enumerate(self.residuals, 1 + 2 * count):
                if var in seen.results:
                    notes[place] = notes[place] + _projection(results[seen.results.index(var)])
                elif var is None and seen is test.comparison:
                    notes[place] = notes[place] + _projection(operands[0] - operands[1])
            for place, test in enumerate(self.tolerances, 1):
                if seen is test.comparison:
                    notes[place] = call(np.maximum, notes[place], _excess(test, operands))
                    if test.is_unknown and test.bound is not None:
                        notes[place + count] = largest(held(operands[test.bound]))
            for test, outcome in zip(tests, outcomes, strict=True):
                if seen is test.comparison:
                    forced = spread(outcome if test.stops_on else ~outcome, results[0].shape)
                    return [choose(is_forced, forced, results[0])]
            return results

        residuals = {var for _, var in self.residuals}
        watched = {test.comparison for test in tests}
        watched |= {eq for eq in self._body.walk() if not residuals.isdisjoint(eq.results)}
        if self._reads_by_count:
            watched.update(filter(_checks_index, walk_into(self._body, [p.cond])))
        notes = [flag(False), *[number(-1)] * count, *[number(0)] * (count + len(self.residuals))]
        watcher = Watcher(notes, watched, visit, self._emit)
        return [*watcher.inline(self._body, arguments), *watcher.state]

    def _uncapped(self, step: Program) -> Program:
        """``step``, without the promise that its counter stays below the loop's cap."""
        old = self._counter.defines if self._counter else None
        definition = next((eq for eq in step.equations if old and eq.defines is old), None)
        if old is None or definition is None or self._reads_by_count:
            return step
        new, place = Symbol(old.name), step.inputs.index(definition.operands[0])
        rest = tuple(equation for equation in step.equations if equation is not definition)
        step = replace(step, equations=rest).with_sizes({old: new.size})
        definition = replace(definition, operands=(step.inputs[place],), params={"defines": new})
        return replace(step, equations=(definition, *step.equations))


def _excess(test: Exit, operands: Values) -> Value:
    """The largest finite residual as a multiple of its tolerance, but for rounding."""
    noise = max(1e-9, 100 * rounding_of([operands[0].type]))
    a, b = map(held, operands)
    if test.bound is None:
        ratio = magnitude(a - b) / (max(noise, 1e-5) / NEAR * (magnitude(a) + 1))
    else:
        size, bound = (a, b) if test.bound else (b, a)
        ratio = magnitude(size) / (magnitude(bound) + noise / NEAR)
    return largest(finite_or_zero(ratio))


def _projection(x: Value) -> Value:
    terms = x * generic(x.type, 0)
    terms = p.real(terms) + p.imag(terms) if x.dtype.kind == "c" else terms
    return total(p.convert(terms, dtype=np.dtype(np.float64)), range(x.ndim))


def _checks_index(equation: Equation) -> bool:
    error = equation.params.get("error") if equation.primitive is p.fail_if else None
    return getattr(error, "kind", getattr(error, "func", None)) is IndexError


def without_effects(step: Program) -> Program:
    """Without the output, the writes and the errors that the user's own loop has already had.

    Checks stay if run-time sizes may rely on them, and so do the refusals of inner loops.
    """
    is_sized = any(
        var.type.free_symbols - step.free_symbols for eq in step.walk() for var in eq.results
    )

    def is_dropped(error: object) -> bool:
        return not _is_refusal(error) and (isinstance(error, functools.partial) or not is_sized)

    if any(equation.primitive in WRITES for equation in step.walk()):
        step = restaged(step, lambda eq, operands: operands[:1] if eq.primitive in WRITES else None)
    return eliminate_dead_code(without_checks(step, is_dropped), effects=[p.fail_if])


def _is_refusal(error: object) -> bool:
    return error is UNSETTLED or error is STAIRCASE


def bounded(step: Program) -> Program:
    """``step`` without refusals, and so that its inner loops end. It gives NaN if one hangs.

    A line search that demands progress never finds any at the solution.
    """
    step = without_checks(step, _is_refusal)
    primitives = {equation.primitive for equation in step.walk()}
    if p.while_loop not in primitives or across in primitives:  # A collective needs all in step.
        return step

    def iteration(body: Program, arguments: Values, count: Values) -> Values:
        outputs = emit_outputs(body, arguments, capped)
        pairs = zip(arguments, outputs, strict=False)
        changes = (anywhere(abs(held(a) - held(b)) > 0) for a, b in pairs if is_inexact(a.type))
        limit = choose(either(changes), index(_MOST_INNER_ITERATIONS), index(_HALVINGS))
        p.fail_if.bind(count[0] >= limit, error=UNSETTLED)
        return [*outputs, count[0] + 1]

    def capped(equation: Equation, operands: Values) -> Values | None:
        if equation.primitive is not p.while_loop:
            return None
        return with_state(equation, operands, [index(0)], iteration)[0]

    def nan_if_stuck(inputs: Values) -> Values:
        *outputs, is_stuck = inline(flagged, inputs)
        return [
            choose(is_stuck, filled(x.shape, np.nan, x.dtype), x) if is_inexact(x.type) else x
            for x in outputs
        ]

    flagged = with_failure_flag(restaged(step, capped))
    return stage(nan_if_stuck, step.input_types)[0]
