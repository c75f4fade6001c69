"""The options of ``solve_ivp`` and ``odeint``: Jacobians, their bands, and LSODA's own limits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse
from scipy.integrate import ODEintWarning, odeint, solve_ivp
from scipy_models.oracle import assert_same, compiled, normal, sampled, slow

import numlift as nl

N = 24
TOLERANCES = {"rtol": 1e-7, "atol": 1e-10}
# Stiff transport, with two diagonals below and one above.
A = 1e3 * (0.3 * np.eye(N, k=-2) + 0.4 * np.eye(N, k=-1) - 1.7 * np.eye(N) + np.eye(N, k=1))
BANDS = np.array([np.roll(np.pad(np.diag(A, k), (0, abs(k))), max(k, 0)) for k in (1, 0, -1, -2)])
START = 2 + normal(N)
SHUFFLE = np.argsort(normal(N, seed=2))
SHUFFLED = A[SHUFFLE][:, SHUFFLE]
EXACT = linalg.expm(0.1 * A) @ START


def transport(rate, method, matrix=A, start=START, **options):
    slope = lambda t, y, rate: rate * (matrix @ y)  # noqa: E731
    return solve_ivp(slope, (0, 1), start, method, [1], args=(rate,), **TOLERANCES, **options)


def by_odeint(rate, start=START, **options):
    slope = lambda y, t, rate: rate * (A @ y)  # noqa: E731
    return odeint(slope, start, [0, 1], (rate,), **TOLERANCES, **options)[-1]


def shuffled(rate, **options):
    run = transport(rate, "BDF", SHUFFLED, START[SHUFFLE], **options)
    return run.y[np.argsort(SHUFFLE), 0]


STRUCTURED = {
    "pattern in any order": lambda r: shuffled(r, jac_sparsity=SHUFFLED != 0),
    "sparse pattern": lambda r: shuffled(r, jac_sparsity=sparse.csr_array(SHUFFLED)),
    "sparse constant": lambda r: shuffled(r, jac=sparse.csc_matrix(0.1 * SHUFFLED)),
    "sparse function": lambda r: shuffled(r, jac=lambda t, y, r: r * sparse.csr_array(SHUFFLED)),
    "bands": lambda r: transport(r, "LSODA", lband=2, uband=1).y[:, 0],
    "wide bands": lambda r: by_odeint(r, ml=7, mu=5),
    "packed": lambda r: by_odeint(r, ml=2, mu=1, Dfun=lambda y, t, r: r * BANDS, mxstep=5000),
    "LSODA's orders": lambda r: by_odeint(r, ml=2, mu=1, Dfun=lambda y, t, r: r * BANDS, mxords=4),
}


@pytest.mark.parametrize("name", sampled(STRUCTURED, 100))
def test_a_jacobians_structure_is_used(name):
    f = nl.value_and_grad(lambda r: STRUCTURED[name](r) @ START)
    assert_allclose(compiled(f)(0.1), [EXACT @ START, A @ EXACT @ START], rtol=1e-4)
    program = str(nl.trace(f)(0.1))
    assert "band_factors" in program and f"complex128[2, {N}, {N}]" not in program


@slow
@pytest.mark.parametrize("name", STRUCTURED)
def test_values_with_a_structured_jacobian(name):
    assert_same(compiled(STRUCTURED[name])(0.1), EXACT, 1e-4)


@slow
def test_an_adjoint_has_the_transposed_bands():
    gradient = compiled(nl.grad(lambda y: by_odeint(0.1, y, ml=2, mu=1) @ START))(START)
    assert_same(gradient, START @ linalg.expm(0.1 * A), 1e-5)


@slow
@pytest.mark.parametrize(
    "options",
    [
        {"method": "Radau", "jac": lambda t, y, r: r * A},
        {"method": "BDF", "jac": lambda t, y, r: r * sparse.csr_array(A)},
        {"method": "BDF", "jac_sparsity": A},
        {"method": "LSODA", "jac": lambda t, y, r: r * BANDS, "lband": 2, "uband": 1},
    ],
)
def test_a_right_jacobian_takes_the_steps_of_a_dense_one(options):
    dense = compiled(lambda r: transport(r, options["method"]).nfev)(0.1)
    assert compiled(lambda r: transport(r, **options).nfev)(0.1) <= 1.1 * dense


@slow
def test_a_wrong_jacobian_slows_a_solve_but_leaves_its_derivative():
    def solve(rate, error):
        run = transport(rate, "Radau", jac=lambda t, y, r: error * r * A)
        return run.y[:, 0] @ START, run.nfev

    f, slope = compiled(solve), compiled(nl.grad(solve, has_aux=True))
    assert f(0.1, 3.0)[1] > 1.3 * f(0.1, 1.0)[1]
    for error in (0.0, -1.0, 1e12, np.nan):
        assert_allclose(slope(0.1, error)[0], A @ EXACT @ START, rtol=1e-5)


@slow
def test_col_deriv_transposes_the_jacobian():
    def solve(rate, jacobian, col_deriv):
        return by_odeint(rate, Dfun=lambda y, t, r: r * jacobian, col_deriv=col_deriv)

    by_rows, by_columns = compiled(lambda r: solve(r, A, 0)), compiled(lambda r: solve(r, A.T, 1))
    assert_same(by_columns(0.1), by_rows(0.1), 1e-13)


def test_jacobians_of_the_wrong_shape_are_refused():
    with pytest.raises(ValueError, match="`jac`"):
        compiled(lambda r: transport(r, "Radau", jac=A[1:]).y)(0.1)
    with pytest.raises(RuntimeError, match="shape"):
        compiled(lambda r: by_odeint(r, Dfun=lambda y, t, r: A[1:]))(0.1)


def test_an_option_of_another_method_gets_scipys_warning():
    with pytest.warns(UserWarning, match="no effect for a chosen solver: `jac`, `lband`."):
        compiled(lambda r: transport(r, "RK23", jac=None, lband=1).y)(1e-3)
    with pytest.raises(nl.errors.UnsupportedError, match="`min_step`"):
        nl.grad(lambda r: transport(r, "LSODA", min_step=1e-9).y[0, 0])(0.1)


def swing(speed, times, **options):
    return odeint(lambda y, t: [speed * y[1], -speed * y[0]], [1, 0], times, **options)


def test_a_low_mxstep_fails_where_scipys_does():
    def solve(speed):
        return swing(speed, [0, 1, 20, 21], mxstep=50, full_output=True)

    f = compiled(solve)
    (got, report), (want, expected) = f(0.1), solve(0.1)
    assert_same(got, want, 1e-14)
    assert report.keys() == expected.keys() and (report["nst"] == expected["nst"]).all()
    with pytest.warns(ODEintWarning, match="Excess work"):
        got, report = f(1.0)
    assert report["message"].startswith("Excess work")
    assert_allclose(got[:, 0], [1, np.cos(1), np.nan, np.nan], rtol=1e-6)


@slow
def test_mxstep_limits_the_steps_between_two_times():
    def last(speed, **options):
        return swing(speed, [0, 1, 2000], **options)[:, 0]

    with pytest.warns(ODEintWarning, match="Excess work"):
        slopes = compiled(nl.jacrev(last))(1.0)
    assert_allclose(slopes, [0, -np.sin(1), np.nan], rtol=1e-6)
    assert_allclose(compiled(lambda s: last(s, mxstep=30_000))(1.0)[2], np.cos(2000), atol=1e-4)
