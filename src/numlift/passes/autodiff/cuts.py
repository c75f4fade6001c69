"""Chooses the arrays that an iteration saves, as a minimum cut of its dataflow graph.

The backward pass of a stencil needs many slices and differences of one array. Saving that array
and computing them again costs less than sending each through memory.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Set
from typing import TypeAlias

from numlift.ir import Atom, Equation, Var
from numlift.ir.sizes import fold
from numlift.ops import primitives as p

Vertex: TypeAlias = Atom | Equation | None

# A smaller array's tape mostly stays in cache.
_SMALLEST_RECONSIDERED = 256
# In instructions: to clear, write and read a byte of the tape, and to compute an element.
_COST_OF_BYTE = 1.25
_COSTS = {p.window: 0, p.concatenate: 2, p.update_window: 3, p.gather: 6, p.scatter: 12}
_COSTS |= {p.accumulate: 12}


def is_large(var: Var) -> bool:
    """Whether an array is known, or likely, to be worth keeping off the tape."""
    has_likely_size = all(symbol.likely for symbol in var.type.free_symbols)
    return has_likely_size and _elements(var) >= _SMALLEST_RECONSIDERED


def _elements(var: Var) -> int:
    count: int = fold(var.type.size, lambda symbol: symbol.likely or _SMALLEST_RECONSIDERED)
    return max(count, 1)


def worth_recomputing(
    needed: Iterable[Var], makers: Mapping[Var, Equation], durable: Set[Atom]
) -> set[Equation]:
    """The equations that give the ``needed`` variables most cheaply from others that are saved.

    ``makers`` has the equations that may be repeated, and what is ``durable`` costs nothing. A cut
    through a variable saves it, and one between the source and an equation recomputes that.
    """
    network, pending = _Network(), list(needed)
    sinks = list(pending)
    while pending:
        if (var := pending.pop()) in network.spare:
            continue
        maker = makers.get(var)
        network.spare[var][maker] = _elements(var) * var.type.dtype.itemsize * _COST_OF_BYTE
        if maker is not None:
            operands = [x for x in maker.operands if isinstance(x, Var) and x not in durable]
            network.spare[maker][None] = _elements(var) * _COSTS.get(maker.primitive, maker.cost)
            network.spare[maker].update(dict.fromkeys(operands, math.inf))
            pending += operands
    for sink in sinks:
        while network.augment(sink):
            pass
    return {vertex for vertex in network.cut_off if isinstance(vertex, Equation)}


class _Network:
    """A flow from the source, which is None, to sinks that take any amount."""

    def __init__(self) -> None:
        self.spare: dict[Vertex, dict[Vertex, float]] = defaultdict(dict)
        """For each vertex, how much more can flow into it from each other one."""
        self.cut_off: set[Vertex] = set()
        """The vertices that lead to a sink, and that no more can reach."""

    def augment(self, sink: Var) -> bool:
        """Fill a shortest path to ``sink``, if there is one."""
        towards: dict[Vertex, Vertex] = {sink: sink}
        queue = deque[Vertex]([sink])
        while queue and None not in towards:
            vertex = queue.popleft()
            for earlier, amount in self.spare[vertex].items():
                if amount > 0 and earlier not in towards and earlier not in self.cut_off:
                    towards[earlier] = vertex
                    queue.append(earlier)
        if None not in towards:
            self.cut_off.update(towards)
            return False
        path: list[tuple[Vertex, Vertex]] = [(None, towards[None])]
        while (last := path[-1][1]) is not sink:
            path.append((last, towards[last]))
        amount = min(self.spare[end][start] for start, end in path)
        for start, end in path:
            self.spare[end][start] -= amount
            self.spare[start][end] = self.spare[start].get(end, 0) + amount
        return True
