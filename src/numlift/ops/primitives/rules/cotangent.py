"""``Cotangent``: the accumulator that transpose rules add to."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from numlift.ir import ArrayType
from numlift.ir.value import Value
from numlift.ops.primitives.shorthand import or_zeros


class Cotangent:
    """Stands for the linear operand of a transposition rule.

    Updates to parts of the array wait until the whole terms are summed, and then happen in place.
    So reading one element costs one element in reverse too, whatever the order of the reads.
    """

    def __init__(self, type: ArrayType) -> None:
        self.type = type
        self._sum: Value | None = None
        self._updates: list[Callable[[Value], Value]] = []

    def add(self, term: Value) -> None:
        self._sum = term if self._sum is None else self._sum + term

    def add_in_place(self, update: Callable[[Value], Value]) -> None:
        self._updates.append(update)

    @property
    def is_sparse(self) -> bool:
        """Whether only parts of the array have been added to."""
        return self._sum is None and bool(self._updates)

    def take(self) -> Value | None:
        """The sum so far, which starts again from zero."""
        result = self._sum
        for update in self._updates:
            result = update(or_zeros(result, self.type))
        self._sum, self._updates = None, []
        return result


Operand: TypeAlias = Value | Cotangent
Tangents: TypeAlias = list[Value | None]
