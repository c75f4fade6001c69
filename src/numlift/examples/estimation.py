"""Maximum likelihood for any row-wise model, with SciPy's optimiser."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize
from numpy.typing import NDArray

import numlift as nl

# Converged means that a Newton step would raise the log-likelihood by less than this.
_NEGLIGIBLE_GAIN = 1e-6
_MAX_ITERATIONS = 100


class Estimate(NamedTuple):
    estimates: NDArray[np.float64]
    robust_errors: NDArray[np.float64]
    log_likelihood: float
    iterations: int


def maximise_likelihood(
    log_probability: Callable[..., Any],
    initial: NDArray[np.float64],
    data: Any,
    draws: Any,
    on_step: Callable[[float], None] = lambda log_likelihood: None,
) -> Estimate:
    """Fit ``log_probability(params, row, draws)``. Raises ValueError if it has no maximum."""
    model = nl.rowwise(log_probability)

    @functools.lru_cache(maxsize=2)  # SciPy asks for the value and each derivative in turn.
    def total(*params: float) -> Any:
        result = model.total(np.array(params), data, draws, order=2, bhhh=True)
        if not (np.isfinite(result.value) and np.isfinite(result.hessian).all()):
            raise ValueError(
                f"the log-likelihood is not finite at {np.round(params, 3)}. "
                "Check the data for values that are far too large."
            )
        return result

    def negated(part: str) -> Callable[..., Any]:
        return lambda params: -getattr(total(*params), part)

    def report(intermediate_result: scipy.optimize.OptimizeResult) -> None:
        on_step(-intermediate_result.fun)

    found = scipy.optimize.minimize(
        negated("value"),
        initial,
        method="trust-exact",
        jac=negated("gradient"),
        hess=negated("hessian"),
        callback=report,
        options={"maxiter": _MAX_ITERATIONS},
    )
    best = total(*found.x)
    if not _is_maximum(best):
        raise ValueError(
            f"the log-likelihood has no clear maximum after {found.nit} iterations. "
            "The data may be too few, or too alike, to identify every parameter."
        )
    covariance = np.linalg.inv(-best.hessian)
    sandwich = covariance @ best.bhhh @ covariance
    return Estimate(found.x, np.sqrt(np.diag(sandwich)), float(best.value), found.nit)


def _is_maximum(total: Any) -> bool:
    curvatures, directions = np.linalg.eigh(-total.hessian)
    if curvatures[0] <= curvatures[-1] * 1e-12:
        return False
    return bool(np.sum((total.gradient @ directions) ** 2 / curvatures) / 2 < _NEGLIGIBLE_GAIN)
