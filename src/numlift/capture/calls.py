"""Capturing one call from plain Python, with all that it reads and does besides its arithmetic."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from numlift.capture import hooks
from numlift.capture.cloning import clone
from numlift.capture.scope import current_scope
from numlift.capture.signals import GuardFailed, LessonLearnt
from numlift.capture.state import outcome
from numlift.capture.state.arguments import Arguments
from numlift.capture.state.checks import errstate_guard
from numlift.capture.state.host import Call
from numlift.capture.state.paths import Guard, Path, Test, held
from numlift.capture.state.recording import History, Recording, recording
from numlift.capture.tracing import Input, Traced, trace
from numlift.ir import Program, current_builder, execute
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
    sourceless: str | None

    def fits_layout(self, bound: Bound) -> bool:
        return self.layout is None or self.layout == _layout(bound)

    def run(self, runner: Runner, bound: Bound, call: Call) -> Any:
        """If this raises ``GuardFailed``, nothing is written, and ``call`` has its log."""
        if self.calls_host:
            with call.attempt(bound.references.__getitem__, self.may_fail_guard):
                outputs = runner(*bound.leaves)
        else:
            outputs = runner(*bound.leaves)
        finals = outputs[len(outputs) - len(self.written) :]
        for position, final in zip(self.written, finals, strict=True):
            bound.leaves[position][...] = final
        return self.outcome.deliver(outputs, bound.references, call.live)


def _layout(bound: Bound) -> Any:
    arrays = [x for x in (*bound.leaves, *bound.references) if isinstance(x, np.ndarray)]
    offsets = [
        byte_bounds(one)[0] - byte_bounds(other)[0] if np.may_share_memory(one, other) else None
        for one, other in itertools.combinations(arrays, 2)
    ]
    return [(array.strides, array.flags.writeable) for array in arrays], offsets


def capture_call(
    function: Callable[..., Any],
    arguments: Arguments,
    call: Call,
    history: History,
    *,
    eager: bool,
    guards: bool = True,
    relaxed: bool = False,
) -> tuple[Capture, Bound]:
    """Capture ``function``, leaving no trace on anything that outlives the call."""
    inputs = list(map(Input.of, arguments.leaves()))
    planned: list[outcome.Outcome] = []

    def body(*tracers: Any) -> list[Any]:
        current_builder().relaxed = relaxed
        traced = arguments.traced(state, iter(tracers))
        result = clone(state.read(held(function), function))(*traced.args, **traced.kwargs)
        plan, outputs = outcome.plan(state, result)
        planned.append(plan)
        spelled = current_scope().session.spellings.values()
        if not state.printed.issuperset(id(tracer) for tracer, _ in spelled):
            history.spelled |= state.traced_numbers
        return outputs

    first_error = None
    while True:
        with recording(history) as state, call.attempt(state.reference, may_retry=True):
            try:
                traced = trace(body, inputs, eager=eager, guards=guards)
            except Exception as error:
                if state.traced_by_choice:
                    history.may_trace, first_error = False, error
                    continue
                history.may_trace |= first_error is not None
                raise hooks.without_hooks(error)  # noqa: B904
        if not _learn_written(state, traced) and history.spelled.isdisjoint(state.traced_numbers):
            return _finish(state, traced, planned[-1])


def _learn_written(state: Recording, traced: Traced) -> bool:
    """Whether an array that was taken for a constant is written, and so must be an input."""
    written = [state.inputs[position].value for position in traced.written]
    for source, tracer, data in state.constants:
        if (known := tracer.known()) is None or known.tobytes() != data:
            written.append(source.value)
    paths = {
        source.path
        for source, _, _ in state.constants
        if any(np.may_share_memory(source.value, array) for array in written)
    }
    state.history.written |= paths
    return bool(paths)


def _finish(state: Recording, traced: Traced, plan: outcome.Outcome) -> tuple[Capture, Bound]:
    references = list(state.references)
    if traced.written:  # A later call's argument may overlap what is now a constant.
        references += [constant.source for constant in state.constants]
    bound = Bound([leaf.value for leaf in state.inputs], [each.value for each in references])
    type_guards = []
    for path, leaf in state.inputs:
        type_guards.append(Guard(path.apply(type), Test.IS, held(type(leaf))))
        for name in ("shape", "dtype") if isinstance(leaf, np.ndarray) else ():
            type_guards.append(Guard(path.attribute(name), Test.EQUALS, held(getattr(leaf, name))))
    capture = Capture(
        traced.program,
        (errstate_guard(), *state.guards.values()),
        tuple(type_guards),
        tuple(source.path for source in state.inputs),
        tuple(source.path for source in references),
        plan,
        tuple(traced.written),
        _layout(bound) if traced.uses_layout or traced.written else None,
        traced.guarded,
        any(equation.primitive is host_call for equation in traced.program.walk()),
        state.sourceless,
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
    while True:
        capture, bound = capture_call(function, arguments, call, history, eager=True)
        try:
            return capture.run((prepare or interpreted)(capture.program), bound, call)
        except LessonLearnt:
            continue
        except GuardFailed:  # Simplifying changed a rounding; the examples came from this program.
            return capture.run(interpreted(capture.program), bound, call)
