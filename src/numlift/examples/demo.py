"""``numlift demo logit``: fits the mixed logit and prints its estimates."""

from __future__ import annotations

import time
from pathlib import Path

import numpy as np
from tqdm import tqdm

import numlift as nl
from numlift.examples import logit
from numlift.examples.estimation import Estimate, maximise_likelihood
from numlift.examples.swissmetro import read_trips

_SIMULATED_TRIPS = 10_000
_DRAWS = 1000


def run_logit(survey: Path | None) -> None:
    """Fit the model to a Swissmetro file, or else to simulated trips, and print the results."""
    rng = np.random.default_rng(0)
    trips = read_trips(survey) if survey else logit.simulate(rng, _SIMULATED_TRIPS)
    n_trips = len(trips.chosen)
    origin = f"trips from {survey}" if survey else "simulated trips"
    print(f"Mixed logit on {n_trips:,} {origin}, with {_DRAWS:,} draws each", flush=True)
    draws = nl.random.Draws(nl.random.key(0), _DRAWS, method="mlhs")

    start = time.perf_counter()
    with tqdm(desc="Fitting", bar_format="{desc}: iteration {n}{postfix} [{elapsed}]") as progress:

        def show(log_likelihood: float) -> None:
            progress.set_postfix_str(f"log-likelihood {log_likelihood:.3f}", refresh=False)
            progress.update()

        fit = maximise_likelihood(logit.log_probability, logit.INITIAL_VALUES, trips, draws, show)
    seconds = time.perf_counter() - start

    _print_estimates(fit, true_values=None if survey else logit.TRUE_VALUES)
    print(f"Log-likelihood  {fit.log_likelihood:.3f}")
    print(f"Time            {seconds:.2f} s for {fit.iterations} iterations, compiling included")
    print(f"Model           {logit.__file__}")


def _print_estimates(fit: Estimate, true_values: logit.Array | None) -> None:
    # The draws are symmetric, so the sign of their standard deviation means nothing.
    estimates = np.append(fit.estimates[:-1], abs(fit.estimates[-1]))
    columns = {"Estimate": estimates, "Robust s.e.": fit.robust_errors}
    if true_values is not None:
        columns = {"True": true_values, **columns}
    print(f"\n{'Parameter':<11}" + "".join(f"{title:>13}" for title in columns))
    for name, *values in zip(logit.PARAMETERS, *columns.values(), strict=True):
        print(f"{name:<11}" + "".join(f" {value:>12.4f}" for value in values))
    print()
