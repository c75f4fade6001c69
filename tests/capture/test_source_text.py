"""Unchanged source is recognised, however this Python happened to compile it."""

import ast
import inspect
import linecache
from pathlib import Path
from types import FunctionType

import numpy as np
import pytest
from capture.modules import module_from

import numlift as nl
from numlift.capture.source.text import find_definition


@pytest.mark.parametrize("name", ["numpy.lib._function_base_impl", "statistics"])
def test_every_function_of_a_real_module_is_found(name):
    module = pytest.importorskip(name)
    unwrapped = [inspect.unwrap(value) for value in vars(module).values() if callable(value)]
    functions = [f for f in unwrapped if type(f) is FunctionType and f.__module__ == name]
    functions = [f for f in functions if f.__name__ != "__annotate__"]  # Python writes these.
    assert len(functions) > 10
    assert [f.__name__ for f in functions if find_definition(f) is None] == []


LOADED = """
import math
class Model:
    def f(self, x, /, y=1, *, z=2):
        global seen
        total, items = 0.0, [x, y]
        for k in range(3):
            if x and not y: continue
            elif x is None or k in {1, 2}: break
            total += -x * 2 ** k if x < y <= z else math.sin(x[1:])
        while total > 1e3: total //= 7
        try: seen = self.__rate(x, *items, key=True)
        except KeyError: raise
        finally: del items
        CHECK
        match x:
            case [a, *b]: return lambda: (a, b, "s")
        return f"{x!r:>4}", [k for k in y if k], (1, 2.0)
"""
EDITS = """
    x and not|x or  not; not y|    y; continue|break   ; None or|None and; is None|is True;
    k in {|k is {; {1, 2}|{1, 3}; += -x|-= -x; -x|+x; -x|~x; * 2|* 3; * 2|/ 2; ** k|<< k;
    x < y|x > y; x < y|y < x; sin|cos; [1:]|[:1]; [1:]|[2:]; while total|if    total;
    1e3|1e4; //=|**=; 0.0|0  ; 0.0|0j ; [x, y]|(x, y); [x, y]|{x, y}; range(3)|range(4);
    global seen|pass       ; __rate|__rats; Model|Other; *items| items; key=|kez=; True|1   ;
    KeyError|IOError ; raise|pass ; del items|items    ; [a, *b]|[a,  b]; [a, *b]|[*a, b];
    "s"|"t"; !r|!s; >4|<4; if k]|]; [k for k in y if k]|{k for k in y if k}; 2.0)|2  );
    /, y=1|y=1   ; *, z|   z; return f|yield  f; break|pass;
"""


@pytest.mark.parametrize("has_asserts", [False, True])
def test_no_edit_goes_unnoticed(has_asserts, tmp_path):
    """An import hook that expands asserts, as pytest's does, hides no edit outside them."""
    check = "assert y" if has_asserts else "pass"
    text, path = LOADED.replace("CHECK", check), tmp_path / "model.py"
    tree, namespace = ast.parse(text), {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Assert):
            name = ast.Name("@expanded", ast.Store())
            node.test = ast.copy_location(ast.NamedExpr(name, node.test), node)
    exec(compile(ast.fix_missing_locations(tree), str(path), "exec"), namespace)

    def is_found(source):
        ast.parse(source)
        path.write_text(source)
        linecache.cache.pop(str(path), None)
        return find_definition(namespace["Model"].f) is not None

    edits = [edit.lstrip().split("|") for edit in EDITS.split(";")[:-1]]
    assert is_found(text)
    assert [edit for edit in edits if is_found(text.replace(*edit, 1))] == []


def test_an_edit_of_and_to_or(tmp_path):
    module = module_from(tmp_path, "def f(x):\n    return x[0] and x[1]\n")
    Path(module.__file__).write_text("def f(x):\n    return x[0] or  x[1]\n")
    assert nl.jit(module.f)(np.array([2.0, 3.0])) == 3.0
