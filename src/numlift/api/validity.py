"""Checks of distributions' parameters. A failure raises, or inside a sampler gives NaN."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from numlift.capture.callees.cloning import clone
from numlift.capture.context.guards import raise_if
from numlift.capture.plain import concrete, is_known, to_value
from numlift.ir.context import is_tolerant, trace_context


def tolerantly(function: Callable[..., Any], /, *args: Any) -> Any:
    """Call ``function``, in which a parameter that fails its check becomes NaN."""
    with trace_context.using(tolerant_recording=trace_context.recording), np.errstate(all="ignore"):
        return clone(function)(*args)


def checked(value: Any, is_valid: Any, rule: str) -> Any:
    """``value``, which must be valid everywhere. ``rule`` says what that means."""
    if not is_known(is_valid):
        if is_tolerant():
            return np.where(is_valid, value, np.nan)
        raise_if(~to_value(is_valid), ValueError, rule)
    elif not np.all(is_valid := concrete(is_valid)):
        if is_tolerant():
            return np.where(is_valid, value, np.nan)
        raise ValueError(rule + _culprit(value, is_valid))
    return value


def is_surely(test: Any) -> bool:
    """Whether ``test`` is true everywhere, and at every call."""
    return is_known(test) and bool(np.all(concrete(test)))


def _culprit(value: Any, is_valid: Any) -> str:
    if not is_known(value) or np.shape(value) != np.shape(is_valid):
        return ""
    index = tuple(np.argwhere(np.logical_not(is_valid))[0].tolist())
    return f", but is {concrete(value)[index]}" + (f" at {list(index)}" if index else "")
