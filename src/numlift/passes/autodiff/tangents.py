"""What both modes of differentiation share: activity analysis, and applying a jvp rule."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np

from numlift.errors import UnsupportedError
from numlift.ir import (
    ArrayType,
    Equation,
    Primitive,
    Program,
    SourceLine,
    Var,
    current_builder,
)
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.libraries import is_numpys
from numlift.ops.primitives.rules.cotangent import Tangents
from numlift.ops.primitives.shorthand import Values
from numlift.passes.dependence import Marked, dependents, downstream
from numlift.passes.structure import repeat, restaged

T = TypeVar("T")


def is_inexact(type: ArrayType) -> bool:
    """Whether it can have a tangent."""
    return type.dtype.kind in "fc"


def where_flagged(items: Iterable[T], flags: Iterable[bool]) -> list[T | None]:
    """The next item for each flag that is set, and None for the others."""
    rest = iter(items)
    return [next(rest) if flag else None for flag in flags]


def refuse(cause: str, source: SourceLine | None) -> NoReturn:
    raise UnsupportedError(
        f"numlift cannot differentiate {cause}.\n"
        + (f"  {source}\n" if source else "")
        + "  Give it a derivative with nl.custom_jvp, or hold its arguments fixed with "
        "nl.stop_gradient."
    )


# A tangent that is not known. That is an error only if the result needs it.
unknown_tangent = Primitive(
    "unknown_tangent",
    lambda *tangents, type, cause: type,
    lambda *_, type, cause: refuse(cause, None),
)


@unknown_tangent.define_jvp
def _unknown_jvp(tangents: Tangents, *_: Value, **params: Any) -> Value:
    return unknown_tangent(*(x for x in tangents if x is not None), **params)


@unknown_tangent.define_transpose
def _unknown_transpose(*_: Any, type: Any, cause: str) -> None:
    refuse(cause, current_builder().source)


def _varies(equation: Equation, varying: Marked) -> Iterable[Var]:
    held = equation.primitive in (p.stop_gradient, p.cancelling)
    if held or varying.isdisjoint(equation.operands):
        return ()
    return (var for var in equation.results if is_inexact(var.type))


def varying_variables(program: Program, varied: Sequence[bool]) -> Marked:
    """The variables that may have a tangent when the ``varied`` inputs do."""
    return dependents(program, itertools.compress(program.inputs, varied), _varies)


def name_of(equation: Equation) -> str:
    """How an error names the function that an equation applies."""
    called = equation.params["function"] if equation.primitive is p.host_call else None
    return f"`{getattr(called, '__name__', equation.primitive.name)}`"


def tangents_of(
    equation: Equation, operands: Values, results: Values, tangents: Tangents
) -> Tangents:
    """Apply the jvp rule of a plain equation."""
    primitive = equation.primitive
    present = [tangent for tangent in tangents if tangent is not None]
    if not present:
        return [None] * len(results)
    rule = primitive.jvp_rule
    cause = name_of(equation)
    if any(value.dtype.kind == "c" for value in operands):
        cause += " of complex numbers"
    if rule is not None:
        several = primitive.multiple_results
        # NumPy's ufuncs and extrema show their kinks in their rules. Others have only safeguards.
        is_plain = isinstance(primitive, p.Ufunc) and is_numpys(primitive.function)
        is_plain |= primitive is p.reduce or primitive is p.sort or "rule" in equation.params
        with contextlib.nullcontext() if is_plain else current_builder().smoothly():
            found = rule(tangents, results if several else results[0], *operands, **equation.params)
        if found is not NotImplemented:
            return list(found) if several else [found]
    unknown: list[Value | None] = [
        unknown_tangent(*present, type=result.type, cause=cause) for result in results
    ]
    return unknown


def with_strong_products(program: Program, count: int) -> Program:
    """Make products with the first ``count`` inputs strong, like those of built-in rules."""
    linear = downstream(program, program.inputs[:count])

    def emit(equation: Equation, operands: Values) -> Values:
        primitive = equation.primitive
        if equation in linear and operands and operands[0].dtype.kind == "f":
            if primitive is p.ufunc(np.multiply):
                return [p.strong_multiply(*operands)]
            if primitive is p.ufunc(np.divide) and equation.operands[1] not in linear:
                return [p.strong_multiply(operands[0], 1 / operands[1])]
            if primitive is p.dot:
                return [p.dot(*operands, **{**equation.params, "strong": True})]
        return repeat(equation, operands)

    return restaged(program, emit)
