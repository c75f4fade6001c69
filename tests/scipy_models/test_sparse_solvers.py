"""The sparse solvers against SciPy, and their derivatives against those of dense ones."""

import os

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import linalg

import numlift as nl
from numlift.errors import UnsupportedError

EVERYTHING = bool(os.environ.get("NUMLIFT_TEST_ALL"))
SIZE, THETA = 9, np.array([0.8, 0.3, -0.6])
GRID = np.linspace(0, 1, SIZE)
STEPS = sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(SIZE - 1, SIZE)).tocsr()
FIXED = sparse.csc_array(STEPS.T @ STEPS + sparse.eye_array(SIZE, k=2) + 2 * sparse.eye_array(SIZE))
FACTORS = linalg.splu(FIXED)
SOLVE = linalg.factorized(FIXED)


def symmetric(theta):
    weights = sparse.diags_array(np.exp(theta[0] * GRID[1:]))
    return (STEPS.T @ weights @ STEPS + sparse.eye_array(SIZE) * (1 + theta[1])).tocsr()


def general(theta):
    return (symmetric(theta) + theta[1] * sparse.eye_array(SIZE, k=2)).tocsc()


def complex_general(theta):
    return general(theta) + 1j * theta[0] * FIXED


def hermitian(theta):
    return symmetric(theta) + 0.2j * theta[0] * (FIXED - FIXED.T)


def lower(theta):
    return sparse.tril(general(theta), format="csr")


def fixed(theta):
    return FIXED


def as_operator(a):
    return linalg.LinearOperator(a.shape, lambda x: a @ x)


def summed(a):
    return 2 * as_operator(a) - linalg.aslinearoperator(a)


def jacobi(a):
    return sparse.diags_array(1 / a.diagonal())


def incomplete(a):
    return linalg.LinearOperator(a.shape, linalg.spilu(a, drop_tol=0.3).solve, dtype=a.dtype)


TIGHT = {"rtol": 1e-13}
SOLVERS = {
    "spsolve": (general, linalg.spsolve),
    "cg": (symmetric, lambda a, b: linalg.cg(a, b, **TIGHT)[0]),
    "gmres": (general, lambda a, b: linalg.gmres(as_operator(a), b, restart=4, **TIGHT)[0]),
    "splu": (general, lambda a, b: linalg.splu(a.T.tocsc()).solve(b, "T")),
    "outside": (fixed, lambda a, b: FACTORS.solve(b)),
    "bicgstab": (general, lambda a, b: linalg.bicgstab(a, b, M=jacobi(a), **TIGHT)[0]),
    "triangular": (lower, linalg.spsolve_triangular),
    "spsolve by rows": (general, lambda a, b: linalg.spsolve(a.tocsr(), np.c_[b, b])[:, 1]),
    "spsolve complex": (complex_general, linalg.spsolve),
    "inv": (general, lambda a, b: linalg.inv(a) @ b),
    "splu adjoint": (complex_general, lambda a, b: linalg.splu(a.conj().T.tocsc()).solve(b, "H")),
    "factorized": (general, lambda a, b: linalg.factorized(a)(b)),
    "factorized outside": (fixed, lambda a, b: SOLVE(b)),
    "splu of a constant": (fixed, lambda a, b: linalg.splu(a).solve(b)),
    "upper": (lambda t: lower(t).T, lambda a, b: linalg.spsolve_triangular(a, b, lower=False)),
    "cg dense": (symmetric, lambda a, b: linalg.cg(a.toarray(), b, M=jacobi(a), **TIGHT)[0]),
    "cg warm": (symmetric, lambda a, b: linalg.cg(a, b, linalg.spsolve(a, b))[0]),
    "cg complex": (hermitian, lambda a, b: linalg.cg(a, b[:, None], **TIGHT)[0]),
    "cg of sums": (symmetric, lambda a, b: linalg.cg(summed(a), b, **TIGHT)[0]),
    "gmres spilu": (general, lambda a, b: linalg.gmres(a, b, "Mb", M=incomplete(a), **TIGHT)[0]),
    "gmres complex": (complex_general, lambda a, b: linalg.gmres(a, b, **TIGHT)[0]),
    "bicgstab complex": (complex_general, lambda a, b: linalg.bicgstab(a, b, **TIGHT)[0]),
}  # fmt: skip


def model(matrix, solve):
    def function(theta):
        x = solve(matrix(theta), np.sin(3 * GRID) * theta[2] + theta[2] * theta[0])
        return np.sum(np.sin(x.real + x.imag + GRID))

    return function


def dense(a, b):
    return np.linalg.solve(a.toarray(), b)


def close(got, want, tolerance=1e-8):
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", list(SOLVERS)[: None if EVERYTHING else 5])
def test_value_and_gradient(name):
    matrix, solve = SOLVERS[name]
    function = model(matrix, solve)
    compiled = nl.jit(nl.value_and_grad(function), fallback="error")
    for theta in (THETA, THETA * [1, 0, 0]):  # At the second, the right-hand side is zero.
        value, gradient = compiled(theta)
        close(value, function(theta))
        close(gradient, nl.grad(model(matrix, dense))(theta))


@pytest.mark.parametrize("name", list(SOLVERS)[: None if EVERYTHING else 1])
def test_second_order_in_a_batch(name):
    matrix, solve = SOLVERS[name]
    points, function = np.array([THETA, THETA / 2]), model(matrix, solve)
    want = nl.vmap(nl.hessian(model(matrix, dense)))(points)
    close(nl.jit(nl.vmap(nl.hessian(function)), fallback="error")(points), want)
    close(nl.jacrev(nl.grad(function))(THETA), want[0])
    close(nl.jacfwd(nl.jacfwd(function))(THETA), want[0])


@pytest.mark.parametrize("options", [{"rtol": 1e-2}, {"maxiter": 2}, {"atol": 0.5, "x0": GRID}])
@pytest.mark.parametrize("solver", [linalg.cg, linalg.bicgstab, linalg.gmres])
def test_iterations_stop_where_scipys_do(solver, options):
    options = options | ({"restart": 2} if solver is linalg.gmres else {})

    def function(theta):
        return solver(symmetric(theta), np.cos(5 * GRID), **options)

    (x, info), want = nl.jit(function, engine="numpy", fallback="error")(THETA), function(THETA)
    close(x, want[0], 1e-11)
    assert info == want[1]


def test_a_solve_that_has_not_converged_has_no_derivative():
    function = model(symmetric, lambda a, b: linalg.cg(a, b, maxiter=2)[0])
    with pytest.raises(UnsupportedError, match="iterative solve does not converge"):
        nl.grad(function)(THETA)


def test_factors_that_are_replaced_give_no_stale_result():
    factors, compiled = FACTORS, nl.jit(lambda b: factors.solve(b), fallback="error")
    close(compiled(GRID), FACTORS.solve(GRID))
    factors = linalg.splu(2 * FIXED)
    close(compiled(GRID), FACTORS.solve(GRID) / 2)


def test_the_factors_give_the_logarithm_of_the_determinant():
    def by_factors(theta):
        factors = linalg.splu(general(theta))
        return np.sum(np.log(abs(factors.U.diagonal()))) + np.sum(np.log(factors.L.diagonal()))

    def entries(theta):
        factors = linalg.splu(general(theta))
        return factors.L.toarray()[factors.perm_r] @ factors.U.toarray()[:, factors.perm_c]

    want = nl.hessian(lambda theta: np.linalg.slogdet(general(theta).toarray())[1])(THETA)
    close(nl.hessian(by_factors)(THETA), want)
    close(nl.jacfwd(entries)(THETA), nl.jacfwd(lambda theta: general(theta).toarray())(THETA))


def test_singular_matrices_fail_as_in_scipy():
    def diagonal(x):
        return sparse.diags_array(x, format="csc")

    x = np.array([1.0, 0.0])
    with pytest.warns(linalg.MatrixRankWarning):
        assert np.isnan(nl.jit(lambda x: linalg.spsolve(diagonal(x), x))(x)).all()
    with pytest.raises(RuntimeError, match="singular"):
        nl.jit(lambda x: linalg.splu(diagonal(x)).solve(x))(x)
    with pytest.raises(np.linalg.LinAlgError):
        nl.jit(lambda x: linalg.spsolve_triangular(diagonal(x), x))(x)


@pytest.mark.parametrize(
    ("solve", "name"),
    [
        (lambda a, b: linalg.cg(a, b, callback=print)[0], "callback"),
        (lambda a, b: linalg.splu(a).nnz * b, "`nnz`"),
        (linalg.spsolve_triangular, "triangular"),
        (lambda a, b: linalg.spilu(a).solve(b), "spilu"),
    ],
)
def test_refusals(solve, name):
    with pytest.raises(UnsupportedError, match=name):
        nl.grad(model(general, solve))(THETA)


def test_time_steps_and_their_derivatives_share_one_factorisation(monkeypatch):
    def stepped(a, b):
        factors = linalg.splu(a)
        for _ in range(100):
            b = factors.solve(b)
        return b

    function, count = (
        model(lambda t: sparse.eye_array(SIZE, format="csc") + general(t) / 99, stepped),
        [],
    )
    compiled = nl.jit(nl.grad(function), fallback="error")
    compiled(THETA / 2)
    merge = sparse.csc_array.sum_duplicates  # SciPy calls it before each factorisation.
    monkeypatch.setattr(sparse.csc_array, "sum_duplicates", lambda a: count.append(merge(a)))
    gradient = compiled(THETA)
    assert len(count) == 1
    steps = 1e-7 * np.eye(3)
    want = [(function(THETA + h) - function(THETA - h)) / 2e-7 for h in steps]
    close(gradient, want, 1e-6)


@pytest.mark.skipif(not EVERYTHING, reason="needs NUMLIFT_TEST_ALL=1")
@pytest.mark.parametrize("name", ["spsolve", "cg"])
def test_inside_nuts(name):
    def means(solve):
        function = model(lambda t: symmetric(t * [1, 0, 1]), solve)
        fit = nl.mcmc.nuts(
            lambda t: function(t) - 8 * t @ t,
            THETA,
            key=nl.random.key(0),
            progress=False,
            chains=1,
            draws=300,
            warmup=150,
        )
        return fit.draws.mean(axis=(0, 1))

    close(means(SOLVERS[name][1]), means(dense), 0.1)
