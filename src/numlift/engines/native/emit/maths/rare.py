"""Outlining and slow paths, which keep rare cases and loops out of a kernel's inline code."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from numlift.engines.native.emit.inner_loops import call_inner_loop
from numlift.engines.native.emit.maths.floats import OUTLINED, Emitter, Pair
from numlift.engines.native.llvm.text import I64, Register, Type


def outlined(name: str, body: Emitter, *operands: Register, result: Type | None = None) -> Register:
    """``body(*operands)`` as a call, compiled once per module.

    The result has the first operand's type unless another is given.
    """
    caller, result = operands[0].function, result or operands[0].type
    symbol = f"{OUTLINED}{name}.{result.suffix}"
    if symbol not in caller.module.functions:
        callee = caller.module.function(symbol, result, [operand.type for operand in operands])
        callee.ret(body(*callee.parameters))
    return caller.call(symbol, result, operands)


def patch(
    name: str, usual: Register, is_unusual: Emitter, general: Emitter, *operands: Register
) -> Register:
    """``usual``, but ``general(*operands)`` in the lanes where ``is_unusual(*operands)``.

    Only the test is inline. The callee repeats it, so that no mask has to outlive the branch.
    """

    def fix_up(usual: Register, *operands: Register) -> Register:
        return is_unusual(*operands).select(general(*operands), usual)

    result = usual.function.variable(usual.type, usual)
    with usual.function.when(is_unusual(*operands).any(), rare=True):
        result.set(outlined(name, fix_up, usual, *operands))
    return result.get()


def patch_with_libm(
    name: str, usual: Register, is_unusual: Emitter, *operands: Register
) -> Register:
    """Patch with the C library's float64 function of that name."""

    def lane_by_lane(*vectors: Register) -> Register:
        function, scalar = vectors[0].function, usual.type.times(1)
        buffers = [function.variable(usual.type, vector) for vector in vectors]
        with function.count(0, usual.type.lanes) as lane:
            slots = [buffer.address.advance(scalar, lane) for buffer in buffers]
            slots[0].store(function.call(name, scalar, [slot.load(scalar) for slot in slots]))
        return buffers[0].get()

    return patch(name, usual, is_unusual, lane_by_lane, *operands)


def patch_with_numpy(
    ufunc: np.ufunc, usual: Pair, is_unusual: Register, parts: Sequence[Register]
) -> Pair:
    """The parts of a complex result, from NumPy's own loop in the lanes that are unusual."""
    type, lanes = usual[0].type, usual[0].type.lanes
    code = "D" if type.bits == 64 else "F"

    def by_numpy(*parts: Register) -> Register:
        function, interleaved = parts[0].function, np.arange(2 * lanes).reshape(2, -1).T.ravel()
        arrays = [function.variable(type.times(2 * lanes)) for _ in range(ufunc.nin + 1)]
        for array, real, imag in zip(arrays, parts[::2], parts[1::2], strict=False):
            array.set(real.joined(imag).shuffle(interleaved.tolist()))
        sizes = [function.constant(I64, n) for n in (lanes, *[type.bits // 4] * len(arrays))]
        pointers = [array.address for array in arrays]
        call_inner_loop(ufunc, f"{code * ufunc.nin}->{code}", pointers, sizes[:1], sizes[1:])
        return arrays[-1].get().shuffle(np.argsort(interleaved).tolist())

    results = [is_unusual.function.variable(type, part) for part in usual]
    with is_unusual.function.when(is_unusual.any(), rare=True):
        both = outlined(f"numpy.{ufunc.__name__}", by_numpy, *parts, result=type.times(2 * lanes))
        for result, part in zip(results, both.cut(lanes), strict=True):
            result.set(is_unusual.select(part, result.get()))
    return results[0].get(), results[1].get()
