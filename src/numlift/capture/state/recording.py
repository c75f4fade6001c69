"""The record of what one capture has read from external state, as guards and as hidden inputs.

An object is external if it was reached from a global, a closure or an argument. It is guarded by
what was read from it, not by its identity, so an equal object needs no new capture.
"""

from __future__ import annotations

import collections
import contextlib
import enum
import functools
import sys
import warnings
import weakref
from abc import ABC
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, Generic, Protocol

import numpy as np
from numpy.typing import NDArray

from numlift._records import NamedTuple
from numlift.capture import tensors, trees
from numlift.capture.assumptions import Assumptions
from numlift.capture.context.scope import Scope, current_scope
from numlift.capture.memory import aliases
from numlift.capture.memory.views import ViewChain
from numlift.capture.state.checks import CountOfObjects
from numlift.capture.state.journal import Journal, NamedSlot, plain_base, stored_attributes
from numlift.capture.state.libraries import is_ours, is_transparent, module_of
from numlift.capture.state.paths import ARGS, Guard, Path, Test, held
from numlift.capture.tracer import ArrayTracer, Tracer, argument_arrays, constant
from numlift.capture.tracing import Input, add_input
from numlift.capture.unions.joining import is_huge
from numlift.capture.wrapper import Wrapper
from numlift.ir import ArrayType, Equation, Primitive, Program, Shape, Symbol, user_line
from numlift.ir.context import trace_context

LARGEST_CONSTANT = 512  # Elements. Comparing more would cost more than the rest of a call.

CONTAINERS = (list, tuple, dict, set, frozenset, collections.deque)
_BY_VALUE = (str, bytes, range, slice, np.dtype, np.generic, ArrayType, *trees.NUMBERS)
_BY_IDENTITY = (type(None), type(...), bool, ModuleType, type, enum.Enum, np.ufunc, CodeType)
# Each lookup makes a new one, which is no more than its owner and its function.
BOUND_METHODS = (MethodType, BuiltinFunctionType, MethodWrapperType)
_PARTS_OF_PROGRAMS = (Equation, Primitive, Program)
# By package: what the code sees of an instance of its classes, or None to treat it as any other.
READERS: dict[str, Callable[[Recording, Path, Any], Any]] = {}

Cloner = Callable[[Any], Callable[..., Any]]


class Foreign(NamedTuple):
    """An array of another framework, of which a capture may know only the type.

    A size that the framework does not know is ``None``.
    """

    array: Any
    type: ArrayType

    @property
    def shape(self) -> Shape:
        return self.type.shape


class External(NamedTuple):
    path: Path
    value: Any


class ConstantArray(NamedTuple):
    """A small array, which the code sees as a tracer of a copy."""

    source: External
    tracer: Any
    data: bytes

    @property
    def is_intact(self) -> bool:
        return (known := self.tracer.known()) is not None and known.tobytes() == self.data


class Provisional:
    """An attribute of an object that the code made, whose value holds only if a check passes."""

    final: Any  # What the attribute is if the object outlives the call.

    def read(self) -> Any:
        """What captured code gets, after any check that this needs."""
        raise NotImplementedError


class Recording:
    """The guards, hidden inputs and journal of one capture, and the paths of the objects it met."""

    def __init__(
        self, assumptions: Assumptions, shapes: Mapping[Path, Shape], clone: Cloner
    ) -> None:
        self.clone = clone  # Gives what captured code calls in place of a callable.
        self.shapes = shapes  # For the inputs that may have dynamic dimensions.
        self.assumptions = assumptions
        self.journal = Journal()
        self.guards: dict[tuple[Any, ...], Guard] = {}
        self.inputs: list[External] = []
        self.constants: list[ConstantArray] = []
        self.snapshots: list[External] = []  # Other memory that is guarded by its contents.
        # Fetched at each call, for effects and results: their paths, and their values now.
        self.references: dict[Path, int] = {}
        self.referents: list[Any] = []
        self.reads: list[Path] = []  # Every use of external state, in order, repeats included.
        self.barriers: list[Any] = []
        self.traced_by_choice = False
        self.traced_numbers: set[Path] = set()
        self.printed: set[int] = set()  # The tracers behind placeholders that output fills in.
        self.made: dict[int, Any] = {}  # Instances that the code itself constructed.
        self.rebuilt: dict[int, Any] = {}  # The real container behind each one of tracers.
        self.copies: dict[int, Any] = {}  # The arguments that inner transforms have handed on.
        self.seen_as: dict[int, Any] = {}  # Each array given to ``id``, as it is differentiated.
        self.static: set[Path] = set()  # Numbers here and below are never traced.
        self.contents: dict[int, Any] = {}  # The containers whose items are all guarded.
        self.exposed: dict[Any, Any] = {}  # The objects whose attributes are all guarded.
        self.live: dict[int, Any] = {}  # Proxies for random generators made at each call.
        self.exported: dict[int, Any] = {}  # Tracers whose values a Python call keeps.
        self.sourceless: str | None = None  # A function that could not be rewritten.
        self.sets_filters = False  # Whether it reads or changes how numerical errors are treated.
        self.locks: dict[Any, int] = {}  # The external ones that it takes, with a count of holds.
        self.sleeps: set[Any] = set()  # The lines that have called ``time.sleep``.
        self.has_subclasses = False  # Whether it has met an instance of an array subclass.
        self.has_repeated = False  # Whether it has made a call that may have changed anything.
        self.signatures: dict[Any, Any] = {}  # What such calls have returned, by call site.
        self.foreign_results: dict[int, Any] = {}  # The mutable objects among their results.
        self.on_array: Callable[[External], None] = lambda _: None  # Before each is first used.
        self.filters = warnings.filters
        self.warning_filters = list(warnings.filters)
        self._argument_count = 0
        self._alive: list[Any] = []  # So that no id is used twice.
        self._sources: dict[int, External] = {}
        self._proxies: dict[int, Any] = {}
        self._identified: dict[int, Path] = {}
        self._values: dict[Path, Any] = {}
        self._aliases: dict[Path, tuple[ArrayTracer, ViewChain]] = {}

    def path_of(self, value: Any) -> Path | None:
        """How to reach ``value`` at a later call, if it outlives this one."""
        source = self._sources.get(id(value))
        return None if source is None else source.path

    def original(self, value: Any) -> Any:
        source = self._sources.get(id(value))
        return value if source is None else source.value

    def real(self, value: Any) -> Any:
        """Like ``original``, but the caller's own container for one among the arguments."""
        original = self.original(value)
        return self.rebuilt.get(id(original), original)

    def proxy(self, value: Any) -> Any:
        return self._proxies.get(id(value), value)

    def replace_by(self, value: Any, proxy: Any) -> None:
        self._proxies[id(value)] = proxy
        self._alive.append(value)

    def locate(self, value: Any, path: Path, original: Any = None) -> None:
        """Note that ``value`` is, or stands for, the object at ``path``."""
        self._sources[id(value)] = External(path, value if original is None else original)
        self._alive.append(value)

    def refer(self, value: Any) -> int:
        """The position at which each call finds the object that ``value`` stands for."""
        position = self.references.setdefault(self._sources[id(value)].path, len(self.references))
        if position == len(self.referents):
            self.referents.append(self.real(value))
        return position

    @functools.cached_property
    def scope(self) -> Scope:
        """The outermost trace."""
        return current_scope().outermost

    @property
    def written_arrays(self) -> list[Any]:
        """The caller's arrays that the code has written to. They still hold their old elements."""
        inputs = [x.buffer.passed for x in argument_arrays(self.scope) if x.buffer.is_written]
        return inputs + [x.source.value for x in self.constants if not x.is_intact]

    def open_instance(self, value: Any) -> trees.Opened | None:
        """The attributes of an object that the code made, if they are all there is to it."""
        is_plain = id(value) in self.made and plain_base(value) in (object, ABC, Generic)
        if not (is_plain or type(value) is SimpleNamespace):
            return None
        attributes = stored_attributes(value)
        values = [x.final if isinstance(x, Provisional) else x for x in attributes.values()]
        return trees.Opened(values, tuple(attributes), ())

    def require_distinct(self) -> None:
        """Guard that each object that is written is still none of the others of its class."""
        classes = {type(self.real(holder)) for holder in self.journal.holders}
        found = {
            id(x): each.path
            for each in self._sources.values()
            if type(x := self.real(each.value)) in classes
        }
        found |= self._identified
        if len(found) > 1 and not all(path.is_held for path in found.values()):
            self.require(ARGS.ask(CountOfObjects(found.values())), Test.EQUALS, len(found))

    def identity_of(self, value: Any) -> int:
        """The id of the object behind ``value``, for code that only compares it with others."""
        path, number = self.path_of(value), id(self.real(value))
        if path is not None:
            self.relate(path, Test.IS, self._identified.setdefault(number, path))
        return number

    def forget_reads(self) -> None:
        """Plain Python has run, so what is read from now on is looked at afresh."""
        for cache in (self._values, self.contents, self.exposed):
            cache.clear()

    def require(self, path: Path, test: Test, expected: Any) -> None:
        self.reads.append(path)
        if (path, test) not in self.guards:
            self.guards[path, test] = Guard(path, test, held(expected), user_line())

    def relate(self, path: Path, test: Test, other: Path) -> None:
        if path != other:
            self.guards.setdefault((path, test, other), Guard(path, test, other))

    def pin(self, value: Any) -> None:
        """Guard the identity of an object, without keeping it alive if that can be helped."""
        path, value = self.path_of(value), self.real(value)
        if path is None or path.is_held or (path, "pinned") in self.guards:
            return
        if issubclass(type(value), BOUND_METHODS):
            self.pin(value.__self__)
            self.pin(getattr(value, "__func__", None))
        else:
            try:
                same = held(weakref.ref(value)).call()
            except TypeError:
                same = held(value)
            self.guards[path, "pinned"] = Guard(path, Test.IS, same)

    def has_read(self, path: Path) -> bool:
        return path in self._values

    def read(self, path: Path, value: Any, static: bool = False) -> Any:
        """Guard a value that was found at ``path``, and return what the code should see."""
        self.reads.append(path)
        if path not in self._values:
            if static:
                self.static.add(path)
            self._values[path] = self._track(path, value)
        return self._values[path]

    def _track(self, path: Path, value: Any) -> Any:
        cls = type(value)
        if issubclass(cls, Tracer | trees.Proxy):
            return value
        if issubclass(cls, trees.Resident):
            self.require(path.apply(type), Test.IS, cls)
            return self.read(path.apply(trees.as_array), trees.as_array(value))
        if (as_foreign := self.assumptions.as_foreign) and (foreign := as_foreign(value)):
            return self._foreign(path.apply(as_foreign), foreign)
        if issubclass(cls, _BY_IDENTITY + _PARTS_OF_PROGRAMS) or _is_library_function(value):
            self.require(path, Test.IS, value)
            return value
        if cls is np.void and not trees.is_leaf(value):  # A record is a view of its array.
            self.locate(value, path)
            self.require_contents(path.apply(np.asarray), np.asarray(value))
            return value
        if issubclass(cls, _BY_VALUE):
            may_trace = trees.is_leaf(value) and cls is not ArrayType and self.assumptions.may_trace
            may_trace = may_trace and not is_huge(value) and path not in self.assumptions.formatted
            if may_trace and self._keeps_changing(path, value):
                self.traced_numbers.add(path)
                return self._input(path, value)
            self.require(path, Test.EXACTLY, value)
            if is_transparent(cls) and self.path_of(value) is None:  # It may have attributes too.
                self.locate(value, path)
            return value
        if cls is MappingProxyType:  # It cannot be written, so a copy of it serves.
            return self.read(path.apply(dict), dict(value))
        if (first := self.path_of(value)) is not None:
            self.relate(path, Test.IS, first)
            return self.proxy(value)
        for base in cls.__mro__[:-1]:
            reader = READERS.get(module_of(base).partition(".")[0])
            if reader is not None and (seen := reader(self, path, value)) is not None:
                return seen
        self.locate(value, path)
        if cls in trees.PLAIN_ARRAYS:
            return self._array(path, value)
        if not path.is_held:
            self.require(path.apply(type), Test.IS, cls)
        if tensors.framework_of(value):
            self.pin(value)
            self.require(path.apply(tensors.contents), Test.EQUALS, tensors.contents(value))
        elif isinstance(value, Wrapper):
            self._follow_wrapper(path, value)
        elif issubclass(cls, BOUND_METHODS):
            self._follow_method(path, value)
        elif cls is FunctionType and is_ours(value):
            for index, cell in enumerate(value.__closure__ or ()):
                where = path.attribute("__closure__").item(index).attribute("cell_contents")
                if callable(part := NamedSlot(cell, "cell_contents").get()):
                    self.read(where, part)
                elif path.is_within([ARGS]):  # No guard sees what it reads of that.
                    self.pin(value)
        return value

    def _follow_wrapper(self, path: Path, wrapper: Wrapper) -> None:
        """Its own code is not rewritten, so nothing else would see what it holds."""
        if wrapper.defined_by is None or not path.is_within([ARGS]):
            self.pin(wrapper)
        else:  # One that is made anew for each call needs no new capture.
            for name in wrapper.defined_by:
                self.require(path.attribute(name), Test.EXACTLY, getattr(wrapper, name))
        for name, value in vars(wrapper).items():
            if callable(value) and not name.startswith("_"):
                is_fixed = path.is_held and name == "function"
                self.read(held(value) if is_fixed else path.attribute(name), value)

    def _follow_method(self, path: Path, method: Any) -> None:
        for name in ("__self__", "__func__" if type(method) is MethodType else "__name__"):
            part = getattr(method, name)
            self.read(held(part) if path.is_held else path.attribute(name), part)

    def _array(self, path: Path, array: NDArray[Any]) -> Any:
        self.on_array(External(path, array))
        if trees.is_leaf(array) and array.dtype.isnative and self._is_by_reference(path, array):
            tracer = self._input(path, array)
        else:
            self.require_contents(path, array)
            tracer = constant(np.array(array, order="K"), array.flags.writeable)
            if not isinstance(tracer, Tracer):
                return self._untraced(path, array)
            self.snapshots.pop()
            tracer.buffer.owner = current_scope().outermost  # It is older than any loop.
            self.constants.append(ConstantArray(External(path, array), tracer, array.tobytes()))
            self.locate(tracer, path, array)
        self._proxies[id(array)] = tracer
        if self.barriers and isinstance(tracer, ArrayTracer) and path not in self._aliases:
            self.barriers[-1].expose_newcomer(tracer.buffer)
        return tracer

    def _untraced(self, path: Path, array: NDArray[Any]) -> NDArray[Any]:
        """A copy of an array of records, text or objects, which holds what the code should see."""
        seen = self._proxies[id(array)] = array.copy()
        self.locate(seen, path, array)
        for index, item in np.ndenumerate(array) if array.dtype == object else ():
            if not isinstance(item, _BY_VALUE):
                seen[index] = self.read(path.item(index), item)
        seen.flags.writeable = False
        return seen

    def _is_by_reference(self, path: Path, array: NDArray[Any]) -> bool:
        if path in self.assumptions.written:
            return True
        if self.assumptions.may_trace and array.size > LARGEST_CONSTANT:
            self.traced_by_choice = True
            return True
        return self.assumptions.may_trace and self._keeps_changing(path, array)

    def _keeps_changing(self, path: Path, value: Any) -> bool:
        changes = self.assumptions.keeps_changing(path, value) and not path.is_within(self.static)
        self.traced_by_choice |= changes
        return changes

    def require_contents(self, path: Path, array: NDArray[Any]) -> None:
        self.snapshots.append(External(path, array))
        self.require(path.apply(type), Test.IS, type(array))
        self.require(path.attribute("shape"), Test.EQUALS, array.shape)
        self.require(path.attribute("dtype"), Test.EQUALS, array.dtype)
        self.require(path.apply(np.ndarray.tobytes), Test.EQUALS, np.ndarray.tobytes(array))
        if array.dtype.hasobject:  # Those bytes are addresses, which must not be used again.
            self.require(held(array.copy()), Test.IS_NOT, None)

    def _input(self, path: Path, value: Any) -> Any:
        tracer = add_input(Input.of(trees.as_array(value)).with_shape(self.shapes.get(path)))
        self.inputs.append(External(path, value))
        self._note_place(tracer, path, value)
        return tracer

    def share_memory(self, group: Sequence[External]) -> None:
        """Make these inputs views of one buffer, as they are met."""
        extent, chains = aliases.spanned([np.asarray(source.value) for source in group])
        path, array = group[0].path.apply(extent or np.asarray), np.asarray(group[0].value)
        whole = self._input(path, extent(array) if extent else array)
        self._aliases.update(
            (x.path, (whole, chain)) for x, chain in zip(group, chains, strict=True)
        )

    def _note_place(self, tracer: Any, path: Path, value: Any) -> None:
        self.locate(tracer, path, value)
        if path in self._aliases:
            arguments = self.scope.arguments
            position = next(k for k, (other, _) in enumerate(arguments) if other is tracer)
            # Its own input is left unused, for the guards on its type.
            arguments[position] = ArrayTracer(tracer.buffer, tracer.layout), None
            tracer.buffer.passed = tracer.buffer.ref = None
            whole, tracer.view_chain = self._aliases[path]
            tracer.buffer = whole.buffer

    def _foreign(self, path: Path, foreign: Foreign) -> Any:
        self.require(path.attribute("type"), Test.EQUALS, foreign.type)
        shape = [Symbol("n").size if size is None else size for size in foreign.shape]
        tracer = add_input(Input.of_type(ArrayType(shape, foreign.type.dtype)))
        self.inputs.append(External(path, foreign))
        self.locate(tracer, path.attribute("array"), foreign.array)
        return tracer

    def note_input(self, path: Path, value: Any, tracer: Tracer) -> None:
        """For an argument's leaf. These come first, though a static one may have added an input."""
        if isinstance(value, np.ndarray):
            self.on_array(External(path, value))
        self.inputs.insert(self._argument_count, External(path, value))
        self._argument_count += 1
        self._note_place(tracer, path, value)


def _is_library_function(value: Any) -> bool:
    cls = type(value)
    if cls is BuiltinFunctionType:
        return value.__self__ is None or isinstance(value.__self__, ModuleType)
    if cls is FunctionType:
        return value.__closure__ is None and not is_transparent(value)
    return cls is type(np.sum)


def is_module_namespace(namespace: dict[str, Any]) -> bool:
    return getattr(sys.modules.get(namespace.get("__name__", "")), "__dict__", None) is namespace


class _HasRecording(Protocol):
    recording: Recording | None


active: _HasRecording = trace_context  # The same object, with the type that ``ir`` cannot name.


def callee(function: Callable[..., Any]) -> Callable[..., Any]:
    """What captured code calls in place of ``function``. Outside a capture, that is itself."""
    return function if (state := active.recording) is None else state.clone(function)


def suspended() -> contextlib.AbstractContextManager[None]:
    """Run plain Python in the middle of a capture."""
    return trace_context.using(recording=None)


def expect_changes(owner: Any, *names: str) -> None:
    """Pass these attributes in from the first call on, in place of compiling for their values."""
    state = active.recording
    if state is not None and (path := state.path_of(owner)) is not None:
        for name in names:
            state.assumptions.expect_changes(path.attribute(name))


def once_per_batch() -> contextlib.AbstractContextManager[None]:
    state = active.recording
    return state.journal.without_accumulating(state.has_read) if state else contextlib.nullcontext()


@contextlib.contextmanager
def recording(
    assumptions: Assumptions, shapes: Mapping[Path, Shape], clone: Cloner
) -> Iterator[Recording]:
    """Whatever the code does to external objects meanwhile is undone on leaving."""
    saved, active.recording = active.recording, (started := Recording(assumptions, shapes, clone))
    try:
        yield started
    finally:
        active.recording = saved
        started.journal.undo()
