import subprocess
import sys

import numpy as np
import pytest
from ops.expressions import LIFTED, Case
from ops.harness import agree, assert_same, build, run

from numlift import ops
from numlift.errors import UnsupportedError

REFUSED = {
    "x.astype('m8[s]')": "timedelta64",
    "x.astype(str)": "<U",
    "np.zeros(2, object)": "object",
    "np.array(2**70)": "object",
    "np.add(x, x, out=x)": "`out` of `numpy.add`",
    "np.add(x, x, x)": "`out` of `numpy.add`",
    "np.exp(x, where=b)": "`where` of `numpy.exp`",
    "np.matmul(m, m, axes=[(0, 1), (1, 0), (0, 1)])": "`axes` of `numpy.matmul`",
    "np.sum(m, 0, None, x)": "`out` of `numpy.sum`",
    "np.nan_to_num(x, copy=False)": "`copy` of `numpy.nan_to_num`",
    "np.pad(x, 9, 'reflect', reflect_type='odd')": "wider than the array",
    "np.histogram(x, 'auto')": "'auto'",
    "m.ravel('K')": "layout",
    "np.sum(m, axis=count)": "a traced value for `axis` of `numpy.sum`",
    "x[::count]": "the step of a slice",
    "np.array2string(x)": "`numpy.array2string`",
    "x + np.ma.masked_array([1.0])": "MaskedArray",
    "len(x[b])": "run-time size",
    "bool(z)": "np.where",
}


@pytest.mark.parametrize("text", REFUSED)
def test_a_refusal_names_its_cause(text):
    case = Case(text)
    with pytest.raises(UnsupportedError) as raised:
        build(case.function(LIFTED), case.arguments)
    assert REFUSED[text] in str(raised.value)


def test_a_refusal_shows_the_line():
    with pytest.raises(UnsupportedError, match=r"test_refusals.py:\d+.*astype"):
        build(lambda x: x.astype(str), [np.ones(2)])


@pytest.mark.parametrize("function", [lambda x: x[x > 0] + x, lambda x: np.squeeze(x[x > 0])])
def test_a_run_time_size_of_one_fails_clearly(function):
    agree(function, [np.array([1.0, 2.0, 3.0])])
    with pytest.raises(UnsupportedError, match="run-time size"):
        run(function, [np.array([1.0, -2.0, -3.0])])


def test_a_specialiser_supplies_constants():
    m = np.arange(6.0).reshape(2, 3)
    with ops.specialising(lambda value: 1):
        assert_same(run(lambda m, axis: m.sum(axis), [m, 1]), m.sum(1))


def test_a_constant_is_copied():
    weights = np.array([1.0, 2.0])

    def function(x):
        product = x * weights
        weights[0] = 9
        return product

    assert_same(run(function, [np.ones(2)]), np.array([1.0, 2.0]))


def test_scipy_is_not_imported():
    code = "import sys, numpy, numlift.ops as o; o.implementation(numpy.sum); print(*sys.modules)"
    assert "scipy" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
