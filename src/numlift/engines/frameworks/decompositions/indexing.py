"""Windows, gathers and scatters in their simplest forms, which are all that a table needs.

Those are a window with positive steps from constant starts, a window or an update with unit steps
from any starts, and a gather or a scatter on the leading axes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numlift.engines.frameworks.decompositions.registry import DECOMPOSITIONS
from numlift.engines.frameworks.primitives import reverse
from numlift.ir import Equation, Literal, Shape
from numlift.ir.sizes import product
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.primitives.indexing import clamp_start, remaining_axes
from numlift.ops.primitives.shorthand import (
    Values,
    arrange,
    index,
    loop,
    move_axis,
    permute,
    positions,
    row,
    spread,
)


def has_unit_steps(equation: Equation) -> bool:
    return set(equation.params["steps"]) <= {1}


def has_computed_starts(equation: Equation) -> bool:
    starts = equation.operands[len(equation.operands) - equation.results[0].type.ndim :]
    return not all(isinstance(start, Literal) for start in starts)


def is_slice(equation: Equation) -> bool:
    """Whether a window has positive steps and constant starts."""
    return not has_computed_starts(equation) and all(step > 0 for step in equation.params["steps"])


def slice_bounds(equation: Equation, shape: Sequence[int]) -> tuple[list[int], list[int]]:
    """The starts and stops of a window of this shape, if it ``is_slice``."""
    steps, extents = equation.params["steps"], equation.operands[0].type.shape
    given: Any = equation.operands[len(equation.operands) - len(shape) :]
    clamp: Any = clamp_start
    starts = list(map(clamp, (int(start.value) for start in given), shape, steps, extents))
    return starts, [a + (n - 1) * k + 1 for a, n, k in zip(starts, shape, steps, strict=True)]


def is_leading(equation: Equation) -> bool:
    axes = equation.params["axes"]
    return not equation.params["batch"] and axes == tuple(range(len(axes)))


def _span(starts: Sequence[Value], shape: Shape, steps: Sequence[int]) -> tuple[Values, Shape]:
    """The starts and the shape of the window with unit steps that just holds this one."""
    lowest = [
        start if step > 0 else start + index((size - 1) * step)
        for start, size, step in zip(starts, shape, steps, strict=True)
    ]
    return lowest, tuple((n - 1) * abs(step) + 1 for n, step in zip(shape, steps, strict=True))


def _facing(x: Value, steps: Sequence[int]) -> Value:
    backward = tuple(axis for axis, step in enumerate(steps) if step < 0)
    return reverse(x, axes=backward) if backward else x


@DECOMPOSITIONS.rule(p.window)
def _window(equation: Equation, x: Value, *starts: Value, shape: Shape, steps: Any) -> Value:
    lowest, span = _span(starts, shape, steps)
    x = p.window(x, *lowest, shape=span, steps=(1,) * x.ndim)
    return _facing(
        p.window(x, *[index(0)] * x.ndim, shape=shape, steps=tuple(map(abs, steps))), steps
    )


@DECOMPOSITIONS.rule(p.update_window)
def _update_window(
    equation: Equation, x: Value, update: Value, *starts: Value, steps: Any, combine: Any
) -> Value:
    if combine is not None:
        update = p.ufunc(combine)(p.window(x, *starts, shape=update.shape, steps=steps), update)
    (lowest, span), ones = _span(starts, update.shape, steps), (1,) * x.ndim
    update, strided = _facing(update, steps), [k for k, step in enumerate(steps) if abs(step) > 1]
    for axis in strided:
        nearest = p.iota(size=span[axis]) // abs(steps[axis])
        update = move_axis(p.gather(update, nearest, axes=(axis,), batch=0), 0, axis)
    for axis in strided:
        is_hit = spread(p.iota(size=span[axis]) % steps[axis] == 0, span, [axis])
        update = p.select(is_hit, update, p.window(x, *lowest, shape=span, steps=ones))
    return p.update_window(x, update, *lowest, steps=ones, combine=None)


def _to_leading(
    x: Value, indices: Sequence[Value], axes: Sequence[int], batch: int
) -> tuple[list[int], Values, dict[str, Any]]:
    """The order of axes, the indices and the parameters of the same access on leading axes."""
    order = [*range(batch), *axes, *remaining_axes(x.ndim, axes, batch)]
    rows = [positions(indices[0].shape, axis) for axis in range(batch)]
    return order, [*rows, *indices], {"axes": tuple(range(batch + len(axes))), "batch": 0}


@DECOMPOSITIONS.rule(p.gather)
def _gather(equation: Equation, x: Value, *indices: Value, axes: Any, batch: int) -> Value:
    order, leading, where = _to_leading(x, indices, axes, batch)
    return p.gather(permute(x, order), *leading, **where)


@DECOMPOSITIONS.rule(p.scatter, when=lambda equation: not is_leading(equation))
def _scatter(
    equation: Equation, x: Value, update: Value, *indices: Value, combine: Any, **given: Any
) -> Value:
    order, leading, where = _to_leading(x, indices, **given)
    return arrange(p.scatter(permute(x, order), update, *leading, combine=combine, **where), order)


@DECOMPOSITIONS.rule(p.scatter, when=is_leading)
def _scatter_in_order(
    equation: Equation, x: Value, update: Value, *indices: Value, combine: Any, **where: Any
) -> Value:
    count, rest = product(indices[0].shape), x.shape[len(indices) :]
    updates = p.reshape(update, shape=(count, *rest))
    flat = [p.reshape(each, shape=(count,)) for each in indices]

    def step(counter: Values, carried: Values) -> Values:
        starts = [*(row(each, counter[0]) for each in flat), *[index(0)] * len(rest)]
        one = p.reshape(row(updates, counter[0]), shape=(*[1] * len(flat), *rest))
        return [p.update_window(*carried, one, *starts, steps=(1,) * x.ndim, combine=combine)]

    return loop([index(count)], [x], step)[0]
