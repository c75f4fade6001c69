"""Lazy guards on the parts of a pandas object: its labels, its name and the arrays of its columns.

A part costs no guard until its value matters, so data with new labels reuses a program that only
passed the labels on.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from numlift.capture import trees
from numlift.capture.callees.dispatch import call_numpy
from numlift.capture.context.guards import (
    can_specialise,
    specialise,
    specialise_elements,
    specialise_shape,
)
from numlift.capture.pandas.library import Unimplemented, pandas
from numlift.capture.plain import concrete, realised
from numlift.capture.signals import refusal
from numlift.capture.state.paths import ARGS, KWARGS, Path, Test
from numlift.capture.state.recording import Recording, active
from numlift.capture.tracer import Tracer, constant
from numlift.errors import EscapedTracerError
from numlift.ops.refusals import is_supported

_PLAIN = (str, int, bool, np.ndarray)  # Equal ones are alike in every way.


def recording() -> Recording:
    if active.recording is None:
        why = "a traced pandas object is used after its transform has returned"
        raise refusal(why, "Return it from the function instead", EscapedTracerError)
    return active.recording


def read(path: Path, value: Any) -> Any:
    """``Recording.read``, but what comes from an argument is traced from the first call on."""
    state = recording()
    is_floating = isinstance(value, np.ndarray | float | np.floating)
    if is_floating and path.is_within((ARGS, KWARGS)) and not state.has_read(path):
        state.assumptions.expect_changes(path)
    return state.read(path, value)


class Key:
    """Compares indexes, arrays or names as a guard must: exactly, and by identity first."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Key) and are_identical(self.value, other.value)

    def __repr__(self) -> str:
        return "unchanged"


def are_identical(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    pd = pandas()
    if isinstance(a, pd.Index):
        is_timed = isinstance(a, pd.DatetimeIndex | pd.TimedeltaIndex)
        if a.names != b.names or (is_timed and a.freq != b.freq):
            return False
        return bool(
            a.is_(b)
            or (a.equals(b) and are_identical(a.dtype, b.dtype) and _classes(a) == _classes(b))
        )
    if isinstance(a, pd.CategoricalDtype):
        return a.ordered == b.ordered and are_identical(a.categories, b.categories)
    if isinstance(a, pd.api.extensions.ExtensionArray):
        return are_identical(a.dtype, b.dtype) and bool(a.equals(b))
    if isinstance(a, np.ndarray) and a.dtype == object:
        return bool(a.shape == b.shape and trees.exact(a.tolist()) == trees.exact(b.tolist()))
    return trees.exact(a) == trees.exact(b) and (type(a) in _PLAIN or repr(a) == repr(b))


def _classes(index: Any) -> Any:
    """What tells 1 from 1.0 and True among labels that compare equal."""
    return index.inferred_type if index.nlevels == 1 else list(index.dtypes)


def snapshot(value: Any) -> Any:
    """An equal value that later changes to ``value`` do not reach."""
    if isinstance(value, pandas().Index):
        return value.view()  # Only its names can change, and a view keeps its identity for `is_`.
    is_array = isinstance(value, np.ndarray | pandas().api.extensions.ExtensionArray)
    return value.copy() if is_array else value


def require_same(path: Path, value: Any) -> None:
    recording().require(path.apply(Key), Test.EQUALS, Key(snapshot(value)))


def require_contents(path: Path, value: Any) -> None:
    """Guard all of a real pandas object, for code that sees no proxy in its place."""
    pd = pandas()
    if isinstance(value, pd.Series | pd.DataFrame):
        recording().require(path.apply(_parts), Test.EQUALS, _parts(value.copy()))
    elif isinstance(value, pd.Index | pd.api.extensions.ExtensionArray):
        require_same(path, value)
    else:
        why = f"a {type(value).__name__} is given to code that numlift cannot see into"
        raise refusal(why, "Give it a Series or a DataFrame")


def _parts(real: Any) -> list[Key]:
    if real.ndim == 1:
        return [Key(real._values), Key(real.index), Key(real.name)]
    arrays = map(real._get_column_array, range(real.shape[1]))
    return [*map(Key, arrays), Key(real.index), Key(real.columns)]


class DataSource:
    """An index, an array or a name: a constant, or what each call finds at ``path``."""

    def __init__(self, value: Any, path: Path | None = None) -> None:
        self.value = value
        self.path = path
        self.is_fixed = path is None
        self.sibling: DataSource | None = None  # An array of numbers that has the same length.

    def fixed(self) -> Any:
        """The value, behind a guard."""
        if not self.is_fixed:
            assert self.path is not None
            if type(self.value) is bool or isinstance(self.value, type):
                recording().require(self.path, Test.IS, self.value)
            else:
                require_same(self.path, self.value)
            self.value, self.is_fixed = snapshot(self.value), True
            self.path = self.sibling = None
        # A join may change the frequency of the very index that it is given.
        return self.value.view() if isinstance(self.value, pandas().Index) else self.value

    def part(self, function: Callable[[Any], Any]) -> DataSource:
        """What ``function`` gives for the value, at each call."""
        return DataSource(function(self.value), self.path and self.path.apply(function))

    def numbers(self) -> Any:
        """The tracer of an array of numbers, which nothing may write to."""
        if self.path is None:
            return constant(self.value)
        return read(self.path, self.value)

    def size(self) -> Any:
        if self.is_fixed:
            return len(self.value)
        if self.sibling is not None:
            return self.sibling.numbers().shape[0]
        return read(self.path.apply(len), len(self.value))  # type: ignore[union-attr]

    def __eq__(self, other: object) -> bool:
        """Whether the values are identical. If so, a guard sees that they stay so."""
        if not isinstance(other, DataSource) or not are_identical(self.value, other.value):
            return False
        if self.is_fixed or other.is_fixed:
            self.fixed(), other.fixed()
        elif self.path and other.path:
            recording().relate(self.path.apply(Key), Test.EQUALS, other.path.apply(Key))
        return True

    def __hash__(self) -> int:
        return 0

    def __reduce__(self) -> tuple[Any, ...]:
        return DataSource, (self.fixed(),)

    def __repr__(self) -> str:
        labels = self.value
        return f"<{len(labels)} labels>" if isinstance(labels, pandas().Index) else repr(labels)


def common_name(a: DataSource, b: DataSource) -> DataSource:
    """The name of a result of two Series: theirs if they agree, and otherwise None."""
    if a == b:
        return a
    if not (a.is_fixed or b.is_fixed) and a.value != b.value:
        assert a.path is not None and b.path is not None
        recording().relate(a.path, Test.DIFFERS, b.path)
        return DataSource(None)
    if any(name.is_fixed and name.value is None for name in (a, b)):
        return DataSource(None)
    left, right = (pandas().Series([0], name=name.fixed()) for name in (a, b))
    return DataSource((left + right).name)


class Slice:
    """A constant slice, which unlike Python's own is hashable."""

    def __init__(self, key: slice) -> None:
        self.key = key

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Slice) and self.key == other.key

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return repr(self.key)


def as_key(selector: Any) -> Any:
    if type(selector) is Prefix:
        return slice(selector.size)
    return selector.key if type(selector) is Slice else selector


def holds_numbers(array: Any) -> bool:
    return type(array) is np.ndarray and is_supported(array.dtype)


@dataclass(frozen=True, eq=False)
class Selection:
    """Labels, or a column that has not been read as numbers: some elements of a source.

    Each selector in turn is a ``Slice``, a mask or positions, and may be traced. In a column, the
    position -1 gives a missing value.
    """

    source: DataSource
    selectors: tuple[Any, ...] = ()
    # Which masks were subscripts of a Series. Those keep the frequency of dates less often.
    subscripts: tuple[int, ...] = ()

    @staticmethod
    def of(value: Any) -> Selection:
        return Selection(DataSource(value))

    def select(self, selector: Any, is_subscript: bool = False) -> Selection:
        subscripts = self.subscripts + (len(self.selectors),) * is_subscript
        return Selection(self.source, (*self.selectors, concrete(selector)), subscripts)

    def applied_to(self, array: Any) -> Any:
        """The same selection from an array of numbers that is as long as the source."""
        for selector in self.selectors:
            array = array[as_key(selector)]
        return array

    def size(self) -> Any:
        if not self.selectors:
            return self.source.size()
        first, *rest = self.selectors
        if type(first) is Prefix:
            return Selection(self.source, tuple(rest)).applied_to(blank(first.size)).shape[0]
        return self.applied_to(blank(self.source.size())).shape[0]

    def fixed(self) -> Any:
        """The real index or array, behind guards on the source and on any traced selector."""
        return selected(self.source.fixed(), map(fixed_elements, self.selectors), self.subscripts)

    def is_same(self, other: Selection) -> bool:
        """Whether both hold identical elements at every call. False means that it is not known."""
        if len(self.selectors) != len(other.selectors):
            return False
        pairs = zip(self.selectors, other.selectors, strict=True)
        return all(is_same_selector(a, b) for a, b in pairs) and self.source == other.source


def default_index(size: Any) -> Selection:
    """The labels 0, 1, 2 and so on, for a size that may be traced."""
    if not isinstance(size := concrete(size), Tracer):
        return Selection.of(pandas().RangeIndex(size))
    return Selection(DataSource(pandas().RangeIndex(2**62)), (Prefix(size),))


@dataclass(frozen=True, eq=False)
class Prefix:
    """Selects the first so many elements, where the number is traced."""

    size: Any


def blank(size: Any) -> Any:
    return filled(size, False, np.dtype(bool))


def filled(size: Any, value: Any, dtype: Any = None) -> Any:
    """``np.full``, for a size or a value that may be traced."""
    return call_numpy(np.full, ((size,), value, dtype), {})


def is_same_selector(a: Any, b: Any) -> bool:
    a, b = concrete(a), concrete(b)
    if type(a) is type(b) is Prefix:
        return (a.size == b.size) is True or is_same_selector(a.size, b.size)
    if isinstance(a, Tracer) and isinstance(b, Tracer):
        return a.read().atom is b.read().atom
    return not isinstance(a, Tracer) and not isinstance(b, Tracer) and are_identical(a, b)


def fixed_elements(x: Any) -> Any:
    """The real value of traced integers or flags, behind a guard."""
    if type(x) is Prefix:
        return Prefix(fixed_elements(x.size))
    if not isinstance(x := realised(x), Tracer):
        return x
    if not x.traced_type.shape and x.traced_type.dtype.kind in "biu":
        value = x.read()
        if can_specialise(value):
            return x.real_of(specialise(value, "pandas"))
    elif x.traced_type.dtype.kind in "biu" and can_specialise(x.read()):
        elements = specialise_elements(specialise_shape(x.read(), "pandas"))
        if elements is not None:
            return np.array(elements)
    raise Unimplemented("with labels or options that depend on traced values")


def selected(values: Any, selectors: Any, subscripts: tuple[int, ...]) -> Any:
    """Real selectors, applied to a real index or array."""
    pd = pandas()
    for number, key in enumerate(map(as_key, selectors)):
        if isinstance(key, slice) or number in subscripts:
            values = values[key]
        elif isinstance(values, pd.Index):
            values = values.take(np.flatnonzero(key) if key.dtype == bool else key)
        elif key.dtype == bool:
            values = values[key]
        else:
            values = pd.api.extensions.take(values, np.atleast_1d(key), allow_fill=True)
            values = values if np.ndim(key) else values[0]
    return values


def _open(selection: Selection) -> tuple[Any, Any]:
    return (selection.source, *selection.selectors), selection.subscripts


trees.register_container(Selection, _open, lambda marks, x: Selection(x[0], x[1:], marks))
trees.register_container(Prefix, lambda x: ((x.size,), None), lambda _, parts: Prefix(*parts))
