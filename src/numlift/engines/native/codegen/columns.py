"""Moving adjacent columns together, where the lanes of a vector hold the rows of an array."""

from __future__ import annotations

import itertools
from typing import Any

from numlift.engines.native.codegen.access import Access
from numlift.engines.native.codegen.cursor import Copy, Cursor
from numlift.engines.native.llvm.text import Register
from numlift.engines.native.plan.indices import slope, terms_of
from numlift.engines.native.plan.nests import Loop
from numlift.engines.native.plan.nodes import Node


class Columns:
    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._runs: dict[Loop, dict[Node, list[Node]]] = {}
        self._read: dict[tuple[Node, Copy], Register] = {}
        self._unwritten: dict[tuple[Node, Copy], tuple[Access, Register]] = {}

    def read(self, load: Node, cell: Access, loop: Loop) -> Register:
        """An unmasked load brings along its neighbour: the next turn's, or another statement's."""
        copy = self._cursor.copy(load.axes)
        if (load, copy) in self._read:
            return self._read.pop((load, copy))
        if not cell.suits_pairs:
            return cell.read()
        if (turn := self._cursor.copy(loop.axes[-1:])) and slope(load.args[0], loop.axes[-1]) == 1:
            if turn[0] + 1 == loop.jam:
                return cell.read()
            first, self._read[load, (*copy[:-1], turn[0] + 1)] = cell.read_pair()
            return first
        run = self._run(load, loop)
        place = run.index(load)
        if place ^ 1 == len(run):
            return cell.read()
        pair = cell.read_pair(-(place % 2))
        self._read[run[place ^ 1], copy] = pair[1 - place % 2]
        return pair[place % 2]

    def write(self, store: Node, cell: Access, value: Register, loop: Loop) -> None:
        """Columns that fill their rows wait for the last of them, and are written together."""
        run = self._run(store, loop) if cell.is_interleaved else []
        if not run or len(run) != cell.step:
            cell.write(value)
            return
        copy = self._cursor.copy(store.axes)
        self._unwritten[store, copy] = cell, value
        if all((column, copy) in self._unwritten for column in run):
            cells, values = zip(*(self._unwritten.pop((x, copy)) for x in run), strict=True)
            cells[0].write_columns(values)

    def _run(self, access: Node, loop: Loop) -> list[Node]:
        """The loop's like accesses to the elements beside this one, in their order in memory."""
        if loop not in self._runs:
            self._runs[loop] = {x: run for run in self._runs_in(loop) for x in run}
        return self._runs[loop][access]

    def _runs_in(self, loop: Loop) -> list[list[Node]]:
        alike: dict[Any, list[tuple[int, Node]]] = {}
        for node in (x for x in loop.body if isinstance(x, Node)):
            if node.op == "store" or (
                node.op == "load" and node.args[1] is self._cursor.graph.true
            ):
                terms, shift = terms_of(node.args[node.op == "store"])
                key = node.op, node.data, node.dtype, node.axes, *terms.items()
                alike.setdefault(key, []).append((shift, node))
        return [
            [node for _, (_, node) in run]
            for group in alike.values()
            for _, run in itertools.groupby(
                enumerate(sorted(group, key=lambda x: x[0])), lambda x: x[1][0] - x[0]
            )
        ]
