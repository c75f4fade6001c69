"""The use-def graph of a program, followed through its loops and conditionals."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator
from typing import TypeAlias

import numpy as np

from numlift.ir import Atom, Equation, Literal, Program, Symbol, Var
from numlift.ops import primitives as p
from numlift.passes.autodiff.tangents import is_inexact
from numlift.passes.dependence import Marked
from numlift.passes.overrides import RuleKind, override
from numlift.passes.structure import LOOPS, function_of, loop_parts

Edges: TypeAlias = Callable[[Var], Iterable[Atom]]

REARRANGING = (p.broadcast, p.reshape, p.transpose, p.convert)
_FLAT = {
    p.stop_gradient,
    p.cancelling,
    *map(p.ufunc, (np.sign, np.floor, np.ceil, np.rint, np.trunc, np.floor_divide, np.heaviside)),
}


def constant(atom: Atom) -> float | None:
    """The real number that fills a literal, or None."""
    is_real = isinstance(atom, Literal) and atom.is_uniform and atom.type.dtype.kind in "biuf"
    return float(atom.value) if is_real and isinstance(atom, Literal) else None


def walk_into(program: Program, entered: Container[object]) -> Iterator[Equation]:
    """A program's equations, and those nested in equations whose primitive is ``entered``."""
    for equation in program.equations:
        yield equation
        for nested in equation.programs if equation.primitive in entered else ():
            yield from walk_into(nested, entered)


class Dataflow:
    """Where each variable of a program comes from, at any depth.

    ``varying`` holds the variables that have a tangent, and ``made`` the equation of each result.
    A program that ``is_fragment`` was cut out of another, so its inputs may have any origin.
    """

    def __init__(self, program: Program, varying: Marked, is_fragment: bool = False) -> None:
        self.varying, self.is_fragment = varying, is_fragment
        self.made: dict[Atom, Equation] = {}
        # For an input of a nested program that only passes an operand in, that operand.
        self._passed: dict[Atom, Atom] = {}
        # For a carried input of a loop's body, the loop and the slot.
        self.carried: dict[Atom, tuple[Equation, int]] = {}
        self._sizes: dict[Symbol, Atom] = {}
        for equation in program.walk():
            self.made.update(dict.fromkeys(equation.results, equation))
            if equation.defines is not None:
                self._sizes[equation.defines] = equation.operands[0]
            elif equation.primitive is p.cond:
                for branch in equation.programs:
                    self._passed.update(zip(branch.inputs, equation.operands[1:], strict=True))
            elif equation.primitive in LOOPS:
                _, carried, fixed = loop_parts(equation, equation.params["body"].inputs)
                self.carried.update((var, (equation, j)) for j, var in enumerate(carried))
                self._passed.update(
                    zip(fixed, loop_parts(equation, equation.operands)[2], strict=True)
                )

    def resolve(self, atom: Atom) -> Atom:
        """The outermost atom that is passed in as ``atom``."""
        while atom in self._passed:
            atom = self._passed[atom]
        return atom

    def original(self, atom: Atom) -> Atom:
        """Like ``resolve``, and past changes of shape and dtype too."""
        atom = self.resolve(atom)
        while (made := self.made.get(atom)) is not None and made.primitive in REARRANGING:
            atom = self.resolve(made.operands[0])
        return atom

    def are_equal(self, a: Atom, b: Atom, depth: int = 8) -> bool:
        """Whether two atoms are one expression, as far as ``depth`` operations show."""
        a, b = self.resolve(a), self.resolve(b)
        if isinstance(a, Literal) and isinstance(b, Literal):
            return a.type == b.type and np.array_equal(a.value, b.value)
        first, second = self.made.get(a), self.made.get(b)
        if a is b or not (first and second and depth) or len(first.results) > 1 or first.has_effect:
            return a is b
        pairs = zip(first.operands, second.operands, strict=False)
        is_alike = (first.primitive, first.params) == (second.primitive, second.params)
        return is_alike and all(self.are_equal(x, y, depth - 1) for x, y in pairs)

    def is_difference(self, atom: Atom) -> bool:
        """Whether it is a sum or a difference on every path, and so may cancel to zero."""
        atom = self.original(atom)
        if sides := self.alternatives(atom):
            return all(map(self.is_difference, sides))
        made = self.made.get(atom)
        return function_of(made) in (np.add, np.subtract) if made else self.is_fragment

    def first_value(self, carried: Atom) -> Atom:
        """The operand with which one of a loop's carried inputs starts."""
        loop, slot = self.carried[carried]
        return loop_parts(loop, loop.operands)[1][slot]

    def next_value(self, carried: Atom) -> Atom:
        """What a loop's body returns for one of its carried inputs."""
        loop, slot = self.carried[carried]
        output: Atom = loop.params["body"].outputs[slot]
        return output

    def alternatives(self, atom: Atom) -> list[Atom]:
        """The atoms among which a ``select`` or a conditional chooses ``atom``, if one does."""
        made = self.made.get(atom)
        if made is None or made.primitive not in (p.select, p.cond):
            return []
        if made.primitive is p.select:
            return list(made.operands[1:])
        return [branch.outputs[made.results.index(atom)] for branch in made.programs]

    def outcomes(self, atom: Atom) -> set[Atom]:
        """The variables that ``atom`` may be, through any number of choices."""
        return ancestors([atom], lambda var: [self.resolve(var), *self.alternatives(var)])

    def parents(self, var: Var) -> list[Atom]:
        """The atoms that ``var`` is computed from, conditions and loop counts included."""
        if var in self._passed:
            return [self._passed[var]]
        if var in self.carried:
            return [self.first_value(var), self.next_value(var)]
        if (made := self.made.get(var)) is None:
            return []
        if made.primitive is p.cond:
            return [made.operands[0], *self.alternatives(var)]
        if made.primitive in LOOPS:
            carried = loop_parts(made, made.params["body"].inputs)[1]
            control = made.operands[0] if made.primitive is p.for_loop else carried[0]
            return [control, carried[made.results.index(var)], *filter(self._counts_down, carried)]
        return [*made.operands, *(self.sizes_of(made) if made.primitive is p.size_value else ())]

    def sizes_of(self, equation: Equation) -> list[Atom]:
        """The integers that define the run-time sizes in an equation's types and parameters."""
        return [self._sizes[x] for x in equation.free_symbols if x in self._sizes]

    def _counts_down(self, carried: Var) -> bool:
        """Such an integer counts its loop's iterations."""
        is_decreased = function_of(self.made.get(self.next_value(carried))) is np.subtract
        return is_decreased and carried.type.dtype.kind == "i"

    def numeric_parents(self, var: Var) -> list[Atom]:
        """The parents other than booleans."""
        return [atom for atom in self.parents(var) if atom.type.dtype != bool]

    def smooth_parents(self, var: Var) -> list[Atom]:
        """The parents whose tangents reach that of ``var``."""
        made = self.made.get(var)
        if made is not None and made.primitive in _FLAT:
            return []
        parents = self.parents(var)[: 1 if function_of(made) is np.copysign else None]
        return [atom for atom in parents if is_inexact(atom.type)]

    def needed_by(self, outputs: Iterable[Atom], order: int) -> set[Atom]:
        """The numbers that derivatives of ``outputs`` up to ``order`` are taken through."""
        in_rules: list[Atom] = []  # What a custom rule reads is differentiated once less.

        def edges(var: Var) -> list[Atom]:
            made = self.made.get(var)
            if made is None or made.primitive is not override:
                is_held = made is not None and made.primitive in (p.stop_gradient, p.cancelling)
                return [] if is_held else self.numeric_parents(var)
            rule = made.params["rule"]
            own, arguments, closed_over, residuals = rule.split(made.operands)
            if rule.form is RuleKind.CHECKPOINT or self.varying.isdisjoint(arguments):
                return list(own)
            through_body = () if self.varying.isdisjoint(closed_over) else own
            in_rules.extend(residuals)
            return [*through_body, *arguments]

        found = ancestors(outputs, edges)
        return found | self.needed_by(in_rules, order - 1) if order > 1 and in_rules else found

    def within(self, loop: Equation, edges: Edges) -> Edges:
        """``edges``, kept inside a loop. They lead to earlier iterations, not to its operands."""
        inputs = set(loop.params["body"].inputs)

        def inside(var: Var) -> Iterable[Atom]:
            if var not in inputs:
                return edges(var)
            return [self.next_value(var)] if var in self.carried else []

        return inside


def ancestors(atoms: Iterable[Atom], edges: Edges) -> set[Atom]:
    """The variables among ``atoms``, and all that ``edges`` lead to from them."""
    found: set[Atom] = set()
    pending = list(atoms)
    while pending:
        atom = pending.pop()
        if isinstance(atom, Var) and atom not in found:
            found.add(atom)
            pending += edges(atom)
    return found
