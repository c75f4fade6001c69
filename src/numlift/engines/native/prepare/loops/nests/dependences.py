"""The arrays that a loop nest writes, and whether each access can be made for all iterations before
the next access is made for any."""

from __future__ import annotations

from typing import NamedTuple

from numlift.engines.native.prepare.loops.nests.space import Coordinates, insist
from numlift.ir import Shape, Size, Symbol
from numlift.ir.sizes import proves_at_least, substitute
from numlift.ir.value import Value

_MOST_ACCESSES = 48


class NestAccess(NamedTuple):
    """A read or a write. Writes have odd ``time``s, and reads that of the state that they see."""

    indices: Shape
    time: int
    loops: Coordinates
    """Those at each iteration of which it happens, or the state that it sees is taken."""
    coordinates: Coordinates
    """Those, and all others that the indices depend on."""


class WrittenArray:
    """An array's ``value`` after the writes so far. If it is in the caller's memory, at ``ref``.

    One that is private to the iterations of some loops has a leading axis for each of them.
    """

    def __init__(self, value: Value, private_to: Coordinates = (), ref: int | None = None) -> None:
        self.value, self.private_to, self.ref = value, private_to, ref
        self.time = 0
        self.accesses: list[NestAccess] = []

    def record(self, access: NestAccess) -> None:
        """Add an access, and insist that none must come before one that is earlier in the text."""
        insist(len(self.accesses) < _MOST_ACCESSES)
        for other in self.accesses:
            if other.time % 2 or access.time % 2:
                insist(not _may_follow(*sorted((other, access), key=lambda each: each.time)))
        self.accesses.append(access)


class ArrayState(NamedTuple):
    """The state of an array at some ``time``, taken in each iteration of ``loops``."""

    array: WrittenArray
    time: int
    loops: Coordinates


def _may_follow(first: NestAccess, second: NestAccess) -> bool:
    """Whether ``first`` may meet an element that ``second`` met in an earlier iteration."""
    for depth, (loop, other) in enumerate(zip(first.loops, second.loops, strict=False)):
        if loop is not other:
            break
        later: dict[Symbol, Size] = {}
        for each in first.coordinates[depth:]:
            lower, upper = substitute((each.lower, each.upper), later)
            later[each] = Symbol("later", each.size + 1 if each is loop else lower, upper).size
        pairs = zip(substitute(first.indices, later), second.indices, strict=True)
        if not any(proves_at_least(a, b + 1) or proves_at_least(b, a + 1) for a, b in pairs):
            return True
    return False
