"""From a call of the user's function to a program, and from the transformed one back to results."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from numlift import capture
from numlift.capture import trees
from numlift.capture.calls import run_once
from numlift.capture.cloning import clone
from numlift.capture.state import frames
from numlift.capture.state.arguments import keeping_unchanged
from numlift.capture.wrapper import Wrapper
from numlift.ir import building, user_line
from numlift.ops.primitives.shorthand import Values


def captured(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call ``function`` within the current capture, or else capture it and run it at once."""
    if building() is None:
        return run_once(function, args, kwargs)
    return function(*args, **kwargs)


class Transform(Wrapper):
    """Subclasses define ``apply``, which always runs within a capture."""

    apply: Callable[..., Any]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return captured(self.apply, *args, **kwargs)


def misuse(kind: type[Exception], problem: str, remedy: str) -> Exception:
    return kind(f"{problem}.\n  {user_line()}\n  {remedy}.")


class Arguments:
    """The leaves of one call, positional ones first."""

    def __init__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        leaves, self.structure = trees.flatten((tuple(args), dict(kwargs)))
        self.leaves = list(map(trees.as_array, leaves))
        self.positional = self.structure.children()[0].children()

    def span(self, position: int) -> range:
        """Where the leaves of one positional argument are."""
        start = sum(part.leaf_count for part in self.positional[:position])
        return range(start, start + self.positional[position].leaf_count)

    def name(self, leaf: int) -> str:
        path = self.structure.paths()[leaf]
        return ("args" if path.startswith("[0]") else "kwargs") + path[3:]


class Call:
    """``function``, captured with the given ``inputs`` in place of some leaves, which come first.

    Other arrays are inputs too, so that it may write to them. Numbers stay as they are.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Arguments,
        inputs: Mapping[int, capture.Input],
    ) -> None:
        leaves, varied, inputs = arguments.leaves, set(inputs), dict(inputs)
        for position, leaf in enumerate(leaves):
            if position not in inputs and isinstance(leaf, np.ndarray):
                inputs[position] = capture.Input.of(leaf)

        def flat(*tracers: Any) -> list[Any]:
            replaced = dict(zip(inputs, tracers, strict=True))
            args, kwargs = arguments.structure.unflatten(
                replaced.get(position, leaf) for position, leaf in enumerate(leaves)
            )
            for position, tracer in replaced.items():
                frames.pass_on(leaves[position], tracer)
            fixed = [x for k, x in enumerate(args) if varied.isdisjoint(arguments.span(k))]
            with keeping_unchanged(fixed, function):
                results, self.structure = trees.flatten(clone(function)(*args, **kwargs))
            return list(map(trees.as_array, results))

        self._traced = capture.trace(flat, list(inputs.values()))
        self._leaves = [leaves[position] for position in inputs]
        self.program = self._traced.program
        self.operands = [*map(capture.to_value, self._leaves), *self._traced.closed_over]
        # The leaves that it wrote to. Their final values follow the results.
        self.written = [list(inputs)[position] for position in self._traced.written]

    def finish(self, outputs: Values) -> Any:
        """Write to the arguments as the function did, and give its result."""
        count = self.structure.leaf_count
        self._traced.commit(self._leaves, tracers(outputs[count:]))
        return self.structure.unflatten(tracers(outputs[:count]))


def tracers(values: Values) -> list[Any]:
    return [capture.from_value(value) for value in values]
