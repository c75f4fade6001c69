"""Runs a few rows of a table, a sweep or a factorisation at once, each a little behind the last.

This is unroll-and-jam after skewing. One row waits for its own latest result at each step, where
several keep the processor busy and share what they read. Each keeps its own arithmetic and order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from numlift.engines.native.plan.target import Tuning
from numlift.engines.native.prepare.loops.access_sets import AccessSet, independent
from numlift.engines.native.prepare.loops.checks import checked_index, out_of_order
from numlift.engines.native.prepare.loops.costs import iteration_cost, iterations
from numlift.engines.native.prepare.loops.skewing import SkewedNest, size_of, skewed_nest
from numlift.engines.native.prepare.loops.tiles import bounded
from numlift.ir import Atom, Equation, Program, Rewriter, Size, Symbol, Var
from numlift.ir.sizes import larger, substitute
from numlift.ir.value import Value, call
from numlift.ops import primitives as p
from numlift.ops.dimensions import as_size, known_size
from numlift.ops.primitives.shorthand import Values, branch, index, loop
from numlift.passes.structure import CONTROL, loop_parts

_MOST_EQUATIONS = 120  # Each row has a copy of them.


def worth_skewing(program: Program, tuning: Tuning) -> Iterator[SkewedNest]:
    """The innermost nests that can run as wavefronts, and wait on themselves as they are."""
    for equation in (each for each in program.equations if each.primitive in CONTROL):
        inside = [nest for each in equation.programs for nest in worth_skewing(each, tuning)]
        yield from inside
        is_innermost = not inside and equation.primitive is p.for_loop
        if is_innermost and (inner := _waiting_loop(program, equation, tuning)):
            yield from filter(None, [skewed_nest(equation, inner)])


def _waiting_loop(program: Program, outer: Equation, tuning: Tuning) -> Equation | None:
    """The first loop in ``outer``, if that is a recurrence which leaves the processor idle."""
    body, rows = outer.params["body"], iterations(program, outer)
    inner = next((x for x in body.equations if x.primitive is p.for_loop), None)
    if inner is None or not all(var.type.ndim for var in (*outer.results, *inner.results)):
        return None
    if min(rows, iterations(body, inner) // 4) < tuning.rows_in_wavefront:
        return None
    inside = list(inner.params["body"].walk())
    if len(inside) > _MOST_EQUATIONS or rows * iteration_cost(outer) < tuning.worth_skewing:
        return None
    if any(x.primitive is p.while_loop for x in body.walk()):
        return None  # Run early, it might never end, where an earlier row would have raised.
    if loops := [x for x in inside if x.primitive is p.for_loop]:
        waits = all(map(_needs_last_result, loops))
    elif any(x.primitive in (p.dot, p.reduce) and x.results[0].type.size == 1 for x in inside):
        waits = True
    else:
        plain = (x for x in inside if not x.programs and x.primitive is not p.update_window)
        is_scalar = all(var.type.size == 1 for x in plain for var in x.results)
        waits = is_scalar and _needs_last_result(inner)
    return inner if waits and not all(independent(inner)) and not all(independent(outer)) else None


def _needs_last_result(equation: Equation) -> bool:
    """Whether each iteration of a loop uses a scalar or an element that the one before it set."""
    if not all(var.type.ndim for var in equation.results):
        return True
    step = Symbol("step")
    accesses = AccessSet(equation, step.size).accesses
    places = [(x, tuple(each.first for each in x.ranges)) for x in accesses]
    written = {(x.array, substitute(at, {step: step.size - 1})) for x, at in places if x.writes}
    return any((x.array, at) in written for x, at in places if not x.writes)


def in_wavefronts(nest: SkewedNest, operands: Values, tuning: Tuning) -> Values:
    """Emit the nest in strips of rows. Where the rows are too few or too short, a strip has one."""
    (given,), initial, fixed = loop_parts(nest.outer, operands)
    known, height = known_size(given.atom), tuning.rows_in_wavefront
    rows = as_size(call(np.maximum, given, 0)) if known is None else larger(known, 0)
    lead, repeatable = nest.skew * (height - 1), nest.repeatable
    has_start = nest.skew or len(repeatable) < len(nest.before)

    def strip(_: Values, carried: Values) -> Values:
        first, *arrays = carried[1:]
        steps = index(nest.count_in(bounded(first, 0, rows - 1)) - 1 - lead)
        is_full = (steps > 0) & (first + height <= index(rows))
        count, steps = (
            p.select(is_full, index(height), index(1)),
            p.select(is_full, steps, index(0)),
        )

        def start(number: Values, arrays: Values) -> Values:
            row = _JammedRows(nest, arrays, [first + number[0]], fixed)
            row.run(nest.before)
            row.jam(nest.inner, (count - 1 - number[0]) * nest.skew, lambda k: [k])
            return row.arrays

        def middle() -> Values:
            top = bounded(first, 0, rows - height)
            together = _JammedRows(nest, arrays, [top + k for k in range(height)], fixed)
            together.run(repeatable)
            length = nest.count_in(top) - 1 - lead

            def counters(step: Value) -> list[Size]:
                leader = bounded(step, 0, length - 1) + lead
                return [leader - k * nest.skew for k in range(height)]

            together.jam(nest.inner, index(length), counters)
            return together.arrays

        def finish(number: Values, arrays: Values) -> Values:
            row = _JammedRows(nest, arrays, [first + number[0]], fixed)
            row.run(repeatable)
            done = steps + (count - 1 - number[0]) * nest.skew
            row.jam(nest.inner, row.count_of(nest.inner) - done, lambda k: [done + k])
            row.run(nest.after)
            return row.arrays

        arrays = loop([count], arrays, start) if has_start else arrays
        arrays = loop([count], branch(is_full, middle, lambda: arrays), finish)
        return [first + count < index(rows), first + count, *arrays]

    return loop([], [index(rows) > 0, index(0), *initial], strip)[2:]


class _RowCopy(Rewriter):
    """One row's copy of the equations. A counter that it is given as a size stays that size."""

    sizes: dict[Symbol, Size]

    def __init__(self) -> None:
        self.sizes = {}
        self.values: dict[Atom, Value] = {}
        self._counters: dict[Atom, Size] = {}

    def enter(self, loop: Equation, counter: Value | Size) -> None:
        value = counter if isinstance(counter, Value) else index(counter)
        self.values[loop.params["body"].inputs[0]] = value
        if not isinstance(counter, Value):
            self._counters[value.atom] = counter

    def read(self, atom: Atom) -> Value:
        return self.values[atom] if isinstance(atom, Var) else self.literal(atom)

    def equation(self, equation: Equation, operands: Values) -> Values:
        if equation.defines and operands[0].atom in self._counters:
            self.sizes[equation.defines] = self._counters[operands[0].atom]
            return []
        if equation.primitive is p.fail_if:
            return p.fail_if.bind(operands[0], error=out_of_order)
        if equation.primitive is checked_index:
            equation = replace(equation, params={"error": out_of_order})
        return super().equation(equation, operands)


class _JammedRows:
    """Emits each equation for some rows before the next, on the latest state of the arrays."""

    def __init__(
        self, nest: SkewedNest, arrays: Values, numbers: Sequence[Value | Size], fixed: Values
    ) -> None:
        _, carried, inputs = loop_parts(nest.outer, nest.outer.params["body"].inputs)
        self._versions, self._state = nest.versions, dict(zip(carried, arrays, strict=True))
        self._rows = [_RowCopy() for _ in numbers]
        for row, number in zip(self._rows, numbers, strict=True):
            row.enter(nest.outer, number)
            row.values.update(zip(inputs, fixed, strict=True))

    @property
    def arrays(self) -> Values:
        return list(self._state.values())

    def count_of(self, equation: Equation) -> Value:
        return self._rows[0].read(equation.operands[0])

    def _read(self, row: _RowCopy, atom: Atom) -> Value:
        return self._state[self._versions[atom]] if atom in self._versions else row.read(atom)

    def _define(self, row: _RowCopy, atoms: Iterable[Atom], values: Iterable[Value]) -> None:
        for atom, value in zip(atoms, values, strict=True):
            if atom in self._versions:
                self._state[self._versions[atom]] = value
            else:
                row.values[atom] = value

    def run(self, equations: Iterable[Equation], within: Program | None = None) -> None:
        """A loop ``within`` the inner one is jammed too, if its count is the same in each row."""
        for equation in equations:
            is_loop = within is not None and equation.primitive is p.for_loop
            count = size_of(equation.operands[0], within) if within and is_loop else None
            if count is not None and len({substitute(count, x.sizes) for x in self._rows}) == 1:
                self.jam(equation, self.count_of(equation), lambda k: [k] * len(self._rows))
                continue
            for row in self._rows:
                known = [(x, self._read(row, x)) for x in equation.operands if isinstance(x, Var)]
                values = row.run([equation], known)
                self._define(row, equation.results, map(values.__getitem__, equation.results))

    def jam(
        self, equation: Equation, count: Value, counters: Callable[[Value], Sequence[Value | Size]]
    ) -> None:
        """Emit one loop for all the rows, which take their counters from its own."""
        body = equation.params["body"]
        _, carried, fixed = loop_parts(
            equation, list(zip(body.inputs, equation.operands, strict=True))
        )
        slots = [
            (row, place)
            for row in self._rows
            for place, (var, _) in enumerate(carried)
            if var not in self._versions or row is self._rows[0]
        ]
        outside = dict(self._state)

        def step(counter: Values, values: Values) -> Values:
            for row, own in zip(self._rows, counters(counter[0]), strict=True):
                row.enter(equation, own)
                row.values.update((var, self._read(row, x)) for var, x in fixed)
            for (row, place), value in zip(slots, values, strict=True):
                self._define(row, [carried[place][0]], [value])
            self.run(body.equations, body)
            return [self._read(row, body.outputs[place]) for row, place in slots]

        finals = loop([count], [self._read(row, carried[k][1]) for row, k in slots], step)
        self._state = outside
        for (row, place), value in zip(slots, finals, strict=True):
            self._define(row, [equation.results[place]], [value])
