"""vmap against a Python loop."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import numlift as nl
from numlift.errors import UnsupportedError

CUBE = np.random.default_rng(0).normal(size=(4, 3, 5))
ROWS = CUBE[:, 0]


@pytest.fixture(params=["eager", "jit"])
def wrap(request):
    return nl.jit if request.param == "jit" else lambda f: f


def looped(f, *arguments):
    return np.stack([f(*element) for element in zip(*arguments, strict=True)])


@pytest.mark.parametrize(("in_axis", "out_axis"), [(0, 0), (1, -1), (-1, 1)])
def test_axes(wrap, in_axis, out_axis):
    def f(m):
        return m @ m.T - m[0, 1]

    expected = np.moveaxis(looped(f, np.moveaxis(CUBE, in_axis, 0)), 0, out_axis)
    assert_allclose(wrap(nl.vmap(f, in_axis, out_axis))(CUBE), expected, atol=1e-14, strict=True)


def test_nested_axes_shared_results_and_keywords(wrap):
    def f(tree, shared, *, shift):
        return {"own": tree["a"] * tree["b"] + shift, "shared": (shared * 2, shared + 1)}

    mapped = nl.vmap(f, ({"a": 1, "b": None}, None), {"own": 0, "shared": (None, 0)})
    result = wrap(mapped)({"a": ROWS, "b": 2.0}, np.ones(2), shift=np.arange(5))
    assert_allclose(result["own"], 2 * ROWS.T + np.arange(5)[:, None])
    assert_array_equal(result["shared"][0], np.full(2, 2.0), strict=True)
    assert_array_equal(result["shared"][1], np.full((5, 2), 2.0), strict=True)


def test_nested_maps_see_each_others_elements(wrap):
    outer = nl.vmap(lambda a: nl.vmap(lambda b: a @ b)(ROWS))
    assert_allclose(wrap(outer)(ROWS), ROWS @ ROWS.T)


def test_no_elements(wrap):
    assert wrap(nl.vmap(lambda x: x[x > 0].sum() * x))(np.zeros((0, 3))).shape == (0, 3)


def test_an_index_is_checked_in_every_element(wrap):
    pick = wrap(nl.vmap(lambda x, i: x[i]))
    assert_array_equal(pick(ROWS, np.array([0, -1, 4, 2])), ROWS[range(4), [0, -1, 4, 2]])
    with pytest.raises(IndexError):
        pick(ROWS, np.array([0, 5, 4, 2]))


def guarded_read(x, i):
    if i < len(x):
        return x[i]
    return -1.0


def guarded_loop(x, i):
    total = 0.0
    if i != 7:
        while i != 5:
            total, i = total + x[i], i + 1
    return total


def guarded_power(x, i):
    return x[0] + (2 ** (3 - i) if i <= 3 else 0)


def ragged_loop(x, i):
    y = x.copy()
    for j in range(min(i, 4)):
        y[j + 1] += np.sin(y[j])
    return y


def masked_write(x, i):
    y = x.copy()
    y[y < 0] = np.cumsum(y[y < 0]) * i
    return y


@pytest.mark.parametrize(
    "f", [guarded_read, guarded_loop, guarded_power, ragged_loop, masked_write]
)
def test_elements_go_their_own_ways(wrap, f):
    indices = np.array([0, 7, 3, 5])
    assert_allclose(wrap(nl.vmap(f))(ROWS, indices), looped(f, ROWS, indices))
    gradient = nl.grad(lambda x, i: np.sum(f(x, i) ** 2))
    assert_allclose(wrap(nl.vmap(gradient))(ROWS, indices), looped(gradient, ROWS, indices))


def test_each_element_draws_in_the_order_of_a_loop(wrap):
    def noisy(rng):
        return lambda x: x * rng.normal() + rng.uniform(size=5)

    expected = looped(noisy(np.random.default_rng(1)), ROWS)
    assert_allclose(wrap(nl.vmap(noisy(np.random.default_rng(1))))(ROWS), expected)


def test_writes_reach_a_mapped_argument(wrap):
    def clear_first(x):
        x[0] = 0

    rows = ROWS.copy()
    wrap(nl.vmap(clear_first, in_axes=1))(rows)
    assert_array_equal(rows, np.vstack([np.zeros(5), ROWS[1:]]))


def test_a_shared_size_may_be_found_among_sizes_that_differ(wrap):
    def f(x, shared):
        return x[x > 0].sum() * shared[shared > 0] + x[x < 0].sum()

    expected = looped(f, ROWS, [ROWS[0]] * len(ROWS))
    assert_allclose(wrap(nl.vmap(f, (0, None)))(ROWS, ROWS[0]), expected)


def test_run_time_sizes_are_compared_at_run_time(wrap):
    products = wrap(lambda x: nl.vmap(np.multiply)(x[x > 0], x[x < 0]))
    assert_array_equal(products(np.array([1.0, -2, -3, 4])), [-2, -12])
    with pytest.raises(ValueError, match="differ in size"):
        products(np.array([1.0, -2, -3, -4]))


def test_an_array_that_is_not_traced_can_be_shared_but_not_mapped():
    def f(x, names):
        return x * len(names)

    names = np.array(list("abcd"))
    assert_array_equal(nl.vmap(f, (0, None))(ROWS, names), 4 * ROWS)
    with pytest.raises(TypeError, match="cannot map over this ndarray"):
        nl.vmap(f)(ROWS, names)


def add_to(x, total):
    total += x


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: nl.vmap(np.add)(ROWS, ROWS.T), ValueError, r"args\[0\] has 4 and args\[1\] has 5"),
        (lambda: nl.vmap(np.add)(ROWS, 1.0), ValueError, r"args\[1\] has 0 axes"),
        (lambda: nl.vmap(np.add, (0,))(ROWS, ROWS), ValueError, r"in_axes=\(0,\) does not fit"),
        (lambda: nl.vmap(np.sin, "rows")(ROWS), TypeError, "does not fit"),
        (lambda: nl.vmap(np.sin, None, axis_name="i")(ROWS), ValueError, "'i': no argument is"),
        (lambda: nl.vmap(np.sin, 0, None)(ROWS), ValueError, "differs across the batch"),
        (lambda: nl.vmap(np.sin, 0, 2)(ROWS), ValueError, "result has 2 axes"),
        (lambda: nl.vmap(lambda x: x[x > 0])(ROWS), UnsupportedError, "size depends on"),
        (lambda: nl.vmap(add_to, (0, None))(ROWS, np.zeros(5)), UnsupportedError, "element shares"),
    ],
)
def test_misuse_is_explained(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


def test_what_follows_a_loop_of_uneven_sizes_stays_after_it():
    from transforms import test_generated as generated

    check = generated.test_batching_agrees_with_a_loop_inside_and_outside_reverse_mode
    check(seed=554732476, depth=1, run=generated.execute)
