"""Join types: the one type that a variable has after a branch, or in every iteration of a loop."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from typing import Any

import numpy as np

from numlift import ops
from numlift._records import dataclass
from numlift.capture import trees
from numlift.capture.context.guards import settled
from numlift.capture.control.places import UNBOUND
from numlift.capture.control.shrinking import bound_of, corner
from numlift.capture.memory.layouts import Strides, packed
from numlift.capture.plain import to_value
from numlift.capture.signals import refusal
from numlift.capture.state.journal import stored_attributes
from numlift.capture.state.libraries import is_transparent, module_of
from numlift.capture.state.recording import active
from numlift.capture.tracer import (
    ArrayTracer,
    Kind,
    PythonTracer,
    ScalarTracer,
    Tracer,
    fresh_array,
    from_value,
    is_counter,
    kind_of,
)
from numlift.capture.trees import is_traceable
from numlift.capture.unions.joining import UnionTracer, UnionType, is_number, value_of
from numlift.ir import ArrayType, Symbol
from numlift.ir.value import Value, filled
from numlift.ops.primitives.control import FLAG, INDEX
from numlift.ops.primitives.shorthand import index

# What a path holds where nobody will look, such as the result on a path that does not return.
UNUSED: Any = object()
_MOST_MEMBERS = 12
# The instances of their classes are arrays and settings, so loops and branches can rebuild them.
_HOLD_ONLY_ARRAYS = ("scipy.interpolate", "scipy.spatial.transform")


@dataclass(frozen=True)
class JoinSlot:
    """One array or number that differs between the paths."""

    type: ArrayType
    kind: Kind
    layout: Strides = None
    writeable: bool = True
    is_counter: bool = False
    shrinks: tuple[int, ...] = ()  # The axes along which ``type`` is only a bound.

    @property
    def types(self) -> list[ArrayType]:
        return [self.type, *(INDEX for _ in self.shrinks)]

    def values(self, leaf: Any) -> list[Value]:
        if isinstance(leaf, Tracer) and leaf.assigned is not None:
            return [value_of(leaf)]
        value = ops.cast(to_value(leaf), self.type.dtype)
        return [value, *(index(value.shape[axis]) for axis in self.shrinks)]

    def build(self, values: Iterator[Any]) -> Tracer:
        if self.kind is not Kind.ARRAY:
            number = (PythonTracer if self.kind is Kind.PYTHON else ScalarTracer)(next(values))
            number.is_counter = self.is_counter
            return number
        value, layout = next(values), self.layout
        if self.shrinks:
            value = corner(value, {axis: next(values) for axis in self.shrinks})
            layout = layout and packed(value.shape)
        array = fresh_array(value, layout)
        array.is_writeable = self.writeable
        return array


@dataclass(frozen=True)
class JoinType:
    """Flattens what a variable holds on any path into IR values, and rebuilds it from them."""

    name: str
    structure: trees.Structure
    slots: tuple[JoinSlot | UnionType | None, ...]  # None for a leaf that all the paths share.
    partial: bool  # Some path leaves the variable unassigned.
    shared: tuple[Any, ...] = field(compare=False)

    @property
    def types(self) -> list[ArrayType]:
        return [x for slot in self.slots if slot for x in slot.types] + [FLAG] * self.partial

    @property
    def are_flags(self) -> list[bool]:
        """For each of ``types``, whether it says which member of a union is chosen."""
        flags: list[bool] = []
        for slot in filter(None, self.slots):
            count = len(slot.members) - 1 if isinstance(slot, UnionType) else 0
            flags += [False] * (len(slot.types) - count) + [True] * count
        return flags + [False] * self.partial

    def varying(self, content: Any) -> list[Any]:
        """The leaf in each slot."""
        leaves = [UNUSED] * len(self.slots) if _is_absent(content) else flatten_joined(content)[0]
        return [leaf for leaf, slot in zip(leaves, self.slots, strict=True) if slot]

    def values(self, content: Any) -> list[Value]:
        leaves, slots = self.varying(content), filter(None, self.slots)
        values: list[Value] = []
        for leaf, slot in zip(leaves, slots, strict=True):
            blanks = (filled(type.shape, 0, type.dtype) for type in slot.types)
            values += blanks if leaf is UNUSED else slot.values(leaf)
        if self.partial:
            flags = [leaf.assigned[1] for leaf in leaves if _may_be_unassigned(leaf)]
            values.append(flags[0] if flags else ops.as_array(content is not UNBOUND))
        return values

    def build(self, values: Iterator[Value]) -> Any:
        leaves = [
            shared if slot is None else slot.build(values)
            for shared, slot in zip(self.shared, self.slots, strict=True)
        ]
        if self.partial and not settled(flag := next(values)):
            leaves = [x if isinstance(x, Tracer) else _traced(x) for x in leaves]
            for leaf in leaves:
                leaf.assigned = self.name, flag
        return self.structure.unflatten(leaves)


def flatten_joined(content: Any) -> tuple[list[Any], trees.Structure]:
    """``trees.flatten``, which also opens the splines and rotations that the code has made."""
    return trees.flatten(content, open_container=_opened)


def _opened(value: Any) -> trees.Opened | None:
    cls, state = type(value), active.recording
    if not (module_of(cls).startswith(_HOLD_ONLY_ARRAYS) and is_transparent(cls)):
        return trees.open_for_now(value)
    if state is None or state.path_of(value) is not None:
        return None
    attributes = dict(sorted(stored_attributes(value).items()))
    return trees.Opened(list(attributes.values()), tuple(attributes), ())


def unify(
    name: str,
    contents: Sequence[Any],
    construct: str,
    watermark: Symbol,
    shrinks_after: Symbol | None = None,
) -> JoinType:
    """The join type of all the ``contents``, whose sizes must be older than ``watermark``.

    Arrays may also have shrunk, to sizes that are newer than ``shrinks_after``.
    """
    present = [content for content in contents if not _is_absent(content)]
    flattened = list(map(flatten_joined, present))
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
        None
        if _is_shared(leaves, is_complete, is_partial)
        else (is_complete and _shrinking_slot(leaves, shrinks_after))
        or _slot(name, leaves, construct)
        for leaves in zip(*columns, strict=True)
    )
    for slot in filter(None, slots):
        if any(symbol.serial > watermark.serial for x in slot.types for symbol in x.free_symbols):
            raise _mismatch(name, construct, "arrays whose sizes are worked out inside it")
    return JoinType(name, structure, slots, is_partial, tuple(columns[0]))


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


def _shrinking_slot(leaves: Sequence[Any], older: Symbol | None) -> JoinSlot | None:
    if older is None or any(type(leaf) is not ArrayTracer for leaf in leaves):
        return None
    shapes, dtypes = [x.traced_type.shape for x in leaves], {x.traced_type.dtype for x in leaves}
    if len(dtypes) > 1 or (bound := bound_of(shapes, older)) is None:
        return None
    axes = tuple(axis for axis, n in enumerate(bound) if any(x[axis] != n for x in shapes))
    layout = packed(bound) if all(leaf.is_packed("C") for leaf in leaves) else None
    writeable = all(leaf.is_writeable for leaf in leaves)
    return JoinSlot(ArrayType(bound, dtypes.pop()), Kind.ARRAY, layout, writeable, shrinks=axes)


def equal_extents(join_types: Mapping[Any, JoinType], *paths: Mapping[Any, Any]) -> dict[int, int]:
    """By the position of a shrinking extent among all the values: the first that equals it.

    Each of the ``paths`` has what the keys of ``join_types`` hold on it.
    """
    position, firsts, found = 0, dict[Any, int](), {}
    for key, join_type in join_types.items():
        start, position = position, position + len(join_type.types)
        for k, slot in enumerate(filter(None, join_type.slots)):
            for place, axis in enumerate(getattr(slot, "shrinks", ()), start + 1):
                sizes = (join_type.varying(x[key])[k].traced_type.shape[axis] for x in paths)
                found[place] = firsts.setdefault(tuple(sizes), place)
            start += len(slot.types)
    return found


def _slot(name: str, leaves: Sequence[Any], construct: str) -> JoinSlot | UnionType:
    if all(map(is_number, leaves)):
        union = UnionType.of(leaves)
        if len(union.members) > _MOST_MEMBERS:
            raise _mismatch(name, construct, "numbers of too many types")
        if len(union.members) > 1:
            return union
    if UnionTracer in map(type, leaves):
        raise _mismatch(name, construct, " and ".join(sorted(set(map(_describe, leaves)))))
    kinds = set(map(kind_of, leaves))
    types = list(map(_type_of, leaves))
    if None in types:
        raise _mismatch(name, construct, " and ".join(sorted(set(map(_describe, leaves)))))
    shapes, dtypes = ({getattr(type, part) for type in types} for part in ("shape", "dtype"))
    if len(shapes) > 1 or len(dtypes) > 1:
        raise _mismatch(name, construct, " and ".join(sorted(set(map(str, types)))))
    common = ArrayType(shapes.pop(), dtypes.pop())
    if kinds == {Kind.ARRAY}:
        layouts = {getattr(leaf, "layout", None) for leaf in leaves}
        writeable = all(getattr(leaf, "is_writeable", False) for leaf in leaves)
        return JoinSlot(common, Kind.ARRAY, layouts.pop() if len(layouts) == 1 else None, writeable)
    kind = kinds.pop() if len(kinds) == 1 else Kind.SCALAR
    return JoinSlot(common, kind, is_counter=all(map(is_counter, leaves)))


def _type_of(leaf: Any) -> ArrayType | None:
    if isinstance(leaf, Tracer):
        return leaf.traced_type
    if not isinstance(leaf, int | float | complex | np.generic) and type(leaf) is not np.ndarray:
        return None
    array = np.asarray(leaf)
    is_huge = type(leaf) is int and array.dtype != np.int64
    return None if is_huge or not is_traceable(array.dtype) else ArrayType(array.shape, array.dtype)


def _describe(content: Any) -> str:
    if content is None or type(content) is str:
        return repr(content)
    if type(content) is UnionTracer:
        return "a number"
    size = f" of {len(content)}" if type(content) in (list, tuple, dict) else ""
    return f"a {content.__class__.__name__}{size}"


def _mismatch(name: str, construct: str, what: str) -> BaseException:
    return refusal(
        f"{name} is {what} on different paths through {construct} that depends on a traced value",
        "Give it one shape and one dtype on every path, beforehand too",
    )


def _traced(number: Any) -> Tracer:
    """A constant as a tracer, which can be marked as unassigned on some paths."""
    return from_value(to_value(number), kind_of(number))
