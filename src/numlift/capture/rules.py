"""The registry of capture rules: functions that replace NumPy's and Python's in captured code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from numlift.ops.registry import NOT_DIFFERENTIABLE

Rule = TypeVar("Rule", bound=Callable[..., Any])

NOT_MINE: Any = object()  # The answer for a call that plain Python should make.

RULES: dict[Any, Callable[..., Any]] = {}


def stands_for(*functions: Any, differentiable: bool = True) -> Callable[[Rule], Rule]:
    """Register a rule that replaces ``functions``. It has their signature, and takes tracers."""

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(functions, rule))
        NOT_DIFFERENTIABLE.update(() if differentiable else functions)
        return rule

    return register
