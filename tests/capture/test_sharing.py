"""Memory and containers that are shared behave as in NumPy, or the call says that they cannot."""

import itertools

import numpy as np
import pytest
from capture.agreement import agree, agree_in_slope, slope
from numpy.testing import assert_allclose, assert_array_equal

import numlift as nl
from numlift.errors import UnsupportedError

X = np.array([1.0, -2.0, 4.0, 3.0, 0.5, 7.0])
wraps = pytest.mark.parametrize("wrap", [lambda f: f, nl.jit], ids=["eager", "jit"])
SPLITS = [
    lambda x: (x, x),
    lambda x: (x[..., 1:], x[..., :-1]),
    lambda x: (x, x[..., ::-1]),
    lambda x: (x[..., :3], x[..., 3:]),
]


def entangled(a, b):
    before = b[1] * a[2]
    a[1:] *= b[0]
    for i in range(12):
        b[i % 3] = np.sin(a[1]) + b[2] / 2
    return before + (a * b).sum()


@wraps
@pytest.mark.parametrize("split", SPLITS)
def test_derivatives_follow_writes_to_overlapping_arguments(wrap, split):
    def whole(x):
        return entangled(*split(x.copy()))

    def forward(a, b, *tangents):
        return nl.jvp(entangled, (a, b), tangents)

    direction, want, got = np.cos(X), X.copy(), X.copy()
    value, change = entangled(*split(want)), slope(whole, X, direction)
    assert_allclose(wrap(forward)(*split(got), *split(direction)), (value, change), rtol=1e-6)
    assert_allclose(got, want)
    both = nl.grad(entangled, (0, 1))
    for gradients in wrap(both)(*split(X.copy())), wrap(lambda x: both(*split(x * 1)))(X):
        assert_allclose(sum(map(np.dot, gradients, split(direction))), change, rtol=1e-6)


@wraps
def test_the_differentiated_argument_owns_shared_memory(wrap):
    def f(a, b):
        a[0] = 0
        return (a * b).sum()

    gradient, x = wrap(nl.grad(f, 1)), X.copy()
    assert_array_equal(gradient(x, x), [0, *2 * X[1:]])
    assert_array_equal(gradient(X.copy(), X), [0, *X[1:]])


@wraps
@pytest.mark.parametrize("split", SPLITS)
def test_batch_elements_follow_writes_to_overlapping_arguments(wrap, split):
    mapped = wrap(nl.vmap(entangled))
    for rows in (3, 4, 12, 13):
        want, got, again = (np.outer(np.arange(rows) + 1.0, X) for _ in range(3))
        values = list(map(entangled, *split(want)))
        assert_allclose(mapped(*split(got)), values)
        assert_allclose(got, want)
    assert_allclose(wrap(nl.vmap(nl.value_and_grad(entangled)))(*split(again))[0], values)
    assert_allclose(again, want)


@wraps
@pytest.mark.parametrize(
    ("split", "axes"),
    [(lambda x: (x[1:], x[:-1]), 0), (lambda x: (x, x.T), 0), (lambda x: (x, x[0]), (0, None))],
)
def test_a_write_that_another_batch_element_would_see_is_refused(wrap, split, axes):
    x = np.outer(X, X)
    with pytest.raises(UnsupportedError, match="another element"):
        wrap(nl.vmap(entangled, axes))(*split(x))
    assert_array_equal(x, np.outer(X, X))


@wraps
@pytest.mark.parametrize("transform", [nl.grad, nl.vmap])
def test_replacing_an_item_is_refused(wrap, transform):
    def f(items):
        items["a"] = items["a"] * 2
        return items["a"].sum()

    with pytest.raises(UnsupportedError, match="changes a list, dict"):
        wrap(transform(f))({"a": X})
    wrap(transform(lambda items: f(dict(items))))({"a": X})


def fails_late(x):
    x[0] = 0
    raise ValueError("late")


def fails_at_run_time(x):
    x[0] = 0
    return x[(x[1] ** 2).astype(int) + 99]


def prints_first(x):
    print("started")
    return fails_at_run_time(x)


@wraps
@pytest.mark.parametrize("f", [fails_late, fails_at_run_time, prints_first])
def test_a_derivative_that_raises_has_made_its_writes(wrap, f, capsys):
    x = X.copy()
    with pytest.raises((ValueError, IndexError)):
        wrap(nl.grad(f))(x)
    np.testing.assert_array_equal(x, [0, *X[1:]])
    assert capsys.readouterr().out == "started\n" * (f is prints_first)


@wraps
@pytest.mark.parametrize("f", [fails_late, fails_at_run_time, prints_first])
def test_a_vmap_that_raises_after_a_write_is_refused(wrap, f):
    x = np.outer(X, X)
    with pytest.raises(UnsupportedError, match="cannot be made"):
        wrap(nl.vmap(f))(x)
    np.testing.assert_array_equal(x, np.outer(X, X))


def test_carrying_on_without_a_lost_write_is_refused():
    def f(x):
        try:
            return nl.grad(fails_late)(x)
        except ValueError:
            return x * 2

    with pytest.raises(UnsupportedError, match="cannot be made"):
        nl.jit(f)(X.copy())


@pytest.mark.parametrize(
    "view",
    [
        lambda x: np.ix_(x, [0, 1])[0],
        lambda x: np.meshgrid(x, x[:2], copy=False, sparse=True)[1],
        lambda x: np.meshgrid(x, copy=False)[0],
        lambda x: np.meshgrid(x, x)[0],
        lambda x: np.einsum(x.reshape(2, 3), [0, 1], [1, 0]),
        lambda x: np.einsum(x[:4].reshape(2, 2), [0, 0], [0]),
        lambda x: np.einsum("ij->ji", x.reshape(2, 3), optimize=True),
    ],
)
def test_views_are_views(view):
    def f(x):
        seen, grid = view(x), np.meshgrid(x, [1, 2], copy=False)[0]
        x[0] = 9
        seen[-1] += 1
        return seen * 1, grid * 1

    agree(f, X, np.arange(6))


def test_overlapping_vectors_are_assigned_in_numpys_order():
    keys = [slice(start, None, step) for start in (8, 10, 11) for step in (1, 2, 3, -1, -2)]

    def assign(a, b):
        a[:] = b

    def f(x):
        copies = []
        for to, source in itertools.product(keys, keys):
            copies.append(y := x.copy())
            y[to][:5] = y[source][:5]
        return copies

    agree(f, np.arange(24.0), engines=["numpy"])
    compiled = nl.jit(assign)
    for size in (12, 14, 16):
        got, want = np.arange(size), np.arange(size)
        compiled(got[::2], got[: size // 2])
        assign(want[::2], want[: size // 2])
        assert_array_equal(got, want)
    agree(lambda x: assign(x[::2], x[: len(x) // 2]), *map(np.arange, (12, 14, 16)))


def test_a_selection_of_one_element_broadcasts():
    def f(x, y):
        y[:] = np.where(y > 0, x[x > 0], y)
        return x[x > 0] + y, x[x > 0] * y[y < 99]

    one, three = np.array([-1.0, 2, -3, -4]), np.array([1.0, 2, -3, 4])
    agree(f, *((x, X[:3]) for x in (three, one, abs(one), one, three)))
    agree_in_slope(lambda x: (x[x > 0] * X).sum(), one)


def test_rowwise_names_the_arrays_whose_rows_differ():
    model = nl.rowwise(lambda params, row, draws: params * row["a"])
    with pytest.raises(ValueError, match=r"data\['a'\] has 6 rows, but draws has 5"):
        model(1.0, {"a": X}, X[1:])
    with pytest.raises(ValueError, match=r"data\['b'\] is a scalar"):
        model.total(1.0, {"a": X, "b": 2.0})


def test_poly1d_is_refused_with_traced_coefficients():
    with pytest.raises(UnsupportedError, match=r"np\.polyval"):
        nl.jit(lambda c: np.poly1d(c)(2.0))(X)
    agree(lambda c: np.polyval(c, 2.0) + np.poly1d([1, 2])(3.0), X)


@pytest.mark.parametrize("make", [lambda x: x * 1.0, lambda x: np.array([1.0, 2.0])])
def test_a_write_that_a_closure_would_see_is_refused_under_a_derivative(make):
    def outer(x, copy):
        y = make(x)
        seen = y.copy() if copy else y

        def inner(a):
            a[0] = a[0] * 5
            return np.sum(a * seen)

        return nl.value_and_grad(inner)(y)[0]

    compiled, x = nl.jit(outer, static_argnums=1), np.array([1.0, 2.0])
    assert compiled(x, True) == 9.0
    with pytest.raises(nl.errors.UnsupportedError, match="shares memory"):
        compiled(x, False)


@wraps
def test_arguments_keep_their_identity_under_a_derivative(wrap):
    table = {"w": np.ones(2)}

    def f(x, a, b):
        return x * (1 + (a is b) + 2 * (a is table) + 4 * (id(a["w"]) == id(table["w"])))

    for transform, x in ((nl.grad(f), 1.0), (nl.vmap(f, in_axes=(0, None, None)), np.ones(1))):
        compiled = wrap(transform)
        for a, b in ((table, table), (dict(table), table), (other := {"w": np.ones(2)}, other)):
            assert compiled(x, a, b) == f(1.0, a, b)


@wraps
@pytest.mark.parametrize("same", [lambda a, b: a is b, lambda a, b: id(a) == id(b)])
def test_a_differentiated_array_that_is_given_twice_has_no_identity(wrap, same):
    compiled, x = wrap(nl.grad(lambda a, b: (a * (1 + same(a, b))).sum(), (0, 1))), np.ones(2)
    np.testing.assert_array_equal(compiled(x, x + 0)[0], x)
    with pytest.raises(UnsupportedError, match="one object"):
        compiled(x, x)
