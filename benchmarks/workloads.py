"""Benchmark workloads, written the way a scientist writes plain NumPy.

Each ``make_*`` factory takes a NumPy-like namespace and returns an ordinary function, so
one source runs on NumPy and on libraries that imitate it. Each ``*_inputs`` builder
returns deterministic arguments; ``scale`` multiplies the amount of data.
"""

from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy
from numpy.typing import NDArray

from numlift.examples.logit import Trip, simulate
from numlift.examples.swissmetro import read_trips

Array = NDArray[numpy.float64]

SWISSMETRO_PATH = Path(__file__).resolve().parents[2] / "shared" / "data" / "swissmetro.dat"


def scaled(size: int, scale: float) -> int:
    return max(2, round(size * scale))


# 1. Mixed logit on the Swissmetro survey, with a normally distributed time coefficient.


def make_mixed_logit(np: ModuleType) -> Callable[[Array, Trip, Array], float]:
    """Simulated log-probability of one row: map it over rows and draws, then sum."""

    def log_probability(params: Array, row: Trip, draws: Array) -> float:
        asc_train, asc_car, b_cost, b_time, b_time_sd = params
        asc = np.array([asc_train, 0.0, asc_car])
        b_time_random = b_time + b_time_sd * draws
        utility = asc + b_cost * row.cost + b_time_random[:, None] * row.time
        weight = row.available * np.exp(utility)
        probability = np.sum(weight * row.chosen, axis=1) / np.sum(weight, axis=1)
        return np.log(np.mean(probability))

    return log_probability


def mixed_logit_oracle(params: Array, rows: Trip, draws: Array) -> tuple[Array, Array]:
    """Per-row log-probabilities and analytic scores; sum them for value and gradient."""
    asc_train, asc_car, b_cost, b_time, b_time_sd = params
    fixed = numpy.array([asc_train, 0.0, asc_car]) + b_cost * rows.cost
    utility = fixed[:, :, None] + rows.time[:, :, None] * (b_time + b_time_sd * draws)[:, None]
    share = rows.available[:, :, None] * numpy.exp(utility)
    share /= share.sum(axis=1, keepdims=True)
    probability = numpy.einsum("nj,njr->nr", rows.chosen, share)
    posterior = probability / probability.sum(axis=1, keepdims=True)

    def residual(weight: Array) -> Array:
        return rows.chosen * weight.sum(axis=1)[:, None] - numpy.einsum("njr,nr->nj", share, weight)

    by_level, by_draw = residual(posterior), residual(posterior * draws)
    scores = [
        by_level[:, 0],
        by_level[:, 2],
        numpy.sum(by_level * rows.cost, axis=1),
        numpy.sum(by_level * rows.time, axis=1),
        numpy.sum(by_draw * rows.time, axis=1),
    ]
    return numpy.log(probability.mean(axis=1)), numpy.column_stack(scores)


def mixed_logit_inputs(scale: float = 1.0, n_draws: int = 1000) -> tuple[Array, Trip, Array]:
    """The survey's 6768 trips, or as many simulated ones, cut or repeated to match ``scale``."""
    if SWISSMETRO_PATH.exists():
        trips = read_trips(SWISSMETRO_PATH)
    else:
        trips = simulate(numpy.random.default_rng(0), 6768)
    rows = numpy.arange(scaled(len(trips.time), scale)) % len(trips.time)
    draws = numpy.random.default_rng(1).standard_normal((len(rows), n_draws))
    params = numpy.array([-0.5, 0.1, -1.0, -2.0, 1.5])
    return params, Trip(*(column[rows] for column in trips)), draws


# 2. Panel mixed logit on simulated data, with six random coefficients.


class Person(NamedTuple):
    """One respondent, or a stack of them."""

    attributes: Array  # (choices, alternatives, coefficients)
    chosen: Array  # (choices, alternatives), one-hot


def make_panel_logit(np: ModuleType) -> Callable[[Array, Person, Array], float]:
    """Simulated log-probability of one person's choices: map it over persons, then sum."""

    def log_probability(params: Array, person: Person, draws: Array) -> float:
        mean, sd = params
        coefficients = mean + sd * draws
        weight = np.exp(person.attributes @ coefficients.T)
        probability = np.sum(weight * person.chosen[:, :, None], axis=1) / np.sum(weight, axis=1)
        return np.log(np.mean(np.prod(probability, axis=0)))

    return log_probability


def panel_logit_inputs(scale: float = 1.0, n_draws: int = 500) -> tuple[Array, Person, Array]:
    """2000 persons, each making 8 choices among 4 alternatives."""
    rng = numpy.random.default_rng(2)
    n_persons = scaled(2000, scale)
    params = numpy.array([numpy.linspace(-1.0, 1.0, 6), numpy.linspace(0.3, 0.8, 6)])
    attributes = rng.standard_normal((n_persons, 8, 4, 6))
    tastes = rng.normal(*params, size=(n_persons, 6))
    utility = numpy.einsum("ntjk,nk->ntj", attributes, tastes) + rng.gumbel(size=(n_persons, 8, 4))
    chosen = numpy.eye(4)[utility.argmax(axis=-1)]
    return params, Person(attributes, chosen), rng.standard_normal((n_persons, n_draws, 6))


# 3. CIEDE2000 difference between two sRGB images (IEC 61966-2-1; Sharma, Wu and Dalal 2005).

SRGB_TO_XYZ = [[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]]
D65_WHITE = [0.3127 / 0.3290, 1.0, 0.3583 / 0.3290]


def make_colour_difference(
    np: ModuleType, tuned_to_lab: Callable | None = None
) -> Callable[[Array, Array], Array]:
    """Per-pixel difference between images whose last axis is (red, green, blue) in [0, 1]."""

    def srgb_to_lab(rgb: Array) -> tuple[Array, Array, Array]:
        linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
        xyz = linear @ np.array(SRGB_TO_XYZ).T / np.array(D65_WHITE)
        f = np.where(xyz > (6 / 29) ** 3, np.cbrt(xyz), xyz * 841 / 108 + 4 / 29)
        fx, fy, fz = f[..., 0], f[..., 1], f[..., 2]
        return 116 * fy - 16, 500 * (fx - fy), 200 * (fy - fz)

    to_lab = tuned_to_lab or srgb_to_lab

    def chroma_weight(chroma: Array) -> Array:
        return np.sqrt(chroma**7 / (chroma**7 + 25.0**7))

    def colour_difference(rgb1: Array, rgb2: Array) -> Array:
        l1, a1, b1 = to_lab(rgb1)
        l2, a2, b2 = to_lab(rgb2)
        stretch = 1.5 - 0.5 * chroma_weight((np.hypot(a1, b1) + np.hypot(a2, b2)) / 2)
        c1, c2 = np.hypot(stretch * a1, b1), np.hypot(stretch * a2, b2)
        h1 = np.degrees(np.arctan2(b1, stretch * a1)) % 360
        h2 = np.degrees(np.arctan2(b2, stretch * a2)) % 360

        dh = h2 - h1
        dh = np.where(dh > 180, dh - 360, np.where(dh < -180, dh + 360, dh))
        l_mean, c_mean, h_mean = (l1 + l2) / 2, (c1 + c2) / 2, (h1 + h2) / 2
        h_opposite = np.where(h_mean < 180, h_mean + 180, h_mean - 180)
        h_mean = np.where(np.abs(h1 - h2) > 180, h_opposite, h_mean)
        h_mean = np.where(c1 * c2 == 0, h1 + h2, h_mean)

        t = (
            1
            - 0.17 * np.cos(np.radians(h_mean - 30))
            + 0.24 * np.cos(np.radians(2 * h_mean))
            + 0.32 * np.cos(np.radians(3 * h_mean + 6))
            - 0.20 * np.cos(np.radians(4 * h_mean - 63))
        )
        lightness = (l2 - l1) / (1 + 0.015 * (l_mean - 50) ** 2 / np.sqrt(20 + (l_mean - 50) ** 2))
        chroma = (c2 - c1) / (1 + 0.045 * c_mean)
        hue = 2 * np.sqrt(c1 * c2) * np.sin(np.radians(dh / 2)) / (1 + 0.015 * c_mean * t)
        angle = 60 * np.exp(-(((h_mean - 275) / 25) ** 2))
        rotation = -2 * chroma_weight(c_mean) * np.sin(np.radians(angle))
        return np.sqrt(lightness**2 + chroma**2 + hue**2 + rotation * chroma * hue)

    return colour_difference


def colour_difference_inputs(scale: float = 1.0) -> tuple[Array, Array]:
    """A random 1920 x 1080 image and a noisy copy of it."""
    rng = numpy.random.default_rng(3)
    image = rng.random((scaled(1080, scale), 1920, 3))
    return image, numpy.clip(image + rng.normal(0.0, 0.05, image.shape), 0.0, 1.0)


# 4. Hierarchical marketing mix model with geometric adstock and Hill saturation.

N_LAGS = 8


def make_marketing_mix(np: ModuleType) -> Callable[[dict[str, Array], Array, Array], float]:
    """Unnormalised log posterior density of unconstrained parameters."""

    def normal(x: Array, mean: Array | float, sd: Array | float) -> float:
        return np.sum(-0.5 * ((x - mean) / sd) ** 2 - np.log(sd))

    def log_density(params: dict[str, Array], media: Array, sales: Array) -> float:
        decay = 1 / (1 + np.exp(-params["logit_decay"]))
        half_point, slope = np.exp(params["log_half_point"]), np.exp(params["log_slope"])
        spread, noise = np.exp(params["log_spread"]), np.exp(params["log_noise"])

        weights = decay ** np.arange(N_LAGS)[:, None]
        weights = weights / np.sum(weights, axis=0)
        end = media.shape[1]
        adstock = sum(weights[k] * media[:, N_LAGS - 1 - k : end - k] for k in range(N_LAGS))
        saturated = adstock**slope / (adstock**slope + half_point**slope)
        effect = np.exp(params["log_effect"] + spread * params["geo_deviation"])
        baseline = params["geo_level"][:, None] + params["week_level"]
        expected = baseline + np.sum(saturated * effect[:, None, :], axis=2)

        log_prior = (
            np.sum(np.log(decay * (1 - decay)))
            + normal(params["log_half_point"], 0.0, 0.8)
            + normal(params["log_slope"], 0.0, 0.4)
            + normal(params["log_effect"], 0.0, 2.0)
            + normal(params["log_spread"], -1.0, 1.0)
            + normal(params["log_noise"], 0.0, 1.0)
            + normal(params["geo_deviation"], 0.0, 1.0)
            + normal(params["geo_level"], 0.0, 5.0)
            + normal(params["week_level"], 0.0, 5.0)
        )
        return log_prior + normal(sales, expected, noise)

    return log_density


def marketing_mix_inputs(scale: float = 1.0) -> tuple[dict[str, Array], Array, Array]:
    """50 geos, 156 weeks and 10 channels; media starts ``N_LAGS - 1`` weeks early."""
    rng = numpy.random.default_rng(4)
    n_geos, n_weeks, n_channels = scaled(50, scale), 156, 10
    by_channel = ("logit_decay", "log_half_point", "log_slope", "log_effect", "log_spread")
    params = {name: rng.normal(0.0, 0.3, n_channels) for name in by_channel}
    params["geo_deviation"] = rng.normal(0.0, 0.3, (n_geos, n_channels))
    params["geo_level"] = rng.normal(0.0, 0.3, n_geos)
    params["week_level"] = rng.normal(0.0, 0.3, n_weeks)
    params["log_noise"] = numpy.array(0.1)
    media = rng.gamma(2.0, 0.5, (n_geos, n_weeks + N_LAGS - 1, n_channels))
    return params, media, rng.normal(5.0, 1.0, (n_geos, n_weeks))


# 5. A function so small that its cost is the overhead of the call.


def make_rosenbrock(np: ModuleType) -> Callable[[Array], float]:
    def rosenbrock(x: Array) -> float:
        return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    return rosenbrock


def rosenbrock_inputs(scale: float = 1.0) -> tuple[Array]:
    return (numpy.linspace(-1.2, 1.2, scaled(10, scale)),)


# 6. GARCH(1, 1) log-likelihood: a Python loop that writes into an array.


def make_garch(np: ModuleType) -> Callable[[Array, Array], float]:
    def log_likelihood(params: Array, returns: Array) -> float:
        mean, omega, alpha, beta = params
        shock = returns - mean
        variance = np.zeros(len(returns))
        variance[0] = np.mean(shock**2)
        for t in range(1, len(returns)):
            variance[t] = omega + alpha * shock[t - 1] ** 2 + beta * variance[t - 1]
        return -0.5 * np.sum(np.log(2 * np.pi * variance) + shock**2 / variance)

    return log_likelihood


def garch_inputs(scale: float = 1.0) -> tuple[Array, Array]:
    returns = numpy.random.default_rng(6).standard_t(6, scaled(5000, scale))
    return numpy.array([0.02, 0.1, 0.08, 0.85]), returns
