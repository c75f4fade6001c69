"""``solution``: the primitive that marks the solution of a linear system with any operator.

Each derivative is one more solve, with the operator or its transpose, and is marked in turn. So no
derivative of any order looks at how a system is solved.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numlift.ir import Program, Size, Symbol, as_primitive
from numlift.ir.context import trace_context
from numlift.ir.value import Value
from numlift.ops.primitives.rules.cotangent import Tangents
from numlift.ops.primitives.shorthand import Values, or_zeros, stage, with_batch_axis, zeros
from numlift.passes.autodiff import convergence, forward, reverse
from numlift.passes.autodiff.implicit import beside
from numlift.passes.autodiff.scalars import held
from numlift.passes.autodiff.tangents import where_flagged
from numlift.passes.batching import batch
from numlift.passes.optimisation.dead_code import eliminate_dead_code
from numlift.passes.structure import inline


@dataclass(frozen=True, eq=False)
class LinearSystem:
    """Three programs, each from an array and the same parameters to an array of that type."""

    apply: Program
    solve: Program
    solve_transposed: Program

    def map(self, change: Callable[[Program], Program]) -> LinearSystem:
        return LinearSystem(*map(change, (self.apply, self.solve, self.solve_transposed)))

    @property
    def free_symbols(self) -> frozenset[Symbol]:
        return (
            self.apply.free_symbols | self.solve.free_symbols | self.solve_transposed.free_symbols
        )

    def with_sizes(self, sizes: Mapping[Symbol, Size]) -> LinearSystem:
        return self.map(lambda program: program.with_sizes(sizes))

    @functools.cached_property
    def transposed(self) -> LinearSystem:
        def apply(inputs: Values) -> Values:
            first, *parameters = inputs
            varied = [True, *(False for _ in parameters)]
            return reverse.vjp(self.apply, [zeros(first.type), *parameters], varied, [True])[1](
                [first]
            )

        program = eliminate_dead_code(stage(apply, self.apply.input_types)[0], effects=[])
        return LinearSystem(program, self.solve_transposed, self.solve)

    def __str__(self) -> str:
        return "linear"


@as_primitive(lambda x, *_, system: x)
def solution(x: Any, b: Any, *parameters: Any, system: LinearSystem) -> Any:
    """The identity on ``x``, for which ``system.apply(x, *parameters)`` is ``b``."""
    return x


def as_solution(x: Value, b: Value, parameters: Values, system: LinearSystem) -> Value:
    """``x`` as a function of the system, beside a product in which to look for singular points."""
    marked = solution(held(x), b, *parameters, system=system)
    return beside.bind(marked, *inline(system.apply, [marked, *parameters]))[0]


def _solved(system: LinearSystem, b: Value, parameters: Sequence[Value]) -> Value:
    (x,) = inline(system.solve, [held(b), *map(held, parameters)])
    return solution(x, b, *parameters, system=system)


def _linearisable(system: LinearSystem, varied: Sequence[bool]) -> Program:
    return convergence.with_limits(system.apply, varied, later=trace_context.derivative_order)


@solution.define_jvp
def _solution_jvp(
    tangents: Tangents, x: Value, _: Value, b: Value, *parameters: Value, system: LinearSystem
) -> Value:
    change, varied = or_zeros(tangents[1], b.type), [False, *(t is not None for t in tangents[2:])]
    if any(varied):
        given = [tangent for tangent in tangents[2:] if tangent is not None]
        program = forward.jvp(_linearisable(system, varied), varied)
        change = change - inline(program, [x, *parameters, *given])[1]
    return _solved(system, change, parameters)


def _solution_vjp(
    cotangents: Values, varying: Sequence[bool], *operands: Value, system: LinearSystem
) -> Tangents:
    parameters, varied = operands[2:], [False, *varying[2:]]
    adjoint = _solved(system.transposed, cotangents[0], parameters)
    if not any(varied):
        return [None, adjoint]
    point = [solution(*operands, system=system), *parameters]
    _, pullback = reverse.vjp(_linearisable(system, varied), point, varied, [True])
    return [None, adjoint, *where_flagged(pullback([-adjoint]), varied[1:])]


@solution.define_batch
def _solution_batch(
    size: Size, batched: Sequence[bool], *operands: Value, system: LinearSystem
) -> Value:
    x, b = with_batch_axis(size, batched[:2], operands[:2])

    def for_batch(program: Program) -> Program:
        def run(inputs: Values) -> Values:
            outputs, is_batched = batch(program, size, inputs, [True, *batched[2:]])
            return with_batch_axis(size, is_batched, outputs)

        return stage(run, [each.type for each in (x, *operands[2:])])[0]

    return solution(x, b, *operands[2:], system=system.map(for_batch))


def _as_identity(engine: str, operands: Values, params: Any) -> Program:
    return stage(lambda inputs: inputs[:1], [x.type for x in operands])[0]


solution.vjp_rule, solution.lowering_rule = _solution_vjp, _as_identity
