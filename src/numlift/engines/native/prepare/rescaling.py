"""A pass that makes sums safe from overflow in any order, for a call in which one overflowed.

SIMD lanes and threads add in another order than NumPy, so a partial sum may overflow where NumPy's
does not. Scaling the terms down by a power of two rules that out, and changes no digit of a large
one.
"""

from __future__ import annotations

import numpy as np

from numlift.engines.translation import Translation
from numlift.ir import Equation, Program
from numlift.ir.sizes import product
from numlift.ir.value import call
from numlift.ops import primitives as p
from numlift.ops.primitives.reduction import free_axes
from numlift.ops.primitives.shorthand import Values
from numlift.ops.ufuncs import select
from numlift.passes.structure import repeat

_SCALE = 2.0**48  # More than any number of terms.


def with_rescaled_sums(program: Program, dots: bool) -> Program:
    """``program``, with a scaled copy beside each of the user's sums, used where that overflows.

    ``dots`` says whether products with a vector count as sums.
    """
    rescaling = _Rescaling(dots)
    return rescaling.outermost(program) if rescaling.applies(program) else program


def is_plain_sum(equation: Equation) -> bool:
    """Whether it is a floating sum or a product with a vector, which the user wrote."""
    if equation.relaxed or equation.primitive not in (p.reduce, p.dot):
        return False
    if equation.results[0].type.dtype.char not in "fdFD":
        return False
    if equation.primitive is p.reduce:
        return equation.params["combine"] is np.add
    batch, contract = equation.params["batch"], equation.params["contract"]
    return any(
        product(x.type.shape[k] for k in free_axes(x.type.ndim, batch[side], contract[side])) == 1
        for side, x in enumerate(equation.operands)
    )


class _Rescaling(Translation):
    def __init__(self, dots: bool) -> None:
        self._dots = dots

    def matches(self, equation: Equation) -> bool:
        return is_plain_sum(equation) and (self._dots or equation.primitive is p.reduce)

    def translate(self, equation: Equation, operands: Values) -> Values:
        (plain,) = repeat(equation, operands)
        (small,) = repeat(equation, [operands[0] * (1 / _SCALE), *operands[1:]])
        scaled = small * _SCALE
        return [select(call(np.isfinite, scaled) & ~call(np.isfinite, plain), scaled, plain)]
