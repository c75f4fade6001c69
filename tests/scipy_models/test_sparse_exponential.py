"""``expm_multiply``: SciPy's values, and the true derivatives."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator, expm_multiply
from scipy_models.oracle import assert_same, check, compiled, normal, sampled, slow

import numlift as nl

DENSE, B = normal(9, 9) * (normal(9, 9, seed=1) > 0) - 2 * np.eye(9), normal(9)
A = sparse.csr_array(DENSE)
ACTIONS = {
    "times": lambda p: expm_multiply(p[0] * DENSE, B + p[1], p[1], 3 * p[0], 4, endpoint=False),
    "sparse": lambda p: expm_multiply(p[0] * A, p[1] * B),
    "columns": lambda p: expm_multiply(sparse.csc_matrix(A) * p[0], normal(9, 2) + p[1]),
    "complex": lambda p: expm_multiply(4j * p[0] * (A + A.T), B + p[1], traceA=p[1]),
    "zero matrix": lambda p: expm_multiply((p[0] - 0.7) * DENSE, B + p[1]),
    "constant matrix": lambda p: expm_multiply(A, B, start=0, stop=p[0] + p[1], num=3),
}


@pytest.mark.parametrize("name", sampled(ACTIONS, 100))
def test_actions_are_scipys(name):
    check(ACTIONS[name], [0.7, 0.2], 1e-12, is_thorough=name == "times")


@slow
def test_one_program_serves_every_norm():
    f = compiled(lambda t: expm_multiply(t * DENSE, B))
    for t in (1e-3, 0.0, -4.0, 60.0):
        assert_same(f(t), expm_multiply(t * DENSE, B), 1e-11)
    assert f.compilations == 1


def test_an_operator_is_refused_by_name():
    with pytest.raises(nl.errors.UnsupportedError, match="`LinearOperator`"):
        nl.grad(lambda t: expm_multiply(aslinearoperator(A), t * B, traceA=0.0)[0])(1.0)
