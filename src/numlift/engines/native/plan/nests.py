"""A schedule: the loop nests of one fusion group, with its accumulators and its scratch."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator
from dataclasses import field
from typing import Any, TypeAlias

import numpy as np

from numlift._records import NamedTuple, dataclass
from numlift.engines.native.plan.nodes import Axis, Node, estimate
from numlift.ir import Size

_LENGTH = operator.attrgetter("length")


def volume(axes: Iterable[Axis]) -> int:
    return math.prod(map(_LENGTH, axes))


class Fetch(NamedTuple):
    """A statement that reads a node back from its scratch."""

    node: Node


class Triangle(NamedTuple):
    """Where the position along one axis is at most that along another."""

    low: Axis
    high: Axis


class Loop:
    """A loop along an axis. The outermost has no axis, and runs once."""

    def __init__(self, parent: Loop | None, axis: Axis | None, in_order: bool = False) -> None:
        self.parent = parent
        self.axis = axis
        self.in_order = in_order
        """A scan or a floating product: neither vectorised nor threaded."""
        self.path: tuple[Loop, ...] = (*parent.path, self) if parent else (self,)
        self.axes: tuple[Axis, ...] = (*parent.axes, axis) if parent and axis else ()
        self.body: list[Statement] = []
        self.accumulations: list[Accumulation] = []
        """Those that begin before this loop and end after it."""
        self.partials: list[Node] = []
        """The reductions that gather in a register while it runs."""
        self.width = 1
        self.registers = 1
        """How many one of its vectors fills."""
        self.jam = 1
        """Unroll-and-jam: how many of its iterations go through the inner loops together."""
        self.triangle: Triangle | None = None
        """Its iterations outside this may be skipped."""
        self.step_cost = 1.0
        """Of its own statements, for one element."""
        self.step_traffic = 0.0
        """The same for moving their data between the caches and memory."""

    @property
    def children(self) -> list[Loop]:
        return [statement for statement in self.body if isinstance(statement, Loop)]

    @property
    def nodes(self) -> list[Node]:
        return [statement for statement in self.body if isinstance(statement, Node)]

    def walk(self) -> Iterator[Loop]:
        yield self
        for child in self.children:
            yield from child.walk()

    @property
    def vector_loop(self) -> Loop | None:
        """The vectorised loop among this one and those around it. There is at most one."""
        return next((loop for loop in self.path if loop.width > 1), None)

    @property
    def jammed_loops(self) -> tuple[Loop, ...]:
        return tuple(loop for loop in self.path if loop.jam > 1)

    def common_loop(self, other: Loop) -> Loop:
        return [a for a, b in zip(self.path, other.path, strict=False) if a is b][-1]

    def work_of(self, elements: Size) -> Size:
        """The instructions for so many elements, nested loops included."""
        return self._work_of_eight * elements // 8

    @property
    def _work_of_eight(self) -> Size:
        """Sizes are whole numbers, and one element of a vector can cost under an instruction."""
        own = math.ceil(8 * max(self.step_cost, self.step_traffic))
        return sum((child._work_of_eight * child.axes[-1].extent for child in self.children), own)

    @property
    def work(self) -> Size:
        return self.work_of(self.axis.extent if self.axis else 1)

    @property
    def work_estimate(self) -> int:
        return estimate(self.work)


Statement: TypeAlias = Node | Fetch | Loop


@dataclass(eq=False)
class Accumulation:
    """Where a reduction or a scan is accumulated."""

    node: Node
    first: Loop
    """The outermost loop that it reduces."""
    last: Loop
    """Where its terms are computed."""
    axes: tuple[Axis, ...]
    """Those that its accumulators vary along within ``first``. With none, one register will do."""
    dtype: np.dtype[Any]
    """That of the accumulators, which may be wider than the node's."""


@dataclass(eq=False)
class Scratch:
    """The memory that holds a node between the loop that computes it and those that use it.

    It is indexed only by the loops that they do not share, so a row's scratch stays in cache.
    """

    node: Node
    home: Loop
    scope: Loop
    """The innermost loop around all of them."""
    small_size: int
    is_viewed: bool = False

    @property
    def axes(self) -> frozenset[Axis]:
        return self.node.axes.difference(self.scope.axes)

    @property
    def is_small(self) -> bool:
        return volume(self.axes) <= self.small_size

    @property
    def follows_writer(self) -> bool:
        """Whether its layout suits the vectors that fill it, and not the order of the axes."""
        return self.is_small and not self.is_viewed


class Halo(NamedTuple):
    """The rows that a loop does on each side of a tile, in whole vectors."""

    before: int
    after: int


class TileGroup(NamedTuple):
    """Overlapped tiling: outermost loops that run one after another on each tile of their rows."""

    halos: dict[Loop, Halo]
    rows: int
    passing: list[Scratch]
    """These hold one tile only."""


@dataclass
class Schedule:
    """The loops under ``root``. ``rank`` is the order of the axes, outermost first."""

    root: Loop
    rank: dict[Axis, int]
    scratch: dict[Node, Scratch] = field(default_factory=dict)
    accumulations: dict[Node, Accumulation] = field(default_factory=dict)
    tile_groups: dict[Loop, TileGroup] = field(default_factory=dict)
    cost: float = 0

    def stages(self) -> Iterator[tuple[Statement, list[Loop]]]:
        """Each outermost statement, with the loops that it starts: all those of a tile group."""
        for statement in self.root.body:
            loops = [statement] if isinstance(statement, Loop) else []
            if loops and loops[0] in self.tile_groups:
                loops = list(self.tile_groups[loops[0]].halos)
            yield statement, loops if loops[:1] == [statement] else []

    @property
    def scratch_elements(self) -> int:
        return sum(volume(buffer.axes) // self.tiles(buffer) for buffer in self.scratch.values())

    def tiles(self, buffer: Scratch) -> int:
        """In how many parts scratch passes through its memory."""
        group = self.tile_groups.get(buffer.home.path[1]) if buffer.home.axes else None
        return buffer.home.axes[0].length // group.rows if group and buffer in group.passing else 1


def items_in(statement: Statement) -> list[Node | Fetch]:
    """What it comes down to, without the loops."""
    if not isinstance(statement, Loop):
        return [statement]
    return [item for inner in statement.body for item in items_in(inner)]


def scratch_reads(statement: Statement) -> Iterator[tuple[Node, Node | Fetch]]:
    """Each node whose scratch it reads, with the item that does so."""
    for item in items_in(statement):
        if isinstance(item, Fetch):
            yield item.node, item
        elif item.op == "view":
            yield item.args[0], item
