"""The runtime's interface to the operating system. A port supplies these names in a new module.

``after_fork`` and ``available_processors`` run in Python. Each other function emits its system
call into the LLVM function that is being written, so the layer costs nothing at run time.
"""

from numlift.engines.native.runtime.os.posix import (
    Opaque,
    advise_huge_pages,
    advise_reclaimable,
    after_fork,
    allocate,
    available_processors,
    current_processor,
    current_thread,
    free,
    has_overflowed,
    init_condition,
    init_mutex,
    keep_off,
    locked,
    nanoseconds,
    restore_float_environment,
    save_float_environment,
    set_overflow,
    sleep,
    start_thread,
    take_overflow,
    wait,
    wake_one,
)

__all__ = [
    "Opaque",
    "advise_huge_pages",
    "advise_reclaimable",
    "after_fork",
    "allocate",
    "available_processors",
    "current_processor",
    "current_thread",
    "free",
    "has_overflowed",
    "init_condition",
    "init_mutex",
    "keep_off",
    "locked",
    "nanoseconds",
    "restore_float_environment",
    "save_float_environment",
    "set_overflow",
    "sleep",
    "start_thread",
    "take_overflow",
    "wait",
    "wake_one",
]
