"""Builds and loads the process's one copy of the runtime, and holds its thread count."""

from __future__ import annotations

import ctypes
import functools
import operator
import os
import threading
from typing import Any

from numlift.engines.native.llvm.loader import Library, compile_ahead, load
from numlift.engines.native.llvm.target import host_target
from numlift.engines.native.llvm.text import Module
from numlift.engines.native.plan.target import Target
from numlift.engines.native.runtime import os as system
from numlift.engines.native.runtime.core import define_core
from numlift.engines.native.runtime.core.pool import MAX_THREADS
from numlift.engines.native.runtime.python.callbacks import define_callbacks
from numlift.engines.native.runtime.python.entry import define_entry
from numlift.engines.native.runtime.python.numpy_abi import api_symbols
from numlift.engines.native.runtime.python.results import define_handler

_lock = threading.RLock()
_library: Library | None = None
_threads: int | None = None


def runtime_module(target: Target) -> Module:
    module = Module(target)
    define_core(module)
    define_callbacks(module)
    define_handler(module)
    # These mostly call the system, so optimising them would only delay a process's first call.
    for function in module.functions.values():
        function.attributes += ["optnone", "noinline"]
    define_entry(module)
    return module


@functools.cache
def _host_module() -> Module:
    return runtime_module(host_target())


@functools.cache
def compile_runtime_ahead() -> None:
    """Begin to compile the library in the background, if it has yet to be loaded."""
    if _library is None:
        compile_ahead(_host_module())


def runtime_library() -> Library:
    """The library that kernels link to, compiled on first use."""
    global _library
    with _lock:
        if _library is None:
            library = load(_host_module(), symbols=api_symbols())
            # Never unloaded, since results call it when they are freed, which may be during exit.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))
            _call(library, "nl_start_handler")
            _start(library)
            _library = library
        return _library


def new_builtin(state: tuple[object, ...]) -> Any:
    """The entry of ``python/entry.py`` as a builtin function whose ``self`` is ``state``."""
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
        _threads = _checked_threads(count)
        if _library is not None:
            _call(_library, "nl_set_threads", _threads)


def _checked_threads(count: int) -> int:
    if isinstance(count, bool) or not hasattr(count, "__index__"):
        raise TypeError(f"set_threads takes a whole number of threads, not {count!r}")
    if not 1 <= count <= MAX_THREADS:
        raise ValueError(f"set_threads takes from 1 to {MAX_THREADS} threads, not {count}")
    return operator.index(count)


def default_threads() -> int:
    """NUMLIFT_THREADS, or else as many as the process can keep busy."""
    chosen = os.environ.get("NUMLIFT_THREADS", "").strip()
    if not chosen:
        return min(system.available_processors(), MAX_THREADS)
    try:
        return _checked_threads(int(chosen))
    except ValueError:
        raise ValueError(
            f"NUMLIFT_THREADS is {chosen!r}. Set it to a whole number from 1 to {MAX_THREADS}, "
            "or unset it to use every available processor."
        ) from None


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


system.after_fork(_restart_in_child)
