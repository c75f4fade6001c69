"""Turning long chains of tests into shallow trees.

Each test of a chain becomes a function inside the last one's, and a conditional inside the last
one's. Generated code has thousands of links, which neither Python's stack nor a program can nest.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from numlift.capture.control.liveness import is_movable, jumps

Item = TypeVar("Item")

LONGEST = 32  # A chain of up to this many links stays as it is.
_GROUP = 8
_CASE = "<case>"


def flatten_chains(function: ast.AST) -> None:
    """Rewrite, in place, the long ``and``, ``or``, ``elif`` and early-exit chains in a function."""
    _Flattener().visit(function)


def parameter_list(*names: str) -> ast.arguments:
    return ast.arguments([], list(map(ast.arg, names)), None, [], [], None, [])


def _grouped(items: list[Item], join: Callable[[list[Item]], Item]) -> list[Item]:
    """At most ``_GROUP`` items, each of which joins a run of the given ones."""
    while len(items) > _GROUP:
        runs = (items[start : start + _GROUP] for start in range(0, len(items), _GROUP))
        items = [join(run) if len(run) > 1 else run[0] for run in runs]
    return items


def _first_true(tests: Sequence[ast.expr]) -> ast.expr:
    """An expression for the position, from 1, of the first test that holds, or one past the end."""

    def search(start: int) -> ast.expr:
        found: ast.expr = ast.Constant(0)
        for position, test in reversed(list(enumerate(tests[start : start + _GROUP], start + 1))):
            found = ast.copy_location(ast.IfExp(test, ast.Constant(position), found), test)
        return found

    def either(values: list[ast.expr]) -> ast.expr:
        return ast.copy_location(ast.BoolOp(ast.Or(), values), values[0])

    last = ast.copy_location(ast.Constant(len(tests) + 1), tests[-1])
    return either(_grouped([*map(search, range(0, len(tests), _GROUP)), last], either))


def _bisected(cases: Sequence[Any], first: int, branch: Callable[..., Any]) -> Any:
    """A binary search for the case whose position, counted from ``first``, is in ``_CASE``."""
    if len(cases) == 1:
        return cases[0]
    half = len(cases) // 2
    test = ast.Compare(ast.Name(_CASE, ast.Load()), [ast.Lt()], [ast.Constant(first + half)])
    lower = _bisected(cases[:half], first, branch)
    return branch(test, lower, _bisected(cases[half:], first + half, branch))


def _located(node: Any, place: ast.AST) -> Any:
    return ast.fix_missing_locations(ast.copy_location(node, place))


class _Flattener(ast.NodeTransformer):
    def generic_visit(self, node: ast.AST) -> ast.AST:
        super().generic_visit(node)
        for field in ("body", "orelse", "finalbody"):
            if type(block := getattr(node, field, None)) is list and len(block) > LONGEST:
                setattr(node, field, _with_few_exits(block))
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        """Only the methods, as the control flow of a class body is not rewritten."""
        for method in node.body:
            if isinstance(method, ast.FunctionDef):
                self.visit(method)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        if len(node.values) > LONGEST:
            node.values = _grouped(
                node.values, lambda run: ast.copy_location(ast.BoolOp(node.op, run), run[0])
            )
        return node

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        links = [node]
        while isinstance(links[-1].orelse, ast.IfExp):
            links.append(links[-1].orelse)
        if len(links) <= LONGEST or not is_movable([node]):
            return self.generic_visit(node)
        position = _first_true([self.visit(link.test) for link in links])
        cases = [self.visit(x) for x in (*(link.body for link in links), links[-1].orelse)]
        choose = ast.Lambda(parameter_list(_CASE), _bisected(cases, 1, ast.IfExp))
        return _located(ast.Call(choose, [position], []), node)

    def visit_If(self, node: ast.If) -> Any:
        links = [node]
        while len(rest := links[-1].orelse) == 1 and isinstance(rest[0], ast.If):
            links.append(rest[0])
        if len(links) <= LONGEST:
            return self.generic_visit(node)
        position = _first_true([self.visit(link.test) for link in links])
        blocks = [ast.Module(block, []) for block in (*(link.body for link in links), rest)]
        for block in blocks:
            self.generic_visit(block)
        cases = [block.body for block in blocks]
        (search,) = _bisected(cases, 1, lambda *parts: [ast.If(*parts)])
        find = ast.Assign([ast.Name(_CASE, ast.Store())], position)
        return [_located(find, node), _located(search, node)]


def _with_few_exits(block: list[ast.stmt]) -> list[ast.stmt]:
    """The block, with runs of its statements under ``if True`` if too many of them may jump."""
    runs: list[list[ast.stmt]] = [[]]
    for statement in block:
        runs[-1].append(statement)
        runs += [[]] if jumps([statement]) else []
    if len(runs) <= LONGEST:
        return block

    def nested(parts: list[list[ast.stmt]]) -> list[ast.stmt]:
        body = [statement for part in parts for statement in part]
        test = ast.copy_location(ast.Constant(True), body[0])
        return [ast.copy_location(ast.If(test, body, []), body[0])]

    # A docstring stays first, and what always leaves stays last.
    first, *middle, last, tail = runs
    return [each for run in (first, *_grouped(middle, nested), last, tail) for each in run]
