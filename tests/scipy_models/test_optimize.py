"""``scipy.optimize``: SciPy's results and failures, and the implicit derivatives."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.optimize import elementwise

import numlift as nl

thorough = pytest.mark.skipif("NUMLIFT_TEST_ALL" not in os.environ, reason="a further case")


def further(*values):
    return pytest.param(*values, marks=thorough)


def compiled(f):
    return nl.jit(f, fallback="error")


def slopes(f, x, step=1e-5):
    """The Jacobian by central differences."""
    columns = [(f(x + step * unit) - f(x - step * unit)) / (2 * step) for unit in np.eye(len(x))]
    return np.moveaxis(np.array(columns), 0, -1)


def with_jacobian(f):
    return nl.jacrev(lambda x: (lambda y: (y, y))(f(x)), has_aux=True)


def assert_like_scipy(f, x, step=1e-5, tolerance=1e-6):
    x = np.array(x, float)
    (jacobian, value), expected = compiled(with_jacobian(f))(x), slopes(f, x, step)
    assert_allclose(value, f(x), rtol=tolerance, atol=1e-9, strict=True)
    assert_allclose(jacobian, expected, atol=tolerance * abs(expected).max())


def cubic(x, c):
    return x**3 + x - c


def cubic_slope(x, c):
    return 3 * x**2 + 1


def cubic_derivatives(c):
    """The first three derivatives of the root."""
    x = optimize.brentq(cubic, -9, 9, args=(c,))
    first = 1 / cubic_slope(x, c)
    return first, -6 * x * first**3, -6 * first**4 + 108 * x**2 * first**5


@pytest.mark.parametrize(
    "options",
    [
        {"method": "brentq", "bracket": (-1, 4)},
        {"method": "brenth", "bracket": (4, -1)},
        {"method": "bisect", "bracket": (-1, 4), "xtol": 1e-9},
        {"method": "ridder", "bracket": (-1, 4)},
        {"method": "toms748", "bracket": (-1, 4)},
        {"x0": 3, "x1": 2.5},
        {"x0": 3, "fprime": cubic_slope, "fprime2": lambda x, c: 6 * x},
        further({"x0": 3, "fprime": cubic_slope}),
        further({"x0": 3.0}),
        further({"x0": 3.0, "x1": 2.0, "maxiter": 3}),
        further({"method": "brentq", "bracket": (-1, 4), "maxiter": 4}),
        further({"method": "bisect", "bracket": (-1, 4), "maxiter": 4}),
        further({"method": "ridder", "bracket": (-1, 4), "maxiter": 2}),
    ],
)
def test_root_scalar_makes_scipys_iterations(options):
    def solve(c):
        return optimize.root_scalar(lambda x, c: x * x * x + x - c, (c,), **options)

    fast = compiled(solve)
    for c in np.linspace(-1.9, 50, 20):
        result, expected = fast(c), solve(c)
        assert type(result) is optimize.RootResults
        assert result.pop("root") == pytest.approx(expected.pop("root"), rel=1e-13)
        assert result == expected


@pytest.mark.parametrize(
    "solve",
    [
        lambda c: optimize.brentq(cubic, 0, 3, args=(c,)),
        lambda c: optimize.fsolve(cubic, 1, args=c)[0],
        further(lambda c: optimize.newton(cubic, 1, args=(c,))),
        further(lambda c: optimize.minimize(lambda x: x**4 / 4 + x**2 / 2 - c * x, 0).x[0]),
        further(lambda c: elementwise.find_root(cubic, (0, 3), args=(c,)).x),
    ],
)
def test_a_root_has_derivatives_of_any_order_under_vmap(solve):
    def orders(c):
        second = nl.jacfwd(nl.grad(solve))
        return nl.grad(solve)(c), second(c), nl.grad(second)(c)

    points = np.array([0.5, 2.0, 7.0])
    expected = np.transpose([cubic_derivatives(c) for c in points])
    assert_allclose(compiled(nl.vmap(orders))(points), expected, rtol=1e-7)
    assert nl.grad(solve)(2.0) == pytest.approx(0.25)
