"""The outlined function of a ``For`` step whose iterations the threads share."""

from __future__ import annotations

from numlift.engines.native.emit.cpu.frame import ChunkFrame, Frame
from numlift.engines.native.llvm.idioms import atomic_get, atomic_update
from numlift.engines.native.llvm.text import I64, Register
from numlift.engines.native.plan.steps import OUT_OF_ORDER

_MOST_CHUNKS = 128


class IterationsFrame(ChunkFrame):
    """Runs the iterations from ``start`` to ``stop``, which are one chunk of ``count``."""

    def __init__(self, parent: Frame, count: Register) -> None:
        super().__init__(parent)
        self.function.is_kernel = False
        self._count = count
        self._chunks = parent.function.variable(I64, 1)
        self._first_failed = parent.function.variable(I64, _MOST_CHUNKS)
        chunks = self.own(self._chunks).get()
        each, more = (self.take(count).binary(name, chunks) for name in ("sdiv", "srem"))
        self.start, self.stop = (
            number * each + number.intrinsic("smin", more)
            for number in (self.number, self.number + 1)
        )

    def poll(self) -> None:
        """In order, this chunk would never have begun if an earlier one failed."""
        super().poll()
        self.leave_if(atomic_get(self.own(self._first_failed)) < self.number, OUT_OF_ORDER)

    def on_exit(self, status: Register) -> None:
        with self.function.when(status.differs(0), rare=True):
            atomic_update(self.own(self._first_failed), "umin", self.number)

    def share_out(self, iterations: int) -> None:
        """Finish, and run in chunks of so many iterations or more. With 0, run as one call."""
        if not iterations:
            self.launch(None)
            return
        chunks = self._count.binary("sdiv", iterations).intrinsic("smin", _MOST_CHUNKS)
        fewest = self.unit.module.target.tuning.fewest_chunks if iterations > 1 else 2
        self._chunks.set((chunks < fewest).select(1, chunks))
        self.launch(self._chunks.get())
