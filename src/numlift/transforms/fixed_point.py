"""``nl.fixed_point``: runs the iteration, in plain Python or as a ``while`` loop of the program.

Its derivatives come from ``passes.autodiff.implicit``.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numlift import capture
from numlift.capture import trees
from numlift.capture.control.policy import rolling_solvers
from numlift.ir import ArrayType, Program, building
from numlift.ir.value import Value, call
from numlift.ops import Failure, cast
from numlift.ops import primitives as p
from numlift.ops.primitives.matrices import anywhere
from numlift.ops.primitives.shorthand import (
    Values,
    index,
    loop,
    stage,
    zeros,
)
from numlift.ops.refusals import misuse
from numlift.passes.autodiff import convergence
from numlift.passes.autodiff.implicit import with_implicit_derivatives
from numlift.passes.autodiff.scalars import (
    either,
    flag,
    held,
    relaxed,
)
from numlift.passes.autodiff.tangents import is_inexact
from numlift.passes.structure import inline
from numlift.transforms.functions import CallLeaves, TracedCall, awaited_orders, tracers

_NO_LIMIT = Failure(
    RuntimeError,
    "nl.fixed_point has not converged after {} iterations.\n"
    "  Damp the step, start closer, or raise tol or max_iterations.",
)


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
        final = with_implicit_derivatives(final, program, parameters)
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
            traced = TracedCall(step, CallLeaves((placeholders, *args), {}), inputs)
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
