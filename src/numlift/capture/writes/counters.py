"""Integers that are incremented in place, as by a random stream, even inside a derivative."""

from __future__ import annotations

from typing import Any

import numpy as np

from numlift.capture.context.scope import active_scope
from numlift.capture.signals import refusal
from numlift.capture.tracer import ArrayTracer, constant


def counter() -> Any:
    return constant(np.zeros((), np.int64))


def advance(count: Any, problem: str, remedy: str) -> None:
    """Add one. A transform that cannot carry that out refuses it in these words."""
    if isinstance(count, ArrayTracer):
        count.buffer.uncarried = problem, remedy
    elif (scope := active_scope()) is not None:  # Code without source has given us the real one.
        inner = (each for each in scope.chain() if each.outer and not each.construct)
        if not all(each.carries_counters for each in inner):
            raise refusal(problem, remedy)
    count += 1
