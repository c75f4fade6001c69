"""Finds the comparisons that end a ``while`` loop, and classifies them.

A *tolerance* bounds a *residual*, which tends to zero, by a small number. The others that matter
are caps on the number of iterations. The analysis follows the loop's flag back through boolean and
integer operations in which it is monotone.
"""

from __future__ import annotations

from collections.abc import Container, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from numlift.ir import Atom, Equation, Literal, Var
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.comparisons import ABOVE, BELOW, COMPARISONS, EQUALITIES
from numlift.ops.primitives.matrices import anywhere
from numlift.ops.primitives.shorthand import Values
from numlift.passes.autodiff.dataflow import (
    REARRANGING,
    Dataflow,
    Edges,
    ancestors,
    constant,
)
from numlift.passes.autodiff.scalars import held
from numlift.passes.autodiff.tangents import is_inexact
from numlift.passes.structure import function_of, loop_parts

LOOSEST = 1e-2
"""A larger bound is a threshold of the model, at which the loop is meant to stop."""
LOOSEST_WHEN_WARM = 0.1
"""The same for a loop that has made at most one iteration."""

_NEGATIONS = (np.invert, np.logical_not)
_MONOTONE = (np.bitwise_and, np.bitwise_or, np.logical_and, np.logical_or, np.maximum, np.minimum)
_SCALING = (np.absolute, np.sqrt, np.square, np.divide, np.power)
_BASES: dict[object, float] = {np.log: np.e, np.log2: 2.0, np.log10: 10.0}
_TIGHT = 1e-6  # A tolerance that is folded into another number is at most this.
# How far back to read a tolerance's formula, and how many terms of a norm's.
_DEEPEST, _MOST_TERMS = 6, 150
_GATHERING = (*REARRANGING, p.reduce, p.window, p.gather)


@dataclass(frozen=True)
class Exit:
    """A comparison that helps to end its loop when its result is ``stops_on``.

    In a test of a tolerance, the ``residuals`` are the equations whose results tend to zero. If
    there is none, that is the difference of the comparison's operands. ``bound`` is the position
    of the operand that is the tolerance. If it ``is_unknown``, only a run shows how large that is,
    and after at most one iteration it may be up to ``warm_bound``. A test that ``measures_state``
    bounds a carried value itself. One that ``is_mask`` stops the updates, but not the loop.
    One that ``is_loose`` has a constant bound above ``LOOSEST``.
    """

    comparison: Equation
    stops_on: bool
    is_tolerance: bool = False
    residuals: tuple[Var, ...] = ()
    bound: int | None = None
    is_unknown: bool = False
    warm_bound: float = LOOSEST
    measures_state: bool = False
    is_mask: bool = False
    is_loose: bool = False


@dataclass
class Exits:
    """``tests`` are the loop's tolerances and, if it has any, its caps and tests of equality.

    ``masks`` has the carried booleans that lead to the loop's flag, by slot, each with the value
    that keeps the loop going. ``comparisons`` holds all that lead there. ``frozen`` has the slots
    that stop changing, element by element, once the tolerances are met.
    """

    tests: list[Exit] = field(default_factory=list)
    masks: dict[int, bool] = field(default_factory=dict)
    comparisons: set[Equation] = field(default_factory=set)
    frozen: list[int] = field(default_factory=list)


class _Polarity(NamedTuple):
    """Whether the loop goes on for high values of a boolean or an integer, or for low ones.

    It also goes on for the ``harmless`` values, such as the jump code of ``continue``.
    """

    is_high: bool
    harmless: frozenset[float] = frozenset()

    def judge(self, atom: Atom) -> bool | None:
        """Whether a constant keeps the loop going."""
        value = constant(atom)
        return None if value is None else value in self.harmless or bool(value) == self.is_high


def exits_of(loop: Equation, flow: Dataflow) -> Exits:
    """How a loop ends. A ``for`` loop has no exits."""
    if loop.primitive is not p.while_loop:
        return Exits()
    body = loop.params["body"]
    state = set(body.inputs[: len(body.outputs)])
    inside = state.union(*(equation.results for equation in body.walk()))
    polarities = monotone_in(body.outputs[0], True, inside, flow)
    exits, reader = Exits(), ToleranceReader.of(loop, flow)
    others = []
    for atom, goes_on in polarities.items():
        made = flow.made.get(atom)
        if atom in flow.carried and atom.type.dtype == bool:
            exits.masks[flow.carried[atom][1]] = goes_on
        elif made is not None and function_of(made) in COMPARISONS:
            exits.comparisons.add(made)
            if not is_inexact(made.operands[0].type):
                others += [Exit(made, not goes_on)] if reader.counts(made) else []
            elif (test := reader.tolerance(made, not goes_on, LOOSEST_WHEN_WARM)) is not None:
                exits.tests.append(test)
            elif _stops_on_equality(made, not goes_on):
                others.append(Exit(made, not goes_on, is_tolerance=True))
    exits.tests += others if exits.tests else []
    return exits


def tests_behind(
    flag: Atom, stops_on: bool, equations: Iterable[Equation], flow: Dataflow
) -> list[Exit]:
    """The tolerances among straight-line ``equations`` that are met if a flag is ``stops_on``."""
    inside = set[Atom]().union(*(equation.results for equation in equations))
    reader, tests = UnrolledReader(set(), flow.numeric_parents, flow), []
    for atom, goes_on in monotone_in(flag, not stops_on, inside, flow).items():
        made = flow.made[atom]
        if function_of(made) in COMPARISONS and is_inexact(made.operands[0].type):
            tests.append(reader.tolerance(made, not goes_on))
    return [test for test in tests if test is not None]


def passes(test: Exit, operands: Values, result: Value, is_warm: Value | None = None) -> Value:
    """Whether any element of a comparison's result would stop the loop, and on a tolerance."""
    stops = result if test.stops_on else ~result
    if test.is_unknown and test.bound is not None:
        stops = stops & is_tight(test, held(operands[test.bound]), is_warm)
    return anywhere(stops)


def is_tight(test: Exit, bound: Value, is_warm: Value | None) -> Value:
    """Whether a bound that only a run shows is a tolerance, and no threshold of the model."""
    if is_warm is None or test.warm_bound == LOOSEST:
        return bound <= LOOSEST
    return (bound <= LOOSEST) | is_warm & (bound <= test.warm_bound)


def _stops_on_equality(comparison: Equation, stops_on: bool) -> bool:
    a, b = comparison.operands
    return a is not b and function_of(comparison) is (np.equal if stops_on else np.not_equal)


def monotone_in(
    flag: Atom, goes_on: bool, inside: Container[Atom], flow: Dataflow
) -> dict[Atom, bool]:
    """For each boolean or integer that a loop's flag is monotone in, whether high values go on."""
    seen: dict[Atom, set[bool]] = {}
    pending: list[tuple[Atom, _Polarity]] = [(flag, _Polarity(goes_on))]
    while pending:
        atom, polarity = pending.pop()
        atom = flow.resolve(atom)
        if atom not in inside or is_inexact(atom.type) or polarity.is_high in seen.get(atom, ()):
            continue
        seen.setdefault(atom, set()).add(polarity.is_high)
        if atom in flow.carried:
            pending.append((flow.next_value(atom), polarity))
        else:
            pending += _passed_back(atom, polarity, flow)
    return {atom: next(iter(both)) for atom, both in seen.items() if len(both) == 1}


def _passed_back(atom: Atom, polarity: _Polarity, flow: Dataflow) -> list[tuple[Atom, _Polarity]]:
    """The polarities of the operands of an atom's equation, given its own."""
    made = flow.made[atom]
    function, operands = function_of(made), made.operands
    same, opposite = _Polarity(polarity.is_high), _Polarity(not polarity.is_high)
    if sides := flow.alternatives(atom):
        test = flow.made.get(flow.resolve(operands[0]))
        if test and function_of(test) is np.equal and test.operands[0] is sides[1]:
            # One code is replaced by another, as `continue` is at the end of an iteration.
            code = constant(flow.original(test.operands[1]))
            if code is not None and polarity.judge(flow.original(sides[0])):
                return [(sides[1], _Polarity(polarity.is_high, polarity.harmless | {code}))]
        first, second = (
            {False: -1, None: 0, True: 1}[polarity.judge(flow.original(x))] for x in sides
        )
        chosen = [(operands[0], _Polarity(first > second))] if first != second else []
        return [*chosen, *((side, polarity) for side in sides)]
    if function in _NEGATIONS:
        return [(operands[0], opposite)]
    if function in _MONOTONE or made.primitive in (p.update_window, p.scatter):
        return [(operand, polarity) for operand in operands[:2]]
    if function in EQUALITIES:
        is_low = (function is np.equal) == (constant(flow.original(operands[1])) == 0)
        return [(operands[0], opposite if is_low else same)]
    if function in COMPARISONS:
        rising, falling = operands if function in ABOVE else operands[::-1]
        return [(rising, same), (falling, opposite)]
    if made.primitive is p.size_value:
        return [(parent, polarity) for parent in flow.parents(made.results[0])]
    return [(operands[0], polarity)] if made.primitive in _GATHERING else []


class ToleranceReader:
    """Classifies the comparisons in a loop that carries ``state``, and has those ``edges``."""

    def __init__(self, state: set[Atom], edges: Edges, flow: Dataflow) -> None:
        self.state, self.edges, self.flow = state, edges, flow

    @classmethod
    def of(cls, loop: Equation, flow: Dataflow) -> ToleranceReader:
        carried = loop_parts(loop, loop.params["body"].inputs)[1]
        return cls(set(carried), flow.within(loop, flow.numeric_parents), flow)

    def _behind(self, *atoms: Atom) -> set[Atom]:
        return ancestors(atoms, self.edges)

    def changes(self, atom: Atom) -> bool:
        """Whether it is computed from what the loop carries."""
        return not self.state.isdisjoint(self._behind(atom))

    def counts(self, comparison: Equation) -> bool:
        """Whether it compares a count of the iterations."""
        behind = self._behind(*comparison.operands)
        functions = (function_of(self.flow.made.get(atom)) for atom in behind)
        is_stepped = any(function in (np.add, np.subtract) for function in functions)
        return is_stepped and not self.state.isdisjoint(behind)

    def tolerance(
        self, comparison: Equation, stops_on: bool, warm_bound: float = LOOSEST
    ) -> Exit | None:
        """The comparison as a test of a tolerance, if it is one.

        ``warm_bound`` applies to the norm of a residual that the body computes.
        """
        operands, function = comparison.operands, function_of(comparison)
        both_change = all(map(self.changes, operands))
        if function in EQUALITIES:
            is_rest = both_change and _stops_on_equality(comparison, stops_on)
            return Exit(comparison, stops_on, True) if is_rest else None
        bound = int((function in BELOW) == stops_on)
        size, limit = operands[1 - bound], operands[bound]
        if -LOOSEST <= (lower := constant(self.flow.original(size)) or 0) < 0:  # `-tol < error`.
            bound, size, limit = 1 - bound, limit, Literal(-lower)
        if (logarithm := self.flow.made.get(self.flow.resolve(size))) and self.state:
            base, power = _BASES.get(function_of(logarithm)), constant(self.flow.original(limit))
            if base is not None and power is not None and power < 0:  # `log10(error) < -8`.
                size, limit = logarithm.operands[0], Literal(base**power)
        residuals = self._residuals(size, set())
        roots = [self.flow.resolve(size)] if residuals is None else residuals
        measures_state = any(map(self._is_updated_in_place, roots))
        warm_bound = LOOSEST if residuals is None or measures_state else warm_bound
        is_small = self._is_small(limit, residuals is not None)
        if residuals is not None and 0 < (constant(self.flow.original(limit)) or 0) <= 1:
            is_small = is_small or self._is_in_tolerances(size)
        is_loose = is_small is False and bool(
            self._is_small(limit, residuals is not None, warm_bound)
        )
        if (is_small is not False or is_loose) and self.changes(size):
            found = tuple(dict.fromkeys(x for root in roots for x in self._computed(root)))
            test = Exit(comparison, stops_on, True, found, bound, not is_small, warm_bound)
            return replace(test, measures_state=measures_state, is_loose=is_loose)
        is_progress = both_change and (self._are_successive(*operands) or self._has_slack(operands))
        offsets = (abs((constant(self.flow.original(x)) or 0) - 1) for x in operands)
        is_ratio = any(0 < offset <= _TIGHT for offset in offsets)  # `new / old < 1 + 1e-9`.
        return Exit(comparison, stops_on, True) if is_progress or is_ratio else None

    def _is_in_tolerances(self, size: Atom) -> bool:
        """Whether a norm is in units of a tolerance, as ``abs(error) / tol`` is."""
        made = self.flow.made.get(self.flow.original(size))
        if made is None:
            return False
        function, parts = function_of(made), [x for x in made.operands if self.changes(x)]
        if function is np.divide and self._is_small(made.operands[1], True, _TIGHT):
            return True
        if function is np.multiply and any((constant(x) or 0) >= 1 / _TIGHT for x in made.operands):
            return True
        keeps_scale = function in (*_SCALING, np.multiply) or made.primitive in (p.reduce, p.dot)
        return keeps_scale and any(map(self._is_in_tolerances, parts[:1]))

    def _is_updated_in_place(self, atom: Atom) -> bool:
        """Whether it is a carried value, old or new, like ``x`` in ``x = x / 2``."""
        for var in self.state:
            outcomes = self.flow.outcomes(self.flow.next_value(var))
            if atom is var or atom in outcomes:
                updates = (x for x in outcomes if function_of(self.flow.made.get(x)))
                return var in ancestors(updates, self._in_one_iteration)
        return False

    def _in_one_iteration(self, var: Var) -> Iterable[Atom]:
        return () if var in self.state else self.edges(var)

    def _computed(self, atom: Atom) -> list[Var]:
        """The result in the body that ``atom`` is, in this iteration or an earlier one."""
        for _ in self.state:
            atom = self.flow.resolve(self.flow.next_value(atom)) if atom in self.state else atom
        is_made = isinstance(atom, Var) and atom in self.flow.made and self.changes(atom)
        return [atom] if is_made and isinstance(atom, Var) else []

    def _are_successive(self, a: Atom, b: Atom) -> bool:
        """As in ``while new < old``."""
        a, b = self.flow.resolve(a), self.flow.resolve(b)
        pairs = ((old, new) for old, new in ((a, b), (b, a)) if old in self.state)
        return any(new in self.flow.outcomes(self.flow.next_value(old)) for old, new in pairs)

    def _has_slack(self, operands: tuple[Atom, ...]) -> bool:
        """As in ``new < old + 1e-8``."""
        sums = (self.flow.made.get(self.flow.resolve(atom)) for atom in operands)
        terms = (
            x for y in sums if y and function_of(y) in (np.add, np.subtract) for x in y.operands
        )
        return any(not self.changes(x) and self._is_small(x, False) for x in terms)

    def _is_small(
        self, atom: Atom, allows_zero: bool, loosest: float = LOOSEST, depth: int = 0
    ) -> bool | None:
        """Whether it is a tolerance, or a multiple of one. None if that depends on an input."""
        atom = self.flow.original(atom)
        if isinstance(atom, Literal):
            values = atom.value
            return bool(np.all((values <= loosest) & (values >= 0 if allows_zero else values > 0)))
        made = self.flow.made.get(atom)
        function = function_of(made)
        if made is None or depth > _DEEPEST:
            return None if made is None and atom not in self.state else False
        if function is np.spacing:
            return True
        if function in _SCALING or made.primitive is p.window:
            return self._is_small(made.operands[0], allows_zero, loosest, depth + 1)
        parts = self.flow.alternatives(atom)
        if function in (np.add, np.maximum) or parts:
            found = {self._is_small(x, True, loosest, depth + 1) for x in parts or made.operands}
            return False if False in found else True in found or None
        if function in (np.multiply, np.minimum):
            factors = [x for x in made.operands if allows_zero or not self.changes(x)]
            found = {self._is_small(x, allows_zero, loosest, depth + 1) for x in factors}
            is_relative = None in found and allows_zero and any(map(self.is_norm, made.operands))
            return True if True in found or is_relative else None if None in found else False
        return False if atom in self.flow.varying or self.changes(atom) else None

    def is_norm(self, atom: Atom) -> bool:
        return not isinstance(self.flow.original(atom), Literal) and bool(
            self._residuals(atom, set())
        )

    def _residuals(self, atom: Atom, seen: set[Atom]) -> list[Atom] | None:
        """If ``atom`` is a norm, the arrays that it measures."""
        atom = self.flow.resolve(atom)
        if isinstance(atom, Literal) or atom in seen:
            return []
        seen.add(atom)
        if atom in self.state:
            return self._residuals(self.flow.next_value(atom), seen)
        if (made := self.flow.made.get(atom)) is None or len(seen) > _MOST_TERMS:
            return None
        function, operands = function_of(made), made.operands
        is_square = len(operands) == 2 and self.flow.original(operands[0]) is self.flow.original(
            operands[1]
        )
        if function in (np.absolute, np.fabs, np.square, np.hypot) or (
            is_square and (function is np.multiply or made.primitive is p.dot)
        ):
            inner = [(self._residuals(x, seen), self.flow.resolve(x)) for x in operands]
            return [x for found, own in inner for x in found or [own]]
        if function in (np.sqrt, np.power, np.divide) or made.primitive in _GATHERING:
            return self._residuals(operands[0], seen)
        if function is np.multiply:
            parts = [x for x in operands if self.changes(x)]
        elif function in (np.add, np.maximum, np.fmax) or made.primitive is p.concatenate:
            parts = list(operands)
        else:
            parts = self.flow.alternatives(atom)
        norms = [self._residuals(part, seen) for part in parts]
        return None if not norms or None in norms else [x for norm in norms for x in norm or ()]


class UnrolledReader(ToleranceReader):
    """For straight-line code, where whatever has a tangent may be an iterate."""

    def changes(self, atom: Atom) -> bool:
        return atom in self.flow.varying


def is_fixed_point_iteration(
    loop: Equation, exits: Exits, flow: Dataflow, needed: Container[Atom]
) -> bool:
    """Whether the ``needed`` state feeds back into the tests, and none of it is a running total.

    That tells a solver, whose iterates have only their limit to offer, from a series or a scan.
    """
    carried = loop_parts(loop, loop.params["body"].inputs)[1]
    inside = flow.within(loop, flow.numeric_parents)

    def accumulates(var: Var, operations: tuple[np.ufunc, ...]) -> bool:
        """Whether only such operations, with terms that do not depend on it, change it."""

        def earlier(later: Var) -> list[Atom]:
            made = flow.made.get(later)
            if made is None or function_of(made) not in operations:
                return [flow.resolve(later), *flow.alternatives(later)]
            own = [x for x in made.operands if var in ancestors([x], inside)]
            return own if len(own) == 1 else []

        chain = ancestors([flow.next_value(var)], earlier)
        steps = (x for x in chain if function_of(flow.made.get(x)) in operations)
        return any(var in ancestors([x], earlier) for x in steps)

    pairs = zip(carried, loop.results, strict=True)
    state = [
        var for var, result in pairs if result in needed or (var in needed and var in flow.varying)
    ]
    tested = ancestors((x for test in exits.tests for x in test.comparison.operands), inside)
    feeds_back = not tested.isdisjoint(flow.varying.intersection(state))
    kinds = (np.add, np.subtract), (np.multiply,)
    return feeds_back and not any(accumulates(var, kind) for var in state for kind in kinds)
