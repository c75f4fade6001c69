"""Safepoints: keeping Python objects right when a program stops partway.

A program's writes to objects are made in Python, after it has ended. So before each effect that
follows such a write, it stores the values that those writes need in scratch cells, and then the
safepoint's number in cell 0. After an error or an interrupt, the latest safepoint is delivered.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from numlift._records import NamedTuple
from numlift.capture.context.scope import LATEST_SAFEPOINT, Scope, current_scope
from numlift.capture.memory.views import Window
from numlift.capture.plain import to_value
from numlift.capture.signals import Abort, pass_on_interrupt
from numlift.capture.state import outcome
from numlift.capture.state.logged_calls import Call
from numlift.capture.state.recording import Recording
from numlift.errors import NumliftError
from numlift.ir import Literal
from numlift.ir.value import Value, filled
from numlift.ops.primitives.memory import write_window

NUMBER_CELL = -1
"""The ``ref`` of the cell that holds the latest safepoint's number, or 0 for none."""
_MOST_WORK = 2000  # Writes looked at, over all safepoints, which would grow quadratically.


class Safepoint(NamedTuple):
    outcome: outcome.CallOutcome
    cells: tuple[int, ...]  # The ``ref`` that holds each of its outputs.


class Safepoints:
    """Adds them to the program that ``state`` is recording."""

    def __init__(self, state: Recording) -> None:
        self.found: list[Safepoint] = []
        self._state = state
        self._last_cell = NUMBER_CELL
        self._work = 0

    def add(self) -> None:
        """Add one here, unless the latest still holds."""
        scope = current_scope()
        session = scope.session
        if not self._state.journal or session.has_unrecorded_writes:
            return
        session.safepoint = None  # Its own stores are effects too.
        try:
            self._add(scope)
        except (Abort, NumliftError) as refused:  # The objects may hold, for now, what cannot last.
            pass_on_interrupt(refused)
            session.has_unrecorded_writes = True
        finally:
            session.safepoint = self.add
        session.has_unrecorded_writes |= self._work > _MOST_WORK

    def _add(self, scope: Scope) -> None:
        plan, outputs = outcome.plan(self._state, None)
        values = list(map(to_value, outputs))
        self._work += 1 + len(plan.writes.parts)
        contents = plan.writes, plan.slots, [_identity(value) for value in values]
        if contents == scope.lookup(LATEST_SAFEPOINT) or not (plan.writes.parts or self.found):
            return
        self.found.append(Safepoint(plan, tuple(self._cell_of(scope, x) for x in values)))
        _store(NUMBER_CELL, filled((), len(self.found), np.int64))
        for each in scope.chain():
            each.facts[LATEST_SAFEPOINT] = each is scope and contents

    def _cell_of(self, scope: Scope, value: Value) -> int:
        key = LATEST_SAFEPOINT, _identity(value)
        if (cell := scope.lookup(key)) is None:
            cell = scope.facts[key] = self._last_cell = self._last_cell - 1
            _store(cell, value)
        return int(cell)


def _identity(value: Value) -> Any:
    atom = value.atom
    return (atom.type, atom.value.tobytes()) if isinstance(atom, Literal) else atom


def _store(cell: int, value: Value) -> None:
    whole, everywhere = Window.whole(value.shape), filled(value.shape, True, bool)
    operands = value, value, everywhere, *whole.starts()
    write_window(*operands, ref=cell, shape=value.shape, steps=whole.steps)


def deliver_latest(
    safepoints: Sequence[Safepoint], cells: Mapping[int, Any], references: Sequence[Any], call: Call
) -> None:
    """Make the writes to objects that a program had come to when it stopped."""
    if number := int(cells.get(NUMBER_CELL, 0)):
        plan, refs = safepoints[number - 1]
        plan.deliver([cells[ref] for ref in refs], references, call)
