"""The sizes of time tiles: how many rows each has, and through how many steps it goes."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping

from numlift.engines.native.passes.time_tiling.stages import RowStage, StepStages
from numlift.engines.native.plan import steps as s
from numlift.engines.native.plan.indices import offset_of, slope
from numlift.engines.native.plan.kernels import Insets
from numlift.engines.native.plan.nests import Loop
from numlift.engines.native.plan.nodes import Node, estimate
from numlift.engines.native.plan.operands import Buffer, Space
from numlift.engines.native.plan.target import LONG_WORK, Tuning

_CACHE_LINE = 64
# So many tiles keep the threads of most machines busy.
_ENOUGH_TILES = 8


def cut_rows(
    stages: StepStages,
    insets: Mapping[RowStage, Insets],
    slopes: tuple[int, int],
    work: int,
    tuning: Tuning,
    is_single: bool,
) -> s.TimeTiling | None:
    """Tiles that fit a cache and last enough steps, unless the rows are too few for that."""
    placed = [(stage, *insets[stage]) for stage in stages.row_loops]
    first = max(stage.first - low for stage, low, _ in placed)
    stop = min(stage.stop + high for stage, _, high in placed)
    loops, growth = [stage.loop for stage in stages.row_loops], sum(slopes)
    inset = max(map(sum, insets.values()))
    if 4 * (stop - first) < 3 * max(loop.axes[0].length for loop in loops):
        return None
    shortest = max(inset + growth * (tuning.fewest_steps_in_block - 1), *(x.width for x in loops))
    near, far = _fitting_rows(stages, tuning)
    if is_single:  # Its gaps miss the cache.
        rows = max(far, 4 * inset, shortest)
    elif near >= 32 * growth:
        rows = max(near, shortest)
    else:
        rows = max(far, 2 * tuning.fewest_steps_in_block * growth, shortest)
    wanted = min(max(work // tuning.chunk_work, 2), _ENOUGH_TILES) & -2
    tiles = min(max(math.ceil((stop - first) / rows), wanted), (stop - first) // shortest) & -2
    if tiles < wanted:
        return None
    width = max(x.width * x.jam for x in loops)
    unit = width if (stop - first) // tiles >= shortest + width else 1
    steps = max(4 * LONG_WORK // max(work, 1), tuning.fewest_steps_in_block)
    steps = 1 if is_single else steps
    if growth:
        steps = min(steps, ((stop - first) // unit // tiles * unit - inset) // growth + 1)
    ends = ((first + low, stop - high - stage.loop.axes[0].length) for stage, low, high in placed)
    has_others = len(insets) > len(loops) or any(map(stages.shared, stages.at_ends))
    has_gaps = bool(growth or inset or has_others or any(map(any, ends)))
    is_visible = any(isinstance(x, Buffer) and x.space is Space.ARGUMENT for x in stages.written)
    return s.TimeTiling(
        first, stop, tiles, unit, steps, slopes, work, has_gaps, is_visible, is_single
    )


def _fitting_rows(stages: StepStages, tuning: Tuning) -> list[int]:
    """How many rows of a step's arrays each of the first two caches holds."""
    sizes: dict[Hashable, int] = {}
    for stage in stages.row_loops:
        for loop in stage.loop.walk():
            for node in loop.nodes:
                if node.op in ("load", "store"):
                    sizes[node.data] = max(sizes.get(node.data, 0), _row_bytes(node, loop))
                elif node in stages.written:
                    sizes[node] = math.prod(x.length for x in loop.axes[1:]) * node.dtype.itemsize
    return [size // max(sum(sizes.values()), 1) for size in tuning.time_tile_bytes]


def _row_bytes(access: Node, loop: Loop) -> int:
    """How much of the cache a load or a store fills in one iteration of its outermost loop."""
    steps = {axis: slope(offset_of(access), axis) for axis in loop.axes}
    if steps[loop.axes[0]] == 0:
        return 0
    spacing = min(abs(step or _CACHE_LINE) for step in steps.values() if step != 0)
    elements = math.prod(estimate(axis.extent) for axis in loop.axes[1:] if steps[axis] != 0)
    return elements * min(spacing * access.dtype.itemsize, _CACHE_LINE)
