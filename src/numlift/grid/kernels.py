"""``grid.call``: lowers a kernel and its grid to nested loops over windows of the arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numlift import capture
from numlift.api.jit import jit
from numlift.capture import trees
from numlift.capture.callees.cloning import clone
from numlift.capture.context.guards import specialise_shape
from numlift.capture.memory.buffers import ArrayBuffer
from numlift.capture.signals import refusal
from numlift.capture.state.arguments import keeping_unchanged
from numlift.capture.state.recording import once_per_batch
from numlift.capture.tracer import from_size
from numlift.capture.wrapper import Wrapper
from numlift.grid.blocks import Blocks, counts
from numlift.grid.edges import skipping_padding
from numlift.grid.position import at_grid_point
from numlift.ir import ArrayType, building
from numlift.ir.tracebacks import HiddenFrames
from numlift.ir.value import Value
from numlift.ops.dimensions import as_size
from numlift.ops.primitives.control import INDEX
from numlift.ops.primitives.shorthand import Values, index, loop, zeros
from numlift.ops.refusals import misuse, supported_dtype
from numlift.passes.optimisation.dead_code import eliminate_dead_code
from numlift.passes.structure import inline
from numlift.transforms.functions import captured, tracers


class GridCall(Wrapper):
    """What ``call`` returns. It compiles itself, unless a transform around it will."""

    def __init__(
        self, kernel: Callable[..., Any], out_type: Any, grid: Any, in_specs: Any, out_specs: Any
    ) -> None:
        super().__init__(kernel)
        self.grid: tuple[int, ...] = counts(grid, "grid", least=0)
        self.in_specs = in_specs
        types, structure = trees.flatten(out_type, _is_type, _open_unless_type)
        self._types = structure.unflatten(map(_as_type, types))
        if not types or not _holds_only_leaves(structure):
            remedy = "Give nl.core.ArrayType(shape, dtype), an array to imitate, or a tuple of them"
            raise misuse(TypeError, f"out_type cannot be {out_type!r}", remedy)
        self._outputs = _cut("out", self._types, out_specs)

    def __call__(self, /, *args: Any) -> Any:
        with HiddenFrames():
            return self._compiled(*args) if building() is None else self.inline(*args)

    @functools.cached_property
    def _compiled(self) -> Callable[..., Any]:
        return jit(self._captured)

    def _captured(self, /, *args: Any) -> Any:
        """``jit`` may also call this from plain Python, to reach an error."""
        return captured(self.inline, *args)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_compiled"}

    def inline(self, /, *args: Any) -> Any:
        leaves, structure = trees.flatten(args)
        values = [Value(capture.to_value(trees.as_array(leaf)).atom) for leaf in leaves]
        values = [specialise_shape(x, "an argument of a grid kernel") for x in values]
        inputs = _cut("args", structure.unflatten(x.type for x in values), self.in_specs)
        outputs, out_structure = self._outputs, trees.flatten(self._types)[1]
        results = [zeros(each.padded) for each in outputs]
        if 0 not in self.grid:
            nest = _GridLoops(self, inputs, outputs, structure, out_structure)
            results = nest.emit([], list(map(Blocks.pad, inputs, values)), results)
        return out_structure.unflatten(tracers(list(map(Blocks.unpad, outputs, results))))


class _GridLoops:
    """The index maps and the kernel, each captured once for all the points of the grid."""

    def __init__(
        self, call: GridCall, inputs: list[Blocks], outputs: list[Blocks], *nesting: trees.Structure
    ) -> None:
        self._call, self._inputs, self._outputs, self._nesting = call, inputs, outputs, nesting
        ids = [capture.Input(INDEX, capture.Kind.PYTHON)] * len(call.grid)
        blocks = [capture.Input(each.block) for each in (*inputs, *outputs)]
        with once_per_batch():
            self._maps = {
                each: capture.trace(functools.partial(self._locate, each), ids)
                for each in (*inputs, *outputs)
            }
            self._kernel = capture.trace(self._compute, [*ids, *blocks])

    def _bounded(self, ids: Sequence[Any]) -> list[Any]:
        """The grid indices as sizes, whose known bounds save run-time checks."""
        pairs = zip(ids, self._call.grid, strict=False)
        return [from_size(as_size(capture.to_value(each), 0, size - 1)) for each, size in pairs]

    def _locate(self, blocks: Blocks, *given: Any) -> Values:
        ids = self._bounded(given)
        with at_grid_point(ids, self._call.grid):
            return blocks.starts(ids)

    def _compute(self, *given: Any) -> list[Any]:
        grid, kernel = self._call.grid, self._call.function
        blocks = list(given[len(grid) :])
        for block, each in zip(blocks, self._inputs, strict=False):
            block.buffer.after_write = functools.partial(_refuse_write, each.name)
        written = blocks[len(self._inputs) :]
        args = self._nesting[0].unflatten(blocks[: len(self._inputs)])
        outs = self._nesting[1].unflatten(written)
        args = (*args, *(outs if isinstance(outs, tuple | list) else [outs]))
        with keeping_unchanged(args, kernel), at_grid_point(self._bounded(given), grid):
            if clone(kernel)(*args) is not None:
                raise refusal("a grid kernel returned a value", _HOW_TO_WRITE, TypeError)
        if not any(block.buffer.is_written for block in written):
            raise refusal("a grid kernel writes to no output block", _HOW_TO_WRITE, ValueError)
        return written

    def _starts(self, blocks: Blocks, ids: Values) -> Values:
        traced, later = self._maps[blocks], [index(0)] * (len(self._call.grid) - len(ids))
        return inline(traced.program, [*ids, *later, *traced.closed_over])

    def _depth(self, blocks: Blocks) -> int:
        """How many of the outer loops its block's position depends on."""
        program = eliminate_dead_code(self._maps[blocks].program)
        used = {*program.outputs, *(x for equation in program.equations for x in equation.operands)}
        ids = program.inputs[: len(self._call.grid)]
        return max((depth for depth, var in enumerate(ids, 1) if var in used), default=0)

    def emit(self, ids: Values, arrays: Values, results: Values) -> Values:
        """The loops inside ``ids``. Of an output with a fixed block, they carry only that."""
        grid, outputs = self._call.grid, self._outputs
        starts = {x: self._starts(x, ids) for x in outputs if self._depth(x) == len(ids)}
        pairs = list(zip(outputs, results, strict=True))
        carried = [each.read(x, starts[each]) if each in starts else x for each, x in pairs]
        if len(ids) < len(grid):
            count = index(grid[len(ids)])
            carried = loop([count], carried, lambda i, xs: self.emit([*ids, *i], arrays, xs))
        else:
            carried = self._emit_kernel(ids, arrays, carried)[: len(outputs)]
        return [
            each.write(x, new, starts[each]) if each in starts else new
            for (each, x), new in zip(pairs, carried, strict=True)
        ]

    def _emit_kernel(self, ids: Values, arrays: Values, outputs: Values) -> Values:
        every, program = (*self._inputs, *self._outputs), self._kernel.program
        starts = [self._starts(each, ids) for each in every]
        inputs = map(Blocks.read, self._inputs, arrays, starts)
        arguments = [*ids, *inputs, *outputs, *self._kernel.closed_over]
        names = program.inputs[len(ids) : len(ids) + len(every)]
        edges = dict(zip(names, map(Blocks.edges, every, starts), strict=True))
        if any(edges.values()):
            return skipping_padding(program, arguments, edges, names[len(arrays) :])
        return inline(program, arguments)


_HOW_TO_WRITE = "Assign to its last parameters' elements, as in out[...] = value"


def _refuse_write(name: str, _: ArrayBuffer) -> None:
    problem = f"a grid kernel writes to its block of the input {name}, which is read-only"
    raise refusal(problem, "Write to an output block, or to block.copy()", ValueError)


def _cut(name: str, types: Any, specs: Any) -> list[Blocks]:
    leaves, structure = trees.flatten(types)
    if isinstance(types, ArrayType) and isinstance(specs, tuple | list) and len(specs) == 1:
        (specs,) = specs
    try:
        specs = trees.broadcast_prefix(specs, types)
    except ValueError:
        problem = f"the specs {specs!r} do not match {name}, which is {structure}"
        raise misuse(ValueError, problem, "Give one BlockSpec or None for each") from None
    return list(map(Blocks, (name + path for path in structure.paths()), leaves, specs))


def _is_type(thing: Any) -> bool:
    return hasattr(thing, "shape") and hasattr(thing, "dtype")


def _open_unless_type(thing: Any) -> trees.Opened | None:
    return None if _is_type(thing) else trees.open_container(thing)


def _holds_only_leaves(structure: trees.Structure) -> bool:
    return bool(structure.leaf_count) and all(map(_holds_only_leaves, structure.parts))


def _as_type(like: Any) -> ArrayType:
    shape = counts(tuple(like.shape), "the shape of an output", least=0)
    return ArrayType(shape, supported_dtype(np.dtype(like.dtype).newbyteorder("=")))


def call(
    kernel: Callable[..., None],
    out_type: Any,
    *,
    grid: int | Sequence[int],
    in_specs: Any = None,
    out_specs: Any = None,
) -> Callable[..., Any]:
    """Make a function of arrays that runs a kernel at each point of a grid.

    Outputs begin as zeros. The result is that of visiting the points in C order, so a block that
    comes up again holds what the kernel last left in it. A block that runs past its array's edge
    is padded with zeros, which sums, extrema and matrix products skip.

    Args:
        kernel: ``kernel(*input_blocks, *output_blocks)``, which writes to the latter.
        out_type: Anything with the result's ``shape`` and ``dtype``, or a tuple of such.
        grid: The number of points along each axis.
        in_specs: A ``BlockSpec`` for each input, or one for all. ``None`` passes an array whole.
        out_specs: The same for the outputs.
    """
    return GridCall(kernel, out_type, grid, in_specs, out_specs)
