"""``InitialValueSolver``: the solves behind ``solve_ivp`` and ``odeint``, and their derivatives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from numlift import capture
from numlift.capture.context.guards import raise_if, specialise
from numlift.capture.context.scope import current_scope
from numlift.capture.signals import GuardFailed
from numlift.capture.tracer import from_size
from numlift.ir import user_line
from numlift.ir.value import Value
from numlift.ops import as_size
from numlift.ops.emit import elements
from numlift.ops.primitives.shorthand import Values, index, section, set_row
from numlift.passes.autodiff.scalars import held, number
from numlift.passes.integration import stepping
from numlift.passes.integration.events import OdeEvents
from numlift.passes.integration.flows import Flow, FlowControls
from numlift.passes.integration.problems import (
    advanced,
    at_once,
    beside_sample,
    one_by_one,
    quiet,
    seal,
    smoothly,
    stretched,
)
from numlift.passes.integration.stepping import OdeMethod, SolutionPath
from numlift.passes.structure import inline
from numlift.transforms.functions import tracers
from numlift.transforms.integration.capturing import (
    as_program,
    emit_solver,
    floats,
    is_in_sampler,
    is_strict,
)
from numlift.transforms.solvers import needed_orders, outside_try

# In slopes. Warmup tries parameters so extreme that an explicit method would take for ever.
_SAMPLER_BUDGET = 1e6


class StepOptions(NamedTuple):
    """How to choose steps. A ``first_step`` of 0 is chosen too, and no step crosses ``stops``."""

    rtol: Any
    atol: Any
    first_step: Any
    max_step: Any
    stops: Any


class InitialValueSolver:
    """Solves ``y' = function(t, y)``. Call ``sample`` or ``record``, and then ask for the rest.

    Its methods take and give tracers. A state is a row.
    """

    def __init__(
        self,
        function: Callable[[Any, Any], Any],
        span: Sequence[Any],
        y0: Any,
        methods: tuple[OdeMethod, ...],
        options: StepOptions,
    ) -> None:
        self._span, self._y0 = list(map(floats, span)), floats(y0)
        program, self._parameters = as_program(function, np.float64(0), self._y0)
        self._flow = Flow(program, methods)
        rtol, atol, self._first_step, max_step, stops = (held(floats(x)) for x in options)
        rtol, atol = (stretched(x, self._y0.shape) for x in (rtol, atol))
        start, budget = held(self._span[0]), number(_SAMPLER_BUDGET if is_in_sampler() else np.inf)
        self._controls = FlowControls(start, None, rtol, atol, max_step, stops, budget, None)
        self._direction = stepping.direction_of(*map(held, self._span))
        self._events: OdeEvents | None = None
        self._path: Any = None

    def watch(self, function: Callable[[Any, Any], Any], directions: Any, limits: Any) -> None:
        """Have ``record`` find events. The arguments are the fields of ``OdeEvents``."""
        program, fixed = as_program(function, np.float64(0), self._y0, extra_orders=1)
        program, rules = quiet(program), (floats(directions), floats(limits))
        self._events = OdeEvents(lambda t, y: inline(program, [t, y, *fixed])[0], *rules)
        self._smooth_events = OdeEvents(lambda t, y: smoothly(program, [t, y, *fixed]), *rules)

    def sample(self, times: Any) -> None:
        """Solve, and keep only the states at ``times``."""

        def solve() -> Values:
            system = self._flow.system(self._controls, self._parameters)
            end, rows = stepping.sampled(
                system, self._span, self._y0, self._first_step, floats(times)
            )
            return [end.t, end.status, end.work, rows]

        self._end, self._status, self._work, self._rows = emit_solver(solve)

    def record(self) -> None:
        """Solve, and keep every step. That takes two passes, of which the first counts them."""
        problem, events = (self._span, self._y0, self._first_step), self._events

        def count() -> Values:
            flow = replace(self._flow, function=quiet(self._flow.function))
            watching = (events.observe, events.initial(self._span[0], self._y0)) if events else ()
            system = flow.system(self._controls, self._parameters)
            end, count = stepping.counted(system, *problem, *watching)
            return [end.t, end.status, end.work, count]

        def record() -> SolutionPath:
            return stepping.recorded(
                self._flow.system(self._controls, self._parameters), *problem, room
            )

        self._end, self._status, self._work, self._count = emit_solver(count)
        room = stepping.room_for(self._count)
        self._path = path = SolutionPath(*emit_solver(record))
        if events:
            self._roots, self._end, self._last_event = emit_solver(lambda: events.located(path))

    def outcome(self) -> list[Any]:
        """The status, as in ``Progress``, and counts of slopes, Jacobians and factorisations."""
        return tracers([Value(x.atom, weak=True) for x in (self._status, *self._work)])

    def states(self, times: Any, are_ordered: bool = True) -> Any:
        """The states at ``times``, which after ``sample`` must be those that it was given."""
        times = floats(times)
        fixed, path = held(times), self._path
        rows = self._rows if path is None else seal(lambda: [one_by_one(path, fixed)])[0]
        if needed_orders() and are_ordered:
            rows = self._differentiable(fixed, rows)
        elif needed_orders():
            order: Any = np.argsort(self._direction * fixed)
            rows = self._differentiable(fixed[order], rows[order])[np.argsort(order)]
        if needed_orders() and elements(times) is None:
            (rows,) = at_once(lambda *xs: [self._advanced(*xs)], fixed, rows, times - fixed)
        return capture.from_value(rows)

    def reached(self, times: Any, may_halt: bool) -> Any:
        """How many of the ordered ``times`` the solve has reached, or None for all of them.

        If only a failure can cut it short, a batch element or a sampler keeps them all, and any
        other program assumes success behind a guard.
        """
        scope, has_failed = current_scope(), self._status < 0
        if not may_halt:
            if scope.is_batched or is_in_sampler():
                return None
            if scope.eager and scope.session.evaluator.has(has_failed.atom):
                if not specialise(has_failed, "the length of a solution"):
                    return None
            elif scope.guards:
                raise_if(has_failed, GuardFailed, user_line())
                scope.session.guarded = True
                return None
        count = np.sum(self._direction * held(floats(times)) <= self._direction * self._end)
        return from_size(as_size(count, upper=floats(times).shape[0]))

    def steps(self) -> list[Any]:
        """The times and states between the steps. Only the first and last times can vary."""
        path = self._path
        times, rows = path.times, path.states
        last = times.shape[0] - 1
        if self._events:
            (final,) = emit_solver(lambda: [np.where(self._status == 1, path(self._end), rows[-1])])
            times, rows = set_row(times, last, self._end), set_row(rows, last, final)
        if needed_orders():
            rows = self._differentiable(times, rows)
            shift = np.where(self._status == 0, self._span[1] - held(self._span[1]), 0.0)
            if self._events:
                to_event = self._shift(self._last_event, self._end, rows[-1])
                shift = np.where(self._status == 1, to_event, shift)
            rows = set_row(rows, last, self._advanced(self._end, rows[-1], shift))
            rows = set_row(rows, 0, self._y0)
            times = set_row(set_row(times, last, self._end + shift), 0, self._span[0])
        fails_at_once = (self._count == 0) & (self._status < 0)
        length = as_size(index(last + 1) - fails_at_once, 1, last + 1)
        return tracers([section(x, 0, 0, length) for x in (times, rows)])

    def path(self) -> list[Any]:
        """The fields of the ``SolutionPath``, and then the time at which the solve ended."""
        return tracers([*self._path, self._end])

    def occurrences(self, event: int) -> list[Any]:
        """The times and the states at which one of the events has occurred."""
        path = self._path
        times = self._roots[:, event][~np.isnan(self._roots[:, event])]
        (rows,) = emit_solver(lambda: [one_by_one(path, times)])
        if needed_orders():
            rows, which = self._differentiable(times, rows), index(event)
            shifts = one_by_one(lambda t, y: self._shift(which, t, y), times, rows)
            rows = one_by_one(self._advanced, times, rows, shifts)
            times = times + shifts
        return tracers([times, rows])

    def _slope(self, t: Value, y: Value) -> Value:
        return smoothly(self._flow.function, [t, y, *self._parameters])

    def _advanced(self, t: Value, y: Value, by: Any) -> Value:
        return advanced(self._slope, needed_orders(), t, y, by)

    def _shift(self, event: Value, t: Value, y: Value) -> Value:
        return self._smooth_events.shift(self._slope, needed_orders(), event, t, y)

    def _differentiable(self, times: Any, rows: Any) -> Any:
        """``rows``, the states at the fixed and ordered ``times``, as a function of all else."""
        (start, _), y0, has_failed = self._span, self._y0, self._status < 0
        if elements(start) is None:
            y0 = self._advanced(start, y0, held(start) - start)
        is_missed = has_failed & (self._direction * times > self._direction * self._end)
        controls = self._controls._replace(
            times=np.where(is_missed, self._end, times),
            is_strict=~has_failed & is_strict(),
        )
        rows = self._flow.marked(rows, [*controls, y0, *self._parameters])
        final = np.concatenate([y0[None], rows])[-1]
        sample = [controls.span[1], final, *self._parameters]
        with outside_try():  # The solve has already made these checks.
            return beside_sample(rows, self._flow.function, sample)
