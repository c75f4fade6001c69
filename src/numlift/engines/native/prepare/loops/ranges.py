"""Range analysis of integer scalars, which proves that an index check in a loop cannot fail.

It knows the bounds of sizes, the conditions around the check, and which carried integers only rise
or only fall.
"""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TypeAlias

import numpy as np

from numlift._records import NamedTuple
from numlift.engines.native.plan.nodes import ANY, size_range
from numlift.ir import Atom, Equation, Literal, Program, Size, Symbol
from numlift.ir.sizes import proves_at_least
from numlift.ops import primitives as p
from numlift.ops.dimensions import SIZE_ARITHMETIC
from numlift.ops.primitives.control import INDEX
from numlift.passes.structure import CONTROL, branches, function_of, loop_parts

Conditions: TypeAlias = tuple[tuple[Atom, bool], ...]

# No loop runs long enough for such steps to take a carried integer from near zero to far from it.
_LONGEST_STEP, _NEAR, _FAR = 16, 1 << 57, 1 << 61
_DEPTH = 8
ORDERINGS = {
    np.greater_equal: (1, 0),
    np.greater: (1, 1),
    np.less_equal: (-1, 0),
    np.less: (-1, 1),
}
"""For a comparison of ``a`` with ``b``, the ``sign`` and ``gap`` of ``sign * (a - b) >= gap``."""


class _Inequality(NamedTuple):
    """``high - low >= gap``."""

    high: Atom
    low: Atom
    gap: int


class IntegerRanges:
    """What is known of a program's integers, which is nothing if it runs one body in two places."""

    def __init__(self, program: Program) -> None:
        self.makers: dict[Atom, Equation] = {}
        self._sources: dict[Atom, Atom] = {}
        self._loops: dict[Atom, Equation] = {}
        self._conditions: dict[Equation, Conditions] = {}
        self._values: dict[Atom, Size] = {}
        self._facts = functools.cache(self._facts_under)
        self._entered: Counter[Program] = Counter()
        self._enter(program, ())
        self._is_tree = max(self._entered.values()) == 1

    def _enter(self, program: Program, conditions: Conditions) -> None:
        self._entered[program] += 1
        for equation in program.equations:
            self.makers.update(dict.fromkeys(equation.results, equation))
            self._conditions[equation] = conditions
            if equation.primitive is p.cond:
                for name, is_true in (("if_true", True), ("if_false", False)):
                    side = equation.params[name]
                    self._sources.update(zip(side.inputs, equation.operands[1:], strict=True))
                    self._enter(side, (*conditions, (equation.operands[0], is_true)))
            elif equation.primitive in CONTROL:
                body = equation.params["body"]
                pairs = list(zip(body.inputs, equation.operands, strict=True))
                counter, carried, fixed = loop_parts(equation, pairs)
                self._sources.update(fixed)
                self._loops.update((var, equation) for var, _ in carried)
                self._enter(body, conditions if counter else (*conditions, (body.inputs[0], True)))
            else:
                for nested in equation.programs:
                    self._enter(nested, ())

    def is_inside(self, index: Atom, extent: Size, user: Equation) -> bool:
        """Whether ``0 <= index < extent`` wherever an equation runs."""
        if not self._is_tree:
            return False
        value, facts = self._value(index), self._facts(self._conditions[user])
        return _follows(value, facts) and _follows(extent - 1 - value, facts)

    def _source(self, atom: Atom) -> Atom:
        while atom in self._sources:
            atom = self._sources[atom]
        return atom

    def _value(self, atom: Atom, depth: int = _DEPTH) -> Size:
        """A polynomial that equals it exactly. Arithmetic that could wrap is a new symbol."""
        if isinstance(atom := self._source(atom), Literal):
            return int(atom.value)
        if atom not in self._values:
            found = self._followed(atom, depth - 1) if depth else None
            is_exact = found is not None and size_range(found) != ANY
            self._values[atom] = found if found is not None and is_exact else Symbol("n", *ANY).size
        return self._values[atom]

    def _followed(self, atom: Atom, depth: int) -> Size | None:
        if atom in self._loops:
            return self._carried(atom, self._loops[atom], depth)
        maker = self.makers.get(atom)
        if maker is not None and maker.primitive in SIZE_ARITHMETIC:
            terms = (self._value(x, depth) for x in maker.operands)
            return SIZE_ARITHMETIC[maker.primitive](*terms)
        return maker.params["size"] if maker and maker.primitive is p.size_value else None

    def _carried(self, var: Atom, loop: Equation, depth: int) -> Size | None:
        body = loop.params["body"]
        final = body.outputs[loop_parts(loop, body.inputs)[1].index(var)]
        initial = self._value(loop.operands[body.inputs.index(var)], depth)
        steps = list(self._steps(final, var, _DEPTH))
        if max(map(abs, size_range(initial))) > _NEAR or max(map(abs, steps)) > _LONGEST_STEP:
            return None
        bounds = initial if min(steps) >= 0 else -_FAR, initial if max(steps) <= 0 else _FAR
        return Symbol("n", *bounds).size

    def _steps(self, atom: Atom, start: Atom, depth: int) -> Iterator[int]:
        """How far ``atom`` can lie from ``start``. Where that is unknown, it is far."""
        maker = self.makers.get(atom) if depth else None
        function = function_of(maker)
        if atom is start:
            yield 0
        elif maker and maker.primitive is p.select:
            for arm in maker.operands[1:]:
                yield from self._steps(arm, start, depth - 1)
        elif maker and function in (np.add, np.subtract) and isinstance(maker.operands[1], Literal):
            step = int(maker.operands[1].value) * (1 if function is np.add else -1)
            yield from (x + step for x in self._steps(maker.operands[0], start, depth - 1))
        else:
            yield from (-_FAR, _FAR)

    def _facts_under(self, conditions: Conditions) -> list[Size]:
        """Polynomials that are not negative under these conditions."""
        found = (x for flag, is_true in conditions for x in self._implied(flag, is_true, _DEPTH))
        return list(map(self._slack, found))

    def _slack(self, inequality: _Inequality) -> Size:
        return self._value(inequality.high) - self._value(inequality.low) - inequality.gap

    def _implied(self, flag: Atom, is_true: bool, depth: int) -> Iterator[_Inequality]:
        loop, maker = self._loops.get(flag := self._source(flag)), self.makers.get(flag)
        if is_true and loop and loop.params["body"].inputs[0] is flag:
            yield from self._invariants(loop, depth - 1) if depth > 0 else ()
        if maker is None or depth <= 0:
            return
        function, operands = function_of(maker), maker.operands
        if function in ORDERINGS and _are_integers(operands):
            sign, gap = ORDERINGS[function]
            high, low = map(self._source, operands[:: sign if is_true else -sign])
            yield _Inequality(high, low, gap if is_true else 1 - gap)
        elif function is (np.not_equal if is_true else np.equal) and _are_integers(operands):
            for high, low in itertools.permutations(map(self._source, operands)):
                if proves_at_least(self._value(high), self._value(low)):
                    yield _Inequality(high, low, 1)
        elif function is (np.bitwise_and if is_true else np.bitwise_or):
            for part in operands:
                yield from self._implied(part, is_true, depth - 1)
        elif maker.primitive in (p.cond, p.select):  # Python's `and` and `or`.
            arms = [
                side.outputs[maker.results.index(flag)]
                for side in maker.programs and branches(maker)
            ]
            taken, other = (arms or operands[1:])[:: 1 if is_true else -1]
            if isinstance(other, Literal) and other.value != is_true:
                yield from self._implied(operands[0], is_true, depth - 1)
                yield from self._implied(taken, is_true, depth - 1)

    def _invariants(self, loop: Equation, depth: int) -> Iterator[_Inequality]:
        """What a ``while`` loop tests of its carried values, if that holds of their first, too."""
        body = loop.params["body"]
        own = {*body.inputs, *(var for each in body.walk() for var in each.results)}
        own.update(var for each in body.walk() for side in each.programs for var in side.inputs)

        def is_fixed(atom: Atom) -> bool:
            maker = self.makers.get(atom)
            is_size = maker and maker.primitive is p.size_value
            return atom not in own or bool(maker and is_size and maker.free_symbols <= outer)

        outer, at_first = loop.free_symbols, dict(zip(body.outputs, loop.operands, strict=False))
        at_next = dict(zip(body.outputs, body.inputs, strict=False))
        facts = self._facts((*self._conditions[loop], (loop.operands[0], True)))
        for *sides, gap in self._implied(body.outputs[0], True, depth):
            if all(x in at_next or is_fixed(x) for x in sides):
                first, later = ([ours.get(x, x) for x in sides] for ours in (at_first, at_next))
                if _follows(self._slack(_Inequality(first[0], first[1], gap)), facts):
                    yield _Inequality(later[0], later[1], gap)


def most_iterations(loop: Equation) -> int:
    """A bound on those of a ``while`` loop that steps through the values of a size, or else 0."""
    body = loop.params["body"]
    makers = {var: equation for equation in body.equations for var in equation.results}
    for var, final in zip(body.inputs, body.outputs, strict=False):
        if function_of(step := makers.get(final)) not in (np.add, np.subtract):
            continue
        assert step is not None
        if (
            step.operands[0] is var
            and isinstance(by := step.operands[1], Literal)
            and by.value.all()
        ):
            for size in (x.defines.size for x in body.equations if x.defines and var in x.operands):
                low, high = size_range(size)
                return high - low + 1
    return 0


def _are_integers(atoms: Iterable[Atom]) -> bool:
    return all(atom.type == INDEX for atom in atoms)


def _follows(size: Size, facts: list[Size]) -> bool:
    """Whether a size is not negative."""
    return any(proves_at_least(size, fact) for fact in (0, *facts))
