"""Nests of short loops keep to one unrolling budget, and mean what they did."""

import itertools
import math

import numpy as np
import pytest
from capture.agreement import agree, primitives_of, slope

import numlift as nl
from numlift.capture.control import rolling, unrolling


@pytest.fixture(autouse=True)
def small_budget(monkeypatch):
    monkeypatch.setattr(unrolling, "BUDGET", 40)
    monkeypatch.setattr(unrolling, "_LEAST_SHARE", 10)


def cube(seed=0):
    return np.random.default_rng(seed).standard_normal((4, 4, 4))


def nest(x):
    out, total = np.zeros((4, 4)), 0.0
    for i in range(4):
        for j in range(4):
            for k in range(3):
                if i - k >= 0:
                    out[i, j] += x[i - k, j, k] * x[k, i, j]
                total += np.sin(x[i, j, k])
    return out * total + i


def whiles(x):
    i = 0
    while i < 6:
        j = 0
        while j < 3:
            x = np.sin(x) + j * i
            j += 1
        i += 1
    return x


def comprehensions(x):
    return np.array([[[np.sin(a * b) + c for c in x[0, 0]] for b in x[1, 1]] for a in x[2].ravel()])


def leaves_early(x):
    total = 0.0
    for plane in x:
        for row in plane:
            for value in row:
                total += np.sin(value)
        if total > 1:
            break
    return total


@pytest.mark.parametrize("f", [nest, whiles, comprehensions, leaves_early])
def test_a_nest_over_the_budget_keeps_its_outer_loops(f):
    agree(f, cube(0), cube(3), engines=["numpy"])
    assert 1 <= primitives_of(f, cube()).count("sin") <= 10


def test_the_innermost_loop_is_still_unrolled():
    def f(x):
        for _ in range(8):
            for _ in range(3):
                x = np.sin(x[0, 0, 0]) + x
        return x

    names = primitives_of(f, np.ones((9, 9, 9)))
    assert (names.count("for_loop"), names.count("sin")) == (1, 3)


def test_a_rolled_nest_has_its_gradient():
    x, direction = cube(), cube(1)

    def loss(x):
        return nest(x).sum()

    got = np.sum(nl.jit(nl.grad(loss))(x) * direction)
    np.testing.assert_allclose(got, slope(loss, x, direction), rtol=1e-6)


def keys(x):
    table = {}
    for i in range(4):
        for j in range(4):
            table[i, j] = np.sin(x[i, j]) + table.get((i - 1, j), 1.0)
    return table[3, 2]


def python_calls(x):
    for n in range(8):
        x = np.sin(x) * math.comb(8, n) + len(str(10**n))
    return x


def changes_a_chosen_list(x):
    first, second = [x], [2 * x]
    chosen = first
    for _ in range(8):
        chosen = [np.sin(chosen[0]) + second[0]]
        kept = chosen
    kept.append(x)
    return len(chosen) * chosen[0]


def swaps_and_writes(x):
    a, b = x.copy(), np.cos(x)
    mine = a
    for _ in range(7):
        a, b = b, a
        x = np.sin(x) + a
    a[0] = 0
    return x + mine + b


@pytest.mark.parametrize("f", [keys, python_calls, changes_a_chosen_list, swaps_and_writes])
def test_code_that_needs_unrolling_gets_it(f):
    np.testing.assert_allclose(nl.jit(f, engine="numpy", fallback="error")(cube()), f(cube()))


def test_effects_happen_once_though_the_call_is_captured_again(capsys):
    seen = []

    def f(x):
        print("start")
        seen.append(1)
        return nest(x)

    nl.jit(f, engine="numpy")(cube())
    assert (capsys.readouterr().out, seen) == ("start\n", [1])


def test_an_error_in_a_rolled_nest_follows_its_writes():
    def f(x):
        for i in range(5):
            for j in range(4):
                x[i, j] = np.sin(x[i, j])

    x, want = cube(), np.sin(cube())
    with pytest.raises(IndexError):
        nl.jit(f)(x)
    np.testing.assert_allclose(x, want)


def test_slices_that_fill_an_outer_loops_array_stay_a_loop(monkeypatch):
    def f(x):
        out = np.empty((10, 10, 3))
        for i in range(10):
            for j in range(10):
                out[i, j] = x[i + j]
        return out

    monkeypatch.setattr(unrolling, "BUDGET", 1000)
    assert primitives_of(f, np.ones((20, 3))).count("for_loop") == 2


def test_traces_do_not_double_with_each_level_of_a_nest(monkeypatch):
    def f(x):
        total = x[0]
        for a in range(70):
            for b in range(70):
                for c in range(70):
                    for d in range(70):
                        x[a] += x[b]
                        total += x[c] * x[d]
        return total

    count, run = itertools.count(), rolling._Roller._run
    monkeypatch.setattr(rolling._Roller, "_run", lambda *args: (next(count), run(*args))[1])
    primitives_of(f, np.ones(70))
    assert next(count) <= 2 + 3 + 4 + 5


def test_an_inner_loop_may_carry_other_things_at_each_turn():
    def f(x):
        a, b, total = x.copy(), 2 * x, np.float32(1)
        for i in range(9):
            for target, number in ((a, np.float32(0.5)), (b, x[i]), (a, 2)):
                for j in range(70):
                    target[j] += 1
                    number = number * 1
                total = total + np.float32(number)
        return a, b, total

    agree(f, np.arange(70.0), engines=["numpy"])


SUBSCRIPTS = {"rows": lambda i: i, "pairs": lambda i: (i, i), "mixed": lambda i: (1, i, [0])}


@pytest.mark.parametrize("subscript", SUBSCRIPTS.values(), ids=SUBSCRIPTS)
def test_the_shape_of_a_gathered_array_can_be_set(subscript):
    def f(x, i):
        picked = 2 * x[subscript(i)]
        picked.shape = picked.size
        return picked

    i = np.array([[0, 1, 3], [2, 2, 1]])
    np.testing.assert_array_equal(nl.jit(f, fallback="error")(cube(), i), f(cube(), i))
    with pytest.raises(nl.errors.FallbackError, match="memory layout"):
        nl.jit(f, fallback="error")(cube(), np.asfortranarray(i))


def test_a_long_while_loop_has_no_first_iteration_of_its_own():
    def f(x):
        change = 1
        while change > 1e-3:
            new = np.cos(np.sin(np.tanh(x))) / 2 + x.mean() / 9
            change, x = abs(new - x).max(), new
        return x

    agree(f, np.ones(20), engines=["numpy"])
    assert primitives_of(f, np.ones(20)).count("sin") == 1
