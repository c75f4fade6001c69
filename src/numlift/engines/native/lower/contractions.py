"""Lowering to ``Contraction`` steps: which axes are rows and columns, and the sizes of blocks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from numlift.engines.native.lower.builder import PlanBuilder
from numlift.engines.native.lower.partition import Partitioner, step_rule
from numlift.engines.native.plan.contractions import (
    PRODUCT,
    AffineForm,
    Blocking,
    Contraction,
    TermFormula,
)
from numlift.engines.native.plan.nodes import INT64, estimate, size_range
from numlift.engines.native.plan.operands import Location, Scalar, View
from numlift.engines.native.plan.target import Target
from numlift.engines.native.prepare.contractions import contraction
from numlift.ir import Equation, Literal, Shape, Size, SourceLine
from numlift.ir.sizes import proves_at_least

_LONGEST_TILE = 14
# A right factor that meets no more tiles of rows than this is read where it lies, a few of its
# rows at a time, which the processor then prefetches.
_FEW_TILES, _STREAMS, _SHORTEST_STREAM_BYTES = 2, 8, 16 << 10
_ENOUGH_CHUNKS, _SMALLEST_CUT, _MOST_ROWS_IN_CHUNK = 16, 130, 1000
_NEAR_BYTES = 256


@step_rule(contraction)
def _contraction(partitioner: Partitioner, equation: Equation) -> list[Location]:
    buffers, params, (initial, *factors) = partitioner.buffers, equation.params, equation.operands
    is_zero = isinstance(initial, Literal) and not any(initial.value.tobytes())
    result = buffers.result(equation.results[0]) if is_zero else buffers.donate(equation, 0)
    shape = (*result.shape, *params["summed"])
    arrays = [
        _indexed(buffers.array(x), forms, shape)
        for x, forms in zip(factors, params["indices"], strict=True)
    ]
    how = {k: v for k, v in params.items() if k not in ("summed", "indices", "left_count")}
    sides = arrays[: params["left_count"]], arrays[params["left_count"] :]
    add_contraction(
        partitioner.builder, result, *sides, equation.source, accumulates=not is_zero, **how
    )
    return [result]


def _indexed(array: View, forms: Sequence[AffineForm], shape: Shape) -> View:
    pairs = list(zip(forms, array.strides, strict=True))
    strides = tuple(sum(form[1 + k] * step for form, step in pairs) for k in range(len(shape)))
    starts = [(Scalar(form[0], INT64, size_range(form[0])), step) for form, step in pairs]
    offset = (*array.offset, *(pair for pair in starts if pair[0].handle != 0))
    return View(array.memory, array.dtype, shape, strides, offset)


def add_contraction(
    builder: PlanBuilder,
    result: View,
    left: Sequence[View],
    right: Sequence[View],
    source: SourceLine | None,
    *,
    formula: TermFormula = PRODUCT,
    bounds: Sequence[AffineForm] = (),
    accumulates: bool = False,
    subtracts: bool = False,
    is_fused: bool = True,
    in_order: bool = False,
    is_watched: bool = False,
) -> None:
    """Add the step for these factors, each with the result's axes and then the summed ones.

    The result's last axis is that of the columns.
    """
    factors, shape, column = [*left, *right], left[0].shape, len(result.shape) - 1
    table = [
        (*result.strides, *(0 for _ in shape[column + 1 :])),
        *(x.strides for x in factors),
        *(bound[1:] for bound in bounds),
    ]
    axes = list(zip(shape, *table, strict=True))
    *others, columns = _merged([*(x for x in axes[:column] if x[0] != 1), axes[column]])
    is_row = [all(stride == 0 for stride in axis[2 + len(left) :][: len(right)]) for axis in others]
    stack = _merged([axis for axis, flag in zip(others, is_row, strict=True) if not flag])
    rows = _merged(list(itertools.compress(others, is_row))) or [(1, *(0 for _ in table))]
    rows.sort(key=lambda axis: min(estimate(axis[0]), _LONGEST_TILE))
    kept = [*stack, *rows, columns]
    shape, *table = zip(*kept, *_merged(axes[column + 1 :]), strict=True)
    result = replace(result, shape=shape[: len(kept)], strides=table[0][: len(kept)])
    arrays = [replace(x, shape=shape, strides=table[k]) for k, x in enumerate(factors, 1)]
    bounds = [(bound[0], *table[k]) for k, bound in enumerate(bounds, 1 + len(factors))]
    left, right = tuple(arrays[: len(left)]), tuple(arrays[len(left) :])
    blocking = _blocking(builder.target, left, right, len(stack), len(kept), bounds)
    flags = accumulates, subtracts, is_fused, in_order, is_watched and builder.may_retry
    builder.add(
        Contraction(
            result, left, right, formula, len(stack), tuple(bounds), *flags, blocking, source
        )
    )


def _merged(axes: Sequence[tuple[Size, ...]]) -> list[tuple[Size, ...]]:
    """Each axis is its extent and its strides. Neighbours that step as one become one."""
    merged: list[tuple[Size, ...]] = []
    for extent, *strides in axes:
        if merged and merged[-1][1:] == tuple(extent * stride for stride in strides):
            extent *= merged.pop()[0]
        merged.append((extent, *strides))
    return merged


def _tile(
    target: Target, rows: Size, columns: Size, lanes: int, left: int, right: int
) -> tuple[int, int]:
    """The rows and the vectors of the tile that takes the fewest cycles."""
    registers = 32 if target.is_arm or target.vector_bits == 512 else 16
    m, n = (max(estimate(size, may_grow=True), 1) for size in (rows, columns))

    def cycles(tile: tuple[int, int]) -> float:
        height, vectors = tile
        each = (
            max(max(left, right) * height * vectors, 1.2 * (left * height + right * vectors), 8)
            + 0.5
        )
        return math.ceil(m / height) * math.ceil(n / (vectors * lanes)) * each

    tiles = (
        (height, vectors)
        for vectors in (2, 1, 3)
        for height in range(_LONGEST_TILE, 0, -1)
        if (height + right) * vectors + 2 * left <= registers
        and height <= m
        and (vectors - 1) * lanes < n
    )
    return min(tiles, key=cycles)


def _blocking(
    target: Target,
    left: Sequence[View],
    right: Sequence[View],
    stack_axes: int,
    rank: int,
    bounds: Sequence[AffineForm],
) -> Blocking:
    tuning, shape, size = target.tuning, left[0].shape, left[0].dtype.itemsize
    lanes, (rows, columns) = target.vector_bits // (8 * size), shape[rank - 2 : rank]
    height, vectors = _tile(target, rows, columns, lanes, len(left), len(right))
    width, likely = vectors * lanes, [max(estimate(n, may_grow=True), 1) for n in shape]
    down = math.prod(likely[stack_axes : rank - 2]) * math.ceil(likely[rank - 2] / height)
    across = math.ceil(likely[rank - 1] / width)
    is_streamed = (
        down <= _FEW_TILES
        and proves_at_least(columns, width)
        and all(x.strides[rank - 1] == 1 for x in right)
    )

    is_large = math.prod(likely[rank - 1 :]) * size > tuning.packed_bytes
    room, blocked = tuning.terms_in_block // len(right), len(shape) - 1
    room = min(room, _STREAMS) if is_streamed and is_large else max(room, 1)
    while blocked > rank and isinstance(shape[blocked], int) and likely[blocked] <= room:
        if any(bound[1 + blocked] for bound in bounds):
            break
        room, blocked = room // likely[blocked], blocked - 1
    depth = math.ceil(likely[blocked] / math.ceil(likely[blocked] / room))
    depth = depth if isinstance(shape[blocked], int) else room
    terms = depth * math.prod(likely[blocked + 1 :])

    work = math.prod(likely) * len(left) // lanes
    chunks = work // tuning.chunk_work if work >= tuning.fewest_chunks * tuning.chunk_work else 1
    chunks = math.ceil(min(chunks, _ENOUGH_CHUNKS) / math.prod(likely[:stack_axes]))
    fitting = max(tuning.packed_bytes // (terms * len(right) * width * size), 1)
    parts_down, parts_across = 1, math.ceil(across / fitting)
    smallest = _SHORTEST_STREAM_BYTES // size if is_streamed else _SMALLEST_CUT
    # Each chunk fetches its rows and packs its columns, so a square one does that least.
    while parts_down * parts_across < min(chunks, across * (1 if is_streamed else down)):
        tall, wide = down * height / parts_down, across * width / parts_across
        if max(tall, wide) < smallest and parts_down * parts_across >= tuning.fewest_chunks:
            break
        if parts_down < down and not is_streamed and (tall > wide or parts_across >= across):
            parts_down *= 2
        else:
            parts_across *= 2
    if chunks > 1:
        parts_down = max(parts_down, math.ceil(down * height / _MOST_ROWS_IN_CHUNK))
    is_far = any(abs(estimate(x.strides[-1])) * size > _NEAR_BYTES for x in left)
    column_tiles = math.ceil(across / parts_across)
    packs_left = not proves_at_least(rows, height) or (is_far and column_tiles > 1)
    return Blocking(
        height,
        width,
        depth,
        len(shape) - 1 - blocked,
        math.ceil(down / parts_down),
        column_tiles,
        packs_left,
        not is_streamed,
    )
