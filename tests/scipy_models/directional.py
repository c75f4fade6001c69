"""Comparing a function of arrays with plain SciPy, and its derivatives with finite differences."""

import os

import numpy as np
import pytest

import numlift as nl

EVERYTHING = bool(os.environ.get("NUMLIFT_TEST_ALL"))


def cases(table):
    """Parametrise by ``name: (function, *arguments)``. A name that starts with "+" always runs."""
    chosen = {name: case for name, case in table.items() if EVERYTHING or name[0] == "+"}
    return pytest.mark.parametrize("case", chosen.values(), ids=list(chosen))


def assert_same(got, want, tolerance=1e-10):
    if isinstance(want, list | tuple):
        for each, wanted in zip(got, want, strict=True):
            assert_same(each, wanted, tolerance)
        return
    assert isinstance(got, np.ndarray) == isinstance(want, np.ndarray)
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, strict=True)


def flat(result):
    is_nested = isinstance(result, list | tuple)
    return np.concatenate([flat(each) for each in result]) if is_nested else np.ravel(result)


def check_values(function, *args, tolerance=1e-10):
    assert_same(nl.jit(function, fallback="error")(*args), function(*args), tolerance)


def along_a_line(function, *args):
    """A scalar function of a step from ``args`` in a random direction. It skips results of NaN."""
    rng, is_kept = np.random.default_rng(0), np.isfinite(flat(function(*args)))
    directions, phases = [rng.normal(size=np.shape(x)) for x in args], rng.normal(size=len(is_kept))

    def line(step):
        moved = [x + step * direction for x, direction in zip(args, directions, strict=True)]
        results = np.where(is_kept, flat(function(*moved)), 0)
        return np.sum(np.sin(results.real + results.imag + phases))

    return line


def check_derivatives(function, *args, second=EVERYTHING):
    line, h = along_a_line(function, *args), 1e-6
    slope = pytest.approx((line(h) - line(-h)) / (2 * h), rel=2e-5, abs=2e-5)
    assert nl.grad(line)(0.0) == slope
    if EVERYTHING:
        assert nl.jit(nl.grad(line), fallback="error")(0.0) == slope
        assert nl.jvp(line, (0.0,), (1.0,))[1] == slope
        mapped = nl.jit(nl.vmap(line), fallback="error")(np.array([0.0, 1e-3]))
        np.testing.assert_allclose(mapped, [line(0.0), line(1e-3)], rtol=1e-9, atol=1e-9)
    if second:
        h = 2e-5
        curvature = pytest.approx((line(h) - 2 * line(0.0) + line(-h)) / h**2, rel=2e-3, abs=2e-3)
        assert nl.jit(nl.hessian(line), fallback="error")(0.0) == curvature


def check_error(function, *args):
    with pytest.raises(Exception) as plain:
        function(*args)
    with pytest.raises(plain.type):
        nl.jit(function, fallback="error")(*args)
