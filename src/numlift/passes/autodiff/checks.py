"""Passes that switch a program's checks off, so that it can run where the user's code did not."""

from __future__ import annotations

from collections.abc import Callable

from numlift.ir import Equation, Program
from numlift.ops import primitives as p
from numlift.ops.emit import Failure
from numlift.ops.primitives.matrices import anywhere
from numlift.ops.primitives.rerun import RerunFailure
from numlift.ops.primitives.shorthand import Values, branch, index, stage, zeros
from numlift.passes.autodiff.scalars import flag
from numlift.passes.autodiff.stateful import StatefulRewriter
from numlift.passes.optimisation.dead_code import eliminate_dead_code
from numlift.passes.overrides import override
from numlift.passes.structure import CONTROL, may_not_fit, never_raises, repeat, restaged


def without_checks(program: Program, is_dropped: Callable[[object], bool]) -> Program:
    """``program`` without the ``fail_if`` equations whose error ``is_dropped``, at any depth."""

    def goes(equation: Equation) -> bool:
        return equation.primitive is p.fail_if and is_dropped(equation.params["error"])

    if not any(map(goes, program.walk())):
        return program
    return eliminate_dead_code(
        restaged(program, lambda equation, _: [] if goes(equation) else None)
    )


def without_errstate_checks(program: Program) -> Program:
    """A user's derivative rule without its floating-point errors, like the built-in rules."""

    def is_signal(error: object) -> bool:
        signalled = FloatingPointError, RuntimeWarning
        is_exact = isinstance(error, Failure) and issubclass(error.kind, signalled)
        return is_exact or isinstance(error, RerunFailure)

    return without_checks(program, is_signal)


def with_failure_flag(program: Program) -> Program:
    """``program`` raises no error, and has one more output: whether one of its checks failed.

    After a failure the other outputs mean nothing. Whatever may rely on a check, to end or to stay
    within bounds, is then skipped.
    """

    def run(inputs: Values) -> Values:
        rewriter = _FailureFlag([])
        outputs = rewriter.inline(program, inputs)
        return [*outputs, *(rewriter.state or [flag(False)])]

    return stage(run, program.input_types)[0]


class _FailureFlag(StatefulRewriter):
    """Its state is the flag, or is empty until the first check."""

    def equation(self, equation: Equation, operands: Values) -> Values:
        before = self.state
        if equation.primitive is p.fail_if:
            self.state = [before[0] | anywhere(operands[0]) if before else anywhere(operands[0])]
            return []

        def unchecked() -> Values:
            self.state = []
            if equation.primitive not in CONTROL or not equation.has_effect:
                return repeat(equation, operands)
            self.state = [flag(False)]
            is_while = equation.primitive is p.while_loop
            return self.enter(equation, operands, self._until_failure if is_while else None)

        def skipped() -> Values:
            return [*(zeros(var.type) for var in equation.results), *before]

        if not before:
            return unchecked()
        if _is_always_safe(equation):
            return repeat(equation, operands)
        if (symbol := equation.defines) is not None:
            return repeat(equation, [p.select(before[0], index(symbol.lower or 0), operands[0])])
        *results, after = branch(
            before[0], skipped, lambda: [*unchecked(), *(self.state or [flag(False)])]
        )
        self.state = [after] if equation.has_effect else before
        return results

    def _until_failure(self, body: Program, arguments: Values) -> Values:
        going, *carried = self.inline(body, arguments)
        return [going & ~self.state[0], *carried]


def _is_always_safe(equation: Equation) -> bool:
    primitive, operands = equation.primitive, equation.operands
    fits = not may_not_fit(primitive, operands, equation.params)
    return primitive is override or (fits and never_raises(primitive, operands))
