"""One compiled program for calls that differ only in their numbers, as ``a[i] * 0.1`` does."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from numlift.api.eager.memory import Backend
from numlift.capture.trees import exact
from numlift.ir import ArrayType, Atom, Equation, Literal, Program
from numlift.ir.value import Value
from numlift.ops import primitives
from numlift.ops.primitives.shorthand import Values, stage
from numlift.passes.structure import emit_outputs, repeat

Runner = Callable[[Sequence[Any]], Sequence[Any]]

_MOST_PROGRAMS = 1024


@dataclass(frozen=True)
class _ProgramKey:
    backend: Backend
    structure: Hashable
    program: Program = field(compare=False)


def runner(backend: Backend, program: Program) -> Runner:
    """Compile ``program``, with its literals as further inputs so that the code can be shared."""
    run = _compiled(_ProgramKey(backend, _structure(program), program))
    constants = [backend.from_numpy(literal.value.copy()) for literal in _literals(program)]
    return lambda arrays: run([*arrays, *constants])


def _literals(program: Program) -> list[Literal]:
    return [x for eq in program.equations for x in eq.operands if isinstance(x, Literal)]


def _structure(program: Program) -> Hashable:
    """A key for ``program`` that leaves out the values of its equations' literals."""
    made = (var for equation in program.equations for var in equation.results)
    numbers: dict[Atom, int] = {var: k for k, var in enumerate((*program.inputs, *made))}

    def spelled(atom: Atom) -> Hashable:
        return (atom.type, atom.is_uniform) if isinstance(atom, Literal) else numbers[atom]

    equations = (
        (eq.primitive, exact(dict(eq.params)), *map(spelled, eq.operands))
        for eq in program.equations
    )
    outputs = (numbers.get(atom, atom) for atom in program.outputs)
    return tuple(program.input_types), tuple(equations), tuple(outputs)


@functools.lru_cache(_MOST_PROGRAMS)
def _compiled(key: _ProgramKey) -> Runner:
    program, count = key.program, len(key.program.inputs)
    types = [ArrayType(literal.value.shape, literal.type.dtype) for literal in _literals(program)]

    def run(inputs: Values) -> Values:
        constants = iter(inputs[count:])

        def replaced(atom: Atom, operand: Value) -> Value:
            if not isinstance(atom, Literal):
                return operand
            if (given := next(constants)).shape == operand.shape:
                return given
            return primitives.broadcast(given, shape=operand.shape, axes=())

        def emit(equation: Equation, operands: Values) -> Values:
            return repeat(equation, list(map(replaced, equation.operands, operands)))

        return emit_outputs(program, inputs[:count], emit)

    return key.backend.compile(stage(run, [*program.input_types, *types])[0])
