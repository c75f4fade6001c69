"""Loads from and stores to the caller's memory, in program order.

Nothing can be repeated once such a store has been made, so from the first one on, the kernel takes
no shortcut that could end in a retry.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from numlift.engines.native.codegen import views
from numlift.engines.native.codegen.block import Block, Location, emits
from numlift.engines.native.codegen.frame import Frame
from numlift.engines.native.codegen.scatter import scatter_into
from numlift.engines.native.plan.nodes import Strided, estimate
from numlift.engines.native.runtime.idioms import Record
from numlift.engines.native.runtime.interpreter import Run
from numlift.ir import Equation
from numlift.ir.sizes import proves_at_least
from numlift.ops import primitives as p
from numlift.ops.primitives.memory import expose, load, write_scatter, write_window

# In elements. The code for a smaller store never polls for signals.
_NEVER_POLLS = 64
# A store may share its loop with reductions of up to so many times its size.
_FUSED_WORK = 4


def _memory(block: Block, equation: Equation) -> Strided:
    array = views.reshaped(
        block.frame.unit.inputs[equation.params["ref"]], equation.params["shape"]
    )
    assert array is not None
    return array


@emits(load, fuses=True)
def _load(block: Block, equation: Equation) -> list[Location]:
    return [block.frame.located(_memory(block, equation))]


@emits(expose)
def _expose(block: Block, equation: Equation) -> list[Location]:
    block.prepare_stores([equation.params["ref"]])
    return [block.locate(equation.operands[0])]


@emits(write_window, fuses=True)
def _write_window(block: Block, equation: Equation) -> list[Location]:
    size = equation.operands[1].type.size
    block.flush_checks()
    if any(_is_long(pending, estimate(size)) for pending in block.pending):
        block.flush()
    block.prepare_stores([equation.params["ref"]], of_operands=False)
    is_short = proves_at_least(_NEVER_POLLS, size) and not _has_arrays(block)
    with contextlib.nullcontext() if is_short else _uninterrupted(block.frame):
        block.flush(overwrite=(equation, _memory(block, equation)))
    return [block.locate(equation.operands[0])]


def _has_arrays(block: Block) -> bool:
    results = (var for pending in block.pending for var in pending.results)
    return not all(proves_at_least(_NEVER_POLLS, var.type.size) for var in results)


def _is_long(pending: Equation, stored: int) -> bool:
    """Whether it should stay open to interrupts, and to the shortcuts of derivatives."""
    sizes = (estimate(atom.type.size) for atom in pending.operands)
    is_reduction = pending.primitive is p.reduce and max(sizes) > max(
        _FUSED_WORK * stored, _NEVER_POLLS
    )
    return is_reduction or pending.primitive in (p.dot, p.strong_multiply)


@emits(write_scatter)
def _write_scatter(block: Block, equation: Equation) -> list[Location]:
    block.prepare_stores([equation.params["ref"]])
    update, where, *indices = map(block.array, equation.operands[1:])
    params = {**equation.params, "batch": 0}
    scatter_into(block.frame, _memory(block, equation), update, indices, params, where)
    return [block.locate(equation.operands[0])]


@contextlib.contextmanager
def _uninterrupted(frame: Frame) -> Iterator[None]:
    """Signals wait meanwhile, as they do during one operation of NumPy's."""
    flag = Record(Run, frame.run).defers_signals
    flag.set(1)
    yield
    flag.set(0)
