"""The minimisers of one variable: ``minimize_scalar`` and ``fminbound``."""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np
from scipy import optimize

from numlift.capture.callees.overloading import overload
from numlift.overloads.optimize.arguments import as_tuple, refuse_callables, staged
from numlift.overloads.optimize.optimality import Minimum
from numlift.transforms.solver_calls import call_solver
from numlift.transforms.solver_results import result_of, status_text
from numlift.transforms.solvers import choose_all, iterate, on_values, raise_where

_GOLDEN = 0.5 * (3.0 - math.sqrt(5.0))
_MESSAGES = {
    0: "Solution found.",
    1: "Maximum number of function calls reached.",
    2: "NaN result encountered.",
}


@overload(optimize.minimize_scalar)
def minimize_scalar(
    fun: Any,
    bracket: Any = None,
    bounds: Any = None,
    args: Any = (),
    method: Any = None,
    tol: Any = None,
    options: Any = None,
) -> Any:
    refuse_callables("minimize_scalar", method=method)
    f, options = staged(fun, as_tuple(args), np.float64(0), extra_orders=1), dict(options or {})
    is_bounded = bounds is not None and (method or "bounded").lower() == "bounded"
    box: Any = None if bounds is None else tuple(np.float64(float(limit)) for limit in bounds)
    if is_bounded and tol is None and options.keys() <= {"xatol", "maxiter"}:
        found = _in_interval(f, box, **options)
    else:
        number = np.empty(f.shape)[()]
        fields = {"message": str, "success": False, "fun": number, "x": number, "nit": 0, "nfev": 0}
        fields |= {"status": 0} if is_bounded else {}
        given = {
            "bracket": bracket,
            "bounds": box,
            "method": method,
            "tol": tol,
            "options": options,
        }
        found = call_solver(optimize.minimize_scalar, "`minimize_scalar`", fields, fun=f, **given)
    minimum = Minimum(f, found["x"].reshape(())[()], found["success"], box)
    found["x"], found["fun"] = np.reshape(minimum.x, f.shape)[()], minimum.value(found["fun"])
    return result_of(optimize.OptimizeResult, **found)


@overload(optimize.fminbound)
def fminbound(
    func: Any,
    x1: Any,
    x2: Any,
    args: Any = (),
    xtol: Any = 1e-5,
    maxfun: Any = 500,
    full_output: Any = 0,
    disp: Any = 1,
) -> Any:
    options = {"xatol": xtol, "maxiter": maxfun} | ({"disp": disp} if disp > 1 else {})
    found = minimize_scalar(func, bounds=(x1, x2), args=tuple(args), options=options)
    if disp == 1 and not found.success:
        warnings.warn(found.message, optimize.OptimizeWarning, stacklevel=2)
    x = found.x.reshape(())[()]
    return (x, found.fun, found.status, found.nfev) if full_output else x


def _in_interval(f: Any, bounds: Any, xatol: Any = 1e-5, maxiter: Any = 500) -> dict[str, Any]:
    if len(bounds) != 2:
        raise ValueError("bounds must have two elements.")
    lower, upper = bounds
    is_finite = np.isfinite(lower) & np.isfinite(upper)
    raise_where(~is_finite, ValueError, "Optimization bounds must be finite scalars.")
    raise_where(lower > upper, ValueError, "The lower bound exceeds the upper bound.")
    x, value, calls, status = _golden_parabolic(f, lower, upper, xatol, maxiter)
    found = {"message": status_text(status, _MESSAGES), "success": bool(status == 0)}
    found |= {"status": int(status), "fun": value.astype(f.dtype).reshape(f.shape)[()], "x": x}
    return found | {"nit": int(calls), "nfev": int(calls)}


@on_values
def _golden_parabolic(given: Any, lower: Any, upper: Any, xatol: Any, maxiter: Any) -> Any:
    """Brent's minimiser. ``x``, ``w`` and ``v`` are the best points, from ``a`` to ``b``."""

    def f(x: Any) -> Any:
        return given(x).reshape(()).astype(float)

    def tolerance(x: Any) -> Any:
        return math.sqrt(2.2e-16) * abs(x) + xatol / 3.0

    def is_wide(a: Any, x: Any, b: Any) -> Any:
        return abs(x - 0.5 * (a + b)) > 2.0 * tolerance(x) - 0.5 * (b - a)

    def next_point(s: Any) -> Any:
        least, middle = tolerance(s.x), 0.5 * (s.a + s.b)
        r, q = (s.x - s.w) * (s.fx - s.fv), (s.x - s.v) * (s.fx - s.fw)
        p = (s.x - s.v) * q - (s.x - s.w) * r
        p, q = np.where(q > r, -p, p), abs(2.0 * (q - r))
        fits = (abs(s.old_step) > least) & (abs(p) < abs(0.5 * q * s.old_step))
        fits &= (p > q * (s.a - s.x)) & (p < q * (s.b - s.x))
        is_at_end = (s.x + p / q - s.a < 2.0 * least) | (s.b - (s.x + p / q) < 2.0 * least)
        parabolic = np.where(is_at_end, np.where(middle < s.x, -least, least), p / q)
        larger = np.where(s.x >= middle, s.a, s.b) - s.x
        s.old_step, s.step = choose_all(fits, (s.step, parabolic), (larger, _GOLDEN * larger))
        return s.x + np.where(s.step < 0, -1.0, 1.0) * np.maximum(abs(s.step), least)

    def step(s: Any) -> None:
        u = next_point(s)
        s.latest, s.calls = f(u), s.calls + 1
        is_best = s.latest <= s.fx
        is_second = is_best | (s.latest <= s.fw) | (s.w == s.x)
        is_third = (s.latest <= s.fv) | (s.v == s.x) | (s.v == s.w)
        end, moves_a = choose_all(is_best, (s.x, u >= s.x), (u, u < s.x))
        s.a, s.b = choose_all(moves_a, (end, s.b), (s.a, end))
        third = choose_all(is_third, (u, s.latest), (s.v, s.fv))
        s.v, s.fv = choose_all(is_second, (s.w, s.fw), third)
        second = choose_all(is_second, (u, s.latest), (s.w, s.fw))
        s.w, s.fw, s.x, s.fx = choose_all(is_best, (s.x, s.fx, u, s.latest), (*second, s.x, s.fx))
        s.going = is_wide(s.a, s.x, s.b) & (s.calls < maxiter)

    x = lower + _GOLDEN * (upper - lower)
    points = dict.fromkeys(("x", "w", "v"), x) | dict.fromkeys(("fx", "fw", "fv", "latest"), f(x))
    going = is_wide(lower, x, upper)
    s = iterate(step, going, a=lower, b=upper, step=0.0, old_step=0.0, calls=1, **points)
    status = np.where(np.isnan(s.fx) | np.isnan(s.latest), 2, going & (s.calls >= maxiter))
    return s.x, s.fx, s.calls, status
