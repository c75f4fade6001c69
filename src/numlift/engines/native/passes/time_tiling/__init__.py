"""Time tiling: takes each tile of rows through many steps of a ``For`` while it is in cache.

This is split tiling, in place. A tile narrows at each step by the reach of its stencils, so tiles
need nothing from each other. The gaps that open between them are filled afterwards, and they too
are independent. So threads meet twice in a block of steps, and not after every kernel. Rows that
never read each other, as in a sweep along the other axis, leave no gaps.

Every element gets the operations that it would have got in order. Each tile repeats scalar work.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Hashable, Mapping, Sequence

from numlift.engines.native.passes.time_tiling.skews import sides
from numlift.engines.native.passes.time_tiling.stages import RowStage, StepStages
from numlift.engines.native.plan import steps as s
from numlift.engines.native.plan.indices import offset_of, slope
from numlift.engines.native.plan.kernels import Insets, Kernel, TiledKernel
from numlift.engines.native.plan.nests import Loop
from numlift.engines.native.plan.nodes import Node, estimate
from numlift.engines.native.plan.operands import Buffer, Memory, Space, View, whole_view
from numlift.engines.native.plan.target import LONG_WORK, Tuning
from numlift.ir import ArrayType
from numlift.ir.sizes import symbols_in

_SCALAR_STEPS = (s.DefineSize, s.Check, s.CheckIndex, s.Retry, s.If, s.DeferSignals, s.Swap)
_CACHE_LINE = 64
_MOST_LOOPS = 64
# So many tiles keep the threads of most machines busy.
_ENOUGH_TILES = 8


def tile_time_loops(plan: s.Plan) -> s.Plan:
    """The plan with the ``tiling`` of its innermost loops, and the ``tiled`` of their kernels."""
    views: dict[Hashable, View] = {x.memory: x for x in (*plan.parameters, *plan.results)}

    def rewrite(steps: s.Steps) -> s.Steps:
        result: list[s.Step] = []
        for step in steps:
            if isinstance(step, s.Allocate):
                buffer = step.buffer
                views[buffer] = whole_view(buffer, ArrayType(buffer.shape, buffer.dtype))
            if s.is_outlined_loop(step):
                result.append(step)
                continue
            step = s.with_nested(step, rewrite)
            tiled = _tiled(step, views, plan.target.tuning) if isinstance(step, s.For) else None
            result += tiled or [step]
        return tuple(result)

    return plan._replace(body=rewrite(plan.body)) if plan.has_program_loops else plan


def _tiled(loop: s.For, views: dict[Hashable, View], tuning: Tuning) -> list[s.Step] | None:
    """The tiled loop, after the allocations of the arrays that its tiles share."""
    inside = list(s.walk(loop.body))
    kernels = [step for step in inside if isinstance(step, Kernel)]
    loops = [each for kernel in kernels for each in kernel.schedule.root.children]
    work = sum(each.work_estimate for each in loops)
    is_hot = work >= tuning.step_worth_time_tiling and 0 < len(loops) <= _MOST_LOOPS
    most = loop.counter.range.high + 1
    if not is_hot or most < tuning.fewest_steps_in_block or most * work < _worth_threads(tuning):
        return None
    aliases = _aliases(inside)
    stored = {memory for kernel in kernels for memory in kernel.accessed("store")}
    own = {step.buffer for step in inside if isinstance(step, s.Allocate)}
    if not all(_can_repeat(step, stored.union(aliases), own) for step in inside):
        return None
    stages = StepStages(kernels, aliases, views)
    rows = min((stage.stop - stage.first for stage in stages.row_loops), default=0)
    if not stages.are_local or not (both := sides(stages.in_tiles, rows // 8)):
        return None
    pairs = map(Insets, both[0].insets, both[1].insets)
    insets = dict(zip(stages.in_tiles, pairs, strict=True))
    if not (tiling := _cut(stages, insets, (both[0].slope, both[1].slope), work, tuning)):
        return None
    arguments = (x for x in stored if isinstance(x, Buffer) and x.space is Space.ARGUMENT)
    tiling = tiling._replace(defers_signals=any(arguments))
    shared = [step for step in inside if isinstance(step, s.Allocate) and step.buffer.shape]
    parts = {stage.loop: x for stage, x in insets.items() if not stage.is_point}
    points = {stage.loop: x for stage, x in insets.items() if stage.is_point}
    at_ends = {stage.loop for stage in stages.at_ends}
    scratch = {memory for memory in stages.written if isinstance(memory, Node)}

    def rewrite(steps: s.Steps) -> s.Steps:
        kept = (
            x for x in steps if not (isinstance(x, s.DeferSignals) or any(x is y for y in shared))
        )
        return tuple(
            in_tile(x) if isinstance(x, Kernel) else s.with_nested(x, rewrite) for x in kept
        )

    def in_tile(kernel: Kernel) -> Kernel:
        schedule = dataclasses.replace(kernel.schedule, tile_groups={})
        tiled = TiledKernel(parts, points, at_ends, [x for x in schedule.scratch if x in scratch])
        return kernel._replace(schedule=schedule, tiled=tiled)

    return [*shared, loop._replace(body=rewrite(loop.body), is_outlined=True, tiling=tiling)]


def _worth_threads(tuning: Tuning) -> int:
    return tuning.fewest_chunks * tuning.chunk_work


def _aliases(steps: Sequence[s.Step]) -> dict[Memory, Memory]:
    """For each buffer that is swapped, one that stands for all that it can change places with."""
    aliases: dict[Memory, Memory] = {}
    for swap in (step for step in steps if isinstance(step, s.Swap)):
        kept, dropped = (aliases.setdefault(buffer, buffer) for buffer in swap)
        aliases = {key: kept if value is dropped else value for key, value in aliases.items()}
    return aliases


def _can_repeat(step: s.Step, written: set[Memory], own: set[Buffer]) -> bool:
    """Whether every tile can run a step for itself, or its own part of a kernel."""
    match step:
        case Kernel():
            return not symbols_in([x.extent for node in step.schedule.scratch for x in node.axes])
        case s.Allocate(buffer):
            return not symbols_in(buffer.shape) and (bool(buffer.shape) or buffer not in written)
        case s.Load(_, source):
            return source.memory not in written
        case s.Store(View(memory=Buffer() as buffer)):
            return not buffer.shape and (buffer.space is Space.REGISTER or buffer in own)
    return isinstance(step, _SCALAR_STEPS)


def _cut(
    stages: StepStages,
    insets: Mapping[RowStage, Insets],
    slopes: tuple[int, int],
    work: int,
    tuning: Tuning,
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
    rows = max(_fitting_rows(stages, growth, tuning), shortest)
    wanted = min(max(work // tuning.chunk_work, 2), _ENOUGH_TILES)
    tiles = min(max(math.ceil((stop - first) / rows), wanted), (stop - first) // shortest) & -2
    if tiles < wanted:
        return None
    width = max(x.width * x.jam for x in loops)
    unit = width if (stop - first) // tiles >= shortest + width else 1
    steps = max(4 * LONG_WORK // max(work, 1), tuning.fewest_steps_in_block)
    if growth:
        steps = min(steps, ((stop - first) // unit // tiles * unit - inset) // growth + 1)
    ends = ((first + low, stop - high - stage.loop.axes[0].length) for stage, low, high in placed)
    has_others = len(insets) > len(loops) or any(map(stages.shared, stages.at_ends))
    has_gaps = bool(growth or inset or has_others or any(map(any, ends)))
    return s.TimeTiling(
        first, stop, tiles, unit, steps, slopes, has_gaps, work, _worth_threads(tuning)
    )


def _fitting_rows(stages: StepStages, growth: int, tuning: Tuning) -> int:
    """The rows for the nearest cache in which a tile lasts long, or else for a few steps."""
    sizes: dict[Hashable, int] = {}
    for stage in stages.row_loops:
        for loop in stage.loop.walk():
            for node in loop.nodes:
                if node.op in ("load", "store"):
                    sizes[node.data] = max(sizes.get(node.data, 0), _row_bytes(node, loop))
                elif node in stages.written:
                    sizes[node] = math.prod(x.length for x in loop.axes[1:]) * node.dtype.itemsize
    near, far = (size // max(sum(sizes.values()), 1) for size in tuning.time_tile_bytes)
    return near if near >= 32 * growth else max(far, 2 * tuning.fewest_steps_in_block * growth)


def _row_bytes(access: Node, loop: Loop) -> int:
    """How much of the cache a load or a store fills in one iteration of its outermost loop."""
    steps = {axis: slope(offset_of(access), axis) for axis in loop.axes}
    if steps[loop.axes[0]] == 0:
        return 0
    spacing = min(abs(step or _CACHE_LINE) for step in steps.values() if step != 0)
    elements = math.prod(estimate(axis.extent) for axis in loop.axes[1:] if steps[axis] != 0)
    return elements * min(spacing * access.dtype.itemsize, _CACHE_LINE)
