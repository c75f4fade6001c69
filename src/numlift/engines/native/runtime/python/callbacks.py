"""How a running kernel reaches Python: the GIL, signal handlers, callbacks and pending errors."""

from __future__ import annotations

import ctypes

from numlift.engines.native.llvm.idioms import Struct, atomic_update, return_if
from numlift.engines.native.llvm.text import I32, I64, PTR, VOID, Function, Module, Register, Type
from numlift.engines.native.runtime.core.pool import busy_callers
from numlift.engines.native.runtime.core.run import RAISED, RunState, init_run, status_of


class PythonRunState(ctypes.Structure):
    """The ``RunState`` of a kernel that Python has called."""

    _fields_ = (
        *RunState._fields_,
        ("thread_state", ctypes.c_void_p),  # Null while the caller holds the GIL.
        ("callback", ctypes.c_void_p),
    )


def define_callbacks(module: Module) -> None:
    _define_set_main_thread(module)
    _define_check_signals(module)
    _define_call_python(module)
    _define_check_error(module)


def start_run(function: Function, callback: Register) -> Struct:
    run = Struct(PythonRunState, function.stack(I64, ctypes.sizeof(PythonRunState) // 8))
    init_run(run, function.symbol("check_signals"))
    run.thread_state.set(0)
    run.callback.set(callback)
    return run


def release_gil(function: Function, run: Struct) -> None:
    run.thread_state.set(function.call("PyEval_SaveThread", PTR, []))
    atomic_update(busy_callers(function), "add", 1)


def hold_gil(function: Function, run: Struct) -> Register:
    """Take the GIL unless it is held already. Returns whether it had to be taken."""
    state = run.thread_state.get()
    was_released = state.differs(0)
    with function.when(was_released):
        atomic_update(busy_callers(function), "sub", 1)
        function.call("PyEval_RestoreThread", VOID, [state])
        run.thread_state.set(0)
    return was_released


def _define_set_main_thread(module: Module) -> None:
    module.globals["main_thread"] = "internal global i64 0"
    function = module.function("nl_set_main_thread", VOID, [I64], exported=True)
    function.symbol("main_thread").store(function.parameters[0])
    function.ret()


def _define_check_signals(module: Module) -> None:
    """``void check_signals(ptr run)``: run Python's signal handlers, on behalf of ``nl_poll``."""
    function = module.function("check_signals", VOID, [PTR])
    run = Struct(PythonRunState, function.parameters[0])
    # Only the main thread runs handlers, and a daemon thread that asks for the GIL while Python
    # exits is killed on the spot, with workers still reading its stack.
    with function.when(run.caller.get().equals(function.symbol("main_thread").load(I64))):
        hold_gil(function, run)
        _raise_if(function.call("PyErr_CheckSignals", I32, []).differs(0), run)
    with function.when(run.thread_state.get().equals(0)):
        release_gil(function, run)  # A kernel that was expected to be short has turned out long.
    function.ret()


def _define_call_python(module: Module) -> None:
    """``i32 nl_call_python(ptr run, i64 site, ptr cells)``. Calling thread only."""
    function = module.function("nl_call_python", I32, [PTR, I64, PTR], exported=True)
    address, site, cells = function.parameters
    run = Struct(PythonRunState, address)
    return_if(run.raised.get().differs(0), RAISED)
    was_released = hold_gil(function, run)
    # Spelled out, because a variadic callee has a calling convention of its own.
    module.globals["callback_format"] = 'private constant [3 x i8] c"LK\\00"'
    module.declare("PyObject_CallFunction", PTR, [PTR, PTR, Type("...")])
    operands = f"{run.callback.get()}, {function.symbol('callback_format')}, {site}, {cells}"
    answer = function.assign(PTR, f"call ptr (ptr, ptr, ...) @PyObject_CallFunction({operands})")
    _raise_if(answer.equals(0), run)
    function.call("Py_DecRef", VOID, [answer])
    with function.when(was_released):
        release_gil(function, run)
    function.ret(status_of(run))


def _define_check_error(module: Module) -> None:
    """``i32 nl_check_error(ptr run)``: RAISED if a ufunc's inner loop has left an exception.

    Calling thread only.
    """
    function = module.function("nl_check_error", I32, [PTR], exported=True)
    run = Struct(PythonRunState, function.parameters[0])
    was_released = hold_gil(function, run)
    is_pending = function.call("PyErr_Occurred", PTR, []).differs(0)
    _raise_if(is_pending, run)
    with function.when(was_released):
        release_gil(function, run)
    return_if(is_pending, RAISED)
    function.ret(0)


def _raise_if(failed: Register, run: Struct) -> None:
    with failed.function.when(failed):
        atomic_update(run.raised, "xchg", 1)
