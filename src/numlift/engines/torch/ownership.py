"""Buffer donation: inserts the copies that let a program's updates be made in place.

An update in a loop then costs only what it writes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from numlift.engines.frameworks.decompositions.indexing import is_slice
from numlift.ir import Atom, Equation, Program, Var, as_primitive
from numlift.ops import primitives as p
from numlift.passes.structure import LOOPS, loop_parts

_REARRANGING = (p.reshape, p.transpose)
VIEWS = (*_REARRANGING, p.broadcast, p.window)


@as_primitive(lambda x: x)
def copy(x: NDArray[Any]) -> NDArray[Any]:
    return x.copy()


def _overwritten(equation: Equation) -> Sequence[int]:
    """The positions of the operands that it would write to."""
    positions = range(len(equation.operands))
    if equation.primitive in LOOPS:
        return loop_parts(equation, positions)[1]
    if equation.primitive is p.cond:
        return positions[1:]
    return positions[: equation.primitive in (p.update_window, p.scatter)]


class Ownership:
    """``program``, with copies wherever they are needed for its updates to be made in place.

    Only its ``donated`` inputs are overwritten, and its outputs share memory with no others.
    A conditional gets ``donations`` of the operands that nothing else needs, and copies the rest.
    """

    def __init__(self, program: Program, donated: Sequence[bool]) -> None:
        self.donations: dict[Equation, list[bool]] = {}
        self._equations: list[Equation] = []
        self._roots: dict[Atom, Atom] = {}
        self._whole: set[Atom] = {
            x for x, flag in zip(program.inputs, donated, strict=True) if flag
        }
        copied = self._find_roots(program)
        uses = [*(equation.operands for equation in program.equations), program.outputs]
        self._last_use = {self._root(x): place for place, atoms in enumerate(uses) for x in atoms}
        for position, equation in enumerate(program.equations):
            self._add(equation, position, equation in copied)
        outputs, taken = [], set()
        for atom in program.outputs:
            is_free = atom in self._whole and self._root(atom) not in taken
            outputs.append(atom if is_free else self._copy(atom))
            taken.add(self._root(outputs[-1]))
        self.program = Program(program.inputs, tuple(self._equations), tuple(outputs))

    def _root(self, atom: Atom) -> Atom:
        return self._roots.get(atom, atom)

    def _find_roots(self, program: Program) -> set[Equation]:
        """Gives the windows that are copied, lest they keep an array from being overwritten."""
        targets = {eq.operands[k] for eq in program.equations for k in _overwritten(eq)}
        for equation in reversed(program.equations):
            if equation.primitive in _REARRANGING and equation.results[0] in targets:
                targets.add(equation.operands[0])
        copied = set()
        for equation in program.equations:
            if equation.primitive not in VIEWS:
                self._whole.update(equation.results)
                continue
            operand, result = equation.operands[0], equation.results[0]
            is_window = equation.primitive is p.window
            if is_window and (self._root(operand) in targets or not is_slice(equation)):
                copied.add(equation)
                self._whole.add(result)
                continue
            self._roots[result] = self._root(operand)
            if equation.primitive in _REARRANGING and operand in self._whole:
                self._whole.add(result)
        return copied

    def _add(self, equation: Equation, position: int, is_copied: bool) -> None:
        operands, roots = list(equation.operands), list(map(self._root, equation.operands))

        def is_dead(k: int) -> bool:
            is_last = self._last_use[roots[k]] == position and roots.count(roots[k]) == 1
            return is_last and equation.operands[k] in self._whole

        if equation.primitive is p.cond:
            self.donations[equation] = list(map(is_dead, _overwritten(equation)))
            self._equations.append(equation)
        elif is_copied:
            view = Var(equation.results[0].type)
            self._equations.append(replace(equation, results=(view,)))
            self._equations.append(Equation(copy, (view,), equation.results))
        else:
            for k in _overwritten(equation):
                operands[k] = operands[k] if is_dead(k) else self._copy(operands[k])
            self._equations.append(replace(equation, operands=tuple(operands)))

    def _copy(self, atom: Atom) -> Var:
        self._equations.append(Equation(copy, (atom,), (Var(atom.type),)))
        return self._equations[-1].results[0]
