"""The loop that takes adaptive steps along an ODE, and the observers that keep what it passes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from numlift.ir import ArrayType, Size
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.dimensions import as_size
from numlift.ops.primitives.shorthand import Values, branch, index, loop, row, set_row, zeros
from numlift.passes.autodiff.scalars import either, flag, number, split
from numlift.passes.integration.jacobian_layouts import JacobianLayout
from numlift.passes.integration.problems import stretched, summed

# An explicit method hands over after 15 steps that stability has limited, or 3,000 of any kind,
# unless so few remain that they cost less than the factorisations would.
_STIFF_STRAIN, _MOST_STRAIN, _FEW_STEPS = 200, 3000, 50


@dataclass(frozen=True)
class OdeSystem:
    """``y' = slope(t, y)`` for a vector ``y``, with a tolerance for each of its elements.

    ``y`` starts with ``blocks`` parts of one ``width``: a state and its derivatives, which share
    one Jacobian. That has a ``layout``, and comes from ``jacobian(t, y)`` or else from differences.
    Any further elements are plain integrals. ``order`` counts the derivatives.
    Steps do not cross ``stops``, and each accepted one is shown to ``check``. Of two ``methods``,
    the second takes over for good where the first finds the problem stiff.
    """

    slope: Callable[[Value, Value], Value]
    methods: tuple[OdeMethod, ...]
    rtol: Any
    atol: Any
    max_step: Value
    stops: Value
    budget: Value  # The solve fails once it has computed more slopes than this.
    width: Size
    layout: JacobianLayout
    blocks: int = 1
    order: int = 0
    check: Callable[[OdeStep], None] | None = None
    jacobian: Callable[[Value, Value], Value] | None = None

    @property
    def degree(self) -> int:
        """That of each step's polynomial."""
        return max(method.degree for method in self.methods)

    def scale(self, *states: Any) -> Any:
        """The error that each element may have in a step between these states."""
        return self.atol + np.maximum(abs(states[0]), abs(states[-1])) * self.rtol

    def norm(self, x: Any) -> Any:
        """The root mean square. With derivatives it is the maximum, so that none is drowned."""
        if self.order:
            return np.max(abs(x))
        squares = x * x if x.dtype.kind == "f" else x.real * x.real + x.imag * x.imag
        return np.sqrt(summed(squares) / index(x.size))


class Attempt(NamedTuple):
    """One try at a step. ``polynomial`` emits that of an ``OdeStep``, once it is accepted."""

    is_accepted: Any
    y: Any
    factor: Any  # For the size of the next try.
    polynomial: Callable[[], Any]
    memory: Sequence[Any]
    work: Any  # Counts of slopes, Jacobians and factorisations.
    stiffness: Callable[[], Any] = float  # Emits the step times an estimate of the fastest rate.


class OdeMethod(Protocol):
    """A one-step method. Its ``memory`` is what it carries from one try to the next."""

    @property
    def error_order(self) -> int: ...
    @property
    def degree(self) -> int: ...
    def memory(self, system: OdeSystem, slope: Value) -> Sequence[Value]: ...
    def attempt(
        self, system: OdeSystem, t: Any, y: Any, h: Any, is_retry: Any, memory: Values
    ) -> Attempt: ...


class OdeStep(NamedTuple):
    """An accepted step. Row ``k`` of ``polynomial`` multiplies ``fraction ** (k + 1)``."""

    t: Any
    y: Any
    t_next: Any
    y_next: Any
    polynomial: Any

    def __call__(self, t: Any) -> Any:
        """The interpolated state at one time."""
        fraction = np.where(t == self.t, 0.0, (t - self.t) / (self.t_next - self.t))
        change = self.polynomial[-1] * fraction
        for power in range(self.polynomial.shape[0] - 2, -1, -1):
            change = (change + self.polynomial[power]) * fraction
        return self.y + change


class Progress(NamedTuple):
    """The state of the loop. Its ``status`` is -1 after a failure, 1 after a halt, or else 0."""

    is_going: Any
    t: Any
    y: Any
    size: Any
    is_retry: Any
    status: Any
    strain: Any
    work: Any


class Observer(NamedTuple):
    """``observe(step, state)`` gives whether to halt after an accepted step, and the next state."""

    initial: Sequence[Any]
    observe: Callable[[OdeStep, Values], Sequence[Any]]


IDLE = Observer([], lambda step, state: [flag(False)])


def direction_of(start: Any, end: Any) -> Any:
    """1.0 forwards in time, and -1.0 backwards."""
    return np.where(end < start, -1.0, 1.0)


def march(
    system: OdeSystem, span: Sequence[Any], y: Value, first_step: Any, *observers: Observer
) -> tuple[Progress, list[Values]]:
    """Step over ``span``; give the end and each observer's state. A first step of 0 is chosen."""
    counts = [len(x.initial) for x in observers]

    def observe(step: OdeStep, state: Values) -> Values:
        pairs = zip(observers, split(state, counts), strict=True)
        found = [observer.observe(step, own) for observer, own in pairs]
        return [either(x[0] for x in found), *(x for each in found for x in each[1:])]

    state = [x for observer in observers for x in observer.initial]
    start, end = span
    slope, chosen = _first_slope_and_step(system, start, y, end)
    size = np.where(first_step > 0, first_step, chosen)
    work = np.stack([np.where(first_step > 0, 1, 2), index(0), index(0)])
    progress = Progress(start != end, start, y, size, flag(False), index(0), index(0), work)
    fields = _steps(system, system.methods[0], end, progress, slope, observe, state)
    for method in system.methods[1:]:
        progress, state = Progress(*fields[: len(progress)]), fields[len(progress) :]
        is_open = (progress.t != end) & (progress.status != 1)
        resumed = progress._replace(is_going=is_open)
        resume = functools.partial(_steps, system, method, end, resumed, slope, observe, state)
        fields = branch(is_open, resume, fields.copy)
    return Progress(*fields[: len(progress)]), split(fields[len(progress) :], counts)


def _steps(
    system: OdeSystem,
    method: OdeMethod,
    end: Any,
    initial: Progress,
    slope: Value,
    observe: Callable[[OdeStep, Values], Values],
    state: Sequence[Value],
) -> Values:
    """The progress and the observer's state, after all the steps that one of the methods takes."""
    direction, memory = direction_of(initial.t, end), method.memory(system, slope)
    counts = len(initial), len(state), len(memory)

    def advance(_: Values, carried: Values) -> Values:
        fields, state, memory = split(carried, counts)
        now = Progress(*fields)
        least = 10 * abs(np.nextafter(now.t, direction * np.inf) - now.t)
        size = np.minimum(np.maximum(now.size, least), system.max_step)
        ahead = direction * system.stops
        stop = np.min(np.where(ahead > direction * now.t, ahead, np.inf), initial=np.inf)
        t = direction * np.minimum(direction * now.t + size, np.minimum(stop, direction * end))
        tried = method.attempt(system, now.t, now.y, t - now.t, now.is_retry, memory)

        def accept() -> Any:
            polynomial = np.pad(tried.polynomial(), ((0, system.degree - method.degree), (0, 0)))
            step = OdeStep(now.t, now.y, t, tried.y, polynomial)
            if system.check:
                system.check(step)
            return [t, tried.y, *observe(step, state)]

        t_next, y, halts, *state = branch(
            tried.is_accepted, accept, lambda: [now.t, now.y, flag(False), *state]
        )
        size = abs(t - now.t) * tried.factor
        fails = ~(tried.is_accepted | (size >= least)) | (system.max_step < least)
        fails |= (now.work[0] > system.budget) & (t_next != end)
        status, strain = np.where(fails, -1, np.where(halts, 1, 0)), now.strain
        is_going = (status == 0) & (t_next != end)
        if method is not system.methods[-1]:
            strain = strain + np.where(tried.stiffness() > 1, _STIFF_STRAIN, 1)
            is_far = abs(end - t_next) > size * index(_FEW_STEPS + system.width)
            is_going &= ~(is_far & (strain > _MOST_STRAIN))
        work = now.work + tried.work
        after = Progress(is_going, t_next, y, size, ~tried.is_accepted, status, strain, work)
        return [*after, *state, *tried.memory]

    return loop([], [*initial, *state, *memory], advance)[: sum(counts[:2])]


def _first_slope_and_step(system: OdeSystem, t: Any, y: Any, end: Any) -> tuple[Value, Any]:
    """The choice of Hairer, Nørsett and Wanner, from the slopes before and after an Euler step."""
    scale, length = system.scale(y), abs(end - t)

    def probe(_: Values, carried: Any) -> Any:
        slope, h = carried[1], carried[3] * direction_of(t, end)
        found = system.slope(t + h, y + h * slope)
        height, speed = system.norm(y / scale), system.norm(found / scale)
        guess = np.where((height < 1e-5) | (speed < 1e-5), 1e-6, 0.01 * height / speed)
        return [slope, found, carried[3], np.minimum(guess, length)]

    blank = zeros(y.type)
    before, after, h, _ = loop([index(2)], [blank, blank, number(0), number(0)], probe)
    pace = np.fmax(system.norm(before / scale), system.norm((after - before) / scale) / h)
    fitting = (0.01 / pace) ** (1 / (system.methods[0].error_order + 1))
    fitting = np.where(pace <= 1e-15, np.maximum(1e-6, h * 1e-3), fitting)
    return before, np.minimum(np.minimum(100 * h, fitting), length)


def sampler(span: Sequence[Any], y: Any, times: Any, limit: Any = None) -> Observer:
    """Its state starts with a row for each of the ordered ``times``, which is NaN until reached.

    It halts after over ``limit`` steps between two times, beyond those that show stiffness.
    """
    direction = direction_of(*span)

    def observe(step: OdeStep, state: Values) -> Values:
        def time(place: Value) -> Value:
            return p.gather(times, place, axes=(0,), batch=0)

        def is_due(place: Value) -> Any:
            is_passed = direction * time(place) <= direction * step.t_next
            return (place < index(times.shape[0])) & is_passed

        def write(_: Values, carried: Values) -> Values:
            rows, place = carried[1:]
            return [is_due(place + 1), set_row(rows, place, step(time(place))), place + 1]

        if times.size == 0:
            return [flag(False), *state]
        _, rows, place = loop([], [is_due(state[1]), *state[:2]], write)
        count: Any = np.where(place == state[1], state[2] + 1, 0)
        return [flag(False) if limit is None else count > limit + _MOST_STRAIN, rows, place, count]

    return Observer([np.where((times == span[0])[:, None], y, np.nan), index(0), index(0)], observe)


class SolutionPath(NamedTuple):
    """All the steps of a solve: the times and states between them, and their polynomials."""

    times: Any
    states: Any
    polynomials: Any

    def step(self, place: Any) -> OdeStep:
        """One of the steps, by its number."""
        ends = (row(x, place + k) for k in (0, 1) for x in (self.times, self.states))
        t, y, t_next, y_next = ends
        return OdeStep(t, y, t_next, y_next, row(self.polynomials, place))

    def __call__(self, t: Any) -> Any:
        """The interpolated state at one time. Outside the path, the nearest step is extended."""
        direction = direction_of(self.times[0], self.times[-1])

        def halve(_: Values, carried: Any) -> Any:
            middle = (carried[1] + carried[2]) >> 1
            is_after = direction * t > direction * row(self.times, middle)
            low, high = (
                np.where(is_after, middle, carried[1]),
                np.where(is_after, carried[2], middle),
            )
            return [high - low > 1, low, high]

        count = index(self.polynomials.shape[0])
        return self.step(loop([], [count > 1, index(0), count], halve)[1])(t)


def counter() -> Observer:
    """Its state is the number of steps, for which a ``recorder`` needs room."""
    return Observer([index(0)], lambda step, state: [flag(False), state[0] + 1])


def room_for(count: Any) -> Size:
    """The length of an array for ``count`` rows. A path of no steps has one that stands still."""
    return as_size(np.maximum(count, 1), lower=1)


def recorder(system: OdeSystem, start: Any, y: Value, room: Size) -> Observer:
    """Its state is the number of steps, and then the fields of their ``SolutionPath``."""

    def record(step: OdeStep, state: Values) -> Values:
        place, times, states, polynomials = state
        return [
            flag(False),
            place + 1,
            set_row(times, place + 1, step.t_next),
            set_row(states, place + 1, step.y_next),
            set_row(polynomials, place, step.polynomial),
        ]

    times, states = stretched(start, (room + 1,)), stretched(y, (room + 1, *y.shape))
    polynomials = zeros(ArrayType((room, system.degree, *y.shape), y.dtype))
    return Observer([index(0), times, states, polynomials], record)
