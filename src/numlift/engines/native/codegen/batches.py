"""Sharing out among the threads a batch of items that someone else's routine works on."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from numlift.engines.native.codegen.frame import WORK_PER_MICROSECOND, ChunkFrame, Frame
from numlift.engines.native.llvm.text import Register
from numlift.engines.native.plan.nodes import INT64, Scalar, Strided, estimate, size_range
from numlift.ir import Size

_CHUNK_WORK = 60 * WORK_PER_MICROSECOND


class Batch(NamedTuple):
    frame: Frame
    arrays: list[Strided]
    length: Register
    """How many items along the first axis of each array are to be done."""


@contextlib.contextmanager
def in_batches(
    frame: Frame, arrays: Sequence[Strided], work_each: Size, multiple: int = 1
) -> Iterator[Batch]:
    """Emit code for one part of the first axis. The parts depend on the shapes alone."""
    total = arrays[0].shape[0]
    length = max(_CHUNK_WORK // max(estimate(work_each), 1) // multiple, 1) * multiple
    if size_range(total).high <= length:
        yield Batch(frame, list(arrays), frame.size(total))
        return
    chunk = ChunkFrame(frame)
    first = chunk.number * length
    start = Scalar(first, INT64)
    parts = [replace(x, offset=(*x.offset, (start, x.strides[0]))) for x in arrays]
    yield Batch(chunk, parts, (chunk.size(total) - first).intrinsic("smin", length))
    chunk.launch((frame.size(total) + (length - 1)).binary("udiv", length))
