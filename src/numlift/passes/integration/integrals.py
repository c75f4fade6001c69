"""The derivatives of an integral: integrals of the derivative, and the terms of its limits."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from numlift.errors import UnsupportedError
from numlift.ir import ArrayType, Equation, Program
from numlift.ir.value import Value
from numlift.ops import as_array
from numlift.ops.primitives.control import INDEX
from numlift.ops.primitives.rules.cotangent import Tangents
from numlift.ops.primitives.shorthand import Values, branch, row, section, stage, zeros
from numlift.passes.autodiff import forward, reverse
from numlift.passes.autodiff.scalars import finite_or_zero, held, largest
from numlift.passes.autodiff.tangents import where_flagged
from numlift.passes.integration.jumps import Switches, decisions_in, moving_jump
from numlift.passes.integration.problems import (
    Problem,
    advanced,
    joined,
    one_by_one,
    parted,
    quiet,
    relative_size,
    seal,
    smoothly,
    solution,
    stretched,
    strongly,
)
from numlift.passes.integration.quadrature import Quadrature, QuadratureResult, QuadratureStatus
from numlift.passes.optimisation.dead_code import eliminate_dead_code
from numlift.passes.structure import emit_each, emit_outputs, inline, repeat

_POINT = ArrayType((), float), INDEX
# A derivative is more singular than its function. It gets more intervals, and if they do not
# suffice, this multiple of the tolerance.
_FURTHER_INTERVALS, _SLACK = 50, 100
_JUMP = moving_jump("an integrand", "Give that place in `points`, or split the integral there")


class IntegralControls(NamedTuple):
    """An integral's first operands, which have no derivative. The parameters follow."""

    ends: Any  # A row for each piece.
    epsabs: Any
    epsrel: Any


_CONTROLS = len(IntegralControls._fields)


@dataclass(frozen=True, eq=False)
class Integral(Problem):
    """The integral of the vector ``function(u, piece, *parameters)`` over each piece, summed.

    If its nodes move with a singular end, as at a turning point, the derivatives by the end and by
    the parameters may each diverge. Extrapolation gives their finite parts, whose sum is right.
    """

    rule_size: int
    limit: int
    nodes_move: bool
    origin: Integral | None = None  # It is a derivative of that, and begins with its value.

    def solve(
        self,
        controls: IntegralControls,
        parameters: Values,
        tolerance: Callable[[Value], Any] | None = None,
        find_switch: Any = None,
    ) -> QuadratureResult:
        """Emit the quadrature. ``Quadrature`` has the last two arguments."""
        like = zeros(self.function.output_types[0])
        tolerance = tolerance or functools.partial(_tolerance, controls)

        def integrand(u: Value, piece: Value) -> Value:
            return inline(self.function, [u, piece, *parameters])[0]

        quadrature = Quadrature(integrand, tolerance, self.rule_size, like, find_switch)
        return quadrature(controls.ends, self.limit)

    def push(self, value: Value, operands: Values, tangents: Tangents) -> Value:
        varied = [x is not None for x in tangents]
        given, flags = [x for x in tangents if x is not None], [False, False, *varied[_CONTROLS:]]
        linearised = forward.jvp(self.linearisable(flags), flags)
        reach = relative_size(given, list(itertools.compress(operands, varied)))

        def integrands(point: Values) -> Values:
            return inline(linearised, [*point, *operands[_CONTROLS:], *given])

        return self._derived(value, operands, flags, integrands, [value.type], [reach])[0]

    def pull(
        self, value: Value, operands: Values, varied: Sequence[bool], cotangent: Value
    ) -> Tangents:
        sources = list(itertools.compress(operands, varied))
        flags = [False, False, *varied[_CONTROLS:]]
        linearisable = self.linearisable(flags)
        reaches = [largest(cotangent) / np.fmax(abs(x), 1) for x in sources]

        def integrands(point: Values) -> Values:
            outputs, pullback = reverse.vjp(
                linearisable, [*point, *operands[_CONTROLS:]], flags, [True]
            )
            return [*outputs, *pullback([cotangent])]

        types = [x.type for x in sources]
        return where_flagged(
            self._derived(value, operands, flags, integrands, types, reaches), varied
        )

    def _derived(
        self,
        value: Value,
        operands: Values,
        varied: Sequence[bool],
        integrands: Callable[[Values], Values],
        types: Sequence[ArrayType],
        reaches: Values,
    ) -> Values:
        """The integrals of all ``integrands`` but the first, which is the function itself.

        That one leads the quadrature to the same features. The others have these ``types``, and
        absolute tolerances that are these multiples of its own.
        """
        controls, parameters = IntegralControls(*operands[:_CONTROLS]), operands[_CONTROLS:]
        function, captured = stage(lambda point: [joined(integrands(point))], _POINT)
        problem = replace(self, function=_with_shared_solves(function), origin=self)
        parts = [value.type, *types]

        def by_part(own: Any, others: Sequence[Any]) -> Value:
            return joined(
                [stretched(x, part.shape) for x, part in zip([own, *others], parts, strict=True)]
            )

        def floor(own: Value) -> Any:
            return np.maximum(np.min(controls.epsabs), 1e-3 * controls.epsrel * largest(own))

        def tolerance(total: Value) -> Value:
            """It reads no earlier solve, so that a higher derivative may leave those out."""
            own, *others = parted(abs(total), [ArrayType(x.shape, float) for x in parts])
            pairs = zip(reaches, others, strict=True)
            each = [np.maximum(floor(own) * x, controls.epsrel * largest(y)) for x, y in pairs]
            return by_part(_tolerance(controls, own), each)

        def solve() -> Any:
            # Under a tight tolerance, the rounding at a kink would pass for a jump.
            noise = np.maximum(1e-3 * floor(value), 1e-11 * largest(value))
            longer = replace(problem, limit=self.limit + _FURTHER_INTERVALS)
            find_switch = self._switch_finder(varied, parameters, noise)
            found = longer.solve(controls, captured, tolerance, find_switch)
            is_near = np.all(found.error <= _SLACK * tolerance(found.integral))
            is_divergent = found.status == QuadratureStatus.DIVERGENT
            is_solved = ((found.status == 0) | is_near) & (~is_divergent | self.nodes_move)
            is_zero = (found.integral == 0) & (found.error == 0)  # As under a cotangent of zero.
            return [np.where(is_solved | is_zero, found.integral, np.nan)]

        epsabs = by_part(controls.epsabs, [np.min(controls.epsabs) * x for x in reaches])
        wider = controls._replace(epsabs=held(epsabs))
        return parted(problem.marked(seal(solve)[0], [*wider, *captured]), parts)[1:]

    def _switch_finder(self, varied: Sequence[bool], parameters: Values, noise: Any) -> Any:
        """The ``find_switch`` of a derivative's quadrature, which also refuses jumps that move."""
        along = [k == 0 for k in range(len(varied))]
        if (decisions := decisions_in(self.function, along, 1, with_kinks=True)) is None:
            return None
        moving = decisions_in(self.function, varied, 1)

        def find(low: Value, high: Value, piece: Value) -> Any:
            if moving is not None:
                negligible = noise / (high - low)
                Switches(moving, parameters).refuse_jump(
                    [low, piece], [high, piece], negligible, _JUMP
                )
            differs, (_, after) = Switches(decisions, parameters).locate(
                [low, piece], [high, piece]
            )
            return differs, low + after * (high - low)

        return find


def _with_shared_solves(function: Program) -> Program:
    """The integrand, with each inner integral read from the solve of its own derivative."""
    marks = [x for x in function.walk() if x.primitive is solution]
    origins = {x: getattr(x.params["problem"], "origin", None) for x in marks}
    derived = {}
    for equation in marks:
        own = equation.params["problem"]
        same = [x for x in marks if x.params["problem"] is own]
        later = [x for x in marks if origins[x] is own]
        if len(same) == len(later) == 1 and {equation, *later} <= set(function.equations):
            derived[equation] = later[0]

    def run(inputs: Values) -> Values:
        first = emit_each(function, inputs, repeat)

        def emit(equation: Equation, operands: Values) -> Values:
            if equation not in derived and equation not in derived.values():
                return repeat(equation, operands)
            last = equation
            while last in derived:
                last = derived[last]
            return [section(first[last.results[0]], 0, 0, equation.results[0].type.size)]

        return emit_outputs(function, inputs, emit)

    if not derived or function.has_effect or any(x.defines for x in function.equations):
        return function
    return eliminate_dead_code(stage(run, function.input_types)[0])


def _tolerance(controls: IntegralControls, total: Value) -> Any:
    return np.maximum(controls.epsabs, controls.epsrel * largest(total))


def unit_integrand(
    function: Program, parameters: Values, edges: Any
) -> tuple[Program, Values, Any]:
    """The ``function`` of an ``Integral`` between ``edges``, its parameters, and its ends.

    An infinite piece is mapped to [0, 1]. The nodes of a finite one move with its edges, so that
    a singularity at an edge stays there. One that is empty takes any ``u`` in [0, 1].
    """
    fixed, finite = held(edges), finite_or_zero(edges)
    motion = finite - held(finite)

    def integrand(point: Any) -> Any:
        u, piece = point
        low, high, start, end = (row(x, piece + k) for x in (fixed, motion) for k in (0, 1))
        is_finite, is_empty = np.isfinite(high - low), high == low
        stretch = (end - start) * np.where(is_finite, 1 / np.where(is_empty, 1, high - low), 0)
        near = np.where(is_empty, low, u) + start
        near = near + stretch * (u - np.where(is_finite & ~is_empty, low, 0))
        tail = np.where(is_finite, 0, (1 - u) / u)
        far = np.where(np.isfinite(low), low + start + tail, high + end - tail)
        (y,) = inline(function, [as_array(np.where(is_finite, near, far)), *parameters])
        weight = np.where(is_finite, np.where(is_empty, 0, 1) + stretch, 1 / (u * u))
        return [strongly(y, stretched(weight, y.shape).astype(y.dtype))]

    ends = np.stack([fixed[:-1], fixed[1:]], axis=1)
    is_infinite = np.isinf(ends[:, 1] - ends[:, 0])
    return *stage(integrand, _POINT), np.where(is_infinite[:, None], np.array([0.0, 1.0]), ends)


def nodes_can_move(function: Program, orders: int) -> bool:
    """Whether the function has so many derivatives by its first input, with no jump on the way."""
    inner = (x.params["problem"] for x in function.walk() if x.primitive is solution)
    if not all(isinstance(x, Integral) and nodes_can_move(x.function, 2) for x in inner):
        return False
    varied = [k == 0 for k in range(len(function.inputs))]
    try:
        forward.jvp(quiet(function), varied)
    except UnsupportedError:
        return False
    return decisions_in(function, varied, 1, with_kinks=orders > 1) is None


def edge_terms(function: Program, parameters: Values, edges: Any, orders: int) -> Value:
    """Leibniz's terms, of value 0, for the motion of each piece's finite edges.

    Each reads the function just inside its piece, since it may jump at the edge.
    """
    fixed, finite = held(edges), finite_or_zero(edges)
    motion, widths = finite - held(finite), fixed[1:] - fixed[:-1]
    places = joined([fixed[:-1], fixed[1:]])
    widths, sides = joined([widths, widths]), joined([0 * motion[1:] - 1, 0 * motion[1:] + 1])
    inset = np.minimum(1e-14 * np.maximum(abs(places), np.minimum(widths, 1)), widths / 2)
    is_wanted = np.isfinite(places)
    nothing = zeros(function.output_types[0])

    def term(x: Value, by: Value, side: Value, is_wanted: Value) -> Value:
        def sliver() -> Values:
            return [
                side
                * advanced(
                    lambda x, _: smoothly(function, [x, *parameters]), orders, x, nothing, by
                )
            ]

        return branch(is_wanted, sliver, lambda: [nothing])[0]

    sides = held(sides)
    terms = one_by_one(
        term, places - sides * inset, joined([motion[:-1], motion[1:]]), sides, is_wanted
    )
    return np.sum(terms, axis=0)  # type: ignore[no-any-return]
