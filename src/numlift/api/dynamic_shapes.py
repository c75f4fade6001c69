"""Choosing the dynamic dimensions of a capture, so that one program serves many sizes."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np

from numlift.api.specialisation import Specialisation
from numlift.capture.state.logged_calls import Call
from numlift.capture.state.paths import Path
from numlift.engines.base import LONGEST_UNROLLED
from numlift.ir import Shape, Size, Symbol

_SMALLEST_DYNAMIC = 2  # NumPy broadcasts an axis of 1, and refuses to reduce over one of 0.
_MOST_TINY_ELEMENTS = 1000
_MOST_DYNAMIC_SPECIALISATIONS = 16  # Each may run as far as a test of a size, only to fail it.


def dynamic_shapes(
    cached: Sequence[Specialisation], call: Call, static_axes: Collection[tuple[Path, int]]
) -> dict[Path, Shape]:
    """The shape of each input, with a symbol for each size that keeps changing, or else nothing.

    It judges by the ``cached`` specialisations that fit the call in all but its sizes.
    """
    seen: dict[Path, list[tuple[int, ...]]] = {}  # This call's shape, then the earlier ones.
    alike = [(each.capture, leaves) for each in cached if (leaves := each.bind_any_sizes(call))]
    if sum(capture.is_dynamic for capture, _ in alike) >= _MOST_DYNAMIC_SPECIALISATIONS:
        return {}
    for capture, leaves in alike:
        for path, leaf, shape in zip(capture.inputs, leaves, capture.shapes, strict=True):
            seen.setdefault(path, [np.shape(leaf)]).append(shape)
    symbols: dict[tuple[int, ...], Size] = {}  # Sizes that have always been equal share one.
    is_tiny = sum(math.prod(history[0]) for history in seen.values()) <= _MOST_TINY_ELEMENTS

    def size(path: Path, axis: int, sizes: tuple[int, ...]) -> Size:
        # The first rows of a growing data set: speed does not matter yet, and more will come.
        is_first_rows = is_tiny and axis == 0 and sizes[0] <= LONGEST_UNROLLED
        if (path, axis) in static_axes or not _keeps_changing(sizes, is_first_rows):
            return sizes[0]
        likely = _MOST_TINY_ELEMENTS if is_first_rows else sizes[0]
        name = f"n{len(symbols) or ''}"
        return symbols.setdefault(sizes, Symbol(name, _SMALLEST_DYNAMIC, likely=likely).size)

    shapes = {
        path: tuple(size(path, *axis) for axis in enumerate(zip(*history, strict=True)))
        for path, history in seen.items()
    }
    return shapes if symbols else {}


def _keeps_changing(sizes: tuple[int, ...], is_first_rows: bool) -> bool:
    """A short axis is much faster unrolled, so it has to change twice."""
    changes, is_short = len(set(sizes)) - 1, sizes[0] <= LONGEST_UNROLLED
    return sizes[0] >= _SMALLEST_DYNAMIC and changes > (is_short and not is_first_rows)
