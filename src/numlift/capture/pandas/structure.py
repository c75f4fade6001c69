"""Flattening and rebuilding pandas objects as pytrees, for control flow and transforms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numlift.capture import trees
from numlift.capture.pandas import columns, queries, tables
from numlift.capture.pandas.alignment import have_equal_labels
from numlift.capture.pandas.labels import Label
from numlift.capture.pandas.library import Unimplemented, is_proxy, pandas
from numlift.capture.pandas.proxies import Held, PandasProxy, seen, with_attrs
from numlift.capture.pandas.sources import DataSource, Selection, Slice, holds_numbers, recording
from numlift.capture.pandas.tables import DataTable
from numlift.capture.signals import refusal
from numlift.capture.state.recording import active
from numlift.capture.tracer import ArrayTracer, Tracer
from numlift.ir.value import Value


@dataclass(frozen=True, eq=False)
class SeriesLabels:
    """All of a Series but its array, which is then its only leaf."""

    index: Selection
    name: DataSource

    def __eq__(self, other: object) -> bool:
        is_like = isinstance(other, SeriesLabels)
        return is_like and self.index.is_same(other.index) and self.name == other.name  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return 0


def open_labelled(value: Any) -> trees.Opened | None:
    if not is_proxy(value):
        if not holds_numbers(array := value._values):
            return None
        if active.recording is None:
            labels = SeriesLabels(Selection.of(value.index), DataSource(value.name))
            return trees.Opened([array], range(1), labels)
    content = (value := seen(value))._held.content
    if type(content) not in (DataTable, Selection, Label):
        return None
    is_series = isinstance(content, DataTable) and content.is_series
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
    if isinstance(content, DataTable):
        is_real = any(type(column) is np.ndarray for column in content.columns)
        if is_real or active.recording is None:
            return tables.to_real(content)
    elif active.recording is None:
        if isinstance(content, DataSource):
            return content.value
        selection = content.column if isinstance(content, Label) else content
        real = tables.real_selection(selection)
        return real if isinstance(content, Label) else real.view()
    return PandasProxy(extra, Held(content))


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
    """Guard all of a proxy that is not traced, so that a real object can be made from it."""
    if is_proxy(value) and isinstance(
        content := value._held.content, DataTable | Selection | Label
    ):
        for source in trees.flatten(content, lambda part: isinstance(part, DataSource))[0]:
            source.fixed()


class _Fetched(DataSource):
    """A part of a result that each call takes from the caller's objects."""

    def __init__(self, source: DataSource) -> None:
        assert source.path is not None
        super().__init__(source.value, source.path)
        self.box = [source.value]  # Names and None cannot be told apart by identity.
        recording().locate(self.box, source.path.apply(_boxed))


def _boxed(value: Any) -> list[Any]:
    return [value]


trees.register_container(
    _Fetched, lambda x: ((x.box,), None), lambda _, boxes: DataSource(boxes[0][0])
)


def open_result(value: Any) -> trees.Opened:
    """One level of a pandas object that each call makes anew, with no guard on its labels."""
    proxy, state = seen(value), recording()
    content, origin = proxy._held.content, proxy._held.origin
    if isinstance(content, DataTable) and state in with_attrs:
        why = "a pandas object leaves the function, and numlift does not pass on `attrs`"
        raise refusal(why, "Clear the `attrs` of the data, or return .to_numpy()")

    def delivered(part: Any) -> Any:
        if isinstance(part, DataSource):
            return DataSource(part.fixed()) if part.is_fixed or not part.path else _Fetched(part)
        return (
            part.copy()
            if isinstance(part, ArrayTracer) and id(part) not in state.exported
            else part
        )

    if isinstance(content, DataTable | Selection | Label):
        parts, structure = trees.flatten(content, lambda x: isinstance(x, DataSource | Tracer))
        return trees.Opened([structure.unflatten(map(delivered, parts))], range(1), proxy._class)
    try:
        root = origin and queries.ask(origin)
    except Unimplemented:
        root = None
    if root is None or root.path is None:
        why = f"numlift cannot make this {proxy._class.__name__} anew at each call"
        raise refusal(why, "Return a Series, a DataFrame or an array")
    return trees.Opened([_Fetched(DataSource(root.value, root.path))], range(1), proxy._class)
