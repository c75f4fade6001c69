"""Inserts optimisation barriers where XLA's CPU compiler would change results or copy arrays.

A barrier hides a value from XLA's algebraic rewrites, and is gone by the time that it fuses loops.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from numlift.engines.frameworks.framework import key_of
from numlift.engines.frameworks.primitives import optimisation_barrier, quotient
from numlift.engines.translation import Translation
from numlift.ir import Atom, Equation, Literal, Program
from numlift.ir.value import Value, filled
from numlift.ops import cast
from numlift.ops import primitives as p
from numlift.ops.primitives.shorthand import Values, index
from numlift.passes.structure import CONTROL, LOOPS, repeat, restaged

_ALWAYS = (np.divide, np.exp, np.power, np.sqrt)
# Their last bits are XLA's own. So a later division by a constant may use its reciprocal, which XLA
# fuses better.
_APPROXIMATE = (np.power, np.cbrt, np.exp, np.sin, np.cos, np.arctan2)
_MODERATE_EXPONENT = 100
_BESIDE_A_CONSTANT = (np.add, np.subtract, np.multiply)
# An array is worth updating in place if it is so many times larger than what is read of it.
_LEAST_RATIO = 16


def with_barriers(program: Program) -> Program:
    return _reads_first(_Arithmetic(program).outermost(program), in_loop=False)


class _Arithmetic(Translation):
    """XLA would divide by way of a reciprocal, merge constants, and cancel ``log(exp(x))``."""

    def __init__(self, program: Program) -> None:
        self._approximate: set[Atom] = set()
        self._broadcast_from: dict[Atom, Atom] = {}
        for equation in program.walk():
            if equation.primitive is p.broadcast:
                self._broadcast_from[equation.results[0]] = equation.operands[0]
            is_after = not self._approximate.isdisjoint(equation.operands)
            if is_after or key_of(equation.primitive) in _APPROXIMATE:
                self._approximate.update(equation.results)

    def matches(self, equation: Equation) -> bool:
        function = key_of(equation.primitive)
        if equation.relaxed or function not in (*_ALWAYS, *_BESIDE_A_CONSTANT):
            return False
        has_constant = any(isinstance(atom, Literal) for atom in equation.operands)
        return equation.results[0].type.dtype.kind == "f" and (function in _ALWAYS or has_constant)

    def _may_multiply(self, dividend: Atom, divisor: Atom) -> bool:
        """Never by a computed divisor, or a share of a total could come out above 1."""
        divisor = self._broadcast_from.get(divisor, divisor)
        if dividend not in self._approximate or not isinstance(divisor, Literal):
            return False
        return bool(np.all(abs(np.frexp(divisor.value)[1]) < _MODERATE_EXPONENT))

    def translate(self, equation: Equation, operands: Values) -> Values:
        if key_of(equation.primitive) is np.divide and not self._may_multiply(*equation.operands):
            operands = [operands[0], optimisation_barrier(operands[1])]
        return list(map(optimisation_barrier, repeat(equation, operands)))


def _reads_first(program: Program, in_loop: bool) -> Program:
    """Make each write in a loop depend on the earlier reads of its array.

    XLA copies the whole array at each iteration unless it can prove that the reads are done.
    """
    if not in_loop and not any(equation.programs for equation in program.equations):
        return program
    writers = {atom: eq for eq in program.equations for atom in _written(eq)} if in_loop else {}
    users: dict[Atom, list[Equation | None]] = {atom: [None] for atom in program.outputs}
    for equation in program.equations:
        for atom in equation.operands:
            users.setdefault(atom, []).append(equation)
    waits: dict[Equation, Values] = {}

    def emit(equation: Equation, operands: Values) -> Values:
        place = 0 if equation.primitive in CONTROL else 2
        for pinned in waits.get(equation, ()):
            operands[place] = _after(operands[place], pinned)
        if equation.primitive in CONTROL:
            is_inside = in_loop or equation.primitive in LOOPS
            nested = {name: _reads_first(each, is_inside) for name, each in equation.params.items()}
            return repeat(replace(equation, params=nested), operands)
        results = repeat(equation, operands)
        if equation.primitive in (p.window, p.gather) and equation.operands[0] in writers:
            writer, (part,) = writers[equation.operands[0]], results
            is_small = operands[0].size >= _LEAST_RATIO * part.size
            if is_small and not _only_modifies(equation, writer, users):
                return [_pinned(part, waits.setdefault(writer, []))]
        return results

    return restaged(program, emit)


def _written(equation: Equation) -> list[Atom]:
    """Of an update, only one whose place is computed: a constant one must stay constant."""
    if equation.primitive in (p.update_window, p.scatter):
        is_moving = not all(isinstance(atom, Literal) for atom in equation.operands[2:])
        return [equation.operands[0]] if is_moving else []
    if equation.primitive not in CONTROL:
        return []
    types = [var.type for var in equation.results if var.type.ndim]
    return [atom for atom in equation.operands if atom.type in types]


def _only_modifies(reader: Equation, writer: Equation, users: Mapping[Atom, list[Any]]) -> bool:
    """Whether the two are all of an ``x[i] += y``, which XLA does in place by itself."""
    if reader.primitive is not p.window or reader.operands[1:] != writer.operands[2:]:
        return False
    match users[reader.operands[0]], users.get(reader.results[0]):
        case [_, _], [Equation(primitive=p.Ufunc(), results=(changed,))]:
            return users.get(changed) == [writer]
    return False


def _pinned(x: Value, parts: Values) -> Value:
    """``x`` by an identity that XLA takes for too costly to repeat, and that LLVM removes."""
    if x.dtype.kind == "c":
        return p.from_parts(_pinned(p.real(x), parts), _pinned(p.imag(x), parts))
    wide = x if x.dtype.char in "fd" else cast(x, np.float32 if x.dtype.kind == "f" else np.int64)
    identity = p.ufunc(np.power) if x.dtype.kind == "f" else quotient
    parts.append(
        optimisation_barrier(identity(wide, optimisation_barrier(filled(x.shape, 1, wide.dtype))))
    )
    return parts[-1] != 0 if x.dtype.kind == "b" else cast(parts[-1], x.dtype)


def _after(x: Value, pinned: Value) -> Value:
    """An index, a count or a flag, which now seems to depend on ``pinned``."""
    ones = (1,) * pinned.ndim
    first = p.reshape(p.window(pinned, *[index(0)] * pinned.ndim, shape=ones, steps=ones), shape=())
    zero = cast(first == 0, np.int64) & optimisation_barrier(index(0))
    return x & (zero == 0) if x.dtype.kind == "b" else x + zero
