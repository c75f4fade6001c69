"""Finishing a call that an error has cut short, without repeating its calls back to Python."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from numlift.capture import trees
from numlift.capture.assumptions import Assumptions
from numlift.capture.callees.cloning import clone
from numlift.capture.calls import Mode, call_on_tracers
from numlift.capture.context.scope import current_scope
from numlift.capture.memory.aliases import groups_of
from numlift.capture.plain import to_value
from numlift.capture.signals import (
    Abort,
    ArraysOverlap,
    EarlierFailure,
    lost_writes,
    pass_on_interrupt,
    refusal,
)
from numlift.capture.state import outcome
from numlift.capture.state.locks import release
from numlift.capture.state.logged_calls import Call
from numlift.capture.state.recording import External, recording
from numlift.capture.texts import fill_in
from numlift.capture.tracer import ArrayTracer
from numlift.capture.tracing import Input, trace
from numlift.errors import NumliftError


def replay(function: Callable[..., Any], call: Call, learnt: Assumptions, mode: Mode) -> Any:
    """Run the call again by tracing it eagerly, and return its result or raise its error.

    Each operation is evaluated as it is captured, so the error comes at its own line and meets its
    handlers. The calls back to Python so far are answered from the log. All writes are delivered.
    """
    stores: list[tuple[Any, Any]] = []
    ending: list[Any] = []
    arguments, arrays, overlapping = (
        mode.arguments_of(call),
        list[External](),
        list[list[External]](),
    )
    assumptions = Assumptions(may_trace=False, corrections=learnt.corrections)

    def note_array(source: External) -> None:
        """Start again at once if it overlaps another, since no effect may see a stale value."""
        if not trees.is_leaf(source.value) or any(x.path == source.path for x in arrays):
            return
        is_shared = any(np.shares_memory(x.value, source.value) for x in arrays)
        arrays.append(source)
        # Writes that a callback has seen cannot be taken back, nor a foreign object be made again.
        if is_shared and (state.foreign_results or any(x.is_essential for x in state.barriers)):
            why = "two arrays overlap, which shows only after a call that cannot be made again"
            raise refusal(why, "Pass a copy of the array")
        if is_shared:
            writeable = [k for k, x in enumerate(arrays) if x.value.flags.writeable]
            groups = groups_of([x.value for x in arrays], writeable)
            overlapping[:] = [[arrays[k] for k in group] for group in groups]
            assumptions.written.update(x.path for group in overlapping for x in group)
            raise EarlierFailure(ArraysOverlap(overlapping))

    def body(*tracers: Any) -> NoReturn:
        session, result, failure = current_scope().session, None, None
        session.is_replay, state.on_array = True, note_array
        for group in overlapping:
            state.share_memory(group)
        try:
            result = call_on_tracers(state, function, arguments, tracers)
        except BaseException as error:
            pass_on_interrupt(error)
            if isinstance(failure := error, NumliftError | Abort):
                raise
            if isinstance(error.__context__, EarlierFailure):  # A ``finally`` block has raised.
                raise error.__context__ from None
            if session.has_lost_writes:
                raise Abort(lost_writes(error)) from None
            fill_in(error, session)
        for barrier in state.barriers:
            barrier.keep_objects_whole(state, result)
        written = [(x.tracer, x.source.value) for x in state.constants if not x.is_intact]
        for tracer, passed in state.scope.arguments:
            if isinstance(tracer, ArrayTracer) and tracer.buffer.is_written:
                written.append((tracer, passed))
        plan, outputs = outcome.plan(state, result)
        values = [np.array(session.evaluator.evaluate(to_value(x).atom)) for x in outputs]
        stores.extend(
            (real, np.array(session.evaluator.evaluate(x.read().atom))) for x, real in written
        )
        ending.extend((plan, values, failure))
        raise Abort(_Replayed())

    call.is_cut_short = False
    try:
        while not ending:
            with recording(assumptions, {}, clone) as state, call.attempt(state.referents, True):
                inputs = list(map(Input.of, arguments.leaves()))
                with contextlib.suppress(_Replayed, ArraysOverlap):
                    trace(body, inputs, eager=True, marks_effects=True)
        for real, final in stores:
            bits = f"V{final.itemsize}"
            np.copyto(real, final, where=np.array(real, final.dtype).view(bits) != final.view(bits))
        plan, values, failure = ending
        result = plan.deliver(values, state.referents, call)
    finally:
        release(call.locks)
    if failure is not None:
        raise failure
    return result


class _Replayed(Exception):
    """Ends a replay, which needs no program."""
