"""``override``: the primitive that attaches a custom derivative rule to values.

It is the identity on values that the program has already computed, so nothing hides them from the
other passes. It is dropped before a program reaches an engine.
"""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from numlift._records import dataclass
from numlift.ir import Program, Size, Symbol, as_primitive

T = TypeVar("T")


class RuleKind(enum.Enum):
    """What a rule's program computes. It takes the residuals last."""

    JVP = "the outputs' tangents from the arguments'"
    VJP = "the arguments' cotangents from the outputs'"
    CHECKPOINT = "the outputs from the arguments, again"


@dataclass(frozen=True, eq=False)
class Rule:
    """The operands are the outputs, the arguments, what the function closed over, and residuals.

    Two further programs serve derivatives by closed-over values, and end with an input for each
    operand after the outputs. ``body`` gives the outputs again, without effects. ``whole`` is
    ``program``, but it computes its own residuals; only a second derivative needs it.
    """

    form: RuleKind
    program: Program
    outputs: int
    arguments: int
    closed_over: int = 0
    body: Program | None = None
    whole: Program | None = None

    def split(self, items: Sequence[T]) -> tuple[list[T], list[T], list[T], list[T]]:
        first = self.outputs
        second = first + self.arguments
        third = second + self.closed_over
        listed = list(items)
        return listed[:first], listed[first:second], listed[second:third], listed[third:]

    @property
    def programs(self) -> dict[str, Program]:
        """Those that it has, by the name of the field."""
        fields = {"program": self.program, "body": self.body, "whole": self.whole}
        return {name: program for name, program in fields.items() if program is not None}

    @property
    def free_symbols(self) -> frozenset[Symbol]:
        return frozenset().union(*(program.free_symbols for program in self.programs.values()))

    def with_sizes(self, sizes: Mapping[Symbol, Size]) -> Rule:
        resized: Any = {name: program.with_sizes(sizes) for name, program in self.programs.items()}
        return replace(self, **resized)

    def __str__(self) -> str:
        return self.form.name.lower()


@as_primitive(lambda *types, rule: types[: rule.outputs], multiple_results=True)
def override(*operands: Any, rule: Rule) -> Sequence[Any]:
    return operands[: rule.outputs]
