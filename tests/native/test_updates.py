"""An update of a slice in place reads its operands first, and keeps a temporary only if it must."""

import re

import numpy as np
import pytest
from native.forcing import forced, tune
from seeds import seeds

import numlift as nl


def random_key(rng, shape, lengths):
    """Slices of these lengths, in any direction. Where a length is None, a single position."""
    key = []
    for extent, length in zip(shape, lengths, strict=True):
        step = int(rng.choice([1, 1, 2])) if length and 2 * length < extent else 1
        span = (length or 1) * step - step + 1
        start = int(rng.choice([0, 1, extent - span, rng.integers(extent - span + 1)]))
        start = min(start, extent - span)
        if length and rng.random() < 0.2:
            key.append(slice(start + span - 1, start - 1 if start else None, -step))
        else:
            key.append(slice(start, start + span, step) if length else start)
    return tuple(key)


@pytest.mark.parametrize("seed", seeds(range(4)))
def test_generated_updates(seed):
    rng = np.random.default_rng(seed)
    shape = [(61,), (23, 29), (5, 21, 19), (27, 27)][seed % 4]
    updates = []
    for _ in range(4):
        lengths = [None if rng.random() < 0.35 else int(rng.integers(2, n + 1)) for n in shape]
        keys = [random_key(rng, shape, lengths) for _ in range(3)]
        updates.append((keys[0], keys[rng.integers(2)], keys[2]))

    def function(u):
        for target, first, second in updates:
            u[target] = 0.5 * u[first] + u[second]

    memory = rng.normal(size=shape)
    for layout in (lambda x: x, np.flip, np.asfortranarray):
        ours, theirs = layout(memory.copy()), layout(memory.copy())
        with forced(seed):
            nl.jit(function)(ours)
        function(theirs)
        np.testing.assert_array_equal(ours, theirs)


def test_rows_and_columns_that_lie_apart_need_no_temporary():
    def sweep(u):
        u[0], u[:, -1] = 2 * u[1, :], 1.0
        for j in range(1, 90):
            u[:, j] += u[:, j - 1]

    def shift(u):
        u[1:] += u[:-1]

    u = np.ones((100, 100))
    assert "hold" not in nl.explain(sweep, u).plan() and "hold" in nl.explain(shift, u).plan()


@pytest.mark.parametrize("seed", seeds(range(3)))
def test_a_new_interior_keeps_the_border(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    shape = [(70, 45), (300,), (40, 33, 35), (3, 60, 1, 50)][seed % 4]
    widths = [rng.integers(3, size=2) * (n > 3) for n in shape]
    inside, shifted = (
        tuple(slice(w[side], n - w[1 - side]) for n, w in zip(shape, widths, strict=True))
        for side in (0, 1)
    )

    def function(u, count):
        u, change = u.copy(), 0.0
        for _ in range(count):
            u[inside] = 0.5 * u[shifted] + u[inside]
            new, zeros = u.copy(), np.zeros_like(u)
            zeros[shifted] = u[inside]
            new[inside] = zeros[inside] / 4
            u, change = new, change + np.abs(new - u).max()
        return u, change

    arguments = rng.normal(size=shape), np.int64(5)
    tune(monkeypatch, fewest_inside_border=0)
    with forced(seed):
        np.testing.assert_equal(nl.jit(function)(*arguments), function(*arguments))


def test_a_step_that_reads_its_neighbours_needs_no_temporary():
    def relax(u, count):
        u, v = u.copy(), u.copy()
        for _ in range(count):
            u[1:-1, 1:-1] = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:]
            v = v + u
            u[1:] += v[1:] - v[:-1]
        return u

    assert "kept" not in nl.explain(relax, np.ones((100, 100)), np.int64(9)).plan()


def solve_rows(a, b, limit):
    """Tridiagonal systems along the last axis, with a branch and a ``while`` on the way."""
    c, d, x = np.zeros_like(a), 2 * b, np.empty_like(a)
    c[..., :2] = a[..., :2]
    for j in range(1, a.shape[-1]):
        c[..., j] = a[..., j] / (3 - c[..., j - 1])
        if j < limit:
            d[..., 1:, j] -= c[..., :-1, j] * d[..., 1:, j - 1]
    j, last = limit, d[..., -1]
    x[...] = d[..., ::-1, :1]
    while j > 0:
        last = d[..., j] - c[..., ::-1, j] * last
        x[..., j], j = last, j - 1
    return x


@pytest.mark.parametrize(
    ("shape", "stored"), [((40, 30), "[30, 40]"), ((2, 17, 25), "[2, 25, 17]")]
)
def test_temporaries_that_are_used_by_columns_are_stored_so(shape, stored):
    arguments = *np.random.default_rng(0).random((2, *shape)), np.int64(20)
    plan = nl.explain(solve_rows, *arguments).plan()
    assert len(re.findall(rf"allocate .*{re.escape(stored)}", plan)) >= 2
    with forced(len(shape)):
        np.testing.assert_array_equal(nl.jit(solve_rows)(*arguments), solve_rows(*arguments))


@pytest.mark.parametrize("mode", ["constant", "edge", "wrap"])
def test_a_few_shifts_of_a_padded_array_are_read_from_its_source(mode):
    def smooth(u):
        p = np.pad(u, 1, mode=mode)
        return p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2]

    u = np.random.default_rng(0).random((150, 151))
    assert "heap" not in nl.explain(smooth, u).plan()
    with forced(len(mode)):
        np.testing.assert_array_equal(nl.jit(smooth)(u), smooth(u))
