"""What kernels need while they run: threads, memory, the interpreter and a fast way in.

A kernel is ``i32 kernel(ptr run, ptr slots)``. The slots are 8-byte cells: the address of each
parameter's data, then of each result's, then the value of each run-time size. It returns zero or a
positive status. Loaded with ``links=[runtime_library()]``, it may call ``nl_parallel``,
``nl_poll``, ``nl_host``, ``nl_check_error``, ``nl_allocate`` and ``nl_free``.
"""

from numlift.engines.native.runtime.interpreter import OUT_OF_MEMORY, RAISED
from numlift.engines.native.runtime.library import get_threads, runtime_library, set_threads
from numlift.engines.native.runtime.numpy_abi import inner_loop
from numlift.engines.native.runtime.signature import Entry, Parameter, Result, make_entry

__all__ = [
    "OUT_OF_MEMORY",
    "RAISED",
    "Entry",
    "Parameter",
    "Result",
    "get_threads",
    "inner_loop",
    "make_entry",
    "runtime_library",
    "set_threads",
]
