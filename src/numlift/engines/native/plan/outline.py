"""A plan as ``explain`` shows it: its loops with the user's lines, and its scratch memory."""

from __future__ import annotations

from collections import Counter

from numlift.engines.base import Finding, Part
from numlift.engines.native.plan import steps as s
from numlift.engines.native.plan.contractions import Contraction
from numlift.engines.native.plan.kernels import Kernel
from numlift.engines.native.plan.nests import Loop
from numlift.engines.native.plan.nodes import Node
from numlift.ir import Dim, SourceLine

_UNREMARKABLE = frozenset(["hold", "result", "log_low"])
_NAMES = {"view": "load", "log_high": "log", "power_from_log": "power", "constant_power": "power"}
_WORTH_MENTIONING = 64


def outline(steps: s.Steps) -> list[Part]:
    """A part for each step that does more than move data or make a check."""
    return [part for part in map(_step_part, steps) if part]


def _step_part(step: s.Step) -> Part | None:
    def unfused(title: str, source: SourceLine | None, *inside: Part) -> Part:
        return Part(title, ["not fused"], sources=[source] if source else [], inside=list(inside))

    match step:
        case Kernel():
            part = _loop_part(step, step.schedule.root)
            return part if part.operations or part.inside else None
        case Contraction():
            return unfused("contraction", step.source)
        case s.LibraryCall():
            return unfused(step.name, step.source)
        case s.Scatter():
            return unfused("scatter", step.source)
        case s.PythonCall(equation):
            part = unfused(equation.primitive.name, equation.source)
            part.traits = ["in Python"]
            return part
        case s.If(is_rare=False):
            branches = (Part("one branch", inside=outline(each)) for each in s.nested(step))
            return unfused("cond", step.source, *branches)
        case s.For(tiling=s.TimeTiling(is_single=True, tiles=tiles)):
            return Part(f"each of {tiles} tiles of rows", ["threaded"], inside=outline(step.body))
        case s.For() | s.While():
            traits = ["threaded"] if isinstance(step, s.For) and step.chunk else []
            if isinstance(step, s.For) and step.tiling:
                traits = [f"in {step.tiling.tiles} time tiles", "threaded"]
            name = "for_loop" if isinstance(step, s.For) else "while_loop"
            return unfused(name, step.source, Part("each turn", traits, inside=outline(step.body)))
    return None


def _loop_part(kernel: Kernel, loop: Loop) -> Part:
    nodes = [node for node in loop.nodes if node.op not in _UNREMARKABLE]
    traits = {
        "threaded": loop in kernel.chunkings,
        f"vectors of {loop.width}": loop.width > 1,
        f"{loop.jam} iterations at once": loop.jam > 1,
        "one triangle": loop.triangle is not None,
        "in order": loop.in_order,
    }
    # A load is made for whoever reads first, so its line says little.
    sources = (node.source for node in nodes if node.source and node.op != "load")
    return Part(
        f"loop over {loop.axis.extent}" if loop.axis else "fused",
        [trait for trait, holds in traits.items() if holds],
        Counter(map(_name, nodes)),
        sorted(set(sources)),
        [_loop_part(kernel, child) for child in loop.children],
    )


def _name(node: Node) -> str:
    if node.op in ("reduce", "scan"):
        return f"{node.data.combine.__name__}.{'at' if node.data.targets else node.op}"
    return str(node.data.name) if node.op == "formula" else _NAMES.get(node.op, node.op)


def scratch_findings(plan: s.Plan) -> list[Finding]:
    """The size and the purpose of each buffer that a plan allocates, unless it is tiny."""
    findings = []
    for step in s.walk(plan.body):
        buffers = step.memory.all_buffers if isinstance(step, Kernel) else []
        for buffer in [step.buffer] if isinstance(step, s.Allocate) else buffers:
            if isinstance(count := buffer.bytes, Dim) or count > _WORTH_MENTIONING:
                amount = f"{count:,}" if isinstance(count, int) else count
                findings.append(Finding(f"{amount} bytes {buffer.purpose}", buffer.source))
    return findings
