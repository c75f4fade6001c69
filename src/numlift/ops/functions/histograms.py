"""Counting the values in bins."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from numlift.ir.sizes import larger, product
from numlift.ir.value import Value, call, filled
from numlift.ops import primitives
from numlift.ops.allocation import allocated_extent
from numlift.ops.binding import implements
from numlift.ops.broadcasting import reshaped
from numlift.ops.conversion import as_array, as_value, cast, common_dtype, require_real
from numlift.ops.dimensions import is_sequence, require_at_least
from numlift.ops.emit import Failure, emit, fail_where
from numlift.ops.functions.calculus import diff
from numlift.ops.functions.creation import linspace
from numlift.ops.functions.joining import stack
from numlift.ops.functions.reductions import total
from numlift.ops.functions.selection import taken
from numlift.ops.functions.shapes import ravel
from numlift.ops.functions.sorting import searchsorted
from numlift.ops.matching import match_shapes
from numlift.ops.positions import iota
from numlift.ops.refusals import unsupported
from numlift.ops.ufuncs import select


def _span(x: Value, range: Any) -> list[Value]:
    if range is not None:
        first, last = map(as_value, range)
        return [first, last]
    ends = (emit(primitives.reduce, x, combine=f, axes=(0,)) for f in (np.minimum, np.maximum))
    return [select(as_value(x.size) == 0, default, end) for default, end in enumerate(ends)]


def _edges(x: Value, bins: Any, range: Any, follows_data: bool) -> Value:
    """If it ``follows_data``, even edges are rounded to the precision of ``x``."""
    require_real(x)
    if isinstance(bins, str):
        raise unsupported(f"choosing the bins by {bins!r}", "Give their number or their edges.")
    if is_sequence(bins):
        edges = as_array(bins)
        if edges.ndim != 1:
            raise ValueError("`bins` must be 1d, when an array")
        error = Failure(ValueError, "`bins` must increase monotonically, when an array")
        fail_where(edges[:-1] > edges[1:], error)
        return edges
    count = allocated_extent(bins, 8, message="`bins` must be positive, when an integer")
    require_at_least(count, 1, Failure(ValueError, "`bins` must be positive, when an integer"))
    first, last = _span(x, range)
    is_valid = call(np.isfinite, first) & call(np.isfinite, last) & (first <= last)
    fail_where(~is_valid, Failure(ValueError, "the range of the bins must be finite and rising"))
    dtype = common_dtype(first, last, as_value(0.0), *[x] * follows_data)
    is_point = first == last
    first, last = select(is_point, first - 0.5, first), select(is_point, last + 0.5, last)
    edges = as_array(linspace(first, last, count + 1, dtype=dtype))
    if follows_data:
        fail_where(edges[:-1] >= edges[1:], Failure(ValueError, "Too many bins for data range."))
    return edges


def _searched(x: Value, edges: Value) -> Value:
    """The bin of each value, counted from a spare one for what lies below the first edge."""
    return searchsorted(edges, x, "right") - (x == edges[-1])


def _interpolated(x: Value, edges: Value, is_inside: bool) -> Value:
    """The same for even edges, as NumPy finds it: by a quotient that two comparisons correct."""
    bins, x = edges.size - 1, cast(x, edges.dtype)
    first, last, held = map(primitives.stop_gradient, (edges[0], edges[-1], x))
    guess = (held - first) / (last - first) * bins
    guess = select(guess > 0, guess, 0)
    guess = select(guess < bins - 1, guess, bins - 1)
    is_narrow = isinstance(bins, int) and bins < 2**30  # Vectors convert to int32 at once.
    below = cast(cast(guess, np.int32) if is_narrow else guess, np.int64)
    below = call(np.minimum, call(np.maximum, below, 0), bins - 1)  # For range analysis.
    if is_inside:  # The extreme values lie on the outer edges, but that is no singular point.
        edges = select(iota(bins + 1) == 0, -np.inf, select(iota(bins + 1) == bins, np.inf, edges))
    place = below + (x >= taken(edges, below)) + (x >= taken(edges, below + 1))
    return place if is_inside else place - (x == edges[-1])


def _tally(bins: Sequence[Value], edges: Sequence[Value], amounts: Value) -> Value:
    """Each axis has a spare bin at either end, for what lies outside."""
    shape = [larger(each.size - 1, 0) + 2 for each in edges]
    places = bins[0]
    for each, size in zip(bins[1:], shape[1:], strict=True):
        places = places * size + each
    counts = filled((product(shape),), 0, amounts.dtype)
    counts = emit(primitives.scatter, counts, amounts, places, axes=(0,), batch=0, combine=np.add)
    return reshaped(counts, shape)[(slice(1, -1),) * len(shape)]


def _numbers(a: Value) -> Value:
    return ravel(cast(a, np.uint8) if a.dtype == bool else a)


@implements(np.histogram_bin_edges, ignoring=["weights"])
def histogram_bin_edges(a: Value, bins: Any = 10, range: Any = None) -> Value:
    return _edges(_numbers(a), bins, range, follows_data=True)


@implements(np.histogram)
def histogram(
    a: Value,
    bins: Any = 10,
    range: Any = None,
    density: bool = False,
    weights: Value | None = None,
) -> tuple[Value, Value]:
    amounts = filled(a.shape, 1, np.int64) if weights is None else weights
    error = Failure(ValueError, "weights should have the same shape as a.")
    a, amounts = match_shapes([a, amounts], error)
    if amounts.dtype.kind not in "iuf":
        raise unsupported(f"a histogram with weights of {amounts.dtype}", "Convert them to floats.")
    x, edges = _numbers(a), histogram_bin_edges(a, bins, range)
    wide = cast(amounts, np.float64) if amounts.dtype.kind == "f" else amounts
    is_even = not is_sequence(bins) and edges.dtype != np.float16
    places = _interpolated(x, edges, range is None) if is_even else _searched(x, edges)
    counts = cast(_tally([places], [edges], ravel(wide)), amounts.dtype)
    return counts / cast(diff(edges), np.float64) / total(counts) if density else counts, edges


@implements(np.histogramdd)
def histogramdd(
    sample: Any,
    bins: Any = 10,
    range: Any = None,
    density: bool = False,
    weights: Value | None = None,
) -> tuple[Value, list[Value]]:
    is_table = getattr(sample, "ndim", 0) == 2
    columns = as_array(sample).T if is_table else as_array(sample)
    columns = columns if columns.ndim == 2 else columns[None]
    each_bins = list(bins) if is_sequence(bins) else [bins] * len(columns)
    ranges = [None] * len(columns) if range is None else list(range)
    if not len(columns) == len(each_bins) == len(ranges):
        raise ValueError("bins and range must have one entry for each dimension of the sample")
    edges = [
        _edges(*each, follows_data=False) for each in zip(columns, each_bins, ranges, strict=True)
    ]
    amounts = filled(columns.shape[1:], 1, np.float64) if weights is None else weights
    require_real(amounts)
    error = Failure(ValueError, "The weights and the sample don't have the same length.")
    *coordinates, amounts = match_shapes([*columns, cast(amounts, np.float64)], error)
    result = counts = _tally(list(map(_searched, coordinates, edges)), edges, amounts)
    if density:
        for axis, each in enumerate(edges):
            result = result / diff(each)[(..., *[None] * (len(edges) - 1 - axis))]
        result = result / total(counts)
    return result, edges


@implements(np.histogram2d)
def histogram2d(
    x: Value,
    y: Value,
    bins: Any = 10,
    range: Any = None,
    density: bool = False,
    weights: Value | None = None,
) -> tuple[Value, ...]:
    if is_sequence(bins) and len(bins) not in (1, 2):
        bins = [bins, bins]
    counts, edges = histogramdd(stack([x, y], 1), bins, range, density, weights)
    return counts, *edges
