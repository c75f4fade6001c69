"""``is`` and ``id``, which must answer for the objects that tracers and copies stand for.

A differentiated argument is a new object, as it would be for a finite difference. So if the caller
gave that object twice, the value and the derivative would need different answers.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from numlift._records import NamedTuple
from numlift.capture import trees
from numlift.capture.signals import refusal
from numlift.capture.state.paths import Test
from numlift.capture.state.recording import CONTAINERS, Recording, active
from numlift.capture.tracer import ArrayTracer, NumberTracer


class ArgumentCopy(NamedTuple):
    """What a derivative or a ``vmap`` hands its function in place of ``source``."""

    copy: Any
    source: Any
    is_differentiated: bool


def note_copies(source: Any, copy: Any, leaves: Mapping[int, bool | None]) -> bool | None:
    """Pair a transform's arguments with their copies, at every level.

    ``leaves`` says by id whether each tracer is differentiated, or None if it is a batch element.
    The result says the same of ``copy``.
    """
    if (state := active.recording) is None or copy is source:
        return False
    kind = leaves.get(id(copy))
    if (old := trees.open_unlabelled(source)) and (new := trees.open_unlabelled(copy)):
        pairs = zip(old.children, new.children, strict=True)
        kinds = [note_copies(*pair, leaves) for pair in pairs]
        kind = None if None in kinds else any(kinds)
    if kind is not None:
        state.copies[id(copy)] = ArgumentCopy(copy, source, kind)
    return kind


def _source(state: Recording, value: Any) -> tuple[Any, bool]:
    """What the outermost transform was given for ``value``, and whether it is differentiated."""
    is_differentiated = False
    while (found := state.copies.get(id(value))) is not None:
        value, is_differentiated = found.source, is_differentiated or found.is_differentiated
    return value, is_differentiated


def _given_twice() -> BaseException:
    return refusal(
        "the code asks whether two arguments are one object, which they are, but one of them is "
        "differentiated",
        "Pass a copy, or pass the object once and use it twice inside the function",
    )


def are_identical(state: Recording, left: Any, right: Any) -> bool:
    """``left is right``, for two different tracers or objects."""
    are_arguments = id(left) in state.copies and id(right) in state.copies
    (left, left_varies), (right, right_varies) = _source(state, left), _source(state, right)
    if (left_varies or right_varies) and not are_arguments:
        return False
    same, first, second = left is right, state.path_of(left), state.path_of(right)
    if isinstance(left, NumberTracer):
        return False
    if first is not None and second is not None:
        same = state.real(left) is state.real(right)
        state.relate(first, Test.IS if same else Test.IS_NOT, second)
    if same and (left_varies or right_varies):
        raise _given_twice()
    return same


def id_of(state: Recording, value: Any) -> int:
    source, is_differentiated = _source(state, value)
    if not is_differentiated:
        state.pin(source)
        return id(state.real(source) if isinstance(source, (ArrayTracer, *CONTAINERS)) else source)
    is_array = isinstance(source, ArrayTracer)
    if is_array and state.seen_as.setdefault(state.identity_of(source), value) is not value:
        raise _given_twice()
    return id(value)


def id_in_memo(state: Recording, value: Any) -> int:
    """For ``copy.deepcopy``, whose ids are never seen outside it, and need only differ as now."""
    source, is_differentiated = _source(state, value)
    if isinstance(source, ArrayTracer) and not is_differentiated:
        return state.identity_of(source)
    state.pin(state.original(value))
    return id(value)
