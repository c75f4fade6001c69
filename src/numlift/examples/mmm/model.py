"""A hierarchical geo model, with geometric adstock and Hill saturation.

Each geo's outcome is measured in its own weekly mean, so that the priors hold in any units.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

import numlift as nl
from numlift.stats import Beta, HalfNormal, LogNormal, Model, Normal, Run

Array = NDArray[np.float64]
Values = Mapping[str, Any]

LAGS = 8  # The weeks over which spend has its effect.
_WEEKS_A_WAVE = 6
_USUAL_SHARE = 0.25  # Of the outcome, for all channels together.


class Market(NamedTuple):
    geos: list[str]
    weeks: NDArray[Any]  # Numbers, or dates.
    channels: list[str]
    outcome: Array  # By geo and week.
    spend: Array  # By channel, geo and week.


class Covariates(NamedTuple):
    """What the model takes as known."""

    size: Array  # Each geo's mean outcome.
    media: Array  # Spend for the geo's size, where 1 is the usual. It starts LAGS - 1 weeks early.
    cost: Array  # Each channel's total spend.
    waves: Array  # Slow cosines, which make up trend and season.


def covariates_of(size: Array, spend: Array) -> Covariates:
    """Every channel must have some spend."""
    weeks, media = spend.shape[-1], spend / size[:, None]
    usual = media.sum((1, 2), keepdims=True) / (media > 0).sum((1, 2), keepdims=True)
    # For want of a record, the weeks before the first are taken to be like it.
    media = np.pad(media / usual, [(0, 0), (0, 0), (LAGS - 1, 0)], mode="edge")
    phases = np.outer(np.arange(1, weeks // _WEEKS_A_WAVE + 1), np.arange(weeks) + 0.5)
    return Covariates(size, media, spend.sum((1, 2)), np.cos(np.pi / weeks * phases))


def saturation(media: Array, decay: Array, half_point: Array, slope: Array) -> Any:
    """The Hill curve of the adstock, from 0 to 1, by channel, geo and week."""
    weights = decay[:, None, None] ** np.arange(LAGS)[:, None, None, None]
    weights, end = weights / weights.sum(0), media.shape[-1]
    adstock = sum(weights[lag] * media[..., LAGS - 1 - lag : end - lag] for lag in range(LAGS))
    # At zero the curve may be infinitely steep, but no parameter moves a zero.
    is_on = adstock > 0
    log_ratio = np.log(np.where(is_on, adstock, 1)) - np.log(half_point)[:, None, None]
    return np.where(is_on, expit(slope[:, None, None] * log_ratio), 0)


def marketing_mix(run: Run, covariates: Covariates) -> None:
    size, media, cost, waves = covariates
    channels, geos, weeks = len(cost), len(size), waves.shape[1]

    # A channel's size is set by its return, which the data tell far better than a coefficient.
    usual_return = _USUAL_SHARE * size.sum() * weeks / cost.sum()
    returns = run.sample("return", LogNormal(np.log(usual_return), 0.7), channels)
    decay = run.sample("decay", Beta(2, 3), channels)
    half_point = run.sample("half_point", LogNormal(0, 0.5), channels)
    slope = run.sample("slope", LogNormal(0.2, 0.3), channels)
    spread = run.sample("geo_spread", HalfNormal(0.2), channels)
    deviation = run.sample("geo_deviation", Normal(), (channels, geos))

    saturated = saturation(media, decay, half_point, slope)
    relative, mean_saturated = np.exp(spread[:, None] * deviation), saturated.mean(2)
    unscaled_total = weeks * np.sum(relative * mean_saturated * size, axis=1)
    effect = run.record("effect", relative * (returns * cost / unscaled_total)[:, None])
    lift = np.sum(effect[..., None] * saturated, axis=0)

    # The level is the geo's mean with the lift included, so that it need not follow the returns.
    level = run.sample("level", Normal(1, 0.05), geos) - np.sum(effect * mean_saturated, axis=0)
    season = run.sample("season", Normal(0, 0.08 / np.sqrt(np.arange(1, len(waves) + 1))))
    baseline = level[:, None] + season @ waves
    noise = run.sample("noise", LogNormal(np.log(0.06), 0.7), geos)
    run.sample("outcome", Normal(baseline + lift, noise[:, None]))
    run.record("total_baseline", size @ baseline)
    run.record("total_expected", size @ (baseline + lift))


def posterior(covariates: Covariates, outcome: Array) -> Model:
    return Model(marketing_mix, covariates).pin(outcome=outcome / covariates.size[:, None])


def response(draw: Values, covariates: Covariates, multiple: Any) -> Any:
    """Each channel's total contribution, had every week's spend been ``multiple`` times as much."""
    saturated = saturation(
        multiple * covariates.media, draw["decay"], draw["half_point"], draw["slope"]
    )
    return np.sum(draw["effect"] * covariates.size * saturated.sum(2), axis=1)


def simulate(seed: int, geos: int = 10, weeks: int = 104) -> tuple[Market, Array]:
    """A market whose parameters are drawn from the prior, and its true returns."""
    rng = np.random.default_rng(seed)
    channels = ["radio", "search", "social", "tv"]
    budget, time_on = np.array([[0.01, 0.04, 0.02, 0.05], [0.4, 1.0, 0.8, 0.5]])[..., None, None]
    size = rng.lognormal(np.log(50_000), 0.5, geos)
    is_on = rng.random((len(channels), geos, weeks // 4 + 1)) < time_on  # In flights of 4 weeks.
    spend = is_on.repeat(4, axis=2)[..., :weeks] * rng.gamma(3, 1 / 3, (len(channels), geos, weeks))
    spend *= budget / time_on * size[:, None]
    truth = Model(marketing_mix, covariates_of(size, spend)).sample(nl.random.key(seed))
    names = [f"geo {number + 1:02}" for number in range(geos)]
    outcome = truth["outcome"] * size[:, None]
    return Market(names, np.arange(1, weeks + 1), channels, outcome, spend), truth["return"]
