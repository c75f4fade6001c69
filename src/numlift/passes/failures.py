"""A pass that turns ``fail_if`` into a status output, for code that cannot raise.

The status is the number of the first check that failed, or zero, and then that check's details.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from numlift.ir import Equation, Program
from numlift.ir.source import locate
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.emit import uniform
from numlift.ops.primitives.matrices import anywhere
from numlift.ops.primitives.shorthand import Values, index, loop, stage
from numlift.ops.ufuncs import select
from numlift.passes.structure import CONTROL, emit_outputs, loop_parts, repeat, with_state

# A loop of a fixed count up to this may run to its end after a failure.
_MOST_WASTED_ITERATIONS = 2**24


class Failures:
    """``program`` lacks the ``chosen`` checks. If there were any, its last output is the status."""

    def __init__(self, program: Program, chosen: Callable[[Equation], bool] = bool) -> None:
        self.checks = list(filter(chosen, _checks_in(program)))
        self._numbers = {check: number for number, check in enumerate(self.checks, 1)}
        self.program = self._with_status(program) if self.checks else program

    def error(self, status: Sequence[int]) -> BaseException | None:
        if not status[0]:
            return None
        check = self.checks[status[0] - 1]
        details = map(int, status[1 : len(check.operands)])
        return locate(check.params["error"](*details), check.source)

    def check(self, status: Sequence[int]) -> list[None]:
        """Raise the error, as a callback from compiled code, which has no results."""
        if error := self.error(status):
            raise error
        return []

    def _with_status(self, program: Program) -> Program:
        width = max(len(check.operands) for check in self.checks)

        def run(inputs: Values) -> Values:
            results = self._run(program, inputs, [index(0)] * width)
            return [*results[:-width], p.concatenate(*(x[None] for x in results[-width:]), axis=0)]

        return stage(run, program.input_types)[0]

    def _run(self, program: Program, arguments: Values, status: Values) -> Values:
        """The outputs, then the status."""

        def emit(equation: Equation, operands: Values) -> Values:
            nonlocal status
            if equation in self._numbers:
                status = self._check(equation, operands, status)
                return []
            if equation.primitive not in CONTROL:
                return repeat(equation, operands)
            if _may_be_endless(equation, operands[0]):
                results, status = self._until_failure(equation, operands, status)
            else:
                results, status = with_state(equation, operands, status, self._run)
            return results

        outputs = emit_outputs(program, arguments, emit)
        return [*outputs, *status]

    def _check(self, equation: Equation, operands: Values, status: Values) -> Values:
        failed, *details = operands
        found = [index(self._numbers[equation])]
        for detail in details:
            if failed.ndim:
                among_failed = select(failed, detail, np.iinfo(np.int64).min)
                detail = p.reduce(among_failed, combine=np.maximum, axes=tuple(range(failed.ndim)))
            found.append(detail)
        is_first = anywhere(failed) & (status[0] == 0)
        return [*map(select, [is_first] * len(found), found, status), *status[len(found) :]]

    def _until_failure(
        self, equation: Equation, operands: Values, status: Values
    ) -> tuple[Values, Values]:
        count, initial, fixed = loop_parts(equation, operands)
        width = len(status)

        def with_flag(counter: Values, state: Values) -> Values:
            going = counter[0] < count[0] if count else state[0]
            return [going & (state[-width] == 0), *counter, *state]

        def step(_: Values, carried: Values) -> Values:
            arguments, counter = [*carried[1:-width], *fixed], carried[1 : 1 + len(count)]
            state = self._run(equation.params["body"], arguments, carried[-width:])
            return with_flag([iteration + 1 for iteration in counter], state)

        final = loop([], with_flag([index(0)] * len(count), [*initial, *status]), step)
        return final[1 + len(count) : -width], final[-width:]


def _checks_in(program: Program) -> Iterator[Equation]:
    for equation in program.equations:
        if equation.primitive is p.fail_if:
            yield equation
        for nested in equation.programs if equation.primitive in CONTROL else ():
            yield from _checks_in(nested)


def _may_be_endless(equation: Equation, count: Value) -> bool:
    if equation.primitive is p.for_loop:
        return (iterations := uniform(count)) is None or bool(iterations > _MOST_WASTED_ITERATIONS)
    return equation.primitive is p.while_loop
