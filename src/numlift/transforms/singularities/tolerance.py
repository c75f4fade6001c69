"""Running a program at a point where it may fail, with a flag in place of its errors."""

from __future__ import annotations

import numpy as np

from numlift.ir import Equation, Program
from numlift.ir.value import Value, filled
from numlift.ops import primitives as p
from numlift.ops.primitives.matrices import anywhere
from numlift.ops.primitives.shorthand import Values, branch, index, stage, zeros
from numlift.passes.overrides import override
from numlift.passes.structure import (
    CONTROL,
    emit_outputs,
    may_not_fit,
    never_raises,
    repeat,
    with_state,
)


def without_errors(program: Program) -> Program:
    """``program`` with one more output, which says whether one of its checks failed.

    After a failure the other outputs mean nothing. Whatever may rely on a check, to end or to stay
    within bounds, is then skipped.
    """

    def run(inputs: Values) -> Values:
        outputs, failed = _run(program, inputs, None)
        return [*outputs, failed]

    return stage(run, program.input_types)[0]


def _run(program: Program, arguments: Values, failed: Value | None) -> tuple[Values, Value]:

    def emit(equation: Equation, operands: Values) -> Values:
        nonlocal failed
        if equation.primitive is p.fail_if:
            now = anywhere(operands[0])
            failed = now if failed is None else failed | now
            return []
        if equation.primitive in CONTROL:
            results, failed = _control(equation, operands, failed)
            return results
        if failed is None or _is_always_safe(equation):
            return repeat(equation, operands)
        if (symbol := equation.defines) is not None:
            return repeat(equation, [p.select(failed, index(symbol.lower or 0), operands[0])])
        return branch(failed, lambda: _nothing(equation), lambda: repeat(equation, operands))

    outputs = emit_outputs(program, arguments, emit)
    return outputs, filled((), False, bool) if failed is None else failed


def _is_always_safe(equation: Equation) -> bool:
    primitive, operands = equation.primitive, equation.operands
    fits = not may_not_fit(primitive, operands, equation.params)
    return primitive is override or (fits and never_raises(primitive, operands))


def _nothing(equation: Equation) -> Values:
    return [zeros(var.type) for var in equation.results]


def _control(
    equation: Equation, operands: Values, failed: Value | None
) -> tuple[Values, Value | None]:
    def run(program: Program, arguments: Values, state: Values) -> Values:
        outputs, now = _run(program, arguments, state[0])
        if equation.primitive is p.while_loop:
            outputs[0] = outputs[0] & ~now
        return [*outputs, now]

    def whole() -> Values:
        if not equation.has_effect:
            return [*repeat(equation, operands), filled((), False, bool)]
        results, state = with_state(equation, operands, [filled((), False, np.bool_)], run)
        return [*results, *state]

    if failed is None and not equation.has_effect:
        return repeat(equation, operands), None
    if failed is None:
        *results, after = whole()
    else:
        *results, after = branch(failed, lambda: [*_nothing(equation), failed], whole)
    return results, after
