"""Carrying arrays that a loop's data makes shorter, as ``active = active[error > tolerance]`` does.

A loop, or a branch in one, hands on an array of the first shape, whose corner holds the elements,
and their extents.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from numlift.capture.context.scope import current_scope
from numlift.ir import Shape, Symbol
from numlift.ir.sizes import proves_at_least, symbols_in
from numlift.ir.value import Value
from numlift.ops import primitives
from numlift.ops.dimensions import as_size
from numlift.ops.matching import respell
from numlift.ops.primitives.shorthand import index


def bound_of(shapes: Sequence[Shape], older: Symbol) -> Shape | None:
    """The one of these shapes that bounds the others, if sizes after ``older`` make them differ."""

    def is_new(sizes: Shape) -> bool:
        return any(symbol.serial > older.serial for symbol in symbols_in(sizes))

    old = {shape for shape in shapes if not is_new(shape)}
    if len(old) != 1 or len(set(shapes)) == 1 or len(set(map(len, shapes))) > 1:
        return None
    (bound,) = old
    return bound if all(all(map(proves_at_least, bound, shape)) for shape in shapes) else None


def corner(whole: Value, extents: Mapping[int, Value]) -> Value:
    """The elements of a carried array, given their extent along some of its axes."""
    shape, facts = list(whole.shape), current_scope().facts
    for axis, extent in extents.items():
        if (key := ("extent", extent.atom)) not in facts:
            facts[key] = as_size(extent, 0, shape[axis])
        shape[axis] = facts[key]
    return respell(whole, shape)


def stored_in(whole: Value, part: Value) -> Value:
    """``whole``, with ``part`` in its corner."""
    if part.shape == whole.shape:
        return part
    starts, steps = [index(0)] * whole.ndim, (1,) * whole.ndim
    return primitives.update_window(whole, part, *starts, steps=steps, combine=None)


def shared(values: Sequence[Value], extents: Mapping[int, int]) -> Iterator[Value]:
    """The values with one for all equal ``extents``, so that those get one symbol."""
    return (values[extents.get(position, position)] for position in range(len(values)))
