"""Primitives that are called on values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numlift.ir import Primitive, current_builder
from numlift.ops.value import Value


class Operation(Primitive):
    """Calling it adds one equation, with no promotion or broadcasting."""

    def __call__(self, *operands: Value, **params: Any) -> Value:
        (result,) = self.bind(*operands, **params)
        return result

    def bind(self, *operands: Value, **params: Any) -> list[Value]:
        atoms = [operand.atom for operand in operands]
        return [Value(var) for var in current_builder().emit(self, atoms, params)]


def operation(
    infer: Callable[..., Any], *, multiple_results: bool = False, has_effect: bool = False
) -> Callable[[Callable[..., Any]], Operation]:
    """Make a primitive from its NumPy reference, which gives it its name."""

    def make(evaluate: Callable[..., Any]) -> Operation:
        primitive = Operation(
            evaluate.__name__,
            infer,
            evaluate,
            multiple_results=multiple_results,
            has_effect=has_effect,
        )
        primitive.__doc__ = evaluate.__doc__
        return primitive

    return make
