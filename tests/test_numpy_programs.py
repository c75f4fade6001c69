"""Generated NumPy functions and their derivatives, through the public transforms."""

import numpy as np
import pytest
from numpy_programs import generate
from seeds import seeds

import numlift as nl

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("seed", seeds(range(200)))
def test_both_engines_agree_with_numpy(seed):
    function, arguments, source, tolerance = generate(seed)
    expected = function(*arguments)
    for engine in ("numpy", "native"):
        for got, want in zip(nl.jit(function, engine=engine)(*arguments), expected, strict=True):
            assert isinstance(got, np.ndarray | np.generic), source
            bound = tolerance * (np.asarray(want).dtype.kind == "f")
            np.testing.assert_allclose(got, want, bound, bound, err_msg=source, strict=True)


def slope(function, x, direction, step=1e-5):
    return (function(x + step * direction) - function(x - step * direction)) / (2 * step)


@pytest.mark.parametrize("seed", seeds(range(80)))
def test_two_orders_of_derivative_agree_with_differences(seed):
    function, (first, *rest), source, _ = generate(seed, smooth=True)
    rng, x = np.random.default_rng(seed), np.asarray(first)

    def total(x):
        a, b = function(x, *rest)
        return np.sum(np.sin(a)) + np.sum(b * b)

    def along(x, direction):
        return nl.jvp(total, (x,), (direction,))[1]

    def close(got, want):
        scale = 1 + np.max(np.abs(want))
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * scale, err_msg=source)

    direction = np.asarray(rng.standard_normal(x.shape)) / np.sqrt(x.size)
    gradient = nl.jit(nl.grad(total))
    close(np.sum(gradient(x) * direction), slope(total, x, direction, 1e-6))
    close(nl.jit(along)(x, direction), np.sum(gradient(x) * direction))
    curvature = slope(gradient, x, direction, 1e-6)
    close(nl.jit(nl.grad(along))(x, direction), curvature)
    if x.size <= 60:
        close(np.tensordot(nl.jit(nl.hessian(total))(x), direction, x.ndim), curvature)


@pytest.mark.parametrize("seed", seeds(range(1000, 1060)))
def test_vmap_agrees_with_a_loop(seed):
    function, (first, *rest), source, tolerance = generate(seed, smooth=True)
    rows = np.multiply.outer(np.linspace(0.5, 1.0, [3, 9, 70][seed % 3]), first)
    mapped = nl.jit(nl.vmap(lambda row: function(row, *rest)))(rows)
    looped = zip(*(function(row, *rest) for row in rows), strict=True)
    for got, want in zip(mapped, looped, strict=True):
        np.testing.assert_allclose(got, np.stack(want), tolerance, tolerance, err_msg=source)
