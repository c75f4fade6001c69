"""The solvers of systems of equations: ``fsolve`` and ``root``."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from scipy import optimize

from numlift.capture.callees.overloading import overload
from numlift.overloads.optimize.arguments import (
    as_tuple,
    reach_of,
    refuse_callables,
    staged,
    staged_if_callable,
)
from numlift.overloads.optimize.least_squares import SquaresMinimum, minpack_fields
from numlift.transforms.roots import implicit_root, varying_as
from numlift.transforms.solver_calls import call_solver
from numlift.transforms.solver_results import result_of
from numlift.transforms.solvers import solver_function


@overload(optimize.fsolve)
def fsolve(
    func: Any,
    x0: Any,
    args: Any = (),
    fprime: Any = None,
    full_output: Any = 0,
    col_deriv: Any = 0,
    xtol: Any = 1.49012e-08,
    maxfev: Any = 0,
    band: Any = None,
    epsfcn: Any = None,
    factor: Any = 100,
    diag: Any = None,
) -> Any:
    args, x0 = as_tuple(args), np.asarray(x0, float).ravel()
    f, jac = staged(func, args, x0), staged_if_callable(fprime, args, x0)
    options = {"col_deriv": col_deriv, "xtol": xtol, "maxfev": maxfev, "band": band}
    options |= {"epsfcn": epsfcn, "factor": factor, "diag": diag, "warns": not full_output}
    fields = {"x": x0, "status": 0}
    if full_output:
        fields |= {"message": str, **_hybrid_fields(x0, jac), "fvec": x0}
    found = call_solver(_fsolve, "`fsolve`", fields, func=f, x0=x0, fprime=jac, **options)
    x, status = found.pop("x"), found.pop("status")
    x = _root_of(f, x, status == 1)
    if not full_output:
        return x
    message, found["fvec"] = found.pop("message"), _residual_at(f, x, found["fvec"])
    return x, found, status, message


def _fsolve(warns: bool, **arguments: Any) -> Any:
    x, found, status, message = optimize.fsolve(**arguments, full_output=True)
    if warns and not status:
        raise TypeError(message)
    if warns and status != 1:
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return {"x": x, "status": status, "message": message, **found}


def _hybrid_fields(x: Any, jac: Any) -> dict[str, Any]:
    """Examples of what MINPACK's hybrid method tells of its work."""
    n, counts = len(x), {"nfev": 0} if jac is None else {"nfev": 0, "njev": 0}
    return {**counts, "fjac": np.empty((n, n)), "r": np.empty(n * (n + 1) // 2), "qtf": x}


def _root_of(f: Any, x: Any, success: Any) -> Any:
    if np.prod(f.shape, dtype=int) != x.size:
        raise TypeError("there is a mismatch between the input and output shape of the function")
    residual = f if f.shape == x.shape else solver_function(lambda x: f(x).reshape(x.shape), x)
    return implicit_root(residual, x, reach_of(x, success))


def _residual_at(f: Any, x: Any, value: Any) -> Any:
    return varying_as(value, np.reshape(f(x), value.shape))


@overload(optimize.root)
def root(
    fun: Any,
    x0: Any,
    args: Any = (),
    method: str = "hybr",
    jac: Any = None,
    tol: Any = None,
    callback: Any = None,
    options: Any = None,
) -> Any:
    refuse_callables("root", callback=callback, **(options or {}))
    args, method, x0 = as_tuple(args), method.lower(), np.asarray(x0) * np.float64(1)
    is_minpack, is_joint = method in ("hybr", "lm"), jac is not None and not callable(jac) and jac
    x0 = x0.ravel() if is_minpack else np.asarray(x0)
    f = staged(fun, args, x0, 0 if is_joint else None, extra_orders=method == "lm")
    if is_joint:
        jac = staged(fun, args, x0, 1) if is_minpack else None
    else:
        jac = staged(jac, args, x0) if callable(jac) else None
    fields = {"x": x0, "success": False, "message": str, "nfev": 0}
    if method == "lm":
        fields |= {"status": 0, **minpack_fields(f, x0, jac, "fun")}
    elif method == "hybr":
        fields |= {"status": 0, **_hybrid_fields(x0, jac), "fun": x0}
    else:
        fields |= {"fun": x0.ravel(), "nit": 0} | ({} if method == "df-sane" else {"status": 0})
    given = {"x0": x0, "method": method, "jac": jac, "tol": tol, "options": options}
    found = call_solver(optimize.root, "`root`", fields, fun=f, **given)
    if method == "lm":
        minimum = SquaresMinimum(f, found["x"], found["success"])
        found["x"], found["cov_x"] = minimum.x, minimum.covariance(found["cov_x"])
    else:
        found["x"] = _root_of(f, found["x"], found["success"])
    found["fun"] = _residual_at(f, found["x"], found["fun"])
    return result_of(optimize.OptimizeResult, **found, method=method)
