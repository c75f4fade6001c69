"""A scatter in place, one element after another, so that the last write to an element wins."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from numlift.engines.native.codegen.block import Block, Location, emits
from numlift.engines.native.codegen.frame import Frame
from numlift.engines.native.emit import maths
from numlift.engines.native.fusion.lowering import is_fusible
from numlift.engines.native.plan.nodes import Strided
from numlift.ir import Equation
from numlift.ops import primitives
from numlift.ops.primitives.indexing import remaining_axes


def _is_in_place(block: Block, equation: Equation) -> bool:
    return not is_fusible(equation) or (block.repeated and block.is_spare(equation.operands[0]))


@emits(primitives.scatter, when=_is_in_place)
def _scatter(block: Block, equation: Equation) -> list[Location]:
    result = block.claim(equation, 0)
    update, *indices = map(block.array, equation.operands[1:])
    scatter_into(block.frame, result, update, indices, equation.params)
    return [result]


def scatter_into(
    frame: Frame,
    result: Strided,
    update: Strided,
    indices: Sequence[Strided],
    params: Mapping[str, Any],
    where: Strided | None = None,
) -> None:
    """Emit the loops of a ``scatter`` with these ``params``, over the elements ``where`` true."""
    function = frame.function
    rank, batch = len(indices[0].shape), params["batch"]
    with contextlib.ExitStack() as inside:
        for axis in params["axes"]:
            inside.enter_context(function.when(frame.size(result.shape[axis]) > 0))
        position = [inside.enter_context(function.count(0, frame.size(n))) for n in update.shape]
        if where is not None:
            inside.enter_context(function.when(frame.element(where, position).read()))
        rest = remaining_axes(len(result.shape), params["axes"], batch)
        target = dict(zip([*range(batch), *rest], position[:batch] + position[rank:], strict=True))
        for axis, index in zip(params["axes"], indices, strict=True):
            wanted = frame.element(index, position[:rank]).read()
            last = frame.size(result.shape[axis] - 1)
            target[axis] = wanted.intrinsic("smin", last).intrinsic("smax", 0)
        cell = frame.element(result, [target[axis] for axis in sorted(target)])
        value = frame.element(update, position).read()
        if params["combine"] is not None:
            dtypes = [result.dtype, update.dtype]
            value = maths.emit(params["combine"].__name__, dtypes, [cell.read(), value])
        cell.write(value)
