"""Each NumPy ufunc's partials, and the points at which derivatives are easy to get wrong."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import numlift as nl
from numlift.ops.primitives.rules import partials

UFUNCS = [f for f in partials.PARTIALS if f is getattr(np, f.__name__, None) and f is not np.ldexp]


def differences(f, x, step=1e-5):
    shifts = np.eye(x.size).reshape(-1, *x.shape) * step
    columns = np.stack([(f(x + shift) - f(x - shift)) / (2 * step) for shift in shifts], axis=-1)
    return columns.reshape(columns.shape[:-1] + x.shape)


def assert_derivatives(f, x):
    first = nl.jacrev(f)
    assert_allclose(first(x), differences(f, x), rtol=1e-6, atol=1e-8)
    assert_allclose(nl.jacfwd(f)(x), first(x), rtol=1e-12, atol=1e-14)
    assert_allclose(nl.hessian(f)(x), differences(first, x), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("function", UFUNCS, ids=lambda f: f.__name__)
def test_ufuncs_to_second_order(function):
    def f(x):
        return function(*x[: function.nin])

    points = np.array([[0.7, 0.3], [1.3, 2.9], [-0.4, 1.7], [-2.2, -0.6]])
    with np.errstate(all="ignore"):
        inside = [point for point in points if np.isfinite(f(point))]
    assert inside
    for point in inside:
        assert_derivatives(f, point)


@pytest.mark.parametrize(
    ("f", "x", "slope", "curvature"),
    [
        (np.expm1, -50.0, np.exp(-50), np.exp(-50)),
        (np.tanh, 25.0, 4 * np.exp(-50), -8 * np.exp(-50)),
        (np.tanh, -900.0, 0, 0),
        (special.expit, 50.0, np.exp(-50), -np.exp(-50)),
        (special.log_ndtr, -40.0, 40.02496884720726, -0.9993773316214086),
        (special.log_ndtr, 9.0, 1.0279773571668915e-18, -9.251796214502023e-18),
        (np.arcsinh, 1e200, 1e-200, 0),
        (lambda x: np.logaddexp(0.0, x), 0.0, 0.5, 0.25),
        (lambda x: np.logaddexp(0.0, x), 60.0, 1, np.exp(-60)),
        (lambda x: np.logaddexp(0.0, x), -900.0, 0, 0),
        (lambda x: np.logaddexp(1e12, x), 1e12, 0.5, 0.25),
        (lambda x: np.logaddexp(-np.inf, x), 1.0, 1, 0),
        (lambda x: np.sum([5, -3, 2, 7] * x ** np.arange(4.0)), 0.0, -3, 4),
        (lambda x: x**3 + x**2 + x**1 + x**0, 0.0, 1, 2),
        (lambda y: np.power(0.0, y), 0.5, 0, 0),
        (lambda x: np.where(x > 0, np.log(x) * np.sqrt(x), 3 * x), -1.0, 3, 0),
        (lambda x: np.ldexp(x * x, 3), 1.5, 24, 16),
    ],
)
def test_tails_zeros_and_unselected_branches(f, x, slope, curvature):
    for first in (nl.grad, nl.jacfwd):
        assert_allclose(first(f)(x), slope, rtol=1e-9)
        for second in (nl.grad, nl.jacfwd):
            assert_allclose(second(first(f))(x), curvature, rtol=1e-9)


def test_a_zero_in_a_contraction_is_strong():
    selector = np.array([[1.0, 0.0], [2.0, 0.0]])
    for jacobian in (nl.jacfwd, nl.jacrev):
        result = nl.jit(jacobian(lambda x: selector @ np.sqrt(x)))(np.array([4.0, 0.0]))
        assert_array_equal(result, [[0.25, 0], [0.5, 0]])


@pytest.mark.parametrize("size", [4, 20])
@pytest.mark.parametrize("zeros", range(4))
def test_products_with_zeros_to_third_order(size, zeros):
    x = np.linspace(0.6, 1.5, size)
    x[:zeros] = 0

    def others(*positions):
        return np.prod(np.delete(x, positions)) * (len(set(positions)) == len(positions))

    derivative = np.prod
    for order, mode in enumerate([nl.jacrev, nl.jacfwd, nl.jacfwd], 1):
        derivative = mode(derivative)
        expected = np.vectorize(others)(*np.indices((size,) * order))
        assert_allclose(derivative(x), expected)


def test_ties_share_the_slope():
    x = np.array([2.0, 1.0, 2.0])
    assert_array_equal(nl.grad(np.max)(x), [0.5, 0, 0.5])
    assert_array_equal(nl.grad(lambda x: np.maximum(x, 2.0).sum())(x), [0.5, 0, 0.5])


def repeated_writes(x):
    y = np.zeros(3, x.dtype)
    y[[0, 2, 0, 0]] = x
    return y


def largest_by_group(x):
    y = np.zeros(2)
    np.maximum.at(y, [0, 1, 0, 1], x * x)
    return y


@pytest.mark.parametrize(
    "f", [repeated_writes, largest_by_group, np.cumprod, np.maximum.accumulate, np.sort, np.std]
)
def test_operations_on_whole_arrays(f):
    assert_derivatives(f, np.array([0.4, -1.1, 0.9, 0.0]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_last_of_an_unknown_number_of_writes_survives(dtype):
    def f(x):
        y = x[:2].copy()
        y[np.nonzero(x)[0] // 9] = x[x != 0]
        return y.sum()

    x = np.array([1, 2, 0, 3, 0], dtype)
    assert_array_equal(nl.grad(f)(x), np.array([0, 1, 0, 1, 0], dtype), strict=True)
