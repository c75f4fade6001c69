"""The floating-point errors of writes, of fallbacks and of ``scipy.special``."""

import warnings

import numpy as np
import pytest
from capture.signals_of import assert_signals_alike, raising, signal_of, warnings_as_errors
from scipy import special, stats

import numlift as nl
from numlift.capture import is_tracer
from numlift.capture.fallback import fall_back

CALLS = [(np.array([1.0, x, 2.0]),) for x in (3.0, 0.0, -1.0, 1e300, np.inf, np.nan, 4.0)]


def by_mask(y, x):
    y[x > 2] = x[x > 2]


WRITES = {
    "slice": lambda y, x: y.__setitem__(slice(None), x),
    "element": lambda y, x: y.__setitem__(1, x[1]),
    "indices": lambda y, x: y.__setitem__([2, 0, 1], x),
    "mask": by_mask,
    "fill": lambda y, x: y.fill(x[1]),
    "copyto": np.copyto,
    "put": lambda y, x: np.put(y, [0, 1, 2], x),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_write_that_overflows_raises(name):
    def function(x):
        y = np.zeros(3, np.float32)
        WRITES[name](y, x)
        return y

    assert_signals_alike(function, CALLS, raising, engine="numpy")


def test_a_fallback_raises_its_warnings():
    def function(x):
        return fall_back(np.log, (abs(x),), {}) if is_tracer(x) else np.log(abs(x))

    assert_signals_alike(function, CALLS, warnings_as_errors, fallback="allow")


def test_the_function_s_own_filters_meet_the_caller_s_modes():
    def strict(x):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            return np.log(x)

    compiled, x = nl.jit(strict, engine="numpy"), np.zeros(2)
    for mode in ("ignore", "warn", "ignore"):
        with np.errstate(all=mode):
            assert signal_of(compiled, x) == signal_of(strict, x)


@pytest.mark.parametrize("size", [3, 30_000])
@pytest.mark.parametrize("function", [special.spence, special.gammaln, special.ndtri])
def test_special_errstate_covers_every_chunk(function, size):
    compiled, x = nl.jit(lambda x: function(x).sum()), np.full(size, 0.5)
    for place in (0, size // 2, -1):
        bad = x.copy()
        bad[place] = -1.0
        assert signal_of(compiled, bad) is None
        with special.errstate(all="raise"):
            assert signal_of(compiled, x) is None
            assert signal_of(compiled, bad) == signal_of(function, bad) is not None


def test_special_warnings_are_issued_or_raised():
    compiled, x = nl.jit(lambda x: special.spence(x)), np.array([1.0, -1.0])
    with special.errstate(domain="warn"):
        with pytest.warns(special.SpecialFunctionWarning) as seen:
            compiled(x)
        assert len(seen) == 1
        with warnings.catch_warnings(action="error"):
            assert signal_of(compiled, x) == signal_of(special.spence, x) is not None


def test_special_errstate_spares_derivatives_and_unused_formulas():
    with special.errstate(all="raise"):
        assert nl.jit(nl.grad(lambda x: special.kve(0.0, x) * 0 + special.j0(x)))(1.0) < 0
        assert nl.jit(lambda k: stats.poisson.logpmf(k, 2.0))(-1) == -np.inf
        assert nl.jit(lambda k: nl.stats.Poisson(2.0).log_prob(k))(-1) == -np.inf
