"""The step that computes a sum of products in register tiles, and its NumPy reference."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from numlift._records import NamedTuple
from numlift.engines.native.plan.operands import View
from numlift.ir import SourceLine

AffineForm: TypeAlias = tuple[Any, ...]
"""A size, followed by an integer weight for the position along each axis."""
TermFormula: TypeAlias = tuple[Any, ...]
"""One of ``OPERATIONS`` and the formulas of its operands, or "left" or "right" and a number."""

OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "absolute": abs,
    "square": lambda x: x * x,
}
PRODUCT: TermFormula = ("multiply", ("left", 0), ("right", 0))


def evaluate_term(formula: TermFormula, left: Sequence[Any], right: Sequence[Any]) -> Any:
    """The term of these factors, which may be arrays or registers."""
    name, *operands = formula
    if name in OPERATIONS:
        return OPERATIONS[name](*(evaluate_term(each, left, right) for each in operands))
    return (left if name == "left" else right)[operands[0]]


class Blocking(NamedTuple):
    """How a contraction is cut up for the registers, the caches and the threads."""

    tile_rows: int
    tile_columns: int
    depth: int
    """The positions along the blocked axis that one pass over the result adds."""
    whole_axes: int
    """How many summed axes follow the blocked one."""
    row_tiles: int
    """Those in one chunk, as with the next."""
    column_tiles: int
    packs_left: bool
    packs_right: bool


class Contraction(NamedTuple):
    """Set each element of ``result`` to a sum over the further axes that the factors have.

    The axes are those of a stack, those of the rows, one of columns, and the summed ones. No left
    factor varies along the columns, and no right factor along the rows. The columns are adjacent in
    the result.
    """

    result: View
    left: tuple[View, ...]
    right: tuple[View, ...]
    formula: TermFormula
    stack_axes: int
    bounds: tuple[AffineForm, ...]
    """A term is left out where one is negative. An element with no terms may get any value if a
    bound that does not depend on the summed axes excludes it."""
    accumulates: bool
    """Whether the sums begin with what the result holds, and not with zero."""
    subtracts: bool
    is_fused: bool
    """Whether a term that ends with a product may go into the sum without being rounded."""
    in_order: bool
    is_watched: bool
    """Whether an overflow ends the plan with ``OUT_OF_ORDER``."""
    blocking: Blocking
    source: SourceLine | None


def add_products(
    total: NDArray[Any],
    left: Sequence[NDArray[Any]],
    right: Sequence[NDArray[Any]],
    formula: TermFormula,
    bounds: Sequence[AffineForm],
    subtracts: bool,
) -> None:
    """Add to ``total``, in order, the terms that the bounds leave of factors with further axes."""
    shape, combine = left[0].shape, np.subtract if subtracts else np.add
    for summed in np.ndindex(shape[total.ndim :]):
        at, position = (..., *summed), (1, *np.indices(total.shape, sparse=True), *summed)
        tests = (sum(map(np.multiply, bound, position)) >= 0 for bound in bounds)
        term = evaluate_term(formula, [x[at] for x in left], [x[at] for x in right])
        where = functools.reduce(np.logical_and, tests, np.True_)
        combine(total, term, out=total, where=where)
