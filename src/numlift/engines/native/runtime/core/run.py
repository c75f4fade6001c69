"""The state of one kernel call, its status codes, and polling for interrupts."""

from __future__ import annotations

import ctypes

from numlift.engines.native.llvm.idioms import Struct, atomic_get, return_if
from numlift.engines.native.llvm.text import I32, PTR, VOID, Module, Register
from numlift.engines.native.runtime import os as system

RAISED = 1
"""The status of a kernel that a callback or a signal handler stopped. Its caller has the error."""
OUT_OF_MEMORY = 2
"""The status of a kernel whose ``nl_allocate`` failed."""

_POLL_NANOSECONDS = 50_000_000


class RunState(ctypes.Structure):
    """One call of a kernel. Whoever calls the kernel creates it, and may append fields."""

    _fields_ = (
        ("caller", ctypes.c_int64),  # The calling thread.
        ("check_signals", ctypes.c_void_p),  # ``void (ptr run)``, which may set ``raised``.
        ("raised", ctypes.c_int64),
        ("next_poll", ctypes.c_int64),
        ("defers_signals", ctypes.c_int64),
    )


def init_run(run: Struct, check_signals: Register) -> None:
    run.caller.set(system.current_thread(run.address.function))
    run.check_signals.set(check_signals)
    for field in (run.raised, run.next_poll, run.defers_signals):
        field.set(0)


def status_of(run: Struct) -> Register:
    return run.raised.get().cast("trunc", I32) * RAISED


def define_poll(module: Module) -> None:
    """``i32 nl_poll(ptr run)``: RAISED once the run has raised, and otherwise zero.

    Any thread may poll. On the calling thread it also calls ``check_signals``, at most every 50 ms.
    """
    function = module.function("nl_poll", I32, [PTR], exported=True)
    run = Struct(RunState, function.parameters[0])
    return_if(atomic_get(run.raised).differs(0), RAISED)
    return_if(system.current_thread(function).differs(run.caller.get()), 0)
    return_if(run.defers_signals.get().differs(0), 0)
    now, due = system.nanoseconds(function), run.next_poll.get()
    return_if(now < due, 0)
    run.next_poll.set(now + _POLL_NANOSECONDS)
    return_if(due.equals(0), 0)  # The first poll only starts the clock.
    function.call_pointer(run.check_signals.get(), VOID, [run.address])
    function.ret(status_of(run))
