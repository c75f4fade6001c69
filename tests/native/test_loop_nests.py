"""Loop nests that update an array in place do what they did as written, however they are run."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import numlift as nl


def plan_of(function, *arguments):
    return nl.explain(function, *arguments).plan()


def shortest_paths(lengths):
    for k in range(len(lengths)):
        lengths[:] = np.minimum(lengths, lengths[:, k, None] + lengths[k])


def normalise(lengths):
    for k in range(len(lengths)):
        lengths[k] /= lengths[k, k]
        lengths[:, 1:] -= np.outer(lengths[:, k], lengths[k, :-1]) / 64


@pytest.mark.parametrize("function", [shortest_paths, normalise])
def test_an_update_in_place_copies_only_the_pivots_that_it_reads(function):
    theirs = np.random.default_rng(0).uniform(0.5, 1, (37, 37)) - 0.51 * np.eye(37)
    ours = theirs.copy()
    assert "kept in float64[1, 37, 3" not in plan_of(function, ours)
    nl.jit(function)(ours), function(theirs)
    assert_array_equal(ours, theirs)


def test_a_threaded_loop_over_short_rows_starts_no_chunks_inside():
    def row_sums(starts, values):
        sums = np.zeros(len(starts) - 1)
        for i in range(len(sums)):
            sums[i] = values[starts[i] : starts[i + 1]].sum()
        return sums

    starts = np.random.default_rng(0).poisson(3, 40_000).cumsum()
    values = np.arange(starts[-1]) % 7.0
    assert plan_of(row_sums, starts, values).count("chunks") == 1
    assert_array_equal(nl.jit(row_sums)(starts, values), np.diff(np.r_[0, values.cumsum()][starts]))
