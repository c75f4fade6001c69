"""Merges the wrap, bounds check and clamp of a scalar index in a loop into at most one test."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from numpy.typing import NDArray

from numlift.engines.native.prepare.loops.ranges import IntegerRanges
from numlift.ir import (
    Atom,
    Dim,
    Effect,
    Equation,
    Literal,
    Program,
    Rewriter,
    Size,
    Symbol,
    as_primitive,
)
from numlift.ir.program import nested_in
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.primitives.control import INDEX
from numlift.ops.primitives.shorthand import Values
from numlift.passes.structure import LOOPS

Makers = Mapping[Atom, Equation]


@as_primitive(lambda index, extent, *, error: INDEX, effect=Effect.RAISES)
def checked_index(index: NDArray[Any], extent: NDArray[Any], *, error: Callable[..., Any]) -> Any:
    """The index, wrapped once if it is negative. Out of range, it raises."""
    if not -extent <= index < extent:
        raise error(int(index), int(extent))
    return index % extent


def out_of_order() -> Exception:
    """The error of a check that was moved. The kernel ends, and the original finds the true one."""
    return RuntimeError("a check failed in a loop whose iterations were reordered")


class CheckedIndices(Rewriter):
    """In loops, a checked index becomes a size, whose bounds let the clamps on it fold away."""

    def __init__(self, program: Program) -> None:
        self._ranges = IntegerRanges(program)
        loops = (equation for equation in program.walk() if equation.primitive in LOOPS)
        self._in_loops = {inner for loop in loops for inner in nested_in(loop)}
        self._bounded: dict[Atom, Value] = {}

    def inline(self, program: Program, arguments: Iterable[Value]) -> Values:
        enclosing, self._bounded = self._bounded, {}
        outputs = list(map(self._bounded.get, program.outputs, super().inline(program, arguments)))
        self._bounded = enclosing
        return outputs

    def equation(self, equation: Equation, operands: Values) -> Values:
        operands = list(map(self._bounded.get, equation.operands, operands))
        found = equation in self._in_loops and _index_check(equation, self._ranges.makers)
        if not found:
            return super().equation(equation, operands)
        wrapped, extent = found
        symbol = Symbol("index", 0, extent - 1)
        is_proved = self._ranges.is_inside(equation.operands[1], extent, equation)
        position = operands[1] if is_proved else checked_index(*operands[1:], **equation.params)
        p.define_size.bind(position, defines=symbol)
        self._bounded[wrapped] = p.size_value(size=symbol.size)
        return []


def is_index_check(equation: Equation) -> bool:
    """Whether it raises ``IndexError`` for one index, which it takes with the extent."""
    kind = getattr(equation.params.get("error"), "kind", None)
    return kind is IndexError and [x.type for x in equation.operands[1:]] == [INDEX, INDEX]


def _index_check(check: Equation, makers: Makers) -> tuple[Atom, Size] | None:
    """The wrapped index and the extent, if this is the check that ``checked_indices`` writes."""
    if check.primitive is not p.fail_if or len(check.operands) != 3:
        return None
    failed, index, extent = check.operands

    def spelled(atom: Atom, depth: int) -> Any:
        if isinstance(atom, Literal):
            return atom.value.tolist()
        if atom in (index, extent) or atom not in makers or not depth:
            return atom
        maker = makers[atom]
        return maker.primitive.name, *(spelled(x, depth - 1) for x in maker.operands)

    i, n = spelled(index, 0), spelled(extent, 0)
    wrapped = ("select", ("less", i, 0), ("add", i, n), i)
    expected = ("bitwise_or", ("less", wrapped, 0), ("greater_equal", wrapped, n))
    never_negative = ("bitwise_or", False, ("greater_equal", i, n))
    if index.type != INDEX or spelled(failed, 4) not in (expected, never_negative):
        return None
    size = makers[extent].params.get("size") if extent in makers else n
    above = makers[makers[failed].operands[1]]
    return (above.operands[0], size) if isinstance(size, int | Dim) and size != 0 else None
