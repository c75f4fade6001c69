"""The distributions of scipy.stats, against SciPy itself."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import numlift as nl

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "error::UserWarning")

# The first shapes are ordinary. The others are at the edges, or invalid.
_ONE = [(2.5,), (1,), (0.4,), (0,), (-1,), (np.nan,)]
_TWO = [(2.5, 4), (1, 1), (0.5, 0.3), (2, 2), (0, 1), (1, -1)]
_NONE = "norm halfnorm cauchy halfcauchy logistic laplace gumbel_l gumbel_r uniform expon rayleigh"
CONTINUOUS = {
    **{name: [()] for name in _NONE.split()},
    **dict.fromkeys(["lognorm", "weibull_min", "pareto", "lomax", "gamma", "invgamma"], _ONE),
    "chi2": [*_ONE, (2,)],
    "t": [*_ONE, (np.inf,)],
    "beta": _TWO,
    "f": _TWO,
    "truncnorm": [(-1, 2), (0.1, np.inf), (-np.inf, 0.5), (-40, -9), (9, 40), (1, 1), (2, 1)],
}
DISCRETE = {
    "poisson": [(2.5,), (0,), (-1,)],
    "bernoulli": [(0.3,), (0,), (1,), (1.5,)],
    "geom": [(0.3,), (1,), (0,)],
    "binom": [(9, 0.3), (3, 0), (3, 1), (0, 0.5), (2.5, 0.5), (3, -1)],
    "nbinom": [(2.5, 0.3), (3, 1), (3, 0), (0, 0.5)],
}
POINTS = np.array([-30, -12, -1, -1e-3, 0, 1e-9, 0.3, 0.5, 1, 2, 3, 3.5, 9, 12, 30])
ENDS = np.array([-np.inf, np.inf, np.nan])
TAILS = ["cdf", "logcdf", "sf", "logsf"]


def all_methods(name):
    return [*(["logpdf", "pdf"] if name in CONTINUOUS else ["logpmf", "pmf"]), *TAILS]


def columns(name):
    return np.array({**CONTINUOUS, **DISCRETE}[name], float).T[..., None]


@pytest.mark.parametrize("name", [*CONTINUOUS, *DISCRETE])
def test_values_everywhere(name):
    distribution, shapes = getattr(stats, name), columns(name)
    points = np.concatenate([POINTS, ENDS])

    def f(x, shapes):
        return [getattr(distribution, method)(x, *shapes) for method in all_methods(name)]

    compiled = nl.jit(f, engine="native" if name in ("norm", "gamma", "poisson") else "numpy")
    results = zip(all_methods(name), compiled(points, shapes), f(points, shapes), strict=True)
    for method, got, want in results:
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        # Where SciPy takes the logarithm of a rounded probability, it has only absolute accuracy.
        slack = 3e-16 if method.startswith("log") or method in TAILS else 0
        assert_allclose(got, want, rtol=1e-11, atol=slack, err_msg=method)


def test_truncated_quantiles_invert_each_tail():
    """SciPy's own lose digits on the right."""
    q, (a, b) = np.array([1e-3, 0.2, 0.5, 0.9]), columns("truncnorm")[:, :5]
    ppf, isf = nl.jit(lambda q: (stats.truncnorm.ppf(q, a, b), stats.truncnorm.isf(q, a, b)))(q)
    assert_allclose(stats.truncnorm.cdf(ppf, a, b) / q, 1, rtol=1e-9)
    assert_allclose(stats.truncnorm.sf(isf, a, b) / q, 1, rtol=1e-9)


@pytest.mark.parametrize("name", sorted(CONTINUOUS.keys() - {"truncnorm"}))
def test_quantiles(name):
    distribution, q = getattr(stats, name), np.array([-1, 0, 1e-9, 0.2, 0.5, 0.9, 1, 2, np.nan])

    def f(q, shapes, scale):
        inverse = distribution.ppf(q, *shapes, 1.5, scale)
        return [inverse] if name == "f" else [inverse, distribution.isf(q, *shapes, scale=scale)]

    arguments = q, columns(name), np.array([2.0, -1.0])[:, None, None]
    assert_allclose(nl.jit(f, engine="numpy")(*arguments), f(*arguments), rtol=1e-11, atol=1e-15)


def differences(f, x, step=1e-6):
    return np.array([(f(x + step * e) - f(x - step * e)) / (2 * step) for e in np.eye(len(x))])


@pytest.mark.parametrize("name", [*CONTINUOUS, *DISCRETE])
def test_gradient_by_every_parameter(name):
    distribution, shapes = getattr(stats, name), columns(name)[:, 0, 0]
    x = np.array([1.6, 1.75] if name == "pareto" else [0.4, 0.9] if name in CONTINUOUS else [1])
    fixed = shapes[: name == "binom"]
    theta = np.concatenate([shapes[len(fixed) :], [0.1, 1.2] if name in CONTINUOUS else []])

    def f(theta):
        frozen = distribution(*fixed, *theta)
        log_density = frozen.logpdf(x) if name in CONTINUOUS else frozen.logpmf(x)
        return np.sum(log_density + 2 * frozen.logsf(x - (name == "bernoulli")) + frozen.cdf(x))

    assert_allclose(nl.grad(f)(theta), differences(f, theta), rtol=1e-6, atol=1e-8)


def test_points_outside_the_support_do_not_spoil_a_gradient():
    x = np.array([-1.0, 0.0, 2.0])

    def f(theta):
        return np.sum(stats.lognorm.pdf(x, theta[0]) + stats.gamma.cdf(x, a=theta[1]))

    theta = np.array([0.7, 2.5])
    assert_allclose(nl.jit(nl.grad(f))(theta), differences(f, theta), rtol=1e-7)


def test_a_censored_likelihood_far_in_the_tail():
    hazard = nl.jit(nl.grad(lambda mean: stats.norm.logsf(1e3, loc=mean)))
    assert_allclose(hazard(0.0), 1e3 + 1e-3 - 2e-9, rtol=1e-14)
    truncated = nl.grad(lambda mean: stats.truncnorm.logpdf(51.0, 50 - mean, np.inf, mean))
    assert_allclose(truncated(0.0), 1 - 1 / 50 + 2 / 50**3, rtol=1e-7)


def test_a_distribution_that_was_frozen_earlier_is_guarded():
    prior = stats.gamma(2.0, scale=3.0)
    f = nl.jit(lambda x: prior.logpdf(x))
    assert_allclose(f(1.5), prior.logpdf(1.5))
    prior = stats.t(df=4)
    assert_allclose(f(1.5), prior.logpdf(1.5))


def test_keywords_dtypes_and_vmap():
    def f(k, single, rate):
        return stats.poisson.logpmf(k=k, mu=rate, loc=1), stats.norm.pdf(single, scale=single)

    arguments = np.arange(4), np.float32([1, 2, 3, -4]), np.linspace(1, 2, 4)
    for got, want in zip(nl.jit(nl.vmap(f))(*arguments), f(*arguments), strict=True):
        assert_allclose(got, want, rtol=1e-13, strict=True)


_rng = np.random.default_rng(0)
_ROOT = _rng.normal(size=(3, 3))
COVARIANCE, MEAN = _ROOT @ _ROOT.T + np.eye(3), _rng.normal(size=3)


@pytest.mark.parametrize("shape", [(3,), (1, 3), (5, 3), (2, 4, 3), ()])
@pytest.mark.parametrize("cov", [COVARIANCE, np.array([1.0, 2, 3]), 2.0], ids=np.ndim)
def test_multivariate_normal(shape, cov):
    def f(x, mean, cov):
        normal = stats.multivariate_normal
        single = normal.logpdf(np.ravel(x), mean[:1], 2.0)
        return normal.logpdf(x, mean, cov), normal(mean=mean, cov=cov).pdf(x), single

    arguments = np.random.default_rng(1).normal(size=shape), MEAN, cov
    for got, want in zip(nl.jit(f, engine="numpy")(*arguments), f(*arguments), strict=True):
        assert_allclose(got, want, rtol=1e-12, strict=True)


def test_multivariate_normal_at_repeated_eigenvalues():
    x, earlier = np.arange(12.0).reshape(4, 3) / 9, stats.multivariate_normal(MEAN, COVARIANCE)

    def f(theta):
        cov = theta[0] * np.eye(3) + theta[1] * COVARIANCE
        return np.sum(stats.multivariate_normal(theta, cov).logpdf(x)) + earlier.logpdf(theta)

    theta = np.array([1.0, 0.0, 0.5])
    assert_allclose(nl.jit(nl.grad(f))(theta), differences(f, theta), rtol=1e-7)


@pytest.mark.parametrize("cov", [np.ones((2, 2)), np.diag([1, 1e-12]), -np.eye(2), np.eye(3)])
def test_a_bad_covariance_raises_as_in_scipy(cov):
    def f(cov):
        return stats.multivariate_normal.logpdf(np.ones(2), np.zeros(2), cov)

    for function in (f, nl.jit(f)):
        with pytest.raises(ValueError, match=r"positive|mismatch"):
            function(cov)


@pytest.mark.parametrize("x", [[0.2, 0.3, 0.5], [0.2, 0.8], [[0.2, 0.1], [0.3, 0.0], [0.5, 0.9]]])
def test_dirichlet(x):
    def f(alpha):
        return np.sum(stats.dirichlet.pdf(np.array(x), alpha) + stats.dirichlet(alpha).pdf(x))

    alpha = np.array([0.7, 2.0, 3.5])
    value, gradient = nl.jit(nl.value_and_grad(f))(alpha)
    assert_allclose(value, f(alpha), rtol=1e-13)
    assert_allclose(gradient, differences(f, alpha), rtol=1e-7)


@pytest.mark.parametrize(
    ("x", "alpha"),
    [([0.5, 0.6], [1, 1]), ([-0.5, 1.5], [1, 1]), ([0.5, 0.5], [0, 1]), ([0.0, 1], [0.5, 1])],
)
def test_dirichlet_rejects_what_scipy_does(x, alpha):
    for function in (stats.dirichlet.logpdf, nl.jit(stats.dirichlet.logpdf, engine="numpy")):
        with pytest.raises(ValueError, match="must"):
            function(np.array(x), np.array(alpha))


def test_a_nearly_singular_covariance_is_refused_as_in_scipy():
    def density(cov):
        return stats.multivariate_normal.logpdf(np.ones(12), cov=cov)

    compiled = nl.jit(nl.value_and_grad(density))
    for coupling in (0.5, 1.0, 1.5, 2.0):  # Each pivot is 1, however small an eigenvalue is.
        root = np.eye(12) - coupling * np.tri(12, k=-1)
        cov = root @ root.T
        if coupling > 1.2:
            for function in (density, compiled):
                with pytest.raises(np.linalg.LinAlgError):
                    function(cov)
        else:
            np.testing.assert_allclose(compiled(cov)[0], density(cov), 1e-6)
