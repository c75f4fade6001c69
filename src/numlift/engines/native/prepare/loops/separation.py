"""Dependence analysis for a loop over arrays: whether their rows can be computed separately.

Two kinds of interaction are allowed: a ``while`` loop that asks whether any row is still active,
and a derivative that sums over the rows.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from numlift.ir import Atom, Equation, Literal, Program, Var
from numlift.ops import primitives as p
from numlift.passes.alignment import subscripts
from numlift.passes.dependence import Marked, dependents
from numlift.passes.idling import active_mask, is_any
from numlift.passes.structure import CONTROL, loop_parts

_LINEAR = (p.reshape, p.transpose, p.broadcast, p.window, p.ufunc(np.negative))
_PRODUCTS = (p.ufunc(np.multiply), p.strong_multiply, p.dot)


class RowAxes:
    """The axes that run together with one axis of ``seed``, in a program of one loop."""

    def __init__(self, program: Program, seed: Var, axis: int) -> None:
        self.program, self.extent = program, seed.type.shape[axis]
        self.axes: dict[Atom | Equation, int] = {seed: axis}
        """For an equation, the rows' subscript."""
        self.partial_sums: Marked = set()
        """The sums over rows, of which a tile computes a partial sum."""
        self._equations = list(program.walk())
        self._spelled = {x: subscripts(x) for x in self._equations if x.primitive not in CONTROL}
        self.are_independent = self._follow_axis() and self._interact_harmlessly()

    def operand_axes(self, equation: Equation) -> list[int | None]:
        if equation.primitive in CONTROL:
            given = [self.axes.get(var) for var in equation.programs[0].inputs]
            return [None, *given] if equation.primitive is p.cond else given
        number = self.axes.get(equation)
        spelled = self._spelled[equation][0]
        return [x.index(number) if number is not None and number in x else None for x in spelled]

    def _follow_axis(self) -> bool:
        links = collections.defaultdict(list)
        for one, other in self._links():
            links[one].append(other)
            links[other].append(one)
        reached = list(self.axes.items())
        for place in reached:
            for thing, axis in links[place]:
                if thing not in self.axes:
                    reached.append((thing, axis))
                if axis is None or self.axes.setdefault(thing, axis) != axis:
                    return False
        return True

    def _links(self) -> Iterator[tuple[Any, Any]]:
        for equation in self._equations:
            if equation.primitive in CONTROL:
                pairs = (pair for pair in passed(equation) if isinstance(pair[0], Var))
                yield from (((a, k), (b, k)) for a, b in pairs for k in range(a.type.ndim))
                continue
            given, made = self._spelled[equation]
            atoms = (*equation.operands, *equation.results)
            for atom, numbers in zip(atoms, given + made, strict=True):
                if isinstance(atom, Var):
                    yield from (((atom, k), (equation, n)) for k, n in enumerate(numbers))

    def _interact_harmlessly(self) -> bool:
        flags = set(self._flags())
        sums = [
            equation
            for equation in self._spelled
            if equation in self.axes and equation not in flags
            if not all(var in self.axes for var in equation.results)
        ]
        if not all(map(_is_sum, sums)):
            return False
        self.partial_sums = dependents(self.program, (x.results[0] for x in sums), _spread)
        return all(map(self._keeps_partial_sums, self._equations))

    def _flags(self) -> Iterator[Equation]:
        """The tests for an active row, in loops where idle rows change nothing that matters."""
        makers: dict[Atom, Equation] = {var: x for x in self._equations for var in x.results}
        programs = (self.program, *(each for x in self._equations for each in x.programs))
        uses = collections.Counter(atom for each in programs for atom in each.outputs)
        uses.update(atom for x in self._equations for atom in x.operands)

        for loop in (x for x in self._equations if x.primitive is p.while_loop):
            matters = [var in self.axes or uses[var] > 0 for var in loop.results]
            if (place := active_mask(loop, matters)) is not None:
                yield makers[loop.params["body"].outputs[0]]
                flag, mask = loop.operands[0], loop.operands[place]
                if uses[flag] == 1 and (first := makers.get(flag)) and is_any(first):
                    yield from [first] if first.operands[0] is mask else []

    def _keeps_partial_sums(self, equation: Equation) -> bool:
        """Whether the tiles' partial sums of its results still add up to the whole."""
        primitive, operands = equation.primitive, equation.operands
        if primitive in CONTROL:
            # The outermost loop's initial values go to the first tile alone.
            initial = operands if equation is self._equations[0] else ()
            return operands[0] not in self.partial_sums and all(
                target not in self.partial_sums or self._is_partial_sum(source) or source in initial
                for source, target in passed(equation)
            )
        if self.partial_sums.isdisjoint((*operands, *equation.results)):
            return True
        count = sum(atom in self.partial_sums for atom in operands)
        if equation in self.axes:
            if primitive is p.scatter and equation.results[0] not in self.axes:
                return equation.relaxed and self._is_partial_sum(operands[0])
            return not count
        if primitive in _LINEAR or (primitive is p.reduce and _is_sum(equation)):
            return True
        adds = primitive in (p.ufunc(np.add), p.ufunc(np.subtract)) or _is_sum(equation)
        if primitive in _PRODUCTS:
            return equation.relaxed and count == 1
        return equation.relaxed and adds and all(map(self._is_partial_sum, operands[:2]))

    def _is_partial_sum(self, atom: Atom) -> bool:
        return atom in self.partial_sums or (isinstance(atom, Literal) and not atom.value.any())


def passed(equation: Equation) -> Iterator[tuple[Atom, Var]]:
    """Each value that a loop or a conditional hands on, with the variable that receives it."""
    is_cond = equation.primitive is p.cond
    for nested in equation.programs:
        yield from zip(equation.operands[is_cond:], nested.inputs, strict=True)
        yield from zip(nested.outputs, equation.results, strict=True)
        if not is_cond:
            yield from zip(loop_parts(equation, nested.inputs)[1], equation.results, strict=True)


def _spread(equation: Equation, marked: Marked) -> Sequence[Var]:
    return () if marked.isdisjoint(equation.operands) else equation.results


def _is_sum(equation: Equation) -> bool:
    adds = (
        equation.primitive in (p.reduce, p.scatter, p.update_window)
        and equation.params["combine"] is np.add
    )
    return (adds or equation.primitive is p.dot) and equation.results[0].type.dtype.kind == "f"
