"""The instructions for a node that neither touches memory nor spans a loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numlift.engines.native import maths
from numlift.engines.native.codegen.frame import Unit
from numlift.engines.native.fusion.nodes import Node
from numlift.engines.native.llvm.text import Register

_CONTRACTIBLE = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "strong_multiply": "fmul"}

# Dearer functions are called, and compiled once, unless they are in a hot loop. Even there, a
# kernel inlines only so much.
_CHEAP_TO_INLINE = 18
_MOST_INLINED = 2500


def combine(operation: np.ufunc, dtype: np.dtype[Any], a: Register, b: Register) -> Register:
    """One step of a reduction. A sum fuses with a product only if that one allows it too."""
    if operation is np.add and dtype.kind == "f":
        return a.binary("fadd contract", b)
    return maths.emit(operation.__name__, [dtype, dtype], [a, b])


def combine_lanes(operation: np.ufunc, dtype: np.dtype[Any], vector: Register) -> Register:
    while (lanes := vector.type.lanes) > 1:
        halves = range(lanes // 2), range(lanes // 2, lanes)
        vector = combine(operation, dtype, *map(vector.shuffle, halves))
    return vector


def strong_factors(a: Register, b: Register) -> list[Register]:
    """Factors whose plain product is the strong one: the same, bit for bit, unless it was NaN."""
    zero = a.like(0)
    return [
        other.equals(0).select(zero.intrinsic("copysign", one), one)
        for one, other in ((a, b), (b, a))
    ]


def should_inline(unit: Unit, node: Node, hot: bool) -> bool:
    if node.cost <= _CHEAP_TO_INLINE and node.op != "log_low":
        return True
    unit.inlined_maths += node.cost * hot
    return hot and unit.inlined_maths <= _MOST_INLINED


def compute(node: Node, operands: Sequence[Register], inline: bool) -> Register:
    dtypes = [arg.dtype for arg in node.args]
    if node.op in _CONTRACTIBLE and node.relaxed and node.dtype.kind == "f":
        return operands[0].binary(f"{_CONTRACTIBLE[node.op]} contract", operands[1])

    def body(operands: Sequence[Register]) -> Register:
        match node.op:
            case "select":
                return operands[0].select(*operands[1:])
            case "convert":
                return maths.convert(operands[0], dtypes[0], node.dtype)
            case "whole_power":
                return maths.whole_power(operands[0], node.data)
            case "log_high" | "log_low":
                return maths.log_extended(operands[0])[node.op == "log_low"]
        return maths.emit(node.op, dtypes, operands)

    return body(operands) if inline else _call(node, operands, body)


def _call(
    node: Node, operands: Sequence[Register], body: Callable[[Sequence[Register]], Register]
) -> Register:
    caller = operands[0].function
    result = operands[0].type.of(maths.register_type(node.dtype))
    name = f"{node.op}.{node.data}.{node.args[0].dtype}.{result.suffix}"
    if name not in caller.module.functions:
        function = caller.module.function(name, result, [operand.type for operand in operands])
        function.ret(body(function.parameters))
    return caller.call(name, result, operands)
