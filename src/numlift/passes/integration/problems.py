"""The primitives ``sealed`` and ``solution``, which hide a solver and differentiate its result."""

from __future__ import annotations

import abc
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from numlift.ir import ArrayType, Equation, Primitive, Program, Size, Symbol, current_builder
from numlift.ir.context import trace_context
from numlift.ir.value import Value
from numlift.ops import Failure, as_array, cast
from numlift.ops import primitives as p
from numlift.ops.primitives.rules.cotangent import Tangents
from numlift.ops.primitives.shorthand import (
    Values,
    index,
    loop,
    row,
    section,
    set_row,
    stage,
    with_batch_axis,
    zeros,
)
from numlift.passes.autodiff import convergence
from numlift.passes.autodiff.implicit import beside
from numlift.passes.autodiff.scalars import choose, greatest, held, largest, number, relaxed
from numlift.passes.batching import batch
from numlift.passes.dependence import downstream
from numlift.passes.optimisation.dead_code import eliminate_dead_code
from numlift.passes.structure import CONTROL, emit_outputs, inline, repeat, restaged

# Runs its ``body``. It has no batching rule, so each batch element takes steps of its own.
sealed = Primitive(
    "sealed",
    lambda *types, body: body.output_types,
    lambda *operands, body: body(operands),
    multiple_results=True,
    cost=10_000,
)
sealed.lowering_rule = lambda engine, operands, params: params["body"]


def seal(emit: Callable[[], Sequence[Value]]) -> Values:
    """What ``emit`` computes, as one equation that has no derivative."""
    with relaxed(False):
        body, operands = stage(lambda _: emit(), ())
        return sealed.bind(*map(held, operands), body=body)


@dataclass(frozen=True, eq=False)
class Problem(abc.ABC):
    """An integral or an ODE of ``function``, whose last inputs are the problem's last operands."""

    function: Program

    @abc.abstractmethod
    def push(self, value: Value, operands: Values, tangents: Tangents) -> Value:
        """Emit the tangent of the problem's solution, whose value is given."""

    @abc.abstractmethod
    def pull(
        self, value: Value, operands: Values, varied: Sequence[bool], cotangent: Value
    ) -> Tangents:
        """Emit the cotangents of the ``varied`` operands."""

    def marked(self, value: Value, operands: Sequence[Value]) -> Value:
        """``value``, which is the solution, as a differentiable function of ``operands``."""
        return solution(value, *operands, problem=self)

    def linearisable(self, varied: Sequence[bool]) -> Program:
        """The function for a derivative's solve, with the limits of the loops inside it.

        It has no output, and gives NaN outside its domain, which the first solve has checked.
        """
        function = restaged(self.function, lambda x, _: [] if _checks_domain(x) else None)
        later = trace_context.derivative_order
        return convergence.with_limits(quiet(function), varied, later=later)

    @property
    def free_symbols(self) -> frozenset[Symbol]:
        return self.function.free_symbols

    def with_sizes(self, sizes: Mapping[Symbol, Size]) -> Self:
        return replace(self, function=self.function.with_sizes(sizes))

    def __str__(self) -> str:
        return type(self).__name__


def _checks_domain(equation: Equation) -> bool:
    error = equation.params.get("error")
    return isinstance(error, Failure) and issubclass(error.kind, ArithmeticError | ValueError)


# The identity on a problem's solution, which the problem's operands follow.
solution = Primitive("solution", lambda value, *_, problem: value, lambda value, *_, problem: value)
solution.lowering_rule = lambda engine, operands, params: stage(
    lambda inputs: inputs[:1], [x.type for x in operands]
)[0]


@solution.define_jvp
def _solution_jvp(tangents: Tangents, value: Value, *operands: Value, problem: Problem) -> Any:
    if all(tangent is None for tangent in tangents[1:]):
        return None
    return problem.push(held(value), list(operands[1:]), tangents[1:])


def _solution_vjp(
    cotangents: Values, varying: Sequence[bool], value: Value, *operands: Value, problem: Problem
) -> Tangents:
    if not any(varying[1:]):
        return []
    return [None, *problem.pull(held(value), list(operands), varying[1:], cotangents[0])]


solution.vjp_rule = _solution_vjp


def quiet(program: Program) -> Program:
    """The program without its prints and warnings, for a solver that runs it further times."""
    return eliminate_dead_code(program, effects=[p.fail_if])


def beside_sample(value: Value, function: Program, point: Values) -> Value:
    """``value``, beside one call of ``function`` in which singular points can be looked for.

    The call keeps the checks and guards that need neither its first two inputs nor a solver.
    """

    def without_solvers(equation: Equation, operands: Values) -> Values | None:
        if equation.primitive is sealed:
            return [zeros(var.type) for var in equation.results]
        return operands[:1] if equation.primitive is solution else None

    looped = (
        var for equation in function.equations if equation.programs for var in equation.results
    )
    moving = downstream(function, [*function.inputs[:2], *looped])
    fixed = tuple(x for x in function.equations if x not in moving and not x.programs)
    inline(quiet(Program(function.inputs, fixed, ())), point)
    pure = eliminate_dead_code(function, effects=())
    return beside.bind(value, *emit_outputs(pure, point, without_solvers))[0]


def smoothly(function: Program, arguments: Values) -> Value:
    """The function's result, in a call that has no effect and in which no site is looked for."""

    def emit(equation: Equation, operands: Values) -> Values | None:
        with current_builder().smoothly():
            return None if equation.primitive in CONTROL else repeat(equation, operands)

    return emit_outputs(eliminate_dead_code(function, effects=()), arguments, emit)[0]


def advanced(
    slope: Callable[[Value, Value], Value], orders: int, t: Value, y: Value, by: Value
) -> Value:
    """``y`` after a step ``by``, whose value is 0, so that only its derivatives matter.

    Picard's iteration with a Gauss rule makes them exact, to so many ``orders``.
    """

    def iterate(step: Value, order: int) -> Value:
        nodes, weights = np.polynomial.legendre.leggauss((order + 1) // 2)
        result = y
        for node, weight in zip((nodes + 1) / 2, weights / 2, strict=True):
            part = node * step
            rate = slope(t + part, iterate(part, order - 1)) if order > 1 else held(slope(t, y))
            length = cast(stretched(weight * step, y.shape), y.dtype)
            result = result + strongly(length, rate)
        return result

    return iterate(by, orders)


def strongly(x: Value, y: Value) -> Value:
    """The product of two arrays of one type, in which zero times anything is zero."""
    return p.strong_multiply(x, y) if x.dtype.kind == "f" else x * y


def summed(x: Any, axis: int | None = None) -> Any:
    """A solver's own sum. It has no order of NumPy's to keep, so it needs no test for overflow."""
    with relaxed():
        return np.sum(x, axis=axis)


def one_by_one(function: Callable[..., Value], *arrays: Any) -> Value:
    """``function`` of each row of ``arrays``, stacked, by a loop that holds one copy of it."""
    program, fixed = stage(lambda xs: [function(*xs)], map(_row_type, arrays))
    count, (result,) = arrays[0].shape[0], program.output_types
    blank = zeros(ArrayType((count, *result.shape), result.dtype))

    def step(counter: Values, carried: Values) -> Values:
        rows = [row(x, counter[0]) for x in arrays]
        return [set_row(carried[0], counter[0], *inline(program, [*rows, *fixed]))]

    return blank if count == 0 else loop([index(count)], [blank], step)[0]


def at_once(function: Callable[..., Sequence[Value]], *arrays: Value) -> Values:
    """The results of ``function`` for each row of ``arrays``, stacked, by batching."""
    program, fixed = stage(lambda xs: function(*xs), map(_row_type, arrays))
    count, flags = arrays[0].shape[0], [*(True for _ in arrays), *(False for _ in fixed)]
    outputs, batched = batch(program, count, [*arrays, *fixed], flags)
    return with_batch_axis(count, batched, outputs)


def _row_type(x: Value) -> ArrayType:
    return ArrayType(x.shape[1:], x.dtype)


def stretched(x: Any, shape: Any) -> Value:
    """``x``, broadcast to a shape."""
    return as_array(np.broadcast_to(x, shape))


def taken(x: Any, places: Any) -> Any:
    """The rows of ``x`` at these ``places``, which need no check."""
    return p.gather(x, places, axes=(0,), batch=0)


def joined(arrays: Sequence[Any]) -> Value:
    """The elements of all the arrays, in one vector."""
    return as_array(np.concatenate([np.ravel(x) for x in arrays]))


def parted(vector: Value, types: Sequence[ArrayType]) -> Values:
    """The arrays of these types that ``joined`` made a vector of."""
    starts = itertools.accumulate((type.size for type in types), initial=0)
    parts = (section(vector, 0, at, type.size) for at, type in zip(starts, types, strict=False))
    return [
        cast(p.reshape(x if type.dtype.kind == "c" else x.real, shape=type.shape), type.dtype)
        for x, type in zip(parts, types, strict=True)
    ]


def relative_size(tangents: Sequence[Value], operands: Sequence[Value]) -> Value:
    """The factor from a value's absolute tolerance to that of its tangent in this direction."""
    pairs = zip(tangents, operands, strict=True)
    size = greatest(largest(tangent / np.fmax(abs(x), 1)) for tangent, x in pairs)
    return choose(size > 0, size, number(1))
