"""What a call gives back: its result, and its writes to objects that outlive it."""

from __future__ import annotations

import dis
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from numlift.capture import pandas, trees
from numlift.capture.context.scope import current_scope
from numlift.capture.memory.buffers import Buffer
from numlift.capture.memory.views import Rearranged, Route, with_numbers
from numlift.capture.plain import is_known, leaves
from numlift.capture.python.texts import split_text
from numlift.capture.signals import needs_python, refusal
from numlift.capture.state.host import Call, Live, Reference
from numlift.capture.state.journal import Slot, Write, call_method, stored_attributes
from numlift.capture.state.recording import Recording
from numlift.capture.tracer import (
    ArrayTracer,
    Kind,
    Tracer,
    argument_arrays,
    as_kind,
    from_value,
    is_tracer,
    kind_of,
)
from numlift.capture.unions.joining import UnionTracer, is_huge, picked
from numlift.capture.unions.lists import as_element
from numlift.errors import EscapedTracerError
from numlift.ir import Dim, Var, current_builder
from numlift.ops import as_value
from numlift.ops.value import Value


class Output(NamedTuple):
    position: int
    kind: Kind


@dataclass(frozen=True, eq=False)
class View:
    """An array that shares memory with another that outlives the call.

    A position or an extent that is known only at run time is an ``Output`` in the ``route``.
    """

    base: Output | Reference
    route: Route
    is_static: bool = True

    def of(self, array: Any, outputs: Sequence[Any]) -> Any:
        for step in self.route if self.is_static else self._route_for(outputs):
            array = step.of_array(array)
        return array

    def _route_for(self, outputs: Sequence[Any]) -> Route:
        def number(x: Any) -> Any:
            return int(outputs[x.position]) if type(x) is Output else x

        return tuple(with_numbers(step, number) for step in self.route)


@dataclass(frozen=True, eq=False)
class Shared:
    """An object that the function made and that has several names, so each call makes it once."""

    structure: trees.Structure
    slots: tuple[Any, ...]


class Choice(NamedTuple):
    """A number whose class varies: the first option whose flag holds, or else the last."""

    flags: tuple[Output, ...]
    options: tuple[Output | int, ...]


AnySlot: TypeAlias = Output | Reference | Live | View | Shared | Choice | int


@dataclass(slots=True)
class _Delivery:
    """What one call has for the slots."""

    outputs: Sequence[Any]
    references: Any
    call: Call | None
    made: dict[Shared, Any]

    def find(self, slot: AnySlot) -> Any:
        if isinstance(slot, Output):
            return as_kind(self.outputs[slot.position], slot.kind)
        if isinstance(slot, Reference):
            return self.references[slot.position]
        if isinstance(slot, View):
            return slot.of(self.find(slot.base), self.outputs)
        if isinstance(slot, Shared):
            if slot not in self.made:
                self.made[slot] = slot.structure.unflatten(map(self.find, slot.slots))
            return self.made[slot]
        if isinstance(slot, Choice):
            return self.find(picked(list(map(self.find, slot.flags)), slot.options))
        if isinstance(slot, int):
            return slot
        assert self.call is not None
        return self.call.live[slot]


@dataclass(frozen=True)
class Outcome:
    """Each leaf of ``result``, and then of ``writes``, has a slot. An ``int`` stands for itself."""

    result: trees.Structure
    writes: trees.Structure
    slots: tuple[AnySlot, ...]

    def deliver(self, outputs: Sequence[Any], references: Any, call: Call | None = None) -> Any:
        """Make the writes that ``call`` has yet to make, and give the result."""
        find = _Delivery(outputs, references, call, {}).find

        leaves = list(map(find, self.slots))
        count = self.result.leaf_count
        done = call.changes_made if call else 0
        for function, arguments in self.writes.unflatten(leaves[count:])[done:]:
            if call and function is call_method:
                call.changes_made += 1
            function(*arguments)
        return self.result.unflatten(leaves[:count])


def plan(state: Recording, result: Any) -> tuple[Outcome, list[Any]]:
    """The outcome, and the leaves that the program must output for it."""
    is_lasting = functools.partial(_is_lasting, state)
    open_all = functools.partial(_open_result, state)
    journal = state.journal.writes(state.has_read)
    repeated = _repeated([result, *(write.arguments for write in journal)], open_all)
    shared: dict[int, Shared] = {}

    def open_container(value: Any) -> trees.Opened | None:
        return None if id(value) in repeated else open_all(value)

    def is_whole(value: Any) -> bool:
        return is_lasting(value) or id(value) in repeated

    def is_written(value: Any) -> bool:
        return is_whole(value) or (trees.is_leaf(value) and type(value) not in trees.NUMBERS)

    returned, result_structure = trees.flatten(
        result, lambda value: is_whole(value) or trees.is_leaf(value), open_container
    )
    for write in journal:
        for leaf in trees.flatten(write.arguments, is_tracer, open_all)[0]:
            if not is_lasting(leaf) and id(leaf) not in state.exported:
                check_reachable(leaf, write)
    stored, writes = trees.flatten([write[:2] for write in journal], is_written, open_container)
    outputs: list[Any] = []
    positions: dict[int, int] = {}
    bases = _bases(state, [*returned, *stored])

    def as_output(number: Any) -> Any:
        if not isinstance(number, Dim | Value):
            return number
        outputs.append(from_value(as_value(number), Kind.SCALAR))
        return Output(len(outputs) - 1, Kind.SCALAR)

    def slot(leaf: Any, is_returned: bool) -> Any:
        if is_lasting(leaf):
            return Reference(state.refer(leaf))
        if id(leaf) in repeated:
            if id(leaf) not in shared:
                inner, structure = trees.flatten(
                    leaf,
                    is_written,
                    lambda value: open_all(value) if value is leaf else open_container(value),
                )
                shared[id(leaf)] = Shared(structure, tuple(slot(x, False) for x in inner))
            return shared[id(leaf)]
        if not is_returned and id(leaf) in state.exported:
            return state.exported[id(leaf)][0]
        if is_huge(leaf) and state.scope.session.marks_effects:
            return leaf
        if type(leaf) is UnionTracer:
            leaf.check_assigned()
            is_one_type = is_returned and leaf.has_one_dtype and not leaf.has_array
            if is_one_type or not state.scope.session.marks_effects:
                return slot(as_element(leaf), is_returned)
            flags, options = ((slot(x, is_returned) for x in y) for y in (leaf.flags, leaf.members))
            return Choice(tuple(flags), tuple(options))
        buffer, route = _way_to(leaf, bases)
        if route and buffer in bases:
            if all(step.is_static for step in route):
                return View(slot(bases[buffer], is_returned), route)
            is_plain = all(step.is_static or type(step) is not Rearranged for step in route)
            if is_plain and current_scope().session.marks_effects:
                route = tuple(with_numbers(step, as_output) for step in route)
                return View(slot(bases[buffer], is_returned), route, is_static=False)
            for value in (leaf.buffer.read(), leaf.read()):  # With fixed extents it stays a view.
                current_scope().session.examples.fix_extents(value.atom)
        if positions.setdefault(id(leaf), len(outputs)) == len(outputs):
            outputs.append(trees.as_array(leaf))
        kind = kind_of(leaf)
        is_result_number = is_returned and kind is Kind.PYTHON
        return Output(positions[id(leaf)], Kind.SCALAR if is_result_number else kind)

    slots = [slot(leaf, True) for leaf in returned] + [slot(leaf, False) for leaf in stored]
    return Outcome(result_structure, writes, tuple(slots)), outputs


def _repeated(roots: list[Any], open_one: Callable[[Any], trees.Opened | None]) -> set[int]:
    """The ids of the mutable objects that can be reached in more than one way."""
    seen: dict[int, Any] = {}
    repeated: set[int] = set()
    pending = list(roots)
    while pending:
        value = pending.pop()
        if id(value) in seen and not isinstance(value, tuple):
            repeated.add(id(value))
        elif (opened := open_one(value)) is not None:
            seen[id(value)] = value
            pending += opened.children
    return repeated


def share_objects(state: Recording, first: Any, second: Any) -> bool:
    """Whether both lead to one array or mutable object that the function has made."""

    def made(value: Any, found: dict[int, Any]) -> dict[int, Any]:
        if id(value) not in found and not _is_lasting(state, value):
            opened = _open_result(state, value)
            if isinstance(value, ArrayTracer) or (opened and not isinstance(value, tuple)):
                found[id(value)] = value
            for child in opened.children if opened else ():
                made(child, found)
        return found

    return not made(first, {}).keys().isdisjoint(made(second, {}))


def _is_lasting(state: Recording, value: Any) -> bool:
    is_number = isinstance(value, Tracer) and not isinstance(value, ArrayTracer)
    return state.path_of(value) is not None and not is_number


def _open_result(state: Recording, value: Any) -> trees.Opened | None:
    """One level of an object that each call must make anew, or None for a leaf or a constant."""
    if _is_lasting(state, value):
        return None
    if pandas.is_stand_in(pandas.seen(value)):
        return pandas.open_result(value)
    _check_can_outlive(state, value)
    if type(value) is set:
        return trees.Opened(list(value), range(len(value)))
    opened = trees.open_container(value)
    if opened is not None or trees.is_leaf(value) or isinstance(value, BaseException):
        return opened
    is_made = id(value) in state.made
    if type(value) is SimpleNamespace or state.is_plain_instance(value):
        attributes = stored_attributes(value)
        return trees.Opened(list(attributes.values()), tuple(attributes), ())
    if is_made or (type(value).__hash__ is None and type(value) not in (slice, np.ndarray)):
        raise refusal(
            f"numlift cannot make this {type(value).__name__} anew at each call",
            "Use a built-in container or a dataclass, or call nl.register_container",
        )
    return None


def _check_can_outlive(state: Recording, value: Any) -> None:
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
    if type(value) is FunctionType and _has_state(state, value):
        needs_python("a function that it makes, with variables of its own, outlives the call")
    if not is_known(held := _held_by(value)) or any(map(pandas.is_stand_in, leaves(held))):
        raise refusal(
            f"a {type(value).__name__} that holds traced values outlives the call",
            "Return or store the values, and make it from them afterwards",
        )


def _has_state(state: Recording, function: FunctionType) -> bool:
    """Whether calls of a closure may leave anything changed in the variables that it holds."""
    parts = [*_held_by(function)[:-1], *(function.__defaults__ or ())]
    is_mutable = any(type(x).__hash__ is None and state.path_of(x) is None for x in parts)
    stores = (x.argval for x in dis.get_instructions(function) if x.opname == "STORE_DEREF")
    return is_mutable or not set(stores).isdisjoint(function.__code__.co_freevars)


def _held_by(value: Any) -> Any:
    """What is inside the objects that no call makes anew."""
    if type(value) is FunctionType:
        cells = (Slot(cell, "cell_contents").get() for cell in value.__closure__ or ())
        return *cells, value.__defaults__
    if type(value) is functools.partial:
        return value.args, value.keywords
    return value if type(value) is slice else None


def _bases(state: Recording, leaves: list[Any]) -> dict[Buffer, ArrayTracer]:
    """The whole arrays that the caller will hold, by their memory."""
    whole = [x for x in leaves if id(x) not in state.exported]
    whole += [*argument_arrays(state.scope), *(constant.tracer for constant in state.constants)]
    return {x.buffer: x for x in whole if isinstance(x, ArrayTracer) and not x.route}


def _way_to(leaf: Any, bases: dict[Buffer, ArrayTracer]) -> tuple[Any, Route]:
    """The buffer that an array is a view of in NumPy, and the route from there."""
    if not isinstance(leaf, ArrayTracer):
        return None, ()
    if leaf.buffer.part_of and not leaf.buffer.is_written:
        whole, part = leaf.buffer.part_of
        if whole.buffer in bases:
            leaf.read()  # It is refused if the whole has been written since.
            return whole.buffer, (*whole.route, Rearranged(part, ()), *leaf.route)
    return leaf.buffer, leaf.route


def check_reachable(tracer: Tracer, write: Write) -> None:
    tracer = tracer.flags[0] if type(tracer) is UnionTracer else tracer
    if not isinstance(atom := tracer.read().atom, Var):
        return
    try:
        current_builder().local(atom)
    except EscapedTracerError:
        why = "a value from inside a transform is stored in an object that outlives the call"
        remedy = "Return it instead, with has_aux=True under a derivative"
        places = f"{atom.type} made at {atom.source}\n  stored at {write.line}"
        raise EscapedTracerError(f"{why}.\n  {places}\n  {remedy}.") from None
