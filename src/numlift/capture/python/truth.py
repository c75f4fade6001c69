"""The truth value of a tracer, as ``if`` and ``bool`` find it."""

from __future__ import annotations

from typing import Any

import numpy as np

from numlift import ops
from numlift.capture.context.guards import raise_if, settled
from numlift.capture.python.arithmetic import python_number
from numlift.capture.state.recording import callee
from numlift.capture.tracer import Tracer
from numlift.capture.trees import Subclassed
from numlift.capture.unions.joining import UnionTracer
from numlift.capture.unions.masking import distribute
from numlift.ir.value import Value

_AMBIGUOUS = (
    "The truth value of an array with other than one element is ambiguous. Use a.any() or a.all()"
)


def truth(x: Any) -> bool | Value:
    """A bool if that is known, and else a boolean scalar."""
    if not isinstance(x, Tracer):
        return truth(callee(bool)(x)) if isinstance(x, Subclassed) else bool(x)
    if (known := x.known()) is not None:
        return bool(known)
    if type(x) is UnionTracer and x.common is None:
        return truth(distribute(tested, x))
    value = x.read()
    if value.ndim:
        raise_if(ops.as_value(value.size) != 1, ValueError, _AMBIGUOUS)
        value = ops.as_value(np.any(value))
    flag = Value(value.atom) if value.dtype == bool else Value((value != 0).atom)
    decided = settled(flag)
    return flag if decided is None else bool(decided)


def tested(x: Any) -> Any:
    """``bool(x)``."""
    flag = truth(x)
    return python_number(flag) if isinstance(flag, Value) else flag
