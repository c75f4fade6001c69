"""The table of callables that capture runs in its own way."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from numlift.ops.registry import NOT_DIFFERENTIABLE

Rule = TypeVar("Rule", bound=Callable[..., Any])

NOT_MINE: Any = object()  # The answer for a call that plain Python should make.

RULES: dict[Any, Callable[..., Any]] = {}


def stands_for(*functions: Any, differentiable: bool = True) -> Callable[[Rule], Rule]:
    """Register a function with the same signature as these, which takes tracers too."""

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(functions, rule))
        NOT_DIFFERENTIABLE.update(() if differentiable else functions)
        return rule

    return register
