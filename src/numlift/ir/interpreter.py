"""The reference interpreter: runs a program on arrays, with each primitive's ``evaluate``."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.ir.context import settings
from numlift.ir.program import Equation, Program, bind_input_sizes
from numlift.ir.sizes import Symbol, substitute
from numlift.ir.source import locate
from numlift.ir.types import Atom, Literal, Var


class Interpreter:
    """Runs equations on arrays, and holds the values of the variables and symbols so far."""

    def __init__(self, sizes: Mapping[Symbol, int] | None = None) -> None:
        self.values: dict[Var, NDArray[Any]] = {}
        self.sizes = dict(sizes or {})

    def read(self, atom: Atom) -> NDArray[Any]:
        if not isinstance(atom, Literal):
            return self.values[atom]
        if atom.is_uniform and atom.type.shape:
            return np.broadcast_to(atom.value, substitute(atom.type.shape, self.sizes))
        return atom.value

    def step(self, equation: Equation) -> None:
        operands = list(map(self.read, equation.operands))
        if equation.defines is not None:
            self.sizes[equation.defines] = int(operands[0])
            return
        results = evaluate_equation(equation, operands, self.sizes)
        if observe := settings.get().observer:
            observe(equation, operands, results)
        self.values.update(zip(equation.results, results, strict=True))

    def run(self, program: Program, arguments: Sequence[Any]) -> list[NDArray[Any]]:
        self.values.update(zip(program.inputs, map(np.asarray, arguments), strict=True))
        last_use = {atom: equation for equation in program.equations for atom in equation.operands}
        outputs = set(program.outputs)
        for equation in program.equations:
            self.step(equation)
            for atom in equation.operands:
                if last_use[atom] is equation and isinstance(atom, Var) and atom not in outputs:
                    self.values.pop(atom, None)
        return list(map(self.read, program.outputs))


def evaluate_equation(
    equation: Equation, operands: Sequence[NDArray[Any]], sizes: Mapping[Symbol, int]
) -> list[NDArray[Any]]:
    def concrete(value: Any) -> Any:
        if isinstance(value, Program):
            return Nested(value, sizes)
        return tuple(map(concrete, value)) if type(value) is tuple else substitute(value, sizes)

    params = equation.params
    if equation.programs or equation.free_symbols:
        params = {name: concrete(value) for name, value in params.items()}
    try:
        results = equation.primitive.evaluate(*operands, **params)
    except Exception as error:
        locate(error, equation.source)
        raise
    return list(map(np.asarray, results if equation.primitive.multiple_results else [results]))


class Nested:
    """A nested program as a reference rule sees it: a function of a list of arrays."""

    def __init__(self, program: Program, sizes: Mapping[Symbol, int]) -> None:
        self.program = program
        self.sizes = sizes
        self.result_count = len(program.outputs)

    def __call__(self, arguments: Sequence[Any]) -> list[NDArray[Any]]:
        return Interpreter(self.sizes).run(self.program, arguments)


def execute(program: Program, arguments: Sequence[Any]) -> list[NDArray[Any]]:
    """Run a program. Its outputs may be views of arguments, of literals or of each other."""
    sizes = bind_input_sizes(program, [np.shape(argument) for argument in arguments])
    with np.errstate(all="ignore"):
        return Interpreter(sizes).run(program, arguments)
