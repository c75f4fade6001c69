"""A whole program as one kernel, in the form that the runtime calls."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from numlift.engines.native.codegen import (
    control,
    foreign,
    inner_loops,
    routines,
    scatter,
    sorting,
    stores,
    views,
)
from numlift.engines.native.codegen.block import Block, Location
from numlift.engines.native.codegen.frame import Frame, PassedMemory, Unit
from numlift.engines.native.codegen.host import array_at, call_host
from numlift.engines.native.llvm.text import I32, I64, PTR
from numlift.engines.native.plan.nodes import Scalar, Strided, contiguous_strides
from numlift.engines.native.prepare.rescaling import is_plain_sum
from numlift.engines.native.runtime.overflow import take_overflow
from numlift.ir import ArrayType, Dim, Program, Shape, Size
from numlift.ops import primitives

# Importing these registers their steps.
_STEP_MODULES = (control, foreign, inner_loops, routines, scatter, sorting, stores)

NAME = "kernel"


def input_sizes(program: Program) -> list[Size]:
    """The run-time sizes that the entry passes, in its order."""
    sizes = (size for type in program.input_types for size in type.shape)
    return list(dict.fromkeys(size for size in sizes if isinstance(size, Dim)))


def is_preallocated(type: ArrayType, sizes: Sequence[Size]) -> bool:
    """Whether the entry knows an output's shape. The kernel hands over the others as it ends."""
    return all(isinstance(size, int) or size in sizes for size in type.shape)


def generate(
    unit: Unit,
    program: Program,
    strides: Sequence[Shape | None],
    preallocated: Sequence[bool],
    hand_over: Callable[[NDArray[Any]], None],
) -> int:
    """Write the kernel into ``unit``, and give a bound on its work.

    The caller says which outputs it allocates, as a later pass may have worked out more shapes.
    """
    frame = Frame(unit, unit.module.function(NAME, I32, [PTR, PTR], exported=True))
    # A sampler meets real overflows in its loop all the time, and must not compile again for them.
    unit.watches_loops = not any(equation.relaxed for equation in program.walk())
    if unit.may_retry and any(map(is_plain_sum, program.walk())):
        take_overflow(frame.function)
    sizes = input_sizes(program)
    given = list(itertools.compress(program.outputs, preallocated))
    cells, places = frame.function.parameters[1], itertools.count()

    def slot(type: ArrayType, strides: Shape | None = None) -> Strided:
        memory = PassedMemory(cells, next(places))
        return Strided(memory, type.dtype, type.shape, strides or contiguous_strides(type.shape))

    unit.inputs = arrays = list(map(slot, program.input_types, strides))
    slots = [slot(atom.type) for atom in given]
    for size, place in zip(sizes, places, strict=False):
        if isinstance(size, Dim) and size.symbol is not None:
            unit.sizes[size.symbol] = cells.advance(I64, place).load(I64)

    block = Block(frame, program, [frame.located(array) for array in arrays])
    block.destinations.update(zip(given, slots, strict=True))
    _compute_through_reshapes(block)
    remaining = iter(slots)
    for atom, location, is_given in zip(program.outputs, block.emit(), preallocated, strict=True):
        if is_given:
            _deliver(block, location, next(remaining))
        else:
            array = block.contiguous(atom)
            details = [frame.first_element(array), *map(frame.size, array.shape)]
            status = call_host(frame, details, functools.partial(_copy_out, hand_over, array.dtype))
            frame.leave_if(status.differs(0), status)
    frame.close()
    return block.work


def _compute_through_reshapes(block: Block) -> None:
    for equation in reversed(block.program.equations):
        if equation.primitive is primitives.reshape and equation.results[0] in block.destinations:
            (source,), destination = equation.operands, block.destinations[equation.results[0]]
            shape = source.type.shape
            if shape and source not in block.destinations:
                strides = contiguous_strides(shape)
                block.destinations[source] = replace(destination, shape=shape, strides=strides)


def _deliver(block: Block, location: Location, destination: Strided) -> None:
    if isinstance(location, Scalar):
        block.frame.element(destination, ()).write(block.register(location))
    elif location.memory is not destination.memory or not views.is_whole(location):
        block.copy(location, destination)


def _copy_out(hand_over: Callable[[Any], None], dtype: Any, address: int, *shape: int) -> None:
    hand_over(array_at(address, shape, dtype).copy())
