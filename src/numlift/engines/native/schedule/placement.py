"""Placement: puts each node in its outermost loop, and stores or rematerialises what is reused."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from numlift.engines.native.plan.nests import (
    Accumulation,
    Fetch,
    Loop,
    Schedule,
    Scratch,
    volume,
)
from numlift.engines.native.plan.nodes import FLOAT64, SPELLED_AT_USE, Node, size_range
from numlift.engines.native.plan.target import Tuning
from numlift.engines.native.schedule.tasks import Tasks

# NumPy adds so many terms in a row in a sum, and BLAS in a matrix product.
_MOST_NARROW_TERMS = {False: 16, True: 256}


def place(tasks: Tasks, root: Loop, tuning: Tuning) -> Schedule:
    """Fill the loops under ``root``, which hold only tasks, with all that those need."""
    placer = _Placer(tasks, Schedule(root, tasks.rank), tuning)
    placer.fill(root)
    return placer.schedule


class _Placer:
    def __init__(self, tasks: Tasks, schedule: Schedule, tuning: Tuning) -> None:
        self.tuning = tuning
        self.tasks = tasks
        self.schedule = schedule
        self.homes: dict[Node, Loop] = {}
        self.available: set[Node] = set()  # In the loops that are open.
        self.defined: dict[Loop, list[Node]] = {}

    def fill(self, loop: Loop) -> None:
        planned, loop.body = loop.body, []
        self.defined[loop] = []
        for item in planned:
            if isinstance(item, Loop):
                self.fill(item)  # What it hoists comes before it.
                loop.body.append(item)
            elif isinstance(item, Node):
                self._demand(self._operands(item), loop)
                self._add_task(item, loop)
        self.available.difference_update(self.defined.pop(loop))

    def _add_task(self, task: Node, loop: Loop) -> None:
        if task.op in ("reduce", "scan"):
            over = task.data.over
            first = next(outer for outer in loop.path if outer.axis in over)
            free = [axis for axis in loop.axes[len(first.axes) :] if axis not in over]
            axes = (*free, *task.data.targets)
            accumulation = Accumulation(task, first, loop, axes, _accumulator_dtype(task))
            self.schedule.accumulations[task] = accumulation
            first.accumulations.append(accumulation)
        if task.op != "reduce":
            self._compute(task, loop)
            return
        loop.body.append(task)
        for outer in reversed(loop.path if not task.data.targets else ()):
            if outer.axis not in over:
                break
            outer.partials.append(task)
        assert first.parent is not None
        self.homes[task] = first.parent
        if not accumulation.axes:
            self._define(task, first.parent)

    def _operands(self, node: Node) -> tuple[Node, ...]:
        return node.args[1:] if node.op == "view" else node.args

    def _define(self, node: Node, loop: Loop) -> None:
        self.available.add(node)
        self.defined[loop].append(node)

    def _compute(self, node: Node, loop: Loop) -> None:
        if node.op == "view":
            self._keep(node.args[0], loop)
            self.schedule.scratch[node.args[0]].is_viewed = True
        loop.body.append(node)
        self._define(node, loop)
        if len(loop.axes) == len(node.axes):
            self.homes.setdefault(node, loop)

    def _keep(self, node: Node, user: Loop) -> None:
        home = self.homes[node]
        buffer = self.schedule.scratch.setdefault(
            node, Scratch(node, home, home, self.tuning.small_scratch)
        )
        buffer.scope = buffer.scope.common_loop(user)

    def _demand(self, nodes: tuple[Node, ...], loop: Loop) -> None:
        """Make nodes available inside ``loop``, each from the outermost loop that can hold it."""
        stack = [(node, False) for node in reversed(nodes)]
        while stack:
            node, operands_done = stack.pop()
            if node in self.available:
                continue
            if node.op in SPELLED_AT_USE:
                stack += [(arg, False) for arg in node.args]
                continue
            level = next(
                (outer for outer in loop.path[::-1] if outer.axis in node.axes), loop.path[0]
            )
            if operands_done:
                self._compute(node, level)
            elif node in self.homes and self._should_fetch(node, level):
                self._keep(node, level)
                level.body.append(Fetch(node))
                self._define(node, level)
            else:
                stack.append((node, True))
                stack += [(arg, False) for arg in reversed(self._operands(node))]

    def _should_fetch(self, node: Node, user: Loop) -> bool:
        if self._is_kept(node):
            return True
        shared = self.homes[node].common_loop(user).axes
        elements = volume(node.axes.difference(shared))
        budget: float = next(cost for most, cost in self.tuning.rematerialised if elements <= most)
        dear = budget
        seen, stack = {node}, [node]
        while stack and budget >= 0:
            current = stack.pop()
            if current is not node and (self._is_kept(current) or current.cost > dear):
                budget -= 1
                continue
            budget -= current.cost
            fresh = [arg for arg in self._operands(current) if arg not in seen]
            seen.update(fresh)
            stack += [arg for arg in fresh if arg.axes == node.axes and arg not in self.available]
        return budget < 0

    def _is_kept(self, node: Node) -> bool:
        return node in self.tasks.levels or node in self.schedule.scratch


def _accumulator_dtype(node: Node) -> np.dtype[Any]:
    """A long float32 sum goes on in float64, which keeps its error near that of NumPy's."""
    if not (node.op == "reduce" and node.data.combine is np.add and node.dtype.kind == "f"):
        return node.dtype
    terms = math.prod(size_range(axis.extent).high for axis in node.data.over)
    return node.dtype if terms <= _MOST_NARROW_TERMS[node.relaxed] else FLOAT64
