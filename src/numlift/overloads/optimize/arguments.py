"""What the overloads of ``scipy.optimize`` share: their arguments, and SciPy's result classes."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import optimize

from numlift.transforms.solver_results import register_result, result_of, status_text
from numlift.transforms.solvers import leave_to_python, solver_function

# SciPy's codes for how a solver of one variable has ended.
CONVERGED, SIGN_ERROR, NOT_CONVERGED, VALUE_ERROR, IN_PROGRESS = 0, -1, -2, -3, 1
_FLAGS = {CONVERGED: "converged", NOT_CONVERGED: "convergence error", VALUE_ERROR: "value error"}

register_result(optimize.OptimizeResult)
register_result(optimize.RootResults)


def as_tuple(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)


def staged(function: Any, args: Any, x: Any, part: int | None = None, extra_orders: int = 0) -> Any:
    """``function(x, *args)`` as an array, captured once. If it gives a tuple, one ``part``."""

    def array(x: Any) -> Any:
        result = function(x, *args)
        return np.asarray(result if part is None else result[part])

    return solver_function(array, x, extra_orders=extra_orders)


def staged_if_callable(function: Any, args: Any, x: Any) -> Any:
    """Like ``staged``, for an argument that may instead be a flag or the name of a scheme."""
    if isinstance(function, str) and function == "cs":
        raise leave_to_python("complex-step derivatives are not compiled", "Use '3-point'")
    return staged(function, args, x) if callable(function) else function


def refuse_callables(solver: str, **arguments: Any) -> None:
    """Refuse Python code that SciPy would run between its iterations, such as a ``callback``."""
    for name, argument in arguments.items():
        if callable(argument):
            why = f"`scipy.optimize.{solver}` is not compiled with a function as its `{name}`"
            raise leave_to_python(why, "Leave that argument out")


def reach_of(x: Any, success: Any) -> Any:
    """How far from ``x`` the exact solution may lie. After a failure, it must be at hand."""
    return np.where(success, 0.05 * (1 + abs(x)), 1e-5 * abs(x) + 1e-7)


def reach_in_bracket(f: Any, x: Any, status: Any, xtol: Any, rtol: Any) -> Any:
    """The same for a change of sign, which may also be a jump of ``f``, far from any root."""
    noise = max(1e-5, 100 * float(np.finfo(np.result_type(f.dtype, 1.0)).eps))
    return np.where(status == CONVERGED, 1e-9 + 10 * xtol + (10 * rtol + noise) * abs(x), -1.0)


def root_results(root: Any, iterations: Any, calls: Any, status: Any, method: str) -> Any:
    return result_of(
        optimize.RootResults,
        root=root,
        iterations=int(iterations),
        function_calls=int(calls),
        converged=bool(status == CONVERGED),
        flag=status_text(status, _FLAGS),
        method=method,
    )
