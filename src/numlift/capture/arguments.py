"""Arguments that overlap in memory, so that a write to one shows in the others."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift import ops
from numlift.capture.buffers import Buffer, Contents
from numlift.capture.scope import Scope
from numlift.capture.signals import refusal
from numlift.capture.tracer import ArrayTracer
from numlift.ops.value import Value


def watch_overlaps(tracer: ArrayTracer, example: Any, scope: Scope) -> None:
    """Prepare a new argument. Overlap is looked for only once something is written."""
    if isinstance(example, np.ndarray):
        tracer.buffer.after_write = functools.partial(_propagate, scope, example)
        for other, other_example in scope.arguments:
            if isinstance(other, ArrayTracer) and other.buffer.is_written:
                _copy_shared(scope, other.buffer, other_example, tracer.buffer, example)


def _propagate(scope: Scope, example: Any, buffer: Buffer) -> None:
    if type(example) is np.ndarray and _overlaps_itself(example):
        raise refusal("an argument whose elements overlap each other is written", "Pass a copy")
    for other, other_example in scope.arguments:
        if isinstance(other, ArrayTracer) and other.buffer is not buffer:
            _copy_shared(scope, buffer, example, other.buffer, other_example)


def _overlaps_itself(array: NDArray[Any]) -> bool:
    reach = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < reach:
            return bool(np.unique(_addresses(array)).size < array.size)
        reach += stride * (size - 1)
    return False


def _copy_shared(scope: Scope, source: Buffer, written: Any, target: Buffer, other: Any) -> None:
    """Give ``target`` the elements that it shares with ``source``."""
    if isinstance(written, ArrayTracer) and isinstance(other, ArrayTracer):
        if written.buffer is other.buffer:
            if target.is_written:
                raise refusal(
                    "two arguments that are views of one array are written", "Pass copies"
                )
            target.replace(Contents(lost="two arguments are views of one array"))
        return
    if not all(type(x) is np.ndarray for x in (written, other)):
        return
    key = (source, target)
    if key not in scope.facts:
        scope.facts[key] = _shared_positions(written, other)
    if scope.facts[key] is not None:
        taken, given = scope.facts[key]
        flat = ops.set_item(np.ravel(target.read()), given, np.ravel(source.read())[taken])
        target.replace(Contents(None, Value(flat.reshape(target.type.shape).atom)))


def _shared_positions(a: NDArray[Any], b: NDArray[Any]) -> tuple[Any, Any] | None:
    """The flat positions in ``a`` and in ``b`` of the elements that they share."""
    if not np.shares_memory(a, b):
        return None
    if a.__array_interface__ == b.__array_interface__:
        return slice(None), slice(None)
    ours, theirs = _addresses(a), _addresses(b)
    if a.dtype != b.dtype or ((theirs - ours[0]) % a.itemsize).any():
        raise refusal("arguments that overlap with different dtypes are written", "Pass copies")
    order = np.argsort(ours)
    nearest = order[np.searchsorted(ours, theirs, sorter=order).clip(max=a.size - 1)]
    shared = np.flatnonzero(ours[nearest] == theirs)
    return nearest[shared], shared


def _addresses(array: NDArray[Any]) -> NDArray[Any]:
    addresses = np.array(array.__array_interface__["data"][0])
    for size, stride in zip(array.shape, array.strides, strict=True):
        addresses = np.add.outer(addresses, np.arange(size) * stride)
    return addresses.ravel()
