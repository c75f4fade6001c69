"""The limits of masked, slow and loose solvers, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from transforms import masked_solvers as masked
from transforms.masked_solvers import SPREAD

import numlift as nl
from numlift.errors import UnsupportedError

A = 0.8
MASKED = [*masked.ON_SCALARS, *masked.ON_VECTORS]


def named(f):
    return f.__name__


def total_of(solver):
    """The sum of a solver's results as a function, and its roots at ``A``."""
    roots = np.sqrt(A * SPREAD) if solver in masked.ON_VECTORS else np.sqrt(A)
    return lambda a, start: np.sum(solver(a, start)), roots


def as_it_is(f):
    return f


@pytest.mark.parametrize("solver", MASKED, ids=named)
def test_a_mask_on_a_tolerance_has_the_slope_of_the_limit(solver):
    total, roots = total_of(solver)
    value, slope = nl.value_and_grad(total)(A, roots)
    assert value == total(A, roots)
    assert_allclose(slope, roots.sum() / (2 * A), rtol=1e-8)


@pytest.mark.parametrize("solver", MASKED[::4], ids=named)
def test_a_compiled_mask_from_any_start(solver):
    total, roots = total_of(solver)
    slope = nl.jit(nl.jacfwd(total))
    partly_warm = np.where(np.arange(roots.size).reshape(roots.shape) % 2, roots, 1.0)[()]
    for start in (roots, roots + 1e-11, partly_warm):
        assert_allclose(slope(A, start), roots.sum() / (2 * A), rtol=1e-8)


@pytest.mark.parametrize("second", [nl.hessian, lambda f: nl.grad(nl.grad(f))])
@pytest.mark.parametrize("solver", [masked.by_if, masked.by_done_mask], ids=named)
def test_a_mask_to_second_order(solver, second):
    total, roots = total_of(solver)
    assert_allclose(second(total)(A, roots), -roots.sum() / (4 * A * A), rtol=1e-7)


@pytest.mark.parametrize("solver", [masked.by_if, masked.in_few_iterations], ids=named)
def test_a_mask_under_vmap(solver):
    a = np.array([0.5, 2.0, 4.0])
    starts = np.sqrt(a) + np.array([0, 0.1, 0])
    outside = nl.grad(lambda a, starts: nl.vmap(solver)(a, starts).sum())
    for f in (nl.vmap(nl.grad(solver)), nl.jit(outside)):
        assert_allclose(f(a, starts), 0.5 / np.sqrt(a), rtol=1e-8)


@pytest.mark.parametrize("compiled", [as_it_is, nl.jit])
def test_a_mask_that_also_leaves_out_data(compiled):
    is_valid = SPREAD > 1

    def solve(a, x):
        active = is_valid & (abs(x * x - a * SPREAD) > 1e-12)
        for _ in range(20):
            x = np.where(active, x - 0.1 * (x * x - a * SPREAD), x)
            active &= abs(x * x - a * SPREAD) > 1e-12
        return x

    start = np.where(is_valid, np.sqrt(A * SPREAD), 7.0)
    assert_allclose(compiled(nl.jacfwd(solve))(A, start), is_valid * start / (2 * A), rtol=1e-8)


@pytest.mark.parametrize("stray", [1e12, np.nan])
def test_an_element_that_does_not_converge_spoils_no_other(stray):
    start = np.sqrt(A * SPREAD)
    start[0] = stray
    slopes = nl.jacfwd(masked.by_product)(A, start)
    assert_allclose(slopes[1:], start[1:] / (2 * A), rtol=1e-8)


def test_a_mask_on_an_argument_that_is_solved_in_place():
    def solve(a, x):
        for _ in range(30):
            active = abs(x * x - a * SPREAD) > 1e-12
            x[active] = ((x + a * SPREAD / x) / 2)[active]
        return x.sum()

    roots = np.sqrt(A * SPREAD)
    assert_allclose(nl.jit(nl.grad(solve))(A, roots.copy()), roots.sum() / (2 * A), rtol=1e-8)


@pytest.mark.parametrize("f", masked.LOOKALIKES, ids=named)
def test_a_small_threshold_that_is_no_tolerance_is_left_alone(f):
    assert_allclose(nl.grad(f)(A), (f(A + 1e-7) - f(A - 1e-7)) / 2e-7, rtol=1e-6)


def test_masked_conjugate_gradients():
    def solve(a, x):
        residual = 1 - (a + SPREAD[:3]) * x
        direction, size = residual, residual @ residual
        for _ in range(10):
            if size > 1e-26:
                image = (a + SPREAD[:3]) * direction
                length = size / (direction @ image)
                x, residual = x + length * direction, residual - length * image
                size, old = residual @ residual, size
                direction = residual + size / old * direction
        return x

    solution = 1 / (A + SPREAD[:3])
    assert_allclose(nl.jacfwd(solve)(A, np.zeros(3)), -(solution**2), rtol=1e-6)
    with pytest.raises(UnsupportedError, match="do not make it converge"):
        nl.jacfwd(solve)(A, solution)


@pytest.mark.parametrize(
    "is_open",
    [
        lambda square, a: abs(square - a) / 1e-12 > 1,
        lambda square, a: 1e12 * abs(square - a) > 1,
        lambda square, a: np.sqrt(np.mean(((square - a) / (1e-13 + 1e-13 * abs(square))) ** 2)) > 1,
        lambda square, a: abs(square - a) > 10 * np.spacing(a),
        lambda square, a: not 1 - 1e-12 < square / a < 1 + 1e-12,
        lambda square, a: square - a < -1e-12,
    ],
)
def test_other_spellings_of_a_tolerance(is_open):
    def solve(a, x):
        while is_open(x * x, a):
            x = x - 0.3 * (x * x - a)
        return x

    assert_allclose(nl.grad(solve)(A, np.sqrt(A)), 0.5 / np.sqrt(A), rtol=1e-8)


def masked_with_a_list(a, x):
    path = []
    for _ in range(20):
        x = np.where(abs(x * x - a) < 1e-14, x, (x + a / x) / 2)
        path.append(x)
    return path[-1]


def skipping_with_a_list(a, x):
    errors = []
    for _ in range(20):
        errors.append(abs(x * x - a))
        if errors[-1] > 1e-14:
            x = (x + a / x) / 2
    return x


def branching_with_a_list(a, x):
    x, error, errors = x * np.ones(10), 1.0, []
    for _ in range(12):
        if error > 1e-13:
            new = (x + a / x) / 2
            error, x = np.linalg.norm(new - x), new
        errors.append(error)
    return x[0]


@pytest.mark.parametrize(
    "solve", [masked_with_a_list, skipping_with_a_list, branching_with_a_list], ids=named
)
def test_a_mask_in_a_loop_that_cannot_stay_one_is_checked(solve):
    assert_allclose(nl.grad(solve)(4.0, 1.0), 0.25, rtol=1e-6)
    with pytest.raises(UnsupportedError, match=rf"(?s)does not stay a loop.*in {solve.__name__}"):
        nl.grad(solve)(4.0, 2.0)


def test_a_loop_with_a_list_needs_a_tolerance_that_settles_its_slope():
    def solve(a, tol):
        path = [0.0]
        while abs(path[-1] / 2 - a) > tol:
            path.append(path[-1] / 2 + a)
        return path[-1]

    assert_allclose(nl.grad(solve)(A, 1e-7), 2, rtol=1e-6)
    for tol in (1e-3, 3e-6):
        with pytest.raises(UnsupportedError, match="Tighten its tolerance"):
            nl.grad(solve)(A, tol)


def test_a_series_or_a_decay_with_a_list_keeps_its_own_slope():
    def series(a):
        terms = [a]
        while terms[-1] > 1e-3:
            terms.append(a * a / len(terms) ** 2)
        return sum(terms[1:])

    def decay(a):
        path = [a]
        while path[-1] > 1e-3:
            path.append(path[-1] * a)
        return path[-1]

    assert_allclose(nl.grad(series)(A), 2 * series(A) / A, rtol=1e-12)
    assert_allclose(nl.grad(decay)(A), 31 * A**30, rtol=1e-12)


def contraction(a, x, gap, tol):
    """Tends to ``a * a`` at the rate ``1 - gap``."""
    while True:
        old, x = x, x + gap * (a * a - x)
        if abs(x - old) < tol:
            return x


@pytest.fixture(scope="module")
def slope_of_contraction():
    return nl.jit(nl.jacfwd(contraction))


@pytest.mark.parametrize("start", [0.0, A * A, A * A + 1e-7])
@pytest.mark.parametrize(("gap", "tol"), [(1e-3, 1e-12), (1e-3, 1e-7), (1e-3, 1e-4), (1e-4, 1e-9)])
def test_a_slow_contraction_has_the_slope_of_its_limit(slope_of_contraction, start, gap, tol):
    assert_allclose(slope_of_contraction(A, start, gap, tol), 2 * A, rtol=1e-7)


@pytest.mark.parametrize("tol", [1e-12, 1e-9, 1e-6])
def test_a_very_slow_contraction_is_right_or_refused(slope_of_contraction, tol):
    assert_allclose(slope_of_contraction(A, 0.0, 1e-5, tol), 2 * A, rtol=1e-6)
    for gap in (1e-5, 1e-7, 1e-9):
        with pytest.raises(UnsupportedError, match="do not make it converge"):
            slope_of_contraction(A, A * A, gap, tol)


def test_a_solver_that_converges_too_slowly_to_finish_is_refused():
    def solve(a):
        x, old = 2.0, np.inf
        while abs(x - old) > 1e-6:
            old, x = x, x - (x - 1.5 * a) ** 5
        return x

    with pytest.raises(UnsupportedError, match="do not make it converge"):
        nl.jit(nl.jacfwd(solve))(A)


def test_a_solver_that_cannot_be_probed_must_have_come_far():
    def solve(a, x):
        while abs(nl.callback(float, x / 2 - a, result_type=float)) > 1e-10:
            x = x / 2 + a
        return x

    with pytest.raises(UnsupportedError, match="met its tolerance"):
        nl.grad(solve)(1.0, 2 + 1e-8)


def test_a_loose_tolerance_counts_after_a_warm_start():
    def solve(a, x, tol):
        while abs(x * x - a) > tol:
            x = (x + a / x) / 2
        return x

    def by_change(a, x):
        while True:
            old, x = x, x / 2 + a
            if abs(x - old) < 0.05:
                return x

    for slope in (nl.grad(solve), nl.jit(nl.grad(solve))):
        assert_allclose([slope(4.0, start, 0.05) for start in (2.0, 2.01, 2.1)], 0.25, rtol=1e-9)
        assert slope(4.0, 2.0, 0.5) == 0
    assert_allclose(nl.grad(by_change)(1.0, 1.95), 2, rtol=1e-9)
    assert nl.grad(by_change)(1.0, 0.0) == 2 - 2.0**-5


def test_a_loose_bound_that_is_a_threshold_keeps_the_iterations():
    def chatter(a, x):
        while abs(x - a) > 0.05:
            x = x - 0.03 * np.sign(x - a)
        return x * a

    def shrink(a):
        while abs(a) > 0.05:
            a = a / 3
        return a

    assert nl.grad(chatter)(A, 0.81) == 0.81
    assert_allclose([nl.grad(shrink)(a) for a in (0.0, 0.04, 0.1)], [1, 1, 1 / 3])
