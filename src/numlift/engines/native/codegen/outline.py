"""The loops of a kernel as a person would describe them, gathered while it is generated."""

from __future__ import annotations

from collections import Counter

from numlift.engines.base import Part
from numlift.engines.native.plan.nests import Loop
from numlift.engines.native.plan.nodes import Node

_UNREMARKABLE = frozenset(["hold", "result", "log_low"])
_NAMES = {"view": "load", "log_high": "log", "power_from_log": "power", "whole_power": "power"}


def _name(node: Node) -> str:
    if node.op in ("reduce", "scan"):
        return f"{node.data.combine.__name__}.{'at' if node.data.targets else node.op}"
    return str(node.data.name) if node.op == "formula" else _NAMES.get(node.op, node.op)


def outline(loop: Loop, threaded: set[Loop]) -> Part:
    nodes = [node for node in loop.body if isinstance(node, Node) and node.op not in _UNREMARKABLE]
    traits = {
        "threaded": loop in threaded,
        f"vectors of {loop.width}": loop.width > 1,
        f"{loop.jam} turns at once": loop.jam > 1,
        "one triangle": loop.triangle is not None,
        "in order": loop.in_order,
    }
    # A load is made for whoever reads first, so its line says little.
    sources = (node.source for node in nodes if node.source and node.op != "load")
    return Part(
        f"loop over {loop.axis.extent}" if loop.axis else "fused",
        [trait for trait, holds in traits.items() if holds],
        Counter(map(_name, nodes)),
        sorted(set(sources)),
        [outline(child, threaded) for child in loop.children],
    )
