"""The derivatives of an integral: integrals of the derivative, and the terms of its limits."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from numlift.errors import UnsupportedError
from numlift.ir import ArrayType, Program
from numlift.ir.value import Value
from numlift.ops import Failure, as_array
from numlift.ops import primitives as p
from numlift.ops.primitives.control import INDEX
from numlift.ops.primitives.rules.cotangent import Tangents
from numlift.ops.primitives.shorthand import Values, branch, row, stage, zeros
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
)
from numlift.passes.integration.quadrature import Quadrature, QuadratureResult, QuadratureStatus
from numlift.passes.structure import inline

_POINT = ArrayType((), float), INDEX
# A derivative is more singular than its function. It gets more intervals, and if they do not
# suffice, this multiple of the tolerance.
_FURTHER_INTERVALS, _SLACK = 50, 100
_JUMP = moving_jump("an integrand", "Give that place in `points`, or split the integral there")
_UNSOLVED = Failure(
    UnsupportedError,
    "an integral converged, but the integral of its derivative did not.\n  If the integrand has a "
    "singularity that moves, give its place in `points`, and try `nl.jacfwd`. Otherwise raise "
    "`limit` or the tolerances.",
)


class IntegralControls(NamedTuple):
    """An integral's first operands, which have no derivative. The parameters follow."""

    ends: Any  # A row for each piece.
    epsabs: Any
    epsrel: Any
    is_strict: Any  # Whether a derivative that fails raises an error, in place of being NaN.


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

    def solve(
        self,
        controls: IntegralControls,
        parameters: Values,
        parts: Sequence[ArrayType] = (),
        find_switch: Any = None,
    ) -> QuadratureResult:
        """Emit the quadrature. The relative tolerance goes by the largest of each of ``parts``."""
        like = zeros(self.function.output_types[0])
        tolerance = functools.partial(_tolerance, controls, parts or [like.type])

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
        problem, parts = replace(self, function=function), [value.type, *types]
        floor = np.maximum(np.min(controls.epsabs), 1e-3 * controls.epsrel * largest(value))
        each = (stretched(floor * x, type.shape) for x, type in zip(reaches, types, strict=True))
        epsabs = held(joined([stretched(controls.epsabs, value.shape), *each]))
        wider = controls._replace(epsabs=epsabs)
        # Under a tight tolerance, the rounding at a kink would pass for a jump.
        noise = np.maximum(1e-3 * floor, 1e-11 * largest(value))

        def solve() -> Any:
            longer = replace(problem, limit=self.limit + _FURTHER_INTERVALS)
            found = longer.solve(
                wider, captured, parts, self._switch_finder(varied, parameters, noise)
            )
            is_near = np.all(found.error <= _SLACK * _tolerance(wider, parts, found.integral))
            is_divergent = found.status == QuadratureStatus.DIVERGENT
            is_solved = ((found.status == 0) | is_near) & (~is_divergent | self.nodes_move)
            p.fail_if.bind(~is_solved & controls.is_strict, error=_UNSOLVED)
            return [np.where(is_solved, found.integral, np.nan)]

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


def _tolerance(controls: IntegralControls, parts: Sequence[ArrayType], total: Value) -> Any:
    each = parted(abs(total), [ArrayType(x.shape, float) for x in parts])
    heights = joined([stretched(largest(x), x.shape) for x in each])
    return np.maximum(controls.epsabs, controls.epsrel * heights)


def unit_integrand(
    function: Program, parameters: Values, edges: Any
) -> tuple[Program, Values, Any]:
    """The ``function`` of an ``Integral`` between ``edges``, its parameters, and its ends.

    An infinite piece is mapped to [0, 1]. The nodes of a finite one move with its edges, so that
    a singularity at an edge stays there.
    """
    fixed, finite = held(edges), finite_or_zero(edges)
    motion = finite - held(finite)

    def integrand(point: Any) -> Any:
        u, piece = point
        low, high, start, end = (row(x, piece + k) for x in (fixed, motion) for k in (0, 1))
        is_finite = np.isfinite(high - low)
        stretch = (end - start) * np.where(is_finite, 1 / (high - low), 0)
        near = u + start + stretch * (u - np.where(is_finite, low, 0))
        tail = np.where(is_finite, 0, (1 - u) / u)
        far = np.where(np.isfinite(low), row(finite, piece) + tail, row(finite, piece + 1) - tail)
        (y,) = inline(function, [as_array(np.where(is_finite, near, far)), *parameters])
        return [y * np.where(is_finite, 1 + stretch, 1 / (u * u))]

    ends = np.stack([fixed[:-1], fixed[1:]], axis=1)
    is_infinite = np.isinf(ends[:, 1] - ends[:, 0])
    return *stage(integrand, _POINT), np.where(is_infinite[:, None], np.array([0.0, 1.0]), ends)


def nodes_can_move(function: Program, orders: int) -> bool:
    """Whether the function has so many derivatives by its first input, with no jump on the way."""
    if any(equation.primitive is solution for equation in function.walk()):
        return False  # It would be slow to compile.
    varied = [k == 0 for k in range(len(function.inputs))]
    try:
        forward.jvp(quiet(function), varied)
    except UnsupportedError:
        return False
    return decisions_in(function, varied, 1, with_kinks=orders > 1) is None


def edge_terms(
    function: Program, parameters: Values, edges: Any, orders: int, only_empty: bool
) -> Value:
    """Leibniz's terms, of value 0, for the motion of each piece's finite edges.

    Each reads the function just inside its piece, since it may jump at the edge.
    """
    fixed, finite = held(edges), finite_or_zero(edges)
    motion, widths = finite - held(finite), fixed[1:] - fixed[:-1]
    places = joined([fixed[:-1], fixed[1:]])
    widths, sides = joined([widths, widths]), joined([0 * motion[1:] - 1, 0 * motion[1:] + 1])
    inset = np.minimum(1e-14 * np.maximum(abs(places), np.minimum(widths, 1)), widths / 2)
    is_wanted = np.isfinite(places) & ((widths == 0) | (not only_empty))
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
