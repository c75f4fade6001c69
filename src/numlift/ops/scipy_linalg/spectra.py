"""``scipy.linalg``: standard and generalised eigenproblems.

Each of LAPACK's drivers has its own signs and orders, so those results come from SciPy. Their
derivatives are those of a reduction to NumPy's problem, which a program computes only for them.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
import scipy.linalg
from numpy.linalg import LinAlgError

from numlift.ir import Size
from numlift.ir.value import Value, call
from numlift.ops import primitives as p
from numlift.ops.binding import Static, implements
from numlift.ops.conversion import cast, known
from numlift.ops.dimensions import as_size, require_at_least
from numlift.ops.emit import Failure, fail_where
from numlift.ops.functions import linalg
from numlift.ops.functions.factorisations import eigvalsh as numpys_eigvalsh
from numlift.ops.functions.norms import matrix_norm, vector_norm
from numlift.ops.functions.reductions import every, total
from numlift.ops.functions.selection import take_along_axis
from numlift.ops.primitives import lapack
from numlift.ops.primitives import matrices as m
from numlift.ops.primitives.composite import Composite, solve_triangular
from numlift.ops.primitives.parts import complex_dtype, conjugated, imag, real, real_dtype
from numlift.ops.primitives.rules.lapack import hermitian
from numlift.ops.primitives.shorthand import Values, section
from numlift.ops.refusals import unsupported
from numlift.ops.scipy_linalg.arguments import (
    MAY_OVERWRITE,
    checked,
    matrix,
    shaped,
    square,
    stacked,
)
from numlift.ops.scipy_linalg.band_elimination import shifted
from numlift.ops.scipy_linalg.routines import Array, matrix_routine
from numlift.ops.scipy_linalg.subspaces import projected_pencil
from numlift.ops.ufuncs import select

_NOT_CONVERGED = Failure(LinAlgError, "the eigenvalues did not converge")
# Any will do that is unlikely to be an eigenvalue of the scaled problem.
_SHIFT = -0.7390851332


@Composite
def following(value: Value, twin: Value) -> Value:
    """``value``, which becomes its ``twin`` before differentiation. They differ only by rounding.

    Near a repeated eigenvalue that is too much to mix the one with the slopes of the other.
    """
    return value


following.define_expansion(lambda value, twin: twin)


def _values_like(values: Value, twin: Value) -> Value:
    twin = select(call(np.isfinite, values), cast(twin, values.dtype), values)
    return following(values[..., None, :], twin[..., None, :])[..., 0, :]


def _vectors_like(vectors: Value, twin: Value) -> Value:
    """The columns of ``twin`` may have other signs or phases."""
    overlap = total(conjugated(p.cancelling(twin)) * vectors, -2, keepdims=True)
    phases = select(overlap == 0, 1, overlap / abs(overlap))
    return following(vectors, cast(twin * phases, vectors.dtype))


def _pencil(a: Value, b: Value | None, check_finite: bool) -> Values:
    a = square(matrix(a))
    return stacked(*checked(check_finite, a, *([] if b is None else [shaped(b, *a.shape[-2:])])))


def _hermitian_cores(a: Any, *others: Any, count: Size, **_: Any) -> list[Any]:
    return [((count,), real_dtype(a.dtype)), ((a.shape[-1], count), a.dtype)]


@matrix_routine(_hermitian_cores)
def hermitian_pairs(*operands: Array, name: str, count: int, options: Any) -> list[Array]:
    """The values and vectors from SciPy's function, padded with zeros to ``count`` of them."""
    if name == "eigh_tridiagonal":
        operands = operands[0][0], operands[0][1, :-1]
    values, vectors = getattr(scipy.linalg, name)(*operands, check_finite=False, **dict(options))
    if missing := count - len(values):
        return [np.pad(values, (0, missing)), np.pad(vectors, ((0, 0), (0, missing)))]
    return [values, vectors]


def _span(values: Value, by_index: Any, by_value: Any) -> tuple[Size | Value, Size]:
    """Where the selected eigenvalues start, and how many there are."""
    order = values.shape[-1]
    if by_index is not None:
        low, high = map(int, by_index)
        error = Failure(ValueError, "the requested indices of eigenvalues are not valid")
        require_at_least(order, high + 1, error)
        if not 0 <= low <= high:
            raise error()
        return low, high + 1 - low
    if by_value is None:
        return 0, order
    if values.ndim > 1:
        raise unsupported("selecting the eigenvalues of a stack by value", "Select by index.")
    start, stop = (total(p.cancelling(values) <= bound) for bound in by_value)
    return start, as_size(stop - start, 0, order)


def _selected_values(values: Value, by_index: Any, by_value: Any) -> Value:
    return section(values, values.ndim - 1, *_span(values, by_index, by_value))


def _scipys_pairs(name: str, operands: Values, count: Size, options: dict[str, Any]) -> Values:
    held, named = map(p.cancelling, operands), tuple(options.items())
    found = hermitian_pairs.bind(*held, name=name, count=count, options=named)
    fail_where(linalg.corner_is_nan(found[0], 1), _NOT_CONVERGED)
    return found


def _selected_pairs(
    name: str, operands: Values, twins: Values, by_index: Any, by_value: Any, **options: Any
) -> tuple[Value, Value]:
    start, count = _span(twins[0], by_index, by_value)
    found = _scipys_pairs(name, operands, twins[0].shape[-1] if by_value else count, options)
    values, vectors = (section(x, x.ndim - 1, 0, count) for x in found)
    own_values, own_vectors = (section(x, x.ndim - 1, start, count) for x in twins)
    return _values_like(values, own_values), _vectors_like(vectors, own_vectors)


def _whitened(a: Value, root: Value) -> Value:
    return solve_triangular(root, m.adjoint(solve_triangular(root, a, lower=True)), lower=True)


def _few_tridiagonal_pairs(bands: Value, count: Size, options: Any) -> tuple[Value, Value]:
    """The twins come from the Rayleigh-Ritz method, on the span of SciPy's vectors."""
    values, vectors = found = _scipys_pairs("eigh_tridiagonal", [bands], count, options)
    basis, a, b = projected_pencil(*map(linalg.double, (bands, *found)))
    root = lapack.cholesky(b)
    own_values, weights = lapack.eigh_lower.bind(_whitened(a, root))
    own_vectors = basis @ solve_triangular(m.adjoint(root), weights, lower=False)
    return _values_like(values, own_values), _vectors_like(vectors, own_vectors)


def _pair(bounds: Any) -> Any:
    return None if bounds is None else tuple(np.asarray(bounds).tolist())


@implements(scipy.linalg.eigh, ignoring=MAY_OVERWRITE)
def eigh(
    a: Value,
    b: Value | None = None,
    lower: bool = True,
    eigvals_only: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Static = None,
    subset_by_value: Static = None,
    driver: str | None = None,
) -> Any:
    by_index, by_value = _pair(subset_by_index), _pair(subset_by_value)
    options = {"lower": lower, "type": type, "driver": driver, "subset_by_value": by_value}
    operands = _pencil(a, b, check_finite)
    # SciPy checks the options, on a problem of order one.
    checks: Any = {**options, "subset_by_index": by_index and (0, 0)}
    scipy.linalg.eigh(*(np.ones((1, 1)) for _ in operands), **checks)
    reduced = hermitian(linalg.double(operands[0]), lower)
    if b is not None:
        given = linalg.double(operands[1])
        root = linalg.cholesky(given if lower else m.adjoint(given))
        reduced = _whitened(reduced, root) if type == 1 else m.adjoint(root) @ reduced @ root
    if eigvals_only:
        values = _selected_values(numpys_eigvalsh(reduced), by_index, by_value)
        return linalg.narrowed(values, *operands)
    values, vectors = lapack.eigh_lower.bind(reduced)
    if b is not None and type == 3:
        vectors = root @ vectors
    elif b is not None:
        vectors = solve_triangular(m.adjoint(root), vectors, lower=False)
    twins = [values, vectors]
    return _selected_pairs(
        "eigh", operands, twins, by_index, by_value, subset_by_index=by_index, **options
    )


@implements(scipy.linalg.eigvalsh, ignoring=MAY_OVERWRITE)
def eigvalsh(
    a: Value,
    b: Value | None = None,
    lower: bool = True,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Static = None,
    subset_by_value: Static = None,
    driver: str | None = None,
) -> Any:
    return eigh(a, b, lower, True, type, check_finite, subset_by_index, subset_by_value, driver)


@implements(scipy.linalg.eigh_tridiagonal)
def eigh_tridiagonal(
    d: Value,
    e: Value,
    eigvals_only: bool = False,
    select: Static = "a",
    select_range: Static = None,
    check_finite: bool = True,
    lapack_driver: str = "auto",
) -> Any:
    bounds = _pair(select_range)
    kind = select[0].lower() if isinstance(select, str) else "avi"[operator.index(select)]
    by_index, by_value = (bounds if kind == letter else None for letter in "iv")
    d, e = checked(check_finite, d, e)
    options = {"select": select, "select_range": bounds, "lapack_driver": lapack_driver}
    # SciPy checks the options, on a problem of order two.
    checks: Any = {
        **options,
        "select_range": tuple(0 * x for x in by_index) if by_index else bounds,
    }
    scipy.linalg.eigh_tridiagonal(np.ones(2, d.dtype), np.ones(1, d.dtype), **checks)
    beside = shaped(shifted(e, -1, 0, 1)[..., None, :], 1, d.shape[-1])
    bands = p.concatenate(*stacked(d[..., None, :], beside), axis=max(d.ndim, e.ndim) - 1)
    if by_index:
        pairs = _few_tridiagonal_pairs(bands, _span(d, by_index, None)[1], options)
    else:
        band = m.band((*bands.shape[:-2], d.shape[-1], d.shape[-1]))
        dense = (band == 0) * bands[..., :1, :] + (band == -1) * bands[..., 1:, :]
        twins = lapack.eigh_lower.bind(linalg.double(dense))
        pairs = _selected_pairs("eigh_tridiagonal", [bands], twins, None, by_value, **options)
    return pairs[0] if eigvals_only else pairs


@implements(scipy.linalg.eigvalsh_tridiagonal)
def eigvalsh_tridiagonal(
    d: Value, e: Value, select: Static = "a", select_range: Static = None, check_finite: bool = True
) -> Any:
    return eigh_tridiagonal(d, e, True, select, select_range, check_finite)


def _general_cores(a: Any, *others: Any, left: bool, right: bool) -> list[Any]:
    dtype = complex_dtype(a.dtype)
    return [(a.shape[-1:], dtype), *[(a.shape[-2:], dtype)] * (left + right)]


@matrix_routine(_general_cores)
def general_pairs(*operands: Array, left: bool, right: bool) -> Any:
    options: Any = {"left": left, "right": right, "check_finite": False}
    results = scipy.linalg.eig(*operands, **options)
    return results if left or right else [results]


@matrix_routine(lambda distances: [(distances.shape[-1:], np.int64)])
def nearest_columns(distances: Array) -> list[Any]:
    """For each row in turn, the nearest column that no earlier row has taken."""
    free = list(range(len(distances)))
    return [[free.pop(np.argmin(row[free])) for row in distances]]


def _general_twins(values: Value, a: Value, b: Value | None = None) -> Values:
    """The eigenvalues, left and right vectors, in the order of ``values``.

    A generalised problem is shifted and inverted, so that ``b`` may be singular.
    """
    if b is None:
        own, right = lapack.eig.bind(a)
        keys, own_keys, images = values, own, right
    else:
        size_a, size_b = (matrix_norm(p.cancelling(x), keepdims=True) for x in (a, b))
        shift = _SHIFT * select(size_a > 0, size_a / size_b, 1)
        problem = p.solve(a - shift * b, b)
        own_keys, right = lapack.eig.bind(m.only(call(np.isfinite, problem), problem))
        own, images = shift[..., 0] + 1 / own_keys, (a - shift * b) @ right
        keys = select(call(np.isfinite, values), 1 / (values - shift[..., 0]), 0)
    order = nearest_columns(abs(keys[..., None] - p.cancelling(own_keys)[..., None, :]))
    left = m.adjoint(p.solve(images, m.identity(images.shape, images.dtype)))
    left = left / vector_norm(left, -2, keepdims=True)
    vectors = (take_along_axis(x, order[..., None, :], -1) for x in (left, right))
    return [take_along_axis(own, order, -1), *vectors]


@implements(scipy.linalg.eig, ignoring=MAY_OVERWRITE)
def eig(
    a: Value,
    b: Value | None = None,
    left: bool = False,
    right: bool = True,
    check_finite: bool = True,
) -> Any:
    operands = _pencil(a, b, check_finite)
    doubles = list(map(linalg.double, operands))
    if b is None and not left:
        fail_where(~call(np.isfinite, a), _NOT_CONVERGED)
        values, *vectors = (lapack.eig if right else lapack.eigvals).bind(*doubles)
        fail_where(linalg.corner_is_nan(values, 1), _NOT_CONVERGED)
        found = p.cancelling(values)
    else:
        found, *vectors = general_pairs.bind(*map(p.cancelling, doubles), left=left, right=right)
        twin, *sides = _general_twins(found, *doubles)
        wanted = (x for x, is_wanted in zip(sides, (left, right), strict=True) if is_wanted)
        values, vectors = _values_like(found, twin), list(map(_vectors_like, vectors, wanted))
    # Where the dtype cannot be guarded, the vectors are complex.
    if vectors and operands[0].dtype.kind != "c" and known(every(imag(found) == 0)):
        vectors = list(map(real, vectors))
    results = tuple(linalg.narrowed(x, *operands) for x in (values, *vectors))
    return results if vectors else results[0]


@implements(scipy.linalg.eigvals, ignoring=MAY_OVERWRITE)
def eigvals(a: Value, b: Value | None = None, check_finite: bool = True) -> Any:
    return eig(a, b, right=False, check_finite=check_finite)
