"""PyTorch's lowerings of the primitives that rearrange, read and update parts of arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from numlift.engines.frameworks import primitives as f
from numlift.engines.frameworks.decompositions.indexing import (
    has_computed_starts,
    has_unit_steps,
    is_leading,
    is_slice,
    slice_bounds,
)
from numlift.engines.frameworks.decompositions.reductions import combines
from numlift.engines.frameworks.framework import COMPLEX, FLOATS
from numlift.engines.torch.arrays import Tensor
from numlift.engines.torch.elementwise import SIGNED_WORDS, WORDS
from numlift.engines.torch.ownership import copy
from numlift.engines.torch.table import FOR_INDUCTOR, Function, rule
from numlift.ir import Equation
from numlift.ops import primitives as p

rule(p.iota)(lambda _, device, size: lambda: torch.arange(size, dtype=torch.int64, device=device))
rule(p.transpose)(lambda *_, axes: lambda x: x.permute(axes))
rule(p.reshape)(lambda *_, shape: lambda x: x.reshape(shape))
rule(p.concatenate)(lambda *_, axis: lambda *parts: torch.cat(parts, axis))
rule(f.reverse)(lambda *_, axes: lambda x: x.flip(axes))
rule(copy)(lambda *_: lambda x: x.clone(memory_format=torch.contiguous_format))


@rule(p.broadcast)
def _broadcast(equation: Equation, device: Any, *, shape: Any, axes: Any) -> Function:
    if axes == tuple(range(len(shape) - len(axes), len(shape))):
        return lambda x: x.expand(shape)
    key = tuple(slice(None) if axis in axes else None for axis in range(len(shape)))
    return lambda x: x[key].expand(shape)


def _finder(equation: Equation, shape: Any) -> Function:
    """Gives the window of an array, as a view."""
    if is_slice(equation):
        key = (*map(slice, *slice_bounds(equation, shape), equation.params["steps"]), ...)
        return lambda x, *_: x[key]
    extents: Any = equation.operands[0].type.shape
    moving = [(k, size, extents[k] - size) for k, size in enumerate(shape) if size < extents[k]]

    def find(x: Tensor, *starts: Tensor) -> Tensor:
        for axis, size, last in moving:
            x = x.narrow(axis, min(max(starts[axis].item(), 0), last), size)
        return x

    return find


def _places(equation: Equation, shape: Any, device: Any) -> Function:
    """Gives the key of a window with unit steps. Compiled code cannot slice by a tensor."""
    extents: Any = equation.operands[0].type.shape
    cut = [axis for axis, size in enumerate(shape) if size < extents[axis]]
    axes = range(min(cut, default=0), max(cut, default=0) + 1)

    def key(*starts: Tensor) -> tuple[Any, ...]:
        indices = (
            torch.arange(shape[k], device=device).reshape(-1, *[1] * (axes[-1] - k))
            + starts[k].clamp(0, extents[k] - shape[k])
            for k in axes
        )
        return (*[slice(None)] * axes[0], *indices)

    return key


@rule(p.window, when=lambda equation: is_slice(equation) or has_unit_steps(equation))
def _window(equation: Equation, device: Any, *, shape: Any, steps: Any) -> Function:
    return _finder(equation, shape)


@FOR_INDUCTOR.rule(p.window, when=has_computed_starts)
def _indexed_window(equation: Equation, device: Any, *, shape: Any, steps: Any) -> Function:
    key = _places(equation, shape, device)
    return lambda x, *starts: x[key(*starts)]


def _is_update(*functions: np.ufunc | None) -> Any:
    return lambda eq: (is_slice(eq) or has_unit_steps(eq)) and combines(*functions)(eq)


@rule(p.update_window, when=_is_update(None))
@rule(p.update_window, dtypes=WORDS + FLOATS, when=_is_update(np.add))
def _update_window(equation: Equation, device: Any, *, steps: Any, combine: Any) -> Function:
    find = _finder(equation, equation.operands[1].type.shape)
    write = torch.Tensor.add_ if combine else torch.Tensor.copy_

    def update_window(x: Tensor, update: Tensor, *starts: Tensor) -> Tensor:
        write(find(x, *starts), update)
        return x

    return update_window


@FOR_INDUCTOR.rule(p.update_window, when=has_computed_starts)
def _indexed_update(equation: Equation, device: Any, *, steps: Any, combine: Any) -> Function:
    key = _places(equation, equation.operands[1].type.shape, device)

    def update_window(x: Tensor, update: Tensor, *starts: Tensor) -> Tensor:
        places = key(*starts)
        x[places] = x[places] + update if combine else update
        return x

    return update_window


def _clamped(x: Tensor, indices: Sequence[Tensor]) -> list[Tensor]:
    return [index.clamp(0, extent - 1) for index, extent in zip(indices, x.shape, strict=False)]


@rule(p.gather, when=is_leading)
def _gather(equation: Equation, device: Any, **_: Any) -> Function:
    shape = equation.results[0].type.shape
    # An index without axes would give a view.
    return lambda x, *indices: x[tuple(i[None] for i in _clamped(x, indices))].reshape(shape)


def _last_of_repeats(rows: Tensor, places: Tensor, updates: Tensor) -> Tensor:
    """PyTorch writes in any order, so every repeat of an index gets the last one's value."""
    if len(places) > 1:
        order = torch.arange(len(places), device=places.device)
        last = places.new_empty(len(rows))
        last.scatter_reduce_(0, places, order, "amax", include_self=False)
        updates = updates[last[places]]
    return rows.index_copy_(0, places, updates)


def _reducing(name: str) -> Function:
    def write(rows: Tensor, places: Tensor, updates: Tensor) -> Tensor:
        return rows.scatter_reduce_(0, places[:, None].expand_as(updates), updates, name)

    return write


def _add_rows(rows: Tensor, places: Tensor, updates: Tensor) -> Tensor:
    if rows.is_complex():
        rows, updates = torch.view_as_real(rows), torch.view_as_real(updates)
    return rows.squeeze(1).index_add_(0, places, updates.squeeze(1))


_SCATTERS: dict[np.ufunc | None, Function] = {
    None: _last_of_repeats,
    np.add: _add_rows,
    np.subtract: lambda rows, places, updates: _add_rows(rows, places, -updates),
    np.multiply: _reducing("prod"),
    np.maximum: _reducing("amax"),
    np.minimum: _reducing("amin"),
}


def _is_scatter(*functions: np.ufunc | None) -> Any:
    return lambda equation: is_leading(equation) and combines(*functions)(equation)


@rule(p.scatter, when=_is_scatter(None))
@rule(p.scatter, dtypes=WORDS + COMPLEX, when=_is_scatter(np.add, np.subtract))
@rule(p.scatter, dtypes=SIGNED_WORDS + FLOATS, when=_is_scatter(*_SCATTERS))
def _scatter(equation: Equation, device: Any, *, axes: Any, batch: int, combine: Any) -> Function:
    shape: Any = equation.results[0].type.shape
    width, write = math.prod(shape[len(axes) :]), _SCATTERS[combine]

    def scatter(x: Tensor, update: Tensor, *indices: Tensor) -> Tensor:
        places, *rest = _clamped(x, indices)
        for index, extent in zip(rest, shape[1:], strict=False):
            places = places * extent + index
        x = x.contiguous()
        write(x.view(-1, width), places.reshape(-1), update.reshape(-1, width))
        return x

    return scatter
