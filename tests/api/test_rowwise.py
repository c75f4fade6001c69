import gc
import json
import pickle
import weakref

import numpy as np
import pytest

import numlift as nl
from numlift.api import rowwise

RNG = np.random.default_rng(0)
FEATURES, CHOSEN, WEIGHTS = RNG.normal(size=(37, 3)), RNG.random(37) < 0.5, RNG.random(37)
DATA, BETA = {"x": FEATURES, "y": CHOSEN}, np.array([0.3, -0.2, 0.5])

# The binary logit in closed form.
SHARE = 1 / (1 + np.exp(-FEATURES @ BETA))
VALUES = np.log(np.where(CHOSEN, SHARE, 1 - SHARE))
SCORES = (CHOSEN - SHARE)[:, None] * FEATURES


def logit(beta, row, draws):
    utility = row["x"] @ beta
    return row["y"] * utility - np.log1p(np.exp(utility))


def close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-12, strict=True)


def expected(weights):
    curvature = -(FEATURES.T * weights * SHARE * (1 - SHARE)) @ FEATURES
    return weights @ VALUES, weights @ SCORES, curvature, (SCORES.T * weights) @ SCORES


@pytest.mark.parametrize("jit", [True, False])
def test_values_and_scores(jit):
    model = nl.rowwise(logit, jit=jit)
    close(model(BETA, DATA, None), VALUES)
    close(model.scores(BETA, DATA, None), SCORES)


@pytest.mark.parametrize("jit", [True, False])
@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("bhhh", [False, True])
@pytest.mark.parametrize("order", [0, 1, 2])
def test_totals(order, bhhh, weights, jit):
    total = nl.rowwise(logit, jit=jit).total(
        BETA, DATA, None, weights=weights, order=order, bhhh=bhhh
    )
    asked = True, order > 0, order > 1, bhhh
    answers = expected(np.ones(37) if weights is None else weights)
    for got, want, is_asked in zip(total, answers, asked, strict=True):
        if is_asked:
            close(got, want)
        else:
            assert got is None


def test_nested_parameters_draws_and_shared_arguments():
    def f(params, row, draws, scale):
        return logit(np.array([params["a"], *params["b"]]), row, None) * scale * np.mean(draws)

    params = {"a": BETA[0], "b": BETA[1:]}
    total = nl.rowwise(f).total(params, DATA, np.full((37, 4), 0.5), 2.0, order=2, bhhh=True)
    _, gradient, hessian, bhhh = expected(np.ones(37))
    close(total.gradient["b"], gradient[1:])
    for blocks, matrix in ((total.hessian, hessian), (total.bhhh, bhhh)):
        close(blocks["a"]["a"], matrix[0, 0])
        close(blocks["b"]["a"], matrix[1:, 0])
        close(blocks["b"]["b"], matrix[1:, 1:])


def test_data_frame():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(FEATURES, columns=[*"abc"]).assign(y=CHOSEN, label="text", w=WEIGHTS)

    def f(beta, row, draws):
        return logit(beta, {"x": np.array([row.a, *row[["b", "c"]]]), "y": row["y"]}, draws)

    close(nl.rowwise(f).total(BETA, frame, None, weights=frame.w).gradient, WEIGHTS @ SCORES)
    with pytest.raises(nl.errors.UnsupportedError, match="text or categories is used as a number"):
        nl.rowwise(lambda beta, row, draws: row.label)(BETA, frame, None)
    with pytest.raises(KeyError, match="no column 'd'"):
        nl.rowwise(lambda beta, row, draws: row["d"])(BETA, frame, None)


def test_bad_arguments():
    with pytest.raises(ValueError, match="37 rows"):
        nl.rowwise(logit).total(BETA, DATA, None, weights=np.ones(1))
    with pytest.raises(ValueError, match="order"):
        nl.rowwise(logit).total(BETA, DATA, None, order=3)


def test_inside_other_transforms_and_pickled():
    model = pickle.loads(pickle.dumps(nl.rowwise(logit, profiler=nl.Profiler())))
    slope = nl.jit(nl.grad(lambda beta: model.total(beta, DATA, None, order=0).value))
    close(slope(BETA), SCORES.sum(axis=0))


class Model:
    def __init__(self, scale):
        self.scale = scale

    def f(self, beta, row, draws):
        return logit(beta, row, draws) * self.scale.sum()


def closure_over(scale):
    return lambda beta, row, draws: logit(beta, row, draws) * scale.sum()


def test_asking_again_is_a_cache_hit():
    profiler, model = nl.Profiler(), Model(np.ones(1))
    for _ in range(3):
        nl.rowwise(model.f, profiler=profiler, name="m")(BETA, DATA, None)
        nl.rowwise(model.f)(BETA, DATA, None)
    record = json.loads(json.dumps(profiler.to_dict()))["m"]
    counts = [record[key] for key in ("builds", "cache_hits", "compilations", "calls")]
    assert counts == [1, 2, 1, 3]
    assert record["signatures"] == {"values: float64[3], float64[37, 3], bool[37]": 3}
    assert 0 < record["compile_time"] <= record["first_time"] <= record["total_time"]
    assert profiler.summary().splitlines()[1].split()[:4] == ["m", "1", "2", "3"]


@pytest.mark.parametrize("make", [closure_over, lambda scale: Model(scale).f])
@pytest.mark.parametrize("size", [1, 1000])
def test_dead_functions_and_their_data_are_let_go(make, size):
    for k in (1.0, 2.0, 3.0):
        scale = np.full(size, k)
        f, data = make(scale), weakref.ref(scale)
        for _ in range(3):
            close(nl.rowwise(f).total(BETA, DATA, None).value, VALUES.sum() * k * size)
        del f, scale
        gc.collect()
        assert data() is None


def test_the_cache_is_bounded():
    functions = [closure_over(k) for k in range(rowwise.MOST_CACHED_FUNCTIONS + 1)]
    profiler = nl.Profiler()
    for f in (*functions, functions[-1], functions[0]):
        nl.rowwise(f, profiler=profiler, name="f")
    assert profiler.to_dict()["f"]["cache_hits"] == 1


def test_a_hessian_that_is_not_symmetric_is_kept_whole():
    def f(beta, row, draws):
        return beta[0] * nl.stop_gradient(beta[1]) * beta[2] * row

    total = nl.rowwise(f).total(BETA, WEIGHTS, None, order=2)
    close(total.hessian, nl.hessian(f)(BETA, WEIGHTS.sum(), None))


def test_structured_array():
    table = np.rec.fromarrays([FEATURES, CHOSEN], [("x", float, 3), ("y", bool)])
    close(nl.rowwise(logit)(BETA, table, None), VALUES)


@pytest.mark.parametrize("as_frame", [False, True])
def test_the_function_may_add_a_column_to_its_row(as_frame):
    def f(params, row, draws):
        row["half"] = row["x"] / 2
        return params[0] ** 2 * row["half"]

    data = {"x": np.arange(4.0)}
    data = pytest.importorskip("pandas").DataFrame(data) if as_frame else data
    total = nl.rowwise(f).total(np.ones(1), data, None, order=2)
    assert (total.value, total.gradient[0], total.hessian[0, 0]) == (3.0, 6.0, 6.0)
    assert list(data) == ["x"]


def test_an_array_of_keys_is_no_table():
    keys = nl.random.split(nl.random.key(0), 3)
    model = nl.rowwise(lambda scale, key, draws: scale * nl.random.uniform(key), jit=False)
    assert list(model(2.0, keys)) == [2 * nl.random.uniform(key) for key in keys]
