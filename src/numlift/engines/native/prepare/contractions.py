"""``contraction``: a sum of products of array elements, whose indices are affine in its axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.engines.native.plan.contractions import AffineForm, TermFormula, add_products
from numlift.ir import ArrayType, as_primitive


@as_primitive(lambda initial, *factors, **params: ArrayType(initial.shape, initial.dtype))
def contraction(
    initial: NDArray[Any],
    *factors: NDArray[Any],
    summed: tuple[int, ...],
    indices: Sequence[Sequence[AffineForm]],
    formula: TermFormula,
    left_count: int,
    bounds: Sequence[AffineForm],
    subtracts: bool,
    is_fused: bool,
    in_order: bool,
    is_watched: bool,
) -> NDArray[Any]:
    """``initial`` plus a sum over further axes, of the extents ``summed``.

    The first ``left_count`` factors are the left ones. Each has ``indices``, which must be in
    range. A ``Contraction`` says what the other parameters mean, and which axis is of columns.
    """
    total, shape = initial.copy(), (*initial.shape, *summed)
    position = (np.ones(shape, np.int64), *np.indices(shape, sparse=True))
    spread = [
        np.broadcast_to(x[tuple(sum(map(np.multiply, form, position)) for form in forms)], shape)
        for x, forms in zip(factors, indices, strict=True)
    ]
    add_products(total, spread[:left_count], spread[left_count:], formula, bounds, subtracts)
    return total
