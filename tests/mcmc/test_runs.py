"""Starting, stopping and continuing runs, and what they say of themselves."""

import _thread
import dataclasses
import itertools
import pickle
import time

import numpy as np
import pytest
from mcmc.models import GAUSSIAN, STANDARD, assert_same, gaussian, sample, sample_gaussian

import numlift as nl
from numlift.engines.native.runtime import get_threads
from numlift.errors import SamplingWarning
from numlift.mcmc import chain, kernel, scheduling

pytestmark = pytest.mark.filterwarnings("ignore::numlift.errors.SamplingWarning")

SHORT = {"chains": 3, "warmup": 150, "draws": 100}


@pytest.fixture(scope="module")
def fit():
    return sample_gaussian(**SHORT)


def resume(fit, **options):
    return nl.mcmc.resume(gaussian, fit, args=GAUSSIAN, progress=False, **options)


@pytest.mark.parametrize(("threads", "seconds"), [(1, 0.1), (2, 0.0), (5, 1e-4)])
def test_a_key_gives_the_same_draws_for_any_threads_and_segments(
    fit, monkeypatch, threads, seconds
):
    monkeypatch.setattr(scheduling, "_SEGMENT_SECONDS", seconds)
    before = get_threads()
    nl.set_threads(threads)
    try:
        assert_same(sample_gaussian(**SHORT), fit)
    finally:
        nl.set_threads(before)


def test_keys_and_chains_differ_and_a_second_fit_compiles_nothing(fit):
    compiled = kernel.compiled(fit._plan.layout, 10)
    before = compiled.compilations
    draws = np.concatenate([fit.draws, sample_gaussian(seed=1, **SHORT).draws])
    assert len(np.unique(draws[:, -1, 0])) == 6
    assert compiled.compilations == before


def test_a_pickled_fit_continues_as_one_longer_run(fit):
    begun = sample_gaussian(**SHORT | {"draws": 0})
    assert begun.draws.shape == (3, 0, 3)
    assert_same(resume(pickle.loads(pickle.dumps(resume(begun, draws=30))), draws=70), fit)
    with pytest.raises(ValueError, match="same function and data"):
        nl.mcmc.resume(gaussian, fit, args=STANDARD)


@pytest.mark.parametrize("iteration", [30, 170])
def test_ctrl_c_keeps_the_draws_so_far(fit, monkeypatch, iteration):
    advance, calls = chain.ChainRunner.advance, itertools.count()

    def slowly(driver, state, budget):
        if state.state.iteration >= iteration:
            if not next(calls):
                _thread.interrupt_main()
            time.sleep(0.05)
        return advance(driver, state, 1)

    with monkeypatch.context() as patch, pytest.warns(SamplingWarning, match="interrupted.*resume"):
        patch.setattr(chain.ChainRunner, "advance", slowly)
        stopped = sample_gaussian(**SHORT)
    count = stopped.draws.shape[1]
    assert stopped.interrupted
    assert 0 < count < 100 if iteration > 150 else count == 0
    np.testing.assert_array_equal(stopped.draws, fit.draws[:, :count])
    assert list(stopped.summary()) == ["x[0]", "x[1]", "x[2]"]
    assert_same(resume(pickle.loads(pickle.dumps(stopped))), fit)


def test_the_progress_bar_counts_every_transition(capsys):
    nl.mcmc.nuts(gaussian, np.zeros(3), key=0, args=GAUSSIAN, **SHORT)
    assert "750/750" in capsys.readouterr().err
    sample_gaussian(**SHORT)
    assert capsys.readouterr() == ("", "")


def test_each_sign_of_trouble_has_its_warning():
    fixed = {"warmup": 0, "draws": 20}
    with pytest.warns(SamplingWarning, match="divergent.*target_accept") as caught:
        sample_gaussian(STANDARD, step_size=50, **fixed)
    assert caught[0].filename.endswith("models.py")
    with pytest.warns(SamplingWarning, match="80 of 80 .* tree depth.*max_depth above 10"):
        sample_gaussian(STANDARD, step_size=1e-5, **fixed)
    starts, wide = np.outer([-2, -1, 1, 2], [0, 1e4, 0]), (np.zeros(3), np.diag([1, 1e-12, 1]))
    with pytest.warns(SamplingWarning, match=r"R-hat .* for x\[1\]"):
        sample(gaussian, starts, args=wide, per_chain=True, step_size=0.5, **fixed)


def test_a_flat_density_is_refused():
    with pytest.raises(ValueError, match="proper prior"):
        sample_gaussian((np.zeros(3), np.zeros((3, 3))))


@dataclasses.dataclass
class Prior:
    scale: float
    weights: np.ndarray


def fussy(params, limit):
    prior, (first, second) = params["prior"], params["pair"]
    if first > limit:
        raise ValueError("too far")
    squares = np.sum(prior.weights**2) + first**2 + second**2 + params["draw"] ** 2
    return 8 * np.log(prior.scale) - np.sqrt(prior.scale) ** 2 - squares / 2


def nest(scale=1, weight=0.0, first=0):
    prior = Prior(scale, np.array([[0, 0], [weight, 0]], np.float32))
    return {"prior": prior, "pair": [first, np.array(0.0)], "draw": np.int32(0), "unused": None}


@pytest.fixture(scope="module")
def nested():
    return sample(fussy, nest(), args=(np.inf,), chains=2, warmup=200, draws=300)


def test_draws_have_the_structure_of_the_start(nested):
    draws = nested.draws
    assert (draws["prior"].weights.shape, draws["prior"].weights.dtype) == ((2, 300, 2, 2), "f4")
    assert (draws["pair"][0].shape, draws["pair"][0].dtype) == ((2, 300), "f8")
    assert draws["unused"] is None


def test_the_summary_names_each_element(nested):
    summary, x = nested.summary(interval=0.5), nested.draws["prior"].weights[..., 1, 0]
    assert list(summary)[:2] == ["prior.scale", "prior.weights[0, 0]"]
    row = summary["prior.weights[1, 0]"]
    expected = [x.mean(dtype=float), np.quantile(x, 0.75), nl.mcmc.ess(x, "tail"), nl.mcmc.rhat(x)]
    np.testing.assert_allclose(
        [row[k] for k in ("mean", "75%", "ess_tail", "r_hat")], expected, 1e-6
    )
    assert len({len(line) for line in str(summary).splitlines()}) == 1
    pytest.importorskip("pandas")
    assert summary.to_pandas().loc["pair.1", "sd"] == summary["pair.1"]["sd"]


def test_to_arviz_keeps_nested_and_reserved_names(nested):
    arviz = pytest.importorskip("arviz")
    data = nested.to_arviz(coords={"row": ["a", "b"]}, dims={"prior.weights": ["row", "column"]})
    assert set(data.posterior.data_vars) == {
        "prior.scale",
        "prior.weights",
        "pair.0",
        "pair.1",
        "draw_",
    }
    weights = data.posterior["prior.weights"].sel(row="b")
    np.testing.assert_array_equal(weights, nested.draws["prior"].weights[:, :, 1])
    assert data.sample_stats["diverging"].dtype == bool
    assert float(arviz.ess(data)["pair.0"]) == pytest.approx(nested.summary()["pair.0"]["ess_bulk"])


def test_a_mapped_fit_is_summarised_and_resumed_as_mapped(fit):
    mapped = fit.map(lambda x: {"size": np.exp(x[0]), "is_positive": x > 0, "one": 1})
    np.testing.assert_allclose(mapped.draws["size"], np.exp(fit.draws[..., 0]))
    assert mapped.summary()["is_positive[0]"]["mean"] == np.mean(fit.draws[..., 0] > 0)
    assert resume(mapped, draws=5).draws["one"].shape == (3, 105)
    loaded = pickle.loads(pickle.dumps(mapped))
    with pytest.raises(ValueError, match="unmapped"):
        resume(loaded)
    assert_same(resume(loaded.unmapped()), fit)


@pytest.mark.parametrize(
    ("start", "message"),
    [
        (nest(weight=np.nan), r"not finite: prior.weights\[1, 0\] = nan"),
        (nest(scale=0), r"cannot start from prior.scale = 0: the log density is -inf"),
        (nest(scale=-1), r"cannot start from prior.scale = -1: the log density is nan"),
        (nest(first=20), "too far"),
    ],
)
def test_a_bad_start_is_named(start, message):
    with pytest.raises(ValueError, match=message):
        sample(fussy, start, args=(10.0,))


def test_an_error_is_a_rejection_in_warmup_and_ends_the_run_afterwards():
    with pytest.raises(ValueError, match="too far") as caught:
        sample(fussy, nest(), args=(1.0,), chains=1, warmup=100)
    assert caught.value.fit._chains[0].state.iteration >= 100
    finished = nl.mcmc.resume(fussy, caught.value.fit, args=(np.inf,), progress=False)
    assert finished.draws["draw"].shape == (1, 1000)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chains": 0}, "chains must be at least 1"),
        ({"draws": 10.5}, "draws must be a whole number"),
        ({"warmup": -1}, "warmup must be at least 0"),
        ({"max_depth": 40}, "max_depth must be from 1 to 30"),
        ({"target_accept": 1}, "target_accept must lie"),
        ({"step_size": np.nan}, "step_size must lie"),
        ({"metric": "full"}, "'diagonal' or 'dense'"),
        ({"metric": np.ones(3)}, "'diagonal' or 'dense'"),
        ({"args": [1]}, "args must be a tuple"),
        ({"per_chain": True}, "first axis of 4 chains"),
        ({"key": "seed"}, "not a seed"),
        ({"initial": {"name": "a"}}, "name must hold real numbers"),
        ({"initial": np.ones(2, complex)}, "must hold real numbers"),
        ({"initial": {}}, "nothing to sample"),
        ({"log_density": 1.0}, "must be a function"),
        ({"log_density": np.square}, r"one real number.*shape \(3,\)"),
        ({"log_density": lambda x: None}, "returned a NoneType"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nl.mcmc.nuts(**{"log_density": np.sum, "initial": np.ones(3), "key": 0} | options)


def test_a_density_that_needs_python_at_each_step_is_refused():
    visited = []

    def log_density(x):
        visited.append(x)
        return -(x**2)

    with pytest.raises(nl.errors.UnsupportedError, match=r"(?s)changes a list.*visited.append"):
        sample(log_density, 0.0)
    with pytest.raises(nl.errors.UnsupportedError, match="inside a transform"):
        nl.jit(lambda x: sample(np.sum, x).draws)(1.0)
