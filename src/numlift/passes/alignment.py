"""Labels an equation's axes as ``einsum`` does, to show which of them pair up."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from numlift.ir import Equation, Shape
from numlift.ir.sizes import product
from numlift.ops import primitives as p
from numlift.ops.primitives import filters, opaque
from numlift.ops.primitives.indexing import remaining_axes
from numlift.ops.primitives.reduction import free_axes
from numlift.passes.structure import is_elementwise

Subscripts: TypeAlias = list[int | None]


def subscripts(equation: Equation) -> tuple[list[Subscripts], list[Subscripts]]:
    """A number for each axis of each operand, and of each result, of a plain equation.

    Axes with one number are paired position by position. A number that no result has is
    reduced over. ``None`` marks an axis whose positions are mixed or moved.
    """
    primitive, params = equation.primitive, equation.params
    shapes = [atom.type.shape for atom in (*equation.operands, *equation.results)]
    spelled: list[Any] = [list(range(len(shape))) for shape in shapes]
    if primitive is p.broadcast:
        spelled[0] = list(params["axes"])
    elif primitive is p.transpose:
        spelled[1] = list(params["axes"])
    elif primitive is p.reduce:
        spelled[1] = [axis for axis in spelled[0] if axis not in params["axes"]]
    elif primitive is p.reshape:
        spelled = _reshaped(*shapes)
    elif primitive is p.dot:
        spelled = _contracted(shapes, params["batch"], params["contract"])
    elif primitive in (p.gather, p.scatter):
        spelled = _indexed(primitive is p.scatter, shapes, params["axes"], params["batch"])
    else:
        apart = _axes_kept_apart(equation, shapes)
        spelled = [[axis if axis in apart else None for axis in each] for each in spelled]
    return spelled[: len(equation.operands)], spelled[len(equation.operands) :]


def _axes_kept_apart(equation: Equation, shapes: Sequence[Shape]) -> Sequence[int]:
    """For an operation that leaves every axis in its place."""
    primitive, params = equation.primitive, equation.params
    axes = range(len(shapes[0]) if shapes else 0)
    if is_elementwise(primitive) or primitive in (p.fail_if, p.iota):
        return axes
    if primitive in (p.concatenate, p.accumulate) or isinstance(primitive, p.Fourier):
        return [axis for axis in axes if axis != params["axis"]]
    if primitive in (p.window, p.update_window):
        part = shapes[-1 if primitive is p.window else 1]
        return [a for a in axes if part[a] == shapes[0][a] and params["steps"][a] == 1]
    if primitive in (opaque.wrap, opaque.unwrap):
        return range(min(map(len, shapes)))
    if primitive in (p.sort, p.argsort):
        return axes[:-1]
    if primitive is filters.correlate:
        return range(params["batch"])
    return axes[:-2] if isinstance(primitive, p.Lapack | p.Composite) else ()


def _reshaped(old: Shape, new: Shape) -> list[Subscripts]:
    def places(shape: Shape) -> list[Any]:
        return [size != 1 and (product(shape[:axis]), size) for axis, size in enumerate(shape)]

    before, after = places(old), places(new)
    return [
        [before.index(place) if place and place in others else None for place in own]
        for own, others in ((before, after), (after, before))
    ]


def _contracted(shapes: Sequence[Shape], batch: Any, contract: Any) -> list[Subscripts]:
    result: Subscripts = list(range(len(batch[0])))
    spelled: list[Subscripts] = []
    for side, shape in enumerate(shapes[:2]):
        numbers = {axis: place for place, axis in enumerate(batch[side])}
        numbers |= {axis: -1 - place for place, axis in enumerate(contract[side])}
        for axis in free_axes(len(shape), batch[side], contract[side]):
            numbers[axis] = len(result)
            result.append(len(result))
        spelled.append([numbers[axis] for axis in range(len(shape))])
    return [*spelled, result]


def _indexed(writes: bool, shapes: Sequence[Shape], axes: Any, batch: int) -> list[Subscripts]:
    ndim = len(shapes[0])
    whole: Subscripts = [None if axis in axes else axis for axis in range(ndim)]
    index: Subscripts = [axis if axis < batch else -1 - axis for axis in range(len(shapes[-2]))]
    part = [*index, *remaining_axes(ndim, axes, batch)]
    indices = [index] * len(axes)
    return [whole, part, *indices, whole] if writes else [whole, *indices, part]
