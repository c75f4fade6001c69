"""Halton and Latin hypercube points in (0, 1), each computed from its index alone."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from numlift.ops import Value, filled
from numlift.ops.primitives import Pointwise
from numlift.ops.primitives.pointwise import repeat_where
from numlift.random.calling import as_array, refuse_where
from numlift.random.elementary import unit
from numlift.random.generators import LOW_HALF

MOST_HALTON_POINTS = 1 << 50  # Below it, floats divide whole numbers safely.

_LARGEST_TABLE = 4096
_SHUFFLE_MULTIPLIERS = (0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D, 0x27D4EB2F)


def _as_float(small: Any) -> Any:
    """Most processors convert only 32-bit integers in vectors."""
    return small.astype(np.int32).astype(np.float64)


def _divided(whole: Any, by: Any) -> tuple[Any, Any]:
    quotient = np.floor((whole + 0.5) * (1 / by))
    return quotient, whole - quotient * by


class Halton:
    """A sequence for each base. Tables reverse groups of digits, and only the last step rounds."""

    def __init__(self, bases: Any) -> None:
        tables = [_reversed_digits(int(base)) for base in bases.flat]
        sizes = np.reshape(list(map(len, tables)), bases.shape)
        self._table, self._has_table = as_array(np.concatenate([*tables, [0.0]])), sizes > 0
        self._offsets = (np.cumsum(sizes).reshape(bases.shape) - sizes).astype(np.int32)
        radix = np.where(self._has_table, sizes, bases)
        self._radices: list[Any] = []  # Of each group. It is 1 where a sequence has no more.
        while (fits := math.prod(self._radices, start=1.0) * radix <= MOST_HALTON_POINTS).any():
            self._radices.append(np.where(fits, radix, 1.0))

    def points(self, start: Any, j: Any, count: int) -> Any:
        """Those at ``start + j``. As ``j < count``, their high digits take only two values."""
        period = math.prod(self._radices)
        refuse_where(start + count > period, "a row lies beyond the end of the Halton sequence")
        lower = self._radices[:1]
        while np.any((span := math.prod(lower)) < count):
            lower = self._radices[: len(lower) + 1]
        upper = self._radices[len(lower) :]
        high, first = _divided(start.astype(np.float64), span)
        low = first + _as_float(j)
        carries = low >= span
        leading = self._reversed(np.where(carries, low - span, low), lower)
        trailing = np.where(carries, self._reversed(high + 1, upper), self._reversed(high, upper))
        return (leading * (period / span) + trailing) / period

    def _reversed(self, number: Any, radices: Sequence[Any]) -> Any:
        result: Any = 0.0
        for place, radix in enumerate(radices, start=1):
            number, digits = _divided(number, radix) if place < len(radices) else (0, number)
            backwards = np.take(self._table, digits.astype(np.int32) + self._offsets, mode="clip")
            result = result * radix + np.where(self._has_table, backwards, digits)
        return result


@functools.lru_cache(64)
def _reversed_digits(base: int) -> Any:
    """Each number of as many digits as fit a table, backwards. One digit needs no table."""
    if base * base > _LARGEST_TABLE:
        return np.zeros(0)
    table = np.zeros(1)
    while len(table) * base <= _LARGEST_TABLE:
        table = (table[:, None] + len(table) * np.arange(base)).ravel()
    return table


@Pointwise
def latin_point(j: Any, order: Any, shift: Any, *, count: int) -> Any:
    """Point ``j`` of ``count``, one in each equal part of (0, 1), in a random order.

    The order comes from cycle walking: permute a power of two until the result is below ``count``.
    """
    bits = (count - 1).bit_length()
    steps = [(order >> 16 * k).astype(np.uint32) for k in range(len(_SHUFFLE_MULTIPLIERS))]

    def shuffle(x: Any) -> list[Value]:
        for step, multiplier in zip(steps, _SHUFFLE_MULTIPLIERS, strict=True):
            x = (x + step) * multiplier & (1 << bits) - 1
            x = x ^ x >> (bits + 1) // 2
        return [x >= count, x]

    (place,) = repeat_where(filled(j.shape, True, bool), [j.astype(np.uint32)], shuffle)
    place = place + ((shift & LOW_HALF) * count >> 32).astype(np.uint32)
    place = np.where(place >= count, place - count, place)
    return np.minimum((_as_float(place) + unit(shift, 32)) / count, 1 - 2.0**-53)
