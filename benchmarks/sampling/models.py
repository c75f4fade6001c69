"""The posteriors, written once for any namespace like NumPy's, and how long to sample them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy

from benchmarks import workloads


class Settings(NamedTuple):
    scale: float
    """Of the marketing mix model's data."""
    chains: int
    warmup: int
    draws: int
    max_depth: int = 10
    step_size: float | None = None
    """A fixed one, for a run without warmup."""


class Model(NamedTuple):
    make: Callable
    inputs: Callable
    """From the scale, the starting point and then the data."""


def make_eight_schools(np):
    """Non-centred, with a normal prior on the mean and a half-Cauchy one on the spread."""

    def log_density(params, effects, errors):
        spread = np.exp(params["log_spread"])
        expected = params["mean"] + spread * params["deviation"]
        return (
            -0.5 * (params["mean"] / 5) ** 2
            - np.log1p((spread / 5) ** 2)
            + params["log_spread"]
            - 0.5 * np.sum(params["deviation"] ** 2)
            - 0.5 * np.sum(((effects - expected) / errors) ** 2)
        )

    return log_density


def eight_schools_inputs(scale):
    """The coaching experiments of Rubin (1981). There are eight at any scale."""
    start = {"mean": numpy.zeros(()), "log_spread": numpy.zeros(()), "deviation": numpy.zeros(8)}
    effects = numpy.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    return start, effects, numpy.array([15.0, 10, 16, 11, 9, 11, 10, 18])


MODELS = {
    "schools": Model(make_eight_schools, eight_schools_inputs),
    "marketing": Model(workloads.make_marketing_mix, workloads.marketing_mix_inputs),
}
