"""Speculates that plain products can replace strong ones, in which zero times infinity is zero.

A product is replaced only if a wrong NaN from it would reach a result. The results are tested, and
on a NaN the caller runs the original program.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from numlift.engines.translation import ARRANGING, Translation
from numlift.ir import Atom, Equation, Program
from numlift.ir.program import nested_in
from numlift.ops import primitives as p
from numlift.ops.libraries import is_numpys
from numlift.ops.primitives.shorthand import Values, stage
from numlift.passes.structure import LOOPS, has_side_effect, repeat

_KEEPING_NAN = (*ARRANGING, p.convert, p.strong_multiply, p.dot, p.reduce, p.accumulate)
_HIDING_NAN = (np.fmax, np.fmin, np.copysign, np.heaviside)


class NeedsStrongProducts(Exception):
    """A result is NaN, perhaps only because a plain product stood for a strong one."""


def with_plain_products(program: Program) -> Program:
    """A quicker program, which gives the same results or raises ``NeedsStrongProducts``."""
    if any(map(has_side_effect, program.equations)):  # A second attempt would repeat the calls.
        return program
    translation = _Plain()
    translation.watched(program, [type.dtype.kind == "f" for type in program.output_types])
    if not translation.applies(program):
        return program
    affected: set[Atom] = set()
    for equation in program.equations:
        inside = (equation, *nested_in(equation))
        if not affected.isdisjoint(equation.operands) or any(map(translation.matches, inside)):
            affected.update(equation.results)

    def run(inputs: Values) -> Values:
        outputs = translation.inline(program, inputs)
        for atom, x in zip(program.outputs, outputs, strict=True):
            if atom in affected and x.dtype.kind == "f":
                p.fail_if.bind(x != x, error=NeedsStrongProducts)
        return outputs

    return stage(run, program.input_types)[0]


def _keeps_nan(equation: Equation) -> bool:
    """Whether each result either is NaN or does not depend on the operand that is."""
    primitive = equation.primitive
    if isinstance(primitive, p.Ufunc):
        function = primitive.function
        keeps = is_numpys(function) and function not in _HIDING_NAN
    else:
        keeps = primitive in _KEEPING_NAN and equation.params.get("combine") not in _HIDING_NAN
    return keeps and equation.results[0].type.dtype.kind == "f"


class _Plain(Translation):
    def __init__(self) -> None:
        self._unwatched: set[Equation] = set()

    def watched(self, program: Program, outputs: Sequence[bool]) -> list[bool]:
        """The inputs in which a wrong NaN can do no harm without showing in a watched output."""
        hidden = {atom for atom, flag in zip(program.outputs, outputs, strict=True) if not flag}
        for equation in reversed(program.equations):
            flags = self._through(equation, [var not in hidden for var in equation.results])
            pairs = zip(equation.operands, flags, strict=True)
            hidden.update(atom for atom, flag in pairs if not flag)
        return [var not in hidden for var in program.inputs]

    def _through(self, equation: Equation, results: list[bool]) -> list[bool]:
        if equation.primitive is p.cond:
            sides = [self.watched(side, results) for side in equation.programs]
            return [False, *map(all, zip(*sides, strict=True))]
        if equation.primitive in LOOPS:
            first = int(equation.primitive is p.for_loop)
            while True:
                flags = self.watched(equation.params["body"], results)
                carried = [a and b for a, b in zip(results, flags[first:], strict=False)]
                if carried == results:
                    return [*flags[:first], *carried, *flags[first + len(carried) :]]
                results = carried
        is_watched = all(results) and _keeps_nan(equation)
        if not is_watched:
            self._unwatched.add(equation)
        return [is_watched] * len(equation.operands)

    def matches(self, equation: Equation) -> bool:
        primitive = equation.primitive
        strong = primitive is p.strong_multiply or (
            primitive is p.dot and equation.params["strong"]
        )
        return bool(strong) and equation not in self._unwatched

    def translate(self, equation: Equation, operands: Values) -> Values:
        if equation.primitive is p.strong_multiply:
            return [p.ufunc(np.multiply)(*operands)]
        return repeat(replace(equation, params={**equation.params, "strong": False}), operands)
