"""Integer functions. They wrap as NumPy's do, and never trap or produce LLVM's poison."""

from __future__ import annotations

from collections.abc import Callable

from numlift.engines.native.emit.maths.floats import Pair
from numlift.engines.native.emit.maths.rare import outlined
from numlift.engines.native.llvm.text import I8, Register


def divide_unsigned(x: Register, y: Register) -> Pair:
    """The quotient and the remainder, both zero for a zero divisor."""
    by_zero = y.equals(0)
    divisor = by_zero.select(1, y)
    quotient = x.binary("udiv", divisor)
    return by_zero.select(0, quotient), x - quotient * divisor


def divide_truncating(x: Register, y: Register) -> Pair:
    """C's quotient and remainder, both zero for a zero divisor."""
    # Dividing by 0 traps, and so does dividing the lowest integer by -1.
    trapping = (y + 1).compare("ule", 1)
    divisor = trapping.select(1, y)
    quotient = x.binary("sdiv", divisor)
    return trapping.select(x * y, quotient), x - quotient * divisor


def divide_flooring(x: Register, y: Register) -> Pair:
    """Python's quotient and remainder, both zero for a zero divisor."""
    quotient, rest = divide_truncating(x, y)
    wraps = rest.differs(0) & ((rest ^ y) < 0)
    return wraps.select(quotient - 1, quotient), wraps.select(rest + y, rest)


def left_shift(x: Register, count: Register) -> Register:
    return count.compare("ult", x.type.bits).select(x << count, 0)


def right_shift_unsigned(x: Register, count: Register) -> Register:
    return count.compare("ult", x.type.bits).select(x.binary("lshr", count), 0)


def right_shift_signed(x: Register, count: Register) -> Register:
    return x >> count.intrinsic("umin", x.type.bits - 1)


def bitwise_count(x: Register) -> Register:
    return x.intrinsic("ctpop").cast("trunc", I8)


def _iterate(step: Callable[..., tuple[Register, ...]], *initial: Register) -> Register:
    """Apply ``step`` to the state until its last part is zero in all lanes; return its first."""
    function = initial[0].function
    state = [function.variable(value.type, value) for value in initial]
    head = function.label()
    function.place(head)
    values = [variable.get() for variable in state]
    with function.when(values[-1].differs(0).any()):
        for variable, value in zip(state, step(*values), strict=True):
            variable.set(value)
        function.jump(head)
    return values[0]


def power(x: Register, exponent: Register) -> Register:
    """The exponent counts as unsigned: refusing a negative one is the caller's job."""

    def step(result: Register, base: Register, bits: Register) -> tuple[Register, ...]:
        odd = (bits & 1).differs(0)
        return odd.select(result * base, result), base * base, bits.binary("lshr", 1)

    return outlined("power", lambda x, bits: _iterate(step, x.like(1), x, bits), x, exponent)


def whole_power(x: Register, exponent: int) -> Register:
    result = x
    for bit in f"{exponent:b}"[1:]:
        result = result * result * x if bit == "1" else result * result
    return result


def gcd(x: Register, y: Register) -> Register:
    """Of unsigned operands."""

    def step(a: Register, b: Register) -> Pair:
        return b.equals(0).select(a, b), divide_unsigned(a, b)[1]

    return outlined("gcd", lambda a, b: _iterate(step, a, b), x, y)


def lcm(x: Register, y: Register) -> Register:
    """Of unsigned operands."""
    return divide_unsigned(x, gcd(x, y))[0] * y
