"""Fixed points, whose derivatives come from the implicit function theorem.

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

from numlift import capture
from numlift.capture import trees
from numlift.capture.control.policy import rolling_solvers
from numlift.errors import UnsupportedError
from numlift.ir import ArrayType, Primitive, Program, Size, building, current_builder
from numlift.ir.value import Value, call
from numlift.ops import Failure, cast
from numlift.ops import primitives as p
from numlift.ops.primitives.matrices import anywhere
from numlift.ops.primitives.rules.cotangent import Tangents
from numlift.ops.primitives.shorthand import (
    Values,
    batch_all,
    index,
    loop,
    or_zeros,
    stage,
    with_lanes,
    zeros,
)
from numlift.ops.refusals import misuse
from numlift.passes.autodiff import convergence, forward, reverse
from numlift.passes.autodiff.convergence.rewriting import (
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
from numlift.passes.autodiff.tangents import is_inexact, refuse, where_flagged
from numlift.passes.batching import batch
from numlift.passes.optimisation.dead_code import eliminate_dead_code
from numlift.passes.overrides import Form, Rule
from numlift.passes.structure import has_side_effect, inline
from numlift.transforms.functions import Arguments, Call, awaited_orders, tracers

_NO_LIMIT = Failure(
    RuntimeError,
    "nl.fixed_point has not converged after {} iterations.\n"
    "  Damp the step, start closer, or raise tol or max_iterations.",
)
_NO_DERIVATIVE = Failure(
    UnsupportedError,
    "the derivative of nl.fixed_point does not converge, because the step is no contraction at "
    "its fixed point.\n  Damp or normalise the step, or use a step of Newton's method.",
)
# A linear iteration has converged at the first relative change. Below the second, a lack of
# progress is rounding.
_CONVERGED, _NOISE = 1e-13, 1e-8
_PATIENCE = 1000


def fixed_point(
    step: Callable[..., Any],
    start: Any,
    *args: Any,
    tol: float = 1e-12,
    max_iterations: int = 1_000_000,
) -> Any:
    """The ``x`` for which ``x == step(x, *args)``, found by repeating that step from ``start``.

    Its derivatives are the implicit ones, in both modes and to any order, by ``args`` and by
    whatever ``step`` closes over. They do not depend on ``start`` or on the iterations made, and
    nor does their memory. ``step`` must be a contraction near the result, as a Newton step is.

    Args:
        step: Gives the next ``x``, with the structure and shapes of ``start``.
        start: A number, an array or a nest of them. Integers are taken as floats.
        *args: Further arguments of ``step``.
        tol: The iteration ends once no element changes by more than ``tol * max(1, abs(x))``, or
            by more than rounding does.
        max_iterations: After this many steps, ``RuntimeError`` is raised.

    Returns:
        The last ``x``. A NaN or an infinity ends the iteration, and is returned.
    """
    leaves, structure = trees.flatten(start)
    if building() is None:
        return _in_python(step, structure, leaves, args, tol, max_iterations)
    state = [_as_inexact(capture.to_value(trees.as_array(leaf))) for leaf in leaves]
    program, parameters = _capture_step(step, structure, [x.type for x in state], args)
    state = [
        _as_inexact(x, type.dtype) for x, type in zip(state, program.input_types, strict=False)
    ]
    bound, cap, fixed = held(capture.to_value(tol)), capture.to_value(max_iterations), parameters

    def advance(_: Values, carried: Values) -> Values:
        count, before = carried[2], carried[3:]
        after = inline(program, [*before, *map(held, fixed)])
        pairs = zip(before, after, strict=True)
        with relaxed():
            changes = (anywhere(_has_changed(a, b, bound)) for a, b in pairs)
            finite = (~anywhere(~call(np.isfinite, x)) for x in after)
            is_open = functools.reduce(operator.and_, finite, either(changes))
        return [is_open & (count + 1 < cap), is_open, count + 1, *after]

    _, is_open, count, *final = loop(
        [], [flag(True), flag(True), index(0), *map(held, state)], advance
    )
    p.fail_if.bind(is_open, count, error=_NO_LIMIT)
    if awaited_orders():
        final = _with_sites(_implicit(final, program, parameters), program, parameters)
    return structure.unflatten(tracers(final))


def _has_changed(before: Any, after: Any, tol: Any) -> Any:
    """Whether each element has changed by more than the tolerance, for arrays or values."""
    bound = np.maximum(tol, 4 * float(np.finfo(after.dtype).eps))
    return abs(after - before) > bound * np.maximum(abs(after), 1)


def _check_like(result: trees.Structure, shapes: Any, start: trees.Structure, wanted: Any) -> None:
    if result != start or shapes != wanted:
        problem = (
            f"nl.fixed_point starts from {start} with the shapes {wanted}, but its step gives "
            f"{result} with the shapes {shapes}"
        )
        raise misuse(ValueError, problem, "Give the start the structure and shapes of the result")


def _in_python(
    step: Callable[..., Any],
    structure: trees.Structure,
    leaves: list[Any],
    args: Sequence[Any],
    tol: float,
    max_iterations: int,
) -> Any:
    def copied(leaf: Any) -> Any:
        array = np.array(leaf)
        return array if array.dtype.kind in "fc" else array.astype(float)

    state, count = list(map(copied, leaves)), 0
    while True:
        result, found = trees.flatten(step(structure.unflatten(x.copy()[()] for x in state), *args))
        before, state, count = state, list(map(copied, result)), count + 1
        _check_like(found, [x.shape for x in state], structure, [x.shape for x in before])
        pairs = zip(before, state, strict=True)
        is_finite = all(np.isfinite(x).all() for x in state)
        if not (is_finite and any(_has_changed(a, b, tol).any() for a, b in pairs)):
            return structure.unflatten(x[()] for x in state)
        if count >= max_iterations:
            raise _NO_LIMIT(count)


def _as_inexact(x: Value, dtype: Any = None) -> Value:
    return Value(cast(x, dtype or (x.dtype if is_inexact(x.type) else np.dtype(float))).atom)


def _capture_step(
    step: Callable[..., Any],
    structure: trees.Structure,
    types: list[ArrayType],
    args: Sequence[Any],
) -> tuple[Program, Values]:
    """A program from the state and some parameters to the next state, and those parameters."""
    count = len(types)
    for _ in range(3):  # The step may promote the state's dtypes.
        placeholders = structure.unflatten(tracers(list(map(zeros, types))))
        inputs = dict(enumerate(map(capture.Input.of_type, types)))
        with rolling_solvers(convergence.is_solver):
            traced = Call(step, Arguments((placeholders, *args), {}), inputs)
        results = traced.program.output_types[: traced.structure.leaf_count]
        _check_like(
            traced.structure, [x.shape for x in results], structure, [x.shape for x in types]
        )
        if any(leaf >= count for leaf in traced.written):
            problem = "the step of nl.fixed_point writes to one of its further arguments"
            raise misuse(ValueError, problem, "Write to a copy, or make it a part of the state")
        settled = [x if is_inexact(x) else ArrayType(x.shape, float) for x in results]
        if settled == types:
            break
        types = settled
    else:
        problem = "the dtypes of the state of nl.fixed_point keep changing"
        raise misuse(TypeError, problem, "Convert the step's result to one dtype")

    def run(inputs: Values) -> Values:
        return list(map(_as_inexact, inline(traced.program, inputs)[:count]))

    return stage(run, traced.program.input_types)[0], traced.operands[count:]


# The identity on a fixed point, followed by the parameters of its step. The ``rule`` holds the
# step's program, from the state and the parameters to the state.
implicit = Primitive(
    "implicit",
    lambda *types, rule: types[: rule.outputs],
    lambda *operands, rule: operands[: rule.outputs],
    multiple_results=True,
)


def _implicit(solution: Values, step: Program, parameters: Values) -> Values:
    rule = Rule(Form.CHECKPOINT, step, len(solution), len(parameters))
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
    return convergence.with_limits(step, varied, later=awaited_orders())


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
    solution = with_lanes(size, batched[:count], operands[:count])
    flags = [*(True for _ in solution), *batched[count:]]

    def for_all(inputs: Values) -> Values:
        outputs, has_lanes = batch(rule.program, size, inputs, flags)
        return with_lanes(size, has_lanes, outputs)

    step, _ = stage(for_all, [x.type for x in (*solution, *operands[count:])])
    return implicit.bind(*solution, *operands[count:], rule=replace(rule, program=step))
