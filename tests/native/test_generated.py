"""Generated programs give the same on the native engine as on the NumPy reference."""

import numpy as np
import pytest
from native.guard_pages import fences
from native.random_programs import Failure, Generator
from seeds import seeds

from numlift.engines.native import NativeExecutable
from numlift.engines.native.llvm.target import baseline_target
from numlift.engines.numpy import NumpyExecutable
from numlift.ir import check


def outcome(executable, arguments):
    try:
        return executable(*arguments)
    except Failure as failure:
        return [np.array(failure.args)]


def compare(seed, target=None, wide=False):
    program, arguments = Generator(seed, wide).program()
    arguments = list(map(fences(at_end=seed % 3 > 0).copy, arguments))
    check(program)
    expected = outcome(NumpyExecutable(program), arguments)
    got = outcome(NativeExecutable(program, target), arguments)
    for ours, theirs in zip(got, expected, strict=True):
        assert type(ours) is type(theirs)
        np.testing.assert_allclose(ours, theirs, rtol=1e-12, strict=True)


@pytest.mark.parametrize("seed", seeds(range(150)))
def test_host(seed):
    compare(seed)


@pytest.mark.parametrize("seed", seeds(range(1000, 1050)))
def test_narrow_vectors_without_fma(seed):
    compare(seed, baseline_target())


@pytest.mark.parametrize("seed", seeds([*range(2000, 2200), 554732219]))
def test_any_schedule_is_right(seed, stress):
    compare(seed, wide=True)
