"""The jvp, transpose and batching rules of the elementwise primitives."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from numlift.ir.value import Value, filled
from numlift.ops.primitives.effects import fail_if
from numlift.ops.primitives.elementwise import Ufunc, convert, select, strong_multiply, ufunc
from numlift.ops.primitives.parts import real_part
from numlift.ops.primitives.rules.cotangent import Cotangent, Operand, Tangents
from numlift.ops.primitives.rules.partials import partials_of
from numlift.ops.primitives.rules.parts import LIKE_REAL, UNLIKE_REAL
from numlift.ops.primitives.shorthand import batch_all, or_zeros, zeros


def sum_of(terms: Sequence[Value | None]) -> Value | None:
    present = [term for term in terms if term is not None]
    return functools.reduce(operator.add, present) if present else None


def _chain(partial: Any, tangent: Value | None) -> Value | None:
    if tangent is None or isinstance(partial, Value):
        return None if tangent is None else strong_multiply(partial, tangent)
    if partial in (1, -1):
        return tangent if partial == 1 else -tangent
    return strong_multiply(filled(tangent.shape, partial, tangent.dtype), tangent)


def _ufunc_jvp(primitive: Ufunc, tangents: Tangents, result: Value, *operands: Value) -> Any:
    if operands[-1].dtype.kind == "c" and primitive.function not in LIKE_REAL:
        rule = UNLIKE_REAL.get(primitive.function)
        return NotImplemented if rule is None else rule(*tangents, result, *operands)
    terms = []
    for partial, tangent in zip(partials_of(primitive.function), tangents, strict=True):
        if partial is not None and tangent is not None:
            slope = partial(*operands, result)
            if slope is NotImplemented:
                return NotImplemented
            terms.append(_chain(slope, tangent))
    return sum_of(terms)


# As methods, these serve every ufunc that does not declare its own.
Ufunc.jvp_rule = _ufunc_jvp
Ufunc.batch_rule = batch_all
for _primitive in (select, convert, strong_multiply, fail_if):
    _primitive.define_batch(functools.partial(batch_all, _primitive))


@ufunc(np.divide).define_jvp
def _divide_jvp(tangents: Tangents, result: Value, x: Value, y: Value) -> Value | None:
    of_x, of_y = tangents
    if of_y is None:
        return _chain(1 / y, of_x)
    through_y = strong_multiply(result, of_y)
    return _chain(1 / y, -through_y if of_x is None else of_x - through_y)


@strong_multiply.define_jvp
def _strong_multiply_jvp(tangents: Tangents, result: Value, a: Value, b: Value) -> Value | None:
    return sum_of([_chain(b, tangents[0]), _chain(a, tangents[1])])


@ufunc(np.multiply).define_transpose
@strong_multiply.define_transpose
def _multiply_transpose(cotangent: Value, a: Any, b: Any) -> None:
    linear, factor = (a, b) if isinstance(a, Cotangent) else (b, a)
    linear.add(strong_multiply(factor, cotangent))


@ufunc(np.divide).define_transpose
def _divide_transpose(cotangent: Value, x: Cotangent, y: Value) -> None:
    x.add(strong_multiply(1 / y, cotangent))


@ufunc(np.add).define_transpose
def _add_transpose(cotangent: Value, *terms: Operand) -> None:
    for term in terms:
        if isinstance(term, Cotangent):
            term.add(cotangent)


@ufunc(np.subtract).define_transpose
def _subtract_transpose(cotangent: Value, x: Operand, y: Operand) -> None:
    _add_transpose(cotangent, x)
    _add_transpose(-cotangent, y)


@ufunc(np.negative).define_transpose
def _negative_transpose(cotangent: Value, x: Cotangent) -> None:
    x.add(-cotangent)


@select.define_jvp
def _select_jvp(tangents: Tangents, result: Value, condition: Value, *_: Value) -> Value:
    return select(condition, *(or_zeros(tangent, result.type) for tangent in tangents[1:]))


@select.define_transpose
def _select_transpose(cotangent: Value, condition: Value, x: Operand, y: Operand) -> None:
    nothing = zeros(cotangent.type)
    if isinstance(x, Cotangent):
        x.add(select(condition, cotangent, nothing))
    if isinstance(y, Cotangent):
        y.add(select(condition, nothing, cotangent))


@convert.define_jvp
def _convert_jvp(tangents: list[Value], result: Value, x: Value, *, dtype: Any) -> Value:
    return convert(tangents[0], dtype=dtype)


@convert.define_transpose
def _convert_transpose(cotangent: Value, x: Cotangent, *, dtype: Any) -> None:
    kept = cotangent if x.type.dtype.kind == "c" else real_part(cotangent)
    x.add(convert(kept, dtype=x.type.dtype))
