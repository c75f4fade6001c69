"""The public samplers of independent numbers. Each checks its arguments and applies a formula."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from numlift.ops.primitives import Pointwise
from numlift.ops.refusals import misuse
from numlift.random import formulas
from numlift.random.calling import apply, as_array, numbers, on_values, refuse_where
from numlift.random.elements import elements_of
from numlift.random.keys import unwrap_key

_DTYPES = {
    "f": "float32 or float64",
    "u": "an unsigned integer dtype",
    "iu": "an integer dtype",
    "iuf": "an integer dtype, float32 or float64",
}
_SECOND_GAMMA = 1 << 16  # The first block of a beta's second gamma, beyond those of its first.


class Sampling:
    """One call of a sampler. Its ``parameters`` are arrays that broadcast to the result."""

    def __init__(
        self, name: str, key: Any, shape: Any, kinds: str = "biuf", own_axes: int = 0, **given: Any
    ) -> None:
        self.name = name
        self._generator, self._word = unwrap_key(key, name)
        arrays = {f"{name}: {k}": numbers(x, kinds, f"{name}: {k}") for k, x in given.items()}
        self.elements = elements_of(shape, *(x.shape[: x.ndim - own_axes] for x in arrays.values()))
        self.parameters = [self.elements.fitted(x, what, own_axes) for what, x in arrays.items()]

    def doubles(self) -> list[Any]:
        return [x.astype(np.float64) for x in self.parameters]

    def refuse_where(self, failed: Any, problem: str) -> None:
        refuse_where(failed, f"{self.name}: {problem}")

    def draw(self, formula: Pointwise, *operands: Any, **options: Any) -> Any:
        source = self._word, self.elements.positions
        shape, generator = self.elements.shape, self._generator
        return apply(formula, *source, *operands, shape=shape, generator=generator, **options)


def checked_dtype(dtype: Any, name: str, kinds: str = "f") -> np.dtype[Any]:
    found: np.dtype[Any] = np.dtype(dtype)
    is_odd_float = found.kind == "f" and found.itemsize not in (4, 8)
    if found.kind not in kinds or is_odd_float or not found.isnative:
        raise misuse(TypeError, f"{name} cannot give {found}", f"Ask for {_DTYPES[kinds]}")
    return found


def _is_default(given: Any, default: int) -> bool:
    return type(given) in (int, float) and given == default


def _scaled(sampling: Sampling, x: Any, dtype: Any, loc: Any, scale: Any) -> Any:
    """``loc`` and ``scale`` are as the user gave them, and are the last two parameters."""
    x = x.astype(checked_dtype(dtype, sampling.name), copy=False)
    if _is_default(loc, 0) and _is_default(scale, 1):
        return x
    loc, scale = (each.astype(x.dtype) for each in sampling.parameters[-2:])
    sampling.refuse_where(scale < 0, "scale cannot be negative")
    return apply(formulas.shift_and_scale, x, loc, scale, shape=x.shape)


@on_values
def bits(key: Any, shape: Any = (), dtype: Any = np.uint32) -> Any:
    """Random bits, as unsigned integers. A narrower dtype has the top bits of a wider one."""
    dtype = checked_dtype(dtype, "bits", "u")
    words = Sampling("bits", key, shape).draw(formulas.random_word)
    return words if dtype == np.uint64 else (words >> (64 - 8 * dtype.itemsize)).astype(dtype)


@on_values
def uniform(
    key: Any, shape: Any = None, dtype: Any = np.float64, minval: Any = 0.0, maxval: Any = 1.0
) -> Any:
    """Uniform from ``minval`` to just below ``maxval``. By default it is never 0 either."""
    dtype = checked_dtype(dtype, "uniform")
    sampling = Sampling("uniform", key, shape, minval=minval, maxval=maxval)
    u = sampling.draw(formulas.random_uniform, bits=np.finfo(dtype).nmant).astype(dtype, copy=False)
    if _is_default(minval, 0) and _is_default(maxval, 1):
        return u
    low, high = (x.astype(dtype) for x in sampling.parameters)
    sampling.refuse_where(high < low, "maxval cannot be below minval")
    sampling.refuse_where(np.isinf(high - low), f"maxval - minval must be finite in {dtype}")
    return apply(formulas.between, u, low, high, shape=u.shape)


@on_values
def normal(
    key: Any, shape: Any = None, dtype: Any = np.float64, *, loc: Any = 0.0, scale: Any = 1.0
) -> Any:
    """Normal, with mean ``loc`` and standard deviation ``scale``."""
    sampling = Sampling("normal", key, shape, loc=loc, scale=scale)
    return _scaled(sampling, sampling.draw(formulas.random_normal), dtype, loc, scale)


@on_values
def exponential(key: Any, shape: Any = None, dtype: Any = np.float64, *, scale: Any = 1.0) -> Any:
    """Exponential, with mean ``scale``."""
    sampling = Sampling("exponential", key, shape, loc=0, scale=scale)
    return _scaled(sampling, sampling.draw(formulas.random_exponential), dtype, 0, scale)


@on_values
def gumbel(
    key: Any, shape: Any = None, dtype: Any = np.float64, *, loc: Any = 0.0, scale: Any = 1.0
) -> Any:
    """The Gumbel distribution of a maximum, with mode ``loc``."""
    sampling = Sampling("gumbel", key, shape, loc=loc, scale=scale)
    return _scaled(sampling, sampling.draw(formulas.random_gumbel), dtype, loc, scale)


@on_values
def truncated_normal(
    key: Any, lower: Any, upper: Any, shape: Any = None, dtype: Any = np.float64
) -> Any:
    """A standard normal between two bounds, which may be infinite or far out in a tail."""
    dtype = checked_dtype(dtype, "truncated_normal")
    sampling = Sampling("truncated_normal", key, shape, lower=lower, upper=upper)
    lower, upper = bounds = sampling.doubles()
    sampling.refuse_where(upper < lower, "upper cannot be below lower")
    u = sampling.draw(formulas.random_uniform, bits=52)
    tails = (apply(formulas.log_tail_beyond, bound) for bound in bounds)
    x = apply(formulas.truncated_quantile, u, *bounds, *tails, shape=u.shape)
    return x.astype(dtype, copy=False)


@on_values
def gamma(key: Any, a: Any, shape: Any = None, dtype: Any = np.float64, *, scale: Any = 1.0) -> Any:
    """Gamma, with mean ``a * scale``. For a tiny ``a`` it underflows to 0: see ``loggamma``."""
    sampling = Sampling("gamma", key, shape, a=a, loc=0, scale=scale)
    a = sampling.parameters[0].astype(np.float64)
    sampling.refuse_where(a < 0, "a cannot be negative")
    return _scaled(sampling, sampling.draw(formulas.random_gamma, a), dtype, 0, scale)


@on_values
def loggamma(key: Any, a: Any, shape: Any = None, dtype: Any = np.float64) -> Any:
    """The logarithm of what ``gamma`` gives, which does not underflow."""
    dtype = checked_dtype(dtype, "loggamma")
    sampling = Sampling("loggamma", key, shape, a=a)
    (a,) = sampling.doubles()
    sampling.refuse_where(a < 0, "a cannot be negative")
    return sampling.draw(formulas.random_loggamma, a, first_block=0).astype(dtype, copy=False)


@on_values
def beta(key: Any, a: Any, b: Any, shape: Any = None, dtype: Any = np.float64) -> Any:
    """Beta, with mean ``a / (a + b)``."""
    dtype = checked_dtype(dtype, "beta")
    sampling = Sampling("beta", key, shape, a=a, b=b)
    a, b = sampling.doubles()
    sampling.refuse_where((a <= 0) | (b <= 0), "a and b must be positive")
    first = sampling.draw(formulas.random_loggamma, a, first_block=0)
    second = sampling.draw(formulas.random_loggamma, b, first_block=_SECOND_GAMMA)
    return apply(formulas.logistic, first - second).astype(dtype, copy=False)


@on_values
def bernoulli(key: Any, p: Any = 0.5, shape: Any = None) -> Any:
    """Booleans that are true with probability ``p``."""
    sampling = Sampling("bernoulli", key, shape, p=p)
    (p,) = sampling.doubles()
    sampling.refuse_where(~((p >= 0) & (p <= 1)), "p must be from 0 to 1")
    return sampling.draw(formulas.random_uniform, bits=52) < p


@on_values
def poisson(key: Any, lam: Any, shape: Any = None, dtype: Any = np.int64) -> Any:
    """Poisson counts with mean ``lam``, which may be almost as large as the dtype allows."""
    dtype = checked_dtype(dtype, "poisson", "iuf")
    sampling = Sampling("poisson", key, shape, lam=lam)
    (rate,) = sampling.doubles()
    largest = min(np.iinfo(np.int64 if dtype.kind == "f" else dtype).max, np.iinfo(np.int64).max)
    limit = largest - 10 * math.sqrt(largest)
    sampling.refuse_where(~((rate >= 0) & (rate <= limit)), f"lam must be from 0 to {limit:.6g}")
    return sampling.draw(formulas.random_poisson, rate).astype(dtype, copy=False)


@on_values
def integers(
    key: Any,
    low: Any,
    high: Any,
    shape: Any = None,
    dtype: Any = np.int64,
    *,
    endpoint: bool = False,
) -> Any:
    """Equally likely integers from ``low`` to ``high - 1``, or with ``endpoint`` to ``high``."""
    dtype = checked_dtype(dtype, "integers", "iu")
    if type(high) is int and high == 1 << 64 and not endpoint:
        high, endpoint = high - 1, True
    sampling = Sampling("integers", key, shape, "iu", low=low, high=high)
    low, high = sampling.parameters
    sampling.refuse_where(high < low if endpoint else high <= low, "the range is empty")
    limits, gap = np.iinfo(dtype), 0 if endpoint else 1
    is_outside = (low < limits.min) | (high > limits.max + gap)
    sampling.refuse_where(is_outside, f"the range does not fit {dtype}")
    first = low.astype(np.uint64)
    count = high.astype(np.uint64) - first + as_array(np.uint64(1 - gap))
    return one_of(sampling, first, count).astype(dtype, copy=False)


def one_of(sampling: Sampling, first: Any, count: Any) -> Any:
    """One of ``count`` uint64 from ``first`` up, where a count of 0 stands for 2**64."""
    return sampling.draw(formulas.random_integer, first, count, -count % np.maximum(count, 1))
