"""Order statistics, covariances, and the reductions that skip NaN."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from numlift.ir.sizes import product
from numlift.ops.binding import DType, Operand, Static, implements
from numlift.ops.broadcasting import broadcast_into, permuted, reshaped
from numlift.ops.conversion import as_array, as_value, cast, common_dtype, floating
from numlift.ops.dimensions import require_at_least
from numlift.ops.emit import Failure, fail_where
from numlift.ops.functions import reductions
from numlift.ops.functions.elementwise import clip
from numlift.ops.functions.joining import concatenate
from numlift.ops.functions.matrices import diagonal
from numlift.ops.functions.reductions import every, mean, square_root_of, total, var
from numlift.ops.functions.selection import taken_from_rows
from numlift.ops.functions.shapes import moveaxis, ravel, squeeze, transpose, with_ndim
from numlift.ops.functions.sorting import sorted_rows
from numlift.ops.refusals import unsupported
from numlift.ops.ufuncs import as_mask, axes_of, kept_shape, select
from numlift.ops.value import Value, call

Reduction = Callable[..., Value]


def _replacing_nan(reduction: Reduction, replacement: float) -> Reduction:
    @functools.wraps(reduction)
    def skipping(a: Value, *args: Any, **options: Any) -> Value:
        clean = select(a != a, replacement, a) if a.dtype.kind == "f" else a
        return reduction(clean, *args, **options)

    return skipping


implements(np.nansum)(_replacing_nan(total, 0))
implements(np.nanprod)(_replacing_nan(reductions.prod, 1))
implements(np.nancumsum)(_replacing_nan(reductions.cumsum, 0))
implements(np.nancumprod)(_replacing_nan(reductions.cumprod, 1))
implements(np.nanmax)(reductions.reduction_by(np.fmax))
implements(np.nanmin)(reductions.reduction_by(np.fmin))


def _position_skipping_nan(position: Reduction, worst: float) -> Reduction:
    def skipping(a: Value, axis: int | None = None, keepdims: bool = False) -> Value:
        fail_where(every(a != a, axis), Failure(ValueError, "All-NaN slice encountered"))
        return _replacing_nan(position, worst)(a, axis, keepdims)

    return skipping


implements(np.nanargmax)(_position_skipping_nan(reductions.argmax, -np.inf))
implements(np.nanargmin)(_position_skipping_nan(reductions.argmin, np.inf))


def _present(a: Value, where: Any) -> Value:
    return a == a if where is True else (a == a) & broadcast_into(as_mask(where), a.shape)


@implements(np.nanmean)
def nanmean(
    a: Value,
    axis: Static = None,
    dtype: DType | None = None,
    keepdims: bool = False,
    where: Any = True,
) -> Value:
    return mean(a, axis, dtype, keepdims, _present(a, where))


@implements(np.nanvar)
def nanvar(
    a: Value,
    axis: Static = None,
    dtype: DType | None = None,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
) -> Value:
    present = _present(a, where)
    variance = var(a, axis, dtype, ddof, keepdims, present)
    if a.dtype.kind != "f":
        return variance
    return select(total(present, axis, keepdims=keepdims) > ddof, variance, np.nan)


implements(np.nanstd)(square_root_of(nanvar))


class _Ranked:
    """The elements that each result of a reduction depends on, sorted along a last axis."""

    def __init__(self, a: Value, axis: Any, keepdims: bool, skip_nan: bool) -> None:
        axes = axes_of(a, axis)
        rest = [k for k in range(a.ndim) if k not in axes]
        lead, length = [a.shape[k] for k in rest], product(a.shape[k] for k in axes)
        self.rows = sorted_rows(reshaped(permuted(a, [*rest, *axes]), [*lead, length]))
        self.shape = kept_shape(a, axes) if keepdims else lead
        present = self.rows == self.rows
        self.count = total(present, -1, keepdims=True) if skip_nan else as_array(length)

    def at(self, ranks: Value) -> Value:
        """Ranks lie along the last axis."""
        shape = (*self.rows.shape[:-1], ranks.shape[-1] if ranks.ndim else 1)
        return taken_from_rows(self.rows, broadcast_into(cast(ranks, np.int64), shape))

    def spoiled_by_nan(self, result: Value) -> Value:
        """NaN sorts last, so it is the top element if there is any, or if nothing else is."""
        if result.dtype.kind != "f":
            return result
        top = self.at(self.count - 1)
        return select((top != top) | (self.count == 0), np.nan, result)


def _median(skip_nan: bool) -> Reduction:
    def median(a: Value, axis: Static = None, keepdims: bool = False) -> Value:
        ranked = _Ranked(a, axis, keepdims, skip_nan)
        low, high = (floating(ranked.at(k // 2)) for k in (ranked.count - 1, ranked.count))
        middle = select(ranked.count % 2 == 1, low, (low + high) / 2)
        return reshaped(ranked.spoiled_by_nan(middle), ranked.shape)

    return median


implements(np.median, ignoring=["overwrite_input"])(_median(skip_nan=False))
implements(np.nanmedian, ignoring=["overwrite_input"])(_median(skip_nan=True))

_ROUNDINGS = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}


def _quantile(scale: int, skip_nan: bool) -> Reduction:
    def quantile(
        a: Value, q: Operand, axis: Static = None, method: str = "linear", keepdims: bool = False
    ) -> Value:
        if method not in ("linear", "midpoint", *_ROUNDINGS):
            raise unsupported(f"the quantile method {method!r}", "Use 'linear', the default.")
        fractions = ravel(as_array(q if scale == 1 else q / scale))
        error = Failure(ValueError, f"Quantiles must be in the range [0, {scale}]")
        fail_where(~((fractions >= 0) & (fractions <= 1)), error)
        ranked = _Ranked(a, axis, keepdims, skip_nan)
        if not skip_nan:
            require_at_least(ranked.rows.shape[-1], 1, Failure(IndexError, "the array is empty"))
        ranks = cast(ranked.count - 1, fractions.dtype if q.dtype.kind == "f" else int) * fractions
        if method in _ROUNDINGS or (method == "linear" and ranks.dtype.kind != "f"):
            result = ranked.at(call(_ROUNDINGS.get(method, np.floor), ranks))
        else:
            result = _between(ranked, ranks, method == "midpoint", q.weak)
        result = moveaxis(ranked.spoiled_by_nan(result), -1, 0)
        return reshaped(result, (*q.shape, *ranked.shape))

    return quantile


def _between(ranked: _Ranked, ranks: Value, midpoint: bool, weak: bool) -> Value:
    below = call(np.floor, ranks)
    low, high = ranked.at(below), ranked.at(call(np.minimum, below + 1, ranked.count - 1))
    share = cast(ranks > below, floating(ranks).dtype) / 2 if midpoint else ranks - below
    dtype = common_dtype(low, as_value(0.0) if weak else share)
    from_low, from_high = cast(share, dtype), cast(1 - share, dtype)
    gap = high - low
    return select(share >= 0.5, high - gap * from_high, low + gap * from_low)


implements(np.quantile, ignoring=["overwrite_input"])(_quantile(1, skip_nan=False))
implements(np.percentile, ignoring=["overwrite_input"])(_quantile(100, skip_nan=False))
implements(np.nanquantile, ignoring=["overwrite_input"])(_quantile(1, skip_nan=True))
implements(np.nanpercentile, ignoring=["overwrite_input"])(_quantile(100, skip_nan=True))


def _covariance_matrix(m: Value, y: Value | None, rowvar: bool, ddof: int) -> Value:
    given = [m] if y is None else [m, y]
    if any(x.ndim > 2 for x in given):
        raise ValueError("the observations have more than 2 dimensions")
    rows = [with_ndim(x, 2) if rowvar or x.ndim < 2 else transpose(x) for x in given]
    if y is not None and y.ndim == 2 and y.shape[0] == 1:
        rows[1] = y  # NumPy never transposes a single row of these.
    x = concatenate(rows, dtype=np.dtype(np.float64))
    centred = x - mean(x, 1, keepdims=True)
    return centred @ transpose(centred) * (1 / call(np.maximum, x.shape[1] - ddof, 0))


@implements(np.cov)
def cov(
    m: Value,
    y: Value | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
) -> Value:
    return squeeze(_covariance_matrix(m, y, rowvar, int(not bias) if ddof is None else ddof))


@implements(np.corrcoef)
def corrcoef(x: Value, y: Value | None = None, rowvar: bool = True) -> Value:
    covariance = _covariance_matrix(x, y, rowvar, 1)
    deviation = call(np.sqrt, diagonal(covariance))
    return squeeze(clip(covariance / deviation[:, None] / deviation, as_value(-1), as_value(1)))
