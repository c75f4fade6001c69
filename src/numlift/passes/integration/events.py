"""Events of an ODE: the zeros of some functions along its path, and their derivatives."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from numlift.ir import Size
from numlift.ir.value import Value
from numlift.ops.primitives.matrices import anywhere
from numlift.ops.primitives.shorthand import (
    Values,
    branch,
    index,
    loop,
    row,
    serial_numbers,
    set_row,
    stage,
)
from numlift.passes.autodiff import forward
from numlift.passes.autodiff.scalars import choose, finite_or_zero, held, number
from numlift.passes.integration.problems import (
    advanced,
    joined,
    one_by_one,
    stretched,
    strongly,
    summed,
)
from numlift.passes.integration.stepping import Observer, OdeStep, direction_of
from numlift.passes.optimisation.dead_code import eliminate_dead_code
from numlift.passes.structure import inline

_BISECTIONS = 60
Function = Callable[[Value, Value], Value]


class Occurrences(NamedTuple):
    """The start of the state of a ``recorder``. The times and the states of each event follow."""

    values: Any
    counts: Any
    end: Any  # This and the rest are of the event that has ended the solve, if one has.
    state: Any
    event: Any


@dataclass(frozen=True)
class OdeEvents:
    """``values(t, y)`` has an element for each event, which occurs where that passes through 0.

    An event counts only in the sense of its direction, and ends the solve at its limit.
    """

    values: Function
    directions: Any
    limits: Any

    def _are_active(self, before: Any, after: Any) -> Any:
        rises, falls = (before <= 0) & (after >= 0), (before >= 0) & (after <= 0)
        return (rises & (self.directions >= 0)) | (falls & (self.directions <= 0))

    def counter(self, span: Sequence[Any], y: Value) -> Observer:
        """Its state is the values and the counts. It halts in the step that reaches a limit."""

        def observe(step: OdeStep, state: Values) -> Any:
            values = self.values(step.t_next, step.y_next)
            counts = state[1] + self._are_active(state[0], values)
            return [np.any(counts >= self.limits), values, counts]

        values = self.values(span[0], y)
        return Observer([values, np.where((span[0] == span[1]) & (values == 0), 1, 0)], observe)

    def recorder(self, span: Sequence[Any], y: Value, rooms: Sequence[Size]) -> Observer:
        """Like ``counter``, but it finds the ``Occurrences``, for which each event has a room."""
        counter, direction, own = (
            self.counter(span, y),
            direction_of(*span),
            len(Occurrences._fields),
        )

        def observe(step: OdeStep, state: Values) -> Any:
            old, (halts, values, counts) = Occurrences(*state[:own]), counter.observe(step, state)
            active, places = counts != old.counts, serial_numbers(counts.shape)

            def record() -> Any:
                roots = one_by_one(functools.partial(self._root, step), places, active, old.values)
                ends = np.where(counts >= self.limits, direction * roots, np.inf)
                first, event = np.min(ends), np.argmin(ends)
                is_tied = (direction * roots == first) & (places <= event)
                occurs, kept = active & ((direction * roots < first) | is_tied), []
                for place, rows in enumerate(state[own:]):
                    k = place // 2
                    new = step(roots[k]) if place % 2 else roots[k]
                    new = choose(occurs[k], new, row(rows, old.counts[k]))
                    kept.append(set_row(rows, old.counts[k], new))
                end = direction * first
                return [old.counts + occurs, end, step(end), event, *kept]

            return [halts, values, *branch(anywhere(active), record, lambda: state[1:])]

        blanks = [stretched(x, (room, *x.shape)) for room in rooms for x in (span[0], y)]
        return Observer([*counter.initial, span[0], y, index(0), *blanks], observe)

    def _root(self, step: OdeStep, event: Value, is_active: Any, before: Any) -> Any:
        """The time of an event that ``is_active`` in a step, from its value ``before`` that."""

        def bisect(_: Values, ends: Any) -> Any:
            middle = (ends[0] + ends[1]) / 2
            is_before = row(self.values(middle, step(middle)), event) * np.sign(before) > 0
            return [np.where(is_before, middle, ends[0]), np.where(is_before, ends[1], middle)]

        ends = loop([is_active * index(_BISECTIONS)], [step.t, step.t_next], bisect)
        return np.where(before == 0, step.t, ends[1])

    def shift(
        self, slope: Function, orders: int, which: Value, t: Value, y: Value, duration: Any
    ) -> Value:
        """The change, of value 0, that keeps the fixed time ``t`` on the event as all else moves.

        Each iteration of the chord method gets one more order of its derivatives right. They are
        NaN unless the event's function crosses zero with a slope, on the scale of ``duration``.
        """

        def value(t: Value, y: Value) -> Value:
            return row(self.values(t, y), which)

        program, fixed = stage(lambda xs: [value(*xs)], [t.type, y.type])
        linearised = forward.jvp(program, [True, True, *(False for _ in fixed)])
        level, rate = map(held, inline(linearised, [t, y, *fixed, number(1), slope(t, y)]))
        shift = number(0)
        for order in range(orders):
            residual = value(t + shift, advanced(slope, orders, t, y, shift) if order else y)
            shift = shift - strongly(residual - held(residual), 1 / rate)
        read = {atom for x in eliminate_dead_code(program).equations for atom in x.operands}
        pairs = zip([y, *fixed], program.inputs[1:], strict=True)
        sources = [x.real for x, var in pairs if var in read and x.dtype.kind in "fc"]
        moving = joined([number(0), *sources])
        motion = summed(finite_or_zero(moving - held(moving)))
        is_regular = abs(level) < 1e-6 * abs(rate) * (duration + abs(t))
        return shift + strongly(motion, choose(is_regular, number(0), number(np.nan)))
