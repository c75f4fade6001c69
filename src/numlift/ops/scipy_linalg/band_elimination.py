"""The primitives that factorise a banded matrix, and solve with it, in time linear in its order.

``bands[upper + i - j, j]`` is the element ``(i, j)``, and the unused corners are zero. Factors are
stored as LAPACK's ``gbtrf`` stores them. A narrow band is eliminated by a compiled loop that keeps
the rows in progress in scalars. A wide one goes to LAPACK.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numlift.ir import Size
from numlift.ir.value import Value, filled
from numlift.ops import primitives as p
from numlift.ops.primitives import matrices as m
from numlift.ops.primitives.composite import Composite
from numlift.ops.primitives.parts import real_part
from numlift.ops.primitives.rules.cotangent import Cotangent, Tangents
from numlift.ops.primitives.rules.lapack import as_more_columns, keeping_zeros
from numlift.ops.primitives.shorthand import (
    Values,
    batch_all,
    index,
    loop,
    move_axis,
    permute,
    row,
    section,
    set_row,
    zeros,
)
from numlift.ops.scipy_linalg.routines import Array, like_last, matrix_routine, wrapper
from numlift.ops.ufuncs import select

# The most elements that the loop keeps in scalars.
_LARGEST_WINDOW = 48


def _is_narrow(lower: int, upper: int) -> bool:
    return (lower + 1) * (lower + upper + 1) <= _LARGEST_WINDOW


def shifted(x: Value, axis: int, by: int, extra: int = 0) -> Value:
    """``x[i + by]`` along an axis, which is ``extra`` longer. It is zero where there is none."""
    axis %= x.ndim
    before, after = (
        filled((*x.shape[:axis], max(count, 0), *x.shape[axis + 1 :]), 0, x.dtype)
        for count in (-by, by + extra)
    )
    parts = [part for part in (before, x, after) if part is x or part.shape[axis]]
    padded = p.concatenate(*parts, axis=axis) if len(parts) > 1 else x
    return section(padded, axis, max(by, 0), x.shape[axis] + extra)


def _by_column(a: Value) -> Value:
    """Matrices with their columns along the first axis, their rows next, and the stack last."""
    return permute(a, [a.ndim - 1, a.ndim - 2, *range(a.ndim - 2)])


def _from_columns(a: Value, count: Size) -> Value:
    return permute(section(a, 0, 0, count), [*range(2, a.ndim), 1, 0])


def _cell(columns: Value, j: Value, i: int) -> Value:
    return row(row(columns, j), i)


def _exchanged(items: Values, offset: Value) -> Values:
    """The items, of which the first has changed places with the one at ``offset``."""
    first, rest = items[0], items[1:]
    for i, item in enumerate(rest, 1):
        first = select(offset == i, item, first)
    return [first, *(select(offset == i, items[0], item) for i, item in enumerate(rest, 1))]


def _factor_cores(bands: Any, *, lower: int, **_: Any) -> list[Any]:
    height, order = bands.shape[-2:]
    return [((height + lower, order), bands.dtype), ((1, order), np.int64)]


@matrix_routine(_factor_cores)
def gbtrf(bands: Array, *, lower: int, upper: int, definite: bool) -> list[Array]:
    work = np.zeros((2 * lower + upper + 1, bands.shape[1]), bands.dtype, "F")
    work[lower:] = bands
    factors, pivots, _ = wrapper("gbtrf", bands)(work, lower, upper, overwrite_ab=True)
    if definite and wrapper("pbtrf", bands)(bands[: upper + 1])[1]:
        factors[lower + upper] = 0
    return [factors, pivots - np.arange(len(pivots))]


@functools.partial(Composite, multiple_results=True)
def band_factors(bands: Value, *, lower: int, upper: int, definite: bool) -> Values:
    """The LU factors, and how far below each column's diagonal its pivot was.

    A singular matrix leaves a zero on the diagonal, as does one that should be ``definite`` and is
    not.
    """
    if not _is_narrow(lower, upper):
        return gbtrf.bind(bands, lower=lower, upper=upper, definite=definite)
    lead, order, width = bands.shape[:-2], bands.shape[-1], lower + upper + 1
    given, zero = shifted(_by_column(bands), 0, 0, width), filled(lead, 0, bands.dtype)

    def matrix_row(k: Value, i: int) -> Values:
        """The elements of row ``k + i``, from column ``k`` on."""
        return [
            _cell(given, k + j, upper + i - j) if j <= upper + i else zero for j in range(width)
        ]

    def eliminate(counter: Values, carried: Values) -> Values:
        (k,), (factors, offsets, *kept) = counter, carried
        rows = [*(kept[i * width : (i + 1) * width] for i in range(lower)), matrix_row(k, lower)]
        offset, size = filled(lead, 0, np.int64), abs(rows[0][0])
        for i in () if definite else range(1, lower + 1):
            is_larger = abs(rows[i][0]) > size
            offset, size = select(is_larger, i, offset), select(is_larger, abs(rows[i][0]), size)
        columns = [
            list(x) if definite else _exchanged(list(x), offset) for x in zip(*rows, strict=True)
        ]
        top, *rest = map(list, zip(*columns, strict=True))
        ratios = [each[0] / top[0] for each in rest]
        if definite:
            top[0] = select(real_part(top[0]) <= 0, zero, top[0])
        places = [(j, width - 1 - j) for j in range(width)] + [(0, width + i) for i in range(lower)]
        for (j, i), x in zip(places, [*top, *ratios], strict=True):
            starts = [k + j, index(i), *(index(0) for _ in lead)]
            cell = p.reshape(x, shape=(1, 1, *lead))
            factors = p.update_window(factors, cell, *starts, steps=(1,) * cell.ndim, combine=None)
        kept = []
        for ratio, each in zip(ratios, rest, strict=True):
            kept += [*(x - ratio * y for x, y in zip(each[1:], top[1:], strict=True)), zero]
        return [factors, set_row(offsets, k, offset[None]), *kept]

    blanks = [
        filled((order + width, width + lower, *lead), 0, bands.dtype),
        filled((order + 1, 1, *lead), 0, np.int64),
    ]
    first_rows = [x for i in range(lower) for x in matrix_row(index(0), i)]
    results = loop([index(order)], [*blanks, *first_rows], eliminate)
    return [_from_columns(x, order) for x in results[:2]]


band_factors.evaluate = gbtrf.evaluate


@matrix_routine(like_last)
def gbtrs(
    factors: Array, offsets: Array, b: Array, *, lower: int, upper: int, transposed: bool
) -> list[Array]:
    pivots = offsets[0] + np.arange(len(b))
    return [wrapper("gbtrs", b)(factors, lower, upper, b, pivots, int(transposed))[0]]


def _sweep(
    given: Value, kept: Values, step: Callable[[Value, Value, Values], Values], backwards: bool
) -> Values:
    """Run ``row, *kept = step(k, given[k], kept)`` for each k; give the rows and the last kept."""
    count = index(given.shape[0])

    def body(counter: Values, carried: Values) -> Values:
        k = count - 1 - counter[0] if backwards else counter[0]
        found, *rest = step(k, row(carried[0], k), carried[1:])
        return [set_row(carried[0], k, found), *rest]

    return loop([count], [given, *kept], body)


@Composite
def solve_bands(
    bands: Value,
    factors: Value,
    offsets: Value,
    b: Value,
    *,
    lower: int,
    upper: int,
    transposed: bool,
) -> Value:
    """Solves a system, or its transpose, with the ``band_factors`` of ``bands``.

    Only its derivatives read ``bands``, and they take the factors to follow it.
    """
    if not _is_narrow(lower, upper) or b.size == 0:
        return gbtrs(factors, offsets, b, lower=lower, upper=upper, transposed=transposed)
    order, reach = b.shape[-2], lower + upper
    factors, offsets, sides = _by_column(factors), _by_column(offsets), move_axis(b, b.ndim - 2, 0)
    zero = filled(sides.shape[1:], 0, b.dtype)

    def factor(k: Value, below: int) -> Value:
        return _cell(factors, k, reach + below)[..., None]

    def exchanged(k: Value, items: Values) -> Values:
        return _exchanged(items, _cell(offsets, k, 0)[..., None])

    def by_lower(k: Value, entering: Value, kept: Values) -> Values:
        x, *rest = exchanged(k, [*kept, entering])
        return [x, *(y - factor(k, i) * x for i, y in enumerate(rest, 1))]

    def by_upper(k: Value, y: Value, kept: Values) -> Values:
        due, *later = *kept, zero
        x = (y - due) / factor(k, 0)
        return [x, *(z + factor(k, -i) * x for i, z in enumerate(later, 1))]

    def by_upper_transposed(k: Value, y: Value, kept: Values) -> Values:
        for i in range(reach, 0, -1):
            y = y - factor(k, -i) * kept[i - 1]
        x = y / factor(k, 0)
        return [x, *[x, *kept][:reach]]

    def by_lower_transposed(k: Value, y: Value, kept: Values) -> Values:
        for i in range(lower, 0, -1):
            y = y - factor(k, i) * kept[i - 1]
        *rest, leaving = exchanged(k, [y, *kept])
        return [leaving, *rest]

    if transposed:
        half_way = _sweep(sides, [zero] * reach, by_upper_transposed, backwards=False)[0]
        later, *first = _sweep(half_way, [zero] * lower, by_lower_transposed, backwards=True)
        x = section(p.concatenate(*(y[None] for y in first), later, axis=0), 0, 0, order)
    else:
        padded = shifted(sides, 0, 0, lower)
        first = [row(padded, i) for i in range(lower)]
        half_way = _sweep(section(padded, 0, lower, order), first, by_lower, backwards=False)[0]
        x = _sweep(half_way, [zero] * reach, by_upper, backwards=True)[0]
    return move_axis(x, 0, b.ndim - 2)


solve_bands.evaluate = lambda bands, *others, **params: gbtrs.evaluate(*others, **params)[0]


def _band_product(bands: Value, x: Value, lower: int, upper: int, transposed: bool) -> Value:
    total = zeros(x.type)
    for i in range(lower + upper + 1):
        weights = m.transposed(m.in_each_row(bands[..., i, :], x.shape[-1]))
        if transposed:
            total += m.scaled(weights, shifted(x, -2, i - upper))
        else:
            total += shifted(m.scaled(weights, x), -2, upper - i)
    return total


@solve_bands.define_jvp
def _solve_bands_jvp(tangents: Tangents, result: Value, *operands: Value, **params: Any) -> Value:
    of_bands, change = tangents[0], tangents[-1]
    if of_bands is not None:
        moved = _band_product(of_bands, result, **params)
        change = -moved if change is None else change - moved
    assert change is not None
    return solve_bands(*operands[:-1], change, **params)


@solve_bands.define_transpose
def _solve_bands_transpose(
    cotangent: Value, bands: Value, factors: Value, offsets: Value, b: Cotangent, **params: Any
) -> None:
    params["transposed"] = not params["transposed"]
    b.add(keeping_zeros(solve_bands(bands, factors, offsets, cotangent, **params), cotangent))


@solve_bands.define_batch
def _solve_bands_batch(size: Size, batched: Sequence[bool], *operands: Value, **params: Any) -> Any:
    if any(batched[:-1]):
        return batch_all(solve_bands, size, batched, *operands, **params)
    return as_more_columns(lambda b: solve_bands(*operands[:-1], b, **params), operands[-1])
