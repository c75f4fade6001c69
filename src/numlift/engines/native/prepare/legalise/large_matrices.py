"""The Cholesky factorisation of a large matrix, as a loop of contractions over blocks of columns.

NumPy's routine spends half of its time on transposing the matrix for LAPACK and back.
"""

from __future__ import annotations

import numpy as np

from numlift.engines.native.plan.contractions import PRODUCT
from numlift.engines.native.prepare.contractions import contraction
from numlift.engines.translation import Translation
from numlift.ir import Equation, Symbol
from numlift.ir.sizes import proves_at_least, smaller
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.primitives import matrices as m
from numlift.ops.primitives.composite import solve_triangular
from numlift.ops.primitives.lapack import cholesky
from numlift.ops.primitives.shorthand import Values, branch, index, loop, zeros

_SMALLEST_ORDER = 1200  # Below it, many calls would be needed to repay the compiling.
_WIDTH = 48  # LAPACK starts no threads for a block of this order.
# Where a pivot keeps less of its diagonal element, rounding may decide whether NumPy raises.
_LEAST_PIVOT = 1e-10


class LargeMatrices(Translation):
    def matches(self, equation: Equation) -> bool:
        if equation.primitive is not cholesky:
            return False
        type = equation.operands[0].type
        is_matrix = type.ndim == 2 and type.dtype == np.float64
        return is_matrix and proves_at_least(type.shape[0], _SMALLEST_ORDER)

    def translate(self, equation: Equation, operands: Values) -> Values:
        return [_in_blocks(*operands)]


def _in_blocks(a: Value) -> Value:
    """The factor. That of a matrix which is nearly singular, or not finite, is LAPACK's."""
    order, ones = a.shape[0], (1, 1)

    def step(counter: Values, carried: Values) -> Values:
        symbol, (factor,) = Symbol("done", 0, order - 1), carried
        p.define_size.bind(counter[0] * _WIDTH, defines=symbol)
        done = symbol.size
        width, corner = smaller(_WIDTH, order - done), [index(done), index(done)]
        panel = contraction(
            p.window(a, *corner, shape=(order - done, width), steps=ones),
            factor,
            factor,
            summed=(done,),
            indices=(((done, 1, 0, 0), (0, 0, 0, 1)), ((done, 0, 1, 0), (0, 0, 0, 1))),
            formula=PRODUCT,
            left_count=1,
            bounds=(),
            subtracts=True,
            is_fused=True,
            in_order=False,
            is_watched=False,
        )
        top = cholesky(m.rows(panel, 0, width))
        solved = m.transposed(solve_triangular(top, m.transposed(panel), lower=True))
        factor = p.update_window(factor, solved, *corner, steps=ones, combine=None)
        return [p.update_window(factor, top, *corner, steps=ones, combine=None)]

    (factor,) = loop([index((order + _WIDTH - 1) // _WIDTH)], [zeros(a.type)], step)
    pivots, diagonal = (p.gather(x, p.iota(size=order), axes=(1,), batch=1) for x in (factor, a))
    is_doubtful = m.anywhere(~(pivots * pivots > _LEAST_PIVOT * diagonal))
    return branch(is_doubtful, lambda: [cholesky(a)], lambda: [factor])[0]
