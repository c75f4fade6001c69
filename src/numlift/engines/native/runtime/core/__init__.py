"""The part of the runtime that needs no Python: polling, the thread pool and the allocator."""

from numlift.engines.native.llvm.text import Module
from numlift.engines.native.runtime.core.allocator import define_allocator
from numlift.engines.native.runtime.core.pool import define_pool
from numlift.engines.native.runtime.core.run import define_poll


def define_core(module: Module) -> None:
    """Add the core's functions to a module. They link against the C library alone."""
    define_poll(module)
    define_pool(module)
    define_allocator(module)
