"""Liveness: finds the equations that a program's outputs and effects depend on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from numlift.ir.program import Equation, Program
from numlift.ir.sizes import Symbol, symbols_in
from numlift.ir.types import Atom


def needed(
    equations: Sequence[Equation], outputs: Iterable[Atom], effects: bool = True
) -> list[Equation]:
    """The equations that ``outputs`` depend on, and with ``effects`` those that have one."""
    live: set[Atom | Symbol | None] = set()
    for atom in outputs:
        live.add(atom)
        live.update(atom.type.free_symbols)
    kept = []
    for equation in reversed(equations):
        defines = equation.defines
        if (
            not live.isdisjoint(equation.results)
            or defines in live
            or (effects and equation.has_effect)
        ):
            kept.append(equation)
            live.update(equation.operands, equation.free_symbols)
            if defines is not None:
                live.update(symbols_in((defines.lower, defines.upper)))
    return kept[::-1]


def prune(program: Program) -> Program:
    """Drop the dead equations of this program, though not of those nested in it."""
    equations = needed(program.equations, program.outputs)
    return Program(program.inputs, tuple(equations), program.outputs)
