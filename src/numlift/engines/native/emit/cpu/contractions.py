"""The code of a ``Contraction``: a blocked matrix product, whose chunks share nothing.

A chunk is a block of the result. For each block of terms it packs the right factors so that they
stay in the second cache, and sweeps each tile of rows along them with the sums in registers.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from numlift._records import NamedTuple
from numlift.engines.native.emit.access import Access, stored_type
from numlift.engines.native.emit.cpu.frame import ChunkFrame, Frame
from numlift.engines.native.llvm.text import I64, Register, Variable
from numlift.engines.native.plan.contractions import AffineForm, Contraction, evaluate_term
from numlift.engines.native.plan.operands import Buffer, Space, View
from numlift.engines.native.plan.steps import OUT_OF_ORDER
from numlift.engines.native.runtime.os import take_overflow
from numlift.ir import Size
from numlift.ir.sizes import larger, product, proves_at_least

Position = dict[int, Register]
"""The index along some of the axes, by their numbers."""


def emit_contraction(frame: Frame, step: Contraction) -> None:
    if step.is_watched:
        take_overflow(frame.function)
    chunk = ChunkFrame(frame)
    counts = _ChunkWriter(chunk, step).emit()
    chunk.launch(None if counts == 1 else frame.size(counts))
    if step.is_watched:
        frame.leave_if(take_overflow(frame.function), OUT_OF_ORDER)


def _pieces(extent: Size, size: int) -> Size:
    return (extent + size - 1) // size


class _TileRange(NamedTuple):
    """The rows or the columns of a tile. The last steps back, so that it reads only what exists."""

    start: Register
    own: tuple[Register, Register]
    """The range of those that it is to store, counted from ``start``."""


class _ChunkWriter:
    def __init__(self, frame: ChunkFrame, step: Contraction) -> None:
        self.frame, self.function, self.step = frame, frame.function, step
        self.blocking, self.shape = step.blocking, step.left[0].shape
        self.column = len(step.result.shape) - 1
        self.row = self.column - 1
        self.blocked = len(self.shape) - 1 - step.blocking.whole_axes
        self.type = stored_type(step.result.dtype)
        self.lanes = frame.unit.module.target.vector_bits // self.type.bits
        self.vector = self.type.times(self.lanes)
        self.terms = step.blocking.depth * product(self.shape[self.blocked + 1 :])

    def emit(self) -> Size:
        """Write the function of one chunk, and give the number of chunks."""
        frame, blocking, shape = self.frame, self.blocking, self.shape
        stack, outer = range(self.step.stack_axes), range(self.column + 1, self.blocked)
        rows = [*shape[len(stack) : self.row], _pieces(shape[self.row], blocking.tile_rows)]
        tiles = product(rows), _pieces(shape[self.column], blocking.tile_columns)
        sizes = blocking.row_tiles, blocking.column_tiles
        counts = [*shape[: len(stack)], *map(_pieces, tiles, sizes)]
        *stacked, row_block, column_block = self._digits(frame.number, counts)
        row_tiles, self.column_tiles = (
            (block * size, (block * size + size).intrinsic("smin", frame.size(count)))
            for block, size, count in zip((row_block, column_block), sizes, tiles, strict=True)
        )
        if blocking.packs_left:
            self.packed_left = self._buffer(len(self.step.left) * blocking.tile_rows)
        if blocking.packs_right:
            self.packed_right = self._buffer(
                len(self.step.right) * blocking.tile_columns * blocking.column_tiles
            )

        blocks = [*(shape[axis] for axis in outer), _pieces(shape[self.blocked], blocking.depth)]
        self.may_continue = self.step.accumulates or product(blocks) != 1
        with self.function.count(0, frame.size(larger(product(blocks), 1))) as number:
            *before, block = self._digits(number, blocks)
            at = dict(zip([*stack, *outer], [*stacked, *before], strict=True))
            at[self.blocked] = block * blocking.depth
            remaining = frame.size(shape[self.blocked]) - at[self.blocked]
            self.depth = remaining.intrinsic("smin", blocking.depth)
            self.depth = (frame.size(product(blocks)) > 0).select(self.depth, 0)
            self.continues = (number > 0) | int(self.step.accumulates)
            if blocking.packs_right:
                self._pack_right(at)
            with self.function.count(*row_tiles) as tile:
                *leading, last = self._digits(tile, rows)
                self._sweep(at | dict(enumerate(leading, len(stack))), last)
            frame.poll()
        return product(counts)

    def _digits(self, number: Register, extents: Sequence[Size]) -> list[Register]:
        """The position in an array of this shape that has this place in C order."""
        digits = []
        for extent in (self.frame.size(larger(each, 1)) for each in extents[:0:-1]):
            digits.append(number.binary("urem", extent))
            number = number.binary("udiv", extent)
        return [number, *digits[::-1]]

    def _buffer(self, width: int) -> Register:
        buffer = Buffer(self.step.result.dtype, (self.terms, width), Space.HEAP)
        return self.frame.address(self.frame.allocate(buffer))

    def _range(self, axis: int, tile: Register, size: int) -> _TileRange:
        first, extent = tile * size, self.frame.size(self.shape[axis])
        start = first.intrinsic("smin", extent - size).intrinsic("smax", 0)
        return _TileRange(start, (first - start, (extent - start).intrinsic("smin", size)))

    def _distance(self, array: View, at: Position) -> Register:
        strides = ((at[k], step) for k, step in enumerate(array.strides) if k in at and step != 0)
        parts = [index * self.frame.size(step) for index, step in strides]
        return sum(parts[1:], parts[0]) if parts else self.frame.integer(0)

    def _moved(self, pointer: Register, array: View, at: Position) -> Register:
        return pointer.advance(self.type, self._distance(array, at))

    def _element(self, array: View, at: Position) -> Register:
        return self._moved(self.frame.first_element(array), array, at)

    @contextlib.contextmanager
    def _terms(self, first: Register | int, stop: Register) -> Iterator[tuple[Position, Register]]:
        """Loop over part of the block of terms. Gives the position in it, and that in C order."""
        with contextlib.ExitStack() as loops:
            place = loops.enter_context(self.function.count(first, stop))
            at = {self.blocked: place}
            for axis in range(self.blocked + 1, len(self.shape)):
                extent = self.frame.size(self.shape[axis])
                at[axis] = loops.enter_context(self.function.count(0, extent))
                place = place * extent + at[axis]
            yield at, place

    # Packing.

    def _pack(
        self, arrays: Sequence[View], at: Position, axis: int, width: int, to: Register
    ) -> None:
        """Copy a tile's part of each factor, term by term. Past the end it repeats the last."""
        extent, frame = self.shape[axis], self.frame
        fits, starts = proves_at_least(extent, width), []
        for array in arrays:
            first = self._element(array, at)
            if fits and array.strides[axis] == 1:
                starts.append([first])
                continue
            lanes = list(map(frame.integer, range(width)))
            if not fits:
                lanes = [lane.intrinsic("smin", frame.size(extent - 1)) for lane in lanes]
            starts.append([self._moved(first, array, {axis: lane}) for lane in lanes])
        with self._terms(0, self.depth) as (term, place):
            for number, (array, pointers) in enumerate(zip(arrays, starts, strict=True)):
                part = self.type.times(width // len(pointers))
                line = to.advance(self.type, (place * len(arrays) + number) * width)
                distance = self._distance(array, term)
                for lane, pointer in enumerate(pointers):
                    loaded = pointer.advance(self.type, distance).load(part)
                    line.advance(self.type, lane).store(loaded)

    def _panel(self, tile: Register) -> Register:
        size = self.terms * len(self.step.right) * self.blocking.tile_columns
        return self.packed_right.advance(
            self.type, (tile - self.column_tiles[0]) * self.frame.size(size)
        )

    def _pack_right(self, at: Position) -> None:
        width = self.blocking.tile_columns
        with self.function.count(*self.column_tiles) as tile:
            corner = at | {self.column: self._range(self.column, tile, width).start}
            self._pack(self.step.right, corner, self.column, width, self._panel(tile))

    # Tiles.

    def _sweep(self, at: Position, tile: Register) -> None:
        """Add the block of terms to one tile of rows, across the chunk's columns."""
        blocking = self.blocking
        rows = self._range(self.row, tile, blocking.tile_rows)
        at = at | {self.row: rows.start}
        if blocking.packs_left:
            self._pack(self.step.left, at, self.row, blocking.tile_rows, self.packed_left)
        with self.function.count(*self.column_tiles) as number:
            columns = self._range(self.column, number, blocking.tile_columns)
            corner = at | {self.column: columns.start}
            with self._stored_tile(corner, rows, columns) as lines:
                self._tile(corner, number, lines)

    @contextlib.contextmanager
    def _stored_tile(
        self, at: Position, rows: _TileRange, columns: _TileRange
    ) -> Iterator[list[Register]]:
        """Gives the address of each row of a tile. One that overlaps goes by way of the stack."""
        function, result = self.function, self.step.result
        height, width = self.blocking.tile_rows, self._stored_width()
        first, spacing = self._element(result, at), self.frame.size(result.strides[self.row])
        sides = (self.shape[self.row], height), (self.shape[self.column], width)
        if all(n % k == 0 or (proves_at_least(n, k) and not self.may_continue) for n, k in sides):
            yield [first.advance(self.type, spacing * row) for row in range(height)]
            return
        spare = function.stack(self.type, height * width, 64)
        is_edge = (rows.own[1] - rows.own[0] < height) | (columns.own[1] - columns.own[0] < width)

        def copy(is_inward: bool) -> None:
            with function.count(*rows.own) as row, function.count(*columns.own) as column:
                outside = first.advance(self.type, row * spacing + column)
                inside = spare.advance(self.type, row * width + column)
                source, destination = (outside, inside) if is_inward else (inside, outside)
                function.emit(f"store volatile {source.load(self.type)}, {destination}")

        with function.when(is_edge, rare=True):
            spare.store(function.constant(self.type.times(height * width), 0))
            with function.when(self.continues):
                copy(is_inward=True)
        base, step = is_edge.select(spare, first), is_edge.select(width, spacing)
        yield [base.advance(self.type, step * row) for row in range(height)]
        with function.when(is_edge, rare=True):
            copy(is_inward=False)

    def _stored_width(self) -> int:
        extent = self.shape[self.column]
        width = self.blocking.tile_columns
        return min(extent, width) if isinstance(extent, int) and extent else width

    def _tile(self, at: Position, number: Register, lines: Sequence[Register]) -> None:
        function, step, width = self.function, self.step, self._stored_width()
        starts = range(0, self.blocking.tile_columns, self.lanes)
        sums = [[function.variable(self.vector, 0) for _ in starts] for _ in lines]

        def cells() -> Iterator[tuple[Variable, Register, int]]:
            for line, totals in zip(lines, sums, strict=True):
                for start, total in zip(starts, totals, strict=True):
                    yield total, line.advance(self.type, start), min(self.lanes, width - start)

        def add_stored() -> None:
            if not self.may_continue:
                return
            with function.when(self.continues):
                for total, cell, count in cells():
                    stored = cell.load(self.type.times(count))
                    if count < self.lanes:
                        stored = stored.splat(max(count, 2))
                        stored = stored.shuffle([min(k, count - 1) for k in range(self.lanes)])
                    total.set(stored if step.in_order else total.get() + stored)

        if step.in_order:
            add_stored()
        elif self.may_continue and self.blocking.packs_right:
            for line in lines:
                Access(line, step.result.dtype, self.frame.integer(0)).prefetch(
                    self.frame.integer(width - 1)
                )
        for first, stop, tests in self._stretches(at):
            self._add_terms(at, number, sums, first, stop, tests)
        if not step.in_order:
            add_stored()
        for total, cell, count in cells():
            cell.store(total.get().shuffle(range(count)) if count < self.lanes else total.get())

    def _stretches(
        self, at: Position
    ) -> Iterator[tuple[Register, Register, list[tuple[Register, AffineForm]]]]:
        """The ranges of terms that a tile needs, each with the bounds that cut through the tile.

        A bound comes with its value at the tile's corner for the block's first term.
        """
        frame, blocking, cutting = self.frame, self.blocking, []
        if not self.step.bounds:
            yield frame.integer(0), self.depth, []
            return
        some, every = ([frame.integer(0), self.depth] for _ in range(2))
        for bound in self.step.bounds:
            weights = bound[1:]
            value = sum((at[k] * weights[k] for k in at if weights[k]), frame.size(bound[0]))
            down = weights[self.row] * (blocking.tile_rows - 1)
            across = weights[self.column] * (blocking.tile_columns - 1)
            most, least = (value + (end(down, 0) + end(across, 0)) for end in (max, min))
            if not weights[self.blocked]:
                is_summed = any(weights[self.column + 1 :])
                some[1] = (most < 0).select(0, some[1])
                if not is_summed:
                    continue
                every[1] = (least < 0).select(0, every[1])
            for ends, extreme in ((some, most), (every, least)):
                if weights[self.blocked] > 0:
                    ends[0] = ends[0].intrinsic("smax", -extreme)
                elif weights[self.blocked] < 0:
                    ends[1] = ends[1].intrinsic("smin", extreme + 1)
            cutting.append((value, bound))
        first = every[0].intrinsic("smin", some[1])
        stop = every[1].intrinsic("smin", some[1]).intrinsic("smax", first)
        slopes = [bound[1 + self.blocked] for _, bound in cutting]
        if any(slope > 0 for slope in slopes):
            yield some[0], first, cutting
        yield first, stop, []
        if any(slope <= 0 for slope in slopes):
            yield stop, some[1], cutting

    def _add_terms(
        self,
        at: Position,
        number: Register,
        sums: Sequence[Sequence[Variable]],
        first: Register,
        stop: Register,
        tests: Sequence[tuple[Register, AffineForm]],
    ) -> None:
        step, blocking, integer = self.step, self.blocking, self.frame.integer
        height, width = blocking.tile_rows, blocking.tile_columns
        lefts, rights = ([self._element(x, at) for x in side] for side in (step.left, step.right))
        panel = self._panel(number) if blocking.packs_right else None
        with self._terms(first, stop) as (term, place):

            def left(k: int, row: int) -> Register:
                if blocking.packs_left:
                    cell = self.packed_left.advance(
                        self.type, (place * len(lefts) + k) * height + row
                    )
                else:
                    cell = self._moved(lefts[k], step.left[k], term | {self.row: integer(row)})
                return cell.load(self.type).splat(self.lanes)

            def right(k: int) -> list[Register]:
                if panel is not None:
                    cell = panel.advance(self.type, (place * len(rights) + k) * width)
                else:
                    cell = self._moved(rights[k], step.right[k], term)
                starts = range(0, width, self.lanes)
                return [cell.advance(self.type, start).load(self.vector) for start in starts]

            vectors = list(zip(*map(right, range(len(rights))), strict=True))
            for row, totals in enumerate(sums):
                factors = [left(k, row) for k in range(len(lefts))]
                for k, (total, others) in enumerate(zip(totals, vectors, strict=True)):
                    added = self._added(old := total.get(), factors, others)
                    for value, bound in tests:
                        added = self._holds(value, bound, term, row, k).select(added, old)
                    total.set(added)

    def _added(self, total: Register, a: Sequence[Register], b: Sequence[Register]) -> Register:
        name, *operands = formula = self.step.formula
        flags = " contract" * (self.step.is_fused and name == "multiply")
        if flags:
            first, second = (evaluate_term(each, a, b) for each in operands)
            term = first.binary("fmul contract", second)
        else:
            term = evaluate_term(formula, a, b)
        return total.binary(("fsub" if self.step.subtracts else "fadd") + flags, term)

    def _holds(
        self, corner: Register, bound: AffineForm, term: Position, row: int, vector: int
    ) -> Register:
        """Whether a bound keeps a term, in each lane of one of a tile's vectors."""
        down, across, along = (bound[1 + axis] for axis in (self.row, self.column, self.blocked))
        value: Register = corner + term[self.blocked] * along
        lanes = range(vector * self.lanes, (vector + 1) * self.lanes)
        least = self.function.vector(I64, [-down * row - across * lane for lane in lanes])
        return value.splat(self.lanes) >= least
