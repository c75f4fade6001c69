"""Finding the inputs that overlap a written one, and describing them as views of one buffer."""

from __future__ import annotations

import mmap
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from numlift._records import dataclass
from numlift.capture.memory import layouts, views


def groups_of(arrays: Sequence[Any], written: Collection[int]) -> list[list[int]]:
    """The positions of arrays that overlap, directly or not. A written one leads each group."""
    others = {k for k, array in enumerate(arrays) if isinstance(array, np.ndarray)}
    groups = []
    for first in written:
        group = [first] if first in others else []
        others.discard(first)
        for member in group:
            group += sorted(k for k in others if np.shares_memory(arrays[member], arrays[k]))
            others.difference_update(group)
        groups += [group] * (len(group) > 1)
    return groups


def mapping_of(array: Any) -> Any:
    """The ``np.memmap`` of a named file that ``array`` is, or is a view of; else None."""
    while type(array) is np.ndarray:
        array = array.base
    return array if type(array) is np.memmap and array.filename is not None else None


def are_mapped_twice(one: Any, other: Any) -> bool:
    """Whether two arrays may show the same bytes of a file, at different addresses."""
    first, second = mapping_of(one), mapping_of(other)
    if first is None or second is None or first._mmap is second._mmap:
        return False
    (low, high), (other_low, other_high) = map(_bounds_in_file, (one, other))
    return bool(first.filename == second.filename) and low < other_high and other_low < high


def _bounds_in_file(array: Any) -> tuple[int, int]:
    mapping, (low, high) = mapping_of(array), byte_bounds(array)
    first = mapping.offset - mapping.offset % mmap.ALLOCATIONGRANULARITY
    shift = first - byte_bounds(np.frombuffer(mapping._mmap, np.uint8))[0]
    return low + shift, high + shift


@dataclass(frozen=True)
class Extent:
    """Gives the ``size`` elements that lie from ``before`` elements ahead of an array's first.

    The result is safe to use only if a guard has shown that other arrays cover its two ends.
    """

    before: int
    size: int

    def __call__(self, array: NDArray[Any]) -> NDArray[Any]:
        step = array.itemsize
        start = as_strided(array, (self.before + 1,), (-step,))[-1:]
        return as_strided(start, (self.size,), (step,))


def spanned(arrays: Sequence[NDArray[Any]]) -> tuple[Extent | None, list[views.ViewChain]]:
    """How to find their common buffer from the first, unless it is that, and each view chain."""
    first = arrays[0]
    if all(x.__array_interface__ == first.__array_interface__ for x in arrays):
        return None, [()] * len(arrays)
    low, high = min(byte_bounds(x)[0] for x in arrays), max(byte_bounds(x)[1] for x in arrays)
    offsets = [(x.__array_interface__["data"][0] - low) // first.itemsize for x in arrays]
    chains: list[views.ViewChain] = []
    for offset, array in zip(offsets, arrays, strict=True):
        strides: Any = layouts.of_array(array)
        chains.append((views.strided(offset, array.shape, strides),))
    return Extent(offsets[0], (high - low) // first.itemsize), chains
