"""Runs SciPy's own ``odeint`` on compiled functions, for the options that only LSODA can follow."""

from __future__ import annotations

import contextlib
import warnings
from typing import Any

import numpy as np
from scipy import integrate

from numlift.ir.context import is_tolerant
from numlift.transforms.integration.initial_values import InitialValueSolver
from numlift.transforms.solver_calls import call_solver
from numlift.transforms.solvers import solver_function

DEFAULTS = {"hmin": 0, "ixpr": 0, "mxhnil": 0, "mxordn": 12, "mxords": 5, "printmessg": 0}
SUCCESS = "Integration successful."
EXCESS_WORK = "Excess work done on this call (perhaps wrong Dfun type)."
ERROR_TEST = "Repeated error test failures (internal error)."
ADVICE = "Run with full_output = 1 to get quantitative information."
# The report has a float or a count for each interval, and some single integers.
_FLOATS, _COUNTS = ("hu", "tcur", "tolsf", "tsw"), ("nst", "nfe", "nje", "nqu", "mused")
_INTEGERS = ("imxer", "lenrw", "leniw")
REPORT = (*_FLOATS, *_COUNTS, *_INTEGERS)


def solve(
    solver: InitialValueSolver, slope: Any, jacobian: Any, y0: Any, t: Any, options: dict[str, Any]
) -> dict[str, Any]:
    """Have ``solver`` adopt LSODA's states at the times ``t``, and give LSODA's report."""
    func = solver_function(slope, 0.0, y0)
    jacobian = None if jacobian is None else solver_function(jacobian, 0.0, y0)
    fields = {"y": np.empty((len(t), len(y0))), "end": 0.0, "status": 0, "message": str}
    fields |= dict.fromkeys(_FLOATS, t[1:]) | dict.fromkeys(_INTEGERS, 0)
    fields |= {key: np.zeros(len(t) - 1, np.int32) for key in _COUNTS}
    problem = {"func": func, "Dfun": jacobian, "y0": y0, "t": t, "is_quiet": is_tolerant()}
    report = call_solver(_odeint, "`odeint`", fields, **problem, **options)
    solver.adopt(report.pop("end"), report.pop("status"), report.pop("y"))
    return report


def _odeint(t: Any, is_quiet: bool, **arguments: Any) -> dict[str, Any]:
    """The fields for ``solve``. What LSODA leaves unwritten after a failure becomes NaN."""
    with warnings.catch_warnings(action="ignore") if is_quiet else contextlib.nullcontext():
        y, report = integrate.odeint(t=t, **arguments, full_output=True, tfirst=True)
    if report["message"] == SUCCESS or t[0] == t[-1]:
        return {**report, "y": y, "end": t[-1], "status": 0}
    is_short = (np.sign(t[-1] - t[0]) * (t[1:] - report["tcur"]) > 0) & (t[1:] != t[0])
    last = np.argmax(is_short)
    y[last + 1 :] = np.nan
    return {**report, "y": y, "end": t[last], "status": -1}
