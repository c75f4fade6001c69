"""``linear_recurrence``, which the derivatives of a long ``cumprod`` are made of.

It has no division, so zeros are ordinary. Its own derivatives are further such recurrences, so a
gradient has no tape.
"""

from __future__ import annotations

from numlift.ir.value import Value, filled
from numlift.ops.primitives.composite import Composite
from numlift.ops.primitives.elementwise import strong_multiply
from numlift.ops.primitives.layout import concatenate
from numlift.ops.primitives.rules.cotangent import Cotangent, Tangents
from numlift.ops.primitives.rules.elementwise import sum_of
from numlift.ops.primitives.shorthand import (
    Values,
    flip,
    index,
    loop,
    move_axis,
    or_zeros,
    section,
    set_section,
    zeros,
)


@Composite
def linear_recurrence(terms: Value, factors: Value) -> Value:
    """``s[k] = terms[k] + factors[k] * s[k - 1]`` along the last axis.

    It starts from zero, and its products are strong.
    """
    if terms.shape[-1] == 0:
        return terms
    last = terms.ndim - 1
    terms, factors = move_axis(terms, last, 0), move_axis(factors, last, 0)

    def step(counter: Values, carried: Values) -> Values:
        term, factor = (section(x, 0, counter[0], 1) for x in (terms, factors))
        state = term + strong_multiply(factor, carried[0])
        return [state, set_section(carried[1], 0, counter[0], state)]

    initial = [filled((1, *terms.shape[1:]), 0, terms.dtype), zeros(terms.type)]
    return move_axis(loop([index(terms.shape[0])], initial, step)[1], 0, last)


def _delayed(x: Value, first: float) -> Value:
    """Each element's predecessor along the last axis."""
    last, start = x.ndim - 1, filled((*x.shape[:-1], 1), first, x.dtype)
    return section(concatenate(start, x, axis=last), last, 0, x.shape[-1])


def running_product_tangent(tangent: Value, x: Value, products: Value, axis: int) -> Value:
    """The tangent of ``products``, which is ``cumprod(x, axis)``."""
    tangent, x, products = (move_axis(each, axis, x.ndim - 1) for each in (tangent, x, products))
    found = linear_recurrence(strong_multiply(_delayed(products, 1), tangent), x)
    return move_axis(found, x.ndim - 1, axis)


@linear_recurrence.define_jvp
def _jvp(tangents: Tangents, result: Value, terms: Value, factors: Value) -> Value:
    of_terms, of_factors = tangents
    passed = None if of_factors is None else strong_multiply(_delayed(result, 0), of_factors)
    found: Value = linear_recurrence(or_zeros(sum_of([of_terms, passed]), terms.type), factors)
    return found


@linear_recurrence.define_transpose
def _transpose(cotangent: Value, terms: Cotangent, factors: Value) -> None:
    last = factors.ndim - 1
    backwards = linear_recurrence(flip(cotangent, last), _delayed(flip(factors, last), 0))
    terms.add(flip(backwards, last))
