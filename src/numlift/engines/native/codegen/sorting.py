"""Sorting rows with NumPy's own functions, so that ties fall as they do there."""

from __future__ import annotations

from numlift.engines.native.codegen import views
from numlift.engines.native.codegen.block import Block, Location, emits
from numlift.engines.native.codegen.frame import LONG_WORK
from numlift.engines.native.fusion.nodes import Strided
from numlift.engines.native.llvm.text import I32, PTR, Register
from numlift.engines.native.runtime import OUT_OF_MEMORY
from numlift.engines.native.runtime.numpy_abi import sort_function
from numlift.ir import ArrayType, Equation
from numlift.ir.sizes import product
from numlift.ops import primitives

_WORK_PER_ELEMENT = 500


@emits(primitives.sort, primitives.argsort)
def _sort(block: Block, equation: Equation) -> list[Location]:
    frame, function = block.frame, block.frame.function
    source, result = block.contiguous(equation.operands[0]), block.result(equation.results[0])
    indirect, stable = equation.primitive is primitives.argsort, equation.params.get("stable", True)
    name = f"{equation.primitive.name}.{source.dtype.name}.{stable}"
    frame.unit.imports[name] = sort_function(source.dtype, indirect, stable)
    shape = (product(source.shape[:-1]), source.shape[-1])
    length = frame.size(shape[1])
    if not indirect:
        frame.copy_bytes(source, result)
    with function.count(0, frame.size(shape[0])) as row:

        def element(array: Strided, column: Register) -> Register:
            rows = views.retyped(array, ArrayType(shape, array.dtype))
            return frame.element(rows, [row, column]).lane(0)

        if indirect:
            with function.count(0, length) as column:
                element(result, column).store(column)
        starts = [element(x, frame.integer(0)) for x in ([source] * indirect + [result])]
        with function.when(length > 1):
            status = function.call(name, I32, [*starts, length, function.constant(PTR, 0)])
            frame.leave_if(status < 0, OUT_OF_MEMORY)
        frame.spend(length * _WORK_PER_ELEMENT)
    block.work += LONG_WORK // 100
    return [result]
