"""Histograms with even bins, which find a value's bin by a quotient."""

import numpy as np
import pytest

import numlift as nl


def around_the_edges(dtype, low, high, bins):
    edges = np.linspace(dtype(low), dtype(high), bins + 1)
    return np.concatenate(
        [edges, np.nextafter(edges[1:], -np.inf), np.nextafter(edges[:-1], np.inf)]
    )


@pytest.mark.parametrize(
    ("dtype", "spans"),
    [
        (np.float64, [(0.1, 0.7), (-3, 1e9), (1e15, 1e15 + 40), (0, 1e-310), (-1e307, 1e307)]),
        (np.float32, [(0.1, 0.7), (1e6, 1e6 + 30), (-1e-30, 0)]),
    ],
)
def test_values_at_and_beside_each_edge_fall_as_in_numpy(dtype, spans):
    def counted(x, wild, low, high):
        weights = np.arange(len(wild), dtype=float)
        return np.histogram(x, 237)[0], np.histogram(wild, 237, (low, high), weights=weights)[0]

    compiled = nl.jit(counted, fallback="error")
    for low, high in spans:
        x = around_the_edges(dtype, low, high, 237)
        outside = [np.nan, np.inf, -np.inf, np.finfo(dtype).max, np.nextafter(x[237], np.inf)]
        arguments = x, np.append(x, np.array(outside, dtype)), dtype(low), dtype(high)
        np.testing.assert_array_equal(compiled(*arguments), counted(*arguments))


def test_each_chunk_counts_on_its_own_and_searches_nothing():
    x = np.random.default_rng(0).integers(-500, 9000, 300_000)
    plan = nl.explain(lambda x: np.histogram(x, 1000)[0], x).plan()
    scattering = plan[plan.rindex("chunks") :]
    assert "add 1 over" in scattering and scattering.count("greater_equal") == 2


def test_the_extreme_values_are_no_singular_point():
    def loss(weights, x):
        return np.sum(np.histogram(x, 4, weights=weights * x)[0] ** 2)

    weights, x = np.random.default_rng(1).normal(size=(2, 50))
    gradient = nl.jit(nl.grad(loss, 1))
    totals, edges = np.histogram(x, 4, weights=weights * x)
    expected = 2 * totals[np.digitize(x, edges[1:-1])] * weights
    np.testing.assert_allclose(gradient(weights, x), expected, rtol=1e-14)
    assert "while" not in str(nl.explain(gradient, weights, x).program)
