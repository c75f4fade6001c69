"""Buffers: the mutable memory behind traced arrays. A write replaces a buffer's whole value."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift._records import NamedTuple
from numlift.capture.context.guards import raise_if
from numlift.capture.context.scope import Scope, active_scope, current_scope
from numlift.capture.memory.layouts import Strides
from numlift.capture.signals import AmbiguousWrite, refusal
from numlift.errors import UnsupportedError
from numlift.ir import ArrayType, Literal, user_line
from numlift.ir.value import Value
from numlift.ops.refusals import explain, supported_dtype

UNTRACKED = "an array that numlift does not track is written"
_MADE_OUTSIDE = (
    "a transformed function writes to an array that was made outside it",
    "Return the new values, or pass the array as an argument",
)


class Contents(NamedTuple):
    """A buffer's elements: a real ``array`` while constant, else a ``value``, or why ``lost``."""

    array: NDArray[Any] | None = None
    value: Value | None = None
    lost: str | None = None


class AliasReason(NamedTuple):
    """Why two buffers may be the same memory, and a flag for when they are, if there is one."""

    why: str
    when: Value | None = None


class Accesses:
    """How one scope has used the buffers that are older than it."""

    def __init__(self) -> None:
        self.undo_log: dict[
            ArrayBuffer, Contents
        ] = {}  # What each held before the scope wrote to it.
        self.reads: set[ArrayBuffer] = set()  # Of a trace: those that it reads through closures.

    def undo(self) -> None:
        for buffer, before in self.undo_log.items():
            buffer.contents = before


class ArrayBuffer:
    """The memory that an array shares with its views.

    Its ``aliases`` may or may not be the same memory, so a write to it makes them unreadable.
    """

    def __init__(self, contents: Value | NDArray[Any]) -> None:
        self.type = ArrayType(contents.shape, contents.dtype)
        is_value = isinstance(contents, Value)
        self.contents = Contents(None, contents) if is_value else Contents(contents)  # type: ignore[arg-type]
        self.owner = active_scope()
        self.aliases: weakref.WeakKeyDictionary[ArrayBuffer, AliasReason] | None = None
        self.is_argument = False
        # For an argument: the array that was passed, and the axis that ``vmap`` slices it along.
        self.passed: Any = None
        self.batch_axis: int | None = None
        # For the caller's own memory, whose writes are marked: its input's position and strides.
        self.ref: int | None = None
        self.layout: Strides = None
        self.is_written = False
        self.depends_on_layout = False
        self.refusal: str | None = None
        # For a counter, which derivatives carry out to its owner: how other transforms refuse it.
        self.uncarried: tuple[str, str] | None = None
        # For a copy of what NumPy would give as a view: the array, and the function that takes it.
        self.part_of: tuple[Any, Callable[[Any], Any]] | None = None
        self.after_write: Callable[[ArrayBuffer], None] | None = None
        self._snapshot: tuple[bytes, Value] | None = None

    def read(self) -> Value:
        array, value, lost = self.contents
        if lost is not None:
            raise _lost_error(lost)
        if array is None:
            assert value is not None
            return value
        # Plain NumPy and C code write to a known array without telling us.
        data = array.tobytes()
        if self._snapshot is None or self._snapshot[0] != data:
            self._snapshot = data, _literal(array, data)
        return self._snapshot[1]

    def note_use(self) -> None:
        """Tell each transform between here and its maker that it depends on this memory."""
        scope = active_scope()
        while scope is not None and scope.outer is not None and scope is not self.owner:
            if scope.construct is None:
                scope.extension(Accesses).reads.add(self)
            scope = scope.outer

    def make_known(self, concrete_value: NDArray[Any]) -> None:
        """Hold a constant value as a real array, which reads as that value until it is written."""
        array = np.array(concrete_value, order="C")
        self._snapshot = array.tobytes(), self.read()
        self.contents = Contents(array)

    @property
    def outermost(self) -> ArrayBuffer:
        """The buffer that an inner trace's argument stands for, or else this one."""
        outer: ArrayBuffer | None = getattr(self.passed, "buffer", None)
        return self if outer is None else outer.outermost

    @property
    def is_observable(self) -> bool:
        """Whether its contents are seen after the call, so that they must never be lost."""
        return self.is_argument or self.refusal is not None

    @property
    def is_local(self) -> bool:
        """Whether a write here and now happens exactly once in the buffer's life."""
        scope = active_scope()
        return scope is None or scope is self._home(scope)

    def is_visible_in(self, scope: Scope) -> bool:
        """False for one that a finished loop body or branch made."""
        return self.owner is None or any(each is self.owner for each in scope.chain())

    def write(self, value: Value) -> None:
        assert value.type == self.type, (value.type, self.type)
        self.check_writeable()
        self.replace(Contents(None, Value(value.atom)))
        self.is_written = True
        if self.is_argument or self.depends_on_layout:
            current_scope().session.uses_layout = True
        for alias, (why, when) in list((self.aliases or {}).items()):
            if not alias.is_visible_in(current_scope()):
                continue
            if when is not None:
                raise_if(when, UnsupportedError, str(_lost_error(why).error))
            else:
                alias.lose(why)
        if self.after_write is not None:
            self.after_write(self)

    def lose(self, why: str) -> None:
        """A write may or may not have changed it."""
        if self.is_observable:
            raise _lost_error(why)
        self.replace(
            Contents(lost=f"{why}.\n  {user_line()}\n  That is the write, and this the use")
        )

    def check_writeable(self) -> None:
        if self.refusal is not None:
            raise refusal(self.refusal, "Write to a copy, or pass the array as an argument")

    def replace(self, contents: Contents) -> None:
        """Change the contents, so that an enclosing loop or branch finds out."""
        scope = current_scope()
        home = self._home(scope)
        for each in scope.chain():
            if each is home:
                break
            if each.construct is None and not (self.uncarried and each.carries_counters):
                raise refusal(*(self.uncarried or _MADE_OUTSIDE))
        if scope is not home:
            scope.extension(Accesses).undo_log.setdefault(self, self.contents)
        self.contents = contents

    def may_alias(self, other: ArrayBuffer, why: str) -> None:
        """Note that this new buffer could be the same memory as ``other``."""
        for alias in (other, *(other.aliases or ())):
            self.add_alias(alias, AliasReason(why))

    def add_alias(self, other: ArrayBuffer, reason: AliasReason) -> None:
        for one, two in ((self, other), (other, self)) if other is not self else ():
            if one.aliases is None:
                one.aliases = weakref.WeakKeyDictionary()
            one.aliases[two] = reason

    def clear_aliases(self) -> None:
        for other in self.aliases or ():
            assert other.aliases is not None
            del other.aliases[self]
        self.aliases = None

    def _home(self, scope: Scope) -> Scope:
        """The scope that made it, or the outermost if it comes from a cache."""
        for each in scope.chain():
            if each is self.owner:
                break
        return each


def _lost_error(why: str) -> AmbiguousWrite:
    message = explain(
        f"a write may or may not change another array that is still in use, because {why}",
        "Call .copy() on the array before writing to it",
    )
    return AmbiguousWrite(UnsupportedError(message))


def _literal(array: NDArray[Any], data: bytes) -> Value:
    elements = np.frombuffer(data, array.dtype)
    supported_dtype(array.dtype)
    if elements.size and data == data[: array.itemsize] * elements.size:
        return Value(Literal(elements[0], array.shape))
    return Value(Literal(elements.reshape(array.shape)))
