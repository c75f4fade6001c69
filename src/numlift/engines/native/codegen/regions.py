"""Scheduling and emitting one region, then acting on what its checks found."""

from __future__ import annotations

from numlift.engines.native.codegen.frame import LONG_WORK, ChunkFrame, Frame
from numlift.engines.native.codegen.host import raise_on_host
from numlift.engines.native.codegen.nests import NestEmitter
from numlift.engines.native.codegen.outline import outline
from numlift.engines.native.fusion.region import Region
from numlift.engines.native.llvm.text import I64
from numlift.engines.native.plan.nodes import Node, Scalar, size_range
from numlift.engines.native.schedule import schedule

_FEW_STATEMENTS = 30


def emit_region(frame: Frame, region: Region, repeated: bool) -> tuple[dict[Node, Scalar], int]:
    """The scalar results, and a bound on the work that does not check for signals by itself."""
    unit = frame.unit
    hopeful, extreme = region.hopeful_nodes(), region.watch_factoring()
    plan = schedule(region.roots, region.overwrites, region.order, unit.module.target)
    is_small = not plan.root.children and len(plan.root.body) < _FEW_STATEMENTS
    own = ChunkFrame(frame) if frame.is_long and not is_small else None
    emitter = NestEmitter(own or frame, region, plan, hopeful, repeated)
    cursor = emitter.emit()
    values = {root: cursor.value(root) for root in region.roots if root.op == "result"}
    if own is not None:
        cells = frame.function.stack(I64, len(values))
        for place, value in enumerate(values.values()):
            own.take(cells).advance(I64, place).store(value)
        own.launch(None)
        for place, (node, value) in enumerate(values.items()):
            values[node] = cells.advance(I64, place).load(value.type)
    if unit.is_explained:
        part = outline(plan.root, emitter.threaded)
        if part.operations or part.inside:
            unit.outline.append(part)

    if extreme is not None:
        frame.leave_if(values[extreme], unit.care + 1)
    for equation, failed, details in region.checks:
        with frame.function.when(values[failed], rare=True):
            raise_on_host(frame, equation, [values[detail] for detail in details])
    results = {
        node: Scalar(value, node.dtype, node.args[0].range) for node, value in values.items()
    }
    return results, min(size_range(plan.root.work).high, LONG_WORK // 100)
