"""Automatic checkpoints, under a budget so small that short loops pass it.

The oracle is the same derivative with its whole tape. Memory is the largest array that the NumPy
engine makes. NUMLIFT_TEST_ALL=1 adds the slower combinations.
"""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose
from seeds import seeds
from transforms.generated import generate, inputs
from transforms.test_generated import assert_close, batched, gradient_of
from transforms.test_loops import LOOPS, point

import numlift as nl
from numlift.ir import check, execute
from numlift.ir.context import using_settings
from numlift.passes.autodiff.checkpoints import SegmentLayout
from numlift.transforms import optimise
from numlift.transforms.running import Writes

SETTING = "NUMLIFT_TAPE_MEGABYTES"
U, RATES = np.linspace(0.1, 0.9, 20), np.linspace(1, 2, 20)
STEPS = 211
slow = pytest.mark.skipif(not os.environ.get("NUMLIFT_TEST_ALL"), reason="needs NUMLIFT_TEST_ALL=1")


@pytest.fixture(autouse=True)
def small_budget(monkeypatch):
    monkeypatch.setenv(SETTING, "0.004")


def stepped(rates, steps=STEPS, u=U):
    for step in range(steps):
        u = u + (0.01 + 1e-5 * step) * (np.roll(u, 1) - rates * u * u)
    return u


def total(rates, steps=STEPS):
    return stepped(rates, steps).sum()


def until(rates, end=100.0):
    u, clock = U, 0.0
    while clock < end:
        u = u + 0.01 * (np.roll(u, 1) - rates * u * u)
        clock += u[0]
    return u.sum()


def leaves_early(rates):
    u = U
    for step in range(10_000):
        u = u + 0.01 * (np.roll(u, 1) - rates * u * u)
        if step * u[0] > 120:
            break
    return u.sum()


def nested(rates, inner, outer=66):
    u, found = U, 0.0
    for _ in range(outer):
        u = stepped(rates, inner, u)
        found += u[0] ** 2
    return found


def in_a_branch(rates, steps=STEPS):
    return total(rates, steps) if rates[0] > 0 else rates.sum()


def with_a_branch(rates):
    u = np.tile(U, 4)
    for _ in range(STEPS):
        u = u - 0.01 * np.tile(rates, 4) * np.sin(u * u) if u[0] > 0.3 else u + 0.1 * u * u
    return u.sum()


def with_sizes_from_the_data(rates):
    u = U
    for _ in range(STEPS):
        high = (u * rates)[u > 0.2]
        u = u + 0.01 * (np.sum(np.sin(high)) / 20 - u * u)
    return u.sum()


def writes_a_history(rates):
    u, history = U, np.zeros((STEPS, 2))
    for step in range(STEPS):
        u = u + 0.01 * (np.roll(u, 1) - rates * u * u)
        history[step] = u[:2]
    return np.sum(history**2)


def several(rates):
    u = U
    for _ in range(3):
        u = stepped(rates, 100, u)
    return u.sum()


def run(function, *arguments):
    """The result, and the bytes of the largest array."""
    compiled, sizes = nl.jit(function, engine="numpy"), []
    with using_settings(observer=lambda _, __, results: sizes.extend(x.nbytes for x in results)):
        return compiled(*arguments), max(sizes)


@pytest.fixture
def compare(monkeypatch):
    def compare(function, *arguments, saving=3):
        got, kept = run(function, *arguments)
        with monkeypatch.context() as patch:
            patch.setenv(SETTING, "inf")
            want, whole = run(function, *arguments)
        assert_allclose(got, want, rtol=1e-11)
        assert kept * saving <= whole
        return want

    return compare


N = np.int64(STEPS)
CASES = {
    "fixed": (total, RATES),
    "run-time count": (total, RATES, N),
    "while": (until, RATES),
    "break": (leaves_early, RATES),
    "in a branch": (in_a_branch, RATES),
    "run-time count in a branch": (in_a_branch, RATES, N),
    "with a branch": (with_a_branch, RATES),
    "sizes from the data": (with_sizes_from_the_data, RATES),
    "history": (writes_a_history, RATES),
    "several": (several, RATES),
    "short inner loop": (nested, RATES, np.int64(2)),
}


@pytest.mark.parametrize("name", CASES)
def test_a_long_loop_keeps_less_and_changes_nothing(name, compare):
    function, *arguments = CASES[name]
    compare(nl.grad(function), *arguments)


def test_a_long_inner_loop_has_checkpoints_too(compare, monkeypatch):
    compare(nl.grad(nested), RATES, N, np.int64(3), saving=10)
    fixed = nl.grad(lambda rates: nested(rates, 1000))
    program = optimise(nl.trace(fixed)(RATES))
    assert max(x.type.size for eq in program.walk() for x in eq.results) < 100 * U.size
    got = nl.jit(fixed)(RATES)
    monkeypatch.setenv(SETTING, "inf")
    assert_allclose(got, nl.jit(fixed)(RATES))


@pytest.mark.parametrize("name", ["fixed", pytest.param("while", marks=slow)])
def test_the_native_engine(name, compare):
    function, *arguments = CASES[name]
    assert_allclose(nl.jit(nl.grad(function))(*arguments), compare(nl.grad(function), *arguments))


@slow
@pytest.mark.parametrize("engine", ["jax", "torch", "tensorflow"])
@pytest.mark.parametrize("name", ["fixed", "while"])
def test_the_framework_engines(engine, name):
    pytest.importorskip(engine)
    function, *arguments = CASES[name]
    got = nl.jit(nl.grad(function), engine=engine)(*arguments)
    assert_allclose(got, run(nl.grad(function), *arguments)[0])


@pytest.mark.parametrize("f", [total, pytest.param(until, marks=slow)])
def test_other_transforms(f, compare):
    def scaled(theta):
        return f(theta[0] + theta[1] * RATES)

    theta = np.array([0.5, 0.7])
    want = compare(nl.hessian(scaled), theta)
    assert_allclose(compare(nl.jacrev(nl.grad(scaled)), theta), want)
    compare(nl.vmap(nl.grad(scaled)), np.stack([theta, theta + 0.1]))


def test_batch_elements_count_towards_the_budget(compare, monkeypatch):
    monkeypatch.setenv(SETTING, "0.1")
    compare(nl.grad(total), RATES, saving=1)
    compare(nl.vmap(nl.grad(total)), np.outer(np.arange(1, 6), RATES))
    compare(nl.vmap(nl.grad(total), (0, None)), np.outer(np.arange(1, 6), RATES), N)


@pytest.mark.parametrize("second", [nl.hessian, lambda f: nl.jacfwd(nl.grad(f))])
@pytest.mark.parametrize("count", [(), (N,)], ids=["fixed", "run-time"])
def test_tangent_directions_count_towards_the_budget(second, count, compare, monkeypatch):
    monkeypatch.setenv(SETTING, "0.1")
    compare(second(total), RATES, *count)


def test_counts_that_differ_between_batch_elements(compare):
    compare(nl.vmap(nl.grad(total), (None, 0)), RATES, np.array([0, 3, STEPS, -1]))


@pytest.mark.parametrize("count", [(), (N,)], ids=["fixed", "run-time"])
def test_a_pullback_is_small_and_can_be_used_again(count):
    def linearise(rates, *count):
        return nl.vjp(lambda x: stepped(x, *count), rates)[1]

    pullback = nl.jit(linearise, engine="numpy")(RATES, *count)
    assert sum(np.size(x) for x in pullback.residuals) < STEPS * U.size / 4
    slopes = nl.jit(nl.jacfwd(stepped), engine="numpy")(RATES)
    for weights in (U, RATES):
        assert_allclose(pullback(weights)[0], weights @ slopes)


def test_a_run_time_count_is_compiled_again_only_once_it_is_long():
    gradient = nl.jit(nl.grad(total), engine="numpy")
    for steps, compilations in [(3, 1), (9, 1), (STEPS, 2), (0, 2), (5, 2), (150, 2), (-2, 2)]:
        want = nl.jit(nl.jacfwd(total), engine="numpy")(RATES, np.int64(steps))
        assert_allclose(gradient(RATES, np.int64(steps)), want)
        assert gradient.compilations == compilations


@pytest.mark.parametrize("steps", [pytest.param(STEPS, marks=slow), N], ids=["fixed", "run-time"])
def test_effects_happen_once(steps, capsys, monkeypatch):
    def derivative(engine):
        rng, calls = np.random.default_rng(0), []

        def note(x):
            calls.append(x)
            return 0.01 * x

        def noisy(rates, log, steps=steps):
            print("start")
            u = U
            for step in range(steps):
                shock = rng.uniform()
                if shock > 0.5:
                    shock = nl.callback(note, shock, result_type=float) + rng.uniform()
                u = u + 0.01 * shock * (np.roll(u, 1) - rates * np.sin(u) * u)
                log[step] += u[0]
                if step % 100 == 0:
                    print(step)
            return u.sum()

        log = np.zeros(STEPS)
        arguments = (RATES, log) if isinstance(steps, int) else (RATES, log, steps)
        if engine == "numpy":
            slopes, largest = run(nl.grad(noisy), *arguments)
        else:
            slopes, largest = nl.jit(nl.grad(noisy))(*arguments), None
        assert capsys.readouterr().out == "start\n0\n100\n200\n"
        return np.concatenate([slopes, log, calls, [rng.uniform()]]), largest

    (got, kept), (native, _) = derivative("numpy"), derivative("native")
    monkeypatch.setenv(SETTING, "inf")
    want, whole = derivative("numpy")
    assert_allclose([got, native], [want, want])
    assert 3 * kept < whole


def test_effects_ahead_of_a_failed_guard_happen_once(capsys):
    rng = np.random.default_rng(0)

    def noisy(rates):
        print("start")
        return until(rates * rng.uniform(1, 2))

    got = nl.jit(nl.grad(noisy))(RATES)
    scale = np.random.default_rng(0).uniform(1, 2)
    assert_allclose(got, scale * run(nl.grad(until), RATES * scale)[0])
    assert capsys.readouterr().out == "start\n"


@pytest.mark.parametrize("rounds", [pytest.param(1, marks=slow), 70])
def test_writes_around_a_long_gradient_happen_once_and_in_place(rounds):
    def descend(table, steps, gradient):
        for row in range(rounds):
            table[row, :20] -= 1e-3 * gradient(table[row - 1, :20], steps)
            table[row] += 0.01

    table, want = np.ones((2, 70, 10_000))
    compiled = nl.jit(descend)
    compiled(table, N, nl.grad(total))
    descend(want, N, nl.jit(nl.grad(total)))
    assert_allclose(table, want)
    assert compiled._specialisations[0].execution.writes is Writes.IN_PLACE


def test_a_check_in_the_loop_still_raises():
    def looks_up(rates, table):
        u = U
        for step in range(STEPS):
            u = u + table[step] * np.sin(rates * u)
        return u.sum()

    with pytest.raises(IndexError):
        nl.jit(nl.grad(looks_up), engine="numpy")(RATES, np.ones(200))


def program_text(function, *arguments):
    return str(optimise(nl.trace(nl.grad(function))(*arguments)))


@pytest.mark.parametrize("f", LOOPS[:2])
def test_a_state_as_large_as_the_tape_is_not_copied(f, monkeypatch):
    monkeypatch.setenv(SETTING, "0.0001")
    checkpointed = program_text(f, point(200))
    monkeypatch.setenv(SETTING, "inf")
    assert checkpointed == program_text(f, point(200))


def test_a_loop_within_the_budget_is_left_as_it_is(monkeypatch):
    texts = []
    for megabytes in ("0.004", "1", "inf"):
        monkeypatch.setenv(SETTING, megabytes)
        texts.append(program_text(total, RATES))
    assert texts[0] != texts[1] == texts[2]


@pytest.mark.parametrize("text", ["0", "-1", "nan", "much"])
def test_a_bad_setting_is_explained(text, monkeypatch):
    monkeypatch.setenv(SETTING, text)
    with pytest.raises(ValueError, match=f"{SETTING} must be a positive number"):
        nl.grad(np.sin)(1.0)


@pytest.mark.parametrize("seed", seeds([2]))
def test_generated_programs_with_checkpoints_forced(seed, monkeypatch):
    program, weights = generate(seed, 1 + seed % 2), inputs(seed + 1)

    def derivatives():
        gradient = gradient_of(program, weights)
        second, mapped = gradient_of(gradient, weights), batched(gradient, [True] * 3)
        for each, arguments in [(gradient, ()), (second, ()), (mapped, ((3,),))]:
            check(each)
            yield execute(optimise(each), inputs(seed, *arguments))

    def forced(iterations, tape, *_):
        length = 1 + seed // 2 % 2
        return SegmentLayout(0 * tape + length, iterations > 1, (iterations > 1) & (length == 1))

    monkeypatch.setenv(SETTING, "inf")
    expected = list(derivatives())
    monkeypatch.setenv(SETTING, "0.000001")
    monkeypatch.setattr(SegmentLayout, "of", forced)
    for got, want in zip(derivatives(), expected, strict=True):
        assert_close(got, want, 1e-9)
