"""Estimates what a program costs on one core, to tell which loops repay threads or vectors.

The unit is that of ``Primitive.cost``: a simple vector instruction.
"""

from __future__ import annotations

import math

from numlift.engines.base import LONGEST_UNROLLED
from numlift.engines.native.plan.nodes import estimate
from numlift.engines.native.prepare.loops.access_sets import independent
from numlift.ir import Equation, Literal, Primitive, Program
from numlift.ops import primitives as p
from numlift.passes.structure import LOOPS

# What one element takes of an instruction's time. Scalar code waits on latencies, and the elements
# of a long array share a vector, unless they are indexed one by one.
_SCALAR_FLOAT, _SCALAR_INTEGER, _IN_VECTOR = 1.875, 0.625, 0.4375
_INDEXED: dict[Primitive, float] = {p.gather: 6.25, p.scatter: 12.5}
COPY_COST = 1.5625
"""For one element."""
_CHEAPEST_ITERATION = 8.125
_GUESSED_ITERATIONS = 50
_SHORT_WORK = 2000


def program_cost(program: Program) -> float:
    """A conditional counts as its dearer branch."""
    total = 0.0
    for equation in program.equations:
        if equation.primitive in LOOPS:
            total += iterations(program, equation) * iteration_cost(equation)
        elif equation.programs:
            total += max(map(program_cost, equation.programs))
        elif equation.cost:
            total += equation.cost * _weighted_elements(equation)
    return total


def iteration_cost(loop: Equation) -> float:
    return max(program_cost(loop.params["body"]), _CHEAPEST_ITERATION)


def iterations(program: Program, loop: Equation, unknown: int = _GUESSED_ITERATIONS) -> int:
    """About how many a loop of this program makes."""
    count = loop.operands[0]
    if loop.primitive is p.for_loop and isinstance(count, Literal):
        return max(int(count.value), 0)
    sizes = (x for x in program.equations if x.primitive is p.size_value and count in x.results)
    return next((estimate(equation.params["size"]) for equation in sizes), unknown)


def is_serial(program: Program) -> bool:
    """Whether it has no work that threads could share: only short arrays, and dependent loops."""
    return not any(
        all(independent(equation))
        if equation.primitive is p.for_loop
        else is_long_operation(equation)
        for equation in program.walk()
    )


def is_long_operation(equation: Equation) -> bool:
    return not equation.programs and equation.cost * _weighted_elements(equation) > _SHORT_WORK


def _weighted_elements(equation: Equation) -> float:
    primitive, atoms = equation.primitive, (*equation.operands, *equation.results)
    if primitive in (p.window, p.gather):
        atoms = equation.results
    elif primitive in (p.update_window, p.scatter):
        atoms = equation.operands[1:2]
    elements = max((estimate(atom.type.size) for atom in atoms), default=1)
    if primitive is p.dot:
        inner = (atoms[0].type.shape[axis] for axis in equation.params["contract"][0])
        elements = estimate(atoms[-1].type.size * math.prod(inner))
    if elements > LONGEST_UNROLLED:
        return elements * _INDEXED.get(primitive, _IN_VECTOR)
    is_float = atoms and atoms[-1].type.dtype.kind == "f"
    return elements * (_SCALAR_FLOAT if is_float else _SCALAR_INTEGER)
