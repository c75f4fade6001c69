"""Running a function on values, and comparing it with NumPy."""

import warnings

import numpy as np
import optree
import pytest

from numlift import ops
from numlift.engines.numpy import NumpyExecutable
from numlift.errors import NumliftError
from numlift.ir import ArrayType, Builder, Symbol, check


def build(function, arguments, symbolic=False):
    """The program and the structure of its results. If ``symbolic``, no two axes share a size."""

    def input_type(array):
        shape = [Symbol("n").size if symbolic and size > 1 else size for size in array.shape]
        return ArrayType(shape, array.dtype)

    with Builder() as builder:
        inputs = [
            ops.Value(
                builder.add_input(input_type(np.asarray(x))), type(x) in (bool, int, float, complex)
            )
            for x in arguments
        ]
        leaves, structure = optree.tree_flatten(function(*inputs))
        program = builder.finish([ops.as_array(leaf).atom for leaf in leaves])
    check(program)
    return program, structure


def run(function, arguments, engine=NumpyExecutable, symbolic=False):
    program, structure = build(function, arguments, symbolic)
    return optree.tree_unflatten(structure, engine(program)(*arguments))


def leaves_of(result):
    return [np.asarray(leaf) for leaf in optree.tree_leaves(result)]


def assert_same(actual, expected, rounding=0):
    """``rounding`` is the allowed error, in epsilons of the largest finite element."""
    actual_leaves, actual_structure = optree.tree_flatten(actual)
    expected_leaves, expected_structure = optree.tree_flatten(expected)
    assert actual_structure == expected_structure
    for got, want in zip(actual_leaves, map(np.asarray, expected_leaves), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind in "fc" and rounding:
            scale = np.abs(want[np.isfinite(want)]).max(initial=0)
            tolerance = rounding * np.finfo(want.dtype).eps * scale
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance)
        else:
            np.testing.assert_array_equal(got, want)


def outcome(function, arguments):
    """What NumPy returns, or the exception that it raises."""
    copies = [x.copy() if isinstance(x, np.ndarray) else x for x in arguments]
    with warnings.catch_warnings(action="ignore"):
        try:
            return function(*copies)
        except (ValueError, TypeError, IndexError, ArithmeticError) as error:
            return error


def kind_of(error):
    return next(base for base in type(error).__mro__ if base.__name__ in KINDS)


def agree(function, arguments, reference=None, rounding=0, **options):
    """Assert NumPy's result, or an exception of its kind."""
    expected = outcome(reference or function, arguments)
    if isinstance(expected, Exception):
        with pytest.raises(kind_of(expected)) as raised:
            run(function, arguments, **options)
        assert not isinstance(raised.value, NumliftError)
    else:
        assert_same(run(function, arguments, **options), expected, rounding)


KINDS = {"LinAlgError", "AxisError", "ValueError", "TypeError", "IndexError"}
KINDS |= {"OverflowError", "ZeroDivisionError"}
