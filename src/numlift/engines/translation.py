"""Copying a program while some of its operations or dtypes get another form."""

from __future__ import annotations

import abc
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from numlift.ir import (
    ArrayType,
    Atom,
    Effect,
    Equation,
    Literal,
    Primitive,
    Program,
    Size,
    Var,
    current_builder,
)
from numlift.ir.value import Value
from numlift.ops import primitives
from numlift.ops.primitives.shorthand import Values, index, stage
from numlift.passes.structure import CONTROL, repeat


class Reinterpreting(Primitive):
    """Runs the one equation of ``original`` on memory that the scheduler knows by other types."""

    runs_in_python = True

    def __init__(self, has_effect: bool) -> None:
        super().__init__(
            "reinterpreting",
            lambda *operands, original, types: types,
            self._evaluate,
            multiple_results=True,
            effect=Effect.CALLS_PYTHON if has_effect else None,
        )

    def _evaluate(self, *operands: Any, original: Any, types: tuple[ArrayType, ...]) -> list[Any]:
        def viewed(array: Any, type: ArrayType) -> Any:
            return np.ravel(array).view(type.dtype).reshape(type.with_sizes(original.sizes).shape)

        results = original(list(map(viewed, operands, original.program.input_types)))
        return list(map(viewed, results, types))


_REINTERPRETING = {flag: Reinterpreting(flag) for flag in (False, True)}


def reinterpret(equation: Equation, operands: Values, types: list[ArrayType]) -> Values:
    """Leave an equation to a routine or to Python, which see the bytes as they were meant."""
    inputs = tuple(Var(atom.type) for atom in equation.operands)
    original = Program(inputs, (replace(equation, operands=inputs),), equation.results)
    results = current_builder().emit(
        _REINTERPRETING[equation.has_effect],
        [operand.atom for operand in operands],
        {"original": original, "types": tuple(types)},
    )
    return list(map(Value, results))


def with_last_axis(equation: Equation, operands: Values, size: Size) -> Values:
    """Arrange rows of ``size`` items as the equation arranges single elements."""
    params, ndim = dict(equation.params), equation.results[0].type.ndim
    if "shape" in params:
        params["shape"] += (size,)
    if "steps" in params:
        params["steps"], operands = (*params["steps"], 1), [*operands, index(0)]
    if equation.primitive in (primitives.broadcast, primitives.transpose):
        params["axes"] += (ndim,)
    return repeat(replace(equation, params=params), operands)


def on_host(equation: Equation) -> Equation:
    """The same equation, of a primitive that has only its NumPy reference."""
    known = equation.primitive
    traits: Any = {"multiple_results": known.multiple_results, "effect": known.effect}
    bare = Primitive(known.name, known.infer, known.evaluate, **traits)
    bare.runs_in_python = True
    return replace(equation, primitive=bare)


def equations_of(program: Program) -> Iterator[Equation]:
    """Those that the engine itself runs, at any depth."""
    for equation in program.equations:
        yield equation
        if equation.primitive in CONTROL:
            for nested in equation.programs:
                yield from equations_of(nested)


class Translation(abc.ABC):
    def type(self, type: ArrayType) -> ArrayType:
        return type

    def constant(self, literal: Literal) -> Value:
        return Value(literal)

    @abc.abstractmethod
    def translate(self, equation: Equation, operands: Values) -> Values:
        """Emit what stands for an equation that ``concerns`` this pass."""

    def concerns(self, equation: Equation) -> bool:
        return any(map(self._changes, (*equation.operands, *equation.results)))

    def _changes(self, atom: Atom) -> bool:
        return self.type(atom.type) is not atom.type

    def applies(self, program: Program) -> bool:
        nested = (p for equation in equations_of(program) for p in equation.programs)
        ends = (atom for p in (program, *nested) for atom in (*p.inputs, *p.outputs))
        return any(map(self.concerns, equations_of(program))) or any(map(self._changes, ends))

    def outermost(self, program: Program) -> Program:
        return self._copy(program)

    def _copy(self, program: Program) -> Program:
        return stage(lambda xs: self.inline(program, xs), map(self.type, program.input_types))[0]

    def inline(self, program: Program, arguments: Values) -> Values:
        values: dict[Atom, Value] = dict(zip(program.inputs, arguments, strict=True))

        def read(atom: Atom) -> Value:
            if isinstance(atom, Literal) and atom not in values:
                values[atom] = self.constant(atom) if self._changes(atom) else Value(atom)
            return values[atom]

        for equation in program.equations:
            with current_builder().like(equation):
                results = self._emit(equation, list(map(read, equation.operands)))
            values.update(zip(equation.results, results, strict=True))
        return list(map(read, program.outputs))

    def _emit(self, equation: Equation, operands: Values) -> Values:
        if equation.primitive in CONTROL:
            programs = {name: self._copy(nested) for name, nested in equation.params.items()}
            return repeat(replace(equation, params=programs), operands)
        if self.concerns(equation):
            return self.translate(equation, operands)
        return repeat(equation, operands)


# These move elements about, and at most combine two with a ufunc.
ARRANGING = (
    primitives.broadcast,
    primitives.transpose,
    primitives.reshape,
    primitives.concatenate,
    primitives.window,
    primitives.update_window,
    primitives.gather,
    primitives.scatter,
    primitives.select,
)
