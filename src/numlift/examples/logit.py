"""A mixed logit of the choice between train, Swissmetro and car.

Travellers differ in how much they mind time, so the probability of a choice is an average over
draws of the time coefficient.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


class Coefficients(NamedTuple):
    """The parameters, with the values that a search starts from."""

    asc_train: float = 0.0
    asc_car: float = 0.0
    b_cost: float = 0.0
    b_time: float = 0.0
    b_time_sd: float = 1.0


TRUE_VALUES = np.array([-0.4, 0.15, -1.3, -2.25, 1.65])


class Trip(NamedTuple):
    """One trip, or a stack of them. The last axis is (train, Swissmetro, car)."""

    time: Array  # In hundreds of minutes.
    cost: Array  # In hundreds of francs.
    available: Array
    chosen: Array


def log_probability(params: Coefficients | Array, trip: Trip, draws: Array) -> Any:
    """The simulated log-probability of one trip's choice."""
    asc_train, asc_car, b_cost, b_time, b_time_sd = params
    asc = np.array([asc_train, 0.0, asc_car])
    b_time_random = b_time + b_time_sd * draws
    utility = asc + b_cost * trip.cost + b_time_random[:, None] * trip.time
    weight = trip.available * np.exp(utility)
    probability = np.sum(weight * trip.chosen, axis=1) / np.sum(weight, axis=1)
    return np.log(np.mean(probability))


def simulate(rng: np.random.Generator, n_trips: int) -> Trip:
    """Trips whose choices follow the model at ``TRUE_VALUES``."""
    asc_train, asc_car, b_cost, b_time, b_time_sd = TRUE_VALUES
    distance = rng.uniform(0.4, 1.6, (n_trips, 1))
    time = distance * [1.7, 0.9, 1.4] * rng.lognormal(0.0, 0.3, (n_trips, 3))
    cost = distance * [0.9, 1.1, 0.9] * rng.lognormal(0.0, 0.4, (n_trips, 3))
    available = rng.random((n_trips, 3)) < [1.0, 1.0, 0.85]
    b_time_random = rng.normal(b_time, b_time_sd, (n_trips, 1))
    utility = np.array([asc_train, 0.0, asc_car]) + b_cost * cost + b_time_random * time
    utility += rng.gumbel(size=(n_trips, 3))
    choice = np.argmax(np.where(available, utility, -np.inf), axis=1)
    return Trip(time, cost, available.astype(float), np.eye(3)[choice])
