"""The loop and conditional primitives, whose bodies are nested programs.

A loop's *carried* values pass from each iteration to the next: they are its body's outputs and its
results. Its *fixed* operands follow them, and never change.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numlift.ir import ArrayType, Program, as_primitive
from numlift.ir.checker import require
from numlift.ir.interpreter import Nested

Array = NDArray[Any]

INDEX, FLAG = ArrayType((), np.int64), ArrayType((), bool)


def _carried_types(operands: Sequence[ArrayType], body: Program) -> list[ArrayType]:
    carried = body.output_types
    require(list(operands[: len(carried)]) == carried, "a carried value changes its type")
    return carried


def _for_loop_types(count: ArrayType, *operands: ArrayType, body: Program) -> list[ArrayType]:
    require(count == INDEX, "the count must be an int64 scalar")
    require(body.input_types == [INDEX, *operands], "the body does not take these operands")
    return _carried_types(operands, body)


@as_primitive(_for_loop_types, multiple_results=True)
def for_loop(count: Array, *operands: Array, body: Nested) -> list[Array]:
    """``for i in range(count): carried = body(i, *carried, *fixed)``."""
    state = list(operands)
    for index in range(int(count)):
        state[: body.result_count] = body([np.int64(index), *state])
    return state[: body.result_count]


def _while_loop_types(*operands: ArrayType, body: Program) -> list[ArrayType]:
    require(body.output_types[:1] == [FLAG], "the first carried value must be a boolean scalar")
    require(body.input_types == list(operands), "the body does not take these operands")
    return _carried_types(operands, body)


@as_primitive(_while_loop_types, multiple_results=True)
def while_loop(*operands: Array, body: Nested) -> list[Array]:
    """``while carried[0]: carried = body(*carried, *fixed)``."""
    state = list(operands)
    while state[0]:
        state[: body.result_count] = body(state)
    return state[: body.result_count]


def _cond_types(
    condition: ArrayType, *operands: ArrayType, if_true: Program, if_false: Program
) -> list[ArrayType]:
    require(condition == FLAG, "the condition must be a boolean scalar")
    for branch in (if_true, if_false):
        require(branch.input_types == list(operands), "a branch does not take these operands")
        outside = all(type.free_symbols <= branch.free_symbols for type in branch.output_types)
        require(outside, "a size defined in a branch leaves it")
    require(if_true.output_types == if_false.output_types, "the branches' results differ")
    return if_true.output_types


@as_primitive(_cond_types, multiple_results=True)
def cond(condition: Array, *operands: Array, if_true: Nested, if_false: Nested) -> list[Array]:
    return (if_true if condition else if_false)(operands)
