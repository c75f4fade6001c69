"""Turning integer values into sizes, so that shapes can depend on data."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from numlift.ir import Atom, Dim, Literal, Shape, Size, Symbol
from numlift.ir.sizes import proves_at_least
from numlift.ir.value import Value, filled
from numlift.ops import primitives
from numlift.ops.conversion import as_value, cast, known
from numlift.ops.emit import Failure, fail_where, origin, recent_equations

SIZE_ARITHMETIC: dict[Any, Callable[..., Size]] = {
    primitives.ufunc(np.add): operator.add,
    primitives.ufunc(np.subtract): operator.sub,
    primitives.ufunc(np.multiply): operator.mul,
    primitives.ufunc(np.negative): operator.neg,
}
# Bounds the work of following a value back to the sizes that it was computed from.
_DEPTH = 5

NEGATIVE = "negative dimensions are not allowed"
ZERO = filled((), 0, np.int64)


def _followed(atom: Atom, unknown: Callable[[Atom], Size | None], depth: int) -> Size | None:
    """An integer scalar as a polynomial of sizes, and of what ``unknown`` makes of the rest."""
    if isinstance(atom, Literal):
        return int(atom.value)
    atom = origin(atom)
    for equation in recent_equations() if atom.type.dtype == np.int64 and depth else ():
        if equation.defines is not None and origin(equation.operands[0]) is atom:
            return equation.defines.size
        if atom not in equation.results:
            continue
        if equation.primitive is primitives.size_value:
            size: Size = equation.params["size"]
            return size
        if equation.primitive not in SIZE_ARITHMETIC:
            break
        terms = [_followed(operand, unknown, depth - 1) for operand in equation.operands]
        return None if None in terms else SIZE_ARITHMETIC[equation.primitive](*terms)
    return unknown(atom)


def known_size(atom: Atom) -> Size | None:
    """The size that an integer scalar is known to equal."""
    return _followed(atom, lambda _: None, _DEPTH)


def known_difference(a: Value | Dim, b: Value | Dim) -> int | None:
    """``a - b``, if it is the same whatever they are."""
    unknown = functools.cache(lambda _: Symbol("unknown").size)
    first, second = (
        x if isinstance(x, Dim) else _followed(x.atom, unknown, _DEPTH) for x in (a, b)
    )
    assert first is not None and second is not None
    return gap if isinstance(gap := first - second, int) else None


def within(size: Size, lower: Size | None, upper: Size | None) -> bool:
    """Whether the inclusive bounds can be proved."""
    above = lower is None or proves_at_least(size, lower)
    return above and (upper is None or proves_at_least(upper, size))


def as_size(value: Value, lower: Size | None = 0, upper: Size | None = None) -> Size:
    """The size that an integer scalar holds. The caller vouches for the bounds."""
    size = known_size(value.atom)
    if isinstance(size, int) or (size is not None and within(size, lower, upper)):
        return size
    symbol = Symbol("n", lower, upper)
    primitives.define_size.bind(cast(value, np.int64), defines=symbol)
    return symbol.size


def as_integer(thing: Any, specialise: bool = True) -> Size | Value:
    """An integer argument: a size if it is known to be one, or else an int64 scalar."""
    if not isinstance(thing, Value):
        return thing if isinstance(thing, Dim) else operator.index(thing)
    if thing.ndim or thing.dtype.kind not in ("iubO" if thing.weak else "iu"):
        raise TypeError(f"a value of type {thing.type} cannot be interpreted as an integer")
    if (size := known_size(thing.atom)) is not None:
        return size
    if specialise and (array := known(thing)) is not None:
        return int(array)
    return cast(thing, np.int64)


def as_extent(thing: Any, message: str = NEGATIVE) -> Size:
    """An integer argument that may not be negative."""
    size = as_integer(thing)
    if not isinstance(size, Value) and proves_at_least(size, 0):
        return size
    value = as_value(size)
    fail_where(value < 0, Failure(ValueError, message))
    return as_size(value)


def is_sequence(thing: Any) -> bool:
    return isinstance(thing, list | tuple | range) or getattr(thing, "ndim", 0) > 0


def listed(thing: Any) -> list[Any]:
    """The items of an argument that is one number or a sequence of them."""
    return list(thing) if is_sequence(thing) else [thing]


def as_shape(thing: Any) -> Shape:
    return tuple(map(as_extent, listed(thing)))


def require_at_least(size: Size, least: Size, error: Any) -> None:
    if not proves_at_least(size, least):
        fail_where(as_value(size - least) < 0, error, size, least)
