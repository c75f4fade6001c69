"""The collectives of a named vmap reduce as NumPy does along that axis."""

import numpy as np
import pytest
from capture.agreement import agree_in_slope, assert_same

import numlift as nl
from numlift.errors import UnboundAxisError, UnsupportedError

X = np.random.default_rng(0).uniform(-1, 1, (5, 4))


@pytest.fixture(params=["eager", "jit"])
def wrap(request):
    return nl.jit if request.param == "jit" else lambda f: f


def rows(f, **options):
    return nl.vmap(f, axis_name="rows", **options)


@pytest.mark.parametrize("x", [X, X.astype(np.float32), (X * 100).astype(np.int8), X > 0])
def test_each_collective_is_the_same_in_every_element(wrap, x):
    def f(row):
        exchanges = nl.axis_sum, nl.axis_mean, nl.axis_max, nl.axis_gather
        return [exchange(row, "rows") for exchange in exchanges], nl.axis_size("rows")

    want = [x.sum(0), x.mean(0), x.max(0), x], 5
    assert_same(wrap(rows(f, out_axes=None))(x), want)


def test_index_and_values_that_the_elements_share(wrap):
    def f(row, shared):
        totals = nl.axis_sum({"ones": 1, "shared": shared}, "rows")
        return nl.axis_index("rows"), totals["ones"], totals["shared"], row * nl.axis_index("rows")

    want = np.arange(4), np.full(4, 4), np.full(4, 2.0), (X * np.arange(4)).T
    assert_same(wrap(rows(f, in_axes=(1, None)))(X, 0.5), want)


def test_nested_axes(wrap):
    def cell(x):
        place = 10 * nl.axis_index("rows") + nl.axis_index("columns")
        centred = x - nl.axis_mean(x, "rows") - nl.axis_max(x, "columns")
        return place, centred, nl.axis_gather(nl.axis_gather(x, "rows"), "columns")

    place, centred, gathered = wrap(rows(nl.vmap(cell, axis_name="columns")))(X)
    assert_same(place, 10 * np.arange(5)[:, None] + np.arange(4))
    assert_same(centred, X - X.mean(0) - X.max(1, keepdims=True))
    assert_same(gathered, np.broadcast_to(X.T, (5, 4, 4, 5)))


def test_the_innermost_of_one_name_wins(wrap):
    def row(x):
        return rows(lambda cell: nl.axis_sum(cell, "rows"))(x) * nl.axis_sum(x, "rows")

    assert_same(wrap(rows(row))(X), X.sum(1, keepdims=True) * X.sum(0))


def mixed(row):
    weights = np.exp(row - nl.axis_max(row, "rows"))
    neighbour = nl.axis_gather(np.sin(row), "rows")[nl.axis_index("rows") - 1]
    for _ in range(10):
        row = np.tanh(row + 0.3 * nl.axis_mean(row * row, "rows"))
    return np.sum(weights / nl.axis_sum(weights, "rows") * neighbour * row + weights)


def mixed_by_hand(x):
    weights, neighbour = np.exp(x - x.max(0)), np.roll(np.sin(x), 1, 0)
    for _ in range(10):
        x = np.tanh(x + 0.3 * np.mean(x * x, 0))
    return np.sum(weights / weights.sum(0) * neighbour * x + weights)


def test_derivatives_outside():
    assert_same(rows(mixed)(X).sum(), mixed_by_hand(X))
    agree_in_slope(lambda x: rows(mixed)(x).sum(), X)


def test_derivatives_inside_are_those_of_the_elements_total(wrap):
    gradient = nl.grad(mixed_by_hand)(X)
    assert_same(wrap(rows(nl.grad(mixed)))(X), gradient)
    pushed = wrap(rows(lambda row, tangent: nl.jvp(mixed, (row,), (tangent,))[1]))(X, X**2)
    assert_same(pushed.sum(), np.sum(gradient * X**2))


def test_a_loop_and_a_branch_that_the_elements_agree_on(wrap):
    def settle(x):
        while nl.axis_max(abs(x), "rows") > 0.01:
            x = x / 2 if x > 0 else x / 3
        if nl.axis_sum(x, "rows") > 0:
            x = x - nl.axis_mean(x, "rows")
        return x

    x = X[:, 0]
    while abs(x).max() > 0.01:
        x = np.where(x > 0, x / 2, x / 3)
    assert x.sum() > 0
    assert_same(wrap(rows(settle))(X[:, 0]), x - x.mean())


def test_output_waits_at_each_collective(wrap, capsys):
    def f(x):
        for _ in range(10):
            nl.debug_print("{}", x)
            x = x + nl.axis_max(x, "rows")
        nl.debug_print("done")
        return x

    wrap(rows(f))(np.array([0, 1]))
    lines = [str(2**k - 1 + element) for k in range(10) for element in (0, 1)]
    assert capsys.readouterr().out.split() == [*lines, "done", "done"]


def test_the_number_of_elements_may_change():
    compiled = nl.jit(rows(lambda x: (x - nl.axis_mean(x, "rows")) / nl.axis_size("rows")))
    for n in range(10, 14):
        x = np.arange(n) ** 2.0
        assert_same(compiled(x), (x - x.mean()) / n)
    assert compiled.compilations == 2


def uneven_loop(row):
    while row[0] < 2:
        row = row + abs(nl.axis_sum(row, "rows")) + 1
    return row


def uneven_sizes(row):
    kept = np.cumsum(row[row > 0])
    return np.sum(kept * nl.axis_sum(kept.sum(), "rows"))


@pytest.mark.parametrize(
    "f", [uneven_loop, uneven_sizes, lambda row: nl.axis_sum(row, "rows") if row[0] > 0 else row]
)
def test_elements_that_have_parted_cannot_use_a_collective(wrap, f):
    with pytest.raises(UnsupportedError, match=r"(?s)'rows' cannot exchange.*nl\.axis_sum"):
        wrap(rows(f))(X)


def test_an_unbound_name(wrap):
    with pytest.raises(UnboundAxisError, match=r"'columns' \(the names here: 'rows'\)"):
        wrap(rows(lambda row: nl.axis_sum(row, "columns")))(X)
    with pytest.raises(UnboundAxisError, match="none"):
        wrap(lambda: nl.axis_index("rows"))()
