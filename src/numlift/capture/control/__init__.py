"""Python's control flow on traced values.

``syntax`` turns each block into a function. The rewritten code passes those to the functions of
this module, which run them in Python or trace them into ``cond`` and loop primitives.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from numlift.capture.control import policy
from numlift.capture.control.branches import fork
from numlift.capture.control.chains import LONGEST
from numlift.capture.control.generators import generate, listed
from numlift.capture.control.handlers import catching
from numlift.capture.control.join_types import UNUSED
from numlift.capture.control.jumps import (
    BREAK,
    Ending,
    Suite,
    absorbed,
    fork_blocks,
    goes_on,
    jump,
    unless_jumped,
)
from numlift.capture.control.loops import run_for, run_while
from numlift.capture.control.try_statements import run_try
from numlift.capture.python.arithmetic import python_number
from numlift.capture.python.truth import tested as tested
from numlift.capture.python.truth import truth
from numlift.capture.signals import Abort
from numlift.capture.unions.joining import UnionTracer
from numlift.ir.value import Value

# Rewritten code reaches these, and the functions below, as attributes of this module.
__all__ = ["Abort", "catching", "generate", "jump", "listed", "run_for", "run_try", "run_while"]


def _nothing() -> None:
    return None


def run_if(test: Any, body: Suite, orelse: Suite | None, dead: Collection[str]) -> Ending:
    return _run_sides(truth(test), body, orelse, dead)


def _run_sides(
    flag: bool | Value, body: Suite, orelse: Suite | None, dead: Collection[str]
) -> Ending:
    other = orelse or _nothing
    return fork_blocks(flag, body, other, [body, other], dead)


def run_shortcut(test: Any, body: Suite, orelse: Suite | None, dead: Collection[str]) -> Ending:
    """An ``if`` that may skip a solver whose start already meets its tolerance."""
    flag = truth(test)
    with policy.unguarded(isinstance(flag, Value) and policy.may_test_tolerance(flag)):
        return _run_sides(flag, body, orelse, dead)


def then(ending: Ending, rest: Suite, dead: Collection[str]) -> Ending:
    """The statements after one that may have jumped."""
    return unless_jumped(ending, rest, [rest], dead)


def after_loop(ending: Ending, orelse: Suite | None, dead: Collection[str]) -> Ending:
    if orelse is None:
        return absorbed(ending, BREAK)
    if ending is None:
        return orelse()
    left = absorbed(ending.taken(), BREAK)
    return fork_blocks(goes_on(ending), orelse, lambda: left, [orelse], dead)


def returned(ending: Ending) -> Any:
    """The result of a function, every path of which ends in ``return``."""
    assert ending is not None
    return ending.result


def negated(x: Any) -> Any:
    flag = truth(x)
    return python_number(~flag) if isinstance(flag, Value) else not flag


def choose(test: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    return fork(truth(test), lambda: (if_true(),), lambda: (if_false(),), [if_true, if_false])[0]


def both(first: Any, second: Callable[[], Any]) -> Any:
    return fork(truth(first), lambda: (second(),), lambda: (_as(first, False),), [second])[0]


def either(first: Any, second: Callable[[], Any]) -> Any:
    return fork(truth(first), lambda: (_as(first, True),), lambda: (second(),), [second])[0]


def _as(x: Any, flag: bool) -> Any:
    """``x`` where its truth is known, which for a boolean is all there is to it."""
    is_boolean = type(x) is not UnionTracer and isinstance(x, bool | np.bool_)
    return x.__class__(flag) if is_boolean else x


def chain(left: Any, *links: Callable[..., Any]) -> Any:
    """``a < b < c``, which evaluates each operand at most once.

    ``links`` has, in turn, a function that compares two operands and one that gives the right one.
    """
    if len(links) > 2 * LONGEST:
        return _long_chain(left, links)
    compare, right, *rest = links
    middle = right()
    outcome = compare(left, middle)
    return both(outcome, lambda: chain(middle, *rest)) if rest else outcome


def _long_chain(left: Any, links: Sequence[Callable[..., Any]]) -> Any:
    """Like ``chain``, with one branch after another in place of one inside another."""

    def advance(outcome: Any, left: Any, compare: Any, right: Any) -> tuple[Any, ...]:
        def compared() -> tuple[Any, Any]:
            middle = right()
            return compare(left, middle), middle

        return fork(truth(outcome), compared, lambda: (outcome, UNUSED), [compared])

    state: tuple[Any, ...] = True, left
    for link in zip(links[::2], links[1::2], strict=True):
        state = advance(state[0], state[1], *link)
    return state[0]
