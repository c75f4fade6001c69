"""What the frameworks do differently from NumPy, and what compiled code cannot do by itself."""

import importlib
import pickle
import sys

import numpy as np
import pytest
import scipy.special
from capture.agreement import agree

import numlift as nl
from numlift.errors import FallbackError, FallbackWarning

X = np.random.default_rng(0).normal(size=100)


@pytest.fixture
def compilations(engine, monkeypatch):
    """The programs that the framework has been asked to compile."""
    kind, seen = type(importlib.import_module(f"numlift.engines.{engine}").FRAMEWORK), []
    compile = kind.compile
    monkeypatch.setattr(kind, "compile", lambda self, p: seen.append(p) or compile(self, p))
    return seen


def known_differences(long, k, x):
    written, counted = np.zeros(3), np.zeros(3)
    written[np.arange(len(long)) % 3 - 3] = np.arange(len(long))
    np.add.at(counted, k % 3, 1)
    ordering = np.max(long), np.argmax(long), np.sort(long), np.maximum(0, long)
    integers = k // 0, k % 0, k // -1, k // 2, k << 70, k**3, (k * 1.5).astype(np.int32)[1:]
    return written, counted, x[k[1:]], *ordering, *integers, x / 10, (x + 2.0**52) - 2.0**52


def test_the_known_differences_are_decomposed_away(engine):
    long, k = np.resize(X, 5000), np.array([-(2**63), 7, -7, -1, 0])
    long[77] = np.nan
    with np.errstate(all="ignore"):
        expected = known_differences(long, k, X)
    results = nl.jit(known_differences, engine=engine, fallback="error")(long, k, X)
    for got, want in zip(results, expected, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def follow(links, start):
    steps = 0
    while start != 0:
        start = links[start]
        steps += 1
    while links[start] > 0:  # It ends only where the first loop did.
        steps += 1
    return steps


def test_the_first_error_ends_every_loop_and_names_its_line(engine):
    compiled = nl.jit(follow, engine=engine)
    assert compiled(np.array([0, 0, 1, 2]), np.int64(3)) == 3
    with pytest.raises(IndexError, match="index 9 is out of bounds for axis 0 with size 4") as info:
        compiled(np.array([0, 9, 1, 2]), np.int64(3))
    assert "start = links[start]" in info.value.__notes__[0]


def test_host_calls_keep_their_order_and_stop_at_an_error(engine):
    seen = []

    def note(value):
        seen.append(int(value))
        return value

    def visit(x, places):
        total = 0
        for k in range(len(places)):
            total += nl.callback(note, x[places[k]], result_type=np.int64)
        return total

    x, places = np.arange(100) * 2, np.arange(100)[::-1].copy()
    compiled = nl.jit(visit, engine=engine)
    compiled(x, places)
    seen.clear()
    assert compiled(x, places) == x.sum() and seen == list(x[::-1])
    seen.clear()
    places[3] = 100
    with pytest.raises(IndexError):
        compiled(x, places)
    assert seen == [198, 196, 194]


def masked(x):
    chosen = x[x > 0]
    return (
        chosen,
        np.sort(np.concatenate([chosen[::-2], x[:2]])),
        np.sum(chosen**2),
        np.flatnonzero(x < 0),
    )


def test_a_mask_compiles_once_whatever_it_selects(engine, compilations):
    agree(masked, X, X - 1, X + 9, X - 9, engines=[engine])
    assert len(compilations) == 1


def triangular(x):
    total = 0.0
    for k in range(1, len(x)):
        total += np.sum(x[:k] ** 2) * x[k]
    return total


def settle(x):
    y = x * x + 1
    while np.max(y) > 1.01:
        y = np.sqrt(y)
    return np.sum(y)


@pytest.mark.parametrize("function", [triangular, settle])
def test_gradients_of_loops_with_run_time_sizes(engine, function, compilations):
    got, want = (nl.jit(nl.grad(function), engine=name)(X) for name in (engine, "numpy"))
    np.testing.assert_allclose(got, want, rtol=1e-10)
    assert len(compilations) <= 2


def test_changing_shapes(engine):
    agree(
        lambda x: (x[1:] - x.mean(), len(x)), X[:20], X[:30], X[:41], engines=[engine], dtypes=False
    )


def test_zeros_are_strong(engine):
    def safe(x):
        return np.sum(np.where(x > 0, np.sqrt(x), 0.0))

    slope = nl.jit(nl.grad(safe), engine=engine)
    for x, expected in [([4.0, 1.0], [0.25, 0.5]), ([4.0, -1.0], [0.25, 0.0])] * 2:
        assert slope(np.array(x)).tolist() == expected
    sign = nl.jit(lambda x: nl.grad(safe)(x) == 0, engine=engine)
    assert sign(np.array([4.0, -1.0])).tolist() == [False, True]


@pytest.mark.parametrize("function", [np.linalg.cholesky, np.linalg.inv])
def test_a_singular_matrix_raises(engine, function):
    agree(lambda a: function(a), np.eye(3) + 1, np.ones((3, 3)), engines=[engine])


@pytest.mark.parametrize("size", [3, 5000])
def test_results_are_writable_and_share_nothing(engine, size):
    x = np.resize(X, 2 * size)[::-2]
    x.flags.writeable = False
    compiled = nl.jit(lambda x: (x + 0 * x, x.copy(), x * 2, x * 2, np.ones(size)), engine=engine)
    for _ in range(3):
        results = compiled(x)
        assert all(type(result) is np.ndarray for result in results)
        for result, want in zip(results, (x, x, x * 2, x * 2, np.ones(size)), strict=True):
            np.testing.assert_array_equal(result, want)
            result[:] = 7


def struve(x):
    return scipy.special.struve(1.0, x * x) + 1


def test_what_a_framework_lacks_falls_back(engine):
    assert not nl.coverage(engine)["scipy.special.struve"].compiled
    with pytest.raises(FallbackError, match=rf"scipy\.special\.struve.*{engine}"):
        nl.jit(struve, engine=engine, fallback="error")(X)
    compiled = pickle.loads(pickle.dumps(nl.jit(struve, engine=engine.upper())))
    with pytest.warns(FallbackWarning, match="x [*] x"):
        np.testing.assert_allclose(compiled(X), struve(X), rtol=1e-14)
    assert f"compiled by {engine}" in str(nl.explain(compiled, X))


def test_no_setting_of_the_framework_changes(engine):
    package = sys.modules[engine]
    settings = {
        "jax": lambda: (dict(package.config.values), package.numpy.ones(1).dtype),
        "torch": lambda: (
            package.get_default_dtype(),
            package.is_grad_enabled(),
            package.get_num_threads(),
        ),
        "tensorflow": lambda: (
            package.executing_eagerly(),
            package.constant(1.0).dtype,
            package.config.optimizer.get_jit(),
        ),
    }[engine]
    before = settings()
    with nl.use_engine(engine.title()):
        assert nl.jit(lambda x: x + 1e-12)(1.0) == 1 + 1e-12
    assert settings() == before


@pytest.mark.parametrize(("name", "tracer"), [("jax", "jit"), ("tensorflow", "function")])
def test_a_call_while_the_framework_is_tracing(name, tracer):
    package, double = pytest.importorskip(name), nl.jit(lambda x: x * 2, engine=name)
    seen = []

    def traced():
        seen.append(double(X))

    getattr(package, tracer)(traced)()
    np.testing.assert_array_equal(seen[0], X * 2, strict=True)


def test_divisions_that_decide_something_stay_exact(engine):
    def quotients(x):
        weight = np.exp(x)[:, None] * [1, 0]
        return x / 0.1, weight / weight.sum(axis=1, keepdims=True)

    for ours, theirs in zip(nl.jit(quotients, engine=engine)(X), quotients(X), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_a_product_stays_in_range(engine):
    compiled = nl.jit(lambda x: (x.prod(), x.reshape(-1, 40).prod(1)[0]), engine=engine)
    np.testing.assert_allclose(compiled(np.tile([1e200, 1e-200], 600)), 1)
