"""Memory that ends, or starts, at a page which cannot be touched, so that a stray access faults."""

import ctypes
import mmap

import numpy as np

from numlift.engines.native import executable
from numlift.engines.native.codegen import frame

_libc = ctypes.CDLL(None)
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def fenced(size, at_end):
    """``size`` bytes of NaN and -1, between two forbidden pages and against one of them."""
    inner = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, inner + 2 * mmap.PAGESIZE), np.uint8)
    pages[:] = 255
    for offset in (0, mmap.PAGESIZE + inner):
        assert _libc.mprotect(pages.ctypes.data + offset, mmap.PAGESIZE, 0) == 0
    start = mmap.PAGESIZE + (inner - size if at_end else 0)
    return pages[start : start + max(size, 1)]


def fenced_copy(array, at_end):
    if not array.flags.c_contiguous:
        return array
    copy = np.ndarray(array.shape, array.dtype, fenced(array.nbytes, at_end))
    copy[...] = array
    return copy


def fence_scratch(monkeypatch, at_end):
    """Make kernels take all their memory from ``fenced``. Returns the blocks not yet freed."""
    blocks = {}

    @ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int64)
    def allocate(size):
        block = fenced(size, at_end)
        blocks[block.ctypes.data] = block
        return block.ctypes.data

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    def free(address):
        if address is not None:
            del blocks[address]

    def load(module, links, symbols, load=executable.load):
        replaced = {"nl_allocate": allocate, "nl_free": free}
        addresses = {name: ctypes.cast(f, ctypes.c_void_p).value for name, f in replaced.items()}
        runtime = {name: links[0].address(name) for name in ("nl_parallel", "nl_poll", "nl_host")}
        return load(module, (), {**symbols, **runtime, **addresses})

    monkeypatch.setattr(frame, "_LARGEST_ON_STACK", -1)
    monkeypatch.setattr(executable, "load", load)
    return blocks
