"""The derivatives of a few eigenvectors of a tridiagonal matrix, in time linear in its order."""

from __future__ import annotations

from typing import Any

import numpy as np

from numlift.ir.context import trace_context
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.functions.reductions import largest
from numlift.ops.primitives import matrices as m
from numlift.ops.scipy_linalg.band_elimination import band_factors, shifted, solve_bands

# A shift misses its eigenvalue by this share of the matrix, so that no pivot is zero.
_MISS = 3.7 * float(np.finfo(float).eps)


def _applied(bands: Value, x: Value) -> Value:
    diagonal, beside = bands[..., 0, :, None], bands[..., 1, :, None]
    return diagonal * x + beside * shifted(x, -2, 1) + shifted(beside * x, -2, -1)


def projected_pencil(bands: Value, values: Value, vectors: Value) -> tuple[Value, Value, Value]:
    """A basis that follows the span of the held ``vectors``, and the matrix and metric on it.

    ``bands`` has the diagonal and the padded off-diagonal. Each step of the chord method leaves
    the basis as it is, and makes one more order of its derivatives right.
    """
    held: Any = p.cancelling(bands)
    scale = largest(abs(held), (-2, -1), keepdims=True)
    diagonals = held[..., :1, :] - values[..., None] - _MISS * (scale + (scale == 0))
    beside: Any = np.broadcast_to(held[..., 1:, :], diagonals.shape)
    systems: Any = np.stack([shifted(beside, -1, -1), diagonals, beside], axis=-2)
    factors = band_factors.bind(systems, lower=1, upper=1, definite=False)

    def outside(x: Value) -> Value:
        return x - vectors @ (m.transposed(vectors) @ x)

    basis = vectors
    for _ in range(trace_context.derivative_order):
        image = _applied(bands, basis)
        residual = image - basis @ (m.transposed(vectors) @ image)
        sides = m.transposed(residual - p.cancelling(residual))[..., None]
        steps = solve_bands(systems, *factors, sides, lower=1, upper=1, transposed=False)
        basis = basis - outside(m.transposed(steps[..., 0]))
    return basis, m.transposed(basis) @ _applied(bands, basis), m.transposed(basis) @ basis
