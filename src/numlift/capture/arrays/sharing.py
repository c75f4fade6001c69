"""``np.shares_memory`` and ``np.may_share_memory``, answered on real views like the tracers."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.capture.context.guards import specialise, specialise_size
from numlift.capture.context.scope import active_scope, current_scope
from numlift.capture.memory import layouts, views
from numlift.capture.memory.buffers import ArrayBuffer
from numlift.capture.plain import call_plain, is_known
from numlift.capture.rules import stands_for
from numlift.capture.signals import refusal
from numlift.capture.state.recording import active
from numlift.capture.tracer import ArrayTracer, from_size
from numlift.ir import Dim
from numlift.ir.value import Value

_USE = "a test for shared memory"


def _sharing(function: Any, a: Any, b: Any, *args: Any, **options: Any) -> Any:
    if active_scope() is None or not all(isinstance(x, np.ndarray) for x in (a, b)):
        return call_plain(function, (a, b, *args), options) if is_known((a, b)) else False
    if (
        type(a) is type(b) is ArrayTracer
        and a.buffer is b.buffer
        and not (a.view_chain and b.view_chain)
    ):
        return (from_size(a.traced_type.size) > 0) & (from_size(b.traced_type.size) > 0)
    first, second = _root(a), _root(b)
    if isinstance(first, ArrayBuffer) or isinstance(second, ArrayBuffer):
        if first is not second:
            return _between_buffers(function, a, b)
        pair = _in_own_memory(first, a, b, function is np.shares_memory)
    else:
        current_scope().session.uses_layout = True
        if not np.may_share_memory(first, second):
            return _between_buffers(function, a, b)
        pair = [_view(a, first), _view(b, second)]
    _check_lanes(a, b)
    return function(*pair, *args, **options)


def _chain(array: Any) -> list[ArrayTracer]:
    """The array, then what an enclosing trace passed for its buffer, and so on outwards."""
    chain = []
    while type(array) is ArrayTracer:
        chain.append(array)
        array = array.buffer.passed
    return chain


def _root(array: Any) -> Any:
    """The caller's array that it is a view of, or else the buffer that captured code made."""
    if type(array) is not ArrayTracer:
        return array
    buffer, state = _chain(array)[-1].buffer, active.recording
    for constant in state.constants if state else ():
        if state and constant.tracer.buffer is buffer:
            state.refer(constant.tracer)  # So that the guard on layouts covers it.
            return constant.source.value
    return buffer.passed if isinstance(buffer.passed, np.ndarray) else buffer


def _between_buffers(function: Any, a: Any, b: Any) -> bool:
    """For arrays with separate roots, which share only if some step may have made a view."""
    ours, theirs = ({each.buffer for each in _chain(x)} for x in (a, b))
    may_alias = any(not theirs.isdisjoint(buffer.aliases or ()) for buffer in ours)
    if is_known((a, b)) and (may_alias or not (ours and theirs)):
        return bool(call_plain(function, (a, b), {}))
    # Inputs that were traced with no concrete value could be any arrays.
    are_inputs = all(isinstance(x, ArrayBuffer) and x.is_argument for x in map(_root, (a, b)))
    if may_alias or are_inputs:
        raise _unknown()
    return False


def _in_own_memory(buffer: ArrayBuffer, a: Any, b: Any, is_exact: bool) -> list[NDArray[Any]]:
    """The two as views of an array, never read, that is laid out as the buffer is."""
    shape = [_fixed(size) for size in buffer.type.shape]
    for order in "CF":
        memory = np.empty(shape, np.uint8, order=order)  # type: ignore[call-overload]
        pair = [_view(x, memory) for x in (a, b)]
        if all(view.size == 0 or np.may_share_memory(view, memory) for view in pair):
            # Bounds that overlap without a common element depend on the order of the axes.
            is_sure = is_exact or len(shape) < 2 or np.shares_memory(pair[0], pair[1])
            if is_sure or all(map(_has_layout, (a, b), pair)):
                return pair
    raise _unknown()


def _has_layout(array: ArrayTracer, view: NDArray[Any]) -> bool:
    strides = zip(view.shape, array.layout or (), layouts.of_array(view) or (), strict=False)
    return array.layout is not None and all(n == 1 or _fixed(x) == y for n, x, y in strides)


def _view(array: Any, root: NDArray[Any]) -> NDArray[Any]:
    """``array`` as a view of its root. Under ``vmap``, that of the first batch element."""
    for each in reversed(_chain(array)):
        if (axis := each.buffer.batch_axis) is not None:
            root = np.moveaxis(root, axis, 0)[0, ...]
        for step in each.view_chain:
            root = views.with_numbers(step, _fixed).of_array(root)
    return root


def _check_lanes(a: Any, b: Any) -> None:
    """One batch element stands for all only if both arrays come from the same mapped argument."""
    ours, theirs = (
        [x.buffer for x in _chain(y) if x.buffer.batch_axis is not None] for y in (a, b)
    )
    if ours != theirs:
        raise _unknown()


def _fixed(number: Any) -> Any:
    if isinstance(number, Value):
        return specialise(number, _USE)
    return specialise_size(number, _USE) if isinstance(number, Dim) else number


def _unknown() -> BaseException:
    return refusal("whether two traced arrays share memory is not known", "Copy one of them")


for _function in (np.shares_memory, np.may_share_memory):
    stands_for(_function, differentiable=False)(functools.partial(_sharing, _function))
