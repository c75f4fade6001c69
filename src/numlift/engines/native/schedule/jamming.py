"""Register tiling: running several turns of an outer loop through its inner loops together.

The turns then share whatever does not vary between them: a load, or the update of a total in
memory. That is what a matrix product needs to keep the multipliers busy.
"""

from __future__ import annotations

import math
from collections import Counter

from numlift.engines.native.fusion.nodes import Axis, Node
from numlift.engines.native.schedule.costs import ADD_LATENCY, LOOP_OVERHEAD, lane_cost, per_byte
from numlift.engines.native.schedule.loops import Fetch, Loop, Schedule, volume
from numlift.engines.native.schedule.tasks import span

_FACTORS = (4, 5, 3, 2)
_MOST_COPIES = 10
_MOST_STATEMENTS = 500
_SPARE_REGISTERS = 10
_WORTH_JAMMING, _TOO_DEAR = 2e6, 1 << 200
_LEAST_GAIN, _LEAST_GAIN_IN_ALL = 0.15, 0.04


def choose_jams(schedule: Schedule) -> float:
    """Jam the loops where it pays, and return the cost saved."""
    saved = 0.0
    for nest in schedule.root.children:
        if nest.children and nest not in schedule.bands and nest.work_estimate >= _WORTH_JAMMING:
            saved += _Nest(nest, schedule).improve()
    return saved


class _Nest:
    def __init__(self, outermost: Loop, schedule: Schedule) -> None:
        self.loops = list(outermost.walk())
        self.registers = {loop: _registers(loop) for loop in self.loops}
        self.parts = {loop: self._parts(loop, schedule) for loop in self.loops}
        self.held = {loop: _invariant_operands(loop) for loop in self.loops}

    def improve(self) -> float:
        original = best = self._costs()
        while True:
            trials = []
            for loop in self.loops:
                # The gain is weighed against the code that it multiplies.
                least = _LEAST_GAIN * sum(best[inner] for inner in loop.walk())
                least = max(least, _LEAST_GAIN_IN_ALL * best.total())
                for factor in _factors(loop) if loop.jam == 1 else ():
                    loop.jam = factor
                    if (costs := self._costs()).total() < best.total() - least:
                        trials.append((costs, loop, factor))
                    loop.jam = 1
            if not trials:
                return original.total() - best.total()
            best, loop, factor = min(trials, key=lambda trial: trial[0].total())
            loop.jam = factor

    def _parts(self, loop: Loop, schedule: Schedule) -> Counter[frozenset[Axis]]:
        """The cost of one turn, split by the axes along which each part varies."""
        parts: Counter[frozenset[Axis]] = Counter({frozenset(): math.ceil(LOOP_OVERHEAD)})
        vector, registers = loop.vector_loop, self.registers[loop]
        for statement in loop.body:
            if isinstance(statement, Fetch):
                parts[statement.node.axes] += registers
            elif isinstance(statement, Node):
                axes, cost = span(statement), statement.cost
                if vector and vector.axes[-1] in axes:
                    cost = lane_cost(statement, vector.axes[-1]) * vector.width or cost * registers
                parts[axes] += math.ceil(cost)
                if statement.op == "reduce" and statement not in loop.partials:
                    totals = schedule.accumulations[statement]
                    size = (
                        8
                        * volume(totals.axes)
                        * (1 if vector and vector.axis in totals.axes else _width(loop))
                    )
                    update = 3 * registers + 16 * _width(loop) * per_byte(size)
                    parts[axes if statement.data.targets else statement.axes] += math.ceil(update)
        return parts

    def _costs(self) -> Counter[Loop]:
        costs, statements = Counter[Loop](), 0
        for loop in self.loops:
            jams = {outer.axes[-1]: outer.jam for outer in loop.path if outer.jam > 1}
            copies = math.prod(jams.values())

            def times(axes: frozenset[Axis], jams: dict[Axis, int] = jams) -> int:
                return math.prod(jam for axis, jam in jams.items() if axis in axes)

            turn = float(sum(cost * times(axes) for axes, cost in self.parts[loop].items()))
            if not loop.children:
                live = self.registers[loop] * sum(times(node.axes) for node in loop.partials)
                held = self.registers[loop] * sum(times(node.axes) for node in self.held[loop])
                turn += 2 * max(live - _SPARE_REGISTERS, 0) + max(
                    min(held, held + live - _SPARE_REGISTERS), 0
                )
                turn = max(turn, ADD_LATENCY * bool(live))
            # More copies take more cache and longer to compile.
            costs[loop] = int(turn * volume(loop.axes) / _width(loop) * (1 / copies + 0.01))
            statements += len(loop.body) * (copies - 1)
            if copies > _MOST_COPIES or statements > _MOST_STATEMENTS:
                return Counter({loop: _TOO_DEAR})
        return costs


def _invariant_operands(loop: Loop) -> set[Node]:
    """What a loop would keep in registers, and must load at each turn if there are too few."""
    users = (
        node for node in loop.body if isinstance(node, Node) and node.op not in ("load", "view")
    )
    return {arg for node in users for arg in node.args if arg.axes and loop.axis not in arg.axes}


def _width(loop: Loop) -> int:
    return loop.vector_loop.width if loop.vector_loop else 1


def _registers(loop: Loop) -> int:
    return loop.vector_loop.registers if loop.vector_loop else 1


def _holds_packed_sum(loop: Loop) -> bool:
    return any(inner.axes[-1].is_packed for inner in loop.children)


def _factors(loop: Loop) -> list[int]:
    """Those that leave no turns over, or too few to matter."""
    if not loop.children or loop.in_order:
        return []
    if loop.width > 1 and any(map(_holds_packed_sum, loop.children)):
        return []  # Those tile as well, and without multiplying the scratch.
    turns = loop.axes[-1].length // loop.width
    return [factor for factor in _FACTORS if turns % factor * 10 <= turns and turns >= factor]
