"""The operation by which the lanes of a ``vmap`` see each other's values."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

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
        f"the lanes of the axis {axis} cannot exchange values {where}.\n"
        f"  {source}\n  Move the exchange ahead of that, and use np.where to leave lanes out."
    )


def _across_type(
    x: ArrayType, lane: ArrayType, *, axis: NamedAxis, size: Size, combine: np.ufunc | None
) -> ArrayType:
    return x if combine else ArrayType((size, *x.shape), x.dtype)


@as_primitive(_across_type)
def across(x: Any, lane: Any, *, axis: NamedAxis, size: int, combine: np.ufunc | None) -> NoReturn:
    """Every lane's ``x``, combined or else stacked. The ``vmap`` of ``axis`` replaces it."""
    refuse_apart(axis, "outside their vmap", None)


@across.define_jvp
def _across_jvp(
    tangents: list[Value], result: Value, x: Value, lane: Value, **params: Any
) -> Value:
    if params["combine"] is not np.maximum:
        return across(tangents[0], lane, **params)
    params["combine"] = np.add
    chosen = convert(x == result, dtype=x.dtype)
    share = strong_multiply(chosen, 1 / across(chosen, lane, **params))
    return across(strong_multiply(share, tangents[0]), lane, **params)


@across.define_transpose
def _across_transpose(cotangent: Value, x: Cotangent, lane: Value, **params: Any) -> None:
    summed = across(cotangent, lane, **{**params, "combine": np.add})
    x.add(summed if params["combine"] else row(summed, lane))


@across.define_batch
def _across_batch(count: Size, batched: list[bool], x: Value, lane: Value, **params: Any) -> Value:
    """For the lanes of another axis, which ride along."""
    if batched[1]:
        where = "inside a custom rule or a checkpoint"
        refuse_apart(params["axis"], where, current_builder().source)
    result = across(x, lane, **params)
    return result if params["combine"] else move_axis(result, 1, 0)
