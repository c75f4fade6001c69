"""The scheduler: from a scalar graph to loop nests, with their scratch, vectors and tiles."""

from __future__ import annotations

import itertools
from collections.abc import Sequence, Set

from numlift.engines.native.plan.nests import Schedule, volume
from numlift.engines.native.plan.nodes import Axis, Node, reachable
from numlift.engines.native.plan.target import Target
from numlift.engines.native.schedule.costs import choose_widths, memory_cost, repeated_gathers
from numlift.engines.native.schedule.jamming import choose_jams, pair_iterations
from numlift.engines.native.schedule.nesting import nest
from numlift.engines.native.schedule.placement import place
from numlift.engines.native.schedule.tasks import Tasks, span
from numlift.engines.native.schedule.tiling import form_tile_groups, may_form_tile_groups
from numlift.engines.native.schedule.triangles import cut_to_triangles

__all__ = ["schedule"]

# Other orders are tried while they cost fewer node visits than this, and only for work that would
# take longer than the search over a few hundred calls.
_SEARCH_VISITS = 12_000
_LITTLE_SCRATCH = 100_000


def schedule(
    roots: Sequence[Node], overwrites: Sequence[Node], order: Sequence[Axis], target: Target
) -> Schedule:
    """Loop nests that compute ``roots``, in the cheapest of a few axis orders near ``order``."""
    nodes, tuning = reachable(roots), target.tuning

    def nested(order: Sequence[Axis], hoisted: Set[Node] = frozenset()) -> Schedule:
        tasks = Tasks(nodes, overwrites, order, hoisted, tuning.worth_hoisting)
        return place(tasks, nest(tasks), tuning)

    def tuned(result: Schedule) -> Schedule:
        result.cost = choose_widths(result, target)
        if result.cost >= tuning.worth_a_search and (dear := repeated_gathers(result)):
            result = nested(list(result.rank), dear)
            result.cost = choose_widths(result, target)
        form_tile_groups(result, overwrites, tuning)
        result.cost += memory_cost(result)
        result.cost = max(result.cost - choose_jams(result, tuning), result.cost / 4)
        return result

    best = tuned(nested(order))
    attempts = max(_SEARCH_VISITS // max(len(nodes), 1), 2)
    tried = {tuple(order)}
    for group in _heaviest_groups(nodes):
        if volume(group) * len(nodes) < best.cost / 20 or best.cost < tuning.worth_a_search:
            break
        start = list(order)
        places = [i for i, axis in enumerate(start) if axis in group and not axis.is_packed]
        for axes in itertools.permutations(start[i] for i in places):
            replaced = dict(zip(places, axes, strict=True))
            candidate = tuple(replaced.get(i, axis) for i, axis in enumerate(start))
            if candidate in tried or len(tried) > min(attempts, 30):
                continue
            tried.add(candidate)
            other, room = nested(candidate), max(2 * best.scratch_elements, _LITTLE_SCRATCH)
            if other.scratch_elements > room and not may_form_tile_groups(other, tuning):
                continue
            other = tuned(other)
            # The model is rough, so ties keep the first.
            if other.scratch_elements <= room and other.cost < 0.9 * best.cost:
                best, order = other, candidate
    pair_iterations(best, target)
    cut_to_triangles(best, nodes)
    return best


def _heaviest_groups(nodes: Sequence[Node]) -> list[frozenset[Axis]]:
    groups = dict.fromkeys(axes for node in nodes if 1 < len(axes := span(node)) <= 5)
    return sorted(groups, key=volume, reverse=True)[:4]
