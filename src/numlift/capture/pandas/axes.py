"""Labels through transforms that take an axis away or add one: ``vmap``, Jacobians and Hessians."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from numlift._records import dataclass
from numlift.capture import trees
from numlift.capture.pandas.library import OnFirstUse, Unimplemented, is_proxy, pandas
from numlift.capture.signals import refusal

if TYPE_CHECKING:
    from numlift.capture.pandas import (
        alignment,
        categories,
        columns,
        indexing,
        labels,
        protocols,
        proxies,
        sources,
        tables,
    )
    from numlift.capture.pandas import structure as containers
    from numlift.capture.pandas.sources import DataSource, Selection
    from numlift.capture.pandas.structure import SeriesLabels
    from numlift.capture.pandas.tables import DataTable
else:
    alignment, categories, columns = map(OnFirstUse, ("alignment", "categories", "columns"))
    containers, indexing, labels = map(OnFirstUse, ("structure", "indexing", "labels"))
    protocols, sources = map(OnFirstUse, ("protocols", "sources"))
    proxies, tables = map(OnFirstUse, ("proxies", "tables"))


def table_of(value: Any) -> DataTable | None:
    """The contents of a proxy for a Series or a DataFrame."""
    content = value._held.content if is_proxy(value) else None
    return content if content and isinstance(content, tables.DataTable) else None


def labels_along(value: Any, axis: int) -> Selection | None:
    if (table := table_of(value)) is None or axis not in ((0, -1) if table.is_series else _AXES):
        return None
    return table.index if table.is_series or axis % 2 == 0 else sources.Selection.of(table.names)


_AXES = (0, 1, -1, -2)


def common_labels(noun: str, found: Mapping[str, Selection | None]) -> Selection | None:
    """The labels of axes that a transform pairs by position, which must therefore be equal."""
    (first, index), *others = [item for item in found.items() if item[1]] or [("", None)]
    for name, other in others:
        assert index is not None and other is not None
        try:
            are_equal = alignment.have_equal_labels(index, other)
        except Unimplemented:
            are_equal = False
        if not are_equal:
            raise unequal_labels(noun, first, name)
    return index


def unequal_labels(noun: str, first: str, second: str) -> BaseException:
    return refusal(
        f"{noun} would pair {first} with {second} by position, but their labels differ",
        "Give them one index with .reindex, or drop the labels with .to_numpy()",
    )


@dataclass(frozen=True, eq=False)
class Cells:
    """A column of other things than numbers. ``vmap`` maps the positions of its values."""

    column: Any
    positions: Any

    def value(self) -> Any:
        """What one batch element has. Several labels make a Series."""
        try:
            if isinstance(self.column, columns.MappedCategories):
                return self.column.values[self.positions]
            found = labels.value_at(self.column, self.positions)
            if np.ndim(self.positions) and isinstance(found, labels.Label):
                return labelled(found.column, [sources.default_index(self.positions.shape[0])])
            return proxies.wrap(found)
        except Unimplemented as lack:
            why = f"one value {lack} is not compiled"
            raise refusal(why, "Convert it first, for example with .astype(float)") from None


def coded_cells(column: Any) -> Cells | None:
    """A real Series of categories or text as ``Cells``, whose only array holds its codes."""
    pd, array = pandas(), column._values
    if isinstance(array, pd.Categorical):
        distinct = pd.Categorical.from_codes(np.arange(len(array.categories)), dtype=array.dtype)
        return Cells(sources.Selection.of(distinct), array.codes)
    is_text = pd.api.types.infer_dtype(array, skipna=array.dtype != object) == "string"
    if not (is_text and column.notna().any()):
        return None
    codes, distinct = categories.factorise(array)
    return Cells(sources.Selection.of(distinct), codes)


def mappable(column: Any, size: Any) -> Any:
    """A column as an array or as ``Cells``, which reads nothing until one is used."""
    if isinstance(column, columns.MappedCategories):
        return column.values
    return (
        columns.numbers(column)
        if columns.is_numeric(column)
        else Cells(column, columns.traced_np.arange(size))
    )


@dataclass(frozen=True, eq=False)
class _Mapped:
    """A pandas object that ``vmap`` is about to map, which it rebuilds as one batch element."""

    values: Any
    labels: Selection | None  # Along the axis that remains, if there is one.


def _element(labels: Selection | None, children: Sequence[Any]) -> Any:
    (values,) = children
    if isinstance(values, Cells) and not np.ndim(values.positions):
        return values.value()
    if labels is not None and np.ndim(values) == 1:
        return proxies.wrap(tables.series(values, labels, indexing.UnknownName(None)))
    return _Mapped(values, labels)


trees.register_container(Cells, lambda x: ((x.positions,), x.column), lambda c, p: Cells(c, *p))
trees.register_container(_Mapped, lambda x: ((x.values,), x.labels), _element)


def for_mapping(value: Any, axis: int) -> Any:
    """What ``vmap`` maps in place of a proxy: a row or a column of a DataFrame is a Series."""
    table = table_of(value)
    if table is not None and table.is_series:
        column = mappable(table.column, table.size)
        return _Mapped(column, None) if isinstance(column, Cells) else protocols.to_array(value)
    if table is not None and not all(map(columns.is_numeric, table.columns)):
        why = "vmap cannot map over a DataFrame with columns of other things than numbers"
        raise refusal(why, "Use nl.rowwise, or pass a dict of its columns")
    return (
        _Mapped(protocols.to_array(value), labels_along(value, axis + 1 if axis < 1 else 0))
        if table
        else protocols.to_array(value)
    )


def labelled(array: Any, axes: Sequence[Selection | None], name: DataSource | None = None) -> Any:
    """A Series or a DataFrame if one of one or two axes has labels, and otherwise the array."""
    if not any(axes) or len(axes) > 2:
        return array
    index = axes[0] or sources.default_index(array.shape[0])
    if len(axes) == 1:
        return proxies.wrap(tables.series(array, index, name))
    try:
        names = (axes[1] or sources.default_index(array.shape[1])).fixed()
    except Unimplemented:
        why = "the labels of a result's columns depend on traced values"
        raise refusal(why, "Return the Series with .to_numpy()") from None
    return proxies.wrap(tables.from_matrix(array, index, names))


def series_of(values: Any, names: list[Any]) -> Any:
    return (
        proxies.wrap(tables.series(values, pandas().Index(names))) if values.ndim == 1 else values
    )


def frame_of(values: Any, names: list[Any]) -> Any:
    index = sources.default_index(values.shape[0])
    return proxies.wrap(tables.from_matrix(values, index, pandas().Index(names)))


class Results:
    """Takes the labels off what one batch element returns, and puts them on the stacked results."""

    def __init__(self) -> None:
        self._tables: list[DataTable | None] = []

    def strip(self, result: Any) -> Any:
        leaves, structure = flatten_whole(result)
        self._tables = list(map(table_of, leaves))
        return structure.unflatten(protocols.to_array(x) if is_proxy(x) else x for x in leaves)

    def restore(self, result: Any, places: Sequence[int | None], batch: Selection | None) -> Any:
        """``places`` has the position of the new axis in each leaf, and ``batch`` its labels."""
        if not any(self._tables):
            return result
        leaves, structure = trees.flatten(result)
        for k, (table, place) in enumerate(zip(self._tables, places, strict=False)):
            if table is not None:
                axes: list[Selection | None] = [table.index]
                axes += [] if table.is_series else [sources.Selection.of(table.names)]
                if place is not None:
                    axes.insert(place % leaves[k].ndim, batch)
                leaves[k] = labelled(leaves[k], axes, table.header)
        return structure.unflatten(leaves)


def flatten_whole(tree: Any) -> tuple[list[Any], trees.Structure]:
    """Like ``trees.flatten``, but each proxy is one leaf."""
    return trees.flatten(tree, lambda x: is_proxy(x) or trees.is_leaf(x), trees.open_unlabelled)


def has_labels(structure: trees.Structure) -> bool:
    return structure.cls is trees.Labelled or any(map(has_labels, structure.parts))


def without_labels(structure: trees.Structure) -> trees.Structure:
    """The same nesting, with a plain leaf for each Series."""
    if structure.cls is not trees.Labelled:
        return replace(structure, parts=tuple(map(without_labels, structure.parts)))
    if not isinstance(structure.extra, containers.SeriesLabels):
        raise refusal(
            "this derivative would add axes to a DataFrame, or to a Series whose labels are traced",
            "Use a Series, or convert it with .to_numpy()",
        )
    return trees.LEAF


def _labels_of_leaves(structure: trees.Structure) -> Iterator[SeriesLabels | None]:
    if structure.cls in (None, trees.Labelled):
        yield from [structure.extra] * structure.leaf_count
    else:
        for part in structure.parts:
            yield from _labels_of_leaves(part)


def nest(
    levels: Sequence[tuple[trees.Structure, Sequence[int]]],
    blocks: Any,
    axes: Sequence[Selection | None] = (),
    name: DataSource | None = None,
) -> Any:
    """Nested lists of blocks as nested structures, as in a Jacobian or a Hessian.

    Each level is a structure with the number of axes of each leaf. A block has the ``axes`` that
    are given, and then those of one leaf of each level.
    """
    if not levels:
        return labelled(blocks, axes, name)
    (structure, ranks), *inner = levels
    if not axes and all(list(ranks) == [0] and each.cls is None for each, ranks in inner):
        for _ in inner:
            blocks = [block for (block,) in blocks]
        return structure.unflatten(blocks)
    plain, parts = without_labels(structure), []
    for block, rank, own in zip(blocks, ranks, _labels_of_leaves(structure), strict=True):
        more = [own.index] if own else [None] * rank
        parts.append(nest(inner, block, [*axes, *more], own.name if own else name))
    return plain.unflatten(parts)


def fix_labels(structure: trees.Structure) -> trees.Structure:
    """Guard the labels in a structure that outlives the capture."""
    if has_labels(structure):
        _fix_sources(structure)
    return structure


def _fix_sources(structure: trees.Structure) -> None:
    extra = structure.extra
    for source in (
        (extra.index.source, extra.name) if isinstance(extra, containers.SeriesLabels) else [extra]
    ):
        if isinstance(source, sources.DataSource):
            source.fixed()
    for part in structure.parts:
        _fix_sources(part)
