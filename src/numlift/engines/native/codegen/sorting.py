"""A stable merge sort of positions, whose merges do not branch on the data."""

from __future__ import annotations

from numlift.engines.native import maths
from numlift.engines.native.codegen import views
from numlift.engines.native.codegen.access import Access
from numlift.engines.native.codegen.block import Block, Location, emits
from numlift.engines.native.codegen.frame import Frame
from numlift.engines.native.fusion.nodes import INT64, Strided
from numlift.engines.native.llvm.text import I64, Register
from numlift.ir import ArrayType, Equation
from numlift.ir.sizes import product
from numlift.ops import primitives

_WORK_PER_MERGED_ELEMENT = 200


@emits(primitives.argsort)
def _argsort(block: Block, equation: Equation) -> list[Location]:
    frame, function = block.frame, block.frame.function
    (source,), (var,) = equation.operands, equation.results
    *leading, extent = source.type.shape
    shape, length = (product(leading), extent), frame.size(extent)
    result = block.allocate(var.type)
    rows, orders = (views.reshaped(array, shape) for array in (block.contiguous(source), result))
    assert rows is not None and orders is not None
    # Each pass merges runs from one row of these into the other.
    keys, places = (block.allocate(ArrayType((2, extent), t)) for t in (rows.dtype, INT64))
    with function.count(0, frame.size(shape[0])) as row:
        side, run = function.variable(I64, 0), function.variable(I64, 1)
        with function.count(0, length) as i:
            frame.element(keys, [side.get(), i]).write(frame.element(rows, [row, i]).read())
            frame.element(places, [side.get(), i]).write(i)
        with function.repeat_while(lambda: run.get() < length):
            _merge_runs(frame, keys, places, side.get(), run.get())
            side.set(1 - side.get())
            run.set(run.get() * 2)
            frame.spend(length * _WORK_PER_MERGED_ELEMENT)
        with function.count(0, length) as i:
            frame.element(orders, [row, i]).write(frame.element(places, [side.get(), i]).read())
    return [result]


def _merge_runs(
    frame: Frame, keys: Strided, places: Strided, side: Register, run: Register
) -> None:
    function, length = frame.function, frame.size(keys.shape[1])

    def old(array: Strided, position: Register) -> Access:
        return frame.element(array, [side, position.intrinsic("smin", length - 1)])

    with function.count(0, length, run * 2) as start:
        middle, stop = ((start + run * runs).intrinsic("smin", length) for runs in (1, 2))
        left, right = function.variable(I64, start), function.variable(I64, middle)
        with function.count(start, stop) as out:
            i, j = left.get(), right.get()
            a, b = old(keys, i).read(), old(keys, j).read()
            before = maths.emit("less", [keys.dtype] * 2, [b, a]) | (a.differs(a) & b.equals(b))
            takes_right = (j < stop) & (before | (i >= middle))
            place = old(places, takes_right.select(j, i)).read()
            frame.element(keys, [1 - side, out]).write(takes_right.select(b, a))
            frame.element(places, [1 - side, out]).write(place)
            left.set(i + (~takes_right).cast("zext", I64))
            right.set(j + takes_right.cast("zext", I64))
