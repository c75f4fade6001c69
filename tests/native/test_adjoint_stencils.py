"""Time-stepping loops have the true gradient when their updates are gathered and their tape is cut.

The oracle is the complex-step derivative of the plain NumPy function.
"""

import itertools
import os

import numpy as np
import pytest
from native.forcing import forced
from seeds import seeds

import numlift as nl
from numlift.engines.native.executable import NativeExecutable
from numlift.engines.native.lower import control
from numlift.engines.native.prepare import gathers, row_sums
from numlift.ir import ArrayType
from numlift.ir.value import filled
from numlift.ops.primitives.shorthand import loop, set_row, stage
from numlift.passes.autodiff import cuts

SEEDS = range(60 if os.environ.get("NUMLIFT_TEST_ALL") else 2)


def time_stepping(rng, ndim):
    """A loop of stencils, shifts and boundary conditions on two fields."""
    centre = (slice(1, -1),) * ndim

    def shifted():
        return tuple(slice(k, k - 2 or None) for k in rng.integers(3, size=ndim))

    def statement():
        kind, axis, shift = rng.integers(7), rng.integers(ndim), rng.choice([-2, -1, 1])
        a, b, c = shifted(), shifted(), shifted()
        edge, inner = ((slice(None),) * axis + (k,) for k in [(0, 1), (-1, -2)][rng.integers(2)])

        def run(u, v, rate):
            if kind == 0:
                u[centre] = 0.3 * (v[a] + v[b] - v[c]) + 0.1 * v[centre]
            elif kind == 1:
                u[centre] += rate * (u[a] - 2 * u[centre] + u[b])
            elif kind == 2:
                u[c] -= 0.1 * (v[a] - v[b]) * (u[a] + v[centre]) * v[c]
            elif kind == 3:
                w = u + 0.1 * np.roll(u, shift, axis) * (v - np.roll(v, 1, axis))
                u = 0.5 * u + 0.2 * np.roll(w, -shift, axis) * w
            elif kind == 4:
                u[centre] = 0.5 * (u[a] + v[b])
                u[edge] = u[inner]
                v[edge] = rate
            elif kind == 5:
                flux = 0.2 * v[centre] * v[a]
                u[a] += flux
                u[b] -= flux
            else:
                old, u = u, np.zeros_like(u)
                u[centre] = old[a] * rate + v[b] * 0.4 - old[c] * 0.3
            return u, v

        return run

    first, second, third = statement(), statement(), statement()

    def function(u, v, rate, steps):
        u, v = u.copy(), v.copy()
        for _ in range(steps):
            u, v = first(u, v, rate)
            v, u = second(v, u, rate)
            u, v = third(u, v, rate)
        return np.sum(u * u + u * v)

    return function


def assert_true_gradient(gradient, function, arguments, rng):
    """``gradient`` has a part for each of the leading arguments."""
    for place, part in enumerate(gradient):
        direction = rng.normal(size=np.shape(part))
        moved = [x + 0j for x in arguments[: len(gradient)]]
        moved[place] = moved[place] + 1e-30j * direction
        slope = function(*moved, *arguments[len(gradient) :]).imag * 1e30
        np.testing.assert_allclose(np.sum(part * direction), slope, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("seed", seeds(SEEDS))
def test_generated_loops(seed, monkeypatch):
    monkeypatch.setattr(cuts, "_SMALLEST_RECONSIDERED", 1)
    monkeypatch.setattr(gathers, "_SMALLEST_GATHERED", 1)
    monkeypatch.setattr(row_sums, "_SMALLEST_GRID", 1)
    monkeypatch.setattr(control, "_SMALLEST_UNFILLED", 1)
    rng, ndim = np.random.default_rng(seed), 1 + seed % 3
    function = time_stepping(rng, ndim)
    shape = rng.integers(7, [150, 40, 14][ndim - 1], size=ndim)
    with forced(seed, tiled=True):
        compiled = nl.jit(nl.value_and_grad(function, (0, 1, 2)), fallback="error")
        for sizes in (shape, shape + 3, [2, *shape[1:]])[: 1 + 2 * (seed % 5 == 4)]:
            arguments = rng.random(sizes), rng.random(sizes)[::-1], np.float64(0.2), np.int64(3)
            value, gradient = compiled(*arguments)
            np.testing.assert_allclose(value, function(*arguments), rtol=1e-12)
            assert_true_gradient(gradient, function, arguments, rng)


def backward_loop(function, *arguments):
    """The last loop in the plan of a gradient."""
    plan = str(nl.explain(nl.grad(function), *arguments).plan())
    first, *rest = plan[plan.rindex("\n  for s") + 1 :].splitlines()
    return "\n".join([first, *itertools.takewhile(lambda line: line.startswith("   "), rest)])


def test_the_derivative_of_a_stencil_is_one_pass():
    def diffuse(u, steps):
        u = u.copy()
        for _ in range(steps):
            around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
            u[1:-1, 1:-1] += 0.1 * (around - 4 * u[1:-1, 1:-1])
        return np.sum(u * u)

    rng = np.random.default_rng(0)
    arguments = rng.random((30, 43)), np.int64(4)
    backward = backward_loop(diffuse, *arguments)
    assert backward.count("vector(") == backward.count("interior apart") == 1
    assert_true_gradient([nl.jit(nl.grad(diffuse))(*arguments)], diffuse, arguments, rng)


def test_the_gradient_of_a_parameter_allows_time_tiles():
    def diffuse(u, rate):
        u = u.copy()
        for _ in range(80):
            u[1:-1] += rate * (u[2:] - 2 * u[1:-1] + u[:-2])
        return np.sum(u * u)

    rng, gradient = np.random.default_rng(0), nl.jit(nl.grad(diffuse, (0, 1)))
    arguments = rng.random(5000), np.float64(0.2)
    assert nl.explain(gradient, *arguments).plan().count("time tiles") == 2
    assert_true_gradient(gradient(*arguments), diffuse, arguments, rng)


def test_gathered_updates_keep_their_order_and_their_bits():
    def exchange(u, v, steps):
        for _ in range(steps):
            u[1:] += v[1:] / 3
            u[:-1] -= v[1:] / 7
            u[2:] = u[2:] * 1.5
            v[:] = u
        return u

    u, v = np.random.default_rng(0).normal(size=(2, 300))
    u[0], v[[0, 100, -1]] = -0.0, (np.nan, np.inf, -np.inf)
    with np.errstate(invalid="ignore"):
        expected = exchange(u.copy(), v.copy(), 3)
    np.testing.assert_array_equal(nl.jit(exchange)(u, v, np.int64(3)), expected)


def test_an_increment_clears_nothing_in_reverse():
    def accumulate(x, rows):
        total = np.zeros((3, 200), x.dtype)
        for i in range(rows):
            total[i % 3, 5:] -= x[5:] * i
        return np.sum(total**2)

    rng = np.random.default_rng(0)
    arguments = rng.random(200), np.int64(7)
    program = str(nl.explain(nl.grad(accumulate), *arguments).program)
    assert "combine=None" not in program[program.rindex("for_loop") :]
    assert_true_gradient([nl.jit(nl.grad(accumulate))(*arguments)], accumulate, arguments, rng)


def test_a_runge_kutta_step_saves_only_its_state():
    def slope(x):
        return (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + 8

    def midpoint_rule(x):
        for _ in range(50):
            x = x + 0.01 * slope(x + 0.005 * slope(x))
        return np.sum(x * x)

    rng = np.random.default_rng(0)
    x = rng.random(300)
    plan = str(nl.explain(nl.grad(midpoint_rule), x).plan())
    assert plan.count("float64[51, 300]") == 1
    assert_true_gradient([nl.jit(nl.grad(midpoint_rule))(x)], midpoint_rule, [x], rng)


def test_only_the_rows_that_a_loop_leaves_are_filled(monkeypatch):
    monkeypatch.setattr(control, "_SMALLEST_UNFILLED", 1)

    def history(inputs):
        def step(counter, carried):
            return [set_row(carried[0], counter[0], inputs[1])]

        return loop(inputs[:1], [filled((6, 20), 7.0, np.float64)], step)

    program, _ = stage(history, [ArrayType((), np.int64), ArrayType((20,), np.float64)])
    compiled, row = NativeExecutable(program), np.arange(20.0)
    for count in (-1, 0, 4, 6, 9):
        expected = np.where(np.arange(6)[:, None] < count, row, 7.0)
        np.testing.assert_array_equal(compiled(np.int64(count), row)[0], expected)


def test_a_tape_is_not_cleared():
    def decay(x, steps):
        for _ in range(steps):
            x = x - 0.1 * x * np.roll(x, 1)
        return np.sum(x)

    rng, gradient = np.random.default_rng(0), nl.jit(nl.grad(decay))
    x = rng.random(2000)
    assert "size rest" in str(nl.explain(gradient, x, np.int64(70)).plan())
    for steps in (70, 0, 3):
        assert_true_gradient([gradient(x, np.int64(steps))], decay, [x, steps], rng)
