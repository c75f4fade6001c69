"""NumPy's broadcasting, with sizes that may be known only at run time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from numlift.errors import UnsupportedError
from numlift.ir import Shape, Size
from numlift.ops import primitives
from numlift.ops.dimensions import equal_size, respell
from numlift.ops.emit import emit
from numlift.ops.value import Value


@dataclass(frozen=True, repr=False)
class _Mismatch:
    """Only an axis whose size is the constant 1 is stretched."""

    kind: type[Exception]
    shapes: str

    def __call__(self, one: int, other: int) -> Exception:
        if 1 in (one, other):
            return UnsupportedError(
                f"an axis with a run-time size turned out to be 1, and cannot be stretched to "
                f"{one * other}. Take its element with `[0]` or `[0, None]` first."
            )
        return self.kind(
            f"operands could not be broadcast together with shapes {self.shapes} "
            f"({one} is not {other})"
        )

    def __repr__(self) -> str:
        return self.kind.__name__


def spell(*shapes: Shape) -> str:
    return " ".join(str(tuple(shape)).replace(" ", "") for shape in shapes)


def broadcast_shapes(*shapes: Shape, kind: type[Exception] = ValueError) -> Shape:
    """The common shape, having checked that the shapes fit it."""
    distinct = [shape for shape in dict.fromkeys(shapes) if shape]
    if len(distinct) <= 1:
        return distinct[0] if distinct else ()
    error, ndim = _Mismatch(kind, spell(*shapes)), max(map(len, shapes))
    columns = zip(*((1,) * (ndim - len(shape)) + shape for shape in distinct), strict=True)
    return tuple(equal_size([n for n in column if n != 1] or [1], error) for column in columns)


def stretch(x: Value, shape: Shape) -> Value:
    """Broadcast to a shape that ``x`` has been checked to fit."""
    if x.shape == shape:
        return x
    offset = len(shape) - x.ndim
    kept = [k for k, size in enumerate(x.shape) if size != 1 or shape[offset + k] == 1]
    x = reshaped(x, [x.shape[k] for k in kept])
    axes = tuple(offset + k for k in kept)
    return placed(respell(x, [shape[axis] for axis in axes]), shape, axes)


def placed(x: Value, shape: Sequence[Size], axes: Sequence[int]) -> Value:
    """``x`` along the given ``axes`` of ``shape``, and repeated along the rest."""
    if len(shape) == x.ndim:
        return x
    return emit(primitives.broadcast, x, shape=tuple(shape), axes=tuple(axes))


def reshaped(x: Value, shape: Sequence[Size]) -> Value:
    """``x`` in a shape that is spelled with as many elements."""
    return x if tuple(shape) == x.shape else emit(primitives.reshape, x, shape=tuple(shape))


def permuted(x: Value, axes: Sequence[int]) -> Value:
    if list(axes) == sorted(axes):
        return x
    return emit(primitives.transpose, x, axes=tuple(axes))


def broadcast_together(*values: Value) -> list[Value]:
    shape = broadcast_shapes(*(x.shape for x in values))
    return [stretch(x, shape) for x in values]


def broadcast_into(x: Value, shape: Shape) -> Value:
    """Broadcast one way only."""
    if x.ndim and x.shape != shape:
        pairs = list(zip(x.shape[::-1], shape[::-1], strict=False))
        fixed = [(old, new) for old, new in pairs if isinstance(old, int) and isinstance(new, int)]
        if x.ndim > len(shape) or any(old not in (1, new) for old, new in fixed):
            raise ValueError(
                f"could not broadcast input array from shape {spell(x.shape)} "
                f"into shape {spell(shape)}"
            )
        for old, new in pairs:
            if old != 1:
                equal_size([old, new], _Mismatch(ValueError, spell(x.shape, shape)))
    return stretch(x, shape)
