"""The iterations from one starting point: ``newton``, ``fixed_point``, and ``root_scalar``."""

from __future__ import annotations

import collections
import operator
import warnings
from typing import Any

import numpy as np
from scipy import optimize

from numlift.capture.callees.overloading import overload
from numlift.overloads.optimize import bracketing
from numlift.overloads.optimize.arguments import (
    CONVERGED,
    NOT_CONVERGED,
    as_tuple,
    reach_of,
    root_results,
    staged,
)
from numlift.transforms.roots import implicit_root
from numlift.transforms.solver_results import status_text
from numlift.transforms.solvers import choose_all, iterate, on_values, raise_where, solver_function

_ArrayResult = collections.namedtuple("_ArrayResult", ("root", "converged", "zero_der"))
_EPS = float(np.finfo(float).eps)


@overload(optimize.newton)
def newton(
    func: Any,
    x0: Any,
    fprime: Any = None,
    args: Any = (),
    tol: Any = 1.48e-8,
    maxiter: Any = 50,
    fprime2: Any = None,
    x1: Any = None,
    rtol: Any = 0.0,
    full_output: Any = False,
    disp: Any = True,
) -> Any:
    raise_where(tol <= 0, ValueError, "tol too small: it must be positive")
    raise_where(operator.index(maxiter) < 1, ValueError, "maxiter must be greater than 0")
    x0 = np.asarray(x0)
    if x0.size > 1:
        return _array_newton([func, fprime, fprime2], x0, args, tol, maxiter, full_output)
    x, (f, *slopes) = _staged_together([func, fprime, fprime2], args, x0[()] * 1.0)
    if x.size > 1:
        raise ValueError("the function gives an array, so x0 must be an array too")
    if fprime is None:
        if x1 is not None:
            raise_where(x1 == x0, ValueError, "x1 and x0 must be different")
        x, iterations, calls, converged, is_stuck = _secant(f, x, x1, tol, rtol, maxiter)
        method, why = "secant", "Tolerance reached: the function is equal at two iterates."
    else:
        x, iterations, calls, converged, is_stuck = _newton(f, *slopes, x, tol, rtol, maxiter)
        method, why = "newton" if fprime2 is None else "halley", "Derivative was zero."
    if disp:
        message = "Failed to converge after {} iterations."
        raise_where(is_stuck, RuntimeError, f"{why} {message}", iterations)
        raise_where(~converged & (iterations == maxiter), RuntimeError, message, iterations)
    elif is_stuck:
        warnings.warn(why, RuntimeWarning, stacklevel=2)
    root = implicit_root(f, x, reach_of(x, converged))
    status = np.where(converged, CONVERGED, NOT_CONVERGED)[()]
    return (root, root_results(root, iterations, calls, status, method)) if full_output else root


def _staged_together(functions: list[Any], args: Any, x: Any) -> tuple[Any, list[Any]]:
    """``x`` with the shape and dtype that the first function gives it, and each, captured."""
    while True:
        first = staged(functions[0], args, x)
        settled = x + np.zeros(first.shape, first.dtype)
        if (settled.dtype, settled.shape) == (x.dtype, x.shape):
            return x, [first, *(each and staged(each, args, x) for each in functions[1:])]
        x = settled


def _is_close(new: Any, old: Any, tol: Any, rtol: Any) -> Any:
    return np.all((abs(new - old) <= tol + rtol * abs(old)) & np.isfinite(old) | (new == old))


@on_values
def _newton(f: Any, slope: Any, curvature: Any, x: Any, tol: Any, rtol: Any, maxiter: Any) -> Any:
    """The root, the counts of iterations and calls, and whether it converged or met a flat spot."""

    def step(s: Any) -> None:
        value, first = f(s.x), slope(s.x)
        change, is_root = value / first, np.all(value == 0)
        if curvature is not None:
            bend = change * curvature(s.x) / first / 2
            change = np.where(abs(bend) < 1, change / (1.0 - bend), change)
        s.is_stuck = ~is_root & np.all(first == 0)
        new = np.where(is_root | s.is_stuck, s.x, np.reshape(s.x - change, x.shape))
        s.x, s.converged = new, ~s.is_stuck & (is_root | _is_close(new, s.x, tol, rtol))
        s.calls += np.where(is_root, 1, np.where(s.is_stuck, 2, 2 + (curvature is not None)))
        s.iterations += ~is_root
        s.going = ~s.converged & ~s.is_stuck & (s.iterations < maxiter)

    s = iterate(step, True, x=x, iterations=0, calls=0, converged=False, is_stuck=False)
    return s.x, s.iterations, s.calls, s.converged, s.is_stuck


@on_values
def _secant(f: Any, x0: Any, x1: Any, tol: Any, rtol: Any, maxiter: Any) -> Any:
    """The same results as ``_newton``. ``x`` is the latest point, and ``old`` the one before."""
    if x1 is None:
        x1 = x0 * (1 + 1e-4)
        x1 = np.where(x1 >= 0, x1 + 1e-4, x1 - 1e-4)

    def step(s: Any) -> None:
        value = np.broadcast_to(f(s.x), x0.shape)
        is_swapped = (s.iterations == 0) & (abs(value) < abs(s.f_old))
        p0, q0, p1, q1 = choose_all(
            is_swapped, (s.x, value, s.old, s.f_old), (s.old, s.f_old, s.x, value)
        )
        small, large, near, far = choose_all(abs(q1) > abs(q0), (q0, q1, p0, p1), (q1, q0, p1, p0))
        is_flat = np.all(q1 == q0)
        new = np.where(
            is_flat, (p1 + p0) / 2.0, (-small / large * far + near) / (1 - small / large)
        )
        s.converged, s.is_stuck = (
            ~is_flat & _is_close(new, p1, tol, rtol),
            is_flat & np.all(p1 != p0),
        )
        s.old, s.f_old, s.x, s.iterations = p1, q1, new, s.iterations + 1
        is_open = ~s.converged & ~is_flat
        s.going, s.calls = is_open & (s.iterations < maxiter), s.calls + is_open

    first, zero = np.broadcast_to(f(x0), x0.shape).astype(x0.dtype), np.zeros_like(x0)
    flags = {"converged": False, "is_stuck": False}
    s = iterate(step, True, old=x0, f_old=first, x=zero + x1, iterations=0, calls=2, **flags)
    return s.x, s.iterations, s.calls, s.converged, s.is_stuck


def _array_newton(
    functions: list[Any], x0: Any, args: Any, tol: Any, maxiter: Any, full_output: Any
) -> Any:
    x, (f, slope, curvature) = _staged_together(functions, args, x0 * np.float64(1))
    if slope is None:
        x, failed, is_flat, warns = _array_secant(f, x, tol, maxiter)
    else:
        x, failed, is_flat, warns = _array_halley(f, slope, curvature, x, tol, maxiter)
    message = "all failed to converge after {} iterations"
    raise_where(failed.all() & ~is_flat.any(), RuntimeError, message, maxiter)
    if warns:
        why = status_text(
            is_flat.any(), {0: "some failed to converge", 1: "some derivatives were zero"}
        )
        warnings.warn(why, RuntimeWarning, stacklevel=2)
    root = implicit_root(f, x, reach_of(x, ~failed & ~is_flat), elementwise=True)
    return _ArrayResult(root, ~failed, is_flat) if full_output else root


@on_values
def _array_halley(f: Any, slope: Any, curvature: Any, x: Any, tol: Any, maxiter: Any) -> Any:
    """The roots, which have failed, which of those met a flat spot, and whether SciPy warns."""

    def step(s: Any) -> None:
        value, first = f(s.x), np.broadcast_to(slope(s.x), x.shape)
        change, is_solved = value / first, ~np.any(value != 0)
        if curvature is not None:
            change = change / (1.0 - 0.5 * change * curvature(s.x) / first)
        s.moves, s.count = (first != 0) & ~is_solved, s.count + 1
        s.x = np.where(s.moves, s.x - change, s.x)
        s.failed = np.where(s.moves, abs(change) >= tol, s.failed & ~is_solved)
        s.going = np.any(s.failed & s.moves) & (s.count < maxiter)

    every = np.ones_like(x, bool)
    s = iterate(step, True, x=x, failed=every, moves=every, count=0)
    return s.x, s.failed, s.failed & ~s.moves, np.any(s.failed)


@on_values
def _array_secant(f: Any, x: Any, tol: Any, maxiter: Any) -> Any:
    """The same results as ``_array_halley``. As in SciPy, a failure gives the point before last."""

    def step(s: Any) -> None:
        value, middle = f(s.x), (s.x + s.old) / 2.0
        change, s.moves = value * (s.x - s.old) / (value - s.f_old), value != s.f_old
        rests = np.where(s.active | ~np.any(s.moves), middle, s.old)
        new, s.active = np.where(s.moves, s.x - change, rests), s.active & s.moves
        s.failed, s.count = np.where(s.moves, abs(change) >= tol, s.failed), s.count + 1
        is_open = np.any(s.failed & s.moves)
        s.root, s.old, s.f_old, s.x = np.where(is_open, s.x, new), s.x, value, new
        s.going = is_open & (s.count < maxiter)

    shift, every = _EPS**0.33, np.ones_like(x, bool)
    second = x * (1 + shift) + np.where(x >= 0, shift, -shift)
    flags = {"failed": every, "moves": every, "active": every}
    s = iterate(step, True, root=x, old=x, f_old=f(x).astype(x.dtype), x=second, count=0, **flags)
    is_flat = s.failed & ~s.moves
    warns = np.where(np.any(is_flat), np.any(is_flat & (s.x != s.old)), np.any(s.failed))
    return s.root, s.failed, is_flat, warns


@overload(optimize.fixed_point)
def fixed_point(
    func: Any, x0: Any, args: Any = (), xtol: Any = 1e-8, maxiter: Any = 500, method: str = "del2"
) -> Any:
    accelerates = {"del2": True, "iteration": False}[method]
    raise_where(~np.isfinite(x0), ValueError, "array must not contain infs or NaNs")
    x, (f,) = _staged_together([func], args, np.asarray(x0) * 1.0)
    x, converged = _repeat(f, x, xtol, maxiter, accelerates)
    raise_where(~converged, RuntimeError, "Failed to converge after {} iterations.", maxiter)
    root = implicit_root(solver_function(lambda x: x - f(x), x), x, reach_of(x, True))
    return np.asarray(root) if accelerates else root


@on_values
def _repeat(f: Any, x: Any, xtol: Any, maxiter: Any, accelerates: bool) -> Any:
    """The fixed point, by plain steps or with Aitken's extrapolation, and whether it converged."""

    def step(s: Any) -> None:
        new = np.broadcast_to(f(s.x), x.shape)
        if accelerates:
            second = f(new)
            bend = second - 2.0 * new + s.x
            new = np.where(bend != 0, s.x - np.square(new - s.x) / bend, second)
        s.converged = np.all(abs(np.where(s.x != 0, (new - s.x) / s.x, new)) < xtol)
        s.x, s.count = new, s.count + 1
        s.going = ~s.converged & (s.count < maxiter)

    s = iterate(step, maxiter > 0, x=x, count=0, converged=False)
    return s.x, s.converged


@overload(optimize.root_scalar)
def root_scalar(
    f: Any,
    args: Any = (),
    method: Any = None,
    bracket: Any = None,
    fprime: Any = None,
    fprime2: Any = None,
    x0: Any = None,
    x1: Any = None,
    xtol: Any = None,
    rtol: Any = None,
    maxiter: Any = None,
    options: Any = None,
) -> Any:
    given = {"xtol": xtol, "rtol": rtol, "maxiter": maxiter}
    options = {name: x for name, x in given.items() if x is not None} | dict(options or {})
    args, whole = as_tuple(args), f
    # With a flag for a derivative, ``f`` returns that too.
    is_joint = any(flag and not callable(flag) for flag in (fprime, fprime2))
    if is_joint:
        f, fprime = _part(whole, 0), _part(whole, 1)
        fprime2 = fprime2 if callable(fprime2) or not fprime2 else _part(whole, 2)
    if not method and bracket is None and x0 is None:
        raise ValueError(
            "Unable to select a solver as neither bracket nor starting point provided."
        )
    by_slopes = "halley" if fprime and fprime2 else "newton" if fprime or x1 is None else "secant"
    method = (method or ("brentq" if bracket is not None else by_slopes)).lower()
    if method in bracketing.METHODS:
        if not isinstance(bracket, list | tuple | np.ndarray):
            raise ValueError(f"Bracket needed for {method}")
        found = bracketing.bracketed_root(method, f, bracket[0], bracket[1], args, **options)
        return root_results(*found, method)
    if method not in ("newton", "secant", "halley"):
        raise ValueError(f"Unknown solver {method}")
    if x0 is None or (method == "halley" and not (fprime and fprime2)):
        raise ValueError(f"x0, and for halley fprime and fprime2, must be specified for {method}")
    if "xtol" in options:
        options["tol"] = options.pop("xtol")
    slope = None if method == "secant" else fprime or _forward_difference(f)
    curvature = fprime2 if method == "halley" else None
    options |= {"full_output": True, "disp": False}
    result = newton(f, x0, slope, args, fprime2=curvature, x1=x1, **options)[1]
    if is_joint and slope is not None:  # One call gives all that an iteration needs.
        width = 2 if curvature is None else 3
        result["function_calls"] = (result["function_calls"] + width - 1) // width
    return result


def _part(function: Any, position: int) -> Any:
    return lambda x, *args: function(x, *args)[position]


def _forward_difference(f: Any) -> Any:
    def slope(x: Any, *args: Any) -> Any:
        size = np.sqrt(np.finfo(x.dtype).eps) * np.maximum(abs(x), 1)
        ahead = np.where(x >= 0, x + size, x - size)[()]
        return (f(ahead, *args) - f(x, *args)) / (ahead - x)

    return slope
