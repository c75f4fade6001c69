"""Loops over groups, whose elements are sorted into buckets, and scatters with private sums."""

import operator
import os
import re

import numpy as np
import pytest
from native.forcing import forced, tune

import numlift as nl

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

EVERYTHING = bool(os.environ.get("NUMLIFT_TEST_ALL"))
GROUPS = 40
LOW = {"fewest_buckets": 2, "worth_bucketing": 1}
SUMMARIES = [
    lambda x, mask: x[mask].mean(),
    lambda x, mask: np.sum(x[mask] * np.arange(mask.sum())),  # The order of the elements counts.
    lambda x, mask: x[mask].sum() / np.count_nonzero(mask) if mask.any() else -1.0,
    lambda x, mask: np.max(x[mask], initial=-9) + np.where(mask, x, 0).sum(),
]


def binned(summary, above, below):
    def function(x, key, lows, highs):
        out = np.zeros(len(lows))
        for i in range(len(lows)):
            out[i] = summary(x, above(key, lows[i]) & below(highs[i], key))
        return out

    return function


def limits(rng):
    """Even, uneven, gapped and falling groups, and some that cannot be bucketed."""
    even, uneven = np.arange(GROUPS + 1.0), np.cumsum(rng.integers(1, 5, GROUPS + 1) ** 2 / 4)
    yield from ((edges[:-1], edges[1:]) for edges in (even, uneven))
    yield from ((even[:-1], even[:-1] + width) for width in (0, 0.5, -1, 2.5))
    yield even[-2::-1].copy(), even[:0:-1].copy()
    yield np.roll(even[:-1], 3), np.roll(even[1:], 3)
    yield np.append(-np.inf, even[1:-1]), np.append(even[1:-1], np.inf)
    yield np.where(even == 3, np.nan, even)[:-1], even[1:]


@pytest.mark.parametrize("seed", range(32 if EVERYTHING else 1))
def test_each_group_gets_numpys_elements(seed):
    rng = np.random.default_rng(seed)
    comparisons = [[operator.ge, operator.gt][k] for k in rng.integers(2, size=2)]
    function = binned(SUMMARIES[(seed + 1) % 4], *comparisons)
    x, key = rng.normal(size=(14, 11)), rng.integers(-8, 170, (14, 11)) / 4
    key[0, :3] = np.nan, np.inf, -np.inf
    x, key = (x.ravel(), key.ravel()) if seed % 3 else (x.T, key[::-1].T)
    with forced(seed), pytest.MonkeyPatch.context() as patch:
        tune(patch, **LOW)
        compiled = nl.jit(function, fallback="error")
        for pair in limits(rng):
            np.testing.assert_allclose(compiled(x, key, *pair), function(x, key, *pair), atol=1e-12)


def centres(points, labels, count):
    total = np.zeros(points.shape[1])
    for k in range(count):
        total = total / 2 + points[labels == k].sum(axis=0)
    return total


@pytest.mark.skipif(not EVERYTHING, reason="needs NUMLIFT_TEST_ALL=1")
def test_labels_are_bucketed_for_any_count_and_length(monkeypatch):
    tune(monkeypatch, **LOW)
    rng, compiled = np.random.default_rng(0), nl.jit(centres, fallback="error")
    for length, count in [(90, 30), (90, 1), (90, 0), (90, 200), (50, 12)]:
        arguments = rng.normal(size=(length, 3)), rng.integers(-2, 33, length), count
        np.testing.assert_allclose(compiled(*arguments), centres(*arguments), atol=1e-13)


def test_only_a_loop_that_then_needs_no_mask_is_bucketed():
    def sorts(summary):
        arguments = *np.ones((2, 50_000)), *np.ones((2, 200))
        function = binned(summary, operator.ge, operator.gt)
        return "add 1 over" in nl.explain(function, *arguments).plan()

    assert sorts(SUMMARIES[0]) and sorts(SUMMARIES[1])
    assert not sorts(lambda x, mask: np.sum(x * mask) / mask.sum())


def centred(x, labels):
    out = np.zeros(len(x))
    for k in range(60):
        out[labels == k] = x[labels == k] - x[labels == k].mean()
    return out


def squared_sums(x, labels):
    total = 0.0
    for k in range(60):
        total += x[labels == k].sum() ** 2
    return total


@pytest.mark.parametrize("function", [nl.grad(squared_sums), centred][: 1 + EVERYTHING])
def test_gradients_and_assignments_visit_only_their_group(function, monkeypatch):
    tune(monkeypatch, **LOW)
    rng = np.random.default_rng(0)
    x, labels = rng.normal(size=900), rng.integers(-1, 62, 900)
    sums = np.append(np.bincount(labels + 1, x)[1:61], np.zeros(3))
    expected = centred(x, labels) if function is centred else 2 * sums[labels]
    np.testing.assert_allclose(nl.jit(function)(x, labels), expected, atol=1e-13)
    assert "scatter" in nl.explain(function, x, labels).plan()


def add_rows(table, rows, terms):
    np.add.at(table, rows, terms)


def add_to_a_view(table, rows, terms):
    np.add.at(table[::-1, 1], rows, terms[:, 0])


def add_repeatedly(table, rows, terms):
    sums = table.copy()
    for _ in range(40):
        np.add.at(sums, rows, terms * np.cos(sums[0]))
    table[...] = sums


@pytest.mark.parametrize("length", [6, 40] if EVERYTHING else [40])
@pytest.mark.parametrize(
    "function", [add_to_a_view, add_rows, add_repeatedly][: 1 + 2 * EVERYTHING]
)
def test_a_dense_scatter_in_place_gets_private_sums(function, length):
    rng = np.random.default_rng(0)
    rows, terms = rng.integers(-2, 3, 60_000), rng.normal(size=(60_000, 3)) / 1e4
    ours, theirs = np.full((2, length, 3), -0.0)
    compiled = nl.jit(function, fallback="error")
    compiled(ours, rows, terms)
    function(theirs, rows, terms)
    np.testing.assert_allclose(ours, theirs, rtol=1e-9)
    np.testing.assert_array_equal(np.signbit(ours), np.signbit(theirs))
    plan = nl.explain(function, ours, rows, terms).plan()
    assert "in 60000, chunks" in plan and re.search(r"= add v\d+ over", plan)
    rows[-1], before = length, ours.copy()
    with pytest.raises(IndexError):
        compiled(ours, rows, terms)
    np.testing.assert_array_equal(ours, before)
