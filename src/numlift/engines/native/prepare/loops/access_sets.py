"""Dependence analysis for ``for`` loops: which elements each iteration reads and writes.

Indices are followed as polynomials of sizes. Iterations are independent if the symbols' bounds
prove that none accesses an element that another writes.
"""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from numlift._records import NamedTuple
from numlift.engines.native.prepare.loops.checks import checked_index
from numlift.ir import Atom, Equation, Literal, Program, Size, Symbol, Var
from numlift.ir.sizes import proves_at_least, substitute, symbols_in
from numlift.ops import primitives as p
from numlift.ops.dimensions import SIZE_ARITHMETIC, within
from numlift.ops.primitives.control import INDEX
from numlift.passes.structure import CONTROL, loop_parts

# Beyond these, the proofs would take longer than the rest of compiling.
_MOST_TERMS, _MOST_PAIRS = 8, 400

_independent: weakref.WeakKeyDictionary[Equation, list[bool]] = weakref.WeakKeyDictionary()


class IndexRange(NamedTuple):
    """Positions from ``first`` to ``last`` along an axis, unless it lies outside and is clamped."""

    first: Size
    last: Size
    is_inside: bool


class ArrayAccess(NamedTuple):
    """A ``window`` or an ``update_window`` of one of the body's inputs."""

    equation: Equation
    array: Var
    ranges: tuple[IndexRange, ...]

    @property
    def writes(self) -> bool:
        return self.equation.primitive is p.update_window


class AccessSet:
    """The accesses of one ``iteration``. Each other integer that varies is a symbol of its own.

    Inner loops that are given ``counters`` make only that iteration.
    """

    def __init__(
        self,
        loop: Equation,
        iteration: Size,
        fixed: dict[Atom, Size] | None = None,
        counters: dict[Equation, Size] | None = None,
    ) -> None:
        body = loop.params["body"]
        (counter,), carried, others = loop_parts(loop, body.inputs)
        self.fixed = fixed or {var: _unknown() for var in others if var.type == INDEX}
        self.accesses: list[ArrayAccess] = []
        self.escaped: set[Var] = set()
        """The inputs that are used in any other way, or replaced."""
        self._counters = counters or {}
        self._iteration = symbols_in((iteration, *self._counters.values()))
        self._sizes: dict[Symbol, Size] = {}
        self._values: dict[Atom, Size] = {counter: iteration, **self.fixed}
        self._declared: dict[Atom, Size] = {}  # In the program's own symbols, with their bounds.
        self._false: set[Atom] = set()
        self.arrays: dict[Atom, Var] = {var: var for var in body.inputs[1:]}
        """The input that each variable is a state of."""
        self._visit(body)
        self._join(carried, body.outputs)

    def _value(self, atom: Atom) -> Size:
        if isinstance(atom, Literal):
            return int(atom.value)
        if atom not in self._values:
            self._values[atom] = _unknown()
        return self._values[atom]

    def _join(self, ours: Sequence[Atom], theirs: Sequence[Atom]) -> None:
        for pair in zip(ours, theirs, strict=True):
            if self.arrays.get(pair[0]) is not self.arrays.get(pair[1]):
                self._escape(pair)

    def _escape(self, atoms: Sequence[Atom]) -> None:
        self.escaped.update(self.arrays[atom] for atom in atoms if atom in self.arrays)

    def _alias(self, sources: Sequence[Atom], targets: Sequence[Var]) -> None:
        pairs = zip(sources, targets, strict=False)
        self.arrays.update({new: self.arrays[old] for old, new in pairs if old in self.arrays})

    def _visit(self, program: Program) -> None:
        for equation in program.equations:
            primitive, operands = equation.primitive, equation.operands
            if primitive in CONTROL:
                self._visit_nested(equation)
            elif primitive in (p.window, p.update_window) and operands[0] in self.arrays:
                self._record(equation)
            else:
                self._escape(operands)
                self._compute(equation)

    def _visit_nested(self, equation: Equation) -> None:
        is_cond = equation.primitive is p.cond
        given = equation.operands[is_cond:]
        self._escape(equation.operands[:1])
        for nested in equation.programs:
            self._alias(given, nested.inputs)
            pairs = list(zip(given, nested.inputs, strict=True))
            for atom, var in pairs if is_cond else loop_parts(equation, pairs)[2]:
                if var.type == INDEX:
                    self._values[var] = self._value(atom)
                    if atom in self._declared:
                        self._declared[var] = self._declared[atom]
            if equation.primitive is p.for_loop:
                any_one = Symbol("i", 0, self._value(given[0]) - 1).size
                self._values[nested.inputs[0]] = self._counters.get(equation, any_one)
            self._visit(nested)
        last = equation.programs[-1]
        other = equation.programs[0].outputs if is_cond else loop_parts(equation, last.inputs)[1]
        self._join(other, last.outputs)
        self._alias(last.outputs, equation.results)

    def _record(self, equation: Equation) -> None:
        whole, *starts = equation.operands
        part: Atom = equation.results[0]
        if equation.primitive is p.update_window:
            self._alias([whole], equation.results)
            self._escape([part := starts.pop(0)])
        self._escape(starts)
        geometry = (starts, part.type.shape, equation.params["steps"], whole.type.shape)
        self.accesses.append(
            ArrayAccess(equation, self.arrays[whole], tuple(map(self._range, *geometry)))
        )

    def _range(self, start: Atom, size: Size, step: int, extent: Size) -> IndexRange:
        def ends(first: Size, size: Size) -> list[Size]:
            return [first, first + (size - 1) * step][:: 1 if step > 0 else -1]

        first, last = ends(self._value(start), substitute(size, self._sizes))
        spellings = [[first, last]]
        spellings += [ends(self._declared[start], size)] if start in self._declared else []
        inside = (proves_at_least(a, 0) and proves_at_least(extent - 1, b) for a, b in spellings)
        return IndexRange(first, last, any(inside))

    def _compute(self, equation: Equation) -> None:
        primitive, operands = equation.primitive, equation.operands
        if (symbol := equation.defines) is not None:
            value, bounds = self._value(operands[0]), (symbol.lower, symbol.upper)
            if self._iteration.isdisjoint(symbols_in(value)):
                value = Symbol(symbol.name, *substitute(bounds, self._sizes)).size
            self._sizes[symbol] = value
        elif primitive is p.size_value:
            self._declared[equation.results[0]] = equation.params["size"]
            self._values[equation.results[0]] = substitute(equation.params["size"], self._sizes)
        elif operands and operands[-1].type == INDEX and equation.results:
            self._compute_integer(primitive, operands, equation.results[0])

    def _compute_integer(self, primitive: Any, operands: Sequence[Atom], result: Var) -> None:
        if primitive in SIZE_ARITHMETIC:
            value = SIZE_ARITHMETIC[primitive](*map(self._value, operands))
            if len(getattr(value, "terms", ())) > _MOST_TERMS:
                return
            self._values[result] = value
            declared = [
                self._value(x) if isinstance(x, Literal) else self._declared.get(x)
                for x in operands
            ]
            if None not in declared:
                self._declared[result] = SIZE_ARITHMETIC[primitive](*declared)
        elif primitive is p.ufunc(np.less) and proves_at_least(*map(self._value, operands)):
            self._false.add(result)
        elif primitive is p.select and operands[0] in self._false:
            self._values[result] = self._value(operands[2])
        elif primitive is checked_index and within(self._value(operands[0]), 0, None):
            self._values[result] = self._value(operands[0])

    def of(self, array: Var) -> list[ArrayAccess]:
        return [access for access in self.accesses if access.array is array]


def _unknown() -> Size:
    return Symbol("unknown", None, None).size


def independent(loop: Equation) -> list[bool]:
    """For each carried value, whether no iteration accesses an element that another one writes."""
    if loop not in _independent:
        _independent[loop] = _find_independent(loop)
    return _independent[loop]


def _find_independent(loop: Equation) -> list[bool]:
    carried = loop_parts(loop, loop.params["body"].inputs)[1]
    if not any(var.type.ndim for var in carried):
        return [False] * len(carried)
    count = loop.operands[0]
    most = int(count.value) - 1 if isinstance(count, Literal) else None
    iteration = Symbol("iteration", 0, most).size
    earlier = AccessSet(loop, iteration)
    later = functools.cache(
        lambda: AccessSet(loop, Symbol("later", iteration + 1, most).size, earlier.fixed)
    )
    return [
        bool(var.type.ndim)
        and var not in earlier.escaped
        and apart(earlier.of(var), later().of(var))
        for var in carried
    ]


def apart(ours: Sequence[ArrayAccess], theirs: Sequence[ArrayAccess]) -> bool:
    """Whether neither side accesses an element that the other writes."""

    def distinct(accesses: Sequence[ArrayAccess]) -> dict[Any, None]:
        return dict.fromkeys((access.ranges, access.writes) for access in accesses)

    pairs = itertools.product(distinct(ours), distinct(theirs))
    clashes = [(a, b) for (a, writes), (b, also) in pairs if writes or also]
    return len(clashes) <= _MOST_PAIRS and all(any(map(_disjoint, a, b)) for a, b in clashes)


def _disjoint(a: IndexRange, b: IndexRange) -> bool:
    if not (a.is_inside and b.is_inside):
        return False
    return proves_at_least(b.first, a.last + 1) or proves_at_least(a.first, b.last + 1)
