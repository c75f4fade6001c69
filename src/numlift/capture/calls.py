"""Capturing one call from plain Python, with all that it reads and does besides its arithmetic."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from numlift.capture.callees.cloning import clone
from numlift.capture.context.scope import Scope, current_scope
from numlift.capture.signals import (
    GuardFailed,
    LessonLearnt,
    SizeMissed,
    SizeNeeded,
    note_lost_writes,
)
from numlift.capture.state import outcome
from numlift.capture.state.arguments import Arguments
from numlift.capture.state.checks import errstate_guard, guard_types
from numlift.capture.state.host import Call
from numlift.capture.state.paths import Guard, Path, held
from numlift.capture.state.recording import History, Recording, recording
from numlift.capture.tracer import ArrayTracer
from numlift.capture.tracing import Input, Traced, trace
from numlift.ir import Program, Shape, execute
from numlift.ops.primitives import host_call

Runner = Callable[..., Sequence[Any]]


class Bound(NamedTuple):
    """What one call has at a capture's paths."""

    leaves: Sequence[Any]
    references: Sequence[Any]


@dataclass(frozen=True)
class Capture:
    """A program, when it applies, and how to turn its outputs into the function's behaviour."""

    program: Program
    guards: tuple[Guard, ...]
    type_guards: tuple[Guard, ...]  # On the leaves, which an engine's entry may check instead.
    inputs: tuple[Path, ...]
    references: tuple[Path, ...]
    outcome: outcome.Outcome
    written: tuple[int, ...]
    layout: Any  # None if the arrays' strides and overlap do not matter.
    may_fail_guard: bool
    calls_host: bool
    defers: bool  # Writes, or the text of values, which an error would lose.
    sourceless: str | None
    shapes: tuple[tuple[int, ...], ...]  # Those that the inputs had.
    extent_guards: tuple[Guard, ...]  # The bounds of the open extents, which no entry checks.

    @property
    def is_open(self) -> bool:
        return bool(self.extent_guards)

    def fits_layout(self, bound: Bound) -> bool:
        return self.layout is None or self.layout == _layout(bound, self.is_open)

    def run(self, runner: Runner, bound: Bound, call: Call) -> Any:
        """If this raises ``GuardFailed``, nothing is written, and ``call`` has its log."""
        call.is_cut_short = self.defers
        try:
            if self.calls_host:
                with call.attempt(bound.references.__getitem__, self.may_fail_guard):
                    outputs = runner(*bound.leaves)
            else:
                outputs = runner(*bound.leaves)
        except Exception as error:
            is_final = isinstance(error, GuardFailed | MemoryError) or call.host_has_raised
            if is_final or not self.is_open:
                raise
            # With fixed extents the error has NumPy's words, or there is none: a 1 may broadcast.
            call.may_open_extents = False
            raise SizeMissed(None) from None
        call.is_cut_short = False
        finals = outputs[len(outputs) - len(self.written) :]
        for position, final in zip(self.written, finals, strict=True):
            bound.leaves[position][...] = final
        return self.outcome.deliver(outputs, bound.references, call.live)


def _layout(bound: Bound, is_open: bool) -> Any:
    arrays = [x for x in (*bound.leaves, *bound.references) if isinstance(x, np.ndarray)]
    offsets = [
        byte_bounds(one)[0] - byte_bounds(other)[0] if np.may_share_memory(one, other) else None
        for one, other in itertools.combinations(arrays, 2)
    ]
    strides = [(is_open and x.flags.c_contiguous) or x.strides for x in arrays]
    return strides, [array.flags.writeable for array in arrays], offsets


def _is_plain(bound: Bound) -> bool:
    """Whether the arrays' layout is one that other extents can have too."""
    strides, _, offsets = _layout(bound, is_open=True)
    return all(x is True or len(x) < 2 for x in strides) and all(x is None for x in offsets)


def capture_call(
    function: Callable[..., Any],
    arguments: Arguments,
    call: Call,
    history: History,
    *,
    eager: bool,
    guards: bool = True,
    relaxed: bool = False,
    shapes: Mapping[Path, Shape] | None = None,
) -> tuple[Capture, Bound]:
    """Capture ``function``, leaving no trace on anything that outlives the call.

    ``shapes`` gives the inputs open extents. It lists the arguments' leaves first, in order.
    """
    inputs = list(map(Input.of, arguments.leaves()))
    if shapes:
        inputs = list(map(Input.with_shape, inputs, shapes.values()))
    planned: list[outcome.Outcome] = []

    def body(*tracers: Any) -> list[Any]:
        scope = current_scope()
        scope.relaxed, scope.session.examples.call = relaxed, call
        traced = arguments.traced(state, iter(tracers))
        try:
            result = clone(state.read(held(function), function))(*traced.args, **traced.kwargs)
        finally:
            call.is_cut_short = _defers(state, scope)
        plan, outputs = outcome.plan(state, result)
        planned.append(plan)
        spelled = scope.session.spellings.values()
        if not state.printed.issuperset(id(tracer) for tracer, _ in spelled):
            history.spelled |= state.traced_numbers
        return outputs

    first_error = None
    while True:
        with (
            recording(history, shapes or {}) as state,
            call.attempt(state.reference, may_retry=True),
        ):
            try:
                traced = trace(body, inputs, eager=eager, guards=guards)
            except Exception as error:
                if state.traced_by_choice and not shapes:
                    history.may_trace, first_error = False, error
                    continue
                history.may_trace |= first_error is not None
                raise
        defers, call.is_cut_short = call.is_cut_short, False
        if not _learn_written(state, traced) and history.spelled.isdisjoint(state.traced_numbers):
            return _finish(state, traced, planned[-1], defers)


def _defers(state: Recording, scope: Scope) -> bool:
    arrays = (tracer for tracer, _ in scope.arguments if isinstance(tracer, ArrayTracer))
    is_written = any(array.buffer.is_written for array in arrays)
    is_written = is_written or not all(constant.is_intact for constant in state.constants)
    session = scope.session
    return bool(is_written or state.journal or session.spellings or session.has_lost_writes)


def _learn_written(state: Recording, traced: Traced) -> bool:
    """Whether an array that was taken for a constant is written, and so must be an input."""
    written = [state.inputs[position].value for position in traced.written]
    written += [constant.source.value for constant in state.constants if not constant.is_intact]
    paths = {
        source.path
        for source, _, _ in state.constants
        if any(np.may_share_memory(source.value, array) for array in written)
    }
    state.history.written |= paths
    return bool(paths)


def _finish(
    state: Recording, traced: Traced, plan: outcome.Outcome, defers: bool
) -> tuple[Capture, Bound]:
    references = list(state.references)
    if traced.written:  # A later call's argument may overlap what is now a constant.
        references += [constant.source for constant in state.constants]
    bound = Bound([leaf.value for leaf in state.inputs], [each.value for each in references])
    type_guards, extent_guards = guard_types(state.inputs, traced.program.input_types)
    is_open, needs_layout = bool(extent_guards), traced.uses_layout or traced.written
    if is_open and needs_layout and not _is_plain(bound):
        raise SizeNeeded(traced.program.free_symbols)
    capture = Capture(
        traced.program,
        (errstate_guard(), *state.guards.values()),
        type_guards,
        tuple(source.path for source in state.inputs),
        tuple(source.path for source in references),
        plan,
        tuple(traced.written),
        _layout(bound, is_open) if needs_layout else None,
        traced.guarded or is_open,
        any(equation.primitive is host_call for equation in traced.program.walk()),
        defers,
        state.sourceless,
        tuple(map(np.shape, bound.leaves)),
        extent_guards,
    )
    return capture, bound


def interpreted(program: Program) -> Runner:
    def run(*leaves: Any) -> list[Any]:
        types = program.input_types
        arrays = [np.asarray(leaf, type.dtype) for leaf, type in zip(leaves, types, strict=True)]
        return [np.array(output) for output in execute(program, arrays)]

    return run


def run_once(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    prepare: Callable[[Program], Runner] | None = None,
) -> Any:
    """Capture a call, run it and forget it: what a transform does without ``jit``."""
    arguments, call, history = Arguments(tuple(args), kwargs), Call(), History()
    try:
        while True:
            capture, bound = capture_call(function, arguments, call, history, eager=True)
            try:
                return capture.run((prepare or interpreted)(capture.program), bound, call)
            except LessonLearnt:
                continue
            except GuardFailed:  # Simplifying changed a rounding; the examples came from this one.
                return capture.run(interpreted(capture.program), bound, call)
    except Exception as error:
        if call.is_cut_short:
            note_lost_writes(error)
        raise
