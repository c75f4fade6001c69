"""Tracing: calling a function on tracers, and collecting the equations that it emits."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from numlift._records import dataclass
from numlift.capture.context.scope import Scope, current_scope
from numlift.capture.memory import layouts
from numlift.capture.memory.buffers import Accesses, ArrayBuffer
from numlift.capture.plain import check_class, to_value
from numlift.capture.signals import Abort, EarlierFailure, pass_on_interrupt, refusal
from numlift.capture.texts import fill_in
from numlift.capture.tracer import ArrayTracer, Kind, Tracer, argument_arrays, from_value, kind_of
from numlift.capture.unions.joining import is_huge
from numlift.capture.unions.lists import as_element
from numlift.capture.writes.overlaps import Shared, is_followed, shared_by, watch_overlaps
from numlift.capture.writes.writing import store, write, writeable
from numlift.errors import NumliftError
from numlift.ir import ArrayType, Program, Shape, prune
from numlift.ir.checker import after_pass
from numlift.ir.value import Value
from numlift.ops.emit import literal
from numlift.ops.matching import respell
from numlift.ops.refusals import supported_dtype


@dataclass(frozen=True, eq=False)
class Input:
    """One input of a traced function. Without a concrete ``value``, no guard can depend on it."""

    type: ArrayType
    kind: Kind = Kind.ARRAY
    value: Any = None
    sliced: tuple[Any, int] | None = None  # The array that it is a slice of, and along which axis.

    @staticmethod
    def of(leaf: Any) -> Input:
        if isinstance(leaf, Tracer | Value):
            return Input(
                leaf.type if type(leaf) is Value else leaf.traced_type, kind_of(leaf), leaf
            )
        check_class(leaf)
        if is_huge(leaf):
            raise refusal(f"the Python integer {leaf} does not fit 64 bits", "Make it static")
        array = np.asarray(leaf)
        dtype = supported_dtype(array.dtype.newbyteorder("="))
        return Input(ArrayType(array.shape, dtype), kind_of(leaf), leaf)

    @staticmethod
    def of_type(type: ArrayType, sliced: tuple[Any, int] | None = None) -> Input:
        """An input with no concrete value. It is a NumPy scalar if it has no axes."""
        return Input(type, Kind.ARRAY if type.shape else Kind.SCALAR, sliced=sliced)

    def with_shape(self, shape: Shape | None) -> Input:
        return replace(self, type=ArrayType(shape, self.type.dtype)) if shape else self


@dataclass(frozen=True, eq=False)
class Traced:
    """A traced function. Its ``program`` takes the inputs, then ``closed_over``.

    It returns the results, one for each of ``kinds``, then the final value of each input whose
    position is in ``written``, then that of each of the ``counters``. If it ``uses_layout``, it
    holds only for arguments with the same strides, flags and overlap as those it was traced with.
    ``overlaps`` has the pairs of inputs that share written memory.
    """

    program: Program
    closed_over: tuple[Value, ...]
    kinds: tuple[Kind, ...]
    written: tuple[int, ...]
    uses_layout: bool
    guarded: bool
    arrays: frozenset[int]  # The inputs that are arrays.
    overlaps: dict[tuple[int, int], Shared]
    outer_reads: set[ArrayBuffer]
    counters: tuple[ArrayBuffer, ...]

    def commit(self, leaves: Sequence[Any], final_values: Sequence[Any]) -> None:
        """Write to the arguments. That must show in no array that the trace took to be separate."""
        used = {value.atom for value in self.closed_over}
        values = ((x, x.buffer.contents.value) for x in argument_arrays(current_scope().outermost))
        arrays = [x for x, value in values if value is not None and value.atom in used]
        count, current_scope().session.has_lost_writes = len(self.written), False
        for counter, final in zip(self.counters, final_values[count:], strict=True):
            write(counter, (), to_value(final))
        for position, final in zip(self.written, final_values[:count], strict=True):
            others = arrays + [
                leaf
                for index, leaf in enumerate(leaves)
                if not (index in self.arrays and is_followed(leaves[position], leaf))
            ]
            before = {x.buffer: x.buffer.contents for x in others if isinstance(x, ArrayTracer)}
            before |= {buffer: buffer.contents for buffer in self.outer_reads}
            target = writeable(leaves[position])
            store(target, respell(to_value(final), target.traced_type.shape))
            if any(buffer.contents is not contents for buffer, contents in before.items()):
                raise refusal(
                    "under a derivative or a vmap, the function writes to an argument that shares "
                    "memory with another of its arrays",
                    "Pass a copy",
                )


def trace(
    function: Callable[..., Sequence[Any]],
    inputs: Sequence[Input],
    *,
    eager: bool | None = None,
    guards: bool | None = None,
    carries_counters: bool = False,
    marks_effects: bool = False,
) -> Traced:
    """Capture a function from tracers to a flat sequence of arrays and numbers.

    An ``eager`` trace unrolls loops and shows values as text. Without ``guards``, branches become
    conditionals wherever they can. Both default to the enclosing trace's setting, or to true.
    An outermost trace that ``marks_effects`` puts markers on its writes to the inputs' memory.
    """
    scope = Scope(eager=eager, guards=guards)
    scope.carries_counters = carries_counters
    scope.session.marks_effects |= marks_effects
    try:
        tracers = [_add_input(scope, each) for each in inputs]
        scope.is_batched |= any(each.value is None for each in inputs)
        with scope, scope.session.evaluator.provisional_effects() if scope.outer else nullcontext():
            try:
                results = function(*tracers)
            except (Exception, SystemExit, EarlierFailure) as error:
                pass_on_interrupt(error)
                _end_writes(error.error if isinstance(error, Abort) else error, scope)
                if isinstance(error, Exception):
                    _explain(error, scope)
                raise
            return _finish(scope, results)
    except Abort as abort:
        if isinstance(abort, EarlierFailure) and scope.outer is not None:
            raise
        raise abort.error.with_traceback(abort.__traceback__) from None
    finally:
        scope.extension(Accesses).undo()


def add_input(input: Input) -> Tracer:
    """A further input of the outermost trace."""
    return _add_input(current_scope().outermost, input)


def _add_input(scope: Scope, input: Input) -> Tracer:
    var, value = scope.add_input(input.type), input.value
    if isinstance(value, Tracer | Value):
        scope.session.evaluator.equate(var, to_value(value).atom)
    elif value is not None:
        scope.session.evaluator.give(var, value)
    tracer = from_value(Value(var), input.kind)
    if isinstance(tracer, ArrayTracer):
        tracer.buffer.owner, tracer.buffer.is_argument = scope, True
        if isinstance(value, ArrayTracer):
            tracer.layout, tracer.is_writeable = value.layout, value.is_writeable
        elif isinstance(value, np.ndarray):
            tracer.is_writeable = value.flags.writeable
            if not input.type.free_symbols:
                tracer.layout = layouts.of_array(value)
            elif not value.flags.c_contiguous:
                tracer.layout = None
            if scope.session.marks_effects and scope.outer is None:
                tracer.buffer.ref, tracer.buffer.layout = len(scope.inputs) - 1, tracer.layout
        tracer.buffer.passed, tracer.buffer.batch_axis = input.sliced or (value, None)
        watch_overlaps(tracer.buffer, scope)
    scope.arguments.append((tracer, value))
    return tracer


def _finish(scope: Scope, results: Sequence[Any]) -> Traced:
    scope.run_final_checks()
    results = list(map(as_element, results))
    buffers = {
        position: tracer.buffer
        for position, (tracer, _) in enumerate(scope.arguments)
        if isinstance(tracer, ArrayTracer)
    }
    written = {position: buffer.read() for position, buffer in buffers.items() if buffer.is_written}
    counters = tuple((accesses := scope.extension(Accesses)).undo_log)
    outputs = [*map(to_value, results), *written.values(), *(x.read() for x in counters)]
    program = after_pass(prune(scope.finish([value.atom for value in outputs])))
    closed_over, kinds = tuple(map(Value, scope.captured)), tuple(map(kind_of, results))
    flags = scope.session.uses_layout, scope.session.guarded
    overlaps = _overlaps(scope, buffers) if scope.outer and written else {}
    if scope.outer and any(map(_is_the_callers, [*(buffers[k] for k in written), *counters])):
        scope.session.has_unrecorded_writes = scope.session.has_lost_writes = True
    return Traced(
        program,
        closed_over,
        kinds,
        tuple(written),
        *flags,
        frozenset(buffers),
        overlaps,
        accesses.reads,
        counters,
    )


def _overlaps(scope: Scope, buffers: dict[int, ArrayBuffer]) -> dict[tuple[int, int], Shared]:
    written = [buffer for buffer in buffers.values() if buffer.is_written]
    changed = [
        position
        for position, buffer in buffers.items()
        if buffer.is_written or any(shared_by(scope, other, buffer) for other in written)
    ]
    return {
        (first, second): shared
        for first, second in itertools.combinations(changed, 2)
        if (shared := shared_by(scope, buffers[first], buffers[second]))
    }


def _is_the_callers(buffer: ArrayBuffer) -> bool:
    return buffer.outermost.passed is not None


def _end_writes(error: BaseException, scope: Scope) -> None:
    """An inner trace has raised. Give its writes to its arguments, as constants, if they are known.

    Those constants have no derivative and hold for this call only, so the code around the trace
    must not carry on.
    """
    written = [x.buffer for x in argument_arrays(scope) if x.buffer.is_written]
    is_real = scope.certain and not isinstance(error, NumliftError)
    if scope.outer is None or not is_real or not written:
        return
    session, evaluator = scope.session, scope.session.evaluator
    session.has_unrecorded_writes = True
    for buffer in written:
        atom = buffer.read().atom
        if session.is_replay and not scope.is_batched and evaluator.has(atom):
            final = literal(evaluator.evaluate(atom))
            with scope.outer.resumed():
                store(buffer.passed, final)
        else:
            session.has_lost_writes |= _is_the_callers(buffer)
    refused = refusal(
        f"a derivative or a vmap raised {type(error).__name__} after writing to an argument, "
        "and that write cannot be made",
        "Pass a copy, or catch the error inside the function",
    )

    def refuse() -> None:
        raise refused

    scope.outer.trace.final_checks.append(refuse)


def _explain(error: Exception, scope: Scope) -> None:
    """Make an error that the code raised the one that plain Python would have raised."""
    if scope.certain and not isinstance(error, NumliftError):
        scope.session.evaluator.run_effects()
        fill_in(error, scope.session)
