"""Index-set splitting: finds a loop's interior, where tests against the edges all come out one way.

Padding, joined arrays and the gradients of slices make such tests. The interior gets code of its
own, without them and without masks.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from numlift.engines.native.plan.indices import terms_of
from numlift.engines.native.plan.kernels import Interior, Version
from numlift.engines.native.plan.nests import Loop, volume
from numlift.engines.native.plan.nodes import COMPARISONS, INT64, Node, estimate
from numlift.engines.native.plan.target import Tuning
from numlift.ir.sizes import Dim, Size

_MOST_STATEMENTS = 120
# With edges along several axes there are more masks to drop, so fewer iterations repay it.
_FEWEST_IN_GRID = 3


def interior_of(loop: Loop, version: Version, tuning: Tuning, in_loop: bool) -> Interior | None:
    """A loop's interior, in which ``version`` knows the outcomes of its tests."""
    is_hot = in_loop or volume(loop.axes) >= tuning.fewest_interior_elements
    if loop.children or len(loop.body) > _MOST_STATEMENTS or not is_hot:
        return None
    outer = usual_outcomes(loop.path[1:-1])
    given = {x: outer[x] for node in loop.nodes for x in node.args if x in outer}
    fewest = tuning.fewest_interior_iterations
    if loop.axes[-1].length < (min(fewest, _FEWEST_IN_GRID) if given else fewest) * loop.width:
        return None
    after, before, outcomes = list[Size](), list[Size](), dict(given)
    for node, position, is_passed, outcome in edge_tests(loop):
        (after if is_passed else before).append(position)
        outcomes[node] = outcome
    if not (after or before):
        return None
    return Interior(after, before, list(given), version._replace(outcomes=outcomes))


def usual_outcomes(loops: Sequence[Loop]) -> dict[Node, bool]:
    """The outcomes of these loops' tests, for those that differ only near an end."""
    outcomes = {}
    for loop in loops:
        length = loop.axes[-1].length
        for node, position, _, outcome in edge_tests(loop):
            if min(estimate(position), length - estimate(position)) <= 1 + length // 8:
                outcomes[node] = outcome
        for node in loop.nodes:
            if node.op == "logical_and" and all(x in outcomes for x in node.args):
                outcomes[node] = all(outcomes[x] for x in node.args)
    return outcomes


def edge_tests(loop: Loop) -> Iterator[tuple[Node, Size, bool, bool]]:
    """Each test, where it turns, whether the loop's middle is past that, and its outcome there."""
    for node in loop.nodes:
        if turning := _turning_point(node, loop):
            position, direction = turning
            is_passed = 2 * estimate(position) < loop.axes[-1].length
            outcome = getattr(np, node.op)(direction if is_passed else -direction, 0)
            yield node, position, is_passed, bool(outcome)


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
