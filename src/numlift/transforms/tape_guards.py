"""Guards on the size of a tape, which ask for a new capture with checkpoints when they fail.

They implement ``passes.autodiff.budget.TapeGuards``.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from numlift._records import dataclass
from numlift.capture.context.scope import Scope, active_scope, current_scope
from numlift.capture.signals import Recapture
from numlift.capture.state.recording import active
from numlift.ir import Builder, Equation, Program, SourceLine
from numlift.ir.builder import open_builders
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.primitives.shorthand import Values
from numlift.passes.structure import CONTROL, has_side_effect


@dataclass(frozen=True, eq=False)
class _TapeTooLong:
    """The error of a tape's guard. It names the loop, whose next capture provides checkpoints."""

    source: SourceLine | None

    def __call__(self) -> Recapture:
        return Recapture(self.source, long_loops={self.source})


def is_tape_guard(equation: Equation) -> bool:
    """Whether it is such a guard. Unlike others it may be dropped, as no result depends on it."""
    return isinstance(equation.params.get("error"), _TapeTooLong)


def without_late_tape_guards(program: Program, is_late: bool = False) -> Program:
    """A call cannot start again once it has written or called Python, so such tapes stay whole."""
    if not any(map(is_tape_guard, program.walk())):
        return program
    equations = []
    for equation in program.equations:
        is_late |= has_side_effect(equation)
        if is_late and equation.primitive in CONTROL:
            nested = {k: without_late_tape_guards(x, True) for k, x in equation.params.items()}
            equations.append(replace(equation, params=nested))
        elif not (is_late and is_tape_guard(equation)):
            equations.append(equation)
    return replace(program, equations=tuple(equations))


class CaptureTapeGuards:
    def are_unbatched(self, values: Values) -> bool:
        scope = active_scope()
        return scope is not None and all(scope.session.evaluator.has(x.atom) for x in values)

    def follows_loop(self, value: Value) -> bool:
        scope = active_scope()
        return scope is not None and scope.session.evaluator.is_slow(value.atom)

    def has_been_too_long(self, loop: Equation) -> bool:
        recording = active.recording
        return recording is not None and loop.source in recording.assumptions.long_loops

    def can_restart(self, builders: Sequence[Builder]) -> bool:
        scopes = [builder for builder in open_builders() if isinstance(builder, Scope)]
        if not scopes or active.recording is None or not set(builders) <= set(scopes):
            return False
        session = scopes[0].session
        is_guarded = all(scope.guards and not scope.eager for scope in scopes)
        return is_guarded and session.marks_effects and not (session.handlers or session.folds)

    def guard(self, loop: Equation, is_too_long: Value) -> None:
        current_scope().session.guarded = True
        p.fail_if.bind(is_too_long, error=_TapeTooLong(loop.source))
