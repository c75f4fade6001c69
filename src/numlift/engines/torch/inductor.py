"""When to compile with Inductor, and how.

The choice depends on sizes and trip counts alone, never on timing or on earlier calls, so the
same arguments always give the same bits.
"""

from __future__ import annotations

import functools
import math
import os
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from numlift.engines.torch.arrays import Tensor, held_dtype
from numlift.engines.torch.ownership import VIEWS
from numlift.ir import ArrayType, Equation
from numlift.ops import primitives as p
from numlift.ops import scipy_special as special

# A compilation takes seconds. It pays if a call would otherwise pass so many elements through
# memory, or dispatch so many operations.
_ELEMENTS, _OPERATIONS = 1_000_000, 25_000
_POLICIES = ("auto", "always", "never")

# Inductor only calls PyTorch's own kernels for these, or else adds in an order that varies.
_UNFUSED = (p.sort, p.argsort, p.accumulate, p.scatter)
# Its own code for these overflows early, or loses digits.
_INEXACT = (p.ufunc(np.arccosh), p.ufunc(special.erfinv))
# The first two rewrite arithmetic, such as a rounding to float32 and back.
_OPTIONS = {
    "pattern_matcher": False,
    "joint_graph_constant_folding": False,
    "size_asserts": False,
    "cpp.enable_unsafe_math_opt_flag": False,
    "cpp.enable_floating_point_contract_flag": "off",
}

_lock = threading.RLock()


def policy() -> str:
    chosen = os.environ.get("NUMLIFT_TORCH_COMPILE", "").strip().lower() or "auto"
    if chosen not in _POLICIES:
        raise ValueError(f"NUMLIFT_TORCH_COMPILE must be auto, always or never, not {chosen!r}")
    return chosen


def fuses(equation: Equation) -> bool:
    """Inductor has no complex numbers, and does not round float16 after each operation."""
    primitive, atoms = equation.primitive, (*equation.operands, *equation.results)
    if primitive in _UNFUSED + _INEXACT or isinstance(
        primitive, p.Lapack | p.Composite | p.Fourier
    ):
        return False
    return not equation.programs and all(x.type.dtype.char not in "eFD" for x in atoms)


def break_even(equations: Sequence[Equation], chosen: str) -> float:
    """How often one call must run these equations, for compiling them to pay."""
    work = [_elements(equation) for equation in equations if equation.primitive not in VIEWS]
    if chosen == "never" or not all(map(fuses, equations)):
        return math.inf
    if chosen == "always":
        return 0
    return min(_ELEMENTS / sum(work), _OPERATIONS / len(work)) if len(work) > 1 else math.inf


def _elements(equation: Equation) -> Any:
    if equation.primitive is p.update_window:
        return equation.operands[1].type.size
    return (equation.operands if equation.primitive is p.reduce else equation.results)[0].type.size


@functools.cache
def _is_available(device_type: str) -> bool:
    from torch._inductor.cpp_builder import get_cpp_compiler
    from torch._inductor.exc import InvalidCxxCompiler

    try:
        return device_type != "cpu" or bool(get_cpp_compiler())
    except InvalidCxxCompiler:
        _warn("it finds no C++ compiler")
        return False


def compiled(
    function: Callable[..., list[Tensor]], types: Sequence[ArrayType], device: Any
) -> Callable[..., Sequence[Tensor]] | None:
    """A form of ``function`` for contiguous tensors, unless Inductor cannot make one here."""
    from torch import _inductor
    from torch.fx.experimental.proxy_tensor import make_fx

    with _lock, torch.inference_mode(False), torch.no_grad():
        if not _is_available(device.type):
            return None
        examples = [torch.empty(x.shape, dtype=held_dtype(x.dtype), device=device) for x in types]
        graph = make_fx(function, tracing_mode="fake")(*examples)
        try:
            result: Callable[..., Sequence[Tensor]] = _inductor.compile(graph, examples, _OPTIONS)
        except Exception as error:  # Its failures have no common class, and none is the user's.
            _warn(f"it failed with {type(error).__name__}: {str(error).strip()[:200]}")
            return None
    return result


def _warn(reason: str) -> None:
    warnings.warn(
        f"PyTorch runs one operation at a time, since Inductor cannot compile: {reason}.\n"
        "  Set NUMLIFT_TORCH_COMPILE=never to choose that.",
        RuntimeWarning,
        stacklevel=1,
    )
