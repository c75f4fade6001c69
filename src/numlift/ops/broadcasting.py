"""NumPy's broadcasting, with sizes that may be known only at run time.

``placed``, ``reshaped`` and ``permuted`` fold constants, unlike their kin in ``shorthand``.
"""

from __future__ import annotations

from collections.abc import Sequence

from numlift._records import dataclass
from numlift.errors import UnsupportedError
from numlift.ir import Shape, Size
from numlift.ir.sizes import proves_at_least
from numlift.ir.value import Value
from numlift.ops import primitives
from numlift.ops.conversion import as_value
from numlift.ops.dimensions import ZERO
from numlift.ops.emit import emit, fail_where
from numlift.ops.matching import equal_size, respell


@dataclass(frozen=True)
class _Mismatch:
    """Whether an axis is stretched is settled before its run-time size is known."""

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
    return tuple(_common_size(column, error) for column in columns)


def _stretches(size: Size) -> bool:
    """Besides the constant 1, a size such as that of ``x[:1]``, which is 1 unless it is 0."""
    return proves_at_least(1, size) and size != 0


def _common_size(sizes: Sequence[Size], error: _Mismatch) -> Size:
    sizes = [size for size in sizes if size != 1] or [1]
    common = equal_size([size for size in sizes if not _stretches(size)] or sizes, error)
    for size in sizes:
        _require_stretch(size, common, error)
    return common


def _require_stretch(size: Size, target: Size, error: _Mismatch) -> None:
    if size not in (1, target) and _stretches(size):
        fail_where((as_value(size) == 0) & (as_value(target) != 0), error, size, target)


def varying(x: Value, shape: Sequence[Size]) -> tuple[Value, list[int]]:
    """``x`` without the axes that broadcasting stretches, and where the rest lie in ``shape``."""
    offset, kept = len(shape) - x.ndim, []
    for k, size in reversed(list(enumerate(x.shape))):
        if size == shape[offset + k] or not _stretches(size):
            kept.append(offset + k)
        elif size == 1:
            x = reshaped(x, x.shape[:k] + x.shape[k + 1 :])
        else:  # Unlike a window, a gather may read from an empty axis.
            x = emit(primitives.gather, x, ZERO, axes=(k,), batch=0)
    return respell(x, [shape[axis] for axis in kept[::-1]]), kept[::-1]


def stretch(x: Value, shape: Shape) -> Value:
    """Broadcast to a shape that ``x`` has been checked to fit."""
    if x.shape == shape:
        return x
    x, axes = varying(x, shape)
    return placed(x, shape, axes)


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
        error = _Mismatch(ValueError, spell(x.shape, shape))
        for old, new in pairs:
            if _stretches(old):
                _require_stretch(old, new, error)
            else:
                equal_size([old, new], error)
    return stretch(x, shape)
