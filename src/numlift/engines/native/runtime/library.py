"""The process's one copy of the runtime, and its thread count."""

from __future__ import annotations

import ctypes
import os
import threading
from typing import Any

from numlift.engines.native.llvm.loader import Library, load
from numlift.engines.native.llvm.target import Target, host_target
from numlift.engines.native.llvm.text import Module
from numlift.engines.native.runtime.entry import define_entry
from numlift.engines.native.runtime.errors import define_check_error
from numlift.engines.native.runtime.interpreter import define_interpreter
from numlift.engines.native.runtime.memory import define_memory
from numlift.engines.native.runtime.numpy_abi import api_symbols
from numlift.engines.native.runtime.pool import define_pool
from numlift.engines.native.runtime.processors import checked_threads, default_threads

_lock = threading.RLock()
_library: Library | None = None
_threads: int | None = None


def runtime_module(target: Target) -> Module:
    module = Module(target)
    for define in (define_interpreter, define_check_error, define_pool, define_memory):
        define(module)
    # These mostly call the system, so optimising them would only delay a process's first call.
    for function in module.functions.values():
        function.attributes += ["optnone", "noinline"]
    define_entry(module)
    return module


def runtime_library() -> Library:
    """The library that kernels link to, compiled on first use."""
    global _library
    with _lock:
        if _library is None:
            library = load(runtime_module(host_target()), symbols=api_symbols())
            _start(library)
            _library = library
        return _library


def new_builtin(state: tuple[object, ...]) -> Any:
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)
    return prototype(runtime_library().address("nl_new_entry"))(state)


def get_threads() -> int:
    """How many threads compiled functions use."""
    global _threads
    with _lock:
        if _threads is None:
            _threads = default_threads()
        return _threads


def set_threads(count: int) -> None:
    """Set how many threads compiled functions use. Their results do not depend on it."""
    global _threads
    with _lock:
        _threads = checked_threads(count)
        if _library is not None:
            _call(_library, "nl_set_threads", _threads)


def _start(library: Library) -> None:
    _call(library, "nl_reset_pool")
    _call(library, "nl_set_threads", get_threads())
    _call(library, "nl_set_main_thread", threading.main_thread().ident)


def _call(library: Library, name: str, *integers: int | None) -> None:
    ctypes.PYFUNCTYPE(None, *[ctypes.c_uint64] * len(integers))(library.address(name))(*integers)


def _restart_in_child() -> None:
    global _lock
    _lock = threading.RLock()  # Its holder may not have come along.
    if _library is not None:
        _start(_library)


os.register_at_fork(after_in_child=_restart_in_child)
