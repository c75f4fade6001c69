"""The instructions that load and store scalars and vectors: dense, strided, gathered or masked."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from numlift._records import dataclass
from numlift.engines.native.emit import maths
from numlift.engines.native.llvm.idioms import prefetch
from numlift.engines.native.llvm.text import F32, I8, I32, I64, VOID, Register, Type, concatenated

# Enough for the widest vector.
_ZEROS = bytes(256)


def stored_type(dtype: np.dtype[Any]) -> Type:
    """A dtype that no register holds is only ever stepped over."""
    return maths.register_type(dtype) if dtype.char in "fd" else Type(f"i{8 * dtype.itemsize}")


def _behind_barrier(loaded: Register) -> Register:
    """Keep a masked load apart from its user.

    For AVX-512, LLVM joins the two if their masks are the same, and may then split them again into
    a load with no mask, which reads outside the array.
    """
    function, bits = loaded.function, loaded.type.bits * loaded.type.lanes
    if not function.module.target.has("avx512f"):
        return loaded
    if bits < F32.bits:
        return _behind_barrier(loaded.cast("zext", I32)).cast("trunc", loaded.type.times(1))
    floats = F32.times(bits // F32.bits)
    apart = function.assign(floats, f"bitcast {loaded} to {floats}").intrinsic("arithmetic.fence")
    return function.assign(loaded.type, f"bitcast {apart} to {loaded.type}")


@dataclass
class Access:
    """``lanes`` elements: evenly spaced from a scalar offset, or at a vector of offsets."""

    base: Register
    dtype: np.dtype[Any]
    offset: Register
    lanes: int = 1
    step: int = 0

    def read(self, mask: Register | None = None) -> Register:
        """The elements, or zeros where ``mask`` is false, for which no memory is touched."""
        value = self._read(mask)
        return value.differs(0) if self.dtype.kind == "b" else value

    def _read(self, mask: Register | None) -> Register:
        function, element = self.base.function, stored_type(self.dtype)
        vector = element.times(self.lanes)

        def guarded(address: Register, lane: int) -> Register:
            if mask is None:
                return address
            return mask.lane(lane).select(address, function.symbol(function.module.table(_ZEROS)))

        if mask is None and function.module.target.interleaves(self.dtype, self.lanes, self.step):
            return self._read_interleaved(self.lane(0), self.lanes)
        if not self._is_dense:
            value = function.poison(vector)
            for lane in range(self.lanes):
                value = value.with_lane(lane, guarded(self.lane(lane), lane).load(element))
            return value
        if mask is None or mask.type.lanes == 1:
            return self._in_order(guarded(self._lowest(), 0).load(vector))
        alignment, zeros = function.constant(I32, self.dtype.itemsize), function.constant(vector, 0)
        # A wholly masked load from an unmapped page is legal, but takes hundreds of cycles.
        address = mask.any().select(self._lowest(), function.symbol(function.module.table(_ZEROS)))
        operands = [address, alignment, self._in_order(mask), zeros]
        value = function.call(f"llvm.masked.load.{vector.suffix}.p0", vector, operands)
        return self._in_order(_behind_barrier(value))

    def _read_interleaved(self, first: Register, lanes: int) -> Register:
        """Pick from whole vectors, none of which reaches beyond the first or last element."""
        element, step = stored_type(self.dtype), self.step
        if lanes * element.bits > first.function.module.target.vector_bits:
            starts = first, first.advance(element, lanes // 2 * step)
            low, high = (self._read_interleaved(start, lanes // 2) for start in starts)
            return low.joined(high)
        value = first.function.poison(element.times(lanes))
        for part in range(step):
            start = min(part * lanes, (lanes - 1) * (step - 1))
            places = (lane * step - start for lane in range(lanes))
            order = [lanes + at if 0 <= at < lanes else lane for lane, at in enumerate(places)]
            value = value.shuffle(order, first.advance(element, start).load(value.type))
        return value

    def read_pair(self, shift: int = 0) -> list[Register]:
        """The elements at ``shift`` from these, and those just after them."""
        element, lanes = stored_type(self.dtype), self.lanes
        pairs = [self.lane(k).advance(element, shift).load(element.times(2)) for k in range(lanes)]
        even, odd = concatenated(pairs[::2]), concatenated(pairs[1::2])
        orders = (
            [k + column + side for k in range(0, lanes, 2) for side in (0, lanes)]
            for column in (0, 1)
        )
        return [even.shuffle(order, odd) for order in orders]

    def write_columns(self, columns: Sequence[Register]) -> None:
        """Fill these elements, and with the later columns all that lies between them."""
        padded = concatenated([*columns, *columns[: len(columns) % 2]])
        order = [k * self.lanes + lane for lane in range(self.lanes) for k in range(self.step)]
        self.lane(0).store(padded.shuffle(order))

    def write(self, value: Register) -> None:
        value = (value.cast("zext", I8) if self.dtype.kind == "b" else value).splat(self.lanes)
        if self._is_dense:
            self._lowest().store(self._in_order(value))
        else:
            for lane in range(self.lanes):
                self.lane(lane).store(value.lane(lane))

    def write_where(self, value: Register, mask: Register) -> None:
        """Like ``write``, but no memory is touched where ``mask`` is false."""
        function = self.base.function
        value = (value.cast("zext", I8) if self.dtype.kind == "b" else value).splat(self.lanes)
        if self._is_dense and self.lanes > 1 and self.dtype.itemsize >= 4:
            alignment = function.constant(I32, self.dtype.itemsize)
            operands = [self._in_order(value), self._lowest(), alignment, self._in_order(mask)]
            function.call(f"llvm.masked.store.{value.type.suffix}.p0", VOID, operands)
            return
        elsewhere = function.stack(I64)  # Cheaper than a branch that cannot be predicted.
        for lane in range(self.lanes):
            mask.lane(lane).select(self.lane(lane), elsewhere).store(value.lane(lane))

    def prefetch(self, distance: Register) -> None:
        prefetch(self.lane(0).advance(stored_type(self.dtype), distance))

    def lane(self, lane: int) -> Register:
        """The address of one element."""
        address = self.base.advance(stored_type(self.dtype), self.offset.lane(lane))
        distance = lane * self.step
        return address.advance(stored_type(self.dtype), distance) if distance else address

    def alone(self, lane: int) -> Access:
        return Access(self.lane(lane), self.dtype, self.base.function.constant(I64, 0))

    @property
    def _is_dense(self) -> bool:
        return self.lanes == 1 or abs(self.step) == 1

    def _lowest(self) -> Register:
        return self.lane(self.lanes - 1 if self.step < 0 else 0)

    def _in_order(self, value: Register) -> Register:
        return value.shuffle(range(self.lanes)[::-1]) if self.step < 0 else value
