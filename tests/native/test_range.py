"""Products and sums stay within the range of their dtype wherever NumPy's do."""

import math

import numpy as np
import pytest

import numlift as nl
from numlift.engines.native import pipeline

FACTORS = np.tile([1e200, 1e-200], 600)


def multiplied_at(x):
    y = np.ones(2)
    np.multiply.at(y, np.zeros(x.size, int), x)
    return y


PRODUCTS = {
    "prod": np.prod,
    "single": lambda x: np.prod((x**0.1).astype(np.float32)),
    "threads": lambda x: np.prod(np.tile(x, 300)),
    "rows": lambda x: x.reshape(-1, 40).prod(axis=1),
    "columns": lambda x: (x[:, None] * np.ones(20)).prod(axis=0),
    "both axes": lambda x: x.reshape(-1, 2).prod(),
    "odd rows": lambda x: x.reshape(3, -1, 20).prod(axis=(0, 2)),
    "initial": lambda x: np.prod(x[:4:2], initial=1e-300),
    "cumprod": np.cumprod,
    "nanprod": np.nanprod,
    "mask": lambda x: x[x > 0].prod(),
    "complex": lambda x: (x + 0j).reshape(-1, 3).prod(),
    "at": multiplied_at,
    "math": lambda x: math.prod(x[:40]),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_products(name):
    function = PRODUCTS[name]
    np.testing.assert_allclose(nl.jit(function)(FACTORS), function(FACTORS), 1e-4)


def test_products_under_transforms():
    rows = FACTORS.reshape(-1, 40)
    np.testing.assert_allclose(nl.jit(nl.vmap(np.prod))(rows), 1)
    np.testing.assert_allclose(nl.jit(nl.value_and_grad(np.prod))(FACTORS)[1], 1 / FACTORS)


def by_rows(x):
    total = 0.0
    for row in x.reshape(-1, 64):
        total += row.sum()
    return total


def with_a_callback(x):
    nl.callback(lambda: None)
    return x.sum()


SUMS = {
    "sum": np.sum,
    "single": lambda x: (x * 2.0**-896).astype(np.float32).sum(),
    "threads": lambda x: np.tile(x, 512).sum(),
    "mean": np.mean,
    "rows": lambda x: x.reshape(-1, 64).sum(axis=1),
    "columns": lambda x: (x[::8, None] * np.ones(20)).sum(axis=0),
    "columns in threads": lambda x: np.tile(x[::8, None], (500, 20)).sum(axis=0),
    "complex": lambda x: sum(x[::8] + 0j),
    "builtin": lambda x: sum(x[::8]),
    "cumsum": lambda x: np.cumsum(x[::8]),
    "hidden": lambda x: np.where(np.isfinite(x.sum()), 1.0, 2.0),
    "loop": by_rows,
    "callback": with_a_callback,
}
# NumPy's eight accumulators cancel these, and other numbers of lanes do not.
TERMS = np.tile(np.repeat([2.0**1023, -(2.0**1023)], 8), 64)


@pytest.mark.parametrize("name", SUMS)
def test_sums(name):
    compiled = nl.jit(function := SUMS[name])
    for x in (np.full(TERMS.shape, 0.5), TERMS, TERMS):
        assert np.isfinite(function(x)).all()
        np.testing.assert_array_equal(compiled(x), function(x))


def test_sums_under_vmap_and_products_with_vectors():
    rows = TERMS.reshape(-1, 64)
    np.testing.assert_array_equal(nl.jit(nl.vmap(np.sum))(rows), 0)
    assert nl.jit(np.dot)(TERMS, np.ones(TERMS.size)) == 0
    assert nl.jit(nl.value_and_grad(np.sum))(TERMS)[0] == 0


def test_terms_that_are_not_finite_cost_no_second_kernel(monkeypatch):
    monkeypatch.setattr(pipeline, "with_rescaled_sums", None)
    compiled, x = nl.jit(lambda x: np.log(x).sum(axis=1)), np.ones((3000, 100))
    x[5, 5], x[-1, 7] = 0, np.nan
    assert 1e308 * float(len(x)) == np.inf  # It leaves the processor's flag set.
    np.testing.assert_array_equal(compiled(x)[[0, 5, -1]], [0, -np.inf, np.nan])
