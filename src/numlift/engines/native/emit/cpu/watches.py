"""The tests by which a kernel notices that a speculation has failed, and asks for a retry.

A strong product that runs as a plain one shows as a NaN in a store or a result. A sum that
overflowed only because of its order is not finite, and has set the processor's overflow flag. An
infinite or NaN term sets no flag, so missing data costs no retry.
"""

from __future__ import annotations

from numlift.engines.native.emit.cpu.frame import Frame
from numlift.engines.native.emit.maths.floats import is_finite
from numlift.engines.native.llvm.text import Register, Type, Variable
from numlift.engines.native.plan.kernels import Kernel
from numlift.engines.native.plan.nodes import Node
from numlift.engines.native.plan.steps import OUT_OF_ORDER, Speculation
from numlift.engines.native.runtime.os import has_overflowed


class Watches:
    """Gathers the watched values of one kernel, at one instruction each, and tests them once."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._nans: dict[Frame, dict[Type, Variable]] = {}
        self._sums: dict[Frame, dict[Type, Variable]] = {}

    def see_output(self, frame: Frame, node: Node, value: Register) -> Register:
        """Take note of a ``value`` that a store or a result gives, and hand it back."""
        if node in self._kernel.speculated:
            is_nan = value.differs(value)
            flag = _variable(frame, self._nans, is_nan.type)
            flag.set(flag.get() | is_nan)
        return value

    def see_sum(self, frame: Frame, node: Node, value: Register) -> Register:
        """Take note of the finished ``value`` of a reduction, and hand it back."""
        if node in self._kernel.watched_sums:
            total = _variable(frame, self._sums, value.type)
            total.set(total.get() + value)
        return value

    def leave_on_failure(self, frame: Frame) -> None:
        """End the function with the status of a retry, if what it has seen calls for one."""
        for flag in reversed(self._nans.pop(frame, {}).values()):
            frame.leave_if(flag.get().any(), Speculation.STRONG_PRODUCTS)
            flag.set(False)  # Lets LLVM see that no iteration of an outer loop inherits it.
        for total in self._sums.pop(frame, {}).values():
            with frame.function.when((~is_finite(total.get())).any(), rare=True):
                frame.leave_if(has_overflowed(frame.function), OUT_OF_ORDER)
            total.set(0)


def _variable(frame: Frame, known: dict[Frame, dict[Type, Variable]], type: Type) -> Variable:
    variables = known.setdefault(frame, {})
    if type not in variables:
        with frame.function.at_entry():
            variables[type] = frame.function.variable(type, 0)
    return variables[type]
