"""The derivatives of factorisations."""

from __future__ import annotations

from numlift.ops.primitives.elementwise import select, strong_multiply
from numlift.ops.primitives.lapack import cholesky, det, pinv, slogdet, solve
from numlift.ops.primitives.reduction import dot
from numlift.ops.primitives.rules.cotangent import Cotangent, Tangents
from numlift.ops.primitives.shorthand import Values, move_axis, positions, spread, total
from numlift.ops.value import Value

# Up to this order, cofactors are determinants themselves, which a singular matrix has too.
_SMALL_ORDER = 8


def _transposed(a: Value) -> Value:
    return move_axis(a, a.ndim - 1, a.ndim - 2)


def _product(a: Value, b: Value) -> Value:
    lead = tuple(range(a.ndim - 2))
    return dot(a, b, batch=(lead, lead), contract=((a.ndim - 1,), (b.ndim - 2,)), strong=True)


def _rows_and_columns(a: Value) -> tuple[Value, Value]:
    return positions(a.shape, a.ndim - 2), positions(a.shape, a.ndim - 1)


def _inverse(a: Value) -> Value:
    rows, columns = _rows_and_columns(a)
    return solve(a, (rows == columns).astype(a.dtype))


def _weighted_sum(weights: Value, tangent: Value) -> Value:
    return total(strong_multiply(weights, tangent), [tangent.ndim - 2, tangent.ndim - 1])


@solve.define_jvp
def _solve_jvp(tangents: Tangents, result: Value, a: Value, b: Value) -> Value:
    of_a, of_b = tangents
    if of_a is None:
        assert of_b is not None
        return solve(a, of_b)
    moved = _product(of_a, result)
    return solve(a, -moved if of_b is None else of_b - moved)


@solve.define_transpose
def _solve_transpose(cotangent: Value, a: Value, b: Cotangent) -> None:
    b.add(solve(_transposed(a), cotangent))


@cholesky.define_jvp
def _cholesky_jvp(tangents: Values, result: Value, a: Value) -> Value:
    """NumPy reads only the lower triangle, so nothing depends on the upper one."""
    rows, columns = _rows_and_columns(a)
    symmetric = select(rows >= columns, tangents[0], _transposed(tangents[0]))
    inverse = _inverse(result)
    whitened = _product(_product(inverse, symmetric), _transposed(inverse))
    halved_triangle = (rows > columns) + 0.5 * (rows == columns)
    return _product(result, strong_multiply(halved_triangle, whitened))


@slogdet.define_jvp
def _slogdet_jvp(tangents: Values, results: Values, a: Value) -> Tangents:
    return [None, _weighted_sum(_transposed(_inverse(a)), tangents[0])]


@det.define_jvp
def _det_jvp(tangents: Values, result: Value, a: Value) -> Value:
    order, lead = a.shape[-1], a.ndim - 2
    if not (isinstance(order, int) and order <= _SMALL_ORDER):
        cofactors = spread(result, a.shape, range(lead)) * _transposed(_inverse(a))
        return _weighted_sum(cofactors, tangents[0])
    # The cofactor of (i, j) is the determinant with row i replaced by the j-th unit vector.
    shape = (*a.shape, order, order)
    i, j, row, column = (positions(shape, lead + axis) for axis in range(4))
    copies = spread(a, shape, [*range(lead), lead + 2, lead + 3])
    return _weighted_sum(det(select(row == i, (column == j).astype(a.dtype), copies)), tangents[0])


@pinv.define_jvp
def _pinv_jvp(tangents: Values, result: Value, a: Value, *, cutoff: float) -> Value:
    """Golub and Pereyra (1973), which holds where the rank stays the same."""
    left = _product(_transposed(result), _transposed(tangents[0]))
    right = _product(_transposed(tangents[0]), _transposed(result))
    outside_range = _product(result, left - _product(left, _product(a, result)))
    outside_rows = _product(right - _product(_product(result, a), right), result)
    return outside_range + outside_rows - _product(_product(result, tangents[0]), result)
