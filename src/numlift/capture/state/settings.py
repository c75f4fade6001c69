"""Guards on the settings of a process that otherwise pure operations consult."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from numlift.capture.plain import is_known, leaves
from numlift.capture.state.paths import Test, held
from numlift.capture.state.recording import Recording

_PRINTING = (np.array2string, np.array_str, np.array_repr)


def guard_for_call(state: Recording, function: Any, args: Sequence[Any]) -> None:
    """Guard what a call of ``function`` depends on, besides ``args``."""
    if any(function is each for each in _PRINTING) and args:
        guard_for_text(state, args[0])
    if (decimal := sys.modules.get("decimal")) is None:
        return
    given = (getattr(function, "__self__", None), *args)
    if function is decimal.localcontext or any(type(x) is decimal.Decimal for x in given):
        state.require(held(_decimal_context).call(), Test.EQUALS, _decimal_context())


def guard_for_text(state: Recording, value: Any) -> None:
    """Guard NumPy's print options, if ``value`` holds an array that capture turns into text."""
    if any(isinstance(x, np.ndarray) and is_known(x) for x in leaves(value)):
        state.require(held(np.get_printoptions).call(), Test.EQUALS, np.get_printoptions())


def _decimal_context() -> tuple[Any, ...]:
    context = sys.modules["decimal"].getcontext()
    return context.prec, context.rounding, context.Emin, context.Emax, dict(context.traps)
