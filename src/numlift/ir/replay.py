"""Copying a program's equations into the program being built."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from numlift.errors import InvalidProgramError
from numlift.ir.builder import current_builder
from numlift.ir.program import Program, bind_input_sizes, resized_params
from numlift.ir.sizes import Size, Symbol
from numlift.ir.types import Atom, Literal, Var

__all__ = ["bind_input_sizes", "replay", "resized_params"]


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


def _reader(atoms: Mapping[Var, Atom], sizes: Mapping[Symbol, Size]) -> Callable[[Atom], Atom]:
    return lambda atom: atom.with_sizes(sizes) if isinstance(atom, Literal) else atoms[atom]
