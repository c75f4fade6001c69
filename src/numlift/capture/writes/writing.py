"""Assignment to a traced array or a view, as a functional update of its buffer."""

from __future__ import annotations

from typing import Any

import numpy as np

from numlift import ops
from numlift.capture.context.guards import ready_to_broadcast
from numlift.capture.context.scope import current_scope
from numlift.capture.memory import views
from numlift.capture.memory.buffers import ArrayBuffer
from numlift.capture.plain import lower, to_value
from numlift.capture.signals import refusal
from numlift.capture.tracer import ArrayTracer
from numlift.capture.writes.overlaps import is_followed
from numlift.capture.writes.self_assignment import as_assigned
from numlift.capture.writes.stores import marked
from numlift.ir.value import Value, filled


def is_plain_target(array: Any) -> bool:
    """Whether real NumPy can write to it here and now."""
    if not isinstance(array, ArrayTracer):
        return True
    buffer = array.buffer
    aliases_follow = all(alias.contents.array is not None for alias in buffer.aliases or ())
    is_free = buffer.refusal is None and buffer.is_local and aliases_follow
    return is_free and array.known() is not None


def writeable(array: Any, name: str = "assignment destination") -> ArrayTracer:
    """``array``, which is about to be given traced values."""
    if type(array) is np.ndarray:
        raise refusal(
            "a traced value is written to an array that numlift does not track, such as one "
            "that was made by a function without source",
            "Copy it first, with np.array",
        )
    if not isinstance(array, ArrayTracer):
        raise TypeError("return arrays must be of ArrayType")
    if not array.is_writeable:
        raise ValueError(f"{name} is read-only")
    array.check_assigned()
    return array


def store(array: ArrayTracer, value: Value) -> None:
    """Write a value that has exactly the array's type."""
    old = array.read() if array.view_chain else array.buffer.contents.value
    if old is None or old.atom is not value.atom:  # ``a[i:] += b`` assigns the view to itself.
        write(array.buffer, array.view_chain, value)


def write(buffer: ArrayBuffer, chain: views.ViewChain, value: Value) -> None:
    """Give new elements to the view of ``buffer`` at ``view_chain``."""
    version = views.write(chain, buffer.read(), value) if chain else value
    if buffer.ref is not None and current_scope().trace.outer is None:
        version = marked(buffer, chain, value, version)
    buffer.write(version)


def assign(array: ArrayTracer, update: Any) -> None:
    """``array[...] = update``."""
    type = array.traced_type
    if isinstance(update, np.number) and type.dtype.kind == "i":
        # NumPy takes a scalar through Python's ``int``, which refuses what does not fit.
        update = Value(to_value(update).atom, weak=True)
    if isinstance(update, ArrayTracer) and is_followed(array, update):
        update = as_assigned(array, update, current_scope())
    (update,) = ready_to_broadcast([lower(update)], type.shape)
    store(array, ops.set_item(filled(type.shape, 0, type.dtype), ..., update))
