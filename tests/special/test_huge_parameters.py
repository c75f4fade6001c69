"""Distributions keep SciPy's accuracy for huge counts and shapes, and so do their derivatives."""

import numpy as np
import pytest
from scipy import stats

import numlift as nl

mpmath = pytest.importorskip("mpmath")

SIZES = [3.0, 40.0, 1e3, 1e6, 1e9, 1e12, 1e15]
SPREAD = np.array([-3.0, -0.5, 0.0, 1.0, 4.0])


def tolerance(size):
    """Rounding a chance moves the mean by this much, in standard deviations."""
    return 1e-12 + 2e-15 * size**0.5


def binomial_calls():
    for n in SIZES:
        for p in (0.3, 2 / n, 1 - 2 / n):
            yield np.clip(np.rint(n * p + SPREAD * np.sqrt(n * p * (1 - p))), 0, n), n, p


def negative_binomial_calls():
    for n in SIZES:
        for p in (0.3, n / (n + 3), 1e-3):
            mean = n * (1 - p) / p
            if mean < 4e15:
                yield np.maximum(np.rint(mean + SPREAD * np.sqrt(mean / p)), 0), n, p


def beta_calls():
    for a in SIZES:
        for b in (2.5, 2 * a):
            mean = a / (a + b)
            spread = np.sqrt(mean * (1 - mean) / (a + b))
            yield np.clip(mean + SPREAD * spread, 1e-3, 1 - 2**-52), a, b


def exact_binomial(k, n, p):
    return mpmath.binomial(n, k) * p**k * (1 - p) ** (n - k)


def exact_negative_binomial(k, n, p):
    return mpmath.binomial(n + k - 1, k) * p**n * (1 - p) ** k


def exact_beta(x, a, b):
    return x ** (a - 1) * (1 - x) ** (b - 1) / mpmath.beta(a, b)


def exactly(function, points, *shapes, slope=False):
    """The function at each point, or its derivative by the last shape."""
    with mpmath.workdps(60):
        *first, last = map(mpmath.mpf, shapes)
        step = last * mpmath.mpf(10) ** -35

        def at(x):
            value = function(x, *first, last)
            return (function(x, *first, last + step) - value) / step if slope else value

        return np.array([float(at(mpmath.mpf(x))) for x in points])


DENSITIES = {
    "binom": (lambda *xs: stats.binom.pmf(*xs), exact_binomial, binomial_calls),
    "nbinom": (lambda *xs: stats.nbinom.pmf(*xs), exact_negative_binomial, negative_binomial_calls),
    "beta": (lambda *xs: stats.beta.pdf(*xs), exact_beta, beta_calls),
    "Binomial": (lambda k, n, p: nl.stats.Binomial(n, p).prob(k), exact_binomial, binomial_calls),
    "NegativeBinomial": (
        lambda k, n, p: nl.stats.NegativeBinomial(n, p).prob(k),
        lambda k, n, p: exact_negative_binomial(k, n, 1 - p),
        lambda: ((k, n, 1 - p) for k, n, p in negative_binomial_calls()),
    ),
    "Beta": (lambda x, a, b: nl.stats.Beta(a, b).prob(x), exact_beta, beta_calls),
}


@pytest.mark.parametrize("name", DENSITIES)
def test_densities_and_their_derivatives(name):
    function, exact, calls = DENSITIES[name]
    compiled = nl.jit(lambda x, a, b: nl.jvp(lambda b: function(x, a, b), (b,), (1.0,)))
    for x, a, b in calls():
        value, slope = compiled(x, a, b)
        np.testing.assert_allclose(value, exactly(exact, x, a, b), 4 * tolerance(a))
        expected = exactly(exact, x, a, b, slope=True)
        np.testing.assert_allclose(slope, expected, 0, 1e-6 * abs(expected).max())


@pytest.mark.parametrize("n", [1e6, 1e12])
def test_slopes_of_tails_are_the_densities(n):
    k = np.rint(0.3 * n + n**0.5)
    by_p = nl.grad(lambda p: stats.binom.cdf(k, n, p))(0.3)
    np.testing.assert_allclose(by_p, -n * exactly(exact_binomial, [k], n - 1, 0.3)[0], 1e-8)
    by_mean = nl.grad(lambda mean: stats.poisson.cdf(k, mean))(0.3 * n)
    mass = exactly(lambda k, mean: mean**k / mpmath.exp(mean) / mpmath.factorial(k), [k], 0.3 * n)
    np.testing.assert_allclose(by_mean, -mass[0], 1e-8)
