"""What the transforms share: capturing a call as a program, and returning results.

A transform flattens its arguments (``CallLeaves``), traces the function (``TracedCall``), emits a
transformed program, and gives that program's outputs to ``TracedCall.finish``.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from numlift import capture
from numlift._loading import load
from numlift.capture import subclasses, trees
from numlift.capture.assumptions import Assumptions
from numlift.capture.callees.cloning import clone
from numlift.capture.calls import Mode
from numlift.capture.driver import CaptureDriver
from numlift.capture.pandas.axes import has_labels
from numlift.capture.state.arguments import keeping_unchanged
from numlift.capture.state.identity import note_copies
from numlift.capture.wrapper import Wrapper
from numlift.capture.writes.overlaps import with_shared
from numlift.ir import ArrayType, building
from numlift.ir.context import trace_context
from numlift.ir.tracebacks import HiddenFrames
from numlift.ir.value import Value
from numlift.ops import cast
from numlift.ops.primitives.shorthand import Values, stage, zeros
from numlift.ops.refusals import misuse
from numlift.passes.structure import inline
from numlift.transforms.running import run_once
from numlift.transforms.tape_guards import CaptureTapeGuards


def captured(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call ``function`` within the current capture, or else capture it and run it at once."""
    if building() is None:
        with HiddenFrames():
            mode = Mode(is_eager=True)
            return run_uncompiled(CaptureDriver(function, args, kwargs, Assumptions(), mode))
    with trace_context.using(tape_guards=CaptureTapeGuards()):
        return function(*args, **kwargs)


def run_uncompiled(driver: CaptureDriver) -> Any:
    """The result of an eager ``driver``'s call of a transform."""
    with trace_context.using(tape_guards=CaptureTapeGuards()):
        return run_once(driver)


def awaited_orders() -> int:
    """How many times the code that is being captured will be differentiated."""
    return trace_context.derivative_order


def differentiating(orders: int) -> contextlib.AbstractContextManager[None]:
    return trace_context.using(derivative_order=awaited_orders() + orders)


class Transform(Wrapper):
    """Subclasses define ``apply``, which always runs within a capture."""

    __slots__ = ("caller",)  # Not in its dict, which pickles and ``functools.wraps`` copy.

    apply: Callable[..., Any]
    caller: Any  # From its first call on, what makes its calls and compiles it.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        with HiddenFrames():
            if building() is not None:
                return captured(self.apply, *args, **kwargs)
            if not hasattr(self, "caller"):  # By name, as engines are a later layer.
                self.caller = load("api.automatic").AutomaticCaller(self)
            return self.caller.call(self, args, kwargs)


class CallLeaves:
    """The leaves of one call, positional ones first.

    Given ``opened``, only the pandas objects with those ids are taken apart. The function gets the
    others as they are, so that columns which it does not read cost nothing. Likewise an instance of
    an array subclass, of which only the elements are a leaf.
    """

    def __init__(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], opened: Collection[int] | None = None
    ) -> None:
        def is_whole(value: Any) -> bool:
            is_proxy = trees.is_labelled(value) or isinstance(value, trees.Subclassed)
            return opened is not None and is_proxy and id(value) not in opened

        def open_one(value: Any) -> trees.Opened | None:
            is_leaf = opened is not None and isinstance(value, trees.Subclassed)
            return None if is_leaf or is_whole(value) else trees.open_for_now(value)

        leaves, self.structure = trees.flatten(
            (tuple(args), dict(kwargs)),
            lambda value: trees.is_leaf(value) and not is_whole(value),
            open_one,
        )
        self.given = tuple(args), dict(kwargs)
        self._subclassed = {k: x for k, x in enumerate(leaves) if isinstance(x, trees.Subclassed)}
        self.leaves = [trees.as_array(subclasses.elements_of(leaf)) for leaf in leaves]
        self.positional = self.structure.children()[0].children()

    def rebuilt(self, leaves: Iterable[Any]) -> Any:
        """The positional and the keyword arguments, with other leaves."""
        return self.structure.unflatten(
            self._subclassed[k].with_elements(leaf) if k in self._subclassed else leaf
            for k, leaf in enumerate(leaves)
        )

    def span(self, position: int) -> range:
        """Where the leaves of one positional argument are."""
        start = sum(part.leaf_count for part in self.positional[:position])
        return range(start, start + self.positional[position].leaf_count)

    def name(self, leaf: int) -> str:
        path = self.structure.paths()[leaf]
        return ("args" if path.startswith("[0]") else "kwargs") + path[3:]


class TracedCall:
    """``function``, captured with the given ``inputs`` in place of some leaves, which come first.

    Other arrays are inputs too, so that it may write to them. Numbers stay as they are.
    ``context`` is entered within the capture, around the call. A call that runs exactly once
    ``carries_counters``, so that it may advance a random stream.
    ``convert`` is applied to the result. ``guards`` is as for ``capture.trace``.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: CallLeaves,
        inputs: Mapping[int, capture.Input],
        context: contextlib.AbstractContextManager[None] | None = None,
        carries_counters: bool = False,
        convert: Callable[[Any], Any] = lambda result: result,
        guards: bool | None = None,
    ) -> None:
        leaves, inputs, chosen = arguments.leaves, dict(inputs), set(inputs)
        for position, leaf in enumerate(leaves):
            if position not in inputs and isinstance(leaf, np.ndarray):
                inputs[position] = capture.Input.of(leaf)

        def flat(*tracers: Any) -> list[Any]:
            replaced = dict(zip(inputs, tracers, strict=True))
            args, kwargs = arguments.rebuilt(
                replaced.get(position, leaf) for position, leaf in enumerate(leaves)
            )
            kinds = {
                id(tracer): None if inputs[position].value is None else position in chosen
                for position, tracer in replaced.items()
            }
            note_copies(arguments.given, (args, kwargs), kinds)
            with keeping_unchanged((args, kwargs), function), context or contextlib.nullcontext():
                results, self.structure = trees.flatten(convert(clone(function)(*args, **kwargs)))
            return list(map(trees.as_array, results))

        self._traced = capture.trace(
            flat, list(inputs.values()), carries_counters=carries_counters, guards=guards
        )
        self._leaves = [leaves[position] for position in inputs]
        self.program, self.argument_count = self._traced.program, len(inputs)
        self.operands = [*map(capture.to_value, self._leaves), *self._traced.closed_over]
        # The leaves that it wrote to. Their final values follow the results.
        self.written = [list(inputs)[position] for position in self._traced.written]

    def join_overlaps(self) -> None:
        """Make memory that writes show to be shared one variable, of the first input to hold it."""

        def joined(given: Values) -> Values:
            values = list(given)
            for (first, second), shared in self._traced.overlaps.items():
                values[second] = with_shared(values[first], values[second], shared)
            return inline(self.program, values)

        if self._traced.overlaps:
            self.program, closed_over = stage(joined, self.program.input_types)
            self.operands += closed_over

    def finish(self, outputs: Values) -> Any:
        """Write to the arguments as the function did, and give its result."""
        count = self.structure.leaf_count
        self._traced.commit(self._leaves, tracers(outputs[count:]))
        return self.structure.unflatten(tracers(outputs[:count]))


def directions(
    given: Any,
    structure: trees.Structure,
    types: Sequence[ArrayType],
    noun: str,
    optional: bool = False,
) -> Values:
    """The leaves of a tangent or cotangent that belong to floating values, checked and cast.

    If they are ``optional``, ``None`` stands for zeros.
    """
    try:
        leaves = (_leaves_or_none if optional else trees.flatten_like)(structure, given)
    except ValueError as error:
        raise misuse(ValueError, f"{noun}: {error}", "Give one for each value") from None
    values = []
    for leaf, type, path in zip(leaves, types, structure.paths(), strict=True):
        if type.dtype.kind not in "fc":
            continue
        if optional and leaf is None:
            leaf = zeros(type)
        value = capture.to_value(trees.as_array(leaf)) if trees.is_leaf(leaf) else None
        if value is None or value.shape != type.shape or value.dtype.kind == "c" != type.dtype.kind:
            found = repr(leaf) if value is None else value.type
            problem = f"{noun}{path} must be {type}, but it is {found}"
            raise misuse(ValueError, problem, "Give it the shape of the value that it belongs to")
        values.append(Value(cast(value, type.dtype).atom))
    return values


def _leaves_or_none(structure: trees.Structure, given: Any) -> list[Any]:
    if not isinstance(given, tuple | list):
        raise ValueError(f"expected a tuple like {structure}")
    if has_labels(structure) and len(given) == len(structure.parts):
        return [
            leaf
            for part, item in zip(structure.parts, given, strict=True)
            for leaf in (
                [None] * part.leaf_count if item is None else trees.flatten_like(part, item)
            )
        ]
    return trees.broadcast_prefix(given, structure.unflatten(range(structure.leaf_count)))


def tracers(values: Values) -> list[Any]:
    return [capture.from_value(value) for value in values]
