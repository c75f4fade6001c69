"""Symbolic sizes against the same arithmetic on integers."""

import itertools
import operator

import numpy as np
import pytest

from numlift.errors import UndecidableSizeError
from numlift.ir import Symbol
from numlift.ir.sizes import larger, proves_at_least, smaller, substitute, symbols_in

N = Symbol("n", 1)
INDEX = Symbol("i", 0, N.size - 1)
SIGNED = Symbol("d", -2, 3)
POINTS = [
    {N: n, INDEX: i, SIGNED: d} for n in (1, 2, 3, 8) for i in range(n) for d in (-2, -1, 0, 3)
]
n, i, d = N.size, INDEX.size, SIGNED.size


def expression(rng, depth):
    """A size, and its value at each of POINTS."""
    if depth == 0 or rng.random() < 0.15:
        leaf = [N, INDEX, SIGNED, int(rng.integers(-3, 5))][rng.integers(4)]
        return getattr(leaf, "size", leaf), np.array([point.get(leaf, leaf) for point in POINTS])
    size, values = expression(rng, depth - 1)
    if rng.random() < 0.3:
        divide, by = rng.choice([operator.floordiv, operator.mod]), int(rng.choice([-3, -1, 2, 3]))
        return divide(size, by), divide(values, by)
    other, other_values = expression(rng, depth - 1)
    same = [(function, function) for function in (operator.add, operator.sub, operator.mul)]
    symbolic, numeric = [*same, (larger, np.maximum), (smaller, np.minimum)][rng.integers(5)]
    return symbolic(size, other), numeric(values, other_values)


@pytest.mark.parametrize("seed", range(4))
def test_arithmetic_agrees_with_integers(seed):
    rng = np.random.default_rng(seed)
    for _ in range(15):
        size, values = expression(rng, 3)
        assert [substitute(size, point) for point in POINTS] == values.tolist(), size


def test_what_is_proved_is_true():
    rng = np.random.default_rng(0)
    sizes = [expression(rng, 2) for _ in range(60)]
    proved = [
        (a, b, (a_values >= b_values).all())
        for (a, a_values), (b, b_values) in itertools.product(sizes, repeat=2)
        if proves_at_least(a, b)
    ]
    assert len(proved) > 500
    assert [(a, b) for a, b, holds in proved if not holds] == []


def test_equal_polynomials_have_one_spelling():
    assert (n + i) * (n - i) == n * n - i * i
    assert larger(n, d) == larger(d, n)
    assert type(n + 2 - n) is int
    assert (6 * n + 4) // 2 == 3 * n + 2
    assert (n * i + n) // n == i + 1
    assert np.int64(2) * n == n + n


def test_bounds_decide_comparisons():
    assert i < n
    assert n - i > 0
    assert not n // 2 > n
    assert smaller(i + 1, n) == i + 1


@pytest.mark.parametrize("question", [lambda: n > 3, lambda: bool(i), lambda: (n + 1) // n])
def test_what_the_bounds_leave_open_is_refused(question):
    with pytest.raises(UndecidableSizeError):
        question()


def test_symbols_are_found_inside_quotients_and_maxima():
    assert symbols_in((3, (larger(d, 0), i // 2))) == {SIGNED, INDEX}
