"""Unchanged source is recognised, however this Python happened to compile it."""

import inspect
from types import FunctionType

import pytest

from numlift.capture.callees.source_text import find_definition


@pytest.mark.parametrize("name", ["numpy.lib._function_base_impl", "statistics"])
def test_every_function_of_a_real_module_is_found(name):
    module = pytest.importorskip(name)
    unwrapped = [inspect.unwrap(value) for value in vars(module).values() if callable(value)]
    functions = [f for f in unwrapped if type(f) is FunctionType and f.__module__ == name]
    assert len(functions) > 10
    assert [f.__name__ for f in functions if find_definition(f) is None] == []
