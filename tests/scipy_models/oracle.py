"""Compares a function of one array with SciPy, and its derivatives with finite differences."""

import os

import numpy as np
import pytest

import numlift as nl

EVERYTHING = bool(os.environ.get("NUMLIFT_TEST_ALL"))
slow = pytest.mark.skipif(not EVERYTHING, reason="needs NUMLIFT_TEST_ALL=1")


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def sampled(cases, every):
    """The names of the cases, of which all but one in ``every`` are slow."""
    return [pytest.param(name, marks=slow if k % every else ()) for k, name in enumerate(cases)]


def compiled(function):
    return nl.jit(function, fallback="error")


def assert_same(got, want, tolerance=1e-9):
    if isinstance(want, tuple | list):
        assert isinstance(got, tuple | list)
        for one, other in zip(got, want, strict=True):
            assert_same(one, other, tolerance)
    elif want is None:
        assert got is None
    else:
        scale = np.max(np.abs(want), initial=0, where=np.isfinite(want))
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale + 1e-14, strict=True)


def weighted_sum(results):
    """A real number that depends on every element of the results."""
    if isinstance(results, tuple | list):
        return sum(weighted_sum(each) for each in results if each is not None)
    flat = np.ravel(results)
    weights = np.cos(1.0 + np.arange(flat.size))
    return np.sum(weights * flat.real + weights**2 * flat.imag)


def slope(function, x, direction, step=1e-4):
    near, far = (
        function(x + h * direction) - function(x - h * direction) for h in (step, 2 * step)
    )
    return (8 * near - far) / (12 * step)


def check(function, x, tolerance=1e-9, smooth=weighted_sum, slope_tolerance=1e-6, is_thorough=True):
    """``function`` has SciPy's results, and ``smooth`` of them has the true derivatives."""
    x = np.array(x, float)
    direction = normal(*x.shape, seed=1)

    def scalar(x):
        return smooth(function(x))

    assert_same(compiled(function)(x), function(x), tolerance)
    gradient = compiled(nl.grad(scalar))
    found, want = gradient(x), slope(scalar, x, direction)
    assert_same(np.sum(found * direction), np.float64(want), slope_tolerance)
    if not (EVERYTHING and is_thorough):
        return
    assert_same(nl.grad(scalar)(x), found, slope_tolerance)
    assert_same(compiled(nl.jacfwd(scalar))(x), found, slope_tolerance)
    curvature = np.tensordot(compiled(nl.hessian(scalar))(x), direction, x.ndim)
    assert_same(curvature, np.asarray(slope(gradient, x, direction)), 10 * slope_tolerance)
    batch = np.stack([x + 1e-3 * direction, x - 1e-3 * direction])
    each = np.stack([gradient(y) for y in batch])
    assert_same(compiled(nl.vmap(nl.grad(scalar)))(batch), each, slope_tolerance)
