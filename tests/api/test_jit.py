import collections
import concurrent.futures
import multiprocessing
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import numlift as nl
from numlift.api.jit import MOST_SPECIALISATIONS
from numlift.capture.driver import MOST_PATHS, MOST_UNMERGED_PATHS
from numlift.errors import RecompilationWarning, UnsupportedError

X = np.array([1.0, 2.0, 4.0])
Pair = collections.namedtuple("Pair", "left right")


@nl.jit
@nl.grad
def slope(x):
    return np.sum(x**2)


def power(x, k):
    return x**k


class Scaler:
    def __init__(self, scale):
        self.scale = scale

    @nl.jit(static_argnames="times")
    def apply(self, x, times=1):
        return np.tile(x * self.scale, times)


def test_nested_arguments_and_results():
    def f(tree, *, label):
        return {"pair": Pair(tree["b"][0] * 2, [np.asarray(tree["a"])]), label: (None, 3)}

    compiled = nl.jit(f)
    for _ in range(3):
        result = compiled({"b": (X,), "a": 2.0}, label="z")
        assert list(result) == ["pair", "z"]
        assert result["z"] == (None, 3)
        np.testing.assert_array_equal(result["pair"].left, X * 2)
        assert type(result["pair"].right[0]) is np.ndarray
    assert "y" in compiled({"b": (X,), "a": 2.0}, label="y")


def test_each_signature_compiles_once():
    compiled = nl.jit(power)
    for _ in range(3):
        for x, k in [(X, 2), (X, 3), (X, 2.0), (X[:2], 2), (X.astype("f4"), 2), (X[::-1], 2)]:
            np.testing.assert_array_equal(compiled(x, k), x**k, strict=True)
    assert compiled.compilations == 4


def test_methods_and_static_arguments():
    for times in (1, 2, 3, 4):
        np.testing.assert_array_equal(Scaler(2.0).apply(X, times), np.tile(X * 2, times))
        np.testing.assert_array_equal(Scaler(3.0).apply(X, times=times), np.tile(X * 3, times))


@pytest.mark.parametrize(
    "options",
    [
        {"fallback": "never"},
        {"engine": "abacus"},
        {"static_argnums": 2},
        {"static_argnums": "k"},
        {"static_argnames": "exponent"},
    ],
)
def test_bad_options(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        nl.jit(power, **options)


def test_engine_choice():
    assert nl.engines()[:2] == ["native", "numpy"]
    compiled = nl.jit(power)
    for name in ("native", "numpy", "native", "numpy"):
        with nl.use_engine(name):
            for _ in range(3):
                np.testing.assert_array_equal(compiled(X, 2), X**2)
    assert compiled.compilations == 2


def test_import_is_light_and_the_environment_chooses_the_engine():
    text = "import sys, numlift; numlift.jit(abs)(1.0)\n"
    text += "print({'llvmlite', 'pandas', 'tqdm'}.intersection(sys.modules))"
    environment = {**os.environ, "NUMLIFT_ENGINE": "numpy"}
    output = subprocess.run([sys.executable, "-c", text], capture_output=True, env=environment)
    assert output.stdout.strip() == b"set()", output.stderr


def test_paths_that_keep_changing_stop_compiling():
    def f(x):
        total = 0.0
        for k in range(6):
            total = total + x[k] if x[k] > 0 else total - 2 * x[k]
        return total

    compiled = nl.jit(f)
    for x in np.random.default_rng(0).normal(size=(40, 6)):
        assert compiled(x) == f(x)
    assert compiled.compilations <= MOST_PATHS + 1


def positives(x):
    return sum([value for value in x if value > 0])


def test_paths_that_cannot_be_merged_stop_compiling():
    compiled = nl.jit(positives, engine="numpy")
    with pytest.warns(nl.errors.FallbackWarning, match="paths"):
        for x in np.random.default_rng(0).normal(size=(30, 12)):
            assert compiled(x) == positives(x)
    assert compiled.compilations == MOST_UNMERGED_PATHS


def test_too_many_decisions_are_refused():
    with pytest.raises(UnsupportedError, match="Fill an array"):
        nl.jit(positives)(np.ones(1000))


def test_an_optimiser_is_refused():
    def same(x):
        return x

    def descend(x):
        path = [x]
        while path[-1].sum() > 1e-9:
            path.append([same(path[-1]) for _ in "ab" * 20].pop() * 0.99)
        return path[-1]

    with pytest.raises(UnsupportedError, match="as an optimiser does"):
        nl.jit(descend)(X)


def test_a_long_list_of_numbers_is_one_input():
    def f(values, x):
        total = 0.0
        for value in values:
            total += value * value
        return total + np.mean(values) + sum(x.tolist()), values[7]

    compiled = nl.jit(f)
    for values in (np.arange(3000.0).tolist(), [0.5] * 3000, list(range(3000)), list(np.ones(99))):
        assert compiled(values, X) == f(values, X)
    assert compiled.compilations == 3
    assert len(compiled._specialisations[0].capture.program.inputs) == 2


@pytest.mark.parametrize("make", [lambda x: lambda: x, lambda x: slice(x[0])])
def test_tracers_are_not_returned_inside_other_objects(make):
    with pytest.raises(UnsupportedError, match="holds traced values"):
        nl.jit(make)(X)


def test_a_large_static_array_keeps_its_place_among_the_arguments():
    compiled, large = nl.jit(lambda a, b: a - b, static_argnums=0), np.arange(600.0)
    np.testing.assert_array_equal(compiled(large, np.ones(600)), large - 1)


def test_endless_recompilation_warns():
    compiled = nl.jit(np.add, static_argnums=1, engine="numpy")
    with pytest.warns(RecompilationWarning):
        for number in range(MOST_SPECIALISATIONS):
            compiled(X, number)


@pytest.mark.parametrize("function", [slope, nl.jit(nl.vmap(slope)), Scaler(2.0).apply])
def test_pickling(function):
    function(X)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(function))(X), 2 * X)


def test_spawn():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply(nl.jit(nl.grad(np.sum)), (X,)), np.ones(3))


def test_threads_share_one_compilation():
    shared = nl.jit(power)

    def work(k):
        return shared(X, k) + nl.jit(lambda x: x * k)(X)

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        for k, result in enumerate(pool.map(work, range(16))):
            np.testing.assert_array_equal(result, X**k + X * k)
    assert shared.compilations == 1
