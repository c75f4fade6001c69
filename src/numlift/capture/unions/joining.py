"""The join type of numbers of different classes, and the values that hold one in a program."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import field, replace
from typing import Any

import numpy as np

from numlift import ops
from numlift._records import dataclass
from numlift.capture.context.guards import can_specialise, specialise
from numlift.capture.context.scope import current_scope
from numlift.capture.memory.views import AxisSlice, Start, Window
from numlift.capture.plain import stacked, to_value
from numlift.capture.signals import refusal
from numlift.capture.tracer import (
    ArrayTracer,
    Kind,
    NumberTracer,
    PythonTracer,
    ScalarTracer,
    Tracer,
    as_kind,
    fresh_array,
    is_counter,
    kind_of,
)
from numlift.ir import ArrayType
from numlift.ir.value import Value, filled
from numlift.ops.emit import emit, uniform
from numlift.ops.primitives import convert
from numlift.ops.primitives import select as select_primitive
from numlift.ops.primitives.control import FLAG

DType = np.dtype[Any]

_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}
_KINDS = (Kind.PYTHON, Kind.SCALAR, Kind.ARRAY)
_PYTHON_DTYPES = {cls: np.dtype(cls) for cls in (bool, int, float, complex)}
_INTEGER, _FLOAT = np.dtype(int), np.dtype(float)
_TRUE, _FALSE = (filled((), flag, bool) for flag in (True, False))


class UnionTracer(NumberTracer):
    """One of several ``members``: the first whose flag holds, or else the last, which has none.

    A member is a constant, a traced number or a 0-d array. ``casts`` has, by dtype, the number
    itself wherever it ``converts``.

    Code that knows nothing of unions sees one plain number. That is the chosen member, behind a
    guard, unless the members differ so little that they have a ``common`` dtype.
    """

    def __init__(
        self, members: Sequence[Any], flags: Sequence[Tracer], casts: dict[DType, ScalarTracer]
    ) -> None:
        self.members, self.flags, self.casts = members, flags, casts
        self.has_array = any(isinstance(member, ArrayTracer) for member in members)
        dtypes = set(map(dtype_of, members))
        self.has_one_dtype = len(dtypes) == 1 and not any(map(is_huge, members))
        self._common: DType | None = None
        if self.has_one_dtype:
            self._common = dtypes.pop()
        elif dtypes == {_INTEGER, _FLOAT} and all(is_exact_in(x, _FLOAT) for x in members):
            self._common = _FLOAT

    @property
    def common(self) -> DType | None:
        """A dtype that holds every member exactly, unless a guard has already chosen one."""
        return self._common if self._settled() is None else None

    def _settled(self) -> Any:
        return self.member_by(lambda flag: flag.known())

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Until a member is known, Python's class for the widest. Captured code gets the truth."""
        member = self._settled()
        if member is not None and not isinstance(member, ArrayTracer):
            return member.__class__  # type: ignore[no-any-return]
        rank = max(_RANKS[dtype_of(member).kind] for member in self.members)
        return list(_PYTHON_DTYPES)[rank]

    @property
    def traced_type(self) -> ArrayType:  # type: ignore[override]
        return ArrayType((), dtype_of(self.chosen()) if self.common is None else self.common)

    @property
    def traced_kind(self) -> Kind:  # type: ignore[override]
        if self.common is None:
            return kind_of(self.chosen())
        is_python = all(kind_of(member) is Kind.PYTHON for member in self.members)
        return Kind.PYTHON if is_python else Kind.SCALAR

    @property
    def content(self) -> Value:
        return to_value(self.chosen() if self.common is None else as_scalar(self, self.common))

    @property
    def dim(self) -> None:
        return None

    def real_of(self, number: Any) -> Any:
        evaluator = current_scope().session.evaluator
        if self.common is None or all(evaluator.is_constant(x.read().atom) for x in self.flags):
            member = self.chosen()
            return np.array(number) if isinstance(member, ArrayTracer) else member.__class__(number)
        return as_kind(self.common.type(number), self.traced_kind)

    def known(self) -> Any:
        member = None if self.assigned else self._settled()
        return member.known() if isinstance(member, Tracer) else member

    def chosen(self, use: str = "this operation") -> Any:
        """The member for the arguments at hand, behind guards."""
        self.check_assigned()

        def guarded(flag: Tracer) -> Any:
            if flag.known() is None and not can_specialise(flag.read()):
                names = " or ".join(dict.fromkeys(x.__class__.__name__ for x in self.members))
                raise refusal(
                    f"a number is {names}, depending on a traced value, and {use} must know which",
                    "Give it one type on every path, as with 0.0 for 0 or np.float32(0) for 0.0",
                )
            return specialise(flag.read(), use)

        return self.member_by(guarded)

    def member_by(self, decide: Callable[[Tracer], Any]) -> Any:
        """The member that the flags choose, or None if ``decide`` gives None for one of them."""
        for member, flag in zip(self.members, self.flags, strict=False):
            if (holds := decide(flag)) is None or holds:
                return None if holds is None else member
        return self.members[-1]


def members_of(x: Any) -> Sequence[Any]:
    """What ``x`` may be, which is itself unless it is a union."""
    return x.members if type(x) is UnionTracer else (x,)


def chosen(x: Any, use: str) -> Any:
    """``x``, or if it is a union, its member for the arguments at hand."""
    return x.chosen(use) if type(x) is UnionTracer else x


def is_number(x: Any) -> bool:
    """Whether it can be a member of a union: a number, a NumPy scalar or a 0-d array."""
    if isinstance(x, Tracer):
        return type(x) is UnionTracer or (not x.traced_type.shape and dtype_of(x).kind in _RANKS)
    is_numpys = isinstance(x, np.generic) or (type(x) is np.ndarray and not x.ndim)
    return x.dtype.kind in _RANKS if is_numpys else type(x) in _PYTHON_DTYPES


def is_constant(number: Any) -> bool:
    return not isinstance(number, Tracer | np.ndarray)


def is_huge(number: Any) -> bool:
    return type(number) is int and not -(2**63) <= number < 2**63


def dtype_of(number: Any) -> DType:
    """For a Python number, the dtype that NumPy gives it by default."""
    if isinstance(number, Tracer):
        return number.traced_type.dtype
    return _PYTHON_DTYPES.get(type(number)) or number.dtype


@dataclass(frozen=True)
class UnionMember:
    """One class that a number may have. With a ``spelling``, it is always that ``constant``."""

    kind: Kind
    dtype: DType
    spelling: str | None
    constant: Any = field(compare=False)
    is_counter: bool

    @staticmethod
    def of(number: Any) -> UnionMember:
        spelling = (hex if is_huge(number) else repr)(number) if is_constant(number) else None
        constant = None if spelling is None else number
        return UnionMember(
            kind_of(number), dtype_of(number), spelling, constant, is_counter(number)
        )

    @property
    def key(self) -> tuple[int, int, str, str]:
        """Equal for the numbers that one member holds. No value could hold a huge integer."""
        huge = self.spelling if self.spelling and is_huge(self.constant) else ""
        return _KINDS.index(self.kind), _RANKS[self.dtype.kind], self.dtype.str, huge

    def joined(self, other: UnionMember) -> UnionMember:
        if self == other:
            return self
        both_count = self.is_counter and other.is_counter
        return replace(self, spelling=None, constant=None, is_counter=both_count)


@dataclass(frozen=True)
class UnionType:
    """The classes that a number may have.

    Its *parts* are a value for each of ``dtypes``, and a flag for each member but the last. Each
    value holds the number whichever member is chosen, if that ``converts`` to its dtype. So a
    Python float and a float64 share one value, and cost nothing while no one reads their flag.
    """

    members: tuple[UnionMember, ...]

    @staticmethod
    def of(numbers: Sequence[Any]) -> UnionType:
        found: dict[Any, UnionMember] = {}
        for member in (UnionMember.of(each) for number in numbers for each in members_of(number)):
            key = member.key
            found[key] = found.get(key, member).joined(member)
        return UnionType(tuple(found[key] for key in sorted(found)))

    @functools.cached_property
    def dtypes(self) -> tuple[DType, ...]:
        return tuple(dict.fromkeys(x.dtype for x in self.members if x.spelling is None))

    @property
    def types(self) -> list[ArrayType]:
        """Those of its parts."""
        return [ArrayType((), dtype) for dtype in self.dtypes] + [FLAG] * (len(self.members) - 1)

    def holds(self, number: Any) -> bool:
        own = {member.key: member for member in self.members}
        given = map(UnionMember.of, members_of(number))
        return all(x.key in own and own[x.key].joined(x) == own[x.key] for x in given)

    def parts(self, number: Any) -> list[Any]:
        """Values or tracers, with None for each that nobody reads while this number is held."""
        keys = [UnionMember.of(member).key for member in members_of(number)]
        flags = (
            flag_of(number, keys.index(member.key)) if member.key in keys else _FALSE
            for member in self.members[:-1]
        )
        return [*(converted(number, dtype) for dtype in self.dtypes), *flags]

    def values(self, number: Any) -> list[Value]:
        return [
            filled((), 0, type.dtype) if part is None else value_of(part)
            for part, type in zip(self.parts(number), self.types, strict=True)
        ]

    def build(self, parts: Iterator[Any]) -> Any:
        """The number that has these parts, which is no union if its flags are known."""
        casts = {dtype: _scalar(next(parts)) for dtype in self.dtypes}
        members = [_member(member, casts) for member in self.members]
        flags = [_scalar(next(parts)) for _ in members[1:]]
        for position in reversed(range(len(flags))):
            if (known := flags[position].known()) is not None:
                if known:
                    return members[position]
                del members[position], flags[position]
        return UnionTracer(members, flags, casts) if flags else members[0]


def value_of(part: Any) -> Value:
    """A part, or a member that is not constant. Passing on what may be unassigned is no use."""
    if isinstance(part, ArrayTracer):
        return part.elements()
    return Value(ops.as_value(part.content).atom) if isinstance(part, NumberTracer) else part


def _scalar(part: Any) -> ScalarTracer:
    if type(part) is ScalarTracer and part.assigned is None:
        return part
    if isinstance(part, NumberTracer) and isinstance(part.source, Tracer):  # It stays unread.
        scalar = ScalarTracer(part.source)
        scalar.row_of = part.row_of
        return scalar
    return ScalarTracer(value_of(part))


def _member(member: UnionMember, casts: dict[DType, ScalarTracer]) -> Any:
    if member.spelling is not None:
        return member.constant
    value = casts[member.dtype]
    if member.kind is Kind.ARRAY:
        return fresh_array(value.read(), ())
    number = (PythonTracer if member.kind is Kind.PYTHON else ScalarTracer)(value.source)
    number.is_counter, number.row_of = member.is_counter, value.row_of
    return number


def narrowed(union: UnionTracer, are_possible: Sequence[bool]) -> Any:
    """The union, where a guard has shown that only some of its members can be chosen."""
    positions = [position for position, is_possible in enumerate(are_possible) if is_possible]
    members = [union.members[position] for position in positions]
    flags = [union.flags[position] for position in positions[:-1]]
    union.check_assigned()
    return UnionTracer(members, flags, union.casts) if flags else members[0]


def flag_of(number: Any, position: int) -> Any:
    """Whether the member at ``position`` is the chosen one, as a value or a tracer."""
    if type(number) is not UnionTracer:
        return _TRUE
    if position < len(number.flags):
        return number.flags[position]
    return ~functools.reduce(operator.or_, map(value_of, number.flags))


def is_among(union: UnionTracer, are_meant: Sequence[bool]) -> Value:
    """Whether the chosen member is one of those that are meant, of which there are some."""
    flags = (flag_of(union, position) for position, is_meant in enumerate(are_meant) if is_meant)
    return functools.reduce(operator.or_, map(value_of, flags))


def converts(number: Any, dtype: DType) -> bool:
    """Whether a number that is no union has a value in ``dtype``, if only a rounded one."""
    own = dtype_of(number)
    if dtype.kind not in "iu" or own.kind not in "iu":
        return _RANKS[own.kind] <= _RANKS[dtype.kind] and not is_huge(number)
    limits = np.iinfo(dtype)
    return (
        limits.min <= int(number) <= limits.max if is_constant(number) else np.can_cast(own, dtype)
    )


def is_exact_in(number: Any, dtype: DType) -> bool:
    """Whether a number that is no union ``converts`` without rounding."""
    own = dtype_of(number)
    if own == dtype or not converts(number, dtype):
        return own == dtype and not is_huge(number)
    if is_constant(number):
        item = number.item() if isinstance(number, np.generic) else number
        return bool(constant_in(number, dtype).item() == item or item != item)
    is_long = own.kind in "iu" and own.itemsize == 8 and not is_counter(number)
    return np.can_cast(own, dtype) and not is_long


def constant_in(number: Any, dtype: DType) -> Any:
    """A constant that ``converts``, as a NumPy scalar."""
    with np.errstate(all="ignore"):
        return dtype.type(number)


def converted(number: Any, dtype: DType) -> Any:
    """A part that holds the number in ``dtype`` wherever it ``converts``, or None if nowhere."""
    if type(number) is not UnionTracer:
        if not converts(number, dtype):
            return None
        if is_constant(number):
            return filled((), constant_in(number, dtype), dtype)
        part = number if isinstance(number, Tracer) else to_value(number)
        return part if dtype_of(number) == dtype else emit(convert, value_of(part), dtype=dtype)
    if not number.has_array:  # An array may have been written since.
        if dtype in number.casts:
            return number.casts[dtype]
        for own, part in number.casts.items():
            is_wider = dtype.kind not in "iu" or np.can_cast(own, dtype)
            is_wider = is_wider and _RANKS[own.kind] <= _RANKS[dtype.kind]
            if is_wider and all(is_exact_in(member, own) for member in number.members):
                return emit(convert, value_of(part), dtype=dtype)
    parts = [converted(member, dtype) for member in number.members]
    return _selected(number.flags, parts)


def as_scalar(number: Any, dtype: DType, kind: Kind = Kind.SCALAR) -> Any:
    """A union as a plain scalar of ``dtype``, on the paths where it ``converts``."""
    number.check_assigned()
    part = converted(number, dtype)
    part = filled((), 0, dtype) if part is None else part
    return PythonTracer(value_of(part)) if kind is Kind.PYTHON else _scalar(part)


def _selected(flags: Sequence[Any], parts: Sequence[Any]) -> Any:
    """The part whose flag holds, or else the last. None stands for any value."""
    result = parts[-1]
    for flag, part in zip(flags, parts, strict=False):
        if part is not None and result is not None:
            result = _either(value_of(flag), value_of(part), value_of(result))
        elif part is not None:
            result = part
    return result


def _either(flag: Value, a: Value, b: Value) -> Value:
    first, second = uniform(a), uniform(b)
    are_constants = first is not None and second is not None
    if a.atom is b.atom or (are_constants and first.tobytes() == second.tobytes()):
        return a
    if a.dtype == bool and are_constants:
        return flag if first else ~flag
    if (known := uniform(flag)) is not None:
        return a if known else b
    return emit(select_primitive, flag, a, b)


def join(flags: Sequence[Any], numbers: Sequence[Any], covered: Sequence[bool] = ()) -> Any:
    """The number whose flag holds, or else the last. No two of the flags hold at once.

    A number is ``covered`` if the last one's value equals it wherever its own flag holds.
    """
    for number in numbers:
        if isinstance(number, Tracer):
            number.check_assigned()
    type = UnionType.of(numbers)
    rows = [type.parts(number) for number in numbers]
    if any(covered) and (dtype := dtype_of(numbers[-1])) in type.dtypes:
        for row, is_covered in zip(rows, covered, strict=False):
            column = type.dtypes.index(dtype)
            row[column] = None if is_covered else row[column]
    columns = (_selected(flags, column) for column in zip(*rows, strict=True))
    result = type.build(map(value_of, columns))
    _note_arrays(result, numbers)
    return result


def _note_arrays(result: Any, sources: Sequence[Any]) -> None:
    for array in arrays_in(result):
        for source in (each for number in sources for each in arrays_in(number)):
            array.buffer.may_alias(source.buffer, "which array it is depends on a traced value")


def arrays_in(leaf: Any) -> list[ArrayTracer]:
    """The leaf if it is an array, or the members of a union that are."""
    return [member for member in members_of(leaf) if isinstance(member, ArrayTracer)]


def column_of(parts: Sequence[Any], dtype: DType) -> Value:
    """A vector of parts, with one window for each run that a rolled loop has stored."""
    filler = filled((), 0, dtype)
    return stacked([_scalar(filler if part is None else part) for part in parts])


def gathered(numbers: Sequence[Any], position: Start) -> Any:
    """``numbers[position]``, for a position that has been checked."""
    type = UnionType.of(numbers)
    columns = zip(zip(*map(type.parts, numbers), strict=True), type.types, strict=True)
    parts = (
        Window((AxisSlice(position),), ()).read(column_of(x, each.dtype)) for x, each in columns
    )
    result = type.build(parts)
    _note_arrays(result, numbers)
    return result


def picked(flags: Sequence[Any], options: Sequence[Any]) -> Any:
    """The first option whose real flag holds, or else the last."""
    return next(itertools.compress(options, flags), options[-1])
