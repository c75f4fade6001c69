"""``Translation``: the rewriter with which engines replace operations or dtypes that they lack."""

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
    Primitive,
    Program,
    Rewriter,
    Size,
    Var,
    current_builder,
)
from numlift.ir.value import Value
from numlift.ops import primitives
from numlift.ops.primitives.shorthand import Values, index
from numlift.passes.structure import repeat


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


def in_python(equation: Equation) -> Equation:
    """The same equation, of a primitive that engines can only run by its NumPy reference."""
    known = equation.primitive
    traits: Any = {"multiple_results": known.multiple_results, "effect": known.effect}
    bare = Primitive(known.name, known.infer, known.evaluate, **traits)
    bare.runs_in_python = True
    return replace(equation, primitive=bare)


def _holds_code(equation: Equation) -> bool:
    """Whether it has nested programs that the engine compiles."""
    return bool(equation.programs) and not equation.primitive.runs_in_python


def equations_of(program: Program) -> Iterator[Equation]:
    """Those that the engine itself runs, at any depth."""
    for equation in program.equations:
        yield equation
        if _holds_code(equation):
            for nested in equation.programs:
                yield from equations_of(nested)


class Translation(Rewriter, abc.ABC):
    """A rewriter that replaces only the equations that it ``matches``, at any depth."""

    @abc.abstractmethod
    def translate(self, equation: Equation, operands: Values) -> Values:
        """Emit what stands for an equation that matches, and return its results."""

    def matches(self, equation: Equation) -> bool:
        """By default, those with an operand or a result whose type changes."""
        return any(map(self._changes, (*equation.operands, *equation.results)))

    def applies(self, program: Program) -> bool:
        """Whether rewriting would change anything."""
        nested = (p for equation in equations_of(program) for p in equation.programs)
        ends = (atom for p in (program, *nested) for atom in (*p.inputs, *p.outputs))
        return any(map(self.matches, equations_of(program))) or any(map(self._changes, ends))

    def outermost(self, program: Program) -> Program:
        """The rewritten program. A pass overrides this to convert the arguments and results."""
        return self.rewrite(program)

    def equation(self, equation: Equation, operands: Values) -> Values:
        if not _holds_code(equation) and self.matches(equation):
            return self.translate(equation, operands)
        return super().equation(equation, operands)

    def _changes(self, atom: Atom) -> bool:
        return self.type(atom.type) is not atom.type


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
