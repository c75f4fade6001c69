"""The code of a ``Scatter`` step."""

from __future__ import annotations

import contextlib

from numlift.engines.native.emit import maths
from numlift.engines.native.emit.cpu.frame import Frame
from numlift.engines.native.llvm.text import I64
from numlift.engines.native.plan.operands import View
from numlift.engines.native.plan.steps import Scatter
from numlift.ops.primitives.indexing import remaining_axes


def _emit_compaction(frame: Frame, result: View, mask: View) -> None:
    function, last = frame.function, frame.size(result.shape[0] - 1)
    rank = function.variable(I64, 0)
    with function.when(last >= 0), function.count(0, frame.size(mask.shape[0])) as position:
        is_true = frame.element(mask, [position]).read()
        rank.set(rank.get() + is_true.cast("zext", I64))
        slot = rank.get().intrinsic("smin", last) & is_true.cast("sext", I64)
        frame.element(result, [slot]).write(position)


def emit_scatter(frame: Frame, scatter: Scatter) -> None:
    result, update, indices, axes, batch, combine, where, _ = scatter
    if not indices:
        _emit_compaction(frame, result, update)
        return
    function, rank = frame.function, len(indices[0].shape)
    with contextlib.ExitStack() as inside:
        for axis in axes:
            inside.enter_context(function.when(frame.size(result.shape[axis]) > 0))
        position = [inside.enter_context(function.count(0, frame.size(n))) for n in update.shape]
        if where is not None:
            inside.enter_context(function.when(frame.element(where, position).read()))
        rest = remaining_axes(len(result.shape), axes, batch)
        target = dict(zip([*range(batch), *rest], position[:batch] + position[rank:], strict=True))
        for axis, index in zip(axes, indices, strict=True):
            wanted = frame.element(index, position[:rank]).read()
            last = frame.size(result.shape[axis] - 1)
            target[axis] = wanted.intrinsic("smin", last).intrinsic("smax", 0)
        cell = frame.element(result, [target[axis] for axis in sorted(target)])
        value = frame.element(update, position).read()
        if combine is not None:
            value = maths.emit(combine.__name__, [result.dtype, update.dtype], [cell.read(), value])
        cell.write(value)
