"""Each framework draws what the native and NumPy engines draw."""

import numpy as np
import pytest
from ops.expressions import EVERYTHING

import numlift as nl
from numlift import random

COUNT = 200_000 if EVERYTHING else 1000
BOUND = 1e-13  # As docs/engines.md states it, relative to the larger of 1 and the draw.


def exact(key):
    first, second = random.split(random.fold_in(key, 5))
    return [
        random.key_data(second),
        random.bits(first, COUNT, np.uint64),
        random.uniform(first, COUNT, np.float32),
        random.uniform(second, COUNT, minval=-0.3, maxval=7.1),
        random.integers(second, -5, 10**12, COUNT),
    ]


def test_bits_uniforms_and_integers_are_identical(engine):
    key = random.key(2024)
    results = (
        nl.jit(exact, engine=name, fallback="error")(key) for name in (engine, "native", "numpy")
    )
    for one, *others in zip(*results, strict=True):
        assert all((x.dtype, x.tobytes()) == (one.dtype, one.tobytes()) for x in others)


SAMPLERS = {
    "normal": lambda key: random.normal(key, COUNT),
    "exponential": lambda key: random.exponential(key, COUNT),
    "gumbel": lambda key: random.gumbel(key, COUNT),
    "truncated_normal": lambda key: random.truncated_normal(key, -0.5, 4.0, COUNT),
    "gamma": lambda key: random.gamma(key, np.resize([0.3, 1.0, 40.0], COUNT)),
    "beta": lambda key: random.beta(key, 0.7, 3.0, COUNT),
    "bernoulli": lambda key: random.bernoulli(key, 0.3, COUNT),
    "poisson": lambda key: random.poisson(key, np.resize([0.5, 7.0, 300.0], COUNT)),
    "categorical": lambda key: random.categorical(key, np.arange(4.0), shape=COUNT),
    "permutation": lambda key: random.permutation(key, COUNT),
}


@pytest.mark.parametrize("name", SAMPLERS if EVERYTHING else ["normal"])
def test_other_samplers_agree_within_the_bound(engine, name):
    compiled = (nl.jit(SAMPLERS[name], engine=each, fallback="error") for each in (engine, "numpy"))
    got, want = (sample(random.key(7)) for sample in compiled)
    error = np.max(abs(got - want.astype(float)) / np.maximum(abs(want), 1))
    print(f"{error:.1e}")  # The measured figure, for pytest -s.
    assert got.dtype == want.dtype and error <= BOUND
