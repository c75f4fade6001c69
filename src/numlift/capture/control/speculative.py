"""Speculative traces: tracing a block in a scope of its own, and then undoing all that it did."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from numlift.capture.context.scope import LATEST_SAFEPOINT, Scope, current_scope
from numlift.capture.control.places import Snapshot
from numlift.capture.memory.buffers import Accesses, ArrayBuffer, Contents
from numlift.capture.plain import leaves
from numlift.capture.signals import Abort, pass_on_interrupt, refusal
from numlift.capture.texts import has_placeholder
from numlift.capture.tracer import ArrayTracer, Tracer
from numlift.errors import NumliftError
from numlift.ir import Program, Var, prune
from numlift.ir.value import Value

# What says that the code cannot be captured in this way, though it may be in another.
REFUSALS = (Abort, NumliftError)


class SpeculativeTrace:
    """One such trace. Inside ``running()``, older buffers hold what the block has written."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        current_scope().safepoint()  # So that the body need not record what it did not write.
        self.scope = Scope(snapshot.construct)
        self.accesses = self.scope.extension(Accesses)
        self.error: Exception | None = None  # What the body raised, if that is its outcome.
        self.written: dict[ArrayBuffer, Contents] = {}

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with self.scope:
            for buffer, contents in self.written.items():
                buffer.replace(contents)
            try:
                yield
                self._end()
            except Exception as error:
                pass_on_interrupt(error)
                raise
            except SystemExit as error:  # No call may ever come this way.
                pass_on_interrupt(error)
                why = "the code may exit in a loop or a branch that is compiled whole"
                raise refusal(why, "Raise an ordinary exception, and exit outside") from None
            finally:
                self.scope.final_checks.clear()
                self.written = {buffer: buffer.contents for buffer in self.accesses.undo_log}
                self.accesses.undo()
                self.accesses.undo_log.clear()
                self.snapshot.restore()

    def _end(self) -> None:
        scope = self.scope
        if self.error is not None or scope.construct == "a loop":
            scope.safepoint()
        if self.error is not None:
            pass_on_interrupt(self.error)
            shows_values = any(map(_is_traced, leaves((self.error.args, vars(self.error)))))
            if shows_values and (emit := scope.session.emit_raise) and emit(self.error):
                return scope.run_final_checks()
            scope.session.has_unrecorded_writes |= shows_values
            # The error is raised after the branch, where its writes are not known.
            is_written = any(buffer.ref is not None for buffer in self.accesses.undo_log)
            scope.session.has_unrecorded_writes |= is_written or LATEST_SAFEPOINT in scope.facts
        scope.run_final_checks()

    def is_older(self, buffer: ArrayBuffer) -> bool:
        return buffer.owner is not self.scope and buffer.is_visible_in(self.scope)

    def program(self, outputs: Sequence[Value]) -> tuple[Program, list[Var]]:
        """The body, and the enclosing variables that it takes after its declared inputs."""
        program = prune(self.scope.finish([value.atom for value in outputs]))
        used = {atom for equation in program.equations for atom in equation.operands}
        used.update(program.outputs)
        captured = {outer: inner for outer, inner in self.scope.captured.items() if inner in used}
        inputs = (*self.scope.inputs, *captured.values())
        return Program(inputs, program.equations, program.outputs), list(captured)


def _is_traced(x: Any) -> bool:
    return isinstance(x, Tracer) or has_placeholder(x)


def memories(leaf: Any) -> set[ArrayBuffer]:
    """The buffers that a leaf may be a view of."""
    if not isinstance(leaf, ArrayTracer):
        return set()
    return {leaf.buffer, *(leaf.buffer.aliases or ())}


def may_overlap(a: Any, b: Any) -> bool:
    return isinstance(a, ArrayTracer) and a.buffer in memories(b)
