"""Generated NumPy functions and their derivatives, through the public transforms."""

import random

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
    function, (first, *rest), source, _ = generate(seed, smooth=True, wide=seed >= 77)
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


def assert_near(got, want, source):
    scale = 1 + np.max(np.abs(want), initial=0)
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-8 * scale, err_msg=source, strict=True)


@pytest.mark.parametrize("seed", seeds(range(2000, 2015)))
def test_open_extents_agree_with_numpy(seed):
    function, arguments, source, _ = generate(seed, smooth=True, wide=True)
    compiled, rng = nl.jit(function), np.random.default_rng(seed)
    for growth in (0, 3, 8):
        shapes = ([n + growth * (n > 8) for n in np.shape(x)] for x in arguments)
        grown = [rng.uniform(-1, 1, shape) for shape in shapes] if growth else arguments
        try:
            expected = function(*grown)
        except (ValueError, IndexError) as error:
            with pytest.raises(type(error)):
                compiled(*grown)
        else:
            for got, want in zip(compiled(*grown), expected, strict=True):
                assert_near(got, want, source)


def over_rows(f, x, count):
    return nl.vmap(f)(np.multiply.outer(np.linspace(0.5, 1, count), x))


def in_a_loop(f, x):
    total = 0.0
    for turn in range(70):
        total = 0.9 * total + np.sum(f(x * np.cos(turn)))
    return total


def along_few(f, x):
    """``f`` of five parameters, so that its matrices of derivatives are small."""
    basis = np.cos(np.arange(5 * x.size)).reshape(*x.shape, 5)
    return lambda weights: np.sum(np.sin(f(x + basis @ weights)))


TRANSFORMS = {
    "grad": lambda f: nl.grad(lambda x: np.sum(np.sin(f(x)))),
    "log-likelihood": lambda f: nl.grad(lambda x: np.log(np.sum(np.exp(np.sin(f(x)))))),
    "jvp": lambda f: lambda x: nl.jvp(f, (x,), (np.cos(x),))[1],
    "hessian": lambda f: lambda x: nl.hessian(along_few(f, x))(np.zeros(5)),
    "jacfwd": lambda f: lambda x: nl.jacfwd(along_few(f, x))(np.zeros(5)),
    "jacrev": lambda f: nl.jacrev(lambda x: np.ravel(f(x))[:3]),
    "few lanes": lambda f: lambda x: over_rows(f, x, 3),
    "many lanes": lambda f: lambda x: over_rows(f, x, 19).sum(0),
    "checkpoint": nl.checkpoint,
    "loop": lambda f: lambda x: in_a_loop(f, x),
}


@pytest.mark.parametrize("seed", seeds(range(3000, 3010)))
def test_stacked_transforms_agree_between_engines(seed):
    function, (first, *rest), source, _ = generate(seed, smooth=True, wide=True)

    def stacked(x):
        a, b = function(x, *rest)
        return np.sin(a) + np.mean(b)

    names = random.Random(seed).sample(list(TRANSFORMS), 2)
    for name in names:
        stacked = TRANSFORMS[name](stacked)
    got, want = (nl.jit(stacked, engine=name)(np.asarray(first)) for name in ("native", "numpy"))
    assert_near(got, want, f"{names} of\n{source}")
