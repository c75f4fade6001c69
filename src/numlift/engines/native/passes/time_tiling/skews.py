"""How fast the sides of a time tile must move inwards, so that it needs nothing from outside."""

from __future__ import annotations

import bisect
from collections.abc import Hashable, Iterator, Sequence
from typing import TypeAlias

from numlift._records import NamedTuple
from numlift.engines.native.passes.time_tiling.stages import RowStage
from numlift.engines.native.plan.nodes import Range

_Lags: TypeAlias = dict[tuple[int, int], int]
"""For an earlier and a later stage, how far inside the first one's side the second's must lie."""


class TileSide(NamedTuple):
    """How far inside a cut each stage begins or ends, and by how much that grows with each step."""

    insets: list[int]
    slope: int


def sides(stages: Sequence[RowStage], steepest: int) -> tuple[TileSide, TileSide] | None:
    """The lower and the upper side of a tile, with the least slopes, unless one is too steep."""
    lower: _Lags = {}
    upper: _Lags = {}
    for pair, ours, theirs in _dependences(stages):
        for lags, lag in ((lower, ours.high - theirs.low), (upper, theirs.high - ours.low)):
            lags[pair] = max(lags.get(pair, lag), lag)
    first = _side(lower, [0] * len(stages), steepest)
    second = first and _side(upper, [-inset for inset in first.insets], steepest)
    return first and second and (first, second)


def _dependences(stages: Sequence[RowStage]) -> Iterator[tuple[tuple[int, int], Range, Range]]:
    """Each two stages that use one memory, of which one writes it, and their reaches there."""
    uses: dict[Hashable, dict[tuple[int, bool], Range]] = {}
    for place, stage in enumerate(stages):
        for access, reach in stage.reaches:
            known, key = uses.setdefault(access.memory, {}), (place, access.writes)
            known[key] = Range.spanning(*reach, *known.get(key, ()))
    for known in uses.values():
        for (earlier, writes), ours in known.items():
            for (later, also), theirs in known.items():
                if writes or also:
                    yield (earlier, later), ours, theirs


def _side(lags: _Lags, least: Sequence[int], steepest: int) -> TileSide | None:
    def with_slope(slope: int) -> TileSide | None:
        """Longest paths, by Bellman and Ford. A lag to the next step is shorter by the slope."""
        insets = list(least)
        for _ in range(len(insets) + 1):
            before = list(insets)
            for (earlier, later), lag in lags.items():
                needed = insets[earlier] + lag - (slope if later <= earlier else 0)
                insets[later] = max(insets[later], needed)
            if insets == before:
                return TileSide(insets, slope)
        return None

    return with_slope(bisect.bisect(range(steepest), False, key=lambda x: bool(with_slope(x))))
