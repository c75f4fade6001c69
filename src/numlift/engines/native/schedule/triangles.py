"""Triangular loops: skip the half of a symmetric matrix that is read from its mirror image."""

from __future__ import annotations

from collections.abc import Sequence

from numlift.engines.native.plan.nests import Loop, Schedule, Triangle
from numlift.engines.native.plan.nodes import Node


def cut_to_triangles(schedule: Schedule, nodes: Sequence[Node]) -> None:
    """Mark the loops that have nothing to do on one side of a diagonal."""
    if not any(map(_diagonal, nodes)):
        return
    needed = _where_needed(nodes)
    scratch = schedule.scratch.values()
    leaking = {loop for b in scratch for loop in b.home.path if loop not in b.scope.path}

    def triangle_of(loop: Loop) -> Triangle | None:
        work = (node for inner in loop.walk() for node in inner.body if isinstance(node, Node))
        ends = {needed.get(node) for node in work if _outlives(node, loop)}
        return ends.pop() if len(ends) == 1 else None

    for loop in schedule.root.walk():
        triangle = None if loop in leaking else triangle_of(loop)
        if triangle and loop.axis in triangle and set(triangle) <= set(loop.axes):
            loop.triangle = triangle


def _outlives(node: Node, loop: Loop) -> bool:
    """Whether a statement in a loop has an effect after it, other than through scratch."""
    if node.op == "reduce":
        return not node.data.over.isdisjoint(loop.axes)
    return node.op in ("scan", "store")


def _diagonal(node: Node) -> Triangle | None:
    """Where a select takes its first choice, if that is on one side of a diagonal."""
    if node.op != "select" or node.args[0].op != "less_equal":
        return None
    low, high = node.args[0].args
    return Triangle(low.data, high.data) if low.op == high.op == "index" else None


def _where_needed(nodes: Sequence[Node]) -> dict[Node, Triangle | None]:
    """``None`` means everywhere."""
    needed: dict[Node, Triangle | None] = {}
    for node in reversed(nodes):
        own = needed.get(node)
        parts = [own if node.op != "scan" else None] * len(node.args)
        if own is None and (diagonal := _diagonal(node)):
            parts[1:] = diagonal, Triangle(*diagonal[::-1])
        elif own and node.op == "view":
            parts[0] = _at_source(node, own)
        elif node.op == "reduce" and node.data.targets:
            parts = [None] * len(node.args)
        for arg, part in zip(node.args, parts, strict=True):
            applies = part is not None and arg.axes.issuperset(part)
            needed[arg] = part if applies and needed.get(arg, part) == part else None
    return needed


def _at_source(view: Node, triangle: Triangle) -> Triangle | None:
    moved = dict(zip(view.data, view.args[2:], strict=True))
    origin = {axis: axis for axis in view.args[0].axes if axis not in moved}
    origin |= {place.data: axis for axis, place in moved.items() if place.op == "index"}
    return Triangle(*map(origin.__getitem__, triangle)) if origin.keys() >= set(triangle) else None
