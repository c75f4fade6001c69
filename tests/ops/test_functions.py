import ast

import pytest
from ops.expressions import CASES, LIFTED, PLAIN
from ops.harness import agree

from numlift import ops


def check(case, **options):
    agree(case.function(LIFTED), case.arguments, case.function(PLAIN), rounding=16, **options)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.text)
def test_agrees_on_run_time_sizes_and_on_constants(case):
    check(case, symbolic=not case.fixed)
    constants = [ops.as_value(argument) for argument in case.arguments]
    reference = case.function(PLAIN)
    agree(lambda: case.function(LIFTED)(*constants), [], lambda: reference(*case.arguments), 16)


def test_every_method_has_a_case():
    nodes = [node for case in CASES for node in ast.walk(ast.parse(case.text))]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    members = {node.attr for node in attributes if ast.unparse(node.value) != "np"}
    assert {*ops.METHODS, *ops.ATTRIBUTES} <= members
