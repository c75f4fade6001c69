"""Outlining and inlining, which keep each generated function short enough to compile quickly."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping

from numlift.engines.native.plan.kernels import Kernel, VersionPath
from numlift.engines.native.plan.nests import Loop, volume
from numlift.engines.native.plan.nodes import CHEAP_TO_INLINE, Axis, Node, twins
from numlift.engines.native.plan.steps import For, Plan, Step, While, map_steps
from numlift.engines.native.plan.target import Tuning

_FEW_STATEMENTS = 30
# With more maths than this inlined, a loop spills its registers anyway.
_MOST_INLINED_IN_LOOP = 220


def outline_kernels(plan: Plan) -> Plan:
    """The plan with each kernel outlined that would lengthen a function which is long already."""
    lengths: Counter[object] = Counter()

    def rewrite(step: Step, loop: For | While | None) -> Step:
        if not isinstance(step, Kernel):
            return step
        function = loop.counter if isinstance(loop, For) and loop.is_outlined else None
        root = step.schedule.root
        is_small = not root.children and len(root.body) < _FEW_STATEMENTS
        if lengths[function] > plan.target.tuning.statements_in_function and not is_small:
            return step._replace(is_outlined=True)
        lengths[function] += _statements(step, root)
        return step

    return map_steps(plan, rewrite)


def _statements(kernel: Kernel, loop: Loop) -> int:
    """How many one version of a loop's body comes to, apart from those in chunks."""
    serial = (child for child in loop.children if child not in kernel.chunkings)
    nested = (len(kernel.splittings[x].versions) * _statements(kernel, x) for x in serial)
    return len(loop.body) + sum(nested)


def inline_maths(plan: Plan) -> Plan:
    """The plan with costly functions inlined in its hot loops, in order, up to a budget."""
    tuning, spent = plan.target.tuning, 0.0

    def rewrite(step: Step, _: object) -> Step:
        nonlocal spent
        if not isinstance(step, Kernel):
            return step
        costly = {loop: _worth_inlining(loop, tuning) for loop in step.schedule.root.walk()}
        inlined = set()
        for node, loop, path, jams in _instances(step, costly, step.schedule.root, (), {}):
            spent += node.cost * math.prod(jams[axis] for axis in node.axes)
            if spent > tuning.most_inlined:
                break
            inlined.add((node, loop, path))
        return step._replace(inlined=inlined)

    return map_steps(plan, rewrite)


def _worth_inlining(loop: Loop, tuning: Tuning) -> set[Node]:
    costly = [node for node in loop.nodes if node.cost > CHEAP_TO_INLINE]
    is_hot = volume(loop.axes) >= tuning.hot_iterations and (loop.vector_loop or not loop.children)
    # A formula is long enough to keep the registers to itself, so it crowds out nothing.
    if (
        not is_hot
        or sum(x.cost for x in costly if x.op != "formula" or twins(x)) > _MOST_INLINED_IN_LOOP
    ):
        return set()
    # The first of two twins computes both.
    first = {(twins(x) or x, x.args): x for x in reversed(costly)}
    return set(first.values())


def _instances(
    kernel: Kernel,
    wanted: Mapping[Loop, set[Node]],
    loop: Loop,
    path: VersionPath,
    jams: dict[Axis, int],
) -> Iterator[tuple[Node, Loop, VersionPath, dict[Axis, int]]]:
    """The ``wanted`` nodes in one version of a loop, in the order of their code."""
    for statement in loop.body:
        if isinstance(statement, Loop) and any(wanted[inner] for inner in statement.walk()):
            for number, version in enumerate(kernel.splittings[statement].versions):
                inside = jams | {statement.axes[-1]: version.jam}
                yield from _instances(kernel, wanted, statement, (*path, number), inside)
        elif isinstance(statement, Node) and statement in wanted[loop]:
            yield statement, loop, path, jams
