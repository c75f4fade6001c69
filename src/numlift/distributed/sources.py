"""Reads local arrays and Dask collections, and cuts them all into the same partitions."""

from __future__ import annotations

import itertools
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from numlift.api.groups import has_index, is_dask
from numlift.api.rows import by_column
from numlift.capture import trees
from numlift.capture.pandas.axes import unequal_labels
from numlift.distributed import tasks
from numlift.distributed.cluster import Cluster
from numlift.distributed.tasks import Columns, Parcel
from numlift.ops.refusals import misuse
from numlift.transforms.on_demand import OnDemand

_REMEDY = "Put the rows on the first axis, and pass what all rows share after the draws"


class Labels(NamedTuple):
    """The row labels of one source: its index, or for a Dask collection only a checksum of that."""

    name: str
    pandas_index: Any = None
    checksum: int | None = None

    def agrees_with(self, other: Labels) -> bool:
        if self.checksum is None and other.checksum is None:
            return bool(self.pandas_index.equals(other.pandas_index))
        ours, theirs = (
            tasks.checksums(x.pandas_index)[1] if x.checksum is None else x.checksum
            for x in (self, other)
        )
        return ours == theirs


def common_labels(found: Iterable[Labels | None]) -> Labels | None:
    """Rows are paired by position, so all sources that have labels must have the same."""
    first, *others = [labels for labels in found if labels is not None] or [None]  # type: ignore[list-item]
    for other in others:
        if not first.agrees_with(other):
            raise unequal_labels("rowwise", first.name, other.name)
    return first


class RowSource(NamedTuple):
    """One array or table. Its blocks are futures of columns, or one set of columns at hand."""

    name: str
    structure: trees.Structure
    empties: Columns  # Its columns, without rows.
    blocks: Sequence[Any]
    lengths: Sequence[int]
    is_remote: bool
    labels: Labels | None = None
    order: Any = None  # Which of its rows each row of the partitions is, unless it is the same.

    def stand_in(self, rows: int) -> Any:
        zeros = (np.zeros((rows, *empty.shape[1:]), empty.dtype) for empty in self.empties)
        return self.structure.unflatten(zeros)

    def cuts(self, span: range) -> tuple[list[tuple[Any, Any]], Any]:
        """The blocks that hold these rows and where, and the order to take what they give in."""
        wanted: Any = span
        order: Any = slice(None)
        cuts: list[tuple[Any, Any]] = []
        if self.order is not None:
            wanted, order = np.unique(self.order[span.start : span.stop], return_inverse=True)
        for block, held in zip(self.blocks, spans_of(self.lengths), strict=True):
            part = wanted[bisect_left(wanted, held.start) : bisect_left(wanted, held.stop)]
            if isinstance(part, range) and part:
                cuts.append((block, slice(part.start - held.start, part.stop - held.start)))
            elif len(part):
                cuts.append((block, np.subtract(part, held.start)))
        return cuts, order


def spans_of(lengths: Sequence[int]) -> list[range]:
    return [range(*ends) for ends in itertools.pairwise(itertools.accumulate(lengths, initial=0))]


def holds_rows(value: Any) -> bool:
    is_table = isinstance(value, np.ndarray) and value.dtype.names is not None
    return is_table or trees.is_leaf(value) or trees.is_pandas(value, "DataFrame") or is_dask(value)


def is_draws(value: Any) -> bool:
    return isinstance(value, OnDemand)


def open_container(value: Any) -> trees.Opened | None:
    """The arrays inside ``Draws`` are no rows."""
    return None if is_draws(value) else trees.open_unlabelled(value)


def read(cluster: Cluster, name: str, value: Any) -> RowSource:
    """For a Dask collection this computes the blocks, since its metadata need not be true."""
    if not is_dask(value):
        coded = value.columns if trees.is_pandas(value, "DataFrame") else ()
        leaves, structure = trees.flatten(by_column(value, coded), open_container=open_container)
        columns = list(map(trees.as_array, leaves))
        if not np.shape(value):
            raise misuse(np.exceptions.AxisError, f"rowwise: {name} is a scalar", _REMEDY)
        empties = _empties(name, [tasks.describe(columns)])
        labels = Labels(name, value.index) if has_index(value) else None
        return RowSource(name, structure, empties, [columns], [len(value)], False, labels)
    if not getattr(value, "ndim", 0):
        problem = f"rowwise: {name} is a Dask {type(value).__name__}, with no rows"
        raise misuse(TypeError, problem, "Pass a Dask array, data frame or series")
    categories = _known_categories(value)
    declared, structure = trees.flatten(
        by_column(value._meta, categories), open_container=open_container
    )
    declared = list(map(trees.as_array, declared))
    if not declared:
        raise misuse(TypeError, f"rowwise: {name} holds no numbers", "Convert it with .astype")
    if hasattr(value, "rechunk"):
        value = value.rechunk(dict.fromkeys(range(1, value.ndim), -1))
    blocks = cluster.compute_blocks(value, tasks.columns_of, len(declared), Parcel(categories))
    found = cluster.gather(cluster.client.map(tasks.describe, blocks, pure=False))
    lengths = [columns[0][0][0] if columns else 0 for columns in found]
    filled = list(itertools.compress(found, lengths))
    nothing = [((0, *value.shape[1:]) if x.ndim > 1 else (0,), x.dtype) for x in declared]
    empties = _empties(name, filled or [nothing])
    labels = None
    if has_index(value._meta):
        sums = cluster.gather(cluster.client.map(tasks.labels_of, blocks, pure=False))
        terms = (span.start * a + b for span, (a, b) in zip(spans_of(lengths), sums, strict=True))
        labels = Labels(name, checksum=sum(terms) % 2**64)
    return RowSource(name, structure, empties, blocks, lengths, True, labels)


def _known_categories(collection: Any) -> dict[Any, Any]:
    """The categories of each column of a Dask data frame that declares them."""
    if not trees.is_pandas(meta := collection._meta, "DataFrame"):
        return {}
    names = meta.select_dtypes("category").columns
    return {name: meta[name].cat.categories for name in names if collection[name].cat.known}


def _empties(name: str, blocks: Sequence[Sequence[tuple[tuple[int, ...], Any]]]) -> Columns:
    """Columns without rows, with the dtypes that joining the blocks would give."""
    empties = []
    for column in zip(*blocks, strict=True):
        first, *others = dict.fromkeys(shape[1:] for shape, _ in column)
        if others:
            problem = f"rowwise: {name} has rows of shape {first} and of shape {others[0]}"
            raise misuse(ValueError, problem, "Give every block the same columns")
        empties.append(np.empty((0, *first), np.result_type(*{dtype for _, dtype in column})))
    return empties


def choose_spans(sources: Sequence[RowSource], workers: int) -> list[range]:
    """The partitions: those of the largest Dask collection, or else one for each worker."""
    if not sources:
        raise misuse(ValueError, "rowwise: the data holds no array", _REMEDY)
    remote = [source for source in sources if source.is_remote]
    if remote:
        lengths = max(remote, key=_bytes_in_row).lengths
    else:
        size, longer = divmod(sources[0].lengths[0], workers)
        lengths = [size + (number < longer) for number in range(workers)]
    return list(filter(None, spans_of(lengths))) or [range(0)]


def _bytes_in_row(source: RowSource) -> int:
    return sum(np.zeros(empty.shape[1:], empty.dtype).nbytes for empty in source.empties)


def partition(cluster: Cluster, sources: Sequence[RowSource], spans: Sequence[range]) -> list[Any]:
    """For each span, a future of all the sources' columns."""
    for source in sources:
        wanted = spans[-1].stop if source.order is None else source.order.max() + 1
        if (rows := sum(source.lengths)) != wanted:
            problem = f"rowwise: {source.name} has {rows} rows, but the data has {wanted}"
            raise misuse(ValueError, problem, _REMEDY)
    return [_assembled(cluster, sources, span) for span in spans]


def _assembled(cluster: Cluster, sources: Sequence[RowSource], span: range) -> Any:
    plan, blocks = [], []
    for source in sources:
        cuts, (found, order) = [], source.cuts(span)
        for block, cut in found:
            if not source.is_remote:  # Only these rows are sent, as they are now.
                block, cut = cluster.send([np.array(x[cut]) for x in block]), slice(None)
            blocks.append(block)
            cuts.append(cut)
        plan.append((source.empties, cuts, order))
    return cluster.submit(tasks.assemble, Parcel(plan), *blocks)
