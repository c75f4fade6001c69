"""The memory budget for the tapes of reverse mode, and what is known of their final size.

A tape grows if its program is batched later. Where only a run can tell its size, the capture in
progress may provide a guard, through ``TapeGuards``.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import Protocol

from numlift._records import NamedTuple
from numlift.ir import Builder, Equation, Size, building
from numlift.ir.builder import open_builders
from numlift.ir.context import trace_context
from numlift.ir.program import nested_in
from numlift.ir.sizes import product
from numlift.ir.value import Value
from numlift.ops import primitives as p
from numlift.ops.primitives.shorthand import Values

_SETTING, _DEFAULT_MEGABYTES = "NUMLIFT_TAPE_MEGABYTES", 64


def tape_budget() -> int:
    """The bytes that the loops of one derivative may save before they are checkpointed."""
    text = os.environ.get(_SETTING) or str(_DEFAULT_MEGABYTES)
    with contextlib.suppress(ValueError):
        if (megabytes := float(text)) > 0:
            return max(int(min(megabytes * 1e6, 2**62)), 1)
    raise ValueError(f"{_SETTING} must be a positive number, but it is {text!r}")


class TapeGuards(Protocol):
    """What reverse mode asks of the capture within which it runs."""

    def are_unbatched(self, values: Values) -> bool:
        """Whether no enclosing ``vmap`` maps any of these values."""

    def follows_loop(self, value: Value) -> bool:
        """Whether it is known to come from the results of a loop."""

    def has_been_too_long(self, loop: Equation) -> bool:
        """Whether this loop has failed the guard of an earlier capture."""

    def can_restart(self, builders: Sequence[Builder]) -> bool:
        """Whether all these builders are the capture's own, and it can be repeated."""

    def guard(self, loop: Equation, is_too_long: Value) -> None:
        """Emit the check that asks for a new capture, which will provide checkpoints."""


def guards() -> TapeGuards | None:
    found: TapeGuards | None = trace_context.tape_guards
    return found


class _Batch(NamedTuple):
    builder: Builder | None  # Where the batched program will be emitted.
    size: Size
    is_mapped: bool


def _pending_batches() -> tuple[_Batch, ...]:
    return trace_context.pending_batches


def batched_later(size: Size, is_mapped: bool) -> contextlib.AbstractContextManager[None]:
    """Around building a program whose tapes a later batching makes ``size`` times as large.

    The batch elements are those of a ``vmap`` if it ``is_mapped``, or else tangent directions.
    """
    batch = _Batch(building(), size, is_mapped)
    return trace_context.using(pending_batches=(*_pending_batches(), batch))


def _calls_python(equation: Equation) -> bool:
    return any(inner.primitive is p.host_call for inner in nested_in(equation))


def copies(equation: Equation, operands: Values, length_inputs: Callable[[], Values]) -> Size:
    """How many copies of this loop's tape will exist at once.

    Under ``vmap`` there is one if no operand is mapped. Likewise if the batch elements run one
    after another: for their effects, or since ``length_inputs``, which decide its length, differ.
    """
    around = list(open_builders())
    batches = [batch for batch in _pending_batches() if batch.builder in around]

    def are_shared(values: Values) -> bool:
        return (capture := guards()) is not None and capture.are_unbatched(values)

    if any(batch.is_mapped for batch in batches) and (
        are_shared(operands) or _calls_python(equation) or not are_shared(length_inputs())
    ):
        batches = [batch for batch in batches if not batch.is_mapped]
    return product(batch.size for batch in batches)


def can_guard(equation: Equation) -> bool:
    """Whether the call can be stopped ahead of this loop, and repeated by a new capture.

    Not if the loop calls Python, whose answers would all be logged. Nor in a program that may run
    after the call, as a pullback may: only those of captures and of batches are known not to.
    """
    batched = [batch.builder for batch in _pending_batches()]
    others = [builder for builder in open_builders() if builder.parent not in batched]
    capture = guards()
    return capture is not None and not _calls_python(equation) and capture.can_restart(others)
