"""The derivative and batching rules of windows, gathers and scatters.

Each costs as much as the part that is read or written, not as the whole array.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from numlift.ir import Shape, Size
from numlift.ir.sizes import product
from numlift.ir.value import Value, filled
from numlift.ops.primitives.elementwise import convert, select, ufunc
from numlift.ops.primitives.indexing import gather, scatter, update_window, window
from numlift.ops.primitives.layout import iota, reshape
from numlift.ops.primitives.rules.cotangent import Cotangent, Operand
from numlift.ops.primitives.rules.layout import define_linear
from numlift.ops.primitives.shorthand import (
    Values,
    arrange,
    index,
    loop,
    move_axis,
    permute,
    positions,
    section,
    shifted,
    spread,
    with_batch_axis,
    zeros,
)

_LINEAR = (None, np.add, np.subtract)

define_linear(window, 1)
define_linear(gather, 1)
define_linear(update_window, 2)
define_linear(scatter, 2)


@window.define_transpose
def _window_transpose(
    cotangent: Value, x: Cotangent, *starts: Value, shape: Any, steps: Any
) -> None:
    x.add_in_place(lambda sum: update_window(sum, cotangent, *starts, steps=steps, combine=np.add))


@gather.define_transpose
def _gather_transpose(cotangent: Value, x: Cotangent, *indices: Value, **where: Any) -> None:
    x.add_in_place(lambda sum: scatter(sum, cotangent, *indices, **where, combine=np.add))


@update_window.define_transpose
def _update_window_transpose(
    cotangent: Value, x: Operand, update: Operand, *starts: Value, steps: Any, combine: Any
) -> None:
    if isinstance(update, Cotangent):
        part = window(cotangent, *starts, shape=update.type.shape, steps=steps)
        update.add(-part if combine is np.subtract else part)
    if isinstance(x, Cotangent):
        if combine is None:
            cotangent = update_window(
                cotangent, zeros(update.type), *starts, steps=steps, combine=None
            )
        x.add(cotangent)


@scatter.define_transpose
def _scatter_transpose(
    cotangent: Value, x: Operand, update: Operand, *indices: Value, combine: Any, **where: Any
) -> None:
    if isinstance(update, Cotangent):
        part = gather(cotangent, *indices, **where)
        if combine is None and product(indices[0].shape[where["batch"] :]) != 1:
            survives, cotangent = _surviving_writes(cotangent, part, indices, where)
            part = select(survives, part, zeros(part.type))
        update.add(-part if combine is np.subtract else part)
    if isinstance(x, Cotangent):
        if combine is None:
            cotangent = scatter(cotangent, zeros(update.type), *indices, **where, combine=None)
        x.add(cotangent)


def _surviving_writes(
    target: Value, update: Value, indices: Sequence[Value], where: dict[str, Any]
) -> tuple[Value, Value]:
    """Which writes no repeated index overwrites, and ``target`` with the written places spoilt.

    Each write stores its serial number and reads it back. If ``target`` can hold the numbers it is
    the scratch space, since its caller is about to clear those very places.
    """
    batch, shape = where["batch"], indices[0].shape
    count = product(shape[batch:])
    exact = 2 ** np.finfo(target.dtype).nmant
    fits = count <= exact if isinstance(count, int) else target.dtype == np.float64
    scratch = target if fits else filled(target.shape, 0, np.int64)
    serials = convert(reshape(iota(size=count), shape=shape[batch:]), dtype=scratch.dtype)
    serials = spread(serials, update.shape, range(batch, len(shape)))
    scratch = scatter(scratch, serials, *indices, **where, combine=None)
    return gather(scratch, *indices, **where) == serials, scratch if fits else target


@update_window.define_expansion
def _update_window_expansion(
    x: Value, update: Value, *starts: Value, steps: Any, combine: Any
) -> Value | None:
    if combine in _LINEAR:
        return None
    combined = ufunc(combine)(window(x, *starts, shape=update.shape, steps=steps), update)
    return update_window(x, combined, *starts, steps=steps, combine=None)


@scatter.define_expansion
def _scatter_expansion(
    x: Value, update: Value, *indices: Value, combine: Any, **where: Any
) -> Value | None:
    if combine in _LINEAR:
        return None
    batch, shape = where["batch"], indices[0].shape
    count = product(shape[batch:])
    flat = [
        reshape(part, shape=(*shape[:batch], count, *part.shape[len(shape) :]))
        for part in (update, *indices)
    ]

    def write_one(counter: Values, carried: Values) -> Values:
        value, *place = (section(part, batch, counter[0], 1) for part in flat)
        combined = ufunc(combine)(gather(carried[0], *place, **where), value)
        return [scatter(carried[0], combined, *place, **where, combine=None)]

    return x if count == 0 else loop([index(count)], [x], write_one)[0]


def _window_indices(
    size: Size, batched: Sequence[bool], starts: Sequence[Value], x: Shape, shape: Shape, steps: Any
) -> tuple[Values, tuple[int, ...], list[int]]:
    """A batch of windows as a gather: its indices, its axes, and the order of the axes it gives."""
    axes = tuple(a for a in range(len(x)) if batched[a] or shape[a] != x[a] or steps[a] != 1)
    grid = (size, *(shape[axis] for axis in axes))
    indices = []
    for place, axis in enumerate(axes, 1):
        span = (shape[axis] - 1) * steps[axis]
        low, high = (0, x[axis] - 1 - span) if steps[axis] > 0 else (-span, x[axis] - 1)
        start: Any = np.maximum(np.minimum(starts[axis], index(high)), index(low))
        start = spread(start, grid, range(start.ndim))
        indices.append(start if shape[axis] == 1 else start + steps[axis] * positions(grid, place))
    return indices, axes, [0, *shifted(axes), *(a + 1 for a in range(len(x)) if a not in axes)]


@window.define_batch
def _window_batch(
    size: Size, batched: Sequence[bool], x: Value, *starts: Value, shape: Shape, steps: Any
) -> Value:
    if not any(batched[1:]):
        return window(x, index(0), *starts, shape=(size, *shape), steps=(1, *steps))
    own = int(batched[0])
    indices, axes, order = _window_indices(size, batched[1:], starts, x.shape[own:], shape, steps)
    return arrange(gather(x, *indices, axes=shifted(axes, own), batch=own), order)


@update_window.define_batch
def _update_window_batch(
    size: Size, batched: Sequence[bool], *operands: Value, steps: Any, combine: Any
) -> Value:
    (x, update), starts = with_batch_axis(size, batched[:2], operands[:2]), operands[2:]
    if not any(batched[2:]):
        return update_window(x, update, index(0), *starts, steps=(1, *steps), combine=combine)
    indices, axes, order = _window_indices(
        size, batched[2:], starts, x.shape[1:], update.shape[1:], steps
    )
    update = permute(update, order)
    return scatter(x, update, *indices, axes=shifted(axes), batch=1, combine=combine)


@gather.define_batch
def _gather_batch(
    size: Size, batched: Sequence[bool], x: Value, *indices: Value, axes: Any, batch: int
) -> Value:
    batches = with_batch_axis(size, batched[1:], indices)
    if batched[0]:
        return gather(x, *batches, axes=shifted(axes), batch=batch + 1)
    inside = [move_axis(part, 0, batch) for part in batches]
    return move_axis(gather(x, *inside, axes=axes, batch=batch), batch, 0)


@scatter.define_batch
def _scatter_batch(
    size: Size, batched: Sequence[bool], *operands: Value, axes: Any, batch: int, combine: Any
) -> Value:
    batches = with_batch_axis(size, batched, operands)
    return scatter(*batches, axes=shifted(axes), batch=batch + 1, combine=combine)
