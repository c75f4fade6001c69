"""Jacobians and Hessians of a program, each from one jvp or vjp batched over unit vectors.

A block has the axes of an output, then those of an input. Blocks come as a row for each seeded
output, with one for each varied input.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from numlift.ir import ArrayType, Program, Shape, Size
from numlift.ir.value import Value, filled
from numlift.ops import primitives as p
from numlift.ops.primitives.shorthand import (
    Values,
    index,
    permute,
    positions,
    section,
    serial_numbers,
    spread,
    stage,
    with_batch_axis,
)
from numlift.passes.autodiff.budget import batched_later
from numlift.passes.autodiff.forward import jvp
from numlift.passes.autodiff.reverse import vjp
from numlift.passes.batching import batch
from numlift.passes.overrides import override
from numlift.passes.structure import inline

Flags = Sequence[bool]
Blocks = list[Values]


def forward_jacobian(
    program: Program, arguments: Values, varied: Flags, seeded: Flags
) -> tuple[Values, Blocks]:
    """Emit the outputs and their Jacobian, by forward mode."""
    types = list(itertools.compress(program.input_types, varied))
    count = len(program.outputs)
    wanted = [*(False for _ in range(count)), *seeded]
    outputs, columns = _on_unit_vectors(jvp(program, varied), arguments, types, wanted)
    return outputs[:count], [
        [_last(block, type.ndim) for block, type in zip(row, types, strict=True)] for row in columns
    ]


def reverse_jacobian(
    program: Program, arguments: Values, varied: Flags, seeded: Flags
) -> tuple[Values, Blocks]:
    """Emit the outputs and their Jacobian, by reverse mode."""
    outputs, pullback = vjp(program, arguments, varied, seeded)
    types = [output.type for output in itertools.compress(outputs, seeded)]
    if (one := _only_unit(types)) is not None:
        return outputs, [pullback([one])]
    backward, residuals = stage(pullback, types)
    inputs = (*backward.inputs[len(types) :], *backward.inputs[: len(types)])
    backward = Program(inputs, backward.equations, backward.outputs)
    _, columns = _on_unit_vectors(backward, residuals, types, [True] * sum(varied))
    return outputs, [[column[row] for column in columns] for row in range(len(types))]


def hessian(
    program: Program, arguments: Values, varied: Flags, seeded: Flags, mirror: bool = True
) -> tuple[Values, Blocks, list[Blocks]]:
    """The outputs, their Jacobian and a square of blocks for each, by forward over reverse."""

    def first_order(inputs: Values) -> Values:
        outputs, blocks = reverse_jacobian(program, inputs, varied, seeded)
        return [*outputs, *itertools.chain(*blocks)]

    directions = sum(type.size for type in itertools.compress(program.input_types, varied))
    with batched_later(1 + directions, is_mapped=False):
        both, _ = stage(first_order, program.input_types)
    count, width = len(program.outputs), sum(varied)
    is_block = [position >= count for position in range(len(both.outputs))]
    values, second = forward_jacobian(both, arguments, varied, is_block)
    rows = [slice(row * width, (row + 1) * width) for row in range(sum(seeded))]
    squares = [second[row] for row in rows]
    if mirror and has_symmetric_hessian(program):
        shapes = [type.shape for type in itertools.compress(program.input_types, varied)]
        squares = [_from_upper_triangle(square, shapes) for square in squares]
    return values[:count], [values[count:][row] for row in rows], squares


def has_symmetric_hessian(program: Program) -> bool:
    """Holding a value fixed, or a custom rule, can make a "gradient" that is no function's."""
    return all(equation.primitive not in (p.stop_gradient, override) for equation in program.walk())


def _on_unit_vectors(
    program: Program, fixed: Values, types: Sequence[ArrayType], wanted: Flags
) -> tuple[Values, Blocks]:
    """Run ``program`` on each unit vector of its last inputs, which have ``types``.

    Each wanted output comes back in pieces, one for each such input, whose axes lead the piece.
    """
    if (one := _only_unit(types)) is not None:
        outputs = inline(program, [*fixed, one])
        return outputs, [[output] for output in itertools.compress(outputs, wanted)]
    *offsets, size = itertools.accumulate((type.size for type in types), initial=0)
    units = [_unit_vectors(size, *pair) for pair in zip(offsets, types, strict=True)]
    batched = [*(False for _ in fixed), *(True for _ in units)]
    outputs, is_batched = batch(program, size, [*fixed, *units], batched, share_effects=True)
    batches = itertools.compress(with_batch_axis(size, is_batched, outputs), wanted)
    return outputs, [
        [
            p.reshape(section(whole, 0, offset, type.size), shape=(*type.shape, *whole.shape[1:]))
            for offset, type in zip(offsets, types, strict=True)
        ]
        for whole in batches
    ]


def _only_unit(types: Sequence[ArrayType]) -> Value | None:
    """One scalar has one unit vector, which needs no batching."""
    return filled((), 1, types[0].dtype) if [type.shape for type in types] == [()] else None


def _unit_vectors(size: Size, offset: Size, type: ArrayType) -> Value:
    """Written as a comparison of indices, so that an engine can fold the zeros away."""
    shape = (size, *type.shape)
    own = serial_numbers(type.shape, offset) if type.shape else index(offset)
    is_unit = positions(shape, 0) == spread(own, shape, range(1, len(shape)))
    return p.select(is_unit, filled(shape, 1, type.dtype), filled(shape, 0, type.dtype))


def _last(x: Value, count: int, start: int = 0) -> Value:
    """Move ``count`` axes, from ``start`` on, to the end."""
    return permute(x, [*range(start), *range(start + count, x.ndim), *range(start, start + count)])


def _from_upper_triangle(square: Blocks, shapes: Sequence[Shape]) -> Blocks:
    """Mirror one triangle, which makes the other dead code and the result exactly symmetric."""

    def block(row: int, column: int) -> Value:
        own = square[row][column]
        if row < column or (row == column and not shapes[row]):
            return own
        start = own.ndim - len(shapes[row]) - len(shapes[column])
        mirrored = _last(square[column][row], len(shapes[column]), start)
        if row > column:
            return mirrored if mirrored.dtype == own.dtype else p.convert(mirrored, dtype=own.dtype)
        numbers, middle = serial_numbers(shapes[row]), start + len(shapes[row])
        rows = spread(numbers, own.shape, range(start, middle))
        return p.select(rows <= spread(numbers, own.shape, range(middle, own.ndim)), own, mirrored)

    return [[block(row, column) for column in range(len(shapes))] for row in range(len(shapes))]
