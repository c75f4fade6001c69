"""The tests for overlap have NumPy's answers, or are refused."""

import itertools

import numpy as np
import pytest

import numlift as nl
from numlift.errors import UnsupportedError

TABLE = np.arange(12.0)
VIEWS = [
    lambda x: x,
    lambda x: x[:2],
    lambda x: x[2:],
    lambda x: x[:, ::2],
    lambda x: x[:, 1::2],
    lambda x: x.T[1],
    lambda x: x[:0],
    lambda x: x + 1,
]


def both(a, b):
    return np.shares_memory(a, b), np.may_share_memory(a, b)


def test_the_usual_test_before_a_write():
    def reverse_into(out, x):
        if np.may_share_memory(out, x):
            x = x.copy()
        for i in range(len(x)):
            out[i] = x[-1 - i]
        return np.shares_memory(out[:2], out[2:])

    for size in (4, 12):
        compiled = nl.jit(reverse_into)
        for first, second in ((0, size), (0, 0), (1, 0), (size, 0)):

            def pick(memory, first=first, second=second, size=size):
                return memory[first : first + size], memory[second : second + size]

            got, want = np.arange(2.0 * size), np.arange(2.0 * size)
            assert compiled(*pick(got)) == reverse_into(*pick(want))
            np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("source", [lambda x: x, lambda x: 2 * x, lambda x: x.copy("F")])
def test_views_of_one_array(source):
    def f(x):
        x = source(x)
        return [both(a(x), b(x)) for a, b in itertools.product(VIEWS, VIEWS)]

    x = np.ones((4, 4))
    assert nl.jit(f, engine="numpy")(x) == f(x)


def test_arguments_and_globals_as_they_change():
    def f(a, b):
        return both(a, b), both(a[1:], TABLE[:2]), nl.grad(lambda y: y.sum() * both(y, b)[0])(a)[0]

    compiled, other = nl.jit(f, engine="numpy"), np.ones(12)
    for a, b in [(other[:6], other[6:]), (other[::2], other[1::2]), (TABLE[:6], TABLE[3:9])] * 2:
        assert compiled(a, b) == f(a, b)


def test_a_traced_position():
    compiled = nl.jit(lambda x, k: both(x[k], x[1]), engine="numpy")
    assert [compiled(np.ones((3, 2)), k)[0] for k in range(3)] == [False, True, False]


def test_an_array_that_may_be_either_is_refused():
    with pytest.raises(UnsupportedError, match="share memory"):
        nl.vmap(lambda x: both(x, x if x[0] > 0 else -x))(np.ones((3, 2)))


def test_a_write_to_a_stretched_view_is_refused():
    def f(x):
        wide, _ = np.broadcast_arrays(x + 1, np.ones((2, 3)))
        try:
            wide[0, 0] = 5.0
        except ValueError:
            return x
        return wide

    with pytest.raises(UnsupportedError, match="stretched"):
        nl.jit(f)(np.ones(3))
