"""The derivatives of ``cumprod`` along a long axis, which are scans with no division."""

import functools
import os

import numpy as np
import pytest
from native.forcing import forced

import numlift as nl

EVERYTHING = bool(os.environ.get("NUMLIFT_TEST_ALL"))


def weighted(x, weights, axis=0):
    return np.sum(weights * np.cumprod(x, axis))


def slope(function, x, place):
    """Exact, for a function that is linear in each element."""
    one, zero = x.copy(), x.copy()
    one[place], zero[place] = 1, 0
    return function(one) - function(zero)


def gradient(function, x):
    return np.reshape([slope(function, x, place) for place in np.ndindex(x.shape)], x.shape)


def with_zeros(rng, shape):
    x = rng.uniform(0.7, 1.3, shape) * rng.choice([-1, 1], shape)
    return np.where(rng.random(shape) < 0.05, 0, x)


@pytest.mark.parametrize("seed", range(60 if EVERYTHING else 2))
def test_the_gradient_is_true_at_zeros(seed):
    rng = np.random.default_rng(seed)
    shape = [(37,), (19, 11), (3, 21), (2, 18, 9)][seed % 4]
    axis, dtype = int(np.argmax(shape)), np.float32 if seed % 5 == 4 else np.float64
    x, weights = with_zeros(rng, shape).astype(dtype), rng.normal(size=shape).astype(dtype)
    function = nl.grad(lambda x, weights: weighted(x, weights, axis))
    expected = gradient(lambda x: weighted(x, weights, axis), x.astype(float))
    with forced(seed):
        found = nl.jit(function)(x, weights)
    for each in (found, function(x, weights)):
        np.testing.assert_allclose(each, expected, atol=2000 * np.finfo(dtype).eps)


def test_second_derivatives_and_tangents():
    rng = np.random.default_rng(0)
    x, weights = with_zeros(rng, 20), rng.normal(size=20)
    x[[4, 11]] = 0

    def first(x):
        return gradient(lambda x: weighted(x, weights), x)

    expected = [slope(first, x, place) for place in range(20)]
    np.testing.assert_allclose(nl.jit(nl.hessian(weighted))(x, weights), expected, atol=1e-13)
    np.testing.assert_allclose(nl.jit(nl.jacfwd(weighted))(x, weights), first(x), atol=1e-13)


def test_an_unused_infinity_and_an_underflow_spoil_nothing():
    compiled, x = nl.jit(nl.grad(lambda x: np.cumprod(x)[20])), np.ones(30)
    x[25] = np.inf
    np.testing.assert_array_equal(compiled(x), np.arange(30) <= 20)
    x[:2] = 1e-200
    np.testing.assert_array_equal(compiled(x), np.where(np.arange(30) < 2, 1e-200, 0))


def test_one_kernel_serves_any_length():
    compiled = nl.jit(nl.grad(weighted))  # It takes the length as dynamic once that has varied.
    for length in (40, 33, 25, 18, 2, 0):
        x, weights = np.random.default_rng(length).normal(size=(2, length))
        expected = gradient(functools.partial(weighted, weights=weights), x)
        np.testing.assert_allclose(compiled(x, weights), expected, atol=1e-13)
    plan = nl.explain(nl.grad(weighted), *np.ones((2, 100, 100))).plan()
    assert plan.count("kernel") == 1 and "scaled by" in plan


def test_a_zero_of_the_data_is_no_singular_point():
    mask = np.arange(30) != 10
    function = nl.jit(nl.grad(lambda x: np.sum(np.sqrt(np.cumprod(x * mask)))))
    np.testing.assert_allclose(function(np.ones(30)), np.maximum(10 - np.arange(30), 0) / 2)
