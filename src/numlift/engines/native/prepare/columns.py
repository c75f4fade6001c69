"""Stores an array transposed if loops only ever fill and read it column by column.

The temporaries of a tridiagonal solve along the last axis are such, and then move in whole vectors.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator, Sequence, Set
from typing import TypeVar

from numlift.engines.base import LONGEST_UNROLLED
from numlift.engines.native.plan.nodes import estimate
from numlift.engines.native.prepare.loops.separation import passed
from numlift.ir import ArrayType, Atom, Builder, Equation, Program, Rewriter, Var
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.primitives.shorthand import Values, move_axis
from numlift.passes.structure import CONTROL, LOOPS

T = TypeVar("T")


def with_dense_columns(program: Program) -> Program:
    """An equivalent program, in which such arrays have their last two axes exchanged."""
    equations = list(_nested_equations(program, False))
    updates = (x for x, in_loop in equations if in_loop and x.primitive is p.update_window)
    if not (filled := [x.results[0] for x in updates if _is_column(x)]):
        return program
    pairs = [(x.operands[0], x.results[0]) for x, _ in equations if x.primitive is p.update_window]
    pairs += [pair for x, _ in equations if x.primitive in CONTROL for pair in passed(x)]
    versions = {target for _, target in pairs}
    links = collections.defaultdict[Atom, list[Atom]](list)
    sides = [
        zip(*(y.inputs for y in x.programs), strict=True)
        for x, _ in equations
        if x.primitive is p.cond
    ]
    for source, target in itertools.chain(pairs, *sides):
        if isinstance(source, Var) and source in versions:
            links[source].append(target)
            links[target].append(source)
    others = set(program.outputs)
    for x, in_loop in equations:
        is_part = x.primitive in (p.window, p.update_window) and (not in_loop or _is_column(x))
        others.update(() if x.primitive in CONTROL else x.operands[is_part:])
        others.update(() if is_part or x.primitive is not p.update_window else x.results)
    chosen: set[Atom] = set()
    for var in filled:
        array: list[Atom] = [var]
        for version in array:
            array += [x for x in links.pop(version, ()) if x in links]
        chosen.update(array if len(array) > 1 and others.isdisjoint(array) else ())
    return _Transposer(chosen).rewrite(program) if chosen else program


def _nested_equations(program: Program, in_loop: bool) -> Iterator[tuple[Equation, bool]]:
    for equation in program.equations:
        yield equation, in_loop
        for nested in equation.programs if equation.primitive in CONTROL else ():
            yield from _nested_equations(nested, in_loop or equation.primitive in LOOPS)


def _is_column(access: Equation) -> bool:
    """Whether a window or an update is most of one long column of a wide array."""
    part = access.results[0] if access.primitive is p.window else access.operands[1]
    if part.type.ndim < 2 or part.type.shape[-1] != 1:
        return False
    rows, columns = map(estimate, access.operands[0].type.shape[-2:])
    is_most = 2 * estimate(part.type.shape[-2]) > rows
    return is_most and rows >= 2 * LONGEST_UNROLLED and columns > LONGEST_UNROLLED


def _exchanged(items: Sequence[T]) -> tuple[T, ...]:
    return *items[:-2], items[-1], items[-2]


def _transposed(x: Value) -> Value:
    return move_axis(x, x.ndim - 1, x.ndim - 2)


class _Transposer(Rewriter):
    """Holds the ``chosen`` variables transposed, and transposes the values that they start as."""

    def __init__(self, chosen: Set[Atom]) -> None:
        self._chosen = chosen

    def _handed_on(self, values: Values, sources: Sequence[Atom], targets: Sequence[Var]) -> Values:
        return [
            _transposed(x) if target in self._chosen and source not in self._chosen else x
            for x, source, target in zip(values, sources, targets, strict=True)
        ]

    def _nested(self, program: Program, results: Sequence[Var]) -> Program:
        def type_of(var: Var) -> ArrayType:
            shape = _exchanged(var.type.shape) if var in self._chosen else var.type.shape
            return ArrayType(shape, var.type.dtype)

        with Builder() as builder:
            inputs = [Value(builder.add_input(type_of(var))) for var in program.inputs]
            outputs = self._handed_on(self.inline(program, inputs), program.outputs, results)
            return builder.finish([x.atom for x in outputs])

    def equation(self, equation: Equation, operands: Values) -> Values:
        primitive, params, atoms = equation.primitive, equation.params, equation.operands
        if primitive in CONTROL:
            skip, inputs = int(primitive is p.cond), equation.programs[0].inputs
            given = self._handed_on(operands[skip:], atoms[skip:], inputs)
            bodies = {name: self._nested(body, equation.results) for name, body in params.items()}
            return primitive.bind(*operands[:skip], *given, **bodies)
        if primitive is p.window and atoms[0] in self._chosen:
            geometry = {name: _exchanged(params[name]) for name in ("shape", "steps")}
            return [_transposed(p.window(operands[0], *_exchanged(operands[1:]), **geometry))]
        if primitive is p.update_window and equation.results[0] in self._chosen:
            (base,) = self._handed_on(operands[:1], atoms[:1], equation.results)
            update, starts = _transposed(operands[1]), _exchanged(operands[2:])
            return primitive.bind(
                base, update, *starts, **{**params, "steps": _exchanged(params["steps"])}
            )
        return super().equation(equation, operands)
