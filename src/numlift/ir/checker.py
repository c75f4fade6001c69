"""The verifier: checks that a program is in SSA form and well typed, with every size defined."""

from __future__ import annotations

import os
from collections.abc import Iterable

from numlift.errors import InvalidProgramError
from numlift.ir.program import Equation, Printer, Program, bind_input_sizes
from numlift.ir.sizes import Symbol
from numlift.ir.types import Atom, Literal, Var


def require(condition: object, message: str) -> None:
    """Raise ``InvalidProgramError`` unless ``condition`` holds. Type rules use it."""
    if not condition:
        raise InvalidProgramError(message)


def check(program: Program) -> None:
    """Raise ``InvalidProgramError``, showing the equation at fault, unless the program is sound."""
    if not isinstance(program, Program):
        raise TypeError(f"expected a Program, but got {type(program).__name__}")
    check_within(program, bind_input_sizes(program, [type.shape for type in program.input_types]))


def check_within(program: Program, symbols: Iterable[Symbol]) -> None:
    """Check a program that sees these symbols of an enclosing one."""
    trail: list[Equation] = []
    try:
        _check_program(program, set(symbols), trail)
    except InvalidProgramError as error:
        if not trail:
            raise
        printer, source = Printer(), trail[-1].source
        printer.program(program)  # Names the variables as the printed program does.
        lines = [str(error), *printer.equation(trail[-1]).splitlines()]
        raise InvalidProgramError("\n  ".join(lines + [str(source)] * bool(source))) from None


def checks_passes() -> bool:
    """Whether ``NUMLIFT_CHECK=1`` asks for the result of each pass to be checked."""
    return os.environ.get("NUMLIFT_CHECK") == "1"


def after_pass(program: Program) -> Program:
    """What a pass returns, which is checked if ``NUMLIFT_CHECK=1``."""
    if checks_passes():
        check_within(program, program.free_symbols)
    return program


def _check_program(program: Program, symbols: set[Symbol], trail: list[Equation]) -> None:
    """On an error, ``trail`` ends with the equation at fault."""
    defined = set(program.inputs)
    require(len(defined) == len(program.inputs), "a variable is an input twice")
    for var in program.inputs:
        require(isinstance(var, Var), "an input is not a variable")
        _check_atom(var, defined, symbols)
    for equation in program.equations:
        trail.append(equation)
        for nested in equation.programs:
            _check_program(nested, set(symbols), trail)
        _check_equation(equation, defined, symbols)
        trail.pop()
    for atom in program.outputs:
        _check_atom(atom, defined, symbols)


def _check_atom(atom: Atom, defined: set[Var], symbols: set[Symbol]) -> None:
    if not atom.type.free_symbols <= symbols:
        raise InvalidProgramError(f"a size in {atom.type} is not defined")
    if isinstance(atom, Literal):
        require(atom.is_uniform or atom.value.shape == atom.type.shape, "a literal is misshapen")
    elif atom not in defined:
        raise InvalidProgramError(f"a variable of type {atom.type} is used but not defined")


def _check_equation(equation: Equation, defined: set[Var], symbols: set[Symbol]) -> None:
    for atom in equation.operands:
        _check_atom(atom, defined, symbols)
    if missing := equation.free_symbols - symbols:
        raise InvalidProgramError(f"the sizes {sorted(map(repr, missing))} are not defined")
    try:
        expected = equation.primitive.result_types(equation.operands, equation.params)
    except (TypeError, ValueError, LookupError) as error:
        raise InvalidProgramError(str(error)) from None
    if [var.type for var in equation.results] != expected:
        raise InvalidProgramError(f"the results should be {', '.join(map(str, expected))}")
    for var in equation.results:
        require(isinstance(var, Var), "a result is not a variable")
        require(var not in defined, "a variable is defined twice")
        defined.add(var)
    if equation.defines is not None:
        require(equation.defines not in symbols, f"the size {equation.defines} is defined twice")
        symbols.add(equation.defines)
