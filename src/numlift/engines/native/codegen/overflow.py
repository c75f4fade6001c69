"""Noticing that one of the user's sums may have overflowed only because of its order.

Its result is then not finite, and the processor's overflow flag is set. An infinite or NaN term
sets no flag, so missing data costs no retry. The call is repeated with ``with_rescaled_sums``.
"""

from __future__ import annotations

from collections.abc import Set

from numlift.engines.native.codegen.frame import OUT_OF_ORDER, Frame
from numlift.engines.native.emit.maths.floats import is_finite
from numlift.engines.native.llvm.text import Register, Type, Variable
from numlift.engines.native.plan.nodes import Node
from numlift.engines.native.runtime.overflow import has_overflowed

_NEVER_NEGATIVE = frozenset(["square", "absolute", "exp", "sqrt"])


class SumWatch:
    """The tests of one fusion group, whose watched reductions are ``sums``.

    Their results are added up, at one instruction each, and only that total is tested.
    """

    def __init__(self, sums: Set[Node]) -> None:
        self._sums = {node for node in sums if not _is_never_negative(node.args[0])}
        self._totals: dict[Frame, dict[Type, Variable]] = {}

    def see(self, frame: Frame, node: Node, value: Register) -> Register:
        """Take note of a finished ``value`` of ``node``, and hand it back."""
        if node in self._sums:
            totals = self._totals.setdefault(frame, {})
            if value.type not in totals:
                with frame.function.at_entry():
                    totals[value.type] = frame.function.variable(value.type, 0)
            totals[value.type].set(totals[value.type].get() + value)
        return value

    def leave_on_overflow(self, frame: Frame) -> None:
        """Ask for the retry if the values that ``frame`` has seen call for it."""
        for total in self._totals.pop(frame, {}).values():
            with frame.function.when((~is_finite(total.get())).any(), rare=True):
                frame.leave_if(has_overflowed(frame.function), OUT_OF_ORDER)
            total.set(0)  # Lets LLVM see that no iteration of an outer loop inherits it.


def _is_never_negative(term: Node) -> bool:
    """A sum of such terms overflows in every order or in none."""
    if term.op == "select":
        return all(arm.equals(0) or arm.op in _NEVER_NEGATIVE for arm in term.args[1:])
    return term.op in _NEVER_NEGATIVE or (term.op == "multiply" and term.args[0] is term.args[1])
