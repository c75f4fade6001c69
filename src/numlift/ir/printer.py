"""Programs as text, with names that depend only on the program."""

from __future__ import annotations

import functools
import os
import re
from typing import Any

import numpy as np

from numlift.ir.program import Atom, Equation, Literal, Program, Var, dtype_name
from numlift.ir.source import SourceLine

_LONGEST_SHOWN_ARRAY = 6
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def _elements(array: np.ndarray[Any, Any]) -> str:
    is_shown = array.size <= _LONGEST_SHOWN_ARRAY and array.dtype.names is None
    return str(array.tolist()) if is_shown else "[...]"


class Printer:
    def __init__(self, sources: bool = False) -> None:
        self._names: dict[Atom, str] = {}
        self._unused: set[Var] = set()
        self._sources = sources
        self._last_source: SourceLine | None = None

    def atom(self, atom: Atom) -> str:
        if isinstance(atom, Literal):
            return (
                f"{_elements(atom.value)}:{atom.type}" if atom.type.shape else _elements(atom.value)
            )
        return "_" if atom in self._unused else self._names.setdefault(atom, f"v{len(self._names)}")

    def typed(self, atom: Atom) -> str:
        return f"{self.atom(atom)}: {atom.type}"

    def parameter(self, value: Any) -> str:
        if type(value) is tuple:
            return f"({', '.join(map(self.parameter, value))})"
        if isinstance(value, Program):
            return self.program(value)
        if isinstance(value, np.dtype):
            return dtype_name(value)
        if isinstance(value, np.ndarray):
            return _elements(value)
        if isinstance(value, functools.partial):
            return self.parameter(value.func)
        return getattr(value, "__name__", None) or _ADDRESS.sub("", str(value))

    def equation(self, equation: Equation) -> str:
        operands = list(map(self.atom, equation.operands))
        results = ", ".join(map(self.typed, equation.results))
        comment = self._comment(equation.source)
        params = {name: self.parameter(value) for name, value in equation.params.items()}
        if (rule := equation.primitive.format_rule) is not None:
            text = str(rule(*operands, **params))
        else:
            arguments = [*operands, *(f"{name}={value}" for name, value in params.items())]
            text = f"{equation.primitive.name}({', '.join(arguments)})"
        first, newline, rest = (f"{results} = {text}" if results else text).partition("\n")
        return first + comment + newline + rest

    def _comment(self, source: SourceLine | None) -> str:
        if not self._sources or source is None or source == self._last_source:
            return ""
        self._last_source = source
        return "  # " + os.path.basename(source.file) + str(source).removeprefix(source.file)

    def program(self, program: Program) -> str:
        self._unused |= program.unused
        head = f"program({', '.join(map(self.typed, program.inputs))}) {{"
        lines = list(map(self.equation, program.equations))
        lines.append(f"return {', '.join(map(self.atom, program.outputs))}")
        return "\n  ".join([head, *"\n".join(lines).splitlines()]) + "\n}"


def format_program(program: Program, sources: bool = False) -> str:
    return Printer(sources).program(program)
