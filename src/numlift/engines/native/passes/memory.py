"""Scratch placement: lays out each kernel's scratch and accumulators, on the stack or the heap."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from numlift.engines.native.plan.kernels import (
    AccumulatorBlock,
    Kernel,
    KernelMemory,
    ScratchLayout,
)
from numlift.engines.native.plan.nests import Accumulation, Loop, Scratch, Statement, scratch_reads
from numlift.engines.native.plan.nodes import Node, estimate
from numlift.engines.native.plan.operands import Buffer, Space, StackBudget
from numlift.engines.native.plan.steps import (
    Allocate,
    For,
    Plan,
    Step,
    Steps,
    While,
    is_outlined_loop,
    map_steps,
    nested,
)
from numlift.engines.native.plan.target import Tuning
from numlift.ir.sizes import Shape, Size, product

_LINE_BYTES = 64


def place_scratch(plan: Plan) -> Plan:
    """The plan with the ``memory`` of its kernels, which get the stack that other buffers leave."""
    tuning = plan.target.tuning
    stacks: dict[object, StackBudget] = {None: StackBudget(tuning, _stack_bytes(plan.body))}

    def rewrite(step: Step, loop: For | While | None) -> Step:
        if not isinstance(step, Kernel):
            return step
        stack = stacks[None]
        if step.is_outlined:
            stack = StackBudget(tuning)
        elif isinstance(loop, For) and loop.is_outlined:
            if loop.counter not in stacks:
                stacks[loop.counter] = StackBudget(tuning, _stack_bytes(loop.body))
            stack = stacks[loop.counter]
        return step._replace(memory=_ScratchPlacer(step, tuning).run(stack, frees=loop is None))

    return map_steps(plan, rewrite)


def _stack_bytes(steps: Steps) -> int:
    """What the steps of one function allocate on its stack."""
    buffers = (step.buffer for step in steps if isinstance(step, Allocate))
    inner = (each for step in steps if not is_outlined_loop(step) for each in nested(step))
    own = sum(estimate(buffer.bytes) for buffer in buffers if buffer.space is Space.STACK)
    return own + sum(map(_stack_bytes, inner))


class _ScratchPlacer:
    def __init__(self, kernel: Kernel, tuning: Tuning) -> None:
        self._kernel, self._schedule, self._tuning = kernel, kernel.schedule, tuning
        self._layouts = {node: self._layout(x) for node, x in self._schedule.scratch.items()}
        self._buffers: dict[Node, Buffer] = {}
        self._blocks: dict[Loop, list[AccumulatorBlock]] = {}

    def run(self, stack: StackBudget, frees: bool) -> KernelMemory:
        """Inside a loop of the program it ``frees`` nothing, as the memory is used again."""
        schedule, body = self._schedule, self._schedule.root.body
        last_reader = {node: x for x in body for node, _ in scratch_reads(x)} if frees else {}
        before, inside, freed = {}, {}, dict[Statement, list[Node]]()
        for statement, loops in schedule.stages():
            if not loops:
                continue
            first, group = loops[0], schedule.tile_groups.get(loops[0])
            is_chunked, tiled = first in self._kernel.chunkings, group.passing if group else []
            own_stack = StackBudget(self._tuning) if is_chunked else stack
            whole = (x for x in self._filled_by(loops) if x not in tiled)
            before[first] = self._place(whole, stack, "between loops")
            local = (
                x for x in schedule.scratch.values() if not set(loops).isdisjoint(x.scope.path)
            )
            each = ", for each thread" if is_chunked else ""
            inside[first] = self._place(local, own_stack, f"between loops{each}")
            for scratch in tiled:
                self._place_tile(scratch)
            for loop in (inner for outermost in loops for inner in outermost.walk()):
                self._place_accumulators(loop, own_stack, is_chunked)
            for node in (before[first] + ([] if is_chunked else inside[first])) if frees else ():
                if self._buffers[node].space is Space.HEAP:
                    freed.setdefault(last_reader.get(node, statement), []).append(node)
        return KernelMemory(self._layouts, self._buffers, self._blocks, before, inside, freed)

    def _layout(self, scratch: Scratch) -> ScratchLayout:
        writer, scope, rank = scratch.home.vector_loop, scratch.scope, self._schedule.rank
        innermost = writer.axis if writer and scratch.follows_writer else None
        axes = sorted(scratch.axes, key=lambda axis: (axis is innermost, rank[axis]))
        return ScratchLayout(scratch.node.dtype, tuple(axes), scope.vector_loop, scope.jammed_loops)

    def _filled_by(self, loops: Sequence[Loop]) -> list[Scratch]:
        """The scratch that outermost loops fill for later ones."""
        finished = {accumulation.node for loop in loops for accumulation in loop.accumulations}
        return [
            scratch
            for node, scratch in self._schedule.scratch.items()
            if not scratch.scope.axes
            if node in finished or any(loop in scratch.home.path for loop in loops)
        ]

    def _place(self, scratch: Iterable[Scratch], stack: StackBudget, purpose: str) -> list[Node]:
        nodes = [each.node for each in scratch if not self._stays_in_accumulators(each)]
        for node in nodes:
            shape = self._layouts[node].shape
            space = stack.space_for(node.dtype, shape)
            self._buffers[node] = Buffer(node.dtype, shape, space, purpose, node.source)
        return nodes

    def _stays_in_accumulators(self, scratch: Scratch) -> bool:
        """Whether a reduction's users can read it where it was accumulated."""
        node, accumulation = scratch.node, self._schedule.accumulations.get(scratch.node)
        if node.op != "reduce" or not (accumulation and accumulation.axes):
            return False
        layout = _accumulator_layout(accumulation)
        alike = (layout.dtype, layout.lanes_of) == (node.dtype, scratch.scope.vector_loop)
        return alike and scratch.scope is scratch.home

    def _place_tile(self, scratch: Scratch) -> None:
        """The last tile takes the rows that are left over, so it can be nearly twice as long."""
        node, loop = scratch.node, scratch.home.path[1]
        group = self._schedule.tile_groups[loop]
        shape = 2 * group.rows + sum(group.halos[loop]), product(self._layouts[node].shape[2:])
        purpose = "for a tile, for each thread"
        self._buffers[node] = Buffer(node.dtype, shape, Space.HEAP, purpose, node.source)

    def _place_accumulators(self, loop: Loop, stack: StackBudget, in_chunk: bool) -> None:
        """Those of a chunked loop all go to memory, where they are merged. Others only if many."""
        kernel, kinds = self._kernel, dict[Any, list[Accumulation]]()
        for each in loop.accumulations:
            if each.axes or loop in kernel.chunkings:
                combine, *_, is_scatter = each.node.data  # A kind has one initial value.
                kinds.setdefault((each.node.op, combine, is_scatter, each.dtype), []).append(each)
        copies = math.prod(len(kernel.splittings[x].versions) for x in loop.path[1:-1])

        def buffer(like: Accumulation, shape: Shape, whose: str, on_heap: bool = False) -> Buffer:
            space = Space.HEAP if on_heap else stack.space_for(like.dtype, shape, copies)
            return Buffer(like.dtype, shape, space, f"of accumulators{whose}", like.node.source)

        blocks = self._blocks[loop] = []
        for alike in kinds.values():
            parts, size, line = _side_by_side(alike)
            whose = ", for each chunk" if in_chunk else ""
            main = buffer(alike[0], (size,), whose, on_heap=loop in kernel.chunkings)
            is_tiled = loop in self._schedule.tile_groups
            discarded = buffer(alike[0], (size,), f"{whose}'s halo") if is_tiled else None
            blocks.append(AccumulatorBlock(main, parts, line, discarded))


def _side_by_side(
    accumulations: Sequence[Accumulation],
) -> tuple[list[tuple[Node, ScratchLayout, Size]], Size, int]:
    """The parts of an accumulator block, its size, and the elements in a cache line.

    The long parts come first and start on cache lines, so that no vector straddles two.
    """
    line = _LINE_BYTES // accumulations[0].dtype.itemsize
    layouts = {each.node: _accumulator_layout(each) for each in accumulations}
    sizes = {node: product(layout.shape) for node, layout in layouts.items()}
    parts = []
    end: Size = 0
    for node in sorted(layouts, key=lambda node: estimate(sizes[node]) < line):
        parts.append((node, layouts[node], end))
        end += sizes[node] if estimate(sizes[node]) < line else _round_up(sizes[node], line)
    return parts, _round_up(end, line), line


def _round_up(size: Size, step: int) -> Size:
    return (size + step - 1) // step * step


def _accumulator_layout(accumulation: Accumulation) -> ScratchLayout:
    node, vector, axes = accumulation.node, accumulation.last.vector_loop, accumulation.axes
    if vector is not None and vector.axis in axes:
        axes = (*(axis for axis in axes if axis is not vector.axis), vector.axes[-1])
        vector = None
    elif vector is not None and vector.axis in node.data.over:
        # Lanes are merged on the way when a register holds them, or they scatter one by one.
        vector = None if node in vector.partials or node.data.targets else vector
    copies_for = accumulation.first.path[-2].jammed_loops
    is_folded = vector is not None and vector.axis in node.data.over
    return ScratchLayout(accumulation.dtype, axes, vector, copies_for, node.data.targets, is_folded)
