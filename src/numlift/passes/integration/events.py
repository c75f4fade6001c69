"""Events of an ODE: the zeros of some functions along its path, and their derivatives."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from numlift.ir.value import Value, filled
from numlift.ops.primitives.shorthand import (
    Values,
    branch,
    index,
    loop,
    row,
    serial_numbers,
    stage,
)
from numlift.passes.autodiff import forward
from numlift.passes.autodiff.scalars import held, number
from numlift.passes.integration.problems import advanced, one_by_one, strongly
from numlift.passes.integration.stepping import OdeStep, SolutionPath, direction_of
from numlift.passes.structure import inline

_BISECTIONS = 60
Function = Callable[[Value, Value], Value]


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

    def initial(self, t: Value, y: Value) -> Values:
        """The state with which ``observe`` begins."""
        return [self.values(t, y), filled(self.limits.shape, 0, np.int64)]

    def observe(self, step: OdeStep, state: Values) -> Any:
        """An observer that halts in the step in which an event reaches its limit."""
        values = self.values(step.t_next, step.y_next)
        counts = state[1] + self._are_active(state[0], values)
        return [np.any(counts >= self.limits), values, counts]

    def located(self, path: SolutionPath) -> Values:
        """Each event's time in each step or NaN, the solve's end, and the event that made it."""
        values = one_by_one(self.values, path.times, path.states)
        active, width = self._are_active(values[:-1], values[1:]), self.limits.shape[0]

        def root(place: Value, is_active: Value, start: Any) -> Value:
            def bisect(_: Values, ends: Any) -> Any:
                middle = (ends[0] + ends[1]) / 2
                is_before = row(self.values(middle, step(middle)), place % width) * start > 0
                return [np.where(is_before, middle, ends[0]), np.where(is_before, ends[1], middle)]

            def search() -> Any:
                ends = loop([index(_BISECTIONS)], [step.t, step.t_next], bisect)
                return [np.where(start == 0, step.t, ends[1])]

            step = path.step(place // width)
            return branch(is_active, search, lambda: [number(np.nan)])[0]

        places, starts = serial_numbers(active.shape), np.sign(values[:-1])
        roots = one_by_one(root, places.ravel(), active.ravel(), starts.ravel()).reshape(
            active.shape
        )
        direction = direction_of(path.times[0], path.times[-1])
        ends = np.where(np.sum(active, axis=0) >= self.limits, direction * roots[-1], np.inf)
        end: Any = np.minimum(np.min(ends), direction * path.times[-1])
        is_late = direction * roots > end
        is_late |= (direction * roots == np.min(ends)) & (np.arange(width) > np.argmin(ends))
        return [np.where(is_late, np.nan, roots), direction * end, np.argmin(ends)]  # type: ignore[list-item]

    def shift(self, slope: Function, orders: int, which: Value, t: Value, y: Value) -> Value:
        """The change, of value 0, that keeps the fixed time ``t`` on the event as all else moves.

        Each iteration of the chord method gets one more order of its derivatives right.
        """

        def value(t: Value, y: Value) -> Value:
            return row(self.values(t, y), which)

        program, fixed = stage(lambda xs: [value(*xs)], [t.type, y.type])
        linearised = forward.jvp(program, [True, True, *(False for _ in fixed)])
        _, rate = map(held, inline(linearised, [t, y, *fixed, number(1), slope(t, y)]))
        shift = number(0)
        for order in range(orders):
            residual = value(t + shift, advanced(slope, orders, t, y, shift) if order else y)
            shift = shift - strongly(residual - held(residual), 1 / rate)
        return shift
