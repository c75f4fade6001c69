"""A sample of the cases, as machine code. Set NUMLIFT_TEST_ALL to run every one."""

import os

import numpy as np
import pytest
from ops.expressions import CASES, LIFTED, PLAIN
from ops.harness import agree
from ops.keys import check_key, random_key

from numlift.engines.native import NativeExecutable
from numlift.transforms import simplify

STRIDE = 1 if os.environ.get("NUMLIFT_TEST_ALL") else 7


def native(program):
    return NativeExecutable(simplify(program))


@pytest.mark.parametrize("case", CASES[::STRIDE], ids=lambda case: case.text)
def test_agrees_with_numpy(case):
    for symbolic in {False, not case.fixed}:
        function, reference = case.function(LIFTED), case.function(PLAIN)
        agree(function, case.arguments, reference, 16, engine=native, symbolic=symbolic)


@pytest.mark.parametrize("mode", ["constant", "traced", "symbolic"])
@pytest.mark.parametrize("seed", range(0, 28, STRIDE))
def test_random_keys(seed, mode):
    rng = np.random.default_rng(seed)
    check_key(rng, random_key(rng), mode, engine=native)
