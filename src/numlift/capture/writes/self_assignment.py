"""Assigning a vector to another that it overlaps.

NumPy copies the right side first unless both run the same way through memory. Then it only picks
a direction, so with unequal strides it may read an element that it has just written.
"""

from __future__ import annotations

import operator
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from numlift import ops
from numlift.capture.context.guards import raise_if
from numlift.capture.context.scope import Scope
from numlift.capture.memory import views
from numlift.capture.tracer import ArrayTracer
from numlift.capture.writes.overlaps import Shared, addresses_of, in_common, is_fixed, of_buffers
from numlift.errors import UnsupportedError
from numlift.ir import Size
from numlift.ir.value import Value, filled
from numlift.ops.positions import iota

# The strides of the target and of the update, in any unit, unless they are unknown.
StridePair: TypeAlias = tuple[Size, Size] | None

_REREAD = (
    "the two sides of this assignment overlap with unequal strides, so NumPy may read an element "
    "that it has just written. Add .copy() to the right side"
)


def as_assigned(target: ArrayTracer, update: ArrayTracer, scope: Scope) -> Value:
    """What ``target[...] = update`` stores, where a write to one would show in the other."""
    value = update.read()
    if target.ndim != 1 or value.type.size == 1 or _is_orderly(steps := _steps(target, update)):
        return value
    if target.buffer is not update.buffer and not of_buffers(target.buffer, update.buffer):
        return value
    if scope.certain:
        scope.session.evaluator.make_static(target.buffer.read().atom)
    target.buffer.depends_on_layout = True
    if target.buffer is update.buffer and not (steps and is_fixed(target) and is_fixed(update)):
        _refuse_rereading(target, update, steps)
        return value
    found = addresses_of(target, update)
    if not (found and (shared := in_common(*found))) or target.size != value.type.size:
        return value
    if steps is None:
        raise_if(True, UnsupportedError, _REREAD)
        return value
    origins = _replayed(target.size, shared, *cast("tuple[int, int]", steps))
    if np.array_equal(origins, np.arange(target.size)):
        return value
    return ops.as_value(np.ravel(value)[origins])


def _steps(target: ArrayTracer, update: ArrayTracer) -> StridePair:
    if target.layout and update.layout:
        return target.layout[0], update.layout[-1]
    # Whatever the layout, two windows along one axis have strides in the ratio of their steps.
    match target.view_chain, update.view_chain:
        case [*ours, views.Window() as a], [*theirs, views.Window() as b]:
            is_alike = target.buffer is update.buffer and all(map(operator.is_, ours, theirs))
            axis = a.axes[0]
            if is_alike and len(ours) == len(theirs) and axis is not None and axis == b.axes[-1]:
                return a.spans[axis].step, b.spans[axis].step
    return None


def _is_orderly(steps: StridePair) -> bool:
    """Whether NumPy is sure to act as if it had copied the right side."""
    if steps is None:
        return False
    product = steps[0] * steps[1]
    return steps[0] == steps[1] or (isinstance(product, int) and product <= 0)


def _replayed(size: int, shared: Shared, step: int, other_step: int) -> NDArray[Any]:
    """The position that each element comes from, found by doing it in real NumPy."""
    here, there = (int(np.arange(size)[positions][0]) for positions in shared)
    reach = 2 * size * (abs(step) + abs(other_step))
    memory = np.zeros(2 * reach, np.min_scalar_type(size))
    written = memory[reach - here * step :: step][:size]
    read = memory[reach - there * other_step :: other_step][:size]
    read[...] = np.arange(size)
    written[...] = read
    return written.astype(np.int64)


def _refuse_rereading(target: ArrayTracer, update: ArrayTracer, steps: StridePair) -> None:
    """Have the program fail if NumPy would write to an element before it has read it."""
    size = target.traced_type.size
    unwritten = filled(target.buffer.type.shape, -1, np.int64)
    # For each element of the update: its position in the target, and its own.
    marked = views.write(target.view_chain, unwritten, iota(size))
    here: Any = np.ravel(views.read(update.view_chain, marked))
    there: Any = iota(here.size)
    is_reread = (here >= 0) & (here != there) & (ops.as_value(here.size) > 1)
    if steps is not None:
        step, other_step = map(ops.as_value, steps)
        # NumPy counts from the lowest address, and goes down if the target starts further up.
        here, there = (np.where(step > 0, k, ops.as_value(size - 1) - k) for k in (here, there))
        goes_down = there * abs(other_step) > here * abs(step)
        is_reread &= (goes_down == (here > there)) & (step * other_step > 0)
    raise_if(is_reread, UnsupportedError, _REREAD)
