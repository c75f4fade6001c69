"""Collectives over the batch axis of a ``vmap(axis_name=...)``, and its index and size."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from numlift import capture
from numlift._records import NamedTuple
from numlift.capture import trees
from numlift.capture.tracer import from_size
from numlift.errors import UnboundAxisError
from numlift.ir import Size, current_builder
from numlift.ir.context import trace_context
from numlift.ir.value import Value
from numlift.ops import cast
from numlift.ops.primitives.collective import NamedAxis, across
from numlift.ops.primitives.control import INDEX
from numlift.ops.refusals import misuse


class _Binding(NamedTuple):
    axis: NamedAxis
    size: Size
    position: Value


@contextlib.contextmanager
def binding(axis: NamedAxis, size: Size) -> Iterator[None]:
    """Name the axis, and give the program that is being captured its position as an input."""
    position = Value(current_builder().add_input(INDEX))
    with trace_context.using(
        named_axes=(_Binding(axis, size, position), *trace_context.named_axes)
    ):
        yield


def _find(name: Hashable) -> _Binding:
    bindings: tuple[_Binding, ...] = trace_context.named_axes
    for bound in bindings:
        if bound.axis.name == name:
            return bound
    names = ", ".join(str(bound.axis) for bound in bindings) or "none"
    problem = f"no vmap around this line has the axis name {name!r} (the names here: {names})"
    raise misuse(UnboundAxisError, problem, f"Call it under nl.vmap(f, axis_name={name!r})")


def _across(x: Any, name: Hashable, combine: np.ufunc | None, dtype_like: Any = np.copy) -> Any:
    """``dtype_like`` is the NumPy function that gives the dtype to work in."""
    axis, size, position = _find(name)

    def exchange(leaf: Any) -> Any:
        value = Value(capture.to_value(trees.as_array(leaf)).atom)
        value = cast(value, dtype_like(np.zeros(1, value.dtype)).dtype)
        return capture.from_value(across(value, position, axis=axis, size=size, combine=combine))

    return trees.map_leaves(exchange, x)


def axis_index(name: Hashable) -> Any:
    """This batch element's position in the innermost ``vmap`` whose ``axis_name`` is ``name``."""
    return capture.from_value(_find(name).position)


def axis_size(name: Hashable) -> Any:
    """The number of batch elements along the named axis."""
    return from_size(_find(name).size)


def axis_sum(x: Any, name: Hashable) -> Any:
    """The sum of every batch element's ``x``, which may be nested."""
    return _across(x, name, np.add, np.sum)


def axis_mean(x: Any, name: Hashable) -> Any:
    """The mean of every batch element's ``x``, which may be nested."""
    return trees.map_leaves(
        lambda total: total / axis_size(name), _across(x, name, np.add, np.mean)
    )


def axis_max(x: Any, name: Hashable) -> Any:
    """The elementwise maximum of every batch element's ``x``, which may be nested."""
    return _across(x, name, np.maximum)


def axis_gather(x: Any, name: Hashable) -> Any:
    """Every batch element's ``x``, which may be nested, stacked along a new first axis."""
    return _across(x, name, None)
