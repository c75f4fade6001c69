"""``implicit``: the primitive that differentiates a fixed point by the implicit function theorem.

If ``x = step(x, a)``, the tangent of ``x`` and the adjoint of the step are fixed points too, of the
step's linearisation. So each derivative is one more iteration that keeps no tape, and is itself
differentiated in the same way.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from numlift.errors import UnsupportedError
from numlift.ir import ArrayType, Primitive, Program, Size, current_builder
from numlift.ir.context import trace_context
from numlift.ir.value import Value, call
from numlift.ops import Failure
from numlift.ops import primitives as p
from numlift.ops.primitives.rules.cotangent import Tangents
from numlift.ops.primitives.shorthand import (
    Values,
    batch_all,
    index,
    loop,
    or_zeros,
    stage,
    with_batch_axis,
    zeros,
)
from numlift.passes.autodiff import convergence, forward, reverse
from numlift.passes.autodiff.scalars import (
    choose,
    either,
    flag,
    held,
    largest,
    magnitude,
    number,
    relaxed,
    rounding_of,
)
from numlift.passes.autodiff.tangents import refuse, where_flagged
from numlift.passes.batching import batch
from numlift.passes.optimisation.dead_code import eliminate_dead_code
from numlift.passes.overrides import Rule, RuleKind
from numlift.passes.structure import has_side_effect, inline

_NO_DERIVATIVE = Failure(
    UnsupportedError,
    "the derivative of nl.fixed_point does not converge, because the step is no contraction at "
    "its fixed point.\n  Damp or normalise the step, or use a step of Newton's method.",
)
# A linear iteration has converged at the first relative change. Below the second, a lack of
# progress is rounding.
_CONVERGED, _NOISE = 1e-13, 1e-8
_PATIENCE = 1000


def with_implicit_derivatives(solution: Values, step: Program, parameters: Values) -> Values:
    """``solution``, a fixed point of ``step``, as a function of the step's ``parameters``."""
    return _with_sites(_implicit(solution, step, parameters), step, parameters)


# The identity on a fixed point, followed by the parameters of its step. The ``rule`` holds the
# step's program, from the state and the parameters to the state.
implicit = Primitive(
    "implicit",
    lambda *types, rule: types[: rule.outputs],
    lambda *operands, rule: operands[: rule.outputs],
    multiple_results=True,
)


def _implicit(solution: Values, step: Program, parameters: Values) -> Values:
    rule = Rule(RuleKind.CHECKPOINT, step, len(solution), len(parameters))
    return implicit.bind(*map(held, solution), *parameters, rule=rule)


def _first_half(*items: Any) -> Any:
    return list(items[: len(items) // 2])


# The identity on the first half of its operands. The second half only counts as used.
beside = Primitive("beside", _first_half, _first_half, multiple_results=True)
beside.define_jvp(lambda tangents, *_: _first_half(*tangents))
beside.define_batch(functools.partial(batch_all, beside))


def _as_identity(primitive: Primitive, engine: str, operands: Values, params: Any) -> Program:
    types = [x.type for x in operands]
    return stage(lambda inputs: primitive.evaluate(*inputs, **params), types)[0]


implicit.lowering_rule = functools.partial(_as_identity, implicit)
beside.lowering_rule = functools.partial(_as_identity, beside)


def _with_sites(solution: Values, step: Program, parameters: Values) -> Values:
    """``solution``, beside two more steps from it, in which singular points can be looked for.

    The second shows that a kink of the step feeds into itself.
    """
    step = eliminate_dead_code(step, effects=[p.fail_if])
    if any(map(has_side_effect, step.equations)):
        return solution
    return beside.bind(
        *solution, *inline(step, [*inline(step, [*solution, *parameters]), *parameters])
    )


def _linearisable(rule: Rule, varied: Sequence[bool]) -> Program:
    """The step without its output, and with the limits of the loops inside it."""
    step = eliminate_dead_code(rule.program, effects=[p.fail_if])
    if any(map(has_side_effect, step.equations)):
        refuse("a fixed point whose step draws or calls back", current_builder().source)
    return convergence.with_limits(step, varied, later=trace_context.derivative_order)


def _solve_linear(step: Callable[[Values], Values], types: Sequence[ArrayType]) -> Values:
    """The fixed point of an affine ``step``, to rounding, with its own implicit derivative."""
    program, parameters = stage(step, types)
    program, rounding = eliminate_dead_code(program, [p.fail_if]), rounding_of(list(types))
    converged, noise = max(_CONVERGED, 4 * rounding), max(_NOISE, 100 * rounding)

    def advance(_: Values, carried: Values) -> Values:
        (count, best, best_at), before = carried[1:4], carried[4:]
        after = inline(program, [*before, *map(held, parameters)])
        error = number(0)
        for old, new in zip(before, after, strict=True):
            change, scale = magnitude(new - old), magnitude(new) + 1e-3 * largest(new)
            error = call(np.maximum, error, largest(p.select(change == 0, change, change / scale)))
        # A NaN that no overflow can have made came from outside, and is passed on.
        is_huge = either(largest(x) > float(np.finfo(x.dtype).max) ** 0.5 for x in before)
        error = choose(call(np.isnan, error) & ~is_huge, number(0), error)
        is_better = error < best * (1 - 1e-7)
        best, best_at = choose(is_better, error, best), choose(is_better, count, best_at)
        patience = np.where(best <= noise, 20, _PATIENCE + best_at)
        going = (best > converged) & (count - best_at < patience) & ~call(np.isnan, error)
        return [going, count + 1, best, best_at, *after]

    with relaxed():
        initial = [flag(True), index(0), number(np.inf), index(0), *map(zeros, types)]
        _, _, best, _, *solution = loop([], initial, advance)
        p.fail_if.bind(best > noise, error=_NO_DERIVATIVE)
    return _implicit(solution, program, parameters)


@implicit.define_jvp
def _implicit_jvp(tangents: Tangents, results: Values, *operands: Value, rule: Rule) -> Tangents:
    count = rule.outputs
    given = [tangent for tangent in tangents[count:] if tangent is not None]
    if not given:
        return [None] * count
    varied = [*(True for _ in results), *(tangent is not None for tangent in tangents[count:])]
    program, point = _linearisable(rule, varied), [*results, *operands[count:]]
    # Kept apart, the constant term adds no rounding error to a solution far smaller than its parts.
    by_parameters = forward.jvp(program, [*(False for _ in results), *varied[count:]])
    by_state = forward.jvp(program, [k < count for k in range(len(varied))])
    constant = inline(by_parameters, [*point, *given])[count:]

    def step(state: Values) -> Values:
        return list(map(operator.add, constant, inline(by_state, [*point, *state])[count:]))

    return list(_solve_linear(step, [x.type for x in results]))


def _implicit_vjp(
    cotangents: Tangents, varying: Sequence[bool], *operands: Value, rule: Rule
) -> Tangents:
    count = rule.outputs
    solution, varied = implicit.bind(*operands, rule=rule), [*[True] * count, *varying[count:]]
    step, types = _linearisable(rule, varied), [x.type for x in solution]
    _, pullback = reverse.vjp(step, [*solution, *operands[count:]], varied, [True] * count)
    backward, residuals = stage(pullback, types)
    by_state = eliminate_dead_code(replace(backward, outputs=backward.outputs[:count]))
    given = list(map(or_zeros, cotangents, types))

    def adjoint(state: Values) -> Values:
        return list(map(operator.add, given, inline(by_state, [*state, *residuals])))

    found = inline(backward, [*_solve_linear(adjoint, types), *residuals])[count:]
    return [*(None for _ in solution), *where_flagged(found, varied[count:])]


implicit.vjp_rule = _implicit_vjp


@implicit.define_batch
def _implicit_batch(size: Size, batched: Sequence[bool], *operands: Value, rule: Rule) -> Values:
    count = rule.outputs
    solution = with_batch_axis(size, batched[:count], operands[:count])
    flags = [*(True for _ in solution), *batched[count:]]

    def for_all(inputs: Values) -> Values:
        outputs, is_batched = batch(rule.program, size, inputs, flags)
        return with_batch_axis(size, is_batched, outputs)

    step, _ = stage(for_all, [x.type for x in (*solution, *operands[count:])])
    return implicit.bind(*solution, *operands[count:], rule=replace(rule, program=step))
