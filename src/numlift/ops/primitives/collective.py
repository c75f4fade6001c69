"""``across``: the collective by which the batch elements of a named ``vmap`` exchange values."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NoReturn

import numpy as np

from numlift._records import dataclass
from numlift.errors import UnsupportedError
from numlift.ir import ArrayType, Size, SourceLine, as_primitive, current_builder
from numlift.ir.value import Value
from numlift.ops.primitives.elementwise import convert, strong_multiply
from numlift.ops.primitives.rules.cotangent import Cotangent
from numlift.ops.primitives.shorthand import move_axis, row


@dataclass(frozen=True, eq=False)
class NamedAxis:
    """One call of a ``vmap``, which an inner one of the same name does not disturb."""

    name: Hashable

    def __str__(self) -> str:
        return repr(self.name)


def refuse_apart(axis: NamedAxis, where: str, source: SourceLine | None) -> NoReturn:
    raise UnsupportedError(
        f"the batch elements of the axis {axis} cannot exchange values {where}.\n"
        f"  {source}\n  Move the exchange ahead of that, and use np.where to leave some out."
    )


def _across_type(
    x: ArrayType, position: ArrayType, *, axis: NamedAxis, size: Size, combine: np.ufunc | None
) -> ArrayType:
    return x if combine else ArrayType((size, *x.shape), x.dtype)


@as_primitive(_across_type)
def across(
    x: Any, position: Any, *, axis: NamedAxis, size: int, combine: np.ufunc | None
) -> NoReturn:
    """Each batch element's ``x``, combined or stacked. The ``vmap`` of ``axis`` replaces it."""
    refuse_apart(axis, "outside their vmap", None)


@across.define_jvp
def _across_jvp(
    tangents: list[Value], result: Value, x: Value, position: Value, **params: Any
) -> Value:
    if params["combine"] is not np.maximum:
        return across(tangents[0], position, **params)
    params["combine"] = np.add
    chosen = convert(x == result, dtype=x.dtype)
    share = strong_multiply(chosen, 1 / across(chosen, position, **params))
    return across(strong_multiply(share, tangents[0]), position, **params)


@across.define_transpose
def _across_transpose(cotangent: Value, x: Cotangent, position: Value, **params: Any) -> None:
    summed = across(cotangent, position, **{**params, "combine": np.add})
    x.add(summed if params["combine"] else row(summed, position))


@across.define_batch
def _across_batch(
    count: Size, batched: list[bool], x: Value, position: Value, **params: Any
) -> Value:
    """For a ``vmap`` over another axis, whose batch passes through."""
    if batched[1]:
        where = "inside a custom rule or a checkpoint"
        refuse_apart(params["axis"], where, current_builder().source)
    result = across(x, position, **params)
    return result if params["combine"] else move_axis(result, 1, 0)
