"""Parsing and copying syntax trees too deep for the recursion limit, as in generated code."""

from __future__ import annotations

import ast
import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import Any, TypeVar

Node = TypeVar("Node", bound=ast.AST)

_FRAMES_PER_LEVEL = 12  # The most that a pass over a tree spends on each level of it.
_SPARE_FRAMES = 100

_raising = threading.RLock()


def copy_tree(root: Node) -> Node:
    """``copy.deepcopy`` for syntax trees, without its bookkeeping or its recursion."""
    pending: list[dict[str, Any]] = []

    def shallow(node: Any) -> Any:
        if not isinstance(node, ast.AST):
            return node
        copy = type(node).__new__(type(node))
        vars(copy).update(vars(node))
        pending.append(vars(copy))
        return copy

    result: Node = shallow(root)
    while pending:
        fields = pending.pop()
        for name, value in fields.items():
            fields[name] = list(map(shallow, value)) if type(value) is list else shallow(value)
    return result


def parse(text: str) -> ast.Module:
    """``ast.parse``, with the stack that Python had when it compiled the text."""
    try:
        return ast.parse(text)
    except RecursionError:
        with _further_frames(sys.getrecursionlimit()):
            return ast.parse(text)


def allowing_depth(root: ast.AST) -> contextlib.AbstractContextManager[None]:
    """Raise the recursion limit meanwhile, if recursive passes over the tree could reach it."""
    depth, level = 0, [root]
    while level:
        depth, level = depth + 1, [child for node in level for child in ast.iter_child_nodes(node)]
    needed = _FRAMES_PER_LEVEL * depth + _SPARE_FRAMES
    try:
        sys._getframe(max(sys.getrecursionlimit() - needed, 0))
    except ValueError:  # The stack is not that deep.
        return contextlib.nullcontext()
    return _further_frames(needed)


@contextlib.contextmanager
def _further_frames(count: int) -> Iterator[None]:
    with _raising:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + count)
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)
