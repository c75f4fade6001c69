"""A pass that replaces arrays of opaque elements by their integers, on an extra last axis."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from numlift.engines.translation import (
    ARRANGING,
    Translation,
    in_python,
    reinterpret,
    with_last_axis,
)
from numlift.ir import ArrayType, Equation, Literal
from numlift.ir.types import is_opaque
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.primitives import opaque
from numlift.ops.primitives.shorthand import Values, spread


def width(dtype: np.dtype[Any]) -> int:
    """How many integers store one opaque element."""
    return math.prod(dtype[0].shape)


class Records(Translation):
    def type(self, type: ArrayType) -> ArrayType:
        if not is_opaque(type.dtype):
            return type
        return ArrayType((*type.shape, width(type.dtype)), type.dtype[0].base)

    def literal(self, literal: Literal) -> Value:
        if not is_opaque(literal.type.dtype):
            return Value(literal)
        words = opaque.unwrap.evaluate(literal.value)
        stored = Value(Literal(words.reshape(*literal.value.shape, width(literal.type.dtype))))
        return spread(stored, self.type(literal.type).shape, [literal.type.ndim])

    def translate(self, equation: Equation, operands: Values) -> Values:
        primitive, types = equation.primitive, [self.type(var.type) for var in equation.results]
        if primitive in (opaque.wrap, opaque.unwrap):
            return [p.reshape(*operands, shape=types[0].shape)]
        if primitive is p.select:
            condition, *sides = operands
            return [p.select(spread(condition, types[0].shape, range(condition.ndim)), *sides)]
        if primitive in ARRANGING and equation.params.get("combine") is None:
            return with_last_axis(equation, operands, types[0].shape[-1])
        return reinterpret(in_python(equation), operands, types)
