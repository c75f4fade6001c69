"""Primitives that are called on values."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from numlift._stored.writing import by_tag
from numlift.ir import Primitive, current_builder
from numlift.ops.value import Value

Rule = TypeVar("Rule", bound=Callable[..., Any])


class Operation(Primitive):
    """Calling it adds one equation, with no promotion or broadcasting.

    Its rules are plain NumPy on values. Where they speak of a result, a tangent or a cotangent,
    an operation with ``multiple_results`` has a list of them. ``None`` is a derivative of zero.
    """

    jvp_rule: Callable[..., Any] | None = None
    transpose_rule: Callable[..., None] | None = None
    vjp_rule: Callable[..., Any] | None = None
    batch_rule: Callable[..., Any] | None = None
    expansion_rule: Callable[..., Any] | None = None

    def __call__(self, *operands: Value, **params: Any) -> Value:
        (result,) = self.bind(*operands, **params)
        return result

    def bind(self, *operands: Value, **params: Any) -> list[Value]:
        atoms = [operand.atom for operand in operands]
        return [Value(var) for var in current_builder(*atoms).emit(self, atoms, params)]

    def __reduce_ex__(self, protocol: Any) -> Any:
        """By name, since transforms and engines know a primitive by its identity."""
        modules = [name for name in list(sys.modules) if name.startswith("numlift.")]
        for module in sorted(modules, key=lambda name: not name.startswith("numlift.ops.")):
            for name, value in vars(sys.modules[module]).items():
                if value is self:
                    return by_tag(module, name)
        raise pickle.PicklingError(f"the primitive `{self.name}` is not a name in any module")

    def define_jvp(self, rule: Rule) -> Rule:
        """``rule(tangents, result, *operands, **params)`` gives the result's tangent.

        Reverse mode transposes whatever it does to the tangents.
        """
        self.jvp_rule = rule
        return rule

    def define_transpose(self, rule: Rule) -> Rule:
        """``rule(cotangent, *operands, **params)`` adds to each operand that is a ``Cotangent``.

        Only operations that some jvp rule applies to a tangent need one.
        """
        self.transpose_rule = rule
        return rule

    def define_vjp(self, rule: Rule) -> Rule:
        """``rule(cotangents, varying, *operands, **params)`` gives the first operands' cotangents.

        Both are lists. Only an operation whose jvp rule cannot be transposed needs this.
        """
        self.vjp_rule = rule
        return rule

    def define_batch(self, rule: Rule) -> Rule:
        """``rule(size, batched, *operands, **params)`` gives the result for ``size`` lanes.

        The lanes are the first axis of the result, and of each operand that ``batched`` marks.
        Without a rule, the lanes run in a loop.
        """
        self.batch_rule = rule
        return rule

    def define_expansion(self, rule: Rule) -> Rule:
        """``rule(*operands, **params)`` gives the result by operations that have derivatives.

        It may use loops, or return ``None`` to leave this case to the jvp rule.
        """
        self.expansion_rule = rule
        return rule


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
