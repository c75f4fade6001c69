"""The vector code of the complex functions: NumPy's special values, and errors against mpmath."""

import functools
import os

import mpmath as mp
import numpy as np
import pytest
from native.forcing import forced, tune
from native.maths_kernels import edge_values

import numlift as nl
from numlift.engines.native.llvm.target import baseline_target, host_target

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

EVERYTHING = bool(os.environ.get("NUMLIFT_TEST_ALL"))
# The reference of each function, and the bound on the error of either part, in its own ULP.
REFERENCES = {
    np.exp: (mp.exp, 3),
    np.log: (mp.log, 3),
    np.sqrt: (mp.sqrt, 2.5),
    np.sin: (mp.sin, 4),
    np.cos: (mp.cos, 4),
    np.tan: (mp.tan, 7),
    np.sinh: (mp.sinh, 4),
    np.cosh: (mp.cosh, 4),
    np.tanh: (mp.tanh, 7),
    np.arcsin: (mp.asin, 6),
    np.arccos: (mp.acos, 6),
    np.arctan: (mp.atan, 5),
    np.arcsinh: (mp.asinh, 6),
    np.arccosh: (mp.acosh, 6),
    np.arctanh: (mp.atanh, 5),
}
UNARY = [*REFERENCES, np.exp2, np.expm1, np.log2, np.log10, np.log1p, np.reciprocal]
LENGTH = 9000
BUILDS = [("D", host_target()), ("F", host_target()), ("D", baseline_target())]
BUILDS = BUILDS if EVERYTHING else BUILDS[:1]


@functools.cache
def compiled(code, target):
    """All the functions in one build, which takes arrays of any length up to ``LENGTH``."""
    function = nl.jit(lambda z, w: [*(f(z) for f in UNARY), z**w], fallback="error")

    def run(z, w=1.5):
        with pytest.MonkeyPatch.context() as patch:
            tune(patch, target)
            results = function(*(np.resize(np.asarray(x, code), LENGTH) for x in (z, w)))
        return {f: x[: len(z)] for f, x in zip([*UNARY, np.power], results, strict=True)}

    return run


def pairs(real, imag, code):
    z = np.empty(np.broadcast(real, imag).shape, code)
    z.real, z.imag = real, imag
    return z.ravel()


def assert_like_numpy(function, actual, *arguments, ulps=16):
    """Close, with the same infinities, NaN and signs of zero."""
    expected, info = function(*arguments), np.finfo(actual.dtype)
    size = np.fmin(abs(expected), info.max)
    if function in (np.log1p, np.expm1):  # NumPy's formulas cancel.
        size = np.fmax(size, 1)
    for ours, theirs in ((actual.real, expected.real), (actual.imag, expected.imag)):
        close = abs(ours - theirs) <= ulps * (info.eps * size + info.smallest_subnormal)
        same = (ours == theirs) | (close & np.isfinite(theirs) & np.isfinite(ours))
        same &= (np.signbit(ours) == np.signbit(theirs)) | (ours != 0) | (theirs != 0)
        wrong = np.flatnonzero(~(same | (np.isnan(ours) & np.isnan(theirs))))[:4]
        assert not len(wrong), (function, [x[wrong] for x in (*arguments, actual, expected)])


@pytest.mark.parametrize(("code", "target"), BUILDS, ids=lambda x: getattr(x, "cpu", x))
def test_special_values_and_branch_cuts_are_numpys(code, target):
    edges = edge_values(np.finfo(code).dtype)
    z = pairs(edges[:, None], edges, code)
    found = compiled(code, target)(z)
    for function in UNARY:
        assert_like_numpy(function, found[function], z)


@pytest.mark.parametrize(("code", "target"), BUILDS, ids=lambda x: getattr(x, "cpu", x))
def test_powers_are_numpys(code, target):
    parts = np.array([0.0, -0.0, 1, -1, 0.3, -2.5, 3, np.inf, np.nan])
    grid = pairs(parts[:, None], parts, code)
    z, w = (x.ravel() for x in np.meshgrid(grid, grid))
    found = compiled(code, target)(z, w)[np.power]
    assert_like_numpy(np.power, found, z, w, ulps=32)
    is_whole = (w.imag == 0) & (w.real % 1 == 0)
    np.testing.assert_array_equal(found[is_whole], z[is_whole] ** w[is_whole])


def sampled(count, code):
    """Ordinary numbers, parts of unlike sizes, the unit circle, and the branch points."""
    rng = np.random.default_rng(0)
    x, y = rng.uniform(-4, 4, (2, count))
    spread = 2 ** rng.uniform(-40, 4, (2, count))
    near = rng.choice([1, -1, 1j, -1j], count) + (x + 1j * y) * spread[0]
    groups = [x + 1j * y, x * spread[0] + 1j * y * spread[1], np.exp(1j * x), near]
    return np.concatenate(groups).astype(code)


@mp.workprec(250)
def largest_error(reference, z, actual):
    """A part below 1e-15 of the modulus has the ULP of one that is not."""
    exact = [reference(mp.mpc(complex(x))) for x in z]
    real = np.finfo(z.dtype).dtype.type
    return max(
        abs(float(ours) - theirs) / float(np.spacing(real(max(abs(theirs), 1e-15 * abs(whole)))))
        for x, whole in zip(actual, exact, strict=True)
        for ours, theirs in ((x.real, whole.real), (x.imag, whole.imag))
    )


@pytest.mark.parametrize(("code", "target"), BUILDS, ids=lambda x: getattr(x, "cpu", x))
def test_each_part_is_accurate(code, target):
    z = sampled(1000 if EVERYTHING else 20, code)
    found = compiled(code, target)(z)
    for function, (reference, bound) in REFERENCES.items():
        error = largest_error(reference, z, found[function])
        assert error <= (bound if code == "D" else 0.501), function


def reflection(frequency, depth):
    root = np.sqrt(2 + 1j * frequency)
    return np.sum(abs(np.log(np.tanh(root * depth) + root**0.3)))


def test_they_fuse_with_their_derivatives():
    frequency, gradient = np.linspace(-3, 3, 1000), nl.grad(reflection, 1)
    plan = nl.explain(gradient, frequency, 0.7).plan()
    assert plan.count("kernel") == 1 and "tanh.imag" in plan and "vector" in plan
    step = (reflection(frequency, 0.7 + 1e-6) - reflection(frequency, 0.7 - 1e-6)) / 2e-6
    assert nl.jit(gradient)(frequency, 0.7) == pytest.approx(step, rel=1e-7)


@pytest.mark.parametrize("seed", range(20 if EVERYTHING else 1))
def test_any_schedule_gives_the_same_parts(seed):
    def parts_apart(z):
        root = np.sqrt(z[::-1])
        return np.log(z[0]) * root.real.sum(axis=0), root.imag[:, 1:] + np.cos(z[:, :1]).imag

    z = sampled(33, "D").reshape(12, 11)
    z[3, 4] = 0
    with forced(seed):
        found = nl.jit(parts_apart, fallback="error")(z)
    for actual, expected in zip(found, parts_apart(z), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-13, atol=1e-14)
