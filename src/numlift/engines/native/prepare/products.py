"""A ``dot`` seen as a stack of matrix products, and whether those are large enough for BLAS."""

from __future__ import annotations

from collections.abc import Sequence

from numlift.engines.native.plan.nodes import estimate
from numlift.engines.native.plan.target import Tuning
from numlift.ir import Equation, Shape, Size
from numlift.ir.sizes import product
from numlift.ops.primitives.reduction import free_axes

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
