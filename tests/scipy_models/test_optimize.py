"""``scipy.optimize``: SciPy's results and failures, and the implicit derivatives."""

import math
import os

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.optimize import elementwise

import numlift as nl
from numlift.errors import UnsupportedError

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


def tilted(x, p):
    return (p[0] - x[0]) ** 2 + p[1] * (x[1] - x[0] ** 2) ** 2 + x[1] ** 2


def minimum(p, **options):
    found = optimize.minimize(tilted, [0.1, 0.1], args=(p,), jac="3-point", tol=1e-14, **options)
    return np.append(found.x, found.fun)


def system(x, p):
    return [x[0] + (x[0] - x[1]) ** 3 / 2 - p[0], (x[1] - x[0]) ** 3 / 2 + x[1] - p[1]]


TIMES = np.linspace(0, 2, 6)
COUNTS = 2 * np.exp(-TIMES) + 0.1 * np.cos(5 * TIMES)
TIGHT = {"ftol": 1e-15, "xtol": 1e-15}


def decay(t, height, rate):
    return height * np.exp(-rate * t)


def fitted(p, **options):
    return np.append(*optimize.curve_fit(decay, TIMES, COUNTS + p[0], **TIGHT, **options))


def robust_fit(p, **options):
    def misfit(x, shift):
        return decay(TIMES, *x) - COUNTS - shift

    fit = optimize.least_squares(misfit, [1, 1], "3-point", args=(p[0],), gtol=1e-15, **options)
    return np.concatenate([fit.x, [fit.cost], fit.fun, fit.jac.ravel()])


def elementwise_minimum(p):
    def f(x, c):
        return np.exp(x) - c * x

    bracket = elementwise.bracket_minimum(f, 0, args=(p,)).bracket
    found = elementwise.find_minimum(f, bracket, args=(p,))
    return np.append(found.x, found.f_x)


def implicit_euler(p):
    x = p[0]
    for _ in range(30):
        x = optimize.newton(lambda z, x=x: z - x + 0.01 * p[1] * z**3, x, tol=1e-12)
    return x


def nested(p):
    def lowest(slope):
        options = {"bounds": (-5, 5), "options": {"xatol": 1e-10}}
        return optimize.minimize_scalar(lambda x: np.exp(x) - slope * x, **options).fun

    return optimize.brentq(lambda slope: lowest(slope) - p[2], 1.1, 9)


def disc(p):
    return optimize.NonlinearConstraint(lambda x: x @ x, -np.inf, p[2])


MODELS = {
    "array newton": lambda p: optimize.newton(cubic, np.ones(3), cubic_slope, args=(p,)),
    "coupled fixed point": lambda p: optimize.fixed_point(
        lambda x: np.sqrt(p / (x[::-1] + 3)), [1, 1, 1], xtol=1e-13
    ),
    "active bound": lambda p: minimum(p, bounds=[(0, p[2]), (None, None)]),
    "active constraint": lambda p: minimum(
        p, constraints={"type": "ineq", "fun": lambda x: p[2] - x @ x}
    ),
    "curve_fit": lambda p: fitted(p, sigma=1 + p[2] * TIMES),
    "bounded scalar": lambda p: optimize.fminbound(
        lambda x: np.exp(x) - p[1] * x, 0, p[2], (), 1e-9
    ),
    "find_root": lambda p: elementwise.find_root(cubic, (0, 3), args=(p,)).x,
}
FURTHER_MODELS = {
    "array secant": lambda p: optimize.newton(cubic, np.ones(3), args=(p,), tol=1e-12),
    "complex newton": lambda p: (
        optimize.newton(lambda z: z * z + p[1], 1 + 1j, lambda z: 2 * z).imag
    ),
    "joint slope": lambda p: (
        optimize.root_scalar(lambda x: (cubic(x, p[1]), cubic_slope(x, 0)), x0=1, fprime=True).root
    ),
    "root": lambda p: optimize.root(system, [0, 0], args=(p,), tol=1e-13).x,
    "root by lm": lambda p: optimize.root(system, [0, 0], args=(p,), method="lm").x,
    "root by krylov": lambda p: optimize.root(system, [0, 0], (p,), "krylov", tol=1e-12).x,
    "ignored bounds": lambda p: minimum(p, method="BFGS", bounds=[(0, 0.2)] * 2),
    "constraint objects": lambda p: minimum(
        p, constraints=[disc(p), optimize.LinearConstraint([[1, -p[0]]], -5, 5)]
    ),
    "brent": lambda p: optimize.minimize_scalar(lambda x: np.exp(x) - p[1] * x).x,
    "fmin": lambda p: optimize.fmin(tilted, [0, 0], (p,), xtol=1e-9, ftol=1e-15, disp=False),
    "fmin_l_bfgs_b": lambda p: optimize.fmin_l_bfgs_b(
        lambda x: (np.sum(np.cosh(x - p)), np.sinh(x - p)), [0, 0, 0], bounds=[(0, 2)] * 3, factr=1
    )[0],
    "correlated errors": lambda p: fitted(
        p, sigma=np.eye(6) + p[2] / (1 + abs(TIMES - TIMES[:, None]))
    ),
    "bounded fit": lambda p: fitted(p, bounds=(0, [9 * p[2], 5]), absolute_sigma=True),
    "huber": lambda p: robust_fit(p, loss="huber", f_scale=0.1 * p[2], **TIGHT),
    "leastsq": lambda p: optimize.leastsq(
        lambda x: decay(TIMES, *x) - COUNTS - p[0], [1, 1], **TIGHT
    )[0],
    "nnls": lambda p: np.append(*optimize.nnls(np.vander(TIMES + p[2], 3), COUNTS + p[0] * TIMES)),
    "lsq_linear": lambda p: (
        optimize.lsq_linear(np.vander(TIMES, 3), COUNTS * p[0], (-p[2], 3), tol=1e-15).x
    ),
    "find_minimum": elementwise_minimum,
    "implicit Euler": implicit_euler,
    "nested": nested,
}


@pytest.mark.filterwarnings("ignore:Method BFGS cannot handle bounds")
@pytest.mark.parametrize("name", [*MODELS, *map(further, FURTHER_MODELS)])
def test_a_model_has_scipys_value_and_slopes(name):
    assert_like_scipy((MODELS | FURTHER_MODELS)[name], [1, 5, 0.3], step=5e-4, tolerance=2e-4)


@pytest.mark.parametrize(
    "name", ["active constraint", further("curve_fit"), further("active bound")]
)
def test_a_minimum_has_second_derivatives(name):
    point, jacobian = np.array([1, 5, 0.3]), compiled(nl.jacrev(MODELS[name]))
    expected = slopes(jacobian, point)
    assert_allclose(compiled(nl.hessian(MODELS[name]))(point), expected, atol=1e-5)


@pytest.mark.parametrize("method", ["trust-constr", further("Nelder-Mead"), further("COBYLA")])
def test_the_slope_at_a_bound_is_exact_though_the_solver_stops_short(method):
    def best(p):
        bounds = optimize.Bounds([0, -1], [p[2], np.inf])
        return optimize.minimize(tilted, [0.1, 0.1], (p,), method, bounds=bounds).x

    # The second element is p[1] * p[2] ** 2 / (1 + p[1]).
    expected = [[0, 0, 1], [0, 0.09 / 36, 0.5]]
    assert_allclose(compiled(nl.jacfwd(best))(np.array([1, 5, 0.3])), expected, atol=1e-8)


def test_a_portfolio_of_one_asset_stays_there():
    """Five constraints meet at this vertex in four dimensions."""
    risk = np.array([[4, 1, 0, 0], [1, 9, 2, 0], [0, 2, 16, 0], [0, 0, 0, 50]]) / 100

    def weights(returns):
        whole = {"type": "eq", "fun": lambda w: w.sum() - 1}
        limits = {"bounds": [(0, 1)] * 4, "constraints": whole}
        return optimize.minimize(lambda w: w @ risk @ w - returns @ w, np.ones(4) / 4, **limits).x

    assert_allclose(nl.jacrev(weights)(np.array([0, 0, 2.0, 0])), 0, atol=1e-12)


def test_the_value_on_a_ridge_of_minima_has_its_slope():
    def lowest(c):
        return optimize.minimize(lambda x: (x.sum() - c) ** 2 + c * x.sum() ** 2, [1, 1]).fun

    assert nl.grad(lowest)(2.0) == pytest.approx(28 / 9)  # Of c**3 / (1 + c).


def test_the_jacobian_at_a_tie_is_the_true_one():
    def solve(c):
        return optimize.brentq(lambda x: x + np.sign(x) * np.log1p(abs(x)) - c, 0, 3)

    assert nl.grad(solve)(0.0) == pytest.approx(0.5)


@thorough
def test_the_hessian_at_a_tie_is_the_true_one():
    def best(c):  # The softplus is written in its safe form, which has a tie at 0.
        def loss(x):
            return np.sum(np.maximum(x, 0) + np.log1p(np.exp(-abs(x))) - c * x)

        return optimize.minimize(loss, [0.0]).x[0]

    assert nl.grad(best)(0.5) == pytest.approx(4)  # Of the logit.


@pytest.mark.filterwarnings("ignore:The iteration is not making good progress")
@pytest.mark.parametrize(
    "solve",
    [
        lambda c: optimize.brentq(lambda x: np.sign(x - c), 0, 3),
        lambda c: optimize.brentq(lambda x: np.where(x > c, x + 1, x - 5), 0, 3),
        lambda c: optimize.brentq(lambda x: x**3 - (c - 1.1) ** 3, -1, 3, maxiter=500),
        lambda c: optimize.brentq(cubic, 0, 3, args=c, maxiter=2, disp=False),
        lambda c: optimize.fsolve(lambda x: x * x + c, 1)[0],
        lambda c: optimize.minimize_scalar(lambda x: abs(x - c) + x * x / 9).x,
        lambda c: optimize.least_squares(lambda x: [0.3 * x[0] + 0.7 * x[1] - c], [1, 1]).x[0],
    ],
    ids=["step", "jump", "triple root", "cut short", "no root", "kink", "underdetermined"],
)
def test_a_derivative_is_refused_where_the_theorem_fails(solve):
    with pytest.raises(UnsupportedError, match=r"(?s)undefined here.*optimize\.[a-z_]+\("):
        nl.grad(solve)(1.1)


def without_a_root(c):
    return optimize.newton(lambda x: x * x + c, 1.0, disp=False) ** 2


@pytest.mark.parametrize(
    "derivative",
    [
        nl.jit(nl.jacfwd(without_a_root)),
        lambda c: nl.vjp(without_a_root, c)[1](1.0),
        further(nl.hessian(without_a_root)),
        further(nl.grad(nl.grad(without_a_root))),
        further(lambda c: nl.vmap(nl.grad(without_a_root))(np.array([-2.0, c]))),
    ],
)
def test_each_transform_refuses_a_failed_solve(derivative):
    with pytest.raises(UnsupportedError, match="undefined here"):
        derivative(1.1)


def test_a_failed_element_spoils_no_other():
    def total(c):
        found = elementwise.find_root(cubic, (0, 3), args=(c,))
        return np.sum(np.where(found.success, found.x, 0))

    for derivative in (nl.grad, nl.jacfwd):
        assert_allclose(derivative(total)(np.array([2.0, 99.0])), [0.25, 0])


@pytest.mark.parametrize(
    "solve",
    [
        lambda c: optimize.brentq(cubic, 0, 1, args=c),
        lambda c: optimize.newton(cubic, 0, args=(c,), maxiter=2),
        lambda c: optimize.curve_fit(decay, TIMES, COUNTS * c, maxfev=3)[0],
        further(lambda c: optimize.bisect(cubic, 0, 3, args=c * np.nan)),
        further(lambda c: optimize.brenth(cubic, 0, 3, args=c, maxiter=2)),
        further(lambda c: optimize.newton(lambda x: x * x + c, 0, lambda x: 2 * x)),
        further(lambda c: optimize.fixed_point(lambda x: x + c, 0.0, maxiter=9)),
        further(lambda c: optimize.least_squares(lambda x: x - c, c, bounds=(0, 1)).x),
        further(lambda c: optimize.fminbound(np.cos, c, 0)),
    ],
)
def test_a_failure_raises_what_scipy_does(solve):
    with pytest.raises((ValueError, RuntimeError)) as expected:
        solve(5.0)
    with pytest.raises(expected.type):
        compiled(solve)(5.0)


def test_a_handler_catches_the_errors_of_the_solver_and_of_its_function():
    def solve(low):
        try:
            return optimize.brentq(lambda x: math.log(x) - 1, low, 9)
        except ValueError:
            return -1.0

    assert_allclose(compiled(nl.vmap(solve))(np.array([1.0, 5.0, -1.0])), [np.e, -1, -1])


def test_a_result_and_its_message_leave_the_compiled_function():
    def solve(c):
        def f(x):
            return x * x - c

        return optimize.root(f, 1), optimize.fsolve(f, 1, full_output=True)[2:]

    fast = compiled(solve)
    for c in (2.0, -2.0):
        (result, ending), (expected, expected_ending) = fast(c), solve(c)
        assert type(result) is optimize.OptimizeResult
        assert result.keys() == expected.keys()
        assert (result.success, result.message) == (expected.success, expected.message)
        assert ending == expected_ending


def test_what_is_not_compiled_is_refused_by_name():
    def solve(c, **options):
        return optimize.minimize(lambda x: np.cosh(x - c).sum(), [0, 0], **options)

    def counting(c):
        calls = [0]

        def f(x):
            calls[0] += 1
            return x - c

        return optimize.brentq(f, 0, 3) * calls[0]

    def mixing(c):
        return optimize.newton(lambda x: x + 0.01 * x[::-1] - c, np.ones(2), np.ones_like)[0]

    refused = {
        "`hess_inv` of `minimize` is not": lambda c: solve(c, method="L-BFGS-B").hess_inv.todense(),
        "differentiate `hess_inv`": lambda c: solve(c).hess_inv.sum(),
        "`callback`": lambda c: solve(c, callback=print).fun,
        "changes a variable": counting,
        "mixes its elements": mixing,
    }
    for message, f in refused.items():
        with pytest.raises(UnsupportedError, match=message):
            nl.grad(f)(1.0)


@pytest.mark.parametrize(
    "solve",
    [
        lambda c: optimize.fsolve(cubic, np.ones(len(c)), args=(c,)),
        further(lambda c: optimize.newton(cubic, np.ones(len(c)), args=(c,))),
        further(lambda c: elementwise.find_root(cubic, (0, 3), args=(c,)).x),
    ],
)
def test_further_sizes_are_not_compiled_anew(solve):
    fast = compiled(solve)
    for size in (20, 30, 40, 50):
        c = np.linspace(1, 2, size)
        assert_allclose(fast(c), solve(c))
    assert len(fast._specialisations) == 2


@thorough
def test_nuts_samples_through_a_root():
    def log_density(c):  # The root is standard normal.
        x = optimize.brentq(cubic, -99, 99, args=c[0])
        return -x * x / 2 - np.log(cubic_slope(x, c))

    fit = nl.mcmc.nuts(log_density, np.zeros(1), key=nl.random.key(0), progress=False)
    assert np.mean(np.abs(fit.draws) < 2) == pytest.approx(0.683, abs=0.05)
