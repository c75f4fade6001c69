"""Programs as text, with names that depend only on the program."""

from __future__ import annotations

from typing import Any

import numpy as np

from numlift.ir.program import Atom, Equation, Literal, Program

_LONGEST_SHOWN_LITERAL = 6


class Printer:
    def __init__(self, sources: bool = False) -> None:
        self._names: dict[Atom, str] = {}
        self._sources = sources

    def atom(self, atom: Atom) -> str:
        if not isinstance(atom, Literal):
            return self._names.setdefault(atom, f"v{len(self._names)}")
        shown = atom.value.tolist() if atom.value.size <= _LONGEST_SHOWN_LITERAL else "[...]"
        return f"{shown}:{atom.type}" if atom.type.shape else str(shown)

    def typed(self, atom: Atom) -> str:
        return f"{self.atom(atom)}: {atom.type}"

    def parameter(self, value: Any) -> str:
        if type(value) is tuple:
            return f"({', '.join(map(self.parameter, value))})"
        if isinstance(value, Program):
            return self.program(value)
        if isinstance(value, np.dtype):
            return value.name
        return getattr(value, "__name__", None) or str(value)

    def equation(self, equation: Equation) -> str:
        arguments = list(map(self.atom, equation.operands))
        results = ", ".join(map(self.typed, equation.results))
        arguments += [f"{name}={self.parameter(value)}" for name, value in equation.params.items()]
        text = f"{equation.primitive.name}({', '.join(arguments)})"
        if self._sources and equation.source is not None:
            text += f"  # {equation.source}"
        return f"{results} = {text}" if results else text

    def program(self, program: Program) -> str:
        head = f"program({', '.join(map(self.typed, program.inputs))}) {{"
        lines = list(map(self.equation, program.equations))
        lines.append(f"return {', '.join(map(self.atom, program.outputs))}")
        return "\n  ".join([head, *"\n".join(lines).splitlines()]) + "\n}"


def format_program(program: Program, sources: bool = False) -> str:
    return Printer(sources).program(program)
