"""Comparing the floating-point errors of a compiled function with plain NumPy's."""

import contextlib
import warnings

import numpy as np
from scipy import special

import numlift as nl


@contextlib.contextmanager
def warnings_as_errors():
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        yield


def raising():
    return np.errstate(all="raise")


def signal_of(function, *args):
    """The class and text of the error that the call raises, or None."""
    try:
        function(*(x.copy() if isinstance(x, np.ndarray) else x for x in args))
    except (FloatingPointError, Warning, special.SpecialFunctionError) as error:
        return type(error), str(error)
    return None


def assert_signals_alike(function, calls, setting, raises=True, **options):
    """``calls`` lists tuples of arguments. If it ``raises``, NumPy must do so for one of them."""
    compiled = nl.jit(function, **options)
    with setting():
        expected = [signal_of(function, *args) for args in calls]
        assert [signal_of(compiled, *args) for args in calls] == expected
    assert any(expected) or not raises
