"""``BlockSpec``, and the code that pads an array and reads and writes its blocks."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numlift import capture
from numlift.capture import trees
from numlift.capture.callees.cloning import clone
from numlift.grid.edges import Edge
from numlift.ir import ArrayType
from numlift.ir.value import Value
from numlift.ops import Failure, cast, fail_where
from numlift.ops import primitives as p
from numlift.ops.dimensions import known_size, within
from numlift.ops.matching import respell
from numlift.ops.primitives.shorthand import Values, index, zeros
from numlift.ops.refusals import misuse


class BlockSpec:
    """Which block of an array the kernel gets at each point of the grid.

    ``block_shape`` has a size for each axis of the array, or ``None`` for a size of 1 that the
    kernel does not see. Without it, the block is the whole array. ``index_map`` takes the point's
    indices and returns the block's, counted in blocks. Without it, they are all 0.
    """

    def __init__(
        self,
        block_shape: Sequence[int | None] | None = None,
        index_map: Callable[..., Any] | None = None,
    ) -> None:
        if block_shape is not None:
            block_shape = counts(block_shape, "block_shape", least=1, optional=True)
        if index_map is not None and not callable(index_map):
            problem = f"index_map must be a function, not {index_map!r}"
            raise misuse(TypeError, problem, "Write it as in lambda i, j: (i, 0)")
        self._block_shape, self._index_map = block_shape, index_map

    @property
    def block_shape(self) -> Sequence[int | None] | None:
        """The sizes of a block, as a tuple."""
        return self._block_shape

    @property
    def index_map(self) -> Callable[..., Any] | None:
        """The function from a point of the grid to a block's indices."""
        return self._index_map

    def __repr__(self) -> str:
        return f"BlockSpec({self.block_shape}, {self.index_map})"


def counts(given: Any, name: str, least: int, optional: bool = False) -> tuple[Any, ...]:
    """A size or a sequence of them, as Python integers."""
    items = given if isinstance(given, tuple | list) or np.ndim(given) else [given]
    remedy = f"Give integers from {least} up"
    try:
        sizes = tuple(None if n is None and optional else operator.index(n) for n in items)
    except TypeError:
        raise misuse(TypeError, f"{name} cannot be {given!r}", remedy) from None
    if any(size is not None and size < least for size in sizes):
        raise misuse(ValueError, f"{name} cannot be {sizes}", remedy)
    return sizes


class Blocks:
    """An array's blocks. The array is padded with zeros until they are all whole."""

    def __init__(self, name: str, type: ArrayType, spec: Any) -> None:
        spec = BlockSpec() if spec is None else spec
        if not isinstance(spec, BlockSpec):
            problem = f"the spec of {name} is {spec!r}"
            raise misuse(TypeError, problem, "Give a BlockSpec, or None for the whole array")
        shape: Any = type.shape if spec.block_shape is None else spec.block_shape
        if len(shape) != type.ndim:
            problem = f"{name} is {type}, but its block_shape is {shape}"
            raise misuse(ValueError, problem, "Give one size, or None, for each of its axes")
        self.name, self.whole, self._index_map = name, type, spec.index_map
        self._sizes = tuple(1 if size is None else size for size in shape)
        self._seen = [axis for axis, size in enumerate(shape) if size is not None]
        # An empty axis has one block, which is all padding.
        pairs: Any = zip(type.shape, self._sizes, strict=True)
        self._counts = [(extent - 1) // size + 1 if extent else 1 for extent, size in pairs]
        self.block = ArrayType([shape[axis] for axis in self._seen], type.dtype)
        self.padded = ArrayType(list(map(operator.mul, self._counts, self._sizes)), type.dtype)

    def pad(self, x: Value) -> Value:
        return self._update(zeros(self.padded), x, [index(0)] * x.ndim)

    def unpad(self, x: Value) -> Value:
        return respell(x, self.whole.shape)

    def starts(self, ids: Sequence[Any]) -> list[Any]:
        """Within a capture: where the block of one point of the grid begins."""
        if self._index_map is None:
            return [index(0)] * self.whole.ndim
        found = clone(self._index_map)(*ids)
        found = list(found) if isinstance(found, tuple | list) or np.ndim(found) else [found]
        values = [capture.to_value(each) for each in found if trees.is_leaf(each)]
        values = [x for x in values if not x.ndim and x.dtype.kind in "iu"]
        if not len(found) == len(values) == self.whole.ndim:
            problem = f"{self.name} is {self.whole}, but its index_map gives {tuple(found)}"
            raise misuse(ValueError, problem, "Return one integer for each of its axes")
        numbers = [cast(Value(x.atom), np.int64) for x in values]
        for axis, (number, count) in enumerate(zip(numbers, self._counts, strict=True)):
            problem = (
                f"the index_map of {self.name} gives block {{}} along axis {axis}, where "
                f"{self.whole} has {count * bool(self.whole.shape[axis])} blocks of {self._sizes}."
                "\n  Count in blocks from 0, not in elements, and check the size of the grid."
            )
            is_empty = self.whole.shape[axis] < self._sizes[axis] and axis not in self._seen
            last, size = count - is_empty - 1, known_size(number.atom)
            if size is None or not within(size, 0, last):
                fail_where((number < 0) | (number > last), Failure(IndexError, problem), number)
        return list(map(operator.mul, numbers, self._sizes))

    def edges(self, starts: Values) -> list[Edge]:
        return [
            Edge(place, (index(self.whole.shape[axis]) - starts[axis]).atom)
            for place, axis in enumerate(self._seen)
            if self.whole.shape[axis] != self.padded.shape[axis]
        ]

    def read(self, x: Value, starts: Values) -> Value:
        block = p.window(x, *starts, shape=self._sizes, steps=(1,) * x.ndim)
        return p.reshape(block, shape=self.block.shape)

    def write(self, x: Value, block: Value, starts: Values) -> Value:
        return self._update(x, p.reshape(block, shape=self._sizes), starts)

    @staticmethod
    def _update(x: Value, part: Value, starts: Values) -> Value:
        return p.update_window(x, part, *starts, steps=(1,) * x.ndim, combine=None)
