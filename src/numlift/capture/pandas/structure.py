"""pandas objects as containers, which loops, branches, transforms and results take apart."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numlift.capture import trees
from numlift.capture.pandas import columns, questions, tables
from numlift.capture.pandas.alignment import have_equal_labels
from numlift.capture.pandas.labels import Label
from numlift.capture.pandas.library import Unimplemented, is_stand_in, pandas
from numlift.capture.pandas.sources import (
    Selection,
    Slice,
    Source,
    holds_numbers,
    recording,
)
from numlift.capture.pandas.stand_ins import Held, StandIn, seen, with_attrs
from numlift.capture.pandas.tables import Table
from numlift.capture.signals import refusal
from numlift.capture.state.recording import active
from numlift.capture.tracer import ArrayTracer, Tracer
from numlift.ir.value import Value


@dataclass(frozen=True, eq=False)
class SeriesLabels:
    """All of a Series but its array, which is then its only leaf."""

    index: Selection
    name: Source

    def __eq__(self, other: object) -> bool:
        is_like = isinstance(other, SeriesLabels)
        return is_like and self.index.is_same(other.index) and self.name == other.name  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return 0


def open_labelled(value: Any) -> trees.Opened | None:
    if not is_stand_in(value):
        if not holds_numbers(array := value._values):
            return None
        if active.recording is None:
            labels = SeriesLabels(Selection.of(value.index), Source(value.name))
            return trees.Opened([array], range(1), labels)
    content = (value := seen(value))._held.content
    if type(content) not in (Table, Selection, Label):
        return None
    is_series = isinstance(content, Table) and content.is_series
    if is_series and columns.is_numeric(content.column) and _has_constant_selectors(content.index):
        return trees.Opened([content.values], range(1), SeriesLabels(content.index, content.header))
    return trees.Opened([content], range(1), value._class)


def _has_constant_selectors(index: Selection) -> bool:
    return all(type(selector) in (Slice, np.ndarray) for selector in index.selectors)


def close_labelled(extra: Any, children: Sequence[Any]) -> Any:
    (content,) = children
    if isinstance(extra, SeriesLabels):
        if not (isinstance(content, np.ndarray | Value) and content.ndim == 1):
            return content  # A transform has taken one element, or added an axis.
        content, extra = tables.series(content, extra.index, extra.name), pandas().Series
    if isinstance(content, Table):
        is_real = any(type(column) is np.ndarray for column in content.columns)
        if is_real or active.recording is None:
            return tables.to_real(content)
    elif active.recording is None:
        if isinstance(content, Source):
            return content.example
        selection = content.column if isinstance(content, Label) else content
        real = tables.real_selection(selection)
        return real if isinstance(content, Label) else real.view()
    return StandIn(extra, Held(content))


def children_like(extra: Any, value: Any) -> Sequence[Any] | None:
    """The children of a tangent, or of another value that must have a structure's labels."""
    if not trees.is_labelled(value):
        return [value] if isinstance(extra, SeriesLabels) else None
    opened = open_labelled(value)
    if opened is None or isinstance(extra, SeriesLabels) != isinstance(opened.extra, SeriesLabels):
        return None
    if isinstance(extra, SeriesLabels) and not have_equal_labels(extra.index, opened.extra.index):
        raise refusal(
            "a Series is paired with another that has different labels",
            "Give it the same index with .reindex",
        )
    return opened.children


def pin(value: Any) -> None:
    """Guard all of a stand-in that is not traced, so that a real object can be made from it."""
    if is_stand_in(value) and isinstance(content := value._held.content, Table | Selection | Label):
        for source in trees.flatten(content, lambda part: isinstance(part, Source))[0]:
            source.fixed()


class _Fetched(Source):
    """A part of a result that each call takes from the caller's objects."""

    def __init__(self, source: Source) -> None:
        assert source.path is not None
        super().__init__(source.example, source.path)
        self.box = [source.example]  # Names and None cannot be told apart by identity.
        recording().locate(self.box, source.path.apply(_boxed))


def _boxed(value: Any) -> list[Any]:
    return [value]


trees.register_container(_Fetched, lambda x: ((x.box,), None), lambda _, boxes: Source(boxes[0][0]))


def open_result(value: Any) -> trees.Opened:
    """One level of a pandas object that each call makes anew, with no guard on its labels."""
    stand_in, state = seen(value), recording()
    content, origin = stand_in._held.content, stand_in._held.origin
    if isinstance(content, Table) and state in with_attrs:
        why = "a pandas object leaves the function, and numlift does not pass on `attrs`"
        raise refusal(why, "Clear the `attrs` of the data, or return .to_numpy()")

    def delivered(part: Any) -> Any:
        if isinstance(part, Source):
            return Source(part.fixed()) if part.is_fixed or not part.path else _Fetched(part)
        return (
            part.copy()
            if isinstance(part, ArrayTracer) and id(part) not in state.exported
            else part
        )

    if isinstance(content, Table | Selection | Label):
        parts, structure = trees.flatten(content, lambda x: isinstance(x, Source | Tracer))
        return trees.Opened([structure.unflatten(map(delivered, parts))], range(1), stand_in._class)
    try:
        root = origin and questions.ask(origin)
    except Unimplemented:
        root = None
    if root is None or root.path is None:
        why = f"numlift cannot make this {stand_in._class.__name__} anew at each call"
        raise refusal(why, "Return a Series, a DataFrame or an array")
    return trees.Opened([_Fetched(Source(root.value, root.path))], range(1), stand_in._class)
