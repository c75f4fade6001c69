"""Generic directions: numbers that are the same at every call, but share no pattern with a model.

A derivative along one such direction stands in for the whole Jacobian in checks at run time.
"""

from __future__ import annotations

import numpy as np

from numlift.ir import ArrayType, Shape
from numlift.ir.value import Value, filled
from numlift.ops import primitives as p
from numlift.ops.primitives.shorthand import Values, serial_numbers
from numlift.passes.autodiff.scalars import finite_or_zero, held

GOLDEN = (5**0.5 - 1) / 2


def scrambled(shape: Shape, salt: int) -> Value:
    """A hash of each element's position and the ``salt``, as a double in [0, 1)."""
    bits = p.convert(serial_numbers(shape), dtype=np.dtype(np.uint64)) + np.uint64((salt + 1) << 32)
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        bits = bits * np.uint64(multiplier)
        bits = bits ^ (bits >> np.uint64(31))
    return p.convert(bits >> np.uint64(11), dtype=np.dtype(np.float64)) * 2.0**-53


def generic(type: ArrayType, salt: int) -> Value:
    """An array of numbers between -0.6 and 1.4. A scalar is a constant, and is not near zero."""
    if not type.shape:
        return filled((), 0.9 + 0.5 * np.cos(2.4 * salt), type.dtype)
    return p.convert(2 * scrambled(type.shape, salt) - 0.6, dtype=type.dtype)


def generic_tangents(point: Values) -> Values:
    """A tangent for each value, of about its size or else of about 1."""
    sizes = (abs(finite_or_zero(held(x))) + 1 for x in point)
    return [generic(point[salt].type, salt) * size for salt, size in enumerate(sizes)]
