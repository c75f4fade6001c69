"""Copying a program's equations into the program being built."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from numlift.errors import InvalidProgramError
from numlift.ir.builder import current_builder
from numlift.ir.program import Atom, Equation, Literal, Program, Var
from numlift.ir.sizes import Dim, Size, Symbol, substitute


def bind_input_sizes(program: Program, shapes: Sequence[Sequence[Size]]) -> dict[Symbol, Any]:
    """What the inputs' symbols are when the arguments have these shapes."""
    sizes: dict[Symbol, Size] = {}
    for var, shape in zip(program.inputs, shapes, strict=True):
        if var.type.free_symbols:
            for declared, actual in zip(var.type.shape, shape, strict=False):
                if isinstance(declared, Dim) and declared.symbol is not None:
                    sizes.setdefault(declared.symbol, actual)
    return sizes


def replay(program: Program, arguments: Sequence[Atom]) -> list[Atom]:
    """Inline ``program``. The symbols that it defines are renamed, so it can be inlined twice."""
    builder = current_builder()
    bound = bind_input_sizes(program, [argument.type.shape for argument in arguments])
    sizes = {symbol: size for symbol, size in bound.items() if size != symbol.size}
    for var, argument in zip(program.inputs, arguments, strict=True):
        if var.type.with_sizes(sizes) != argument.type:
            raise InvalidProgramError(f"the program takes {var.type}, but got {argument.type}")
    atoms: dict[Var, Atom] = dict(zip(program.inputs, arguments, strict=True))
    read = _reader(atoms, sizes)
    for equation in program.equations:
        operands = list(map(read, equation.operands))
        with builder.like(equation):
            results = builder.emit(equation.primitive, operands, resized_params(equation, sizes))
        atoms.update(zip(equation.results, results, strict=True))
    return list(map(read, program.outputs))


def resized(program: Program, sizes: Mapping[Symbol, Size]) -> Program:
    """``program`` with some of its free symbols replaced."""
    if program.free_symbols.isdisjoint(sizes):
        return program
    sizes = dict(sizes)
    atoms: dict[Var, Atom] = {}
    read = _reader(atoms, sizes)

    def renew(variables: Sequence[Var]) -> tuple[Var, ...]:
        renewed = tuple(Var(var.type.with_sizes(sizes)) for var in variables)
        atoms.update(zip(variables, renewed, strict=True))
        return renewed

    inputs = renew(program.inputs)
    equations = []
    for equation in program.equations:
        operands, params = tuple(map(read, equation.operands)), resized_params(equation, sizes)
        results = renew(equation.results)
        equations.append(replace(equation, operands=operands, results=results, params=params))
    return Program(inputs, tuple(equations), tuple(map(read, program.outputs)))


def _reader(atoms: Mapping[Var, Atom], sizes: Mapping[Symbol, Size]) -> Callable[[Atom], Atom]:
    return lambda atom: atom.with_sizes(sizes) if isinstance(atom, Literal) else atoms[atom]


def resized_params(equation: Equation, sizes: dict[Symbol, Size]) -> Mapping[str, Any]:
    """The equation's parameters under ``sizes``, which learns of any symbol that it defines."""
    if (old := equation.defines) is not None:
        lower, upper = substitute((old.lower, old.upper), sizes)
        new = Symbol(old.name, lower, upper, old.likely)
        sizes[old] = new.size
        return {**equation.params, "defines": new}
    if not sizes or equation.free_symbols.isdisjoint(sizes):
        return equation.params
    return {name: substitute(value, sizes) for name, value in equation.params.items()}
