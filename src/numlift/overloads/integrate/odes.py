"""``solve_ivp`` and ``odeint``."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate, sparse

from numlift.capture.callees.overloading import overload
from numlift.ir.context import is_tolerant
from numlift.ops.refusals import unsupported
from numlift.overloads.integrate import lsoda
from numlift.overloads.integrate.dense_output import DenseSolution
from numlift.overloads.integrate.methods import EXPLICIT, METHODS
from numlift.transforms.integration.given_jacobians import (
    layout_of_bands,
    layout_of_pattern,
    stored,
)
from numlift.transforms.integration.initial_values import (
    EXCESS_WORK,
    InitialValueSolver,
    StepOptions,
)
from numlift.transforms.solver_results import register_result, result_of, status_text, unavailable
from numlift.transforms.solvers import leave_to_python, needed_orders

_SMALLEST_RTOL = 100 * float(np.finfo(float).eps)
_ODEINT_TOLERANCE = 1.49012e-8
# As pairs, since every call would check that a dict still had the same keys.
_MESSAGES = (
    (0, "The solver successfully reached the end of the integration interval."),
    (1, "A termination event occurred."),
    (-1, integrate.OdeSolver.TOO_SMALL_STEP),
)
_ODEINT_MESSAGES = (0, lsoda.SUCCESS), (-1, lsoda.ERROR_TEST), (EXCESS_WORK, lsoda.EXCESS_WORK)
_ODEINT_WARNINGS = tuple((code, f"{text} {lsoda.ADVICE}") for code, text in _ODEINT_MESSAGES)
_DEFAULT_MXSTEP = 500
# The options that only some methods have.
_OWN_OPTIONS = {
    "Radau": ("jac", "jac_sparsity"),
    "BDF": ("jac", "jac_sparsity"),
    "LSODA": ("jac", "lband", "uband", "min_step"),
}
_ODE_RESULT = type(integrate.solve_ivp(np.multiply, (0, 0), [0.0]))  # The class has no public name.
register_result(_ODE_RESULT)


@overload(integrate.solve_ivp)
def solve_ivp(
    fun: Callable[..., Any],
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    rtol: Any = 1e-3,
    atol: Any = 1e-6,
    first_step: Any = None,
    max_step: Any = np.inf,
    **others: Any,
) -> Any:
    name, (t0, tf) = _name_of(method), [float(t) for t in t_span]
    y0, args = _initial_state(y0, name), _unpacked(args)
    own = _own_options(name, others)
    if first_step is not None and first_step <= 0:
        raise ValueError("`first_step` must be positive.")
    if first_step is not None and first_step > abs(tf - t0):
        raise ValueError("`first_step` exceeds bounds.")
    if max_step <= 0:
        raise ValueError("`max_step` must be positive.")

    def slope(t: Any, y: Any) -> Any:
        found = fun(t, y[:, None].copy() if vectorized else y.copy(), *args)
        found = np.asarray(found, dtype=y.dtype)
        return np.broadcast_to(found.ravel() if vectorized else found, y.shape)

    first_step = 0.0 if first_step is None else first_step
    options = StepOptions(*_tolerances(rtol, atol, y0), first_step, max_step, np.zeros(0))
    layout, jacobian = _jacobian_of(own, t0, y0.astype(np.result_type(y0, float)), args)
    solver = InitialValueSolver(slope, (t0, tf), y0, METHODS[name], options, layout)
    if _is_trusted(jacobian):
        solver.use_jacobian(jacobian)
    events = (events,) if callable(events) else events
    may_halt = bool(events) and _watch(solver, events, args)
    t = None if t_eval is None else _checked_times(t_eval, t0, tf)
    solver.solve(t, keeps_steps=t is None or bool(dense_output))
    if t is None:
        t, y = solver.steps()
    else:
        count = solver.reached(t, may_halt)
        t, y = t[:count].copy(), solver.states(t)[:count]
    found = None if events is None else [solver.occurrences(k) for k in range(len(events))]
    status, nfev, njev, nlu = solver.outcome()
    return result_of(
        _ODE_RESULT,
        t=t,
        y=y.T,
        sol=DenseSolution(solver) if dense_output else None,
        t_events=None if found is None else [times for times, _ in found],
        y_events=None if found is None else [states for _, states in found],
        nfev=nfev,
        njev=njev,
        nlu=nlu,
        status=status,
        message=status_text(status, dict(_MESSAGES)),
        success=status >= 0,
    )


def _name_of(method: Any) -> str:
    for name in METHODS:
        if method is getattr(integrate, name) or method == name:
            return name
    if isinstance(method, type) and issubclass(method, integrate.OdeSolver):
        raise unsupported("a `method` of your own for `solve_ivp`", "Name one of SciPy's.")
    raise ValueError(f"`method` must be one of {list(METHODS)} or OdeSolver class.")


def _own_options(method: str, given: dict[str, Any]) -> dict[str, Any]:
    """The ``given`` options that the method has. As in SciPy, any other gets a warning."""
    own = {name: x for name, x in given.items() if name in _OWN_OPTIONS.get(method, ())}
    if extraneous := ", ".join([f"`{name}`" for name in given if name not in own]):
        message = f"The following arguments have no effect for a chosen solver: {extraneous}."
        warnings.warn(message, stacklevel=3)
    if own.get("min_step", 0) != 0:
        raise leave_to_python("`min_step` of `solve_ivp` is not compiled", "Leave it out")
    return own


def _jacobian_of(options: dict[str, Any], t0: Any, y0: Any, args: Any) -> tuple[Any, Any]:
    """The Jacobian's layout, and a function that gives it in that layout, or None."""
    jac, pattern = options.get("jac"), options.get("jac_sparsity")
    layout = layout_of_bands(options.get("lband"), options.get("uband"))

    def given(t: Any, y: Any) -> Any:
        return jac(t, y.copy(), *args) if callable(jac) else jac

    def jacobian(t: Any, y: Any) -> Any:
        found = given(t, y)
        return stored(found, layout) if sparse.issparse(found) else _packed(found, layout, y, "jac")

    if jac is not None:
        first = given(t0, y0)
        pattern = first if sparse.issparse(first) else None
        if pattern is None:
            _packed(first, layout, y0, "jac")
    if pattern is not None:
        if np.shape(pattern) != (len(y0), len(y0)):
            name = "jac_sparsity" if jac is None else "jac"
            raise ValueError(f"`{name}` is expected to have a row and a column for each equation.")
        layout = layout_of_pattern(pattern)
    return layout, None if jac is None else jacobian


def _is_trusted(jacobian: Any) -> bool:
    """Whether to use the user's values. No derivative does, as wrong ones could spoil it."""
    return jacobian is not None and not needed_orders()


def _packed(matrix: Any, layout: Any, y: Any, name: str) -> Any:
    """What ``jac`` or ``Dfun`` has given, as an array of the layout's shape."""
    matrix, shape = np.atleast_2d(np.asarray(matrix, float)), (layout.height(len(y)), len(y))
    if matrix.shape != shape:
        kind = ValueError if name == "jac" else RuntimeError
        raise kind(f"`{name}` is expected to have shape {shape}, but actually has {matrix.shape}.")
    return matrix


def _unpacked(args: Any) -> tuple[Any, ...]:
    if args is not None and np.isscalar(args):
        raise TypeError("Supplied 'args' cannot be unpacked. Please supply `args` as a tuple.")
    return () if args is None else tuple(args)


def _initial_state(y0: Any, method: str) -> Any:
    y0 = np.asarray(y0)
    if np.iscomplexobj(y0) and method == "BDF":
        raise unsupported("a complex `y0` with `method='BDF'`", "Solve for its two parts.")
    if np.iscomplexobj(y0) and method not in EXPLICIT:
        raise ValueError("`y0` is complex, but the chosen solver does not support that.")
    if y0.ndim != 1:
        raise ValueError("`y0` must be 1-dimensional.")
    if not is_tolerant() and not np.isfinite(y0).all():
        raise ValueError("All components of the initial state `y0` must be finite.")
    return y0


def _tolerances(rtol: Any, atol: Any, y0: Any) -> tuple[Any, Any]:
    if np.any(np.asarray(rtol) < _SMALLEST_RTOL):
        warnings.warn(f"`rtol` is too small, and is raised to {_SMALLEST_RTOL}.", stacklevel=3)
    if np.ndim(atol) and np.shape(atol) != y0.shape:
        raise ValueError("`atol` has wrong shape.")
    if np.any(np.asarray(atol) < 0):
        raise ValueError("`atol` must be positive.")
    return np.maximum(rtol, _SMALLEST_RTOL), np.asarray(atol)


def _checked_times(t_eval: Any, t0: Any, tf: Any) -> Any:
    t = np.asarray(t_eval)
    if t.ndim != 1:
        raise ValueError("`t_eval` must be 1-dimensional.")
    if np.any((t < np.minimum(t0, tf)) | (t > np.maximum(t0, tf))):
        raise ValueError("Values in `t_eval` are not within `t_span`.")
    if np.any(((tf > t0) & (t[1:] <= t[:-1])) | ((tf < t0) & (t[1:] >= t[:-1]))):
        raise ValueError("Values in `t_eval` are not properly sorted.")
    return t


def _watch(solver: InitialValueSolver, events: Any, args: tuple[Any, ...]) -> bool:
    """Give the events to the solver, and say whether any is terminal."""
    limits = [getattr(event, "terminal", None) or np.inf for event in events]
    if any(limit < 0 or (limit < np.inf and limit != int(limit)) for limit in limits):
        raise ValueError("The `terminal` of each event must be a boolean or positive integer.")

    def values(t: Any, y: Any) -> Any:
        return np.stack([np.asarray(g(t, y.copy(), *args), float).reshape(()) for g in events])

    directions = [getattr(event, "direction", 0) for event in events]
    solver.watch(values, np.array(directions, float), np.array(limits, float))
    return any(limit < np.inf for limit in limits)


@overload(integrate.odeint)
def odeint(
    func: Callable[..., Any],
    y0: Any,
    t: Any,
    args: Any = (),
    Dfun: Any = None,
    col_deriv: Any = 0,
    full_output: Any = False,
    ml: Any = None,
    mu: Any = None,
    rtol: Any = None,
    atol: Any = None,
    tcrit: Any = None,
    h0: Any = 0.0,
    hmax: Any = 0.0,
    mxstep: Any = 0,
    tfirst: bool = False,
    **others: Any,
) -> Any:
    """LSODA itself finds the values under a low ``mxstep``, and under any of the ``others``."""
    y0, t = np.atleast_1d(np.asarray(y0, float)), np.asarray(t, float)
    if not isinstance(args, tuple):
        raise TypeError("Extra arguments must be in a tuple.")
    if y0.ndim > 1:
        raise ValueError("Initial condition y0 must be one-dimensional.")
    if t.ndim != 1:
        raise ValueError("Output times t must be one-dimensional.")
    if np.any(t[1:] < t[:-1]) & np.any(t[1:] > t[:-1]):
        raise ValueError("The values in t must be monotonic; repeated values are allowed.")

    def slope(t: Any, y: Any) -> Any:
        found = np.asarray(func(t, y.copy(), *args) if tfirst else func(y.copy(), t, *args), float)
        if found.ndim > 1:
            raise RuntimeError("The array returned by func must be one-dimensional.")
        if found.size != y.size:
            raise RuntimeError("The size of the array returned by func does not match that of y0.")
        return found.reshape(y.shape)

    def jacobian(t: Any, y: Any) -> Any:
        found = Dfun(t, y.copy(), *args) if tfirst else Dfun(y.copy(), t, *args)
        return _packed(np.transpose(found) if col_deriv else found, layout, y, "Dfun")

    rtol, atol = (_ODEINT_TOLERANCE if x is None else np.asarray(x) for x in (rtol, atol))
    stops = np.zeros(0) if tcrit is None else np.ravel(tcrit)
    longest, layout = np.where(hmax > 0, hmax, np.inf), layout_of_bands(ml, mu)
    options = StepOptions(np.maximum(rtol, _SMALLEST_RTOL), atol, abs(h0), longest, stops)
    solver = InitialValueSolver(slope, (t[0], t[-1]), y0, METHODS["LSODA"], options, layout)
    mxstep = operator.index(mxstep) or _DEFAULT_MXSTEP
    others = {name: x for name, x in others.items() if x != lsoda.DEFAULTS[name]}
    if others or mxstep < _DEFAULT_MXSTEP:
        others |= {"ml": ml, "mu": mu, "rtol": rtol, "atol": atol, "tcrit": tcrit}
        others |= {"h0": h0, "hmax": hmax, "mxstep": mxstep}
        report = lsoda.solve(solver, slope, jacobian if _is_trusted(Dfun) else None, y0, t, others)
    else:
        if _is_trusted(Dfun):
            solver.use_jacobian(jacobian)
        report = _sample(solver, t, mxstep * _steps_for_one(options.rtol))
    return (solver.states(t), report) if full_output else solver.states(t)


def _steps_for_one(rtol: Any) -> Any:
    """A generous count of our steps for one of LSODA's, whose order rises to meet a tolerance."""
    return 3 * np.maximum((_ODEINT_TOLERANCE / np.min(rtol)) ** 0.2, 1)


def _sample(solver: InitialValueSolver, t: Any, limit: Any) -> dict[str, Any]:
    """Solve for ``odeint``, warn of a failure, and give the report."""
    solver.solve(t, False, limit)
    status = solver.outcome()[0]
    if not is_tolerant() and status < 0:
        message = status_text(status, dict(_ODEINT_WARNINGS))
        warnings.warn(message, integrate.ODEintWarning, stacklevel=3)
    report = {key: unavailable(f"`{key}` of `odeint`") for key in lsoda.REPORT}
    return {**report, "message": status_text(status, dict(_ODEINT_MESSAGES))}
