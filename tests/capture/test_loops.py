"""Loops that stay loops, and those that must not."""

import array
import itertools
import math

import numpy as np
import pytest
from capture.agreement import agree, agree_in_slope, agree_under_vmap, primitives_of

import numlift as nl
from numlift.errors import UnsupportedError


def series(seed, n=40):
    return np.random.default_rng(seed).standard_normal(n)


def running_total(x):
    total = 0
    for value in x:
        total += value * value
    return total


def recurrence(x):
    y = np.empty_like(x)
    y[0] = x[0]
    for t in range(1, len(x)):
        y[t] = 0.9 * y[t - 1] + np.tanh(x[t])
    return y


def iterators(x):
    out = np.zeros(len(x))
    for k, (a, b) in enumerate(zip(x, reversed(x[1:]), strict=False), start=1):
        out[k] = a * b + k
    for k in reversed(range(3, len(x), 2)):
        out[k - 2] += out[k] / 2
    return out


def triangular(x):
    out = np.zeros_like(x)
    for i in range(len(x)):
        out[i] = x[:i] @ out[:i] / 40 + x[i + 1 :].sum() + x[max(0, i - 3) : i + 1].mean()
        for j in range(i):
            out[j] *= 0.99
    return out


def jumps(x):
    total = 0.0
    for i, value in enumerate(x):  # noqa: B007
        if value < -0.5:
            continue
        if value > 1.6:
            break
        total += value
    else:
        total = -total
    return total + i


def early_return(x):
    for i in range(len(x)):
        for j in range(i):
            if x[i] * x[j] > 2.5:
                return x[i] - x[j]
    return x[0]


def newton(x):
    target, root = 2 + x[0] ** 2, 1.0
    while abs(root * root - target) > 1e-12:
        root = (root + target / root) / 2
    return root


def counted_while(x):
    i, total = 0, 0.0
    while i < len(x) and total < 5:
        total += abs(x[i])
        i += 1
    return total * i


def endless(x):
    y = abs(x[0]) + 2
    for k in itertools.count(1):
        y = y / 1.1
        if y < 1:
            return y * k


def while_true(x):
    y = x.copy()
    while True:
        y = y / 2
        if np.abs(y).max() < 0.01:
            break
    y[0] = 1.0
    return y


def swapped_buffers(x):
    old, new = x.copy(), np.zeros_like(x)
    for _ in range(len(x) + 1):
        new[1:-1] = (old[2:] + old[:-2]) / 2
        old, new = new, old
    return old + 2 * new


def growing_shape(x):
    total = 0.0
    for row in x.reshape(-1, 2):
        total = total + row
    return total


def starts_with_none(x):
    previous, total = None, 0.0
    for value in x:
        if previous is not None:
            total += value * previous
        previous = value
    return total


class Filter:
    def __init__(self):
        self.level = 0.0

    def update(self, value):
        self.level += 0.1 * (value - self.level)


def state_in_objects(x):
    smoother, best, count = Filter(), {"value": -np.inf}, 0

    def tick():
        nonlocal count
        count += 1

    for value in x:
        smoother.update(value)
        if value > best["value"]:
            best["value"] = value
            tick()
    return smoother.level + best["value"] * count


def python_table(x):
    weights = [0.5**k for k in range(len(x))]
    total = 0.0
    for i in range(len(x)):
        total += weights[i] * math.sin(x[i])
    return total


def grid(x):
    total = 0.0
    for i, j in np.ndindex(len(x) // 8, 8):
        total += x[8 * i + j] * (i - j)
    return total


def generator_sums(x):
    out = np.zeros_like(x)
    for i in range(len(x)):
        out[i] = sum(x[k] * x[i - k] for k in range(i) if x[k] > 0)
        out[i] += max(x[k] for k in range(i + 1)) + any(v > 2 for v in x[:i])
    return out


ROLLED = [
    running_total,
    recurrence,
    iterators,
    triangular,
    jumps,
    early_return,
    newton,
    counted_while,
    endless,
    while_true,
    swapped_buffers,
    growing_shape,
    starts_with_none,
    state_in_objects,
    python_table,
    grid,
    generator_sums,
]


@pytest.mark.parametrize("f", ROLLED)
def test_a_loop_is_captured_once(f):
    assert agree(f, series(0, 24), series(1, 24), series(2, 24) / 4).compilations == 1
    primitives = primitives_of(f, series(0, 400))
    assert {"for_loop", "while_loop"} & set(primitives)
    assert len(primitives) < 120


@pytest.mark.parametrize("f", ROLLED)
def test_a_loop_differentiates(f):
    agree_in_slope(lambda x: np.sum(np.sin(f(x))), series(3, 10 if f is triangular else 16))


@pytest.mark.parametrize("f", ROLLED)
def test_a_loop_maps(f):
    agree_under_vmap(f, np.stack([series(4, 16), series(5, 16) / 4]))


def cholesky(a):
    n = len(a)
    lower = np.zeros((n, n))
    for i in range(n):
        for j in range(i + 1):
            s = a[i, j]
            for k in range(j):
                s -= lower[i, k] * lower[j, k]
            lower[i, j] = np.sqrt(s) if i == j else s / lower[j, j]
    return lower


def edit_distance(a, b):
    previous, current = np.arange(len(b) + 1), np.zeros(len(b) + 1, np.int64)
    for i in range(1, len(a) + 1):
        current[0] = i
        for j in range(1, len(b) + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            current[j] = min(previous[j] + 1, current[j - 1] + 1, previous[j - 1] + cost)
        previous, current = current, previous
    return previous[-1]


def heat(u, steps):
    v = u.copy()
    for _ in range(steps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                v[i, j] = (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]) / 4
        u, v = v, u
    return u


def test_indices_that_stay_inside_are_not_checked():
    root = series(0, 144).reshape(12, 12)
    words = np.random.default_rng(0).integers(4, size=(2, 12))
    for f, args in [(cholesky, (root @ root.T,)), (edit_distance, tuple(words))]:
        agree(f, args)
        assert "fail_if" not in primitives_of(f, *args)


def test_an_argument_that_is_swapped_is_still_written():
    u = series(0, 144).reshape(12, 12)
    compiled = agree(heat, *[(u, steps) for steps in (4, 5, 10, 11, 1, 0)], engines=["native"])
    assert compiled.compilations <= 4


def test_a_traced_length_compiles_once():
    def f(x, n):
        total = 0.0
        for i in range(2, n):
            total += x[i]
        return total

    calls = [(series(0), n) for n in (10, 40, 0, 41, 3)]
    assert agree(f, *calls).compilations == 1


def test_sparse_rows():
    def f(starts, columns, x):
        out = np.zeros(len(starts) - 1)
        for row in range(len(out)):
            for k in range(starts[row], starts[row + 1]):
                out[row] += x[columns[k]]
            out[row] += x[starts[row] : starts[row + 1]].sum()
        return out

    rng = np.random.default_rng(0)
    agree(f, (np.sort(rng.integers(40, size=15)), rng.integers(40, size=40), series(0)))


def appends(x):
    parts = []
    for value in x:
        if value > 0:
            parts.append(value * 2)
    return np.array(parts)


def lengthens(x):
    y = x[:1]
    for value in x:
        y = np.append(y, value)
    return y


def uses_keys(x):
    names, total = {k: k % 3 for k in range(40)}, 0.0
    for i in range(40):
        total += x[names[i]]
    return total


def shares_an_iterator(x):
    items, total = iter(x), 0.0
    for value in items:
        total += value * next(items)
    return total


def keeps_a_view(x):
    table = x.reshape(20, 2).copy()
    last = table[0]
    for i in range(20):
        table[i - 1] += 1
        table[i] += last
        last = table[i]
    return table


def big_integers(x):
    power, names = 1, ""
    for k in range(100):
        power *= 3
        names += str(k)
    return x[power % 40] * len(names)


def big_integers_alone(x):
    power = 1
    for _ in range(100):
        power *= 3
    return x[power % 40]


def narrows(x):
    total = 0.1
    for value in x.astype(np.float32):
        total = total * 3 / 7 + value
    return total


@pytest.mark.parametrize(
    "f",
    [
        appends,
        lengthens,
        uses_keys,
        shares_an_iterator,
        keeps_a_view,
        big_integers,
        big_integers_alone,
        narrows,
    ],
)
def test_what_cannot_be_rolled_is_still_right(f):
    agree(f, series(0), series(1), engines=["numpy"])


def test_a_variable_that_no_iteration_assigned():
    def f(x):
        for i in range(len(x)):
            if x[i] > 1.5:
                found = i
        return found

    compiled = agree(f, series(1))
    with pytest.raises(UnboundLocalError, match="found"):
        compiled(np.zeros(40))


def test_errors_inside_a_loop():
    def f(x, shift):
        for i in range(len(x)):
            assert x[i] < 5
            if x[i] < -5:
                raise KeyError("too low")
            x[i] = math.sqrt(x[i + shift] + 4)

    agree(f, *[(series(0), shift) for shift in (0, 1, -41)])
    agree(f, (np.full(40, 6.0), 0), (np.full(40, -6.0), 0), (np.full(40, -4.5), 0))


def test_a_python_integer_never_wraps():
    def f(n):
        product = 1
        for k in range(1, n):
            product *= k
        return product

    assert nl.jit(f)(21) == math.factorial(20)
    with pytest.raises(OverflowError, match="64 bits"):
        nl.jit(f)(22)


def test_a_refusal_names_the_line_and_the_variable():
    def f(x):
        parts = []
        while x > 1:
            x = x / 2
            parts.append(x)
        return x

    with pytest.raises(UnsupportedError, match=r"`parts`(.|\n)*while x > 1"):
        nl.vmap(f)(np.array([3.0, 9.0]))


def test_without_jit_print_shows_each_iteration(capsys):
    def f(x):
        for _ in range(12):
            x = x * 2
            print(f"{x:.0f}", end=" ")
        return x

    assert nl.grad(f)(1.0) == 4096
    assert capsys.readouterr().out.split() == [str(2**k) for k in range(1, 13)]


def trajectory(x):
    states, energies = [x[:2] * 1], []
    for _ in range(100):
        states.append(states[-1] + 0.1 * np.sin(states[-1][::-1]))
        energies.append(states[-1] @ x[2:4])
    return np.array(states), np.stack(states, axis=1), sum(energies), energies[7], len(states)


def comprehension(x):
    return np.array([np.sin(x * k).sum() for k in range(80)]) + np.mean(
        [v * x[0] for v in range(99)]
    )


def running_list(x):
    level, levels = 0.0, [0]
    for k in range(100):
        levels.append(level)
        level = level * 0.9 + x[k % 40]
    return np.array(levels)


@pytest.mark.parametrize("f", [trajectory, comprehension, running_list])
def test_a_long_loop_that_appends_stays_a_loop(f):
    agree(f, series(0), series(1))
    assert len(primitives_of(f, series(0))) < 120
    agree_in_slope(lambda x: np.sum(f(x)[0]), series(2))


def appends_one_array_again(x):
    state, states = x[:2].copy(), []
    for _ in range(60):
        state *= 0.99
        states.append(state)
    return np.array(states)


def changes_what_it_appended(x):
    state, states = x[:2].copy(), []
    for _ in range(60):
        state *= 0.99
        state = state + 1
        states.append(state)
    return np.array(states)


def reads_its_list(x):
    values = [x[0], x[1]]
    for _ in range(60):
        values.append(np.sin(values[-2]) + len(values))
    return np.array(values)


def appends_under_two_names(x):
    values = other = [x[0]]
    for _ in range(60):
        values.append(np.cos(other[-1]))
    return np.array(values)


@pytest.mark.parametrize(
    "f",
    [appends_one_array_again, changes_what_it_appended, reads_its_list, appends_under_two_names],
)
def test_other_uses_of_a_growing_list_are_unrolled(f):
    agree(f, series(0), engines=["numpy"])


def test_a_default_survives_iterations_that_do_not_assign():
    def f(x):
        found = -1
        for i in range(len(x)):
            if x[i] > 1.5:
                found = i
        return found

    agree(f, series(1), np.zeros(40))


def taylor_series(x):
    total, factorial = 0.0, 1
    for k in range(1, 30):
        factorial *= k
        total += x[0] ** k / factorial + x[1] / 8**k
    return total


def closures_in_a_comprehension(x):
    getters = [lambda: k for k in range(12)]  # noqa: B023
    return x[getters[0]()]


def hidden_state(x):
    digits = array.array("d")
    for _ in x:
        digits.append(1.0)
    return x * len(digits)


def ragged_batches(x):
    start, total = 0, 0.0
    while start < len(x):
        total += x[start : start + 7].sum() ** 2
        start += 1 + int(x[start] > 0)
    return total


def callbacks(x):
    return (
        np.vectorize(lambda v: v if v > 0 else -2 * v)(x),
        np.apply_along_axis(lambda row: np.outer(row, row[:2]), 1, x.reshape(5, 4, 2)),
        np.piecewise(x, [x < 0, x > 1], [lambda v: -v, np.sqrt, 0.5]),
        np.fromiter((v * 2 for v in x), np.float32),
        sum(i * value for (i, _), value in np.ndenumerate(x.reshape(5, 8))),
    )


@pytest.mark.parametrize(
    "f", [taylor_series, closures_in_a_comprehension, hidden_state, ragged_batches, callbacks]
)
def test_loops_keep_pythons_meaning(f):
    agree(f, series(0), series(1))


def test_a_short_loop_over_arrays_is_unrolled_so_that_it_fuses():
    def dot(p, x):
        return sum(p[k] * x[k] for k in range(10))

    p, x = series(0, 10), series(1, 50).reshape(10, 5)
    assert "for_loop" not in primitives_of(dot, p, x)
    assert "for_loop" not in primitives_of(nl.vmap(dot, (None, 1)), p, x)
    assert "for_loop" in primitives_of(dot, p, p)


def test_a_short_loop_of_matrix_products_stays_rolled():
    def recur(state, weights):
        for _ in range(20):
            state = np.tanh(state @ weights)
        return state

    assert "for_loop" in primitives_of(recur, np.ones((40, 12)), np.eye(12))
    assert "for_loop" not in primitives_of(recur, np.ones((40, 3)), np.eye(3))


def test_unrolling_a_long_loop_warns_and_says_why():
    def f(x):
        names = {k: k % 2 for k in range(2001)}
        for k in range(2001):
            x = x + names[k]
        return x

    with pytest.warns(RuntimeWarning, match=r"unrolled(.|\n)*names\[k\]"):
        primitives_of(f, np.float64(0))


def test_a_first_iteration_reaches_other_names_of_what_it_changes():
    def f(x):
        total, parts = np.array(0.0), [0.0]
        first_total, first_parts = total, parts
        for value in x:
            total += value
            total = total / 2
        for value in x:
            parts[0] += value
            parts = [parts[0] / 2]
        return total, parts, first_total, first_parts

    agree(f, series(0))
