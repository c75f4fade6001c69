"""How ``scipy.linalg`` checks and converts its arguments."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from numlift.ir import Size
from numlift.ir.value import Value, call
from numlift.ops.broadcasting import broadcast_shapes, stretch
from numlift.ops.conversion import cast
from numlift.ops.emit import Failure, fail_where
from numlift.ops.functions import linalg
from numlift.ops.functions.shapes import with_ndim
from numlift.ops.matching import equal_size, respell
from numlift.ops.primitives.shorthand import Values

MAY_OVERWRITE = ("overwrite_a", "overwrite_ab", "overwrite_b")


def checked(check_finite: bool, *operands: Value) -> Values:
    """The operands in the dtype of SciPy's result."""
    for x in operands if check_finite else ():
        fail_where(
            ~call(np.isfinite, x), Failure(ValueError, "array must not contain infs or NaNs")
        )
    dtype = np.result_type(*(x.dtype for x in operands), np.float32)
    return [cast(x, dtype) for x in operands]


def matrix(a: Value) -> Value:
    if a.ndim < 2:
        raise ValueError(f"expected a matrix, not an array of {a.ndim} dimensions")
    return a


def square(a: Value) -> Value:
    return linalg.square(with_ndim(a, 2), ValueError)


def shaped(a: Value, rows: Size, columns: Size) -> Value:
    """``a``, which must hold matrices of this shape."""
    error = Failure(ValueError, "the shapes of the matrices are not compatible: {} is not {}")
    equal_size([a.shape[-2], rows], error)
    equal_size([a.shape[-1], columns], error)
    return respell(a, (*a.shape[:-2], rows, columns))


def stacked(*matrices: Value) -> Values:
    """The matrices, with their leading axes broadcast together."""
    lead = broadcast_shapes(*(x.shape[:-2] for x in matrices))
    return [stretch(x, (*lead, *x.shape[-2:])) for x in matrices]


def on_columns(solve: Callable[[Value], Value], b: Value, order: Size) -> Value:
    """``solve`` of the right-hand sides ``b``, which may be one vector, and have ``order`` rows."""
    if b.ndim == 1:
        return on_columns(solve, b[:, None], order)[..., 0]
    return solve(shaped(matrix(b), order, b.shape[-1]))
