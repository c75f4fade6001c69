"""The operands of a plan's steps: scalars, and strided views of buffers."""

from __future__ import annotations

import enum
from typing import Any, TypeAlias

import numpy as np

from numlift._records import NamedTuple, dataclass
from numlift.engines.native.plan.nodes import ANY, Range
from numlift.engines.native.plan.target import Tuning
from numlift.ir import ArrayType, Literal, Shape, Size, SourceLine
from numlift.ir.sizes import product


class Space(enum.Enum):
    """Where a buffer lives. One in a register holds a mutable scalar, such as a loop carries."""

    ARGUMENT = "argument"
    RESULT = "result"
    REGISTER = "register"
    STACK = "stack"
    HEAP = "heap"


@dataclass(frozen=True, eq=False)
class Buffer:
    """Memory for an array. ``purpose`` and ``source`` describe it in ``explain``."""

    dtype: np.dtype[Any]
    shape: Shape
    space: Space
    purpose: str = ""
    source: SourceLine | None = None

    @property
    def bytes(self) -> Size:
        return product(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class Constant:
    """Read-only memory with these contents."""

    data: bytes


Memory: TypeAlias = Buffer | Constant


class Temporary:
    """The identity of a scalar that one step defines."""

    __slots__ = ()


@dataclass(frozen=True, eq=False)
class Immediate:
    """A literal scalar."""

    value: Any  # A NumPy scalar.


class Scalar(NamedTuple):
    """A value that is known before the step that uses it, with bounds if it is an int64."""

    handle: Temporary | Immediate | Size
    dtype: np.dtype[Any]
    range: Range = ANY


@dataclass(frozen=True)
class View:
    """An array in memory. Strides count elements, and the offset is a sum of scaled scalars."""

    memory: Memory
    dtype: np.dtype[Any]
    shape: Shape
    strides: Shape
    offset: tuple[tuple[Scalar, Size], ...] = ()

    @property
    def is_whole(self) -> bool:
        """Whether it lies in C order from the start of its memory."""
        strides = zip(self.shape, self.strides, contiguous_strides(self.shape), strict=True)
        return not self.offset and all(size == 1 or a == b for size, a, b in strides)


Location: TypeAlias = Scalar | View


def contiguous_strides(shape: Shape) -> Shape:
    strides: list[Size] = [1]
    for size in shape[:0:-1]:
        strides.append(strides[-1] * size)
    return tuple(strides[::-1]) if shape else ()


def whole_view(memory: Memory, type: ArrayType) -> View:
    """The start of ``memory`` as a contiguous array of this type."""
    return View(memory, type.dtype, type.shape, contiguous_strides(type.shape))


def literal_view(literal: Literal) -> View:
    shape = literal.type.shape
    strides = (0,) * len(shape) if literal.is_uniform else contiguous_strides(shape)
    return View(Constant(literal.value.tobytes()), literal.type.dtype, shape, strides)


class StackBudget:
    """Chooses between the stack and the heap for the buffers of one generated function."""

    def __init__(self, tuning: Tuning, used: int = 0) -> None:
        self._largest, self._left = tuning.largest_on_stack, tuning.stack_bytes - used

    def space_for(self, dtype: np.dtype[Any], shape: Shape, copies: int = 1) -> Space:
        """The stack while there is room for a buffer that is allocated in ``copies`` places."""
        size = product(shape) * dtype.itemsize
        is_fixed = all(isinstance(extent, int) for extent in shape)
        if not (is_fixed and isinstance(size, int)) or size > min(
            self._largest, self._left // copies
        ):
            return Space.HEAP
        self._left -= size * copies
        return Space.STACK
