"""Assignment between overlapping vectors gives NumPy's result, or is refused where that is odd."""

import itertools

import numpy as np
import pytest
from capture.agreement import ENGINES, agree

import numlift as nl
from numlift.errors import UnsupportedError


def spaced(step, other_step):
    def views(m, i, j):
        flat = m.reshape(-1)
        return flat[8 + i :: step][:3], flat[8 + j :: other_step][:3]

    return views


VIEWS = {
    "row from column": lambda m, i, j: (m[i], m[:, j]),
    "column from row": lambda m, i, j: (m[:, i], m[j]),
    "both reversed": lambda m, i, j: (m[i, ::-1], m[::-1, j]),
    "one reversed": lambda m, i, j: (m[i, ::-1], m[:, j]),
    **{str(steps): spaced(*steps) for steps in [(2, 1), (1, 3), (-2, -1), (-2, -3)]},
}


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("views", VIEWS.values(), ids=VIEWS)
def test_traced_positions_are_refused_only_where_numpy_rereads(views, order):
    def assign(m, i, j, prepare=lambda x: x):
        target, update = views(m, i, j)
        target[:] = prepare(update)
        return target + 0

    def matrix():
        return np.arange(25.0).reshape(5, 5).copy(order)

    for compiled in (nl.jit(assign, engine=engine) for engine in ENGINES):
        for i, j in itertools.product(range(5), repeat=2):
            want = assign(matrix(), i, j)
            try:
                np.testing.assert_array_equal(compiled(matrix(), i, j), want)
            except UnsupportedError as error:
                assert ".copy()" in str(error)
                assert not np.array_equal(want, assign(matrix(), i, j, np.copy))


def test_an_unknown_layout_is_refused_only_if_it_matters():
    def harmless(m):
        m = np.linalg.cholesky(m) + m.T
        m[1, 1:] = m[1, :-1]
        m[2] = m[:, 2]
        return m

    def doubtful(m):
        m = np.linalg.cholesky(m) + m.T
        m[1] = m[:, 2]
        return m

    agree(harmless, np.eye(4) + 0.1)
    with pytest.raises(UnsupportedError, match="unequal strides"):
        nl.jit(doubtful)(np.eye(4) + 0.1)
