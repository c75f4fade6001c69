"""Ways to keep unusual cases and loops off the straight-line path."""

from __future__ import annotations

from collections.abc import Callable

from numlift.engines.native.llvm.text import Register


def patch(usual: Register, unusual: Register, compute: Callable[[], Register]) -> Register:
    """``usual``, but ``compute()`` in the ``unusual`` lanes; it runs only if there are any."""
    result = usual.function.variable(usual.type, usual)
    with usual.function.when(unusual.any(), rare=True):
        result.set(unusual.select(compute(), usual))
    return result.get()


def outlined(name: str, body: Callable[..., Register], *operands: Register) -> Register:
    """``body(*operands)`` as a call, compiled once per module. All have the same type."""
    caller, type = operands[0].function, operands[0].type
    symbol = f"maths.{name}.{type.suffix}"
    if symbol not in caller.module.functions:
        callee = caller.module.function(symbol, type, [type] * len(operands))
        callee.ret(body(*callee.parameters))
    return caller.call(symbol, type, operands)


def patch_with_libm(usual: Register, unusual: Register, name: str, *operands: Register) -> Register:
    """``usual``, but the C library's float64 function in the ``unusual`` lanes."""

    def lane_by_lane(*vectors: Register) -> Register:
        function, type = vectors[0].function, vectors[0].type
        scalar = type.times(1)
        if type == scalar:
            return function.call(name, scalar, vectors)
        buffers = [function.stack(type) for _ in vectors]
        for buffer, vector in zip(buffers, vectors, strict=True):
            buffer.store(vector)
        with function.count(0, type.lanes) as lane:
            slots = [buffer.advance(scalar, lane) for buffer in buffers]
            slots[0].store(function.call(name, scalar, [slot.load(scalar) for slot in slots]))
        return buffers[0].load(type)

    return patch(usual, unusual, lambda: outlined(name, lane_by_lane, *operands))
