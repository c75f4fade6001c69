"""FITPACK's splines. Any can be evaluated, and those that interpolate can be fitted to tracers."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from scipy import interpolate
from scipy.interpolate import (
    BivariateSpline,
    BSpline,
    InterpolatedUnivariateSpline,
    RectBivariateSpline,
    UnivariateSpline,
)

from numlift.capture.callees.overloading import overload
from numlift.ops.refusals import unsupported
from numlift.overloads.interpolate.basis import basis_at, combination, interpolating
from numlift.overloads.interpolate.pieces import Array, as_order, as_points, clamped
from numlift.transforms import stop_gradient

_EXTRAPOLATE, _ZEROS, _RAISE, _CONST = range(4)
_MODES = ("extrapolate", "zeros", "raise", "const")


def _mode(ext: Any) -> int:
    if ext not in _MODES and ext not in range(4):
        raise ValueError(f"Unknown extrapolation mode {ext}.")
    return _MODES.index(ext) if isinstance(ext, str) else int(ext)


@overload(interpolate.splev)
def splev(x: Any, tck: Any, der: Any = 0, ext: Any = 0) -> Any:
    if isinstance(tck, BSpline):
        if tck.c.ndim > 1 or ext != _EXTRAPOLATE:
            raise ValueError("splev() takes a BSpline only with 1-D coefficients and ext=0")
        return tck(x, der, extrapolate=True)
    t, c, k = tck
    if np.ndim(c[0]):
        return [splev(x, (t, each, k), der, ext) for each in c]
    x, t, k, der = as_points(x), as_points(t), operator.index(k), as_order(der)
    if der > k or ext not in range(4) or x.size == 0:
        raise ValueError(f"Invalid input data: it needs points, 0<=der<={k} and ext in 0..3")
    low, high = t[k], t[-k - 1]
    if ext == _RAISE and np.any((stop_gradient(x - low) < 0) | (stop_gradient(x - high) > 0)):
        raise ValueError("Found x value not in the domain")
    if ext == _CONST and der == 0:  # FITPACK extrapolates derivatives in this mode.
        x = clamped(x, low, high)
    values = combination(as_points(c), [basis_at(t, k, x, der)])
    return np.where((x < low) | (x > high), 0.0, values) if ext == _ZEROS else np.asarray(values)


@overload(interpolate.splint)
def splint(a: Any, b: Any, tck: Any) -> Any:
    if isinstance(tck, BSpline):
        if tck.c.ndim > 1:
            raise ValueError("splint() takes a BSpline only with 1-D coefficients")
        return tck.integrate(a, b, extrapolate=False)
    t, c, k = tck
    if np.ndim(c[0]):
        return [splint(a, b, (t, each, k)) for each in c]
    spline = BSpline.construct_fast(as_points(t), as_points(c), operator.index(k))
    return spline.integrate(a, b, extrapolate=False).item()


@overload(UnivariateSpline.__call__)
def evaluate(self: Any, x: Any, nu: Any = 0, ext: Any = None) -> Array:
    if np.size(x) == 0:
        return np.zeros(0)
    return splev(x, self._eval_args, nu, self.ext if ext is None else _mode(ext))


@overload(UnivariateSpline.integral)
def integral(self: Any, a: Any, b: Any) -> Any:
    return splint(a, b, self._eval_args)


@overload(UnivariateSpline.derivatives)
def derivatives(self: Any, x: Any) -> Any:
    tck, x = self._eval_args, np.atleast_1d(x)
    if len(x) > 1:
        return [derivatives(self, each) for each in x]
    return np.concatenate([splev(x, tck, nu, _RAISE) for nu in range(tck[2] + 1)])


def _surface(tck: Any, x: Array, y: Array, dx: Any, dy: Any) -> Array:
    """A bivariate spline's derivative at points that broadcast. It is flat beyond its knots."""
    tx, ty, c, kx, ky = tck
    if (dx or dy) and not (0 <= dx < kx and 0 <= dy < ky):
        raise ValueError("The order of a derivative must be less than the degree of the spline")
    weights = [
        basis_at(t, k, clamped(at, t[k], t[-k - 1]), as_order(nu))
        for t, k, at, nu in ((as_points(tx), int(kx), x, dx), (as_points(ty), int(ky), y, dy))
    ]
    return combination(np.reshape(c, (len(tx) - kx - 1, len(ty) - ky - 1)), weights)


def _on_grid(tck: Any, x: Any, y: Any, dx: Any, dy: Any) -> Array:
    x, y = np.ravel(as_points(x)), np.ravel(as_points(y))
    if not (np.all(np.diff(stop_gradient(x)) >= 0) & np.all(np.diff(stop_gradient(y)) >= 0)):
        raise ValueError("x and y must be strictly increasing when `grid` is True")
    return _surface(tck, x[:, None], y[None, :], dx, dy)


@overload(BivariateSpline.__call__)
def evaluate_surface(self: Any, x: Any, y: Any, dx: Any = 0, dy: Any = 0, grid: Any = True) -> Any:
    tck = (*self.tck[:3], *self.degrees)
    if not grid:
        x, y = np.broadcast_arrays(as_points(x), as_points(y))
        return np.asarray(_surface(tck, x, y, dx, dy))
    if any(np.size(each) != max(np.shape(each), default=1) for each in (x, y)):
        raise ValueError("x and y must be vectors when `grid` is True")
    return _on_grid(tck, x, y, dx, dy)


@overload(interpolate.bisplev)
def bisplev(x: Any, y: Any, tck: Any, dx: Any = 0, dy: Any = 0) -> Array:
    if np.ndim(x) > 1 or np.ndim(y) > 1:
        raise ValueError("First two entries should be rank-1 arrays.")
    z = _on_grid(tck, x, y, dx, dy)
    return z if len(z) > 1 else z[0] if z.size > 1 else z[0, 0]


def _fit(name: str, grid: Any, values: Any, degrees: Any, s: Any) -> tuple[Any, Array]:
    """The knots and the coefficients that FITPACK finds with no smoothing."""
    if s is None or s != 0:
        raise unsupported(
            f"`scipy.interpolate.{name}` with smoothing, on traced data",
            "Pass s=0, or fit the spline outside the transformed function.",
        )
    grid, values = [as_points(x) for x in grid], as_points(values)
    degrees = [operator.index(k) for k in degrees]
    fits = all(x.ndim == 1 and 1 <= k < min(len(x), 6) for x, k in zip(grid, degrees, strict=True))
    if not fits or values.shape != tuple(len(x) for x in grid):
        raise ValueError("The data must have one value for each point, and more than the degree")
    is_lost = np.flip(np.isnan(values))  # Back substitution carries a NaN to all before it.
    for axis, x in enumerate(grid):
        if not np.all(np.diff(stop_gradient(x)) > 0):
            raise ValueError("x must be strictly increasing")
        is_lost = np.logical_or.accumulate(is_lost, axis)
    return interpolating(grid, np.where(np.flip(is_lost), np.nan, values), degrees)


def _fit_curve(name: str, x: Any, y: Any, k: Any, s: Any) -> tuple[Array, Array, int]:
    (t,), c = _fit(name, [x], y, [k], s)
    return t, np.pad(c, (0, k + 1)), k


@overload(interpolate.splrep, ignoring=["quiet"])
def splrep(x: Any, y: Any, k: Any = 3, s: Any = None) -> tuple[Array, Array, int]:
    return _fit_curve("splrep", x, y, k, 0 if s is None else s)


@overload(interpolate.splprep, ignoring=["quiet"])
def splprep(x: Any, u: Any = None, k: Any = 3, s: Any = None) -> tuple[list[Any], Array]:
    x = as_points(x)
    if u is None:
        chords = np.cumsum(np.linalg.norm(np.diff(x), axis=0))
        u = np.concatenate([[0.0], chords / chords[-1]])
    fits = [_fit_curve("splprep", u, row, k, s) for row in x]
    return [fits[0][0], [c[: -k - 1] for _, c, _ in fits], k], as_points(u)


@overload(UnivariateSpline)
def univariate_spline(
    x: Any, y: Any, k: Any = 3, s: Any = None, ext: Any = 0, check_finite: Any = False
) -> Any:
    if check_finite and not np.all(np.isfinite(x) & np.isfinite(y)):
        raise ValueError("x and y array must not contain NaNs or infs.")
    tck = _fit_curve("UnivariateSpline", x, y, k, s)
    kind: Any = InterpolatedUnivariateSpline
    spline = kind._from_tck(tck, _mode(ext))
    spline._data = (*spline._data[:10], 0.0, *spline._data[11:])  # The residual.
    return spline


@overload(InterpolatedUnivariateSpline)
def interpolated_univariate_spline(
    x: Any, y: Any, k: Any = 3, ext: Any = 0, check_finite: Any = False
) -> Any:
    return univariate_spline(x, y, k, 0, ext, check_finite)


@overload(RectBivariateSpline, ignoring=["maxit"])
def rect_bivariate_spline(x: Any, y: Any, z: Any, kx: Any = 3, ky: Any = 3, s: Any = 0) -> Any:
    knots, c = _fit("RectBivariateSpline", [np.ravel(x), np.ravel(y)], z, [kx, ky], s)
    spline: Any = object.__new__(RectBivariateSpline)
    spline.fp, spline.tck, spline.degrees = 0.0, (*knots, c.ravel()), (kx, ky)
    return spline
