"""The code of a kernel's loads and stores that have a ``Transfer``: prefetches and joint moves."""

from __future__ import annotations

from numlift.engines.native.emit.access import Access
from numlift.engines.native.emit.cpu.cursor import Cursor, JamIndex
from numlift.engines.native.llvm.text import Register
from numlift.engines.native.plan.kernels import Prefetch, Transfer
from numlift.engines.native.plan.nests import Loop
from numlift.engines.native.plan.nodes import Node


class Mover:
    """Holds the columns that were read early, or that wait to be written with their neighbours."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._read: dict[tuple[Node, JamIndex], Register] = {}
        self._unwritten: dict[tuple[Node, JamIndex], tuple[Access, Register]] = {}

    def read(self, load: Node, loop: Loop, cell: Access, transfer: Transfer) -> Register:
        copy = self._cursor.copy(load.axes)
        if (load, copy) in self._read:
            return self._read.pop((load, copy))
        if transfer.pairs_iterations and (own := self._cursor.copy(loop.axes[-1:])):
            if own[0] + 1 == loop.jam:
                return cell.read()
            first, self._read[load, (*copy[:-1], own[0] + 1)] = cell.read_pair()
            return first
        if not transfer.columns:
            return cell.read()
        place = transfer.columns.index(load)
        pair = cell.read_pair(-place)
        self._read[transfer.columns[1 - place], copy] = pair[1 - place]
        return pair[place]

    def write(self, store: Node, cell: Access, value: Register, transfer: Transfer) -> None:
        if not (columns := transfer.columns):
            cell.write(value)
            return
        copy = self._cursor.copy(store.axes)
        self._unwritten[store, copy] = cell, value
        if all((column, copy) in self._unwritten for column in columns):
            cells, values = zip(*(self._unwritten.pop((x, copy)) for x in columns), strict=True)
            cells[0].write_columns(values)

    def prefetch(self, cell: Access, prefetch: Prefetch | None) -> None:
        if prefetch is None:
            return
        cursor, (distances, column, scale) = self._cursor, prefetch
        share = None if column is None else cursor.value(column) * scale + distances.start
        for each in distances:
            ahead = (
                cursor.frame.integer(each) if share is None else share + (each - distances.start)
            )
            cell.prefetch(ahead)
