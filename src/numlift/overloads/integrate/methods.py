"""The steppers that stand for SciPy's ODE solvers. The explicit ones take SciPy's tableaux."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.polynomial import polynomial
from scipy import integrate

from numlift.passes.integration.radau import RadauMethod
from numlift.passes.integration.runge_kutta import RungeKuttaMethod


def _explicit(solver: Any) -> RungeKuttaMethod:
    last, has_extra = solver.n_stages, solver is integrate.DOP853
    rows = [*solver.A, solver.B, *(solver.A_EXTRA if has_extra else ())]
    matrix = np.array([np.pad(row, (0, len(rows) - len(row))) for row in rows])
    nodes = np.array([*solver.C, 1, *(solver.C_EXTRA if has_extra else ())])
    errors = np.array([solver.E5, solver.E3] if has_extra else [solver.E])
    interpolation = _in_powers(matrix[last], last, solver.D) if has_extra else solver.P.T
    return RungeKuttaMethod(
        matrix, nodes, last, errors, interpolation, solver.error_estimator_order
    )


def _in_powers(weights: Any, last: int, corrections: Any) -> Any:
    """DOP853's interpolant, whose terms are nested in ``x`` and ``1 - x`` by turns."""
    first, final = np.eye(len(weights))[[0, last]]
    terms = [weights, first - weights, 2 * weights - first - final, *corrections]
    factor: Any = [1]
    total = np.zeros((len(terms) + 1, len(weights)))
    for count, term in enumerate(terms):
        factor = polynomial.polymul(factor, [1, -1] if count % 2 else [0, 1])
        total[: len(factor)] += factor[:, None] * term
    return total[1:]


EXPLICIT = {name: (_explicit(getattr(integrate, name)),) for name in ("RK23", "RK45", "DOP853")}
# Unlike LSODA's, the pair's error estimate is far too small in a step across a jump.
_PAIR, _CAUTION = EXPLICIT["RK45"][0], 16
METHODS: dict[str, tuple[Any, ...]] = {
    **EXPLICIT,
    "Radau": (RadauMethod(),),
    "BDF": (RadauMethod(),),
    "LSODA": (replace(_PAIR, errors=_CAUTION * _PAIR.errors), RadauMethod()),
}
