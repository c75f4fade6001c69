"""The scheduler's cost model, in instructions. It chooses vector widths and rates axis orders."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import field

from numlift._records import dataclass
from numlift.engines.native.plan.indices import slope, terms_of
from numlift.engines.native.plan.nests import Fetch, Loop, Schedule, Scratch, volume
from numlift.engines.native.plan.nodes import Axis, Node
from numlift.engines.native.plan.target import Target

LOOP_OVERHEAD = 1.5
_LOOP_ENTRY = 3
ADD_LATENCY = 8
_HORIZONTAL = 7
_PER_STRIDED_LANE, _PER_PAIRED_LANE = 1.3, 0.7
_LONGEST_PAIRED_BODY = 40
_PER_GATHERED_LANE = 2.5
_PER_SCATTERED_LANE = 5
# Beyond so many accumulators, a second register for each would only be spilled.
_ACCUMULATORS_IN_REGISTERS = 7
# A body this dear is mostly calls of maths functions, which overlap better on four registers.
_LONG_CHAINS = 600
# With AVX2, so does a single maths function: its polynomial keeps four registers in step.
_CHEAPEST_POLYNOMIAL = 21

_CACHE_LINE = 64
_FIRST_CACHE, _SECOND_CACHE = 24 << 10, 384 << 10
_PER_BYTE = ((_FIRST_CACHE, 0.0), (_SECOND_CACHE, 0.05), (8 << 20, 0.15), (32 << 20, 0.4))
_PER_FRESH_BYTE = 1.5  # Memory that is mapped anew at each call.


def per_byte(working_set: float) -> float:
    return next((cost for size, cost in _PER_BYTE if working_set <= size), _PER_FRESH_BYTE)


@dataclass
class _Tally:
    """The cost of one iteration of a loop's own statements, if some axis is vectorised."""

    fixed: float = LOOP_OVERHEAD
    per_register: float = 0
    per_lane: float = 0
    widened: Counter[int] = field(default_factory=Counter)
    """Accesses to scratch that gets a copy for each lane, by its size in bytes."""
    bits: int = 32

    def cost(self, width: int, lanes: int) -> float:
        extra = sum(
            count * 8 * (per_byte(size * width) - per_byte(size))
            for size, count in self.widened.items()
        )
        registers = max(width // lanes, 1)
        return self.fixed + self.per_register * registers + (self.per_lane + extra) * width


class _WidthChooser:
    def __init__(self, schedule: Schedule, target: Target) -> None:
        self.schedule = schedule
        self.target = target
        self.scratch = _scratch_bytes(schedule)

    def choose(self, loop: Loop) -> float:
        """Set the widths in and under ``loop``, and return the cost of running it once."""
        length = loop.axis.length if loop.axis else 1
        own = self._iteration(loop, self._tally(loop, None), 1, 1)
        best = _LOOP_ENTRY + length * (own + sum(map(self.choose, loop.children)))
        loop.width, loop.step_cost = 1, own
        if loop.axis is None or loop.in_order or loop.axis.is_packed:
            return best
        tallies = {inner: self._tally(inner, loop) for inner in loop.walk()}
        lanes = self.target.vector_bits // max(tally.bits for tally in tallies.values())

        def iteration(inner: Loop, width: int) -> float:
            nested = (
                _LOOP_ENTRY + child.axes[-1].length * iteration(child, width)
                for child in inner.children
            )
            return self._iteration(inner, tallies[inner], width, lanes) + sum(nested)

        accumulators = [
            self.schedule.accumulations[node]
            for inner in tallies
            for node in inner.body
            if isinstance(node, Node) and node.op == "reduce" and loop.axis in node.data.over
        ]
        folded = sum(
            volume(axis for axis in total.axes if axis not in loop.axes)
            for total in accumulators
            if not total.node.data.targets
        )
        for width in self._widths(loop, lanes, tallies):
            masking = len(accumulators) * max(width // lanes, 1) * (length % width != 0)
            cost = math.ceil(length / width) * (iteration(loop, width) + masking)
            cost += _LOOP_ENTRY + folded * _HORIZONTAL
            if cost < best:
                best = cost
                for inner, tally in tallies.items():
                    inner.width, inner.step_cost = 1, tally.cost(width, lanes) / width
                loop.width, loop.registers = width, max(width // lanes, 1)
        return best

    def _widths(self, loop: Loop, lanes: int, tallies: dict[Loop, _Tally]) -> list[int]:
        assert loop.axis is not None
        accumulators = max(len(inner.partials) for inner in tallies)
        busiest = max(tally.per_register + tally.per_lane for tally in tallies.values())
        registers = 1 if accumulators > _ACCUMULATORS_IN_REGISTERS else 2
        is_tiled = any(inner.axes[-1].is_packed for inner in tallies)  # Its jams fill registers.
        nodes = [x for inner in tallies for x in inner.body if isinstance(x, Node)]
        waits = (0 < accumulators <= 2 and busiest < ADD_LATENCY) or (
            not accumulators and busiest > _LONG_CHAINS
        )
        if self.target.vector_bits == 256 and accumulators <= 2:
            waits |= any(x.dtype.kind == "f" and x.cost >= _CHEAPEST_POLYNOMIAL for x in nodes)
        if waits and not is_tiled:
            registers = 4
        if accumulators <= 2 and any(map(_is_paired, nodes)):
            registers = 4  # It works on half as many.
        if 0 < accumulators <= 2 and any(x.op == "formula" for x in nodes):
            registers = 4  # Draws are long chains, too.
        widths = (1 << power for power in range(1, 6))
        return [width for width in widths if width <= min(lanes * registers, loop.axis.length)]

    def _iteration(self, loop: Loop, tally: _Tally, width: int, lanes: int) -> float:
        cost = tally.cost(width, lanes)
        waits_for_itself = (loop.partials or loop.in_order) and not loop.children
        # One register at a time leaves the processor waiting on long chains.
        stalls = 1.2 if width <= lanes else 0.95 if width > 2 * lanes else 1
        return max(cost, ADD_LATENCY * bool(waits_for_itself)) * stalls

    def _tally(self, loop: Loop, vector: Loop | None) -> _Tally:
        tally, axis = _Tally(), vector.axis if vector else None
        for statement in loop.body:
            if isinstance(statement, Loop):
                continue
            node = statement.node if isinstance(statement, Fetch) else statement
            cost = 1 if isinstance(statement, Fetch) else node.cost
            accumulation = self.schedule.accumulations.get(node) if statement is node else None
            if accumulation and accumulation.axes and node not in loop.partials:
                cost += 2
            if vector is None or axis is None or not (axis in node.axes or accumulation):
                tally.fixed += cost
                continue
            if node.dtype.itemsize == 8:
                tally.bits = 64
            each_lane = lane_cost(node, axis) if statement is node else 0
            if statement is node and is_read_in_pairs(node, loop, vector, self.target):
                each_lane = _PER_PAIRED_LANE
            buffer = self.schedule.scratch.get(node.args[0] if node.op == "view" else node)
            if buffer and self._is_across(buffer, node, axis):
                each_lane = max(each_lane, _PER_STRIDED_LANE)
            tally.per_lane += each_lane
            tally.per_register += 0 if each_lane and node.cost <= 1 else cost
            if accumulation and accumulation.axes and axis not in accumulation.axes:
                tally.widened[8 * volume(accumulation.axes)] += 2 * (not node.data.targets)
            elif buffer and vector in buffer.scope.path and not loop.axes[-1].is_packed:
                tally.widened[self.scratch[buffer.scope]] += 1
        return tally

    def _is_across(self, buffer: Scratch, user: Node, axis: Axis) -> bool:
        """Whether a step along ``axis`` jumps over a row of the buffer."""
        if axis in buffer.scope.axes or not buffer.axes:
            return False
        last = max(buffer.axes, key=self.schedule.rank.__getitem__)
        if user is buffer.node:
            return axis is not last and not buffer.follows_writer
        moved = dict(zip(user.data, user.args[2:], strict=True))
        return any(axis in moved[a].axes if a in moved else a is axis for a in buffer.axes - {last})


def _is_paired(node: Node) -> bool:
    return node.op == "formula" and node.data.is_paired


def is_read_in_pairs(node: Node, loop: Loop, vector: Loop, target: Target) -> bool:
    """Whether a load walks along the rows that the lanes hold, so that two iterations can share it.

    That gains nothing on narrower vectors than those of AVX-512.
    """
    if target.vector_bits < 512:
        return False
    if node.op != "load" or node.dtype.itemsize != 8 or loop is vector or loop.in_order:
        return False
    is_small = len(loop.body) <= _LONGEST_PAIRED_BODY and not loop.children
    across, along = (slope(node.args[0], each.axes[-1]) for each in (vector, loop))
    return is_small and along == 1 and (across or 0) > 1 and node.args[1].is_constant


def lane_cost(node: Node, axis: Axis) -> float:
    """What a memory access costs for each lane, if it cannot move a whole vector at once."""
    if _is_paired(node):  # It runs twice if neighbouring lanes hold no pairs.
        return 0 if slope(node.args[1], axis) in (1, None) else node.cost / 4
    if node.op == "reduce":
        return _PER_SCATTERED_LANE if node.data.targets else 0
    offsets = {"load": node.args[:1], "store": node.args[1:2], "view": node.args[2:]}
    slopes = [slope(offset, axis) for offset in offsets.get(node.op, ())]
    if None in slopes:
        return _PER_GATHERED_LANE
    return _PER_STRIDED_LANE if any(abs(step or 0) > 1 for step in slopes) else 0


def choose_widths(schedule: Schedule, target: Target) -> float:
    """Vectorise the best loop on each path, and return the cost of all the arithmetic."""
    return _WidthChooser(schedule, target).choose(schedule.root)


def repeated_gathers(schedule: Schedule) -> set[Node]:
    """Loads that fill a vector lane by lane, again and again, and would fit in a little scratch."""
    passes: Counter[tuple[Node, Loop]] = Counter()
    for loop in schedule.root.walk():
        if (vector := loop.vector_loop) is None:
            continue
        inner = frozenset(loop.axes[len(vector.axes) :])
        for node in (x for x in loop.body if isinstance(x, Node) and x.op == "load"):
            if node.axes.issuperset(vector.axes) and lane_cost(node, vector.axes[-1]):
                fits = volume(inner & node.axes) * vector.width * 8 <= _FIRST_CACHE
                passes[node, vector] += volume(inner - node.axes) * fits
    loops = Counter(node for node, _ in passes)  # Between two of them, all of it would be stored.
    return {node for (node, _), count in passes.items() if count > 1 and loops[node] == 1}


def _scratch_bytes(schedule: Schedule) -> Counter[Loop]:
    sizes: Counter[Loop] = Counter()
    for buffer in schedule.scratch.values():
        if schedule.tiles(buffer) == 1:  # A tile costs next to nothing.
            sizes[buffer.scope] += volume(buffer.axes) * buffer.node.dtype.itemsize
    return sizes


def memory_cost(schedule: Schedule) -> float:
    """The cost of moving data between the caches and memory."""
    total = sum(
        2 * size * per_byte(size) * volume(scope.axes)
        for scope, size in _scratch_bytes(schedule).items()
    )
    for accumulation in schedule.accumulations.values():
        if accumulation.axes:
            size = 8 * volume(accumulation.axes)
            total += 16 * per_byte(min(size, 32 << 20)) * volume(accumulation.last.axes)
            total += size / 8 * volume(accumulation.first.axes[:-1])
    for loop in schedule.root.walk():
        traffic: dict[object, float] = {}
        for node in loop.body:
            if isinstance(node, Node) and node.op in ("load", "store"):
                key = node.data, _plane(node, loop)
                traffic[key] = traffic.get(key) or _traffic_cost(node, loop)
        total += sum(traffic.values())
        loop.step_traffic = sum(traffic.values()) / volume(loop.axes)
    return total


def _plane(access: Node, loop: Loop) -> int:
    """Shifted accesses share their data, but those along an unrolled first axis do not."""
    offset = access.args[access.op == "store"]
    reach = max((abs(slope(offset, axis) or 0) * axis.length for axis in loop.axes), default=0)
    return terms_of(offset)[1] // reach if reach > _CACHE_LINE else 0


def _traffic_cost(access: Node, loop: Loop) -> float:
    """Data is read again from beyond a cache whenever the loops inside an iteration overflow it."""
    offset = access.args[0 if access.op == "load" else 1]
    working_sets = [float(_CACHE_LINE)]
    elements, spacing, reach = 1, _CACHE_LINE, float(_CACHE_LINE)
    for axis in reversed(loop.axes):
        step = slope(offset, axis)
        if step != 0:
            elements *= axis.length
            spacing = min(spacing, abs(step or _CACHE_LINE) * access.dtype.itemsize)
            reach += math.inf if step is None else abs(step) * axis.length * access.dtype.itemsize
        working_sets.append(min(elements * spacing, reach))  # Sliding windows overlap.
    rate = min(per_byte(working_sets[-1]), _PER_BYTE[-1][1])
    cost = 0.0
    for cache, cost_per_byte in ((_FIRST_CACHE, min(rate, _PER_BYTE[1][1])), (_SECOND_CACHE, rate)):
        inside = min(sum(size <= cache for size in working_sets), len(loop.axes))
        cost += cost_per_byte * working_sets[inside] * volume(loop.axes[: len(loop.axes) - inside])
    return cost
