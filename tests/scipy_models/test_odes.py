"""``solve_ivp`` and ``odeint``: SciPy's steps, events and failures, and the true derivatives."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import ODEintWarning, odeint, solve_ivp
from scipy_models.oracle import assert_same, check, compiled, normal, sampled, slope, slow

import numlift as nl

TIGHT = {"rtol": 1e-11, "atol": 1e-13}
DAYS = np.linspace(0, 20, 6)


def sir(t, y, contact, recovery):
    s, i = y
    return [-contact * s * i, contact * s * i - recovery * i]


def epidemic(p, span=(0, 20), **options):
    return solve_ivp(sir, span, [0.99, 0.01], args=tuple(p), **options)


def throw(p, **options):
    def lands(t, y):
        return y[0] - p[0]

    def fall(t, y):
        return [y[1], -9.8 - p[1] * y[1] * np.sqrt(1 + y[1] ** 2)]

    lands.terminal, lands.direction = True, -1
    return solve_ivp(fall, (0, 9), [0, 10], events=[lands, lambda t, y: y[1]], **TIGHT, **options)


def network(p, **options):
    weights = p[0] * normal(6, 6) + p[1]
    slope = lambda t, y: np.tanh(weights @ y)  # noqa: E731
    return solve_ivp(slope, (3, 0), p[1] + normal(6), t_eval=[2.5, 1, 0], **TIGHT, **options).y


MODELS = {
    "times": lambda p: epidemic(p, t_eval=DAYS, **TIGHT).y,
    "moving times": lambda p: epidemic(p, (p[0], 30), t_eval=DAYS + p[1] + 1, **TIGHT).y,
    "moving end": lambda p: epidemic(p, (0, 20 * p[0]), method="DOP853", **TIGHT).y[:, -1],
    "stiff": lambda p: epidemic(p, t_eval=DAYS, method="BDF", **TIGHT).y,
    "events": lambda p: (lambda run: [*run.t_events, *run.y_events, run.y[:, -1]])(throw(p)),
    "dense": lambda p: throw(p, dense_output=True).sol(np.array([0.7, 0.1, 0.3]) * p[0]),
    "adjoint": network,
    "stiff adjoint": lambda p: network(p, method="Radau"),
    "complex": lambda p: solve_ivp(
        lambda t, y: 1j * p[0] * y * abs(y), (0, 2), [p[1] + 1j], **TIGHT
    ).y[0, -1],
    "odeint": lambda p: odeint(sir, [0.99, 0.01], DAYS, tuple(p), tfirst=True, **TIGHT),
}


@pytest.mark.parametrize("name", sampled(MODELS, 100))
def test_solutions_are_scipys(name):
    check(MODELS[name], [0.5, 0.2], 1e-8, is_thorough=name in ("times", "adjoint"))


@pytest.mark.parametrize("method", ["RK45", "DOP853", pytest.param("RK23", marks=slow)])
def test_explicit_methods_take_scipys_steps_and_compile_once(method):
    def solve(p):
        return epidemic(p, (0, 40), method=method, max_step=9, atol=[1e-6, 1e-7])

    f = compiled(solve)
    for p in np.array([[0.5, 0.2], [3.0, 0.1]]):
        got, want = f(p), solve(p)
        assert type(got) is type(want) and got.keys() == want.keys()
        assert_same([got.t, got.y], [want.t, want.y], 1e-7)
        assert (got.status, got.success, got.message) == (want.status, want.success, want.message)
        assert method == "DOP853" or got.nfev == want.nfev
    assert f.compilations == 1


def test_a_stiff_problem_takes_few_steps_and_has_its_derivative():
    def robertson(rates, **options):
        def react(t, y):
            slow, fast = rates[0] * y[0] - rates[1] * y[1] * y[2], rates[2] * y[1] ** 2
            return [-slow, slow - fast, fast]

        run = solve_ivp(react, (0, 1e5), [1, 0, 0], "LSODA", [1e5], **options)
        return run.y[0, 0], run.nfev

    rates = np.array([0.04, 1e4, 3e7])
    f = compiled(nl.value_and_grad(lambda r: robertson(r, rtol=1e-6, atol=1e-10), has_aux=True))
    (value, calls), gradient = f(rates)
    assert calls < 2000
    assert_allclose(value, robertson(rates, **TIGHT)[0], rtol=1e-5)
    wanted = [slope(lambda r: robertson(r, **TIGHT)[0], rates, x, 1e-2) for x in np.diag(rates)]
    assert_allclose(gradient * rates, wanted, rtol=1e-4)


@pytest.mark.parametrize("inputs", [2, 100])
def test_the_derivative_has_its_own_error_control_at_an_equilibrium(inputs):
    def swing(p):
        spring = lambda t, y: [y[1], np.sum(p[1:]) - 25 * y[0]]  # noqa: E731
        return solve_ivp(spring, (0, 4), [p[0], 0], t_eval=[4], rtol=1e-5).y[0, 0]

    gradient = compiled(nl.grad(swing))(np.zeros(inputs))
    assert_allclose(gradient[:2], [np.cos(20), (1 - np.cos(20)) / 25], rtol=1e-3)


def test_a_terminal_event_cuts_the_times_short():
    def solve(p):
        return throw(p, t_eval=np.linspace(0, 9, 30))

    got, want = (f(np.array([0.5, 0.2])) for f in (compiled(solve), solve))
    for field in ("t", "y", "t_events", "y_events"):
        assert_same(got[field], want[field])
    assert (got.status, got.message) == (1, want.message)


def explosion(start, **options):
    return solve_ivp(lambda t, y: y * y, (0, 2), [start], **options)


def test_a_failure_looks_as_it_does_in_scipy():
    f = compiled(lambda start: explosion(start, t_eval=[0, 0.5, 1.5, 2]))
    for start in (0.1, 1.0, 0.2):
        got, want = f(start), explosion(start, t_eval=[0, 0.5, 1.5, 2])
        assert_same([got.t, got.y], [want.t, want.y])
        assert (got.status, got.success, got.message) == (want.status, want.success, want.message)
    with pytest.raises(ValueError, match="must be finite"):
        f(np.nan)


@slow
def test_a_failed_batch_element_has_nan_for_what_it_missed():
    def solve(start):
        run = explosion(start, t_eval=[0.5, 2])
        return run.success, run.y[0]

    success, y = compiled(nl.vmap(solve))(np.array([0.1, 1.0]))
    assert success.tolist() == [True, False]
    assert_allclose(y, [[1 / 9.5, 1 / 8], [2, np.nan]], rtol=1e-2)


@slow
def test_odeint_warns_of_a_failure_and_stops_at_critical_times():
    with pytest.warns(ODEintWarning):
        compiled(lambda y0: odeint(lambda y, t: y * y, y0, [0, 2]))(1.0)

    def dose(size):
        pulse = lambda y, t: size * (50 <= t <= 50.1) - 0 * y  # noqa: E731
        return odeint(pulse, 0, [0, 50, 100], tcrit=[50.0])[-1, 0]

    assert_allclose(compiled(nl.value_and_grad(dose))(3.0), [0.3, 0.1], rtol=1e-5)


def test_a_jump_that_moves_is_refused_but_a_kink_is_not():
    def level(p, inflow):
        return solve_ivp(lambda t, y: [inflow(t, p)], (0, 2), [0], t_eval=[2], rtol=1e-6).y[0, 0]

    with pytest.raises(nl.errors.UnsupportedError, match="jump"):
        nl.grad(level)(0.7, lambda t, p: 1.0 if t < p else 0.0)
    assert_allclose(nl.grad(level)(0.7, lambda t, p: p - t if t < p else 0.0), 0.7, rtol=1e-3)


@slow
@pytest.mark.filterwarnings("ignore:.*divergent")  # The density falls steeply before the failures.
def test_nuts_samples_a_model_that_fails_for_some_parameters():
    times = np.array([0.5, 1.0, 2.0])

    def log_density(start):
        run = explosion(start, t_eval=times, rtol=1e-6)
        if not run.success:
            return -np.inf
        return -0.5 * np.sum((run.y[0] - 1 / (2.5 - times)) ** 2)

    grid = np.linspace(-12, 0.499, 5000)
    weights = np.exp(-0.5 * np.sum((1 / (1 / grid[:, None] - times) - 1 / (2.5 - times)) ** 2, 1))
    weights *= np.exp(-2 * grid**2)
    fit = nl.mcmc.nuts(lambda x: log_density(x) - 2 * x**2, 0.3, key=nl.random.key(0), chains=2)
    assert abs(fit.draws.mean() - np.average(grid, weights=weights)) < 0.06


def test_a_try_catches_the_errors_of_the_right_hand_side():
    def level(outflow):
        try:
            return solve_ivp(
                lambda t, y: -math.sqrt(outflow**2) * math.sqrt(y[0]), (0, 1), [1], t_eval=[1]
            ).y[0, 0]
        except ValueError:
            return -1.0

    outflows = np.array([0.5, 9.0])
    assert_same(nl.vmap(level)(outflows), np.array([level(0.5), -1.0]))
    assert_allclose(nl.vmap(nl.grad(level))(outflows), [-0.75, 0], rtol=1e-3)


@slow
def test_nuts_survives_rates_that_no_explicit_method_could_follow():
    times = np.linspace(0, 4, 5)

    def log_density(x):
        y = solve_ivp(lambda t, y: -np.exp(x) * y, (0, 4), [1], t_eval=times, rtol=1e-6).y[0]
        return -0.5 * np.sum(((y - np.exp(-0.5 * times)) / 0.02) ** 2)

    fit = nl.mcmc.nuts(log_density, -3.0, key=nl.random.key(0), chains=1, warmup=300, draws=300)
    assert_allclose(np.exp(fit.draws.mean()), 0.5, rtol=0.02)


def test_an_event_that_jumps_has_no_derivative():
    def arrival(level):
        def passes(t, y):
            return 1.0 if y[0] > level else -1.0

        passes.terminal = True
        return solve_ivp(lambda t, y: [1.0], (0, 2), [0], t_eval=[], events=passes).t_events[0][0]

    with pytest.raises(nl.errors.UnsupportedError, match="event"):
        compiled(nl.grad(arrival))(0.7)


@slow
@pytest.mark.parametrize("span", [(0, 20), (0, -20), (0, 0)])
def test_events_with_counts_directions_and_ties(span):
    def solve(speed):
        events = [lambda t, y: y[0], lambda t, y: y[1], lambda t, y: y[1], lambda t, y: y[1]]
        events[0].direction, events[2].terminal = 1, 4
        swing = lambda t, y: [y[1], -(speed**2) * y[0]]  # noqa: E731
        run = solve_ivp(swing, span, [1, 0], events=events, **TIGHT)
        return run.t_events, run.y[:, -1], np.int64(run.status)

    assert_same(compiled(solve)(1.3), solve(1.3))


@slow
@pytest.mark.parametrize("inputs", [1, 200])
def test_a_failed_solve_has_derivatives_at_the_times_that_it_reached(inputs):
    gradient = compiled(nl.grad(lambda x: explosion(x.sum(), t_eval=[0.5, 2], **TIGHT).y[0, -1]))
    assert_allclose(gradient(np.full(inputs, 1 / inputs)), 4, rtol=1e-6)


@slow
def test_a_derivative_that_cannot_be_solved_for_is_an_error():
    def level(start):
        return solve_ivp(lambda t, y: np.sqrt(y), (0, 1), [start], t_eval=[1]).y[0, 0]

    with pytest.raises(nl.errors.UnsupportedError):
        compiled(nl.grad(level))(0.0)


@slow
def test_times_beyond_a_terminal_event_spoil_no_derivative():
    check(lambda p: throw(p, t_eval=np.linspace(0, 9, 30)).y, [0.5, 0.2], 1e-8)
