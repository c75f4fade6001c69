"""Lowering of scatters and long lists of scalars, and of loads and stores in the caller's memory.

Nothing can be repeated once the caller's memory has changed, so from the first such store on, the
plan takes no shortcut that could end in a retry.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from numlift.engines.native.fusion.lowering import is_fusible
from numlift.engines.native.lower import views
from numlift.engines.native.lower.partition import Partitioner, step_rule
from numlift.engines.native.plan.nodes import INT64, estimate
from numlift.engines.native.plan.operands import Immediate, Location, Scalar, View
from numlift.engines.native.plan.steps import DeferSignals, Scatter
from numlift.engines.native.prepare.compaction import compact
from numlift.engines.native.prepare.scatters import is_dense
from numlift.ir import Equation
from numlift.ir.sizes import proves_at_least
from numlift.ops import primitives as p
from numlift.ops.primitives.memory import expose, load, write_scatter, write_window

# In elements. The code for a smaller store never polls for signals.
_NEVER_POLLS = 64
# A store may share its loop with reductions of up to so many times its size.
_FUSED_WORK = 4
_MANY_ELEMENTS = 100


def _argument(partitioner: Partitioner, equation: Equation) -> View:
    parameter = partitioner.builder.parameters[equation.params["ref"]]
    array = views.reshaped(parameter, equation.params["shape"])
    assert array is not None
    return array


@step_rule(load, fuses=True)
def _load(partitioner: Partitioner, equation: Equation) -> list[Location]:
    return [partitioner.builder.loaded(_argument(partitioner, equation))]


@step_rule(expose)
def _expose(partitioner: Partitioner, equation: Equation) -> list[Location]:
    partitioner.buffers.prepare_stores([equation.params["ref"]])
    return [partitioner.buffers.locate(equation.operands[0])]


@step_rule(write_window, fuses=True)
def _write_window(partitioner: Partitioner, equation: Equation) -> list[Location]:
    builder, size = partitioner.builder, equation.operands[1].type.size
    partitioner.flush_checks()
    if any(_is_long(pending, estimate(size)) for pending in partitioner.pending):
        partitioner.flush()
    partitioner.buffers.prepare_stores([equation.params["ref"]], of_operands=False)
    sizes = (var.type.size for pending in partitioner.pending for var in pending.results)
    may_poll = not all(proves_at_least(_NEVER_POLLS, each) for each in (size, *sizes))
    if may_poll:
        builder.add(DeferSignals(True))
    partitioner.flush(overwrite=(equation, _argument(partitioner, equation)))
    if may_poll:
        builder.add(DeferSignals(False))
    return [partitioner.buffers.locate(equation.operands[0])]


def _is_long(pending: Equation, stored: int) -> bool:
    """Whether it should stay open to interrupts, and to the shortcuts of derivatives."""
    sizes = (estimate(atom.type.size) for atom in pending.operands)
    is_reduction = pending.primitive is p.reduce and max(sizes) > max(
        _FUSED_WORK * stored, _NEVER_POLLS
    )
    return is_reduction or pending.primitive in (p.dot, p.strong_multiply)


@step_rule(write_scatter)
def _write_scatter(partitioner: Partitioner, equation: Equation) -> list[Location]:
    buffers = partitioner.buffers
    buffers.prepare_stores([equation.params["ref"]])
    update, where, *indices = map(buffers.array, equation.operands[1:])
    destination = _argument(partitioner, equation)
    buffers.builder.add(_scatter_step(equation, destination, update, indices, 0, where))
    return [buffers.locate(equation.operands[0])]


def _is_in_place(partitioner: Partitioner, equation: Equation) -> bool:
    is_updated = partitioner.builder.in_loop and partitioner.buffers.is_dead(equation.operands[0])
    shape, tuning = equation.results[0].type.shape, partitioner.builder.target.tuning
    return (is_updated and not is_dense(equation, shape, tuning)) or not is_fusible(equation)


@step_rule(p.scatter, when=_is_in_place)
def _scatter(partitioner: Partitioner, equation: Equation) -> list[Location]:
    buffers = partitioner.buffers
    result = buffers.donate(equation, 0)
    update, *indices = map(buffers.array, equation.operands[1:])
    buffers.builder.add(_scatter_step(equation, result, update, indices, equation.params["batch"]))
    return [result]


def _joins_many_elements(_: Partitioner, equation: Equation) -> bool:
    """Fused, each element of the result would be chosen from among them all."""
    parts = equation.operands
    return len(parts) >= _MANY_ELEMENTS and all(part.type.size == 1 for part in parts)


@step_rule(p.concatenate, when=_joins_many_elements)
def _store_elements(partitioner: Partitioner, equation: Equation) -> list[Location]:
    buffers, builder = partitioner.buffers, partitioner.builder
    result = buffers.allocate(equation.results[0].type)
    for place, part in enumerate(map(buffers.array, equation.operands)):
        offset = ((Scalar(Immediate(np.int64(place)), INT64), 1),)
        element = builder.loaded(replace(part, shape=(), strides=()))
        builder.assign(View(result.memory, result.dtype, (), (), offset), element)
    return [result]


@step_rule(compact)
def _compact(partitioner: Partitioner, equation: Equation) -> list[Location]:
    buffers = partitioner.buffers
    result, mask = buffers.donate(equation, 0), buffers.array(equation.operands[1])
    buffers.builder.add(Scatter(result, mask, (), (0,), 0, None, None, equation.source))
    return [result]


def _scatter_step(
    equation: Equation,
    destination: View,
    update: View,
    indices: list[View],
    batch: int,
    where: View | None = None,
) -> Scatter:
    axes, combine = tuple(equation.params["axes"]), equation.params["combine"]
    return Scatter(
        destination, update, tuple(indices), axes, batch, combine, where, equation.source
    )
