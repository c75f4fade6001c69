"""The ufuncs that compare numbers, by family, and a test for equations that branch on floats."""

from __future__ import annotations

import numpy as np

from numlift.ir import Equation
from numlift.ir.program import nested_in
from numlift.ops import primitives as p

BELOW, ABOVE = (np.less, np.less_equal), (np.greater, np.greater_equal)
EQUALITIES = (np.equal, np.not_equal)
COMPARISONS = frozenset({*BELOW, *ABOVE, *EQUALITIES})
EXTREMA = frozenset({np.maximum, np.minimum, np.fmax, np.fmin})

_BY_SIGN = tuple(map(p.ufunc, (np.sign, np.copysign, np.heaviside)))


def decides_by_floats(equation: Equation) -> bool:
    """Whether it, or an equation inside it, compares floats, ranks them or takes their signs."""
    return any(
        each.operands[0].type.dtype.kind in "fc"
        and (each.results[0].type.dtype.kind in "bi" or each.primitive in _BY_SIGN)
        for each in (equation, *nested_in(equation))
        if each.operands and each.results
    )
