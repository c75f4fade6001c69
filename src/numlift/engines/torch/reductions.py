"""PyTorch's lowerings of reductions, cumulative sums, matrix products and sorts."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
import torch

from numlift.engines.frameworks.decompositions.reductions import combines, is_plain
from numlift.engines.frameworks.framework import BOOL, COMPLEX, FLOATS
from numlift.engines.torch.arrays import Tensor
from numlift.engines.torch.elementwise import SIGNED_WORDS, WORDS, in_signed_order
from numlift.engines.torch.table import FOR_INDUCTOR, Function, rule
from numlift.ir import Equation
from numlift.ops import primitives as p
from numlift.ops.primitives.reduction import free_axes

# Compiled code fuses a product of matrices if one is a vector, or each sum has so few terms.
_NARROW = 8


def _product(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """``prod`` would take the factors in another order, whose parts may leave the range."""
    for axis in reversed(axes):
        x = x.cumprod(axis, dtype=x.dtype).select(axis, -1)
    return x


_REDUCERS: dict[np.ufunc, Function] = {
    np.add: lambda x, axes: x.sum(axes, dtype=x.dtype),
    np.multiply: _product,
    np.maximum: torch.amax,
    np.minimum: torch.amin,
    np.logical_and: torch.all,
    np.logical_or: torch.any,
}
_ACCUMULATORS: dict[np.ufunc, Function] = {
    np.add: lambda x, axis: x.cumsum(axis, dtype=x.dtype),
    np.multiply: lambda x, axis: x.cumprod(axis, dtype=x.dtype),
    np.maximum: lambda x, axis: x.cummax(axis).values,
    np.minimum: lambda x, axis: x.cummin(axis).values,
}


def _is_unsigned(equation: Equation) -> bool:
    return equation.operands[0].type.dtype.kind == "u"


@rule(p.reduce, dtypes=BOOL, when=combines(np.logical_and, np.logical_or))
@rule(p.reduce, p.accumulate, dtypes=SIGNED_WORDS + "L" + FLOATS, when=combines(*_ACCUMULATORS))
@rule(p.reduce, p.accumulate, dtypes=COMPLEX, when=combines(np.add, np.multiply))
def _combine(equation: Equation, device: Any, *, combine: np.ufunc, **params: Any) -> Function:
    (where,) = params.values()
    function = (_REDUCERS if equation.primitive is p.reduce else _ACCUMULATORS)[combine]
    if where == ():  # PyTorch takes that for all the axes.
        return torch.clone  # type: ignore[no-any-return]
    if _is_unsigned(equation) and combine in (np.maximum, np.minimum):
        return lambda x: in_signed_order(function(in_signed_order(x), where))
    return lambda x: function(x, where)


def _groups(equation: Equation, side: int) -> tuple[list[int], list[list[Any]]]:
    """A factor's axes and their sizes: the batch ones, the free ones, then the contracted ones."""
    shape = equation.operands[side].type.shape
    batch, contract = equation.params["batch"][side], equation.params["contract"][side]
    groups = batch, free_axes(len(shape), batch, contract), contract
    return list(itertools.chain(*groups)), [[shape[axis] for axis in group] for group in groups]


@rule(p.dot, dtypes=FLOATS + COMPLEX, when=is_plain)
def _dot(equation: Equation, device: Any, **_: Any) -> Function:
    (first, left), (second, right) = _groups(equation, 0), _groups(equation, 1)
    rows, columns = ([math.prod(x) for x in sizes][not left[0] :] for sizes in (left, right))
    shape = equation.results[0].type.shape

    def dot(a: Tensor, b: Tensor) -> Tensor:
        stacks = a.permute(first).reshape(rows), b.permute(second).reshape(columns).mT
        return torch.matmul(*stacks).reshape(shape)

    return dot


def _is_narrow(equation: Equation) -> bool:
    (_, rows, summed), (_, columns, _) = _groups(equation, 0)[1], _groups(equation, 1)[1]
    return bool(min(map(math.prod, (rows, columns))) == 1 or math.prod(summed) <= _NARROW)


@FOR_INDUCTOR.rule(p.dot, when=_is_narrow)
def _sum_of_products(equation: Equation, device: Any, **_: Any) -> Function:
    first, (batch_shape, rows, summed) = _groups(equation, 0)
    second, (batch_shape, columns, summed) = _groups(equation, 1)
    left = (*batch_shape, *rows, *[1] * len(columns), *summed)
    right = (*batch_shape, *[1] * len(rows), *columns, *summed)

    def dot(a: Tensor, b: Tensor) -> Tensor:
        terms = a.permute(first).reshape(left) * b.permute(second).reshape(right)
        return terms.sum(tuple(range(-len(summed), 0))) if summed else terms

    return dot


@rule(p.sort, p.argsort, dtypes=WORDS + FLOATS)
def _sort(equation: Equation, device: Any, **_: Any) -> Function:
    is_unsigned = _is_unsigned(equation)

    def order(x: Tensor) -> Tensor:
        return (in_signed_order(x) if is_unsigned else x).argsort(stable=True)

    return order if equation.primitive is p.argsort else lambda x: x.gather(-1, order(x))
