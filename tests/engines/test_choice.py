import os
import subprocess
import sys

import pytest

import numlift as nl

CHOICES = "choose from native, numpy, jax, torch, tensorflow"
CHOOSERS = [
    nl.set_engine,
    nl.coverage,
    lambda name: nl.jit(abs, engine=name),
    lambda name: nl.use_engine(name).__enter__(),
]


@pytest.mark.parametrize("choose", CHOOSERS)
def test_an_unknown_engine_lists_the_choices(choose):
    with pytest.raises(ValueError, match=f"unknown engine 'Theano'; {CHOICES}"):
        choose("Theano")


@pytest.mark.parametrize("choose", CHOOSERS)
def test_a_missing_engine_gives_the_install_command(choose, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    assert "jax" not in nl.engines()
    with pytest.raises(ImportError, match=r"pip install 'numlift\[jax\]'"):
        choose("JAX")


def test_the_variable_takes_any_case_and_no_framework_is_imported_unasked():
    code = (
        "import sys, numlift as nl; f = nl.jit(lambda x: x + 1); nl.engines(); print(f(1.0));"
        "print({'jax', 'torch', 'tensorflow'} & set(sys.modules))"
    )
    environment = os.environ | {"NUMLIFT_ENGINE": "NumPy"}
    printed = subprocess.check_output([sys.executable, "-c", code], text=True, env=environment)
    assert printed.split() == ["2.0", "set()"]
