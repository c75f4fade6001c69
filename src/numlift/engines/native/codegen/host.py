"""Calling Python from a kernel, with scalars and addresses in 8-byte cells."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.engines.native.codegen.frame import OUT_OF_ORDER, Frame
from numlift.engines.native.llvm.text import I32, Register
from numlift.engines.native.prepare.loops.checks import out_of_order
from numlift.ir import Equation
from numlift.ir.source import locate


def call_host(frame: Frame, cells: Sequence[Register], function: Callable[..., None]) -> Register:
    """Emit a call of ``function(*cells)``, as Python integers, and return its status."""
    if frame.sharing is not None:
        frame.sharing.calls_python = True
    count, hosts = len(cells), frame.unit.hosts
    hosts.append(lambda address: function(*(ctypes.c_int64 * count).from_address(address)))
    site = frame.integer(len(hosts) - 1)
    return frame.function.call("nl_call_python", I32, [frame.run, site, frame.pack(cells)])


def raise_on_host(frame: Frame, check: Equation, details: Sequence[Register]) -> None:
    error, source = check.params["error"], check.source

    def fail(*values: int) -> None:
        raise locate(error(*values), source)

    is_ahead = error is out_of_order or (frame.sharing is not None and frame.unit.may_retry)
    frame.leave(OUT_OF_ORDER if is_ahead else call_host(frame, details, fail))


def array_at(address: int, shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    """The kernel's own memory as an array, which must not outlive the host call."""
    size = math.prod(shape) * dtype.itemsize
    if size == 0:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, memoryview((ctypes.c_char * size).from_address(address)))
