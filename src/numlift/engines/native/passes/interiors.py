"""Index-set splitting: finds a loop's interior, where tests against the edges all come out one way.

Padding, joined arrays and the gradients of slices make such tests. The interior gets code of its
own, without them and without masks.
"""

from __future__ import annotations

import numpy as np

from numlift.engines.native.plan.indices import terms_of
from numlift.engines.native.plan.nests import Loop, volume
from numlift.engines.native.plan.nodes import COMPARISONS, INT64, Node, estimate
from numlift.engines.native.plan.target import Tuning
from numlift.ir.sizes import Dim, Size

_MOST_STATEMENTS = 120


def interior_of(
    loop: Loop, tuning: Tuning
) -> tuple[list[Size], list[Size], dict[Node, bool]] | None:
    """The positions that a loop's interior lies after and before, and its tests' outcomes there."""
    length = loop.axes[-1].length
    is_long = length >= tuning.fewest_interior_iterations * loop.width
    is_hot = is_long and volume(loop.axes) >= tuning.fewest_interior_elements
    if loop.children or len(loop.body) > _MOST_STATEMENTS or not is_hot:
        return None
    after, before, outcomes = list[Size](), list[Size](), {}
    for node in loop.nodes:
        if turning := _turning_point(node, loop):
            position, direction = turning
            is_passed = 2 * estimate(position) < length
            (after if is_passed else before).append(position)
            outcomes[node] = bool(getattr(np, node.op)(direction if is_passed else -direction, 0))
    return (after, before, outcomes) if outcomes else None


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
