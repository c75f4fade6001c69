"""The work on a program grows in step with its size. It is counted in calls, not in seconds."""

import sys

import numpy as np
import pytest

import numlift as nl
from benchmarks.scaling import X, chain, stages


def calls(stage):
    count = 0

    def note(frame, event, argument):
        nonlocal count
        count += 1

    sys.setprofile(note)
    try:
        stage()
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize("name", ["trace", "check", "print", "jvp", "grad", "vmap"])
def test_the_work_is_linear(name):
    small, large = (calls(stages(chain(equations))[name]) for equations in (60, 240))
    assert large < 4.4 * small


def test_a_chain_longer_than_the_recursion_limit():
    function = chain(3 * sys.getrecursionlimit() // 2)  # Three in four lie on one path.
    gradient = nl.jit(nl.grad(function), engine="numpy")(X / 2)
    difference = (function(X / 2 + 1e-6) - function(X / 2 - 1e-6)) / 2e-6
    np.testing.assert_allclose(gradient.sum(), difference, rtol=1e-6)
