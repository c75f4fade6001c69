"""Operations that are best written out as others."""

from __future__ import annotations

import functools
import operator

import numpy as np

from numlift.engines.native.fusion.nodes import estimate
from numlift.engines.native.legalise.translation import Translation
from numlift.ir import Equation
from numlift.ir.sizes import product
from numlift.ops import primitives as p
from numlift.ops.primitives import matrices as m
from numlift.ops.primitives.reduction import identity
from numlift.ops.primitives.rules.reduction import running
from numlift.ops.primitives.shorthand import Values, branch, section, stage
from numlift.ops.value import Value, filled

# Systems up to this order are solved across the lanes of a vector, if there are enough of them.
_SMALL_ORDER, _FEWEST_SYSTEMS = 4, 16
# A pivot so much smaller than the terms that made it may be zero by LAPACK's rounding.
_DOUBTFUL_PIVOT = 2.0**-36


class Expansion(Translation):
    def concerns(self, equation: Equation) -> bool:
        primitive = equation.primitive
        if primitive is p.solve:
            a, b = (atom.type for atom in equation.operands)
            small = all(size in range(1, _SMALL_ORDER + 1) for size in b.shape[-2:])
            return (
                small and a.dtype.kind == "f" and estimate(product(a.shape[:-2])) >= _FEWEST_SYSTEMS
            )
        if primitive not in (p.reduce, p.accumulate, p.update_window):
            return isinstance(primitive, p.Composite)
        combine, dtype = equation.params["combine"], equation.results[0].type.dtype
        if dtype == np.float16:  # Each step rounds.
            return primitive is not p.reduce and combine in (np.add, np.multiply, np.subtract)
        return dtype.kind == "c" and combine not in (None, np.add)

    def translate(self, equation: Equation, operands: Values) -> Values:
        primitive, params = equation.primitive, equation.params
        if isinstance(primitive, p.Composite):
            compose = functools.partial(primitive.compose, **params)
            return self.inline(stage(compose, [x.type for x in operands])[0], operands)
        if primitive is p.solve:
            return [_solve_small(*operands)]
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


def _solve_small(a: Value, b: Value) -> Value:
    """Elimination with partial pivoting. LAPACK has the last word on what may be singular."""
    *lead, order, width = map(estimate, b.shape)
    joined = p.concatenate(a, b, axis=a.ndim - 1)
    rows = [[joined[..., i, j] for j in range(order + width)] for i in range(order)]
    scales = [sum(abs(row[k]) for row in rows) for k in range(order)]
    for k in range(order):
        for i in range(k + 1, order):
            swap = abs(rows[i][k]) > abs(rows[k][k])
            pairs = list(zip(rows[k], rows[i], strict=True))
            rows[k] = [p.select(swap, y, x) for x, y in pairs]
            rows[i] = [p.select(swap, x, y) for x, y in pairs]
        for i in range(k + 1, order):
            factor = rows[i][k] / rows[k][k]
            rows[i] = [y - factor * x for x, y in zip(rows[k], rows[i], strict=True)]
    solved: dict[int, Values] = {}
    for i, row in reversed(list(enumerate(rows))):
        solved[i] = [
            (row[order + c] - sum(row[j] * x[c] for j, x in solved.items())) / row[i]
            for c in range(width)
        ]
    cells = [x[..., None] for i in range(order) for x in solved[i]]
    quick = p.reshape(p.concatenate(*cells, axis=len(lead)), shape=b.shape)
    clear = (abs(rows[k][k]) > _DOUBTFUL_PIVOT * scales[k] for k in range(order))
    doubtful = ~functools.reduce(operator.and_, clear)

    def carefully() -> Values:
        return [p.select(m.in_each_element(doubtful, b.shape), p.solve(a, b), quick)]

    return branch(m.anywhere(doubtful), carefully, lambda: [quick])[0]
