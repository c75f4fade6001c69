"""The draws follow distributions whose moments are known."""

import numpy as np
import pytest
import scipy.special
import scipy.stats
from mcmc.models import CENTRE, COVARIANCE, assert_moments, sample, sample_gaussian

import numlift as nl
from benchmarks.sampling.models import eight_schools_inputs, make_eight_schools

may_diverge = pytest.mark.filterwarnings("ignore:.*divergent:numlift.errors.SamplingWarning")


@pytest.mark.filterwarnings("error")
def test_a_correlated_gaussian_with_either_metric():
    fits = [sample_gaussian(metric=metric, draws=4000) for metric in ("diagonal", "dense")]
    for fit in fits:
        assert_moments(fit.draws, CENTRE, np.diag(COVARIANCE))
        assert_moments(fit.draws @ [10, -1, 0], 30, 10)
        assert 0.75 < fit.stats["acceptance_rate"].mean() < 0.95
    np.testing.assert_allclose(fits[0].inverse_metric / np.diag(COVARIANCE), 1, atol=0.6)
    np.testing.assert_allclose(fits[1].inverse_metric[:, 0, :2], [COVARIANCE[0, :2]] * 4, rtol=0.1)
    assert fits[1].stats["n_steps"].mean() < fits[0].stats["n_steps"].mean() / 2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("metric", ["diagonal", "dense"])
def test_scales_far_apart_and_a_distant_start(metric):
    centre, scales = np.array([1e-3, 1e3, -1e7]), np.array([1e-6, 1.0, 1e6])
    fit = sample_gaussian((centre, np.diag(scales**-2)), metric=metric)
    assert_moments(fit.draws, centre, scales**2)


@may_diverge
def test_eight_schools():
    start, effects, errors = eight_schools_inputs(1)
    fit = sample(make_eight_schools(np), start, args=(effects, errors), draws=5000)
    # Given the spread all is Gaussian, and the spread is integrated over a grid.
    log_spread = np.linspace(-15, 6, 2000)
    variances = errors**2 + np.exp(2 * log_spread)[:, None]
    precision = 1 / 25 + np.sum(1 / variances, axis=1)
    mean = np.sum(effects / variances, axis=1) / precision
    misfit = np.sum(np.log(variances) + effects**2 / variances, axis=1)
    misfit += np.log(precision) - precision * mean**2
    weights = scipy.special.softmax(log_spread - np.log(25 + np.exp(2 * log_spread)) - misfit / 2)
    for name, centre, variance in (("mean", mean, 1 / precision), ("log_spread", log_spread, 0)):
        exact = weights @ centre
        assert_moments(fit.draws[name], exact, weights @ (variance + (centre - exact) ** 2))


def normal_model(params, y):
    """The precision has a Gamma(3, 2) prior, and given it the mean has that precision too."""
    mean, log_precision = params
    squares = mean**2 + np.sum((y - mean) ** 2)
    return (3 + (len(y) + 1) / 2) * log_precision - np.exp(log_precision) * (2 + squares / 2)


@may_diverge
def test_a_conjugate_model():
    y = np.array([1.2, 0.3, 2.9, 1.7, -0.4])
    mean, log_precision = sample(normal_model, (0, 0), args=(y,), draws=5000).draws
    shape, rate = 3 + 5 / 2, 2 + (y @ y - y.sum() ** 2 / 6) / 2
    assert_moments(mean, y.sum() / 6, rate / (shape - 1) / 6)
    assert_moments(np.exp(log_precision), shape / rate, shape / rate**2)


@pytest.mark.filterwarnings("ignore::numlift.errors.SamplingWarning")
def test_simulation_based_calibration():
    rng, ranks = np.random.default_rng(0), []
    for seed in range(200):
        precision = rng.gamma(3, 1 / 2)
        mean = rng.normal(0, precision**-0.5)
        y = rng.normal(mean, precision**-0.5, 5)
        fit = sample(normal_model, (0, 0), seed, args=(y,), chains=1, warmup=100, draws=190)
        truth = np.array([mean, np.log(precision)])
        found = np.vstack([*fit.draws, fit.stats["lp"]])[:, ::10]
        ranks.append(np.sum([*truth, normal_model(truth, y)] > found.T, axis=0))
    for column in np.transpose(ranks):
        assert scipy.stats.chisquare(np.bincount(column // 2, minlength=10)).pvalue > 0.005


def rough(params):
    """Independent parts, each with an edge that is written in another way."""
    if params["half"] < 0:
        return -np.inf
    try:
        factor = np.linalg.cholesky(np.eye(2) + params["correlation"] * (1 - np.eye(2)))
    except np.linalg.LinAlgError:
        return -np.inf
    total = 2 * np.log(factor[1, 1]) - params["half"] ** 2 / 2
    for t in range(1, len(params["walk"])):
        total -= (params["walk"][t] - params["walk"][t - 1] / 2) ** 2 / 2
    return total - params["walk"][0] ** 2 / 2 + 2 * np.log(params["gamma"]) - params["gamma"]


@may_diverge
def test_branches_loops_handlers_and_regions_without_density():
    start = {"half": 1, "correlation": 0, "gamma": 1, "walk": np.zeros(70)}
    draws = sample(rough, start, draws=3000).draws
    assert_moments(draws["half"], np.sqrt(2 / np.pi), 1 - 2 / np.pi)
    assert_moments(draws["correlation"], 0, 1 / 5)
    assert_moments(draws["gamma"], 3, 3)
    assert_moments(draws["walk"][..., -1], 0, 4 / 3)


@pytest.mark.filterwarnings("ignore::numlift.errors.SamplingWarning")
@pytest.mark.parametrize("engine", ["numpy", "jax", "torch", "tensorflow"])
def test_each_engine_makes_the_same_transitions(engine):
    pytest.importorskip(engine)
    args = (np.zeros(3), np.diag([1.0, 2.0, 0.5]))
    expected = sample_gaussian(args, chains=2, warmup=4, draws=4)
    with nl.use_engine(engine):
        fit = sample_gaussian(args, chains=2, warmup=4, draws=4)
    np.testing.assert_allclose(fit.draws, expected.draws, atol=1e-5)
    np.testing.assert_array_equal(fit.stats["n_steps"], expected.stats["n_steps"])
