"""The functions that run on the workers, and the messages that they take."""

from __future__ import annotations

import functools
import os
import pickle
import sys
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numlift.api import engine_choice
from numlift.api.groups import has_index
from numlift.api.rows import by_column
from numlift.capture import trees
from numlift.capture.signals import GuardFailed
from numlift.capture.state.logged_calls import Call
from numlift.engines.base import Executable
from numlift.ir.tracebacks import HiddenFrames

Columns = Sequence[NDArray[Any]]  # Arrays with the same rows.

_MOST_PROGRAMS = 32
_compiling = threading.Lock()


class Parcel:
    """Carries a value to a task whole. Dask would look through a container for keys and futures."""

    def __init__(self, value: Any) -> None:
        self.value = value


def unpacked(parcel: Parcel) -> Any:
    return parcel.value


def kept(value: Any) -> Any:
    """The same value, as the result of a task on another worker."""
    return value


class ColumnBlock(list[NDArray[Any]]):
    """The columns of one block of a Dask collection."""

    labels: tuple[int, int] | None = None  # If it has an index, the ``checksums`` of that.


def checksums(index: Any) -> tuple[int, int]:
    """The sum of the labels' hashes, and that sum weighted by position."""
    hashes = sys.modules["pandas"].util.hash_pandas_object(index).to_numpy()
    return int(hashes.sum()), int((hashes * np.arange(len(hashes), dtype=np.uint64)).sum())


def labels_of(block: ColumnBlock) -> tuple[int, int] | None:
    return block.labels


def columns_of(block: Any, count: int, categories: Parcel) -> Columns:
    """The ``count`` arrays of numbers in one block. ``categories`` has those of coded columns."""
    if categories.value:
        block = block.copy()
    for name, known in categories.value.items():
        block[name] = block[name].astype("category").cat.set_categories(known)
    columns = ColumnBlock(map(trees.as_array, trees.flatten(by_column(block, categories.value))[0]))
    if has_index(block):
        columns.labels = checksums(block.index)
    if len(block) and len(columns) != count:
        raise TypeError(
            f"a partition has {len(columns)} columns of numbers, but its Dask collection declares "
            f"{count}.\n  Correct the collection's dtypes, for example with .astype(float)."
        )
    return columns


def describe(columns: Columns) -> list[tuple[tuple[int, ...], np.dtype[Any]]]:
    return [(column.shape, column.dtype) for column in columns]


def assemble(plan: Parcel, *blocks: Columns) -> Columns:
    """One partition. For each source, ``plan`` has empty columns, the cuts of its blocks, and
    the order in which to take the rows that those give.
    """
    remaining, assembled = iter(blocks), []
    for empties, cuts, order in plan.value:
        pieces = [[column[cut] for column in next(remaining)] for cut in cuts]
        for empty, *parts in zip(empties, *pieces, strict=True):
            whole = parts[0] if len(parts) == 1 else np.concatenate([empty, *parts])
            assembled.append(np.require(whole[order], empty.dtype, ["C", "A"]))
    return assembled


class Bundle(NamedTuple):
    """What stays on each worker for one program, beside the rows."""

    pickled: bytes  # The engine, its device, the program, and the functions that this calls.
    constants: dict[int, Any]  # The large inputs, by position.


class Request(NamedTuple):
    """What travels to a worker at each evaluation."""

    inputs: dict[int, Any]  # The parameters and other small inputs, by position.
    row_inputs: Sequence[int]  # The positions of the first row's number, and of the columns.
    spans: Sequence[range]  # The global row numbers of each partition.


def evaluate(parcel: Parcel, bundle: Bundle, *parts: Columns) -> list[Any] | GuardFailed:
    """The program's outputs for each partition. Each may come as several parts, of its columns."""
    request: Request = parcel.value
    with _compiling:
        executable, objects = _compiled(bundle.pickled)
    outputs, width = [], len(parts) // len(request.spans)
    for number, span in enumerate(request.spans):
        columns = [x for part in parts[number * width : (number + 1) * width] for x in part]
        rows = zip(request.row_inputs, (np.int64(span.start), *columns), strict=True)
        inputs = {**request.inputs, **bundle.constants, **dict(rows)}
        _check_length(columns, span)
        try:
            with HiddenFrames(), Call().attempt(objects, may_retry=False):
                outputs.append(executable(*(inputs[k] for k in range(len(inputs)))))
        except GuardFailed as failure:  # No error: the client captures another path.
            return failure
    return outputs


def _check_length(columns: Columns, span: range) -> None:
    if any(len(column) != len(span) for column in columns):
        raise ValueError(
            f"a partition that had {len(span)} rows was lost, and came back with another number."
            "\n  Make the Dask collection give the same rows each time that it is computed."
        )


@functools.lru_cache(_MOST_PROGRAMS)
def _compiled(pickled: bytes) -> tuple[Executable, dict[int, Any]]:
    from distributed import get_worker

    engine, device, program, objects = pickle.loads(pickled)
    worker = get_worker()
    has_own_process = not worker.address.startswith("inproc:")
    if engine == "native" and has_own_process and not os.environ.get("NUMLIFT_THREADS"):
        engine_choice.set_threads(worker.state.nthreads)  # Its machine may hold others.
    return engine_choice.compile_for(engine, program, device), objects
