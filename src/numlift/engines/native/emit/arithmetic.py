"""The instructions for a node that neither touches memory nor spans a loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from numlift.engines.native.emit import maths
from numlift.engines.native.emit.maths import complexes
from numlift.engines.native.emit.maths.rare import outlined
from numlift.engines.native.llvm.text import Register, concatenated
from numlift.engines.native.plan.nodes import Node

_CONTRACTIBLE = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "strong_multiply": "fmul"}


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


def compute(node: Node, operands: Sequence[Register], inline: bool) -> Register:
    """The value of a node. Unless ``inline``, its code is a function that the module shares."""
    dtypes = [arg.dtype for arg in node.args]
    if node.op in _CONTRACTIBLE and node.relaxed and node.dtype.kind == "f":
        return operands[0].binary(f"{_CONTRACTIBLE[node.op]} contract", operands[1])

    def body(*operands: Register) -> Register:
        match node.op:
            case "select":
                return operands[0].select(*operands[1:])
            case "convert":
                return maths.convert(operands[0], dtypes[0], node.dtype)
            case "formula":
                result: Register = node.data.emit(operands)
                return result
            case "constant_power":
                return maths.constant_power(operands[0], node.data)
        return maths.emit(node.op, dtypes, operands)

    if inline:
        return body(*operands)
    result = operands[0].type.of(maths.register_type(node.dtype))
    return outlined(f"{node.op}.{node.data}.{dtypes[0]}", body, *operands, result=result)


def compute_twins(node: Node, operands: Sequence[Register], inline: bool) -> Sequence[Register]:
    """The values of a node and of its twin, in the order of ``twins``."""
    function = node.data.function if node.op == "formula" else None

    def body(*operands: Register) -> Sequence[Register]:
        return complexes.emit(function, operands) if function else maths.log_extended(*operands)

    if inline:
        return body(*operands)
    name, type = f"{function.__name__}_parts" if function else "log_extended", operands[0].type
    wide = type.times(2 * type.lanes)
    return outlined(name, lambda *xs: concatenated(body(*xs)), *operands, result=wide).cut(
        type.lanes
    )
