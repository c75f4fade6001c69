"""Generated programs, transformed, against the untransformed program on the interpreter."""

import numpy as np
import pytest
from seeds import seeds
from transforms.generated import TYPES, generate, inputs, program_of

from numlift.engines.native import NativeExecutable
from numlift.engines.numpy import NumpyExecutable
from numlift.ir import ArrayType, check, execute
from numlift.ops.primitives.shorthand import with_batch_axis
from numlift.passes.autodiff.forward import jvp
from numlift.passes.autodiff.reverse import vjp
from numlift.passes.batching import batch
from numlift.passes.optimisation import fission
from numlift.passes.structure import inline
from numlift.transforms import optimise, simplify

ALL = [True] * 3
BATCH_SIZE = 3
SEEDS = seeds(range(4))

pytestmark = pytest.mark.parametrize(("seed", "depth"), [(seed, seed % 3) for seed in SEEDS])


@pytest.fixture
def run(seed, monkeypatch, pytestconfig):
    """One seed in seven runs on the native engine, whose compilation is the slow part."""
    monkeypatch.setattr(fission, "_FEWEST_ITERATIONS", 2)
    is_native = seed % 7 == 1 or pytestconfig.getoption("stress")

    def run(program, arguments):
        check(program)
        check(optimised := optimise(program))
        return (NativeExecutable if is_native else NumpyExecutable)(optimised)(*arguments)

    return run


def assert_close(actual, expected, tolerance=1e-10):
    for got, want in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, strict=True)


def difference(program, point, direction, step=1e-6):
    """The central difference. Differences at half the step reveal a kink that spoils it."""

    def central(h):
        ahead, behind = (
            execute(program, [x + sign * h * d for x, d in zip(point, direction, strict=True)])
            for sign in (1, -1)
        )
        return [(a - b) / (2 * h) for a, b in zip(ahead, behind, strict=True)]

    coarse, fine = central(step), central(step / 2)
    if not all(np.allclose(a, b, 1e-6, 1e-6) for a, b in zip(coarse, fine, strict=True)):
        pytest.skip("the generated program is not smooth here")
    return fine


def inner(xs, ys):
    return sum(np.sum(x * y) for x, y in zip(xs, ys, strict=True))


def gradient_of(program, weights, varied=ALL):
    def gradient(*point):
        _, pullback = vjp(program, list(point), varied, ALL)
        return pullback([0 * x + weight for x, weight in zip(point, weights, strict=True)])

    return program_of(gradient)


def batched(program, flags):
    def mapped(*arguments):
        outputs, is_batched = batch(program, BATCH_SIZE, list(arguments), flags)
        return with_batch_axis(BATCH_SIZE, is_batched, outputs)

    types = [
        ArrayType((BATCH_SIZE,) * f + t.shape, t.dtype) for f, t in zip(flags, TYPES, strict=True)
    ]
    return program_of(mapped, types)


def test_simplify_changes_no_value(seed, depth):
    program = generate(seed, depth)
    check(simplified := simplify(program))
    assert_close(execute(simplified, inputs(seed)), execute(program, inputs(seed)), 1e-14)


def test_forward_mode_agrees_with_differences_and_reverse_mode(seed, depth, run):
    program, point, weights = generate(seed, depth), inputs(seed), inputs(seed + 1)
    varied = [seed % 5 != n for n in range(3)]
    direction = [d * flag for d, flag in zip(inputs(seed + 2), varied, strict=True)]
    tangents = [d for d, flag in zip(direction, varied, strict=True) if flag]
    results = run(jvp(program, varied), [*point, *tangents])
    assert_close(results[:3], execute(program, point))
    gradient = run(gradient_of(program, weights, varied), point)
    assert_close([inner(gradient, tangents)], [inner(weights, results[3:])])
    assert_close(results[3:], difference(program, point, direction), 1e-5)


def test_second_derivatives_agree_in_every_order(seed, depth, run):
    program, point = generate(seed, depth), inputs(seed)
    weights, direction = inputs(seed + 1), inputs(seed + 2)
    gradient, tangent = gradient_of(program, weights), jvp(program, ALL)
    slope = program_of(
        lambda *x: inline(tangent, [*x, *(0 * a + d for a, d in zip(x, direction, strict=True))])[
            3:
        ]
    )
    forward_over_reverse = run(jvp(gradient, ALL), [*point, *direction])[3:]
    assert_close(run(gradient_of(gradient, direction), point), forward_over_reverse, 1e-9)
    assert_close(run(gradient_of(slope, weights), point), forward_over_reverse, 1e-9)
    assert_close(forward_over_reverse, difference(gradient, point, direction), 1e-5)


def test_batching_agrees_with_a_loop_inside_and_outside_reverse_mode(seed, depth, run):
    program, weights = generate(seed, depth), inputs(seed + 1)
    flags = [bool((seed % 7 + 1) >> n & 1) for n in range(3)]
    mixed = zip(flags, inputs(seed, (BATCH_SIZE,)), inputs(seed), strict=True)
    arguments = [stack if flag else shared for flag, stack, shared in mixed]

    def looped(each):
        elements = [
            execute(each, [x[element] if f else x for f, x in zip(flags, arguments, strict=True)])
            for element in range(BATCH_SIZE)
        ]
        return [np.stack(outputs) for outputs in zip(*elements, strict=True)]

    mapped, gradient = batched(program, flags), gradient_of(program, weights)
    assert_close(run(mapped, arguments), looped(program))
    per_element = looped(gradient)
    assert_close(run(batched(gradient, flags), arguments), per_element)

    def gradient_of_mapped(*point):
        outputs, pullback = vjp(mapped, list(point), ALL, ALL)
        return pullback([0 * x + weight for x, weight in zip(outputs, weights, strict=True)])

    expected = [g if flag else g.sum(0) for flag, g in zip(flags, per_element, strict=True)]
    assert_close(run(program_of(gradient_of_mapped, mapped.input_types), arguments), expected)
