"""Shorthand for the matrices on the last two axes. Operands have the same leading axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from numlift.ir import Shape, Size
from numlift.ir.value import Value
from numlift.ops.primitives.elementwise import convert, select, strong_multiply
from numlift.ops.primitives.parts import conjugated
from numlift.ops.primitives.reduction import dot, reduce
from numlift.ops.primitives.shorthand import move_axis, positions, section, spread, total, zeros


def transposed(a: Value) -> Value:
    return move_axis(a, a.ndim - 1, a.ndim - 2)


def adjoint(a: Value) -> Value:
    return conjugated(transposed(a))


def product(a: Value, b: Value, strong: bool = True) -> Value:
    lead = tuple(range(a.ndim - 2))
    return dot(a, b, batch=(lead, lead), contract=((a.ndim - 1,), (b.ndim - 2,)), strong=strong)


def rows(a: Value, start: Size, count: Size) -> Value:
    return section(a, a.ndim - 2, start, count)


def columns(a: Value, start: Size, count: Size) -> Value:
    return section(a, a.ndim - 1, start, count)


def band(shape: Shape) -> Value:
    """How far above the diagonal each element lies."""
    return positions(shape, len(shape) - 1) - positions(shape, len(shape) - 2)


def identity(shape: Shape, dtype: np.dtype[Any]) -> Value:
    return convert(band(shape) == 0, dtype=dtype)


def only(where: Value, a: Value) -> Value:
    return select(where, a, zeros(a.type))


def triangle(a: Value, lower: bool) -> Value:
    return only(band(a.shape) <= 0 if lower else band(a.shape) >= 0, a)


def column_sums(a: Value) -> Value:
    return total(a, [a.ndim - 2])


def diagonal(a: Value) -> Value:
    return column_sums(only(band(a.shape) == 0, a))


def in_each_row(vector: Value, count: Size) -> Value:
    """A matrix of ``count`` rows, each of them ``vector``."""
    *lead, size = vector.shape
    return spread(vector, (*lead, count, size), [*range(len(lead)), len(lead) + 1])


def in_each_element(number: Value, shape: Shape) -> Value:
    return spread(number, shape, range(number.ndim))


def scaled(factors: Value, a: Value) -> Value:
    """A strong product, with factors that may be real where ``a`` is complex."""
    same = factors if factors.dtype == a.dtype else convert(factors, dtype=a.dtype)
    return strong_multiply(same, a)


def scaled_columns(factors: Value, a: Value) -> Value:
    return scaled(in_each_row(factors, a.shape[-2]), a)


def anywhere(flags: Value, kept: int = 0) -> Value:
    """Whether any is set, along all but the first ``kept`` axes."""
    axes = tuple(range(kept, flags.ndim))
    return reduce(flags, combine=np.logical_or, axes=axes) if axes else flags
