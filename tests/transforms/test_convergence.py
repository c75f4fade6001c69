"""Derivatives of loops that stop on a tolerance, and of searches."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from transforms import searches, solvers

import numlift as nl
from numlift.errors import UnsupportedError

A = 0.8
# At their roots these divide zero by zero, so they cannot go on from there.
BREAKING_DOWN = {solvers.secant: 1, solvers.conjugate_gradients: 2}


def named(f):
    return f.__name__


def differences(f, step):
    """The first two derivatives of plain Python's ``f`` at ``A``, to fourth order in ``step``."""
    values = np.array([f(A + k * step) for k in range(-2, 3)])
    slope, curvature = np.array([[1, -8, 0, 8, -1], [-1, 16, -30, 16, -1]]) @ values / 12
    return slope / step, curvature / step**2


def objective_of(solver):
    """A function of the parameter and the start, a cold and a warm start, and its derivatives."""

    def objective(a, start):
        return np.sum(np.sin(solver(a, start) * (1 + np.arange(np.size(start))) + a * a))

    cold = solvers.SOLVERS[solver]
    return objective, cold, solver(A, cold), differences(lambda a: objective(a, cold), 4e-3)


@pytest.mark.parametrize(
    "solver", [x for x in solvers.SOLVERS if x is not solvers.nested], ids=named
)
def test_a_warm_start_has_the_slope_of_the_limit(solver):
    objective, cold, warm, (slope, _) = objective_of(solver)
    start = cold if BREAKING_DOWN.get(solver) == 1 else warm
    value, found = nl.value_and_grad(objective)(A, start)
    assert_allclose(value, objective(A, start), rtol=1e-15)
    assert_allclose(found, slope, rtol=1e-6)


@pytest.mark.parametrize("solver", [solvers.endless_with_return, solvers.nested], ids=named)
def test_compiled_from_any_start(solver):
    objective, cold, warm, (slope, _) = objective_of(solver)
    gradient = nl.jit(nl.grad(objective))
    assert_allclose([gradient(A, cold), gradient(A, warm)], slope, rtol=1e-6)


def test_the_value_is_that_of_the_users_iterations():
    def solve(a):
        x = 0.0
        while abs(x / 2 - a) > 1e-4:
            x = x / 2 + a
        return x

    value, slope = nl.jit(nl.value_and_grad(solve))(A)
    assert value == solve(A) != 2 * A
    assert_allclose(slope, 2, rtol=1e-9)


def test_a_start_that_is_a_constant_of_the_program():
    objective, _, warm, (slope, _) = objective_of(solvers.capped_allclose)
    assert_allclose(nl.jit(nl.jacfwd(lambda a: objective(a, warm)))(A), slope, rtol=1e-6)


@pytest.mark.parametrize("second", [nl.hessian, lambda f: nl.grad(nl.grad(f))])
@pytest.mark.parametrize(
    "solver", [solvers.short_cap, solvers.newton_with_line_search, solvers.markov_chain], ids=named
)
def test_second_order(solver, second):
    objective, _, warm, (_, curvature) = objective_of(solver)
    assert_allclose(second(objective)(A, warm), curvature, rtol=1e-5)


@pytest.mark.parametrize("solver", BREAKING_DOWN, ids=named)
def test_an_iteration_that_cannot_go_on_is_refused(solver):
    objective, cold, warm, wanted = objective_of(solver)
    order = BREAKING_DOWN[solver]
    derivative = [nl.grad, nl.hessian][order - 1](objective)
    assert_allclose(derivative(A, cold), wanted[order - 1], rtol=1e-5)
    with pytest.raises(UnsupportedError, match=rf"(?s)nl\.fixed_point.*in {solver.__name__}"):
        derivative(A, warm)


def test_each_batch_element_converges_on_its_own():
    a = np.array([0.5, 2.0, 10.0])
    roots = np.array([solvers.residual_form(each, 1.0) for each in a])
    starts, slopes = roots + np.array([0, 1, 0]), 1 / (3 * roots**2 + 1)
    inside = nl.vmap(nl.grad(solvers.residual_form))
    outside = nl.grad(lambda a, starts: nl.vmap(solvers.residual_form)(a, starts).sum())
    for f in (inside, nl.jit(outside)):
        assert_allclose(f(a, starts), slopes, rtol=1e-9)
    model = nl.rowwise(lambda a, row, _: solvers.residual_form(a * row[0], row[1]))
    assert_allclose(model.scores(1.0, np.stack([a, starts], 1)), slopes * a, rtol=1e-9)


def test_batch_elements_that_stop_together():
    def solve(a, x):
        while nl.axis_max(abs(x - a * x - 1), "rows") > 1e-10:
            x = a * x + 1
        return x

    a = np.array([0.1, 0.5])
    inside = nl.vmap(nl.grad(solve), axis_name="rows")
    outside = nl.grad(lambda a, x: nl.vmap(solve, axis_name="rows")(a, x).sum())
    for f in (inside, outside):
        assert_allclose(f(a, 1 / (1 - a)), 1 / (1 - a) ** 2, rtol=1e-9)


def test_each_solve_of_a_loop_starts_from_the_last():
    def path(a):
        x = total = 0.0
        for k in range(12):
            x = solvers.residual_form(a[k] * 2, x)
            total += x
        return total

    assert_allclose(nl.jit(nl.grad(path))(np.ones(12)), 0.5, rtol=1e-9)


def test_in_the_sampler():
    def log_density(q):  # A standard normal, by way of a solver that starts where the chain does.
        x = 0.0
        while abs(x / 2 - q[0]) > 1e-10:
            x = x / 2 + q[0]
        return -(x**2) / 8

    assert_allclose(nl.hessian(log_density)(np.zeros(1)), [[-1]], rtol=1e-9)
    fit = nl.mcmc.nuts(
        log_density, np.zeros(1), key=nl.random.key(0), chains=1, warmup=100, draws=300
    )
    assert_allclose(np.std(fit.draws), 1, atol=0.25)


def test_in_a_checkpoint_and_a_pullback():
    solve = nl.checkpoint(lambda a: solvers.residual_form(a, 1.0))
    assert_allclose(nl.grad(solve)(2.0), 0.25, rtol=1e-9)
    pullback = nl.vjp(lambda a: solvers.residual_form(a, 1.0), 2.0)[1]
    assert_allclose(pickle.loads(pickle.dumps(pullback))(1.0), [0.25], rtol=1e-9)


def test_further_iterations_have_no_effects(capsys):
    def solve(a, x):
        for iteration in range(3):
            old, x = x, x / 2 + a
            print("iteration", iteration)
            if abs(x - old) < 1e-9:
                return x, (iteration, abs(x - old))
        raise RuntimeError("no convergence")

    slope, aux = nl.grad(solve, has_aux=True)(1.0, 2.0)
    assert_allclose(slope, 2, rtol=1e-9)
    assert_array_equal(aux, 0)
    assert capsys.readouterr().out == "iteration 0\n"
    with pytest.raises(RuntimeError, match="no convergence"):
        nl.grad(solve, has_aux=True)(1.0, 0.0)


def appending(a, x):
    changes = []
    for _ in range(100):
        old, x = x, x - 0.3 * searches.cubic(x, a)
        changes.append(abs(x - old))
        if changes[-1] < 1e-9:
            break
    return x


def appending_after_the_test(a, x):
    path = [x]
    while abs(searches.cubic(path[-1], a)) > 1e-9:
        path.append(path[-1] - searches.cubic(path[-1], a) / (3 * path[-1] ** 2 + 1))
    return path[-1]


def changing_shape(a, x):
    for _ in range(100):
        new = x - 0.3 * searches.cubic(x, a * np.ones(2))
        if np.all(np.abs(new - x) < 1e-9):
            return new[0]
        x = new


def from_a_generator(a, x):
    def iterates(x):
        while True:
            step = searches.cubic(x, a) / (3 * x**2 + 1)
            x = x - 0.9 * step
            yield x, step

    for new, step in iterates(x):
        if abs(step) < 1e-9:
            return new


@pytest.mark.parametrize(
    "solve", [appending, appending_after_the_test, changing_shape, from_a_generator], ids=named
)
def test_a_solver_that_cannot_stay_a_loop_is_checked(solve):
    slope = nl.jit(nl.grad(solve)) if solve is appending_after_the_test else nl.grad(solve)
    assert_allclose(slope(2.0, 1.2), 0.25, rtol=1e-6)
    with pytest.raises(UnsupportedError, match=rf"(?s)does not stay a loop.*in {solve.__name__}"):
        slope(2.0, 1.0)


def test_a_tolerance_on_a_value_with_no_derivative():
    def solve(a, x):
        while abs(nl.callback(float, x / 2 - a, result_type=float)) > 1e-10:
            x = x / 2 + a
        return x

    assert_allclose(nl.grad(solve)(1.0, 0.0), 2, rtol=1e-9)
    with pytest.raises(UnsupportedError, match="met its tolerance"):
        nl.grad(solve)(1.0, 2.0)


def test_without_jit_a_solver_may_draw():
    def solve(a):
        rng, x = np.random.default_rng(0), 0.0
        while abs(x - a) > 1e-10:
            x += rng.uniform(0.5, 1) * (a - x)
        return x

    assert_allclose(nl.grad(solve)(A), 1, rtol=1e-9)


def test_a_tolerance_that_is_an_argument():
    def solve(a, x, tol):
        while abs(x / 2 - a) > tol:
            x = x / 2 + a
        return x

    slope = nl.jit(nl.grad(solve))
    assert_allclose(slope(1.0, 2.0, 1e-8), 2, rtol=1e-9)
    assert slope(1.0, 0.0, 0.3) == 1.5


def test_a_line_search_that_never_succeeds_at_the_solution():
    def solve(a, x):
        while abs(x - a) > 1e-8:
            t = 1.0
            while not abs(x - t * (x - a) - a) < abs(x - a):
                t /= 2
            x -= t * (x - a)
        return x

    assert nl.jit(nl.grad(solve))(1.0, 3.0) == 1


@pytest.mark.parametrize("f", searches.DIFFERENTIABLE, ids=named)
def test_where_plain_python_is_smooth_it_has_that_slope(f):
    assert_allclose(nl.grad(f)(A), differences(f, 1e-6)[0], rtol=1e-6)


@pytest.mark.parametrize(
    "f", [searches.exponential_series_at_zero, searches.cosine_series_at_zero], ids=named
)
def test_the_curvature_of_a_series_whose_terms_vanish(f):
    assert_allclose(nl.hessian(f)(A), differences(f, 1e-3)[1], rtol=1e-6)


@pytest.mark.parametrize("f", searches.SEARCHES, ids=named)
def test_a_search_is_refused(f):
    with pytest.raises(
        UnsupportedError, match=r"(?s)only through comparisons.*nl\.fixed_point.*py:"
    ):
        nl.grad(f)(A)


@pytest.mark.parametrize("f", [searches.vectorised, searches.lucky], ids=named)
def test_a_search_is_refused_when_compiled_or_batched(f):
    for derivative in (nl.jit(nl.jacfwd(f)), nl.grad(lambda a: nl.vmap(f)(a * np.ones(2))[0])):
        with pytest.raises(UnsupportedError, match="only through comparisons"):
            derivative(A)


def test_one_newton_step_mends_only_the_first_order():
    def root(a):
        x = searches.bisection(a)
        return x - searches.cubic(x, a) / (3 * x**2 + 1)

    assert_allclose(nl.grad(root)(A), differences(root, 1e-3)[0], rtol=1e-9)
    for second in (nl.hessian(root), nl.grad(nl.grad(root))):
        with pytest.raises(UnsupportedError, match="only through comparisons"):
            second(A)


def test_the_remedies_for_a_search():
    def by_fixed_point(a):
        return nl.fixed_point(
            lambda x: x - searches.cubic(x, a) / (3 * x**2 + 1), searches.bisection(a)
        )

    by_rule = nl.custom_jvp(lambda a: searches.bisection(a))
    by_rule.defjvps(lambda tangent, x, a: tangent / (3 * x**2 + 1))
    wanted = differences(searches.bisection, 1e-3)
    for f in (by_fixed_point, by_rule):
        assert_allclose([nl.grad(f)(A), nl.hessian(f)(A)], wanted, rtol=1e-6)
    held = nl.grad(lambda a: a * nl.stop_gradient(searches.bisection(a)))
    assert held(A) == searches.bisection(A)


def test_the_value_of_a_minimum_needs_no_slope_of_its_place():
    def least(a):
        x = searches.golden_section(a)
        return np.exp(x) - 3 * a * x

    assert_allclose(nl.grad(least)(A), -3 * np.log(3 * A), rtol=1e-6)
