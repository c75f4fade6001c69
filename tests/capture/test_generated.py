"""Random programs agree with plain NumPy, or are refused.

Each of 50 runs under ``jit``, and gets one of the other three checks. NUMLIFT_TEST_ALL=1 gives all
four to each of 500.
"""

import contextlib
import re

import numpy as np
import pytest
from capture import programs
from capture.agreement import agree, agree_in_slope, agree_under_vmap
from ops.expressions import EVERYTHING
from seeds import seeds

from numlift.capture.control import policy
from numlift.errors import UnsupportedError

# A variable may alias a row that its loops write to, so they are unrolled and refused as too long.
UNROLLED = 438
SEEDS = [seed for seed in range(501 if EVERYTHING else 50) if seed != UNROLLED]


def third(which):
    """Seeds go in runs of three, since ``mostly_rolled`` treats every third one differently."""
    return seeds([seed for seed in SEEDS if EVERYTHING or seed // 3 % 3 == which])


@pytest.fixture(autouse=True)
def mostly_rolled(seed, monkeypatch):
    """These loops are so short that few would otherwise stay loops."""
    if seed % 3:
        monkeypatch.setattr(policy, "fuses_unrolled", lambda count, body: False)


@contextlib.contextmanager
def allowing_ambiguous_writes():
    """The generator rebinds and overlaps arrays freely, and nothing else may be refused."""
    try:
        yield
    except UnsupportedError as error:
        if not re.search("may or may not change|unequal strides", str(error)):
            raise
        pytest.skip("the program makes a write that depends on how arrays share memory")


def on_copies(f):
    def pure(x, m, n):
        x, m = x.copy(), m.copy()
        return (*f(x, m, n), m)

    return pure


@pytest.mark.parametrize("seed", seeds(SEEDS))
def test_jit(seed, tmp_path):
    with allowing_ambiguous_writes():
        agree(programs.load(seed, tmp_path), *map(programs.arguments, range(3)))


@pytest.mark.parametrize("seed", third(0))
def test_jit_over_changing_sizes(seed, tmp_path):
    f = programs.load(seed, tmp_path, programs.for_any_size)
    with allowing_ambiguous_writes():
        agree(f, *(programs.arguments(0, size) for size in (11, 14, 10, 17)), engines=["native"])


@pytest.mark.parametrize("seed", third(1))
def test_vmap(seed, tmp_path):
    batches = map(np.array, zip(*map(programs.arguments, range(3)), strict=True))
    with allowing_ambiguous_writes():
        agree_under_vmap(on_copies(programs.load(seed, tmp_path)), *batches)


@pytest.mark.parametrize("seed", third(2))
def test_derivatives(seed, tmp_path):
    f, (x, m, n) = on_copies(programs.load(seed, tmp_path)), programs.arguments(seed)

    def total(joined):
        return sum(np.sum(np.sin(part)) for part in f(joined[0], joined[1:], n))

    with allowing_ambiguous_writes():
        agree_in_slope(total, np.vstack([x, m]))
