"""The stages of a time step: which rows of which memory each outermost loop reads and writes.

A *row* is a function of an address alone, ``address // stride % count``, so accesses to different
rows never meet. The rows form a ring, on which a periodic boundary is a near neighbour.

A *row loop* runs along the rows, and stays near its own. Whatever else uses memory that the step
writes must stay near the two ends, as a boundary condition does, or among a few rows in the middle,
as a source does. The first kind runs in order in a tile of its own, and the second in any tile.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Set

from numlift._records import NamedTuple
from numlift.engines.native.passes.interiors import edge_tests, usual_outcomes
from numlift.engines.native.plan.indices import offset_of, slope, terms_of
from numlift.engines.native.plan.kernels import Kernel
from numlift.engines.native.plan.nests import Fetch, Loop, items_in
from numlift.engines.native.plan.nodes import SPELLED_AT_USE, Node, Range, estimate
from numlift.engines.native.plan.operands import Memory, View
from numlift.ir.sizes import symbols_in

# The part of the rows that counts as near an end, and of the heaviest loop's work that is heavy.
_EDGE_FRACTION = 8
# Every tile repeats a loop that only prepares scratch, if it is no dearer than so many rows.
_MOST_REPEATED_ROWS = 2


class RowLayout(NamedTuple):
    """The elements from one row of some memory to the next, and the rows around its ring."""

    stride: int
    rows: int


class RowAccess(NamedTuple):
    """A load, a store, or a use of scratch, whose memory is then its node."""

    memory: Hashable
    offset: Node
    writes: bool
    is_live: bool
    """Whether it matters away from the edges."""


class RowStage:
    """An outermost loop of a kernel, or the statements outside its loops."""

    def __init__(self, kernel: Kernel, loop: Loop, aliases: Mapping[Memory, Memory]) -> None:
        self.kernel, self.loop, self._aliases = kernel, loop, aliases
        self.first, self.stop = 0, loop.axis.length if loop.axis else 0
        """The iterations that are away from the edges."""
        self.accesses: list[RowAccess] = []
        self.reaches: list[tuple[RowAccess, Range]] = []
        """The rows of its accesses, as distances from its iteration."""
        self.is_point = False
        """Whether it runs whole, as if it were one iteration at 0."""
        root, self._outcomes = kernel.schedule.root, self._edge_outcomes()
        own = items_in(loop) if loop.axis else [x for x in root.body if not isinstance(x, Loop)]
        self._own = {item for item in own if isinstance(item, Node)}
        kept = [x for x in self._whole_scratch() if loop.axis and self._home(x) is loop]
        ends = [x for x in self._own if x.op == ("store" if loop.axis else "result")]
        if loop.axis:  # A read is made even where its value is dropped, so it must stay in bounds.
            ends += [
                y for x in self._own if x.op in ("load", "view") for y in x.args[x.op == "view" :]
            ]
        live = self._needed([*kept, *ends])
        self.accesses += [RowAccess(x, self._position(x, {}), True, True) for x in kept]
        for item in dict.fromkeys([*own, *(x for x in root.nodes if x in live)]):
            self.accesses += self._access(
                item, (item.node if isinstance(item, Fetch) else item) in live
            )

    def _whole_scratch(self) -> list[Node]:
        scratch = self.kernel.schedule.scratch.items()
        return [node for node, x in scratch if x.home.axes and not x.scope.axes]

    def _home(self, node: Node) -> Loop:
        return self.kernel.schedule.scratch[node].home.path[1]

    def _position(self, node: Node, moved: Mapping[object, Node]) -> Node:
        axis = self._home(node).axes[0]
        return moved.get(axis) or self.kernel.indices.index(axis)

    def _access(self, item: Node | Fetch, is_live: bool) -> Iterator[RowAccess]:
        if isinstance(item, Fetch):
            source, moved = item.node, dict[object, Node]()
        elif item.op == "view":
            source, moved = item.args[0], dict(zip(item.data, item.args[2:], strict=True))
        else:
            if item.op in ("load", "store"):
                memory = self._aliases.get(item.data, item.data)
                yield RowAccess(memory, offset_of(item), item.op == "store", is_live)
            return
        if source in self._whole_scratch():
            yield RowAccess(source, self._position(source, moved), False, is_live)

    def _edge_outcomes(self) -> dict[Node, bool]:
        """The tests that come out one way from ``first`` to ``stop``, which it narrows."""
        if not self.loop.axis:
            return {}
        outcomes = usual_outcomes([self.loop])
        for test, position, is_passed, _ in edge_tests(self.loop):
            if not isinstance(position, int):
                return {}
            if test in outcomes and is_passed:
                self.first = max(self.first, position + 1)
            elif test in outcomes:
                self.stop = min(self.stop, position)
        return outcomes

    def _needed(self, ends: Iterable[Node]) -> set[Node]:
        """What the values of some nodes depend on away from the edges, as far as other loops."""
        computed, stack = self._own.union(self.kernel.schedule.root.nodes), list(ends)
        needed = set(stack)
        while stack:
            node = stack.pop()
            args = node.args if node in computed or node.op in SPELLED_AT_USE else ()
            if args and node.op == "select" and args[0] in self._outcomes:
                args = (args[1 if self._outcomes[args[0]] else 2],)
            stack += [arg for arg in args if arg not in needed]
            needed.update(args)
        return needed

    def stride_of(self, access: RowAccess) -> int:
        """The elements by which an access moves at each iteration, or 0 if that is no constant."""
        axis, terms = self.loop.axis, terms_of(access.offset)[0]
        if axis is None or any(axis in term.axes and term.op != "index" for term in terms):
            return 0
        return slope(access.offset, axis) or 0


class StepStages:
    """The stages of the kernels of a time step, in order. They may be tiled if they ``are_local``.

    Buffers that the step swaps count as one memory, which ``aliases`` gives.
    """

    def __init__(
        self,
        kernels: Sequence[Kernel],
        aliases: Mapping[Memory, Memory],
        views: Mapping[Hashable, View],
    ) -> None:
        self._views = views
        stages = [
            RowStage(kernel, loop, aliases)
            for kernel in kernels
            for loop in (kernel.schedule.root, *kernel.schedule.root.children)
        ]
        self._leader = max((x for x in stages if x.loop.axis), key=lambda x: x.loop.work_estimate)
        self.written: set[Hashable] = set(aliases.values())
        self.written.update(x.memory for stage in stages for x in stage.accesses if x.writes)
        stages = [stage for stage in stages if not self._is_repeated(stage)]
        self.layouts: dict[Hashable, RowLayout] = {}
        found = self._find_row_loops(stages)
        self.row_loops = [stage for stage in stages if stage in found]
        middle = [x for x in stages if x not in found and self._place_in_middle(x, stages)]
        self.in_tiles = [stage for stage in stages if stage in found or stage in middle]
        self.at_ends = [stage for stage in stages if stage not in self.in_tiles]
        self._margins: dict[Hashable, Range] = {}
        """The rows around the first that are left to the tile of the two ends."""
        self.are_local = (
            all(map(_is_free, stages))
            and all(
                self._place(stage, stage in found) for stage in (*self.row_loops, *self.at_ends)
            )
            and all(self._clear_of_margins(stage) == (stage.first, stage.stop) for stage in middle)
        )
        for stage in self.row_loops if self.are_local else ():
            stage.first, stage.stop = self._clear_of_margins(stage)

    def shared(self, stage: RowStage) -> list[RowAccess]:
        """The accesses of a stage to memory that the step writes."""
        return [access for access in stage.accesses if access.memory in self.written]

    def _is_repeated(self, stage: RowStage) -> bool:
        """Whether a loop fills a little scratch from constant data. Each tile then has its own."""
        shared, most = self.shared(stage), estimate(self._leader.loop.work_of(_MOST_REPEATED_ROWS))
        fills = all(access.writes and isinstance(access.memory, Node) for access in shared)
        if not (stage.loop.axis and fills and stage.loop.work_estimate <= most):
            return False
        self.written.difference_update(access.memory for access in shared)
        return True

    def _find_row_loops(self, stages: Sequence[RowStage]) -> Set[RowStage]:
        """Those that follow the rows of the heaviest loop, or else of another heavy one."""
        found: set[RowStage] = set()
        loops = sorted((x for x in stages if x.loop.axis), key=lambda x: -x.loop.work_estimate)
        loops = [x for x in loops if 2 * x.loop.axes[0].length > self._leader.loop.axes[0].length]
        least = self._leader.loop.work_estimate // _EDGE_FRACTION
        while waiting := [stage for stage in loops if stage not in found]:
            heavy = (stage for stage in waiting if stage.loop.work_estimate >= least)
            stage = next(filter(self._follows_rows, waiting), None) or next(heavy, None)
            if stage is None:
                break
            found.add(stage)
            for access in self.shared(stage):
                if access.is_live and (layout := self._layout(stage, access)):
                    self.layouts.setdefault(access.memory, layout)
        return found

    def _follows_rows(self, stage: RowStage) -> bool:
        layouts = ((x, self.layouts.get(x.memory)) for x in stage.accesses if x.is_live)
        return any(layout and layout.stride == stage.stride_of(x) for x, layout in layouts)

    def _layout(self, stage: RowStage, access: RowAccess) -> RowLayout | None:
        stride = stage.stride_of(access)
        if isinstance(access.memory, Node):
            return RowLayout(1, stage.kernel.schedule.scratch[access.memory].home.axes[0].length)
        view = self._views[access.memory]
        pairs = zip(view.strides, view.shape, strict=True)
        extents = [n for step, n in pairs if step == stride and isinstance(n, int) and n > 1]
        outer = [step for step in view.strides if isinstance(step, int) and step > stride]
        if stride <= 0 or not extents:
            return None
        return RowLayout(stride, min(outer) // stride if outer else extents[0])

    def _place_in_middle(self, stage: RowStage, stages: Sequence[RowStage]) -> bool:
        """Find the reaches of a stage that stays away from both ends, and tell whether it does."""
        loop, along = stage.loop, stage.loop if self._follows_rows(stage) else None
        length, shared, reaches = loop.axes[0].length if along else 1, self.shared(stage), []
        if not loop.axis and (loop.children or any(access.is_live for access in shared)):
            return False  # Every tile needs its values.
        for access in shared:
            if (layout := self.layouts.get(access.memory)) is None:
                if any(
                    x.memory == access.memory for y in stages if y is not stage for x in y.accesses
                ):
                    return False
                continue
            rows, edge = _rows(access.offset, along, layout), layout.rows // _EDGE_FRACTION
            rows += rows.low % layout.rows - rows.low
            is_inside = edge < rows.low and rows.high + length < layout.rows - edge
            if not is_inside or (along and stage.stride_of(access) != layout.stride):
                return False
            reaches.append((access, rows))
        if reaches:
            stage.reaches, stage.is_point, stage.first, stage.stop = reaches, not along, 0, length
        return bool(reaches)

    def _clear_of_margins(self, stage: RowStage) -> tuple[int, int]:
        """The first and the end of the iterations that use no row of the two ends."""
        first, stop = stage.first, stage.stop
        for access, (low, high) in stage.reaches:
            before, after = self._margins.get(access.memory, Range(0, -1))
            first = max(first, after + 1 - low)
            stop = min(stop, self.layouts[access.memory].rows + before - high)
        return first, stop

    def _place(self, stage: RowStage, is_row_loop: bool) -> bool:
        """Find the rows of a stage's accesses, and tell whether a tile can run it."""
        loop = stage.loop
        for access in self.shared(stage):
            layout = self.layouts.get(access.memory)
            follows = bool(is_row_loop and layout and stage.stride_of(access) == layout.stride)
            if access.is_live and not follows and (is_row_loop or not loop.axis):
                return False
            if layout is None:
                continue
            length = loop.axes[0].length if follows else 0
            low, high = rows = _rows(access.offset, loop if follows else None, layout)
            if follows:
                stage.reaches.append((access, rows))
                low, high = low, high + length - 1 - layout.rows  # Those that wrap around.
            before, after = self._margins.get(access.memory, Range(0, -1))
            self._margins[access.memory] = Range(min(before, low), max(after, high))
        return True


def _is_free(stage: RowStage) -> bool:
    """Whether any part of a stage's range can run by itself."""
    loop = stage.loop
    return not (loop.accumulations or loop.in_order or symbols_in([x.extent for x in loop.axes]))


def _rows(offset: Node, along: Loop | None, layout: RowLayout) -> Range:
    """The rows of an offset on the ring: as distances from a loop's iteration, or from row 0."""
    (terms, shift), (stride, count) = terms_of(offset), layout
    parts = (
        term.range * weight
        for term, weight in terms.items()
        if weight % (stride * count) and not (along and along.axis in term.axes)
    )
    low, high = (end // stride for end in sum(parts, Range(shift, shift)))
    middle = low + (along.axes[0].length if along else count) // 2
    return Range(low, high) + -(middle // count * count)
