"""What the checks on loops share: errors, a way to watch a body's equations, and arithmetic."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Container, Iterable, Iterator
from typing import TypeAlias

import numpy as np

from numlift.errors import UnsupportedError
from numlift.ir import ArrayType, Equation, Program, current_builder
from numlift.ir.program import nested_in
from numlift.ir.sizes import product
from numlift.ir.value import Value, call, filled
from numlift.ops import primitives as p
from numlift.ops.emit import Failure
from numlift.ops.primitives.shorthand import Values, spread, zeros
from numlift.passes.autodiff.tangents import is_inexact
from numlift.passes.structure import emit_outputs, with_state

Emit: TypeAlias = Callable[[Equation, Values], Values]
# Combines a scalar, by a ufunc, over the batch elements that must stay in step.
Agree: TypeAlias = Callable[[Value, np.ufunc], Value]
Visit: TypeAlias = Callable[[Equation, Values, Values, Values], Values]

UNSETTLED = Failure(
    UnsupportedError,
    "this loop met its tolerance before its derivative had converged, as after a warm start, and "
    "further iterations do not make it converge.\n  Write the solver with nl.fixed_point, give it "
    "a derivative with nl.custom_jvp, tighten its tolerance, or start it further from its "
    "solution.",
)
STAIRCASE = Failure(
    UnsupportedError,
    "the result of this search depends on a differentiated value only through comparisons, as in "
    "bisection, so the chain rule misses its slope.\n  Pass the result to nl.fixed_point as the "
    "start of a Newton step, give it a derivative with nl.custom_jvp, or hold it fixed with "
    "nl.stop_gradient.",
)
UNROLLED = Failure(
    UnsupportedError,
    "this loop met its tolerance before its derivative had converged, as after a warm start, and "
    "it cannot be continued because it does not stay a loop.\n  Tighten its tolerance, let no list "
    "grow in it and no variable change its shape, write it with nl.fixed_point, or hold its inputs "
    "fixed with nl.stop_gradient.",
)
REFUSALS = (UNSETTLED, STAIRCASE)


def watch(
    program: Program,
    arguments: Values,
    notes: Values,
    watched: Container[Equation],
    visit: Visit,
    emit: Emit,
) -> tuple[Values, Values]:
    """Emit a program by ``emit``, and give its outputs and the final ``notes``.

    After each ``watched`` equation, unless it is in a ``while`` loop,
    ``visit(equation, operands, results, notes)`` gives the results to go on with. It may replace
    items of ``notes``.
    """
    notes = list(notes)

    def branch(nested: Program, arguments: Values, notes: Values) -> Values:
        outputs, notes = watch(nested, arguments, notes, watched, visit, emit)
        return [*outputs, *notes]

    def each(equation: Equation, operands: Values) -> Values:
        is_entered = equation.primitive in (p.cond, p.for_loop)
        if is_entered and any(x in watched for x in nested_in(equation)):
            results, notes[:] = with_state(equation, operands, notes, branch)
        else:
            results = emit(equation, operands)
        if equation not in watched:
            return results
        with current_builder().like(equation, relaxed=True):
            return visit(equation, operands, results, notes)

    return emit_outputs(program, arguments, each), notes


def split(values: Values, sizes: Iterable[int]) -> list[Values]:
    """Consecutive parts of a list, of the given sizes."""
    rest = iter(values)
    return [list(itertools.islice(rest, size)) for size in sizes]


def flag(value: bool) -> Value:
    return filled((), value, bool)


def either(flags: Iterable[Value]) -> Value:
    return functools.reduce(operator.or_, flags, flag(False))


@contextlib.contextmanager
def relaxed(is_relaxed: bool = True) -> Iterator[None]:
    """Mark the equations that are emitted meanwhile as none of the user's, or stop doing so."""
    builder = current_builder()
    saved, builder.relaxed = builder.relaxed, is_relaxed
    try:
        yield
    finally:
        builder.relaxed = saved


def number(value: float) -> Value:
    return filled((), value, np.float64)


def held(x: Value) -> Value:
    """``x`` with no tangent."""
    return p.cancelling(x) if is_inexact(x.type) else x


def finite_or_zero(x: Value) -> Value:
    return p.select(call(np.isfinite, x), x, zeros(x.type))


def choose(condition: Value, if_true: Value, if_false: Value) -> Value:
    """One of two arrays, by a scalar."""
    return p.select(spread(condition, if_true.shape), if_true, if_false)


def everywhere(x: Value) -> Value:
    return p.reduce(x, combine=np.logical_and, axes=tuple(range(x.ndim))) if x.ndim else x


def magnitude(x: Value) -> Value:
    """The absolute values, in double precision."""
    size = abs(x)
    return size if size.dtype == np.float64 else p.convert(size, dtype=np.dtype(np.float64))


def largest(x: Value) -> Value:
    """The maximum norm, in double precision. It is NaN if an element is."""
    norm: Value = np.max(magnitude(x), initial=0.0) if x.ndim else magnitude(x)
    return norm


def greatest(norms: Iterable[Value]) -> Value:
    """The maximum of some nonnegative scalars, or 0."""
    return functools.reduce(functools.partial(call, np.maximum), norms, number(0))


def generic(type: ArrayType, salt: int) -> Value:
    """Numbers between -0.6 and 1.4 with no pattern that a model could share."""
    if not type.shape:
        return filled((), 0.9 + 0.5 * np.cos(2.4 * salt), type.dtype)
    serial = p.convert(p.iota(size=product(type.shape)), dtype=np.dtype(np.float64))
    turns = (serial * serial) * 0.6180339887498949 + (serial + 1) * (
        0.7548776662466927 * (salt + 1)
    )
    numbers = p.convert(2 * (turns - np.floor(turns)) - 0.6, dtype=type.dtype)
    return p.reshape(numbers, shape=type.shape)


def direction(point: Values) -> Values:
    """A generic tangent for each value, of about its size or else of about 1."""
    sizes = (abs(finite_or_zero(held(x))) + 1 for x in point)
    return [generic(point[salt].type, salt) * size for salt, size in enumerate(sizes)]


def rounding_of(types: list[ArrayType]) -> float:
    """The largest machine epsilon among floating types."""
    return max(float(np.finfo(type.dtype).eps) for type in types if is_inexact(type))
