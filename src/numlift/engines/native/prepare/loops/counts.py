"""Hoists the index checks of loops that count up to an argument, into one check of that argument.

In ``for i in range(n): a[i]``, the check is that ``0 <= n <= len(a)``. The argument is then a size,
so the loop is analysed as one over ``range(len(a))`` is. If the check fails, the call runs again
with the loop as written.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from numlift.engines.native.plan.nodes import ANY, estimate, size_range
from numlift.engines.native.prepare.loops.checks import is_index_check, out_of_order
from numlift.engines.native.prepare.loops.ranges import ORDERINGS
from numlift.ir import Atom, Equation, Program, Rewriter, Size, Symbol, Var
from numlift.ir.sizes import proves_at_least, smaller, substitute, symbols_in
from numlift.ir.value import Value, filled
from numlift.ops import primitives as p
from numlift.ops.dimensions import SIZE_ARITHMETIC
from numlift.ops.emit import uniform
from numlift.ops.primitives.control import INDEX
from numlift.ops.primitives.shorthand import Values, index, loop
from numlift.passes.optimisation.simplify import simplify
from numlift.passes.structure import CONTROL, function_of, inline_control, loop_parts

_ANY_COUNT = 1 << 28  # Only for finding the limits. The square of such a count cannot wrap.
_MOST_LIMITS, _MOST_TERMS = 3, 8


def with_bounded_counts(program: Program) -> Program:
    """The program with such arguments checked first, and arithmetic on them turned into sizes."""
    integers = [var for var in program.inputs if var.type == INDEX]
    loops = (x.params["body"] for x in program.equations if x.primitive is p.for_loop)
    if not integers or not any(is_index_check(x) for body in loops for x in body.walk()):
        return program
    trial = _CountsAsSizes(program, dict.fromkeys(integers, _ANY_COUNT))
    trial.rewrite(program)
    limits = {var: _least(found) for var, found in trial.limits.items()}
    return simplify(_CountsAsSizes(program, limits).rewrite(program)) if limits else program


def _least(limits: Iterable[Size]) -> Size:
    distinct = list(dict.fromkeys(limits))
    kept = [x for x in distinct if not any(proves_at_least(x, y + 1) for y in distinct)]
    return functools.reduce(smaller, kept[:_MOST_LIMITS])


class _CountsAsSizes(Rewriter):
    """Bounds some arguments by the ``given`` limits, and finds those that the checks imply."""

    sizes: dict[Symbol, Size]

    def __init__(self, program: Program, given: Mapping[Var, Size]) -> None:
        self.sizes, self._program, self._given = {}, program, given
        self.limits: dict[Var, list[Size]] = {}
        self._known: dict[Atom, Size] = {}
        self._arguments: dict[Symbol, Var] = {}
        self._counts: dict[Atom, Size] = {}  # By the loop's counter.
        self._counters: list[Symbol] = []  # Of the loops around the present equation.
        self._is_conditional = False

    def inline(self, program: Program, arguments: Iterable[Value]) -> Values:
        if program is self._program:
            arguments = list(map(self._bounded, program.inputs, arguments))
        return super().inline(program, arguments)

    def _bounded(self, var: Var, value: Value) -> Value:
        if (limit := self._given.get(var)) is None:
            return value
        p.fail_if.bind((value < 0) | (value > index(limit)), error=out_of_order)
        symbol = Symbol("n", 0, limit, estimate(limit))
        p.define_size.bind(value, defines=symbol)
        self._arguments[symbol] = var
        return self._value(symbol.size)

    def _value(self, size: Size) -> Value:
        value = index(size)
        self._known[value.atom] = size
        return value

    def _size(self, value: Value) -> Size | None:
        known = uniform(value) if value.type == INDEX else None
        return self._known.get(value.atom) if known is None else int(known)

    def equation(self, equation: Equation, operands: Values) -> Values:
        primitive, sizes = equation.primitive, list(map(self._size, operands))
        if primitive is p.for_loop:
            return self._loop(equation, operands, sizes[0])
        if primitive in CONTROL:
            outer, self._is_conditional = self._is_conditional, True
            results = inline_control(self, equation, operands)
            self._is_conditional = outer
            return results
        if primitive is p.size_value:
            return [self._value(substitute(equation.params["size"], self.sizes))]
        if (old := equation.defines) and old.upper is None and operands[0].atom in self._counts:
            self._counters.append(Symbol(old.name, 0, self._counts[operands[0].atom] - 1))
            self.sizes[old] = self._counters[-1].size
            return p.define_size.bind(operands[0], defines=self._counters[-1])
        known = [size for size in sizes if size is not None]
        if is_index_check(equation) and len(known) == 2 and not self._is_conditional:
            self._note_limit(*known)
        if len(known) == len(sizes) and (folded := self._folded(equation, known)) is not None:
            return [folded]
        if primitive is p.select and (chosen := uniform(operands[0])) is not None:
            return [operands[1 if chosen else 2]]
        return super().equation(equation, operands)

    def _loop(self, equation: Equation, operands: Values, size: Size | None) -> Values:
        count, initial, fixed = loop_parts(equation, operands)

        def step(counter: Values, carried: Values) -> Values:
            if size is not None:
                self._counts[counter[0].atom] = size
            return self.inline(equation.params["body"], [*counter, *carried, *fixed])

        depth, results = len(self._counters), loop(count, initial, step)
        del self._counters[depth:]
        return results

    def _folded(self, equation: Equation, sizes: list[Size]) -> Value | None:
        function = function_of(equation)
        if function in ORDERINGS:
            sign, gap = ORDERINGS[function]
            holds = proves_at_least(difference := sign * (sizes[0] - sizes[1]), gap)
            return (
                filled((), holds, bool) if holds or proves_at_least(gap - 1, difference) else None
            )
        if equation.primitive in SIZE_ARITHMETIC:
            size = SIZE_ARITHMETIC[equation.primitive](*sizes)
        elif function is np.floor_divide and isinstance(sizes[1], int) and sizes[1] != 0:
            size = sizes[0] // sizes[1]
        else:
            return None
        is_exact = size_range(size) != ANY and len(getattr(size, "terms", ())) <= _MOST_TERMS
        return self._value(size) if is_exact else None

    def _note_limit(self, position: Size, extent: Size) -> None:
        """Note the most that one argument can be, if that keeps the position below the extent."""
        lasts: Any = tuple(counter.upper for counter in self._counters)
        for place, counter in reversed(list(enumerate(self._counters))):
            if not isinstance(slope := slope_of(position, counter), int):
                return
            extreme = {counter: lasts[place] if slope > 0 else 0} if slope else {}
            position, lasts = substitute((position, lasts), extreme)
        if any(isinstance(last, int) and last < 0 for last in lasts):
            return  # Where the position would be greatest, a loop around it is empty.
        counted = symbols_in(tuple(self._counts.values())) & self._arguments.keys()
        for symbol in counted & symbols_in(position):
            slope, room = slope_of(position, symbol), extent - 1 - substitute(position, {symbol: 0})
            is_fixed = symbols_in(room) <= symbols_in(tuple(self._program.input_types))
            if isinstance(slope, int) and slope > 0 and is_fixed:
                self.limits.setdefault(self._arguments[symbol], []).append(room // slope)


def slope_of(size: Size, symbol: Symbol) -> Size:
    """How much a size grows with each step of a symbol."""
    step: Size = substitute(size, {symbol: symbol.size + 1}) - size
    return step
