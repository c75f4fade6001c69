"""Views: the equations that rearrange an array by changing only its strides and its offset."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from numlift.engines.native.fusion.axes import reshape_groups
from numlift.engines.native.plan.operands import Location, Scalar, View, contiguous_strides
from numlift.ir import Atom, Equation, Shape, Size, Var
from numlift.ir.sizes import proves_at_least
from numlift.ops import primitives
from numlift.passes.structure import is_elementwise


def window_fits(shape: Shape, steps: Sequence[int], extents: Shape) -> bool:
    return all(
        proves_at_least(extent, (size - 1) * abs(step) + 1)
        for size, step, extent in zip(shape, steps, extents, strict=True)
    )


def is_view(equation: Equation) -> bool:
    params = equation.params
    if equation.primitive is primitives.window:
        fits = window_fits(params["shape"], params["steps"], equation.operands[0].type.shape)
    else:
        fits = equation.primitive in (
            primitives.broadcast,
            primitives.transpose,
            primitives.reshape,
        )
    return fits and equation.results[0].type.ndim > 0


def by_columns(equations: Sequence[Equation], inputs: Mapping[Var, Location]) -> set[Atom]:
    """The matrices that these make, element by element, from transposed ones and repeats alone."""
    arrays = {var: x for var, x in inputs.items() if isinstance(x, View) and len(x.shape) == 2}
    repeats: set[Atom] = {var for var, x in arrays.items() if 0 in x.strides}
    found: set[Atom] = {v for v, x in arrays.items() if x.strides[0] == 1 and v not in repeats}
    for equation in (x for x in equations if x.results and x.results[0].type.ndim == 2):
        sources = {x for x in equation.operands if isinstance(x, Var)} - repeats
        if equation.primitive is primitives.broadcast:
            repeats.update(equation.results)
        elif equation.primitive is primitives.transpose:
            found.update(() if sources <= found else equation.results)
        elif is_elementwise(equation.primitive) and sources and sources <= found:
            found.update(equation.results)
    return found


def transposed(array: View, axes: Sequence[int]) -> View:
    shape, strides = (tuple(part[axis] for axis in axes) for part in (array.shape, array.strides))
    return replace(array, shape=shape, strides=strides)


def reshaped(array: View, shape: Shape) -> View | None:
    """None if the elements would have to move."""
    strides: list[Size] = [0] * len(shape)
    for sources, targets in reshape_groups(array.shape, shape):
        unit = array.strides[sources[-1]] if sources else 0
        packed = contiguous_strides(tuple(array.shape[d] for d in sources))
        if any(array.strides[d] != unit * step for d, step in zip(sources, packed, strict=True)):
            return None
        for d, step in zip(
            targets, contiguous_strides(tuple(shape[d] for d in targets)), strict=True
        ):
            strides[d] = unit * step
    return replace(array, shape=shape, strides=tuple(strides))


def view(equation: Equation, array: View, starts: Sequence[Scalar]) -> View | None:
    """The result of an equation that ``is_view``, or None if the elements would have to move."""
    params, shape = equation.params, equation.results[0].type.shape
    if equation.primitive is primitives.transpose:
        return transposed(array, params["axes"])
    if equation.primitive is primitives.reshape:
        return reshaped(array, shape)
    if equation.primitive is primitives.broadcast:
        kept = dict(zip(params["axes"], array.strides, strict=True))
        return replace(array, shape=shape, strides=tuple(kept.get(d, 0) for d in range(len(shape))))
    strides = tuple(a * b for a, b in zip(array.strides, params["steps"], strict=True))
    offset = (*array.offset, *zip(starts, array.strides, strict=True))
    return View(array.memory, array.dtype, shape, strides, offset)
