"""However often a call is attempted, it ends, gives Python's result, and makes each effect once."""

import importlib

import numpy as np
import pytest

import numlift as nl
from numlift.api.specialisation import Specialisation
from numlift.capture import driver
from numlift.capture.assumptions import Assumptions
from numlift.capture.signals import GuardFailed
from numlift.errors import FallbackWarning, RecompilationWarning

jit_module = importlib.import_module("numlift.api.jit")


def fail_guard(*_):
    raise GuardFailed(None)


def branching(x):
    print("once")
    x += 1
    return x * 2 if x.sum() > 0 else x


def test_only_a_new_fact_counts_as_progress():
    assumptions = Assumptions()
    assert assumptions.add({"long_loops": {None}, "written": ()})
    assert not assumptions.add({"long_loops": {None}})


def test_plain_python_follows_the_last_attempt(monkeypatch):
    total = np.zeros(2)

    def add(x):
        total[:] += x  # The first capture takes the array for a constant.
        return total.sum()

    monkeypatch.setattr(driver, "MOST_ATTEMPTS", 1)
    compiled = nl.jit(add, engine="numpy")
    with pytest.warns(FallbackWarning, match="has been captured"):
        assert compiled(np.ones(2)) == 2
    assert (compiled(np.ones(2)), compiled.compilations) == (4, 1)


def test_code_that_fails_its_own_guards_is_interpreted(monkeypatch, capsys):
    monkeypatch.setattr(Specialisation, "run", fail_guard)
    compiled, x = nl.jit(branching, engine="numpy"), np.ones(2)
    assert (compiled(x).tolist(), x.tolist()) == ([4, 4], [2, 2])
    assert (capsys.readouterr().out, compiled.compilations) == ("once\n", 2)


def test_python_finishes_a_call_that_the_interpreter_fails_too(monkeypatch, capsys):
    monkeypatch.setattr(Specialisation, "run", fail_guard)
    monkeypatch.setattr(jit_module, "interpret", fail_guard)
    x = np.ones(2)
    with pytest.warns(FallbackWarning, match="fails a guard of its own capture"):
        result = nl.jit(branching, engine="numpy")(x)
    assert (result.tolist(), x.tolist(), capsys.readouterr().out) == ([4, 4], [2, 2], "once\n")


@pytest.mark.parametrize("earlier_calls", [0, 2])
def test_the_recompilation_warning_names_the_caller(monkeypatch, earlier_calls):
    monkeypatch.setattr(jit_module, "MOST_SPECIALISATIONS", 2)
    compiled = nl.jit(lambda x, n: x + n, static_argnums=1)
    for _ in range(earlier_calls):  # The second installs the fast path.
        compiled(1.0, 0)
    compiled(1.0, 1)
    with pytest.warns(RecompilationWarning) as caught:
        compiled(1.0, 2)
    assert [each.filename for each in caught] == [__file__]
