"""The instructions of AVX-512 that shorten the maths functions, for any number of lanes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from numlift.engines.native.emit.maths.floats import is_double
from numlift.engines.native.llvm.text import I32, I64, Register, Type

TABLE_SIZE = 16

_CURRENT_ROUNDING = 4
_FROM_ONE_TO_TWO_OR_NAN = 0b1100


def is_available(x: Register) -> bool:
    return x.function.module.target.has("avx512vl")


def scale(x: Register, exponent: Register, is_kept: Register) -> Register:
    """``x * 2**floor(exponent)``, or zero where not ``is_kept``, which skips a slow underflow."""

    def piece(x: Register, exponent: Register, is_kept: Register) -> Register:
        return is_kept.select(_unmasked("scalef", x, exponent), 0)

    return _by_registers(piece, x, exponent, is_kept)


def exponent(x: Register) -> Register:
    """``floor(log2(abs(x)))``, for subnormal numbers, zeros and infinities too."""
    return _by_registers(lambda x: _unmasked("getexp", x), x)


def mantissa(x: Register) -> Register:
    """From 1 up to 2. It is 1 for zero and infinity, and NaN for a negative number."""
    interval = x.function.constant(I32, _FROM_ONE_TO_TWO_OR_NAN)
    return _by_registers(lambda x: _unmasked("getmant", x, interval), x)


def look_up(table: Sequence[float], bits: Register, element: Type) -> Register:
    """The entry that the lowest bits of each lane choose."""
    function = bits.function
    if bits.type.lanes == 1:
        data = np.array(table, f"f{element.bits // 8}").tobytes()
        place = (bits & (TABLE_SIZE - 1)).cast("zext", I64)
        return function.symbol(function.module.table(data)).advance(element, place).load(element)

    def piece(bits: Register) -> Register:
        if is_double(bits):
            low, high = function.vector(element, table[:8]), function.vector(element, table[8:])
            return function.call("llvm.x86.avx512.vpermi2var.pd.512", low.type, [low, bits, high])
        whole = function.vector(element, table)
        return function.call("llvm.x86.avx512.permvar.sf.512", whole.type, [whole, bits])

    return _by_registers(piece, bits, fewest_bits=512)


def _unmasked(name: str, x: Register, *others: Register) -> Register:
    function, bits = x.function, x.type.bits * x.type.lanes
    every_lane = function.constant(Type(f"i{max(x.type.lanes, 8)}"), -1)
    rounding = [function.constant(I32, _CURRENT_ROUNDING)] if bits == 512 else []
    symbol = f"llvm.x86.avx512.mask.{name}.{'pd' if is_double(x) else 'ps'}.{bits}"
    return function.call(symbol, x.type, [x, *others, x.like(0), every_lane, *rounding])


def _by_registers(
    piece: Callable[..., Register], *operands: Register, fewest_bits: int = 128
) -> Register:
    """Apply ``piece`` to whole registers: split longer vectors, and pad shorter ones."""
    lanes, bits = operands[0].type.lanes, operands[0].type.bits
    if lanes * bits > 512:
        first, second = (
            _by_registers(piece, *(x.shuffle(half) for x in operands))
            for half in (range(lanes // 2), range(lanes // 2, lanes))
        )
        return first.joined(second)
    if lanes * bits >= fewest_bits:
        return piece(*operands)
    while operands[0].type.lanes * bits < fewest_bits:
        operands = tuple(x.joined(x) for x in operands)
    return piece(*operands).shuffle(range(lanes))
