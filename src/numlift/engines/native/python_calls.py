"""Python's side of the steps that call it from machine code, with their values in 8-byte cells."""

from __future__ import annotations

import ctypes
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.engines.native.plan.steps import Check, PythonCall, PythonSite, Return
from numlift.ir.context import run_context
from numlift.ir.interpreter import evaluate_equation
from numlift.ir.sizes import substitute
from numlift.ir.source import locate


class PythonSites:
    """The callback of one module. It also keeps alive the constants that the module imports."""

    def __init__(self, sites: Sequence[PythonSite], constants: Sequence[bytes]) -> None:
        self._sites, self._constants = sites, constants

    def __call__(self, number: int, address: int) -> None:
        site = self._sites[number]
        cells = (ctypes.c_int64.from_address(address + 8 * k).value for k in itertools.count())
        if isinstance(site, PythonCall):
            _evaluate(site, cells)
        elif isinstance(site, Return):
            first, *shape = itertools.islice(cells, 1 + len(site.source.shape))
            run_context.allocated_outputs.append(_array_at(first, shape, site.source.dtype).copy())
        else:
            assert site.equation is not None
            details = itertools.islice(cells, len(site.details) if isinstance(site, Check) else 2)
            raise locate(site.equation.params["error"](*details), site.equation.source)


def _evaluate(call: PythonCall, cells: Iterator[int]) -> None:
    sizes = dict(zip(call.symbols, cells, strict=False))
    operands, results = (
        [_array_at(next(cells), substitute(x.shape, sizes), x.dtype) for x in views]
        for views in (call.operands, call.results)
    )
    with np.errstate(all="ignore"):
        # Copies, since a traceback may keep them after the kernel's memory is gone.
        values = evaluate_equation(call.equation, [array.copy() for array in operands], sizes)
    for array, value in zip(results, values, strict=True):
        array[...] = value


def _array_at(address: int, shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    """The kernel's own memory as an array, which must not outlive the call."""
    size = math.prod(shape) * dtype.itemsize
    if size == 0:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, memoryview((ctypes.c_char * size).from_address(address)))
