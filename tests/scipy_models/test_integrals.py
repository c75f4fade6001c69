"""``quad`` and its relatives: SciPy's values and warnings, and the true derivatives."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats
from scipy_models.oracle import assert_same, check, compiled, sampled, slow

import numlift as nl
from numlift.passes.integration.quadrature import kronrod_rule


def quad(*args, **options):
    return integrate.quad(*args, **options)[0]


def bell(x, rate):
    return np.exp(-rate * x * x)


def switch(x, place, rate):
    return x * x if x < place else np.sin(rate * x)


GRID = np.linspace(0, 1, 9)
INTEGRALS = {
    "reversed limits": lambda p: quad(bell, p[1], p[0] - 1, args=p[0]),
    "half line": lambda p: quad(bell, p[1], np.inf, args=(p[0],)),
    "lower half line": lambda p: quad(lambda x: np.exp(p[0] * x), -np.inf, p[1]),
    "whole line": lambda p: quad(lambda x: stats.norm.pdf(x, *p) * max(x - 1, 0), -np.inf, np.inf),
    "moving point": lambda p: quad(switch, 0, 2, args=tuple(p), points=[5, p[0], 1]),
    "vector": lambda p: integrate.quad_vec(bell, 0, p[1], args=(p[0] * np.eye(2) + 1,))[0],
    "complex": lambda p: quad(lambda x: np.exp(1j * p[0] * x), 0, p[1], complex_func=True),
    "double": lambda p: integrate.dblquad(lambda y, x: bell(y, x), 0, p[1], 0, lambda x: x * p[0])[
        0
    ],
    "fixed rule": lambda p: integrate.fixed_quad(bell, 0, p[1], args=(p[0],), n=7)[0],
    "simpson": lambda p: integrate.simpson(bell(GRID[1:], p[0]), x=GRID[1:] ** p[1]),
    "running simpson": lambda p: integrate.cumulative_simpson(bell(GRID, p[0]), x=GRID * p[1]),
    "running trapezoid": lambda p: integrate.cumulative_trapezoid(bell(GRID, p[0]), dx=p[1]),
    "romb": lambda p: integrate.romb(bell(GRID, p[0]), dx=p[1]),
}


@pytest.mark.parametrize("name", sampled(INTEGRALS, 100))
def test_integrals_are_scipys(name):
    check(
        INTEGRALS[name],
        [0.7, 1.3],
        1e-8,
        is_thorough=name in ("reversed limits", "half line", "moving point"),
    )


@pytest.mark.parametrize("size", [15, 21])
def test_a_rule_is_exact_to_its_degree(size):
    nodes, weights, _ = kronrod_rule(size)
    powers = np.arange(0, 3 * (size // 2) + 2, 2)
    assert_allclose(weights @ nodes[:, None] ** powers, 2 / (powers + 1), rtol=1e-13)


def test_singular_ends_are_extrapolated():
    def beta(p):
        return quad(lambda x: x ** (p[0] - 1) * (1 - x) ** (p[1] - 1), 0, 1)

    p = np.array([0.3, 0.5])
    value, gradient = nl.value_and_grad(beta)(p)
    assert_allclose(value, special.beta(*p), rtol=1e-8)
    assert_allclose(gradient, value * (special.digamma(p) - special.digamma(p.sum())), rtol=1e-7)


@pytest.mark.parametrize("mode", [nl.jacrev, pytest.param(nl.jacfwd, marks=slow)])
def test_a_turning_point_moves_with_its_limit(mode):
    def period(a):
        return quad(lambda x: 1 / np.sqrt(a**4 - x**4), 0, a)

    assert_allclose(mode(period)(1.3), -period(1.3) / 1.3, rtol=1e-6)


def test_the_derivative_has_its_own_error_control_where_the_integral_is_zero():
    def nothing(p):
        return quad(lambda x: p[0] * np.sin(40 * x), 0, 3) + quad(np.exp, 1, 1 + p[1])

    assert_allclose(nl.grad(nothing)(np.zeros(2)), [(1 - np.cos(120)) / 40, np.e], rtol=1e-8)


def test_a_jump_that_moves_is_refused_unless_it_is_a_point():
    def area(place, **options):
        return quad(switch, 0, 2, args=(place, 2.0), **options)

    with pytest.raises(nl.errors.UnsupportedError, match="`points`"):
        nl.grad(area)(0.7)
    assert_allclose(nl.grad(lambda x: area(x, points=[x]))(0.7), 0.49 - np.sin(1.4))


def test_a_kink_is_no_jump_under_a_tight_tolerance():
    def payoff(strike):
        return quad(lambda x: max(np.exp(x / 2) - strike, 0), -10, 10, epsabs=1e-13, epsrel=1e-13)

    for strike in (1.2, 3.7):
        assert_allclose(nl.grad(payoff)(strike), 2 * np.log(strike) - 10, rtol=1e-10)


@slow
def test_a_kink_is_found_wherever_it_is():
    places = np.append(np.linspace(0.01, 2.99, 500), 1.5001)
    slopes = nl.vmap(nl.grad(lambda k: quad(lambda x: abs(x - k) * x, 0, 3)))
    assert_allclose(compiled(slopes)(places), places**2 - 4.5, atol=1e-8)


def test_loops_of_integrals_stay_loops():
    def listed(rate):
        return np.array([quad(bell, 0, z, args=rate) for z in GRID])

    def vectorised(rate):
        return np.vectorize(lambda z: quad(bell, 0, z, args=rate), otypes=[float])(GRID)

    for f in (listed, vectorised):
        assert str(nl.trace(f)(0.5)).count("sealed(") == 1
    assert_same(nl.jit(vectorised, engine="numpy", fallback="error")(0.5), listed(0.5))


@slow
def test_a_fixed_jump_lets_the_limit_move():
    assert_allclose(nl.grad(lambda b: quad(switch, 0, b, args=(0.7, 2.0)))(1.7), np.sin(3.4))


@slow
def test_a_special_case_of_a_parameter_has_the_true_derivative():
    def area(power):
        return quad(lambda y: np.log(y) if power == 0 else (y**power - 1) / power, 1, 3)

    assert_allclose(nl.grad(area)(0.0), quad(lambda y: np.log(y) ** 2 / 2, 1, 3), rtol=1e-6)


def test_failures_warn_and_limits_may_be_infinite_at_run_time():
    f = compiled(lambda power, b: integrate.quad(lambda x: (1 + x) ** power, 0, b))
    for arguments in [(-2.0, np.inf), (0.5, 3.0), (0.5, 0.0), (0.5, -1.0)]:
        assert_allclose(f(*arguments)[0], quad(lambda x: (1 + x) ** arguments[0], 0, arguments[1]))  # noqa: B023
    for power in (-1.0, -0.5):
        with pytest.warns(integrate.IntegrationWarning):
            f(power, np.inf)


@slow
def test_full_output_counts_as_scipy_does():
    def report(p):
        value, error, info = integrate.quad(lambda x: np.sin(p * x), 0, 1, full_output=True)
        return value, error, info["neval"], info["last"]

    assert_allclose(compiled(report)(70.0), report(70.0), rtol=1e-2)


@slow
def test_a_triple_integral_and_a_batch():
    def volume(r):
        return integrate.tplquad(lambda z, y, x: x * y + z, 0, r, 0, 1, 0, lambda x, y: x + y)[0]

    radii = np.array([0.5, 2.0])
    assert_same(compiled(nl.vmap(volume))(radii), np.array([volume(r) for r in radii]))


def test_a_weight_is_refused_by_name():
    with pytest.raises(nl.errors.UnsupportedError, match="`weight`"):
        nl.grad(lambda p: quad(bell, 0, 1, args=p, weight="cos", wvar=3))(1.0)


def test_the_rule_of_quad_vec_is_chosen_or_refused():
    def area(rate, rule):
        return integrate.quad_vec(bell, 0, 1, args=(rate,), quadrature=rule)[0]

    assert "float64[15]" in str(nl.trace(lambda rate: area(rate, "gk15"))(1.0))
    with pytest.raises(nl.errors.UnsupportedError, match="`quadrature"):
        nl.grad(area)(1.0, "trapezoid")


@slow
def test_a_derivative_that_diverges_is_an_error_unless_it_is_left_out():
    def area(place, is_used):
        return np.where(is_used, quad(lambda x: np.cos(place / x) * x, 0, 1, limit=3), place)

    slope = compiled(nl.grad(area))
    with pytest.warns(integrate.IntegrationWarning):
        assert slope(30.0, False) == 1
    with pytest.warns(), pytest.raises(nl.errors.UnsupportedError, match="does not converge"):
        slope(30.0, True)


@slow
def test_empty_and_singular_ends_that_move():
    def area(p):
        return quad(lambda x: p[2] * np.exp(x), p[0], p[1])

    slopes = compiled(nl.grad(area))(np.array([1.0, 1.0, 2.0]))
    assert_allclose(slopes, [-2 * np.e, 2 * np.e, 0])
    singular = nl.grad(lambda p: quad(lambda x: 1 / math.sqrt(x - p[0]), p[0], p[1]))
    assert_allclose(compiled(singular)(np.array([1.0, 5.0])), [-0.5, 0.5], rtol=1e-6)


@slow
def test_an_inner_integral_is_solved_once_for_each_order():
    def cone(p):
        return integrate.dblquad(lambda y, x: np.exp(p[0] * y), 0, p[1], 0, lambda x: x)[0]

    def exact(p):
        return (np.expm1(p[0] * p[1]) / p[0] - p[1]) / p[0]

    p = np.array([0.7, 1.3])
    assert_allclose(compiled(nl.hessian(cone))(p), nl.hessian(exact)(p), rtol=1e-8)
    assert str(nl.explain(nl.grad(cone), p).program).count("while_loop(") == 4


@slow
def test_the_area_of_a_disc_by_its_radius():
    def area(r):
        return integrate.dblquad(lambda y, x: 1.0, -r, r, 0, lambda x: np.sqrt(r * r - x * x))[0]

    assert_allclose(compiled(nl.grad(area))(1.3), np.pi * 1.3, rtol=1e-6)
    assert_allclose(compiled(nl.grad(nl.grad(area)))(1.3), np.pi, rtol=1e-5)
