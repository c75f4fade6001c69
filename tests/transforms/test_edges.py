"""Derivatives at zeros, at ties and in the tails."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import numlift as nl


@pytest.fixture(params=[lambda f: f, nl.jit], ids=["plain", "jit"])
def wrap(request):
    return request.param


@pytest.mark.parametrize(
    ("square", "hessian"),
    [
        (lambda x: np.linalg.norm(x) ** 2, 2 * np.eye(2)),
        (lambda x: np.sum(np.square(np.abs(x))), 2 * np.eye(2)),
        (lambda x: np.hypot(x[0], 2 * x[1]) ** 2.0, np.diag([2, 8])),
        (lambda x: np.std(x) ** 2, [[0.5, -0.5], [-0.5, 0.5]]),
        (
            lambda x: np.sum(np.linalg.norm(x[:, None] - x[:, None, None], axis=2) ** 2),
            8 * np.eye(2) - 4,
        ),
    ],
)
def test_the_square_of_a_size_is_smooth_at_zero(square, hessian, wrap):
    for x in (np.zeros(2), np.array([0.3, -1.7])):
        assert_allclose(wrap(nl.hessian(square))(x), hessian, atol=1e-14)
        assert_array_equal(wrap(nl.value_and_grad(square))(x)[0], wrap(square)(x))


@pytest.mark.parametrize("mode", [nl.jacrev, nl.jacfwd])
def test_a_dominant_share_keeps_its_slope(mode, wrap):
    x, small = np.array([50.0, 0.0, 0.0]), np.exp(-50)
    for function in (special.softmax, special.log_softmax):
        assert_allclose(wrap(mode(function))(x)[0], [2 * small, -small, -small], rtol=1e-13)


def test_tied_shares(wrap):
    x, shares = np.array([1.0, 1.0, -np.inf]), np.array([0.5, 0.5, 0])
    assert_allclose(wrap(nl.jacrev(special.softmax))(x), np.diag(shares) - np.outer(shares, shares))
    assert_allclose(wrap(nl.jacrev(special.log_softmax))(x), np.eye(3) - shares)


@pytest.mark.parametrize("x", [-700.0, -400.0, 400.0])
def test_curvature_of_softplus_far_out(x, wrap):
    for softplus in (lambda x: np.logaddexp(0, x), lambda x: np.logaddexp(x, 0)):
        assert_allclose(wrap(nl.grad(nl.grad(softplus)))(x), np.exp(-abs(x)), rtol=1e-13)


def test_curvature_of_a_tiny_hypotenuse(wrap):
    curvature = wrap(nl.hessian(lambda x: np.hypot(x, 1e-200)))(1e-200)
    assert_allclose(curvature, 1e200 / 8**0.5, rtol=1e-13)


def test_conventions_at_kinks(wrap):
    assert wrap(nl.grad(lambda x: np.clip(x, 0, 1)))(1.0) == 0.5
    assert wrap(nl.hessian(lambda r: special.huber(1.0, r)))(1.0) == 1
    assert sorted(wrap(nl.grad(lambda x: np.sort(x)[0]))(np.ones(2))) == [0, 1]


@pytest.mark.parametrize("order", [2, 12])
def test_a_element_whose_factorisation_fails_has_the_gradient_of_its_handler(order):
    def log_density(scale, y):
        try:
            factor = np.linalg.cholesky(scale * np.eye(order))
        except np.linalg.LinAlgError:
            return -1e10 - scale
        return -0.5 * np.sum(np.linalg.solve(factor, y) ** 2)

    slopes = nl.jit(nl.vmap(nl.grad(log_density), in_axes=(0, None)))
    found = slopes(np.array([2.0, -1.0]), np.ones(order))
    np.testing.assert_allclose(found, [order / 8, -1])


@pytest.mark.parametrize("engine", ["native", "numpy"])
@pytest.mark.parametrize(("shape", "axis"), [((40,), 0), ((70, 5), 1), ((70, 20), 1), ((20, 3), 0)])
def test_running_products_have_their_slopes_at_any_length(engine, shape, axis):
    x = np.random.default_rng(0).uniform(0.5, 1.5, shape)
    x.flat[7] = 0

    def total(x):
        return np.sum(np.cumprod(x, axis))

    steps = np.eye(x.size).reshape(-1, *shape)  # It is linear in each element.
    exact = np.reshape([total(x + step) - total(x) for step in steps], shape)
    np.testing.assert_allclose(nl.jit(nl.grad(total), engine=engine)(x), exact, atol=1e-10)


@pytest.mark.parametrize("engine", ["native", "numpy"])
def test_a_running_product_of_a_selection_may_be_empty(engine):
    slopes = nl.jit(nl.grad(lambda x: np.sum(np.cumprod(x[x > 0]))), engine=engine)
    np.testing.assert_array_equal(slopes(np.array([2.0, 3, 4])), [16, 10, 6])
    np.testing.assert_array_equal(slopes(np.array([2.0, -3, -4])), [1, 0, 0])
    np.testing.assert_array_equal(slopes(np.array([-2.0, -3, -4])), [0, 0, 0])
