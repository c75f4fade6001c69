"""Calls that capture knows nothing about, which a program repeats at each of its own calls.

Capture makes such a call for real, once, and logs the result for the program's first run. Numbers
and arrays in the result become constants or, once they have been seen to change, traced values.
All else in it is guarded. A result that no program can hold leaves the function to plain Python.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from numlift._records import NamedTuple, dataclass
from numlift.capture import trees
from numlift.capture.context.scope import current_scope
from numlift.capture.fallback import report
from numlift.capture.plain import adopt, is_known, leaves, mapped, to_value
from numlift.capture.signals import (
    EarlierFailure,
    EffectsConflict,
    GuardFailed,
    is_interrupt,
    needs_python,
    pass_on_interrupt,
    refusal,
)
from numlift.capture.state import logged_calls, purity
from numlift.capture.state.paths import held
from numlift.capture.state.python_calls import Outputs, PreparedCall
from numlift.capture.state.recording import LARGEST_CONSTANT, Recording
from numlift.capture.tracer import ArrayTracer, from_value, kind_of
from numlift.capture.writes.writing import store, writeable
from numlift.errors import NumliftError
from numlift.ir import ArrayType, SourceLine, user_line
from numlift.ops.refusals import is_supported

_TRACE_ALL, _TRACE_NONE = -1, math.inf  # As the size of the largest result that stays constant.
_MOST_CHANGES = 8  # Of the guarded part of a result, each of which compiles anew.
_NOT_ITS_OWN = "an array is written whose memory belongs to code that numlift cannot see into"
_KEPT = "an array is written that code which numlift cannot see into has kept, or has returned"


class _ResultSignature(NamedTuple):
    """All that a program fixes about what a call gives. What is not traced is in ``structure``."""

    structure: trees.Structure
    types: tuple[ArrayType, ...]
    kinds: tuple[Any, ...]
    written: tuple[int, ...]  # The operands that the call changes.
    kept: tuple[int, ...]  # Those that it, or its result, holds on to.


def _is_traceable(value: Any) -> bool:
    if type(value) is np.ndarray or isinstance(value, np.generic):
        return is_supported(value.dtype)
    return type(value) in trees.NUMBERS and (type(value) is not int or abs(value) < 2**63)


def _split(outputs: Outputs, largest: float) -> tuple[list[Any], _ResultSignature]:
    found, structure = trees.flatten(
        outputs.result, lambda x: _is_traceable(x) and np.size(x) > largest
    )
    found += outputs.written.values()
    types = tuple(ArrayType(np.shape(x), np.asarray(x).dtype) for x in found)
    kinds = tuple(map(kind_of, found))
    return found, _ResultSignature(structure, types, kinds, tuple(outputs.written), outputs.kept)


@dataclass(frozen=True, eq=False)
class _Checked:
    """Repeats a call, and fails a guard unless the result fits ``signature``, if there is one."""

    function: logged_calls.LoggedFunction
    largest: float
    signature: _ResultSignature | None
    source: SourceLine | None
    is_guard = True

    @property
    def __name__(self) -> str:
        return self.function.__name__

    def __call__(self, *arrays: Any) -> Sequence[Any]:
        try:
            outputs = self.function.result(arrays)
        except Exception as error:
            if self.signature is not None or is_interrupt(error):
                raise
        if self.signature is None:
            return []
        found, signature = _split(outputs, self.largest)
        if signature != self.signature:
            raise GuardFailed(self.source)
        return found


def repeat(state: Recording, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Make the call here, now and at each later call, and give what captured code is to see."""
    scope, source, name = current_scope(), user_line(), purity.name_of(function)
    name = name.removesuffix(".__new__").removesuffix(".__call__").removeprefix("builtins.")
    if scope.is_batched or not scope.session.marks_effects:
        raise refusal(
            f"`{name}` may have an effect, or answer differently each time, and cannot be tried "
            "out in a vmap or a program that is made for use elsewhere",
            "Call it beforehand, through functools.cache, or through nl.callback",
        )
    call = PreparedCall(state, name, (function, args, kwargs), runs=(function, args, kwargs))
    if call.local_object is not None:
        needs_python(f"`{name}` is given a {type(call.local_object).__name__} that no program has")
    site = name, source, tuple(x.traced_type for x in call.tracers)
    if not scope.certain:
        if site not in state.signatures:
            why = f"what `{name}` returns is not known in a loop or a branch that may not reach it"
            raise refusal(why, "Call it through nl.callback, with a result_type")
        return _emit(
            call, _Checked(call.logged_function(), _TRACE_ALL, state.signatures[site], source)
        )
    report(f"`{name}`", source)
    scope.session.guarded = state.has_repeated = True
    ignored = _Checked(call.logged_function(), _TRACE_NONE, None, source)
    try:
        outputs = call.run_now(ignored.function)
    except Exception as error:
        pass_on_interrupt(error)
        if isinstance(error, EffectsConflict):
            raise EarlierFailure(error) from None
        if scope.session.handlers and not isinstance(error, NumliftError):
            needs_python(f"`{name}` raised an error inside a `try`")
        _emit(call, ignored)
        raise
    is_constant = is_known(call.tracers)
    if scope.eager and is_constant:
        _emit(call, ignored)
        return _as_it_is(state, call, outputs)
    everything = _split(outputs, _TRACE_ALL)[1]
    _check_can_hold(state, name, site, everything)
    state.signatures[site] = everything
    _, untraced = _split(outputs, _TRACE_NONE)
    has_changed = state.assumptions.changes_of(held(None).item(site), untraced)
    largest = LARGEST_CONSTANT if state.assumptions.may_trace else _TRACE_NONE
    largest = largest if is_constant and not has_changed else _TRACE_ALL
    found, signature = _split(outputs, largest)
    state.traced_by_choice |= is_constant and bool(found)
    return _emit(call, _Checked(ignored.function, largest, signature, source), found)


def _check_can_hold(state: Recording, name: str, site: Any, signature: _ResultSignature) -> None:
    for value in _constants(signature.structure):
        if not (value is None or purity.is_immutable(value)) or callable(value):
            needs_python(f"`{name}` returns a {type(value).__name__}, which no program can hold")
            state.foreign_results[id(value)] = value
    if state.assumptions.changes_of(held(None).contains(site), signature) > _MOST_CHANGES:
        needs_python(f"what `{name}` returns keeps changing, and not only in its numbers")


def _constants(structure: trees.Structure) -> list[Any]:
    if structure.cls is None:
        return [] if structure.leaf_count else [structure.extra]
    return [value for part in structure.parts for value in _constants(part)]


def _emit(call: PreparedCall, checked: _Checked, samples: Sequence[Any] = ()) -> Any:
    signature = checked.signature
    types = signature.types if signature else ()
    values = call.emit(checked, types)
    if current_scope().certain:  # From the log, to stay in step with it.
        current_scope().session.evaluator.run_effects()
    if signature is None:
        return None
    count = signature.structure.leaf_count
    tracers = list(map(from_value, values[:count], signature.kinds[:count]))
    for position, final in zip(signature.written, values[count:], strict=True):
        store(writeable(call.tracers[position]), final)
    for tracer, sample in zip(tracers, samples, strict=False):
        _protect(tracer, sample)
    result = _with_arrays_adopted(signature.structure.unflatten(tracers))
    return _unless_kept(call, signature.kept, result)


def _unless_kept(call: PreparedCall, kept: Sequence[int], result: Any) -> Any:
    """The callee was given copies, so no later write would show in what it has kept of them."""
    for array in (*(call.tracers[k] for k in kept), *leaves(result)) if kept else ():
        if isinstance(array, ArrayTracer):
            array.buffer.refusal = _KEPT
    return result


def _with_arrays_adopted(result: Any) -> Any:
    def adopted(array: Any) -> Any:
        if type(array) is not np.ndarray:
            return array
        return _protect(adopt(array.copy()), array)

    return mapped(adopted, result)


def _protect(tracer: Any, sample: Any) -> Any:
    """A write to an array that is a view of something else would not reach that."""
    base = sample
    while isinstance(base, np.ndarray) and base.base is not None:
        base = base.base
    if isinstance(tracer, ArrayTracer) and not isinstance(base, np.ndarray):
        tracer.buffer.refusal = _NOT_ITS_OWN
    return tracer


def _as_it_is(state: Recording, call: PreparedCall, outputs: Outputs) -> Any:
    """The result itself, for a program that runs once. Calls on its objects are repeated too."""
    for position, final in outputs.written.items():
        store(writeable(call.tracers[position]), to_value(final))
    for value in leaves(outputs.result):
        if not (value is None or trees.is_leaf(value) or purity.is_immutable(value)):
            state.foreign_results[id(value)] = value
    return _unless_kept(call, outputs.kept, _with_arrays_adopted(outputs.result))
