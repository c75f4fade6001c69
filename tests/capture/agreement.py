"""Comparing a transformed function with plain Python running it."""

import copy
import warnings

import numpy as np

import numlift as nl
from numlift.capture.assumptions import Assumptions
from numlift.capture.calls import Mode
from numlift.capture.driver import CaptureDriver

ENGINES = ("numpy", "native")


def outcome(function, args):
    """The result or the error's class, and the arguments afterwards."""
    args = copy.deepcopy(args)
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return function(*args), args
        except (ArithmeticError, LookupError, ValueError, AssertionError, NameError) as error:
            return type(error), None


def assert_same(got, want, dtypes=True):
    if isinstance(want, tuple | list):
        assert isinstance(got, tuple | list), (got, want)
        for one, other in zip(got, want, strict=True):
            assert_same(one, other, dtypes)
    elif isinstance(want, dict):
        assert_same(list(got.items()), list(want.items()), dtypes)
    elif want is None or isinstance(want, type | str) or isinstance(got, type):
        assert got == want, (got, want)
    else:
        assert np.shape(got) == np.shape(want), (got, want)
        assert not dtypes or np.asarray(got).dtype == np.asarray(want).dtype, (got, want)
        tolerance = 1e-5 if np.asarray(want).dtype == np.float32 else 1e-9
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance / 100)


def agree(function, *calls, engines=ENGINES, dtypes=True):
    """Under ``jit``, each call gives plain Python's result or error, and its writes."""
    for engine in engines:
        compiled = nl.jit(function, engine=engine)
        for args in calls:
            args = args if isinstance(args, tuple) else (args,)
            assert_same(outcome(compiled, args), outcome(function, args), dtypes)
    return compiled


def agree_under_vmap(function, *batches, dtypes=True):
    """``vmap`` gives what a loop over the elements does."""
    elements = [function(*copy.deepcopy(element)) for element in zip(*batches, strict=True)]
    is_tuple = isinstance(elements[0], tuple)
    want = tuple(map(np.array, zip(*elements, strict=True))) if is_tuple else np.array(elements)
    for mapped in (nl.vmap(function), nl.jit(nl.vmap(function))):
        assert_same(mapped(*copy.deepcopy(batches)), want, dtypes)


def slope(function, x, direction, step=1e-6):
    return (function(x + step * direction) - function(x - step * direction)) / (2 * step)


def agree_in_slope(function, x):
    """Both modes of differentiation match a central difference."""
    direction = np.random.default_rng(0).standard_normal(np.shape(x))
    want = slope(function, x, direction)

    def forward(x):
        return nl.jvp(function, (x,), (direction,))[1]

    for wrap in (lambda f: f, nl.jit):
        got = wrap(forward)(x.copy()), np.sum(wrap(nl.grad(function))(x.copy()) * direction)
        np.testing.assert_allclose(got, [want, want], rtol=1e-5, atol=1e-6)


def program_of(function, *args):
    """The program that ``jit`` captures."""
    driver = CaptureDriver(function, copy.deepcopy(args), {}, Assumptions(), Mode())
    driver.is_singular = True
    while True:
        with driver.attempt():
            return driver.capture()[0].program


def primitives_of(function, *args):
    return [equation.primitive.name for equation in program_of(function, *args).walk()]
