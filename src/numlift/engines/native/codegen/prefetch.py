"""Asking early for memory that the processor would not foresee, or would fetch too late."""

from __future__ import annotations

from numlift.engines.native.codegen.access import Access
from numlift.engines.native.codegen.cursor import Cursor
from numlift.engines.native.plan.indices import slope, terms_of
from numlift.engines.native.plan.nests import Loop, volume
from numlift.engines.native.plan.nodes import Node

_SHORTEST_ROWS_BYTES = 256 << 10
_CACHE_LINE, _PAGE = 64, 4096
_SHORTEST_STREAM_BYTES, _BYTES_AHEAD, _WIDEST_STREAM = 2 << 20, 2048, 16


def prefetch(cursor: Cursor, cell: Access, node: Node, loop: Loop, repeated: bool) -> None:
    """For a load or a store in ``loop``, which is ``repeated`` inside a loop of the program."""
    if cursor.lanes is None:
        return
    offset = node.args[node.op == "store"]
    if cursor.lanes.loop is loop and _is_stream(cell, node, offset, loop):
        _along(cursor, cell, _BYTES_AHEAD // cell.dtype.itemsize)
    elif cursor.lanes.loop is not loop or cell.step > _WIDEST_STREAM:
        if node.op == "load" and cell.step > 1:
            _next_rows_in_lanes(cursor, cell, node, loop, cursor.lanes.loop)
    elif repeated and cell.step == 1 and len(loop.axes) > 1:
        # The rows of a block in a wide array end before the processor has noticed them.
        stride, size = slope(offset, loop.axes[-2]), cell.dtype.itemsize
        if stride is not None and 2 * loop.axes[-1].length * size <= _PAGE <= stride * size:
            _along(cursor, cell, stride)


def _next_rows_in_lanes(cursor: Cursor, cell: Access, load: Node, loop: Loop, rows: Loop) -> None:
    """They are read column by column, so each column asks for its share of later ones."""
    size, graph, inner = cell.dtype.itemsize, cursor.graph, loop.axes[len(rows.axes) :]
    slopes = {axis: slope(load.args[0], axis) for axis in inner}
    steps = [(graph.index(axis), step) for axis, step in slopes.items() if step is not None]
    if len(steps) < len(slopes) or any(not 0 <= step < cell.step for _, step in steps):
        return
    if rows.axes[-1].length * cell.step * size < _SHORTEST_ROWS_BYTES:
        return
    column = graph.affine(steps, terms_of(load.args[0])[1] % cell.step)
    block = cell.step * rows.width * rows.jam
    share = cursor.value(column) * (rows.width - 1) + block * -(-_BYTES_AHEAD // (block * size))
    for lane in range(0, rows.width, _CACHE_LINE // size):
        cell.prefetch(share + lane)


def _is_stream(cell: Access, node: Node, offset: Node, loop: Loop) -> bool:
    """Whether it is the first of a loop's accesses to a large array that is passed in order."""
    spacing = cell.step * cell.dtype.itemsize
    if not 0 < cell.step <= _WIDEST_STREAM or volume(node.axes) * spacing < _SHORTEST_STREAM_BYTES:
        return False
    length = loop.axes[-1].length
    stride = slope(offset, loop.axes[-2]) if len(loop.axes) > 1 else None
    if length * spacing < _PAGE and not 0 < (stride or 0) <= 2 * length * cell.step:
        return False
    alike = (x for x in loop.body if isinstance(x, Node) and x.op == node.op)
    return node is next(x for x in alike if x.data is node.data and x.axes == node.axes)


def _along(cursor: Cursor, cell: Access, distance: int) -> None:
    for lane in range(0, cell.lanes * cell.step, _CACHE_LINE // cell.dtype.itemsize):
        cell.prefetch(cursor.frame.integer(distance + lane))
