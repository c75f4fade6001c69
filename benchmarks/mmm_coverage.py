"""How often the marketing mix demo's intervals cover the truth of simulated markets.

python -m benchmarks.mmm_coverage [--markets N] [--geos N] [--weeks N]
"""

import argparse
import warnings

import numpy as np

import numlift as nl
from numlift.examples.mmm import model


def ranks_of_truth(seeds, geos, weeks, draws):
    """For each market's channels, the share of the posterior that lies below the true return."""

    def log_density(position, posterior):
        return posterior.log_density(position)

    ranks = []
    for seed in seeds:
        market, truth = model.simulate(seed, geos, weeks)
        covariates = model.covariates_of(market.outcome.mean(1), market.spend)
        posterior, key = model.posterior(covariates, market.outcome), nl.random.key((1, seed))
        # As an argument, each market reuses the first one's compiled sampler.
        options = {"args": (posterior,), "chains": 1, "warmup": 200, "draws": draws}
        with warnings.catch_warnings(action="ignore", category=nl.errors.SamplingWarning):
            fit = nl.mcmc.nuts(
                log_density, posterior.initial(key), key=key, progress=False, **options
            )
        ranks += list(np.mean(np.exp(fit.draws["return"][0]) < truth, axis=0))
    return np.array(ranks)


def coverage(ranks, level):
    return np.mean(abs(ranks - 0.5) < level / 2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"markets": 40, "geos": 10, "weeks": 104}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    ranks = ranks_of_truth(range(given.markets), given.geos, given.weeks, draws=300)
    for level in (0.5, 0.9):
        print(f"{level:.0%} intervals cover {coverage(ranks, level):.1%} of {len(ranks)} returns")
