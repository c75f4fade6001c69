"""Checkpointing: runs a loop in segments, of which reverse mode tapes one at a time.

The forward pass keeps a checkpoint of the carried values at the start of each segment. The backward
pass takes the segments last to first: it replays one from its checkpoint, and then reverses it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from numlift._records import NamedTuple
from numlift.ir import Equation, Program
from numlift.ir.value import Value, call
from numlift.ops.primitives.shorthand import Values, index, loop, row, set_row, stage
from numlift.passes.autodiff.replays import Replay
from numlift.passes.autodiff.tape import TapeState, new_buffer, run_program
from numlift.passes.structure import emit_outputs, repeat

# Emits a program that saves and then one that restores, each on its arguments. Gives the outputs of
# the second.
Reversal: TypeAlias = Callable[[Program, Values, Program, Values], Values]

# A segment's tape fills at least this share of the limit, to repay the cost of starting one.
_SMALLEST_SHARE = 1 / 64


class SegmentLayout(NamedTuple):
    """How to checkpoint a loop. Each field is a number, or a value if only a run can tell."""

    length: Any  # Of a segment, in iterations.
    in_segments: Any  # Whether that pays.
    by_iteration: Any  # Whether it pays to checkpoint each iteration, and the loops inside it too.

    @staticmethod
    def of(iterations: Any, tape: Any, state: Any, recorded: Any, limit: Any) -> SegmentLayout:
        """From floats: the iterations, then bytes. Checkpoints must at least halve the memory.

        That is least when they take as much as one segment's tape. They then take under a quarter
        of the whole tape, so copying them costs less than writing that would.
        """
        iterations, tape = np.maximum(iterations, 1.0), np.maximum(tape, 1.0)
        each = tape / iterations
        best = np.maximum(np.sqrt(iterations * state / each), _SMALLEST_SHARE * limit / each)
        length = np.floor(np.minimum(np.maximum(best, 1.0), iterations))
        kept = np.ceil(iterations / length) * state + recorded
        return SegmentLayout(
            length,
            (tape > limit) & (kept + length * each <= tape / 2),
            (each > limit) & (length == 1) & (kept <= tape / 2),
        )


class Segments:
    """The first ``iterations`` iterations of a loop, which are either all of them or none.

    A ``length`` of None makes each iteration a segment, which is replayed without a loop.
    """

    def __init__(
        self, replay: Replay, iterations: Value, length: Value | None, reverse: Reversal
    ) -> None:
        self._replay, self._iterations, self._length, self._reverse = (
            replay,
            iterations,
            length,
            reverse,
        )
        self._count = iterations if length is None else (iterations + length - 1) // length
        self._fixed: Values = []
        self._checkpoints: Values = []
        self._recorded: TapeState = {}

    def _span(self, segment: Value) -> tuple[Value, Value]:
        """A segment's first iteration, and how many it has."""
        if self._length is None:
            return segment, index(1)
        start = segment * self._length
        return start, call(np.minimum, self._length, self._iterations - start)

    def run_forward(self, initial: Values, fixed: Values, recorded: TapeState) -> Values:
        """Emit the first run, which fills the ``recorded`` tape, and give its results."""
        first, count = self._replay.first, len(initial)
        slots = [place for place in self._replay.places if place < count]
        self._fixed = [fixed[place - count] for place in self._replay.places[len(slots) :]]

        def tape_in(carried: Values) -> TapeState:
            return {site: carried[count + 2 * k :][:2] for k, site in enumerate(first.sites)}

        def checkpoint(carried: Values) -> Values:
            return [*(carried[slot] for slot in slots), *carried[count::2]]

        def step(counter: Value, carried: Values) -> Values:
            state, body = tape_in(carried), first.equation.params["body"]
            outputs = run_program(body, [counter, *carried[:count], *fixed], state, first.push)
            return [*outputs, *(x for site in first.sites for x in state[site])]

        def segment(counter: Values, both: Values) -> Values:
            carried, (start, length) = both[:width], self._span(counter[0])
            pairs = zip(both[width:], checkpoint(carried), strict=True)
            buffers = [set_row(buffer, counter[0], x) for buffer, x in pairs]
            if self._length is None:
                return [*step(start, carried), *buffers]
            return [*loop([length], carried, lambda i, xs: step(start + i[0], xs)), *buffers]

        carried = [*initial, *(x for site in first.sites for x in recorded[site])]
        width, buffers = (
            len(carried),
            [new_buffer(self._count, x.type) for x in checkpoint(carried)],
        )
        final = loop([self._count], [*carried, *buffers], segment)
        self._recorded, self._checkpoints = tape_in(final[:width]), final[width:]
        return final[:count]

    def run_backward(self, backward: Equation, cotangents: Values, fixed: Values) -> Values:
        """Emit the iterations of the ``backward`` loop that reverse these ones."""
        body = backward.params["body"]

        def segment(counter: Values, carried: Values) -> Values:
            number = self._count - 1 - counter[0]
            start, length = self._span(number)
            state = [row(buffer, number) for buffer in self._checkpoints]
            done = self._iterations - start - length
            if self._length is None:
                again, closed_over = stage(lambda _: self._step(start, state), ())
                return self._reverse(again, closed_over, body, [done, *carried, *fixed])

            def replay(_: Values) -> Values:
                loop([length], state, lambda i, xs: self._step(start + i[0], xs))
                return []

            def step(i: Values, xs: Values) -> Values:
                return emit_outputs(body, [done + i[0], *xs, *fixed], repeat)

            forward = stage(replay, ())
            return self._reverse(*forward, *stage(lambda _: loop([length], carried, step), ()))

        return loop([self._count], cotangents, segment)

    def _step(self, counter: Value, state: Values) -> Values:
        """One iteration of the replay, whose state is a checkpoint."""
        count, body = len(self._replay.again.results), self._replay.again.params["body"]
        arguments = [counter, *state[:count], *self._fixed]
        return self._replay.run(body, arguments, state[count:], self._recorded)
