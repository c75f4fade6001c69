"""The compositions and their primitives, under differentiation and batching."""

import mpmath
import numpy as np
import optree
import pytest
from ops.expressions import CASES, EVERYTHING, LIFTED, PLAIN, Case
from ops.harness import assert_same, build, outcome, run

from numlift import ops
from numlift.passes.autodiff.forward import jvp
from numlift.passes.autodiff.reverse import vjp
from numlift.passes.batching import batch
from numlift.passes.structure import inline

SMOOTH_INPUTS = {"x", "y", "m", "t", "s", "z"}
STEP = 1e-6


def is_smooth(case):
    """Whether it gives finite doubles from doubles, with no rounding to single precision."""
    names = set(case.names)
    if not names & SMOOTH_INPUTS or not names <= {*SMOOTH_INPUTS, "k", "b", "count"}:
        return False
    result = outcome(case.function(PLAIN), case.arguments)
    if isinstance(result, Exception) or "f4" in case.text or "1e-310" in case.text:
        return False
    leaves = list(map(np.asarray, optree.tree_leaves(result)))
    return all(leaf.dtype == np.float64 and np.isfinite(leaf).all() for leaf in leaves)


def scalar_function(case, namespace):
    """The case as a function of its doubles, weighing every element of the result differently."""
    function = case.function(namespace)

    def scalar(*doubles):
        given = iter(doubles)
        fixed = ops.as_value if namespace is LIFTED else lambda argument: argument
        pairs = zip(case.names, case.arguments, strict=True)
        result = function(
            *(next(given) if name in SMOOTH_INPUTS else fixed(x) for name, x in pairs)
        )
        xp = namespace["np"]
        flat = xp.concatenate([xp.ravel(leaf) for leaf in optree.tree_leaves(result)])
        return xp.sum(xp.sin(flat / (1 + xp.arange(flat.size))))

    return scalar


def gradient_of(function, arguments):
    program, _ = build(function, arguments)

    def gradient(*values):
        _, pullback = vjp(program, list(values), [True] * len(values), [True])
        return pullback([ops.as_array(1.0)])

    return gradient


def slope_of(function, arguments, direction):
    program, _ = build(function, arguments)
    doubled = jvp(program, [True] * len(arguments))

    def slope(*values):
        outputs = inline(doubled, values)
        return outputs[len(program.outputs) :]

    return run(slope, [*arguments, *direction])


def difference(function, arguments, direction):
    up, down = (
        function(*(x + sign * STEP * dx for x, dx in zip(arguments, direction, strict=True)))
        for sign in (1, -1)
    )
    return optree.tree_map(lambda a, b: (a - b) / (2 * STEP), up, down)


@pytest.mark.parametrize(
    "case", list(filter(is_smooth, CASES[:: 1 if EVERYTHING else 5])), ids=lambda case: case.text
)
def test_two_orders_agree_with_differences(case):
    rng = np.random.default_rng(0)
    point = [x for name, x in zip(case.names, case.arguments, strict=True) if name in SMOOTH_INPUTS]
    direction = [np.array(rng.normal(size=x.shape)) for x in point]
    function = scalar_function(case, LIFTED)
    close = {"rtol": 2e-5, "atol": 1e-6}

    expected = difference(scalar_function(case, PLAIN), point, direction)
    np.testing.assert_allclose(slope_of(function, point, direction)[0], expected, **close)
    gradient = gradient_of(function, point)
    projected = sum(map(np.vdot, run(gradient, point), direction))
    np.testing.assert_allclose(projected, expected, **close)

    curvature = difference(lambda *xs: run(gradient, xs), point, direction)
    for got, want in zip(slope_of(gradient, point, direction), curvature, strict=True):
        np.testing.assert_allclose(got, want, **close)


@pytest.mark.parametrize("name", ["cholesky", "inv", "pinv", "det", "slogdet"])
def test_factorisations_batch(name):
    roots = np.random.default_rng(1).normal(size=(4, 3, 3))
    stack = roots @ roots.mT + np.eye(3)

    def function(a):
        return [np.sort(a), *optree.tree_leaves(getattr(np.linalg, name)(a))]

    program, _ = build(function, [stack[0]])
    assert_same(run(lambda a: batch(program, 4, [a], [True])[0], [stack]), function(stack), 16)


@pytest.mark.parametrize("order", [1, 2, 3, 5, 10])
def test_gradient_of_a_determinant_is_its_cofactors(order):
    a = np.random.default_rng(order).normal(size=(order, order))
    if order < 10:
        a[0] = 0
    minors = [[np.delete(np.delete(a, i, 0), j, 1) for j in range(order)] for i in range(order)]
    cofactors = np.linalg.det(minors) * (-1) ** np.add.outer(range(order), range(order))
    assert_same(run(gradient_of(np.linalg.det, [a]), [a]), [cofactors], 1000)


TAILS = {
    "special.expit(z)": (lambda z: 1 / (1 + mpmath.exp(-z)), [-300, -40, 0, 40, 300]),
    "special.log_expit(z)": (lambda z: -mpmath.log1p(mpmath.exp(-z)), [-300, -40, 0, 40, 300]),
    "special.logit(z)": (lambda z: mpmath.log(z / (1 - z)), [1e-30, 0.25, 0.5, 1 - 1e-12]),
    "special.xlogy(z, 3.0)": (lambda z: z * mpmath.log(3), [0, 2]),
    "special.logsumexp([z, 0])": (lambda z: mpmath.log1p(mpmath.exp(z)), [-300, -40, 0, 40]),
    "np.sinc(z)": (mpmath.sincpi, [1e-9, 1e-3, 0.079, 0.081]),
}


@pytest.mark.parametrize("text", TAILS)
def test_value_and_slope_are_accurate_in_the_tails(text):
    (exact, points), function = TAILS[text], Case(text).function(LIFTED)
    for point in map(np.float64, points):
        with mpmath.workdps(200):
            expected = [float(mpmath.diff(exact, float(point), order)) for order in (0, 1)]
        got = [run(function, [point]), *run(gradient_of(function, [point]), [point])]
        np.testing.assert_allclose(got, expected, rtol=1e-13)
