"""Reads what the user says of an ODE's Jacobian: its bands, its pattern or its values."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from numlift import capture
from numlift.capture.context.guards import specialise_shape
from numlift.capture.sparse.instances import read
from numlift.capture.sparse.matrices import added_at, fixed, taken
from numlift.passes.autodiff.scalars import held
from numlift.passes.integration.jacobian_layouts import BandedLayout, DenseLayout, JacobianLayout
from numlift.transforms.integration.capturing import floats


def layout_of_bands(lower: Any, upper: Any) -> JacobianLayout:
    """The layout with so many diagonals below and above. If both are None or negative, dense."""
    sides = [-1 if x is None else operator.index(x) for x in (lower, upper)]
    return DenseLayout() if max(sides) < 0 else BandedLayout(max(sides[0], 0), max(sides[1], 0))


def layout_of_pattern(matrix: Any) -> JacobianLayout:
    """The cheapest layout that holds the entries of a square matrix, sparse or dense."""
    if sparse.issparse(matrix):
        found = read(matrix)
        (width, _), rows, columns = found.shape, found.entries.rows, found.entries.columns
    else:
        value = specialise_shape(held(floats(matrix)), "`jac_sparsity`")
        pattern = fixed(value != 0)
        width, (rows, columns) = len(pattern), np.nonzero(pattern)
    graph = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (width, width))

    def banded(order: Any) -> BandedLayout:
        ranks = np.arange(width) if order is None else np.argsort(order)
        below = ranks[rows] - ranks[columns]
        return BandedLayout(int(below.max(initial=0)), int(-below.min(initial=0)), order)

    best = min(banded(None), banded(reverse_cuthill_mckee(graph)), key=lambda x: x.height(width))
    return best if 2 * best.height(width) <= width else DenseLayout()


def stored(matrix: Any, layout: JacobianLayout) -> Any:
    """A sparse matrix in the ``layout`` that its pattern has."""
    found = read(matrix)
    entries, width = found.entries, found.shape[0]
    places = layout.places(entries.rows, entries.columns, width)
    height: Any = layout.height(width)
    flat = added_at(height * width, places, taken(found.values, entries.numbers))
    return capture.from_value(flat.reshape((height, width)))
