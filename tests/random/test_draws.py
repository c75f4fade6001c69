import pickle
import re

import numpy as np
import pytest
from scipy import stats

import numlift as nl
from numlift import random
from numlift.examples import logit
from tests.random import specified

KEY = random.key(9)
METHODS = ["random", "halton", "mlhs"]
TRIPS = logit.simulate(np.random.default_rng(0), 60)


def test_halton_gives_the_classical_sequence():
    draws = random.Draws(KEY, (3, 3), "uniform", "halton", skip=0)
    wanted = [[1 / 2, 1 / 3, 1 / 5], [1 / 4, 2 / 3, 2 / 5], [3 / 4, 1 / 9, 3 / 5]]
    assert draws.array(2)[0].tolist() == wanted and draws.row(1)[0, 0] == 1 / 8
    assert random.Draws(KEY, 2, "uniform", "halton", base=7, skip=5).row(0).tolist() == [
        6 / 7,
        1 / 49,
    ]
    many = random.Draws(KEY, (50, 40), "uniform", "halton", skip=0).array(2).reshape(100, 40)
    np.testing.assert_allclose(many, stats.qmc.Halton(40, scramble=False).random(101)[1:])


@pytest.mark.parametrize("base", [2, 3, 67, 5003])
def test_halton_carries_into_its_high_digits(base):
    for count, skip in [(9, base**2 * 2 - 5), (6000, base**2 * 77)]:
        found = random.Draws(KEY, count, "uniform", "halton", base=base, skip=skip).row(0)
        places = range(0, count, 1 + count // 100)
        wanted = [float(specified.reflected(skip + 1 + j, base)) for j in places]
        assert found[places].tolist() == wanted


@pytest.mark.parametrize(("method", "count"), [("halton", 64), ("mlhs", 1), ("mlhs", 33)])
def test_each_row_has_one_draw_in_each_slice(method, count):
    slices = np.floor(random.Draws(KEY, count, "uniform", method).array(50) * count)
    assert (np.sort(slices) == np.arange(count)).all()


@pytest.mark.parametrize("method", METHODS)
def test_the_dimensions_are_normal_and_unrelated(method):
    draws = random.Draws(KEY, (10, 3), method=method).array(3000)
    for values in (draws.reshape(-1, 3), abs(draws).reshape(-1, 3)):
        assert abs(np.corrcoef(values.T) - np.eye(3)).max() < 0.03
    assert stats.kstest(draws[..., 2].ravel(), "norm").pvalue > 1e-4
    assert not np.array_equal(random.Draws(random.key(1), (10, 3), method=method).row(0), draws[0])


def test_shapes_and_dtypes():
    assert np.array_equal(random.Draws(KEY, 7).array(5), random.normal(KEY, (5, 7)))
    assert random.Draws(KEY, ()).array(4).shape == (4,)
    assert random.Draws(KEY, (2, 3, 4)).array(0).shape == (0, 2, 3, 4)
    nearly_one = random.Draws(KEY, 1, "uniform", "halton", skip=2**30 - 2, dtype=np.float32).row(0)
    assert nearly_one.dtype == np.float32 and 0.999 < nearly_one[0] < 1


@pytest.mark.parametrize("method", METHODS)
def test_a_row_does_not_depend_on_the_others(method):
    draws = random.Draws(KEY, (18, 2), method=method, antithetic=True)
    stored, model = draws.array(40), nl.rowwise(lambda params, row, draws: draws["tastes"])
    for first, count in [(0, 40), (0, 11), (25, 15), (3, 2)]:
        part = pickle.loads(pickle.dumps(draws._from_row(first)))
        found = model(0.0, np.zeros(count), {"tastes": part})
        assert np.array_equal(found, stored[first : first + count])


@pytest.mark.parametrize("engine", ["native", "numpy"])
def test_a_model_gives_what_it_gives_with_stored_draws(engine):
    draws, model = random.Draws(KEY, 50), nl.rowwise(logit.log_probability)

    def everything(draws):
        arguments = logit.TRUE_VALUES, TRIPS, draws
        totals = model.total(*arguments, order=2, bhhh=True)
        return model(*arguments), model.scores(*arguments), *totals

    with nl.use_engine(engine):
        found = everything(draws)
    with nl.use_engine("numpy"):
        wanted = everything(draws.array(60))
    for one, other in zip(found, wanted, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("method", METHODS)
def test_they_are_made_once_and_never_stored(method):
    def total(params, trips, draws):
        return nl.rowwise(logit.log_probability)(params, trips, draws).sum()

    trips = logit.simulate(np.random.default_rng(0), 20_000)
    draws = random.Draws(KEY, 10_000, method=method)
    explanation = nl.explain(nl.value_and_grad(total), logit.TRUE_VALUES, trips, draws)
    text = str(explanation)
    assert len(re.findall(r"\b1 (?:random_normal|normal_quantile)", text)) == 1
    assert sum(map(int, re.findall(r"(\d+) bytes", text.replace(",", "")))) < 10**7


def test_vmap_maps_them_beside_an_array():
    draws, x = random.Draws(KEY, 6), np.arange(8.0).reshape(2, 4)
    stored = draws.array(4)
    assert np.array_equal(nl.vmap(lambda d, x: d, (0, 1))(draws, x), stored)
    assert np.array_equal(nl.vmap(lambda x, *, d: d)(x, d=draws), stored[:2])
    assert np.array_equal(nl.vmap(random.Draws.row, (None, 0))(draws, np.arange(4)), stored)
    for in_axes in ((0, None), (1, 0)):
        with pytest.raises(ValueError, match="Draws is mapped only along axis 0"):
            nl.vmap(lambda d, x: d, in_axes)(draws, x)


def test_compiled_code_follows_the_key_and_the_design():
    held = {}
    passed, closed_over = nl.jit(lambda draws: draws.array(2)), nl.jit(lambda: held[0].array(2))
    for seed, distribution in [(1, "normal"), (2, "normal"), (2, "uniform")]:
        draws = held[0] = random.Draws(random.key(seed), 4, distribution)
        assert np.array_equal(passed(draws), draws.array(2))
        assert np.array_equal(closed_over(), draws.array(2))
    assert passed.compilations == 2
    made_inside = nl.jit(lambda key, count: random.Draws(key, count, "uniform").array(2))
    assert np.array_equal(made_inside(random.key(2), 4), draws.array(2))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: random.Draws(1, 4), TypeError, "takes a key"),
        (lambda: random.Draws(KEY, 0), ValueError, "sizes from 1"),
        (lambda: random.Draws(KEY, 4, "cauchy"), ValueError, "'symmetric_uniform'"),
        (lambda: random.Draws(KEY, 4, method="sobol"), ValueError, "'mlhs'"),
        (lambda: random.Draws(KEY, 5, antithetic=True), ValueError, "even"),
        (lambda: random.Draws(KEY, 4, base=3), ValueError, "no base"),
        (lambda: random.Draws(KEY, 4, method="halton", base=1), ValueError, "base=1"),
        (lambda: random.Draws(KEY, (4, 2), method="halton", base=3), ValueError, "each dimension"),
        (lambda: random.Draws(KEY, (4, 2), method="halton", base=(2, 4)), ValueError, "in common"),
        (lambda: random.Draws(KEY, 4, method="halton", skip=-1), ValueError, "skip"),
        (lambda: random.Draws(KEY, 4, method="halton").row(2**62), ValueError, "beyond"),
        (lambda: random.Draws(KEY, 4).row(2**62), ValueError, "beyond"),
        (lambda: random.Draws(KEY, 4).row(-1), IndexError, "negative"),
        (lambda: random.Draws(KEY, 4).array(-1), ValueError, "negative"),
    ],
)
def test_misuse_is_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()
