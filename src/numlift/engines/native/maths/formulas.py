"""The program of a ``Pointwise``, run in registers. Its loops go on while any lane needs them."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Sequence
from typing import Any

from numlift.engines.native.llvm.text import Function, Register
from numlift.engines.native.maths import ufuncs
from numlift.engines.native.maths.conversion import convert, register_type
from numlift.ir import Atom, Equation, Literal, Program
from numlift.ops import primitives as p


class Formula:
    """It prints as a name that no other formula has, in any process."""

    def __init__(self, name: str, program: Program) -> None:
        self.name = name
        self.program = program
        self.cost = sum(map(_cost, program.walk()))
        self._digest = hashlib.sha256(str(program).encode()).hexdigest()[:16]

    def __str__(self) -> str:
        return f"{self.name}.{self._digest}"

    def emit(self, operands: Sequence[Register]) -> Register:
        return _run(self.program, operands, operands[0].function, operands[0].type.lanes)[0]


def formula_of(equation: Equation) -> Formula:
    primitive: Any = equation.primitive
    dtypes = (atom.type.dtype for atom in equation.operands)
    return _formula(primitive.name, primitive.for_one_element(*dtypes, **equation.params))


_formula = functools.lru_cache(128)(Formula)


def _cost(equation: Equation) -> float:
    if not isinstance(equation.primitive, p.Ufunc):
        return 1
    dtypes = [atom.type.dtype for atom in equation.operands]
    return ufuncs.cost(equation.primitive.function.__name__, dtypes)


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
