"""Dead-code elimination, which also drops the unused operands and results of loops and branches."""

from __future__ import annotations

import itertools
from collections.abc import Container, Sequence
from dataclasses import replace

from numlift.ir import Atom, Equation, Primitive, Program, Symbol
from numlift.ir.checker import after_pass
from numlift.ir.program import nested_in
from numlift.ir.sizes import symbols_in
from numlift.ops import primitives as p
from numlift.passes.structure import CONTROL, branches, loop_parts

Live = set[Atom | Symbol | None]


def eliminate_dead_code(program: Program, effects: Container[Primitive] | None = None) -> Program:
    """The program without dead code. If ``effects`` is given, other effects count as dead too."""
    return after_pass(_sweep(program, [True] * len(program.outputs), effects)[0])


def _sweep(
    program: Program, wanted: Sequence[bool], effects: Container[Primitive] | None
) -> tuple[Program, list[bool]]:
    """The program with only the wanted outputs, and which of its inputs that uses."""
    outputs = tuple(itertools.compress(program.outputs, wanted))
    live: Live = {*outputs, *symbols_in(tuple(atom.type for atom in outputs))}
    kept = []
    for equation in reversed(program.equations):
        defines = equation.defines
        if defines is not None and defines in live:
            live.update(symbols_in((defines.lower, defines.upper)))
        elif live.isdisjoint(equation.results) and not _must_run(equation, effects):
            continue
        if equation.primitive in CONTROL:
            trim = _trim_cond if equation.primitive is p.cond else _trim_loop
            equation = trim(equation, [var in live for var in equation.results], effects)
        kept.append(equation)
        live.update(equation.operands, equation.free_symbols)
    used = [var in live for var in program.inputs]
    return Program(program.inputs, tuple(reversed(kept)), outputs), used


def _must_run(equation: Equation, effects: Container[Primitive] | None) -> bool:
    if effects is None or not equation.has_effect:
        return equation.has_effect
    return any(each.primitive in effects for each in (equation, *nested_in(equation)))


def _taking(program: Program, used: Sequence[bool]) -> Program:
    return replace(program, inputs=tuple(itertools.compress(program.inputs, used)))


def _trimmed(
    equation: Equation, used: Sequence[bool], wanted: Sequence[bool], **programs: Program
) -> Equation:
    operands = tuple(itertools.compress(equation.operands, used))
    results = tuple(itertools.compress(equation.results, wanted))
    return replace(equation, operands=operands, results=results, params=programs)


def _trim_cond(
    equation: Equation, wanted: list[bool], effects: Container[Primitive] | None
) -> Equation:
    (if_true, first), (if_false, second) = (_sweep(b, wanted, effects) for b in branches(equation))
    used = [a or b for a, b in zip(first, second, strict=True)]
    if_true, if_false = _taking(if_true, used), _taking(if_false, used)
    return _trimmed(equation, [True, *used], wanted, if_true=if_true, if_false=if_false)


def _trim_loop(
    equation: Equation, wanted: list[bool], effects: Container[Primitive] | None
) -> Equation:
    if equation.primitive is p.while_loop:
        wanted[0] = True
    while True:
        body, used = _sweep(equation.params["body"], wanted, effects)
        counter, carried, fixed = loop_parts(equation, used)
        needed = [a or b for a, b in zip(wanted, carried, strict=True)]
        if needed == wanted:
            used = [*(True for _ in counter), *wanted, *fixed]
            return _trimmed(equation, used, wanted, body=_taking(body, used))
        wanted = needed
