"""The scaled modified Bessel functions of orders 0 and 1, in float64."""

from __future__ import annotations

from collections.abc import Sequence

from numlift.engines.native.emit.maths import coefficients as c
from numlift.engines.native.emit.maths.floats import at_most, polynomial
from numlift.engines.native.llvm.text import Register

# From here on the quotients are constant, and their polynomials would soon overflow.
_ASYMPTOTIC = 2.0**55


def _decaying(size: Register, above: Sequence[float], below: Sequence[float]) -> Register:
    bounded = at_most(size, _ASYMPTOTIC)
    return polynomial(bounded, above) / polynomial(bounded, below) / (size + 1).intrinsic("sqrt")


def i0e(x: Register) -> Register:
    return _decaying(abs(x), c.I0E_P, c.I0E_Q)


def i1e(x: Register) -> Register:
    bounded = at_most(abs(x), _ASYMPTOTIC)
    size = _decaying(abs(x), c.I1E_P, c.I1E_Q) * (bounded / (bounded + 1))
    return (x < 0).select(-size, size)
