"""The processor's sticky flag for floating-point overflow, which each thread has for itself."""

from __future__ import annotations

from numlift.engines.native.llvm.text import I32, Function, Register


def _flag(function: Function) -> Register:
    """``FE_OVERFLOW``."""
    return function.constant(I32, 4 if function.module.target.is_arm else 8)


def has_overflowed(function: Function) -> Register:
    """Whether the flag is set."""
    return function.call("fetestexcept", I32, [_flag(function)]).differs(0)


def take_overflow(function: Function) -> Register:
    """Clear the flag, and give whether it was set. Clearing is slow, so it is tested first."""
    was_set = has_overflowed(function)
    with function.when(was_set, rare=True):
        function.call("feclearexcept", I32, [_flag(function)])
    return was_set


def set_overflow(function: Function) -> None:
    """Set the flag."""
    function.call("feraiseexcept", I32, [_flag(function)])
