"""``vmap``: traces a function on one batch element, and applies ``passes.batching`` to it."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.exceptions import AxisError

from numlift import capture
from numlift.capture import pandas, subclasses, trees
from numlift.capture.callees.cloning import clone
from numlift.capture.pandas import axes as labelling
from numlift.capture.state.recording import once_per_batch
from numlift.errors import UnsupportedError
from numlift.ir import ArrayType, Size
from numlift.ops import Failure
from numlift.ops.matching import equal_size, respell
from numlift.ops.primitives import iota
from numlift.ops.primitives.collective import NamedAxis
from numlift.ops.primitives.shorthand import Values, move_axis, with_batch_axis
from numlift.ops.refusals import misuse
from numlift.passes.autodiff.budget import batched_later
from numlift.passes.autodiff.convergence import before_batching
from numlift.passes.batching import batch
from numlift.transforms.functions import CallLeaves, TracedCall, Transform, awaited_orders
from numlift.transforms.named_axes import binding
from numlift.transforms.on_demand import OnDemand, flatten_to_arrays

_UNEQUAL = Failure(ValueError, "vmap: the mapped axes differ in size: {} and {}")


class Vmap(Transform):
    defined_by = ("in_axes", "out_axes", "axis_name")

    def __init__(
        self, function: Callable[..., Any], in_axes: Any, out_axes: Any, axis_name: Hashable
    ) -> None:
        super().__init__(function)
        self.in_axes, self.out_axes, self.axis_name = in_axes, out_axes, axis_name
        self.label = "vmap" if axis_name is None else f"vmap over {axis_name!r}"

    def apply(self, /, *args: Any, **kwargs: Any) -> Any:
        if (by_position := self._by_position(args, kwargs)) is not None:
            return by_position()
        (args, kwargs), labels = self._without_labels(args, kwargs)
        args, kwargs = self._with_rows_made(args, kwargs)
        arguments, results = CallLeaves(args, kwargs, opened=()), labelling.Results()
        positional = self._axes("in_axes", self.in_axes, arguments.structure.parts[0])
        axes, inputs, size = self._one_element(arguments, positional)
        named = None if self.axis_name is None else NamedAxis(self.axis_name)
        with once_per_batch(), batched_later(size, is_mapped=True):
            context = binding(named, size) if named else None
            call = TracedCall(self.function, arguments, inputs, context, convert=results.strip)
        if shared := [leaf for leaf in call.written if leaf not in axes]:
            raise misuse(
                UnsupportedError,
                f"{self.label}: the function writes to {arguments.name(shared[0])}, "
                "which every batch element shares",
                "Write to a copy, or map that argument too",
            )
        outputs, is_batched = _batched(call, axes.values(), size, named)
        places = [
            *self._axes("out_axes", self.out_axes, call.structure),
            *map(axes.get, call.written),
        ]
        for position, (place, stacked) in enumerate(zip(places, is_batched, strict=True)):
            name = functools.partial(_result_name, call.structure, position)
            if place is not None:
                (output,) = with_batch_axis(size, [stacked], [outputs[position]])
                outputs[position] = move_axis(output, 0, self._normalised(place, output.ndim, name))
            elif stacked:
                problem = f"{self.label}: out_axes is None, but {name()} differs across the batch"
                raise misuse(ValueError, problem, "Give it an axis in out_axes")
        return results.restore(call.finish(outputs), places, labels)

    def _by_position(self, *call: Any) -> Callable[[], Any] | None:
        """The call with positions for each mapped array subclass, whose own subscripts slice it."""
        leaves, structure = flatten_to_arrays(call)
        if not any(map(subclasses.is_proxy, leaves)):
            return None
        mapped = {}
        for k, axis in enumerate(self._axes("in_axes", (self.in_axes, 0), structure)):
            if axis is not None and subclasses.is_proxy(array := leaves[k]):
                axis = self._normalised(axis, array.ndim, lambda: "an array subclass")
                mapped[k] = array, (slice(None),) * axis
                along = [-1 if each == axis else 1 for each in range(array.ndim)]
                leaves[k] = clone(np.arange)(array.shape[axis]).reshape(along)

        def sliced(*given: Any, **named: Any) -> Any:
            parts, nesting = flatten_to_arrays((given, named))
            for k, (array, before) in mapped.items():
                position = parts[k].reshape(())[()]
                parts[k] = array[(*before, position) if before else position]
            given, named = nesting.unflatten(parts)
            return clone(self.function)(*given, **named)

        args, kwargs = structure.unflatten(leaves)
        inner = Vmap(sliced, self.in_axes, self.out_axes, self.axis_name)
        return functools.partial(inner.apply, *args, **kwargs) if mapped else None

    def _without_labels(self, *call: Any) -> tuple[Any, Any]:
        """The arguments with arrays for the mapped pandas objects, and the axis's labels."""
        if not pandas.is_loaded():
            return call, None
        leaves, structure = labelling.flatten_whole(call)
        if not any(map(pandas.is_proxy, leaves)):
            return call, None
        found = {}
        axes = self._axes("in_axes", self.in_axes, structure.parts[0])
        for position, (leaf, path) in enumerate(zip(leaves, structure.paths(), strict=True)):
            axis = axes[position] if position < len(axes) else 0
            if axis is not None and pandas.is_proxy(leaf):
                name = ("args" if path.startswith("[0]") else "kwargs") + path[3:]
                found[name] = labelling.labels_along(leaf, axis)
                leaves[position] = labelling.for_mapping(leaf, axis)
        return structure.unflatten(leaves), labelling.common_labels(self.label, found)

    def _one_element(
        self, arguments: CallLeaves, positional_axes: list[int | None]
    ) -> tuple[dict[int, int], dict[int, capture.Input], Size]:
        """For each mapped leaf its axis and one batch element's input, and the batch's size."""
        self._refuse_opaque_arrays(arguments)
        keyword_axes = [0] * (len(arguments.leaves) - len(positional_axes))
        axes, inputs, sizes = {}, {}, {}
        for leaf, axis in enumerate([*positional_axes, *keyword_axes]):
            if axis is None:
                continue
            array, name = arguments.leaves[leaf], functools.partial(arguments.name, leaf)
            whole = capture.Input.of(array).type
            axes[leaf] = axis = self._normalised(axis, whole.ndim, name)
            sizes[leaf] = whole.shape[axis]
            element = ArrayType(whole.shape[:axis] + whole.shape[axis + 1 :], whole.dtype)
            inputs[leaf] = capture.Input.of_type(element, sliced=(array, axis))
        return axes, inputs, self._common_size(sizes, arguments)

    def _with_rows_made(self, *call: Any) -> Any:
        """The arguments, with an array in place of each ``OnDemand`` that is mapped."""
        leaves, structure = flatten_to_arrays(call)
        if not any(isinstance(leaf, OnDemand) for leaf in leaves):
            return call
        axes = self._axes("in_axes", (self.in_axes, 0), structure)
        mapped = [(k, leaves[k], axis) for k, axis in enumerate(axes) if axis is not None]
        shapes = ((np.shape(x), axis) for _, x, axis in mapped if not isinstance(x, OnDemand))
        sizes = [shape[axis] for shape, axis in shapes if -len(shape) <= axis < len(shape)]
        for position, leaf, axis in mapped:
            if not isinstance(leaf, OnDemand):
                continue
            if axis or not sizes:
                raise misuse(
                    ValueError,
                    f"{self.label}: {type(leaf).__name__} is mapped only along axis 0, beside an "
                    "array that tells the number of rows",
                    "Map the data with it, or use its .array(n_rows)",
                )
            leaves[position] = leaf.array(sizes[0])
        return structure.unflatten(leaves)

    def _axes(self, option: str, axes: Any, structure: trees.Structure) -> list[int | None]:
        try:
            listed = trees.spread(axes, structure)
            return [None if axis is None else operator.index(axis) for axis in listed]
        except (TypeError, ValueError) as error:
            raise misuse(
                type(error),
                f"{self.label}: {option}={axes!r} does not fit: {error}",
                "Give one int or None for everything, or one for each item",
            ) from None

    def _normalised(self, axis: int, ndim: int, name: Callable[[], str]) -> int:
        if not -ndim <= axis < ndim:
            problem = f"{self.label}: {name()} has {ndim} axes, so it has no axis {axis}"
            raise misuse(AxisError, problem, "Choose another axis, or None to share it")
        return axis % ndim

    def _common_size(self, sizes: dict[int, Size], arguments: CallLeaves) -> Size:
        if not sizes:
            problem = f"{self.label}: no argument is mapped"
            raise misuse(ValueError, problem, "Give at least one array an axis in in_axes")
        static = [(leaf, size) for leaf, size in sizes.items() if isinstance(size, int)]
        for (first, size), (second, other) in itertools.pairwise(static):
            if other != size:
                raise misuse(
                    ValueError,
                    f"{self.label}: the mapped axes differ in size: {arguments.name(first)} has "
                    f"{size} and {arguments.name(second)} has {other}",
                    "Use None in in_axes for an argument that the whole batch shares",
                )
        return equal_size(list(sizes.values()), _UNEQUAL)

    def _refuse_opaque_arrays(self, arguments: CallLeaves) -> None:
        """Whatever is not traced is shared by the batch, which nobody expects of a table."""
        for axes, part in zip((self.in_axes, 0), arguments.structure.children(), strict=True):
            if opaque := _opaque_arrays(part):
                given = self._axes("in_axes", axes, _with_opaque_leaves(part))
                for array, axis in zip(opaque, given, strict=True):
                    if axis is not None:
                        raise misuse(
                            TypeError,
                            f"{self.label} cannot map over this {type(array).__name__}",
                            "Pass arrays of numbers, such as a dict of its columns",
                        )


def _batched(
    call: TracedCall, axes: Iterable[int], size: Size, named: NamedAxis | None
) -> tuple[Values, list[bool]]:
    """Emit the call for the whole batch. Its first operands are mapped, along ``axes``."""
    mapped = [move_axis(x, axis, 0) for x, axis in zip(call.operands, axes, strict=False)]
    mapped = [respell(x, (size, *x.shape[1:])) for x in mapped]
    operands = [*mapped, *call.operands[len(mapped) :]]
    batched = [position < len(mapped) for position in range(len(operands))]
    if named:
        operands.insert(call.argument_count, iota(size=size))
        batched.insert(call.argument_count, True)
    program = before_batching(call.program, awaited_orders())
    return batch(program, size, operands, batched, axis=named)


def _result_name(structure: trees.Structure, leaf: int) -> str:
    return f"result{structure.paths()[leaf]}"


def _opaque_arrays(structure: trees.Structure) -> list[Any]:
    if structure.cls is None:
        return [structure.extra] if _is_opaque_array(structure) else []
    return [array for part in structure.children() for array in _opaque_arrays(part)]


def _with_opaque_leaves(structure: trees.Structure) -> trees.Structure:
    """The same nesting, with a leaf for each opaque array and no other."""
    if structure.cls is None:
        return trees.LEAF if _is_opaque_array(structure) else trees.Structure(None, 0)
    parts = tuple(map(_with_opaque_leaves, structure.children()))
    return replace(structure, parts=parts, leaf_count=sum(part.leaf_count for part in parts))


def _is_opaque_array(structure: trees.Structure) -> bool:
    return hasattr(type(structure.extra), "__array__") and not subclasses.is_proxy(structure.extra)


def vmap(
    f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, axis_name: Hashable = None
) -> Callable[..., Any]:
    """Call ``f`` on each slice of its arguments, and stack the results.

    Args:
        f: A function of one slice.
        in_axes: The axis to slice, or ``None`` to share an argument: one for all positional
            arguments, or nested as they are. Keyword arguments are sliced along their first axis.
        out_axes: Where the new axis goes in the results, likewise. ``None`` is for a result that
            is the same for every batch element.
        axis_name: A name for the batch axis, by which collectives such as ``axis_sum`` find it.

    Returns:
        A function of the whole arrays.
    """
    return Vmap(f, in_axes, out_axes, axis_name)
