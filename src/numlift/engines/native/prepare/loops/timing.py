"""A rough time for a program on one core, to tell which loops repay threads or vectors."""

from __future__ import annotations

import math

from numlift.engines.base import LONGEST_UNROLLED
from numlift.engines.native.emit import maths
from numlift.engines.native.plan.nodes import estimate
from numlift.ir import Equation, Literal, Primitive, Program
from numlift.ops import primitives as p
from numlift.passes.structure import LOOPS

# In nanoseconds, for a simple instruction.
_SCALAR, _INTEGER, _ELEMENT = 0.3, 0.1, 0.07
_INDEXED: dict[Primitive, float] = {p.gather: 1.0, p.scatter: 2.0}
COPY_NANOSECONDS = 0.25
_SHORTEST_TURN = 1.3
_UNKNOWN_TURNS = 50
_CALLED_COST = 200
_FREE = (p.reshape, p.broadcast, p.transpose, p.size_value, p.define_size, p.iota)


def nanoseconds(program: Program) -> float:
    total = 0.0
    for equation in program.equations:
        if equation.primitive in LOOPS:
            total += iterations(program, equation) * turn_nanoseconds(equation)
        elif equation.programs:
            total += max(map(nanoseconds, equation.programs))
        elif equation.primitive not in _FREE:
            total += _plain(equation)
    return total


def turn_nanoseconds(loop: Equation) -> float:
    return max(nanoseconds(loop.params["body"]), _SHORTEST_TURN)


def iterations(program: Program, loop: Equation, unknown: int = _UNKNOWN_TURNS) -> int:
    """About how many a loop of this program makes."""
    count = loop.operands[0]
    if loop.primitive is p.for_loop and isinstance(count, Literal):
        return max(int(count.value), 0)
    sizes = (x for x in program.equations if x.primitive is p.size_value and count in x.results)
    return next((estimate(equation.params["size"]) for equation in sizes), unknown)


def _plain(equation: Equation) -> float:
    primitive, atoms = equation.primitive, (*equation.operands, *equation.results)
    if primitive in (p.window, p.gather):
        atoms = equation.results
    elif primitive in (p.update_window, p.scatter):
        atoms = equation.operands[1:2]
    elements = max((estimate(atom.type.size) for atom in atoms), default=1)
    if primitive is p.dot:
        inner = (atoms[0].type.shape[axis] for axis in equation.params["contract"][0])
        elements = estimate(atoms[-1].type.size * math.prod(inner))
    each = _INDEXED.get(primitive, _ELEMENT)
    if elements <= LONGEST_UNROLLED:
        each = _SCALAR if atoms and atoms[-1].type.dtype.kind == "f" else _INTEGER
    return instructions(equation) * elements * each


def instructions(equation: Equation) -> float:
    """For one element."""
    primitive = equation.primitive
    if isinstance(primitive, p.Ufunc):
        name, dtypes = primitive.function.__name__, [atom.type.dtype for atom in equation.operands]
        return maths.cost(name, dtypes) if maths.supports(name, dtypes) else _CALLED_COST
    is_routine = isinstance(primitive, p.Lapack | p.Fourier | p.Pointwise)
    return _CALLED_COST / 4 if is_routine or primitive in (p.sort, p.argsort) else 1
