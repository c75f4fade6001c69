"""The wrap, the check and the clamp of a scalar index in a loop, as one comparison."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from numlift.ir import (
    Atom,
    Dim,
    Effect,
    Equation,
    Literal,
    Program,
    Size,
    Symbol,
    Var,
    as_primitive,
)
from numlift.ops import primitives as p
from numlift.ops.primitives.control import INDEX
from numlift.passes.structure import CONTROL, LOOPS

Makers = Mapping[Atom, Equation]


@as_primitive(lambda index, extent, *, error: INDEX, effect=Effect.RAISES)
def checked_index(index: NDArray[Any], extent: NDArray[Any], *, error: Callable[..., Any]) -> Any:
    """The index, wrapped once if it is negative. Out of range, it raises."""
    if not -extent <= index < extent:
        raise error(int(index), int(extent))
    return index % extent


def out_of_order() -> Exception:
    """The error of a check that was moved. The kernel ends, and the original finds the true one."""
    return RuntimeError("a check failed in a loop whose turns were reordered")


def with_checked_indices(program: Program, repeated: bool = False) -> Program:
    """A checked index becomes a size, whose bounds let the clamps on it fold away."""
    makers: Makers = {var: equation for equation in program.equations for var in equation.results}
    equations: list[Equation] = []
    checked: dict[Atom, Atom] = {}
    for equation in program.equations:
        operands, params = tuple(checked.get(x, x) for x in equation.operands), equation.params
        if equation.primitive in CONTROL:
            inside = repeated or equation.primitive in LOOPS
            params = {name: with_checked_indices(each, inside) for name, each in params.items()}
        if repeated and (found := _index_check(equation, makers)):
            position, symbol = Var(INDEX), Symbol("index", 0, found[1] - 1)
            checked[found[0]] = bounded = Var(INDEX)
            equations += [
                Equation(checked_index, operands[1:], (position,), params, equation.source),
                Equation(p.define_size, (position,), (), {"defines": symbol}),
                Equation(p.size_value, (), (bounded,), {"size": symbol.size}),
            ]
        else:
            equations.append(replace(equation, operands=operands, params=params))
    outputs = tuple(checked.get(atom, atom) for atom in program.outputs)
    return Program(program.inputs, tuple(equations), outputs)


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
    if index.type != INDEX or spelled(failed, 4) != expected:
        return None
    size = makers[extent].params.get("size") if extent in makers else n
    below = makers[makers[failed].operands[0]]
    return (below.operands[0], size) if isinstance(size, int | Dim) and size != 0 else None
