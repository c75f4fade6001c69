"""``InitialValueSolver``: the solves behind ``solve_ivp`` and ``odeint``, and their derivatives."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from numlift import capture
from numlift.capture.context.guards import raise_if, specialise
from numlift.capture.context.scope import current_scope
from numlift.capture.signals import GuardFailed
from numlift.capture.tracer import from_size
from numlift.ir import Size, user_line
from numlift.ir.context import is_tolerant
from numlift.ir.sizes import proves_at_least
from numlift.ir.value import Value
from numlift.ops import as_size, as_value
from numlift.ops.emit import elements
from numlift.ops.primitives.shorthand import Values, index, row, section, set_row
from numlift.passes.autodiff.failed_solves import checked_later
from numlift.passes.autodiff.scalars import held, number, split
from numlift.passes.integration import stepping
from numlift.passes.integration.events import Occurrences, OdeEvents
from numlift.passes.integration.flows import Flow, FlowControls
from numlift.passes.integration.jacobian_layouts import JacobianLayout
from numlift.passes.integration.problems import (
    advanced,
    at_once,
    beside_sample,
    one_by_one,
    quiet,
    seal,
    smoothly,
    stretched,
    taken,
)
from numlift.passes.integration.stepping import IDLE, OdeMethod, OdeSystem, SolutionPath
from numlift.passes.structure import inline
from numlift.transforms.functions import tracers
from numlift.transforms.integration.capturing import (
    as_program,
    emit_solver,
    floats,
)
from numlift.transforms.solvers import needed_orders, outside_try

# In slopes. Warmup tries parameters so extreme that an explicit method would take for ever.
_SAMPLER_BUDGET = 1e6
EXCESS_WORK = -2
"""The status of a solve that has reached its limit of steps."""
_UNSOLVED = (
    "the solve of an ODE or of its derivative fails, as at an infinite slope in the right-hand "
    "side, or an event's function does not cross zero with a slope"
)


class StepOptions(NamedTuple):
    """How to choose steps. A ``first_step`` of 0 is chosen too, and no step crosses ``stops``."""

    rtol: Any
    atol: Any
    first_step: Any
    max_step: Any
    stops: Any


class InitialValueSolver:
    """Solves ``y' = function(t, y)``. Call ``solve`` or ``adopt``, and then ask for the rest.

    Its methods take and give tracers. A state is a row.
    """

    def __init__(
        self,
        function: Callable[[Any, Any], Any],
        span: Sequence[Any],
        y0: Any,
        methods: tuple[OdeMethod, ...],
        options: StepOptions,
        layout: JacobianLayout,
    ) -> None:
        self._span, self._y0 = list(map(floats, span)), floats(y0)
        program, self._parameters = as_program(function, np.float64(0), self._y0)
        self._flow = Flow(program, methods, layout)
        rtol, atol, self._first_step, max_step, stops = (held(floats(x)) for x in options)
        rtol, atol = (stretched(x, self._y0.shape) for x in (rtol, atol))
        start, budget = (
            held(self._span[0]),
            number(_SAMPLER_BUDGET if is_tolerant() else np.inf),
        )
        self._controls = FlowControls(start, None, None, rtol, atol, max_step, stops, budget)
        self._direction = stepping.direction_of(*map(held, self._span))
        self._events: OdeEvents | None = None
        self._end: Any = None
        self._status: Any = None
        self._path: Any = None
        self._jacobian: Callable[[Value, Value], Value] | None = None

    def use_jacobian(self, function: Callable[[Any, Any], Any]) -> None:
        """Take the Jacobian from ``function(t, y)``, in its layout."""
        program, fixed = as_program(function, np.float64(0), self._y0)
        program = quiet(program)
        self._jacobian = lambda t, y: inline(program, [t, y, *fixed])[0]

    def watch(self, function: Callable[[Any, Any], Any], directions: Any, limits: Any) -> None:
        """Have ``solve`` find events. The arguments are the fields of ``OdeEvents``."""
        program, fixed = as_program(function, np.float64(0), self._y0, extra_orders=1)
        program, rules = quiet(program), (floats(directions), floats(limits))
        self._events = OdeEvents(lambda t, y: inline(program, [t, y, *fixed])[0], *rules)
        self._smooth_events = OdeEvents(lambda t, y: smoothly(program, [t, y, *fixed]), *rules)

    def solve(self, times: Any, keeps_steps: bool, limit: Any = None) -> None:
        """Find the events and the states at ``times``, if there are any, and maybe keep every step.

        ``stepping.sampler`` has the ``limit``. A first pass counts whatever needs room.
        """
        span, y0, events = self._span, self._y0, self._events
        problem, system = (span, y0, self._first_step), self._system(self._flow)
        times, limit = (None if x is None else floats(x) for x in (times, limit))

        def count() -> Values:
            silent = self._system(replace(self._flow, function=quiet(self._flow.function)))
            observers = [stepping.counter(), *([events.counter(span, y0)] if events else ())]
            return [state[-1] for state in stepping.march(silent, *problem, *observers)[1]]

        counts: Any = emit_solver(count) if keeps_steps or events else None
        room = stepping.room_for(counts[0]) if keeps_steps else None
        rooms = self._rooms(counts[1]) if events else []
        lengths: list[int] = []

        def run() -> Values:
            observers = [
                IDLE if times is None else stepping.sampler(span, y0, times, limit),
                IDLE if room is None else stepping.recorder(system, span[0], y0, room),
                events.recorder(span, y0, rooms) if events else IDLE,
            ]
            end, states = stepping.march(system, *problem, *observers)
            lengths.extend(map(len, states))
            return [end.t, end.status, end.work, *itertools.chain(*states)]

        self._end, self._status, self._work, *rest = emit_solver(run)
        samples, steps, found = split(rest, lengths)
        if limit is not None:
            self._status = np.where(self._status == 1, EXCESS_WORK, self._status)
        if samples:
            self._rows = samples[0]
        if steps:
            self._count, self._path = steps[0], SolutionPath(*steps[1:])
        if events:
            own = len(Occurrences._fields)
            self._found, self._occurrences = Occurrences(*found[:own]), found[own:]
            is_ended = np.any(self._found.counts >= events.limits)
            self._status = np.where(is_ended, 1, self._status)
            self._end = np.where(is_ended, self._found.end, self._end)

    def _rooms(self, counts: Any) -> list[Size]:
        """The room for each event. One that can occur only once needs no count."""
        assert self._events is not None
        limits = elements(self._events.limits)
        return [
            1 if limits is not None and limits[k] == 1 else stepping.room_for(counts[k])
            for k in range(counts.shape[0])
        ]

    def adopt(self, end: Any, status: Any, rows: Any) -> None:
        """In place of ``solve``, take what another solver has found up to the time ``end``."""
        found = end, status, rows
        self._end, self._status, self._rows = (held(capture.to_value(x)) for x in found)

    def outcome(self) -> list[Any]:
        """The status, as in ``Progress``, and counts of slopes, Jacobians and factorisations."""
        return tracers([Value(x.atom, weak=True) for x in (self._status, *self._work)])

    def states(self, times: Any) -> Any:
        """The states at the ``times`` that ``solve`` was given."""
        times = floats(times)
        if not needed_orders():
            return capture.from_value(self._rows)
        return self._at_moving(
            times, self._differentiable(held(times), self._rows, self._status != 0)
        )

    def interpolated(self, times: Any) -> Any:
        """The states at any ``times``, from the steps that ``solve`` has kept."""
        times = floats(times)
        fixed = held(times)
        rows: Any = seal(lambda: [one_by_one(self._path, fixed)])[0]
        if not needed_orders():
            return capture.from_value(rows)
        order: Any = np.argsort(self._direction * fixed) if times.size != 1 else as_value([0])
        rows = self._differentiable(taken(fixed, order), taken(rows, order), self._status < 0)
        return self._at_moving(times, taken(rows, np.argsort(order)))

    def _at_moving(self, times: Any, rows: Any) -> Any:
        """The ``rows`` at the held ``times``, with the derivatives by those too."""
        if elements(times) is None:
            fixed = held(times)
            (rows,) = at_once(lambda *xs: [self._advanced(*xs)], fixed, rows, times - fixed)
        return capture.from_value(rows)

    def reached(self, times: Any, may_halt: bool) -> Any:
        """How many of the ordered ``times`` the solve has reached, or None for all of them.

        If only a failure can cut it short, a batch element or a sampler keeps them all, and any
        other program assumes success behind a guard.
        """
        scope, has_failed = current_scope(), self._status < 0
        if not may_halt:
            if scope.is_batched or is_tolerant():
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
            final: Any = np.where(self._status == 1, self._found.state, rows[-1])
            times, rows = set_row(times, last, self._end), set_row(rows, last, final)
        if needed_orders():
            rows = self._differentiable(times, rows)
            shift = np.where(self._status == 0, self._span[1] - held(self._span[1]), 0.0)
            if self._events:
                to_event = self._shift(self._found.event, self._end, rows[-1])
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
        found = self._occurrences[2 * event : 2 * event + 2]
        room = found[0].shape[0]
        length = as_size(self._found.counts[event], upper=room)
        if room != 1:  # A single row makes far less code than a number that only a run can tell.
            found = [section(x, 0, 0, length) for x in found]
        if needed_orders():
            times, rows = found[0], self._differentiable(*found)
            each = one_by_one if room != 1 else lambda f, *xs: f(*(x[0] for x in xs))[None]
            shifts = each(functools.partial(self._shift, index(event)), times, rows)
            found = [times + shifts, each(self._advanced, times, rows, shifts)]
        return tracers([section(x, 0, 0, length) for x in found])

    def _system(self, flow: Flow) -> OdeSystem:
        return replace(flow.system(self._controls, self._parameters), jacobian=self._jacobian)

    def _slope(self, t: Value, y: Value) -> Value:
        return smoothly(self._flow.function, [t, y, *self._parameters])

    def _advanced(self, t: Value, y: Value, by: Any) -> Value:
        return advanced(self._slope, needed_orders(), t, y, by)

    def _shift(self, event: Value, t: Value, y: Value) -> Value:
        duration = abs(self._end - self._controls.start)
        shift = self._smooth_events.shift(self._slope, needed_orders(), event, t, y, duration)
        return checked_later(shift, _UNSOLVED)

    def _differentiable(self, times: Any, rows: Any, is_cut_short: Any = None) -> Any:
        """``rows``, the states at the fixed and ordered ``times``, as a function of all else.

        If the solve ``is_cut_short``, the derivatives at times beyond its end are NaN.
        """
        (start, _), y0 = self._span, self._y0
        if elements(start) is None:
            y0 = self._advanced(start, y0, held(start) - start)
        end = _last(times, self._controls.start)
        if is_cut_short is not None:
            first, ahead = self._direction * self._controls.start, self._direction * times
            is_missed = is_cut_short & (ahead > self._direction * self._end)
            last = np.max(np.where(is_missed, first, ahead), initial=-np.inf)
            end = self._direction * np.maximum(first, last)
            times = np.where(is_missed, np.nan, times)
        controls = self._controls._replace(end=end, times=times)
        rows = self._flow.marked(rows, [*controls, y0, *self._parameters])
        sample = [end, _last(rows, y0), *self._parameters]
        with outside_try():  # The solve has already made these checks.
            rows = beside_sample(rows, self._flow.function, sample)
        return checked_later(rows, _UNSOLVED)


def _last(rows: Any, default: Any) -> Any:
    """The last of the ``rows``, or ``default`` if there are none."""
    if proves_at_least(rows.shape[0], 1):
        return row(rows, rows.shape[0] - 1)
    return np.concatenate([default[None], rows])[-1]
