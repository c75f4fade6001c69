"""Run-time checks that symbolic sizes are equal, after which the arrays can share one type."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numlift.ir import Dim, Size
from numlift.ir.sizes import proves_at_least, symbols_in
from numlift.ir.value import Value, filled
from numlift.ops import primitives
from numlift.ops.emit import emit, fail_where
from numlift.ops.primitives.shorthand import index


def equal_size(sizes: Sequence[Size], error: Any) -> Size:
    """The simplest of ``sizes``. If they differ, the program raises ``error(one, another)``."""
    first, *others = sorted(dict.fromkeys(sizes), key=_intricacy)
    for other in others:
        fail_where(index(other - first) != 0, error, other, first)
    return first


def _intricacy(size: Size) -> tuple[int, int]:
    """A size with older symbols is in scope for longer."""
    if isinstance(size, Dim):
        return max(symbol.serial for symbol in symbols_in(size)), len(size.terms)
    return -1, 0


def respell(x: Value, shape: Sequence[Size]) -> Value:
    """``x`` with the type of a shape that has been checked to equal its own."""
    shape = tuple(shape)
    if shape == x.shape:
        return x
    if any(proves_at_least(new - 1, old) for new, old in zip(shape, x.shape, strict=True)):
        return filled(shape, 0, x.dtype)  # The check always fails, so this is never read.
    return emit(primitives.window, x, *[index(0)] * x.ndim, shape=shape, steps=(1,) * x.ndim)


def match_shapes(values: Sequence[Value], error: Any, skip: int | None = None) -> list[Value]:
    """The values with one shape, but for the axis ``skip``."""
    if len({x.ndim for x in values}) > 1:
        raise error(values[0].ndim, next(x.ndim for x in values if x.ndim != values[0].ndim))
    columns = zip(*(x.shape for x in values), strict=True)
    sizes = [0 if k == skip else equal_size(column, error) for k, column in enumerate(columns)]
    return [
        respell(x, [x.shape[k] if k == skip else size for k, size in enumerate(sizes)])
        for x in values
    ]
