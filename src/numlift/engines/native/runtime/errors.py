"""Noticing an exception that a foreign inner loop has left on the calling thread."""

from __future__ import annotations

from numlift.engines.native.llvm.text import I32, PTR, Module
from numlift.engines.native.runtime.idioms import Record, atomic_update, return_if
from numlift.engines.native.runtime.interpreter import RAISED, Run, hold_gil, release_gil


def define_check_error(module: Module) -> None:
    """``i32 nl_check_error(ptr run)``: RAISED if an exception is pending. Calling thread only."""
    function = module.function("nl_check_error", I32, [PTR], exported=True)
    run = Record(Run, function.parameters[0])
    was_released = hold_gil(function, run)
    is_pending = function.call("PyErr_Occurred", PTR, []).differs(0)
    with function.when(is_pending):
        atomic_update(run.raised, "xchg", 1)
    with function.when(was_released):
        release_gil(function, run)
    return_if(is_pending, RAISED)
    function.ret(0)
