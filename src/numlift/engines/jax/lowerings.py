"""The table of lowerings from primitives to ``jax.lax``, wherever that gives NumPy's answer."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import jax.scipy.special
import numpy as np
from jax import lax

from numlift.engines.frameworks import primitives as f
from numlift.engines.frameworks.decompositions.floats import is_general_power
from numlift.engines.frameworks.decompositions.indexing import (
    has_unit_steps,
    is_slice,
    slice_bounds,
)
from numlift.engines.frameworks.decompositions.integers import is_plain_conversion, is_unmixed
from numlift.engines.frameworks.decompositions.reductions import combines, in_any_order, is_plain
from numlift.engines.frameworks.framework import (
    BOOL,
    COMPLEX,
    FLOATS,
    INTEGERS,
    NUMBERS,
    REALS,
    SIGNED,
    UNSIGNED,
    Array,
    RuleTable,
)
from numlift.ir import Equation
from numlift.ops import primitives as p
from numlift.ops import scipy_special as special
from numlift.ops.primitives import fourier, lapack
from numlift.ops.primitives.composite import solve_triangular
from numlift.ops.primitives.indexing import remaining_axes
from numlift.ops.primitives.reduction import identity
from numlift.passes.structure import loop_parts

TABLE = RuleTable()
rule = TABLE.rule

Nested = Callable[[list[Array]], list[Array]]

TABLE.add(
    BOOL + REALS,
    {
        np.equal: lax.eq,
        np.not_equal: lax.ne,
        np.less: lax.lt,
        np.less_equal: lax.le,
        np.greater: lax.gt,
        np.greater_equal: lax.ge,
    },
    when=is_unmixed,
)
TABLE.add(
    BOOL,
    {
        np.logical_and: lax.bitwise_and,
        np.logical_or: lax.bitwise_or,
        np.logical_not: lax.bitwise_not,
    },
)
TABLE.add(
    INTEGERS,
    {
        np.bitwise_and: lax.bitwise_and,
        np.bitwise_or: lax.bitwise_or,
        np.bitwise_xor: lax.bitwise_xor,
        np.invert: lax.bitwise_not,
        np.left_shift: lax.shift_left,
        f.quotient: lax.div,
    },
)
TABLE.add(SIGNED, {np.right_shift: lax.shift_right_arithmetic})
TABLE.add(
    UNSIGNED,
    {
        np.right_shift: lax.shift_right_logical,
        np.bitwise_count: lambda x: lax.population_count(x).astype(np.uint8),
    },
)
TABLE.add(REALS, {np.maximum: lax.max, np.minimum: lax.min})
TABLE.add(
    NUMBERS, {np.add: lax.add, np.subtract: lax.sub, np.multiply: lax.mul, np.negative: lax.neg}
)
TABLE.add(
    FLOATS,
    {
        np.absolute: lax.abs,
        np.floor: lax.floor,
        np.ceil: lax.ceil,
        np.rint: lambda x: lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN),
        np.fmod: lax.rem,
        np.arctan2: lax.atan2,
        np.log: lax.log,
        np.sin: lax.sin,
        np.cos: lax.cos,
        np.arcsin: lax.asin,
        np.arccos: lax.acos,
        np.arctan: lax.atan,
        np.arcsinh: lax.asinh,
        np.arccosh: lax.acosh,
        np.cbrt: lax.cbrt,
        np.expm1: lax.expm1,
        special.erf: lax.erf,
        special.erfc: lax.erfc,
        special.erfinv: lax.erf_inv,
        f.log_gamma: lax.lgamma,
        f.digamma: lax.digamma,
        special.ndtri: jax.scipy.special.ndtri,
        special.i0e: lax.bessel_i0e,
        special.i1e: lax.bessel_i1e,
    },
)
TABLE.add(
    FLOATS + COMPLEX,
    {
        np.divide: lax.div,
        np.sqrt: lax.sqrt,
        np.exp: lax.exp,
        np.tan: lax.tan,
        np.tanh: lax.tanh,
    },
)
TABLE.add(
    COMPLEX,
    {
        np.equal: lax.eq,
        np.not_equal: lax.ne,
        np.conjugate: lax.conj,
        p.real: lax.real,
        p.imag: lax.imag,
    },
)
TABLE.add(FLOATS, {p.from_parts: lax.complex})
TABLE.add(REALS, {f.optimisation_barrier: lax.optimization_barrier})
TABLE.add(FLOATS, {np.power: lax.pow}, when=is_general_power)
rule(p.select)(lambda _, *operands: lax.select(*operands))
rule(p.convert, when=is_plain_conversion)(lambda _, x, dtype: lax.convert_element_type(x, dtype))
rule(f.truncate)(lambda _, x, dtype: lax.convert_element_type(x, dtype))
rule(p.bitcast)(lambda _, x, dtype: lax.bitcast_convert_type(x, dtype))

rule(p.iota)(lambda _, size: lax.iota(np.int64, size))
rule(p.broadcast)(lambda _, x, shape, axes: lax.broadcast_in_dim(x, shape, axes))
rule(p.transpose)(lambda _, x, axes: lax.transpose(x, axes))
rule(p.reshape)(lambda _, x, shape: lax.reshape(x, shape))
rule(p.concatenate)(lambda _, *parts, axis: lax.concatenate(parts, axis))
rule(f.reverse)(lambda _, x, axes: lax.rev(x, axes))


@rule(p.window, when=is_slice)
def _slice(equation: Equation, x: Array, *_: Array, shape: Any, steps: Any) -> Array:
    return lax.slice(x, *slice_bounds(equation, shape), steps)


@rule(p.window, when=has_unit_steps)
def _dynamic_slice(equation: Equation, x: Array, *starts: Array, shape: Any, steps: Any) -> Array:
    return lax.dynamic_slice(x, starts, shape, allow_negative_indices=False)


@rule(p.update_window, dtypes=NUMBERS, when=lambda eq: is_slice(eq) and combines(np.add)(eq))
def _add_padded(
    equation: Equation, x: Array, update: Array, *_: Array, steps: Any, combine: Any
) -> Array:
    """XLA fuses a padded operand, which it cannot do with an update."""
    bounds = zip(*slice_bounds(equation, update.shape), x.shape, steps, strict=True)
    gaps = [(start, extent - stop, step - 1) for start, stop, extent, step in bounds]
    return lax.add(x, lax.pad(update, -np.zeros((), x.dtype), gaps))


@rule(p.update_window, when=lambda eq: has_unit_steps(eq) and combines(None)(eq))
def _update(equation: Equation, x: Array, update: Array, *starts: Array, **_: Any) -> Array:
    return lax.dynamic_update_slice(x, update, starts, allow_negative_indices=False)


def _stacked(x: Array, indices: Any, axes: tuple[int, ...]) -> Array:
    clamped = (jnp.clip(i, 0, x.shape[axis] - 1) for i, axis in zip(indices, axes, strict=True))
    return jnp.stack(list(clamped), -1)


def _numbering(x: Array, first: Array, axes: tuple[int, ...], batch: int) -> tuple[Any, ...]:
    """What XLA calls the dimension numbers of a gather or a scatter."""
    whole, batch_axes = len(remaining_axes(x.ndim, axes, batch)), tuple(range(batch))
    return (
        tuple(range(first.ndim, first.ndim + whole)),
        tuple(sorted(axes)),
        axes,
        batch_axes,
        batch_axes,
    )


@rule(p.gather)
def _gather(equation: Equation, x: Array, *indices: Array, axes: Any, batch: int) -> Array:
    numbers = lax.GatherDimensionNumbers(*_numbering(x, indices[0], axes, batch))
    whole = remaining_axes(x.ndim, axes, batch)
    sizes = [size if axis in whole else 1 for axis, size in enumerate(x.shape)]
    return lax.gather(x, _stacked(x, indices, axes), numbers, sizes, mode="promise_in_bounds")


_SCATTERS: dict[np.ufunc | None, Any] = {
    None: lax.scatter,
    np.add: lax.scatter_add,
    np.subtract: lax.scatter_sub,
    np.multiply: lax.scatter_mul,
    np.maximum: lax.scatter_max,
    np.minimum: lax.scatter_min,
}


@rule(p.scatter, dtypes=REALS, when=combines(*_SCATTERS))
@rule(p.scatter, dtypes=COMPLEX, when=combines(np.add))
@rule(p.scatter, when=combines(None))
def _scatter(
    equation: Equation, x: Array, update: Array, *indices: Array, combine: Any, **where: Any
) -> Array:
    def write(x: Array, update: Array, combine: Any) -> Array:
        numbers = lax.ScatterDimensionNumbers(*_numbering(x, indices[0], **where))
        places = _stacked(x, indices, where["axes"])
        return _SCATTERS[combine](x, places, update, numbers, mode="promise_in_bounds")

    def last_of_repeats() -> Array:
        order = lax.iota(np.int64, update.size).reshape(update.shape)
        last = write(jnp.zeros(x.shape, np.int64), order, np.maximum)
        return update.ravel()[_gather(equation, last, *indices, **where)]

    if combine is None:  # Only the CPU writes in order.
        update = lax.platform_dependent(cpu=lambda: update, default=last_of_repeats)
    return write(x, update, combine)


_REDUCERS: dict[np.ufunc, Any] = {
    np.add: lax.add,
    np.multiply: lax.mul,
    np.maximum: lax.max,
    np.minimum: lax.min,
    np.bitwise_and: lax.bitwise_and,
    np.bitwise_or: lax.bitwise_or,
    np.bitwise_xor: lax.bitwise_xor,
    np.logical_and: lax.bitwise_and,
    np.logical_or: lax.bitwise_or,
    np.logical_xor: lax.bitwise_xor,
}


@rule(p.reduce, dtypes=BOOL, when=combines(np.logical_and, np.logical_or, np.logical_xor))
@rule(p.reduce, dtypes=REALS, when=in_any_order(*_REDUCERS))
@rule(p.reduce, dtypes=COMPLEX, when=in_any_order(np.add, np.multiply))
def _reduce(equation: Equation, x: Array, *, combine: np.ufunc, axes: Any) -> Array:
    result = lax.reduce(x, identity(combine, x.dtype), _REDUCERS[combine], axes)
    if combine in (np.maximum, np.minimum) and x.dtype.kind == "f":
        return jnp.where(jnp.isnan(x).any(axes), np.nan, result)  # XLA loses NaN in long arrays.
    return result


@rule(p.accumulate, dtypes=INTEGERS, when=combines(*_REDUCERS))
@rule(p.accumulate, dtypes=FLOATS, when=combines(np.add, np.maximum, np.minimum))
def _accumulate(equation: Equation, x: Array, *, combine: np.ufunc, axis: int) -> Array:
    if combine is np.add:
        return lax.cumsum(x, axis)
    return lax.associative_scan(_REDUCERS[combine], x, axis=axis)


@rule(p.dot, dtypes=NUMBERS, when=is_plain)
def _dot(
    equation: Equation, a: Array, b: Array, *, batch: Any, contract: Any, strong: bool
) -> Array:
    return lax.dot_general(a, b, (contract, batch), precision=lax.Precision.HIGHEST)


@rule(p.sort, dtypes=REALS)
def _sort(equation: Equation, x: Array, stable: bool = True) -> Array:
    return lax.sort(x, is_stable=stable)


@rule(p.argsort, dtypes=REALS)
def _argsort(equation: Equation, x: Array, stable: bool = True) -> Array:
    return lax.sort_key_val(x, lax.broadcasted_iota(np.int64, x.shape, x.ndim - 1))[1]


@rule(fourier.fft, fourier.ifft, fourier.rfft, fourier.irfft, dtypes=FLOATS + COMPLEX)
def _fourier(equation: Equation, x: Array, **params: Any) -> Array:
    assert isinstance(equation.primitive, p.Fourier)
    return equation.primitive.run_with(jnp.fft, x, **params)


def _or_nan(failed: Array, x: Array) -> Array:
    return jnp.where(failed[..., None, None], np.nan, x)


def _cholesky(a: Array) -> Array:
    factor = lax.linalg.cholesky(a, symmetrize_input=False)
    return _or_nan(jnp.isnan(factor).all((-2, -1), where=jnp.tri(a.shape[-1], dtype=bool)), factor)


def _solve(a: Array, b: Array) -> Array:
    lu, _, order = lax.linalg.lu(a)
    solve = functools.partial(lax.linalg.triangular_solve, lu, left_side=True)
    halfway = solve(jnp.take_along_axis(b, order[..., None], -2), lower=True, unit_diagonal=True)
    return _or_nan((jnp.diagonal(lu, 0, -2, -1) == 0).any(-1), solve(halfway, lower=False))


def _eigh(a: Array, lower: bool) -> tuple[Array, Array]:
    vectors, values = lax.linalg.eigh(a, lower=lower, symmetrize_input=False)
    return values, vectors


def _householder(a: Array) -> tuple[Array, Array]:
    transposed, scales = jnp.linalg.qr(a, mode="raw")
    return transposed.mT, scales


def _complete_q(packed: Array, scales: Array) -> Array:
    rows, columns = packed.shape[-2:]
    square = jnp.pad(packed, [(0, 0)] * (packed.ndim - 1) + [(0, rows - columns)])
    return lax.linalg.householder_product(square, scales)


TABLE.add(
    "dD",
    {
        lapack.cholesky: _cholesky,
        lapack.solve: _solve,
        lapack.slogdet: lambda a: tuple(jnp.linalg.slogdet(a)),
        lapack.eig: lambda a: lax.linalg.eig(a, compute_left_eigenvectors=False),
        lapack.eigvals: jnp.linalg.eigvals,
        lapack.eigh_lower: lambda a: _eigh(a, True),
        lapack.eigh_upper: lambda a: _eigh(a, False),
        lapack.eigvalsh_lower: lambda a: _eigh(a, True)[0],
        lapack.eigvalsh_upper: lambda a: _eigh(a, False)[0],
        lapack.svd: lambda a: lax.linalg.svd(a, full_matrices=False),
        lapack.svd_full: lax.linalg.svd,
        lapack.svdvals: lambda a: lax.linalg.svd(a, compute_uv=False),
        lapack.householder: _householder,
        lapack.reduced_q: lambda a, tau: lax.linalg.householder_product(
            a[..., : tau.shape[-1]], tau
        ),
        lapack.complete_q: _complete_q,
    },
)


@rule(solve_triangular, dtypes=FLOATS + COMPLEX)
def _solve_triangular(equation: Equation, a: Array, b: Array, *, lower: bool) -> Array:
    return lax.linalg.triangular_solve(a, b, left_side=True, lower=lower)


@rule(p.for_loop)
def _for_loop(equation: Equation, *operands: Array, body: Nested) -> Any:
    (count,), carried, fixed = loop_parts(equation, operands)

    def step(state: Any) -> Any:
        return state[0] + 1, body([state[0], *state[1], *fixed])

    return lax.while_loop(lambda state: state[0] < count, step, (np.int64(0), carried))[1]


@rule(p.while_loop)
def _while_loop(equation: Equation, *operands: Array, body: Nested) -> Any:
    _, carried, fixed = loop_parts(equation, operands)
    return lax.while_loop(lambda state: state[0], lambda state: body([*state, *fixed]), carried)


@rule(p.cond)
def _cond(
    equation: Equation, flag: Array, *operands: Array, if_true: Nested, if_false: Nested
) -> Any:
    return lax.cond(flag, if_true, if_false, list(operands))
