"""Checking the labels of pandas objects that a joint model pairs by position, as plain arrays."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from numlift.capture import trees
from numlift.capture.pandas.axes import unequal_labels
from numlift.capture.pandas.library import Unimplemented, is_proxy
from numlift.ir.context import trace_context


def _is_table(value: Any) -> bool:
    return trees.is_pandas(value, "Series") or trees.is_pandas(value, "DataFrame")


def indexes_of(values: Mapping[str, Any]) -> dict[str, Any]:
    """For each value, its row labels or None."""
    return {name: value.index if _is_table(value) else None for name, value in values.items()}


class PairedLabels:
    """A block in which the arrays that had these ``indexes`` meet other data by position.

    A pandas object of the same length must have the same labels, if it is among ``data`` or if it
    is given to ``note_conversion`` within the block.
    """

    def __init__(self, noun: str, indexes: Mapping[str, Any], data: Any) -> None:
        self._noun = noun
        self._indexes = {name: index for name, index in indexes.items() if index is not None}
        for name, index in self._indexes.items():
            self.check(repr(name), index)
        for table in trees.flatten(data, _is_table, trees.open_unlabelled)[0]:
            self.check("the model's data", table.index)

    def check(self, what: str, index: Any) -> None:
        for name, own in self._indexes.items():
            try:
                ours, theirs = _real(own), _real(index)
            except Unimplemented:
                raise unequal_labels(self._noun, repr(name), what) from None
            if len(ours) == len(theirs) and not ours.equals(theirs):
                raise unequal_labels(self._noun, repr(name), what)

    def __enter__(self) -> None:
        self._outer, trace_context.paired_labels = trace_context.paired_labels, self

    def __exit__(self, *exception: object) -> None:
        trace_context.paired_labels = self._outer


def note_conversion(name: str, value: Any) -> None:
    """``value`` is about to lose any labels that it has."""
    if (paired := trace_context.paired_labels) is not None and _is_table(value):
        paired.check(name, value.index)


def _real(index: Any) -> Any:
    return index._held.content.fixed() if is_proxy(index) else index
