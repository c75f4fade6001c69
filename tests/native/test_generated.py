"""Generated programs give the same on the native engine as on the NumPy reference."""

import random

import numpy as np
import pytest
from native.guard_pages import fence_scratch, fenced_copy
from native.random_programs import Failure, Generator

from numlift.engines.native import NativeExecutable, schedule
from numlift.engines.native.codegen import block, frame, nests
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
    if seed % 2:  # As in a very long program.
        monkeypatch.setattr(block, "_DEEPEST_REGION", seed % 11)
        monkeypatch.setattr(frame, "_STATEMENTS_IN_FUNCTION", 0)
        monkeypatch.setattr(frame, "_HEAP_IN_REGISTERS", 1)
    compare(seed, may_fail=False)  # Python cannot free while an exception is pending.
    assert not unfreed


@pytest.mark.parametrize("seed", range(3000, 3150))
def test_any_schedule_is_right(seed, monkeypatch):
    """Widths, jams and threads chosen at random, where the cost model would never choose them."""
    chooser = random.Random(seed)

    def choose_at_random(plan, target):
        for loop in plan.root.walk():
            loop.width = 1
        for loop in list(plan.root.walk())[1:]:
            fitting = [width for width in (1, 2, 4, 8) if width <= loop.axis.length]
            if not loop.in_order and not loop.vector_loop:
                loop.width = chooser.choice(fitting)
            if not loop.in_order and len(loop.jammed_loops) < 2:
                loop.jam = chooser.choice([1, 1, 2, 3])
        return chooser.random() * plan.cost

    monkeypatch.setattr(schedule, "choose_jams", choose_at_random)
    monkeypatch.setattr(schedule, "_WORTH_A_SEARCH", 0)
    for name in ("_WORTH_THREADS", "_CHUNK_WORK", "_WORK_PER_TOTAL_BYTE"):
        monkeypatch.setattr(nests, name, 1 if seed % 2 else getattr(nests, name))
    compare(seed)
