"""``minimize``, and the older functions of the same methods, such as ``fmin``."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import optimize, sparse

from numlift.capture.callees.overloading import overload
from numlift.overloads.optimize.arguments import (
    as_tuple,
    refuse_callables,
    staged,
    staged_if_callable,
)
from numlift.overloads.optimize.optimality import Minimum, RangeConstraint
from numlift.transforms.solver_calls import call_solver
from numlift.transforms.solver_results import result_of, unavailable
from numlift.transforms.solvers import leave_to_python, solver_function

_TRUST_REGIONS = ("dogleg", "trust-ncg", "trust-exact", "trust-krylov")
# The fields of each method's result, beyond those that all have.
_FIELDS = {
    "nelder-mead": "nit final_simplex",
    "powell": "nit direc",
    "cg": "nit jac njev",
    "bfgs": "nit jac njev hess_inv",
    "newton-cg": "nit jac njev nhev",
    "l-bfgs-b": "nit jac njev hess_inv",
    "tnc": "nit jac",
    "cobyla": "maxcv",
    "cobyqa": "nit maxcv",
    "slsqp": "nit jac njev multipliers",
    "trust-constr": "nit niter njev nhev grad lagrangian_grad optimality constr_violation jac v "
    "constr constr_nfev constr_njev constr_nhev constr_penalty tr_radius cg_niter cg_stop_cond "
    "method execution_time",
    **dict.fromkeys(_TRUST_REGIONS, "nit jac njev nhev"),
}
# What each of the older functions returns after the minimum and its value.
_OLDER = {
    "fmin": "nit nfev status",
    "fmin_powell": "matrix nit nfev status",
    "fmin_cg": "nfev njev status",
    "fmin_bfgs": "jac matrix nfev njev status",
    "brent": "nit nfev",
    "golden": "nfev",
}
_TAKE_CONSTRAINTS = ("cobyla", "cobyqa", "slsqp", "trust-constr")
_TAKE_BOUNDS = ("nelder-mead", "powell", "l-bfgs-b", "tnc", *_TAKE_CONSTRAINTS)


@overload(optimize.minimize)
def minimize(
    fun: Any,
    x0: Any,
    args: Any = (),
    method: Any = None,
    jac: Any = None,
    hess: Any = None,
    hessp: Any = None,
    bounds: Any = None,
    constraints: Any = (),
    tol: Any = None,
    callback: Any = None,
    options: Any = None,
) -> Any:
    options = dict(options or {})
    refuse_callables("minimize", method=method, callback=callback, **options)
    args, x0 = as_tuple(args), np.atleast_1d(np.asarray(x0))
    if x0.ndim != 1:
        raise ValueError("'x0' must only have one dimension.")
    if x0.dtype.kind not in "iub" and x0.dtype != float:
        raise leave_to_python(f"`minimize` is not compiled for {x0.dtype}", "Start from float64")
    x0 = x0.astype(float)
    is_single = isinstance(constraints, dict) or hasattr(constraints, "lb")
    constraints = [constraints] if is_single else list(constraints or ())
    default = "SLSQP" if constraints else "BFGS" if bounds is None else "L-BFGS-B"
    name = (method or default).lower()
    if name not in _FIELDS:
        raise ValueError(f"Unknown solver {method}")
    f = staged(fun, args, x0, 0 if jac is True else None, extra_orders=1)
    described = [_staged_constraint(each, x0) for each in constraints]
    limits = None if bounds is None else _limits(bounds)
    fields, lacking = _fields_of(name, x0, callable(hess), options)
    if name == "slsqp" and all(isinstance(each, dict) for each in constraints):
        fields["multipliers"] = np.empty(sum(len(each.lower) for _, each in described))
        lacking.remove("multipliers")
    found = call_solver(
        _minimize,
        "`minimize`",
        fields,
        fun=f,
        x0=x0,
        method=method or default,
        jac=staged(fun, args, x0, 1) if jac is True else staged_if_callable(jac, args, x0),
        hess=staged_if_callable(hess, args, x0),
        hessp=hessp and solver_function(lambda x, v: np.asarray(hessp(x, v, *args)), x0, x0),
        limits=limits,
        constraints=[arguments for arguments, _ in described],
        tol=tol,
        options=options,
    )
    held = [each for _, each in described] if name in _TAKE_CONSTRAINTS else []
    box = limits[:2] if limits is not None and name in _TAKE_BOUNDS else None
    minimum = Minimum(lambda x: f(x).reshape(()), found["x"], found["success"], box, held)
    found["x"], found["fun"] = minimum.x, minimum.value(found["fun"])
    for key in found.keys() & {"jac", "grad"}:
        found[key] = minimum.varying(found[key], minimum.gradient)
    missing = {key: unavailable(f"`{key}` of `minimize`") for key in lacking}
    return result_of(optimize.OptimizeResult, **found, **missing)


@overload(optimize.fmin_l_bfgs_b)
def fmin_l_bfgs_b(
    func: Any,
    x0: Any,
    fprime: Any = None,
    args: Any = (),
    approx_grad: Any = 0,
    bounds: Any = None,
    m: Any = 10,
    factr: Any = 1e7,
    pgtol: Any = 1e-5,
    epsilon: Any = 1e-8,
    callback: Any = None,
    **options: Any,
) -> Any:
    options |= {"maxcor": m, "ftol": factr * np.finfo(float).eps, "gtol": pgtol, "eps": epsilon}
    given = {"bounds": bounds, "callback": callback, "options": options}
    jac = None if approx_grad else fprime or True
    found = minimize(func, np.ravel(x0), args, "L-BFGS-B", jac, **given)
    details = {"grad": found.jac, "task": found.message, "funcalls": found.nfev, "nit": found.nit}
    return found.x, found.fun, details | {"warnflag": found.status}


def _overload_older(function: Any) -> None:
    """One of the functions that take no bounds, and give the minimum before anything else."""
    name = function.__name__
    signature, is_scalar = inspect.signature(function), name in ("brent", "golden")
    first = next(iter(signature.parameters))

    @overload(function)
    def solve(args: Any = (), full_output: Any = False, **options: Any) -> Any:
        x = np.float64(0) if is_scalar else np.asarray(options["x0"], float).ravel()
        f = staged(options.pop(first), as_tuple(args), x, extra_orders=1)
        slope = staged_if_callable(options.pop("fprime", None), as_tuple(args), x)
        refuse_callables(name, **options)
        if options.get("retall"):
            raise leave_to_python(f"`{name}` is not compiled with `retall`", "Leave it out")
        examples = {"x": x, "fun": np.float64(0), "jac": x, "matrix": np.empty((x.size, x.size))}
        keys = _OLDER[name].split() if full_output else []
        fields = {key: examples.get(key, 0) for key in ("x", "fun", *keys)}
        given = {first: f, **options} | ({} if slope is None else {"fprime": slope})
        found = call_solver(_older, f"`{name}`", fields | {"success": False}, name=name, **given)
        minimum = Minimum(lambda x: f(x).reshape(()), found.pop("x"), found.pop("success"))
        found["fun"] = minimum.value(found["fun"])
        return (minimum.x, *found.values()) if full_output else minimum.x


for _name in _OLDER:
    _overload_older(getattr(optimize, _name))


def _older(name: str, **arguments: Any) -> Any:
    results = getattr(optimize, name)(**arguments, full_output=True)
    found = dict(zip(("x", "fun", *_OLDER[name].split()), results, strict=True))
    return found | {"success": not found.get("status")}


def _fields_of(method: str, x: Any, has_hessian: bool, options: Any) -> tuple[Any, list[str]]:
    """Examples of the result's fields that the program holds, and the names of the others."""
    number, square = np.float64(0), np.empty((len(x), len(x)))
    examples: dict[str, Any] = dict.fromkeys(("nit", "niter", "njev", "nhev", "cg_niter"), 0)
    examples |= {"grad": x, "lagrangian_grad": x, "direc": square, "hess": square, "method": str}
    examples |= {"maxcv": number, "optimality": number, "constr_violation": number}
    examples |= {} if method == "trust-constr" else {"jac": x}
    examples |= {"hess_inv": square} if method == "bfgs" else {}
    names = _FIELDS[method].split() + (["allvecs"] if options.get("return_all") else [])
    names += ["hess"] if has_hessian and method in _TRUST_REGIONS else []
    fields = {"message": str, "success": False, "status": 0, "fun": number, "x": x, "nfev": 0}
    fields |= {name: examples[name] for name in names if name in examples}
    return fields, [name for name in names if name not in examples]


def _limits(bounds: Any) -> tuple[Any, Any, Any]:
    """The arguments of ``Bounds``, from one or from pairs."""
    if isinstance(bounds, optimize.Bounds):
        return bounds.lb * 1.0, bounds.ub * 1.0, bounds.keep_feasible
    if isinstance(bounds, np.ndarray) and bounds.dtype != object:
        return bounds[:, 0] * 1.0, bounds[:, 1] * 1.0, False
    pairs = list(bounds)
    lower = np.array([-np.inf if low is None else low for low, _ in pairs], float)
    upper = np.array([np.inf if high is None else high for _, high in pairs], float)
    return lower.ravel(), upper.ravel(), False


def _staged_constraint(given: Any, x: Any) -> tuple[dict[str, Any], RangeConstraint]:
    """The arguments from which ``_minimize`` makes a constraint anew, and what it demands."""
    if isinstance(given, optimize.LinearConstraint):
        matrix = given.A.toarray() if sparse.issparse(given.A) else given.A
        arguments: dict[str, Any] = {"A": matrix, "lb": given.lb, "ub": given.ub}
        arguments["keep_feasible"] = given.keep_feasible
        return arguments, RangeConstraint(lambda x: matrix @ x, given.lb, given.ub)
    if isinstance(given, dict):
        args, kind = given.get("args", ()), given["type"]
        f = staged(given["fun"], args, x, extra_orders=1)
        arguments = {"type": kind, "fun": f}
        if given.get("jac") is not None:
            arguments["jac"] = staged(given["jac"], args, x)
        limits = 0.0, 0.0 if kind.lower() == "eq" else np.inf
    else:
        f, limits, hess = staged(given.fun, (), x, extra_orders=1), (given.lb, given.ub), given.hess
        if callable(hess):
            hess = solver_function(lambda x, v: np.asarray(given.hess(x, v)), x, f(x).ravel() * 1.0)
        arguments = {"fun": f, "lb": given.lb, "ub": given.ub, "hess": hess}
        arguments["jac"] = staged_if_callable(given.jac, (), x)
        for name in ("keep_feasible", "finite_diff_rel_step", "finite_diff_jac_sparsity"):
            arguments[name] = getattr(given, name)
    lower, upper = (np.zeros(f.shape).ravel() + limit for limit in limits)
    return arguments, RangeConstraint(lambda x: f(x).ravel(), lower, upper)


def _minimize(limits: Any, constraints: Any, **arguments: Any) -> Any:
    def rebuilt() -> Iterator[Any]:
        for each in constraints:
            make = optimize.LinearConstraint if "A" in each else optimize.NonlinearConstraint
            yield each if "type" in each else make(**each)

    bounds = limits and optimize.Bounds(*limits)
    return optimize.minimize(**arguments, bounds=bounds, constraints=list(rebuilt()))
