"""The one type that a variable has after a branch, or in every pass of a loop."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from numlift import ops
from numlift.capture import trees
from numlift.capture.context.guards import settled
from numlift.capture.control.places import UNBOUND
from numlift.capture.memory.layouts import Strides
from numlift.capture.memory.views import read
from numlift.capture.plain import concrete, to_value
from numlift.capture.python.arithmetic import is_counter
from numlift.capture.signals import refusal
from numlift.capture.tracer import (
    ArrayTracer,
    Kind,
    PythonTracer,
    ScalarTracer,
    Tracer,
    fresh_array,
    kind_of,
)
from numlift.capture.trees import is_traceable
from numlift.ir import ArrayType, Symbol
from numlift.ops.primitives.control import FLAG
from numlift.ops.value import Value, filled

# What a path holds where nobody will look, such as the result on a path that does not return.
UNUSED: Any = object()


@dataclass(frozen=True)
class Slot:
    """One array or number that differs between the paths."""

    type: ArrayType
    kind: Kind
    layout: Strides = None
    writeable: bool = True
    is_counter: bool = False


@dataclass(frozen=True)
class Form:
    """How to take apart what any of the paths holds, and to put it together from values."""

    name: str
    structure: trees.Structure
    slots: tuple[Slot | None, ...]  # None for a leaf that all the paths share.
    partial: bool  # Some path leaves the variable unassigned.
    shared: tuple[Any, ...] = field(compare=False)

    @property
    def types(self) -> list[ArrayType]:
        return [slot.type for slot in self.slots if slot] + [FLAG] * self.partial

    def varying(self, content: Any) -> list[Any]:
        """The leaf in each slot."""
        leaves = [UNUSED] * len(self.slots) if _is_absent(content) else trees.flatten(content)[0]
        return [leaf for leaf, slot in zip(leaves, self.slots, strict=True) if slot]

    def values(self, content: Any) -> list[Value]:
        leaves, slots = self.varying(content), filter(None, self.slots)
        values = [_converted(leaf, slot.type) for leaf, slot in zip(leaves, slots, strict=True)]
        if self.partial:
            flags = [leaf.assigned[1] for leaf in leaves if _may_be_unassigned(leaf)]
            values.append(flags[0] if flags else ops.as_array(content is not UNBOUND))
        return values

    def build(self, values: Iterator[Value]) -> Any:
        leaves = [
            shared if slot is None else _tracer(next(values), slot)
            for shared, slot in zip(self.shared, self.slots, strict=True)
        ]
        if self.partial and not settled(flag := next(values)):
            for leaf in leaves:
                leaf.assigned = self.name, flag
        return self.structure.unflatten(leaves)


def unify(name: str, contents: Sequence[Any], construct: str, horizon: Symbol) -> Form:
    """The form of all the ``contents``, whose sizes must be older than ``horizon``."""
    present = [content for content in contents if not _is_absent(content)]
    flattened = list(map(trees.flatten, present))
    structure = flattened[0][1]
    columns = [leaves for leaves, _ in flattened]
    is_partial = any(content is UNBOUND for content in contents) or any(
        _may_be_unassigned(leaf) for leaves in columns for leaf in leaves
    )
    if any(other != structure for _, other in flattened):
        raise _mismatch(name, construct, " and ".join(sorted({_describe(x) for x in present})))
    if is_partial and not columns[0]:
        raise _mismatch(name, construct, f"nothing and {_describe(present[0])}")
    is_complete = len(present) == len(contents) and not is_partial
    slots = tuple(
        None if _is_shared(leaves, is_complete, is_partial) else _slot(name, leaves, construct)
        for leaves in zip(*columns, strict=True)
    )
    for slot in filter(None, slots):
        if any(symbol.serial > horizon.serial for symbol in slot.type.free_symbols):
            raise _mismatch(name, construct, "arrays whose sizes are worked out inside it")
    return Form(name, structure, slots, is_partial, tuple(columns[0]))


def _is_absent(content: Any) -> bool:
    return content is UNBOUND or content is UNUSED


def _may_be_unassigned(leaf: Any) -> bool:
    return isinstance(leaf, Tracer) and leaf.assigned is not None


def _is_shared(leaves: Sequence[Any], is_complete: bool, is_partial: bool) -> bool:
    first = leaves[0]
    if isinstance(first, Tracer | np.ndarray):
        return is_complete and all(leaf is first for leaf in leaves)
    # The spellings tell 0.0 from -0.0, and find NaN equal to itself.
    is_same = all(type(leaf) is type(first) and repr(leaf) == repr(first) for leaf in leaves)
    return is_same and not is_partial


def _slot(name: str, leaves: Sequence[Any], construct: str) -> Slot:
    kinds = set(map(kind_of, leaves))
    types = list(map(_type_of, leaves))
    if None in types:
        raise _mismatch(name, construct, " and ".join(sorted(set(map(_describe, leaves)))))
    shapes, dtypes = ({getattr(type, part) for type in types} for part in ("shape", "dtype"))
    if len(shapes) > 1 or (shapes != {()} and len(dtypes) > 1):
        raise _mismatch(name, construct, " and ".join(sorted(set(map(str, types)))))
    if kinds == {Kind.ARRAY} and len(dtypes) == 1:
        layouts = {getattr(leaf, "layout", None) for leaf in leaves}
        writeable = all(getattr(leaf, "is_writeable", False) for leaf in leaves)
        type = ArrayType(shapes.pop(), dtypes.pop())
        return Slot(type, Kind.ARRAY, layouts.pop() if len(layouts) == 1 else None, writeable)
    return scalar_slot(leaves)


def scalar_slot(numbers: Sequence[Any]) -> Slot:
    """Numbers of different types meet as they would in ``np.where``."""
    is_python = [kind_of(number) is Kind.PYTHON for number in numbers]
    dtype = np.result_type(
        *(x.__class__() if weak else x.dtype for x, weak in zip(numbers, is_python, strict=True))
    )
    kind = Kind.PYTHON if all(is_python) else Kind.SCALAR
    return Slot(ArrayType((), dtype), kind, is_counter=all(map(is_counter, numbers)))


def _type_of(leaf: Any) -> ArrayType | None:
    if isinstance(leaf, Tracer):
        return leaf.traced_type
    if not isinstance(leaf, int | float | np.generic) and type(leaf) is not np.ndarray:
        return None
    array = np.asarray(leaf)
    is_huge = type(leaf) is int and array.dtype != np.int64
    return None if is_huge or not is_traceable(array.dtype) else ArrayType(array.shape, array.dtype)


def _describe(content: Any) -> str:
    if content is None or type(content) is str:
        return repr(content)
    size = f" of {len(content)}" if type(content) in (list, tuple, dict) else ""
    return f"a {content.__class__.__name__}{size}"


def _mismatch(name: str, construct: str, what: str) -> BaseException:
    return refusal(
        f"{name} is {what} on different paths through {construct} that depends on a traced value",
        "Give it one shape and one dtype on every path, beforehand too",
    )


def _converted(leaf: Any, type: ArrayType) -> Value:
    if leaf is UNUSED:
        return filled(type.shape, 0, type.dtype)
    if _may_be_unassigned(leaf):  # Passing it on is not a use.
        is_array = isinstance(leaf, ArrayTracer)
        value = read(leaf.route, leaf.buffer.read()) if is_array else ops.as_value(leaf.content)
    else:
        value = to_value(leaf)
    return ops.cast(value, type.dtype)


def _tracer(value: Value, slot: Slot) -> Tracer:
    if slot.kind is not Kind.ARRAY:
        number = (PythonTracer if slot.kind is Kind.PYTHON else ScalarTracer)(value)
        number.is_counter = slot.is_counter
        return number
    array = fresh_array(value, slot.layout)
    array.is_writeable = slot.writeable
    return array


def starts_exactly(leaf: Any, slot: Slot) -> bool:
    """Whether a loop's first pass is the same with ``leaf`` converted to the type of the rest."""
    type = None if leaf is UNUSED else _type_of(leaf)
    if type is None or type.dtype == slot.type.dtype:
        return True
    if isinstance(number := concrete(leaf), Tracer):
        return kind_of(leaf) is Kind.PYTHON and slot.type.dtype == np.float64
    with np.errstate(all="ignore"):
        return bool(np.array(number).astype(slot.type.dtype).item() == number or number != number)
