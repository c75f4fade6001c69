"""Arithmetic that the run-time checks on derivatives share: flags, norms and held values."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
from collections.abc import Iterable, Iterator

import numpy as np

from numlift.ir import ArrayType, current_builder
from numlift.ir.value import Value, call, filled
from numlift.ops import primitives as p
from numlift.ops.primitives.shorthand import Values, spread, zeros
from numlift.passes.autodiff.tangents import is_inexact


def split(values: Values, sizes: Iterable[int]) -> list[Values]:
    """Consecutive parts of a list, of the given sizes."""
    rest = iter(values)
    return [list(itertools.islice(rest, size)) for size in sizes]


def flag(value: bool) -> Value:
    return filled((), value, bool)


def either(flags: Iterable[Value]) -> Value:
    return functools.reduce(operator.or_, list(flags) or [flag(False)])


@contextlib.contextmanager
def relaxed(is_relaxed: bool = True) -> Iterator[None]:
    """Set or clear the ``relaxed`` flag of the equations that are emitted meanwhile."""
    builder = current_builder()
    saved, builder.relaxed = builder.relaxed, is_relaxed
    try:
        yield
    finally:
        builder.relaxed = saved


def number(value: float) -> Value:
    return filled((), value, np.float64)


def held(x: Value) -> Value:
    """``x`` with no tangent."""
    return p.cancelling(x) if is_inexact(x.type) else x


def finite_or_zero(x: Value) -> Value:
    return p.select(call(np.isfinite, x), x, zeros(x.type))


def choose(condition: Value, if_true: Value, if_false: Value) -> Value:
    """One of two arrays, by a scalar."""
    return p.select(spread(condition, if_true.shape), if_true, if_false)


def everywhere(x: Value) -> Value:
    return p.reduce(x, combine=np.logical_and, axes=tuple(range(x.ndim))) if x.ndim else x


def magnitude(x: Value) -> Value:
    """The absolute values, in double precision."""
    size = abs(x)
    return size if size.dtype == np.float64 else p.convert(size, dtype=np.dtype(np.float64))


def largest(x: Value) -> Value:
    """The maximum norm, in double precision. It is NaN if an element is."""
    norm: Value = np.max(magnitude(x), initial=0.0) if x.ndim else magnitude(x)
    return norm


def greatest(norms: Iterable[Value]) -> Value:
    """The maximum of some nonnegative scalars, or 0."""
    return functools.reduce(functools.partial(call, np.maximum), list(norms) or [number(0)])


def rounding_of(types: list[ArrayType]) -> float:
    """The largest machine epsilon among floating types."""
    return max(float(np.finfo(type.dtype).eps) for type in types if is_inexact(type))
