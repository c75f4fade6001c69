"""Gives threads to an ``add.at`` in place, if it has many more terms than targets.

A scatter in place runs in order on one thread. A pure one gives each chunk accumulators of its own.
"""

from __future__ import annotations

import numpy as np

from numlift.engines.native.plan.nodes import estimate
from numlift.engines.native.plan.target import Tuning
from numlift.ir import Equation, Program, Shape
from numlift.ir.value import filled
from numlift.ops import primitives as p
from numlift.ops.primitives.indexing import remaining_axes
from numlift.ops.primitives.memory import write_scatter
from numlift.ops.primitives.shorthand import Values, permute, positions
from numlift.passes.structure import repeat, restaged

_TERMS_FOR_EACH_TARGET = 8


def is_dense(scatter: Equation, shape: Shape, tuning: Tuning) -> bool:
    """Whether it adds enough terms to an array of this shape to repay copies of that."""
    terms, targets = scatter.operands[1].type, np.prod([estimate(n) for n in shape], dtype=float)
    least = max(_TERMS_FOR_EACH_TARGET * targets, tuning.fewest_private_terms)
    is_sum = scatter.params["combine"] is np.add and terms.dtype.kind in "iuf"
    return is_sum and estimate(terms.size) >= least


def with_private_sums(program: Program, tuning: Tuning) -> Program:
    """The program with each dense scatter to the caller's memory added up apart, then stored."""
    writes = (x for x in program.walk() if x.primitive is write_scatter)
    dense = {x for x in writes if is_dense(x, x.params["shape"], tuning)}
    if not dense:
        return program
    return restaged(program, lambda x, operands: _by_totals(x, operands) if x in dense else None)


def _by_totals(write: Equation, operands: Values) -> Values:
    version, terms, where, *indices = operands
    shape, axes = write.params["shape"], write.params["axes"]
    # Unlike 0.0, a negative zero leaves the elements that get no term as they are.
    terms = p.select(where, terms, filled(terms.shape, -0.0, terms.dtype))
    blank = filled(shape, -0.0, terms.dtype)
    totals = p.scatter(blank, terms, *indices, axes=axes, batch=0, combine=np.add)
    totals = permute(totals, [*axes, *remaining_axes(len(shape), axes, 0)])
    targets = (positions(totals.shape[: len(axes)], axis) for axis in range(len(axes)))
    return repeat(write, [version, totals, filled(totals.shape, True, bool), *targets])
