"""Outlining and slow paths, which keep rare cases and loops out of a kernel's inline code."""

from __future__ import annotations

from numlift.engines.native.emit.maths.floats import OUTLINED, Emitter
from numlift.engines.native.llvm.text import Register, Type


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
