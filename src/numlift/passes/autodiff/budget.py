"""How much memory the tapes of reverse mode may take, and what to do where only a run can tell."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from numlift.capture.context.scope import Scope, active_scope
from numlift.capture.signals import Recapture
from numlift.capture.state.recording import active
from numlift.ir import Builder, Equation, Size, SourceLine, building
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
    scope = active_scope()

    def are_shared(values: Values) -> bool:
        return scope is not None and all(scope.session.evaluator.has(x.atom) for x in values)

    if any(batch.is_mapped for batch in batches) and (
        are_shared(operands) or _calls_python(equation) or not are_shared(length_inputs())
    ):
        batches = [batch for batch in batches if not batch.is_mapped]
    return product(batch.size for batch in batches)


@dataclass(frozen=True, eq=False)
class _TapeTooLong:
    """The error of a tape's guard. It names the loop, whose next capture provides checkpoints."""

    source: SourceLine | None

    def __call__(self) -> Recapture:
        return Recapture(self.source, long_loops={self.source})


def is_tape_guard(equation: Equation) -> bool:
    """Whether it is such a guard. Unlike others it may be dropped, as no result depends on it."""
    return isinstance(equation.params.get("error"), _TapeTooLong)


def has_been_too_long(equation: Equation) -> bool:
    """Whether this loop has failed the guard of an earlier capture."""
    return (
        active.recording is not None and equation.source in active.recording.assumptions.long_loops
    )


def can_guard(equation: Equation) -> bool:
    """Whether the call can be stopped ahead of this loop, and repeated by a new capture.

    Not if the loop calls Python, whose answers would all be logged. Nor in a program that may run
    after the call, as a pullback may: only those of captures and of batches are known not to.
    """
    builders, batched = list(open_builders()), [batch.builder for batch in _pending_batches()]
    scopes = [builder for builder in builders if isinstance(builder, Scope)]
    if not scopes or active.recording is None or _calls_python(equation):
        return False
    if not all(builder in scopes or builder.parent in batched for builder in builders):
        return False
    session = scopes[0].session
    is_guarded = all(scope.guards and not scope.eager for scope in scopes)
    return is_guarded and session.marks_effects and not (session.handlers or session.folds)


def guard(equation: Equation, is_too_long: Value) -> None:
    """Emit the check that asks for a new capture. Only a loop that ``can_guard`` may have one."""
    scope = active_scope()
    assert scope is not None
    scope.session.guarded = True
    error = _TapeTooLong(equation.source)
    p.fail_if.bind(is_too_long, error=error)
