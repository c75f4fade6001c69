"""For each kind of site, emits the test of how near its elements are to a singular point."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numlift._records import dataclass
from numlift.ir import Atom, Equation
from numlift.ir.sizes import proves_at_least
from numlift.ir.value import Value, filled
from numlift.ops import primitives as p
from numlift.ops.comparisons import COMPARISONS, EXTREMA
from numlift.ops.primitives import lapack
from numlift.ops.primitives import matrices as m
from numlift.ops.primitives.rules.partials import partials_of
from numlift.ops.primitives.shorthand import Values, section, spread
from numlift.passes.autodiff.singularities.activity import Activity, Mask, both, count_along, either
from numlift.passes.autodiff.singularities.analysis import (
    POLES_AT_ZERO,
    POWERS,
    REMAINDERS,
    ROUNDINGS,
    SiteAnalysis,
    SiteKind,
)
from numlift.passes.structure import function_of

# By the order of the derivative. Rounding errors grow as that power of the reciprocal of a gap
# between eigenvalues, and stay under 1e-7 above this fraction of the largest eigenvalue.
_SMALLEST_GAP = {1: 1e-8, 2: 5e-5}
_DISTANCES: dict[Any, Callable[..., Any]] = {
    np.divide: lambda x, y: y,
    np.log1p: lambda x: 1 + x,
    np.arccosh: lambda x: x - 1,
    np.arctan2: lambda y, x: abs(x) + abs(y),
    **dict.fromkeys([np.arcsin, np.arccos, np.arctanh], lambda x: 1 - abs(x)),
    **dict.fromkeys(POLES_AT_ZERO - {np.divide}, lambda x, *_: x),
}


@dataclass(frozen=True)
class SiteReading:
    """One operation at one point.

    ``singular`` marks the active elements that are at a tie or a pole. ``sides`` says on which side
    of its ties each element is. ``distance`` tends to zero as an element nears a pole.
    """

    singular: Mask
    sides: Sequence[Any] = ()
    distance: Value | None = None


def read_site(
    analysis: SiteAnalysis,
    activity: Activity,
    equation: Equation,
    operands: Values,
    results: Values,
) -> SiteReading:
    """Emit the test of one site, given its new operands and results."""
    primitive, function = equation.primitive, function_of(equation)
    masks = list(map(activity.of, equation.operands))
    if function in POLES_AT_ZERO:
        place = int(function is np.divide)
        masks[place] = activity.at_zero(equation.operands[place])
        if function is np.log and _is_gap(analysis, equation.operands[0]):
            masks[place] = True  # As in an ordered model. Its mask is dear, and seldom false.
    if primitive is lapack.slogdet:
        return SiteReading(results[0] == 0, distance=p.ufunc(np.exp)(results[1]))
    if isinstance(primitive, p.Lapack):
        return _spectrum(primitive, operands[0], results, analysis.final_order)
    if primitive in (p.sort, p.argsort):
        return _order(equation, operands[0], results[0], masks[0])
    if primitive is p.reduce:
        is_nested = analysis.after_kinks is None or equation.operands[0] in analysis.after_kinks
        return _extremum(equation, operands[0], results[0], masks[0], 2 if is_nested else 3)
    if function in COMPARISONS or function in EXTREMA:
        a, b = operands
        gap = a - b  # Which is NaN between infinities.
        active = activity.of_difference(*equation.operands)
        return SiteReading(both(gap == 0, active), [gap.real > 0])
    if analysis.sites[equation] is SiteKind.POLE:
        return _pole(equation, operands, results[0], masks, analysis.order)
    if function is np.sqrt or function is np.hypot or operands[0].dtype.kind == "c":
        size = abs(operands[0]) if function is not np.hypot else results[0]
        return SiteReading(both(size == 0, either(*masks)), distance=size)
    if function in REMAINDERS:
        pair: Any = operands
        return SiteReading(both(np.fmod(*pair) == 0, either(*masks)), [np.floor_divide(*pair)])
    if function in ROUNDINGS or (primitive is p.convert and results[0].dtype != bool):
        x = operands[0] + (0.5 if function is np.rint else 0)
        return SiteReading(both(x - np.floor(x) == 0, masks[0]), [np.floor(x)])
    pairs = [(x, mask) for x, mask in zip(operands, masks, strict=True) if mask is not False]
    return SiteReading(
        either(*(both(x == 0, mask) for x, mask in pairs)), [x > 0 for x, _ in pairs]
    )


def _is_gap(analysis: SiteAnalysis, atom: Atom) -> bool:
    maker = analysis.flow.made.get(atom)
    if maker is None or function_of(maker) is not np.subtract:
        return False
    return analysis.varying.issuperset(maker.operands)


def _pole(
    equation: Equation, operands: Values, out: Value, masks: list[Mask], order: int
) -> SiteReading:
    function = function_of(equation)
    assert function is not None
    if function not in _DISTANCES:
        return _infinite_slope(function, operands, out, masks)
    distance = _DISTANCES[function](*operands)
    active = either(*masks) if function is np.arctan2 else masks[function is np.divide]
    if function in POWERS and out.dtype.kind == "f":
        y = operands[1]
        active = both(active, y < order, either(masks[1], y < 0, y != np.floor(y)))
    return SiteReading(both(distance == 0, active), distance=distance)


def _infinite_slope(
    function: np.ufunc, operands: Values, out: Value, masks: list[Mask]
) -> SiteReading:
    """For a special function, whose poles only its partial derivatives know."""
    singular: Mask = False
    steepness: Any = None
    is_finite = both(*(np.isfinite(x) for x in operands), out == out)
    for partial, active in zip(partials_of(function), masks, strict=True):
        if partial and active is not False and isinstance(slope := partial(*operands, out), Value):
            singular = either(singular, both(~np.isfinite(slope), active))
            steepness = abs(slope) + (1 if steepness is None else steepness)
    return SiteReading(
        both(singular, is_finite), distance=None if steepness is None else 1 / steepness
    )


def _extremum(equation: Equation, x: Value, out: Value, active: Mask, fewest: int) -> SiteReading:
    """A tie counts if it is among at least the ``fewest`` elements, and one of them is active."""
    axes = equation.params["axes"]
    wins = x == spread(out, x.shape, [axis for axis in range(x.ndim) if axis not in axes])
    is_tied = count_along(wins, axes, x.real.dtype) >= fewest
    return SiteReading(both(wins, is_tied, active, np.isfinite(x)), [wins])


def _neighbours(x: Value) -> tuple[Value, Value]:
    """Each element along the last axis but the final one, and the element after it."""
    count = x.shape[-1] - 1
    if not proves_at_least(count, 0):
        count, blank = count + 1, filled((*x.shape[:-1], 1), np.nan, x.dtype)
        x = p.concatenate(x, blank, axis=x.ndim - 1)
    return section(x, x.ndim - 1, 0, count), section(x, x.ndim - 1, 1, count)


def _order(equation: Equation, x: Value, out: Value, active: Mask) -> SiteReading:
    order = out if equation.primitive is p.argsort else p.argsort(x, **equation.params)

    def in_order(array: Value) -> Value:
        return p.gather(array, order, axes=(x.ndim - 1,), batch=x.ndim - 1)

    before, after = _neighbours(out if equation.primitive is p.sort else in_order(x))
    if isinstance(active, Value):
        active = np.logical_or(*_neighbours(in_order(active)))
    return SiteReading(both(after - before == 0, active), [order])


def _spectrum(primitive: p.Lapack, a: Value, results: Values, order: int) -> SiteReading:
    values: Any = next(x for x in results if x.ndim < a.ndim)
    size = abs(values)
    largest = p.reduce(size, combine=np.maximum, axes=(size.ndim - 1,))
    if primitive in (lapack.eig, lapack.eigvals):
        across = m.in_each_row(values, values.shape[-1])
        gaps = np.where(m.band(across.shape) > 0, abs(across - m.transposed(across)), np.inf)
    else:
        if primitive in (lapack.svd, lapack.svd_full, lapack.svdvals):  # Zero is a neighbour too.
            zero = filled((*values.shape[:-1], 1), 0, values.dtype)
            values = p.concatenate(values, zero, axis=values.ndim - 1)
        gaps = abs(np.subtract(*_neighbours(values)))
    tolerance = _SMALLEST_GAP[min(order, 2)] * m.in_each_element(largest, gaps.shape)
    return SiteReading(gaps <= tolerance)
