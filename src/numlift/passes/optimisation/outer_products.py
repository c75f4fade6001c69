"""Replaces a loop's sum of outer products by one matrix product after the loop.

The derivative for a matrix that each iteration applies to a vector is such a sum, and would
otherwise pass over the whole matrix at every iteration.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from numlift._records import NamedTuple
from numlift.ir import ArrayType, Atom, Equation, Literal, Program
from numlift.ir.builder import current_builder
from numlift.ops import primitives as p
from numlift.ops.emit import uniform
from numlift.ops.primitives.shorthand import Values, loop, permute, set_row, zeros
from numlift.passes.optimisation.simplify import simplify
from numlift.passes.structure import emit_outputs, loop_parts, repeat, restaged

_FEWEST_ITERATIONS, _SMALLEST_MATRIX = 4, 1024
_MOST_ELEMENTS_KEPT = 1 << 22


class _Destination(NamedTuple):
    """Which of the loop's results a product goes into, and in what order of its axes."""

    place: int
    axes: Sequence[int]


def defer_outer_products(program: Program) -> Program:
    deferred = {equation: terms for equation in program.equations if (terms := _terms(equation))}
    if not deferred:
        return program

    def emit(equation: Equation, operands: Values) -> Values:
        if equation not in deferred:
            return repeat(equation, operands)
        return _deferred(equation, deferred[equation], operands)

    return simplify(restaged(program, emit))


def _terms(equation: Equation) -> dict[Equation, _Destination]:
    """Outer products that only go into a total which the loop never reads."""
    if equation.primitive is not p.for_loop or not isinstance(equation.operands[0], Literal):
        return {}
    body, iterations = equation.params["body"], int(equation.operands[0].value)
    uses = Counter([*body.outputs, *(atom for each in body.equations for atom in each.operands)])
    makers: dict[Atom, Equation] = {
        var: each for each in body.equations for var in each.results if uses[var] == 1
    }
    terms = {}
    for place, before in enumerate(loop_parts(equation, body.inputs)[1]):
        addends, reached = [body.outputs[place]], {}
        for atom in addends:
            maker, axes = makers.get(atom), range(atom.type.ndim)
            if maker is not None and maker.relaxed and maker.primitive is p.ufunc(np.add):
                addends += maker.operands
            elif maker is not None and maker.primitive is p.transpose:
                axes, maker = maker.params["axes"], makers.get(maker.operands[0])
            if maker is not None and _is_worth_deferring(maker, iterations):
                reached[maker] = _Destination(place, axes)
        if before in addends and uses[before] == 1:
            terms.update(reached)
    return terms


def _is_worth_deferring(product: Equation, iterations: int) -> bool:
    if product.primitive is not p.dot or not product.relaxed or iterations < _FEWEST_ITERATIONS:
        return False
    if product.params["batch"][0] or product.params["contract"][0]:
        return False
    left, right = (atom.type.size for atom in product.operands)
    if not (isinstance(left, int) and isinstance(right, int)):
        return False
    is_large = left * right >= max(_SMALLEST_MATRIX, 4 * (left + right))
    return is_large and iterations * (left + right) <= _MOST_ELEMENTS_KEPT


def _deferred(equation: Equation, terms: dict[Equation, _Destination], operands: Values) -> Values:
    count, initial, fixed = loop_parts(equation, operands)
    iterations = int(uniform(count[0]))
    factors = [atom.type for term in terms for atom in term.operands]
    stacks = [zeros(ArrayType((iterations, *type.shape), type.dtype)) for type in factors]

    def step(counter: Values, carried: Values) -> Values:
        seen: dict[Equation, Values] = {}

        def emit(inner: Equation, operands: Values) -> Values:
            if inner not in terms:
                return repeat(inner, operands)
            seen[inner] = operands
            return [zeros(inner.results[0].type)]

        arguments = [*counter, *carried[: len(initial)], *fixed]
        results = emit_outputs(equation.params["body"], arguments, emit)
        rows = zip(carried[len(initial) :], (x for term in terms for x in seen[term]), strict=True)
        return [*results, *(set_row(stack, counter[0], x) for stack, x in rows)]

    finals = loop(count, [*initial, *stacks], step)
    results, filled = finals[: len(initial)], iter(finals[len(initial) :])
    for term, (place, axes) in terms.items():
        with current_builder().like(term):
            params = {**term.params, "contract": ((0,), (0,))}
            product = p.dot(next(filled), next(filled), **params)
            results[place] = results[place] + permute(product, axes)
    return results
