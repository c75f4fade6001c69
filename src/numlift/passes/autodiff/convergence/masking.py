"""Finds the tests of a tolerance that stop a loop's updates without ending the loop.

In ``for _ in range(50): x = np.where(abs(f(x)) < tol, x, step(x))`` the mask acts as a ``break``.
To recognise that in any spelling, the body is partially evaluated as if every tolerance were met.
A test is such a *mask test* if it then leaves the state unchanged, and so stays met. A test that
protects a division or picks a special case is none.
"""

from __future__ import annotations

import functools
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from numlift.ir import Atom, Dim, Equation, Program, Var
from numlift.ops import primitives as p
from numlift.ops.comparisons import COMPARISONS
from numlift.ops.primitives.memory import WRITES
from numlift.ops.primitives.shorthand import Values, index, stage
from numlift.ops.primitives.shorthand import loop as emit_loop
from numlift.passes.autodiff.convergence.exits import Exit, Exits, ToleranceReader, monotone_in
from numlift.passes.autodiff.dataflow import (
    REARRANGING,
    Dataflow,
    ancestors,
    constant,
    walk_into,
)
from numlift.passes.autodiff.tangents import is_inexact
from numlift.passes.structure import emit_outputs, function_of, loop_parts

_AND, _OR = (np.bitwise_and, np.logical_and), (np.bitwise_or, np.logical_or)
_FOLDED: dict[np.ufunc, np.ufunc] = {
    **{function: function for function in (*COMPARISONS, np.negative, np.subtract)},
    **dict.fromkeys(_AND, np.logical_and),
    **dict.fromkeys(_OR, np.logical_or),
    **dict.fromkeys((np.invert, np.logical_not), np.logical_not),
}
_NEUTRAL: dict[np.ufunc, int] = {np.add: 0, np.subtract: 0, np.multiply: 1, np.divide: 1}
_RESCALING = (np.absolute, np.sqrt, np.square, np.power, np.multiply, np.maximum)


def with_mask_tests(loop: Equation, exits: Exits, flow: Dataflow, needed: Container[Atom]) -> Exits:
    """``exits`` and the loop's mask tests, if those bring all its ``needed`` results to rest."""
    body = loop.params["body"]
    counter, carried, _ = loop_parts(loop, body.inputs)
    wanted = [x for x, result in zip(carried, loop.results, strict=True) if result in needed]
    tests = {test.comparison: test for test in _candidates(loop, exits, flow, wanted)}
    if not tests:
        return exits
    tests |= {test.comparison: test for test in _exact_forms(body, list(tests.values()), flow)}
    masks = dict(_carried_masks(loop, tests, flow))
    evaluation = _PartialEvaluation(flow, tests, exits.comparisons, masks)
    evaluation.run(body)
    after = {x: evaluation[flow.next_value(x)] for x in carried if is_inexact(x.type)}
    frozen = [x for x, fact in after.items() if fact.value is x and fact.causes]
    inside = flow.within(loop, flow.numeric_parents)

    def behind(atoms: Iterable[Atom]) -> set[Atom]:
        return ancestors(atoms, lambda var: () if var in frozen else inside(var))

    def but_step_lengths(var: Var) -> Iterable[Atom]:
        """A factor that shrinks with the iterations does not move a residual's zero."""
        made = flow.made.get(var)
        if made is None or function_of(made) not in (np.multiply, np.divide):
            return () if var in frozen else inside(var)
        steered = [x for x in made.operands if not behind([x]).isdisjoint(frozen)]
        return [x for x in made.operands if not steered or x in steered or x in flow.varying]

    moving = {*counter, *(x for x in carried if x not in frozen and x in behind(inside(x)))}
    causes = {cause for x in frozen for cause in after[x].causes}
    found = [test for comparison, test in tests.items() if comparison in causes]
    tested = ancestors((x for test in found for x in test.comparison.operands), but_step_lengths)
    varying = (x for x in wanted if x in flow.varying)
    if tested.isdisjoint(frozen) or not moving.isdisjoint(tested | behind(varying)):
        return exits
    new = [
        replace(test, is_mask=True) for test in found if test.comparison not in exits.comparisons
    ]
    slots = {carried.index(x): not fact.value for x, fact in masks.items() if fact.causes & causes}
    return replace(
        exits,
        tests=[*exits.tests, *new],
        masks=exits.masks | slots,
        comparisons=exits.comparisons | causes,
        frozen=list(map(carried.index, frozen)),
    )


def as_while_loops(program: Program, loops: Container[Equation]) -> Program:
    """An equal program, in which these ``for`` loops are ``while`` loops that carry their index."""

    def emit(equation: Equation, operands: Values) -> Values | None:
        if equation not in loops:
            return None
        (count,), initial, fixed = loop_parts(equation, operands)

        def step(_: Values, carried: Values) -> Values:
            outputs = emit_outputs(equation.params["body"], [*carried[1:], *fixed], emit)
            following = carried[1] + 1
            return [following < count, following, *outputs]

        return emit_loop([], [count > 0, index(0), *initial], step)[2:]

    return stage(lambda inputs: emit_outputs(program, inputs, emit), program.input_types)[0]


def _candidates(loop: Equation, exits: Exits, flow: Dataflow, wanted: list[Var]) -> Iterator[Exit]:
    """The comparisons of a residual with a small bound, but for those that only end the loop.

    A bound on a ``wanted`` result itself is a floor of the model.
    """
    reader = ToleranceReader.of(loop, flow)
    results = {x for var in wanted for x in flow.outcomes(flow.next_value(var))}
    equations = list(walk_into(loop.params["body"], [p.cond, p.for_loop]))
    for equation in equations:
        if function_of(equation) not in COMPARISONS or not is_inexact(equation.operands[0].type):
            continue
        if equation in exits.comparisons and not equation.results[0].type.shape:
            continue
        for test in filter(None, (reader.tolerance(equation, side) for side in (True, False))):
            if test.bound is None or not results.isdisjoint(test.residuals):
                continue
            is_bounded = reader.is_norm(equation.operands[1 - test.bound]) or not test.is_unknown
            if is_bounded and not protects_division(test, equations, flow):
                yield test
                break


def _exact_forms(body: Program, tests: list[Exit], flow: Dataflow) -> Iterator[Exit]:
    """The tests ``a == b`` beside those of ``abs(a - b)``, which ``isclose`` makes."""
    differences = [set(flow.made[x].operands) for test in tests for x in test.residuals]
    for equation in walk_into(body, [p.cond, p.for_loop]):
        if function_of(equation) is np.equal and set(equation.operands) in differences:
            yield Exit(equation, stops_on=True)


def protects_division(test: Exit, equations: Iterable[Equation], flow: Dataflow) -> bool:
    """Whether one of a loop's ``equations`` divides by the size that the test bounds.

    Conjugate gradients does too, but by a carried residual that starts as a difference.
    """

    def unscaled(var: Var) -> list[Atom]:
        made = flow.made.get(var)
        if made is not None and (function_of(made) in _RESCALING or made.primitive in REARRANGING):
            return list(made.operands)
        return [flow.resolve(var), *flow.alternatives(var)]

    size = test.comparison.operands[0 if test.bound else 1]
    divisors = [eq.operands[1] for eq in equations if function_of(eq) is np.divide]
    own, others = (ancestors(atoms, unscaled) for atoms in ([size], divisors))
    if not any(flow.are_equal(a, b) for a in own for b in others):
        return False
    carried = (x for x in flow.carried if flow.outcomes(flow.next_value(x)) & set(test.residuals))
    return not any(flow.is_difference(flow.first_value(x)) for x in carried)


class _Fact(NamedTuple):
    """The number that fills a variable, or an atom that it equals, if the ``causes`` are met."""

    value: float | Atom
    causes: frozenset[Equation] = frozenset()

    def given(self, *others: _Fact) -> _Fact:
        return _Fact(self.value, self.causes.union(*(other.causes for other in others)))

    @property
    def is_number(self) -> bool:
        return isinstance(self.value, float)


def _carried_masks(
    loop: Equation, tests: dict[Equation, Exit], flow: Dataflow
) -> Iterator[tuple[Var, _Fact]]:
    """The carried booleans that the ``tests`` set, such as ``done``, with their final values."""
    body = loop.params["body"]
    carried = loop_parts(loop, body.inputs)[1]
    inside = set[Atom](carried).union(*(equation.results for equation in body.walk()))
    for var in (x for x in carried if x.type.dtype == bool):
        rises = monotone_in(var, True, inside, flow)
        own = [test for test in tests.values() if test.comparison.results[0] in rises]
        finals = {rises[test.comparison.results[0]] == test.stops_on for test in own}
        if len(finals) == 1:
            yield var, _Fact(float(finals.pop()), frozenset(test.comparison for test in own))


class _PartialEvaluation:
    """Constant and copy propagation through a loop's body, given that the ``tests`` are met.

    A comparison among the ``exits`` stops being a cause where it is reduced to end the loop.
    """

    def __init__(
        self,
        flow: Dataflow,
        tests: dict[Equation, Exit],
        exits: set[Equation],
        masks: dict[Var, _Fact],
    ) -> None:
        self._flow, self._tests, self._exits = flow, tests, exits
        self._facts: dict[object, _Fact] = dict(masks.items())  # By variable or size symbol.

    def __getitem__(self, atom: Atom) -> _Fact:
        atom = self._flow.resolve(atom)
        number = constant(atom)
        return self._facts.get(atom, _Fact(atom if number is None else number))

    def run(self, program: Program) -> None:
        for equation in program.equations:
            if equation.primitive is p.for_loop:
                self._inner_loop(equation)
            elif equation.primitive is p.cond:
                for branch in equation.programs:
                    self.run(branch)
                self._facts.update((var, self._chosen(equation, var)) for var in equation.results)
            elif equation.defines is not None:
                self._facts[equation.defines] = self[equation.operands[0]]
            elif len(equation.results) == 1:
                result = equation.results[0]
                self._facts[result] = self._evaluate(equation) or _Fact(result)

    def _inner_loop(self, loop: Equation) -> None:
        """Assume that no carried value changes, and then drop those that do."""
        carried = loop_parts(loop, loop.params["body"].inputs)[1]
        kept = {var: self[self._flow.first_value(var)] for var in carried}
        while True:
            self._facts.update((var, kept.get(var, _Fact(var))) for var in carried)
            self.run(loop.params["body"])
            after = {var: self[self._flow.next_value(var)] for var in kept}
            if all(after[var].value == kept[var].value for var in kept):
                break
            kept = {var: fact for var, fact in kept.items() if after[var].value == fact.value}
        for var, result in zip(carried, loop.results, strict=True):
            self._facts[result] = after.get(var, _Fact(result))

    def _chosen(self, choice: Equation, result: Var) -> _Fact:
        condition = self[choice.operands[0]]
        first, second = map(self.__getitem__, self._flow.alternatives(result))
        if condition.is_number:
            return (first if condition.value else second).given(condition)
        return first.given(second) if first.value == second.value else _Fact(result)

    def _evaluate(self, equation: Equation) -> _Fact | None:
        primitive, facts = equation.primitive, [self[atom] for atom in equation.operands]
        if equation in self._tests:
            return _Fact(float(self._tests[equation].stops_on), frozenset([equation]))
        if primitive is p.select:
            return self._chosen(equation, equation.results[0])
        if primitive in (p.update_window, p.scatter):
            return self._written(equation, facts)
        if primitive in WRITES:
            return facts[0]
        if primitive is p.size_value:
            return self._zero(equation.params["size"])
        if (function := function_of(equation)) is not None:
            return _fold(function, facts)
        if not facts or not facts[0].is_number:
            return None
        if primitive is p.reduce and equation.params["combine"] is np.add:
            return facts[0] if facts[0].value == 0 else None
        if primitive is p.reduce:
            return _Fact(facts[0].value, facts[0].causes - self._exits)
        return facts[0] if primitive in (*REARRANGING, p.window, p.gather) else None

    def _zero(self, size: object) -> _Fact | None:
        """That a run-time size is zero, if it is."""
        fact = self._facts.get(size.symbol) if isinstance(size, Dim) else None
        return fact if fact and fact.value == 0 else None

    def _written(self, write: Equation, facts: list[_Fact]) -> _Fact | None:
        """The array itself, if the write stores no element or those that are already there."""
        array, update = facts[:2]
        for empty in filter(None, map(self._zero, write.operands[1].type.shape)):
            return array.given(empty)
        if write.params["combine"] is np.add:
            return array.given(update) if update.value == 0 else None
        read = None
        while isinstance(update.value, Var) and (read := self._flow.made.get(update.value)):
            if read.primitive is not p.reshape:
                break
            update = self[read.operands[0]].given(update)
        if read is None or read.primitive not in (p.window, p.gather):
            return None
        places = zip(read.operands[1:], write.operands[2:], strict=False)
        is_same = self[read.operands[0]].value is array.value and all(
            self._flow.are_equal(a, b) for a, b in places
        )
        return array.given(update) if is_same else None


def _fold(function: np.ufunc, facts: list[_Fact]) -> _Fact | None:
    """What a ufunc gives, if its constant operands tell and all numbers are finite."""
    zeros, ones = ([fact for fact in facts if fact.value == number] for number in (0, 1))
    absorbing = zeros if function in (np.multiply, *_AND) else ones if function in _OR else []
    if absorbing:
        return functools.reduce(_Fact.given, absorbing)
    if function in (np.isfinite, np.isinf, np.isnan):
        return _Fact(float(function is np.isfinite))
    if function in (np.maximum, np.minimum):  # Clipping what was clipped before.
        return next((fact for fact in facts if fact.causes and not fact.is_number), None)
    if function is np.divide and facts[0].value == 0:
        return facts[0]
    if function in _FOLDED and all(fact.is_number for fact in facts):
        return _Fact(float(_FOLDED[function](*(fact.value for fact in facts)))).given(*facts)
    if function in _NEUTRAL and facts[1].value == _NEUTRAL[function]:
        return facts[0].given(facts[1])
    if function in (np.add, np.multiply) and facts[0].value == _NEUTRAL[function]:
        return facts[1].given(facts[0])
    return None
