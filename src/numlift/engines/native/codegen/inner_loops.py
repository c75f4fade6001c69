"""Ufuncs that have no vector code here, run by NumPy's or SciPy's own inner loops."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from numlift.engines.native.codegen import views
from numlift.engines.native.codegen.batches import in_batches
from numlift.engines.native.codegen.block import Block, Location, emits
from numlift.engines.native.codegen.foreign import call_inner_loop
from numlift.engines.native.codegen.frame import LONG_WORK, Frame
from numlift.engines.native.fusion.lowering import is_fusible
from numlift.engines.native.plan.nodes import INT64, Scalar, Strided
from numlift.engines.native.runtime import inner_loop
from numlift.ir import Atom, Equation
from numlift.ops import primitives
from numlift.ops.libraries import is_foreign, is_scipys, special_errors, warns_of_truncation

_WORK_PER_ELEMENT = 1500
_ELEMENTS_BETWEEN_POLLS = 1 << 20


def has_inner_loop(ufunc: np.ufunc, signature: str) -> bool:
    try:
        inner_loop(ufunc, signature)
    except LookupError:
        return False
    return "O" not in signature


def _applies(block: Block, equation: Equation) -> bool:
    assert isinstance(equation.primitive, primitives.Ufunc)
    if is_scipys(equation.primitive.function) and special_errors():
        return False  # The loop would report for derivatives too. The reference is silent.
    sides = equation.operands, equation.results
    signature = "->".join("".join(atom.type.dtype.char for atom in side) for side in sides)
    return not is_fusible(equation) and has_inner_loop(equation.primitive.function, signature)


def _flat(block: Block, atom: Atom) -> Strided:
    array, shape = block.array(atom), (atom.type.size,)
    flat = views.reshaped(array, shape) or views.reshaped(block.copy(array), shape)
    assert flat is not None
    return flat


def _on_calling_thread(frame: Frame, ufunc: np.ufunc, arrays: list[Strided]) -> None:
    """For a loop that may raise, read thread-local settings, or not be thread-safe."""
    if frame.sharing is not None:
        frame.sharing.calls_python = True
    total = frame.size(arrays[0].shape[0])
    with frame.function.count(0, total, _ELEMENTS_BETWEEN_POLLS) as first:
        start = Scalar(first, INT64)
        parts = [replace(x, offset=(*x.offset, (start, x.strides[0]))) for x in arrays]
        count = (total - first).intrinsic("smin", _ELEMENTS_BETWEEN_POLLS)
        call_inner_loop(frame, ufunc, parts, (), count)
        frame.call("nl_check_error")
        frame.spend(count * _WORK_PER_ELEMENT)


@emits(primitives.Ufunc, when=_applies)
def _ufunc(block: Block, equation: Equation) -> list[Location]:
    assert isinstance(equation.primitive, primitives.Ufunc)
    frame, function = block.frame, equation.primitive.function
    size = equation.results[0].type.size
    results = list(map(block.result, equation.results))
    arrays = [_flat(block, atom) for atom in equation.operands]
    arrays += [replace(result, shape=(size,), strides=(1,)) for result in results]
    may_warn = warns_of_truncation(function) and all(x.dtype.kind == "f" for x in arrays)
    if may_warn or is_foreign(function):
        _on_calling_thread(frame, function, arrays)
    else:
        with in_batches(frame, arrays, _WORK_PER_ELEMENT) as (part, items, count):
            call_inner_loop(part, function, items, (), count)
    # Enough to release the GIL, which a loop takes in order to warn.
    block.work += LONG_WORK // 100
    return list(map(frame.located, results))
