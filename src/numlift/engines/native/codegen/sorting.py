"""Sorting rows with NumPy's own functions, so that ties fall as they do there."""

from __future__ import annotations

from numlift.engines.native.codegen import views
from numlift.engines.native.codegen.batches import in_batches
from numlift.engines.native.codegen.block import Block, Location, emits
from numlift.engines.native.codegen.frame import LONG_WORK
from numlift.engines.native.llvm.text import I32, PTR
from numlift.engines.native.runtime import OUT_OF_MEMORY
from numlift.engines.native.runtime.python.numpy_abi import sort_function
from numlift.ir import ArrayType, Equation
from numlift.ir.sizes import product
from numlift.ops import primitives

_WORK_PER_ELEMENT = 500


@emits(primitives.sort, primitives.argsort)
def _sort(block: Block, equation: Equation) -> list[Location]:
    frame = block.frame
    source, result = block.contiguous(equation.operands[0]), block.result(equation.results[0])
    indirect, stable = equation.primitive is primitives.argsort, equation.params.get("stable", True)
    name = f"{equation.primitive.name}.{source.dtype.name}.{stable}"
    frame.unit.imports[name] = sort_function(source.dtype, indirect, stable)
    shape = (product(source.shape[:-1]), source.shape[-1])
    if not indirect:
        frame.copy_bytes(source, result)
    tables = [views.retyped(x, ArrayType(shape, x.dtype)) for x in [source] * indirect + [result]]
    with in_batches(frame, tables, _WORK_PER_ELEMENT * shape[1]) as (part, rows, count):
        function, length = part.function, part.size(shape[1])
        with function.count(0, count) as row:
            if indirect:
                with function.count(0, length) as column:
                    part.element(rows[-1], [row, column]).write(column)
            starts = [part.element(x, [row, part.integer(0)]).lane(0) for x in rows]
            with function.when(length > 1):
                status = function.call(name, I32, [*starts, length, function.constant(PTR, 0)])
                part.leave_if(status < 0, OUT_OF_MEMORY)
            part.spend(length * _WORK_PER_ELEMENT)
    block.work += LONG_WORK // 100
    return [result]
