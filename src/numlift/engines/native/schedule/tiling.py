"""Overlapped tiling: a chain of stencils runs tile by tile, so that its scratch stays in cache.

Each loop of a group does its own rows of a tile, and also the halo that later loops read around
theirs. Neighbouring tiles repeat that halo, and so depend on nothing of each other's.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from numlift._records import NamedTuple
from numlift.engines.native.plan.indices import terms_of
from numlift.engines.native.plan.nests import (
    Fetch,
    Halo,
    Loop,
    Schedule,
    Scratch,
    Statement,
    TileGroup,
    items_in,
    scratch_reads,
    volume,
)
from numlift.engines.native.plan.nodes import SPELLED_AT_USE, Axis, Node, Range, reachable
from numlift.engines.native.plan.target import Tuning


def may_form_tile_groups(schedule: Schedule, tuning: Tuning) -> bool:
    """Whether large arrays pass between outermost loops, and some are read at other rows."""
    whole = [b for b in schedule.scratch.values() if _is_whole(b)]
    if sum(map(_bytes, whole)) < tuning.worth_tiling_bytes:
        return False
    rows = {buffer.node: buffer.home.axes[0] for buffer in whole}
    views = (
        item for item in items_in(schedule.root) if isinstance(item, Node) and item.op == "view"
    )
    return any(rows.get(view.args[0]) in view.data for view in views)


def form_tile_groups(schedule: Schedule, overwrites: Sequence[Node], tuning: Tuning) -> None:
    """Bring the loops of each tile group together in the outermost body."""
    if not may_form_tile_groups(schedule, tuning):
        return
    waiting, body = list(schedule.root.body), []
    uses = {statement: _uses_of(statement, schedule) for statement in waiting}
    while waiting:
        first = waiting.pop(0)
        chain = _StencilChain(schedule, overwrites, uses, tuning)
        if not chain.admit(first):
            body.append(first)
            continue
        before, after = list[Statement](), list[Statement]()
        for statement in waiting:
            if not chain.admit(statement):
                (after if chain.holds_back(statement) else before).append(statement)
        if group := chain.group():
            schedule.tile_groups.update(dict.fromkeys(group.halos, group))
            body += [*before, *group.halos]
            waiting = after
        else:
            body.append(first)
    schedule.root.body = body


class _Uses(NamedTuple):
    computed: set[Node]
    needed: set[Node]
    """What it computes or fetches, and their operands."""
    whole: list[tuple[Scratch, Node | Fetch]]
    """Its reads of the scratch that an outermost loop fills."""


def _uses_of(statement: Statement, schedule: Schedule) -> _Uses:
    items = items_in(statement)
    computed = {item for item in items if isinstance(item, Node)}
    spelled = reachable(
        (x for node in computed for x in node.args), lambda x: x.op in SPELLED_AT_USE
    )
    needed = computed.union(*(node.args for node in (*computed, *spelled)))
    needed.update(item.node for item in items if isinstance(item, Fetch))
    reads = ((schedule.scratch[source], reader) for source, reader in scratch_reads(statement))
    return _Uses(computed, needed, [read for read in reads if _is_whole(read[0])])


def _is_whole(buffer: Scratch) -> bool:
    return bool(buffer.home.axes) and not buffer.scope.axes


class _StencilChain:
    def __init__(
        self,
        schedule: Schedule,
        overwrites: Sequence[Node],
        uses: Mapping[Statement, _Uses],
        tuning: Tuning,
    ) -> None:
        self._tuning = tuning
        self._schedule, self._overwrites, self._uses = schedule, set(overwrites), uses
        self._reaches: dict[Loop, list[tuple[Loop, Range]]] = {}
        """For each loop, the earlier ones that it reads, and how far from its own row."""
        self._late: set[Node] = set()  # What is not known until the whole chain has run.
        self._read_later: set[Node] = set()

    def admit(self, loop: Statement) -> bool:
        if not isinstance(loop, Loop) or loop.in_order or self._waits(loop):
            return False
        axis, leader = loop.axes[0], next(iter(self._reaches), loop)
        if abs(axis.length - leader.axes[0].length) * 2 * self._tuning.fewest_tiles > axis.length:
            return False
        reaches = []
        for buffer, reader in self._reads(loop):
            source = buffer.home.path[1]
            if (reach := _reach(reader, source.axes[0], axis)) is None:
                return False
            reaches.append((source, reach))
        self._reaches[loop] = reaches
        self._late.update(accumulation.node for accumulation in loop.accumulations)
        return True

    def holds_back(self, statement: Statement) -> bool:
        """Whether a statement outside the chain must come after it."""
        read = {buffer.node for buffer, _ in self._reads(statement)}
        if not (read or self._waits(statement)):
            return False
        self._read_later |= read
        self._late |= self._uses[statement].computed
        return True

    def group(self) -> TileGroup | None:
        passing = [
            buffer
            for buffer in self._schedule.scratch.values()
            if self._fills(buffer)
            and not buffer.is_small
            and buffer.node not in self._read_later
            and buffer.home.axes[0] is min(buffer.axes, key=self._schedule.rank.__getitem__)
        ]
        if sum(map(_bytes, passing)) < self._tuning.worth_tiling_bytes:
            return None
        halos = dict.fromkeys(self._reaches, Halo(0, 0))
        for loop in reversed(self._reaches):
            before, after = halos[loop] = Halo(*(_round_up(n, loop.width) for n in halos[loop]))
            for source, (low, high) in self._reaches[loop]:
                halos[source] = Halo(*map(max, halos[source], (before - low, after + high)))
        row_bytes = sum(_bytes(buffer) // buffer.home.axes[0].length for buffer in passing)
        for_halos = self._tuning.rows_for_each_of_halo * max(map(sum, halos.values()))
        rows = max(self._tuning.tile_bytes // row_bytes, for_halos)
        rows = _round_up(max(rows, 1), max(loop.width for loop in halos))
        if any(loop.axes[0].length < self._tuning.fewest_tiles * rows for loop in halos):
            return None
        return TileGroup(halos, rows, passing)

    def _fills(self, buffer: Scratch) -> bool:
        return _is_whole(buffer) and buffer.home.path[1] in self._reaches

    def _reads(self, statement: Statement) -> Iterator[tuple[Scratch, Node | Fetch]]:
        return (read for read in self._uses[statement].whole if self._fills(read[0]))

    def _waits(self, statement: Statement) -> bool:
        """Direct operands are enough, since whatever waits is then late itself."""
        computed, needed, _ = self._uses[statement]
        return not (self._late.isdisjoint(needed) and self._overwrites.isdisjoint(computed))


def _reach(reader: Node | Fetch, written: Axis, read: Axis) -> Range | None:
    """How far from the reader's own row the row that it reads can be, if that is bounded."""
    if isinstance(reader, Fetch) or written not in reader.data:
        return Range(0, 0) if written is read else None
    terms, shift = terms_of(reader.args[2 + reader.data.index(written)])
    if [(term.op, weight) for term, weight in terms.items() if read in term.axes] != [("index", 1)]:
        return None
    others = (term.range * weight for term, weight in terms.items() if read not in term.axes)
    return sum(others, Range(shift, shift))


def _bytes(buffer: Scratch) -> int:
    return volume(buffer.axes) * buffer.node.dtype.itemsize


def _round_up(count: int, step: int) -> int:
    return -(-count // step) * step
