"""Banded systems, against SciPy and finite differences."""

import numpy as np
import pytest
from scipy import linalg
from scipy_models.oracle import assert_same, check, compiled, normal, sampled, slow

import numlift as nl


def definite(x):
    return x + 9.0 * (np.arange(len(x)) == 0)[:, None]


def cholesky_solution(x):
    factor = linalg.cholesky_banded(definite(x[:3] + 1j * x[1:])[::-1])
    return factor, linalg.cho_solve_banded((factor, False), x[3])


CASES = {
    "tridiagonal": (lambda x: linalg.solve_banded((1, 1), x[:3], x[3]), (4, 7)),
    "uneven": (lambda x: linalg.solve_banded((2, 1), x[:4], x[4:].T), (6, 7)),
    "upper": (lambda x: linalg.solve_banded((0, 2), x[:3], x[3]), (4, 5)),
    "definite": (lambda x: linalg.solveh_banded(definite(x[:3]), x[3], lower=True), (4, 6)),
    "lower": (lambda x: linalg.solve_banded((2, 0), x[:3], x[3]), (4, 5)),
    "diagonal": (lambda x: linalg.solve_banded((0, 0), x[:1], x[1]), (2, 5)),
    "wide": (lambda x: linalg.solve_banded((6, 5), x[:12], x[12]), (13, 9)),
    "wider than long": (lambda x: linalg.solve_banded((3, 3), x[:7], x[7]), (8, 2)),
    "complex": (lambda x: linalg.solve_banded((1, 2), x[:4] + 1j * x[1:], x[4]), (5, 6)),
    "stack": (lambda x: linalg.solve_banded((1, 1), x, x[0].T), (2, 3, 5)),
    "integers": (lambda x: linalg.solve_banded([1, 1], [[0, 1, 2], [4, 0, 6], [1, 1, 0]], x), (3,)),
    "hermitian": (lambda x: linalg.solveh_banded(definite(x[:2] + 1j * x[1:])[::-1], x[2]), (3, 6)),
    "cholesky": (lambda x: linalg.cholesky_banded(definite(x), lower=True), (3, 6)),
    "cho_solve": (cholesky_solution, (4, 6)),
    "wide definite": (lambda x: linalg.solveh_banded(definite(x[:7])[::-1], x[7]), (8, 9)),
}


@pytest.mark.parametrize("name", sampled(CASES, 6))
def test_solutions_and_their_derivatives(name):
    function, shape = CASES[name]
    check(function, normal(*shape))


@pytest.mark.parametrize("reach", [1, pytest.param(6, marks=slow)])
def test_failures_are_scipys(reach):
    solve = compiled(lambda bands: linalg.solve_banded((reach, reach), bands, bands[0]))
    with pytest.raises(linalg.LinAlgError, match="singular"):
        solve(np.zeros((2 * reach + 1, 9)))
    with pytest.raises(ValueError, match="infs or NaNs"):
        solve(np.full((2 * reach + 1, 9), np.nan))
    with pytest.raises(linalg.LinAlgError, match="positive definite"):
        compiled(lambda bands: linalg.solveh_banded(bands, bands[0]))(normal(reach + 1, 9))


@slow
def test_a_long_system_of_any_order_and_precision():
    def solve(x):
        return linalg.solve_banded((1, 1), definite(x[:3])[np.array([1, 0, 2])], x[3])

    run, gradient = compiled(solve), compiled(nl.grad(lambda x: solve(x).sum()))
    for order in (5, 300_000, 1, 2, 17):
        x = normal(4, order)
        assert_same(run(x), solve(x))
        assert_same(gradient(x), nl.grad(lambda x: solve(x).sum())(x))
    x = normal(4, 6).astype(np.float32)
    single = CASES["tridiagonal"][0]
    assert_same(compiled(single)(x), single(x), 1e-4)
