"""A sample of the cases, as machine code for any size. Set NUMLIFT_TEST_ALL to run every one."""

import numpy as np
import pytest
from ops.expressions import CASES, EVERYTHING, LIFTED, PLAIN
from ops.harness import agree
from ops.keys import check_key, random_key

from numlift.engines.native import NativeExecutable
from numlift.transforms import simplify

STRIDE = 1 if EVERYTHING else 14


def native(program):
    return NativeExecutable(simplify(program))


@pytest.mark.parametrize("case", CASES[::STRIDE], ids=lambda case: case.text)
def test_agrees_with_numpy(case):
    function, reference = case.function(LIFTED), case.function(PLAIN)
    agree(function, case.arguments, reference, 16, engine=native, symbolic=not case.fixed)


@pytest.mark.parametrize("mode", ["constant", "traced", "symbolic"])
@pytest.mark.parametrize("seed", range(0, 28, STRIDE))
def test_random_keys(seed, mode):
    rng = np.random.default_rng(seed)
    check_key(rng, random_key(rng), mode, engine=native)
