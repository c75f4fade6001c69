"""``numpy.linalg``: norms, powers, and what follows from one factorisation."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.linalg import LinAlgError

from numlift.ir.sizes import larger, proves_at_least
from numlift.ops import primitives
from numlift.ops.binding import Static, implements
from numlift.ops.broadcasting import broadcast_into, broadcast_shapes, stretch
from numlift.ops.conversion import cast, constant_int, floating
from numlift.ops.dimensions import equal_size, respell
from numlift.ops.emit import Failure, elements, emit, fail_where, literal
from numlift.ops.functions.creation import eye
from numlift.ops.functions.einsum import einsum
from numlift.ops.functions.products import dot
from numlift.ops.functions.reductions import largest, least, some, total
from numlift.ops.functions.shapes import matrix_transpose, squeeze
from numlift.ops.primitives.shorthand import branch
from numlift.ops.refusals import unsupported
from numlift.ops.value import Value, call, filled

_SlogdetResult = type(np.linalg.slogdet(np.empty((0, 0))))


def _square(a: Value) -> Value:
    if a.ndim < 2:
        raise LinAlgError(
            f"{a.ndim}-dimensional array given. Array must be at least two-dimensional"
        )
    error = Failure(LinAlgError, "Last 2 dimensions of the array must be square")
    return respell(a, (*a.shape[:-2], *[equal_size(a.shape[-2:], error)] * 2))


def _double(a: Value) -> Value:
    """NumPy factorises in double precision, whatever the result's dtype."""
    return cast(a, np.float64)


def _narrowed(result: Value, *operands: Value) -> Value:
    return cast(result, np.float32) if all(x.dtype == np.float32 for x in operands) else result


@implements(np.linalg.cholesky)
def cholesky(a: Value, upper: bool = False) -> Value:
    if upper:
        return matrix_transpose(cholesky(matrix_transpose(_square(a))))
    matrix = _double(_square(a))
    factor = emit(primitives.cholesky, matrix)
    # Success leaves zeros above the diagonal, even if the matrix held NaN.
    corner = factor[..., :1, 1:2]
    error = Failure(LinAlgError, "Matrix is not positive definite")
    fail_where(corner != corner, error)
    if not proves_at_least(matrix.shape[-1], 2):
        fail_where(matrix[..., :1, :1] <= 0, error)
    return _narrowed(factor, a)


@implements(np.linalg.solve)
def solve(a: Value, b: Value) -> Value:
    if b.ndim == 1:
        return solve(a, b[:, None])[..., 0]
    matrix = _double(_square(a))
    if not b.ndim:
        raise ValueError("solve: Input operand 1 does not have enough dimensions")
    error = Failure(ValueError, "solve: the operands' sizes {} and {} differ")
    order = equal_size([matrix.shape[-1], b.shape[-2]], error)
    lead = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    matrices = stretch(matrix, (*lead, order, order))
    solution = emit(primitives.solve, matrices, stretch(_double(b), (*lead, order, b.shape[-1])))
    fail_where(_any_singular(matrix, solution), Failure(LinAlgError, "Singular matrix"))
    return _narrowed(solution, a, b)


def _any_singular(matrix: Value, solution: Value) -> Value:
    """NaN may also come from the operands, so only then is it worth factorising again."""

    def has_zero_pivot() -> list[Value]:
        return [some(_slogdet(matrix)[0] == 0)]

    if elements(matrix) is not None:
        return has_zero_pivot()[0]
    corner = solution[..., :1, :1]
    return branch(some(corner != corner), has_zero_pivot, lambda: [filled((), False, bool)])[0]


@implements(np.linalg.inv)
def inv(a: Value) -> Value:
    a = _square(a)
    return solve(a, eye(a.shape[-1], dtype=a.dtype))


@implements(np.linalg.pinv)
def pinv(a: Value, rcond: Static = None, rtol: Static = 1e-15) -> Value:
    if a.ndim < 2:
        raise LinAlgError("Array must be at least two-dimensional")
    if rcond is not None and rtol != 1e-15:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    if rtol is None:
        longest = constant_int(larger(*a.shape[-2:]), "the size that sets the default `rtol`")
        rtol = longest * np.finfo(floating(a).dtype).eps
    fail_where(~call(np.isfinite, a), Failure(LinAlgError, "SVD did not converge"))
    cutoff = float(rtol if rcond is None else rcond)
    return _narrowed(emit(primitives.pinv, _double(a), cutoff=cutoff), a)


@implements(np.linalg.det)
def det(a: Value) -> Value:
    return _narrowed(emit(primitives.det, _double(_square(a))), a)


def _slogdet(matrix: Value) -> list[Value]:
    if (fixed := elements(matrix)) is None:
        return primitives.slogdet.bind(matrix)
    with np.errstate(all="ignore"):
        return [literal(part) for part in primitives.slogdet.evaluate(fixed)]


@implements(np.linalg.slogdet)
def slogdet(a: Value) -> Any:
    parts: list[Any] = [_narrowed(part, a) for part in _slogdet(_double(_square(a)))]
    return _SlogdetResult(*parts)


@implements(np.linalg.matrix_power)
def matrix_power(a: Value, n: int) -> Value:
    a = _square(a)
    if n == 0:
        return broadcast_into(eye(a.shape[-1], dtype=a.dtype), a.shape)
    squares = [inv(a) if n < 0 else a]
    while len(squares) < n.bit_length():
        squares.append(squares[-1] @ squares[-1])
    return functools.reduce(operator.matmul, (x for k, x in enumerate(squares) if abs(n) >> k & 1))


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Value]) -> Value:
    if len(arrays) < 2:
        raise ValueError("Expecting at least two arrays.")
    if len(arrays) == 2:
        return dot(*arrays)
    labels, last = [[k, k + 1] for k in range(len(arrays))], len(arrays) - 1
    labels[0], labels[last] = labels[0][-arrays[0].ndim :], labels[last][: arrays[last].ndim]
    if any(x.ndim != len(own) for x, own in zip(arrays, labels, strict=True)):
        raise LinAlgError("Array must be two-dimensional")
    for left, right in itertools.pairwise(arrays):
        equal_size([left.shape[-1], right.shape[0]], Failure(ValueError, "shapes not aligned"))
    return einsum(*itertools.chain(*zip(arrays, labels, strict=True)))


@implements(np.linalg.vector_norm)
def vector_norm(x: Value, axis: Static = None, keepdims: bool = False, ord: Static = 2) -> Value:
    x = floating(x)
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order '{ord}' for vectors")
    if ord in (2, None):
        return call(np.sqrt, total(x * x, axis, keepdims=keepdims))
    if ord == np.inf:
        return largest(abs(x), axis, keepdims=keepdims, initial=0)
    if ord == -np.inf:
        return least(abs(x), axis, keepdims=keepdims)
    if ord == 0:
        return total(x != 0, axis, x.dtype, keepdims)
    power = filled((), ord, x.dtype)
    return total(abs(x) ** power, axis, keepdims=keepdims) ** (1 / power)


def _matrix_norm(x: Value, ord: Any, rows: int, columns: int) -> Value:
    """With both axes kept."""
    if ord in (None, "fro", "f"):
        return vector_norm(x, (rows, columns), keepdims=True)
    if ord in (2, -2, "nuc"):
        raise unsupported("a matrix norm that needs singular values", "Use 'fro', 1 or `np.inf`.")
    if ord not in (1, -1, np.inf, -np.inf):
        raise ValueError("Invalid norm order for matrices.")
    summed, compared = (rows, columns) if abs(ord) == 1 else (columns, rows)
    sums = vector_norm(x, summed, keepdims=True, ord=1)
    return vector_norm(sums, compared, keepdims=True, ord=np.copysign(np.inf, ord))


@implements(np.linalg.norm)
def norm(x: Value, ord: Static = None, axis: Static = None, keepdims: bool = False) -> Value:
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        return vector_norm(x, axes, keepdims, ord)
    if len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    result = _matrix_norm(x, ord, *axes)
    return result if keepdims else squeeze(result, axes)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Value, keepdims: bool = False, ord: Static = "fro") -> Value:
    return norm(x, ord, (-2, -1), keepdims)
