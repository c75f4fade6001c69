"""Legalises float16 as NumPy computes it: in float32, rounding after each operation."""

from __future__ import annotations

from typing import Any

import numpy as np

from numlift.engines.translation import ARRANGING, Translation, in_python, reinterpret
from numlift.ir import ArrayType, Equation, Literal, Program, current_builder
from numlift.ir.value import Value, call
from numlift.ops import cast
from numlift.ops import primitives as p
from numlift.ops.primitives.shorthand import Values, stage
from numlift.ops.ufuncs import select
from numlift.passes.structure import repeat

_SMALLEST_NORMAL, _OVERFLOW = 2.0**-14, 65520.0
_FRACTION_BITS, _BIAS = 10, 15
_SIGN, _INFINITY, _NAN = 0x8000, 0x7C00, 0x7E00

_SELECTING = (None, np.maximum, np.minimum, np.fmax, np.fmin)
_ARITHMETIC = (p.reduce, p.dot, p.strong_multiply)


def _rounded(x: Value) -> Value:
    """The nearest float16 to a float32 or a float64, by Veltkamp's splitting."""
    builder, size, digits = current_builder(), abs(x), np.finfo(x.dtype).nmant
    relaxed, builder.relaxed = builder.relaxed, False
    spread = size * (2.0 ** (digits - _FRACTION_BITS) + 1)
    shift = _SMALLEST_NORMAL * 2.0 ** (digits - _FRACTION_BITS)
    near = select(size < _SMALLEST_NORMAL, (size + shift) - shift, spread + (size - spread))
    builder.relaxed = relaxed
    return cast(call(np.copysign, select(size >= _OVERFLOW, np.inf, near), x), np.float32)


def _from_bits(stored: Value) -> Value:
    bits = cast(stored, np.int32)
    size = bits & (_SIGN - 1)
    exponent = call(np.maximum, size >> _FRACTION_BITS, 1)
    significand = cast(size - (exponent - 1 << _FRACTION_BITS), np.float32)
    finite = significand * cast(1 << exponent, np.float32) * 2.0 ** -(_BIAS + _FRACTION_BITS)
    number = select(size > _INFINITY, np.nan, select(size == _INFINITY, np.inf, finite))
    return select(bits >= _SIGN, -number, number)


def _to_bits(x: Value) -> Value:
    size = call(np.fmin, abs(x), 2.0 ** (_BIAS + 1))  # Which has the bits of infinity.
    # A quarter of a unit in the last place keeps a power of two clear of the floor's edge.
    logarithm = call(np.log2, call(np.fmax, size, _SMALLEST_NORMAL) * (1 + 2.0**-12))
    exponent = cast(call(np.floor, logarithm), np.int32)
    significand = cast(call(np.ldexp, size, _FRACTION_BITS - exponent), np.int32)
    bits = select(x != x, _NAN, (exponent + _BIAS - 1 << _FRACTION_BITS) + significand)
    return cast(select(call(np.signbit, x), bits | _SIGN, bits), np.uint16)


def _retyped(type: ArrayType, dtype: Any) -> ArrayType:
    return ArrayType(type.shape, dtype) if type.dtype == np.float16 else type


def _where_half(function: Any, values: Values, types: list[ArrayType]) -> Values:
    pairs = zip(values, types, strict=True)
    return [function(x) if type.dtype == np.float16 else x for x, type in pairs]


class Halves(Translation):
    def type(self, type: ArrayType) -> ArrayType:
        return _retyped(type, np.float32)

    def literal(self, literal: Literal) -> Value:
        if literal.type.dtype != np.float16:
            return Value(literal)
        return Value(Literal(literal.value.astype(np.float32), literal.type.shape))

    def outermost(self, program: Program) -> Program:
        def run(inputs: Values) -> Values:
            outputs = self.inline(program, _where_half(_from_bits, inputs, program.input_types))
            return _where_half(_to_bits, outputs, program.output_types)

        return stage(run, [_retyped(type, np.uint16) for type in program.input_types])[0]

    def translate(self, equation: Equation, operands: Values) -> Values:
        primitive, types = equation.primitive, [var.type for var in equation.results]
        if primitive is p.convert:
            (x,), dtype = operands, types[0].dtype
            wide = x if x.dtype == np.float64 else cast(x, np.float32)
            return [_rounded(wide) if dtype == np.float16 else cast(x, dtype)]
        moves = primitive in (*ARRANGING, p.reduce, p.accumulate)
        if moves and equation.params.get("combine") in _SELECTING:
            return repeat(equation, operands)
        is_ufunc = isinstance(primitive, p.Ufunc) and primitive.name not in ("nextafter", "spacing")
        if is_ufunc or primitive in _ARITHMETIC:
            return _where_half(_rounded, repeat(equation, operands), types)
        stored = _where_half(_to_bits, operands, [atom.type for atom in equation.operands])
        kept = in_python(equation) if moves else equation
        results = reinterpret(kept, stored, [_retyped(type, np.uint16) for type in types])
        return _where_half(_from_bits, results, types)
