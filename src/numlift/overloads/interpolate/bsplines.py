"""``BSpline`` and ``NdBSpline``, and the functions that fit a ``BSpline`` to data."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from scipy import interpolate, sparse
from scipy.interpolate import BSpline, NdBSpline

from numlift.capture.callees.overloading import overload
from numlift.overloads.interpolate.basis import (
    as_rows,
    basis_at,
    combination,
    knots_through,
    solve_rows,
    with_ends,
)
from numlift.overloads.interpolate.pieces import (
    Array,
    as_coefficients,
    as_order,
    as_points,
    clamped,
    finished,
    is_outside,
    periodic_integral,
    wrapped,
)
from numlift.transforms import stop_gradient

_NAMED_DEGREES = {"quadratic": 2, "cubic": 3}
_NAMED_ENDS = {"clamped": 1, "natural": 2}


@overload(BSpline.__call__)
def evaluate(self: Any, x: Any, nu: Any = 0, extrapolate: Any = None) -> Array:
    t, k, x = self.t, self.k, as_points(x)
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    if extrapolate == "periodic":
        x, extrapolate = wrapped(x, t[k], t[-k - 1]), False
    values = combination(self.c, [basis_at(t, k, x, as_order(nu))])
    is_missing = np.isnan(x) if extrapolate else is_outside(x, t[k], t[-k - 1])
    return finished(values, x, is_missing, self.axis)


@overload(NdBSpline.__call__)
def evaluate_on_axes(self: Any, xi: Any, *, nu: Any = None, extrapolate: Any = None) -> Array:
    knots, degrees, xi = self.t, self.k, as_points(xi)
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    orders = [0] * len(knots) if nu is None else [as_order(each) for each in nu]
    if xi.shape[-1] != len(knots) or len(orders) != len(knots):
        raise ValueError(f"`xi` and `nu` must have {len(knots)} coordinates")
    weights, is_missing = [], False
    for axis, t in enumerate(knots):
        k, x = int(degrees[axis]), xi[..., axis]
        weights.append(basis_at(t, k, x, orders[axis]))
        is_missing = is_missing | (np.isnan(x) if extrapolate else is_outside(x, t[k], t[-k - 1]))
    return finished(combination(self.c, weights), xi[..., 0], is_missing, 0)


@overload(BSpline.integrate)
def integrate(self: Any, a: Any, b: Any, extrapolate: Any = None) -> Array:
    a, b, start, end = as_points(a), as_points(b), self.t[self.k], self.t[-self.k - 1]
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    antiderivative = BSpline.construct_fast(self.t, self.c, self.k).antiderivative()

    def between(a: Array, b: Array) -> Array:
        ends = antiderivative(np.stack([a, b]))
        return ends[1] - ends[0]

    if extrapolate == "periodic":
        return np.asarray(periodic_integral(between, a, b, start, end))
    if extrapolate:
        return np.asarray(between(a, b))
    # SciPy has no value for several columns over a range that misses the knots.
    misses = (self.c.ndim > 1) & (((a < start) & (b < start)) | ((a > end) & (b > end)))
    return np.where(misses, math.nan, between(clamped(a, start, end), clamped(b, start, end)))


@overload(BSpline.design_matrix.__func__)  # type: ignore[attr-defined]
def design_matrix(cls: Any, x: Any, t: Any, k: Any, extrapolate: Any = False) -> Any:
    x, t, k = np.atleast_1d(as_points(x)), as_points(t), as_order(k)
    _check_finite(x, t)
    if x.ndim != 1 or t.ndim != 1 or len(t) < 2 * k + 2 or np.any(np.diff(stop_gradient(t)) < 0):
        raise ValueError(f"Expect x to be 1-D, and t to be at least {2 * k + 2} sorted knots.")
    if extrapolate == "periodic":
        x = wrapped(x, t[k], t[-k - 1])
    elif not extrapolate and np.any(is_outside(x, t[k], t[-k - 1])):
        raise ValueError("Out of bounds: x is beyond the knots.")
    columns, entries = as_rows(basis_at(t, k, x))
    starts = np.arange(len(x) + 1, dtype=np.int32) * (k + 1)
    parts = entries.ravel(), columns.ravel().astype(np.int32), starts
    return sparse.csr_array(parts, shape=(len(x), len(t) - k - 1))


def _check_finite(*arrays: Any) -> None:
    for each in arrays:
        if not np.all(np.isfinite(each)):
            raise ValueError("Array must not contain infs or nans.")


@overload(interpolate.make_lsq_spline)
def make_lsq_spline(
    x: Any, y: Any, t: Any, k: Any = 3, w: Any = None, axis: Any = 0, check_finite: Any = True
) -> Any:
    x, y, t, k = as_points(x), as_coefficients(y), as_points(t), as_order(k)
    axis = np.lib.array_utils.normalize_axis_index(axis, y.ndim)
    y, w = np.moveaxis(y, axis, 0), np.ones_like(x) if w is None else as_points(w)
    if check_finite:
        _check_finite(x, y, t, w)
    if not x.shape == w.shape == y.shape[:1] or np.any(np.diff(stop_gradient(x)) < 0):
        raise ValueError("Expect x to be a 1D non-decreasing sequence, as long as y and w.")
    if len(x) < len(t) - k - 1 or _misfits(stop_gradient(t), stop_gradient(x), max(k, 1)):
        raise ValueError("Expect t to be a 1-D sorted array_like that spans x, and more points.")
    columns, entries = as_rows(basis_at(t, k, x))
    design = np.zeros((len(x), len(t) - k - 1))
    np.add.at(design, (np.arange(len(x))[:, None], columns), w[:, None] * entries)
    q, r = np.linalg.qr(design)
    c = np.linalg.solve(r, q.T @ (w[:, None] * y.reshape(len(y), -1))).reshape(-1, *y.shape[1:])
    return BSpline.construct_fast(t, c, k, axis=axis)


@overload(interpolate.make_interp_spline)
def make_interp_spline(
    x: Any,
    y: Any,
    k: Any = 3,
    t: Any = None,
    bc_type: Any = None,
    axis: Any = 0,
    check_finite: Any = True,
) -> Any:
    x, y, k = as_points(x), as_coefficients(y), operator.index(k)
    axis = np.lib.array_utils.normalize_axis_index(axis, y.ndim)
    y = np.moveaxis(y, axis, 0)
    if x.shape != y.shape[:1] or k < 0:
        raise ValueError("Expect a 1-D x as long as y, and a non-negative k.")
    if np.any(np.diff(stop_gradient(x)) <= 0):
        raise ValueError("Expect x to be a 1D strictly increasing sequence.")
    is_periodic = isinstance(bc_type, str) and bc_type == "periodic"
    if is_periodic and not np.allclose(stop_gradient(y[0]), stop_gradient(y[-1]), atol=1e-15):
        raise ValueError("First and last points does not match while periodic case expected")
    left, right = _end_conditions(None if is_periodic else bc_type, y.shape[1:])
    if check_finite:
        _check_finite(x, y, 0.0 if t is None else t, *[value for _, value in left + right])
    if k == 0 or (k == 1 and t is None):
        if t is not None or left or right:
            raise ValueError(f"Too much info for k={k}: t and bc_type can only be None.")
        return BSpline.construct_fast(np.concatenate([x[:k], x, x[-1:]]), y, k, axis=axis)
    if is_periodic:
        if t is not None:
            raise NotImplementedError("A periodic spline takes no knots `t`")
        return BSpline.construct_fast(*_periodic(x, y, k), k, "periodic", axis)
    if t is None:
        t = with_ends(x, x, k) if left or right else knots_through(x, k)
    elif _misfits(stop_gradient(t := as_points(t)), stop_gradient(x), k):
        raise ValueError("Expect t to be a 1-D sorted array_like that spans x.")
    return BSpline.construct_fast(t, _through(x, y, k, t, left, right), k, axis=axis)


@overload(interpolate.interp1d)
def interp1d(
    x: Any,
    y: Any,
    kind: Any = "linear",
    axis: Any = -1,
    copy: Any = True,
    bounds_error: Any = None,
    fill_value: Any = math.nan,
    assume_sorted: Any = False,
) -> Any:
    k = _NAMED_DEGREES.get(kind, 0) if isinstance(kind, str) else kind
    curve: Any = object.__new__(interpolate.interp1d)
    curve.__init__(x, y, 1 if k > 1 else kind, axis, copy, bounds_error, fill_value, assume_sorted)
    if k > 1:  # SciPy chooses a method by whether there is a NaN, which a batch could not do.
        x, y = curve.x, curve._spline.c
        is_lost = np.any(np.isnan(x)) | np.any(np.isnan(y))
        x = np.where(np.any(np.isnan(x)), np.arange(len(x)), x)
        curve._spline = make_interp_spline(x, np.where(is_lost, math.nan, y), k, check_finite=False)
    return curve


def _misfits(t: Array, x: Array, k: int) -> Any:
    return t.ndim != 1 or np.any(t[1:] < t[:-1]) | (x[0] < t[k]) | (x[-1] > t[-k])


def _end_conditions(bc_type: Any, shape: tuple[int, ...]) -> list[list[tuple[int, Array]]]:
    """For each end, the orders of the derivatives that are prescribed there, with their values."""
    if bc_type is None or isinstance(bc_type, str):
        bc_type = (None, None) if bc_type == "not-a-knot" else (bc_type, bc_type)
    ends = []
    for end in bc_type:
        if isinstance(end, str) and end not in _NAMED_ENDS:
            raise ValueError(f"Unknown boundary condition : {end}")
        pairs = [(_NAMED_ENDS[end], np.zeros(shape))] if isinstance(end, str) else end or ()
        ends.append([(as_order(nu), np.reshape(value, (1, *shape))) for nu, value in pairs])
    return ends


def _through(x: Array, y: Array, k: int, t: Array, left: Any, right: Any) -> Array:
    """The coefficients on the knots ``t`` that meet the data and the conditions at both ends."""
    count = len(t) - k - 1
    if count != len(x) + len(left) + len(right) or any(nu > k for nu, _ in left + right):
        raise ValueError("The derivatives at the boundaries do not match the knots and the degree")
    conditions = [
        *((x[:1], nu, value) for nu, value in left),
        (x, 0, y),
        *((x[-1:], nu, value) for nu, value in right),
    ]
    parts = [(*as_rows(basis_at(t, k, at, nu, False)), value) for at, nu, value in conditions]
    columns, entries, values = (np.concatenate(each) for each in zip(*parts, strict=True))
    return solve_rows(np.arange(count), columns, entries, values.astype(y.dtype), k)


def _periodic(x: Array, y: Array, k: int) -> tuple[Array, Array]:
    """The knots and the coefficients of the periodic spline through the data."""
    count = len(x) - 1
    starts = x[:-1] if k % 2 else np.concatenate([x[:1], x[1:-1] - np.diff(x)[:-1] / 2])
    periods, places = np.divmod(np.arange(-k, count + k + 1), count)
    t = np.where(
        np.arange(len(periods)) == count + k, x[-1], starts[places] + periods * (x[-1] - x[0])
    )
    columns, entries = as_rows(basis_at(t, k, x[:-1], has_corners=False))
    # Numbering the unknowns from both ends in turn makes the cyclic band a plain one.
    numbers = np.arange(count)
    folded = np.minimum(2 * numbers, 2 * (count - numbers) - 1)
    rows = np.roll(folded, -(k // 2))
    c = solve_rows(rows, folded[columns % count], entries, y[np.argsort(rows)], k + 1)
    return t, c[folded[np.arange(count + k) % count]]
