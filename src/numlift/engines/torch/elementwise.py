"""PyTorch's lowerings of elementwise primitives, wherever it gives NumPy's answer."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch

from numlift.engines.frameworks import primitives as f
from numlift.engines.frameworks.decompositions.integers import is_plain_conversion, is_unmixed
from numlift.engines.frameworks.framework import BOOL, COMPLEX, EVERY_DTYPE, FLOATS, INTEGERS
from numlift.engines.torch.arrays import WIDE_UNSIGNED, Tensor, held_dtype
from numlift.engines.torch.table import FOR_INDUCTOR, Function, direct, rule
from numlift.ir import Equation, Literal
from numlift.ops import primitives as p
from numlift.ops import scipy_special as special
from numlift.ops.special.gamma import TRIGAMMA

# Narrower integers are widened, since generated C++ would not always wrap them.
SIGNED_WORDS, UNSIGNED_WORDS = "il", "IL"
WORDS = SIGNED_WORDS + UNSIGNED_WORDS


def _second_constant(equation: Equation) -> Any:
    atom = equation.operands[1]
    return atom.value.item() if isinstance(atom, Literal) and atom.is_uniform else None


def in_signed_order(x: Tensor) -> Tensor:
    """Unsigned integers as signed ones in the same order, or back."""
    return x ^ torch.iinfo(x.dtype).min


def _as_unsigned(compare: Function, a: Tensor, b: Tensor) -> Tensor:
    return compare(in_signed_order(a), in_signed_order(b))


def _shifted_down(x: Tensor, count: int) -> Tensor:
    return (x >> count) & (torch.iinfo(x.dtype).max >> (count - 1))


@rule(np.right_shift, dtypes=UNSIGNED_WORDS)
def _logical_shift(equation: Equation, device: Any) -> Function:
    bits, fixed = 8 * equation.results[0].type.dtype.itemsize, _second_constant(equation)
    if fixed is not None and 0 < fixed < bits:
        return lambda x, _: _shifted_down(x, fixed)
    return lambda x, count: torch.where(count == 0, x, _shifted_down(x, 1) >> (count - 1))


def _unsigned_quotient(a: Tensor, b: Tensor) -> Tensor:
    """Halving the dividend makes it positive, and leaves the quotient at most one short."""
    half = torch.div(_shifted_down(a, 1), b.clamp(min=1), rounding_mode="trunc")
    rough = torch.where(b < 0, 0, half << 1)
    return rough + _as_unsigned(torch.ge, a - rough * b, b)


@rule(np.power, dtypes=FLOATS)
def _power(equation: Equation, device: Any) -> Function:
    """PyTorch has quicker code for an exponent that is a number, but its roots differ at -inf."""
    exponent = _second_constant(equation)
    if exponent is None or abs(exponent) == 0.5:
        return torch.pow  # type: ignore[no-any-return]
    return lambda x, _: torch.pow(x, exponent)


@rule(np.fmod, dtypes="d")
def _fmod(equation: Equation, device: Any) -> Function:
    """PyTorch gives NaN if the quotient overflows, so multiples of a small divisor go first."""
    if abs(_second_constant(equation) or 0) >= 1:
        return torch.fmod  # type: ignore[no-any-return]
    scale = 2.0**700
    return lambda a, b: a.fmod(b * scale * scale).fmod(b * scale).fmod(b)


def _by_parts(function: Function) -> Function:
    """PyTorch's complex sum first multiplies by one, which makes NaN of an infinity."""

    def apply(*operands: Tensor) -> Tensor:
        return torch.view_as_complex(function(*map(torch.view_as_real, operands)).contiguous())

    return apply


def _expm1(x: Tensor) -> Tensor:
    """Inductor would subtract one from ``exp(x)``."""
    half = torch.tanh(x / 2)
    near = torch.where(x.abs() < 2.0**-60, x, 2 * half / (1 - half))
    return torch.where(x.abs() < 0.5, near, torch.exp(x) - 1)


def _trigamma(x: Tensor) -> Tensor:
    return torch.special.zeta(torch.full_like(x, 2), x)


@rule(p.convert, when=is_plain_conversion)
@rule(f.truncate)
def _convert(equation: Equation, device: Any, *, dtype: np.dtype[Any]) -> Function:
    source, options = equation.operands[0].type.dtype, held_dtype(dtype)

    def from_uint64(x: Tensor) -> Tensor:
        halved = _shifted_down(x, 1) | (x & 1)  # The last bit still decides the rounding.
        return torch.where(x < 0, halved.to(options) * 2, x.to(options))

    if source == np.uint64 and dtype.kind in "fc":
        return from_uint64
    if source in (np.uint16, np.uint32):
        return lambda x: (x.to(torch.int64) & np.iinfo(source).max).to(options)
    if source == np.float64 and dtype == np.float16:
        return _to_half
    return lambda x: x.to(options, copy=True)


def _to_half(x: Tensor) -> Tensor:
    """PyTorch goes by way of float32, and so rounds twice. Rounding to odd first undoes that."""
    bits, dropped = x.view(torch.int64), 2**29 - 1
    odd = torch.where(bits & dropped != 0, bits & ~dropped | (dropped + 1), bits)
    return odd.view(torch.float64).to(torch.float16)


@rule(p.bitcast)
def _bitcast(equation: Equation, device: Any, *, dtype: np.dtype[Any]) -> Function:
    options = held_dtype(dtype)
    return lambda x: x.clone().view(options)


_ORDERINGS = {
    np.less: torch.lt,
    np.less_equal: torch.le,
    np.greater: torch.gt,
    np.greater_equal: torch.ge,
}
_EXTREMES = {np.maximum: torch.maximum, np.minimum: torch.minimum}
_SUMS = {np.add: torch.add, np.subtract: torch.sub, np.negative: torch.neg}

direct(EVERY_DTYPE, {p.select: torch.where})
direct(BOOL + INTEGERS + FLOATS, {np.equal: torch.eq, np.not_equal: torch.ne}, when=is_unmixed)
direct("bhilB" + FLOATS, _ORDERINGS | _EXTREMES, when=is_unmixed)
direct(
    WIDE_UNSIGNED,
    {key: functools.partial(_as_unsigned, compare) for key, compare in _ORDERINGS.items()},
    when=is_unmixed,
)
direct(
    WIDE_UNSIGNED,
    {
        np.maximum: lambda a, b: torch.where(_as_unsigned(torch.gt, a, b), a, b),
        np.minimum: lambda a, b: torch.where(_as_unsigned(torch.lt, a, b), a, b),
    },
)
direct(
    BOOL,
    {
        np.logical_and: torch.logical_and,
        np.logical_or: torch.logical_or,
        np.logical_not: torch.logical_not,
    },
)
direct(
    WORDS,
    {
        np.bitwise_and: torch.bitwise_and,
        np.bitwise_or: torch.bitwise_or,
        np.bitwise_xor: torch.bitwise_xor,
        np.invert: torch.bitwise_not,
        np.left_shift: torch.bitwise_left_shift,
    },
)
direct(
    SIGNED_WORDS,
    {
        np.right_shift: torch.bitwise_right_shift,
        f.quotient: functools.partial(torch.div, rounding_mode="trunc"),
    },
)
direct(UNSIGNED_WORDS, {f.quotient: _unsigned_quotient})
direct(WORDS + FLOATS, _SUMS)
direct(WORDS + FLOATS + COMPLEX, {np.multiply: torch.mul, np.square: lambda x: x * x})
direct(
    FLOATS,
    {
        np.absolute: torch.abs,
        np.floor: torch.floor,
        np.ceil: torch.ceil,
        np.trunc: torch.trunc,
        np.rint: torch.round,
        np.hypot: torch.hypot,
        np.arctan2: torch.atan2,
        np.arcsin: torch.asin,
        np.arccos: torch.acos,
        np.arctan: torch.atan,
        np.arcsinh: torch.asinh,
        np.arccosh: torch.acosh,
        np.exp2: torch.exp2,
        np.expm1: torch.expm1,
        np.log2: torch.log2,
        np.log10: torch.log10,
        np.log1p: torch.log1p,
        p.from_parts: torch.complex,
    },
)
direct(FLOATS, {np.expm1: _expm1}, FOR_INDUCTOR)
direct(
    "d",
    {
        special.erf: torch.erf,
        special.erfc: torch.erfc,
        special.erfcx: torch.special.erfcx,
        special.erfinv: torch.erfinv,
        special.ndtri: torch.special.ndtri,
        special.i0e: torch.special.i0e,
        special.i1e: torch.special.i1e,
        special._ufuncs._zeta: torch.special.zeta,
        f.log_gamma: torch.lgamma,
        f.digamma: torch.digamma,
        TRIGAMMA: _trigamma,
    },
)
direct(
    FLOATS + COMPLEX,
    {
        np.divide: torch.div,
        np.sqrt: torch.sqrt,
        np.exp: torch.exp,
        np.log: torch.log,
        np.sin: torch.sin,
        np.cos: torch.cos,
        np.tan: torch.tan,
        np.tanh: torch.tanh,
    },
)
direct(
    COMPLEX,
    {
        **{key: _by_parts(function) for key, function in _SUMS.items()},
        np.equal: torch.eq,
        np.not_equal: torch.ne,
        np.sinh: torch.sinh,
        np.cosh: torch.cosh,
        np.conjugate: torch.conj_physical,
        p.real: lambda z: z.real.clone(),
        p.imag: lambda z: z.imag.clone(),
    },
)
