"""The fitting functions: ``least_squares``, ``leastsq``, ``curve_fit`` and the linear ones."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg, optimize, sparse

from numlift.capture.callees.overloading import overload
from numlift.ops.refusals import unsupported
from numlift.overloads.optimize.arguments import (
    as_tuple,
    refuse_callables,
    staged,
    staged_if_callable,
)
from numlift.overloads.optimize.optimality import Minimum
from numlift.transforms.roots import inverse_or_nan, slopes_of, varying_as
from numlift.transforms.solver_calls import call_solver
from numlift.transforms.solver_results import result_of, unavailable
from numlift.transforms.solvers import raise_where

_UNBOUNDED = (-np.inf, np.inf)
# Each loss as a function of a squared residual.
_LOSSES: dict[str, Callable[[Any], Any]] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(np.where(z <= 1, 1.0, z)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}


class SquaresMinimum(Minimum):
    """The minimum of half the sum of a ``loss`` of the squares of what ``f`` gives."""

    def __init__(
        self,
        f: Any,
        x: Any,
        success: Any,
        bounds: Any = None,
        loss: str = "linear",
        scale: Any = 1.0,
    ) -> None:
        self._f, self._loss, self._scale = f, loss, scale
        super().__init__(self.cost, x, success, bounds)

    def residuals(self, x: Any) -> Any:
        return self._f(x).ravel()

    def cost(self, x: Any) -> Any:
        return self._cost_of(self.residuals(x))

    def _cost_of(self, residuals: Any) -> Any:
        losses = _LOSSES[self._loss](np.square(residuals / self._scale))
        return 0.5 * self._scale**2 * np.sum(losses)

    def jacobian(self, x: Any) -> Any:
        """That of the residuals. Under a robust loss SciPy scales each row by its curvature."""
        jacobian = slopes_of(self.residuals, x)
        if self._loss == "linear":
            return jacobian
        curvature = slopes_of(lambda r: np.sum(slopes_of(self._cost_of, r)), self.residuals(x))
        return np.sqrt(np.maximum(curvature, np.finfo(float).eps))[:, None] * jacobian

    def covariance(self, found: Any, is_scaled: bool = False) -> Any:
        """The parameters' covariance as SciPy ``found`` it, with its derivatives."""

        def exact(x: Any) -> Any:
            jacobian = self.jacobian(x)
            spare = jacobian.shape[0] - jacobian.shape[1]
            inverse = inverse_or_nan(jacobian.T @ jacobian)
            return inverse * (2 * self.cost(x) / spare) if is_scaled else inverse

        return self.varying(found, exact)


def minpack_fields(f: Any, x: Any, jac: Any, name: str) -> dict[str, Any]:
    """Examples of what MINPACK's least squares tells of its work. The residuals have ``name``."""
    residuals, n = np.empty(f.shape).ravel(), len(x)
    fields = {"cov_x": np.empty((n, n)), name: residuals, "nfev": 0}
    fields |= {} if jac is None else {"njev": 0}
    return fields | {"fjac": np.empty((n, len(residuals))), "ipvt": np.empty(n, np.int32), "qtf": x}


def _limits(bounds: Any) -> Any:
    """The lower and the upper bounds as arrays, or None if they are the default."""
    if bounds is _UNBOUNDED:
        return None
    pair = (bounds.lb, bounds.ub) if isinstance(bounds, optimize.Bounds) else bounds
    return tuple(np.asarray(limit, float) for limit in pair)


def _loss_of(solver: str, options: dict[str, Any]) -> tuple[str, Any]:
    refuse_callables(solver, **options)
    return options.get("loss", "linear"), options.get("f_scale", 1.0)


@overload(optimize.least_squares)
def least_squares(
    fun: Any,
    x0: Any,
    jac: Any = "2-point",
    bounds: Any = _UNBOUNDED,
    args: Any = (),
    kwargs: Any = None,
    **options: Any,
) -> Any:
    loss, limits = _loss_of("least_squares", options), _limits(bounds)
    x0, named = np.atleast_1d(np.asarray(x0, float)), dict(kwargs or {})
    f = staged(lambda x: fun(x, *args, **named), (), x0, extra_orders=1)
    slopes = staged_if_callable(
        (lambda x: jac(x, *args, **named)) if callable(jac) else jac, (), x0
    )
    number, residuals = np.float64(0), np.empty(f.shape).ravel()
    fields = {"message": str, "success": False, "status": 0, "fun": residuals, "x": x0}
    fields |= {"cost": number, "grad": x0, "optimality": number, "nfev": 0}
    fields |= {"active_mask": np.empty(len(x0), int)}
    others = {}
    if options.get("jac_sparsity") is None:
        fields["jac"] = np.empty((len(residuals), len(x0)))
    else:
        others["jac"] = unavailable("a sparse `jac` of `least_squares`")
    if options.get("method") == "lm" and not callable(jac):
        others["njev"] = None
    else:
        fields["njev"] = 0
    given = {"fun": f, "x0": x0, "jac": slopes, "bounds": limits or _UNBOUNDED}
    found = call_solver(optimize.least_squares, "`least_squares`", fields, **given, **options)
    minimum = SquaresMinimum(f, found["x"], found["success"], limits, *loss)
    found["x"], found["cost"] = minimum.x, minimum.value(found["cost"])
    formulas = {"fun": minimum.residuals, "jac": minimum.jacobian, "grad": minimum.gradient}
    for key in formulas.keys() & found.keys():
        found[key] = minimum.varying(found[key], formulas[key])
    return result_of(optimize.OptimizeResult, **found, **others)


@overload(optimize.leastsq)
def leastsq(
    func: Any, x0: Any, args: Any = (), Dfun: Any = None, full_output: Any = False, **options: Any
) -> Any:
    args, x0 = as_tuple(args), np.asarray(x0, float).ravel()
    f, jac = staged(func, args, x0, extra_orders=1), staged_if_callable(Dfun, args, x0)
    fields = {"x": x0, "status": 0}
    fields |= {"message": str, **minpack_fields(f, x0, jac, "fvec")} if full_output else {}
    given = {"func": f, "x0": x0, "Dfun": jac, "full_output": full_output}
    found = call_solver(_leastsq, "`leastsq`", fields, **given, **options)
    status = found.pop("status")
    minimum = SquaresMinimum(f, found.pop("x"), (status >= 1) & (status <= 4))
    if not full_output:
        return minimum.x, status
    covariance, message = minimum.covariance(found.pop("cov_x")), found.pop("message")
    found["fvec"] = minimum.varying(found["fvec"], minimum.residuals)
    return minimum.x, covariance, found, message, status


def _leastsq(**arguments: Any) -> Any:
    x, *details, status = optimize.leastsq(**arguments)
    covariance, found, message = details or (None, {}, None)
    return {"x": x, "cov_x": covariance, "message": message, "status": status, **found}


@overload(optimize.curve_fit)
def curve_fit(
    f: Any,
    xdata: Any,
    ydata: Any,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: Any = False,
    check_finite: Any = None,
    bounds: Any = _UNBOUNDED,
    jac: Any = None,
    full_output: Any = False,
    nan_policy: Any = None,
    **options: Any,
) -> Any:
    loss, limits = _loss_of("curve_fit", options), _limits(bounds)
    p0 = (
        _feasible(len(inspect.getfullargspec(f).args) - 1 - inspect.ismethod(f), limits)
        if p0 is None
        else np.atleast_1d(np.asarray(p0, float))
    )
    xdata, ydata, sigma = _fitted_data(xdata, ydata, sigma, check_finite, nan_policy)
    model = staged(lambda p: f(xdata, *p), (), p0, extra_orders=1)
    slopes = staged_if_callable((lambda p: jac(xdata, *p)) if callable(jac) else jac, (), p0)
    fields = {"x": p0, "covariance": np.empty((len(p0), len(p0)))}
    if full_output:
        fields |= {"fvec": ydata.ravel(), "nfev": 0, "message": str, "status": 0}
    given = {"model": model, "jac": slopes, "ydata": ydata, "p0": p0, "sigma": sigma}
    given |= {
        "check_finite": False,
        "absolute_sigma": absolute_sigma,
        "bounds": limits or _UNBOUNDED,
    }
    found = call_solver(_curve_fit, "`curve_fit`", fields, **given, **options)

    def residuals(p: Any) -> Any:
        misfit = model(p) - ydata
        if sigma is None or sigma.size == 1 or sigma.ndim == 1:
            return misfit if sigma is None else misfit / sigma
        return linalg.solve_triangular(np.linalg.cholesky(sigma), misfit, lower=True)

    minimum = SquaresMinimum(residuals, found["x"], True, limits, *loss)
    covariance = minimum.covariance(found["covariance"], is_scaled=not absolute_sigma)
    if not full_output:
        return minimum.x, covariance
    details = {"fvec": minimum.varying(found["fvec"], minimum.residuals), "nfev": found["nfev"]}
    return minimum.x, covariance, details, found["message"], found["status"]


def _feasible(count: int, limits: Any) -> Any:
    """SciPy's start: ones, or a point that is inside the bounds."""
    if count < 1:
        raise ValueError("Unable to determine number of fit parameters.")
    lower, upper = (np.zeros(count) + limit for limit in limits or _UNBOUNDED)
    one_sided = np.where(np.isfinite(lower), lower + 1, np.where(np.isfinite(upper), upper - 1, 1))
    is_closed = np.isfinite(lower) & np.isfinite(upper)
    return np.where(is_closed, 0.5 * (np.where(is_closed, lower, 0.0) + upper), one_sided)


def _fitted_data(xdata: Any, ydata: Any, sigma: Any, check_finite: Any, nan_policy: Any) -> Any:
    """The data of ``curve_fit`` as arrays, checked, and without the points that are left out."""
    if nan_policy not in (None, "raise", "omit") and not check_finite:
        raise ValueError("nan_policy must be one of {None, 'raise', 'omit'}")
    arrays, sigma = [np.asarray(ydata, float)], None if sigma is None else np.asarray(sigma)
    if isinstance(xdata, list | tuple | np.ndarray):
        arrays.append(xdata := np.asarray(xdata, float))
    ydata = arrays[0]
    for array in arrays:
        if check_finite or (check_finite is None and nan_policy is None):
            raise_where(~np.isfinite(array), ValueError, "array must not contain infs or NaNs")
        elif nan_policy == "raise":
            raise_where(np.isnan(array), ValueError, "The input contains nan values")
    if nan_policy != "omit" or check_finite:
        return xdata, ydata, sigma
    kept = ~(np.isnan(ydata) | np.isnan(xdata).reshape(-1, len(ydata)).any(axis=0))
    if sigma is not None and sigma.size > 1:
        sigma = sigma[kept] if sigma.ndim == 1 else sigma[kept][:, kept]
    return xdata[..., kept], ydata[kept], sigma


def _curve_fit(model: Any, jac: Any, **arguments: Any) -> Any:
    def of_parameters(function: Any) -> Any:
        return (lambda _, *p: function(np.array(p))) if callable(function) else function

    arguments |= {"f": of_parameters(model), "jac": of_parameters(jac), "xdata": None}
    x, covariance, found, message, status = optimize.curve_fit(**arguments, full_output=True)
    return {"x": x, "covariance": covariance, "message": message, "status": status, **found}


@overload(optimize.lsq_linear)
def lsq_linear(A: Any, b: Any, bounds: Any = _UNBOUNDED, **options: Any) -> Any:
    if sparse.issparse(A) or hasattr(A, "matvec"):
        raise unsupported("`lsq_linear` of a sparse matrix or an operator", "Pass an array.")
    A, b, limits = np.atleast_2d(np.asarray(A, float)), np.asarray(b, float), _limits(bounds)
    x, number = np.empty(A.shape[-1]), np.float64(0)
    fields = {"message": str, "success": False, "status": 0, "fun": b, "x": x, "nit": 0}
    fields |= {"cost": number, "optimality": number, "active_mask": x}
    given = {"A": A, "b": b, "bounds": limits or _UNBOUNDED}
    found = call_solver(optimize.lsq_linear, "`lsq_linear`", fields, **given, **options)
    minimum = SquaresMinimum(lambda x: A @ x - b, found["x"], found["success"], limits)
    found["x"], found["cost"] = minimum.x, minimum.value(found["cost"])
    found["fun"] = minimum.varying(found["fun"], minimum.residuals)
    found["unbounded_sol"] = unavailable("`unbounded_sol` of `lsq_linear`")
    return result_of(optimize.OptimizeResult, **found)


@overload(optimize.nnls)
def nnls(A: Any, b: Any, maxiter: Any = None) -> Any:
    A, b = np.asarray(A, float), np.asarray(b, float)
    fields = {"x": np.empty(A.shape[-1]), "rnorm": 0.0}
    found = call_solver(_nnls, "`nnls`", fields, A=A, b=b, maxiter=maxiter)
    minimum = SquaresMinimum(lambda x: A @ x - b.ravel(), found["x"], True, (0.0, np.inf))
    cost = minimum.value(0.5 * np.square(found["rnorm"]))
    return minimum.x, varying_as(found["rnorm"], np.sqrt(2 * cost))


def _nnls(**arguments: Any) -> Any:
    return dict(zip(("x", "rnorm"), optimize.nnls(**arguments), strict=True))
