"""The few functions of ``numpy.ma`` that capture replaces. It follows all the others."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from numlift.capture.context.guards import can_specialise
from numlift.capture.memory.views import Window
from numlift.capture.state.recording import callee
from numlift.capture.subclasses.operands import attribute
from numlift.capture.subclasses.proxies import elements_of, is_new, is_proxy
from numlift.capture.tracer import ArrayTracer


def _finalise(array: Any, parent: Any) -> None:
    """Give a new masked array its parent's mask. NumPy compares addresses, which tracers lack."""
    if not is_proxy(array):
        return np.ma.MaskedArray.__array_finalize__(array, parent)
    callee(array._update_from)(parent)
    nomask, elements = np.ma.nomask, elements_of(array)
    mask = attribute(parent, "_mask", nomask) if isinstance(parent, np.ndarray) else nomask
    if mask is not nomask:
        mask = callee(np.asarray)(mask)
        if mask.traced_type.size != elements.traced_type.size:
            mask = nomask
        else:
            is_view = _start(elements) == _start(elements_of(parent))
            mask = (mask[...] if is_view else mask.copy()).reshape(elements.shape)
    array._mask = mask
    if array._fill_value is not None:
        array._fill_value = _checked(array._fill_value, elements.dtype)
    return None


def _start(array: ArrayTracer) -> list[Any]:
    """Equal for views that begin with the same element."""
    spans = (span for step in array.view_chain if type(step) is Window for span in step.spans)
    starts = (x.start if type(x.start) is int else id(x.start) for x in spans)
    return [array.buffer, *filter(None, starts)]


def _shrink(mask: Any) -> Any:
    """``nomask`` for a mask that hides nothing, but only where a guard can tell."""
    if mask.dtype.names is not None:
        return mask
    hides = callee(np.any)(mask)
    is_decided = type(hides) is np.bool_ or can_specialise(hides.read())
    return np.ma.nomask if is_decided and not hides else mask


def _fill_value(array: Any) -> Any:
    """NumPy stores the default when first asked, which one side of a branch alone cannot do."""
    if not is_proxy(array):
        return array.fill_value
    if (value := array._fill_value) is None:
        value = _checked(None, array.dtype)
        if is_new(array):
            array._fill_value = value
    return value[()] if isinstance(value, np.ndarray) else value


def _checked(fill_value: Any, dtype: np.dtype[Any]) -> Any:
    return callee(np.ma.core._check_fill_value)(fill_value, dtype)  # type: ignore[attr-defined]


# By qualified name and number of parameters.
REPLACEMENTS: dict[tuple[str, int], Callable[..., Any]] = {
    ("MaskedArray.__array_finalize__", 2): _finalise,
    ("MaskedArray.fill_value", 1): _fill_value,
    ("_shrink_mask", 1): _shrink,
}
