"""A ``dot`` seen as a stack of matrix products: which suit BLAS, and which should share a pass."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from numlift.engines.native.plan.nodes import estimate
from numlift.engines.native.plan.target import Tuning
from numlift.ir import Atom, Equation, Program, Shape, Size
from numlift.ir.liveness import needed
from numlift.ir.sizes import product
from numlift.ops import primitives as p
from numlift.ops.primitives.memory import write_window
from numlift.ops.primitives.reduction import free_axes
from numlift.passes.structure import never_raises

# BLAS takes a stack one matrix at a time, where fused loops give each thread its own.
_DEEP_STACK, _FAVOUR_IN_STACKS = 4, 4


def matrix_axes(equation: Equation, side: int) -> list[Sequence[int]]:
    """An operand's axes that make the batch, the rows and the columns."""
    batch, contract = equation.params["batch"][side], equation.params["contract"][side]
    free = free_axes(equation.operands[side].type.ndim, batch, contract)
    return [batch, contract, free] if side else [batch, free, contract]


def matrix_shape(equation: Equation, side: int) -> Shape:
    shape = equation.operands[side].type.shape
    return tuple(product(shape[d] for d in group) for group in matrix_axes(equation, side))


def is_large_product(equation: Equation, tuning: Tuning) -> bool:
    sizes: list[Size] = [*matrix_shape(equation, 0)[1:], matrix_shape(equation, 1)[2]]
    narrowest, middle, _ = sorted(estimate(size, may_grow=True) for size in sizes)
    is_stack = estimate(matrix_shape(equation, 0)[0]) >= _DEEP_STACK
    smallest = tuning.smallest_for_blas * (_FAVOUR_IN_STACKS if is_stack else 1)
    return narrowest >= tuning.narrowest_for_blas and narrowest * middle >= smallest


def with_shared_passes(program: Program, tuning: Tuning) -> Program:
    """``program``, with products of one large matrix and vectors together ahead of any stores.

    They then fuse, and read the matrix once.
    """
    equations, transposes = list(program.equations), dict[Atom, Atom]()
    firsts: dict[Atom, Equation] = {}
    for equation in program.equations:
        if equation.primitive is p.transpose:
            transposes[equation.results[0]] = equation.operands[0]
        if equation.primitive is not p.dot or is_large_product(equation, tuning):
            continue
        matrix = max(equation.operands, key=lambda x: estimate(x.type.size))
        if estimate(matrix.type.size, may_grow=True) < tuning.worth_sharing_a_pass:
            continue
        first = firsts.setdefault(transposes.get(matrix, matrix), equation)
        start, stop = equations.index(first), equations.index(equation)
        between = equations[start + 1 : stop + 1]
        moved = needed(between, equation.results, effects=False)
        is_free = all(never_raises(x.primitive, x.operands) for x in moved)
        if is_free and any(x.primitive is write_window for x in between):
            equations[start + 1 : stop + 1] = [*moved, *(x for x in between if x not in moved)]
    return replace(program, equations=tuple(equations)) if firsts else program
