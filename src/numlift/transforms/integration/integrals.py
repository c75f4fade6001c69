"""``integrate``: the adaptive integral behind ``quad`` and its relatives."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from numlift.ops import primitives as p
from numlift.ops.emit import elements
from numlift.ops.primitives.shorthand import index, positions, stage
from numlift.passes.autodiff.failed_solves import checked_later
from numlift.passes.autodiff.scalars import held
from numlift.passes.integration.integrals import (
    Integral,
    IntegralControls,
    edge_terms,
    nodes_can_move,
    unit_integrand,
)
from numlift.passes.integration.problems import beside_sample, joined, taken
from numlift.passes.integration.quadrature import QuadratureResult
from numlift.passes.structure import inline
from numlift.transforms.functions import tracers
from numlift.transforms.integration.capturing import as_program, emit_solver, floats
from numlift.transforms.solvers import needed_orders, outside_try

_UNSOLVED = (
    "the integral of a derivative does not converge within `limit`. If the integrand has a "
    "singularity that moves, give its place in `points`, and try `nl.jacfwd`"
)


def integrate(
    function: Callable[[Any], Any],
    a: Any,
    b: Any,
    points: Any,
    epsabs: Any,
    epsrel: Any,
    limit: Any,
    rule_size: int | None = None,
) -> QuadratureResult:
    """The integral of an array from ``a`` to ``b``, by way of the ``points`` between them.

    Its ``error`` is that of each element, and its ``rules`` counts the function's values. The
    rule has ``rule_size`` nodes, or else as many as QUADPACK's.
    """
    program, parameters = as_program(function, 0.0)
    shape, captured = program.output_types[0].shape, program
    program, _ = stage(lambda xs: [floats(*inline(captured, xs)).ravel()], captured.input_types)
    a, b, points = floats(a), floats(b), floats(points)
    sign = np.where(held(b) < held(a), -1.0, 1.0)
    edges, idle = _edges(np.where(sign < 0, b, a), np.where(sign < 0, a, b), points)
    known = [elements(x) for x in (a, b, points)]
    can_move = needed_orders() > 0 and any(x is None for x in known)
    nodes_move = can_move and nodes_can_move(program, needed_orders())
    integrand, operands, ends = unit_integrand(
        program, parameters, edges if nodes_move else held(edges)
    )
    is_infinite = any(x is not None and np.isinf(x).any() for x in known)
    rule_size = rule_size or (15 if is_infinite else 21)
    problem = Integral(integrand, rule_size, operator.index(limit), nodes_move)
    controls = IntegralControls(ends, held(floats(epsabs)), held(floats(epsrel)))
    found = QuadratureResult(*emit_solver(lambda: problem.solve(controls, operands)))
    integral = found.integral
    if needed_orders():
        if nodes_move:  # An empty piece has a derivative too, as its ends part.
            opens = (ends[:, 0] == ends[:, 1]) & np.isfinite(ends[:, 0])
            opens &= positions(opens.shape, 0) >= idle
            controls = controls._replace(ends=np.where(opens[:, None], np.array([0.0, 1.0]), ends))
        integral = problem.marked(integral, [*controls, *operands])
        inside = ends[-1, 0] + (ends[-1, 1] - ends[-1, 0]) / np.e
        with outside_try():  # The solve has already made these checks.
            sample = [inside, index(ends.shape[0] - 1), *operands]
            integral = beside_sample(integral, integrand, sample)
            if can_move and not nodes_move:
                integral += edge_terms(program, parameters, edges, needed_orders())
        integral = checked_later(integral, _UNSOLVED)
    integral, error = (p.reshape(x, shape=shape) for x in (sign * integral, found.error))
    calls = found.rules * problem.rule_size
    return QuadratureResult(*tracers([integral, error, found.status, found.intervals, calls]))


def _edges(low: Any, high: Any, points: Any) -> tuple[Any, Any]:
    """The limits and the ordered points, and how many of those are idle, and so set to ``low``.

    The whole line is cut at 0.
    """
    may_be_whole = all((x := elements(end)) is None or np.isinf(x) for end in (low, high))
    if may_be_whole:
        is_whole = np.isinf(low) & np.isinf(high)
        points = joined([points, np.where(is_whole, 0.0, np.nan)])
    if points.shape == (0,):
        return joined([low, high]), 0
    is_inside = (held(low) < held(points)) & (held(points) < held(high))
    points = np.where(is_inside, points, low)
    if points.shape != (1,):
        points = taken(points, np.argsort(held(points)))
    return joined([low, points, high]), np.sum(~is_inside)
