"""Ufuncs without vector code run through their own inner loops."""

import numpy as np
import pytest
from scipy import special

import numlift as nl
from numlift.engines.native import python_calls


@pytest.fixture(autouse=True)
def _forbid_python(monkeypatch):
    monkeypatch.setattr(python_calls, "evaluate_equation", None)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(), (0,), (5,), (3, 7), (2049,), (3, 2048)])
def test_same_bits_as_scipy(shape, dtype):
    def f(x, a):
        return special.betainc(a, 2.0, x), special.j0(x.T), special.expn(2, x)

    x = np.random.default_rng(0).uniform(size=shape).astype(dtype)
    for got, want in zip(nl.jit(f)(x, 1.5), f(x, 1.5), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_strided_operands_and_run_time_sizes():
    def f(x):
        return special.k0(x[::-2]), special.i1(x[x > 0.3])

    compiled, rng = nl.jit(f), np.random.default_rng(1)
    for x in rng.uniform(size=(2, 9000)):
        for got, want in zip(compiled(x), f(x), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


def test_inside_a_loop():
    def f(x):
        for _ in range(200):
            x = special.j0(x)
        return x

    assert nl.jit(f)(0.3) == f(0.3)
