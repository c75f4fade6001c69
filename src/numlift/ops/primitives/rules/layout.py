"""The jvp, transpose and batching rules of the primitives that rearrange elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numlift.ir import Primitive, Shape, Size
from numlift.ir.value import Value
from numlift.ops.primitives.layout import broadcast, concatenate, reshape, transpose
from numlift.ops.primitives.rules.cotangent import Cotangent, Operand, Tangents
from numlift.ops.primitives.shorthand import (
    arrange,
    or_zeros,
    section,
    shifted,
    total,
    with_batch_axis,
)


def define_linear(primitive: Primitive, count: int | None = None) -> None:
    """Declare a primitive jointly linear in its first ``count`` operands, or in all."""

    @primitive.define_jvp
    def rule(tangents: Tangents, result: Value, *operands: Value, **params: Any) -> Value:
        linear = [or_zeros(t, x.type) for t, x in zip(tangents[:count], operands, strict=False)]
        return primitive(*linear, *operands[len(linear) :], **params)


for _primitive in (broadcast, transpose, reshape, concatenate):
    define_linear(_primitive)


@broadcast.define_transpose
def _broadcast_transpose(cotangent: Value, x: Cotangent, *, shape: Shape, axes: Any) -> None:
    summed = total(cotangent, [a for a, size in enumerate(shape) if a not in axes and size != 1])
    x.add(reshape(summed, shape=x.type.shape))


@broadcast.define_batch
def _broadcast_batch(size: Size, _: Any, x: Value, *, shape: Shape, axes: Any) -> Value:
    return broadcast(x, shape=(size, *shape), axes=(0, *shifted(axes)))


@transpose.define_transpose
def _transpose_transpose(cotangent: Value, x: Cotangent, *, axes: Any) -> None:
    x.add(arrange(cotangent, axes))


@transpose.define_batch
def _transpose_batch(size: Size, _: Any, x: Value, *, axes: Any) -> Value:
    return transpose(x, axes=(0, *shifted(axes)))


@reshape.define_transpose
def _reshape_transpose(cotangent: Value, x: Cotangent, *, shape: Shape) -> None:
    x.add(reshape(cotangent, shape=x.type.shape))


@reshape.define_batch
def _reshape_batch(size: Size, _: Any, x: Value, *, shape: Shape) -> Value:
    return reshape(x, shape=(size, *shape))


@concatenate.define_transpose
def _concatenate_transpose(cotangent: Value, *parts: Operand, axis: int) -> None:
    start: Size = 0
    for part in parts:
        if isinstance(part, Cotangent):
            part.add(section(cotangent, axis, start, part.type.shape[axis]))
        start += part.type.shape[axis]


@concatenate.define_batch
def _concatenate_batch(size: Size, batched: Sequence[bool], *parts: Value, axis: int) -> Value:
    return concatenate(*with_batch_axis(size, batched, parts), axis=axis + 1)
