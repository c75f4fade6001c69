"""The middle of a loop, where tests of its position against the edges all come out one way.

Padding, joined arrays and the gradients of slices make such tests. The middle gets code of its own,
without them and without masks.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from numlift.engines.native.plan.indices import terms_of
from numlift.engines.native.plan.nests import Loop, volume
from numlift.engines.native.plan.nodes import COMPARISONS, INT64, Node, estimate
from numlift.ir.sizes import Dim, Size

_FEWEST_TURNS = 8
_FEWEST_ELEMENTS = 20_000
_MOST_STATEMENTS = 120


class Interior(NamedTuple):
    after: list[Size]
    before: list[Size]
    """It lies strictly between the positions in these two lists."""
    outcomes: dict[Node, bool]


def interior_of(loop: Loop) -> Interior | None:
    length = loop.axes[-1].length
    is_hot = length >= _FEWEST_TURNS * loop.width and volume(loop.axes) >= _FEWEST_ELEMENTS
    if loop.width == 1 or loop.children or len(loop.body) > _MOST_STATEMENTS or not is_hot:
        return None
    interior = Interior([], [], {})
    for node in loop.body:
        if isinstance(node, Node) and (turning := _turning_point(node, loop)):
            position, direction = turning
            is_passed = 2 * estimate(position) < length
            (interior.after if is_passed else interior.before).append(position)
            gap = direction if is_passed else -direction
            interior.outcomes[node] = bool(getattr(np, node.op)(gap, 0))
    return interior if interior.outcomes else None


def _turning_point(test: Node, loop: Loop) -> tuple[Size, int] | None:
    """Where the two sides of a comparison are equal, and how their difference grows."""
    if test.op not in COMPARISONS or any(side.dtype != INT64 for side in test.args):
        return None
    direction = 0
    rest: Size = 0
    for side, sign in zip(test.args, (1, -1), strict=True):
        if max(map(abs, side.range)) >= 1 << 60:  # It may wrap.
            return None
        terms, shift = terms_of(side)
        rest += sign * shift
        for term, weight in terms.items():
            if term.op == "index" and term.data is loop.axis:
                direction += sign * weight
            elif term.op == "scalar" and isinstance(term.data, Dim):
                rest += sign * weight * term.data
            else:
                return None
    return (-direction * rest, direction) if abs(direction) == 1 else None
