"""The derivatives of eigenvalues, singular values, their vectors, and least squares.

Vectors that share a value have infinite slopes, which strong zeros remove where nothing needs them.
"""

from __future__ import annotations

import functools

import numpy as np

from numlift.ir.sizes import proves_at_least
from numlift.ir.value import Value
from numlift.ops.primitives import lapack
from numlift.ops.primitives import matrices as m
from numlift.ops.primitives.composite import pinv
from numlift.ops.primitives.elementwise import convert
from numlift.ops.primitives.layout import concatenate
from numlift.ops.primitives.parts import conjugated, from_parts, imag, real, real_part
from numlift.ops.primitives.reduction import reduce
from numlift.ops.primitives.rules.cotangent import Tangents
from numlift.ops.primitives.rules.lapack import hermitian, residual_change
from numlift.ops.primitives.shorthand import Values


def _reciprocal_gaps(values: Value) -> Value:
    """``1 / (values[j] - values[i])``, and zero on the diagonal."""
    across = m.in_each_row(values, values.shape[-1])
    return m.only(m.band(across.shape) != 0, 1 / (across - m.transposed(across)))


def _column_products(a: Value, b: Value) -> Value:
    return real_part(m.column_sums(m.scaled(conjugated(a), b)))


def _eigh_jvp(lower: bool, tangents: Values, results: Values, a: Value) -> Values:
    values, vectors = results
    moved = m.product(hermitian(tangents[0], lower), vectors)
    rotation = m.scaled(_reciprocal_gaps(values), m.product(m.adjoint(vectors), moved))
    return [_column_products(vectors, moved), m.product(vectors, rotation)]


@lapack.eig.define_jvp
def _eig_jvp(tangents: Values, results: Values, a: Value) -> Values:
    """LAPACK gives each vector unit length, and makes its largest element real."""
    values, vectors = results
    change = lapack.solve(vectors, m.product(convert(tangents[0], dtype=values.dtype), vectors))
    free = m.product(vectors, m.scaled(_reciprocal_gaps(values), change))
    sizes = m.only(imag(vectors) == 0, abs(vectors))
    largest = reduce(sizes, combine=np.maximum, axes=(a.ndim - 2,))
    anchors = m.only(sizes == m.in_each_row(largest, a.shape[-1]), real(vectors))
    rotation = m.scaled(
        1 / _column_products(anchors, anchors), _column_products(anchors, imag(free))
    )
    drift = m.in_each_row(from_parts(_column_products(vectors, free), rotation), a.shape[-1])
    return [m.diagonal(change), free - m.scaled(vectors, drift)]


@lapack.svd.define_jvp
def _svd_jvp(tangents: Values, results: Values, a: Value) -> Values:
    (tangent,), (u, s, vh), (height, width) = tangents, results, a.shape[-2:]
    v = m.adjoint(vh)
    moved = m.product(tangent, v)
    change = m.product(m.adjoint(u), moved)
    across = m.in_each_row(s, s.shape[-1])
    reciprocal_sums = 0.5 / (across + m.transposed(across))
    if a.dtype.kind != "c":
        reciprocal_sums = m.only(m.band(across.shape) != 0, reciprocal_sums)
    together = m.scaled(0.5 * _reciprocal_gaps(s), change + m.adjoint(change))
    apart = m.scaled(reciprocal_sums, change - m.adjoint(change))
    of_u, of_v = m.product(u, together + apart), m.product(v, together - apart)
    if not proves_at_least(width, height):
        of_u += m.scaled_columns(1 / s, moved - m.product(u, change))
    if not proves_at_least(height, width):
        outside = m.product(m.adjoint(tangent), u) - m.product(v, m.adjoint(change))
        of_v += m.scaled_columns(1 / s, outside)
    return [of_u, _column_products(u, moved), m.adjoint(of_v)]


@lapack.svd_full.define_jvp
def _svd_full_jvp(tangents: Values, results: Values, a: Value) -> Values:
    """The extra vectors turn only as far as they must to stay orthogonal to the others."""
    u, s, vh = results
    rank = s.shape[-1]
    of_u, of_s, of_vh = _svd_jvp(tangents, [m.columns(u, 0, rank), s, m.rows(vh, 0, rank)], a)

    def completed(vectors: Value, tangent: Value) -> Value:
        if vectors.shape == tangent.shape:
            return tangent
        extra = m.columns(vectors, rank, vectors.shape[-1] - rank)
        rotation = m.product(m.columns(vectors, 0, rank), m.product(m.adjoint(tangent), extra))
        return concatenate(tangent, -rotation, axis=a.ndim - 1)

    return [completed(u, of_u), of_s, m.adjoint(completed(m.adjoint(vh), m.adjoint(of_vh)))]


def _values_jvp(
    whole: lapack.Lapack, place: int, tangents: Values, result: Value, a: Value
) -> Value:
    """The values alone change as they do in the ``whole`` factorisation."""
    assert whole.jvp_rule is not None
    change: Value = whole.jvp_rule(tangents, whole.bind(a), a)[place]
    return change


lapack.eigh_lower.define_jvp(functools.partial(_eigh_jvp, True))
lapack.eigh_upper.define_jvp(functools.partial(_eigh_jvp, False))
lapack.eigvalsh_lower.define_jvp(functools.partial(_values_jvp, lapack.eigh_lower, 0))
lapack.eigvalsh_upper.define_jvp(functools.partial(_values_jvp, lapack.eigh_upper, 0))
lapack.eigvals.define_jvp(functools.partial(_values_jvp, lapack.eig, 0))
lapack.svdvals.define_jvp(functools.partial(_values_jvp, lapack.svd, 1))


@pinv.define_jvp
def _pinv_jvp(tangents: Tangents, result: Value, a: Value, cutoff: Value) -> Value | None:
    """Golub and Pereyra (1973), which holds where the rank stays the same."""
    if (tangent := tangents[0]) is None:
        return None
    gram = m.product(m.product(result, m.adjoint(result)), m.adjoint(tangent))
    outside_range = gram - m.product(m.product(gram, a), result)
    rest = m.product(m.adjoint(m.product(result, tangent)), result)
    outside_rows = rest - m.product(result, m.product(a, rest))
    return outside_range + outside_rows - m.product(m.product(result, tangent), result)


@lapack.lstsq.define_jvp
def _lstsq_jvp(tangents: Tangents, results: Values, a: Value, b: Value, cutoff: Value) -> Tangents:
    """The derivative of ``pinv(a) @ b``, with every product taken on vectors."""
    of_a, of_b, _ = tangents
    if of_a is None and of_b is None:
        return [None] * len(results)
    x, inverse = results[0], pinv(a, cutoff)
    residual, change = b - m.product(a, x, strong=False), residual_change(of_a, of_b, x)
    of_x, of_s = m.product(inverse, change), None
    if of_a is not None:
        pulled = m.product(m.adjoint(inverse), m.product(m.adjoint(of_a), residual))
        rest = m.product(m.adjoint(of_a), m.product(m.adjoint(inverse), x))
        of_x += rest + m.product(inverse, pulled - m.product(a, rest))
        of_s = _values_jvp(lapack.svd, 1, [of_a], results[3], a)
    return [of_x, 2 * _column_products(residual, change), None, of_s]
