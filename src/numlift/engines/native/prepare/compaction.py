"""Finds where a mask is true in one pass, in place of a scan, a select, a range and a scatter."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.ir import Atom, Equation, Literal, Primitive, Program, Rewriter, as_primitive
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.passes.optimisation.dead_code import eliminate_dead_code


@as_primitive(lambda x, mask: x)
def compact(x: NDArray[Any], mask: NDArray[Any]) -> NDArray[Any]:
    """``x`` with the position of each true element at its rank, and of each false one at 0."""
    slots = np.where(mask, np.cumsum(mask), 0)
    found: NDArray[Any] = p.scatter.evaluate(
        x, np.arange(mask.size), slots, axes=(0,), batch=0, combine=None
    )
    return found


def with_compactions(program: Program) -> Program:
    """The program with ``compact`` in the place of each scatter that does just that."""
    if not any(equation.primitive is p.accumulate for equation in program.walk()):
        return program
    makers: dict[Atom, Equation] = {x: each for each in program.walk() for x in each.results}
    masks = {x: mask for x in program.walk() if (mask := _mask_of(x, makers))}
    return eliminate_dead_code(_Compacting(masks).rewrite(program)) if masks else program


def _mask_of(scatter: Equation, makers: Mapping[Atom, Equation]) -> Atom | None:
    def made(atom: Atom, primitive: Primitive) -> Equation | None:
        return maker if (maker := makers.get(atom)) and maker.primitive is primitive else None

    def unshaped(atom: Atom) -> Atom:
        return unshaped(reshape.operands[0]) if (reshape := made(atom, p.reshape)) else atom

    if scatter.primitive is not p.scatter or scatter.params["combine"] or scatter.params["batch"]:
        return None
    base, update, slots, *_ = scatter.operands
    if base.type.ndim != 1 or not made(update, p.iota) or not (select := made(slots, p.select)):
        return None
    mask, ranks, spare = select.operands
    scan = made(ranks, p.accumulate)
    if scan is None or scan.params["combine"] is not np.add or not isinstance(spare, Literal):
        return None
    ones = made(unshaped(scan.operands[0]), p.convert)
    is_of_mask = ones is not None and unshaped(ones.operands[0]) is unshaped(mask)
    return mask if is_of_mask and not spare.value.any() else None


class _Compacting(Rewriter):
    def __init__(self, masks: Mapping[Equation, Atom]) -> None:
        self._masks = masks
        self._values: dict[Atom, Value] = {}

    def equation(self, equation: Equation, operands: list[Value]) -> list[Value]:
        if equation.primitive is p.select:
            self._values[equation.operands[0]] = operands[0]
        if equation in self._masks:
            return [compact(operands[0], self._values[self._masks[equation]])]
        return super().equation(equation, operands)
