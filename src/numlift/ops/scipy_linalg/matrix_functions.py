"""``scipy.linalg``: the square root, the logarithm and the powers of a matrix.

Their derivatives divide by no gap between eigenvalues, so they hold where those are repeated.
"""

from __future__ import annotations

import enum
from typing import Any

import numpy as np
import scipy.linalg

from numlift.errors import UnsupportedError
from numlift.ir.value import Value, call, filled
from numlift.ops import primitives as p
from numlift.ops.binding import implements
from numlift.ops.conversion import cast, known, require_real
from numlift.ops.emit import Failure, fail_where, uniform
from numlift.ops.functions import linalg
from numlift.ops.functions.reductions import largest, some
from numlift.ops.primitives import lapack
from numlift.ops.primitives import matrices as m
from numlift.ops.primitives.parts import complex_dtype, imag, real
from numlift.ops.primitives.rules.cotangent import Cotangent, Tangents
from numlift.ops.primitives.rules.elementwise import sum_of
from numlift.ops.primitives.rules.lapack import keeping_zeros
from numlift.ops.primitives.shorthand import Values, or_zeros, zeros
from numlift.ops.scipy_linalg.arguments import checked, matrix, square, stacked
from numlift.ops.scipy_linalg.equations import sylvester
from numlift.ops.scipy_linalg.routines import Array, matrix_routine

# A function of the eigenvalues loses about as many digits as this norm of the vectors' inverse has.
_WORST_BASIS = 300
# An imaginary part below this share may be the root of a rounding error.
_NEGLIGIBLE = 1e-6
# A singular value below this share of the largest may be a rounding error.
_SINGULAR = 1e-14


class _Realness(enum.IntEnum):
    """How complex SciPy's result is."""

    REAL = 0
    ONLY_BY_DTYPE = 1
    COMPLEX = 2


def _diagonalised(a: Array) -> tuple[Array, Array, Array] | None:
    """Complex eigenvalues, their vectors and the inverse of those, if all is well conditioned."""
    try:
        values, vectors = np.linalg.eig(a)
        inverse = np.linalg.inv(vectors)
    except np.linalg.LinAlgError:
        return None
    is_invertible = abs(values).min() > 1e-12 * abs(values).max()
    is_sound = is_invertible and abs(inverse).max() < _WORST_BASIS
    return (values.astype(complex), vectors, inverse) if is_sound else None


def _scipys(name: str, a: Array, power: float) -> Array:
    function = getattr(scipy.linalg, name)
    result: Array = function(a, power) if name == "fractional_matrix_power" else function(a)
    return result


def _evaluated(name: str, a: Array, power: float) -> Array:
    """SciPy's result. Its logarithm and its powers are slow, so they are spared the easy cases."""
    parts = _diagonalised(a) if name == "logm" or (name != "sqrtm" and power % 1) else None
    if parts is None or abs(np.angle(parts[0])).max() > np.pi - 1e-6:
        return _scipys(name, a, power)
    values, vectors, inverse = parts
    result: Array = (vectors * (np.log(values) if name == "logm" else values**power)) @ inverse
    is_real = a.dtype.kind == "f" and (name == "logm" or not values.imag.any())
    return result.real if is_real else result


def _in_dtype(result: Array, dtype: np.dtype[Any]) -> Array:
    return result if dtype.kind == "c" else result.real


@matrix_routine(lambda a, power, *, dtype, **_: [(a.shape[-2:], dtype), ((), np.int64)])
def matrix_function(a: Array, power: Array, *, name: str, dtype: np.dtype[Any]) -> list[Any]:
    """SciPy's function of this ``name``, in ``dtype``, and its ``_Realness``."""
    result, realness = _evaluated(name, a, power.item()), _Realness.REAL
    if result.dtype.kind == "c":
        is_slight = abs(result.imag).max() <= _NEGLIGIBLE * abs(result.real).max()
        realness = _Realness.ONLY_BY_DTYPE if is_slight else _Realness.COMPLEX
    return [_in_dtype(result, dtype), realness]


def _divided_differences(name: str, values: Array, power: float) -> Array:
    logs, gaps, sums = np.log(values), values[:, None] - values, values[:, None] + values
    rises, z = logs[:, None] - logs, gaps / sums
    nearby = 2 / sums * np.where(z == 0, 1, np.arctanh(z) / z)
    slopes: Array = np.where(abs(rises) < 0.5, nearby, rises / gaps)
    if name == "logm":
        return slopes
    growth = power * slopes * gaps
    slopes *= power * values**power * np.where(growth == 0, 1, np.expm1(growth) / growth)
    return slopes


@matrix_routine(lambda a, *others, dtype, **_: [(a.shape[-2:], dtype)])
def frechet(a: Array, power: Array, change: Array, *, name: str, dtype: np.dtype[Any]) -> list[Any]:
    """The derivative of ``matrix_function`` along ``change``, which has the dtype of ``a``."""
    if parts := _diagonalised(a):
        values, vectors, inverse = parts
        inner = _divided_differences(name, values, power.item()) * (inverse @ change @ vectors)
        return [_in_dtype(vectors @ inner @ inverse, dtype)]
    # It is the corner of the function of a block triangular matrix (Mathias, 1996).
    scale = np.exp2(np.frexp(abs(a).max())[1] - np.frexp(abs(change).max())[1])
    doubled = _scipys(name, np.block([[a, scale * change], [np.zeros_like(a), a]]), power.item())
    return [_in_dtype(doubled[: len(a), len(a) :] / scale, dtype)]


def _tangent(tangents: Tangents, result: Value, a: Value, power: Value, **params: Any) -> Value:
    of_a, of_power = tangents
    by_a = None if of_a is None else frechet(a, power, of_a, **params)
    if of_power is None:
        return or_zeros(by_a, result.type)
    logarithm, _ = matrix_function.bind(a, zeros(power.type), name="logm", dtype=result.dtype)
    weight = m.in_each_element(cast(of_power[..., 0, 0], result.dtype), a.shape)
    return or_zeros(sum_of([by_a, m.scaled(result @ logarithm, weight)]), result.type)


def _is_singular(a: Value) -> Value:
    """Whether each is singular to rounding, however its rows and columns are scaled."""
    a = p.cancelling(a)
    for axis in (-1, -2):
        sizes = largest(abs(a), axis, keepdims=True, initial=0)
        a = a / (sizes + (sizes == 0))
    values = lapack.svdvals(m.only(call(np.isfinite, a), a))
    return some(values < _SINGULAR * values[..., :1], -1)


@matrix_function.define_jvp
def _function_jvp(
    tangents: Any, results: Values, a: Value, power: Value, **params: Any
) -> Tangents:
    result, name = results[0], params["name"]
    problem = (
        f"`scipy.linalg.{name}` of a singular matrix has no derivative that rounding does not "
        "swamp. Add a small multiple of the identity."
    )
    is_polynomial = (power[..., 0, 0] % 1 == 0) & (name == "fractional_matrix_power")
    fail_where(_is_singular(a) & ~is_polynomial, Failure(UnsupportedError, problem))
    if name == "sqrtm":
        return [sylvester(result, result, cast(tangents[0], result.dtype)), None]
    return [_tangent(tangents, result, a, power, **params), None]


def _doubled(diagonal: Value, corner: Value) -> Value:
    last = diagonal.ndim - 1
    top, bottom = (diagonal, corner), (zeros(corner.type), diagonal)
    return p.concatenate(*(p.concatenate(*x, axis=last) for x in (top, bottom)), axis=last - 1)


@frechet.define_jvp
def _frechet_jvp(
    tangents: Tangents, results: Values, a: Value, power: Value, change: Value, **params: Any
) -> Tangents:
    of_a, of_power, of_change = tangents
    terms = [] if of_change is None else [frechet(a, power, of_change, **params)]
    if of_a is not None or of_power is not None:
        big, order = _doubled(a, change), a.shape[-1]
        moved = [None if of_a is None else _doubled(of_a, zeros(a.type)), of_power]
        whole = _tangent(moved, matrix_function.bind(big, power, **params)[0], big, power, **params)
        terms.append(m.columns(m.rows(whole, 0, order), order, order))
    return [sum_of(terms)]


@frechet.define_transpose
def _frechet_transpose(
    cotangents: Values, a: Value, power: Value, change: Cotangent, **params: Any
) -> None:
    def pulled(part: Value) -> Value:
        return keeping_zeros(frechet(m.transposed(a), power, part, **params), part)

    (given,) = cotangents
    if given.dtype == a.dtype:
        change.add(pulled(given))
    else:
        change.add(real(pulled(real(given))) - imag(pulled(imag(given))))


def _applied(name: str, a: Value, power: Value) -> Value:
    """The result is complex where SciPy's is. A program that cannot guard that takes it as real."""
    a, power = stacked(linalg.double(a), cast(power, np.float64)[None, None])
    result, realness = matrix_function.bind(a, power, name=name, dtype=a.dtype)
    if a.dtype.kind == "c":
        return result
    if (is_complex := known(some(realness != int(_Realness.REAL)))) is None:
        problem = (
            f"`scipy.linalg.{name}` of a real matrix is complex here, which is not supported under "
            "vmap or in a compiled loop. Pass the matrix as complex."
        )
        fail_where(realness == int(_Realness.COMPLEX), Failure(UnsupportedError, problem))
    if is_complex:
        return matrix_function.bind(a, power, name=name, dtype=complex_dtype(a.dtype))[0]
    return result


@implements(scipy.linalg.sqrtm)
def sqrtm(A: Value) -> Value:
    (a,) = checked(False, linalg.square(A if A.dtype.kind in "fc" else cast(A, np.float64)))
    return linalg.narrowed(_applied("sqrtm", a, filled((), 0.5, np.float64)), a)


@implements(scipy.linalg.logm)
def logm(A: Value) -> Value:
    (a,) = checked(True, square(matrix(A)))
    return _applied("logm", a, filled((), 0, np.float64))


@implements(scipy.linalg.fractional_matrix_power)
def fractional_matrix_power(A: Value, t: Value) -> Value:
    require_real(t)
    if t.ndim:
        raise TypeError("the power must be a scalar")
    (a,) = checked(True, square(matrix(A)))
    if (power := uniform(t)) is not None and power % 1 == 0:
        return linalg.matrix_power(square(matrix(A)), int(power))
    return _applied("fractional_matrix_power", a, t)
