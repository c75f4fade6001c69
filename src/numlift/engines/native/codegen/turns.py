"""Sharing out among the threads the turns of a loop that cannot affect each other.

Each turn does what it would have done in order, so no result depends on how they are shared.
"""

from __future__ import annotations

import math
from dataclasses import replace

from numlift.engines.native.codegen.frame import (
    OUT_OF_ORDER,
    ChunkFrame,
    FixedMemory,
    Frame,
    Sharing,
)
from numlift.engines.native.llvm.text import I64, Register, Variable
from numlift.engines.native.plan.nodes import Scalar, Strided, estimate
from numlift.engines.native.prepare.loops.checks import checked_index
from numlift.engines.native.prepare.loops.footprints import independent
from numlift.engines.native.prepare.loops.timing import turn_nanoseconds
from numlift.engines.native.runtime.idioms import atomic_get, atomic_update
from numlift.ir import Dim, Equation
from numlift.ops.primitives import fail_if

_CHECKS = (fail_if, checked_index)
_CHUNK_NANOSECONDS = 8000
_FEWEST_CHUNKS, _MOST_CHUNKS = 4, 128
# With fewer, the threads are better left to the loops inside.
_FEWEST_TURNS = 8
# A loop within a loop runs often, and would pay for a call each time.
_LIKELY_INNER_TURNS = 200


def turns_per_chunk(frame: Frame, loop: Equation, count: Scalar, repeated: bool) -> int | None:
    """How many turns repay a thread's fetching them, or None if the loop should stay as it is."""
    if frame.sharing is not None or count.range.high < _FEWEST_TURNS:
        return None
    if any(
        x.primitive.has_effect and x.primitive not in _CHECKS for x in loop.params["body"].walk()
    ):
        return None
    turns = math.ceil(_CHUNK_NANOSECONDS / turn_nanoseconds(loop))
    low, likely = count.range
    if repeated:
        guess = estimate(count.handle) if isinstance(count.handle, Dim) else _LIKELY_INNER_TURNS
        likely = min(likely, max(low, guess))
    return turns if likely >= turns * _FEWEST_CHUNKS and all(independent(loop)) else None


class TurnsFrame(ChunkFrame):
    """It runs the turns from ``start`` to ``stop``."""

    def __init__(self, parent: Frame, count: Register) -> None:
        super().__init__(parent)
        self.sharing = Sharing()
        self._count = count
        self._pinned: list[FixedMemory] = []
        self._chunks = parent.function.variable(I64, 1)
        self._first_failed = parent.function.variable(I64, _MOST_CHUNKS)
        chunks = self._own(self._chunks).get()
        each, more = (self.take(count).binary(name, chunks) for name in ("sdiv", "srem"))
        self.start, self.stop = (
            number * each + number.intrinsic("smin", more)
            for number in (self.number, self.number + 1)
        )

    def _own(self, variable: Variable) -> Variable:
        return Variable(self.take(variable.address), variable.type)

    def poll(self) -> None:
        """In order, this chunk would never have begun if an earlier one failed."""
        super().poll()
        self.leave_if(atomic_get(self._own(self._first_failed)) < self.number, OUT_OF_ORDER)

    def on_exit(self, status: Register) -> None:
        with self.function.when(status.differs(0), rare=True):
            atomic_update(self._own(self._first_failed), "umin", self.number)

    def pin(self, array: Strided) -> Strided:
        """An array that the threads update together, in memory that cannot be exchanged."""
        self._pinned.append(FixedMemory(self.address(array.memory)))
        return replace(array, memory=self._pinned[-1])

    def share_out(self, turns: int) -> bool:
        """Finish, and run in chunks of so many turns or more, if the code allows it."""
        assert self.sharing is not None
        if self.sharing.calls_python or not self.sharing.replaced.isdisjoint(self._pinned):
            self.launch(None)
            return False
        chunks = self._count.binary("sdiv", turns).intrinsic("smin", _MOST_CHUNKS)
        self._chunks.set((chunks < _FEWEST_CHUNKS).select(1, chunks))
        self.launch(self._chunks.get())
        return True
