"""``integrate``: the adaptive integral behind ``quad`` and its relatives."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from numlift.ops import primitives as p
from numlift.ops.emit import elements
from numlift.ops.primitives.shorthand import index, stage
from numlift.passes.autodiff.scalars import held
from numlift.passes.integration.integrals import (
    Integral,
    IntegralControls,
    edge_terms,
    nodes_can_move,
    unit_integrand,
)
from numlift.passes.integration.problems import beside_sample, joined
from numlift.passes.integration.quadrature import QuadratureResult
from numlift.passes.structure import inline
from numlift.transforms.functions import tracers
from numlift.transforms.integration.capturing import as_program, emit_solver, floats, is_strict
from numlift.transforms.solvers import needed_orders, outside_try


def integrate(
    function: Callable[[Any], Any],
    a: Any,
    b: Any,
    points: Any,
    epsabs: Any,
    epsrel: Any,
    limit: Any,
) -> QuadratureResult:
    """The integral of an array from ``a`` to ``b``, by way of the ``points`` between them.

    Its ``error`` is that of each element, and its ``rules`` counts the function's values.
    """
    program, parameters = as_program(function, 0.0)
    shape, captured = program.output_types[0].shape, program
    program, _ = stage(lambda xs: [floats(*inline(captured, xs)).ravel()], captured.input_types)
    a, b, points = floats(a), floats(b), floats(points)
    sign = np.where(held(b) < held(a), -1.0, 1.0)
    edges = _edges(np.where(sign < 0, b, a), np.where(sign < 0, a, b), points)
    known = [elements(x) for x in (a, b, points)]
    can_move = needed_orders() > 0 and any(x is None for x in known)
    nodes_move = can_move and nodes_can_move(program, needed_orders())
    integrand, operands, ends = unit_integrand(
        program, parameters, edges if nodes_move else held(edges)
    )
    is_infinite = any(x is not None and np.isinf(x).any() for x in known)
    problem = Integral(integrand, 15 if is_infinite else 21, operator.index(limit), nodes_move)
    controls = IntegralControls(ends, held(floats(epsabs)), held(floats(epsrel)), None)
    found = QuadratureResult(*emit_solver(lambda: problem.solve(controls, operands)))
    integral = found.integral
    if needed_orders():
        controls = controls._replace(is_strict=(found.status == 0) & is_strict())
        integral = problem.marked(integral, [*controls, *operands])
        inside = ends[-1, 0] + (ends[-1, 1] - ends[-1, 0]) / np.e
        with outside_try():  # The solve has already made these checks.
            sample = [inside, index(ends.shape[0] - 1), *operands]
            integral = beside_sample(integral, integrand, sample)
            if can_move:
                integral += edge_terms(program, parameters, edges, needed_orders(), nodes_move)
    integral, error = (p.reshape(x, shape=shape) for x in (sign * integral, found.error))
    calls = found.rules * problem.rule_size
    return QuadratureResult(*tracers([integral, error, found.status, found.intervals, calls]))


def _edges(low: Any, high: Any, points: Any) -> Any:
    """The limits and the ordered points. The whole line is cut at 0. Idle points are ``low``."""
    may_be_whole = all((x := elements(end)) is None or np.isinf(x) for end in (low, high))
    if may_be_whole:
        is_whole = np.isinf(low) & np.isinf(high)
        points = joined([points, np.where(is_whole, 0.0, np.nan)])
    if points.shape == (0,):
        return joined([low, high])
    points = np.where((held(low) < held(points)) & (held(points) < held(high)), points, low)
    return joined([low, points[np.argsort(held(points))], high])
