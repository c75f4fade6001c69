"""The first and second derivatives of scipy.special, against mpmath."""

import functools

import mpmath as mp
import numpy as np
import pytest
from scipy import special
from special.references import FUNCTIONS

import numlift as nl


@functools.cache
def exact_derivatives(function, point):
    """The gradient and Hessian by the real operands, from differences in many digits."""
    free = [k for k, x in enumerate(point) if not isinstance(x, str)]

    def at(*moves):
        xs = [int(x) if isinstance(x, str) else mp.mpf(x) for x in point]
        for k, sign in moves:
            xs[k] += sign * steps[k]
        return mp.mpf(function(*xs))

    def slope(k, *moves):
        return (at((k, 1), *moves) - at((k, -1), *moves)) / (2 * steps[k])

    with mp.workdps(110):
        steps = {k: mp.mpf(abs(point[k]) or 1) * 1e-15 for k in free}
        gradient = [float(slope(k)) for k in free]
        hessian = np.zeros((len(free),) * 2)
        for i, j in zip(*np.triu_indices(len(free)), strict=True):
            a, b = free[i], free[j]
            hessian[i, j] = hessian[j, i] = (slope(a, (b, 1)) - slope(a, (b, -1))) / (2 * steps[b])
    return gradient, hessian


def derivatives(function, points, wrap=lambda f: f):
    """Those at each point. The Hessian is forward over reverse, with both triangles computed."""
    fixed = np.array([[int(x) for x in point if isinstance(x, str)] for point in points], int)
    free = np.array([[x for x in point if not isinstance(x, str)] for point in points], float)

    def f(reals, integers):
        return function(*integers, *reals)

    def both(*operands):
        return nl.grad(f)(*operands), nl.jacfwd(nl.grad(f))(*operands)

    return wrap(nl.vmap(both))(free, fixed)


def assert_exact(name, wrap=lambda f: f):
    reference, points = FUNCTIONS[name]
    points = [point if isinstance(point, tuple) else (point,) for point in points]
    found = derivatives(getattr(special, name), points, wrap)
    for point, *results in zip(points, *found, strict=True):
        wanted = exact_derivatives(reference, point)
        for got, want, tolerance in zip(results, wanted, (2e-11, 2e-9), strict=True):
            # Where a derivative vanishes, its neighbours set the scale.
            floor = np.where(np.abs(want) < 1e-25, 1e-13, 0) * (0 in point or 1 in point)
            floor = floor + 1e-16 * (-1e-9 in point) + 1e-55
            assert (abs(got - want) <= tolerance * np.abs(want) + floor).all(), (point, got, want)


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if hasattr(special, name)])
def test_two_orders(name):
    assert_exact(name)


@pytest.mark.parametrize("name", ["log_ndtr", "gammaln", "digamma", "gammainc", "betainc", "i0e"])
def test_two_orders_compiled(name):
    assert_exact(name, nl.jit)


INVERSES = {
    "gammaincinv": ("gammainc", (2.5, 0.4)),
    "gammainccinv": ("gammaincc", (2.5, 40)),
    "chdtri": ("chdtrc", (3, 4)),
    "gdtrix": ("gdtr", (2, 3.5, 0.4)),
    "pdtri": ("pdtr", ("3", 2.2)),
    "betaincinv": ("betainc", (2.5, 4, 0.3)),
    "betainccinv": ("betaincc", (2.5, 4, 0.9)),
    "fdtri": ("fdtr", (3, 7, 0.8)),
    "stdtrit": ("stdtr", (4.5, -2)),
    "bdtri": ("bdtr", ("2", "9", 0.3)),
    "nbdtri": ("nbdtr", ("2", "9", 0.7)),
}


@pytest.mark.parametrize("name", INVERSES)
def test_an_inverse_undoes_both_derivatives(name):
    forward, point = INVERSES[name]

    def round_trip(*xs):
        return getattr(special, name)(*xs[:-1], getattr(special, forward)(*xs))

    (gradient,), (hessian,) = derivatives(round_trip, [point])
    np.testing.assert_allclose(gradient, np.eye(len(gradient))[-1], atol=1e-9)
    np.testing.assert_allclose(hessian, 0, atol=1e-8)


def test_owens_t_is_its_integral():
    def integral(h, a):
        return mp.quad(lambda x: mp.exp(-h * h * (1 + x * x) / 2) / (1 + x * x), [0, a]) / 2 / mp.pi

    with mp.workdps(20):
        want = [float(mp.diff(integral, (1.3, 0.7), order)) for order in ((1, 0), (0, 1))]
    np.testing.assert_allclose(nl.grad(special.owens_t, (0, 1))(1.3, 0.7), want, rtol=1e-12)


@pytest.mark.parametrize(
    ("name", "point"),
    [
        *(("gammainc", (2.5, x)) for x in (0.0, np.inf)),
        *(("betainc", (2.5, 3.0, x)) for x in (0.0, 1.0)),
        *(("stdtr", (2.5, x)) for x in (-np.inf, np.inf)),
        *(("fdtr", (3.0, 4.0, x)) for x in (0.0, np.inf)),
        ("jv", (2.5, 0.0)),
        ("log_ndtr", (np.inf,)),
        ("ndtr", (-np.inf,)),
    ],
)
def test_the_ends_of_a_range_are_flat(name, point):
    assert not np.any(nl.grad(lambda xs: getattr(special, name)(*xs))(np.array(point)))


@pytest.mark.parametrize("name", ["gammainc", "kv", "betaln", "boxcox", "stdtr", "zeta", "ive"])
def test_float32_stays_float32(name):
    gradient = nl.grad(lambda xs: getattr(special, name)(*xs))
    single = gradient(np.float32([2.5, 1.5]))
    assert single.dtype == np.float32
    np.testing.assert_allclose(single, gradient(np.array([2.5, 1.5])), rtol=1e-5)
