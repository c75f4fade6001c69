"""Derivatives through plain Python loops: their values, and the work that they take."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import numlift as nl
from numlift.errors import UnsupportedError
from numlift.ir import Interpreter
from numlift.ops import primitives as p


def recurrence(x):
    y = np.zeros(len(x))
    for t in range(1, len(x)):
        y[t] = np.sin(x[t] + x[0] * y[t - 1])
    return y @ y


def through_views(x):
    y = np.outer(x, [1.0, 2.0])
    for t in range(1, len(x)):
        y[t, 0] *= np.cos(y.reshape(-1)[2 * t - 1] + y.T[0, t - 1])
    return y.sum()


def inner_loop_reads_the_carried_array(x):
    y = x.copy()
    for t in range(len(x)):
        total = 0.0
        for k in range(t - t % 3, t):
            total += y[k] * y[k]
        y[t] = np.sin(y[t] + total)
    return y.sum()


def slices_in_a_branch(x):
    y = x.copy()
    for t in range(3, len(x)):
        if y[t - 1] > 0:
            recent = y[t - t % 3 : t]
            y[t] = np.sin(recent @ recent + y[t])
        else:
            y[t] *= y[t - 2]
    return y.sum()


def repeated_indices(x):
    y, offsets = x.copy(), np.array([0, -1, 0])
    for t in range(2, len(x)):
        y[t + offsets] = np.sin(y[t - 1 + offsets] * x[:3] + y[t])
    return y.sum()


def searches_backwards(x):
    y = x.copy()
    for t in range(3, len(x)):
        k = t - 1
        while k > t - 3 and y[k] < 0:
            y[t] += 0.3 * y[k] * y[t]
            k -= 1
    return y @ y


def leaves_early(x):
    total = 0.0
    for t, value in enumerate(x):
        if value < -0.5:
            continue
        total = np.sin(total + value)
        if t > len(x) - 5 and total > 0:
            break
    return total


LOOPS = [
    recurrence,
    through_views,
    inner_loop_reads_the_carried_array,
    slices_in_a_branch,
    repeated_indices,
    searches_backwards,
    leaves_early,
]


def point(size):
    return np.random.default_rng(0).uniform(-1, 1, size)


def along(f, x, direction, step=1e-6):
    return (f(x + step * direction) - f(x - step * direction)) / (2 * step)


@pytest.mark.parametrize("f", LOOPS)
def test_derivatives_to_second_order(f):
    x, direction = point(140).reshape(2, 70)
    gradient = nl.jit(nl.grad(f))
    assert_allclose(gradient(x) @ direction, along(f, x, direction), rtol=1e-6)
    curvature = nl.jit(nl.hessian(f))(x) @ direction
    assert_allclose(curvature, along(gradient, x, direction), rtol=1e-5, atol=1e-7)


def elements_made(f, x, monkeypatch):
    """The work of an engine that updates in place and for which a view is free."""
    gradient, made, step = nl.jit(nl.grad(f), engine="numpy"), [], Interpreter.step
    gradient(x)

    def counting(self, equation):
        step(self, equation)
        if equation.primitive in (p.update_window, p.scatter):
            target, update = map(self.read, equation.operands[:2])
            is_fresh = not target.flags.writeable and not any(target.strides)
            made.append(update.size + is_fresh * target.size)
        elif not equation.programs and equation.primitive not in (p.reshape, p.transpose):
            made.extend(self.read(var).size for var in equation.results)

    with monkeypatch.context() as patch:
        patch.setattr(Interpreter, "step", counting)
        gradient(x)
    return sum(made)


@pytest.mark.parametrize("f", LOOPS)
def test_the_gradients_work_is_linear(f, monkeypatch):
    short, long = (elements_made(f, np.tile(point(70), n), monkeypatch) for n in (1, 3))
    assert 2.5 * short < long < 3.5 * short


def test_newtons_method():
    def root(a):
        x = a
        while abs(x * x - a) > 1e-14 * a:
            x = (x + a / x) / 2
        return x

    a = np.array([0.3, 2.0, 1e4])
    assert_allclose(nl.jit(nl.vmap(nl.grad(root)))(a), 0.5 / np.sqrt(a))
    assert_allclose(nl.jit(nl.vmap(nl.grad(nl.grad(root))))(a), -0.25 / a**1.5)
    assert_allclose(nl.jit(nl.grad(lambda a: nl.vmap(root)(a).sum()))(a), 0.5 / np.sqrt(a))


def test_a_loop_that_only_an_error_ends():
    def scan(x):
        total, i = 1.0, 0
        while x[i] > 0:
            total, i = total * x[i], i + 1
        return total

    gradient = nl.jit(nl.grad(scan))
    assert_allclose(gradient(np.array([2.0, 3.0, -1.0])), [3, 2, 0])
    with pytest.raises(IndexError):
        gradient(np.ones(3))


def test_effects_in_a_loop_happen_once(capsys):
    def shrink(x):
        while x > 1:
            print("step")
            x = np.sqrt(x) - 0.1
        return x

    slope = along(shrink, 9.0, 1.0)
    steps = capsys.readouterr().out.count("step") // 2
    assert_allclose(nl.jit(nl.vmap(nl.grad(shrink)))(np.array([9.0])), [slope], rtol=1e-6)
    assert capsys.readouterr().out.count("step") == steps


def test_draws_in_a_loop_are_kept_for_the_backward_pass():
    rng = np.random.default_rng(3)

    def walk(x):
        for _ in range(50):
            x = x * rng.uniform(0.5, 1.5)
        return x

    expected = np.prod(np.random.default_rng(3).uniform(0.5, 1.5, 50))
    assert_allclose(nl.jit(nl.value_and_grad(walk))(1.0), [expected, expected])


def test_reverse_mode_refuses_a_loop_that_draws_until_it_stops():
    rng = np.random.default_rng(3)

    def walk(x):
        while x < 10:
            x = x * rng.uniform(1, 2)
        return x

    with pytest.raises(UnsupportedError, match="length depends on a random draw"):
        nl.jit(nl.vmap(nl.grad(walk)))(np.ones(2))
