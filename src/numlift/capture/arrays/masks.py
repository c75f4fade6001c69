"""``y[m] = f(y[m])`` as a select, with no array whose size depends on the data.

Elementwise work on what a mask selected is also done on the whole, unmasked arrays. An assignment
through the same mask uses that result, and the compacted one is left as dead code.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numlift import ops
from numlift.capture.context.scope import current_scope
from numlift.capture.tracer import ArrayTracer
from numlift.ir.value import Value
from numlift.ops.matching import respell


def _mask(parts: tuple[Any, ...]) -> Value | None:
    """The traced mask, if that is all the subscript is."""
    first, *rest = parts or (None,)
    if any(part is not ... and not (type(part) is slice and _is_whole(part)) for part in rest):
        return None
    if not isinstance(first, ArrayTracer) or first.traced_type.dtype != bool:
        return None
    return first.read() if first.traced_type.shape and first.known() is None else None


def _is_whole(part: slice) -> bool:
    return part.start is None and part.stop is None and part.step is None


def _selection(x: Any) -> tuple[Value, Value] | None:
    return current_scope(x.atom).session.selections.get(x.atom) if isinstance(x, Value) else None


def note_selection(result: Any, whole: Value, parts: tuple[Any, ...]) -> None:
    if (mask := _mask(parts)) is not None:
        current_scope().session.selections[result.read().atom] = mask, whole


def follow(function: Callable[..., Any], operands: Sequence[Any], result: Value) -> None:
    """Repeat an elementwise function, which must never fail, on its unmasked operands."""
    origins = list(map(_selection, operands))
    if not any(origins):
        return
    mask = next(unmasked[0] for unmasked in origins if unmasked)
    for operand, unmasked in zip(operands, origins, strict=True):
        rank = ops.as_value(operand).ndim
        # An operand that was not masked must be the same all along the selected axis.
        fits = (
            (rank == result.ndim and unmasked[0].atom is mask.atom)
            if unmasked
            else rank < result.ndim
        )
        if not fits:
            return
    whole = function(
        *(unmasked[1] if unmasked else x for x, unmasked in zip(operands, origins, strict=True))
    )
    current_scope().session.selections[result.atom] = mask, whole


def unmasked_of(x: Any) -> tuple[Value, Value] | None:
    """The mask that selected ``x``, shaped to broadcast, and the array that it selected from."""
    unmasked = _selection(x.read()) if isinstance(x, ArrayTracer) and x.known() is None else None
    return unmasked and (_aligned(*unmasked), unmasked[1])


def assigned(whole: Value, parts: tuple[Any, ...], update: Any) -> Value | None:
    """``whole`` after an assignment through a mask, if the update came through that mask too."""
    mask = _mask(parts)
    if mask is None or not isinstance(update, ArrayTracer):
        return None
    unmasked = _selection(update.read())
    if unmasked is None or unmasked[0].atom is not mask.atom or unmasked[1].shape != whole.shape:
        return None
    chosen = ops.as_value(np.where(_aligned(mask, whole), unmasked[1].astype(whole.dtype), whole))
    return respell(chosen, whole.shape)  # The mask may spell a run-time size otherwise.


def _aligned(mask: Value, whole: Value) -> Value:
    return ops.as_value(mask.reshape(mask.shape + (1,) * (whole.ndim - mask.ndim)))
