"""Lambert's function, multivariate distributions and density estimates, against SciPy."""

import numpy as np
import pytest
from scipy import integrate, special, stats
from scipy_models.oracle import assert_same, check, compiled, normal, sampled, slow

import numlift as nl
from numlift.errors import UnsupportedError

mvn, NCX2 = stats.multivariate_normal, stats.ncx2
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
    "box": (
        lambda a: mvn.cdf([a[0], np.inf], [0, 0], a[1:] ** 2, lower_limit=[-np.inf, a[1]]),
        (3,),
    ),
    "one dimension": (lambda a: mvn.cdf(a, a[0] / 2, a[1] ** 2), (3,)),
    "entropy": (lambda a: mvn(cov=covariance(a)).entropy(), (2, 2)),
    "allow_singular": (lambda a: mvn.pdf(POINTS, cov=covariance(a), allow_singular=True), (2, 2)),
    "singular": (singular, (3, 2)),
    "student": (
        lambda a: stats.multivariate_t(a[2], covariance(a[:2]), 3 + a[0, 0]).pdf(a),
        (3, 2),
    ),
    "dirichlet": (lambda a: (stats.dirichlet(a**2).mean(), stats.dirichlet(a**2).entropy()), (3,)),
    "noncentral": (lambda a: [f(*a**2) for f in (NCX2.pdf, NCX2.cdf, NCX2.sf)], (3,)),
    "skew normal": (lambda a: stats.skewnorm.logcdf([-2, -0.6, 0, 2], 4 + a[0], a[1] / 9), (2,)),
    "skellam": (lambda a: stats.skellam.logpmf(np.arange(-2, 3), *a**2), (2,)),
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


class Tabulated(stats.rv_discrete):
    def _pmf(self, k, p):
        return np.array([0.2, 0.3, 0.5])[k] * p + (1 - p) / 3


X = np.array([-40.0, -1.0, 0.0, 0.4, 2.0, 30.0, np.nan, np.inf])
INHERITED = {
    "genextreme": lambda p: (stats.genextreme.logpdf(X, p), stats.genextreme(c=p, scale=2).cdf(X)),
    "own": lambda p: Tabulated(a=0, b=2).pmf(np.arange(-1, 5), p),
    "triang": lambda p: (stats.triang.pdf(X, p), stats.triang.isf(X, p, loc=1)),
    "betabinom": lambda p: stats.betabinom.logpmf(X, 5, p, 2),
    "skewnorm": lambda p: (stats.skewnorm.sf(X, 30 * p), stats.skewnorm.pdf(np.minimum(X, 50), p)),
    "moments": lambda p: (stats.gamma(p, scale=2).mean(), stats.lognorm.std(p)),
}


@pytest.mark.parametrize("name", sampled(INHERITED, 5))
def test_any_distribution_is_batched_beyond_its_support_and_its_valid_shapes(name):
    shapes = np.array([0.3, -0.5, np.nan])
    with np.errstate(all="ignore"):
        want = np.array([INHERITED[name](p) for p in shapes])
    assert_same(compiled(nl.vmap(lambda p: np.array(INHERITED[name](p))))(shapes), want)


def test_a_handler_that_only_raises_leaves_its_body_free_under_vmap():
    density = compiled(nl.vmap(lambda data: stats.gaussian_kde(data)(0.5)))
    assert_same(density(DATA), np.array([stats.gaussian_kde(row)(0.5) for row in DATA]))
    with pytest.raises(np.linalg.LinAlgError, match="lower-dimensional subspace"):
        density(DATA * [[1], [0]])


def test_placing_nothing():
    def placed(x, values):
        np.place(y := x.copy(), x > 0, values[values > 0])
        return y

    assert_same(compiled(placed)(-(X**2), -(X**2)), -(X**2))
    with pytest.raises(ValueError, match="empty"):
        compiled(placed)(X**2, -(X**2))


def test_a_distribution_function_in_four_dimensions_is_not_compiled():
    with pytest.raises(UnsupportedError, match="multivariate_normal"):
        nl.grad(lambda x: mvn.cdf(x, np.zeros(4)))(np.zeros(4))
