"""Branching on a traced value: by a guard where that is cheap, and else by ``cond``."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import Any

from numlift.capture.context.guards import MOST_DECISIONS, can_specialise, prefers_guard, specialise
from numlift.capture.context.scope import current_scope
from numlift.capture.control.conditionals import Conditional, Results
from numlift.capture.control.masked_sides import reconcile
from numlift.capture.control.places import Snapshot
from numlift.capture.control.policy import (
    is_tolerance_test,
    may_test_tolerance,
    note_recursion,
    seeks_solvers,
)
from numlift.capture.control.speculative import REFUSALS
from numlift.capture.signals import Abort, EarlierFailure
from numlift.capture.state.recording import active
from numlift.errors import UnsupportedError
from numlift.ir import user_line
from numlift.ir.value import Value
from numlift.ops.refusals import explain

_DEEPEST = 48


class _TooDeep(Abort):
    """Only the outermost branch may turn to a guard, or the others would each try again."""


def fork(
    test: bool | Value,
    if_true: Callable[[], Results],
    if_false: Callable[[], Results],
    functions: Iterable[Any],
    dead: Collection[str] = (),
) -> Results:
    """Branch on ``test``, and return the results. ``functions`` are the user's code in it."""
    if isinstance(test, Value) and _wants_cond(test):
        scope = current_scope()
        try:
            if len(list(scope.chain())) > _DEEPEST:
                why = "branches on traced values nest without end, as in a recursion"
                raise _TooDeep(UnsupportedError(explain(why, "Write it as a loop")))
            conditional = Conditional(test, Snapshot("a branch", functions, dead))
            for taken, branch in ((True, if_true), (False, if_false)):
                with conditional.side(taken) as side:
                    side.finish(branch())
            has_subclasses = active.recording and active.recording.has_subclasses
            if has_subclasses and not (can_specialise(test) or _may_unroll()):
                reconcile(*conditional.sides.values())
            raising = [taken for taken, side in conditional.sides.items() if side.error]
            if not raising:
                return conditional.merge()
        except EarlierFailure:
            raise
        except _TooDeep:
            if scope.construct == "a branch" or not can_specialise(test):
                raise
            scope.session.recursive.add(user_line())
        except REFUSALS:
            if not can_specialise(test):
                raise
        else:
            # Past the check, the other branch is straight-line code.
            conditional.raise_where(raising[0])
            test = not raising[0]
    if isinstance(test, Value):
        test = specialise(test, "this test")
        note_recursion()
    return if_true() if test else if_false()


def _may_unroll() -> bool:
    """Whether it is in a loop of the innermost transform, which a refusal may have unrolled."""
    scope = current_scope()
    return any(x.construct == "a loop" and x.trace is scope.trace for x in scope.chain())


def _wants_cond(test: Value) -> bool:
    """In an unrolled loop each guard would double the paths, so only a constant takes one."""
    scope = current_scope()
    if scope.session.recursive and user_line() in scope.session.recursive:
        return not can_specialise(test)
    if scope.eager and scope.guards and seeks_solvers() and can_specialise(test):
        # Even after a solver that has stayed a loop. But a guard would hide a solver's update.
        return scope.session.repeats > 1 and is_tolerance_test(test)
    if (
        scope.is_in_loop
        and seeks_solvers()
        and (is_tolerance_test(test) or may_test_tolerance(test))
    ):
        return True  # It looks invariant until the update has been seen.
    is_one_of_many = scope.session.repeats > 1 or scope.session.decisions > MOST_DECISIONS // 2
    is_constant = scope.session.evaluator.is_constant(test.atom)
    return not prefers_guard(test) or (is_one_of_many and not scope.eager and not is_constant)
