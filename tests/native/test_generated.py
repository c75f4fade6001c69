"""Generated programs give the same on the native engine as on the NumPy reference."""

import numpy as np
import pytest
from native.guard_pages import fence_scratch, fenced_copy
from native.random_programs import Failure, Generator

from numlift.engines.native import NativeExecutable
from numlift.engines.native.llvm.target import baseline_target
from numlift.engines.numpy import NumpyExecutable
from numlift.ir import check


def outcome(executable, arguments):
    try:
        return executable(*arguments)
    except Failure as failure:
        return [np.array(failure.args)]


def compare(seed, target=None, may_fail=True):
    program, arguments = Generator(seed, may_fail).program()
    arguments = [fenced_copy(argument, at_end=seed % 3) for argument in arguments]
    check(program)
    expected = outcome(NumpyExecutable(program), arguments)
    got = outcome(NativeExecutable(program, target), arguments)
    for ours, theirs in zip(got, expected, strict=True):
        assert type(ours) is type(theirs)
        np.testing.assert_allclose(ours, theirs, rtol=1e-12, strict=True)


@pytest.mark.parametrize("seed", range(300))
def test_host(seed):
    compare(seed)


@pytest.mark.parametrize("seed", range(1000, 1150))
def test_narrow_vectors_without_fma(seed):
    compare(seed, baseline_target())


@pytest.mark.parametrize("seed", range(2000, 2150))
def test_scratch_stays_in_bounds_and_is_freed(seed, monkeypatch):
    unfreed = fence_scratch(monkeypatch, at_end=seed % 3)
    compare(seed, may_fail=False)  # Python cannot free while an exception is pending.
    assert not unfreed
