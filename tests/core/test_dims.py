"""A program that is traced with ``dim`` serves every size, on both engines."""

import numpy as np
import pytest
from capture.agreement import assert_same

import numlift as nl
from numlift.core import ArrayType, dim
from numlift.engines.native import NativeExecutable
from numlift.errors import UndecidableSizeError
from numlift.transforms import optimise

N, M = dim("n"), dim("m")


def dilated(x, y):
    spaced = np.zeros(max(3 * len(x) - 2, 0))
    spaced[::3] = x
    return spaced


def smooth(x, y):
    total = np.sum(np.sin(np.outer(x[::2], y)))
    for i in range(1, len(x)):
        total = total * 0.5 + x[i] * x[i - 1]
    return total


def test_one_name_is_one_size():
    assert dim("n") == N != M
    assert (N + M) * (N - M) == N * N - M * M
    assert (2 * N + 1) // 2 == N * M // M == N
    assert N + 1 > N >= N // 2
    with pytest.raises(UndecidableSizeError):
        bool(N > M)
    with pytest.raises(ValueError, match="not a name"):
        dim("2*n")


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x, y: np.concatenate([x, y, x]), (2 * N + M,)),
        (lambda x, y: np.outer(x, y).reshape(-1), (N * M,)),
        (lambda x, y: x[::3] * 2, ((N + 2) // 3,)),
        (lambda x, y: x * len(y) if len(x) > 4 else -x, (N,)),
        (dilated, None),
        (nl.grad(smooth), (N,)),
        (nl.jacfwd(nl.grad(smooth), argnums=1), (N, M)),
        (nl.vmap(lambda x, y: np.cumsum(x * y), in_axes=(0, None)), (N, M)),
    ],
)
def test_one_program_serves_every_size(function, shape):
    program = nl.trace(function)(ArrayType((N,), float), ArrayType((M,), float))
    assert shape in (None, program.output_types[0].shape)
    native, rng = NativeExecutable(optimise(program)), np.random.default_rng(0)
    for n, m in [(0, 2), (1, 1), (2, 0), (7, 3), (12, 20)]:
        x, y = rng.normal(size=n), rng.normal(size=m)
        assert_same(nl.core.evaluate(program, x, y), [want := function(x, y)])
        assert_same(native(x, y), [want])


def test_python_cannot_have_the_value():
    with pytest.raises(UndecidableSizeError, match="symbolic size n"):
        nl.trace(lambda x: x[0] * len([0] * len(x)))(ArrayType((N,), float))
