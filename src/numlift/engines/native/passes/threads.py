"""Parallelisation: cuts kernels' outermost loops, and library calls, into chunks for threads."""

from __future__ import annotations

from numlift.engines.native.plan.kernels import Chunking, Kernel
from numlift.engines.native.plan.nodes import estimate, size_range
from numlift.engines.native.plan.steps import (
    For,
    LibraryCall,
    Plan,
    Step,
    While,
    is_outlined_loop,
    map_steps,
)
from numlift.engines.native.plan.target import Tuning

# Within a loop of the program, the threads are still awake from the last iteration.
_FAVOUR_WHEN_AWAKE = 4
_ITEMS_BETWEEN_POLLS = 1 << 20


def parallelise(plan: Plan) -> Plan:
    """The plan with the ``chunkings`` of its kernels and the ``chunk`` of its library calls."""
    tuning = plan.target.tuning

    def rewrite(step: Step, loop: For | While | None) -> Step:
        if isinstance(step, Kernel) and (
            step.schedule.tile_groups or not _takes_all_threads(loop, tuning)
        ):
            return _chunked(step, tuning, loop is not None and not is_outlined_loop(loop))
        if isinstance(step, LibraryCall):
            return step._replace(chunk=_items_per_call(step, tuning))
        return step

    return map_steps(plan, rewrite)


def _takes_all_threads(loop: For | While | None, tuning: Tuning) -> bool:
    if not isinstance(loop, For):
        return False
    return bool(loop.tiling) or 0 < loop.chunk * tuning.fewest_chunks <= loop.iterations.range.low


def _chunked(kernel: Kernel, tuning: Tuning, is_awake: bool) -> Kernel:
    chunkings = {}
    for _, loops in kernel.schedule.stages():
        if not loops or loops[0].in_order:
            continue
        work = sum(loop.work for loop in loops) * (_FAVOUR_WHEN_AWAKE if is_awake else 1)
        is_long = size_range(work).high >= tuning.fewest_chunks * tuning.chunk_work
        if is_long or loops[0] in kernel.schedule.tile_groups:
            chunking = Chunking(work, tuning.chunk_work, tuning.work_per_accumulator_line)
            chunkings.update(dict.fromkeys(loops, chunking))
    return kernel._replace(chunkings=chunkings)


def _items_per_call(call: LibraryCall, tuning: Tuning) -> int:
    if call.may_raise:
        return _ITEMS_BETWEEN_POLLS
    if call.item_work == 0:
        return 0
    fitting = tuning.library_chunk_work // max(estimate(call.item_work), 1)
    items = max(fitting // call.items_together, 1) * call.items_together
    return items if size_range(call.operands[0].shape[0]).high > items else 0
