"""Dependence analysis: marks the variables that depend on some inputs, through nested programs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeAlias

from numlift.ir import Atom, Equation, Program, Symbol, Var
from numlift.ops import primitives as p
from numlift.passes.structure import LOOPS, loop_parts

Marked: TypeAlias = set[Atom | Symbol]
Step: TypeAlias = Callable[[Equation, Marked], Iterable[Var | Symbol]]


def dependents(program: Program, inputs: Iterable[Var], step: Step) -> Marked:
    """``inputs`` and whatever depends on them, at any depth, in a program that shares no variable.

    ``step(equation, marked)`` says what a plain equation marks. A marked condition or count marks
    every result, and a marked carried value is marked throughout its loop.
    """
    marked: Marked = set(inputs)
    _mark_program(program, marked, step)
    return marked


def _mark_program(program: Program, marked: Marked, step: Step) -> None:
    def follow(sources: Iterable[Atom], targets: Iterable[Var]) -> bool:
        pairs = zip(sources, targets, strict=True)
        new = [target for source, target in pairs if source in marked and target not in marked]
        marked.update(new)
        return bool(new)

    for equation in program.equations:
        if equation.primitive is p.cond:
            for nested in equation.programs:
                follow(equation.operands[1:], nested.inputs)
                _mark_program(nested, marked, step)
                follow(nested.outputs, equation.results)
            if equation.operands[0] in marked:
                marked.update(equation.results)
        elif equation.primitive in LOOPS:
            body = equation.params["body"]
            counter, carried, _ = loop_parts(equation, body.inputs)
            follow(equation.operands[len(counter) :], body.inputs[len(counter) :])
            changed = True
            while changed:
                _mark_program(body, marked, step)
                changed = follow(body.outputs, carried)
            follow(carried, equation.results)
            if diverges(equation, marked):
                marked.update(equation.results)
        else:
            marked.update(step(equation, marked))


def diverges(equation: Equation, marked: Marked) -> bool:
    """Whether what a loop or conditional runs depends on something marked."""
    if equation.primitive is p.while_loop:
        return equation.params["body"].inputs[0] in marked
    return equation.operands[0] in marked


def downstream(program: Program, sources: Iterable[Var]) -> set[Atom | Symbol | Equation | None]:
    """``sources``, and the program's own equations, results and sizes that follow from them."""
    reached: set[Atom | Symbol | Equation | None] = set(sources)
    for equation in program.equations:
        if not reached.isdisjoint((*equation.operands, *equation.free_symbols)):
            reached.update(equation.results, [equation, equation.defines])
    return reached
