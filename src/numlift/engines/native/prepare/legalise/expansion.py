"""Expands composites, small factorisations, and complex or float16 scans into other primitives."""

from __future__ import annotations

import numpy as np

from numlift.engines.native.prepare.legalise.small_matrices import factorise_small, is_small
from numlift.engines.translation import Translation
from numlift.ir import Equation, Program
from numlift.ir.value import Value, filled
from numlift.ops import primitives as p
from numlift.ops.primitives.recurrence import linear_recurrence
from numlift.ops.primitives.reduction import identity
from numlift.ops.primitives.rules.reduction import running
from numlift.ops.primitives.shorthand import Values, section, stage
from numlift.passes.structure import LOOPS, inline


class Expansion(Translation):
    def __init__(self, program: Program) -> None:
        loops = (equation for equation in program.walk() if equation.primitive in LOOPS)
        self._in_loops = {inner for loop in loops for inner in loop.params["body"].walk()}

    def _is_small(self, equation: Equation) -> bool:
        return is_small(equation, equation in self._in_loops)

    def matches(self, equation: Equation) -> bool:
        primitive = equation.primitive
        if isinstance(primitive, p.Pointwise) or primitive is linear_recurrence:
            return False  # It is one node of the graph.
        if primitive not in (p.reduce, p.accumulate, p.update_window):
            return self._is_small(equation) or isinstance(primitive, p.Composite)
        combine, dtype = equation.params["combine"], equation.results[0].type.dtype
        if dtype == np.float16:  # Each step rounds.
            return primitive is not p.reduce and combine in (np.add, np.multiply, np.subtract)
        return dtype.kind == "c" and combine not in (None, np.add)

    def translate(self, equation: Equation, operands: Values) -> Values:
        primitive, params = equation.primitive, equation.params
        if isinstance(primitive, p.Composite):
            composition = primitive.program(*(x.type for x in operands), **params)
            # A copy, with sizes of its own, since it may be used twice.
            fresh, _ = stage(lambda xs: inline(composition, xs), composition.input_types)
            return self.inline(fresh, operands)
        if self._is_small(equation):
            return factorise_small(equation, operands)
        if primitive is p.accumulate:
            return [running(*operands, **params)]
        if primitive is p.reduce:
            return [_reduce_in_order(*operands, **params)]
        (x, update, *starts), steps = operands, params["steps"]
        old = p.window(x, *starts, shape=update.shape, steps=steps)
        new = p.ufunc(params["combine"])(old, update)
        return [p.update_window(x, new, *starts, steps=steps, combine=None)]


def _reduce_in_order(x: Value, *, combine: np.ufunc, axes: tuple[int, ...]) -> Value:
    for axis in reversed(axes):
        before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        start = filled((*before, 1, *after), identity(combine, x.dtype), x.dtype)
        steps = running(p.concatenate(start, x, axis=axis), combine=combine, axis=axis)
        x = p.reshape(section(steps, axis, size, 1), shape=(*before, *after))
    return x
