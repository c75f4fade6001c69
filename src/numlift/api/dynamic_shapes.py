"""Which extents of a function's arrays to leave open, so that one program serves many sizes."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np

from numlift.api.specialisation import Variant
from numlift.capture.state.logged_calls import Call
from numlift.capture.state.paths import Path
from numlift.engines.base import LONGEST_UNROLLED
from numlift.ir import Shape, Size, Symbol

SMALLEST_OPEN = 2  # NumPy broadcasts an extent of 1, and refuses to reduce over one of 0.
_MOST_TINY_ELEMENTS = 1000
_MOST_OPEN_VARIANTS = 16  # Each may run as far as a test of a size, only to fail it.


def dynamic_shapes(
    cached: Sequence[Variant], call: Call, static_axes: Collection[tuple[Path, int]]
) -> dict[Path, Shape]:
    """The shape of each input, with a symbol for each size that keeps changing, or else nothing.

    It judges by the ``cached`` specialisations that fit the call in all but its sizes.
    """
    seen: dict[Path, list[tuple[int, ...]]] = {}  # This call's shape, then the earlier ones.
    alike = [(each.capture, leaves) for each in cached if (leaves := each.bind_any_extents(call))]
    if sum(capture.is_open for capture, _ in alike) >= _MOST_OPEN_VARIANTS:
        return {}
    for capture, leaves in alike:
        for path, leaf, shape in zip(capture.inputs, leaves, capture.shapes, strict=True):
            seen.setdefault(path, [np.shape(leaf)]).append(shape)
    symbols: dict[tuple[int, ...], Size] = {}  # Sizes that have always been equal share one.
    is_tiny = sum(math.prod(history[0]) for history in seen.values()) <= _MOST_TINY_ELEMENTS

    def size(path: Path, axis: int, extents: tuple[int, ...]) -> Size:
        # The first rows of a growing data set: speed does not matter yet, and more will come.
        is_first_rows = is_tiny and axis == 0 and extents[0] <= LONGEST_UNROLLED
        if (path, axis) in static_axes or not _keeps_changing(extents, is_first_rows):
            return extents[0]
        likely = _MOST_TINY_ELEMENTS if is_first_rows else extents[0]
        name = f"n{len(symbols) or ''}"
        return symbols.setdefault(extents, Symbol(name, SMALLEST_OPEN, likely=likely).size)

    shapes = {
        path: tuple(size(path, *axis) for axis in enumerate(zip(*history, strict=True)))
        for path, history in seen.items()
    }
    return shapes if symbols else {}


def _keeps_changing(extents: tuple[int, ...], is_first_rows: bool) -> bool:
    """A short axis is much faster unrolled, so it has to change twice."""
    changes, is_short = len(set(extents)) - 1, extents[0] <= LONGEST_UNROLLED
    return extents[0] >= SMALLEST_OPEN and changes > (is_short and not is_first_rows)
