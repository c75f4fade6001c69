import ast
import operator

import numpy as np
import pytest
from ops.expressions import CASES, LIFTED, PLAIN
from ops.harness import agree

from numlift import ops
from numlift.ops.registry import FUNCTIONS
from numlift.ops.ufuncs import COMPOSED


def check(case, **options):
    agree(case.function(LIFTED), case.arguments, case.function(PLAIN), rounding=16, **options)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.text)
def test_agrees_with_numpy(case):
    check(case)
    if not case.fixed:
        check(case, symbolic=True)
    constants = [ops.as_value(argument) for argument in case.arguments]
    reference = case.function(PLAIN)
    agree(lambda: case.function(LIFTED)(*constants), [], lambda: reference(*case.arguments), 16)


def test_every_registered_name_has_a_case():
    nodes = [node for case in CASES for node in ast.walk(ast.parse(case.text))]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    paths = {ast.unparse(node) for node in attributes}
    paths = {path for path in paths if path.startswith(("np.", "special.", "linalg.")) and "(" not in path}
    called = {eval(path, dict(PLAIN)) for path in paths}
    ops.implementation(np.sum)  # Registers SciPy's functions.
    assert {*FUNCTIONS, *COMPOSED, *ops.WRITERS} - called == {np.ufunc, operator.getitem}
    members = {node.attr for node in attributes if ast.unparse(node) not in paths}
    assert {*ops.METHODS, *ops.ATTRIBUTES} <= members
