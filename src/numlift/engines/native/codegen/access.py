"""Moving scalars and vectors between registers and memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from numlift.engines.native import maths
from numlift.engines.native.llvm.text import I8, I32, I64, VOID, Register, Type

# Enough for the widest vector.
_ZEROS = bytes(256)


def stored_type(dtype: np.dtype[Any]) -> Type:
    """A dtype that no register holds is only ever stepped over."""
    return maths.register_type(dtype) if dtype.char in "fd" else Type(f"i{8 * dtype.itemsize}")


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
        return self._in_order(
            function.call(f"llvm.masked.load.{vector.suffix}.p0", vector, operands)
        )

    def write(self, value: Register) -> None:
        value = (value.cast("zext", I8) if self.dtype.kind == "b" else value).splat(self.lanes)
        if self._is_dense:
            self._lowest().store(self._in_order(value))
        else:
            for lane in range(self.lanes):
                self.lane(lane).store(value.lane(lane))

    def prefetch(self, distance: Register) -> None:
        """A hint, which cannot fault wherever it points."""
        function = self.base.function
        address = self.lane(0).advance(stored_type(self.dtype), distance)
        for_reading_data = [function.constant(I32, value) for value in (0, 3, 1)]
        function.call("llvm.prefetch.p0", VOID, [address, *for_reading_data])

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
