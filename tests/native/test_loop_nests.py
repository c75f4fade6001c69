"""Loop nests that update an array or add to one give the same results however they are run."""

import runpy

import numpy as np
import pytest
from native import nest_programs
from native.forcing import tune
from native.test_index_ranges import outcome
from numpy.testing import assert_allclose, assert_array_equal
from seeds import seeds

import numlift as nl
from numlift.engines.native import executable
from numlift.engines.native.prepare import in_place
from numlift.engines.native.runtime import get_threads


@pytest.fixture
def at_any_size(monkeypatch):
    tune(monkeypatch, chunk_work=200, worth_skewing=0, rows_in_wavefront=3, least_vector_gain=0)
    monkeypatch.setattr(in_place, "Tuning", lambda: executable.host_target().tuning)


def plan_of(function, *arguments):
    return nl.explain(function, *arguments).plan()


def shortest_paths(lengths):
    for k in range(len(lengths)):
        lengths[:] = np.minimum(lengths, lengths[:, k, None] + lengths[k])


def normalise(lengths):
    for k in range(len(lengths)):
        lengths[k] /= lengths[k, k]
        lengths[:, 1:] -= np.outer(lengths[:, k], lengths[k, :-1]) / 64


@pytest.mark.parametrize("function", [shortest_paths, normalise])
def test_an_update_in_place_copies_only_the_pivots_that_it_reads(function):
    theirs = np.random.default_rng(0).uniform(0.5, 1, (37, 37)) - 0.51 * np.eye(37)
    ours = theirs.copy()
    assert "kept in float64[1, 37, 3" not in plan_of(function, ours)
    assert function is normalise or plan_of(function, ours).count("kept in") == 1
    nl.jit(function)(ours), function(theirs)
    assert_array_equal(ours, theirs)


def test_a_threaded_loop_over_short_rows_starts_no_chunks_inside():
    def row_sums(starts, values):
        sums = np.zeros(len(starts) - 1)
        for i in range(len(sums)):
            sums[i] = values[starts[i] : starts[i + 1]].sum()
        return sums

    starts = np.random.default_rng(0).poisson(3, 40_000).cumsum()
    values = np.arange(starts[-1]) % 7.0
    assert plan_of(row_sums, starts, values).count("chunks") == 1
    assert_array_equal(nl.jit(row_sums)(starts, values), np.diff(np.r_[0, values.cumsum()][starts]))


@pytest.mark.parametrize("source_of", [nest_programs.table_source, nest_programs.histogram_source])
@pytest.mark.parametrize("seed", seeds([13]))
@pytest.mark.usefixtures("at_any_size")
def test_generated_nests(seed, source_of, tmp_path):
    (path := tmp_path / "generated.py").write_text(source_of(seed))
    f, rng = runpy.run_path(str(path))["f"], np.random.default_rng(seed)
    compiled = nl.jit(f, fallback="error")
    for size, n in [(40, 40), (40, 17), (40, 3), (33, 33), (4, 4), (33, 34)][: 6 - 3 * (seed % 2)]:
        table = rng.integers(9, size=(size, size)).astype(float if seed % 3 else int)
        table = table[::-1].T if seed % 5 == 4 else table
        arguments = table, rng.integers(-2, 3 + (seed % 7 == 6) * 3, size), n
        assert outcome(compiled, *arguments) == outcome(f, *arguments)


def sweeps(u):
    for i in range(1, len(u) - 1):
        for j in range(1, len(u) - 1):
            u[i, j] = (u[i - 1, j + 1] + u[i, j - 1] + u[i + 1, j]) / 3


def rereads_the_last_row(u):
    for i in range(1, len(u)):
        for j in range(1, len(u)):
            u[i, j] = (u[i - 1, -1] + u[i, j - 1]) / 3


def never_waits(u):
    for i in range(1, len(u)):
        for j in range(len(u) - 1):
            u[i, j] = (u[i - 1, j] + u[i, j + 1]) / 3


@pytest.mark.parametrize(
    ("function", "copies"), [(sweeps, 5), (rereads_the_last_row, 1), (never_waits, 1)]
)
@pytest.mark.usefixtures("at_any_size")
def test_rows_run_together_only_if_they_wait_and_can_lag(function, copies):
    u = np.random.default_rng(0).random((30, 30))
    assert plan_of(function, u).count("divide") == copies
    assert outcome(nl.jit(function), u) == outcome(function, u)


@pytest.mark.parametrize("dtype", [int, float])
@pytest.mark.usefixtures("at_any_size")
def test_only_a_histogram_of_integers_has_private_copies(dtype):
    def histogram(bins, weights, totals):
        for i in range(len(bins)):
            totals[bins[i]] += weights[i]

    rng = np.random.default_rng(0)
    arguments = rng.integers(-8, 8, 1001), rng.normal(0, 9, 1001).astype(dtype), np.ones(8, dtype)
    assert ("chunks" in plan_of(histogram, *arguments)) == (dtype is int)
    compiled = nl.jit(histogram)
    assert outcome(compiled, *arguments) == outcome(histogram, *arguments)
    arguments[0][[700, 300]] = 8, 9
    assert outcome(compiled, *arguments) == outcome(histogram, *arguments)


def test_the_gradient_of_a_sum_of_recurrences_has_vectors_and_threads():
    def misfit(c, x):
        total = 0.0
        for i in range(len(x)):
            power, value = 1.0, 0.0
            for k in range(len(c)):
                value += c[k] * power
                power *= x[i]
            total += (value - 1) ** 2
        return total

    gradient, threads = nl.jit(nl.grad(misfit, (0, 1))), get_threads()
    c, x = np.linspace(-1, 1, 20), np.linspace(-1, 1, 5003)
    plan = plan_of(gradient, c, x)
    assert "float64[20, 16] stack" in plan
    assert "chunks" in plan
    found = gradient(c, x)
    nl.set_threads(1)
    try:
        assert_array_equal(gradient(c, x)[0], found[0])
    finally:
        nl.set_threads(threads)
    polynomial = np.polynomial.Polynomial(c)
    slopes = 2 * (polynomial(x) - 1)
    assert_allclose(found[0], slopes @ np.vander(x, 20, increasing=True), rtol=1e-11)
    assert_allclose(found[1], slopes * polynomial.deriv()(x), rtol=1e-9)


def forward(a, x):
    for i in range(1, len(x)):
        x[i] = (x[i] - x[:i] @ a[:i, i]) % 7


def backward(a, x):
    for i in range(len(x) - 1, -1, -1):
        x[i] = (x[i] - np.dot(a[i, i + 1 :], x[i + 1 :])) % 7


def revises_the_first(a, x):
    for i in range(1, len(x)):
        x[0] = (x[i] - a[i, :i] @ x[:i]) % 7


@pytest.mark.parametrize("function", [forward, backward, revises_the_first])
@pytest.mark.usefixtures("at_any_size")
def test_substitution_is_blocked_only_if_earlier_elements_are_finished(function, monkeypatch):
    tune(monkeypatch, fewest_blocked_steps=20, steps_in_block=10)
    compiled, rng = nl.jit(function), np.random.default_rng(0)
    for size in (61, 70, 64, 3, 1, 0):
        arguments = rng.integers(9, size=(size, size)), rng.integers(9, size=size)
        if size == 61:
            assert ("int64[10]" in plan_of(function, *arguments)) != (function is revises_the_first)
        assert outcome(compiled, *arguments) == outcome(function, *arguments)


def test_tests_are_computed_ahead_of_the_branches_that_use_them():
    def near(points, totals):
        totals = totals.copy()
        for i in range(len(points)):
            x, y = points[i, 0] - 0.5, points[i, 1] - 0.25
            square = min(x, 1 - x) ** 2 + min(y, 1 - y) ** 2
            if square < 0.25:
                totals[int(square * 40)] += square
        return totals

    points, compiled = np.random.default_rng(0).random((3000, 2)), nl.jit(near)
    assert "float64[3000] heap" in plan_of(near, points, np.zeros(10))
    for bins in (10, 9):
        assert outcome(compiled, points, np.zeros(bins)) == outcome(near, points, np.zeros(bins))
