"""How a running kernel reaches Python: the GIL, signals and calls to the host."""

from __future__ import annotations

import ctypes

from numlift.engines.native.llvm.text import (
    I32,
    I64,
    PTR,
    VOID,
    Function,
    Module,
    Register,
    Type,
    Variable,
)
from numlift.engines.native.runtime.idioms import (
    Record,
    atomic_get,
    atomic_update,
    nanoseconds,
    return_if,
)

RAISED = 1
"""The status of a kernel that stopped with a Python exception pending."""
OUT_OF_MEMORY = 2
"""The status of a kernel whose ``nl_allocate`` failed."""

_POLL_NANOSECONDS = 50_000_000


class Run(ctypes.Structure):
    """One call of a kernel."""

    _fields_ = (
        ("caller", ctypes.c_int64),
        ("thread_state", ctypes.c_void_p),  # Null while the caller holds the GIL.
        ("host", ctypes.c_void_p),
        ("raised", ctypes.c_int64),
        ("next_poll", ctypes.c_int64),
        ("defers_signals", ctypes.c_int64),
    )


def define_interpreter(module: Module) -> None:
    module.globals["main_thread"] = "internal global i64 0"
    module.globals["callers"] = "internal global i64 0"  # Threads in a kernel, without the GIL.
    _define_set_main_thread(module)
    _define_poll(module)
    _define_host(module)


def start_run(function: Function, host: Register) -> Record:
    run = Record(Run, function.stack(I64, ctypes.sizeof(Run) // 8))
    run.caller.set(function.call("pthread_self", I64, []))
    run.host.set(host)
    for field in (run.thread_state, run.raised, run.next_poll, run.defers_signals):
        field.set(0)
    return run


def callers(function: Function) -> Variable:
    return Variable(function.symbol("callers"), I64)


def release_gil(function: Function, run: Record) -> None:
    run.thread_state.set(function.call("PyEval_SaveThread", PTR, []))
    atomic_update(callers(function), "add", 1)


def hold_gil(function: Function, run: Record) -> Register:
    """Take the GIL unless it is held already. Returns whether it had to be taken."""
    state = run.thread_state.get()
    was_released = state.differs(0)
    with function.when(was_released):
        atomic_update(callers(function), "sub", 1)
        function.call("PyEval_RestoreThread", VOID, [state])
        run.thread_state.set(0)
    return was_released


def _define_set_main_thread(module: Module) -> None:
    function = module.function("nl_set_main_thread", VOID, [I64], exported=True)
    function.symbol("main_thread").store(function.parameters[0])
    function.ret()


def _define_poll(module: Module) -> None:
    """``i32 nl_poll(ptr run)``: run signal handlers now and then; RAISED once one has raised."""
    function = module.function("nl_poll", I32, [PTR], exported=True)
    run = Record(Run, function.parameters[0])
    return_if(atomic_get(run.raised).differs(0), RAISED)
    thread = function.call("pthread_self", I64, [])
    return_if(thread.differs(run.caller.get()), 0)
    return_if(run.defers_signals.get().differs(0), 0)
    now, due = nanoseconds(function), run.next_poll.get()
    return_if(now < due, 0)
    run.next_poll.set(now + _POLL_NANOSECONDS)
    return_if(due.equals(0), 0)  # The first poll only starts the clock.

    # Only the main thread runs handlers, and a daemon thread that asks for the GIL while Python
    # exits is killed on the spot, with workers still reading its stack.
    with function.when(thread.equals(function.symbol("main_thread").load(I64))):
        hold_gil(function, run)
        _raise_if(function.call("PyErr_CheckSignals", I32, []).differs(0), run)
    with function.when(run.thread_state.get().equals(0)):
        release_gil(function, run)  # A kernel that was expected to be short has turned out long.
    function.ret(_status(run))


def _define_host(module: Module) -> None:
    """``i32 nl_host(ptr run, i64 site, ptr cells)``: call Python, from the calling thread only."""
    function = module.function("nl_host", I32, [PTR, I64, PTR], exported=True)
    address, site, cells = function.parameters
    run = Record(Run, address)
    return_if(run.raised.get().differs(0), RAISED)
    was_released = hold_gil(function, run)
    # Spelled out, because a variadic callee has a calling convention of its own.
    module.globals["host_format"] = 'private constant [3 x i8] c"LK\\00"'
    module.declare("PyObject_CallFunction", PTR, [PTR, PTR, Type("...")])
    operands = f"{run.host.get()}, {function.symbol('host_format')}, {site}, {cells}"
    answer = function.assign(PTR, f"call ptr (ptr, ptr, ...) @PyObject_CallFunction({operands})")
    _raise_if(answer.equals(0), run)
    function.call("Py_DecRef", VOID, [answer])
    with function.when(was_released):
        release_gil(function, run)
    function.ret(_status(run))


def _raise_if(failed: Register, run: Record) -> None:
    with failed.function.when(failed):
        atomic_update(run.raised, "xchg", 1)


def _status(run: Record) -> Register:
    return run.raised.get().cast("trunc", I32) * RAISED
