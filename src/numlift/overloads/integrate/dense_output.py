"""The ``sol`` of a result of ``solve_ivp``, within a capture and once it has been returned."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy import integrate

from numlift import capture
from numlift.capture import trees
from numlift.ops.refusals import unsupported
from numlift.transforms.integration.initial_values import InitialValueSolver

_SOLUTION: Any = integrate.OdeSolution
_INTERPOLANT: Any = integrate.DenseOutput


class DenseSolution(_SOLUTION):  # type: ignore[misc]
    """Gives the state at any time, with its derivatives."""

    def __init__(self, solver: InitialValueSolver) -> None:
        self.solver = solver

    def __call__(self, t: Any) -> Any:
        t = np.asarray(t)
        if t.ndim > 1:
            raise ValueError("`t` must be a float or a 1-D array.")
        states = self.solver.interpolated(t.reshape(-1))
        return states.T if t.ndim else states[0]

    @property
    def ts(self) -> Any:
        return self.solver.steps()[0]

    @property
    def t_min(self) -> Any:
        return np.min(self.ts)

    @property
    def t_max(self) -> Any:
        return np.max(self.ts)

    @property
    def n_segments(self) -> int:
        return len(self.ts) - 1

    @property
    def interpolants(self) -> Any:
        raise unsupported("`interpolants` of an `OdeSolution`", "Call the solution itself.")


class _PolynomialInterpolant(_INTERPOLANT):  # type: ignore[misc]
    def __init__(self, t_old: float, t: float, coefficients: Any) -> None:
        super().__init__(t_old, t)
        self.coefficients = coefficients

    def _call_impl(self, t: Any) -> Any:
        return polyval((t - self.t_old) / (self.t - self.t_old or 1), self.coefficients)


def _closed(solver: InitialValueSolver, path: Sequence[Any]) -> Any:
    """Once the path is real, SciPy's own ``OdeSolution``."""
    if capture.is_tracer(path[0]):
        return DenseSolution(solver)
    times, states, polynomials, end = path
    coefficients = np.concatenate([states[:-1, None], polynomials], axis=1)
    steps = list(map(_PolynomialInterpolant, times[:-1], times[1:], coefficients))
    if len(steps) > 1 and end == times[-2]:  # An event came at the very start of the last step.
        steps.pop()
    return _SOLUTION([*times[: len(steps)], end], steps)


trees.register_container(DenseSolution, lambda dense: (dense.solver.path(), dense.solver), _closed)
