"""Running a function on tracers to get its program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from numlift.capture import layouts
from numlift.capture.arguments import watch_overlaps
from numlift.capture.plain import check_class, to_value
from numlift.capture.scope import Scope, current_scope
from numlift.capture.signals import Abort, EarlierFailure, refusal
from numlift.capture.texts import fill_in
from numlift.capture.tracer import ArrayTracer, Kind, Tracer, from_value, kind_of
from numlift.errors import NumliftError
from numlift.ir import ArrayType, Program, Shape, prune
from numlift.ir.checker import after_pass
from numlift.ops.refusals import supported_dtype
from numlift.ops.value import Value


@dataclass(frozen=True, eq=False)
class Input:
    """What a traced function takes. Without an ``example``, no guard can depend on it."""

    type: ArrayType
    kind: Kind = Kind.ARRAY
    example: Any = None

    @staticmethod
    def of(leaf: Any) -> Input:
        if isinstance(leaf, Tracer | Value):
            return Input(
                leaf.type if type(leaf) is Value else leaf.traced_type, kind_of(leaf), leaf
            )
        check_class(leaf)
        if type(leaf) is int and not -(2**63) <= leaf < 2**63:
            raise refusal(f"the Python integer {leaf} does not fit 64 bits", "Make it static")
        array = np.asarray(leaf)
        dtype = supported_dtype(array.dtype.newbyteorder("="))
        return Input(ArrayType(array.shape, dtype), kind_of(leaf), leaf)

    def with_shape(self, shape: Shape | None) -> Input:
        return replace(self, type=ArrayType(shape, self.type.dtype)) if shape else self


@dataclass(frozen=True, eq=False)
class Traced:
    """The program takes the inputs, then ``closed_over``.

    It returns the results, one for each of ``kinds``, then the final value of each input whose
    position is in ``written``. If it ``uses_layout``, it holds only for arguments with the
    examples' strides, flags and overlap.
    """

    program: Program
    closed_over: tuple[Value, ...]
    kinds: tuple[Kind, ...]
    written: tuple[int, ...]
    uses_layout: bool
    guarded: bool

    def commit(self, leaves: Sequence[Any], final_values: Sequence[Any]) -> None:
        """The program took its arrays to be separate, so a write must show in no other."""
        *_, outermost = current_scope().chain()
        used = {value.atom for value in self.closed_over}
        arrays = [x for x, _ in outermost.arguments if isinstance(x, ArrayTracer)]
        arrays = [x for x in arrays if not x.buffer.contents.lost and x.read().atom in used]
        for position, final in zip(self.written, final_values, strict=True):
            others = [*leaves[:position], *leaves[position + 1 :], *arrays]
            before = {x.buffer: x.buffer.contents for x in others if isinstance(x, ArrayTracer)}
            leaves[position][...] = final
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
) -> Traced:
    """Capture a function from tracers to a flat sequence of arrays and numbers.

    An ``eager`` trace unrolls loops and shows values as text. Without ``guards``, branches become
    conditionals wherever they can. Both default to the enclosing trace's setting, or to true.
    """
    scope = Scope(eager=eager, guards=guards)
    try:
        tracers = [_add_input(scope, each) for each in inputs]
        scope.has_lanes |= any(each.example is None for each in inputs)
        with scope, scope.session.examples.rehearsal() if scope.outer else nullcontext():
            try:
                results = function(*tracers)
            except Exception as error:
                _explain(error, scope)
                raise
            return _finish(scope, results)
    except Abort as abort:
        if isinstance(abort, EarlierFailure) and scope.outer is not None:
            raise
        raise abort.error.with_traceback(abort.__traceback__) from None


def add_input(input: Input) -> Tracer:
    """A further input of the outermost trace."""
    *_, outermost = current_scope().chain()
    return _add_input(outermost, input)


def _add_input(scope: Scope, input: Input) -> Tracer:
    var, example = scope.add_input(input.type), input.example
    if isinstance(example, Tracer | Value):
        scope.session.examples.equate(var, to_value(example).atom)
    elif example is not None:
        scope.session.examples.give(var, example)
    tracer = from_value(Value(var), input.kind)
    if isinstance(tracer, ArrayTracer):
        tracer.buffer.owner, tracer.buffer.is_argument = scope, True
        if isinstance(example, ArrayTracer):
            tracer.layout, tracer.is_writeable = example.layout, example.is_writeable
        elif isinstance(example, np.ndarray):
            tracer.is_writeable = example.flags.writeable
            if not input.type.free_symbols:
                tracer.layout = layouts.of_array(example)
            elif not example.flags.c_contiguous:
                tracer.layout = None
        watch_overlaps(tracer, example, scope)
    scope.arguments.append((tracer, example))
    return tracer


def _finish(scope: Scope, results: Sequence[Any]) -> Traced:
    scope.run_final_checks()
    written = {
        position: tracer.buffer.read()
        for position, (tracer, _) in enumerate(scope.arguments)
        if isinstance(tracer, ArrayTracer) and tracer.buffer.is_written
    }
    outputs = [*map(to_value, results), *written.values()]
    program = after_pass(prune(scope.finish([value.atom for value in outputs])))
    closed_over, kinds = tuple(map(Value, scope.captured)), tuple(map(kind_of, results))
    session = scope.session
    return Traced(program, closed_over, kinds, tuple(written), session.uses_layout, session.guarded)


def _explain(error: Exception, scope: Scope) -> None:
    """Make an error that the code raised the one that plain Python would have raised."""
    if scope.certain and not isinstance(error, NumliftError):
        scope.session.examples.run_effects()
        fill_in(error, scope.session)
