"""Lowering of the matrix products that BLAS does faster than fused loops would."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from numlift.engines.native.lower import views
from numlift.engines.native.lower.buffers import BufferAssignment
from numlift.engines.native.lower.partition import Partitioner, call_python, step_rule
from numlift.engines.native.plan.nodes import estimate
from numlift.engines.native.plan.operands import Location, Scalar, View
from numlift.engines.native.plan.steps import If, LibraryCall
from numlift.engines.native.prepare.products import is_large_product, matrix_axes, matrix_shape
from numlift.ir import ArrayType, Atom, Equation, Program, Var
from numlift.ir.sizes import product
from numlift.ops import primitives

# Fused loops beat BLAS for longer if the largest of the three need never be stored.
_WIDEST_UNSTORED, _LARGEST_BESIDE_UNSTORED, _LONGEST_FUSED_SUM = 32, 128 * 128, 1024
# Longer still if it is tall, so that its rows are clearly the loop to share.
_TALL, _FAVOUR_IF_TALL = 4, 4
_NARROWEST_BLOCK = 16
# OpenBLAS shares out a product of more multiplications than this.
_LARGEST_UNTHREADED = 1 << 18


def _is_block_product(equation: Equation) -> bool:
    """In a loop, its operands are in memory already."""
    batch, *sizes = (*matrix_shape(equation, 0), matrix_shape(equation, 1)[2])
    return batch == 1 and not equation.relaxed and min(map(estimate, sizes)) >= _NARROWEST_BLOCK


def _spares_a_large_matrix(partitioner: Partitioner, equation: Equation) -> bool:
    """Whether BLAS would spend its time on storing or fetching what fused loops only pass on."""
    shapes = [matrix_shape(equation, side) for side in (0, 1)]
    rows, inner, columns = (estimate(n, may_grow=True) for n in (*shapes[0][1:], shapes[1][2]))
    narrowest, middle, longest = sorted((rows, inner, columns))
    beside = _LARGEST_BESIDE_UNSTORED * (_FAVOUR_IF_TALL if longest >= _TALL * middle else 1)
    if narrowest > _WIDEST_UNSTORED and narrowest * middle > beside:
        return False
    if narrowest > 2 * _WIDEST_UNSTORED or 2 * narrowest > middle:
        return False
    if narrowest == inner:
        return True
    made_by = partitioner.pending_equation(equation.operands[narrowest == rows])
    is_computed = made_by is not None and not views.is_view(made_by)
    return is_computed and (inner == longest or inner <= _LONGEST_FUSED_SUM)


def _suits_blas(partitioner: Partitioner, equation: Equation) -> bool:
    is_real = equation.results[0].type.dtype.kind == "f"
    is_large = is_large_product(equation, partitioner.builder.tuning) and not (
        is_real and _spares_a_large_matrix(partitioner, equation)
    )
    is_large = is_large or (partitioner.builder.in_loop and _is_block_product(equation))
    if not is_large or equation.results[0].type.dtype.kind not in "fc":
        return False
    return not equation.relaxed or not any(
        _is_identity_like(partitioner, x) for x in equation.operands
    )


def _is_identity_like(partitioner: Partitioner, atom: Atom) -> bool:
    """Whether it is zero but where two positions are equal, so that a fused sum has one term."""
    made_by = partitioner.pending_equation(atom)
    if made_by is None or made_by.primitive is not primitives.select:
        return (
            made_by is not None
            and views.is_view(made_by)
            and _is_identity_like(partitioner, made_by.operands[0])
        )
    test = partitioner.pending_equation(made_by.operands[0])
    if test is None or test.primitive is not primitives.ufunc(np.equal):
        return False
    for side in test.operands:
        while (
            source := partitioner.pending_equation(side)
        ) and source.primitive is primitives.broadcast:
            side = source.operands[0]
        if source is None or source.primitive is not primitives.iota:
            return False
    return True


def _matrices(buffers: BufferAssignment, equation: Equation, side: int) -> View:
    order = [d for group in matrix_axes(equation, side) for d in group]
    array = views.transposed(buffers.array(equation.operands[side]), order)
    stack = views.reshaped(array, matrix_shape(equation, side))
    if stack is None or not any(
        stack.strides[a] == 1 and estimate(stack.strides[b]) >= estimate(stack.shape[a])
        for a, b in ((1, 2), (2, 1))
    ):
        stack = views.reshaped(buffers.copy(array), matrix_shape(equation, side))
    assert stack is not None
    return stack


def _in_strips(left: View, right: View, result: View) -> list[View]:
    """One product as a stack of smaller ones, for which BLAS starts no threads beside ours."""
    rows, most = left.shape[1], _LARGEST_UNTHREADED // max(estimate(product(right.shape)), 1)
    heights = range(most, _NARROWEST_BLOCK - 1, -1) if isinstance(rows, int) and rows > most else ()
    if (height := next((each for each in heights if rows % each == 0), None)) is None:
        return [left, right, result]

    def cut(x: View) -> View:
        shape = (rows // height, height, x.shape[2])
        return replace(x, shape=shape, strides=(height * x.strides[1], *x.strides[1:]))

    repeated = replace(
        right, shape=(rows // height, *right.shape[1:]), strides=(0, *right.strides[1:])
    )
    return [cut(left), repeated, cut(result)]


@step_rule(primitives.dot, when=_suits_blas)
def _dot(partitioner: Partitioner, equation: Equation) -> list[Location]:
    buffers, builder, (var,) = partitioner.buffers, partitioner.builder, equation.results
    left, right = (_matrices(buffers, equation, side) for side in (0, 1))
    (batch, rows, inner), columns = left.shape, right.shape[2]
    result = buffers.destinations.get(var) or buffers.allocate(var.type)
    stack = views.reshaped(result, (batch, rows, columns))
    assert stack is not None
    arrays = [left, right, stack]
    if builder.shared is not None and batch == 1:
        arrays = _in_strips(*arrays)
    sizes = arrays[0].shape[1], inner, columns
    builder.add(LibraryCall("dot", np.matmul, tuple(arrays), sizes, equation.source))
    if equation.params["strong"]:  # BLAS gives NaN for zero times infinity.
        (has_nan,) = Partitioner(BufferAssignment(builder, _has_nan(var), [result])).run()
        assert isinstance(has_nan, Scalar)
        with builder.nested() as steps:
            call_python(buffers, equation, [result])
        builder.add(If(has_nan, tuple(steps), (), equation.source, is_rare=True))
    return [builder.loaded(result)]


def _has_nan(like: Atom) -> Program:
    array, axes = Var(like.type), tuple(range(like.type.ndim))
    nans, found = Var(ArrayType(like.type.shape, bool)), Var(ArrayType((), bool))
    equations = (
        Equation(primitives.ufunc(np.isnan), (array,), (nans,)),
        Equation(primitives.reduce, (nans,), (found,), {"combine": np.logical_or, "axes": axes}),
    )
    return Program((array,), equations, (found,))
