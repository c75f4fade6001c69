"""``program_id`` and ``num_programs``: the grid point of the kernel that is being captured."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from numlift.capture.signals import refusal
from numlift.ir.context import trace_context


class _GridPoint(NamedTuple):
    ids: tuple[Any, ...]
    grid: tuple[int, ...]


def at_grid_point(
    ids: Sequence[Any], grid: tuple[int, ...]
) -> contextlib.AbstractContextManager[None]:
    return trace_context.using(grid_position=_GridPoint(tuple(ids), grid))


def program_ids() -> tuple[Any, ...] | None:
    """The innermost kernel's index along each axis of its grid, or None outside kernels."""
    position: _GridPoint | None = trace_context.grid_position
    return None if position is None else position.ids


def _having(axis: int, name: str) -> _GridPoint:
    position: _GridPoint | None = trace_context.grid_position
    if position is None:
        remedy = "Call it in a kernel that nl.grid.call runs"
        raise refusal(f"{name} was called outside a kernel", remedy, RuntimeError)
    if not 0 <= operator.index(axis) < len(position.grid):
        problem = f"{name}: the grid {position.grid} has no axis {axis}"
        raise refusal(problem, "Count the grid's axes from 0", ValueError)
    return position


def program_id(axis: int) -> Any:
    """The running kernel's index along one axis of its grid, as a traced Python integer."""
    return _having(axis, "program_id").ids[axis]


def num_programs(axis: int) -> int:
    """The size of one axis of the running kernel's grid."""
    return _having(axis, "num_programs").grid[axis]
