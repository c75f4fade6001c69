"""What a call gives back: its result, and its writes to objects that outlive it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from numlift.capture import trees
from numlift.capture.scope import current_scope
from numlift.capture.signals import explain, refusal
from numlift.capture.state.host import Live, Reference, as_kind
from numlift.capture.state.journal import Write, plain_base, stored_attributes
from numlift.capture.state.recording import Recording
from numlift.capture.texts import split_text
from numlift.capture.tracer import ArrayTracer, Kind, Tracer, is_tracer, kind_of
from numlift.errors import EscapedTracerError, UnsupportedError
from numlift.ir import current_builder


class Output(NamedTuple):
    position: int
    kind: Kind


@dataclass(frozen=True)
class Outcome:
    """Each leaf of ``result``, and then of ``writes``, has a slot."""

    result: trees.Structure
    writes: trees.Structure
    slots: tuple[Output | Reference | Live, ...]

    def deliver(self, outputs: Sequence[Any], references: Sequence[Any], live: Any) -> Any:
        values = live | {
            slot: as_kind(outputs[slot.position], slot.kind)
            for slot in self.slots
            if isinstance(slot, Output)
        }
        leaves = [
            references[slot.position] if isinstance(slot, Reference) else values[slot]
            for slot in self.slots
        ]
        count = self.result.leaf_count
        for function, arguments in self.writes.unflatten(leaves[count:]):
            function(*arguments)
        return self.result.unflatten(leaves[:count])


def plan(state: Recording, result: Any) -> tuple[Outcome, list[Any]]:
    """The outcome, and the leaves that the program must output for it."""

    def is_lasting(value: Any) -> bool:
        is_number = isinstance(value, Tracer) and not isinstance(value, ArrayTracer)
        return state.path_of(value) is not None and not is_number

    def open_container(value: Any) -> trees.Opened | None:
        if is_lasting(value):
            return None
        if isinstance(value, Iterator) or id(value) in state.live:
            raise refusal(
                f"a {type(value).__name__} that the function made outlives the call",
                "Return or store arrays and lists, and make random generators outside",
            )
        if type(value) is str and len(split_text(value, current_scope().session)) > 1:
            raise refusal(
                "text that shows a traced value outlives the call",
                "Return or store the value, and format it afterwards",
            )
        if type(value) is set:
            return trees.Opened(list(value), range(len(value)))
        opened = trees.open_container(value)
        if opened is not None or trees.is_leaf(value) or isinstance(value, BaseException):
            return opened
        is_made = id(value) in state.made
        if type(value) is SimpleNamespace or (is_made and plain_base(value) is object):
            attributes = stored_attributes(value)
            return trees.Opened(list(attributes.values()), tuple(attributes), ())
        if is_made or (type(value).__hash__ is None and type(value) not in (slice, np.ndarray)):
            raise refusal(
                f"numlift cannot make this {type(value).__name__} anew at each call",
                "Use a built-in container or a dataclass, or call nl.register_container",
            )
        return None

    def is_written(value: Any) -> bool:
        return is_lasting(value) or (trees.is_leaf(value) and type(value) not in trees.NUMBERS)

    returned, result_structure = trees.flatten(
        result, lambda value: is_lasting(value) or trees.is_leaf(value), open_container
    )
    journal = state.journal.writes(state.has_read)
    for write in journal:
        for leaf in trees.flatten(write.arguments, is_tracer, open_container)[0]:
            if not is_lasting(leaf) and id(leaf) not in state.exported:
                _check_reachable(leaf, write)
    stored, writes = trees.flatten([write[:2] for write in journal], is_written, open_container)
    outputs: list[Any] = []
    positions: dict[int, int] = {}
    slots: list[Output | Reference | Live] = []
    for index, leaf in enumerate([*returned, *stored]):
        if is_lasting(leaf):
            slots.append(Reference(state.refer(leaf)))
            continue
        if index >= len(returned) and id(leaf) in state.exported:
            slots.append(state.exported[id(leaf)][0])
            continue
        if positions.setdefault(id(leaf), len(outputs)) == len(outputs):
            outputs.append(trees.as_array(leaf))
        kind = kind_of(leaf)
        is_result_number = index < len(returned) and kind is Kind.PYTHON
        slots.append(Output(positions[id(leaf)], Kind.SCALAR if is_result_number else kind))
    return Outcome(result_structure, writes, tuple(slots)), outputs


def _check_reachable(tracer: Tracer, write: Write) -> None:
    try:
        current_builder().local(tracer.read().atom)
    except EscapedTracerError:
        why = "a value from inside a transform is stored in an object that outlives the call"
        remedy = "Return it instead, with has_aux=True under a derivative"
        raise UnsupportedError(explain(why, remedy, write.line)) from None
