"""``quad``, ``quad_vec`` and ``nquad``, which SciPy's ``dblquad`` and ``tplquad`` call."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate

from numlift.capture.callees.overloading import overload
from numlift.ir.context import is_tolerant
from numlift.ops.refusals import unsupported
from numlift.transforms.integration.integrals import integrate as adaptive_integral
from numlift.transforms.solver_results import status_text, unavailable
from numlift.transforms.solvers import leave_to_python

_SMALLEST_EPSREL = 50 * float(np.finfo(float).eps)
_INTERVAL_LISTS = ("iord", "alist", "blist", "rlist", "elist")
_RULE_SIZES = {None: None, "gk15": 15, "gk21": 21}
_TROUBLES = (  # As pairs, since every call would check that a dict still had the same keys.
    (0, ""),
    (1, "The maximum number of subdivisions has been achieved."),
    (2, "Roundoff error, or a value that is not finite, prevents the requested tolerance."),
    (3, "Extremely bad integrand behavior occurs at some points of the integration interval."),
    (5, "The integral is probably divergent, or slowly convergent."),
)


@overload(integrate.quad)
def quad(
    func: Callable[..., Any],
    a: Any,
    b: Any,
    args: Any = (),
    full_output: Any = 0,
    epsabs: Any = 1.49e-8,
    epsrel: Any = 1.49e-8,
    limit: Any = 50,
    points: Any = None,
    weight: Any = None,
    wvar: Any = None,
    complex_func: bool = False,
) -> Any:
    if weight is not None:
        raise leave_to_python("`weight` of `quad` is not compiled", "Multiply the integrand by it")
    args = args if isinstance(args, tuple) else (args,)
    if (epsabs <= 0) & (epsrel < _SMALLEST_EPSREL):
        raise ValueError("If 'epsabs'<=0, 'epsrel' must be greater than 50*(machine epsilon).")
    if limit < 1:
        raise ValueError("Invalid 'limit' argument. There must be at least one subinterval")
    if points is not None and (np.isinf(a) | np.isinf(b)):
        raise ValueError("Infinity inputs cannot be used with break points.")
    if complex_func and full_output:
        raise unsupported("`full_output` with `complex_func`", "Integrate each part by itself.")

    def integrand(x: Any) -> Any:
        y = func(x, *args)
        return np.array([np.real(y), np.imag(y)] if complex_func else float(y), float)

    points = np.zeros(0) if points is None else np.ravel(points)
    found = adaptive_integral(integrand, float(a), float(b), points, epsabs, epsrel, limit)
    if full_output:
        report = {"neval": int(found.rules), "last": int(found.intervals)}
        report |= {key: unavailable(f"`{key}` of `quad`") for key in _INTERVAL_LISTS}
        if found.status:
            trouble = dict(_TROUBLES)[int(found.status)]
            return float(found.integral), float(found.error), report, trouble
        return float(found.integral), float(found.error), report
    if not is_tolerant() and found.status:
        trouble = status_text(found.status, dict(_TROUBLES))
        warnings.warn(trouble, integrate.IntegrationWarning, stacklevel=2)
    if complex_func:
        return found.integral[0] + 1j * found.integral[1], found.error[0] + 1j * found.error[1]
    return float(found.integral), float(found.error)


@overload(integrate.quad_vec, ignoring=("cache_size", "workers"))
def quad_vec(
    f: Callable[..., Any],
    a: Any,
    b: Any,
    epsabs: Any = 1e-200,
    epsrel: Any = 1e-8,
    norm: Any = "2",
    limit: Any = 10000,
    points: Any = None,
    quadrature: Any = None,
    *,
    args: Any = (),
) -> Any:
    args = args if isinstance(args, tuple) else (args,)
    if norm not in ("2", "max", None):
        raise unsupported("a function as the `norm` of `quad_vec`", "Pass '2' or 'max'.")
    if quadrature == "trapezoid":
        raise leave_to_python("`quadrature='trapezoid'` is not compiled", "Leave that argument out")
    if quadrature not in _RULE_SIZES:
        raise ValueError(f"unknown quadrature {quadrature!r}")
    if np.isnan(a) | np.isnan(b):
        raise ValueError("invalid integration bounds")
    points = np.zeros(0) if points is None else np.ravel(points)
    options = points, epsabs / 8, epsrel / 8, limit, _RULE_SIZES[quadrature]
    found = adaptive_integral(lambda x: np.asarray(f(x, *args)), float(a), float(b), *options)
    errors = np.ravel(found.error)
    return found.integral, float(np.linalg.norm(errors) if norm == "2" else np.max(errors))


@overload(integrate.nquad)
def nquad(func: Callable[..., Any], ranges: Any, args: Any = None, opts: Any = None) -> Any:
    """Its error estimate is that of the outermost integral."""
    opts = [opts or {}] * len(ranges) if opts is None or isinstance(opts, dict) else opts

    def integral(depth: int, *outer: Any) -> Any:
        limits, options = ranges[depth], opts[depth]
        low, high = limits(*outer) if callable(limits) else limits
        options = options(*outer) if callable(options) else options
        inner = (lambda *xs: integral(depth - 1, *xs)[0]) if depth else func
        return integrate.quad(inner, low, high, args=outer, **options)

    return integral(len(ranges) - 1, *(() if args is None else args))
