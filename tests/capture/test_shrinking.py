"""Loops whose arrays shrink by a mask stay loops."""

import numpy as np
import pytest
from capture.agreement import agree, primitives_of, slope

import numlift as nl


def square_roots(a):
    roots, left = np.zeros(len(a)), np.arange(len(a))
    guess = a + 1
    while len(left):
        guess = (guess + a[left] / guess) / 2
        is_done = abs(guess * guess - a[left]) < 1e-9
        roots[left[is_done]] = guess[is_done]
        left, guess = left[~is_done], guess[~is_done]
    return roots


def survivors(a):
    x, weights = a.copy(), np.cos(a)
    for step in range(70):
        if x.size == 0:
            break
        x *= 1.02
        stays = x + weights < 6 - step / 50
        x, weights = x[stays], weights[stays]
    return x * weights, step


def at_two_rates(a):
    state = {"columns": np.stack([a, -a]), "other": a * 2}
    for _ in range(70):
        columns, other = state["columns"] * 1.01, state["other"] - 0.05
        state = {"columns": columns[:, columns[0] < 5], "other": other[other > 0]}
    return state["columns"], state["other"]


def sometimes(a):
    total, x = 0.0, a
    for step in range(70):
        if step % 9 == 8:
            x = x[x < x.mean() + 1]
        total += np.sum(x * step)
    return total, x


def of_unequal_lengths(a):
    x, y = a * 1, a * 2
    for _ in range(70):
        z = x + y
        x, y = z[z < 400] / 2, z[z < 4] / 2
    return x


def inputs(count=12):
    return [
        np.random.default_rng(seed).random(count) * top + 1 for seed, top in enumerate((1, 4, 9))
    ]


@pytest.mark.parametrize("f", [square_roots, survivors, at_two_rates, sometimes])
def test_a_shrinking_loop_is_rolled_and_agrees(f):
    agree(f, *inputs(), np.full(12, 50.0), engines=["native"])
    assert len(primitives_of(f, inputs()[0])) < 150


def test_lengths_that_part_raise_numpys_error():
    agree(of_unequal_lengths, np.full(12, 1.0), np.repeat([1.0, 2.0], 6), engines=["numpy"])


def test_a_write_in_the_first_iteration_reaches_the_argument():
    def f(x):
        for _ in range(10):
            x += 1
            x = x[x < 9]
        return x

    agree(f, inputs()[1], engines=["numpy"])


def test_a_shrinking_loop_has_its_gradient():
    def loss(a):
        return np.sum(survivors(a)[0] ** 2) + sometimes(a)[0]

    a, direction = inputs()[0] - 0.5, inputs()[1]
    got = nl.jit(nl.grad(loss), engine="numpy")(a) @ direction
    np.testing.assert_allclose(got, slope(loss, a, direction), rtol=1e-6)
