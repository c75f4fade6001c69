"""The table of lowerings from primitives to TensorFlow, wherever XLA then gives NumPy's answer."""

from __future__ import annotations

import string
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from numlift.engines.frameworks import primitives as f
from numlift.engines.frameworks.decompositions.floats import is_general_power
from numlift.engines.frameworks.decompositions.indexing import (
    has_unit_steps,
    is_leading,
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
    Array,
    RuleTable,
)
from numlift.ir import Equation
from numlift.ops import primitives as p
from numlift.ops import scipy_special as special
from numlift.ops.primitives import fourier, lapack
from numlift.ops.primitives.composite import solve_triangular
from numlift.ops.primitives.reduction import free_axes
from numlift.passes.structure import loop_parts

ON_CPU = not tf.config.get_visible_devices("GPU")
TABLE = RuleTable()
rule = TABLE.rule

Nested = Callable[[list[Array]], list[Array]]

TABLE.add(
    REALS,
    {
        np.equal: tf.equal,
        np.not_equal: tf.not_equal,
        np.less: tf.less,
        np.less_equal: tf.less_equal,
        np.greater: tf.greater,
        np.greater_equal: tf.greater_equal,
    },
    when=is_unmixed,
)
TABLE.add(BOOL + COMPLEX, {np.equal: tf.equal, np.not_equal: tf.not_equal})
TABLE.add(
    BOOL,
    {np.logical_and: tf.logical_and, np.logical_or: tf.logical_or, np.logical_not: tf.logical_not},
)
TABLE.add(
    INTEGERS,
    {
        np.bitwise_and: tf.bitwise.bitwise_and,
        np.bitwise_or: tf.bitwise.bitwise_or,
        np.bitwise_xor: tf.bitwise.bitwise_xor,
        np.invert: tf.bitwise.invert,
        np.left_shift: tf.bitwise.left_shift,
        np.right_shift: tf.bitwise.right_shift,
        f.quotient: tf.truncatediv,
    },
)
TABLE.add(INTEGERS, {np.maximum: tf.maximum, np.minimum: tf.minimum})
TABLE.add(NUMBERS, {np.add: tf.add, np.subtract: tf.subtract, np.multiply: tf.multiply})
TABLE.add(SIGNED + FLOATS + COMPLEX, {np.negative: tf.negative})
TABLE.add(
    FLOATS,
    {
        np.absolute: tf.abs,
        np.floor: tf.floor,
        np.ceil: tf.math.ceil,
        np.rint: tf.math.rint,
        np.fmod: tf.truncatemod,
        np.arctan2: tf.atan2,
        np.log: tf.math.log,
        np.sin: tf.sin,
        np.cos: tf.cos,
        np.arcsin: tf.asin,
        np.arccos: tf.acos,
        np.arctan: tf.atan,
        np.arcsinh: tf.asinh,
        np.arccosh: tf.acosh,
        np.arctanh: tf.atanh,
        np.expm1: tf.math.expm1,
        np.log1p: tf.math.log1p,
        special.erf: tf.math.erf,
        special.erfc: tf.math.erfc,
        special.erfinv: tf.math.erfinv,
        f.log_gamma: tf.math.lgamma,
        f.digamma: tf.math.digamma,
        special.i0e: tf.math.bessel_i0e,
        special.i1e: tf.math.bessel_i1e,
    },
)
TABLE.add(
    FLOATS + COMPLEX,
    {
        np.divide: tf.realdiv,
        np.sqrt: tf.sqrt,
        np.exp: tf.exp,
        np.tan: tf.tan,
        np.tanh: tf.tanh,
    },
)
TABLE.add(COMPLEX, {np.conjugate: tf.math.conj, p.real: tf.math.real, p.imag: tf.math.imag})
TABLE.add(FLOATS, {p.from_parts: tf.complex})
TABLE.add(REALS, {f.optimisation_barrier: lambda x: xla.optimization_barrier(x)[0]})
TABLE.add(FLOATS, {np.power: tf.pow}, when=is_general_power)
rule(p.select)(lambda _, *operands: tf.where(*operands))
rule(p.convert, when=is_plain_conversion)(lambda _, x, dtype: tf.cast(x, dtype))
rule(f.truncate)(lambda _, x, dtype: tf.cast(x, dtype))
rule(p.bitcast)(lambda _, x, dtype: tf.bitcast(x, dtype))

rule(p.iota)(lambda _, size: tf.range(size, dtype=tf.int64))
rule(p.transpose)(lambda _, x, axes: tf.transpose(x, axes))
rule(p.reshape)(lambda _, x, shape: tf.reshape(x, _integers(shape)))
rule(p.concatenate)(lambda _, *parts, axis: tf.concat(parts, axis))
rule(f.reverse)(lambda _, x, axes: tf.reverse(x, axes))


def _integers(values: Any) -> Array:
    return tf.constant(list(values), tf.int64)


@rule(p.broadcast)
def _broadcast(equation: Equation, x: Array, *, shape: Any, axes: Any) -> Array:
    spaced = (size if axis in axes else 1 for axis, size in enumerate(shape))
    return tf.broadcast_to(tf.reshape(x, _integers(spaced)), _integers(shape))


@rule(p.window, when=is_slice)
def _slice(equation: Equation, x: Array, *_: Array, shape: Any, steps: Any) -> Array:
    return tf.strided_slice(x, *map(_integers, (*slice_bounds(equation, shape), steps)))


@rule(p.window, when=has_unit_steps)
def _dynamic_slice(equation: Equation, x: Array, *starts: Array, shape: Any, steps: Any) -> Array:
    return tf.ensure_shape(xla.dynamic_slice(x, tf.stack(starts), _integers(shape)), shape)


@rule(p.update_window, dtypes=FLOATS, when=lambda eq: is_slice(eq) and combines(np.add)(eq))
def _add_padded(
    equation: Equation, x: Array, update: Array, *_: Array, steps: Any, combine: Any
) -> Array:
    """XLA fuses a padded operand, which it cannot do with an update."""
    starts, stops = slice_bounds(equation, update.shape)
    gaps = map(_integers, (starts, np.subtract(x.shape, stops), np.subtract(steps, 1)))
    return tf.add(x, xla.pad(update, tf.constant(-0.0, x.dtype), *gaps))


@rule(p.update_window, when=lambda eq: has_unit_steps(eq) and combines(None)(eq))
def _update(equation: Equation, x: Array, update: Array, *starts: Array, **_: Any) -> Array:
    return xla.dynamic_update_slice(x, update, tf.stack(starts)) if starts else update


def _stacked(x: Array, indices: Any) -> Array:
    pairs = zip(indices, x.shape, strict=False)
    return tf.stack([tf.clip_by_value(i, 0, extent - 1) for i, extent in pairs], -1)


@rule(p.gather, when=is_leading)
def _gather(equation: Equation, x: Array, *indices: Array, **_: Any) -> Array:
    return tf.gather_nd(x, _stacked(x, indices))


_SCATTERS: dict[np.ufunc | None, Any] = {
    None: tf.tensor_scatter_nd_update,
    np.add: tf.tensor_scatter_nd_add,
    np.subtract: tf.tensor_scatter_nd_sub,
    np.maximum: tf.tensor_scatter_nd_max,
    np.minimum: tf.tensor_scatter_nd_min,
}
if not ON_CPU:  # Only the CPU writes in order.
    del _SCATTERS[None]
_NAN_SAFE = _SCATTERS.keys() - {np.maximum, np.minimum}


@rule(p.scatter, dtypes=INTEGERS, when=lambda eq: is_leading(eq) and combines(*_SCATTERS)(eq))
@rule(p.scatter, dtypes=NUMBERS, when=lambda eq: is_leading(eq) and combines(*_NAN_SAFE)(eq))
def _scatter(
    equation: Equation, x: Array, update: Array, *indices: Array, combine: Any, **_: Any
) -> Array:
    places = tf.reshape(_stacked(x, indices), [-1, len(indices)])
    return _SCATTERS[combine](x, places, tf.reshape(update, [-1, *x.shape[len(indices) :]]))


_REDUCERS: dict[np.ufunc, Any] = {
    np.add: tf.reduce_sum,
    np.multiply: tf.reduce_prod,
    np.maximum: tf.reduce_max,
    np.minimum: tf.reduce_min,
    np.logical_and: tf.reduce_all,
    np.logical_or: tf.reduce_any,
}


@rule(p.reduce, dtypes=BOOL, when=combines(np.logical_and, np.logical_or))
@rule(p.reduce, dtypes=REALS, when=in_any_order(*_REDUCERS))
@rule(p.reduce, dtypes=COMPLEX, when=in_any_order(np.add, np.multiply))
def _reduce(equation: Equation, x: Array, *, combine: np.ufunc, axes: Any) -> Array:
    result = _REDUCERS[combine](x, axes)
    if combine in (np.maximum, np.minimum) and x.dtype.is_floating:  # XLA loses NaN.
        return tf.where(
            tf.reduce_any(tf.math.is_nan(x), axes), tf.constant(np.nan, x.dtype), result
        )
    return result


@rule(p.accumulate, dtypes="il" + FLOATS, when=combines(np.add))
def _cumsum(equation: Equation, x: Array, *, combine: np.ufunc, axis: int) -> Array:
    return tf.cumsum(x, axis)


@rule(p.dot, dtypes="il" + FLOATS + COMPLEX, when=is_plain)
def _dot(equation: Equation, *factors: Array, batch: Any, contract: Any, strong: bool) -> Array:
    letters = iter(string.ascii_letters)
    shared = [next(letters) for _ in (*batch[0], *contract[0])]
    terms, result = [], shared[: len(batch[0])]
    for side, x in enumerate(factors):
        free = {k: next(letters) for k in free_axes(x.shape.rank, batch[side], contract[side])}
        names = dict(zip((*batch[side], *contract[side]), shared, strict=True)) | free
        terms.append("".join(names[axis] for axis in sorted(names)))
        result += free.values()
    return tf.raw_ops.Einsum(inputs=factors, equation=f"{','.join(terms)}->{''.join(result)}")


@tf.function(autograph=False)  # type: ignore[untyped-decorator]
def _precedes(key: Array, other: Array, *places: Array) -> Array:
    return tf.less(key, other)


@rule(p.argsort, dtypes=INTEGERS)
def _argsort(equation: Equation, x: Array, stable: bool = True) -> Array:
    places = tf.broadcast_to(tf.range(x.shape[-1], dtype=tf.int64), x.shape)
    specs = (tf.TensorSpec((), dtype) for dtype in (x.dtype, x.dtype, tf.int64, tf.int64))
    precedes = _precedes.get_concrete_function(*specs)
    return xla.variadic_sort([x, places], x.shape.rank - 1, precedes, is_stable=True)[1]


@rule(fourier.fft, fourier.ifft, fourier.rfft, fourier.irfft, dtypes=FLOATS + COMPLEX)
def _fourier(equation: Equation, x: Array, *, axis: int, length: int, norm: float) -> Array:
    name, order = equation.primitive.name, list(range(x.shape.rank))
    order[axis], order[-1] = order[-1], order[axis]
    lengths = [[length]] if "r" in name else []
    result = tf.transpose(getattr(tf.signal, name)(tf.transpose(x, order), *lengths), order)
    return tf.multiply(result, tf.constant(length ** (name.startswith("i") - norm), result.dtype))


@rule(lapack.cholesky, dtypes="dD")
def _cholesky(equation: Equation, a: Array) -> Array:
    factor = tf.linalg.cholesky(a)
    works = tf.reduce_all(tf.greater(tf.math.real(tf.linalg.diag_part(factor)), 0), -1)
    return tf.where(works[..., None, None], factor, tf.constant(np.nan, a.dtype))


@rule(solve_triangular, dtypes=FLOATS + COMPLEX)
def _solve_triangular(equation: Equation, a: Array, b: Array, *, lower: bool) -> Array:
    return tf.linalg.triangular_solve(a, b, lower=lower)


@rule(p.for_loop)
def _for_loop(equation: Equation, *operands: Array, body: Nested) -> Any:
    (count,), carried, fixed = loop_parts(equation, operands)

    def step(iteration: Array, *state: Array) -> list[Array]:
        return [tf.add(iteration, 1), *body([iteration, *state, *fixed])]

    start = [tf.constant(0, tf.int64), *carried]
    return tf.while_loop(lambda iteration, *_: tf.less(iteration, count), step, start)[1:]


@rule(p.while_loop)
def _while_loop(equation: Equation, *operands: Array, body: Nested) -> Any:
    _, carried, fixed = loop_parts(equation, operands)
    return tf.while_loop(lambda going, *_: going, lambda *state: body([*state, *fixed]), carried)


@rule(p.cond)
def _cond(
    equation: Equation, flag: Array, *operands: Array, if_true: Nested, if_false: Nested
) -> Any:
    return tf.cond(flag, lambda: if_true(list(operands)), lambda: if_false(list(operands)))
