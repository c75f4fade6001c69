"""How an overload solves a linear system, so that its derivatives are further solves."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from numlift import capture
from numlift.capture.context.guards import raise_if
from numlift.capture.control.policy import rolling_solvers
from numlift.errors import UnsupportedError
from numlift.ir import Primitive, Program
from numlift.ops.primitives.shorthand import Values, stage
from numlift.ops.refusals import explain
from numlift.passes.autodiff import convergence
from numlift.passes.autodiff.failed_solves import checked_later
from numlift.passes.autodiff.linear_solve import LinearSystem, as_solution
from numlift.passes.autodiff.scalars import held
from numlift.passes.autodiff.tangents import unknown_tangent
from numlift.passes.optimisation.dead_code import eliminate_dead_code
from numlift.passes.structure import inline
from numlift.transforms.functions import CallLeaves, TracedCall, awaited_orders, differentiating

Function = Callable[[Any], Any]


def _captured(function: Function, like: Any, orders: int) -> TracedCall:
    """``function`` of an array that has no concrete value, so that its loops stay loops."""
    inputs = {0: capture.Input.of_type(capture.to_value(like).type)}
    with differentiating(orders - awaited_orders()), rolling_solvers(convergence.is_solver):
        return TracedCall(function, CallLeaves((like,), {}), inputs, guards=False)


def held_call(function: Function, array: Any) -> Any:
    """``function(array)``, which no derivative enters, even by way of what it closes over."""
    call = _captured(function, array, 0)
    outputs = inline(call.program, list(map(held, call.operands)))
    return call.structure.unflatten(map(capture.from_value, outputs[: call.structure.leaf_count]))


def with_linear_derivatives(
    x: Any, b: Any, apply: Function, solve: Function, solve_transposed: Function, failure: str = ""
) -> Any:
    """``x``, for which ``apply(x) == b``, as a function of ``b`` and of what ``apply`` closes over.

    ``solve`` inverts ``apply``, and ``solve_transposed`` its transpose, with no conjugation. They
    serve only the derivatives, and need none themselves. All arrays have the type of ``b``. If
    they can fail, they give NaN, and ``failure`` says when.
    """
    if not awaited_orders():
        return x
    calls = [_captured(apply, b, awaited_orders() + 1)]
    calls += [_captured(each, b, 0) for each in (solve, solve_transposed)]
    parameters = list({x.atom: x for call in calls for x in call.operands[1:]}.values())
    given = capture.to_value(b)

    def on_all_parameters(call: TracedCall) -> Program:
        def run(inputs: Values) -> Values:
            own = dict(zip((x.atom for x in parameters), inputs[1:], strict=True))
            return inline(call.program, [inputs[0], *(own[x.atom] for x in call.operands[1:])])[:1]

        return stage(run, [x.type for x in (given, *parameters)])[0]

    product, *solvers = map(on_all_parameters, calls)
    system = LinearSystem(eliminate_dead_code(product, effects=[]), *solvers)
    solution = as_solution(capture.to_value(x), given, parameters, system)
    return capture.from_value(checked_later(solution, failure) if failure else solution)


def refuse_if(has_failed: Any, why: str, remedy: str) -> None:
    """Have the program raise ``UnsupportedError`` if a solve ``has_failed``."""
    raise_if(capture.to_value(has_failed), UnsupportedError, explain(why, remedy))


def without_derivative(x: Any, cause: str, *sources: Any) -> Any:
    """In place of an operator that is not known: its derivative by ``sources`` is refused."""
    values = list(map(capture.to_value, sources))
    like = capture.to_value(x).type
    return capture.from_value(_unknown_operator(*values, type=like, cause=cause)) if values else x


_unknown_operator = Primitive(
    "unknown_operator",
    lambda *_, type, cause: type,
    lambda *_, type, cause: np.zeros(type.shape, type.dtype),
)
_unknown_operator.jvp_rule = unknown_tangent.jvp_rule
