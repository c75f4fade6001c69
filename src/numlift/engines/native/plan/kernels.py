"""A kernel: the loop nests of one fusion group, with what the plan's passes decide about them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any, Literal, TypeAlias

import numpy as np

from numlift._records import NamedTuple
from numlift.engines.native.plan.indices import IndexAlgebra
from numlift.engines.native.plan.nests import Loop, Schedule, Statement
from numlift.engines.native.plan.nodes import Axis, Node
from numlift.engines.native.plan.operands import Buffer, Memory, Scalar
from numlift.ir.sizes import Shape, Size, larger


class Chunking(NamedTuple):
    """How many chunks an outermost loop is cut into, for the threads.

    The count depends on the shapes alone, and the chunks' accumulators merge in order, so the
    number of threads changes no result. It is ``work`` over the work of one chunk, which is
    ``least_work``, or ``work_per_line`` for each 64 bytes of its accumulators if that is more.
    """

    work: Size
    least_work: int
    work_per_line: int
    most: int = 256
    most_bytes: int = 8 << 20
    """For the accumulators of all chunks."""
    cached_bytes: int = 1 << 20
    most_uncached: int = 32
    """Accumulators beyond the cache are slow to merge, so only so many chunks may overflow it."""


class Version(NamedTuple):
    """One copy of a loop's body, which runs a part of the loop's range."""

    width: int
    jam: int = 1
    is_ragged: bool = False
    """Whether the last vector steps back over finished elements, so as to end at the last one."""
    summation_block: int = 0
    """How many iterations are added up apart before they join the running sums, or 0."""
    outcomes: Mapping[Node, bool] = {}
    """The tests that come out the same way all through this part."""


class Interior(NamedTuple):
    """Index-set splitting: the part of a loop's range strictly between two sets of positions."""

    after: Sequence[Size]
    before: Sequence[Size]
    given: Sequence[Node]
    """Tests of the outer loops. The interior is empty unless they have the version's outcomes."""
    version: Version


class Sweep(NamedTuple):
    """The versions that cover a loop's range at one vector width, in the order that they run."""

    width: int
    jammed: Version | None
    """As many whole vectors as fit, in groups if the loop is jammed."""
    interior: Interior | None
    rest: Version | None


class Splitting(NamedTuple):
    """How one loop is split into versions, and where it checks for Ctrl-C."""

    main: Sweep
    short: Sweep | None
    """Scalar code, for a range that proves shorter than one vector."""
    strip: int
    """The length of the strips that ``main`` runs over one at a time, or 0 for no strip-mining."""
    polls: Literal["iteration", "strip"] | None

    @property
    def versions(self) -> list[Version]:
        found: list[Version | None] = []
        for _, jammed, interior, rest in filter(None, (self.main, self.short)):
            found += [jammed, interior.version if interior else None, rest]
        return list(filter(None, found))


VersionPath: TypeAlias = tuple[int, ...]
"""For each loop around a statement, outermost first, a position among its ``versions``."""


class ScratchLayout(NamedTuple):
    """The layout of scratch: C order over its copies, its axes and the lanes of a vector loop."""

    dtype: np.dtype[Any]
    axes: tuple[Axis, ...]
    lanes_of: Loop | None
    copies_for: tuple[Loop, ...]
    """The jammed loops around it, each of whose iterations has its own copy."""
    scattered: tuple[Axis, ...] = ()
    """These have room for the index 0 that a scatter clamps to, though they be empty."""
    is_folded: bool = False
    """Its lanes are added up in the end, so the registers of a vector can share accumulators."""

    @property
    def lanes(self) -> int:
        if self.lanes_of is None:
            return 1
        return max(self.lanes_of.width // (self.lanes_of.registers if self.is_folded else 1), 1)

    @property
    def shape(self) -> Shape:
        extents = (larger(a.extent, 1) if a in self.scattered else a.extent for a in self.axes)
        return math.prod(loop.jam for loop in self.copies_for), *extents, self.lanes


class AccumulatorBlock(NamedTuple):
    """The accumulators of reductions of one kind, side by side in whole cache lines."""

    buffer: Buffer
    parts: Sequence[tuple[Node, ScratchLayout, Size]]
    """Each reduction with its layout, and the element at which it starts."""
    line: int
    """The elements in a cache line."""
    discarded: Buffer | None = None
    """In a tile group, a second block that takes the terms of the halos."""


class KernelMemory(NamedTuple):
    """The scratch of a kernel, and when it is allocated and freed."""

    layouts: Mapping[Node, ScratchLayout] = {}
    buffers: Mapping[Node, Buffer] = {}
    """A reduction that has a layout but no buffer is read straight from its accumulators."""
    blocks: Mapping[Loop, Sequence[AccumulatorBlock]] = {}
    allocated_before: Mapping[Loop, Sequence[Node]] = {}
    allocated_inside: Mapping[Loop, Sequence[Node]] = {}
    """By outermost loop, or the first of a tile group. Each chunk has its own of those inside."""
    freed_after: Mapping[Statement, Sequence[Node]] = {}

    @property
    def all_buffers(self) -> list[Buffer]:
        blocks = [block for each in self.blocks.values() for block in each]
        in_blocks = (buffer for x in blocks for buffer in (x.buffer, x.discarded) if buffer)
        return [*self.buffers.values(), *in_blocks]


class Prefetch(NamedTuple):
    """Hints for the elements at ``distances`` from an access, plus ``column * scale`` if given."""

    distances: range
    column: Node | None = None
    scale: int = 0


class Transfer(NamedTuple):
    """How the vectors of a load or a store move, where that is more than one access for each."""

    prefetch: Prefetch | None = None
    pairs_iterations: bool = False
    """Whether a load brings along the element of the next jammed iteration."""
    columns: Sequence[Node] = ()
    """Otherwise, the accesses to adjacent elements that move together, in their order in memory."""


class Insets(NamedTuple):
    """How far inside the cuts of a time tile a loop begins and ends, in a block's first step."""

    lower: int
    upper: int


class TiledKernel(NamedTuple):
    """What a time tile does of a kernel. It repeats the loops that are not listed."""

    insets: Mapping[Loop, Insets]
    """The loops along the rows."""
    points: Mapping[Loop, Insets]
    """Those that run whole, in the tile that would have their iteration 0."""
    at_ends: Set[Loop]
    """Those that run with the two ends. Here and in ``points``, the root means its stores."""
    shared: Sequence[Node]
    """The scratch that all tiles share."""


class Kernel(NamedTuple):
    """A step that runs one fusion group. Lowering gives the fields that have no default."""

    schedule: Schedule
    indices: IndexAlgebra
    """The algebra that made the nodes, in which an emitter can spell further addresses."""
    results: Mapping[Node, Scalar]
    overwrites: Set[Node]
    """The stores that read their own element, so that a ragged end may not repeat them."""
    speculated: Set[Node]
    """Strong products that run as plain ones, and the stores and results whose NaN is a retry."""
    watched_sums: Set[Node]
    """The reductions whose overflow is a retry."""
    tiled: TiledKernel | None = None
    chunkings: Mapping[Loop, Chunking] = {}
    splittings: Mapping[Loop, Splitting] = {}
    is_outlined: bool = False
    inlined: Set[tuple[Node, Loop, VersionPath]] = frozenset()
    """Where costly maths is inlined. Elsewhere it is called."""
    memory: KernelMemory = KernelMemory()
    transfers: Mapping[tuple[Node, Loop], Transfer] = {}

    @property
    def may_retry(self) -> bool:
        return bool(self.speculated) or not self.watched_sums.isdisjoint(self.nodes())

    def nodes(self) -> Iterator[Node]:
        """The nodes that are statements of its loops."""
        return (node for loop in self.schedule.root.walk() for node in loop.nodes)

    def accessed(self, op: Literal["load", "store"]) -> list[Memory]:
        return list(dict.fromkeys(node.data for node in self.nodes() if node.op == op))
