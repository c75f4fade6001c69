"""Memory that pandas objects share with each other and with arrays.

A column's array is never written to: an assignment gives the column a new one. So wherever pandas
would let one write show in two places, the write or the later use is refused.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from numlift.capture.context.scope import Scope, current_scope
from numlift.capture.memory.buffers import ArrayBuffer, Contents
from numlift.capture.pandas import columns
from numlift.capture.pandas.library import copies_on_write
from numlift.capture.pandas.tables import DataTable
from numlift.capture.signals import refusal
from numlift.capture.tracer import ArrayTracer

_LENT = "the code writes to an array that may share memory with a pandas object"
_STALE = "it came from .values or .to_numpy() of a pandas object that was then assigned to"
_SHARED = "without copy-on-write, it may be a view of a pandas object that was then assigned to"

# The buffers that an assignment inside a compiled loop gave to an object from before the loop.
_carried: weakref.WeakSet[ArrayBuffer] = weakref.WeakSet()
# The buffers of arrays that the function can still write to, and that a pandas object wraps.
_wrapped: weakref.WeakSet[ArrayBuffer] = weakref.WeakSet()


def lend(array: Any, sources: Sequence[Any], is_read_only: bool) -> None:
    """Note that a new ``array`` stands for what may be a view of these columns."""
    if any(source.buffer in _carried for source in sources):
        why = "a loop takes an array from a pandas object that it assigns to"
        raise refusal(why, "Call .to_numpy(copy=True)")
    array.buffer.refusal, array.is_writeable = _LENT, not is_read_only
    for source in sources:
        array.buffer.may_alias(source.buffer, "one is a view of a pandas object")


def wrap(array: Any) -> Any:
    """``array`` as a column, which sees later writes to it."""
    _wrapped.add(array.buffer)
    return array[...]


def is_current(table: DataTable) -> bool:
    """False if an assignment to another object may have changed it."""
    arrays = (column for column in table.columns if isinstance(column, ArrayTracer))
    return copies_on_write() or not any(array.buffer.contents.lost for array in arrays)


def after_write(before: DataTable, after: DataTable, birth: Scope) -> DataTable:
    """The new contents of an object, made in the scope ``birth``, that was written to in place."""
    new, old = list(after.columns), list(before.columns)
    replaced = [column for column in old if not any(column is other for other in new)]
    if not copies_on_write():
        if not all(map(columns.is_numeric, replaced)):
            raise _shared()
        replaced = list(map(columns.numbers, replaced))
    buffers = {column.buffer for column in replaced if isinstance(column, ArrayTracer)}
    new = [x.copy() if isinstance(x, ArrayTracer) and x.buffer in buffers else x for x in new]
    for buffer in buffers:
        _release(buffer)
    scope = current_scope()
    if scope is not birth and scope.is_in_loop:
        fresh = (x for x in new if isinstance(x, ArrayTracer) and not any(x is y for y in old))
        _carried.update(column.buffer for column in fresh)
    return after.with_columns(new)


def _release(buffer: ArrayBuffer) -> None:
    """Refuse later uses of whatever a write to this memory would have changed."""
    is_borrowed, scope = buffer in columns.borrowed, current_scope()
    if buffer in _wrapped or (is_borrowed and not copies_on_write()):
        raise _shared()
    if is_borrowed:  # pandas copies it first.
        return
    for other in [buffer, *(buffer.aliases or ())]:
        if other.refusal is _LENT and other.is_visible_in(scope):
            other.replace(Contents(lost=_STALE))
        elif not copies_on_write() and other.is_visible_in(scope):
            other.lose(_SHARED)


def _shared() -> BaseException:
    why = "the code assigns to a pandas object that may share memory with another, or with an array"
    return refusal(why, "Assign to a .copy()")
