"""A user's override of ``log_prob`` or ``sample`` holds in models and in wrappers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import numlift as nl
from numlift.stats import Gamma, Model, Normal, Sample, TransformedDistribution, bijectors


class Moved(Normal):
    def log_prob(self, value):
        return super().log_prob(value - 3)

    def sample(self, key, shape=()):
        return super().sample(key, shape) + 3


class Tilted(Gamma):  # Its base has a formula of its own for the unconstrained density.
    def log_prob(self, value):
        return super().log_prob(value) + np.log(value)


class Penalised(Model):
    def log_prob(self, values):
        return super().log_prob(values) - values["x"] ** 2


class WithAPart(Model):
    def log_prob_parts(self, values):
        return super().log_prob_parts(values) | {"penalty": -(values["x"] ** 2)}


@pytest.mark.parametrize(
    ("cls", "distribution", "expected"),
    [
        (Model, Moved(0, 1), stats.norm(3).logpdf),
        (Model, Sample(Moved(0, 1), 2), lambda x: stats.norm(3).logpdf(x).sum()),
        (Model, TransformedDistribution(Moved(0, 1), bijectors.Exp()), stats.norm(3).logpdf),
        (Model, Tilted(2, 1), lambda x: stats.gamma(2).logpdf(np.exp(x)) + 2 * x),
        (Penalised, Gamma(2, 1), lambda x: stats.gamma(2).logpdf(np.exp(x)) + x - np.exp(2 * x)),
        (WithAPart, Normal(0, 1), lambda x: stats.norm.logpdf(x) - x**2),
    ],
)
def test_the_sampler_s_density_follows_an_override(cls, distribution, expected):
    model, x = (
        cls(lambda run: run.sample("x", distribution)),
        np.full(distribution.event_shape, 0.4),
    )
    for log_density in (model.log_density, nl.jit(model.log_density, engine="numpy")):
        assert_allclose(log_density({"x": x}), expected(x))


def test_other_methods_and_wrappers_follow_an_override():
    key, moved = nl.random.key(0), Moved(0, 1)
    assert_allclose(moved.prob(1.0), stats.norm(3).pdf(1))
    assert_allclose(Sample(moved, 2).log_prob([1, 2]), stats.norm(3).logpdf([1, 2]).sum())
    assert_allclose(Sample(moved, 2).sample(key, 5), Sample(Normal(0, 1), 2).sample(key, 5) + 3)


@pytest.mark.filterwarnings("ignore::numlift.errors.SamplingWarning")
def test_a_start_may_name_only_some_variables():
    def two_modes(run):
        root = run.sample("root", Normal(0, 10))
        run.sample("other", Normal(0, 1))
        run.sample("square", Normal(root**2, 0.5))

    options = {"step_size": 0.01, "warmup": 0, "draws": 5, "progress": False}
    fit = Model(two_modes).pin(square=25.0).fit(0, initial={"root": -5.0}, **options)
    assert_allclose(fit.draws["root"], -5, atol=0.3)
