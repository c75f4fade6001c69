"""Arguments that overlap in memory, so that a write to one shows in the others."""

from __future__ import annotations

import functools
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from numlift import ops
from numlift.capture.context.scope import Scope
from numlift.capture.memory.buffers import ArrayBuffer, Contents
from numlift.capture.signals import refusal
from numlift.capture.tracer import ArrayTracer, argument_arrays
from numlift.ir.value import Value

# For each of two arrays, an integer for each element. Equal ones are the same memory.
Addresses: TypeAlias = tuple[NDArray[Any], NDArray[Any]]
# The flat positions, in each of two arrays, of the elements that they share.
Shared: TypeAlias = tuple[Any, Any]


def watch_overlaps(buffer: ArrayBuffer, scope: Scope) -> None:
    """Prepare a new argument. Overlap is looked for only once something is written."""
    buffer.after_write = functools.partial(_propagate, scope)
    for other in argument_arrays(scope):
        if other.buffer.is_written:
            _copy_shared(scope, other.buffer, buffer)


def _propagate(scope: Scope, buffer: ArrayBuffer) -> None:
    if type(buffer.passed) is np.ndarray and _overlaps_itself(buffer.passed):
        raise refusal("an argument whose elements overlap each other is written", "Pass a copy")
    for other in argument_arrays(scope):
        if other.buffer is not buffer:
            _copy_shared(scope, buffer, other.buffer)


def _overlaps_itself(array: NDArray[Any]) -> bool:
    reach = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < reach:
            return bool(np.unique(_addresses(array)).size < array.size)
        reach += stride * (size - 1)
    return False


def _copy_shared(scope: Scope, source: ArrayBuffer, target: ArrayBuffer) -> None:
    if shared := shared_by(scope, source, target):
        target.replace(Contents(None, with_shared(source.read(), target.read(), shared)))


def with_shared(source: Value, target: Value, shared: Shared) -> Value:
    """``target``, with the elements that it shares taken from ``source``."""
    taken, given = shared
    flat = ops.set_item(np.ravel(target), given, np.ravel(source)[taken])
    return Value(flat.reshape(target.shape).atom)


def shared_by(scope: Scope, a: ArrayBuffer, b: ArrayBuffer) -> Shared | None:
    """What two of the scope's arguments share."""
    if (a, b) not in scope.facts:
        found = of_buffers(a, b)
        scope.facts[a, b] = found and in_common(*found)
    shared: Shared | None = scope.facts[a, b]
    return shared


def is_followed(a: Any, b: Any) -> bool:
    """Whether a trace that is given both would show a write to one in the other."""
    if not (isinstance(a, ArrayTracer) and isinstance(b, ArrayTracer)):
        return False
    a, b = a.buffer, b.buffer
    if a is b or not (a.is_argument and b.is_argument and a.owner is b.owner):
        return a is b
    return type(a.passed) is type(b.passed) is np.ndarray or is_followed(a.passed, b.passed)


def in_common(ours: NDArray[Any], theirs: NDArray[Any]) -> Shared | None:
    ours, theirs = ours.ravel(), theirs.ravel()
    if not (ours.size and theirs.size):
        return None
    if np.array_equal(ours, theirs):
        return slice(None), slice(None)
    order = np.argsort(ours)
    nearest = order[np.searchsorted(ours, theirs, sorter=order).clip(max=ours.size - 1)]
    shared = np.flatnonzero(ours[nearest] == theirs)
    return (nearest[shared], shared) if shared.size else None


def of_buffers(a: ArrayBuffer, b: ArrayBuffer) -> Addresses | None:
    """The addresses of two arguments of one trace, or of their first batch element."""
    found = addresses_of(a.passed, b.passed)
    if found is None or a.batch_axis is b.batch_axis is None:
        return found
    if in_common(*found) is None:
        return None
    if a.batch_axis is not None and b.batch_axis is not None:
        ours, theirs = (
            np.moveaxis(found[0], a.batch_axis, 0),
            np.moveaxis(found[1], b.batch_axis, 0),
        )
        # Every batch element must share what the first does, and nothing else.
        if len(ours) == len(theirs) and (first := in_common(ours[0], theirs[0])):
            rows = ours.reshape(len(ours), -1)[:, first[0]]
            is_alike = np.array_equal(rows, theirs.reshape(len(ours), -1)[:, first[1]])
            if is_alike and np.isin(theirs, ours).sum() == rows.size:
                return ours[0, ...], theirs[0, ...]
    raise refusal(
        "a batch element of a vmap writes to memory that another element is given", "Pass a copy"
    )


def addresses_of(a: Any, b: Any) -> Addresses | None:
    """The addresses of two arrays or views, unless they are sure not to overlap."""
    if type(a) is type(b) is np.ndarray:
        return _of_arrays(a, b)
    if not is_followed(a, b):
        return None
    found = None if a.buffer is b.buffer else of_buffers(a.buffer, b.buffer)
    if found is None and a.buffer is not b.buffer:
        return None
    if not (is_fixed(a) and is_fixed(b)):
        raise refusal(
            "a write to one argument may change another, depending on a traced position or size",
            "Pass a copy",
        )
    ours, theirs = found or [np.arange(a.buffer.type.size).reshape(a.buffer.type.shape)] * 2
    for step in a.view_chain:
        ours = step.of_array(ours)
    for step in b.view_chain:
        theirs = step.of_array(theirs)
    return ours, theirs


def is_fixed(view: ArrayTracer) -> bool:
    return not view.buffer.type.free_symbols and all(step.is_static for step in view.view_chain)


def _of_arrays(a: NDArray[Any], b: NDArray[Any]) -> Addresses | None:
    if not np.shares_memory(a, b):
        return None
    ours, theirs = _addresses(a), _addresses(b)
    is_same = a.__array_interface__ == b.__array_interface__
    if not is_same and (a.dtype != b.dtype or ((theirs - ours.flat[0]) % a.itemsize).any()):
        raise refusal("arguments that overlap with different dtypes are written", "Pass copies")
    return ours, theirs


def _addresses(array: NDArray[Any]) -> NDArray[Any]:
    addresses = np.array(array.__array_interface__["data"][0])
    for size, stride in zip(array.shape, array.strides, strict=True):
        addresses = np.add.outer(addresses, np.arange(size) * stride)
    return addresses
