"""Conditions, exceptions and handlers on traced values."""

import contextlib
import itertools
import math

import numpy as np
import pytest
from capture.agreement import agree, agree_in_slope, agree_under_vmap, primitives_of

import numlift as nl
from numlift.errors import UnsupportedError

POINTS = np.array(list(itertools.product((-1.5, 0.25, 2.0), repeat=3))) + np.array([0, 0.1, 0.2])


def ladder(x):
    if x[0] < 0:
        y = -x[1]
    elif x[1] < 0 or not x[2] < 1:
        y = x[2] ** 2
    elif 0 < x[0] < x[1] <= 1:
        return x[0] * 3
    else:
        y = 1.0
    return y * x[0]


def operands_are_results(x):
    return (x[0] > 0 and x[1]) or x[2]


def writes_on_one_side(x):
    y = x.copy()
    tail = y[1:]
    if x[0] > 0:
        tail *= 2
        if x[1] > 0:
            y[0] = 0.0
    else:
        y = y[::-1] + 1
    return y


def protects_its_operation(x):
    root = math.sqrt(x[0]) if x[0] > 0 else 0.0
    return root + (x[1] > 0 and math.log(x[1]) > 0)


def assigned_under_the_same_test(x):
    if x[0] > 0:
        extra = x[1] * 2
    total = x[2]
    if x[0] > 0:
        total += extra
    return total


def leaves_a_with_block(x):
    with np.errstate(all="ignore"):
        try:
            if x[0] > 1:
                return x[1]
        except KeyError:
            return x[0]
        else:
            if x[1] > 1:
                return x[2]
    return x.sum()


def short_loop(x):
    total = 0.0
    for value in (x[0], x[1], x[2]):
        if value < 0:
            break
        total += value
    return total


def handles_a_domain_error(x):
    y = x.copy()
    try:
        y[1] = 5.0
        y[0] = math.log(x[0])
        y[2] = math.sqrt(x[1])
    except ValueError:
        y *= 2
    else:
        y += 1
    finally:
        y[1] += x[2]
    return y


def handles_a_factorisation(x):
    try:
        lower = np.linalg.cholesky(np.diag(x) + 0.01)
    except np.linalg.LinAlgError:
        return -x[0]
    return np.log(np.diag(lower)).sum()


def handles_in_a_loop(x):
    total = 0.0
    for k in range(30):
        try:
            total += math.log(x[k % 3] + k / 10.5)
        except ValueError:
            continue
        total *= 0.9
    return total


BRANCHING = [
    ladder,
    operands_are_results,
    writes_on_one_side,
    protects_its_operation,
    assigned_under_the_same_test,
    leaves_a_with_block,
    short_loop,
    handles_a_domain_error,
    handles_a_factorisation,
    handles_in_a_loop,
]


@pytest.mark.parametrize("f", BRANCHING)
def test_every_path_is_right_after_few_compilations(f):
    assert agree(f, *POINTS).compilations <= 5


@pytest.mark.parametrize("f", BRANCHING)
def test_each_batch_element_takes_its_own_path(f):
    agree_under_vmap(f, POINTS)


@pytest.mark.parametrize("f", BRANCHING)
def test_branches_differentiate(f):
    for x in POINTS[[1, -1]]:
        agree_in_slope(lambda x: np.sum(f(x)), x)


def test_paths_may_differ_in_kind_outside_loops():
    def f(x):
        if x[0] > 0:
            return {"tail": x[1:]} if x[1] > 0 else None
        return x[: int(x[2] > 0) + 1], "name"

    agree(f, *POINTS, engines=["numpy"])


def test_a_message_shows_the_value():
    @nl.jit
    def f(x):
        if x < 0:
            raise ValueError(f"{x:.1f} is negative")
        return x

    assert f(1.0) == 1.0
    for x in (-2.0, -3.0):
        with pytest.raises(ValueError, match=f"{x} is negative"):
            f(x)


def test_only_an_active_batch_element_raises():
    def f(x):
        if x > 0:
            assert x < 5, "too large"
        return x

    agree_under_vmap(f, np.array([-9.0, 1.0]))
    with pytest.raises(AssertionError, match="too large"):
        nl.vmap(f)(np.array([-9.0, 7.0]))


def test_an_earlier_error_comes_first():
    def f(x, i):
        if x[i] > 0:
            raise KeyError
        return x[i]

    agree(f, (np.array([-1.0, 1.0]), 5), (np.array([-1.0, 1.0]), 0), (np.array([-1.0, 1.0]), 1))


def test_suppress_is_a_handler():
    def f(x, i):
        with contextlib.suppress(IndexError):
            return x[i]
        return x.sum()

    agree(f, *[(POINTS[5], i) for i in (0, 7, -1, -4)])


@pytest.mark.parametrize("kind", ["divide", "over", "invalid", "under"])
def test_errstate_raises(kind):
    def f(x):
        with np.errstate(**{kind: "raise"}):
            return np.log(x[0]) + np.exp(x[1]) + 1 / x[2]

    rows = [[1, 1, 1], [0, 1, 1], [-1, 1, 1], [1, 1e3, 1], [1, -1e3, 1], [1, 1, 0], [np.nan, 1, 1]]
    agree(f, *np.array(rows))


def test_batch_elements_cannot_differ_in_shape():
    def f(x):
        y = x
        if x[0] > 0:
            y = x[1:]
        return y.sum()

    with pytest.raises(UnsupportedError, match=r"`y` is float64\[2\] and float64\[3\]"):
        nl.vmap(f)(POINTS)


def test_a_try_around_a_long_loop_keeps_both_the_loop_and_the_handler():
    def f(x):
        total = 0.0
        try:
            for value in x:
                total += math.log(value)
        except ValueError:
            total = -total
        return total

    good = np.linspace(1.0, 2.0, 30)
    assert "for_loop" in primitives_of(f, good)
    agree(f, good, good[::-1] - 1.5, good + 1, good[::-1] - 1.1)


def test_a_try_around_a_vmap():
    def f(x):
        try:
            return nl.vmap(math.sqrt)(x)
        except ValueError:
            return -x

    compiled = nl.jit(f)
    np.testing.assert_array_equal(compiled(np.array([4.0, 9.0])), [2.0, 3.0])
    np.testing.assert_array_equal(compiled(np.array([4.0, -9.0])), [-4.0, 9.0])


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def test_recursion_on_a_traced_value_ends():
    agree(fibonacci, *range(1, 9), engines=["numpy"])
    with pytest.raises(UnsupportedError, match="recursion"):
        nl.vmap(fibonacci)(np.arange(3))


def changes_a_chosen_list(x):
    first, second = [x[1]], [x[2]]
    chosen = first if x[0] > 0 else second
    chosen[0] = 9.0
    return first[0] + second[0]


def changes_a_list_with_two_names(x):
    if x[0] > 0:
        one = other = [x[1]]
    else:
        one = other = [x[2]]
    one.append(1.0)
    return sum(other)


@pytest.mark.parametrize("f", [changes_a_chosen_list, changes_a_list_with_two_names])
def test_a_container_that_differs_between_batch_elements_cannot_be_changed(f):
    with pytest.raises(UnsupportedError, match="which one it is"):
        nl.vmap(f)(POINTS)


def test_batch_elements_can_choose_between_containers():
    def f(x):
        low, high = {"rate": 1.0, "cap": x[1]}, {"rate": 2.0, "cap": x[2]}
        chosen = high if x[0] > 0 else low
        return chosen["rate"] * chosen["cap"]

    agree_under_vmap(f, POINTS)


def test_an_update_of_what_may_be_a_0d_array_is_refused():
    def f(x):
        cell = np.array(x[2])
        y = cell if x[0] > 0 else x[1]
        y += 1
        return cell

    with pytest.raises(UnsupportedError, match="may or may not change"):
        nl.vmap(f)(POINTS)


@pytest.mark.parametrize(
    "table",
    [
        lambda x: {1: x, 2: 2 * x, 3: x * x},
        lambda x: [0, x, 2 * x, x * x],
        lambda x: [np.array([x, k]) for k in range(4)],
    ],
)
def test_each_batch_element_chooses_its_own_item(table):
    def f(x, choice):
        return table(x)[choice]

    mapped, x, choices = nl.jit(nl.vmap(f)), np.array([3.0, 4.0, 5.0]), np.array([3, 1, 2])
    np.testing.assert_array_equal(mapped(x, choices), list(map(f, x, choices)))
    with pytest.raises(LookupError):
        mapped(x, choices + 1)
