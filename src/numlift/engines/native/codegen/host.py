"""Calling Python from a kernel, with scalars and addresses in 8-byte cells."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.engines.native.codegen.frame import Frame
from numlift.engines.native.llvm.text import I32, Register
from numlift.ir import Equation
from numlift.ir.source import locate


def call_host(frame: Frame, cells: Sequence[Register], function: Callable[..., None]) -> Register:
    """Emit a call of ``function(*cells)``, as Python integers, and return its status."""
    count, hosts = len(cells), frame.unit.hosts
    hosts.append(lambda address: function(*(ctypes.c_int64 * count).from_address(address)))
    site = frame.integer(len(hosts) - 1)
    return frame.function.call("nl_host", I32, [frame.run, site, frame.pack(cells)])


def raise_on_host(frame: Frame, check: Equation, details: Sequence[Register]) -> None:
    error, source = check.params["error"], check.source

    def fail(*values: int) -> None:
        raise locate(error(*values), source)

    frame.leave(call_host(frame, details, fail))


def array_at(address: int, shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    """The kernel's own memory as an array, which must not outlive the host call."""
    size = math.prod(shape) * dtype.itemsize
    if size == 0:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, memoryview((ctypes.c_char * size).from_address(address)))
