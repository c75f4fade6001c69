"""Lambert's function, multivariate distributions and density estimates, against SciPy."""

import numpy as np
import pytest
from scipy import integrate, special, stats
from scipy_models.oracle import assert_same, check, compiled, normal, sampled, slow

import numlift as nl
from numlift.errors import UnsupportedError

mvn = stats.multivariate_normal
DATA, POINTS = normal(2, 9), normal(4, 2)
FROZEN, ESTIMATE = mvn([0.1, -0.2], [[2.0, 0.6], [0.6, 1.0]]), stats.gaussian_kde(DATA)


def covariance(a):
    return a @ a.T + np.eye(len(a)) / 2


def strong(t):
    rho = np.tanh(3 + t[0]) * np.sign(t[1])
    return mvn.cdf(np.vstack([POINTS, [0, 0], [0, 1]]) * t[2], cov=[[1, rho], [rho, 1]])


def singular(a):
    return mvn.logpdf(POINTS @ a.T, cov=a @ a.T, allow_singular=True)


CASES = {
    "lambertw": (lambda x: special.lambertw(np.exp(x) - 0.3).real, (4,)),
    "lower branch": (lambda x: special.lambertw(-special.expit(x) / 3, -1).real, (4,)),
    "complex lambertw": (lambda x: special.lambertw(x[0] + 1j * x[1], k=[0, 1, -2]), (2, 3)),
    "bivariate cdf": (lambda a: mvn.cdf(POINTS, a[2], covariance(a[:2])), (3, 2)),
    "strong correlation": (strong, (3,)),
    "frozen cdf": (lambda a: (FROZEN.cdf(a), FROZEN.logcdf(a[0], lower_limit=a[0] - 1)), (3, 2)),
    "estimate": (lambda a: stats.gaussian_kde(a[0], a[1, 0] ** 2, a[2] ** 2)(DATA[0]), (3, 5)),
    "traced frozen": (lambda a: mvn(a[2], covariance(a[:2]), abseps=1e-8).logcdf(a), (3, 2)),
    "box": (lambda a: mvn.cdf([a[0], np.inf], [0, 0], a[1:] ** 2, lower_limit=[-np.inf, a[1]]), (3,)),
    "one dimension": (lambda a: mvn.cdf(a, a[0] / 2, a[1] ** 2), (3,)),
    "entropy": (lambda a: mvn(cov=covariance(a)).entropy(), (2, 2)),
    "allow_singular": (lambda a: mvn.pdf(POINTS, cov=covariance(a), allow_singular=True), (2, 2)),
    "singular": (singular, (3, 2)),
    "student": (
        lambda a: stats.multivariate_t(a[2], covariance(a[:2]), 3 + a[0, 0]).pdf(a),
        (3, 2),
    ),
    "dirichlet": (lambda a: (stats.dirichlet(a**2).mean(), stats.dirichlet(a**2).entropy()), (3,)),
    "fixed estimate": (lambda a: (ESTIMATE.pdf(a), ESTIMATE.logpdf(30 * a[:, 0])), (2, 3)),
    "silverman": (lambda a: stats.gaussian_kde(a, "silverman").logpdf(DATA), (2, 6)),
    "estimated mass": (lambda a: stats.gaussian_kde(a).integrate_box_1d(a[0], 2), (6,)),
    "estimated box": (lambda a: stats.gaussian_kde(a).integrate_box([0, -1], [1, 2]), (2, 6)),
}


@pytest.mark.parametrize("name", sampled(CASES, 6))
def test_results_and_their_derivatives(name):
    function, shape = CASES[name]
    check(function, normal(*shape))


@pytest.mark.parametrize("shift", [pytest.param(0.5, marks=slow), 1e-6])
def test_a_trivariate_probability_is_the_integral_of_a_bivariate_one(shift):
    root, x = normal(3, 2), np.array([0.3, -0.4, 0.8])
    cov = root @ root.T + shift * np.eye(3)
    slopes = cov[1:, 0] / cov[0, 0]
    rest = mvn(cov=cov[1:, 1:] - np.outer(slopes, cov[0, 1:]))

    def face(t):
        return stats.norm.pdf(t, scale=cov[0, 0] ** 0.5) * rest.cdf(x[1:] - slopes * t)

    want = integrate.quad(face, -np.inf, x[0], epsabs=1e-11, limit=200)[0]
    value, gradient = compiled(nl.value_and_grad(lambda x, cov: mvn.cdf(x, cov=cov)))(x, cov)
    np.testing.assert_allclose([value, gradient[0]], [want, face(x[0])], rtol=0, atol=1e-9)


@slow
def test_the_trivariate_derivatives_are_those_of_its_values():
    def probability(a):
        return mvn.cdf(a[3], cov=covariance(a[:3]), lower_limit=-(a[4] ** 2) - 3)

    nl.check_grads(compiled(probability), (normal(5, 3),))
    assert_same(compiled(probability)(normal(5, 3)), probability(normal(5, 3)), 1e-3)


def test_a_distribution_function_in_four_dimensions_is_not_compiled():
    with pytest.raises(UnsupportedError, match="multivariate_normal"):
        nl.grad(lambda x: mvn.cdf(x, np.zeros(4)))(np.zeros(4))
