"""Loop fission for iterations that share only an accumulation, as in ``total += simulate(path)``.

The first loop does the independent work and saves what the second needs. That one runs in order, so
its sums are the user's own. A short iteration is split too if it computes a test and branches on
it, since the test then has vectors and a mispredicted branch has no long wait before it.
"""

from __future__ import annotations

import itertools

from numlift.engines.native.plan.nodes import estimate
from numlift.engines.native.plan.target import Tuning
from numlift.engines.native.prepare.loops.access_sets import independent
from numlift.engines.native.prepare.loops.costs import iteration_cost, program_cost
from numlift.engines.native.prepare.loops.ranges import ORDERINGS
from numlift.engines.native.prepare.loops.tiles import bounded
from numlift.ir import ArrayType, Atom, Equation, Literal, Program, Size, Symbol, Var
from numlift.ir.sizes import larger, smaller
from numlift.ops import primitives as p
from numlift.ops.dimensions import known_size
from numlift.ops.primitives.shorthand import Values, index, loop, row, set_row, zeros
from numlift.passes.structure import LOOPS, function_of, inline, loop_parts

_FEWEST_ITERATIONS = 16
_MOST_KEPT_PER_ITERATION, _MOST_KEPT = 64, 1 << 18
_LARGEST_TAIL = 0.25
_LONG_TEST, _FEW_KEPT = 20, 5


def split(equation: Equation, operands: Values, tuning: Tuning) -> Values | None:
    """Emit the two loops, a strip of iterations at a time, if the first has most of the work."""
    count = known_size(operands[0].atom) if equation.primitive is p.for_loop else None
    if count is None or estimate(count) < _FEWEST_ITERATIONS:
        return None
    each = iteration_cost(equation)
    work = each * estimate(count)
    is_long = each >= tuning.iteration_worth_fission and work >= tuning.worth_fission
    parts = _parts_of(equation) if is_long else None
    if parts is None and work >= tuning.worth_fission / 4:
        parts = _test_and_branch(equation)
    if parts is None:
        return None
    total = larger(count, 0)
    _, initial, fixed = loop_parts(equation, operands)
    length = _MOST_KEPT // max(parts.kept_elements, 1)
    strips = (total + length - 1) // length

    def strip(counter: Values, carried: Values) -> Values:
        first = bounded(counter[0], 0, strips - 1, likely=0) * length
        return parts.emit(first, smaller(length, total - first), carried, fixed)

    return loop([index(strips)], initial, strip)


def can_split(loop: Equation, tuning: Tuning) -> bool:
    return iteration_cost(loop) >= tuning.iteration_worth_fission and _parts_of(loop) is not None


def _parts_of(loop: Equation) -> _SplitBody | None:
    if all(free := independent(loop)) or not (parts := _SplitBody(loop, free)).fit:
        return None
    return None if program_cost(parts.tail) > iteration_cost(loop) * _LARGEST_TAIL else parts


def _test_and_branch(loop: Equation) -> _SplitBody | None:
    body = loop.params["body"]
    tests = {x.operands[0] for x in body.equations if x.primitive is p.cond}
    if (
        not tests
        or any(x.primitive in LOOPS for x in body.walk())
        or all(free := independent(loop))
    ):
        return None
    parts = _SplitBody(loop, free)
    has_vectors = not (parts.head.has_effect or any(x.programs for x in parts.head.equations))
    is_early = any(not tests.isdisjoint(x.results) for x in parts.head.equations)
    is_filter = parts.fit and is_early and parts.kept_elements <= _FEW_KEPT
    return parts if is_filter and has_vectors and program_cost(parts.head) >= _LONG_TEST else None


class _SplitBody:
    """The ``tail`` of a body is what needs a value that is not ``free``, and the head the rest."""

    def __init__(self, equation: Equation, free: list[bool]) -> None:
        body = equation.params["body"]
        counter, carried, fixed = loop_parts(equation, body.inputs)
        bound = [not own for own in free]
        self._free, self._bound = free, bound
        late: set[Atom | Symbol | None] = set(itertools.compress(carried, bound))
        # Sizes that follow from the counter alone are made in both parts.
        common: set[Atom | Symbol | None] = {*counter, *equation.free_symbols}
        head, tail = list[Equation](), list[Equation]()
        for inner in body.equations:
            uses = {*inner.operands, *inner.free_symbols} - {inner.defines}
            made = {*inner.results, inner.defines} - {None}
            if inner.primitive in (p.define_size, p.size_value) and uses <= common:
                common |= made
                head.append(inner)
                tail.append(inner)
            elif late.isdisjoint(uses):
                head.append(inner)
            else:
                late |= made
                tail.append(inner)
        early_outputs, late_outputs = (
            tuple(itertools.compress(body.outputs, x)) for x in (free, bound)
        )
        wanted = dict.fromkeys([*(x for inner in tail for x in inner.operands), *late_outputs])
        known = late | common | set(fixed)
        at_hand = {*fixed, *(x for x in wanted if x not in known)}
        for test in (
            x for x in head[::-1] if function_of(x) in ORDERINGS and x.results[0] in at_hand
        ):
            if all(x in at_hand or isinstance(x, Literal) for x in test.operands):
                tail.insert(0, test)  # Cheaper to repeat than to keep.
                known.add(test.results[0])
        self.kept = [x for x in wanted if isinstance(x, Var) and x not in known]
        inputs = (*counter, *itertools.compress(carried, free), *fixed)
        self.head = Program(inputs, tuple(head), (*early_outputs, *self.kept))
        inputs = (*counter, *itertools.compress(carried, bound), *fixed, *self.kept)
        self.tail = Program(inputs, tuple(tail), late_outputs)
        self.kept_elements = sum(estimate(var.type.size) for var in self.kept)
        self.fit = (
            late.isdisjoint(early_outputs)
            and self.kept_elements <= _MOST_KEPT_PER_ITERATION
            and not (self.head.has_effect and self.tail.has_effect)
            and self.tail.free_symbols <= equation.free_symbols
            and not any(var.type.free_symbols for var in self.kept)
        )

    def emit(self, first: Size, count: Size, initial: Values, fixed: Values) -> Values:
        """Run ``count`` iterations, beginning with the one numbered ``first``."""
        early, late = (list(itertools.compress(initial, x)) for x in (self._free, self._bound))

        def head(counter: Values, carried: Values) -> Values:
            place = bounded(counter[0], 0, count - 1)
            outputs = inline(self.head, [index(first + place), *carried[: len(early)], *fixed])
            pairs = zip(carried[len(early) :], outputs[len(early) :], strict=True)
            return [*outputs[: len(early)], *(set_row(stack, place, x) for stack, x in pairs)]

        def tail(counter: Values, carried: Values) -> Values:
            place = bounded(counter[0], 0, count - 1)
            kept = (row(stack, place) for stack in results[len(early) :])
            return inline(self.tail, [index(first + place), *carried, *fixed, *kept])

        stacks = [zeros(ArrayType((count, *var.type.shape), var.type.dtype)) for var in self.kept]
        results = loop([index(count)], [*early, *stacks], head)
        finals = iter(loop([index(count)], late, tail)), iter(results)
        return [next(finals[own]) for own in self._free]
