"""Products and sums stay within the range of their dtype wherever NumPy's do."""

import math

import numpy as np
import pytest

import numlift as nl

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
