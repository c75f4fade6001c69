"""The rules that every program obeys."""

from __future__ import annotations

from numlift.errors import InvalidProgramError
from numlift.ir.printer import Printer
from numlift.ir.program import Atom, Equation, Literal, Program, Var
from numlift.ir.replay import bind_input_sizes
from numlift.ir.sizes import Symbol


def require(condition: object, message: str) -> None:
    """For type rules."""
    if not condition:
        raise InvalidProgramError(message)


def check(program: Program) -> None:
    """Raise ``InvalidProgramError``, showing the equation at fault, unless the program is sound."""
    bound = bind_input_sizes(program, [type.shape for type in program.input_types])
    _check_program(program, set(bound), program)


def _check_program(program: Program, symbols: set[Symbol], outermost: Program) -> None:
    defined = set(program.inputs)
    require(len(defined) == len(program.inputs), "a variable is an input twice")
    for var in program.inputs:
        _check_atom(var, defined, symbols)
    for equation in program.equations:
        try:
            _check_equation(equation, defined, symbols)
        except InvalidProgramError as error:
            printer = Printer(sources=True)
            printer.program(outermost)  # Names the variables as the printed program does.
            raise InvalidProgramError(f"{error}\n  {printer.equation(equation)}") from None
        for nested in equation.programs:
            _check_program(nested, set(symbols), outermost)
    for atom in program.outputs:
        _check_atom(atom, defined, symbols)


def _check_atom(atom: Atom, defined: set[Var], symbols: set[Symbol]) -> None:
    require(atom.type.free_symbols <= symbols, f"a size in {atom.type} is not defined")
    if isinstance(atom, Literal):
        require(atom.is_uniform or atom.value.shape == atom.type.shape, "a literal is misshapen")
    else:
        require(atom in defined, f"a variable of type {atom.type} is used but not defined")


def _check_equation(equation: Equation, defined: set[Var], symbols: set[Symbol]) -> None:
    for atom in equation.operands:
        _check_atom(atom, defined, symbols)
    missing = equation.free_symbols - symbols
    require(not missing, f"the sizes {sorted(map(repr, missing))} are not defined")
    expected = equation.primitive.result_types(equation.operands, equation.params)
    declared = [var.type for var in equation.results]
    require(declared == expected, f"the results should be {', '.join(map(str, expected))}")
    for var in equation.results:
        require(var not in defined, "a variable is defined twice")
        defined.add(var)
    if equation.defines is not None:
        require(equation.defines not in symbols, f"the size {equation.defines} is defined twice")
        symbols.add(equation.defines)
