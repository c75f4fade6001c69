import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import numlift as nl
from numlift.errors import UnsupportedError

X = np.float32([0.5, -1.5, 2.0])


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


def recurrence(x, w):
    total = np.zeros(1)
    for t in range(len(x)):
        total[0] = total[0] * w + np.sin(x[t])
    return total[0]


def test_transforms_compose_in_32_bits(jax):
    bridged, rows = nl.to_jax(recurrence), np.stack([X, 2 * X], axis=1)
    values = jax.jit(jax.vmap(jax.grad(bridged, 1), (1, None)))(rows, 0.5)
    assert values.dtype == np.float32
    assert_allclose(values, np.sin(rows[0]) + np.sin(rows[1]), 1e-6)
    assert_allclose(jax.hessian(bridged)(X, 0.5), np.diag(-np.sin(X) * [0.25, 0.5, 1]), 1e-6)
    assert not jax.config.jax_enable_x64


def test_random_bits_are_the_same_in_32_bits(jax):
    def draw(key, x):
        return x + nl.random.bits(key, (3,))

    bridged, zeros = nl.to_jax(draw), np.zeros(3, np.uint32)
    for key in nl.random.split(nl.random.key(1), 3):  # The third is no longer a constant.
        assert_array_equal(jax.jit(lambda x, key=key: bridged(key, x))(zeros), draw(key, zeros))


def test_an_integer_that_32_bits_cannot_hold_is_an_error(jax):
    with pytest.raises(OverflowError, match="does not fit int32"):
        nl.to_jax(np.sum)(jax.numpy.full(4, 2**30))


def test_sizes_that_depend_on_the_data_stay_inside(jax):
    gradient = jax.jit(jax.grad(nl.to_jax(lambda x: np.mean(x[x > 0]))))
    assert_array_equal(gradient(X), [0.5, 0, 0.5])
    with pytest.raises(UnsupportedError, match="depends on the data"):
        jax.jit(nl.to_jax(lambda x: x[x > 0]))(X)


def test_a_size_that_keeps_changing_stays_a_constant(jax):
    bridged = nl.to_jax(lambda x, n: np.zeros(n) + x)
    for n in range(1, 5):
        assert jax.eval_shape(lambda x, n=n: bridged(x, n), 1.0).shape == (n,)


def test_a_callback_runs_once_at_each_call(jax, capsys):
    def noisy(x):
        nl.debug_print("x is {}", x)
        return x * x

    step = jax.jit(jax.grad(nl.to_jax(noisy)))
    assert [float(step(x)) for x in (1.0, 2.0)] == [2, 4]
    assert capsys.readouterr().out == "x is 1.0\nx is 2.0\n"


def test_numpyro_samples_through_it(jax):
    numpyro = pytest.importorskip("numpyro")
    data = np.random.default_rng(0).normal(3, 1, 1000)
    log_likelihood = nl.to_jax(lambda mean: -0.5 * np.sum((data - mean) ** 2))

    def model():
        mean = numpyro.sample("mean", numpyro.distributions.Normal(0, 100))
        numpyro.factor("data", log_likelihood(mean))

    sampler = numpyro.infer.NUTS(model)
    mcmc = numpyro.infer.MCMC(sampler, num_warmup=200, num_samples=400, progress_bar=False)
    mcmc.run(jax.random.key(0))
    draws = np.asarray(mcmc.get_samples()["mean"])
    assert abs(draws.mean() - data.mean()) < 0.015
    assert_allclose(draws.std(), 1000**-0.5, 0.25)
