"""Dense factorisations, matrix functions and equations, against SciPy and finite differences."""

import numpy as np
import pytest
from scipy import linalg as la
from scipy_models.oracle import (
    assert_same,
    check,
    compiled,
    normal,
    sampled,
    slope,
    slow,
    weighted_sum,
)

import numlift as nl
from numlift.errors import UnsupportedError


def positive(a):
    return a @ a.conj().T / len(a) + np.eye(len(a))


def stable(a):
    return a / (3 * len(a) ** 0.5)


def twisted(a):
    return a + 1j * np.sin(a[::-1])


def riccati(solve, x, **options):
    return solve(x[:, :3], x[:, 3:5], positive(x[:, 5:8]), positive(x[:2, 8:10]), **options)


def descriptor(solve, x):
    return riccati(solve, x, e=np.eye(3) + x[:, 2:5] / 5, s=x[:, 6:8] / 9)


def moduli(results):
    return results[0], *(abs(x) ** 2 for x in results[1:])


CASES = {
    "lu_solve": (lambda a: la.lu_solve(la.lu_factor(a[:4]), a[4]), (5, 4)),
    "inv": (lambda a: (la.inv(a), la.det(a), la.inv(positive(a) + a / 9, assume_a="pos")), (3, 3)),
    "triangular inv": (lambda a: la.inv(a, assume_a="upper triangular"), (2, 3, 3)),
    "norm": (lambda a: (la.norm(a), la.norm(a[0]), la.norm(a, 1), la.norm(a, axis=0)), (3, 4)),
    "pinv": (lambda a: (la.pinv(a), *la.pinv(a, atol=0.01, return_rank=True)), (4, 3)),
    "pinvh": (lambda a: la.pinvh(a, lower=False), (3, 3)),
    "lstsq": (lambda a: la.lstsq(a[:, :2], a[:, 2]), (5, 3)),
    "generalised eigh": (lambda a: la.eigh(a[0], positive(a[1])), (2, 4, 4)),
    "wide lstsq": (lambda a: la.lstsq(a[:, :3], a[:, 3:], lapack_driver="gelsy"), (2, 5)),
    "svd": (lambda a: (la.svd(a, full_matrices=False), la.svdvals(a)), (4, 3)),
    "qr": (lambda a: (la.qr(a), la.qr(a, mode="r"), la.qr(a, mode="economic")), (4, 3)),
    "pivoted qr": (lambda a: la.qr(a, pivoting=True), (3, 4)),
    "lu": (lambda a: (la.lu(a), la.lu(a.T, permute_l=True), la.lu(a, p_indices=True)), (4, 3)),
    "adjoint lu_solve": (lambda a: la.lu_solve(la.lu_factor(twisted(a)), a, trans=2), (3, 3)),
    "sqrtm": (lambda a: la.sqrtm(positive(a) + a / 3), (3, 3)),
    "polar": (lambda a: (la.polar(a), la.polar(a[:2], "left"), la.polar(a[:3])), (4, 3)),
    "bases": (lambda a: [x @ x.T for x in (la.orth(a.T), la.null_space(a**2))], (2, 4)),
    "eigh": (lambda a: moduli(la.eigh(a, lower=False)), (4, 4)),
    "some of eigh": (lambda a: la.eigh(a[0], positive(a[1]), subset_by_index=[1, 2]), (2, 4, 4)),
    "eigh by value": (lambda a: la.eigh(a, subset_by_value=(0, np.inf)), (4, 4)),
    "eigh of type 2": (lambda a: la.eigh(a[0], positive(a[1]), type=2), (2, 3, 3)),
    "discrete riccati": (lambda x: riccati(la.solve_discrete_are, x), (3, 10)),
    "eigh of type 3": (lambda a: la.eigh(a[0], positive(a[1]), type=3, lower=False), (2, 3, 3)),
    "complex eigh": (lambda a: moduli(la.eigh(twisted(a), positive(twisted(a)))), (3, 3)),
    "eigvalsh": (lambda a: la.eigvalsh(a, positive(a[0]), subset_by_index=(0, 1)), (2, 3, 3)),
    "tridiagonal": (lambda a: la.eigh_tridiagonal(a[0], a[1, 1:]), (2, 5)),
    "some of a tridiagonal": (
        lambda a: la.eigh_tridiagonal(a[0], a[1, 1:], select="i", select_range=(1, 2)),
        (2, 5),
    ),
    "eig": (lambda a: (la.eig(a), la.eigvals(a)), (3, 3)),
    "logm": (lambda a: la.logm(np.eye(3) + stable(a)), (3, 3)),
    "left eig": (lambda a: moduli(la.eig(a, left=True)), (3, 3)),
    "generalised eig": (lambda a: moduli(la.eig(*a, left=True)), (2, 3, 3)),
    "singular pencil": (lambda a: np.sort(abs(la.eigvals(a, np.diag([1, 0, 2]))))[:2], (3, 3)),
    "complex sqrtm": (lambda a: la.sqrtm(twisted(a)), (3, 3)),
    "complex logm": (lambda a: la.logm(twisted(a)), (3, 3)),
    "power": (lambda a: la.fractional_matrix_power(np.eye(3) + stable(a), a[0, 0]), (3, 3)),
    "solve_toeplitz": (lambda a: la.solve_toeplitz((a[0], a[1]), a[2:].T), (4, 5)),
    "sylvester": (lambda a: la.solve_sylvester(a[:, :3], a[:2, 3:5], a[:, 5:]), (3, 7)),
    "large sylvester": (
        lambda a: la.solve_sylvester(a * normal(10, 10), normal(9, 9), normal(10, 9)),
        (10,),
    ),
    "lyapunov": (lambda a: la.solve_continuous_lyapunov(twisted(a[0]), a[1] + 0j), (2, 3, 3)),
    "discrete lyapunov": (lambda a: la.solve_discrete_lyapunov(stable(a[0]), a[1]), (2, 3, 3)),
    "large lyapunov": (
        lambda a: la.solve_discrete_lyapunov(stable(a * normal(11, 11)), np.diag(a)),
        (11,),
    ),
    "riccati": (lambda x: riccati(la.solve_continuous_are, x), (3, 10)),
    "special matrices": (
        lambda a: (
            la.toeplitz(a, a[0, 1:]),
            la.hankel(*a),
            la.circulant(a),
            la.block_diag(a, 2, a[0]),
        ),
        (2, 3),
    ),
    "descriptor": (lambda x: descriptor(la.solve_continuous_are, x), (3, 10)),
    "discrete descriptor": (lambda x: descriptor(la.solve_discrete_are, twisted(x)), (3, 10)),
    "toeplitz product": (lambda a: la.matmul_toeplitz((twisted(a[0]), a[1, 1:]), a[2, 1:]), (3, 4)),
    "solve_circulant": (lambda a: la.solve_circulant(a[0], a[1:].T), (3, 4)),
    "followed matrices": (
        lambda a: (la.companion(a[0]), la.leslie(a[0], a[1, 1:]), la.khatri_rao(a, a)),
        (2, 4),
    ),
    "followed functions": (lambda a: (la.cosm(a), la.sinhm(a), la.diagsvd(a[0], 2, 3)), (2, 2)),
}


@pytest.mark.parametrize("name", sampled(CASES, 7))
def test_results_and_their_derivatives(name):
    function, shape = CASES[name]
    check(function, normal(*shape))


def spectral_function(a):
    values, vectors = la.eigh(a, 2 * np.eye(3))
    return (vectors * np.exp(values)) @ vectors.T


REPEATED = {
    "logm": la.logm,
    "sqrtm": la.sqrtm,
    "power": lambda a: la.fractional_matrix_power(a, 0.3).real,
    "polar": la.polar,
    "lyapunov": lambda a: la.solve_continuous_lyapunov(a, normal(3, 3)),
    "eigh": spectral_function,
}


@pytest.mark.parametrize("shear", [0, pytest.param(1, marks=slow)])
@pytest.mark.parametrize("name", sampled(REPEATED, 6))
def test_derivatives_hold_at_the_identity_and_at_a_jordan_block(name, shear):
    def scalar(a):
        return weighted_sum(REPEATED[name](a))

    a, direction = np.eye(3) + shear * np.eye(3, k=1), normal(3, 3)
    gradient = compiled(nl.grad(scalar))
    assert_same(np.sum(gradient(a) * direction), slope(scalar, a, direction), 1e-6)
    curvature = np.tensordot(compiled(nl.hessian(scalar))(a), direction)
    assert_same(curvature, slope(gradient, a, direction), 1e-5)


def test_the_dtype_of_a_root_follows_the_matrix():
    root, matrices = compiled(lambda a: la.sqrtm(a)), [np.eye(2), np.diag([1.0, -4.0])]
    for a in matrices:
        assert_same(root(a), la.sqrtm(a))
    with pytest.raises(UnsupportedError, match="Pass the matrix as complex"):
        compiled(nl.vmap(lambda a: la.sqrtm(a)))(np.stack(matrices))


@slow
@pytest.mark.parametrize("function", [la.sqrtm, la.logm])
def test_a_real_matrix_with_a_complex_result(function):
    def scalar(a):
        return weighted_sum(function(a + a.T))

    a, direction = normal(3, 3), normal(3, 3, seed=1)
    gradient = compiled(nl.grad(scalar))
    assert_same(np.sum(gradient(a) * direction), slope(scalar, a, direction), 1e-6)
    curvature = np.tensordot(compiled(nl.hessian(scalar))(a), direction)
    assert_same(curvature, slope(gradient, a, direction), 1e-5)


@slow
def test_the_lowest_modes_of_two_equal_chains_have_a_smooth_projector():
    def scalar(d):
        e = -1.0 * (np.arange(9) != 4)
        values, vectors = la.eigh_tridiagonal(d, e, select="i", select_range=(0, 1))
        return weighted_sum((vectors * values) @ vectors.T)

    d, direction = np.tile(normal(5), 2), normal(10)
    found = np.sum(compiled(nl.grad(scalar))(d) * direction)
    assert_same(found, slope(scalar, d, direction), 1e-6)


@pytest.mark.filterwarnings("ignore:Matrix is singular")
@pytest.mark.parametrize("mode", [nl.grad, pytest.param(nl.jacfwd, marks=slow)])
def test_the_root_of_a_singular_matrix_has_no_derivative_but_a_badly_scaled_one_has(mode):
    gradient = compiled(mode(lambda a: np.trace(la.sqrtm(a).real)))
    np.testing.assert_allclose(gradient(np.diag([1e8, 1e-8])), np.diag([5e-5, 5e3]))
    with pytest.raises(UnsupportedError, match="singular"):
        gradient(np.ones((2, 2)))


def test_eigenvectors_have_scipys_signs():
    for a in (normal(6, 6), np.eye(6)):
        assert_same(compiled(lambda a: la.eigh(a))(a), la.eigh(a))


FAILURES = {
    "no stabilising gain": lambda a: la.solve_continuous_are(a, 0 * a, a, a),
    "skew weights": lambda a: la.solve_discrete_are(a, a, a + np.eye(2, k=1), a),
    "indefinite": lambda a: la.eigh(a, -a),
    "index": lambda a: la.eigh(a, subset_by_index=[0, 2]),
    "driver": lambda a: la.eigh(a, a, driver="evr"),
    "singular": lambda a: la.inv(0 * a),
    "singular minor": lambda a: la.solve_toeplitz(a[1], a[0]),
    "unit root": lambda a: la.solve_discrete_lyapunov(a, a),
    "circulant": lambda a: la.solve_circulant(a.sum(0), a[0]),
    "not finite": lambda a: la.det(a + np.inf),
    "not square": lambda a: la.logm(a[:1]),
}


@pytest.mark.parametrize("name", sampled(FAILURES, 6))
def test_failures_are_scipys(name):
    with pytest.raises(ValueError) as scipys:
        FAILURES[name](np.eye(2))
    with pytest.raises(scipys.type):
        compiled(FAILURES[name])(np.eye(2))
