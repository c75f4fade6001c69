"""``np.packbits`` and ``np.unpackbits``."""

from __future__ import annotations

import numpy as np

from numlift.ir.value import Value
from numlift.ops.binding import implements
from numlift.ops.broadcasting import reshaped
from numlift.ops.conversion import cast
from numlift.ops.dimensions import require_at_least
from numlift.ops.emit import Failure, literal
from numlift.ops.functions.reductions import total
from numlift.ops.functions.selection import taken
from numlift.ops.functions.shapes import flat_or_axis, moveaxis
from numlift.ops.positions import iota

_BYTE = np.dtype(np.uint8)


def _shifts(bitorder: str) -> Value:
    if bitorder not in ("big", "little"):
        raise ValueError("'order' must be either 'little' or 'big'")
    return literal(np.arange(8, dtype=_BYTE)[:: 1 if bitorder == "little" else -1])


def _with_zeros(x: Value, places: Value) -> Value:
    """``x[..., places]``, and zero beyond the end."""
    return taken(x, places, x.ndim - 1) * (places < x.shape[-1])


@implements(np.packbits, differentiable=False)
def packbits(a: Value, axis: int | None = None, bitorder: str = "big") -> Value:
    if a.dtype.kind not in "biu":
        raise TypeError("Expected an input array of integer or boolean data type")
    a, axis = flat_or_axis(a, axis)
    flags = moveaxis(cast(a != 0, _BYTE), axis, -1)
    places = iota((flags.shape[-1] + 7) // 8)[:, None] * 8 + iota(8)
    return moveaxis(total(_with_zeros(flags, places) << _shifts(bitorder), -1, _BYTE), -1, axis)


@implements(np.unpackbits, differentiable=False)
def unpackbits(
    a: Value, axis: int | None = None, count: int | None = None, bitorder: str = "big"
) -> Value:
    if a.dtype != _BYTE:
        raise TypeError("Expected an input array of unsigned byte data type")
    a, axis = flat_or_axis(a, axis)
    rows = moveaxis(a, axis, -1)
    bits = reshaped(
        rows[..., None] >> _shifts(bitorder) & 1, (*rows.shape[:-1], rows.shape[-1] * 8)
    )
    if count is not None and count < 0:
        error = Failure(ValueError, "-count larger than number of elements")
        require_at_least(bits.shape[-1], -count, error)
        bits = bits[..., :count]
    elif count is not None:
        bits = _with_zeros(bits, iota(count))
    return moveaxis(bits, -1, axis)
