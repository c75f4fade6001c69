"""Helpers that emit common patterns of primitives, such as slices, loops and branches.

They are for rules and passes: nothing here checks bounds, promotes or broadcasts.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from numlift.ir import ArrayType, Builder, Dim, Primitive, Program, Shape, Size, Var
from numlift.ir.sizes import product, proves_at_least
from numlift.ir.value import Value, filled
from numlift.ops.primitives.control import INDEX, cond, for_loop, while_loop
from numlift.ops.primitives.indexing import update_window, window
from numlift.ops.primitives.layout import broadcast, concatenate, iota, reshape, transpose
from numlift.ops.primitives.reduction import reduce
from numlift.ops.primitives.sizes import size_value

Values = list[Value]

SHORT_AXIS = 16
"""Up to this length, running results are written out, which an engine can keep in registers."""


def zeros(type: ArrayType) -> Value:
    return filled(type.shape, 0, type.dtype)


def or_zeros(value: Value | None, type: ArrayType) -> Value:
    return zeros(type) if value is None else value


def index(size: Size) -> Value:
    return size_value(size=size) if isinstance(size, Dim) else filled((), size, np.int64)


def spread(x: Value, shape: Shape, axes: Iterable[int] = ()) -> Value:
    """Broadcast ``x``, whose axes become ``axes`` of ``shape``."""
    return x if x.ndim == len(shape) else broadcast(x, shape=shape, axes=tuple(axes))


def positions(shape: Shape, axis: int) -> Value:
    """Each element's index along ``axis``."""
    return spread(iota(size=shape[axis]), shape, [axis])


def serial_numbers(shape: Shape, first: Size = 0) -> Value:
    """Each element's place in C order, counted from ``first``."""
    numbers = iota(size=product(shape))
    return reshape(numbers + index(first) if first != 0 else numbers, shape=shape)


def permute(x: Value, axes: Iterable[int]) -> Value:
    order = tuple(axes)
    return x if order == tuple(range(x.ndim)) else transpose(x, axes=order)


def arrange(x: Value, places: Sequence[int]) -> Value:
    """Send each axis of ``x`` to its rank among ``places``."""
    return permute(x, sorted(range(x.ndim), key=places.__getitem__))


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = [axis for axis in range(x.ndim) if axis != source]
    order.insert(destination, source)
    return permute(x, order)


def total(x: Value, axes: Iterable[int]) -> Value:
    summed = tuple(axes)
    return reduce(x, combine=np.add, axes=summed) if summed else x


def _starts(ndim: int, axis: int, start: Value | Size) -> Values:
    first = start if isinstance(start, Value) else index(start)
    return [first if other == axis else index(0) for other in range(ndim)]


def section(x: Value, axis: int, start: Value | Size, size: Size, step: int = 1) -> Value:
    shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
    steps = tuple(step if other == axis else 1 for other in range(x.ndim))
    return window(x, *_starts(x.ndim, axis, start), shape=shape, steps=steps)


def set_section(x: Value, axis: int, start: Value | Size, update: Value) -> Value:
    starts = _starts(x.ndim, axis, start)
    return update_window(x, update, *starts, steps=(1,) * x.ndim, combine=None)


def flip(x: Value, axis: int) -> Value:
    return section(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


def row(x: Value, position: Value | Size) -> Value:
    return reshape(section(x, 0, position, 1), shape=x.shape[1:])


def set_row(x: Value, position: Value | Size, update: Value) -> Value:
    return set_section(x, 0, position, reshape(update, shape=(1, *update.shape)))


def with_batch_axis(size: Size, batched: Sequence[bool], operands: Sequence[Value]) -> Values:
    """The operands, each with a leading batch axis."""
    return [
        x if is_batched else spread(x, (size, *x.shape), range(1, x.ndim + 1))
        for x, is_batched in zip(operands, batched, strict=True)
    ]


def batch_all(
    primitive: Primitive, size: Size, batched: Sequence[bool], *operands: Value, **params: Any
) -> Any:
    """The batching rule of an operation that works along any leading axes."""
    results = primitive.bind(*with_batch_axis(size, batched, operands), **params)
    return results if primitive.multiple_results else results[0]


def shifted(axes: Iterable[int], by: int = 1) -> tuple[int, ...]:
    return tuple(axis + by for axis in axes)


def stage(
    function: Callable[[Values], Sequence[Value]],
    types: Iterable[ArrayType],
    scope: Callable[[], Builder] = Builder,
) -> tuple[Program, Values]:
    """``function`` as a program, and the enclosing values that are its last inputs."""
    with scope() as builder:
        outputs = function([Value(builder.add_input(type)) for type in types])
        program = builder.finish([output.atom for output in outputs])
    return program, list(map(Value, builder.captured))


def loop(
    count: Sequence[Value],
    initial: Sequence[Value],
    step: Callable[[Values, Values], Sequence[Value]],
    scope: Callable[[], Builder] = Builder,
) -> Values:
    """Repeat ``carried = step(counter, carried)``.

    ``count`` and ``counter`` hold one value each for a ``for`` loop. They are empty for a
    ``while`` loop, which runs until its first carried value is false.
    """
    types = [*(INDEX for _ in count), *(value.type for value in initial)]
    body, fixed = stage(lambda xs: step(xs[: len(count)], xs[len(count) :]), types, scope)
    return (for_loop if count else while_loop).bind(*count, *initial, *fixed, body=body)


def scan(combine: Callable[[Value, Value], Value], x: Value, axis: int) -> Value:
    """The running results of ``combine`` along an axis, from left to right."""
    size = x.shape[axis]
    if isinstance(size, int) and size <= SHORT_AXIS:
        parts = (section(x, axis, position, 1) for position in range(size))
        return concatenate(*itertools.accumulate(parts, combine), axis=axis) if size else x
    steps = move_axis(x, axis, 0)  # So that each iteration reads and writes adjacent elements.

    def extend(counter: Values, carried: Values) -> Values:
        position, (last, so_far) = counter[0] + 1, carried
        last = combine(last, section(steps, 0, position, 1))
        return [last, set_section(so_far, 0, position, last)]

    def run() -> Values:
        first = section(steps, 0, 0, 1)
        initial = [first, set_section(zeros(steps.type), 0, 0, first)]
        return [move_axis(loop([index(size - 1)], initial, extend)[1], 0, axis)]

    return (run() if proves_at_least(size, 1) else branch(index(size) > 0, run, lambda: [x]))[0]


def branch(
    condition: Value,
    if_true: Callable[[], Sequence[Value]],
    if_false: Callable[[], Sequence[Value]],
    scope: Callable[[], Builder] = Builder,
) -> Values:
    first, second = stage(lambda _: if_true(), (), scope), stage(lambda _: if_false(), (), scope)
    return branch_between(condition, first, second)


def branch_between(
    condition: Value, if_true: tuple[Program, Values], if_false: tuple[Program, Values]
) -> Values:
    """A conditional of two programs, each with the values that it takes."""
    staged = if_true, if_false
    operands = list(dict.fromkeys(value.atom for _, captured in staged for value in captured))

    def taking_operands(program: Program, captured: Values) -> Program:
        own = {value.atom: var for value, var in zip(captured, program.inputs, strict=True)}
        return replace(program, inputs=tuple(own.get(atom) or Var(atom.type) for atom in operands))

    first, second = (taking_operands(*side) for side in staged)
    return cond.bind(condition, *map(Value, operands), if_true=first, if_false=second)
