"""``np.errstate(...="raise")``, read off an operation's operands and result."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from numlift import ops
from numlift.capture.context.guards import raise_if
from numlift.ops.value import Value

# Their infinite results from finite operands are poles, where others' are overflows.
_WITH_POLES = frozenset({np.log, np.log2, np.log10, np.log1p, np.arctanh})
_DIVISIONS = frozenset({np.divide, np.floor_divide, np.remainder, np.fmod, np.divmod})
_CAN_UNDERFLOW = frozenset({np.multiply, np.divide, np.power, np.square, np.exp, np.exp2})


def raising() -> set[str]:
    """The kinds of floating-point error that NumPy is now set to raise."""
    return {kind for kind, action in np.geterr().items() if action == "raise"}


def check_errstate(
    name: str, operands: Sequence[Any], result: Value, ufunc: Any = None, where: Any = True
) -> bool:
    """Raise as ``np.errstate(...="raise")`` asks. Returns whether it asks anything."""
    raised = raising()
    is_floating = result.dtype.kind in "fc"
    if not raised or (not is_floating and ufunc not in _DIVISIONS):
        return False
    values = list(map(ops.as_value, operands))
    elementwise = ufunc is not None and ufunc.signature is None

    def everywhere(test: Any) -> Any:
        flags = (test(x) if elementwise else np.all(test(x)) for x in values)
        return functools.reduce(operator.and_, flags, ops.as_array(where, bool))

    infinite = np.isinf(result) & everywhere(np.isfinite)
    pole = ops.as_value(ufunc in _WITH_POLES)
    if ufunc in _DIVISIONS or ufunc in (np.power, np.float_power, np.reciprocal):
        pole = values[-1 if ufunc in _DIVISIONS else 0] == 0
    failures = {
        "divide": ("divide by zero", pole & (infinite if is_floating else where)),
        "over": ("overflow", infinite & ~pole),
        "invalid": ("invalid value", np.isnan(result) & everywhere(lambda x: x == x)),
    }
    if "under" in raised and is_floating and ufunc in _CAN_UNDERFLOW:
        tiny = abs(result) < np.finfo(result.dtype).smallest_normal
        failures["under"] = "underflow", tiny & everywhere(lambda x: np.isfinite(x) & (x != 0))
    for kind, (what, failed) in failures.items():
        if kind in raised:
            raise_if(failed, FloatingPointError, f"{what} encountered in {name}")
    return True
