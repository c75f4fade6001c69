"""Running a program on a framework's arrays or tracers, with the rules of its table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numlift.engines.frameworks.framework import Array, Framework
from numlift.errors import InvalidProgramError
from numlift.ir import Atom, Literal, Program


def walk(framework: Framework, program: Program, arguments: Sequence[Array]) -> list[Array]:
    """The program's outputs. Its sizes must be fixed, and each equation must have a rule."""
    values: dict[Atom, Array] = dict(zip(program.inputs, arguments, strict=True))

    def read(atom: Atom) -> Array:
        if isinstance(atom, Literal) and atom not in values:
            shape: Any = atom.type.shape
            values[atom] = framework.constant(atom.value, shape)
        return values[atom]

    for equation in program.equations:
        if (rule := framework.table.find(equation)) is None:
            raise InvalidProgramError(f"{framework.name} has no rule for `{equation.primitive}`")
        params = {
            name: _as_function(framework, value) if isinstance(value, Program) else value
            for name, value in equation.params.items()
        }
        results = rule(equation, *map(read, equation.operands), **params)
        several = equation.primitive.multiple_results
        values.update(zip(equation.results, results if several else [results], strict=True))
    return list(map(read, program.outputs))


def _as_function(framework: Framework, program: Program) -> Any:
    return lambda arguments: walk(framework, program, arguments)
