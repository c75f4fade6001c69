"""A count that no array could have raises NumPy's error, and neither hangs nor crashes."""

import numpy as np
import pytest

import numlift as nl

MAKERS = {
    "repeat": lambda x, n: np.repeat(x, n),
    "repeat each": lambda x, n: np.repeat(x, n + np.arange(4)),
    "tile": lambda x, n: np.tile(x, n),
    "zeros": lambda x, n: np.zeros((n, 4)) + x,
    "ones": lambda x, n: np.ones(n, np.int8),
    "full": lambda x, n: np.full((n, n), x[0]),
    "arange": lambda x, n: np.arange(n) * x[0],
    "float arange": lambda x, n: np.arange(x[0] * n),
    "linspace": lambda x, n: np.linspace(0, x[0], n),
    "eye": lambda x, n: np.eye(n),
    "vander": lambda x, n: np.vander(x, n),
    "fft": lambda x, n: np.fft.fft(x, n).real,
    "histogram": lambda x, n: np.histogram(x, n)[0],
    "pad": lambda x, n: np.pad(x, n, "edge"),
}


def error_of(function, *args):
    with pytest.raises((ValueError, MemoryError)) as raised:
        function(*args)
    return MemoryError if raised.errisinstance(MemoryError) else ValueError


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("name", MAKERS)
def test_it_raises_as_numpy_does(name):
    def alone(x, n):
        return MAKERS[name](x, n).sum()

    def in_a_loop(x, n):
        total = 0.0
        for count in np.full(9, n):
            total += alone(x, count)
        return total

    x = np.ones(4)
    for function in [alone] if name == "pad" else [alone, in_a_loop]:
        compiled = nl.jit(function)
        assert compiled(x, np.array(3)) == function(x, np.array(3))
        for count in map(np.array, (2**50, 2**61)):
            assert error_of(compiled, x, count) is error_of(function, x, count)


def test_a_constant_count_with_open_extents():
    compiled = nl.jit(lambda x: np.tile(x, 2**59 if len(x) > 12 else 2).sum())
    assert [compiled(np.ones(n)) for n in (10, 11)] == [20, 22]
    assert error_of(compiled, np.ones(16)) is ValueError
