"""The derivatives of an ODE's solution at fixed times, each by a further solve.

Tangents come from the sensitivity equations. So do the cotangents of a few inputs, as a Jacobian.
Those of many come from the adjoint equation, solved backwards along a recorded path.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from numlift.ir import ArrayType, Size
from numlift.ir.value import Value
from numlift.ops import as_value
from numlift.ops import primitives as p
from numlift.ops.primitives.rules.cotangent import Tangents
from numlift.ops.primitives.shorthand import (
    Values,
    branch,
    index,
    loop,
    or_zeros,
    row,
    stage,
    zeros,
)
from numlift.passes.autodiff import forward, reverse
from numlift.passes.autodiff.scalars import finite_or_zero, held, largest, number
from numlift.passes.autodiff.tangents import where_flagged
from numlift.passes.integration import stepping
from numlift.passes.integration.jacobian_layouts import JacobianLayout
from numlift.passes.integration.jumps import Switches, decisions_in, moving_jump
from numlift.passes.integration.problems import (
    Problem,
    at_once,
    joined,
    parted,
    relative_size,
    seal,
    stretched,
)
from numlift.passes.integration.stepping import OdeMethod, OdeStep, OdeSystem
from numlift.passes.structure import inline

_TIME = ArrayType((), float)
# Up to either of these, a Jacobian costs less than the three solves of an adjoint.
_FEW_INPUTS, _SMALL_JACOBIAN = 6, 160
_JUMP = moving_jump(
    "the right-hand side of an ODE",
    "End one solve at the jump, with `t_span` or a terminal event, and begin another",
)


class FlowControls(NamedTuple):
    """A flow's first operands, which have no derivative. The state and the parameters follow."""

    start: Any
    end: Any
    times: Any  # NaN for those that the solve has missed.
    rtol: Any
    atol: Any
    max_step: Any
    stops: Any
    budget: Any

    @property
    def span(self) -> tuple[Any, Any]:
        return self.start, self.end


_CONTROLS = len(FlowControls._fields)


@dataclass(frozen=True, eq=False)
class Flow(Problem):
    """The states of ``y' = function(t, y, *parameters)`` at some times, as a row for each.

    The other fields are as for ``OdeSystem``. A derivative that cannot be solved for is NaN.
    """

    methods: tuple[OdeMethod, ...]
    layout: JacobianLayout
    blocks: int = 1
    order: int = 0

    def system(self, controls: FlowControls, parameters: Values) -> OdeSystem:
        """What the stepper needs."""
        return OdeSystem(
            lambda t, y: inline(self.function, [t, y, *parameters])[0],
            self.methods,
            controls.rtol,
            controls.atol,
            controls.max_step,
            controls.stops,
            controls.budget * (1 + self.order) ** 2,
            self.function.input_types[1].size // self.blocks,
            self.layout,
            self.blocks,
            self.order,
        )

    def push(self, value: Value, operands: Values, tangents: Tangents) -> Value:
        directions = [None if x is None else x[None] for x in tangents]
        return self._sensitivities(value, operands, directions)[:, 0]

    def pull(
        self, value: Value, operands: Values, varied: Sequence[bool], cotangent: Value
    ) -> Tangents:
        types = [x.type for x in itertools.compress(operands, varied)]
        count: Any = sum(type.size for type in types)
        is_real = all(type.dtype.kind == "f" for type in (value.type, *types))
        if is_real and _are_few(count, value.shape[1]):
            units = at_once(lambda unit: parted(unit, types), as_value(np.eye(count)))
            jacobian = self._sensitivities(value, operands, where_flagged(units, varied))
            weights = stretched(cotangent[:, None], jacobian.shape)
            found: Any = np.sum(p.strong_multiply(weights, jacobian), axis=(0, 2))
        else:
            (found,) = seal(lambda: [self._adjoint(value, operands, varied, cotangent)])
            problem = _AdjointFlow(self.function, self, tuple(varied))
            found = problem.marked(found, [value, cotangent, *operands])
        return where_flagged(parted(found, types), varied)

    def _jump_check(
        self, controls: FlowControls, parameters: Values, varied: Sequence[bool]
    ) -> Any:
        """The ``check`` of a system whose state starts with this one's, if it needs any."""
        if (decisions := decisions_in(self.function, varied, 2)) is None:
            return None
        switches, size = Switches(decisions, parameters), controls.atol.shape[0]

        def in_step(step: OdeStep) -> None:
            first, second = step.y[:size], step.y_next[:size]
            negligible = 1e-4 * (controls.atol + controls.rtol * abs(first))
            negligible = negligible / abs(step.t_next - step.t)
            switches.refuse_jump([step.t, first], [step.t_next, second], negligible, _JUMP)

        return in_step

    def _sensitivities(self, value: Value, operands: Values, directions: Tangents) -> Value:
        """The tangents along several directions, with axes for the time, direction and state."""
        controls, (y, *parameters) = FlowControls(*operands[:_CONTROLS]), operands[_CONTROLS:]
        given = [x for x in directions if x is not None]
        count, size = given[0].shape[0], y.shape[0]
        initial, *moving = directions[_CONTROLS:]
        varied = [False, True, *(x is not None for x in moving)]
        linearised = forward.jvp(self.linearisable(varied), varied)

        def slopes(inputs: Values) -> Values:
            point = [inputs[0], inputs[1][:size], *parameters]
            slope, changes = at_once(
                lambda *tangents: inline(linearised, [*point, *tangents]),
                inputs[1][size:].reshape((count, size)),
                *(x for x in moving if x is not None),
            )
            return [joined([slope[0], changes])]

        start = joined([y, or_zeros(initial, ArrayType((count, size), y.dtype))])
        function, captured = stage(slopes, [_TIME, start.type])
        assert isinstance(count, int)
        flow = Flow(function, self.methods, self.layout, self.blocks * (1 + count), self.order + 1)

        def tolerances() -> Values:
            sources = [x for x, d in zip(operands, directions, strict=True) if d is not None]
            (reach,) = at_once(lambda *each: [relative_size(each, sources)], *given)
            floor = 1e-6 * controls.rtol * _heights(value) + 1e-300
            atol = reach[:, None] * np.maximum(controls.atol, floor)
            return [joined([controls.rtol] * (1 + count)), joined([controls.atol, atol])]

        rtol, atol = map(held, tolerances())
        wider = controls._replace(rtol=rtol, atol=atol)

        def solve() -> Values:
            check = self._jump_check(controls, parameters, varied)
            system = replace(flow.system(wider, captured), check=check)
            sampler = stepping.sampler(wider.span, start, wider.times)
            return stepping.march(system, wider.span, start, number(0), sampler)[1][0][:1]

        rows = flow.marked(seal(solve)[0], [*wider, start, *captured])
        return rows[:, size:].reshape((rows.shape[0], count, size))  # type: ignore[no-any-return]

    def _adjoint(
        self, value: Value, operands: Values, varied: Sequence[bool], cotangent: Value
    ) -> Value:
        """The cotangents of the ``varied`` operands, joined."""
        controls, (y, *parameters) = FlowControls(*operands[:_CONTROLS]), operands[_CONTROLS:]
        flags, size = [False, True, *varied[_CONTROLS + 1 :]], y.shape[0]
        linearisable = self.linearisable(flags)
        system = replace(self, function=linearisable).system(controls, parameters)
        checked = replace(system, check=self._jump_check(controls, parameters, flags))
        end, (count,) = stepping.march(checked, controls.span, y, number(0), stepping.counter())
        recorder = stepping.recorder(system, controls.start, y, stepping.room_for(*count))
        _, (steps,) = stepping.march(system, controls.span, y, number(0), recorder)
        path = stepping.SolutionPath(*steps[1:])

        def slope(t: Value, state: Value) -> Value:
            _, pullback = reverse.vjp(linearisable, [t, path(t), *parameters], flags, [True])
            return -joined(pullback(parted(state, [y.type])))

        heights, sources = _heights(value), list(itertools.compress(parameters, flags[2:]))
        rtol = np.min(controls.rtol)
        atol = np.maximum(np.min(controls.atol), 1e-6 * rtol * largest(heights))
        atol = atol * largest(cotangent) / np.maximum(abs(joined([heights, *sources])), 1) + 1e-300
        backward = replace(system, slope=slope, rtol=rtol, atol=atol)
        backward = replace(backward, layout=self.layout.transposed, order=self.order + 1)
        times = joined([controls.start, controls.times])
        impulses: Any = np.concatenate([zeros(y.type)[None], cotangent])

        def segment(counter: Values, carried: Any) -> Any:
            """Go back to the next time that has a cotangent, or to the start, and add that."""
            t, state, step_size, has_failed = carried
            place = index(cotangent.shape[0]) - counter[0]
            impulse, until = row(impulses, place), row(times, place)

            def solve() -> Any:
                span = np.where(np.any(state != 0), t, until), until
                end, _ = stepping.march(backward, span, state, step_size)
                after = end.y + joined([impulse, *(zeros(x.type) for x in sources)])
                size = np.where(span[0] == until, step_size, end.size)
                return [until, after, size, has_failed | (end.status < 0)]

            return branch(np.any(impulse != 0) | (place == 0), solve, lambda: carried)

        state = zeros(joined([y, *sources]).type)
        initial = [controls.end, state, number(0), (end.status < 0) & np.any(cotangent != 0)]
        _, state, _, has_failed = loop([index(times.shape[0])], initial, segment)
        return np.where(has_failed, np.nan, state if varied[_CONTROLS] else state[size:])  # type: ignore[return-value]


@dataclass(frozen=True, eq=False)
class _AdjointFlow(Problem):
    """The joined cotangents of a flow's ``varied`` operands, from its value and its cotangent.

    Second derivatives are symmetric, so their tangent is a cotangent of the flow's tangent.
    """

    flow: Flow
    varied: tuple[bool, ...]

    def push(self, value: Value, operands: Values, tangents: Tangents) -> Value:
        flow, terms = replace(self.flow, function=self.function), []
        if tangents[1] is not None:
            terms.append(flow.pull(operands[0], operands[2:], self.varied, tangents[1]))
        if any(x is not None for x in tangents[2:]):
            terms.append(self._curvature(operands, tangents[2:], self.varied))
        parts = [joined([x for x in term if x is not None]) for term in terms]
        return sum(parts, zeros(value.type))

    def pull(
        self, value: Value, operands: Values, varied: Sequence[bool], cotangent: Value
    ) -> Tangents:
        types = [x.type for x in itertools.compress(operands[2:], self.varied)]
        directions = where_flagged(parted(cotangent, types), self.varied)
        flow = replace(self.flow, function=self.function)
        first = flow.push(operands[0], operands[2:], directions) if varied[1] else None
        rest = self._curvature(operands, directions, varied[2:]) if any(varied[2:]) else []
        return [None, first, *rest]

    def _curvature(self, operands: Values, directions: Tangents, by: Sequence[bool]) -> Tangents:
        """The second derivative of the weighted solution, along ``directions`` and ``by`` some."""
        (value, cotangent), own = operands[:2], operands[2:]
        flow = replace(self.flow, function=self.function)
        program, captured = stage(
            lambda inputs: [flow.push(value, inputs, directions)], [x.type for x in own]
        )
        flags = [*by, *(False for _ in captured)]
        return where_flagged(
            reverse.vjp(program, [*own, *captured], flags, [True])[1]([cotangent]), by
        )


def _are_few(inputs: Size, states: Size) -> bool:
    if not isinstance(inputs, int):
        return False
    return inputs <= _FEW_INPUTS or (isinstance(states, int) and inputs * states <= _SMALL_JACOBIAN)


def _heights(rows: Value) -> Any:
    """The largest finite magnitude of each element of the state."""
    return np.max(abs(finite_or_zero(rows)), axis=0, initial=0.0)
