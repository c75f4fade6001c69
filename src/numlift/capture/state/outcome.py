"""How a program's outputs become the function's result and its writes to external state."""

from __future__ import annotations

import dis
import functools
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any, TypeAlias

import numpy as np

from numlift._records import NamedTuple, dataclass
from numlift.capture import pandas, trees
from numlift.capture.context.scope import current_scope
from numlift.capture.memory.buffers import ArrayBuffer
from numlift.capture.memory.views import Rearranged, ViewChain, with_numbers
from numlift.capture.plain import is_known, leaves, mapped
from numlift.capture.signals import needs_python, refusal
from numlift.capture.state.journal import NamedSlot, Write, call_method, stored_attributes
from numlift.capture.state.logged_calls import Call, Live, Reference
from numlift.capture.state.recording import Recording
from numlift.capture.texts import shown_value, split_text
from numlift.capture.tracer import (
    ArrayTracer,
    Kind,
    PythonTracer,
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
from numlift.ir.value import Value
from numlift.ops import as_value


class ProgramOutput(NamedTuple):
    position: int
    kind: Kind


@dataclass(frozen=True, eq=False)
class ViewOutput:
    """An array that shares memory with another that outlives the call.

    A position or a size that is known only at run time is a ``ProgramOutput`` in the chain.
    """

    base: ProgramOutput | Reference
    view_chain: ViewChain
    is_static: bool = True

    def of(self, array: Any, outputs: Sequence[Any]) -> Any:
        for step in self.view_chain if self.is_static else self._chain_for(outputs):
            array = step.of_array(array)
        return array

    def _chain_for(self, outputs: Sequence[Any]) -> ViewChain:
        def number(x: Any) -> Any:
            return int(outputs[x.position]) if type(x) is ProgramOutput else x

        return tuple(with_numbers(step, number) for step in self.view_chain)


@dataclass(eq=False)
class SharedObject:
    """An object that the function made and that has several names, so each call makes it once."""

    structure: trees.Structure
    slots: tuple[Any, ...] = ()
    is_cyclic: bool = False


class UnionOutput(NamedTuple):
    """A number whose class varies: the first option whose flag holds, or else the last."""

    flags: tuple[ProgramOutput, ...]
    options: tuple[ProgramOutput | int, ...]


AnySlot: TypeAlias = (
    ProgramOutput | Reference | Live | ViewOutput | SharedObject | UnionOutput | int
)


@dataclass
class _Delivery:
    """What one call has for the slots."""

    outputs: Sequence[Any]
    references: Any
    call: Call | None
    made: dict[SharedObject, Any]

    def _shared(self, slot: SharedObject) -> Any:
        """An instance may hold itself, so it exists before its attributes do."""
        if slot not in self.made:
            if slot.is_cyclic:
                self.made[slot] = object.__new__(slot.structure.cls or object)
            whole = slot.structure.unflatten(map(self.find, slot.slots))
            for name, value in stored_attributes(whole).items() if slot.is_cyclic else ():
                object.__setattr__(self.made[slot], name, value)
            self.made.setdefault(slot, whole)
        return self.made[slot]

    def find(self, slot: AnySlot) -> Any:
        if isinstance(slot, ProgramOutput):
            return as_kind(self.outputs[slot.position], slot.kind)
        if isinstance(slot, Reference):
            return self.references[slot.position]
        if isinstance(slot, ViewOutput):
            return slot.of(self.find(slot.base), self.outputs)
        if isinstance(slot, SharedObject):
            return self._shared(slot)
        if isinstance(slot, UnionOutput):
            return self.find(picked(list(map(self.find, slot.flags)), slot.options))
        if isinstance(slot, int):
            return slot
        assert self.call is not None
        return self.call.live[slot]


@dataclass(frozen=True)
class CallOutcome:
    """The structures of the ``result`` and the ``writes``, and where each leaf comes from."""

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


def plan(state: Recording, result: Any) -> tuple[CallOutcome, list[Any]]:
    """The outcome of a call that returned ``result``, and the values that its program outputs."""
    is_external = functools.partial(_is_external, state)
    open_all = functools.partial(_open_result, state)
    journal = [
        write._replace(arguments=mapped(_recounted, write.arguments, is_external))
        for write in state.journal.writes(state.has_read)
    ]
    repeated = _repeated([result, *(write.arguments for write in journal)], open_all)
    shared: dict[int, SharedObject] = {}
    pending: dict[int, SharedObject] = {}

    def open_container(value: Any) -> trees.Opened | None:
        return None if id(value) in repeated else open_all(value)

    def is_whole(value: Any) -> bool:
        return is_external(value) or id(value) in repeated

    def is_written(value: Any) -> bool:
        return is_whole(value) or (trees.is_leaf(value) and type(value) not in trees.NUMBERS)

    returned, result_structure = trees.flatten(
        result, lambda value: is_whole(value) or trees.is_leaf(value), open_container
    )
    for write in journal:
        for leaf in filter(is_tracer, _reached(write.arguments, open_all)):
            if not is_external(leaf) and id(leaf) not in state.exported:
                check_reachable(leaf, write)
    stored, writes = trees.flatten([write[:2] for write in journal], is_written, open_container)
    outputs: list[Any] = []
    positions: dict[int, int] = {}
    bases = _bases(state, [*returned, *stored])

    def as_output(number: Any) -> Any:
        if not isinstance(number, Dim | Value):
            return number
        outputs.append(from_value(as_value(number), Kind.SCALAR))
        return ProgramOutput(len(outputs) - 1, Kind.SCALAR)

    def slot(leaf: Any, is_returned: bool) -> Any:
        if is_external(leaf):
            return Reference(state.refer(leaf))
        if id(leaf) in repeated:
            if id(leaf) not in shared:
                first = [open_all]  # Where it is met again within itself, it stays whole.
                inner, structure = trees.flatten(
                    leaf,
                    is_written,
                    lambda value: (first.pop() if first else open_container)(value),
                )
                shared[id(leaf)] = pending[id(leaf)] = SharedObject(structure)
                shared[id(leaf)].slots = tuple(slot(x, False) for x in inner)
                del pending[id(leaf)]
            elif id(leaf) in pending:
                if state.open_instance(leaf) is None:
                    raise RecursionError
                shared[id(leaf)].is_cyclic = True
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
            return UnionOutput(tuple(flags), tuple(options))
        buffer, chain = _way_to(leaf, bases)
        if chain and buffer in bases:
            if all(step.is_static for step in chain):
                return ViewOutput(slot(bases[buffer], is_returned), chain)
            is_plain = all(step.is_static or type(step) is not Rearranged for step in chain)
            if is_plain and current_scope().session.marks_effects:
                chain = tuple(with_numbers(step, as_output) for step in chain)
                return ViewOutput(slot(bases[buffer], is_returned), chain, is_static=False)
            for value in (leaf.buffer.read(), leaf.read()):  # With static sizes it stays a view.
                current_scope().session.evaluator.make_static(value.atom)
        if positions.setdefault(id(leaf), len(outputs)) == len(outputs):
            outputs.append(trees.as_array(leaf))
        kind = kind_of(leaf)
        is_result_number = is_returned and kind is Kind.PYTHON
        return ProgramOutput(positions[id(leaf)], Kind.SCALAR if is_result_number else kind)

    slots = [slot(leaf, True) for leaf in returned] + [slot(leaf, False) for leaf in stored]
    return CallOutcome(result_structure, writes, tuple(slots)), outputs


def _recounted(value: Any) -> Any:
    """For a counter that a transform has advanced by a constant, that sum made outside it."""
    if type(value) is not PythonTracer or value.offset is None or value.assigned is not None:
        return value
    base, step = value.offset
    is_inner = _is_reachable(base) and not _is_reachable(value.read())
    outer: Any = from_value(base, Kind.PYTHON)
    return outer + step if is_inner else value


def _is_reachable(value: Value) -> bool:
    try:
        current_builder().local(value.atom)
    except EscapedTracerError:
        return False
    return True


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


def _reached(root: Any, open_one: Callable[[Any], trees.Opened | None]) -> list[Any]:
    """Each object that ``root`` leads to, once."""
    found, pending = {}, [root]
    while pending:
        if id(value := pending.pop()) not in found:
            found[id(value)] = value
            pending += opened.children if (opened := open_one(value)) else ()
    return list(found.values())


def share_objects(state: Recording, first: Any, second: Any) -> bool:
    """Whether both lead to one array or mutable object that the function has made."""

    def made(value: Any, found: dict[int, Any]) -> dict[int, Any]:
        if id(value) not in found and not _is_external(state, value):
            opened = _open_result(state, value)
            if isinstance(value, ArrayTracer) or (opened and not isinstance(value, tuple)):
                found[id(value)] = value
            for child in opened.children if opened else ():
                made(child, found)
        return found

    return not made(first, {}).keys().isdisjoint(made(second, {}))


def _is_external(state: Recording, value: Any) -> bool:
    is_number = isinstance(value, Tracer) and not isinstance(value, ArrayTracer)
    return state.path_of(value) is not None and not is_number


def _open_result(state: Recording, value: Any) -> trees.Opened | None:
    """One level of an object that each call must make anew, or None for a leaf or a constant."""
    if _is_external(state, value):
        return None
    if pandas.is_proxy(pandas.seen(value)):
        return pandas.open_result(value)
    if shown := shown_value(value):
        return trees.Opened(shown[:1], range(1), shown[1])
    _check_can_outlive(state, value)
    if type(value) is set:
        return trees.Opened(list(value), range(len(value)))
    if isinstance(value, dict) and id(value) in state.made and _is_only_a_dict(value):
        return trees.Opened(list(dict.values(value)), tuple(dict.keys(value)))
    opened = trees.open_container(value)
    if opened is not None or trees.is_leaf(value) or isinstance(value, BaseException):
        return opened
    if (opened := state.open_instance(value)) is not None:
        return opened
    if id(value) in state.made or (
        type(value).__hash__ is None and type(value) not in (slice, np.ndarray)
    ):
        raise refusal(
            f"numlift cannot make this {type(value).__name__} anew at each call",
            "Use a built-in container or a dataclass, or call nl.register_container",
        )
    return None


def _is_only_a_dict(value: Any) -> bool:
    """Whether a subclass of ``dict`` is made as a dict is, and holds nothing but its items."""
    cls = type(value)
    is_usual = cls.__new__ is dict.__new__ and cls.__init__ is dict.__init__
    return is_usual and not stored_attributes(value)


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
    if not is_known(held := _held_by(value)) or any(map(pandas.is_proxy, leaves(held))):
        raise refusal(
            f"a {type(value).__name__} that holds traced values outlives the call",
            "Return or store the values, and make it from them afterwards",
        )
    # No call fetches these anew, so one that is new at each call counts as read.
    fixed = leaves((held, list(value) if isinstance(value, dict) else ()))
    state.reads += filter(None, map(state.path_of, fixed))


def _has_state(state: Recording, function: FunctionType) -> bool:
    """Whether calls of a closure may leave anything changed in the variables that it holds."""
    parts = [*_held_by(function)[:-1], *(function.__defaults__ or ())]
    is_mutable = any(type(x).__hash__ is None and state.path_of(x) is None for x in parts)
    stores = (x.argval for x in dis.get_instructions(function) if x.opname == "STORE_DEREF")
    return is_mutable or not set(stores).isdisjoint(function.__code__.co_freevars)


def _held_by(value: Any) -> Any:
    """What is inside the objects that no call makes anew."""
    if type(value) is FunctionType:
        cells = (NamedSlot(cell, "cell_contents").get() for cell in value.__closure__ or ())
        return *cells, value.__defaults__
    if type(value) is functools.partial:
        return value.args, value.keywords
    return value if type(value) is slice else None


def _bases(state: Recording, leaves: list[Any]) -> dict[ArrayBuffer, ArrayTracer]:
    """The whole arrays that the caller will hold, by their memory."""
    whole = [x for x in leaves if id(x) not in state.exported]
    whole += [*argument_arrays(state.scope), *(constant.tracer for constant in state.constants)]
    return {x.buffer: x for x in whole if isinstance(x, ArrayTracer) and not x.view_chain}


def _way_to(leaf: Any, bases: dict[ArrayBuffer, ArrayTracer]) -> tuple[Any, ViewChain]:
    """The buffer that an array is a view of in NumPy, and the view chain from there."""
    if not isinstance(leaf, ArrayTracer):
        return None, ()
    if leaf.buffer.part_of and not leaf.buffer.is_written:
        whole, part = leaf.buffer.part_of
        if whole.buffer in bases:
            leaf.read()  # It is refused if the whole has been written since.
            return whole.buffer, (*whole.view_chain, Rearranged(part, ()), *leaf.view_chain)
    return leaf.buffer, leaf.view_chain


def check_reachable(tracer: Tracer, write: Write) -> None:
    tracer = tracer.flags[0] if type(tracer) is UnionTracer else tracer
    if isinstance(atom := tracer.read().atom, Var) and not _is_reachable(Value(atom)):
        why = "a value from inside a transform is stored in an object that outlives the call"
        remedy = "Return it instead, with has_aux=True under a derivative"
        places = f"{atom.type} made at {atom.source}\n  stored at {write.line}"
        raise EscapedTracerError(f"{why}.\n  {places}\n  {remedy}.")
