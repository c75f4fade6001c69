"""Ufuncs are told apart by identity, and errors from their inner loops reach the caller."""

import os
import subprocess
import sys
import warnings

import numpy as np
import pytest
from scipy import special

import numlift as nl
from numlift.errors import UnsupportedError


def named(name, function, arity=1):
    numba = pytest.importorskip("numba")
    function.__name__ = name
    return numba.vectorize([f"float64({', '.join(['float64'] * arity)})"])(function).ufunc


def test_names_mean_nothing():
    twice, thrice = named("scale", lambda x: 2 * x), named("scale", lambda x: 3 * x)
    exp, add = named("exp", lambda x: x + 7), named("add", lambda a, b: a - 2 * b, 2)

    def f(x):
        y = x.copy()
        add.at(y, [0, 0], 1.0)
        return twice(x) + thrice(x), exp(x), exp(x[0]), add(x, 1.0), add.accumulate(x), y

    x = np.arange(12.0)
    for engine in ("native", "numpy"):
        np.testing.assert_equal(nl.jit(f, engine=engine, fallback="allow")(x), f(x))
    for ufunc in (twice, thrice):  # The second finds the first's code in the disk cache.
        np.testing.assert_equal(nl.jit(lambda x, f=ufunc: f(x))(x), ufunc(x))
    with pytest.raises(UnsupportedError, match="cannot differentiate"):
        nl.grad(lambda x: exp(x))(1.0)


def test_an_error_in_a_foreign_loop_is_raised():
    def positive(x):
        if x < 0:
            raise ValueError("negative")
        return x

    check = named("positive", positive)

    def by_rows(x):
        y = np.empty_like(x)
        for i in range(len(x)):
            y[i] = check(x[i])
        return y

    def handled(x):
        try:
            return check(x).sum()
        except ValueError:
            return -1.0

    for function in (lambda x: check(x).sum(), by_rows):
        compiled = nl.jit(function)
        for place in (0, 500, -1):
            x = np.ones((1000, 50))
            compiled(x)
            x[place, 3] = -1
            with pytest.raises(ValueError, match="negative"):
                compiled(x)
    compiled = nl.jit(handled, fallback="allow")
    assert [compiled(np.full(3, x)) for x in (1.0, -1.0, 2.0)] == [3, -1, 6]


def test_scipy_s_warning_about_a_fractional_order_is_raised():
    compiled, order = nl.jit(lambda n: special.kn(n, 1.0)), np.ones(20_000)
    order[-1] = 1.5
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning, match="truncated"):
        compiled(order)


def test_scipy_array_api_setting():
    script = (
        "import numpy as np, scipy.special as sp, numlift as nl\n"
        "f = lambda x: (sp.erf(x) + sp.gammaln(np.exp(x)) + sp.expit(x) + sp.j0(x)).sum()\n"
        "x = np.arange(3.0)\n"
        "np.testing.assert_allclose(nl.jit(f, fallback='error')(x), f(x), 1e-12)\n"
        "np.testing.assert_allclose(nl.grad(sp.gammaln)(2.5), sp.digamma(2.5), 1e-12)\n"
    )
    environment = {**os.environ, "SCIPY_ARRAY_API": "1"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
