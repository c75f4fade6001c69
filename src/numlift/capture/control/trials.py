"""Running a body under a scope of its own, and taking back all that it did."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from numlift.capture.context.scope import Scope
from numlift.capture.control.places import Snapshot
from numlift.capture.memory.buffers import Buffer, Contents
from numlift.capture.signals import Abort
from numlift.capture.tracer import ArrayTracer
from numlift.errors import NumliftError
from numlift.ir import Program, Var, prune
from numlift.ops.value import Value

# What says that the code cannot be captured in this way, though it may be in another.
REFUSALS = (Abort, NumliftError)


class Trial:
    """Inside ``running()``, older buffers hold what the body has written so far."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.scope = Scope(snapshot.construct)
        self.written: dict[Buffer, Contents] = {}

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with self.scope:
            for buffer, contents in self.written.items():
                buffer.replace(contents)
            try:
                yield
                self.scope.run_final_checks()
            finally:
                self.scope.final_checks.clear()
                self.written = {buffer: buffer.contents for buffer in self.scope.journal}
                for buffer, before in self.scope.journal.items():
                    buffer.contents = before
                self.scope.journal.clear()
                self.snapshot.restore()

    def is_older(self, buffer: Buffer) -> bool:
        return buffer.owner is not self.scope and buffer.is_visible_in(self.scope)

    def program(self, outputs: Sequence[Value]) -> tuple[Program, list[Var]]:
        """The body, and the enclosing variables that it takes after its declared inputs."""
        program = prune(self.scope.finish([value.atom for value in outputs]))
        used = {atom for equation in program.equations for atom in equation.operands}
        used.update(program.outputs)
        captured = {outer: inner for outer, inner in self.scope.captured.items() if inner in used}
        inputs = (*self.scope.inputs, *captured.values())
        return Program(inputs, program.equations, program.outputs), list(captured)


def memories(leaf: Any) -> set[Buffer]:
    """The buffers that a leaf may be a view of."""
    if not isinstance(leaf, ArrayTracer):
        return set()
    return {leaf.buffer, *(leaf.buffer.rivals or ())}


def may_overlap(a: Any, b: Any) -> bool:
    return isinstance(a, ArrayTracer) and a.buffer in memories(b)
