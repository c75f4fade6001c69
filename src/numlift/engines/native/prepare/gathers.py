"""Turns a loop's updates of overlapping windows into one pass that gathers them.

The derivative of a stencil adds to each slice that the stencil read, and in place each addition is
a pass over the array. On a window of the array, a chain of such updates fuses into one formula,
with the same arithmetic in the same order.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from numlift.engines.native.plan.nodes import estimate
from numlift.ir import ArrayType, Atom, Equation, Literal, Program, Size, Var
from numlift.ops import primitives as p
from numlift.passes.optimisation.dead_code import eliminate_dead_code
from numlift.passes.structure import CONTROL, LOOPS, is_elementwise

Chain: TypeAlias = list[Equation]
"""Updates, each of whose results is used only as the array that the next one updates."""
Hull: TypeAlias = tuple[tuple[Atom, Size] | None, ...]
"""For each axis the start and the size of a window, or None if it takes nearly all of the axis."""

_SMALLEST_GATHERED = 100  # Elements.
_ZERO = Literal(np.int64(0))
_VIEWS = (p.window, p.reshape, p.broadcast)
# A term of so many operations, on so many arrays, is computed again rather than stored.
_MOST_REPEATED, _MOST_SOURCES = 12, 3


def gather_updates(program: Program) -> Program:
    """The program with the chains in its loops gathered."""
    gathered = _within(program, False)
    return program if gathered is program else eliminate_dead_code(gathered)


def has_chains(body: Program) -> bool:
    """Whether a loop's body has updates to gather."""
    return any(len(chain) > 1 for chain in _chains(body))


def _within(program: Program, in_loop: bool) -> Program:
    """The same program, if nothing in it changes."""

    def entered(equation: Equation) -> Equation:
        if equation.primitive not in CONTROL:
            return equation
        repeats = in_loop or equation.primitive in LOOPS
        params = {name: _within(body, repeats) for name, body in equation.params.items()}
        return equation if params == equation.params else replace(equation, params=params)

    equations = tuple(map(entered, program.equations))
    if equations != program.equations:
        program = replace(program, equations=equations)
    return (
        _Gatherer(program, _chains(program)).run() if in_loop and has_chains(program) else program
    )


def _hull(update: Equation) -> Hull:
    array, part, *starts = update.operands

    def along(start: Atom, size: Size, extent: Size) -> tuple[Atom, Size] | None:
        margin = extent - size
        is_wide = isinstance(margin, int) and 0 <= 2 * margin <= estimate(size)
        return None if is_wide and isinstance(start, Literal) else (start, size)

    return tuple(map(along, starts, part.type.shape, array.type.shape))


def _lies_in(update: Equation, hull: Hull) -> bool:
    places = zip(update.operands[2:], update.operands[1].type.shape, hull, strict=True)
    return all(shared in (None, (start, size)) for start, size, shared in places)


def _chains(program: Program) -> list[Chain]:
    """Each starts and ends with a large update of one hull, and may have thin ones between."""
    updates = [
        equation
        for equation in program.equations
        if equation.primitive is p.update_window and set(equation.params["steps"]) == {1}
    ]
    if len(updates) < 2:
        return []
    uses = Counter(x for equation in program.equations for x in equation.operands)
    uses.update(program.outputs)
    chains: list[Chain] = []
    unfinished: dict[Atom, tuple[Chain, Chain]] = {}  # With the thin updates since its last.
    for update in updates:
        array, part = update.operands[:2]
        chain, thin = unfinished.pop(array, ([], []))
        if chain and uses[array] == 1 and _lies_in(update, _hull(chain[0])):
            thin.append(update)
            if _hull(update) == _hull(chain[0]):
                chain += thin
                thin.clear()
        elif None in _hull(update) and estimate(part.type.size) >= _SMALLEST_GATHERED:
            chains.append(chain := [update])
            thin = []
        else:
            continue
        unfinished[update.results[0]] = chain, thin
    return chains


class _Gatherer:
    """Reorders one program. A chain runs where it ended, and repeats what is cheap of its terms.

    A constant is written just before it is needed, so that those terms can still read the array.
    """

    def __init__(self, program: Program, chains: Sequence[Chain]) -> None:
        self._program = program
        self._ends = {chain[-1]: chain for chain in chains}
        self._links = {update for chain in chains for update in chain[:-1]}
        self._places: dict[Atom, int] = {
            var: place for place, eq in enumerate(program.equations) for var in eq.results
        }
        self._last_use = {x: k for k, eq in enumerate(program.equations) for x in eq.operands}
        self._last_use.update(dict.fromkeys(program.outputs, len(program.equations)))
        self._equations: list[Equation] = []
        self._delayed: dict[Atom, Equation] = {}
        self._overwritten: set[Atom] = set()

    def run(self) -> Program:
        for place, equation in enumerate(self._program.equations):
            chain = self._ends.get(equation, [equation])
            if equation in self._links:
                continue
            if len(chain) == 1 and _writes_constant(equation):
                self._delayed[equation.results[0]] = equation
            elif equation in self._ends:
                self._gather(chain, place)
            else:
                self._add(equation)
        self._provide(self._program.outputs)
        return replace(self._program, equations=tuple(self._equations))

    def _provide(self, atoms: Iterable[Atom]) -> None:
        for atom in atoms:
            waiting = []
            while atom in self._delayed:
                waiting.append(self._delayed.pop(atom))
                atom = waiting[-1].operands[0]
            for update in reversed(waiting):
                self._add(update)

    def _add(self, equation: Equation) -> None:
        self._provide(equation.operands)
        self._equations.append(equation)
        if equation.primitive in CONTROL:
            self._overwritten.update(equation.operands)
        elif equation.primitive in (p.update_window, p.scatter):
            self._overwritten.add(equation.operands[0])

    def _gather(self, chain: Chain, place: int) -> None:
        array, last = chain[0].operands[0], chain[-1]
        self._provide(atom for update in chain for atom in update.operands)
        terms, sources = self._repeat([update.operands[1] for update in chain])
        if len(chain) == 1:
            self._add(replace(last, operands=(array, *terms, *last.operands[2:])))
            return
        hull = _hull(last)
        starts = [shared[0] if shared else _ZERO for shared in hull]
        shape = tuple(x[1] if x else n for x, n in zip(hull, array.type.shape, strict=True))
        # Terms that read the array itself must go to another, which a loop then swaps for it.
        is_read = self._last_use[array] > place or array in sources
        is_replaced = is_read and not any(hull)
        steps, part = last.params["steps"], Var(ArrayType(shape, array.type.dtype))
        self._add(Equation(p.window, (array, *starts), (part,), {"shape": shape, "steps": steps}))
        for update, term in zip(chain, terms, strict=True):
            own = (
                _ZERO if x else start for x, start in zip(hull, update.operands[2:], strict=True)
            )
            operands = (part, term, *own)
            part = last.results[0] if is_replaced and update is last else Var(part.type)
            self._add(replace(update, operands=operands, results=(part,)))
        if not is_replaced:
            params = {"steps": steps, "combine": None}
            self._add(replace(last, operands=(array, part, *starts), params=params))

    def _repeat(self, terms: Sequence[Atom]) -> tuple[list[Atom], set[Atom]]:
        """The terms, with the cheap ones computed again here, and the arrays that those read."""
        copies: dict[Atom, Var] = {}
        read: set[Atom] = set()
        for cone, sources in filter(None, map(self._cone, terms)):
            if self._overwritten.isdisjoint(sources):
                read |= sources
                for equation in (each for each in cone if each.results[0] not in copies):
                    operands = tuple(copies.get(atom, atom) for atom in equation.operands)
                    result = copies[equation.results[0]] = Var(equation.results[0].type)
                    self._add(replace(equation, operands=operands, results=(result,)))
        return [copies.get(term, term) for term in terms], read

    def _cone(self, term: Atom) -> tuple[list[Equation], set[Atom]] | None:
        """The few cheap equations that give a term from a few arrays, and those arrays."""
        places, sources, pending = set[int](), set[Atom](), [term]
        while pending and len(places) <= _MOST_REPEATED:
            if not isinstance(atom := pending.pop(), Var) or not atom.type.ndim:
                continue
            place = self._places.get(atom)
            if place is None or not _is_cheap(maker := self._program.equations[place]):
                sources.add(atom)
            elif place not in places:
                places.add(place)
                pending += maker.operands
        if len(places) > _MOST_REPEATED or len(sources) > _MOST_SOURCES:
            return None
        return [self._program.equations[place] for place in sorted(places)], sources


def _is_cheap(equation: Equation) -> bool:
    primitive = equation.primitive
    return primitive in _VIEWS or (is_elementwise(primitive) and equation.cost <= 1)


def _writes_constant(equation: Equation) -> bool:
    return equation.primitive is p.update_window and isinstance(equation.operands[1], Literal)
