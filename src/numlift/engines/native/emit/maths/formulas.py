"""Emits the scalar program of a ``Pointwise`` primitive, such as a random sampler, inline.

Its values stay in registers, and its loops run until every SIMD lane has finished.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from numlift.engines.native.emit.maths import complexes, ufuncs
from numlift.engines.native.emit.maths.conversion import convert, register_type
from numlift.engines.native.llvm.text import I1, Function, Register
from numlift.ir import Atom, Equation, Literal, Program
from numlift.ir.value import Value
from numlift.ops import primitives as p


class Formula:
    """A ``Pointwise``'s scalar program and its cost. ``str`` names it by a hash of that program."""

    twins: tuple[Formula, ...] = ()
    """The two, this one included, whose values are computed together."""

    def __init__(self, name: str, program: Program) -> None:
        self.name = name
        self.program = program
        self.is_paired = len(program.outputs) == 2
        self.cost = sum(map(_cost, program.walk())) / len(program.outputs)
        self._digest = hashlib.sha256(str(program).encode()).hexdigest()[:16]

    def __str__(self) -> str:
        return f"{self.name}.{self._digest}"

    def emit(self, operands: Sequence[Register]) -> Register:
        if self.is_paired:
            return _in_pairs(self.program, *operands)
        return _run(self.program, operands, operands[0].function, operands[0].type.lanes)[0]


@p.Pointwise
def complex_part(*parts: Value, function: np.ufunc, part: int) -> Value:
    """The real part, or the imaginary one, of a ufunc's result, from the parts of its operands."""
    return (p.real, p.imag)[part](p.ufunc(function)(*map(p.from_parts, parts[::2], parts[1::2])))


class ComplexFormula(Formula):
    """A ``complex_part``. The code of either part computes its twin too."""

    def __init__(self, function: np.ufunc, dtype: np.dtype[Any], part: int) -> None:
        dtypes = [dtype] * (2 * function.nin)
        program = complex_part.scalar_program(*dtypes, function=function, part=part)
        super().__init__(f"{function.__name__}.{('real', 'imag')[part]}", program)
        self.function, self.cost = function, complexes.FUNCTIONS[function][1] / 2


@functools.cache
def _complex_twins(function: np.ufunc, dtype: np.dtype[Any]) -> tuple[Formula, ...]:
    real, imag = (ComplexFormula(function, dtype, part) for part in (0, 1))
    real.twins = imag.twins = real, imag
    return real.twins


def formula_of(equation: Equation) -> Formula:
    primitive: Any = equation.primitive
    if primitive is complex_part:
        twins = _complex_twins(equation.params["function"], equation.results[0].type.dtype)
        return twins[int(equation.params["part"])]
    dtypes = (atom.type.dtype for atom in equation.operands)
    return _formula(primitive.name, primitive.scalar_program(*dtypes, **equation.params))


_formula = functools.lru_cache(128)(Formula)


def _cost(equation: Equation) -> float:
    return equation.cost if isinstance(equation.primitive, p.Ufunc) else 1


def _in_pairs(both: Program, key: Register, position: Register) -> Register:
    """Run a program that gives the results of positions ``2 * k`` and ``2 * k + 1`` together.

    It runs once for the odd lanes, and again for the even lanes only if they belong to other pairs.
    """
    function, half = key.function, key.type.lanes // 2

    def chosen(pair: Sequence[Register], position: Register) -> Register:
        return (position & 1).equals(0).select(*pair)

    if not half:
        return chosen(_run(both, [key, position >> 1], function, 1), position)
    (even_key, even), (odd_key, odd) = (
        [x.shuffle(range(first, 2 * half, 2)) for x in (key, position)] for first in (0, 1)
    )
    are_apart = (even_key.differs(odd_key) | (even >> 1).differs(odd >> 1)).any()
    is_first = function.variable(I1, 1)
    of_odd = function.variable(register_type(both.output_types[0].dtype).times(half), 0)
    head, done = function.label(), function.label()
    function.place(head)
    first = is_first.get()
    pair = _run(
        both, [first.select(odd_key, even_key), first.select(odd, even) >> 1], function, half
    )
    of_odd.set(first.select(chosen(pair, odd), of_odd.get()))
    is_first.set(0)
    function.branch(first & are_apart, head, done)
    function.place(done)
    order = [lane // 2 + half * (lane % 2) for lane in range(2 * half)]
    return chosen(pair, even).joined(of_odd.get()).shuffle(order)


def _run(
    program: Program, arguments: Sequence[Register], function: Function, lanes: int
) -> list[Register]:
    values: dict[Atom, Register] = dict(zip(program.inputs, arguments, strict=True))

    def read(atom: Atom) -> Register:
        if isinstance(atom, Literal):
            return function.constant(register_type(atom.type.dtype).times(lanes), atom.value.item())
        return values[atom]

    for equation in program.equations:
        operands = list(map(read, equation.operands))
        if equation.primitive is p.while_loop:
            results = _loop(equation.params["body"], operands, function, lanes)
            values.update(zip(equation.results, results, strict=True))
        else:
            values[equation.results[0]] = _compute(equation, operands)
    return list(map(read, program.outputs))


def _loop(
    body: Program, operands: Sequence[Register], function: Function, lanes: int
) -> list[Register]:
    """``repeat_where`` wrote the body, so it leaves the finished lanes as they are."""
    count = len(body.outputs)
    state = [function.variable(x.type, x) for x in operands[:count]]
    with function.repeat_while(lambda: state[0].get().any()):
        after = _run(body, [*(x.get() for x in state), *operands[count:]], function, lanes)
        for variable, value in zip(state, after, strict=True):
            variable.set(value)
    return [x.get() for x in state]


def _compute(equation: Equation, operands: Sequence[Register]) -> Register:
    primitive, dtype = equation.primitive, equation.results[0].type.dtype
    dtypes = [atom.type.dtype for atom in equation.operands]
    if isinstance(primitive, p.Ufunc):
        return ufuncs.emit(primitive.function.__name__, dtypes, operands)
    if primitive is p.select:
        return operands[0].select(*operands[1:])
    if primitive is p.convert:
        return convert(operands[0], dtypes[0], dtype)
    assert primitive is p.bitcast, primitive
    return operands[0].cast("bitcast", register_type(dtype))
